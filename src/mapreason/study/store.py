"""Assigning items to people, and storing their answers.

Each write is on disk before it returns, and is harmless to repeat. A turn ties a number to an item for one person, for
ever. The browser knows only that number, so an answer that arrives late still reaches the item that was shown, even if
the study has other items by then.
"""

import json
import math
import random
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from ..evaluation import rule_verdict
from . import database
from .answers import Mirror
from .database import DECLARED, FLAG, get_value, may_be, put_value
from .fixed import can_be_fixed
from .forms import Content, Form, Item
from .images import StoredImage
from .places import Places
from .settings import Study

SPACING = 5  # other items wanted between two of one group
# An item that only so many people answer is held this long for whoever was dealt it. A later answer is still stored.
HOLD_SECONDS = 30 * 60


class Showing(BaseModel, allow_inf_nan=False):
    """One painting of an item, under a name that the page makes up."""

    showing: str = Field(pattern=r"^[0-9a-z-]{1,40}$")


class Flag(BaseModel):
    flags: list[str] = Field(min_length=1)
    why: str


class Answer(Showing):
    response: JsonValue
    flag: Flag | None = None
    seconds: float = Field(ge=0)
    hidden_seconds: float = Field(ge=0)
    input: Literal["keyboard", "mouse", "touch"]
    window_width: int = Field(ge=0, le=1_000_000)


class RefusedError(Exception):
    """A request that will never succeed, with the reason to show the person."""


