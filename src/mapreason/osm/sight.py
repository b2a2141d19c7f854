"""What a camera in the street sees: as tables, and in words."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from .camera import EYE_M, FAR_M, NEAREST_TREE_M, Camera, facing_walls, trees_ahead
from .scene import CuedScene

# A wall is in sight if it shows in one of this many columns, spread evenly over the bearings that are asked about.
_RAYS = 640


class Sight:
    """What lies in the view of a level camera 2.5 m up, facing `heading` degrees clockwise from true north.

    Each method gives a table of the things within the `fov` degrees of the picture, nearest first. In all of them:

    - `bearing_deg` is degrees clockwise from the middle of the view, so it is negative on the left;
    - `distance_m` is metres from the camera along the ground, to 260 m, where the haze hides everything;
    - `in_sight` is false for what is wholly behind the walls of buildings. Trees, cars and roofs hide nothing.

    A building or tree that the cues leave out of the view is in no table.
    """

    def __init__(self, scene: CuedScene, lat: float, lng: float, heading: float, *, fov: float) -> None:
        self._scene, self._frame, self._camera = scene, scene.frame(lat, lng, heading), Camera(2, fov)
        self._walls = facing_walls(scene, self._frame, self._camera)
        self._half_deg = fov / 2
        self._top = math.tan(math.radians(self._half_deg))  # The picture's top edge, in metres up for each metre ahead.

    def buildings(self, from_deg: float = -90, to_deg: float = 90) -> pd.DataFrame:
        """The buildings between two bearings: `buildings(to_deg=0)` is the left half of the view.

        Only a building's part between them counts. `bearing_deg` and `distance_m` are those of its nearest point, it
        reaches from the bearing `left_deg` to `right_deg`, and `height_m` is that of its walls, below any pitched roof.
        """
        from_deg, to_deg = max(from_deg, -self._half_deg), min(to_deg, self._half_deg)
        if not from_deg < to_deg:
            raise ValueError(
                f"the bearings must rise, and overlap the view's {-self._half_deg:g} to {self._half_deg:g}"
            )
        walls, buildings = self._walls.between(from_deg, to_deg), self._scene.buildings
        height = buildings.height[walls.building]

        turns = np.radians(from_deg + (np.arange(_RAYS) + 0.5) / _RAYS * (to_deg - from_deg))
        rays = np.column_stack([np.sin(turns), np.cos(turns)])
        metres = walls.metres_along(rays)
        near_first = metres.argsort(axis=1)
        rise = np.take_along_axis(self._rise(height, metres * rays[:, 1:]), near_first, axis=1)
        skyline = np.maximum.accumulate(np.column_stack([np.zeros(_RAYS), rise]), axis=1)[:, :-1]
        shown = walls.building[near_first[rise > skyline]]

        left, right = _bearing(walls.ends())
        table = _table(walls.nearest(), osm_id=buildings.keys[walls.building], height_m=height, row=walls.building)
        table = table.assign(left_deg=left, right_deg=right, in_sight=np.isin(walls.building, shown))
        table["left_deg"] = table.groupby("row")["left_deg"].transform("min")
        table["right_deg"] = table.groupby("row")["right_deg"].transform("max")
        return table.sort_values("distance_m").drop_duplicates("row", ignore_index=True).drop(columns="row")

    def trees(self) -> pd.DataFrame:
        """The trees by their trunks, with `height_m` and their crowns' `radius_m`. One is in sight if its top is.

        Those under 1.5 m ahead or over 221 m away are not drawn, and not listed.
        """
        trees, places = trees_ahead(self._scene, self._frame, self._camera)
        table = _table(places, height_m=trees.height, radius_m=trees.radius)
        return self._in_view(table.assign(in_sight=self._rise(trees.height, places[:, 1]) > self._skyline(places)))

    def openings(self) -> pd.DataFrame:
        """Each road that leaves a junction, by the middle of the road 10 m out from the junction.

        `direction_deg` is the way that it leaves, clockwise from the middle of the view: 0 is straight on, -90 is
        left, and about 180 is back towards the camera. It has its `highway` tag as `kind`, and its `width_m`.
        """
        openings = self._scene.openings()
        places = self._frame.local(openings.points)
        ahead = (places[:, 1] > 0) & (np.linalg.norm(places, axis=1) < FAR_M)
        table = _table(
            places[ahead],
            osm_id=openings.keys[ahead],
            direction_deg=_bearing(openings.forward[ahead] @ self._frame.axes),
            kind=openings.kind[ahead],
            width_m=openings.width[ahead],
            in_sight=self._skyline(places[ahead]) == 0,
        )
        return self._in_view(table)

    def nearest_walls(self) -> tuple[float, float]:
        """Metres to the nearest wall in the columns of `landmarks`, on the left and on the right, or infinity."""
        left, right = np.split(self._walls.metres_along(_side_rays(self._camera)), 2)
        return float(left.min(initial=np.inf)), float(right.min(initial=np.inf))

    def _rise(self, height_m: np.ndarray, ahead_m: np.ndarray) -> np.ndarray:
        """How far above the horizon a thing reaches in the picture, in metres up for each metre ahead."""
        return np.minimum((height_m - EYE_M) / ahead_m, self._top)

    def _skyline(self, places: np.ndarray) -> np.ndarray:
        """The greatest `_rise` of any wall between the camera and each of `places`, or 0 if there is none."""
        distance = np.linalg.norm(places, axis=1, keepdims=True)
        rays = places / distance
        metres = self._walls.metres_along(rays)
        rise = self._rise(self._scene.buildings.height[self._walls.building], metres * rays[:, 1:])
        return rise.max(axis=1, where=metres < distance, initial=0)

    def _in_view(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["bearing_deg"].abs() <= self._half_deg].sort_values("distance_m", ignore_index=True)


def _bearing(places: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(places[..., 0], places[..., 1]))


def _table(places: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"bearing_deg": _bearing(places), "distance_m": np.linalg.norm(places, axis=1), **columns})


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
    rays = _side_rays(camera)
    normals = rays[:, ::-1] * (1, -1)
    walls = facing_walls(scene, frame, camera)
    to_wall = walls.metres_along(rays)

    trees = scene.trees_in(frame.region(camera.sector(margin_m=4)))
    places = frame.local(trees.points)
    in_crown = (abs(normals @ places.T) < trees.radius) & (places[:, 1] > NEAREST_TREE_M)
    to_tree = np.where(in_crown, rays @ places.T, np.inf)

    names = [f"{COLOUR_NAMES[colour]} building" for colour in scene.buildings.colour[walls.building]]
    if scene.look.unrelated_walls:
        nearest_m = np.full(len(scene.buildings.keys), np.inf)
        np.minimum.at(nearest_m, walls.building, to_wall.min(axis=0))
        kinds = np.where(scene.buildings.roof_rise[walls.building] > 0, "house", "building")
        near = nearest_m[walls.building] < _NEAR_M
        names = [f"{'near' if is_near else 'far'} {kind}" for is_near, kind in zip(near, kinds, strict=True)]
    names += [*[TREES] * len(places), NOTHING]
    distances = np.column_stack([to_wall, to_tree, np.full(len(rays), within_m)])
    nearest = np.where(distances > 0, distances, np.inf).argmin(axis=1)
    left, right = (_chief([names[each] for each in half]) for half in np.split(nearest, 2))
    return left, right


def _side_rays(camera: Camera) -> np.ndarray:
    """Unit vectors along the columns, those of the left half first."""
    rays = np.column_stack(
        [np.concatenate([-_LANDMARK_COLUMNS, _LANDMARK_COLUMNS]), np.full(2 * len(_LANDMARK_COLUMNS), camera.focal)]
    )
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _chief(columns: list[str]) -> str:
    """The widest thing in one half. A row of different houses is not open space, though no one house fills much."""
    things = Counter(name for name in columns if name != NOTHING)
    return things.most_common(1)[0][0] if things.total() >= len(columns) / 3 else NOTHING
