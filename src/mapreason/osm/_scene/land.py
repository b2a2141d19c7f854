"""Land cover and water, in metres."""

from collections import defaultdict

import numpy as np
import shapely
from scipy.spatial import Delaunay

from .features import Feature, Features, geometries, number
from .roads import Layers
from .style import Surface

_COVER_TAGS = {
    Surface.WATER: {"natural": "water", "waterway": "riverbank dock", "landuse": "reservoir basin"}
    | {"leisure": "swimming_pool", "amenity": "fountain"},
    Surface.PITCH: {"leisure": "pitch"},
    Surface.SAND: {"natural": "sand beach shingle", "leisure": "playground"},
    Surface.PARKING: {"amenity": "parking"},
    Surface.PLAZA: {"man_made": "pier bridge breakwater", "place": "square", "railway": "platform"},
    Surface.LAWN: {"landuse": "flowerbed"},
    Surface.WOOD: {"natural": "wood", "landuse": "forest"},
    Surface.GRASS: {"landuse": "grass meadow village_green recreation_ground cemetery allotments orchard"}
    | {"leisure": "park garden golf_course dog_park common", "natural": "grassland heath scrub wetland"},
    Surface.FIELD: {"landuse": "farmland vineyard"},
    Surface.YARD: {"landuse": "residential farmyard"},
}
_COVER = {
    (key, value): surface
    for surface, tags in _COVER_TAGS.items()
    for key, values in tags.items()
    for value in values.split()
}
_WATERWAY_WIDTHS = {"river": 12.0, "canal": 8.0, "stream": 2.0}
_SMALL_LAWN_M2 = 1500
_COAST_SPACING_M, _SEA_REACH_M = 4.0, 600
# No picture or sheet sees this far from a road; and so much coast beyond that is worth cutting off.
_SIGHT_M, _SPARE_COAST_M = 3000, 20_000


def _cover(area: Feature) -> Surface | None:
    if "area:highway" in area.tags or ("highway" in area.tags and area.tags.get("area") == "yes"):
        kind = area.tags.get("area:highway") or area.tags["highway"]
        return Surface.PLAZA if kind in ("pedestrian", "footway", "platform", "traffic_island") else Surface.PARKING
    surface = next((_COVER[tag] for tag in sorted(area.tags.items()) if tag in _COVER), None)
    # A small lawn may lie within a square, while a park holds squares and ponds of its own.
    return Surface.LAWN if area.tags.get("landuse") == "grass" and area.geometry.area < _SMALL_LAWN_M2 else surface


def _sea(coastlines: np.ndarray, roads: np.ndarray) -> np.ndarray:
    """Triangles that cover the water on the right of each coastline, which is where OpenStreetMap keeps it.

    An extract cuts the coast into loose pieces that enclose nothing. So the plane is cut into triangles between points
    of the coast, and a triangle is sea if it lies on the wet side at each corner that can tell.
    """
    if len(roads):
        in_sight = shapely.total_bounds(roads) + np.array([-1, -1, 1, 1]) * _SIGHT_M
        near = shapely.get_parts(shapely.clip_by_rect(coastlines, *in_sight))
        if shapely.length(coastlines).sum() - shapely.length(near).sum() > _SPARE_COAST_M:
            coastlines = near[shapely.length(near) > 0]
    if not len(coastlines):
        return np.empty((0, 3, 2))
    pieces = shapely.segmentize(shapely.remove_repeated_points(coastlines), _COAST_SPACING_M)
    coast, line = shapely.get_coordinates(pieces, return_index=True)
    horizon = shapely.multipoints(coast).convex_hull.buffer(_SEA_REACH_M).segmentize(200)
    points = np.concatenate([coast, shapely.get_coordinates(horizon)])
    corners = Delaunay(points).simplices
    can_tell = np.zeros(len(points), bool)
    can_tell[1 : len(coast) - 1] = line[:-2] == line[2:]
    plane = points @ (1, 1j)
    # Each is an angle anticlockwise from the way that the coast came; the wet side lies before the way that it goes.
    came = np.angle(np.roll(plane, 1) - plane)[corners]
    goes = (np.angle(np.roll(plane, -1) - plane)[corners] - came) % (2 * np.pi)
    inside = (np.angle(plane[corners].mean(axis=1, keepdims=True) - plane[corners]) - came) % (2 * np.pi)
    wet = ((inside < goes) | ~can_tell[corners]).all(axis=1) & can_tell[corners].any(axis=1)
    return points[corners[wet]]


def add_land(features: Features, layers: Layers) -> None:
    """Add to `layers` grass, woods, squares, car parks, rivers, lakes and the sea."""
    covers = defaultdict(list)
    for area in features.areas:
        if "building" not in area.tags and (surface := _cover(area)) is not None:
            covers[surface].append(area.geometry)
    for line in features.lines:
        if usual := _WATERWAY_WIDTHS.get(line.tags.get("waterway", "")):
            covers[Surface.WATER].append(line.geometry.buffer(min(number(line.tags, "width") or usual, 60) / 2, 3))
    for surface, shapes in covers.items():
        layers[surface].append(np.array(shapes, dtype=object))
    if coastlines := [line for line in features.lines if line.tags.get("natural") == "coastline"]:
        roads = [line for line in features.lines if "highway" in line.tags]
        layers[Surface.WATER].append(_sea(geometries(coastlines), geometries(roads)))
