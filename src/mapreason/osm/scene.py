"""A scene: an extract's ground with the buildings, trees and cars on it, on one plane in metres."""

import copy
from collections import defaultdict
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj
import shapely
from scipy.spatial import KDTree

from .._io.errors import InputError
from .extract import Feature, Features, geometries, is_underground, number, read_features, snapshot
from .settings import Look, Seen
from .shapes import Lines, Outlines, Shapes, Trimming, noise, runs
from .surfaces import (
    BUILDING_COLOURS,
    CAR_COLOURS,
    Arms,
    Layers,
    Surface,
    add_land,
    add_paths_and_railways,
    add_roads,
    has_parking,
    is_road,
    road_width,
)

# Buildings: their footprints, heights, colours and roofs, in metres.

FLOOR_M = 3.2


class Facade(IntEnum):
    HOUSE = 0
    FLATS = 1
    OFFICE = 2
    HALL = 3
    SHED = 4
    CHURCH = 5


_TYPES = {
    Facade.HOUSE: "house detached semidetached_house bungalow cabin farm terrace",
    Facade.OFFICE: "office commercial retail supermarket hospital university",
    Facade.HALL: "industrial warehouse hangar parking stadium sports_hall barn manufacture",
    Facade.SHED: "shed garage garages hut kiosk service toilets container",
    Facade.CHURCH: "church cathedral chapel mosque synagogue temple",
}
_FACADES = {name: facade for facade, names in _TYPES.items() for name in names.split()}
_USUAL_HEIGHTS = {Facade.HALL: 8.0, Facade.SHED: 3.0, Facade.CHURCH: 16.0}
_SHED_M2, _HOUSE_M2 = 35, 260


def _stands_on_the_ground(tags: dict[str, str]) -> bool:
    """False for canopies, skybridges and cellars, which as solid blocks would wall in the street."""
    return not (
        tags.get("building", "no") in ("no", "roof", "canopy", "carport", "bridge", "ruins", "construction")
        or tags.get("bridge", "no") != "no"
        or (number(tags, "min_height") or 0) > 2
        or number(tags, "building:min_level")
        or (tags.get("layer", "").startswith("-") and not (number(tags, "height") or number(tags, "building:levels")))
    )


def _facade_and_height(tags: dict[str, str], area: float, luck: float) -> tuple[Facade, float]:
    """Height to the eaves: as stated, else by levels, else by type and footprint, varied by `luck`."""
    levels = number(tags, "building:levels")
    height = number(tags, "height") or (levels and levels * FLOOR_M + 0.6)
    facade = _FACADES.get(tags["building"])
    if facade is None:
        low = tags["building"] != "apartments" and (height or 0) < 9
        facade = Facade.SHED if low and area < _SHED_M2 else Facade.HOUSE if low and area < _HOUSE_M2 else Facade.FLATS
    floors = 1 + int(luck * 2) if facade == Facade.HOUSE else 3 + int(luck * 3)
    return facade, min(max(height or _USUAL_HEIGHTS.get(facade, floors * FLOOR_M + 0.6), 2.8), 830)


