"""Reading an OpenStreetMap file as the map that it ends in, however it was cut, edited or exported."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np
import osmium

from .._core.errors import InputError
from .._core.files import file_digest, fingerprint
from ._xml import CHANGE_FILE, NO_NODES, Box, has_repeats, last_state, scan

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
        # Stored work under a history file's plain digest shows all its states at once, and must not be reused.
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
