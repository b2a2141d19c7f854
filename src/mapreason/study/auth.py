"""Who may use the study page: checking each request, and signing people in."""

import hashlib
import itertools
import secrets
import sqlite3
import unicodedata
from typing import Literal
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .database import (
    DECLARED,
    LINK,
    LONGEST_NAME,
    get_value,
    name_stem,
    numbered_name,
    put_value,
    stored_secret,
    tidied_name,
)
from .forms import Content
from .places import DEFAULT_PEOPLE
from .settings import is_loopback
from .store import RefusedError, Store

LARGEST_BODY = 64 * 1024

IfTaken = Literal["resume", "ask", "new"]

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    # An image's address is the same for everyone, so no cache on the way may keep it.
    "Cache-Control": "no-store",
    # Tells our refusals from a tunnel's error page, after which the page must send the answer again.
    "X-Study": "1",
}


def is_local(headers: Headers) -> bool:
    """Whether a request comes from our own page on this computer, and not another site, DNS rebinding or a tunnel."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    forwarded = "forwarded" in headers or "x-forwarded-for" in headers
    return is_loopback(name) and not forwarded and headers.get("origin") in (None, f"http://{host}")


class Guard:
    """Checks the host, origin and size of each request, and adds HEADERS to each reply.

    The page is also served under `prefix`, such as "/maps". A request's state says whether it came that way.
    """

    def __init__(self, app: ASGIApp, shared: bool, prefix: str) -> None:
        self._app, self._shared, self._prefix = app, shared, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > LARGEST_BODY:
                raise HTTPException(413, "That is too long to save.")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app, path = self._app, scope["path"]
        prefixed = path.startswith(f"{self._prefix}/")
        scope = {
            **scope,
            "path": path.removeprefix(self._prefix) if prefixed else path,
            "state": {"prefixed": prefixed},
        }
        if path == self._prefix:  # The page's own addresses are relative, so they need the slash.
            query = scope["query_string"].decode("latin-1")
            app = RedirectResponse(f"./{quote(path.rpartition('/')[2])}/?{query}".removesuffix("?"))
        if not self._shared and not is_local(Headers(scope=scope)):
            reason = "This study is open on its own computer only. To share it, set study.people or study.public_url."
            app = PlainTextResponse(reason, 403)
        await app(scope, receive_within_limit, send_with_headers)


class Auth:
    """Who is let in: people by name, by link or in a crowd, and the researcher. `links` has each working link's token.

    A form that shows right answers has a `passage`: a secret part of its address, without which no browser signs up.
    """

    def __init__(self, store: Store) -> None:
        settings, form = store.settings, store.form
        self._store, self.shared = store, settings.shared
        with store.transaction() as db:
            self.researcher = stored_secret(db, "researcher")
            secret = stored_secret(db, "passage") if form.reveals else ""
            self.passage = "" if self.shared else secret
            kinds = {form.kind, *get_value(db, "kinds", ())}
            put_value(db, "kinds", sorted(kinds))
            # In a database that another kind of form shares, that form's links must not open this one.
            self._salt = secret if len(kinds) > 1 else ""
            count = (settings.people or DEFAULT_PEOPLE) if self.shared and not settings.crowd else 0
            made = [] if settings.crowd else get_value(db, "links", ())
            # A link that the researcher's page made is somebody's already.
            unused = (name for name in map(_link_name, itertools.count(1)) if name not in made)
            self.links = {name: self.token(db, name) for name in [*itertools.islice(unused, count), *made]}

    def person(self, token: str) -> str | None:
        with self._store.transaction() as db:
            rows = db.execute("SELECT person, token, agreed_at FROM people LEFT JOIN visits USING (person)")
            person = next((row for row in rows.fetchall() if self._salted(row["token"]) == token), None)
        if person is None or bool(person["agreed_at"]) != bool(self._store.settings.crowd):
            return None
        is_let_in = person["agreed_at"] or not self.shared or person["person"] in self.links
        return person["person"] if is_let_in else None

    def is_researcher(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self.researcher.encode())

    def join(self, name: str, if_taken: IfTaken) -> Content:
        """The `token` of the person of that name, who is added if new. An empty name takes the next guest label.

        If the name is in use, "ask" gives its `namesakes` instead, and "new" adds another person, as in "Ann (2)".
        """
        name = tidied_name(name)
        too_long = len(name_stem(name)) > LONGEST_NAME or len(name) > 2 * LONGEST_NAME
        if too_long or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise RefusedError(f"Please give a name of at most {LONGEST_NAME} ordinary characters.")
        if LINK.fullmatch(name_stem(name)):
            raise RefusedError("That name is kept for personal links. Please choose another.")
        with self._store.transaction() as db:
            taken = dict(map(tuple, db.execute("SELECT folded, person FROM people ORDER BY rowid")))
            if not name:
                label = next(label for n in itertools.count(1) if (label := f"guest-{n:02}") not in taken)
                return {"token": self.token(db, label)}
            typed = name
            if name.casefold() in taken and if_taken == "ask":
                alike = [person for person in taken.values() if name_stem(person) == name_stem(name)]
                return {"namesakes": [_so_far(db, person) for person in alike]}
            if name.casefold() in taken and if_taken == "new":
                first = next(person for person in taken.values() if name_stem(person) == name_stem(name))
                numbered = (numbered_name(first, number) for number in itertools.count(2))
                name = next(each for each in numbered if each.casefold() not in taken)
            if typed.casefold() in self._authors():  # A label that someone types is one that they were given.
                _declare(db, taken.get(name.casefold(), name), typed)
            return {"token": self.token(db, name)}

    def add_link(self, answered_as: str = "", person: str = "") -> str:
        """Make a link for a `person` who has none, by default a new one, and return their label."""
        if self._store.settings.crowd:
            raise RefusedError("A crowd has one link for everybody.")
        with self._store.transaction() as db:
            taken = dict(map(tuple, db.execute("SELECT folded, person FROM people")))
            if person and person not in taken.values():
                raise RefusedError("Nobody of that name has taken part.")
            name = person or next(name for name in map(_link_name, itertools.count(1)) if name not in taken)
            if answered_as:
                _declare(db, name, self._author(answered_as))
            put_value(db, "links", [*get_value(db, "links", ()), name])
            token = self.token(db, name)
        self.links[name] = token
        return name

    def declare(self, person: str, answered_as: str) -> None:
        """Keep from `person` all that was answered under that name."""
        with self._store.transaction() as db:
            _declare(db, person, self._author(answered_as))

    def _authors(self) -> set[str]:
        return {author.casefold() for author in self._store.form.all_authors()}

    def _author(self, typed: str) -> str:
        name = tidied_name(typed)
        if name.casefold() not in self._authors():
            raise RefusedError("None of the answers here was given under that name. Correct it, or clear it.")
        return name

    def token(self, db: sqlite3.Connection, name: str) -> str:
        """That of the person of this name, who is added if new."""
        db.execute("INSERT OR IGNORE INTO people VALUES (?, ?, ?)", (name, name.casefold(), secrets.token_hex(16)))
        return self._salted(db.execute("SELECT token FROM people WHERE folded = ?", (name.casefold(),)).fetchone()[0])

    def _salted(self, token: str) -> str:
        return hashlib.sha256(f"{self._salt}{token}".encode()).hexdigest()[:32] if self._salt else token


def _link_name(number: int) -> str:
    return f"link-{number:02}"


def _declare(db: sqlite3.Connection, person: str, answered_as: str) -> None:
    declared = get_value(db, DECLARED, {})
    put_value(db, DECLARED, declared | {person: sorted({*declared.get(person, ()), answered_as.casefold()})})


def _so_far(db: sqlite3.Connection, person: str) -> Content:
    """Enough for someone to tell whether this was them."""
    count, last = db.execute("SELECT count(*), max(answered_at) FROM answers WHERE person = ?", (person,)).fetchone()
    return {"person": person, "answers": count, "last": last}
