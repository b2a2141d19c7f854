"""Degrees to metres over the short distances within one place."""

from typing import Any

import numpy as np

EQUATOR_RADIUS_M = 6_378_137.0
ECCENTRICITY_SQUARED = 0.00669437999014


def metres_per_degree(lat: Any) -> tuple[Any, Any]:
    """Metres in one degree eastward and in one degree northward, on WGS 84 at latitude `lat` in degrees."""
    squash = 1 - ECCENTRICITY_SQUARED * np.sin(np.radians(lat)) ** 2
    across = np.radians(EQUATOR_RADIUS_M) / np.sqrt(squash)
    return across * np.cos(np.radians(lat)), across * (1 - ECCENTRICITY_SQUARED) / squash


def unwrap(lng: Any, near: float) -> Any:
    """The same longitudes within 180 degrees of `near`, so that a place on the antimeridian stays in one piece."""
    return lng - 360 * np.round((lng - near) / 360)
