"""The scene from a camera in the street.

Light, sky and texture are all fixed to the camera or to the things themselves, never to the compass, so only the layout
of the scene says which way a picture faces.
"""

from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import ndimage

from .._scene.cars import Cars
from .._scene.cued import CuedScene
from .._scene.shapes import noise
from .._scene.style import BARE_GROUND
from .canvas import Veil, rgb, rings_path
from .nuisances import CAR_HALF_LENGTH_M, CAR_HEIGHT_M, SHADOW, in_frame, paint_car, shadows
from .raster import Raster
from .street_camera import EYE_M, FAR_M, HAZE, Camera, haze
from .street_compiled import WallPainter, paint_ground
from .street_order import Uprights, painting_order
from .street_trees import paint_tree
from .street_walls import Walls, facing_walls

_ZENITH = rgb("#5f9bd8")
_NEAREST_TREE_M = 1.5  # A nearer one would fill the picture.
_NEAREST_CAR_M, _FARTHEST_CAR_M = 3, 150
_TURN = np.linspace(0, 2 * np.pi, 17)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


class StreetView:
    """What a level camera sees from a point, facing `heading` degrees clockwise from true north.

    The picture is `size` pixels square and spans `fov` degrees from side to side.
    """

    def __init__(self, scene: CuedScene, lat: float, lng: float, heading: float, *, size: int, fov: float) -> None:
        self._scene, self._camera, self._frame = scene, Camera(size, fov), scene.frame(lat, lng, heading)
        self._walls = walls = facing_walls(scene, self._frame, self._camera)
        trees = scene.trees_in(region := self._frame.region(self._camera.sector(margin_m=4)))
        places = self._frame.local(trees.points)
        in_range = (places[:, 1] > _NEAREST_TREE_M) & (np.linalg.norm(places, axis=1) < FAR_M * 0.85)
        self._trees, self._places = trees.where(in_range), places[in_range]
        reach = self._trees.radius[:, None] * (1.1, 0)
        (left, right), eaves = walls.ends(), scene.buildings.height[walls.building]
        uprights = Uprights(
            np.concatenate([left, self._places - reach]),
            np.concatenate([right, self._places + reach]),
            np.concatenate([eaves + scene.buildings.roof_rise[walls.building], self._trees.height]),
            np.concatenate([eaves, np.zeros(len(self._places))]),
        )
        self._cars = None
        if cars := scene.cars_in(region):
            self._cars, panels = _cars_in_view(self._camera, in_frame(cars, self._frame))
            uprights = Uprights(*map(np.concatenate, zip(uprights, panels, strict=True)))
        self._order = painting_order(self._camera, uprights)

    def in_sight(self, within_m: float) -> tuple[int, int]:
        """How many buildings and how many trees come within a distance, and are not wholly behind a building."""
        walls = self._walls
        order = self._order[self._order < len(walls.start) + len(self._places)]
        wall, tree = order[order < len(walls.start)], order[order >= len(walls.start)]
        along = np.clip(-(walls.start * walls.direction).sum(axis=1), *walls.span.T)
        near = np.linalg.norm(walls.start + walls.direction * along[:, None], axis=1) < within_m
        trees = np.linalg.norm(self._places[tree - len(walls.start)], axis=1) < within_m
        return len(np.unique(walls.building[wall[near[wall]]])), int(trees.sum())

    def draw(self) -> Image.Image:
        scene, camera, wall_count = self._scene, self._camera, len(self._walls.start)
        canvas = Raster(camera.size, BARE_GROUND)
        paint_ground(canvas, camera, scene.ground_in(region := self._frame.region(camera.sector())), self._frame)
        _paint_shade(canvas, camera, self._walls, self._places, self._trees.radius)
        if (step := scene.shadow_step(self._frame)) is not None:
            points, ring = shadows(scene, self._frame, region, step)
            canvas.fill(rings_path(*camera.project(_on_ground(points), ring)[:2]), SHADOW)
        canvas.veil(_air(camera))
        painter = WallPainter(canvas, camera, scene.buildings, self._walls, step)
        for row in self._order:
            if row < wall_count:
                painter.paint(row)
            elif (tree := row - wall_count) < len(self._places):
                paint_tree(canvas, camera, self._trees, tree, self._places[tree])
            elif self._cars:
                paint_car(canvas, camera, self._cars, tree - len(self._places))
        return canvas.image()


