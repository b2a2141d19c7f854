"""Reading from an extract the nodes, ways and areas that can be seen from above or from the street."""

import re
from collections import defaultdict
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import osmium
import shapely

from .._extract import Locations, Snapshot, Way

_KEYS = (
    *("building", "highway", "area:highway", "railway", "waterway"),
    *("natural", "landuse", "leisure", "amenity", "man_made", "place"),
)
_DETAILS = (
    *("area", "bridge", "building:levels", "building:levels:underground", "building:min_level", "crossing"),
    *("crossing:markings", "height", "indoor", "junction", "lane_markings", "lanes", "layer", "leaf_type", "level"),
    *("location", "min_height", "oneway", "parking", "roof:shape", "service", "sidewalk", "tunnel", "underground"),
    "width",
)
_KEPT = frozenset(_KEYS + _DETAILS)
_STREETS = ("motorway", "trunk", "primary", "secondary", "tertiary", "unclassified", "residential", "living_street")
_RINGS_IN_TURN = 32
_LENGTH = re.compile(r"\s*(\d{1,6}(?:[.,]\d{1,9})?)\s*(ft|feet|')?")


class Feature(NamedTuple):
    id: int
    tags: dict[str, str]
    geometry: Any


class Features(NamedTuple):
    points: list[Feature]
    lines: list[Feature]
    areas: list[Feature]


def number(tags: dict[str, str], key: str) -> float | None:
    """The positive number that a tag starts with, with feet turned into metres; None where there is none."""
    if not (match := _LENGTH.match(tags.get(key, ""))):
        return None
    return float(match[1].replace(",", ".")) * (0.3048 if match[2] else 1) or None


def geometries(features: list[Feature]) -> np.ndarray:
    return np.array([feature.geometry for feature in features], dtype=object)


def _hidden(tags: dict[str, str]) -> bool:
    """Whether a feature is underground or indoors. A road through a building is still at street level."""
    return (
        tags.get("tunnel", "no") not in ("no", "building_passage")
        or tags.get("location") in ("underground", "indoor")
        or tags.get("parking") == "underground"
        or tags.get("indoor", "no") != "no"
    )


def is_underground(tags: dict[str, str]) -> bool:
    """Whether a feature that is not `_hidden` lies wholly below the ground all the same.

    A negative `layer` alone does not say so, since whatever passes under a bridge has one.
    """
    if tags.get("highway", "").removesuffix("_link") in _STREETS:
        return False  # A sunken street that is in no tunnel gets an arrow, so it must be drawn.
    # As in "-1", "-2;-1" or "-3--1".
    levels = re.findall(r"(?<![\d.])-?\d+(?:\.\d+)?", tags.get("level", "").replace("\u2212", "-"))
    only_basements = number(tags, "building:levels:underground") and tags.get("building:levels") == "0"
    return bool(
        (levels and all(float(level) < 0 for level in levels))
        or only_basements
        or tags.get("underground") == "yes"
        or tags.get("location") == "underwater"
        or tags.get("building") in ("underground", "basement", "cellar")
    )


def _kept(tags: Any) -> dict[str, str]:
    return {tag.k: tag.v for tag in tags if tag.k in _KEPT}


def _stretches(nodes: list[int], locations: Locations) -> list[list[tuple[float, float]]]:
    """The unbroken parts of a way: a clipped extract lacks some of its nodes."""
    parts = ([locations[node] for node in part] for known, part in groupby(nodes, locations.__contains__) if known)
    return [part for part in parts if len(set(part)) > 1]


