"""Questions about a map sheet, with answers that come from its geometry.

A standard sheet is asked for names, compass points, counts, distances and legend entries. A hard one is asked for
walks by legend and scale, routes, counts over a region, and small print. Counts are of symbols, and not of what the
town has. The answers used least so far are chosen first, so that no single guess does well.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import combinations, islice, permutations
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from .sheet_ground import COVERS, NEATLINE, ROADS
from .sheet_layout import Layout, Symbol

# Questions about a laid-out sheet. Each leaves a margin, so that a careful reader gets the one exact answer.

COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
SIDES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
BEARING_MARGIN = 10  # degrees from the middle of a sector, whose edge is at 22.5
CLEAR, NEAREST_RATIO, MIN_SPAN = 40, 1.4, 220  # pixels, a ratio of distances, pixels
MAX_ANCHORS = 40

WORDINGS = {
    "nearest name": (
        "What is the name of the {kind} closest to {a}?",
        "Which {kind} on this map lies nearest to {a} in a straight line? Give its name.",
    ),
    "outermost name": (
        "What is the name of the {kind} that lies furthest {side} on this map?",
        "Name the {side}ernmost {kind} marked on the sheet.",
    ),
    "nearest street": (
        "Which street passes closest to {a}?",
        "Name the street nearest to {a}.",
    ),
    "direction": (
        "Going in a straight line from {a} to {b}, which of the eight compass points do you head towards?",
        "Seen from {a}, in which direction is {b}? Give one of the eight compass points.",
        "A bird flies straight from {a} to {b}. Which of the eight compass points is its heading?",
    ),
    "count": (
        "How many {kind} symbols are on the map, not counting the legend?",
        "Count the {kind} symbols inside the map's frame. How many are there?",
    ),
    "count beyond": (
        "How many {kind} symbols lie further {side} than {a}?",
        "Of the {kind} symbols on the map, how many are further {side} than {a}?",
    ),
    "distance": (
        "By the scale bar, how many metres is it in a straight line from {a} to {b}?",
        "What is the straight-line distance, in metres, from {a} to {b}?",
        "How far is {b} from {a} as the crow flies? Answer in metres.",
    ),
    "nearest symbol": (
        "According to the legend, what does the point symbol closest to {a}{other} stand for?",
        "Find the point symbol nearest to {a}{other}. What does the legend call it?",
    ),
    "outermost symbol": (
        "According to the legend, what does the {side}ernmost point symbol on the map stand for?",
        "Which kind of place does the point symbol furthest {side} on the map mark? Use the legend's term.",
    ),
    "cover": (
        "According to the legend, what kind of area lies {metres} m due {side} of {a}?",
        "Go {metres} m due {side} from {a}. What does the legend call the area that you reach?",
    ),
}


class Anchor(NamedTuple):
    """A point that words can single out."""

    words: str
    at: shapely.Point
    hints: bool = False  # whether the words say where on the sheet it is, which would help a blind guess


class Question(NamedTuple):
    form: str
    answer: str
    words: dict[str, str]
    spread: str = ""  # what is spread evenly over the set, if not the answer itself


def _anchors(layout: Layout) -> list[Anchor]:
    found = []
    kinds = Counter(symbol.kind for symbol in layout.symbols)
    for symbol in layout.symbols:
        if symbol.name:
            found.append(Anchor(f'the symbol labelled "{symbol.name}"', symbol.at))
        elif kinds[symbol.kind] == 1:
            found.append(Anchor(f"the only {symbol.kind} symbol", symbol.at))
    for kind, symbols in _kinds(layout).items():
        ends = {_outermost(side, symbols): side for side in SIDES}
        outermost = {symbol: side for symbol, side in ends.items() if symbol and not symbol.name}
        found += [Anchor(f"the {side}ernmost {kind} symbol", symbol.at, True) for symbol, side in outermost.items()]
    return found + junctions(layout)


def junctions(layout: Layout) -> list[Anchor]:
    found = []
    widened = {name: street.evident.buffer(3, quad_segs=2) for name, street in layout.streets.items()}
    for (name, street), (other_name, other) in combinations(sorted(layout.streets.items()), 2):
        meeting = widened[name] & widened[other_name]
        at = meeting.centroid
        if meeting and layout.neatline.buffer(-20).contains(at):
            # They come close nowhere else, and one is not merely the other going on under a new name.
            alone = at.buffer(30).contains(street.whole & other.whole.buffer(15))
            forks = (street.whole | other.whole).intersection(at.buffer(15)).length > 40
            if alone and forks:
                found.append(Anchor(f"the junction of {name} and {other_name}", at))
    return found


def _nearest(anchor: Anchor, symbols: list[Symbol]) -> Symbol | None:
    """The symbol that is clearly nearest, if there was a choice."""
    ranked = sorted(symbols, key=lambda symbol: symbol.at.distance(anchor.at))
    if len(ranked) < 2:
        return None
    first, second = (symbol.at.distance(anchor.at) for symbol in ranked[:2])
    return ranked[0] if second > max(first * NEAREST_RATIO, first + CLEAR) else None


def _towards(side: str, point: shapely.Point) -> float:
    return SIDES[side][0] * point.x + SIDES[side][1] * point.y


def _outermost(side: str, symbols: list[Symbol]) -> Symbol | None:
    ranked = sorted(symbols, key=lambda symbol: -_towards(side, symbol.at))
    clear = len(ranked) > 1 and _towards(side, ranked[0].at) - _towards(side, ranked[1].at) > CLEAR
    return ranked[0] if clear else None


def _kinds(layout: Layout) -> dict[str, list[Symbol]]:
    return {kind: [symbol for symbol in layout.symbols if symbol.kind == kind] for kind in layout.marks}


def _names(layout: Layout, anchors: list[Anchor]) -> Iterator[Question]:
    for kind, symbols in _kinds(layout).items():
        for side in SIDES:
            if (symbol := _outermost(side, symbols)) and symbol.name:
                yield Question("outermost name", symbol.name, {"kind": kind, "side": side})
        for anchor in anchors:
            if (symbol := _nearest(anchor, symbols)) and symbol.name and symbol.at != anchor.at:
                yield Question("nearest name", symbol.name, {"kind": kind, "a": anchor.words})
    roads = [thing for thing in layout.things if thing.entry in ROADS]
    for anchor in anchors:
        distances = shapely.distance(anchor.at, [road.shape for road in roads])
        for name, street in layout.streets.items():
            near = street.evident.distance(anchor.at)
            others = distances[[road.name != name for road in roads]]
            if near < 2 * CLEAR and (others > 2 * near + CLEAR).all():
                yield Question("nearest street", name, {"a": anchor.words})


def _directions(layout: Layout, anchors: list[Anchor]) -> Iterator[Question]:
    for a, b in permutations([anchor for anchor in anchors if not anchor.hints], 2):
        bearing = math.degrees(math.atan2(b.at.x - a.at.x, b.at.y - a.at.y))  # clockwise from north
        sector = round(bearing / 45)
        if a.at.distance(b.at) > MIN_SPAN and abs(bearing - 45 * sector) < BEARING_MARGIN:
            yield Question("direction", COMPASS[sector % 8], {"a": a.words, "b": b.words})


def _counts(layout: Layout, anchors: list[Anchor]) -> Iterator[Question]:
    for kind, symbols in _kinds(layout).items():
        yield Question("count", str(len(symbols)), {"kind": kind})
        for anchor in anchors if len(symbols) > 2 else ():
            for side in SIDES:
                beyond = np.array([_towards(side, symbol.at) for symbol in symbols]) - _towards(side, anchor.at)
                count = (beyond > 0).sum()
                if not anchor.hints and abs(beyond).min() > CLEAR and 0 < count < len(symbols):
                    yield Question("count beyond", str(count), {"kind": kind, "side": side, "a": anchor.words})


def _distances(layout: Layout, anchors: list[Anchor]) -> Iterator[Question]:
    for a, b in combinations(anchors, 2):
        if (pixels := a.at.distance(b.at)) > MIN_SPAN:
            yield measurement("distance", pixels * layout.metres_per_pixel, {"a": a.words, "b": b.words})


def measurement(form: str, metres: float, words: dict[str, str]) -> Question:
    step = 10 if metres > 250 else 5 if metres > 125 else 1
    # One guess passes for all that is within 10% of it, so it is these bands that are spread.
    return Question(form, f"{round(metres / step) * step} m", words, f"band {round(math.log(metres, 1.22))}")


def _symbols(layout: Layout, anchors: list[Anchor]) -> Iterator[Question]:
    for side in SIDES:
        if symbol := _outermost(side, layout.symbols):
            yield Question("outermost symbol", symbol.kind, {"side": side})
    for anchor in anchors:
        others = [symbol for symbol in layout.symbols if symbol.at != anchor.at]
        if symbol := _nearest(anchor, others):
            other = " (other than that symbol itself)" if len(others) < len(layout.symbols) else ""
            yield Question("nearest symbol", symbol.kind, {"a": anchor.words, "other": other})
    roads = shapely.buffer(np.concatenate([layout.shapes(entry) for entry in ROADS]), 8, quad_segs=2)
    above = shapely.union_all([*layout.shapes("building"), *roads, *layout.taken])
    for cover in reversed(COVERS):
        whole = shapely.union_all(layout.shapes(cover))
        visible, above = (whole & NEATLINE) - above, above | whole
        shapely.prepare(visible)
        for anchor in anchors if visible else ():
            for side, (east, north) in SIDES.items():
                for metres in (50, 100, 150, 200, 300, 400):
                    pixels = metres / layout.metres_per_pixel
                    end = shapely.Point(anchor.at.x + east * pixels, anchor.at.y + north * pixels)
                    if visible.contains(end) and visible.contains(end.buffer(max(20, 0.15 * pixels))):
                        yield Question("cover", cover, {"a": anchor.words, "side": side, "metres": str(metres)})


# By the released benchmark's own names for these skills.
SKILLS: dict[str, Callable[[Layout, list[Anchor]], Iterator[Question]]] = {
    "Feature Identification": _names,
    "Spatial Relation": _directions,
    "Counting / Enumeration": _counts,
    "Measurement / Quantitative Reasoning": _distances,
    "Legend & Symbology Interpretation": _symbols,
}


def ask_about(layout: Layout, wanted: int, rng: random.Random, used: Counter[str]) -> list[tuple[str, str, str]]:
    """Up to `wanted` of (skill, question, answer), the skills in turn."""
    anchors = _anchors(layout)
    anchors = rng.sample(anchors, min(len(anchors), MAX_ANCHORS))
    pools = {}
    for skill, find in SKILLS.items():
        found = [each for each in find(layout, anchors) if not _gives_away(each)]
        pools[skill] = rng.sample(found, len(found))
    return choose(pools, WORDINGS, wanted, rng, used)


def choose(
    pools: dict[str, list[Question]],
    wordings: Mapping[str, tuple[str, ...]],
    wanted: int,
    rng: random.Random,
    used: Counter[str],
) -> list[tuple[str, str, str]]:
    """Up to `wanted` of (pool, question, answer), the pools in turn.

    `used` tallies the answers and forms of the whole set. The rarest go first, so that no one guess does well.
    """
    asked: list[tuple[str, str, str]] = []
    mentioned: Counter[str] = Counter()

    def staleness(question: Question) -> tuple[int, ...]:
        repeats = sum(mentioned[words] for words in question.words.values())
        return used[question.spread or question.answer], mentioned[question.form], used[question.form], repeats

    while len(asked) < wanted and any(pools.values()):
        skill = min((skill for skill in pools if pools[skill]), key=lambda skill: (mentioned[skill], used[skill]))
        question = min(pools[skill], key=staleness)
        # The same answer twice on a sheet, or the same two points reversed, would be one question asked twice.
        pools[skill] = [
            other
            for other in pools[skill]
            if other.answer != question.answer and set(other.words.values()) != set(question.words.values())
        ]
        used.update([question.spread or question.answer, question.form, skill])
        mentioned.update([*question.words.values(), question.form, skill])
        asked.append((skill, rng.choice(wordings[question.form]).format(**question.words), question.answer))
    return asked


def _gives_away(question: Question) -> bool:
    """Whether a name or a legend entry that is the answer stands in the question."""
    worded = question.form not in ("direction", "distance", "count", "count beyond")
    return worded and any(question.answer.casefold() in words.casefold() for words in question.words.values())


# Shortest routes along a sheet's roads, in its pixels, where every fair reading of the drawing gives the same.

STEP = 8
# Roads are drawn this wide, so two that come this close look joined.
TOUCHING = 18
AGREEMENT = 0.04


class Route(NamedTuple):
    pixels: float
    streets: dict[str, shapely.MultiLineString]  # by name, which is empty for roads that have none


class Roads:
    """Two readings of the same roads. In the data they join at shared points, and to the eye wherever they touch."""

    def __init__(self, layout: Layout) -> None:
        roads = [thing for thing in layout.things if thing.entry in ROADS]
        parts, road = shapely.get_parts([each.shape for each in roads], return_index=True)
        points, part = shapely.get_coordinates(shapely.segmentize(parts, STEP), return_index=True)
        self._points, node = np.unique(points.round(2), axis=0, return_inverse=True)
        on_sheet = shapely.contains_xy(layout.neatline, *points.T)
        steps = np.flatnonzero((part[1:] == part[:-1]) & on_sheet[1:] & on_sheet[:-1])
        self._ends, first = np.unique(np.sort(np.column_stack([node[steps], node[steps + 1]])), True, axis=0)
        self._names = np.array([each.name for each in roads], dtype=object)[road[part[steps[first]]]]
        self._step = {(start, end): row for row, (start, end) in enumerate(self._ends.tolist())}
        self._tree = KDTree(self._points)
        self._touching = self._tree.query_pairs(TOUCHING, output_type="ndarray")
        self._in_data, self._to_the_eye = self._graph(self._ends), self._graph(self._touching)
        # Thousands of routes are tried on a sheet, and they start from the same few junctions.
        self._from = cache(self._search)
        self.route = cache(self._route)

    def _search(self, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """To every point: the length in the data, the point before it on that route, and the length to the eye."""
        lengths, before = dijkstra(self._in_data, False, first, return_predecessors=True)
        return lengths, before, dijkstra(self._to_the_eye, False, first)

    def _route(self, start: shapely.Point, end: shapely.Point) -> Route | None:
        """None if there is no route, or if bridges or near misses make a shorter one seem open."""
        first, last = self._nodes(start, end)
        lengths, before, seeming = self._from(first)
        if first == last or np.isinf(lengths[last]) or seeming[last] < (1 - AGREEMENT) * lengths[last]:
            return None
        steps, at = [], last
        while at != first:
            steps.append(self._step[min(at, before[at]), max(at, before[at])])
            at = before[at]
        lines, names = self._points[self._ends[steps]], self._names[steps]
        return Route(lengths[last], {name: shapely.multilinestrings(lines[names == name]) for name in sorted({*names})})

    def pixels_avoiding(self, street: str, start: shapely.Point, end: shapely.Point) -> float:
        """The length of the shortest route that may cross `street`, but does not run along it."""
        others = self._ends[self._names != street]
        first, last = self._nodes(start, end)
        return dijkstra(self._graph(self._touching[np.isin(self._touching, others).all(axis=1)]), False, first)[last]

    def _nodes(self, *points: shapely.Point) -> list[int]:
        return self._tree.query(shapely.get_coordinates(points))[1].tolist()

    def _graph(self, ends: np.ndarray) -> csr_array:
        lengths = np.linalg.norm(self._points[ends[:, 0]] - self._points[ends[:, 1]], axis=1)
        return coo_array((lengths, tuple(ends.T)), (len(self._points),) * 2).tocsr()


# Questions of several steps about a hard sheet. Every step leaves a margin, so a careful reader gets one answer.

SLIP = 0.06  # The share by which a reader may be off in laying off a distance.
EDGE, HARD_MIN_SPAN, MIN_STRETCH = 30, 500, 150  # pixels
MIN_COUNT = 3
# A route is this many times the straight line, and its next best rival this many times itself.
MIN_DETOUR, RIVAL = 1.25, 1.15
TRIES, CANDIDATES = 400, 12

_BY_ROAD = "Keep to streets and main roads on the sheet, in either direction"
HARD_WORDINGS = {
    "walk": (
        "From {a}, go {metres} m due {side} and then {further} m due {turn}. What is the {print} of the {kind} "
        "symbol nearest to where you end?",
    ),
    "chain": (
        "Find the {kind} symbol nearest to {a}, and then the {other} symbol nearest to that one. How many metres is "
        "it in a straight line from this last symbol to {b}?",
    ),
    "route length": (f"How many metres long is the shortest route from {{a}} to {{b}}? {_BY_ROAD}.",),
    "route street": (
        "The shortest route from {a} to {b} runs along one street that this question does not name. Which? "
        f"{_BY_ROAD}.",
    ),
    "count in circle": ("How many {kind} symbols lie within {metres} m of {a}, in a straight line?",),
    "count in rectangle": (
        "A rectangle with sides that run north-south and east-west has one corner at {a}, and the opposite corner at "
        "{b}. How many {kind} symbols lie inside it?",
    ),
    "small print": ("What is the {print} of the {kind} symbol nearest to {a}?",),
    "look up": ("According to the legend, what does {a} stand for?",),
}


class Sheet:
    """Each method makes one try at a question, and gives None if the answer would not be plain."""

    def __init__(self, layout: Layout, rng: random.Random) -> None:
        self.layout, self.rng, self.roads = layout, rng, Roads(layout)
        self.junctions = junctions(layout)
        self.labelled = [symbol for symbol in layout.symbols if symbol.name]
        self.anchors = [*map(_anchor, self.labelled), *self.junctions]
        self.kinds = {kind: [each for each in layout.symbols if each.kind == kind] for kind in layout.marks}

    def walk(self) -> Question | None:
        a, kind = self.rng.choice(self.anchors), self._kind()
        side, turn = self.rng.sample([self.rng.choice(["north", "south"]), self.rng.choice(["east", "west"])], 2)
        metres, further = self._metres(), self._metres()
        step = (np.multiply(SIDES[side], metres) + np.multiply(SIDES[turn], further)) / self.layout.metres_per_pixel
        end = shapely.Point(a.at.x + step[0], a.at.y + step[1])
        found = self._nearest(kind, end, SLIP * math.hypot(*step))
        if not (found and found.name and self.layout.inside.contains(end)):
            return None
        # A reader who skipped the walk must not be right.
        if found is min(self.kinds[kind], key=lambda symbol: symbol.at.distance(a.at)):
            return None
        words = {"a": a.words, "metres": str(metres), "side": side, "further": str(further), "turn": turn}
        return _reading("walk", found, words)

    def chain(self) -> Question | None:
        (a, b), kind, other = self.rng.sample(self.anchors, 2), self._kind(), self._kind()
        first = self._nearest(kind, a.at)
        last = first and self._nearest(other, first.at)
        if not last or last.at == a.at:
            return None
        pixels = last.at.distance(b.at)
        if pixels < HARD_MIN_SPAN:
            return None
        if abs(a.at.distance(b.at) / pixels - 1) < 0.15:  # It would pass without the two steps.
            return None
        words = {"a": a.words, "b": b.words, "kind": kind, "other": other}
        return measurement("chain", pixels * self.layout.metres_per_pixel, words)

    def route_length(self) -> Question | None:
        a, b = self._two_junctions()
        straight = a.at.distance(b.at)
        route = self.roads.route(a.at, b.at) if straight >= HARD_MIN_SPAN else None
        if not route:
            return None
        metres, words = route.pixels * self.layout.metres_per_pixel, {"a": a.words, "b": b.words}
        return measurement("route length", metres, words) if route.pixels > MIN_DETOUR * straight else None

    def route_street(self) -> Question | None:
        a, b = self._two_junctions()
        route = self.roads.route(a.at, b.at) if a.at.distance(b.at) >= HARD_MIN_SPAN else None
        if not route:
            return None
        unnamed = [name for name in route.streets if not name or name not in f"{a.words} {b.words}"]
        if len(unnamed) != 1 or unnamed[0] not in self.layout.streets:
            return None
        name = unnamed[0]
        street, stretch = self.layout.streets[name], route.streets[name]
        plain = stretch.length > MIN_STRETCH and street.evident.buffer(4).contains(stretch)
        needed = plain and self.roads.pixels_avoiding(name, a.at, b.at) > RIVAL * route.pixels
        return Question("route street", name, {"a": a.words, "b": b.words}) if needed else None

    def count_in_circle(self) -> Question | None:
        a, metres = self.rng.choice(self.anchors), self._metres()
        pixels = metres / self.layout.metres_per_pixel
        words = {"a": a.words, "metres": str(metres)}
        return self._count("count in circle", a.at.buffer(pixels), max(EDGE, SLIP * pixels), words, a.at)

    def count_in_rectangle(self) -> Question | None:
        a, b = self.rng.sample(self.anchors, 2)
        if min(abs(a.at.x - b.at.x), abs(a.at.y - b.at.y)) < HARD_MIN_SPAN:
            return None
        region = shapely.box(*(a.at | b.at).bounds)
        return self._count("count in rectangle", region, EDGE, {"a": a.words, "b": b.words}, a.at)

    def small_print(self) -> Question | None:
        a = self.rng.choice(self.anchors)
        found = self._nearest(self._kind(), a.at)
        return _reading("small print", found, {"a": a.words}) if found and found.name else None

    def look_up(self) -> Question | None:
        numbered = [symbol for symbol in self.labelled if symbol.name.isdigit()]
        if not numbered:
            return None
        symbol = self.rng.choice(numbered)
        return Question("look up", symbol.kind, {"a": _anchor(symbol).words})

    def _kind(self) -> str:
        return self.rng.choice(list(self.kinds))

    def _metres(self) -> int:
        """A round distance, from a tenth to four tenths of the sheet's width."""
        width_m = 2 * self.layout.neatline.bounds[2] * self.layout.metres_per_pixel
        return 50 * max(1, round(self.rng.uniform(0.1, 0.4) * width_m / 50))

    def _two_junctions(self) -> list[Anchor]:
        return self.rng.sample(self.junctions, 2) if len(self.junctions) > 1 else [self.anchors[0]] * 2

    def _nearest(self, kind: str, at: shapely.Point, slip: float = 0) -> Symbol | None:
        """The symbol of a kind that is clearly nearest, from anywhere within `slip` pixels, and not at the point."""
        ranked = sorted(self.kinds[kind], key=lambda symbol: symbol.at.distance(at))
        if len(ranked) < 2 or ranked[0].at == at:
            return None
        first, second = ranked[0].at.distance(at) + slip, ranked[1].at.distance(at) - slip
        return ranked[0] if second > max(first * NEAREST_RATIO, first + CLEAR) else None

    def _count(
        self, form: str, region: shapely.Polygon, margin: float, words: dict[str, str], start: shapely.Point
    ) -> Question | None:
        """None of the kind is near the region's edge, or is the question's own starting point."""
        kind = self._kind()
        points = [symbol.at for symbol in self.kinds[kind]]
        count = int(shapely.contains(region, points).sum())
        plain = not shapely.dwithin(region.exterior, points, margin).any() and start not in points
        return (
            Question(form, str(count), words | {"kind": kind}) if plain and MIN_COUNT <= count < len(points) else None
        )