class Buildings:
    """One row a building in `keys`, `height`, `facade`, `colour`, `bay_m` (the spacing of windows) and `roof_rise`.

    `roof_inset` has one row for each corner in `shapes.points`: the step from it to the ridge of a hipped roof.
    """

    def __init__(self, areas: list[Feature]) -> None:
        standing = [area for area in areas if _stands_on_the_ground(area.tags)]
        self.keys = keys = np.array([building.id for building in standing], int)
        # Nodes along a straight wall would break up its rows of windows.
        footprints = shapely.simplify(geometries(standing), 0.1)
        area, perimeter = shapely.area(footprints), shapely.length(footprints)
        described = [_facade_and_height(b.tags, *row) for b, *row in zip(standing, area, noise(keys, 1), strict=True)]
        self.footprints = shapely.STRtree(footprints)
        self.shapes = Shapes([(footprints, np.arange(len(footprints)))])
        self.facade = np.array([facade for facade, _ in described], int)
        self.height = np.array([height for _, height in described], float)
        self.colour = (noise(keys, 2) * len(BUILDING_COLOURS)).astype(int)
        self.bay_m = 2.6 + noise(keys, 3)
        pitched = (
            (self.facade == Facade.HOUSE)
            & (shapely.get_num_coordinates(footprints) <= 13)
            & np.array([building.tags.get("roof:shape") != "flat" for building in standing], bool)
        )
        # Half the width of the rectangle with the same area and perimeter.
        run = pitched * (perimeter / 4 - np.sqrt(np.maximum(perimeter**2 / 16 - area, 0))) / 2
        outlines = self.shapes.everything()
        mitres, walls = _mitres(outlines.points, outlines.ring), np.diff(outlines.points, axis=0)
        # The slopes stop where the first of them narrows to a point, so that none crosses another.
        squared, narrowing = (walls**2).sum(axis=1), -(np.diff(mitres, axis=0) * walls).sum(axis=1)
        closing = (np.diff(outlines.ring) == 0) & (narrowing > 1e-6) & (squared > 1)
        np.minimum.at(run, outlines.owner[:-1][closing], squared[closing] / narrowing[closing])
        self.roof_rise = np.minimum(run * 0.8, 3.5)
        self.roof_inset = mitres * run[outlines.owner, None]


