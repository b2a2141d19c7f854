"""Reading an OpenStreetMap file, and the features in it."""

import bz2
import gzip
import itertools
import re
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np
import osmium
import shapely

from .._io.errors import InputError
from .._io.files import file_digest, fingerprint

# OSM XML as editors, history dumps and Overpass write it, brought to the plain form that osmium reads rightly.

Box = tuple[float, float, float, float]  # west, south, east, north; east is less than west across the antimeridian

KINDS = ("node", "way", "relation")
CHANGE_FILE = (
    "a change file lists edits, and lacks the roads that were not edited; "
    "apply it to an extract with `osmium apply-changes`, and give the result"
)
NO_NODES = (
    "its ways come without their nodes, so nothing says where they run. An Overpass query must ask for XML and end "
    "in `(._;>;); out body;` or `out geom;`"
)
# For the corners of a relation's members, which `out geom` leaves unnumbered. Far above any real OSM number.
FIRST_CORNER_ID = 10**12


class Scan(NamedTuple):
    boxes: list[Box]  # every one that was downloaded; osmium reports only their hull
    is_plain: bool  # each object stands once, is not deleted, and holds no geometry of another's


def _open(path: Path) -> IO[bytes]:
    opener: Any = {".bz2": bz2.open, ".gz": gzip.open}.get(path.suffix.lower(), open)
    return opener(path, "rb")


def has_repeats(ids: Any) -> bool:
    return bool((np.diff(np.sort(ids)) == 0).any())


def scan(path: Path) -> Scan:
    """Look through a file without keeping it, and refuse one that cannot describe a map."""
    boxes: list[Box] = []
    ids, unplaced = {kind: array("q") for kind in KINDS}, array("q")
    depth, placed, is_plain, has_ways, from_overpass = 0, 0, True, False, False

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth, placed, is_plain, has_ways, from_overpass
        depth += 1
        if name == "nd" and depth == 3:
            if "lat" in attributes:
                placed, is_plain = placed + ("ref" in attributes), False
            elif "ref" in attributes:
                unplaced.append(int(attributes["ref"]))
        elif depth > 2:
            is_plain &= name in ("tag", "member")
        elif name in ids:
            ids[name].append(int(attributes.get("id", "")))
            is_plain &= not _is_deleted(attributes)
            has_ways |= name == "way" and not _is_deleted(attributes)
        elif name == "bounds":
            west, south, east, north = (
                float(attributes.get(side, "")) for side in ("minlon", "minlat", "maxlon", "maxlat")
            )
            boxes.append((west, south, east, north))
        elif name == "remark":
            raise ValueError("it ends in a remark, as an Overpass export does when it stops early")
        elif name in ("osmChange", "action"):
            raise InputError(f"{path}: {CHANGE_FILE}")
        elif depth == 1:
            from_overpass = "Overpass" in attributes.get("generator", "")
        else:
            is_plain &= name not in ("count", "area")

    def end(_: str) -> None:
        nonlocal depth
        depth -= 1

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    with _open(path) as stream:
        parser.ParseFile(stream)
    # Overpass clips no way, so the few nodes in such a file were asked for on their own account, as crossings are.
    if has_ways and not placed and (not unplaced or (from_overpass and np.isin(unplaced, ids["node"]).mean() < 0.5)):
        raise InputError(f"{path}: {NO_NODES}")
    return Scan(boxes, is_plain and not any(map(has_repeats, ids.values())))


def _is_deleted(attributes: dict[str, str]) -> bool:
    return attributes.get("action") == "delete" or attributes.get("visible") == "false"


def _objects(path: Path) -> Iterator[Element]:
    with _open(path) as stream:
        events = ElementTree.iterparse(stream, ("start", "end"))
        _, root = next(events)
        for event, element in events:
            if event == "end" and element.tag in KINDS:
                yield element
                root.clear()


def last_state(path: Path) -> tuple[bytes, bool]:
    """The file as plain XML of what exists at its end, and whether it also held earlier states."""
    latest: dict[str, dict[int, Element]] = {kind: {} for kind in KINDS}
    had_history = False
    for element in _objects(path):
        number = int(element.attrib["id"])
        had_history |= element.get("visible") == "false"
        if (earlier := latest[element.tag].get(number)) is not None:
            versions = [int(each.get("version", 0)) for each in (earlier, element)]
            if all(versions) and versions[0] != versions[1]:
                element, had_history = earlier if versions[0] > versions[1] else element, True
            else:
                _complete(element, earlier)
        latest[element.tag][number] = element
    _unpack_geometry(latest)
    root = Element("osm", version="0.6")
    for element in (each for objects in latest.values() for each in objects.values()):
        if not _is_deleted(element.attrib):
            element[:] = [child for child in element if child.tag in ("tag", "nd", "member")]
            root.append(element)
    return ElementTree.tostring(root, encoding="utf-8"), had_history