def _anchor(symbol: Symbol) -> Anchor:
    words = f"numbered {symbol.name}" if symbol.name.isdigit() else f'labelled "{symbol.name}"'
    return Anchor(f"the symbol {words}", symbol.at)


def _reading(form: str, symbol: Symbol, words: dict[str, str]) -> Question | None:
    """A question whose answer is the small print beside `symbol`."""
    words = words | {"kind": symbol.kind, "print": "printed number" if symbol.name.isdigit() else "name"}
    given_away = any(symbol.name.casefold() in each.casefold() for each in words.values())
    return None if given_away else Question(form, symbol.name, words)


_LEGEND, _SCALE = "Legend & Symbology Interpretation", "Measurement / Quantitative Reasoning"
# The skills of each group of forms. Routes and small print have no counterpart at the standard level.
GROUPS: dict[str, tuple[Callable[[Sheet], Question | None], ...]] = {
    f"{_LEGEND}; {_SCALE}": (Sheet.walk, Sheet.chain),
    "Route Finding": (Sheet.route_length, Sheet.route_street),
    f"Counting / Enumeration; {_LEGEND}": (Sheet.count_in_circle, Sheet.count_in_rectangle),
    f"Small Print; {_LEGEND}": (Sheet.small_print, Sheet.look_up),
}


def _distinct(form: Callable[[Sheet], Question | None], sheet: Sheet) -> Iterator[Question]:
    """Questions that share no landmark. Two routes from one junction would be much the same question."""
    taken: set[str] = set()
    for question in filter(None, (form(sheet) for _ in range(TRIES))):
        landmarks = [question.words[key] for key in "ab" if key in question.words]
        if taken.isdisjoint(landmarks):
            taken.update(landmarks)
            yield question


def ask_hard(layout: Layout, wanted: int, rng: random.Random, used: Counter[str]) -> list[tuple[str, str, str]]:
    """As `ask_about`, for a hard sheet."""
    if not layout.streets:
        return []
    sheet = Sheet(layout, rng)
    if len(sheet.anchors) < 2 or not sheet.kinds:
        return []
    enough = max(CANDIDATES, wanted)
    pools = {
        skills: [each for form in forms for each in islice(_distinct(form, sheet), enough)]
        for skills, forms in GROUPS.items()
    }
    return choose(pools, HARD_WORDINGS, wanted, rng, used)
