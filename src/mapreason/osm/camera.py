"""A camera in the street, and what it sees."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .canvas import rgb
from .scene import CuedScene, Frame, Scene
from .shapes import runs

# A level pinhole camera, and the air that it looks through.

EYE_M = 2.5  # The height of a camera on a car's roof.
NEAR_M = 0.3
FAR_M = 260.0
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


# The walls that face the camera.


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


# What a camera in the street has on its left and on its right, in words.

# In the order of BUILDING_COLOURS.
COLOUR_NAMES = ("red", "yellow", "cream", "blue", "green", "pink", "white", "brown")
TREES, NOTHING = "trees", "open space"
_NEAR_M = 20
# Columns of one half of the picture, from its centre (0) to its edge (1). The middle is the road itself.
_LANDMARK_COLUMNS = np.linspace(0.15, 1, 25)


def landmarks(
    scene: CuedScene, lat: float, lng: float, heading: float, *, fov: float, within_m: float
) -> tuple[str, str]:
    """The widest thing in the left and in the right half of a view, such as ("red building", "trees").

    The camera faces `heading` degrees clockwise from true north, and spans `fov` degrees. Each column of its picture
    counts for the nearest wall or tree crown in it within `within_m` metres. A half is open space if under a third of
    its columns hold one. Where a wall's colour is not its roof's, a building is named by what a map does show: whether
    it is near, and whether it is a house with a pitched roof.
    """
    frame, camera = scene.frame(lat, lng, heading), Camera(2, fov)
    rays, normals = _rays(camera)
    walls = facing_walls(scene, frame, camera)
    to_wall = _to_walls(camera, walls)

    trees = scene.trees_in(frame.region(camera.sector(margin_m=4)))
    places = frame.local(trees.points)
    in_crown = (abs(normals @ places.T) < trees.radius) & (places[:, 1] > 1.5)
    to_tree = np.where(in_crown, rays @ places.T, np.inf)

    names = [f"{COLOUR_NAMES[colour]} building" for colour in scene.buildings.colour[walls.building]]
    if scene.look.unrelated_walls:
        nearest_m = np.full(len(scene.buildings.keys), np.inf)
        np.minimum.at(nearest_m, walls.building, np.where(to_wall > 0, to_wall, np.inf).min(axis=0))
        kinds = np.where(scene.buildings.roof_rise[walls.building] > 0, "house", "building")
        near = nearest_m[walls.building] < _NEAR_M
        names = [f"{'near' if is_near else 'far'} {kind}" for is_near, kind in zip(near, kinds, strict=True)]
    names += [*[TREES] * len(places), NOTHING]
    distances = np.column_stack([to_wall, to_tree, np.full(len(rays), within_m)])
    nearest = np.where(distances > 0, distances, np.inf).argmin(axis=1)
    left, right = (_chief([names[each] for each in half]) for half in np.split(nearest, 2))
    return left, right


def nearest_buildings(scene: CuedScene, lat: float, lng: float, heading: float, *, fov: float) -> tuple[float, float]:
    """Metres to the nearest wall in the left and in the right half of the view of `landmarks`, or infinity."""
    camera = Camera(2, fov)
    to_wall = _to_walls(camera, facing_walls(scene, scene.frame(lat, lng, heading), camera))
    left, right = (float(half.min(initial=np.inf, where=half > 0)) for half in np.split(to_wall, 2))
    return left, right


def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors along the columns, those of the left half first, and at right angles to each."""
    rays = np.column_stack(
        [np.concatenate([-_LANDMARK_COLUMNS, _LANDMARK_COLUMNS]), np.full(2 * len(_LANDMARK_COLUMNS), camera.focal)]
    )
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return rays, rays[:, ::-1] * (1, -1)


def _to_walls(camera: Camera, walls: Walls) -> np.ndarray:
    """Metres along each ray to each wall, or infinity where they do not meet."""
    rays, normals = _rays(camera)
    with np.errstate(divide="ignore", invalid="ignore"):
        along = -(normals @ walls.start.T) / (normals @ walls.direction.T)
        to_wall = rays @ walls.start.T + along * (rays @ walls.direction.T)
    return np.where((along >= 0) & (along <= walls.length), to_wall, np.inf)


def _chief(columns: list[str]) -> str:
    """The widest thing in one half. A row of different houses is not open space, though no one house fills much."""
    things = Counter(name for name in columns if name != NOTHING)
    return things.most_common(1)[0][0] if things.total() >= len(columns) / 3 else NOTHING
