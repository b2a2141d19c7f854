"""The researcher's page: how far each person has come, how each item stands, and what was flagged."""

import json
from collections import Counter, defaultdict
from statistics import median
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, HTTPException, Response

from .answers import PSEUDONYMS, QUERY, as_text, people_as_text, with_flag
from .auth import Auth
from .database import DECLARED, get_value
from .forms import Content, Form, Item, OpenTask
from .places import Standing, places_taken
from .store import Store

VERDICTS_SHOWN = 50


def researcher_routes(store: Store, auth: Auth, about: Content) -> APIRouter:
    """No person's token opens these. `about` is what the page says of the server: its `url` and its `reach`."""

    def admit(x_study_token: Annotated[str, Header()] = "") -> None:
        if not auth.is_researcher(x_study_token):
            raise HTTPException(401, "This page needs the researcher's link, which is shown when the study starts.")

    router = APIRouter(prefix="/api/researcher", dependencies=[Depends(admit)])

    @router.get("")
    def summary() -> Content:
        return overview(store, auth) | about | {"file": store.mirror.path.name}

    @router.post("/links")
    def new_link(answered_as: Annotated[str, Body()] = "", person: Annotated[str, Body()] = "") -> Content:
        person = auth.add_link(answered_as, person)
        return {"person": person, "link": f"{about['url']}#{auth.links[person]}"}

    @router.get("/verdicts")
    def verdicts(search: str = "") -> Content:
        return _verdicts(store.form.verdicts(), search)

    @router.post("/verdicts")
    def overrule(key: Annotated[str, Body()], right: Annotated[bool, Body(strict=True)]) -> Content:
        if key not in {each["key"] for each in store.form.verdicts()}:
            raise HTTPException(404, "That answer is no longer in the study.")
        store.form.overrule(key, right)
        return {}

    @router.get("/answers.csv")
    def answers() -> Response:
        with store.transaction() as db:
            return Response(as_text(db), media_type="text/csv")

    @router.get("/people.csv")
    def people() -> Response:
        with store.transaction() as db:
            return Response(people_as_text(db, store.places.standings(db)), media_type="text/csv")

    return router


def overview(store: Store, auth: Auth) -> Content:
    form = store.form
    with store.transaction() as db:
        rows = [with_flag(row) for row in db.execute(QUERY.format(where="WHERE kind = ?"), (form.kind,))]
        names = dict(map(tuple, db.execute(PSEUDONYMS)))
        begun = {name for (name,) in db.execute("SELECT DISTINCT person FROM turns")}
        declared = get_value(db, DECLARED, {})
        standings = store.places.standings(db) if store.is_fixed else {}
    # Their answers are given out again, so they would make an item look better covered than it is.
    spreads = store.settings.spreads_items
    void = {name for name, each in standings.items() if each.failed or (spreads and not each.has_place)}
    by_person, by_item = defaultdict(list), defaultdict(list)
    for row in rows:
        row["response"] = json.loads(row["response"])
        if row["fingerprint"] in form.by_fingerprint:
            by_person[row["person"]].append(row)
            if not row["practice"] and row["person"] not in void:
                by_item[row["fingerprint"]].append(row)
    people = [
        _person(store, auth, name, by_person[name], name in begun)
        | _checked(standings.get(name), spreads or bool(store.settings.crowd))
        | {"pseudonym": pseudonym, "answered_as": declared.get(name, [])}
        for name, pseudonym in names.items()
        if name in begun or name in standings or name in auth.links or not auth.shared
    ]
    return {
        "name": form.name,
        "people": people,
        "items": [_item(store, item, by_item[item.fingerprint]) for item in form.scored],
        "places": store.places.count if store.settings.crowd else None,
        "places_taken": places_taken(standings.values()),
        "is_full": store.is_fixed and store.places.is_full(standings.values()),
        # A flag on a question that has since left the study is still worth reading.
        "flags": [_flag(form, row) for row in rows if row["flags"]],
        "has_judge": form.has_judge,
        "authors": sorted(form.all_authors()),
        "troubles": [trouble for trouble in (form.trouble(), store.mirror.trouble) if trouble],
    }


def _person(store: Store, auth: Auth, name: str, answers: list[Content], begun: bool) -> Content:
    # A thousand unused links need no order drawn for them.
    progress = store.progress(name) if begun or name not in auth.links else {"answered": 0, "total": None}
    if progress["answered"] == progress["total"]:
        state = "waiting" if progress["waiting"] else "finished" if progress["answered"] else "nothing to answer"
    elif auth.shared and name not in auth.links and not store.settings.crowd:
        state = "has no link"
    else:
        state = "not started" if not begun else "practising" if progress["practice"] else "in progress"
    scored = [row for row in answers if not row["practice"]]
    seconds = [row["seconds"] for row in scored if not row["reshown"]]
    return {
        "person": name,
        "token": auth.links.get(name),
        "state": state,
        "answered": progress["answered"],
        "total": progress["total"],
        "median_seconds": median(seconds) if seconds else None,
        "last_answer": max((row["answered_at"] for row in answers), default=None),
        "standing": store.form.standing(name),
    }


def _checked(standing: Standing | None, can_leave: bool) -> Content:
    """What a fixed study adds to a person's row. Its progress counts scored items alone, as the list to pay does."""
    if standing is None:
        return {"attention": ""}
    told: Content = {"answered": len(standing.answered), "total": len(standing.hand)}
    told["attention"] = f"{standing.passed} of {standing.asked}" if standing.asked else ""
    if standing.failed:
        told["attention"] += ": failed"
    if can_leave and not standing.has_place:
        told["state"] = "left"
    return told


def _item(store: Store, item: Item, answers: list[Content]) -> Content:
    """`agreement` is the share of pairs of people who said the same, so it is the same whoever was first."""
    form = store.form
    counts = Counter(form.gist(row["response"]) for row in answers)
    pairs = len(answers) * (len(answers) - 1)
    return {
        "id": item.id,
        "question": item.content.get("question") or item.content.get("context", ""),
        "answers": len(answers),
        "seats": form.assignments(item) or store.settings.answers_per_item,
        "agreement": sum(count * (count - 1) for count in counts.values()) / pairs if pairs else None,
        "right": _right(answers),
        "responses": sorted(counts.items(), key=lambda each: (-each[1], each[0])),
    }


def _right(answers: list[Content]) -> int | None:
    marks = [row["correct"] for row in answers if row["correct"] is not None]
    return sum(marks) if marks else None


def _flag(form: Form, row: Content) -> Content:
    content, response = json.loads(row["content"]), row["response"]
    reply = form.reply(response) if isinstance(form, OpenTask) else form.gist(response)
    about = {"question": content.get("question") or content.get("context", ""), "reply": reply}
    return {name: row[name] for name in ("id", "person", "flags", "note")} | about


def _verdicts(verdicts: list[Content], search: str) -> Content:
    """The first of the answers that wait, and of those with a verdict that hold every word of `search`."""
    waiting = [each for each in verdicts if each["right"] is None]
    given = []
    for each in verdicts:
        texts = [each[name] for name in ("about", "question", "reference", "answer", "by")]
        text = " ".join([*texts, "right" if each["right"] else "wrong"]).casefold()
        if each["right"] is not None and all(word in text for word in search.casefold().split()):
            given.append(each)
    lists = {"waiting": waiting, "given": given}
    return {name: {"total": len(rows), "rows": rows[:VERDICTS_SHOWN]} for name, rows in lists.items()}
