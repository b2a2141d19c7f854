"""Reading from an extract the nodes, ways and areas that can be seen from above or from the street."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import osmium
import shapely

_KEYS = (
    *("building", "highway", "area:highway", "railway", "waterway"),
    *("natural", "landuse", "leisure", "amenity", "man_made", "place"),
)
_DETAILS = (
    *("area", "bridge", "building:levels", "building:min_level", "crossing", "crossing:markings", "height", "indoor"),
    *("junction", "lane_markings", "lanes", "layer", "leaf_type", "location", "min_height", "oneway", "parking"),
    *("roof:shape", "service", "sidewalk", "tunnel", "width"),
)
_KEPT = frozenset(_KEYS + _DETAILS)
_LENGTH = re.compile(r"\s*(\d{1,6}(?:[.,]\d{1,9})?)\s*(ft|feet|')?")


class Feature(NamedTuple):
    id: int
    tags: dict[str, str]
    geometry: Any


@dataclass
class Features:
    points: list[Feature] = field(default_factory=list)
    lines: list[Feature] = field(default_factory=list)
    areas: list[Feature] = field(default_factory=list)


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


def _lines(way: Any) -> list[Any]:
    """The stretches of a way whose nodes the extract holds: a clipped extract lacks some."""
    stretches = groupby((node.location for node in way.nodes), key=lambda location: location.valid())
    points = [[(location.lon, location.lat) for location in stretch] for known, stretch in stretches if known]
    return [shapely.linestrings(stretch) for stretch in points if len(set(stretch)) > 1]


def read_features(extract: Path) -> Features:
    """The visible features of an extract, in degrees of longitude and latitude."""
    features, factory = Features(), osmium.geom.WKBFactory()
    wanted = osmium.filter.KeyFilter(*_KEYS)
    for entity in osmium.FileProcessor(extract).with_areas(wanted).with_filter(wanted):
        tags = {key: value for key, value in entity.tags if key in _KEPT}
        if _hidden(tags):
            continue
        if isinstance(entity, osmium.osm.Node):
            if (tags.get("natural") == "tree" or tags.get("highway") == "crossing") and entity.location.valid():
                features.points.append(Feature(entity.id, tags, shapely.points(entity.lon, entity.lat)))
        elif isinstance(entity, osmium.osm.Way):
            if tags.get("area") != "yes" and not tags.keys().isdisjoint(("highway", "railway", "waterway", "natural")):
                features.lines += [Feature(entity.id, tags, line) for line in _lines(entity)]
        elif isinstance(entity, osmium.osm.Area) and entity.num_rings()[0]:
            if not entity.from_way():
                tags["area"] = "yes"
            features.areas.append(Feature(entity.id, tags, shapely.from_wkb(factory.create_multipolygon(entity))))
    return features
