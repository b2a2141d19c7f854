"""A scene as one picture shows it, under a profile's cues.

Each thing's fate and colour come from its own key, so a cue that is switched leaves everything else as it was.
"""

import copy
from functools import cached_property

import numpy as np
import shapely

from .._cues import Look, Seen
from .cars import Cars, Kerbside
from .scene import Frame, Scene
from .shapes import Outlines, noise
from .style import BUILDING_COLOURS, Surface
from .trees import Trees
from .trimming import Trimming

_WALL_SALT, _CHANGE_SALT, _LACKING_SALT = 11, 12, 13
_CAR_SALTS, _SUN_SALTS = {"map": 14, "view": 16}, {"map": 18, "view": 20}
_KEPT_LOOKS = 32


def wall_colours(keys: np.ndarray) -> np.ndarray:
    """For each building's key, a row of BUILDING_COLOURS that is drawn without regard to its roof's."""
    return (noise(keys, _WALL_SALT) * len(BUILDING_COLOURS)).astype(int)


def standing(keys: np.ndarray, changes: float, picture: Seen) -> np.ndarray:
    """Which buildings or trees are there when `picture` is taken. Half of those that changed are in each picture."""
    lacking = ((noise(keys, _LACKING_SALT) < 0.5) == (picture == "map")) | (picture == "both")
    return ~(lacking & (noise(keys, _CHANGE_SALT) < changes))


class Looks:
    """The `CuedScene` of each look of one scene, and what they share."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.ground = scene, Trimming(scene.ground)
        self._made: dict[Look, CuedScene] = {}

    @cached_property
    def kerbside(self) -> Kerbside:
        return Kerbside(self.scene.highways)

    def __getitem__(self, look: Look) -> "CuedScene":
        if look not in self._made:
            if len(self._made) >= _KEPT_LOOKS:
                self._made.clear()
            self._made[look] = CuedScene(self, look)
        return self._made[look]


class CuedScene(Scene):
    """What the renderers draw."""

    def __init__(self, looks: Looks, look: Look) -> None:
        vars(self).update(vars(looks.scene))
        self.look, self._looks = look, looks
        self._surfaces = np.array([look.land_cover or surface > Surface.LAWN for surface in Surface])
        self._surfaces[Surface.MARKING] = look.markings
        self.buildings = buildings = copy.copy(self.buildings)
        if not look.buildings or look.changes:
            buildings.shapes = buildings.shapes.only(
                look.buildings & standing(buildings.keys, look.changes, look.picture)
            )
        if look.unrelated_walls:
            buildings.colour = wall_colours(buildings.keys)

    def ground_in(self, region: shapely.Polygon) -> Outlines:
        """Rings that cover the convex `region` as the ground does, each with its `Surface` as owner."""
        return self._looks.ground.near(region, self._surfaces)

    def trees_in(self, region: shapely.Polygon) -> Trees:
        if not self.look.trees:
            return Trees(np.empty((0, 2)), np.empty(0, int), np.empty(0, bool))
        trees = super().trees_in(region)
        return trees.where(standing(trees.keys, self.look.changes, self.look.picture)) if self.look.changes else trees

    def cars_in(self, region: shapely.Polygon) -> Cars | None:
        """Those in the region's bounding box. The two pictures are of different days, and so of different cars."""
        if not self.look.parked_cars:
            return None
        return self._looks.kerbside.parked(region.bounds, self.look.parked_cars, _CAR_SALTS[self.look.picture])

    def shadow_step(self, frame: Frame) -> np.ndarray | None:
        """Where the shadow of a point one metre up falls, in `frame`.

        The sun stands anywhere round the compass, anew for each picture and position, so it tells no direction.
        """
        if not self.look.shadows:
            return None
        key, salt = np.round(frame.origin * 100).astype(int) @ (1, 2**32), _SUN_SALTS[self.look.picture]
        turn, length = 2 * np.pi * noise(key, salt)[0], 0.5 + 0.6 * noise(key, salt + 1)[0]
        return np.array([np.cos(turn), np.sin(turn)]) * length @ frame.axes
