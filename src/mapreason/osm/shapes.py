"""Polygons in flat arrays, and the compiled code that trims them."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely
from numba import njit

# Compiling with numba once for an installation, and not once for each process.


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """numba keeps the code beside the source or in the user's cache. Where both are read-only it is compiled anew."""
    try:
        return njit(function, cache=True, error_model="numpy")
    except RuntimeError:
        return njit(function, error_model="numpy")


# Polygons packed into flat arrays, so that a view takes what it needs without a Python loop.


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def groups(labels: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each run of equal `labels`, as its label and its slice."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(labels)], strict=False):
        yield int(labels[start]), slice(start, end)


def noise(keys: Any, salt: int) -> np.ndarray:
    """Numbers in [0, 1) that depend on the integer `keys` and `salt` alone (SplitMix64's mixing step)."""
    mixed = np.atleast_1d(keys).astype(np.uint64) + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2**53


class Lines:
    """Line strings packed end to end, for finding many points along them at once."""

    def __init__(self, geometries: np.ndarray) -> None:
        self.points, self.line = shapely.get_coordinates(geometries, return_index=True)
        self._travelled = np.append(0, np.cumsum(np.linalg.norm(np.diff(self.points, axis=0), axis=1)))
        self._starts = self._travelled[np.searchsorted(self.line, np.arange(len(geometries)))]
        self.lengths = shapely.length(geometries)
        self.along = self._travelled - self._starts[self.line]

    def at(self, line: np.ndarray, along: np.ndarray) -> np.ndarray:
        """The point `along` metres from the start of each `line`, or its nearer end."""
        travelled = self._starts[line] + np.clip(along, 0, self.lengths[line])
        return np.column_stack([np.interp(travelled, self._travelled, axis) for axis in self.points.T])


class Outlines(NamedTuple):
    """The corners of some polygons. Each ring is closed, and has its polygon's inside on the left."""

    vertex: np.ndarray  # Where each corner is in `Shapes.points`.
    points: np.ndarray
    ring: np.ndarray
    owner: np.ndarray


def _rings(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points of all rings, each ring's number of points, and the row of `shapes` that it belongs to."""
    if shapes.ndim == 3:
        closed = np.concatenate([shapes, shapes[:, :1]], axis=1)
        return closed.reshape(-1, 2), np.full(len(closed), closed.shape[1]), np.arange(len(closed))
    polygons, row = shapely.get_parts(shapes, return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    counts, outer = shapely.get_num_coordinates(rings), np.diff(polygon, prepend=-1) != 0
    ends = np.cumsum(counts)
    index, backwards = np.arange(counts.sum()), np.repeat(shapely.is_ccw(rings) != outer, counts)
    index = np.where(backwards, np.repeat(2 * ends - counts - 1, counts) - index, index)
    return shapely.get_coordinates(rings)[index], counts, row[polygon]


class Shapes:
    """Polygons that can be picked by area.

    Each of `batches` pairs some shapes with the owner of them all, or of each. The shapes are shapely's, or an array of
    (polygon, corner, xy) that runs anticlockwise, which is far lighter for the many dashes of a city's roads.
    """

    def __init__(self, batches: Iterable[tuple[np.ndarray, Any]]) -> None:
        packed = [(np.empty((0, 2)), np.empty(0, int), np.empty(0, int))]
        for shapes, owner in batches:
            points, counts, row = _rings(shapes)
            packed.append((points, counts, np.broadcast_to(owner, len(shapes))[row]))
        self.points, self.counts, self.owner = (np.concatenate(column) for column in zip(*packed, strict=True))
        self.starts = np.cumsum(self.counts) - self.counts
        self.low, self.high = (end.reduceat(self.points, self.starts).T.copy() for end in (np.minimum, np.maximum))

    def near(self, region: shapely.Geometry) -> Outlines:
        """The rings whose bounding boxes meet that of `region`, in the order given."""
        return self._outlines(self.rings_in(*region.bounds))

    def rings_in(self, west: float, south: float, east: float, north: float) -> np.ndarray:
        found = np.flatnonzero((self.low[0] <= east) & (self.high[0] >= west))
        return found[(self.low[1, found] <= north) & (self.high[1, found] >= south)]

    def only(self, wanted: np.ndarray) -> "Shapes":
        """The same shapes, of which `near` finds just those whose owner is `wanted`."""
        fewer = copy.copy(self)
        fewer.low = np.where(wanted[self.owner], self.low, np.inf)
        return fewer

    def everything(self) -> Outlines:
        return self._outlines(np.arange(len(self.counts)))

    def _outlines(self, rings: np.ndarray) -> Outlines:
        vertex, ring = runs(self.starts[rings], self.counts[rings]), np.repeat(rings, self.counts[rings])
        return Outlines(vertex, self.points.take(vertex, axis=0), ring, self.owner[ring])


# Taking from long outlines only the part near a picture, in compiled code.

# The corners are boxed in runs of 8, 64, 512 and so on, up to this many levels.
_BITS, _LEVELS = 3, 5


class Trimming:
    """`Shapes` whose rings take a short cut wherever they run outside the region that is asked for.

    So a forest with a million corners costs a picture about as much as the few in view.
    """

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._rings = np.column_stack([shapes.starts, shapes.counts, shapes.owner]).astype(np.int64)
        self._ring_boxes = np.column_stack([*shapes.low, *shapes.high])
        levels, low, high = [], shapes.points, shapes.points
        for _ in range(_LEVELS):
            starts = np.arange(0, len(low), 1 << _BITS)
            low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
            levels.append(np.column_stack([low, high]))
        self._run_boxes, self._firsts = np.concatenate(levels), np.cumsum([0, *map(len, levels)])

    def near(self, region: shapely.Polygon, wanted: np.ndarray) -> Outlines:
        """Rings that cover the same part of the convex `region` as those whose owner is `wanted` do."""
        corners = shapely.get_coordinates(region)
        outward = np.diff(corners, axis=0)[:, ::-1] * ((1, -1) if region.exterior.is_ccw else (-1, 1))
        sides = np.column_stack([outward, (outward * corners[:-1]).sum(axis=1)])
        found = self._shapes.rings_in(*region.bounds)
        found = found[wanted[self._rings[found, 2]]]
        kept = np.empty((3, self._rings[found, 1].sum()), np.int64)
        count = _trim(
            found, self._rings, self._ring_boxes, self._run_boxes, self._firsts, np.ascontiguousarray(sides), kept
        )
        vertex, ring, owner = kept[:, :count]
        return Outlines(vertex, self._shapes.points.take(vertex, axis=0), ring, owner)


@njit
def _outside(west: float, south: float, east: float, north: float, sides: np.ndarray) -> bool:
    for side in range(len(sides)):
        x, y = sides[side, 0], sides[side, 1]
        if x * (west if x > 0 else east) + y * (south if y > 0 else north) > sides[side, 2]:
            return True
    return False


@compiled
def _trim(
    found: np.ndarray,
    rings: np.ndarray,
    boxes: np.ndarray,
    runs: np.ndarray,
    firsts: np.ndarray,
    sides: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Fill `kept` with the vertex, ring and owner of each corner that stays, and count them."""
    count = 0
    for ring in found:
        if _outside(boxes[ring, 0], boxes[ring, 1], boxes[ring, 2], boxes[ring, 3], sides):
            continue
        vertex, end = rings[ring, 0], rings[ring, 0] + rings[ring, 1]
        while vertex < end:
            kept[0, count], kept[1, count], kept[2, count] = vertex, ring, rings[ring, 2]
            count += 1
            step = 1
            for level in range(_LEVELS):
                bits = _BITS * (level + 1)
                run = firsts[level] + (vertex >> bits)
                if vertex & ((1 << bits) - 1) or vertex + (1 << bits) > end:
                    break
                if not _outside(runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3], sides):
                    break
                step = (1 << bits) - 1  # On to the run's last corner, by a line that stays in its box.
            vertex += step
    return count
