"""What the researcher's page shows: how far each person has come, how each item stands, and what was flagged."""

import json
from collections import Counter, defaultdict
from statistics import median

from .._answers import PSEUDONYMS, QUERY
from .._tasks.task import Content, Item, Task
from . import memory
from .door import Door
from .store import Store


def overview(store: Store, door: Door) -> Content:
    task = store.task
    with store.transaction() as db:
        rows = [dict(row) for row in db.execute(QUERY.format(where="WHERE kind = ?"), (task.kind,))]
        names = dict(map(tuple, db.execute(PSEUDONYMS)))
        begun = {name for (name,) in db.execute("SELECT DISTINCT person FROM turns")}
        declared = memory.get(db, memory.DECLARED, {})
    by_person, by_item = defaultdict(list), defaultdict(list)
    for row in rows:
        row["response"] = json.loads(row["response"])
        if row["fingerprint"] in task.by_fingerprint:
            by_person[row["person"]].append(row)
            if not row["practice"]:
                by_item[row["fingerprint"]].append(row)
    people = [
        _person(store, door, name, by_person[name], name in begun)
        | {"pseudonym": pseudonym, "answered_as": declared.get(name, [])}
        for name, pseudonym in names.items()
        if name in begun or name in door.links or not door.shared
    ]
    return {
        "name": task.name,
        "people": people,
        "items": [_item(task, item, by_item[key]) for key, item in task.by_fingerprint.items() if not item.practice],
        # A flag on a question that has since left the study is still worth reading.
        "flags": [flag for row in rows if (flag := _flag(task, row))],
        "authors": sorted(task.all_authors()),
        "troubles": [trouble for trouble in (task.trouble(), store.mirror.trouble) if trouble],
    }


def _person(store: Store, door: Door, name: str, answers: list[Content], begun: bool) -> Content:
    # A thousand unused links need no order drawn for them.
    progress = store.progress(name) if begun or name not in door.links else {"answered": 0, "total": None}
    if progress["answered"] == progress["total"]:
        state = "waiting" if progress["waiting"] else "finished" if progress["answered"] else "nothing to answer"
    elif door.shared and name not in door.links:
        state = "has no link"
    else:
        state = "not started" if not begun else "practising" if progress["practice"] else "in progress"
    scored = [row for row in answers if not row["practice"]]
    seconds = [row["seconds"] for row in scored if not row["reshown"]]
    return {
        "person": name,
        "token": door.links.get(name),
        "state": state,
        "answered": progress["answered"],
        "total": progress["total"],
        "median_seconds": median(seconds) if seconds else None,
        "last_answer": max((row["answered_at"] for row in answers), default=None),
        "standing": store.task.standing(name),
    }


def _item(task: Task, item: Item, answers: list[Content]) -> Content:
    """`agreement` is the share of pairs of people who said the same, so it is the same whoever was first."""
    counts = Counter(task.gist(row["response"]) for row in answers)
    pairs = len(answers) * (len(answers) - 1)
    return {
        "id": item.id,
        "question": item.content.get("question") or item.content.get("context", ""),
        "answers": len(answers),
        "seats": task.seats(item),
        "agreement": sum(count * (count - 1) for count in counts.values()) / pairs if pairs else None,
        "right": _right(answers),
        "responses": sorted(counts.items(), key=lambda each: (-each[1], each[0])),
    }


def _right(answers: list[Content]) -> int | None:
    marks = [row["correct"] for row in answers if row["correct"] is not None]
    return sum(marks) if marks else None


def _flag(task: Task, row: Content) -> Content | None:
    texts = task.texts(json.loads(row["content"]), row["response"])
    return {"id": row["id"], "person": row["person"]} | texts if texts.get("flags") else None