def _cars_in_view(camera: Camera, cars: Cars) -> tuple[Cars, Uprights]:
    """Those of `cars` that are wholly ahead and near enough to see, and a panel that stands for each."""
    x, y = cars.points.T
    seen = (y > _NEAREST_CAR_M) & (y < _FARTHEST_CAR_M) & (abs(x) < (y + 5) * camera.size / 2 / camera.focal + 5)
    cars = Cars(*(column[seen] for column in cars))
    reach = (1 + abs(cars.points[:, :1]) / cars.points[:, 1:]) * (CAR_HALF_LENGTH_M, 0)
    heights = np.full(len(reach), CAR_HEIGHT_M)
    return cars, Uprights(cars.points - reach, cars.points + reach, heights, 0 * heights)


def _on_ground(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.zeros(len(points))])


def _paint_shade(canvas: Raster, camera: Camera, walls: Walls, trees: np.ndarray, radii: np.ndarray) -> None:
    """Darken the ground straight beneath trees and along the foot of walls, as an overcast sky does."""
    near = np.linalg.norm(trees, axis=1) < 70
    left, right = walls.start, walls.start + walls.direction * walls.length[:, None]
    outward = walls.direction[:, ::-1] * (1, -1)
    for share in (1, 0.6):
        strips = np.stack([left, left + outward * share, right + outward * share, right, left], axis=1)
        discs = trees[near, None] + _CIRCLE * radii[near, None, None] * share
        for rings in (strips, discs):
            ring = np.repeat(np.arange(len(rings)), rings.shape[1])
            pixels, ring, _ = camera.project(_on_ground(rings.reshape(-1, 2)), ring)
            canvas.fill(rings_path(pixels, ring), (0, 0.02, 0.05, 0.09))


def _mottle(x: np.ndarray, y: np.ndarray, salt: int) -> np.ndarray:
    """Smooth noise from -1 to 1, which varies over about one unit of `x` and `y`."""
    lattice = np.kron(noise(np.arange(64 * 64), salt).reshape(64, 64) * 2 - 1, np.ones((4, 4)))
    smooth = ndimage.gaussian_filter(lattice, 1.5, mode="wrap")
    return ndimage.map_coordinates(smooth, np.array(np.broadcast_arrays(x, y)) * 4 % 255, order=1)


@lru_cache(maxsize=4)
def _air(camera: Camera) -> Veil:
    """How much of the ground's colour stays, and the light of haze and sky that is added."""
    right = (np.arange(camera.size) + 0.5 - camera.size / 2) / camera.focal
    up, slant = -right[:, None], np.hypot(right, 1)
    horizon = (camera.size + 1) // 2
    kept, added = np.zeros((camera.size, camera.size, 4)), np.ones((camera.size, camera.size, 4))

    elevation, overhead = up[:horizon] / slant, 1 / (up[:horizon] + 0.22)
    sky = HAZE + (_ZENITH - HAZE) * (1 - np.exp(-1.9 * elevation))[..., None]
    cloud = sum(
        _mottle(right * overhead * scale + 30, overhead * scale * 1.6, scale) / scale for scale in (1, 2, 5, 11)
    )
    added[:horizon, :, :3] = (
        sky + (1 - sky) * (np.clip(cloud - 0.1, 0, 0.8) * np.minimum(elevation * 5, 0.85))[..., None]
    )

    depth = EYE_M / -up[horizon:]
    air = haze(depth * slant)[..., None]
    patches = 0.035 * _mottle(right * depth / 1.7 + 30, depth / 1.7, 1) * np.exp(-depth / 40)
    grain = 0.03 * _mottle(right * depth * 25, depth * 25, 2) * np.exp(-depth / 6)
    kept[horizon:, :, :3] = (1 - air) * np.minimum(0.96 + patches + grain, 1)[..., None]
    added[horizon:, :, :3] = HAZE * air
    return Veil((kept * 256).astype(np.uint16), (added * 255 * 256).astype(np.uint16))
