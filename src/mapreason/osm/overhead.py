"""Drawing a scene from above, and the cars and shadows that both of its pictures have."""

import numpy as np
import shapely
from PIL import Image

from .camera import EYE_M, HAZE, Camera, haze
from .canvas import Marks, polygons_path, rgb, rings_path
from .raster import Raster
from .scene import Cars, CuedScene, Frame, Scene
from .shapes import Outlines, groups
from .surfaces import BARE_GROUND, BUILDING_COLOURS, LEAF_COLOURS, SURFACE_COLOURS, Surface

# Parked cars and cast shadows, which differ between the two pictures and so tell a solver nothing.

SHADOW = (0.02, 0.04, 0.12, 0.3)
_LONGEST_SHADOW_M = 50
_SHADOW_TURN = np.linspace(0, 2 * np.pi, 17)
_CIRCLE = np.column_stack([np.cos(_SHADOW_TURN), np.sin(_SHADOW_TURN)])
_GLASS, _TYRE = rgb("#2f3c49"), rgb("#1f2022")
CAR_HALF_LENGTH_M, CAR_HEIGHT_M = 2.15, 1.45


def shadows(scene: Scene, frame: Frame, region: shapely.Polygon, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shadows that reach `region`, as closed anticlockwise rings in `frame`: their points, and each one's ring.

    `step` is where the shadow of a point one metre up falls. Shadows lie on the ground alone.
    """
    around = region.buffer(_LONGEST_SHADOW_M, join_style="mitre")
    outlines, trees = scene.buildings.shapes.near(around), scene.trees_in(around)
    points, tallest = frame.local(outlines.points), _LONGEST_SHADOW_M / np.hypot(*step)
    along = np.diff(points, axis=0)
    edge = np.flatnonzero(
        (np.diff(outlines.ring) == 0)
        & (along[:, 1] * step[0] > along[:, 0] * step[1])
        & ~np.isin(outlines.owner[:-1], scene.buildings_over(frame))
    )
    start, end = points[edge], points[edge + 1]
    cast = np.minimum(scene.buildings.height[outlines.owner[edge], None], tallest) * step
    strips = np.stack([start, start + cast, end + cast, end, start], axis=1)
    centres = frame.local(trees.points) + 0.66 * trees.height[:, None] * step
    discs = centres[:, None] + _CIRCLE * trees.radius[:, None, None]
    corners = np.repeat([strips.shape[1], discs.shape[1]], [len(strips), len(discs)])
    return np.concatenate([strips.reshape(-1, 2), discs.reshape(-1, 2)]), np.repeat(np.arange(len(corners)), corners)


def _outline(back: float, front: float, half_width: float, height: float) -> np.ndarray:
    """A level rectangle in a car's own metres, anticlockwise: x forward, y to the left and z up."""
    return np.column_stack([(back, front, front, back), np.array([-1, -1, 1, 1]) * half_width, [height] * 4])


def _block(base: np.ndarray, top: np.ndarray) -> list[np.ndarray]:
    """Its four sides and its top, each anticlockwise from outside."""
    return [*(np.array([base[at - 1], base[at], top[at], top[at - 1]]) for at in range(4)), top]


_BODY, _WINDOWS, _ROOF = (
    _outline(-2.1, 2.05, 0.86, 0.9),
    _outline(-1.75, 1.05, 0.82, 0.9),
    _outline(-1.25, 0.35, 0.68, 1.45),
)
_WHEELS = [
    face
    for axle in (-1.35, 1.35)
    for face in _block(_outline(axle - 0.24, axle + 0.24, 0.85, 0), _outline(axle - 0.36, axle + 0.36, 0.85, 0.3))[:4]
]
_FACES = np.array(
    [*_WHEELS, *_block(_outline(-CAR_HALF_LENGTH_M, CAR_HALF_LENGTH_M, 0.88, 0.28), _BODY), *_block(_WINDOWS, _ROOF)]
)
# For each face, in painting order: the share of the car's own colour, and what is added to that.
_PAINT = np.array([*[0] * 8, 0.66, 0.8, 0.66, 0.8, 1, *[0] * 4, 1])[:, None]
_FITTINGS = np.array([*[_TYRE] * 8, *[(0, 0, 0)] * 5, *[_GLASS] * 4, (0, 0, 0)])


def in_frame(cars: Cars, frame: Frame) -> Cars:
    return Cars(frame.local(cars.points), cars.forward @ frame.axes, cars.colour)


def _placed(corners: np.ndarray, point: np.ndarray, forward: np.ndarray) -> np.ndarray:
    return point + corners[..., :1] * forward + corners[..., 1:2] * forward[..., ::-1] * (-1, 1)


def draw_cars(canvas: Raster, cars: Cars, scale: float) -> None:
    """Draw `cars` from above, at `scale` pixels a metre. They are in the map's frame."""
    body, windows, roof = (
        _placed(part, cars.points[:, None], cars.forward[:, None]) * scale for part in (_BODY, _WINDOWS, _ROOF)
    )
    canvas.fill(polygons_path(body + (body - cars.points[:, None] * scale) * 0.1), (0, 0, 0, 0.35))
    for colour in np.unique(cars.colour, axis=0):
        alike = (cars.colour == colour).all(axis=1)
        for part, paint in ((body, colour), (windows, _GLASS), (roof, colour)):
            canvas.fill(polygons_path(part[alike]), paint)


def paint_car(canvas: Raster, camera: Camera, cars: Cars, car: int) -> None:
    """Paint one of `cars`, which are in the camera's frame and wholly ahead of it."""
    ground = _placed(_FACES, cars.points[car], cars.forward[car])
    pixels = np.stack([ground[..., 0], _FACES[..., 2] - EYE_M], axis=-1) * (camera.focal / ground[..., 1:])
    one, other = pixels[:, 2] - pixels[:, 0], pixels[:, 3] - pixels[:, 1]
    air = haze(np.hypot(*cars.points[car]))
    colours = (cars.colour[car] * _PAINT + _FITTINGS) * (1 - air) + HAZE * air
    for face in np.flatnonzero(one[:, 0] * other[:, 1] > one[:, 1] * other[:, 0]):  # The others face away.
        canvas.fill(polygons_path(pixels[face : face + 1]), colours[face])


# The scene from above, north up.

_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_TURN = np.linspace(0, 2 * np.pi, 36, endpoint=False)
_CROWN = np.column_stack([np.cos(_TURN), np.sin(_TURN)]) * (0.88 + 0.14 * np.abs(np.cos(4.5 * _TURN)))[:, None]
_SHADES = np.array([1, 0.75, 0.75, 0.5])[:, None]
_MARGIN_M = 6  # A tree just outside the picture reaches into it.


def draw_overhead(scene: CuedScene, lat: float, lng: float, *, size: int, width_m: float) -> Image.Image:
    """A square map, `size` pixels and `width_m` true metres wide, centred on a point, with true north up."""
    frame, scale = scene.frame(lat, lng), size / width_m
    region = frame.region(_SQUARE * (width_m / 2 + _MARGIN_M))
    canvas = Raster(size, BARE_GROUND)
    ground = scene.ground_in(region)
    pixels = frame.local(ground.points) * scale
    for surface, part in groups(ground.owner):
        path, colour = rings_path(pixels[part], ground.ring[part]), SURFACE_COLOURS[Surface(surface)]
        canvas.fill(path, colour)
        if surface == Surface.MARKING:  # At its true width, paint is too thin to see.
            canvas.stroke(path, (*colour, 0.6), 0.1 * scale)
    if cars := scene.cars_in(region):
        draw_cars(canvas, in_frame(cars, frame), scale)
    if (step := scene.shadow_step(frame)) is not None:
        points, ring = shadows(scene, frame, region, step)
        canvas.fill(rings_path(points * scale, ring), SHADOW)
    _draw_buildings(canvas, scene, frame, scene.buildings.shapes.near(region), scale)
    trees = scene.trees_in(region)
    centres, radii = frame.local(trees.points) * scale, trees.radius * scale
    # Crowns let the street show through, and are lit from straight above: there is no sun to steer by.
    for colour, share, opacity in zip(LEAF_COLOURS, (1, 0.8, 0.45), (0.75, 0.8, 0.7), strict=True):
        canvas.fill(polygons_path(centres[:, None] + _CROWN * radii[:, None, None] * share), (*colour, opacity))
    return canvas.image()


def _draw_buildings(canvas: Raster, scene: CuedScene, frame: Frame, outlines: Outlines, scale: float) -> None:
    buildings = scene.buildings
    pixels = frame.local(outlines.points) * scale
    ridges = frame.local(outlines.points + buildings.roof_inset[outlines.vertex]) * scale
    everything = rings_path(pixels, outlines.ring)
    for width_m in (2.4, 1.2):
        canvas.stroke(everything, (0, 0, 0, 0.09), width_m * scale)
    owners, row = np.unique(outlines.owner, return_inverse=True)
    order = np.argsort(buildings.height[owners], kind="stable")
    # From the lowest building up, each has four layers: its roof, the hips and the ridge of that, and its outline.
    layer, pitched = 4 * np.argsort(order)[row], buildings.roof_rise[outlines.owner] > 0
    colours = np.ones((len(owners), 4, 4))
    colours[..., :3] = BUILDING_COLOURS[buildings.colour[owners[order]], None] * _SHADES
    # The street view leaves out a building that stands over the junction, so the map shows what is beneath it.
    colours[np.isin(owners[order], scene.buildings_over(frame)), 0, 3] = 0.3
    hips = polygons_path(np.stack([pixels[pitched], ridges[pitched]], axis=1))
    marks = [
        Marks(everything, layer),
        Marks(hips, np.repeat(layer[pitched], 2) + 1, 0.2 * scale),
        Marks(rings_path(ridges[pitched], outlines.ring[pitched]), layer[pitched] + 2, 0.2 * scale),
        Marks(everything, layer + 3, 0.3 * scale),
    ]
    canvas.draw_layers(marks, colours.reshape(-1, 4))
