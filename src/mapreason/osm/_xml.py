"""OSM XML as editors, history dumps and Overpass write it, brought to the plain form that osmium reads rightly."""

import bz2
import gzip
import itertools
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from .._core.errors import InputError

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
