"""The ground of a scene, in metres: roads, paths, railways, land cover and water."""

from collections import defaultdict
from enum import IntEnum
from typing import Any

import numpy as np
import shapely
from scipy.spatial import Delaunay, KDTree

from .canvas import rgb
from .extract import Feature, Features, geometries, number
from .shapes import Lines, runs

# What the ground is made of, and the colours that the map and the street view share.


class Surface(IntEnum):
    """Kinds of ground, each painted over those before it."""

    YARD = 0
    FIELD = 1
    GRASS = 2
    WOOD = 3
    WATER = 4
    SAND = 5
    PITCH = 6
    PARKING = 7
    PLAZA = 8
    LAWN = 9
    BALLAST = 10
    PATH = 11
    PAVEMENT = 12
    KERB = 13
    ROAD = 14
    RAIL = 15
    MARKING = 16


BARE_GROUND = rgb("#c8c5b3")
SURFACE_COLOURS = {
    Surface.YARD: rgb("#b4be93"),
    Surface.FIELD: rgb("#cbc78d"),
    Surface.GRASS: rgb("#8fb56b"),
    Surface.WOOD: rgb("#6c975a"),
    Surface.WATER: rgb("#5e9cc4"),
    Surface.SAND: rgb("#e0d0a2"),
    Surface.PITCH: rgb("#6fae7c"),
    Surface.PARKING: rgb("#93959a"),
    Surface.PLAZA: rgb("#d3c8b8"),
    Surface.LAWN: rgb("#8fb56b"),
    Surface.BALLAST: rgb("#998f84"),
    Surface.PATH: rgb("#d6d2c9"),
    Surface.PAVEMENT: rgb("#d6d2c9"),
    Surface.KERB: rgb("#a5a39e"),
    Surface.ROAD: rgb("#63676e"),
    Surface.RAIL: rgb("#3d3b3c"),
    Surface.MARKING: rgb("#f0efe8"),
}

# A building's walls, and its roof on the map: brick, ochre, cream, slate, sage, rose, chalk, brown.
BUILDING_COLOURS = np.array(
    [rgb(code) for code in ("#bd7059", "#e2b96c", "#ecdcb8", "#93a7bd", "#a4b8a2", "#dba69a", "#e9e7e2", "#a08670")]
)
CAR_COLOURS = np.array(
    [rgb(code) for code in ("#f2f2f0", "#b9bdc2", "#2b2d31", "#b3261e", "#24508f", "#7d838b", "#2f6b4f", "#d8a520")]
)
# Foliage in shade, in half light and in full light.
LEAF_COLOURS = np.array([rgb(code) for code in ("#35602f", "#4b7d3b", "#6b9c4b")])


# Where drawn roads meet: the space that markings leave clear, and the rounded corners of the kerbs. In metres.

_CURVE = np.linspace(0, 1, 7)[:, None]
_LOOK_AHEAD_M = 8


