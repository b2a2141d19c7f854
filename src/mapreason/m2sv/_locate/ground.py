"""Roads, and the squares of ground that maps show.

On a map, x is metres east of its west edge and y is metres north of its south edge. Headings and bearings are degrees
clockwise from north.
"""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from ...osm._roads import read_network
from ...osm._sphere import metres_per_degree, unwrap
from .._matcher.poses import _along_roads

# A camera that looked off the map could not be found on it. So it, and the ground this far ahead, keep from the edge.
AHEAD_M, EDGE_M = 40, 5


class Square(NamedTuple):
    """The ground of one map, by its centre."""

    lat: float
    lng: float
    width_m: int

    def xy(self, lat: Any, lng: Any) -> np.ndarray:
        """Where points lie on this map, along the last axis. Up to 60° of latitude, a 2 km map's error is 0.3 m."""
        east = (unwrap(np.asarray(lng), self.lng) - self.lng) * metres_per_degree(np.asarray(lat))[0]
        north = (np.asarray(lat) - self.lat) * metres_per_degree(self.lat)[1]
        return np.stack([east, north], axis=-1) + self.width_m / 2

    def shows(self, camera: Mapping[str, Any]) -> bool:
        ends = self.xy(camera["sv_lat"], camera["sv_lng"]) + _sight(camera)
        return bool((abs(ends - self.width_m / 2) <= self.width_m / 2 - EDGE_M).all())

    def roads(self, points: pd.DataFrame) -> np.ndarray:
        """The x, y and bearing of each of `road_points` that is on this map."""
        xy = self.xy(points["lat"], points["lng"])
        return np.column_stack([xy, points["bearing"]])[((xy >= 0) & (xy <= self.width_m)).all(axis=1)]

    def mapped_share(self, corners: pd.DataFrame) -> float:
        """How much of this map lies within a place's `outline`."""
        place = shapely.multipoints(self.xy(corners["lat"], corners["lng"])).convex_hull
        return float(place.intersection(shapely.box(0, 0, self.width_m, self.width_m)).area / self.width_m**2)


def outline(points: pd.DataFrame) -> pd.DataFrame:
    """The `lat` and `lng` of the corners of the convex hull of a place's `road_points`."""
    lng = unwrap(points["lng"].to_numpy(), points["lng"].iloc[0])
    hull = shapely.multipoints(np.column_stack([lng, points["lat"]])).convex_hull
    return pd.DataFrame(shapely.get_coordinates(hull), columns=["lng", "lat"])


def road_points(extract: Path) -> pd.DataFrame:
    """The `lat`, `lng` and `bearing` of points a few metres apart on the public roads, where an extract is complete."""
    points, coverage = _along_roads(extract), read_network(extract).coverage
    if not coverage or points.empty:
        return points
    inside = shapely.contains_xy(coverage, unwrap(points["lng"], coverage.centroid.x), points["lat"])
    return points[inside].reset_index(drop=True)


def square_for(camera: Mapping[str, Any], width_m: int, points: pd.DataFrame, chance: random.Random) -> Square:
    """At random, one of the squares that show a camera and keep as far as they can within its place's `points`."""
    lat, lng, half, sight = camera["sv_lat"], camera["sv_lng"], width_m / 2, _sight(camera)
    around = Square(lat, lng, 0).xy(points["lat"], points["lng"])
    inside = np.array([around.min(axis=0) + half, around.max(axis=0) - half])
    reach = half - EDGE_M - 1  # The last metre is for the curve of the earth.
    limits = inside.clip(sight.max(axis=0) - reach, sight.min(axis=0) + reach)
    east, north = (chance.uniform(*ends) for ends in limits.T)
    across, up = metres_per_degree(lat)
    return Square(round(float(lat + north / up), 7), round(float(unwrap(lng + east / across, 0)), 7), width_m)


def _sight(camera: Mapping[str, Any]) -> np.ndarray:
    """Metres east and north, from the camera, of itself and of the point AHEAD_M in front."""
    turn = np.radians(camera["answer_heading"])
    return np.array([(0, 0), (np.sin(turn), np.cos(turn))]) * AHEAD_M
