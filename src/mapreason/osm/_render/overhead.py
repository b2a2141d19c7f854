"""The scene from above, north up."""

import numpy as np
from PIL import Image

from .._scene.cued import CuedScene
from .._scene.scene import Frame
from .._scene.shapes import Outlines, groups
from .._scene.style import BARE_GROUND, BUILDING_COLOURS, LEAF_COLOURS, SURFACE_COLOURS, Surface
from .canvas import Marks, polygons_path, rings_path
from .nuisances import SHADOW, draw_cars, in_frame, shadows
from .raster import Raster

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