class Arms:
    """Each way of leaving each point where three or more meet, one a row, anticlockwise about each point."""

    def __init__(self, lines: Lines) -> None:
        points, line = lines.points, lines.line
        forward = np.flatnonzero(line[:-1] == line[1:])
        vertex, sign = np.concatenate([forward, forward + 1]), np.repeat([1, -1], len(forward))
        place = np.unique(points @ (1, 1j), return_inverse=True)[1][vertex]
        meets = np.bincount(place)[place] > 2
        vertex, sign, place = vertex[meets], sign[meets], place[meets]
        step = lines.at(line[vertex], lines.along[vertex] + sign * _LOOK_AHEAD_M) - points[vertex]
        order = np.lexsort((np.arctan2(step[:, 1], step[:, 0]), place))
        self._place, self._line, self._centre = place[order], line[vertex][order], points[vertex][order]
        self._direction = step[order] / np.maximum(np.linalg.norm(step[order], axis=1, keepdims=True), 1e-9)

    def junctions(self, widths: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each arm where three or more of the `counted` lines meet: the point, and half the arm's width."""
        chosen = counted[self._line]
        chosen &= np.bincount(self._place, weights=chosen)[self._place] > 2
        return self._centre[chosen], widths[self._line[chosen]] / 2

    def leaving(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each arm: its line, the point that it leaves, and the unit vector along which it does."""
        return self._line, self._centre, self._direction

    def corners(self, widths: np.ndarray, margin: float, chosen: np.ndarray) -> np.ndarray:
        """Polygons that round off the corner between neighbouring arms, both `chosen`, `margin` outside the kerb."""
        right = np.arange(len(self._place))
        is_last = np.diff(self._place, append=-1) != 0
        left = np.where(is_last, np.searchsorted(self._place, self._place), right + 1)
        a, b = self._direction[right], self._direction[left]
        sine, cosine = a[:, :1] * b[:, 1:] - a[:, 1:] * b[:, :1], (a * b).sum(axis=1, keepdims=True)
        # The edges of arms that are nearly in line, or nearly side by side, meet far from the junction.
        square = (sine[:, 0] > 0.6) & chosen[self._line[right]] & chosen[self._line[left]]
        a, b, sine, cosine, centre = a[square], b[square], sine[square], cosine[square], self._centre[square]
        half_a, half_b = (widths[self._line[arm[square]], None] / 2 for arm in (right, left))
        corner = centre + (a * (half_b + margin) + b * (half_a + margin)) / sine
        radius = np.maximum(np.minimum(np.minimum(half_a, half_b) * 1.2, 4.5) - margin, 0.3)
        run = radius * np.minimum((1 + cosine) / sine, 1.3)
        curve = corner[:, None] + (a * run)[:, None] * (1 - _CURVE) ** 2 + (b * run)[:, None] * _CURVE**2
        return np.concatenate([centre[:, None], curve], axis=1)


# Roads, paths and railways as surfaces, in metres: widths, pavements, lane markings and crossings.

Layers = defaultdict[Surface, list[np.ndarray]]  # Batches of shapes, in either form that `Shapes` takes.

# The width of a two-way road that states neither its width nor its lanes.
_ROAD_WIDTHS = {
    **{"motorway": 14.0, "trunk": 13.0, "primary": 12.0, "secondary": 10.0, "tertiary": 8.0, "busway": 6.5},
    **{"residential": 6.5, "unclassified": 6.5, "road": 6.5, "living_street": 5.0, "service": 4.0},
}
_PATH_WIDTHS = {
    **{"pedestrian": 6.0, "track": 3.0, "cycleway": 2.2, "footway": 2.0},
    **{"steps": 2.0, "path": 1.5, "bridleway": 1.5},
}
_RAILWAYS = ("rail", "light_rail", "narrow_gauge", "tram")
_LANE_M, _PAVEMENT_M, _KERB_M = 3.2, 2.4, 0.22
_DASH_M, _DASH_EVERY_M = 2.5, 6.0


def _road_class(tags: dict[str, str]) -> str:
    return tags.get("highway", "").removesuffix("_link")


def is_road(tags: dict[str, str]) -> bool:
    return _road_class(tags) in _ROAD_WIDTHS


def _one_way(tags: dict[str, str]) -> bool:
    implied = _road_class(tags) == "motorway" or tags.get("junction") == "roundabout"
    return tags.get("oneway", "yes" if implied else "no") in ("yes", "true", "1", "-1")


def road_width(tags: dict[str, str]) -> float:
    """Metres from kerb to kerb: the stated width, else by lanes, else by class."""
    if width := number(tags, "width"):
        return min(max(width, 2.5), 30)
    if lanes := number(tags, "lanes"):
        return min(max(lanes, 1), 8) * _LANE_M + 0.8
    usual = _ROAD_WIDTHS[_road_class(tags)]
    return max(usual * 0.62, 3.5) if _one_way(tags) or tags["highway"].endswith("_link") else usual


def _marked_lanes(tags: dict[str, str], width: float) -> int:
    if tags.get("lane_markings") == "no" or _road_class(tags) in ("service", "living_street"):
        return 1
    usual = width // _LANE_M if _one_way(tags) else 2 * max(width // (2 * _LANE_M), 1)
    return int(max(min(number(tags, "lanes") or usual, width // 2.5), 1))


def _has_pavement(tags: dict[str, str]) -> bool:
    return _road_class(tags) not in ("motorway", "service") and tags.get("sidewalk") not in ("no", "none")


def has_parking(tags: dict[str, str]) -> bool:
    """Whether cars could stand along a road. Where they may is seldom mapped."""
    return _has_pavement(tags) and road_width(tags) >= 6 and tags.get("junction") != "roundabout"


def _widen(lines: np.ndarray, widths: Any, cap: Any = "round") -> np.ndarray:
    return shapely.buffer(lines, np.asarray(widths) / 2, quad_segs=4, cap_style=cap)


def _stripes(
    lines: Lines, line: np.ndarray, along: np.ndarray, left: np.ndarray, size: tuple[float, float]
) -> np.ndarray:
    """Rectangles of a length and width, centred `along` metres from the start of each `line` and `left` of it."""
    forward = lines.at(line, along + 1) - lines.at(line, along - 1)
    forward /= np.maximum(np.linalg.norm(forward, axis=1, keepdims=True), 1e-9)
    side = forward[:, ::-1] * (-1, 1)
    centre = lines.at(line, along) + side * left[:, None]
    offsets = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * size / 2
    return np.stack([centre + forward * ahead + side * aside for ahead, aside in offsets], axis=1)


def _crossings(points: list[Feature], roads: np.ndarray, lines: Lines, widths: np.ndarray) -> np.ndarray:
    """The stripes of each marked crossing, across the road that it lies on."""
    marked = [
        point
        for point in points
        if point.tags.get("highway") == "crossing"
        and point.tags.get("crossing") not in ("no", "unmarked", "informal")
        and point.tags.get("crossing:markings") != "no"
    ]
    places = geometries(marked)
    place, road = shapely.STRtree(roads).query(places, predicate="dwithin", distance=0.05)
    by_road = np.lexsort((road, place))
    first = by_road[np.unique(place[by_road], return_index=True)[1]]
    place, road = place[first], road[first]
    counts = widths[road].astype(int)
    along = np.repeat(shapely.line_locate_point(roads[road], places[place]), counts)
    left = runs(np.zeros_like(counts), counts) - np.repeat(counts - 1, counts) / 2
    return _stripes(lines, np.repeat(road, counts), along, left, (2.8, 0.5))


def _dashes(lines: Lines, widths: np.ndarray, lanes: np.ndarray, crossings: np.ndarray, arms: Arms) -> np.ndarray:
    """The broken lines between lanes, which stop short of junctions and crossings."""
    road = np.repeat(np.arange(len(lanes)), lanes - 1)
    left = (runs(np.ones_like(lanes), lanes - 1) / lanes[road] - 0.5) * widths[road]
    counts = np.round(lines.lengths[road] / _DASH_EVERY_M).astype(int)
    along = (runs(np.zeros_like(counts), counts) + 0.5) * np.repeat(lines.lengths[road] / np.maximum(counts, 1), counts)
    dashes = _stripes(lines, np.repeat(road, counts), along, np.repeat(left, counts), (_DASH_M, 0.16))
    centres, radii = arms.junctions(widths, widths > _ROAD_WIDTHS["service"])
    clear = KDTree(dashes.mean(axis=1)).query_ball_point(
        np.concatenate([centres, crossings.mean(axis=1)]), np.append(radii + 1.9, np.full(len(crossings), 3.1))
    )
    return np.delete(dashes, [dash for found in clear for dash in found], axis=0)


def add_roads(features: Features, layers: Layers) -> None:
    """Add to `layers` every road with its kerbs, pavements and markings."""
    roads = [line for line in features.lines if is_road(line.tags)]
    if not roads:
        return
    centrelines, widths = geometries(roads), np.array([road_width(road.tags) for road in roads])
    paved, everywhere = np.array([_has_pavement(road.tags) for road in roads]), np.ones(len(roads), bool)
    lanes = np.array([_marked_lanes(road.tags, width) for road, width in zip(roads, widths, strict=True)])
    lines = Lines(centrelines)
    arms, crossings = Arms(lines), _crossings(features.points, centrelines, lines, widths)
    bands = ((Surface.PAVEMENT, _PAVEMENT_M, paved), (Surface.KERB, _KERB_M, everywhere), (Surface.ROAD, 0, everywhere))
    for surface, margin, chosen in bands:
        layers[surface] += [
            _widen(centrelines[chosen], widths[chosen] + 2 * margin),
            arms.corners(widths, margin, chosen),
        ]
    layers[Surface.MARKING] += [crossings, _dashes(lines, widths, lanes, crossings, arms)]


def add_paths_and_railways(features: Features, layers: Layers) -> None:
    """Add to `layers` footpaths, cycleways, pedestrian streets and pairs of rails."""
    paths = [line for line in features.lines if line.tags.get("highway") in _PATH_WIDTHS]
    widths = [min(number(path.tags, "width") or _PATH_WIDTHS[path.tags["highway"]], 15) for path in paths]
    layers[Surface.PATH].append(_widen(geometries(paths), widths))
    railways = [line for line in features.lines if line.tags.get("railway") in _RAILWAYS]
    on_ballast = [line for line in railways if line.tags["railway"] != "tram"]
    layers[Surface.BALLAST].append(_widen(geometries(on_ballast), 4.2))
    layers[Surface.RAIL] += [
        _widen(shapely.offset_curve(geometries(railways), side), 0.12, "flat") for side in (-0.65, 0.65)
    ]


# Land cover and water, in metres.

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


def sea_polygons(coastlines: np.ndarray, roads: np.ndarray) -> np.ndarray:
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
        layers[Surface.WATER].append(sea_polygons(geometries(coastlines), geometries(roads)))
