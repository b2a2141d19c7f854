"""Who is let in: people by name or by link, and the researcher."""

import hashlib
import itertools
import secrets
import sqlite3
import unicodedata
from typing import Literal

from .. import _names as names
from .._settings import Study
from .._tasks.task import Content
from . import memory
from .store import RefusedError, Store

DEFAULT_LINKS = 30

IfTaken = Literal["resume", "ask", "new"]


class Door:
    """`links` has the token of each personal link that works.

    A task that shows right answers has a `passage`: a secret part of its address, without which no browser signs up.
    """

    def __init__(self, store: Store, settings: Study) -> None:
        self._store, self.shared, task = store, settings.shared, store.task
        with store.transaction() as db:
            self.researcher = memory.secret(db, "researcher")
            secret = memory.secret(db, "passage") if task.reveals else ""
            self.passage = "" if self.shared else secret
            kinds = {task.kind, *memory.get(db, "kinds", ()), *(row[0] for row in db.execute("SELECT kind FROM items"))}
            memory.put(db, "kinds", sorted(kinds))
            # In a database that another kind of task shares, that task's links must not open this one.
            self._salt = secret if len(kinds) > 1 else ""
            count = (settings.people or DEFAULT_LINKS) if self.shared else 0
            invited = [*map(_link_name, range(1, count + 1)), *memory.get(db, "links", ())]
            self.links = {name: self._token(db, name) for name in invited}

    def person(self, token: str) -> str | None:
        with self._store.transaction() as db:
            people = {self._salted(stored): name for name, stored in db.execute("SELECT person, token FROM people")}
        person = people.get(token)
        return person if not self.shared or person in self.links else None

    def is_researcher(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self.researcher.encode())

    def join(self, name: str, if_taken: IfTaken) -> Content:
        """The `token` of the person of that name, who is added if new. An empty name takes the next guest label.

        If the name is in use, "ask" gives its `namesakes` instead, and "new" adds another person, as in "Ann (2)".
        """
        name = names.tidied(name)
        too_long = len(names.stem(name)) > names.LONGEST_NAME or len(name) > 2 * names.LONGEST_NAME
        if too_long or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise RefusedError(f"Please give a name of at most {names.LONGEST_NAME} ordinary characters.")
        if names.LINK.fullmatch(names.stem(name)):
            raise RefusedError("That name is kept for personal links. Please choose another.")
        with self._store.transaction() as db:
            taken = dict(map(tuple, db.execute("SELECT folded, person FROM people ORDER BY rowid")))
            if not name:
                label = next(label for n in itertools.count(1) if (label := f"guest-{n:02}") not in taken)
                return {"token": self._token(db, label)}
            typed = name
            if name.casefold() in taken and if_taken == "ask":
                alike = [person for person in taken.values() if names.stem(person) == names.stem(name)]
                return {"namesakes": [_so_far(db, person) for person in alike]}
            if name.casefold() in taken and if_taken == "new":
                first = next(person for person in taken.values() if names.stem(person) == names.stem(name))
                numbered = (names.numbered(first, number) for number in itertools.count(2))
                name = next(each for each in numbered if each.casefold() not in taken)
            if typed.casefold() in self._authors():  # A label that someone types is one that they were given.
                _declare(db, taken.get(name.casefold(), name), typed)
            return {"token": self._token(db, name)}

    def add_link(self, answered_as: str = "", person: str = "") -> str:
        """Make a link for a `person` who has none, by default a new one, and return their label."""
        with self._store.transaction() as db:
            taken = dict(map(tuple, db.execute("SELECT folded, person FROM people")))
            if person and person not in taken.values():
                raise RefusedError("Nobody of that name has taken part.")
            name = person or next(name for name in map(_link_name, itertools.count(1)) if name not in taken)
            if answered_as:
                _declare(db, name, self._author(answered_as))
            memory.put(db, "links", [*memory.get(db, "links", ()), name])
            token = self._token(db, name)
        self.links[name] = token
        return name

    def declare(self, person: str, answered_as: str) -> None:
        """Keep from `person` all that was answered under that name."""
        with self._store.transaction() as db:
            _declare(db, person, self._author(answered_as))

    def _authors(self) -> set[str]:
        return {author.casefold() for author in self._store.task.all_authors()}

    def _author(self, typed: str) -> str:
        name = names.tidied(typed)
        if name.casefold() not in self._authors():
            raise RefusedError("None of the answers here was given under that name. Correct it, or clear it.")
        return name

    def _token(self, db: sqlite3.Connection, name: str) -> str:
        db.execute("INSERT OR IGNORE INTO people VALUES (?, ?, ?)", (name, name.casefold(), secrets.token_hex(16)))
        return self._salted(db.execute("SELECT token FROM people WHERE folded = ?", (name.casefold(),)).fetchone()[0])

    def _salted(self, token: str) -> str:
        return hashlib.sha256(f"{self._salt}{token}".encode()).hexdigest()[:32] if self._salt else token


def _link_name(number: int) -> str:
    return f"link-{number:02}"


def _declare(db: sqlite3.Connection, person: str, answered_as: str) -> None:
    declared = memory.get(db, memory.DECLARED, {})
    memory.put(db, memory.DECLARED, declared | {person: sorted({*declared.get(person, ()), answered_as.casefold()})})


def _so_far(db: sqlite3.Connection, person: str) -> Content:
    """Enough for someone to tell whether this was them."""
    count, last = db.execute("SELECT count(*), max(answered_at) FROM answers WHERE person = ?", (person,)).fetchone()
    return {"person": person, "answers": count, "last": last}
