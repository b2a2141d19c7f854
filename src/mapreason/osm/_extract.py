"""Reading the ways of an OpenStreetMap file, however it was cut or edited."""

import bz2
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.parsers import expat

import osmium

from .._errors import InputError

TYPE_BY_SUFFIX = {".pbf": "pbf", ".osm": "osm", ".xml": "osm", ".bz2": "osm.bz2", ".gz": "osm.gz"}
Box = tuple[float, float, float, float]  # west, south, east, north; east is less than west across the antimeridian


@dataclass(frozen=True)
class Way:
    id: int
    tags: dict[str, str]
    nodes: list[int]


@dataclass(frozen=True)
class Extract:
    ways: list[Way]
    locations: dict[int, tuple[float, float]]  # (lng, lat) of the ways' nodes; a clipped file lacks some
    boxes: list[Box]  # what the file says that it covers


def file_type(path: Path) -> str:
    """osmium's name for the format of `path`, or an error if it is no OSM file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix.lower() not in TYPE_BY_SUFFIX:
        raise InputError(f"{path}: an OpenStreetMap extract must end in .pbf, .osm, .osm.bz2 or .osm.gz")
    return TYPE_BY_SUFFIX[path.suffix.lower()]


def read_ways(path: Path, *keys: str) -> Extract:
    """The ways of `path` that carry any of the tags `keys`."""
    kind = file_type(path)
    # An absolute path, because osmium would download one that looks like a URL.
    file = osmium.io.File(str(path.absolute()), kind)
    try:
        boxes, deleted = (_header_boxes(file), set()) if kind == "pbf" else _scan_xml(path, kind)
        found = osmium.FileProcessor(file, osmium.osm.WAY).with_filter(osmium.filter.KeyFilter(*keys))
        ways = [
            Way(way.id, dict(way.tags), [node.ref for node in way.nodes])
            for way in found
            if isinstance(way, osmium.osm.Way) and way.visible and ("way", way.id) not in deleted
        ]
        wanted = {node for way in ways for node in way.nodes if ("node", node) not in deleted}
        return Extract(ways, _locations(file, wanted), boxes)
    except (RuntimeError, OSError, EOFError, ValueError, expat.ExpatError, osmium.InvalidLocationError) as error:
        raise InputError(f"{path}: cannot be read as OpenStreetMap data ({error}); is it complete?") from None


def _header_boxes(file: osmium.io.File) -> list[Box]:
    with osmium.io.Reader(file, osmium.osm.NOTHING) as reader:
        box = reader.header().box()
    if not box.valid():
        return []
    return [(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)]


def _scan_xml(path: Path, kind: str) -> tuple[list[Box], set[tuple[str, int]]]:
    """What osmium does not report of an editor's file: every downloaded box, and what was deleted since."""
    boxes: list[Box] = []
    deleted: set[tuple[str, int]] = set()

    def start(name: str, attributes: dict[str, str]) -> None:
        if name == "bounds":
            west, south, east, north = (
                float(attributes.get(side, "")) for side in ("minlon", "minlat", "maxlon", "maxlat")
            )
            boxes.append((west, south, east, north))
        elif name == "remark":
            raise ValueError("it ends in a remark, as an Overpass export does when it stops early")
        elif attributes.get("action") == "delete":
            deleted.add((name, int(attributes.get("id", ""))))

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    openers: dict[str, Callable[..., Any]] = {"osm": open, "osm.bz2": bz2.open, "osm.gz": gzip.open}
    with openers[kind](path, "rb") as stream:
        parser.ParseFile(stream)
    return boxes, deleted


def _locations(file: osmium.io.File, wanted: set[int]) -> dict[int, tuple[float, float]]:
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
