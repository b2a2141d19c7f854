"""Angles between the arms of a junction, and which points lie near which.

Azimuths are degrees clockwise from true north. Points are tables with `lat` and `lng` in WGS 84 degrees.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from pyproj import Geod

if TYPE_CHECKING:
    import pandas as pd
    from scipy.spatial import KDTree


WGS84 = Geod(ellps="WGS84")


def compass(degrees: float) -> float:
    """The same direction in [0, 360)."""
    # Twice, because the remainder of a tiny negative number rounds to 360.
    return degrees % 360 % 360


def angle_between(a: float, b: float) -> float:
    """The smaller turn from one azimuth to another, in [0, 180] degrees."""
    return abs((a - b + 180) % 360 - 180)


def gaps(azimuths: Iterable[float]) -> list[float]:
    """Degrees from each arm to the next one clockwise. They add up to 360."""
    ring = sorted(compass(float(azimuth)) for azimuth in azimuths)
    return [after - before for before, after in zip(ring, ring[1:] + [first + 360 for first in ring[:1]], strict=True)]


def symmetry(azimuths: Iterable[float]) -> float:
    """The largest gap between neighbouring arms over the smallest: 1 for a square crossing, 2 for a T.

    Azimuths are degrees, in any order. The result is NaN where two coincide, as 0 and 360 do, or with fewer than two.
    """
    between = gaps(azimuths)
    if len(between) < 2 or not all(gap > 1e-9 for gap in between):
        return math.nan
    # Rounded so that one shape gives one value however it is turned, and ties stay ties.
    return round(max(between) / min(between), 9)


def _tree(points: "pd.DataFrame") -> "KDTree":
    """Earth-centred metres, in which neither the antimeridian nor a pole is special."""
    from scipy.spatial import KDTree

    lat, lng = np.radians(points[["lat", "lng"]].to_numpy(float)).T
    radius = WGS84.a / np.sqrt(1 - WGS84.es * np.sin(lat) ** 2)
    across = radius * np.cos(lat)
    return KDTree(np.column_stack([across * np.cos(lng), across * np.sin(lng), radius * (1 - WGS84.es) * np.sin(lat)]))


def pairs_within_square(a: "pd.DataFrame", b: "pd.DataFrame", reach_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers in `a` and in `b` of the pairs at most `reach_m` metres apart both east-west and north-south."""
    near = _tree(a).sparse_distance_matrix(_tree(b), reach_m * 1.5, output_type="ndarray")
    i, j = near["i"], near["j"]
    azimuth, _, metres = WGS84.inv(*a[["lng", "lat"]].to_numpy(float)[i].T, *b[["lng", "lat"]].to_numpy(float)[j].T)
    turn = np.radians(azimuth)
    inside = metres * np.maximum(abs(np.sin(turn)), abs(np.cos(turn))) <= reach_m
    return i[inside], j[inside]


def spaced_out(points: "pd.DataFrame", spacing_m: float) -> np.ndarray:
    """A mask that keeps each point, in row order, unless an earlier kept one is within `spacing_m` metres."""
    tree = _tree(points)
    keep = np.ones(len(points), bool)
    for row, position in enumerate(tree.data):
        if keep[row]:
            keep[tree.query_ball_point(position, spacing_m)] = False
            keep[row] = True
    return keep
