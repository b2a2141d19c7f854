"""The routes of the study page and of the researcher's page."""

import hashlib
import html
import io
import json
import logging
from collections import Counter, defaultdict
from statistics import median
from typing import Annotated
from urllib.parse import unquote, urlsplit

from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from PIL import Image

from .._io.errors import InputError
from .._io.pictures import corrected, open_picture
from .answers import PSEUDONYMS, QUERY, as_text
from .auth import Auth, Guard, IfTaken
from .database import DECLARED, get_value
from .forms import STATIC, Content, Form, Item, MapForm
from .settings import Study
from .store import Answer, RefusedError, Showing, Store

# Images as the browser gets them: the pixels, and nothing that might tell the answer.

# What Pillow reports of a file that has no EXIF, XMP, comment or text. A photograph's EXIF can hold its heading.
PLAIN = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression", "transparency"}


def for_browser(item: Item, index: int) -> tuple[bytes, str]:
    """The bytes and media type of one of an item's images."""
    if index >= len(item.images):
        raise RefusedError("This item has no such image.")
    try:
        data = item.images[index].read_bytes()
    except OSError:
        data = b""
    if not hashlib.sha256(data).hexdigest().startswith(item.digests[index]):
        raise RefusedError("Its file has changed since the study was started. Please tell the person running it.")
    if (pixels := corrected(data)) is None:
        with Image.open(io.BytesIO(data)) as image:
            if image.format == "PNG":
                image.load()  # text may follow the pixels
            if image.format in ("PNG", "JPEG") and image.info.keys() <= PLAIN:
                return data, Image.MIME[image.format]
        pixels = open_picture(io.BytesIO(data))
    pixels.info.clear()
    pixels.save(lossless := io.BytesIO(), "PNG", compress_level=1)
    return lossless.getvalue(), "image/png"


# What the researcher's page shows: how far each person has come, how each item stands, and what was flagged.


def overview(store: Store, auth: Auth) -> Content:
    task = store.task
    with store.transaction() as db:
        rows = [dict(row) for row in db.execute(QUERY.format(where="WHERE kind = ?"), (task.kind,))]
        names = dict(map(tuple, db.execute(PSEUDONYMS)))
        begun = {name for (name,) in db.execute("SELECT DISTINCT person FROM turns")}
        declared = get_value(db, DECLARED, {})
    by_person, by_item = defaultdict(list), defaultdict(list)
    for row in rows:
        row["response"] = json.loads(row["response"])
        if row["fingerprint"] in task.by_fingerprint:
            by_person[row["person"]].append(row)
            if not row["practice"]:
                by_item[row["fingerprint"]].append(row)
    people = [
        _person(store, auth, name, by_person[name], name in begun)
        | {"pseudonym": pseudonym, "answered_as": declared.get(name, [])}
        for name, pseudonym in names.items()
        if name in begun or name in auth.links or not auth.shared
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


def _person(store: Store, auth: Auth, name: str, answers: list[Content], begun: bool) -> Content:
    # A thousand unused links need no order drawn for them.
    progress = store.progress(name) if begun or name not in auth.links else {"answered": 0, "total": None}
    if progress["answered"] == progress["total"]:
        state = "waiting" if progress["waiting"] else "finished" if progress["answered"] else "nothing to answer"
    elif auth.shared and name not in auth.links:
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
        "standing": store.task.standing(name),
    }


def _item(task: Form, item: Item, answers: list[Content]) -> Content:
    """`agreement` is the share of pairs of people who said the same, so it is the same whoever was first."""
    counts = Counter(task.gist(row["response"]) for row in answers)
    pairs = len(answers) * (len(answers) - 1)
    return {
        "id": item.id,
        "question": item.content.get("question") or item.content.get("context", ""),
        "answers": len(answers),
        "seats": task.assignments(item),
        "agreement": sum(count * (count - 1) for count in counts.values()) / pairs if pairs else None,
        "right": _right(answers),
        "responses": sorted(counts.items(), key=lambda each: (-each[1], each[0])),
    }


def _right(answers: list[Content]) -> int | None:
    marks = [row["correct"] for row in answers if row["correct"] is not None]
    return sum(marks) if marks else None


def _flag(task: Form, row: Content) -> Content | None:
    texts = task.texts(json.loads(row["content"]), row["response"])
    return {"id": row["id"], "person": row["person"]} | texts if texts.get("flags") else None


# The routes behind the researcher's link. No person's token opens them.


def researcher_routes(store: Store, auth: Auth, about: Content) -> APIRouter:
    """`about` is what the page says of the server: its `url`, and who can `reach` it."""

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

    @router.get("/answers.csv")
    def answers() -> Response:
        with store.transaction() as db:
            return Response(as_text(db), media_type="text/csv")

    return router


