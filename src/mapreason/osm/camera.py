"""A camera in the street: how it projects, and which walls and trees are before it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .canvas import rgb
from .scene import Frame, Scene, Trees
from .shapes import runs

# A level pinhole camera, and the air that it looks through.

EYE_M = 2.5  # The height of a camera on a car's roof.
NEAR_M = 0.3
FAR_M = 260.0
NEAREST_TREE_M = 1.5  # A nearer one would fill the picture.
FARTHEST_MARKING_M = 120
HAZE = rgb("#dbe6ee")


@dataclass(frozen=True)
class Camera:
    """It stands at the origin and faces +y, with +x to its right and z up from the ground, all in metres."""

    size: int
    fov: float

    @property
    def focal(self) -> float:
        """The pixels that a metre spans, one metre ahead."""
        return self.size / 2 / math.tan(math.radians(self.fov) / 2)

    def sector(self, margin_m: float = 0) -> np.ndarray:
        """The corners of a polygon round the ground in view, widened by at least `margin_m`."""
        half = math.radians(self.fov) / 2
        angles = np.linspace(-half, half, 13)
        arc = np.column_stack([np.sin(angles), np.cos(angles)]) * (FAR_M * 1.02 + 2 * margin_m / math.sin(half))
        return np.vstack([(0, 0), arc]) - (0, margin_m / math.sin(half))

    def project(self, points: np.ndarray, ring: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Closed rings of (x, y, z) as pixels from the picture's centre, cut off where they pass behind the camera.

        Returns the pixels, and for each the ring and the row of `points` that it comes from.
        """
        ahead = points[:, 1] >= NEAR_M
        crosses = np.append((ahead[:-1] != ahead[1:]) & (ring[:-1] == ring[1:]), False)[: len(points)]
        source, is_cut = np.nonzero(np.column_stack([ahead, crosses]))
        kept = points[source]
        start, end = points[source[is_cut == 1]], points[source[is_cut == 1] + 1]
        kept[is_cut == 1] = start + (end - start) * ((NEAR_M - start[:, 1]) / (end[:, 1] - start[:, 1]))[:, None]
        return np.column_stack([kept[:, 0], kept[:, 2] - EYE_M]) * (self.focal / kept[:, 1:2]), ring[source], source


def haze(distance_m: np.ndarray) -> np.ndarray:
    """The share of a thing's colour that the air replaces: all of it at the limit of sight."""
    share = np.minimum(distance_m / FAR_M, 1)
    return 0.55 * share + 0.45 * share**4


# Which walls and trees the camera can see, and the order to paint them in.

_COLUMNS = 640


class Uprights(NamedTuple):
    """Vertical panels, one a row, from (x, y) on the left to (x, y) on the right, wholly ahead of the camera."""

    left: np.ndarray
    right: np.ndarray
    top: np.ndarray  # Metres to the highest point.
    solid_top: np.ndarray  # Metres to the top of the part that hides what is behind; 0 for a tree.


def painting_order(camera: Camera, uprights: Uprights) -> np.ndarray:
    """The rows of `uprights` that show, each after all that it covers."""
    half = camera.size / 2 / camera.focal
    # Across the picture, in columns, the reciprocal of a flat panel's depth is a straight line.
    start, end = ((side[:, 0] / side[:, 1] / half + 1) * _COLUMNS / 2 for side in (uprights.left, uprights.right))
    slope = (1 / uprights.right[:, 1] - 1 / uprights.left[:, 1]) / np.maximum(end - start, 1e-9)
    intercept = 1 / uprights.left[:, 1] - slope * start
    shown = _showing(uprights, start, end, slope, intercept)
    start, end, slope, intercept = (values[shown].astype(np.float32) for values in (start, end, slope, intercept))
    start, end = np.clip(start, 0, _COLUMNS), np.clip(end, 0, _COLUMNS)
    low, high = np.maximum.outer(start, start), np.minimum.outer(end, end)
    nearness = intercept[:, None] + slope[:, None] * (low + high) / 2
    covers = (high - low > 0.01) & (nearness > nearness.T)
    far_first = np.argsort(nearness.diagonal(), kind="stable")
    covered_by = np.ascontiguousarray(covers[np.ix_(far_first, far_first)].T)
    waiting = covered_by.sum(axis=0).astype(float)
    order = np.empty(len(shown), int)
    for turn in range(len(shown)):
        # Usually one waits for nothing; walls that cross each other form a cycle, which this breaks.
        order[turn] = row = waiting.argmin()
        waiting -= covered_by[row]
        waiting[row] = np.inf
    return shown[far_first[order]]


