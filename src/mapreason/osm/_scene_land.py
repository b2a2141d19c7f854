"""Land cover, water and trees, in metres."""

from collections import defaultdict

import numpy as np
import shapely
from scipy.spatial import Delaunay, KDTree

from ._scene_features import Feature, Features, geometries, number
from ._scene_roads import Layers
from ._scene_shapes import noise
from ._scene_style import Surface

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
_WOOD_SPACING_M, _ROW_SPACING_M, _COAST_SPACING_M = 9.0, 8.0, 4.0
_WOOD_DEPTH_M, _SEA_REACH_M = 130, 600


def _cover(area: Feature) -> Surface | None:
    if "area:highway" in area.tags or ("highway" in area.tags and area.tags.get("area") == "yes"):
        kind = area.tags.get("area:highway") or area.tags["highway"]
        return Surface.PLAZA if kind in ("pedestrian", "footway", "platform", "traffic_island") else Surface.PARKING
    surface = next((_COVER[tag] for tag in sorted(area.tags.items()) if tag in _COVER), None)
    # A small lawn may lie within a square, while a park holds squares and ponds of its own.
    return Surface.LAWN if area.tags.get("landuse") == "grass" and area.geometry.area < _SMALL_LAWN_M2 else surface


def _sea(coastlines: np.ndarray) -> np.ndarray:
    """Triangles that cover the water on the right of each coastline, which is where OpenStreetMap keeps it.

    An extract cuts the coast into loose pieces that enclose nothing. So the plane is cut into triangles between points
    of the coast, and a triangle is sea if it lies on the wet side at each corner that can tell.
    """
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
        layers[Surface.WATER].append(_sea(geometries(coastlines)))


def _wood_trees(wood: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Places and keys of trees on a jittered grid, which follows the wood's longest edge and not the compass."""
    outline = shapely.get_coordinates(max(shapely.get_parts(wood.geometry), key=lambda part: part.area).exterior)
    steps = np.diff(outline, axis=0)
    longest = np.linalg.norm(steps, axis=1).argmax()
    along = steps[longest] / np.linalg.norm(steps[longest])
    axes = np.array([along, along[::-1] * (-1, 1)])
    origin = outline[longest] + steps[longest] / 2
    extent = (shapely.get_coordinates(wood.geometry) - origin) @ axes.T / _WOOD_SPACING_M
    low, high = np.floor(extent.min(axis=0)).astype(int), np.ceil(extent.max(axis=0)).astype(int)
    shapely.prepare(wood.geometry)
    found = []
    for row in range(low[1], high[1] + 1):
        column = np.arange(low[0], high[0] + 1)
        keys = wood.id % 2**40 * 7919 + row * 100_003 + column
        places = (
            origin + np.stack([column + 0.8 * noise(keys, 1), row + 0.8 * noise(keys, 2)], 1) @ axes * _WOOD_SPACING_M
        )
        inside = shapely.contains_xy(wood.geometry, places)
        found.append((places[inside], keys[inside]))
    return np.concatenate([places for places, _ in found]), np.concatenate([keys for _, keys in found])


def plant_trees(features: Features, obstacles: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The places, keys and kinds (needle-leaved or not) of mapped trees, and of trees that fill rows and woods.

    Those that we place ourselves keep off `obstacles`, and woods are filled only within sight of a road or path.
    """
    planted = [(np.empty((0, 2)), np.empty(0, int), np.empty(0, bool))]

    def plant(places: np.ndarray, keys: np.ndarray, tags: dict[str, str]) -> None:
        share = {"needleleaved": 1, "mixed": 0.5}.get(tags.get("leaf_type", ""), 0)
        planted.append((places, keys, noise(keys, 3) < share))

    mapped = [point for point in features.points if point.tags.get("natural") == "tree"]
    mapped_places = shapely.STRtree(geometries(mapped))
    ways = geometries([line for line in features.lines if "highway" in line.tags])
    wayside = KDTree(shapely.get_coordinates(shapely.segmentize(ways, 30)))
    for feature in (*features.lines, *features.areas):
        if feature.tags.get("natural") == "tree_row" and feature.geometry.geom_type == "LineString":
            shares = np.linspace(0, 1, round(feature.geometry.length / _ROW_SPACING_M) + 1)
            places = shapely.get_coordinates(shapely.line_interpolate_point(feature.geometry, shares, normalized=True))
            plant(places, feature.id % 2**40 * 7919 + np.arange(len(places)), feature.tags)
        elif feature.geometry.area and (
            feature.tags.get("natural") == "wood" or feature.tags.get("landuse") == "forest"
        ):
            places, keys = _wood_trees(feature)
            seen = np.isfinite(wayside.query(places, distance_upper_bound=_WOOD_DEPTH_M)[0])
            plant(places[seen], keys[seen], feature.tags)
    places, keys, needles = (np.concatenate(column) for column in zip(*planted, strict=True))
    points = shapely.points(places)
    free = np.ones(len(places), bool)
    free[mapped_places.query(points, predicate="dwithin", distance=4)[0]] = False
    free[shapely.STRtree(points).query(np.concatenate(obstacles), predicate="intersects")[1]] = False
    return (
        np.concatenate([shapely.get_coordinates(geometries(mapped)), places[free]]),
        np.concatenate([np.array([tree.id for tree in mapped], int), keys[free]]),
        np.concatenate(
            [np.array([tree.tags.get("leaf_type") == "needleleaved" for tree in mapped], bool), needles[free]]
        ),
    )