class Store:
    def __init__(self, path: Path, form: Form, settings: Study, seed: int) -> None:
        self.path, self.form, self.settings, self._seed, self.mirror = path, form, settings, seed, Mirror(path)
        self.is_fixed, self.places = can_be_fixed(form), Places(form.scored, settings, seed)
        self._connection = database.connect(path, create=True)
        self._lock = threading.Lock()
        self._orders: dict[str, list[Item]] = {}
        self._practice = [item for item in form.by_fingerprint.values() if item.practice]
        self._checks = [item for item in form.by_fingerprint.values() if item.expected is not None]
        self._assignments = {
            item.fingerprint: count for item in form.scored if (count := form.assignments(item)) is not None
        }
        with self.transaction() as db:
            self.mirror.update(db)
        form.opened(path)

    def close(self) -> None:
        self.form.closed()
        with closing(self._connection), self.transaction() as db:
            self.mirror.update(db)  # Lines were added in the order of their arrival.

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def arrive(self, person: str) -> None:
        """Note that the person is at the page, which keeps their place and their items for them."""
        if self.settings.crowd or self.settings.spreads_items:
            with self.transaction() as db:
                if self.places.arrive(db, person):
                    self._orders.pop(person, None)

    def progress(self, person: str) -> Content:
        waiting = self.form.waiting(person)
        with self.transaction() as db:
            return self._plan(db, person)[0] | {"waiting": waiting}

    def deal(self, person: str) -> Content:
        """The person's progress and present turn, which stays the same until it is answered. None at the end.

        Then `waiting` says why there may yet be more, and `closing` why there is no more.
        Someone of a crowd then gets the address of their `completion`.
        """
        self.arrive(person)
        waiting = self.form.waiting(person)  # Asked first, so that what ends the wait cannot slip between the two.
        with self.transaction() as db:
            progress, item = self._plan(db, person)
            if item is None:
                end = {"turn": None, "waiting": waiting, "closing": self._closing(db, person)}
                return progress | end | {"completion": self.settings.crowd and self.settings.crowd.completion_url}
            db.execute(
                "INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?)",
                (item.fingerprint, self.form.kind, item.id, json.dumps(item.digests), json.dumps(item.content)),
            )
            key = {"person": person, "item": item.fingerprint, "task": self.form.part(item), "practice": item.practice}
            db.execute(
                "INSERT OR IGNORE INTO turns SELECT :person, count(*) + 1, :item, :task, :practice "
                "FROM turns WHERE person = :person",
                key,
            )
            (turn,) = db.execute(
                "SELECT turn FROM turns WHERE person = :person AND fingerprint = :item AND practice = :practice", key
            ).fetchone()
            if item.fingerprint in self._assignments:
                db.execute("INSERT OR REPLACE INTO holds VALUES (?, ?, ?)", (person, turn, time.time()))
        return progress | {"turn": turn, "images": len(item.images), "view": self.form.present(item)}

    def _closing(self, db: sqlite3.Connection, person: str) -> str:
        """The form's own words, and whether items were kept from this person because they show their answers."""
        if not self._orders[person]:
            return "This study has all the answers that it needs."
        declared, taken = get_value(db, DECLARED, {}).get(person, ()), _assignments_taken(db, person)
        for key, authors in self.form.authors.items():
            is_open = taken.get(key, 0) < self._assignments.get(key, 1)
            is_own = any(may_be(person, declared, author) for author in authors)
            if is_open and is_own and self.form.priority(person, self.form.by_fingerprint[key]) is not None:
                return "The items that are left show your own answers, so they go to someone else."
        return self.form.closing(person)

    def _plan(self, db: sqlite3.Connection, person: str) -> tuple[Content, Item | None]:
        rows = db.execute(
            "SELECT fingerprint, practice, response IS NOT NULL FROM turns LEFT JOIN answers USING (person, turn) "
            "WHERE person = ? ORDER BY turn",
            (person,),
        )
        known = self.form.by_fingerprint
        turns = [(known[key], practice, answered) for key, practice, answered in rows if key in known]
        # An item once answered is never asked again, least of all if its feedback was given.
        done = {item.fingerprint for item, _, answered in turns if answered}
        seen = [item for item, practice, answered in turns if answered and not practice and not item.practice]
        if not self._orders.get(person):
            self._orders[person] = shuffled(self.places.hand(db, person), self._seed, person)
        if not self._orders[person]:
            return {"practice": False, "answered": 0, "total": 0}, None
        remaining = self._open_to(db, person, done)
        to_practise = [] if seen else [item for item in self._practice if item.fingerprint not in done]
        if to_practise:
            total = len(self._practice)
            return {"practice": True, "answered": total - len(to_practise), "total": total}, to_practise[0]
        checks = [item for item in self._checks if item.fingerprint not in done]
        progress = {"practice": False, "answered": len(seen), "total": len(seen) + len(remaining) + len(checks)}
        if checks and self._check_is_due(person, len(checks), len(remaining)):
            return progress, shuffled(checks, self._seed, person)[0]
        if not remaining:
            return progress, None
        waiting = [item for item, _, _ in turns if item.fingerprint in remaining]
        first = min(remaining.values())
        foremost = [known[key] for key, rank in remaining.items() if rank == first]
        return progress, following(waiting or foremost, seen)

    def _check_is_due(self, person: str, checks_left: int, scored_left: int) -> bool:
        """Checks are spread evenly, from a place that differs between people. The last item is a scored one."""
        offset = random.Random(repr((self._seed, person, "attention"))).random()
        return scored_left <= math.ceil((checks_left - offset) / len(self._checks) * len(self._orders[person]))

    def _open_to(self, db: sqlite3.Connection, person: str, done: set[str]) -> dict[str, tuple[float, int]]:
        """The rank of each item that a person may still be given, in their own order. Half-filled items come first."""
        taken = _assignments_taken(db, person) if self._assignments else {}
        declared, ranks = get_value(db, DECLARED, {}).get(person, ()), {}
        for item in self._orders[person]:
            key, priority = item.fingerprint, self.form.priority(person, item)
            others = taken.get(key, 0) if key in self._assignments else 0
            own = any(may_be(person, declared, author) for author in self.form.authors.get(key, ()))
            if key not in done and not own and priority is not None and others < self._assignments.get(key, 1):
                ranks[key] = (priority, -others)
        return ranks

    def item(self, person: str, turn: int) -> Item:
        with self.transaction() as db:
            key = self._turn(db, person, turn)["fingerprint"]
        if key not in self.form.by_fingerprint:
            raise RefusedError("This item is no longer in the study.")
        return self.form.by_fingerprint[key]

    def image(self, item: Item, index: int) -> Path | StoredImage:
        def read_bytes() -> bytes:
            with self._lock:
                query = "SELECT bytes FROM images WHERE digest = ?"
                return self._connection.execute(query, (item.digests[index],)).fetchone()[0]

        return StoredImage(read_bytes) if self.is_fixed else item.images[index]

    def shown(self, person: str, turn: int, showing: Showing) -> None:
        with self.transaction() as db:
            self._turn(db, person, turn)
            # A painting after the answer, in a second tab, cannot have changed it.
            if _stored(db, person, turn) is None:
                db.execute("INSERT OR IGNORE INTO showings VALUES (?, ?, ?)", (person, turn, showing.showing))

    def answer(self, person: str, turn: int, answer: Answer) -> Content:
        """Keep the first answer to a turn. The reply says whether that is this one, with feedback in practice."""
        with self.transaction() as db:
            row = self._turn(db, person, turn)
            content, item = json.loads(row["content"]), self.form.by_fingerprint.get(row["fingerprint"])
            if is_new := _stored(db, person, turn) is None:
                try:
                    correct = self.form.mark(content, answer.response)
                    if answer.flag:
                        self.form.check_flag(flag := answer.flag.model_dump())
                        put_value(db, FLAG.format(turn=turn, person=person), flag)
                except ValueError as error:
                    raise RefusedError(f"The answer was not saved: {error}.") from None
                if correct is None and item is not None and item.expected is not None:
                    # Nobody fails a check over wording that the rules cannot decide.
                    typed = self.form.reply(answer.response)
                    correct = rule_verdict(content["question"], item.expected, typed) is not False
                db.execute("INSERT OR IGNORE INTO showings VALUES (?, ?, ?)", (person, turn, answer.showing))
                now = datetime.now(UTC).isoformat(timespec="milliseconds")
                db.execute(
                    "INSERT INTO answers VALUES (:person, :turn, :showing, :response, :correct, :seconds, "
                    ":hidden_seconds, :input, :window_width, :now)",
                    answer.model_dump()
                    | {"person": person, "turn": turn, "correct": correct, "now": now}
                    | {"response": json.dumps(answer.response)},
                )
                self.mirror.update(db, (person, turn))
            kept = _stored(db, person, turn) == answer.showing
        if is_new and item is not None:
            self.form.answered(person, item)
        if row["practice"] and item is not None and item.practice:
            return {"kept": kept, "feedback": self.form.feedback(item)}
        return {"kept": kept, "feedback": None}

    def _turn(self, db: sqlite3.Connection, person: str, turn: int) -> sqlite3.Row:
        row = db.execute(
            "SELECT * FROM turns JOIN items USING (fingerprint) WHERE person = ? AND turn = ? AND kind = ?",
            (person, turn, self.form.kind),
        ).fetchone()
        if row is None:
            raise RefusedError("You have not been given this item.")
        return row


