"""Drawing a scene from a camera in the street."""

from functools import cache, lru_cache

import numpy as np
from matplotlib.path import Path
from numba import njit
from PIL import Image
from scipy import ndimage

from .camera import (
    EYE_M,
    FARTHEST_MARKING_M,
    HAZE,
    NEAR_M,
    Camera,
    Uprights,
    Walls,
    facing_walls,
    haze,
    painting_order,
    trees_ahead,
)
from .canvas import Veil, polygons_path, rgb, rings_path
from .overhead import CAR_HALF_LENGTH_M, CAR_HEIGHT_M, SHADOW, in_frame, paint_car, shadows
from .raster import Raster
from .scene import FLOOR_M, Buildings, Cars, CuedScene, Facade, Frame, Trees
from .shapes import Outlines, compiled, noise
from .surfaces import BARE_GROUND, BUILDING_COLOURS, LEAF_COLOURS, SURFACE_COLOURS, Surface

# Trees in the street view: flat cut-outs that always face the camera.

_BARK = rgb("#5b4a3c")
_VARIETIES = 6
# A cut-out is drawn one high and from -1 to 1 across.
_TRUNK = polygons_path(np.array([[(-0.085, 0), (0.085, 0), (0.06, 0.06), (0.04, 0.6), (-0.04, 0.6), (-0.06, 0.06)]]))


def _clumps(keys: np.ndarray, spread: float, lift: float, radius: float, corners: int) -> Path:
    """Discs of leaves scattered over the crown, which is an ellipse above the trunk."""
    turn = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    # A sunflower's spiral covers a disc evenly.
    angle = np.arange(len(keys)) * 2.39996 + noise(keys, 1) * 0.9 + keys[0]
    reach = spread * np.sqrt((np.arange(len(keys)) + noise(keys, 2)) / len(keys))
    radii = radius * (0.7 + 0.6 * noise(keys, 3))[:, None]
    across = (reach * np.cos(angle))[:, None] + radii * np.cos(turn)
    up = (reach * np.sin(angle) + lift)[:, None] + radii * np.sin(turn)
    return polygons_path(np.stack([across, 0.66 + up * 0.34], axis=2))


def _boughs(width: float) -> Path:
    """The tiers of a conifer."""
    tiers = [(0.16 + 0.13 * tier, width * (1 - 0.14 * tier)) for tier in range(6)]
    return polygons_path(
        np.array([[(-half, base), (0, base - 0.02), (half, base), (0, min(base + 0.3, 1))] for base, half in tiers])
    )


