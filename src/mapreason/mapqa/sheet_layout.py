"""Choosing and placing a map sheet's symbols and labels. Questions are asked of this, so only of what is drawn."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import affinity

from .sheet_ground import (
    HARD_ZOOM,
    NEATLINE,
    OUTDOORS,
    ROADS,
    SYMBOL_COLOURS,
    SYMBOL_RADIUS,
    SYMBOL_SHAPES,
    TRANSPORT,
    Thing,
    font,
    neatline,
)

MAX_COUNT = 8
SYMBOL_SPACING, LABEL_SPACING, REPEAT_SPACING = 46, 3, 380
# (pixels, face, colour) of each sort of label.
LETTERING = {
    "place": (15, "-Bold", "#1d1d1d"),
    "street": (15, "", "#333333"),
    "area": (17, "-Oblique", "#1c5a2c"),
    "small": (9, "", "#000000"),
}
_PREFERRED = {"land cover": OUTDOORS, "transportation": TRANSPORT}


class Label(NamedTuple):
    text: str
    sort: str
    x: float
    y: float
    angle: float = 0  # degrees anticlockwise from east

    @property
    def box(self) -> shapely.Polygon:
        pixels, face, _ = LETTERING[self.sort]
        across, up = font(pixels, face).getlength(self.text) / 2 + 2, pixels / 2 + 2
        return affinity.rotate(shapely.box(self.x - across, self.y - up, self.x + across, self.y + up), self.angle)


class Symbol(NamedTuple):
    kind: str
    name: str  # as labelled, or empty
    at: shapely.Point


class Mark(NamedTuple):
    shape: str
    colour: str
    dotted: bool = False


class Street(NamedTuple):
    whole: Any
    evident: Any  # the stretches that a reader can follow from a label without choosing at a turn


@dataclass
class Layout:
    """One sheet's content, in pixels from the map's centre, x to the east and y to the north."""

    things: list[Thing]
    metres_per_pixel: float
    zoom: float = 1
    marks: dict[str, Mark] = field(default_factory=dict)  # by kind
    symbols: list[Symbol] = field(default_factory=list)
    streets: dict[str, Street] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    taken: list[Any] = field(default_factory=list)

    @cached_property
    def neatline(self) -> shapely.Polygon:
        return neatline(self.zoom)

    @cached_property
    def inside(self) -> shapely.Polygon:
        """Where a label may lie."""
        return self.neatline.buffer(-8)

    def shapes(self, entry: str) -> np.ndarray:
        return np.array([thing.shape for thing in self.things if thing.entry == entry], dtype=object)

    def place(self, label: Label) -> bool:
        """Add the label if it is wholly on the map and touches nothing."""
        box = label.box
        if not self.inside.contains(box) or (self.taken and shapely.dwithin(box, self.taken, LABEL_SPACING).any()):
            return False
        self.labels.append(label)
        self.taken.append(box)
        return True


def lay_out(things: list[Thing], metres_per_pixel: float, category: str, rng: random.Random) -> Layout:
    layout = Layout(things, metres_per_pixel)
    chosen = _choose_spots(things, _PREFERRED.get(category, ()), rng)
    kinds = sorted({spot.entry for spot in chosen})
    marks = map(Mark, rng.sample(list(SYMBOL_SHAPES), len(kinds)), rng.sample(SYMBOL_COLOURS, len(kinds)))
    layout.marks = dict(zip(kinds, marks, strict=True))
    place_all(layout, chosen, "place")
    return layout


def place_all(layout: Layout, spots: list[Thing], sort: str) -> None:
    """Add the `spots` as symbols, and label what there is room for. `sort` is the lettering of the symbols' names."""
    layout.taken = [spot.shape.buffer(SYMBOL_RADIUS + 1, quad_segs=4) for spot in spots]
    _label_streets(layout)
    _label_areas(layout)
    for spot in spots:
        others = shapely.multipoints([other.shape for other in spots if other is not spot] or np.empty((0, 2)))
        named = bool(spot.name) and _is_new(spot.name, layout) and _label_spot(spot, sort, others, layout)
        layout.symbols.append(Symbol(spot.entry, spot.name if named else "", spot.shape))


def _choose_spots(things: list[Thing], preferred: tuple[str, ...], rng: random.Random) -> list[Thing]:
    """A few places of a few kinds, well apart. The seed sets how many, so knowing the town does not give a count."""
    by_kind, inside = defaultdict(list), NEATLINE.buffer(-2 * SYMBOL_RADIUS)
    for thing in things:
        if thing.layer == "spot" and inside.contains(thing.shape):
            by_kind[thing.entry].append(thing)
    kinds = rng.sample(sorted(by_kind), len(by_kind))
    named = {kind: sum(bool(spot.name) for spot in by_kind[kind]) >= 3 for kind in kinds}
    kinds.sort(key=lambda kind: (kind not in preferred, len(by_kind[kind]) < 3))
    # Two kinds with names come first, since questions start from those.
    kinds = list(dict.fromkeys([kind for kind in kinds if named[kind]][:2] + kinds))[: len(SYMBOL_SHAPES)]
    chosen: list[Thing] = []
    for kind in sorted(kinds, key=lambda kind: len(by_kind[kind])):
        limit = len(chosen) + rng.randint(3, MAX_COUNT)
        for spot in rng.sample(by_kind[kind], len(by_kind[kind])):
            if len(chosen) < limit and all(spot.shape.distance(other.shape) > SYMBOL_SPACING for other in chosen):
                chosen.append(spot)
    return chosen


def _is_new(name: str, layout: Layout) -> bool:
    """Whether no label so far could be taken for this name."""
    return not any(
        name.casefold() in label.text.casefold() or label.text.casefold() in name.casefold() for label in layout.labels
    )