def _stored(db: sqlite3.Connection, person: str, turn: int) -> str | None:
    """The showing in which a turn was answered, if it has been."""
    row = db.execute("SELECT showing FROM answers WHERE person = ? AND turn = ?", (person, turn)).fetchone()
    return row["showing"] if row else None


def _assignments_taken(db: sqlite3.Connection, person: str) -> dict[str, int]:
    """How many other people have answered an item or are holding it, by the item's fingerprint."""
    rows = db.execute(
        "SELECT fingerprint, count(*) FROM holds JOIN turns USING (person, turn) "
        "LEFT JOIN answers USING (person, turn) "
        "WHERE person != ? AND (response IS NOT NULL OR since > ?) GROUP BY fingerprint",
        (person, time.time() - HOLD_SECONDS),
    )
    return dict(map(tuple, rows))


def shuffled(items: Iterable[Item], seed: int, person: str) -> list[Item]:
    """A seeded order in which each group is spread evenly, and every item is as likely to be early as late."""
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: item.id):
        groups[("item", item.id) if item.group is None else ("group", item.group)].append(item)
    places = {}
    for key, members in groups.items():
        # random() is the one method whose stream Python promises to keep.
        draw = random.Random(repr((seed, person, key))).random
        offset = draw()
        for rank, item in enumerate(sorted(members, key=lambda _: draw())):
            places[item.id] = (rank + offset) / len(members)
    return sorted((item for members in groups.values() for item in members), key=lambda item: places[item.id])


def following(remaining: Sequence[Item], seen: Sequence[Item]) -> Item:
    """The first remaining item whose group was not seen just now or, failing that, was seen longest ago."""
    closeness = {item.group: rank for rank, item in enumerate(seen[-SPACING:])} | {None: -1}
    return min(remaining, key=lambda item: closeness.get(item.group, -1))