@cache
def _foliage(needles: bool, variety: int, detail: int) -> tuple[Path, ...]:
    """A crown's outlines from shade to light. `detail` is 0 far away, and 2 close by."""
    if needles:
        return (_boughs(1), _boughs(0.55))
    count, radius, corners = ((7, 0.46, 8), (26, 0.27, 10), (90, 0.17, 12))[detail]
    keys = variety * 1000 + np.arange(count)
    return (
        _clumps(keys, 1.05 - radius, 0, radius * 1.15, corners),
        _clumps(keys[: count * 3 // 4] + 300, 0.93 - radius, 0.1, radius * 0.9, corners),
        _clumps(keys[: count // 3] + 600, 0.75 - radius, 0.28, radius * 0.65, corners),
    )[: 2 + (detail > 0)]


def paint_tree(canvas: Raster, camera: Camera, trees: Trees, tree: int, place: np.ndarray) -> None:
    """Paint one of `trees`, which stands at `place` in the camera's frame."""
    scale, variety = camera.focal / place[1], trees.variety[tree]
    radius = trees.radius[tree] * scale
    at = (place[0] * scale, -EYE_M * scale, radius, trees.height[tree] * scale)
    air = haze(np.hypot(*place))
    canvas.fill(_TRUNK, _BARK * (1 - air) + HAZE * air, at)
    colours = LEAF_COLOURS * (0.9 + 0.25 * variety, 0.95 + 0.1 * variety, 1) * (1 - air) + HAZE * air
    crown = _foliage(bool(trees.needles[tree]), int(variety * 97) % _VARIETIES, int(radius > 9) + int(radius > 36))
    for path, colour in zip(crown, colours, strict=False):
        canvas.fill(path, colour, at)


# The ground and the walls of a street view, laid out in compiled code for `Raster`.
#
# numba keeps compiled code until its own file changes, so every constant from another file comes in as an argument.

GLASS, SKY_IN_GLASS, TRIM = rgb("#3b4d60"), rgb("#6f8ba5"), rgb("#f6f3ec")
# A window's half width as a share of its bay, and its sill and head as shares of its floor.
WINDOWS = {
    Facade.HOUSE: (0.19, 0.34, 0.74),
    Facade.FLATS: (0.21, 0.28, 0.78),
    Facade.OFFICE: (0.42, 0.28, 0.82),
    Facade.HALL: (0.36, 0.62, 0.8),
    Facade.CHURCH: (0.17, 0.28, 0.8),
}
SHOP_WINDOW = (0.37, 0.16, 0.78)
_GROUND_COLOURS = np.array([SURFACE_COLOURS[surface] for surface in Surface])
_REACH_M = np.array([FARTHEST_MARKING_M if surface == Surface.MARKING else np.inf for surface in Surface])
_WINDOWS = np.array([(WINDOWS.get(facade, (0, 0, 0)), SHOP_WINDOW) for facade in Facade], float)
_ONE_FLOOR = np.isin(list(Facade), (Facade.HALL, Facade.CHURCH))
_FITTINGS = np.array([TRIM, GLASS, SKY_IN_GLASS])
# A wall's layers, each as its shares of the wall's own colour and of the fittings'.
_ROOF, _WALL, _EDGES, _BANDS, _FRAMES, _FAR_PANES, _PANES, _GLINTS, _BARS = range(9)
_MIXES = np.array(
    [
        *((0.62, 0, 0, 0), (1, 0, 0, 0), (0.72, 0, 0, 0), (0.86, 0, 0, 0), (1 / 3, 2 / 3, 0, 0)),
        *((0, 0, 0.5, 0.5), (0, 0, 1, 0), (0, 0, 0, 1), (1 / 3, 2 / 3, 0, 0)),
    ]
)
_LAYER_COLOURS = BUILDING_COLOURS[:, None] * _MIXES[:, :1] + _MIXES[:, 1:] @ _FITTINGS


def paint_ground(canvas: Raster, camera: Camera, ground: Outlines, frame: Frame) -> None:
    pixels, starts = np.empty((2 * len(ground.ring), 2)), np.zeros(2 * len(ground.ring), np.uint8)
    ends = np.zeros(len(Surface), np.int64)
    lens = (*frame.origin, *frame.axes.ravel(), camera.focal, EYE_M, NEAR_M)
    _lay_ground(ground.points, ground.ring, ground.owner, _REACH_M, lens, pixels, starts, ends)
    canvas.fill_layers(pixels, starts, ends, _GROUND_COLOURS)


@compiled
def _lay_ground(
    points: np.ndarray,
    ring: np.ndarray,
    surface: np.ndarray,
    reach_m: np.ndarray,
    lens: tuple[float, ...],
    pixels: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Project closed rings as `Camera.project` does, and note where each surface's `pixels` end."""
    east, north, east_x, east_y, north_x, north_y, focal, eye_m, near_m = lens
    count, first, last_x, last_y, too_far = 0, 0, 0.0, 0.0, False
    for at in range(len(ring)):
        x = (points[at, 0] - east) * east_x + (points[at, 1] - north) * north_x
        y = (points[at, 0] - east) * east_y + (points[at, 1] - north) * north_y
        if not at or ring[at] != ring[at - 1]:
            first, too_far = count, y > reach_m[surface[at]]
        elif (y >= near_m) != (last_y >= near_m) and not too_far:
            pixels[count, 0] = (last_x + (x - last_x) * (near_m - last_y) / (y - last_y)) * focal / near_m
            pixels[count, 1], starts[count] = -eye_m * focal / near_m, count == first
            count += 1
        if y >= near_m and not too_far:
            pixels[count, 0], pixels[count, 1], starts[count] = x * (focal / y), -eye_m * (focal / y), count == first
            count += 1
        last_x, last_y, ends[surface[at]] = x, y, count


class WallPainter:
    """Paints walls with their floors, windows and roofs, each with as much detail as its distance lets one see.

    With a `shadow_step`, as `CuedScene` gives it, the walls that face away from the sun are darker.
    """

    def __init__(
        self, canvas: Raster, camera: Camera, buildings: Buildings, walls: Walls, shadow_step: np.ndarray | None
    ) -> None:
        self._canvas, self._focal = canvas, camera.focal
        left, right = walls.ends()
        pixels_per_m = camera.focal / np.minimum(left[:, 1], right[:, 1])
        pixels_wide = camera.focal * (right[:, 0] / right[:, 1] - left[:, 0] / left[:, 1])
        middle = (left * right[:, 1:] + right * left[:, 1:]) / (left[:, 1:] + right[:, 1:])
        air = haze(np.linalg.norm(middle, axis=1))
        # The light comes from behind the camera, wherever it faces: a sun would give the heading away.
        light = 0.8 + 0.2 * np.abs(walls.direction[:, 0])
        if shadow_step is not None:
            light *= np.where(walls.direction[:, ::-1] * (1, -1) @ shadow_step > 0, 0.72, 1)
        kept, added = light * (1 - air), HAZE * air[:, None]
        owner = walls.building
        height, facade, bay_m = buildings.height[owner], buildings.facade[owner], buildings.bay_m[owner]
        floors = np.where(_ONE_FLOOR[facade], 1, np.maximum(np.trunc((height - 0.3) / FLOOR_M), 1))
        bays = np.maximum(np.trunc(walls.length / bay_m), 1) * (_WINDOWS[facade, 0, 0] > 0) * (walls.length > 2)
        shops = (floors > 2) & (facade != Facade.HOUSE) & (pixels_per_m > 2.5)
        self._rows = np.column_stack(
            [
                *(walls.start, walls.direction, walls.span, walls.ridge.reshape(-1, 4)),
                *(walls.length, height, buildings.roof_rise[owner], bay_m, bays, floors, shops, facade),
                *(pixels_per_m, pixels_wide),
            ]
        )
        self._colours = _LAYER_COLOURS[buildings.colour[owner]] * kept[:, None, None] + added[:, None]
        most = 4 * int((6 + floors + 4 * bays * floors).max(initial=0))
        self._layers = (np.empty((most, 2)), np.empty(most, np.uint8), np.empty(len(_MIXES), np.int64))

    def paint(self, wall: int) -> None:
        _lay_wall(self._rows[wall], _WINDOWS, (self._focal, EYE_M, NEAR_M), *self._layers)
        self._canvas.fill_layers(*self._layers, self._colours[wall])


@compiled
def _lay_wall(
    wall: np.ndarray,
    windows: np.ndarray,
    lens: tuple[float, float, float],
    pixels: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Fill `pixels` and `starts` with the rings of one row of `WallPainter`, and note where each layer ends."""
    x, y, along_x, along_y, seen_from, seen_to = wall[0], wall[1], wall[2], wall[3], wall[4], wall[5]
    length, height, rise, bay_m, pixels_per_m, pixels_wide = wall[10], wall[11], wall[12], wall[13], wall[18], wall[19]
    bays, floors, shops, facade = int(wall[14]), int(wall[15]), int(wall[16]), int(wall[17])
    focal, eye_m, _ = lens
    count = ends[_ROOF] = _lay_roof(wall, lens, pixels, starts) if rise else 0
    floor_m = (height - 0.4) / floors
    for layer in range(_WALL, len(ends)):
        columns, rows = (bays, floors) if layer >= _FRAMES else (1, (0, 1, 2, floors - 1)[layer])
        from_pixels_per_m = (0.0, 0.0, 2.5, 0.0 if shops and bays else np.inf, 5.0, 0.0, 5.0, 5.0, 10.0)[layer]
        if pixels_per_m <= from_pixels_per_m or (layer > _WALL and pixels_wide < 2.5):
            rows = 0
        for row in range(0 if layer == _FAR_PANES and pixels_per_m > 5 else rows):
            kind, bleed = 1 if shops and not row else 0, 0.0
            half = windows[facade, kind, 0] * min(bay_m, length)
            low, high = (row + windows[facade, kind, 1]) * floor_m, (row + windows[facade, kind, 2]) * floor_m
            if layer == _WALL:
                half, low, high, bleed = length / 2, 0.0, height, 0.35  # So that no seam shows between two walls.
            elif layer == _EDGES:
                half, low, high = length / 2, row * (height - 0.35), height if row else 0.45
            elif layer == _BANDS:
                half, low, high = length / 2, (row + 1) * floor_m - 0.1, (row + 1) * floor_m + 0.06
            elif layer == _FRAMES:
                half, low, high = half + 0.1, low - 0.14, high + 0.1
            elif layer == _GLINTS:
                low = 0.35 * low + 0.65 * high
            elif layer == _BARS:
                half = 0.035
            for column in range(columns):
                centre = (column + 0.5) * length / columns
                begins, stops = max(centre - half, seen_from), min(centre + half, seen_to)
                for corner in range(4 if begins < stops else 0):
                    along, outward = (stops, bleed) if 0 < corner < 3 else (begins, -bleed)
                    scale = focal / (y + along * along_y)
                    pixels[count, 0] = (x + along * along_x) * scale + outward
                    pixels[count, 1], starts[count] = ((high if corner > 1 else low) - eye_m) * scale, corner == 0
                    count += 1
        ends[layer] = count


@njit(error_model="numpy")
def _lay_roof(wall: np.ndarray, lens: tuple[float, float, float], pixels: np.ndarray, starts: np.ndarray) -> int:
    """The slope above a wall, cut off where it passes behind the camera. It has no points if the eaves hide it."""
    focal, eye_m, near_m = lens
    eaves, top = wall[11] - eye_m, wall[11] + wall[12] - eye_m
    left, right = (wall[6], wall[7], top), (wall[8], wall[9], top)
    if (right[0] - left[0]) * wall[2] + (right[1] - left[1]) * wall[3] < 0:
        left = right = ((left[0] + right[0]) / 2, (left[1] + right[1]) / 2, top)
    end = (wall[0] + wall[2] * wall[10], wall[1] + wall[3] * wall[10], eaves)
    corners, count, area = ((wall[0], wall[1], eaves), end, right, left), 0, 0.0
    for corner in range(4):
        (x, y, z), (next_x, next_y, next_z) = corners[corner], corners[(corner + 1) % 4]
        if y >= near_m:
            pixels[count, 0], pixels[count, 1] = x * focal / y, z * focal / y
            count += 1
        if (y >= near_m) != (next_y >= near_m):
            share, scale = (near_m - y) / (next_y - y), focal / near_m
            pixels[count, 0], pixels[count, 1] = (x + (next_x - x) * share) * scale, (z + (next_z - z) * share) * scale
            count += 1
    for at in range(count):
        starts[at], after = at == 0, (at + 1) % count
        area += pixels[at, 0] * pixels[after, 1] - pixels[at, 1] * pixels[after, 0]
    return count if area > 0 else 0


# The scene from a camera in the street.
#
# Light, sky and texture are all fixed to the camera or to the things themselves, never to the compass, so only the
# layout of the scene says which way a picture faces.

_ZENITH = rgb("#5f9bd8")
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
        self._trees, self._places = trees_ahead(scene, self._frame, self._camera)
        reach = self._trees.radius[:, None] * (1.1, 0)
        (left, right), eaves = walls.ends(), scene.buildings.height[walls.building]
        uprights = Uprights(
            np.concatenate([left, self._places - reach]),
            np.concatenate([right, self._places + reach]),
            np.concatenate([eaves + scene.buildings.roof_rise[walls.building], self._trees.height]),
            np.concatenate([eaves, np.zeros(len(self._places))]),
        )
        self._cars = None
        if cars := scene.cars_in(self._frame.region(self._camera.sector(margin_m=4))):
            self._cars, panels = _cars_in_view(self._camera, in_frame(cars, self._frame))
            uprights = Uprights(*map(np.concatenate, zip(uprights, panels, strict=True)))
        self._order = painting_order(self._camera, uprights)

    def in_sight(self, within_m: float) -> tuple[int, int]:
        """How many buildings and how many trees are painted within a distance. A few may be painted over."""
        walls = self._walls
        order = self._order[self._order < len(walls.start) + len(self._places)]
        wall, tree = order[order < len(walls.start)], order[order >= len(walls.start)]
        near = np.linalg.norm(walls.nearest(), axis=1) < within_m
        trees = np.linalg.norm(self._places[tree - len(walls.start)], axis=1) < within_m
        return len(np.unique(walls.building[wall[near[wall]]])), int(trees.sum())

    def draw(self) -> Image.Image:
        scene, camera, wall_count = self._scene, self._camera, len(self._walls.start)
        canvas = Raster(camera.size, BARE_GROUND)
        region = self._frame.region(camera.sector())
        paint_ground(canvas, camera, scene.ground_in(region), self._frame)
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
