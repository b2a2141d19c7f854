"""How far each person has come in a fixed study, whether it has room for another, and which items they get.

A person's hand is the scored items that are theirs to answer. It counts towards those items' answers while its person
is at work, and for good once they have finished. It does not if they leave, or fail the attention check.
"""

import math
import random
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..stats import MIN_CLUSTERS
from .forms import Item
from .settings import Study

DEFAULT_PEOPLE = 30
SPARE_PLACES = 1.25  # for those who fail the attention check


@dataclass
class Standing:
    """`hand` and `answered` hold fingerprints. `agreed_at` is when someone of a crowd consented."""

    hand: set[str]
    answered: set[str]
    asked: int = 0
    passed: int = 0
    failed: bool = False
    is_here: bool = False
    agreed_at: str | None = None

    @property
    def finished(self) -> bool:
        return bool(self.hand) and self.hand <= self.answered

    @property
    def has_place(self) -> bool:
        return self.finished or self.is_here

    @property
    def left_out(self) -> str:
        if self.failed:
            return "failed the attention check"
        return "" if self.finished else "did not finish"


def standings(db: sqlite3.Connection, scored: Collection[str], settings: Study) -> dict[str, Standing]:
    """Of everyone who has begun, in the order in which they were let in. `scored` has the study's fingerprints."""
    checks = {key for (key,) in db.execute("SELECT fingerprint FROM study_items WHERE role = 'attention'")}
    scored, people = set(scored), {}
    begun = (
        "SELECT person, seen_at, agreed_at FROM people LEFT JOIN visits USING (person) "
        "WHERE agreed_at IS NOT NULL OR person IN (SELECT person FROM turns UNION SELECT person FROM hands) "
        "ORDER BY people.rowid"
    )
    for person, seen_at, agreed_at in db.execute(begun):
        hand = set() if settings.spreads_items else scored
        people[person] = Standing(hand, set(), is_here=_is_recent(seen_at, settings), agreed_at=agreed_at)
    for person, key in db.execute("SELECT person, fingerprint FROM hands"):
        people[person].hand.add(key)
    answers = "SELECT person, fingerprint, practice, correct FROM answers JOIN turns USING (person, turn)"
    for person, key, practice, correct in db.execute(answers):
        standing = people[person]
        if key in checks:
            standing.asked += 1
            standing.passed += correct != 0  # It is unmarked if another form of this database asked it.
        elif key in standing.hand and practice:  # An item that someone practised on is never theirs to answer.
            standing.hand = standing.hand - {key}
        elif key in standing.hand:
            standing.answered.add(key)
    for standing in people.values():
        standing.failed = standing.asked - standing.passed > (settings.attention.may_miss if settings.attention else 0)
    return people


class Places:
    """The places and hands of a study whose scored items are `items`. A method that takes `db` needs a transaction."""

    def __init__(self, items: Sequence[Item], settings: Study, seed: int) -> None:
        self._items, self._settings, self._seed = {item.fingerprint: item for item in items}, settings, seed
        self.per_person = min(settings.per_person or len(items), len(items))
        self.people_needed = math.ceil(len(items) * (settings.answers_per_item or 0) / self.per_person)
        if settings.is_crowd(len(items)):  # With fewer people, its score would have no interval.
            self.people_needed = max(self.people_needed, MIN_CLUSTERS)
        self.count = settings.people or max(DEFAULT_PEOPLE, math.ceil(SPARE_PLACES * self.people_needed))

    def standings(self, db: sqlite3.Connection) -> dict[str, Standing]:
        return standings(db, self._items, self._settings)

    def is_full(self, people: Collection[Standing]) -> bool:
        """Whether a crowd takes nobody new. Hands that are still being answered do not make it so, as some fail."""
        return places_taken(people) >= self.count or self._has_all_answers(people)

    def hand(self, db: sqlite3.Connection, person: str) -> list[Item]:
        if not self._settings.spreads_items:
            return list(self._items.values())
        return [self._items[key] for (key,) in db.execute("SELECT fingerprint FROM hands WHERE person = ?", (person,))]

    def arrive(self, db: sqlite3.Connection, person: str) -> bool:
        """Note that a person is here. True if they were dealt a hand: their first, or a fresh rest after an absence."""
        last = db.execute("SELECT seen_at FROM visits WHERE person = ?", (person,)).fetchone()
        was_here = last is not None and _is_recent(last["seen_at"], self._settings)
        db.execute(
            "INSERT INTO visits VALUES (?, ?, NULL) ON CONFLICT DO UPDATE SET seen_at = excluded.seen_at",
            (person, time.time()),
        )
        if not self._settings.spreads_items or (was_here and self.hand(db, person)):
            return False
        others = self.standings(db)
        own = others.pop(person, Standing(set(), set()))
        # Whoever has begun, or has consented, can finish whatever the others have done since.
        if not (own.hand or own.agreed_at) and self._has_all_answers(others.values()):
            return False
        dealt = db.execute("SELECT fingerprint FROM turns WHERE person = ?", (person,))
        begun = [self._items[key] for (key,) in dealt if key in own.hand]
        hand = [*begun, *self._most_needed(person, begun, others.values())[: self.per_person - len(begun)]]
        db.execute("DELETE FROM hands WHERE person = ?", (person,))
        db.executemany("INSERT INTO hands VALUES (?, ?)", [(person, item.fingerprint) for item in hand])
        return True

    def _has_all_answers(self, people: Collection[Standing]) -> bool:
        needed, given = self._settings.answers_per_item, _given(people)
        if needed is None or sum(not each.left_out for each in people) < self.people_needed:
            return False
        return all(given[key] >= needed for key in self._items)

    def _most_needed(self, person: str, begun: list[Item], others: Collection[Standing]) -> list[Item]:
        """The items but those `begun`: one of each cluster before a second of any, and the least answered first."""
        given = _given(others)
        promised = Counter(key for each in others if each.has_place and not each.failed for key in each.hand)
        draw = random.Random(repr((self._seed, person))).random
        need = {key: (promised[key], given[key], draw()) for key in self._items}
        clusters, had = defaultdict(list), {item.fingerprint for item in begun}
        for key in sorted(need, key=lambda key: (key not in had, need[key])):
            clusters[self._items[key].group or key].append(key)
        rank = {}
        for keys in clusters.values():
            # A hand takes one item of a cluster, so a cluster with many that wait must not be left to the last hands.
            alike = Counter(promised[key] for key in keys)
            for turn, key in enumerate(keys):
                rank[key] = (turn, promised[key], -alike[promised[key]], need[key])
        return [self._items[key] for key in sorted(rank, key=rank.__getitem__) if key not in had]


def places_taken(people: Collection[Standing]) -> int:
    return sum(each.has_place for each in people if each.agreed_at)


def _given(people: Collection[Standing]) -> Counter[str]:
    return Counter(key for each in people if not each.left_out for key in each.hand)


def _is_recent(seen_at: float | None, settings: Study) -> bool:
    return seen_at is not None and time.time() - seen_at < 60 * settings.idle_minutes
