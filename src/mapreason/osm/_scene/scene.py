"""Everything in an extract that a picture shows, on one plane in metres."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj
import shapely

from ..._core.errors import InputError
from .._extract import snapshot
from .buildings import Buildings
from .features import Feature, Features, geometries, is_underground, read_features
from .land import add_land
from .roads import Layers, add_paths_and_railways, add_roads
from .shapes import Shapes
from .style import Surface
from .trees import Planting, Trees

_WGS84 = pyproj.Geod(ellps="WGS84")


class Frame(NamedTuple):
    """True metres from a point on the ground: x to the right of a heading, and y along it."""

    origin: np.ndarray
    axes: np.ndarray

    def local(self, points: np.ndarray) -> np.ndarray:
        """Points of the scene, in this frame."""
        return (points - self.origin) @ self.axes

    def region(self, corners: np.ndarray) -> shapely.Polygon:
        """The polygon of the scene that has these corners in this frame."""
        return shapely.polygons(corners @ np.linalg.inv(self.axes) + self.origin)


class Scene:
    """The ground, buildings and trees of an extract. The ground is level: hills and bridges are laid flat."""

    def __init__(self, extract: Path, with_underground: bool = False) -> None:
        with snapshot(extract) as opened:
            degrees = read_features(opened)
        if not with_underground:
            degrees = Features(*([each for each in found if not is_underground(each.tags)] for found in degrees))
        outlines = shapely.get_coordinates(geometries(degrees.lines + degrees.areas))
        if not len(outlines):
            raise InputError(f"{extract}: holds no roads or buildings to draw")
        lng, lat = outlines[np.argsort(outlines[:, 0], kind="stable")[len(outlines) // 2]]
        self._projection = pyproj.Proj(proj="tmerc", lat_0=lat, lon_0=lng, ellps="WGS84")
        features = Features(*map(self._in_metres, degrees))
        del degrees
        self.highways = [line for line in features.lines if "highway" in line.tags]
        layers: Layers = defaultdict(list)
        add_land(features, layers)
        add_paths_and_railways(features, layers)
        add_roads(features, layers)
        self.ground = Shapes((batch, surface) for surface in Surface for batch in layers[surface])
        self.buildings = Buildings(features.areas)
        treeless = (Surface.WATER, Surface.PARKING, Surface.BALLAST, Surface.PAVEMENT, Surface.KERB)
        obstacles = [batch for surface in treeless for batch in layers[surface] if batch.ndim == 1]
        self.trees = Planting(features, [self.buildings.footprints.geometries, *obstacles])

    def _project(self, degrees: np.ndarray) -> np.ndarray:
        return np.column_stack(self._projection(degrees[:, 0], degrees[:, 1]))

    def _in_metres(self, features: list[Feature]) -> list[Feature]:
        projected = shapely.transform(geometries(features), self._project)
        return [feature._replace(geometry=shape) for feature, shape in zip(features, projected, strict=True)]

    def frame(self, lat: float, lng: float, heading: float = 0) -> Frame:
        """The frame at a point, facing `heading` degrees clockwise from true north.

        It is measured on the ellipsoid at that point, so the scale and north of the scene's own plane do not matter.
        """
        lngs, lats, _ = _WGS84.fwd([lng] * 2, [lat] * 2, [heading + 90, heading], [1, 1])
        origin, *steps = self._project(np.column_stack([[lng, *lngs], [lat, *lats]]))
        return Frame(origin, np.linalg.inv(np.array(steps) - origin))

    def covers(self, lat: float, lng: float) -> bool:
        """Whether any road or other mapped ground lies near a point."""
        x, y = self._projection(lng, lat)
        return bool(np.isfinite(x) and self.ground.rings_in(x - 50, y - 50, x + 50, y + 50).size)

    def trees_in(self, region: shapely.Polygon) -> Trees:
        return self.trees.within(region)

    def buildings_over(self, frame: Frame) -> np.ndarray:
        """The buildings whose footprints hold the origin of `frame`."""
        return self.buildings.footprints.query(shapely.Point(frame.origin), predicate="intersects")
