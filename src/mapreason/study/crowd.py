"""One link for everybody: a visitor is known by the id that a recruiting platform puts in the address."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Body

from .auth import Auth
from .database import LINK
from .forms import Content
from .settings import Crowd
from .store import Store

# Every platform's placeholder has a brace, a bracket, a % or a $, so one that was left unfilled is no id.
ID = re.compile(r"[\w.@:+=-]{1,100}", re.ASCII)


def crowd_routes(store: Store, auth: Auth, crowd: Crowd) -> APIRouter:
    router = APIRouter()

    @router.post("/api/crowd")
    def enter(query: Annotated[str, Body()], agreed: Annotated[bool, Body()] = False) -> Content:
        """The visitor's `token`, or the `consent` that is wanted first, or why they are `refused`.

        `query` is the part of their address after the "?". Nothing is stored until they have `agreed`.
        """
        given = parse_qs(query).get(crowd.id_parameter, [])
        ids = {each for each in map(str.strip, given) if _is_id(each, crowd)}
        if len(ids) != 1:
            return {"refused": "bad id" if given else "no id", "parameter": crowd.id_parameter}
        (person,) = ids
        with store.transaction() as db:
            query = "SELECT agreed_at FROM people LEFT JOIN visits USING (person) WHERE folded = ?"
            known = db.execute(query, (person.casefold(),)).fetchone()
            if known and not known["agreed_at"]:  # A colleague's name, in a database that another form shares.
                return {"refused": "bad id", "parameter": crowd.id_parameter}
            if known:
                return {"token": auth.token(db, person)}
            if store.places.is_full(store.places.standings(db).values()):
                return {"refused": "full"}
            if not agreed:
                return {"consent": crowd.consent}
            token, now = auth.token(db, person), datetime.now(UTC).isoformat(timespec="seconds")
            db.execute("INSERT INTO visits VALUES (?, ?, ?)", (person, time.time(), now))
        return {"token": token}

    return router


def _is_id(text: str, crowd: Crowd) -> bool:
    is_stand_in = text.casefold() in ("null", "undefined", crowd.id_parameter.casefold())
    return bool(ID.fullmatch(text)) and not is_stand_in and not LINK.fullmatch(text.casefold())
