"""Whether the drawings of a junction would show something to go by."""

from collections.abc import Iterable, Sequence

import numpy as np
import shapely

from ...osm._render.street_camera import NEAR_M
from ...osm._scene.scene import Scene

_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def mapped_shares(scene: Scene, centres: Iterable[tuple[float, float]], width_m: float) -> np.ndarray:
    """For each (lat, lng), the share of its map that lies within the outline of the scene's roads and buildings."""
    shapes = [*(road.geometry for road in scene.highways), *scene.buildings.footprints.geometries]
    outline = shapely.convex_hull(shapely.geometrycollections(shapes))
    maps = [scene.frame(lat, lng).region(_SQUARE * width_m / 2) for lat, lng in centres]
    return shapely.area(shapely.intersection(maps, outline)) / shapely.area(maps)


def building_shares(
    scene: Scene, cameras: Iterable[tuple[float, float, Sequence[float]]], fov: float, within_m: float
) -> np.ndarray:
    """For each (lat, lng, azimuths), the share of its views that have a building within `within_m` metres.

    A view spans `fov` degrees about an azimuth, clockwise from true north. As in the drawing, a building that holds
    the camera does not count.
    """
    shares = []
    bearings = np.radians(fov) * np.linspace(-0.5, 0.5, 25)
    for lat, lng, azimuths in cameras:
        frame, ahead = scene.frame(lat, lng), np.radians(azimuths)[:, None]
        turns, reach = np.hstack([ahead, ahead + bearings]), np.append(NEAR_M, np.full(len(bearings), within_m))
        sectors = frame.region(np.stack([np.sin(turns) * reach, np.cos(turns) * reach], axis=-1))
        arm, building = scene.buildings.footprints.query(sectors, predicate="intersects")
        shares.append(len(set(arm[~np.isin(building, scene.buildings_over(frame))])) / len(azimuths))
    return np.array(shares, float)