def _mitres(points: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """For each corner, the step that moves both of its walls inward by one metre."""
    first, last = np.diff(ring, prepend=-1) != 0, np.diff(ring, append=-1) != 0
    leaving = np.roll(points, -1, axis=0) - points
    leaving[last] = leaving[first]
    after = leaving[:, ::-1] * (-1, 1) / np.maximum(np.linalg.norm(leaving, axis=1, keepdims=True), 1e-9)
    before = np.roll(after, 1, axis=0)
    before[first] = before[last]
    return (before + after) / np.maximum(1 + (before * after).sum(axis=1, keepdims=True), 0.6)


# Mapped trees, and those that fill rows and woods, in metres. A wood is filled only where a picture looks.

_WOOD_SPACING_M, _ROW_SPACING_M = 9.0, 8.0
_WOOD_DEPTH_M = 130


class Trees:
    """One row a tree. Its looks come from its key, so that it is the same tree in every picture."""

    def __init__(self, points: np.ndarray, keys: np.ndarray, needles: np.ndarray) -> None:
        self.points, self.keys, self.needles = points, keys, needles

    @cached_property
    def height(self) -> np.ndarray:
        return 7.5 + 4 * noise(self.keys, 4) + 3 * self.needles

    @cached_property
    def radius(self) -> np.ndarray:
        return self.height * np.where(self.needles, 0.2, 0.27 + 0.06 * noise(self.keys, 5))

    @cached_property
    def variety(self) -> np.ndarray:
        return noise(self.keys, 6)

    def where(self, chosen: np.ndarray) -> "Trees":
        return Trees(self.points[chosen], self.keys[chosen], self.needles[chosen])


def _joined(groups: list[Trees]) -> Trees:
    none = (np.empty((0, 2)), np.empty(0, int), np.empty(0, bool))
    columns = zip(none, *((each.points, each.keys, each.needles) for each in groups), strict=True)
    return Trees(*map(np.concatenate, columns))


def _planted(feature: Feature, places: np.ndarray, numbers: np.ndarray) -> Trees:
    keys = _keys(feature, numbers)
    share = {"needleleaved": 1, "mixed": 0.5}.get(feature.tags.get("leaf_type", ""), 0)
    return Trees(places, keys, noise(keys, 3) < share)


def _keys(feature: Feature, numbers: np.ndarray) -> np.ndarray:
    return feature.id % 2**40 * 7919 + numbers


def _row(line: Feature) -> Trees:
    shares = np.linspace(0, 1, round(line.geometry.length / _ROW_SPACING_M) + 1)
    places = shapely.get_coordinates(shapely.line_interpolate_point(line.geometry, shares, normalized=True))
    return _planted(line, places, np.arange(len(places)))


class _Wood:
    """Trees on a jittered grid, which follows the wood's longest edge and not the compass."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Its origin and axes."""
        largest = max(shapely.get_parts(self._feature.geometry), key=lambda part: part.area)
        outline = shapely.get_coordinates(largest.exterior)
        steps = np.diff(outline, axis=0)
        longest = np.linalg.norm(steps, axis=1).argmax()
        along = steps[longest] / np.linalg.norm(steps[longest])
        return outline[longest] + steps[longest] / 2, np.array([along, along[::-1] * (-1, 1)])

    def within(self, region: shapely.Polygon) -> Trees:
        (origin, axes), wood = self._grid, self._feature.geometry
        shared = shapely.get_coordinates(region & shapely.box(*wood.bounds))
        if not len(shared):
            return _joined([])
        extent = (shared - origin) @ axes.T / _WOOD_SPACING_M
        low, high = np.floor(extent.min(axis=0)).astype(int), np.ceil(extent.max(axis=0)).astype(int)
        row, column = np.mgrid[low[1] : high[1] + 1, low[0] : high[0] + 1].reshape(2, -1)
        numbers = row * 100_003 + column
        keys = _keys(self._feature, numbers)
        cells = np.stack([column + 0.8 * noise(keys, 1), row + 0.8 * noise(keys, 2)], 1)
        places = origin + cells @ axes * _WOOD_SPACING_M
        shapely.prepare(wood)
        inside = shapely.contains_xy(region, places)
        inside[inside] = shapely.contains_xy(wood, places[inside])
        return _planted(self._feature, places[inside], numbers[inside])


class Planting:
    """The trees of a scene.

    Those that we place ourselves keep off `obstacles`, and woods are filled only within sight of a road or path.
    """

    def __init__(self, features: Features, obstacles: list[np.ndarray]) -> None:
        mapped = [point for point in features.points if point.tags.get("natural") == "tree"]
        self._mapped = shapely.STRtree(geometries(mapped))
        self._obstacles = shapely.STRtree(np.concatenate(obstacles))
        self._ways = geometries([line for line in features.lines if "highway" in line.tags])
        woods = [
            area
            for area in features.areas
            if area.geometry.area and (area.tags.get("natural") == "wood" or area.tags.get("landuse") == "forest")
        ]
        self._woods, self._wood_index = [_Wood(wood) for wood in woods], shapely.STRtree(geometries(woods))
        single = Trees(
            shapely.get_coordinates(geometries(mapped)),
            np.array([tree.id for tree in mapped], int),
            np.array([tree.tags.get("leaf_type") == "needleleaved" for tree in mapped], bool),
        )
        rows = _joined([_row(line) for line in features.lines if line.tags.get("natural") == "tree_row"])
        self._standing = _joined([single, self._unobstructed(rows)])

    @cached_property
    def _wayside(self) -> KDTree:
        return KDTree(shapely.get_coordinates(shapely.segmentize(self._ways, 30)))

    def within(self, region: shapely.Polygon) -> Trees:
        """The trees in `region`, in an order that does not depend on it."""
        west, _, east, _ = region.bounds
        shapely.prepare(region)
        near = self._standing.where((self._standing.points[:, 0] > west) & (self._standing.points[:, 0] < east))
        standing = near.where(shapely.contains_xy(region, near.points))
        filled = _joined([self._woods[wood].within(region) for wood in sorted(self._wood_index.query(region))])
        if not len(filled.points):
            return standing
        seen = np.isfinite(self._wayside.query(filled.points, distance_upper_bound=_WOOD_DEPTH_M)[0])
        return _joined([standing, self._unobstructed(filled.where(seen))])

    def _unobstructed(self, trees: Trees) -> Trees:
        points, free = shapely.points(trees.points), np.ones(len(trees.points), bool)
        free[self._mapped.query(points, predicate="dwithin", distance=4)[0]] = False
        tree, obstacle = self._obstacles.query(points)
        shapes = self._obstacles.geometries[obstacle]
        shapely.prepare(shapes)
        free[tree[shapely.intersects_xy(shapes, trees.points[tree])]] = False
        return trees.where(free)


# Places to park along the kerbs, and the cars that stand in them in one picture. In metres.

_EVERY_M, _FROM_KERB_M, _CLEAR_OF_JUNCTION_M = 6.0, 1.05, 6.0


class Cars(NamedTuple):
    """One row a car: its centre, the unit vector along it, and its colour."""

    points: np.ndarray
    forward: np.ndarray
    colour: np.ndarray


class Kerbside:
    """The places on both sides of each street that is wide enough, clear of its junctions."""

    def __init__(self, ways: list[Feature]) -> None:
        roads = [way for way in ways if is_road(way.tags)]
        self._points, self._forward, self._keys = np.empty((0, 2)), np.empty((0, 2)), np.empty(0, int)
        if not roads:
            return
        lines, widths = Lines(geometries(roads)), np.array([road_width(road.tags) for road in roads])
        counts = 2 * (lines.lengths // _EVERY_M).astype(int) * np.array([has_parking(road.tags) for road in roads])
        road, number = np.repeat(np.arange(len(roads)), counts), runs(np.zeros_like(counts), counts)
        along, side = (number // 2 + 0.5) * _EVERY_M, (number % 2 * 2 - 1)[:, None]
        forward = lines.at(road, along + 2) - lines.at(road, along - 2)
        forward /= np.maximum(np.linalg.norm(forward, axis=1, keepdims=True), 1e-9)
        points = lines.at(road, along) + forward[:, ::-1] * (-1, 1) * side * (widths[road, None] / 2 - _FROM_KERB_M)
        centres, radii = Arms(lines).junctions(widths, np.ones(len(roads), bool))
        near = KDTree(points).query_ball_point(centres, radii + _CLEAR_OF_JUNCTION_M)
        free = np.ones(len(points), bool)
        free[[place for found in near for place in found]] = False
        keys = np.array([each.id % 2**40 for each in roads])[road] * 7919 + number
        self._points, self._forward, self._keys = points[free], (forward * side)[free], keys[free]

    def parked(self, bounds: tuple[float, ...], share: float, salt: int) -> Cars:
        """The cars within (west, south, east, north) when `share` of the places are taken. `salt` decides which."""
        rows = np.flatnonzero(((self._points >= bounds[:2]) & (self._points <= bounds[2:])).all(axis=1))
        rows = rows[noise(self._keys[rows], salt) < share]
        colour = CAR_COLOURS[(noise(self._keys[rows], salt + 1) * len(CAR_COLOURS)).astype(int)]
        return Cars(self._points[rows], self._forward[rows], colour)


# Where roads leave junctions, in metres.

OPENING_M = 10


class Openings(NamedTuple):
    """One row for each road that leaves a junction: the point OPENING_M out, its unit vector there, and the road."""

    points: np.ndarray
    forward: np.ndarray
    keys: np.ndarray
    kind: np.ndarray
    width: np.ndarray


def _openings(ways: list[Feature]) -> Openings:
    roads = [way for way in ways if is_road(way.tags)]
    if not roads:
        return Openings(np.empty((0, 2)), np.empty((0, 2)), np.empty(0, int), np.empty(0, str), np.empty(0))
    road, junction, forward = Arms(Lines(geometries(roads))).leaving()
    keys, kinds = np.array([each.id for each in roads]), np.array([each.tags["highway"] for each in roads])
    widths = np.array([road_width(each.tags) for each in roads])
    return Openings(junction + forward * OPENING_M, forward, keys[road], kinds[road], widths[road])


# Everything in an extract that a picture shows, on one plane in metres.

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


# A scene as one picture shows it, under a profile's cues.
#
# Each thing's fate and colour come from its own key, so a cue that is switched leaves everything else as it was.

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

    @cached_property
    def openings(self) -> Openings:
        return _openings(self.scene.highways)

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

    def openings(self) -> Openings:
        return self._looks.openings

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
