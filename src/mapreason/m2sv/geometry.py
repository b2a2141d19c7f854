"""Angles between the arms of a junction, and which points lie near which.

Azimuths are degrees clockwise from true north. Points are tables with `lat` and `lng` in WGS 84 degrees.
"""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from pyproj import Geod

from .._io.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from scipy.spatial import KDTree


WGS84 = Geod(ellps="WGS84")
# In a densely photographed town each point has hundreds of neighbours.
_ROWS_AT_ONCE = 500


def compass(degrees: float) -> float:
    """The same direction in [0, 360)."""
    # Twice, because the remainder of a tiny negative number rounds to 360.
    return degrees % 360 % 360


def read_degrees(text: str, column: str, where: str, low: float, high: float) -> float:
    """The decimal degrees in a table's cell. In the columns `lat` and `lng` a hemisphere's letter may follow."""
    plain = text.replace(",", ".").replace("\u2212", "-")
    # An exponent needs its sign, since 0E07 is an old way to write seven minutes east.
    found = re.fullmatch(r"(?i)([+-]?\d{1,3}(?:\.\d*)?(?:e[+-]\d{1,3})?) ?(?:°|deg)? ?([NSEW]?)", plain)
    hemispheres = {"lat": "NS", "lng": "EW"}.get(column, "")
    if not (found and found[2].upper() in hemispheres and (0 if found[2] else low) <= float(found[1]) <= high):
        raise InputError(f"{where}: {column} must be decimal degrees from {low} to {high}, not '{text[:40]}'")
    return float(found[1]) * (-1 if found[2].upper() in ("S", "W") else 1)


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
    tree, found = _tree(b), [np.empty((2, 0), np.int32)]
    starts, ends = a[["lng", "lat"]].to_numpy(float), b[["lng", "lat"]].to_numpy(float)
    for first in range(0, len(a), _ROWS_AT_ONCE):
        part = _tree(a.iloc[first : first + _ROWS_AT_ONCE])
        near = part.sparse_distance_matrix(tree, reach_m * 1.5, output_type="ndarray")
        i, j = near["i"] + first, near["j"]
        azimuth, _, metres = WGS84.inv(*starts[i].T, *ends[j].T)
        turn = np.radians(azimuth)
        inside = metres * np.maximum(abs(np.sin(turn)), abs(np.cos(turn))) <= reach_m
        found.append(np.array([i[inside], j[inside]], np.int32))
    rows_a, rows_b = np.hstack(found)
    return rows_a, rows_b


def spaced_out(points: "pd.DataFrame", spacing_m: float) -> np.ndarray:
    """A mask that keeps each point, in row order, unless an earlier kept one is within `spacing_m` metres."""
    return leaders(points, spacing_m) == np.arange(len(points))


def leaders(points: "pd.DataFrame", within_m: float) -> np.ndarray:
    """For each point the number of the first leading row `within_m` metres of it. A point with none leads itself."""
    tree = _tree(points)
    leader = np.full(len(points), -1)
    for row, position in enumerate(tree.data):
        if leader[row] < 0:
            near = np.array(tree.query_ball_point(position, within_m), int)
            leader[near[leader[near] < 0]] = row
    return leader
