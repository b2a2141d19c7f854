"""Filling each place's share of a benchmark with junctions that have a panorama."""

import heapq
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence

# Asking a few more than are lacking saves many short rounds where panoramas are rare.
FEWEST_TO_ASK = 8
# Many places together fill a round without that.
FULL_ROUND = 64


def share_out(total: int | None, available: Mapping[str, int]) -> dict[str, int]:
    """Equal shares of `total`, but none above what a place has. What one lacks goes to the others."""
    if total is None:
        return dict(available)
    turns = heapq.merge(*(zip(range(count), itertools.repeat(place)) for place, count in available.items()))
    shares = dict.fromkeys(available, 0)
    for _, place in itertools.islice(turns, total):
        shares[place] += 1
    return shares


def fill_quotas(
    queues: Mapping[str, Sequence[Hashable]], total: int | None, cap: int | None, usable: Callable[[list], list[bool]]
) -> list[Hashable]:
    """The first usable entries of each place's queue, up to its share. `usable` is asked about few past those."""
    passed: dict[str, list[Hashable]] = {place: [] for place in queues}
    asked = dict.fromkeys(queues, 0)
    while True:
        hoped = {place: len(passed[place]) + len(queue) - asked[place] for place, queue in queues.items()}
        shares = share_out(total, {place: min(count, cap or count) for place, count in hoped.items()})
        lacking = {place: count for place in queues if (count := shares[place] - len(passed[place])) > 0}
        if not lacking:
            return [entry for place in queues for entry in passed[place][: shares[place]]]
        fewest = min(FEWEST_TO_ASK, FULL_ROUND // len(lacking))
        wave = [
            (place, entry)
            for place, count in lacking.items()
            for entry in queues[place][asked[place] : asked[place] + max(count, fewest)]
        ]
        for (place, entry), good in zip(wave, usable([entry for _, entry in wave]), strict=True):
            asked[place] += 1
            passed[place] += [entry] if good else []
