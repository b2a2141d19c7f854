"""The public roads of an extract, and the area in which it is complete."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from .extract import Box, Way, read_ways
from .sphere import metres_per_degree, unwrap

MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
ROADS = {*MAIN_ROADS, *(f"{road}_link" for road in MAIN_ROADS), "unclassified", "residential", "living_street", "road"}
# The key of the closed ways with which a fetched place records where it is complete.
COVERAGE_KEY = "mapreason:coverage"
# A file with no box needs this many forks before their spread says where it was cut...
FORKS_TO_INFER_A_BOX = 100
# ...and a side counts as cut only if whole ways hang this far past the forks.
OVERHANG_M = 300


@dataclass(frozen=True)
class Network:
    """Roads as an undirected graph of OSM nodes, so a one-way road is an arm at both of its ends."""

    neighbours: dict[int, dict[int, Way]]  # includes the nodes that clipping left without a location
    locations: dict[int, tuple[float, float]]  # (lng, lat)
    coverage: shapely.Geometry | None  # in degrees, unwrapped to be in one piece; None if nothing shows an edge


def is_road(tags: dict[str, str]) -> bool:
    """Whether the public may drive here. Driveways, car-park aisles and squares are not roads."""
    access = next((tags[key] for key in ("motorcar", "motor_vehicle", "vehicle", "access") if key in tags), "yes")
    return tags.get("highway") in ROADS and tags.get("area") != "yes" and access not in ("no", "private")


def is_street(tags: dict[str, str]) -> bool:
    """Whether this is a road or a pedestrian street, whoever may drive on it."""
    return tags.get("highway") in {*ROADS, "pedestrian", "busway"} and tags.get("area") != "yes"


def is_tunnel(tags: dict[str, str]) -> bool:
    return tags.get("tunnel", "no") != "no" or tags.get("covered") == "yes"


def read_roads(extract: str | Path) -> gpd.GeoDataFrame:
    """The public roads of an OSM file: `way_id`, `highway`, `name` and a line for each unbroken stretch."""
    found = read_ways(Path(extract), "highway")
    rows = []
    for way in found.ways:
        if is_road(way.tags):
            for located, nodes in itertools.groupby(way.nodes, found.locations.__contains__):
                if located and len(points := [found.locations[node] for node in nodes]) > 1:
                    rows.append((way.id, way.tags["highway"], way.tags.get("name"), shapely.LineString(points)))
    return gpd.GeoDataFrame(rows, columns=["way_id", "highway", "name", "geometry"], crs="EPSG:4326")


def read_network(path: Path, wanted: Callable[[dict[str, str]], bool] = is_road) -> Network:
    found = read_ways(path, "highway", COVERAGE_KEY)
    neighbours: dict[int, dict[int, Way]] = defaultdict(dict)
    for way in sorted(found.ways, key=lambda way: way.id):
        if wanted(way.tags):
            for a, b in itertools.pairwise(way.nodes):
                if a != b:
                    neighbours[a][b] = neighbours[b][a] = way
    if outlines := [way for way in found.ways if COVERAGE_KEY in way.tags]:
        rings = ([found.locations[node] for node in way.nodes if node in found.locations] for way in outlines)
        coverage = shapely.union_all([shapely.make_valid(shapely.Polygon(ring)) for ring in rings if len(ring) > 3])
    elif found.boxes:
        coverage = shapely.union_all([_rectangle(box) for box in found.boxes])
    else:
        coverage = _inferred_box(neighbours, found.locations)
    return Network(dict(neighbours), found.locations, coverage)


def _rectangle(box: Box) -> shapely.Polygon:
    west, south, east, north = box
    if east - west > 180:
        # A PBF header cannot cross the antimeridian, so such a box says nothing about longitude.
        return shapely.box(-360, south, 360, north)
    return shapely.box(west, south, east + 360 * (east < west), north)


def _inferred_box(
    neighbours: dict[int, dict[int, Way]], locations: dict[int, tuple[float, float]]
) -> shapely.Polygon | None:
    """The box that a file was cut to, where it states none: whole ways run on past it, but forks stop there."""
    nodes = [node for node in neighbours if node in locations]
    is_fork = np.array([len(neighbours[node]) > 2 for node in nodes])
    if is_fork.sum() < FORKS_TO_INFER_A_BOX:
        return None
    points = np.array([locations[node] for node in nodes])
    points[:, 0] = unwrap(points[:, 0], points[0, 0])
    # A few of the overhanging ways meet one another outside.
    low, high = np.quantile(points[is_fork], [0.003, 0.997], axis=0)
    overhang = OVERHANG_M / np.array(metres_per_degree(low[1]))
    low = np.where(points.min(axis=0) < low - overhang, low, low - 1)
    high = np.where(points.max(axis=0) > high + overhang, high, high + 1)
    return shapely.box(*low, *high)