def _showing(
    uprights: Uprights, start: np.ndarray, end: np.ndarray, slope: np.ndarray, intercept: np.ndarray
) -> np.ndarray:
    """The rows that, in some column of the picture, rise above every solid thing in front of them."""
    first = np.clip(np.floor(start), 0, _COLUMNS).astype(int)
    counts = np.maximum(np.clip(np.ceil(end), 0, _COLUMNS).astype(int) - first, 0)
    row, column = np.repeat(np.arange(len(start)), counts), runs(first, counts)
    nearness = intercept[row] + slope[row] * np.clip(column + 0.5, start[row], end[row])
    by_depth = np.argsort(column - nearness / 4, kind="stable")
    row, column, nearness = row[by_depth], column[by_depth], nearness[by_depth]
    # Each column gets a range of its own, so that one running maximum serves them all.
    rise = column * 4 + np.arctan((uprights.top[row] - EYE_M) * nearness)
    fills_column = (start[row] <= column) & (column + 1 <= end[row])
    blocked = column * 4 + np.arctan((uprights.solid_top[row] * fills_column - EYE_M) * nearness)
    return np.unique(row[rise > np.append(-np.inf, np.maximum.accumulate(blocked))[:-1]])


# The walls that face the camera, and the trees ahead of it.


class Walls(NamedTuple):
    """One wall a row, in the camera's frame. Seen from outside it starts on the left."""

    building: np.ndarray
    start: np.ndarray
    direction: np.ndarray
    length: np.ndarray
    span: np.ndarray  # From and to how many metres along it the wall is in view.
    ridge: np.ndarray  # The two ends of the top of the roof above it.

    def ends(self) -> np.ndarray:
        """The left and right ends of the part in view, as (end, wall, xy)."""
        return self.start + self.direction * self.span.T[:, :, None]

    def nearest(self) -> np.ndarray:
        """The point of each wall's part in view that is nearest to the camera."""
        along = np.clip(-(self.start * self.direction).sum(axis=1), *self.span.T)
        return self.start + self.direction * along[:, None]

    def between(self, left_deg: float, right_deg: float) -> "Walls":
        """The parts between two bearings, which are degrees right of straight ahead, from -90 to 90."""
        # Seen from the camera a wall runs from left to right, so each ray cuts off one end.
        ends, span = self.ends(), self.span.copy()
        left, right = np.degrees(np.arctan2(ends[..., 0], ends[..., 1]))
        for end, bearing, is_cut in ((0, left_deg, left < left_deg), (1, right_deg, right > right_deg)):
            across = np.array([math.cos(math.radians(bearing)), -math.sin(math.radians(bearing))])
            is_cut &= (left < bearing) & (bearing < right)
            span[is_cut, end] = -(self.start[is_cut] @ across) / (self.direction[is_cut] @ across)
        inside = (right > left_deg) & (left < right_deg)
        return Walls(*(column[inside] for column in self._replace(span=span)))

    def metres_along(self, rays: np.ndarray) -> np.ndarray:
        """How far each of the unit vectors `rays` runs to each whole wall, as (ray, wall). A miss is infinite."""
        normals = rays[:, ::-1] * (1, -1)
        with np.errstate(divide="ignore", invalid="ignore"):
            along = -(normals @ self.start.T) / (normals @ self.direction.T)
            metres = rays @ self.start.T + along * (rays @ self.direction.T)
        return np.where((along >= 0) & (along <= self.length) & (metres > 0), metres, np.inf)


def facing_walls(scene: Scene, frame: Frame, camera: Camera) -> Walls:
    """The walls in the field of view whose outsides face the camera. A building that holds the camera is left out."""
    outlines = scene.buildings.shapes.near(frame.region(camera.sector()))
    points = frame.local(outlines.points)
    start, step = points[:-1], np.diff(points, axis=0)
    edge = np.flatnonzero(
        (outlines.ring[:-1] == outlines.ring[1:])
        & (start[:, 0] * step[:, 1] - start[:, 1] * step[:, 0] < -1e-6)
        & (np.linalg.norm(start + step / 2, axis=1) < FAR_M)
        & ~np.isin(outlines.owner[:-1], scene.buildings_over(frame))
    )
    start, step = start[edge], step[edge]
    low, high = np.zeros(len(edge)), np.ones(len(edge))
    wide = 1.02 * camera.size / 2 / camera.focal
    for normal, offset in (((0, 1), NEAR_M), ((1, wide), 0), ((-1, wide), 0)):
        inside, rate = start @ normal - offset, step @ normal
        crossing = -inside / np.where(rate == 0, 1e-12, rate)
        low, high = (
            np.where(rate >= 0, np.maximum(low, crossing), low),
            np.where(rate < 0, np.minimum(high, crossing), high),
        )
    length = np.linalg.norm(step, axis=1)
    ridges = frame.local(outlines.points + scene.buildings.roof_inset[outlines.vertex])
    span, ridge = np.column_stack([low, high]) * length[:, None], np.stack([ridges[edge], ridges[edge + 1]], axis=1)
    columns = (outlines.owner[edge], start, step / length[:, None], length, span, ridge)
    return Walls(*(column[low < high] for column in columns))


def trees_ahead(scene: Scene, frame: Frame, camera: Camera) -> tuple[Trees, np.ndarray]:
    """The trees that are drawn unless something hides them, and where each stands in the camera's frame."""
    trees = scene.trees_in(frame.region(camera.sector(margin_m=4)))
    places = frame.local(trees.points)
    in_range = (places[:, 1] > NEAREST_TREE_M) & (np.linalg.norm(places, axis=1) < FAR_M * 0.85)
    return trees.where(in_range), places[in_range]
