"""The routes of the study page.

A link's token is in its fragment, which browsers never send, and the page passes it in a header. So it is in no address
that a proxy could log.
"""

import html
import logging
from typing import Annotated
from urllib.parse import unquote, urlsplit

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from .._io.errors import InputError
from .auth import Auth, Guard, IfTaken
from .crowd import crowd_routes
from .forms import LONGEST_TEXT, STATIC, Content, Item
from .images import whole_image
from .researcher import researcher_routes
from .store import Answer, RefusedError, Showing, Store

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

Number = Annotated[int, Path(ge=0, lt=2**31)]


def build_app(store: Store, auth: Auth, about: Content) -> Guard:
    """The application. `about` is for the researcher's page."""
    form, settings = store.form, store.settings
    contact = settings.contact or "the person who sent you the link"
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(researcher_routes(store, auth, about))
    if settings.crowd:
        app.include_router(crowd_routes(store, auth, settings.crowd))
    files = {path.name: path for path in [*STATIC.iterdir(), *STATIC.glob("vendor/*")] if path.suffix in MEDIA_TYPES}
    files |= {"": STATIC / "index.html", "researcher": STATIC / "researcher.html"}
    files |= {"kind.js": form.script, "kind.css": form.script.with_suffix(".css")}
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
        return {"open": may_sign_up(request), "contact": contact, "crowd": settings.crowd is not None}

    @app.post("/api/join")
    def join(
        request: Request, name: Annotated[str, Body()], if_taken: Annotated[IfTaken, Body()] = "resume"
    ) -> Content:
        if not may_sign_up(request):
            raise HTTPException(403, "This study takes only people who have a personal link.")
        return auth.join(name, if_taken)

    @app.get("/api/me")
    def me(person: str = who) -> Content:
        store.arrive(person)
        told: Content = {"name": form.name, "instructions": form.instructions, "longest": LONGEST_TEXT}
        told |= {"flags": [{"name": name, "definition": text} for name, text in form.flags.items()]}
        return store.progress(person) | {"person": person, "shows_answers": any(form.authors.values())} | told

    @app.post("/api/answered-as")
    def answered_as(name: Annotated[str, Body(embed=True)], person: str = who) -> Content:
        auth.declare(person, name)
        return {}

    @app.post("/api/turns")
    def deal(person: str = who) -> Content:
        return store.deal(person) | {"kind": form.kind}

    @app.get("/api/turns/{turn}/images/{index}")
    def image(turn: Number, index: Number, person: str = who) -> Response:
        return _picture(store, store.item(person, turn), index, None)

    @app.get("/api/turns/{turn}/images/{index}/{level}/{column}/{row}")
    def tile(turn: Number, index: Number, level: Number, column: Number, row: Number, person: str = who) -> Response:
        return _picture(store, store.item(person, turn), index, (level, column, row))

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


def _picture(store: Store, item: Item, index: int, tile: tuple[int, int, int] | None) -> Response:
    """One of an item's images or, if people can zoom into it, its overview or a `tile`."""
    form = store.form
    if index >= len(item.images) or (tile and not form.maps):
        raise RefusedError("This item has no such image.")
    path, digest = store.image(item, index), item.digests[index]
    try:
        if form.maps:
            return Response(form.maps.read(path, digest, tile), media_type="image/jpeg")
        data, media_type = whole_image(path, digest)
        return Response(data, media_type=media_type)
    except KeyError:
        raise RefusedError("This map has no such part.") from None
    except (InputError, OSError) as error:
        logging.getLogger(__name__).warning("%s", error)  # The path is for whoever runs the study.
        raise RefusedError("Its file has changed or is damaged. Please tell the person running it.") from None
