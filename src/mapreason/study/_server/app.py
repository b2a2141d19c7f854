"""The routes of the study page.

A link's token is in its fragment, which browsers never send, and the page passes it in a header. So it is in no
address that a proxy could log.
"""

import logging
from collections.abc import Collection
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from ..._core.errors import InputError
from .._tasks.map_task import MapTask
from .._tasks.task import STATIC, Content
from . import images
from .guard import Guard
from .store import Answer, RefusedError, Showing, Store

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

Number = Annotated[int, Path(ge=0, lt=2**31)]


def build_app(store: Store, invited: Collection[str] | None) -> Guard:
    """The application. Only the people in `invited` are let in; with None, anyone on this computer may sign up."""
    task = store.task
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in MEDIA_TYPES}
    files |= {"": STATIC / "index.html", "kind.js": task.script, "kind.css": task.script.with_suffix(".css")}

    def identify(x_study_token: Annotated[str, Header()] = "") -> str:
        person = store.person(x_study_token)
        if person is None or (invited is not None and person not in invited):
            raise HTTPException(401, "This study needs the personal link that you were sent. Please open it, whole.")
        return person

    who = Depends(identify)

    @app.exception_handler(RefusedError)
    def refused(request: Request, error: RefusedError) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "The server could not read what this page sent."}, 400)

    @app.get("/api/door")
    def door() -> Content:
        return {"open": invited is None}

    @app.post("/api/join")
    def join(name: Annotated[str, Body(embed=True)]) -> Content:
        if invited is not None:
            raise HTTPException(403, "This study takes only people who have a personal link.")
        return {"token": store.join(name)}

    @app.get("/api/me")
    def me(person: str = who) -> Content:
        about = {"name": task.name, "instructions": task.instructions, "closing": task.closing}
        return store.progress(person) | {"person": person} | about

    @app.post("/api/turns")
    def deal(person: str = who) -> Content:
        return store.deal(person) | {"kind": task.kind}

    @app.get("/api/turns/{turn}/images/{index}")
    def image(turn: Number, index: Number, person: str = who) -> Response:
        if isinstance(task, MapTask):
            return part_of_map(person, turn, index, None)
        data, media_type = images.for_browser(store.item(person, turn), index)
        return Response(data, media_type=media_type)

    @app.get("/api/turns/{turn}/images/{index}/{level}/{column}/{row}")
    def tile(turn: Number, index: Number, level: Number, column: Number, row: Number, person: str = who) -> Response:
        return part_of_map(person, turn, index, (level, column, row))

    def part_of_map(person: str, turn: int, index: int, place: tuple[int, int, int] | None) -> Response:
        item = store.item(person, turn)
        if not isinstance(task, MapTask) or index >= len(item.images):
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
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])

    return Guard(app, shared=invited is not None)