def _rings(ways: list[list[int]]) -> list[list[int]]:
    """The ways of a multipolygon, joined end to end as far as they go."""
    loose, rings = dict(enumerate(way for way in ways if way)), []
    ending_at = defaultdict(list)
    for row, way in loose.items():
        ending_at[way[0]].append(row)
        ending_at[way[-1]].append(row)
    while loose:
        ring = list(loose.popitem()[1])
        for _ in range(2):  # Forwards, then backwards.
            while ring[0] != ring[-1] and (rows := [row for row in ending_at[ring[-1]] if row in loose]):
                way = loose.pop(rows[0])
                ring += (way if way[0] == ring[-1] else way[::-1])[1:]
            ring.reverse()
        rings.append(ring)
    return rings


def _area(rings: list[list[int]], locations: Locations) -> Any:
    """What closed rings enclose, less the rings within them. Where clipping took nodes, the cut is joined straight."""
    outlines = ([locations[node] for node in ring if node in locations] for ring in rings if ring[0] == ring[-1])
    polygons = [shapely.polygons(outline) for outline in outlines if len(set(outline)) > 2]
    valid = [polygon if polygon.is_valid else polygon.buffer(0) for polygon in polygons]
    # Taken one by one, each of a forest's thousand clearings would cost as much as the whole forest.
    while len(valid) > _RINGS_IN_TURN:
        valid = [reduce(shapely.symmetric_difference, valid[at : at + 2]) for at in range(0, len(valid), 2)]
    return reduce(shapely.symmetric_difference, valid) if valid else None


def _entities(extract: Snapshot) -> tuple[list[Feature], dict[int, Way], list[Feature], Locations]:
    """Nodes, ways by id, multipolygons with their ways' ids for geometry, and where the ways' nodes are.

    osmium's own area builder would drop every outline that clipping cut, and all that an editor added.
    """

    def tagged(entities: Any, *tags: tuple[str, str]) -> Any:
        found = osmium.FileProcessor(extract.file, entities)
        return found.with_filter(osmium.filter.TagFilter(*tags)) if tags else found

    points = [
        Feature(node.id, _kept(node.tags), shapely.points(node.lon, node.lat))
        for node in tagged(osmium.osm.NODE, ("natural", "tree"), ("highway", "crossing"))
        if node.location.valid()
    ]
    multipolygons = [
        Feature(relation.id, tags | {"area": "yes"}, [member.ref for member in relation.members if member.type == "w"])
        for relation in tagged(osmium.osm.RELATION, ("type", "multipolygon"))
        if not (tags := _kept(relation.tags)).keys().isdisjoint(_KEYS)
    ]
    members = {way for multipolygon in multipolygons for way in multipolygon.geometry}
    ways = {
        way.id: Way(way.id, tags, [node.ref for node in way.nodes])
        for way in tagged(osmium.osm.WAY)
        if not (tags := _kept(way.tags)).keys().isdisjoint(_KEYS) or way.id in members
    }
    return points, ways, multipolygons, extract.locations({node for way in ways.values() for node in way.nodes})


def read_features(extract: Snapshot) -> Features:
    """The visible features of an extract, in degrees of longitude and latitude, in order of id."""
    points, ways, multipolygons, locations = _entities(extract)
    lines, areas = [], []
    for way in ways.values():
        linear = way.tags.get("area") != "yes" and (
            not way.tags.keys().isdisjoint(("highway", "railway", "waterway"))
            or way.tags.get("natural") in ("coastline", "tree_row")
        )
        if linear:
            lines += [Feature(way.id, way.tags, shapely.linestrings(part)) for part in _stretches(way.nodes, locations)]
        if way.nodes and not way.tags.keys().isdisjoint(_KEYS):
            areas.append(Feature(way.id, way.tags, _area([way.nodes], locations)))
    for multipolygon in multipolygons:
        rings = _rings([ways[way].nodes for way in dict.fromkeys(multipolygon.geometry) if way in ways])
        areas.append(multipolygon._replace(geometry=_area(rings, locations)))
    shown = ([each for each in found if each.geometry and not _hidden(each.tags)] for found in (points, lines, areas))
    return Features(*(sorted(found, key=lambda feature: feature.id) for found in shown))
