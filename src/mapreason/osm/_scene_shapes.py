"""Polygons packed into flat arrays, so that a view takes what it needs without a Python loop."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely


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


class Outlines(NamedTuple):
    """The corners of some polygons. Each ring is closed, and has its polygon's inside on the left."""

    vertex: np.ndarray  # Where each corner is in `Shapes.points`.
    points: np.ndarray
    ring: np.ndarray
    owner: np.ndarray  # Which of the geometries given to `Shapes` each corner belongs to.


class Shapes:
    """Polygons or multipolygons with a spatial index."""

    def __init__(self, geometries: Any) -> None:
        polygons, owner = shapely.get_parts(np.asarray(geometries, dtype=object), return_index=True)
        usable = (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(polygons)
        polygons, self._owner = polygons[usable], owner[usable]
        rings, polygon = shapely.get_rings(polygons, return_index=True)
        outer = np.diff(polygon, prepend=-1) != 0
        rings = np.where(shapely.is_ccw(rings) == outer, rings, shapely.reverse(rings))
        self.points, self.ring = shapely.get_coordinates(rings, return_index=True)
        self.owner = self._owner[polygon[self.ring]]
        self._counts = np.bincount(polygon[self.ring], minlength=len(polygons))
        self._starts = np.cumsum(self._counts) - self._counts
        self._tree = shapely.STRtree(polygons)

    def near(self, region: shapely.Geometry) -> Outlines:
        """The polygons whose bounding boxes meet that of `region`, in the order given."""
        found = np.sort(self._tree.query(region))
        vertex = runs(self._starts[found], self._counts[found])
        return Outlines(vertex, self.points[vertex], self.ring[vertex], self.owner[vertex])

    def touching(self, geometries: Any) -> np.ndarray:
        """Two rows: the index of one of `geometries`, and that of a shape that it meets."""
        which, found = self._tree.query(np.asarray(geometries, dtype=object), predicate="intersects")
        return np.stack([which, self._owner[found]])