# The routes of the study page.
#
# A link's token is in its fragment, which browsers never send, and the page passes it in a header. So it is in no
# address that a proxy could log.

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

Number = Annotated[int, Path(ge=0, lt=2**31)]


def build_app(store: Store, auth: Auth, settings: Study, about: Content) -> Guard:
    """The application. `about` is for the researcher's page."""
    task, contact = store.task, settings.contact or "the person who sent you the link"
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(researcher_routes(store, auth, about))
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in MEDIA_TYPES}
    files |= {"": STATIC / "index.html", "researcher": STATIC / "researcher.html"}
    files |= {"kind.js": task.script, "kind.css": task.script.with_suffix(".css")}
    lost = files.pop("lost.html").read_text(encoding="utf-8")

    def identify(x_study_token: Annotated[str, Header()] = "") -> str:
        if (person := auth.person(x_study_token)) is None:
            raise HTTPException(401, "This study needs the personal link that you were sent. Please open it, whole.")
        return person

    def may_sign_up(request: Request) -> bool:
        """A tab that is left from another study has no passage. A script on this computer needs none."""
        is_tab = "origin" in request.headers or "sec-fetch-site" in request.headers
        needs_passage = auth.passage and (is_tab or request.headers.get("x-study-token"))
        return not auth.shared and (request.state.prefixed or not needs_passage)

    who = Depends(identify)

    @app.exception_handler(RefusedError)
    def refused(request: Request, error: RefusedError) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "The server could not read what this page sent."}, 400)

    @app.get("/api/door")
    def entrance(request: Request) -> Content:
        return {"open": may_sign_up(request), "contact": contact}

    @app.post("/api/join")
    def join(
        request: Request, name: Annotated[str, Body()], if_taken: Annotated[IfTaken, Body()] = "resume"
    ) -> Content:
        if not may_sign_up(request):
            raise HTTPException(403, "This study takes only people who have a personal link.")
        return auth.join(name, if_taken)

    @app.get("/api/me")
    def me(person: str = who) -> Content:
        told = {"name": task.name, "instructions": task.instructions, "closing": task.closing}
        return store.progress(person) | {"person": person, "shows_answers": any(task.authors.values())} | told

    @app.post("/api/answered-as")
    def answered_as(name: Annotated[str, Body(embed=True)], person: str = who) -> Content:
        auth.declare(person, name)
        return {}

    @app.post("/api/turns")
    def deal(person: str = who) -> Content:
        return store.deal(person) | {"kind": task.kind}

    @app.get("/api/turns/{turn}/images/{index}")
    def image(turn: Number, index: Number, person: str = who) -> Response:
        if isinstance(task, MapForm):
            return part_of_map(person, turn, index, None)
        data, media_type = for_browser(store.item(person, turn), index)
        return Response(data, media_type=media_type)

    @app.get("/api/turns/{turn}/images/{index}/{level}/{column}/{row}")
    def tile(turn: Number, index: Number, level: Number, column: Number, row: Number, person: str = who) -> Response:
        return part_of_map(person, turn, index, (level, column, row))

    def part_of_map(person: str, turn: int, index: int, place: tuple[int, int, int] | None) -> Response:
        item = store.item(person, turn)
        if not isinstance(task, MapForm) or index >= len(item.images):
            raise RefusedError("This item has no such map.")
        try:
            data = task.maps.read(item.images[index], item.digests[index], place)
        except KeyError:
            raise RefusedError("This map has no such part.") from None
        except (InputError, OSError) as error:
            logging.getLogger(__name__).warning("%s", error)  # The path is for whoever runs the study.
            raise RefusedError("Its file has changed or is damaged. Please tell the person running it.") from None
        return Response(data, media_type="image/jpeg")

    @app.post("/api/turns/{turn}/shown")
    def shown(turn: Number, showing: Showing, person: str = who) -> Content:
        store.shown(person, turn, showing)
        return {}

    @app.post("/api/turns/{turn}/answer")
    def answer(turn: Number, answer: Answer, person: str = who) -> Content:
        return store.answer(person, turn, answer)

    @app.get("/{name:path}")
    def page(name: str) -> Response:
        if name in files:
            return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])
        if name.startswith("api/"):
            raise HTTPException(404)
        return HTMLResponse(lost.format(up="../" * name.count("/"), contact=html.escape(contact)), 404)

    # A proxy may pass on the path of `public_url`, or strip it.
    prefix = f"/{auth.passage}" if auth.passage else unquote(urlsplit(settings.public_url or "").path).rstrip("/")
    return Guard(app, auth.shared, prefix)
