"""The ground and the walls of a street view, laid out in compiled code for `Raster`.

numba keeps compiled code until its own file changes, so every constant from another file comes in as an argument.
"""

import numpy as np
from numba import njit

from .._compiling import compiled
from .._scene.buildings import FLOOR_M, Buildings, Facade
from .._scene.scene import Frame
from .._scene.shapes import Outlines
from .._scene.style import BUILDING_COLOURS, SURFACE_COLOURS, Surface
from .canvas import rgb
from .raster import Raster
from .street_camera import EYE_M, FARTHEST_MARKING_M, HAZE, NEAR_M, Camera, haze
from .street_walls import Walls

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
