"""Each person's own order of the items."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._tasks.task import Item

SPACING = 5  # other items wanted between two of one group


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