def _label_spot(spot: Thing, sort: str, others: Any, layout: Layout) -> bool:
    """Put the name beside its symbol, where it is plainly not another symbol's."""
    x, y, gap = spot.shape.x, spot.shape.y, SYMBOL_RADIUS + LABEL_SPACING + 2
    _, _, across, up = Label(spot.name, sort, 0, 0).box.bounds
    for east, north in ((across + gap, 0), (-across - gap, 0), (0, up + gap), (0, -up - gap)):
        label = Label(spot.name, sort, x + east, y + north)
        if not label.box.dwithin(others, 2 * gap) and layout.place(label):
            return True
    return False


def _label_areas(layout: Layout) -> None:
    for thing in layout.things:
        if thing.layer == "cover" and thing.name and (core := (thing.shape & layout.inside).buffer(-25)):
            middle = core.point_on_surface()
            tries = (Label(thing.name, "area", middle.x, middle.y + north) for north in (0, 22, -22))
            if _is_new(thing.name, layout):
                for label in tries:
                    if layout.place(label):
                        break


def _label_streets(layout: Layout) -> None:
    pieces = defaultdict(list)
    for thing in layout.things:
        if thing.entry in ROADS and thing.name:
            pieces[thing.name].append(thing.shape)
    streets = {name: shapely.line_merge(shapely.union_all(parts)) for name, parts in pieces.items()}
    # Short streets have the fewest places for a label, so they choose first.
    for name, whole in sorted(streets.items(), key=lambda pair: (pair[1].length, pair[0])):
        placed: list[Label] = []
        evident = []
        for run in sorted(_runs(whole), key=lambda run: -run.length):
            for label in _along(name, run):
                apart = all(math.dist((label.x, label.y), (other.x, other.y)) > REPEAT_SPACING for other in placed)
                if apart and layout.place(label):
                    placed.append(label)
                    evident.append(run)
        if placed:
            layout.streets[name] = Street(whole, shapely.union_all(evident))


def _runs(street: Any) -> Iterator[shapely.LineString]:
    """The street, cut wherever it turns by more than 25 degrees."""
    for part in shapely.get_parts(street):
        points = shapely.get_coordinates(part.simplify(2))
        steps = np.diff(points @ (1, 1j))
        turns = np.flatnonzero(abs(np.angle(steps[1:] * steps[:-1].conj(), deg=True)) > 25) + 1
        for start, end in pairwise([0, *turns, len(points) - 1]):
            yield shapely.LineString(points[start : end + 1])


def _along(name: str, run: shapely.LineString) -> Iterator[Label]:
    """Where the name would lie on a straight part of the run, from its middle outwards."""
    half = Label(name, "street", 0, 0).box.bounds[2]
    for middle in sorted(np.arange(half, run.length - half, 14), key=lambda at: abs(at - run.length / 2)):
        start, end = (np.array(run.interpolate(middle + side).coords[0]) for side in (-half, half))
        x, y = (start + end) / 2
        if run.distance(shapely.Point(x, y)) < 5:
            yield Label(name, "street", x, y, (np.angle((end - start) @ (1, 1j), deg=True) + 90) % 180 - 90)


# The content of a hard sheet: many symbols that look alike, each with a name or a number in small print.

HARD_MIN_COUNT, HARD_MAX_COUNT, HARD_SYMBOL_SPACING = 12, 26, 64
SHAPES = [shape for shape in SYMBOL_SHAPES if shape != "hourglass"]  # Its waist has no room for a dot.
NAMED_SHARE = 0.4


def lay_out_hard(things: list[Thing], metres_per_pixel: float, rng: random.Random) -> Layout:
    """Kinds come in pairs of one shape and colour, which only a dot tells apart."""
    layout = Layout(things, metres_per_pixel, HARD_ZOOM)
    spots = _choose_hard_spots(layout, rng)
    kinds = sorted({spot.entry for spot in spots})
    pairs = zip(rng.sample(SHAPES, len(SHAPES)), rng.sample(SYMBOL_COLOURS, len(SHAPES)), strict=True)
    marks = [Mark(shape, colour, dotted) for shape, colour in pairs for dotted in (False, True)]
    layout.marks = dict(zip(kinds, rng.sample(marks[: len(kinds)], len(kinds)), strict=True))
    # The seed sets the numbers, so knowing the town does not stand in for reading them.
    numbers = map(str, rng.sample(range(100, 1000), len(spots)))
    uses = Counter(thing.name for thing in things)
    spots = [
        spot if spot.name and uses[spot.name] == 1 and rng.random() < NAMED_SHARE else spot._replace(name=number)
        for spot, number in zip(spots, numbers, strict=True)
    ]
    place_all(layout, spots, "small")
    return layout


def _choose_hard_spots(layout: Layout, rng: random.Random) -> list[Thing]:
    by_kind, inside = defaultdict(list), layout.neatline.buffer(-2 * SYMBOL_RADIUS)
    for thing in layout.things:
        if thing.layer == "spot" and inside.contains(thing.shape):
            by_kind[thing.entry].append(thing)
    kinds = sorted(rng.sample(sorted(by_kind), len(by_kind)), key=lambda kind: -min(len(by_kind[kind]), HARD_MIN_COUNT))
    chosen: list[Thing] = []
    for kind in sorted(kinds[: 2 * len(SHAPES)], key=lambda kind: len(by_kind[kind])):
        limit = len(chosen) + rng.randint(HARD_MIN_COUNT, HARD_MAX_COUNT)
        for spot in rng.sample(by_kind[kind], len(by_kind[kind])):
            if (
                len(chosen) < limit
                and not spot.shape.dwithin([each.shape for each in chosen], HARD_SYMBOL_SPACING).any()
            ):
                chosen.append(spot)
    return chosen
