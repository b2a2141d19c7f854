"""Roads, paths and railways as surfaces, in metres: widths, pavements, lane markings and crossings."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from ._scene_features import Feature, Features, geometries, number
from ._scene_shapes import runs
from ._scene_style import Surface

Layers = defaultdict[Surface, list[Any]]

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


def _widen(lines: np.ndarray, widths: Any, cap: Any = "round") -> list[Any]:
    return list(shapely.buffer(lines, np.asarray(widths) / 2, quad_segs=4, cap_style=cap))


def _stripes(lines: np.ndarray, along: np.ndarray, left: np.ndarray, length: float, width: float) -> np.ndarray:
    """Rectangles parallel to `lines`, centred `along` metres from the start of each and `left` metres to its left."""
    centre, behind, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(lines, np.maximum(along + step, 0)))
        for step in (0, -1, 1)
    )
    forward = (ahead - behind) / np.maximum(np.linalg.norm(ahead - behind, axis=1, keepdims=True), 1e-9)
    side = forward[:, ::-1] * (-1, 1)
    centre = centre + side * left[:, None]
    corners = [
        centre + forward * a * length / 2 + side * b * width / 2 for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]
    return shapely.polygons(np.stack(corners, axis=1))


def _crossings(points: list[Feature], lines: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The stripes of each marked crossing, across the road that it lies on."""
    marked = [
        point
        for point in points
        if point.tags.get("highway") == "crossing"
        and point.tags.get("crossing") not in ("no", "unmarked", "informal")
        and point.tags.get("crossing:markings") != "no"
    ]
    places = geometries(marked)
    place, road = shapely.STRtree(lines).query(places, predicate="dwithin", distance=0.05)
    by_road = np.lexsort((road, place))
    first = by_road[np.unique(place[by_road], return_index=True)[1]]
    place, road = place[first], road[first]
    counts = (widths[road] // 1).astype(int)
    along = np.repeat(shapely.line_locate_point(lines[road], places[place]), counts)
    left = runs(np.zeros_like(counts), counts) - np.repeat(counts - 1, counts) / 2
    return _stripes(np.repeat(lines[road], counts), along, left, 2.8, 0.5)


def _junctions(lines: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Discs over the points where three or more arms meet."""
    points, line = shapely.get_coordinates(lines, return_index=True)
    at_end = (np.diff(line, prepend=-1) != 0) | (np.diff(line, append=-1) != 0)
    places, place = np.unique(points, axis=0, return_inverse=True)
    arms = np.bincount(place, weights=np.where(at_end, 1, 2))
    widest = np.zeros(len(places))
    np.maximum.at(widest, place, widths[line])
    return np.stack([shapely.points(places[arms > 2]), widest[arms > 2] / 2], axis=1)


def _dashes(lines: np.ndarray, widths: np.ndarray, lanes: np.ndarray, crossings: np.ndarray) -> np.ndarray:
    """The broken lines between lanes, which stop short of junctions and crossings."""
    road = np.repeat(np.arange(len(lines)), lanes - 1)
    left = (runs(np.ones_like(lanes), lanes - 1) / lanes[road] - 0.5) * widths[road]
    lengths = shapely.length(lines)[road]
    counts = np.round(lengths / _DASH_EVERY_M).astype(int)
    along = (runs(np.zeros_like(counts), counts) + 0.5) * np.repeat(lengths / np.maximum(counts, 1), counts)
    dashes = _stripes(np.repeat(lines[road], counts), along, np.repeat(left, counts), _DASH_M, 0.16)
    through = widths > _ROAD_WIDTHS["service"]
    centres, radii = _junctions(lines[through], widths[through]).T
    index = shapely.STRtree(dashes)
    in_junction = index.query(centres, predicate="dwithin", distance=radii.astype(float) + 1)[1]
    on_crossing = index.query(crossings, predicate="dwithin", distance=0.8)[1]
    return np.delete(dashes, np.union1d(in_junction, on_crossing))


def add_roads(features: Features, layers: Layers) -> None:
    """Add to `layers` every road with its kerbs, pavements and markings."""
    roads = [line for line in features.lines if _road_class(line.tags) in _ROAD_WIDTHS]
    if not roads:
        return
    lines, widths = geometries(roads), np.array([road_width(road.tags) for road in roads])
    paved = np.array([_has_pavement(road.tags) for road in roads])
    lanes = np.array([_marked_lanes(road.tags, width) for road, width in zip(roads, widths, strict=True)])
    crossings = _crossings(features.points, lines, widths)
    layers[Surface.PAVEMENT] += _widen(lines[paved], widths[paved] + 2 * _PAVEMENT_M)
    layers[Surface.KERB] += _widen(lines, widths + 2 * _KERB_M)
    layers[Surface.ROAD] += _widen(lines, widths)
    layers[Surface.MARKING] += [*crossings, *_dashes(lines, widths, lanes, crossings)]


def add_paths_and_railways(features: Features, layers: Layers) -> None:
    """Add to `layers` footpaths, cycleways, pedestrian streets and pairs of rails."""
    paths = [line for line in features.lines if line.tags.get("highway") in _PATH_WIDTHS]
    widths = [min(number(path.tags, "width") or _PATH_WIDTHS[path.tags["highway"]], 15) for path in paths]
    layers[Surface.PATH] += _widen(geometries(paths), widths)
    railways = [line for line in features.lines if line.tags.get("railway") in _RAILWAYS]
    layers[Surface.BALLAST] += _widen(geometries([line for line in railways if line.tags["railway"] != "tram"]), 4.2)
    for side in (-0.65, 0.65):
        layers[Surface.RAIL] += _widen(shapely.offset_curve(geometries(railways), side), 0.12, "flat")