def _complete(element: Element, earlier: Element) -> None:
    """Overpass prints an object once for each `out`, and `out skel` leaves off the tags that it printed before."""
    has = {child.tag for child in element}
    element.extend([child for child in earlier if child.tag not in has])
    element.attrib = {key: earlier.attrib[key] for key in ("lat", "lon") if key in earlier.attrib} | element.attrib


def _unpack_geometry(latest: dict[str, dict[int, Element]]) -> None:
    """Make nodes and ways of the positions that `out geom` writes inside ways and relations."""
    nodes, ways = latest["node"], latest["way"]
    at_place: dict[tuple[str, str], str] = {}
    numbers = itertools.count(FIRST_CORNER_ID)

    def unpack(way: Element) -> None:
        for corner in way.findall("nd"):
            if "lat" in corner.attrib:
                lat, lon = corner.attrib.pop("lat"), corner.attrib.pop("lon", "")
                ref = corner.attrib["ref"] = corner.get("ref") or at_place.get((lat, lon)) or str(next(numbers))
                at_place.setdefault((lat, lon), ref)
                nodes.setdefault(int(ref), Element("node", id=ref)).attrib |= {"lat": lat, "lon": lon}
            corner.attrib.setdefault("ref", "0")  # Outside the box of `out geom(...)`, and so clipped away.

    for way in ways.values():
        unpack(way)
    for member in (each for relation in latest["relation"].values() for each in relation.findall("member")):
        if len(member) and (number := int(member.get("ref", ""))) not in ways:
            ways[number] = Element("way", id=str(number))
            ways[number].extend(member)
            unpack(ways[number])
        del member[:]


# Reading an OpenStreetMap file as the map that it ends in, however it was cut, edited or exported.

TYPE_BY_SUFFIX = {".pbf": "pbf", ".osm": "osm", ".osh": "osm", ".xml": "osm", ".bz2": "osm.bz2", ".gz": "osm.gz"}
UNREADABLE = (RuntimeError, OSError, EOFError, ValueError, OverflowError, expat.ExpatError, osmium.InvalidLocationError)
Locations = dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Way:
    id: int
    tags: dict[str, str]
    nodes: list[int]


@dataclass(frozen=True)
class Extract:
    ways: list[Way]
    locations: Locations  # (lng, lat) of the ways' nodes; a clipped file lacks some
    boxes: list[Box]  # what the file says that it covers


@dataclass(frozen=True)
class Snapshot:
    """The last state of the file at `path`. In `file`, which osmium reads, no object is repeated or deleted."""

    path: Path
    file: Any
    boxes: list[Box]
    had_history: bool = False

    def locations(self, wanted: set[int]) -> Locations:
        """Where those of the `wanted` nodes are that the file holds."""
        located = _node_locations(self.file, wanted)
        if len(located) < len(wanted) and "LocationsOnWays" in _optional_features(self.file):
            ways: Any = osmium.FileProcessor(self.file, osmium.osm.WAY)
            corners = (node for way in ways for node in way.nodes if node.ref in wanted and node.location.valid())
            located |= {node.ref: (node.lon, node.lat) for node in corners}
        if wanted and not located:
            raise InputError(f"{self.path}: {NO_NODES}")
        return located


def file_type(path: Path) -> str:
    """osmium's name for the format of `path`, or an error if it is no OSM file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if ".osc" in (suffix.lower() for suffix in path.suffixes[-2:]):
        raise InputError(f"{path}: {CHANGE_FILE}")
    if path.suffix.lower() not in TYPE_BY_SUFFIX:
        advice = "; ask Overpass for [out:xml]" if path.suffix.lower().endswith("json") else ""
        raise InputError(f"{path}: an OpenStreetMap extract must end in .pbf, .osm, .osm.bz2 or .osm.gz{advice}")
    return TYPE_BY_SUFFIX[path.suffix.lower()]


@contextmanager
def snapshot(path: Path) -> Iterator[Snapshot]:
    """Open an extract. A fault in reading it, within the `with` block too, is an InputError that names it."""
    kind = file_type(path)
    # An absolute path, because osmium would download one that looks like a URL.
    file = osmium.io.File(str(path.absolute()), kind)
    try:
        if kind == "pbf":
            with tempfile.TemporaryDirectory() as scratch:
                yield _pbf_snapshot(path, file, Path(scratch))
        elif (scanned := scan(path)).is_plain:
            yield Snapshot(path, file, scanned.boxes)
        else:
            plain, had_history = last_state(path)
            yield Snapshot(path, osmium.io.FileBuffer(plain, "osm"), scanned.boxes, had_history)
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"{path}: cannot be read as OpenStreetMap data ({error}); is it complete?") from None


def extract_digest(path: Path) -> str:
    """A digest of the map in a file, to key what is made from it."""
    file_type(path)
    return _digest_of_map(path.absolute(), file_digest(path))


@cache
def _digest_of_map(path: Path, digest: str) -> str:
    with snapshot(path) as opened:
        # The map in a history file is its last state, and the names of stored images depend on this mark.
        return fingerprint(digest, "last state") if opened.had_history else digest


def read_ways(path: Path, *keys: str) -> Extract:
    """The ways of `path` that carry any of the tags `keys`."""
    with snapshot(path) as opened:
        found: Any = osmium.FileProcessor(opened.file, osmium.osm.WAY).with_filter(osmium.filter.KeyFilter(*keys))
        ways = [Way(way.id, dict(way.tags), [node.ref for node in way.nodes]) for way in found]
        return Extract(ways, opened.locations({node for way in ways for node in way.nodes}), opened.boxes)


def _header(file: Any) -> Any:
    with osmium.io.Reader(file, osmium.osm.NOTHING) as reader:
        return reader.header()


def _optional_features(file: Any) -> list[str]:
    header = _header(file)
    return [header.get(f"pbf_optional_feature_{number}") for number in range(4)]


def _pbf_snapshot(path: Path, file: osmium.io.File, scratch: Path) -> Snapshot:
    header = _header(file)
    box = header.box()
    boxes = [(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)] if box.valid() else []
    # Extracts of two dates, once merged, hold several versions too, and their header does not say so.
    if not (header.has_multiple_object_versions or _repeats_an_object(path.absolute(), file_digest(path))):
        return Snapshot(path, file, boxes)
    merged = osmium.MergeInputReader()
    merged.add_buffer(path.read_bytes(), "pbf")
    with osmium.SimpleWriter(str(scratch / "last.osm.pbf")) as writer:
        merged.apply(_NotDeleted(), writer, simplify=True)
    return Snapshot(path, osmium.io.File(str(scratch / "last.osm.pbf")), boxes, had_history=True)


class _NotDeleted:
    """A filter for osmium, which drops an object if its handler returns true."""

    def node(self, entity: Any) -> bool:
        return entity.deleted

    way = relation = node


@cache
def _repeats_an_object(path: Path, digest: str) -> bool:
    file = osmium.io.File(str(path), "pbf")
    for kind in (osmium.osm.WAY, osmium.osm.RELATION):
        if has_repeats(np.fromiter((each.id for each in osmium.FileProcessor(file, kind)), np.int64)):
            return True
    # Nodes are too many for a Python loop. osmium's index file lists them as (id, position), padded with zeros.
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "nodes")
        with osmium.io.Reader(file, osmium.osm.NODE) as reader:
            osmium.apply(reader, osmium.NodeLocationsForWays(osmium.index.create_map(f"sparse_file_array,{listing}")))
        ids = np.fromfile(listing, np.int64)[::2]
    return has_repeats(ids[ids > 0])


def _node_locations(file: Any, wanted: set[int]) -> Locations:
    """A pass of its own, since a file's ways may come before their nodes."""
    if min(wanted, default=0) < 0:
        # An editor numbers new nodes below zero, and osmium's index holds none of those.
        nodes: Any = osmium.FileProcessor(file, osmium.osm.NODE)
        return {node.id: (node.lon, node.lat) for node in nodes if node.id in wanted and node.location.valid()}
    index = osmium.index.create_map("sparse_mem_array")
    handler = osmium.NodeLocationsForWays(index)
    handler.ignore_errors()
    # The handler sorts its index when a way follows nodes, so it must see one last.
    with osmium.io.Reader(file, osmium.osm.NODE) as reader:
        osmium.apply(reader, handler)
    with osmium.io.Reader(osmium.io.FileBuffer(b"w1\n", "opl")) as reader:
        osmium.apply(reader, handler)
    located = {}
    for node in wanted:
        try:
            location = index.get(node)
        except KeyError:
            continue
        if location.valid():
            located[node] = (location.lon, location.lat)
    return located


# Reading from an extract the nodes, ways and areas that can be seen from above or from the street.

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


# An extract's features with all their tags, names among them, and its points of interest.


def read_tagged_features(extract: Path) -> tuple[Features, list[Box]]:
    """As `read_features`, with every tag and every tagged node; and the boxes that the file says it covers."""
    points, tags = [], {}
    with snapshot(extract) as opened:
        features = read_features(opened)
        entities: Any = osmium.FileProcessor(opened.file).with_filter(osmium.filter.EmptyTagFilter())
        for entity in entities:
            if not entity.is_node():
                if "name" in entity.tags:
                    tags[entity.type_str(), entity.id] = dict(entity.tags)
            elif entity.location.valid():
                points.append(Feature(entity.id, dict(entity.tags), shapely.Point(entity.lon, entity.lat)))

    def whole(feature: Feature, kinds: str) -> Feature:
        # A way and a relation may share a number, but hardly their tags as well.
        known = feature.tags.items() - {("area", "yes")}
        found = (tags.get((kind, feature.id), {}) for kind in kinds)
        return feature._replace(tags=next((each for each in found if known <= each.items()), {}) | feature.tags)

    points = sorted((point for point in points if not _hidden(point.tags)), key=lambda point: point.id)
    lines, areas = [whole(line, "w") for line in features.lines], [whole(area, "wr") for area in features.areas]
    return Features(points, lines, areas), opened.boxes
