"""One OSM file for each place: the user's own, or one that is downloaded by name."""

import errno
import itertools
import json
import math
import os
import re
import shutil
import tempfile
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, fingerprint, locked, read_text
from .._io.http import USER_AGENT, BusyError, HttpClient, Response, UnavailableError, UnreachableError
from .._io.journal import mark_incomplete
from .settings import Fetching
from .sphere import metres_per_degree

if TYPE_CHECKING:
    import osmium
    import requests
    import shapely


# Downloading a named place into an ordinary OSM file: osmnx finds its outline, and Overpass sends what is in it.

# The roads, and everything else that is drawn.
DRAWN = (
    *(f'["{key}"]' for key in ("highway", "area:highway", "building", "landuse", "leisure", "natural", "waterway")),
    *(f'["{key}"]' for key in ("railway", "amenity", "man_made")),
    '["place"~"^(square|islet)$"]',
)
SELECTORS = (
    *(f"way{tag}" for tag in DRAWN),
    *(f'relation["type"="multipolygon"]{tag}' for tag in DRAWN),
    'node["natural"="tree"]',
)
# Small enough for a dense centre to fit Overpass's default time and memory.
TILE_DEG = 0.05
TIMEOUT_S = 180
# The corner of a map on the place's border reaches this far past it, and a street view this much further.
MAP_MARGIN_M = 115
VIEW_MARGIN_M = 300
# Far above any real OSM number.
FIRST_OUTLINE_ID = 10**11
# When this many places fail in a row, the fault is the server's and not theirs.
FAILURES_TO_STOP = 3
# More than a tile of the densest city takes.
SPARE_BYTES = 100_000_000


class _Server(HttpClient):
    """Nominatim or Overpass, at the address in the setting `key`."""

    # A 429 from Overpass means that our slots are taken, and they free up slowly.
    attempts, first_wait_s, longest_pause_s, not_retried = 4, 30, 600, (UnreachableError,)
    timeout_s, max_bytes = (20, TIMEOUT_S + 30), math.inf

    def __init__(self, key: str) -> None:
        super().__init__()
        self._key = key

    def accept(self, url: str, reply: Response) -> bytes:
        if reply.status >= 400:
            raise (BusyError if reply.status in (429, 502, 503, 504) else UnavailableError)(f"HTTP {reply.status}")
        # Overpass marks a partial reply with a remark. A tag may have that name too.
        if b'"remark"' in reply.body and "remark" in (answer := json.loads(reply.body)):
            raise BusyError(f"Overpass stopped early: {answer['remark']}")
        return reply.body

    @contextmanager
    def asked_for(self, place: str) -> Iterator[None]:
        """Any failure of one place's requests becomes an InputError."""
        import requests

        try:
            yield
        except (BusyError, UnavailableError, requests.RequestException, ValueError, KeyError, TypeError) as error:
            if isinstance(error, BusyError) and not isinstance(error, self.not_retried):
                self.pause(self.first_wait_s)  # Or the next place would ask it again at once.
            # The text of a requests error holds the URL, which may hold a key.
            unsaid = isinstance(error, OSError | KeyError | TypeError | json.JSONDecodeError)
            cause = type(error).__name__ if unsaid else str(error)[:300]
            problem = f"the server in sampling.{self._key} gave no usable answer ({cause})"
            raise InputError(f"place '{place}': {problem}.") from None


class _UnusableError(Exception):
    """The name finds nothing, or nothing that can be downloaded."""


def fetch_places(places: list[str], cache: Path, settings: Fetching) -> dict[str, Path]:
    """The cached file of each place. All names are checked before the first is downloaded.

    A place on which a server fails is an error, once the others are fetched: a benchmark without it is another
    benchmark, and its imagery costs money. With `allow_missing_places` it is left out with a warning.
    """
    paths = {place: _cache_path(place, cache, settings) for place in places}
    failed: dict[str, InputError] = {}
    if missing := [place for place in places if not paths[place].is_file()]:
        # Both services ask for one request at a time, and two runs would share unfinished tiles.
        with locked(cache / "places" / ".lock"):
            failed = _fetch_missing({place: paths[place] for place in missing}, settings)
    if failed and (len(failed) == len(places) or not settings.allow_missing_places):
        raise _missing(failed, can_go_on=len(failed) < len(places))
    for place, path in paths.items():
        if place in failed:
            mark_incomplete(f"{place} could not be downloaded")
            warnings.warn(f"Left out: {failed[place]} The next run tries it again.", stacklevel=3)
        elif (note := path.with_suffix(".txt")).is_file():
            warnings.warn(f"place '{place}': {note.read_text(encoding='utf-8')}", stacklevel=3)
    return {place: path for place, path in paths.items() if place not in failed}


def _missing(failed: dict[str, InputError], can_go_on: bool = False) -> InputError:
    without = ", or pass --set sampling.allow_missing_places=true" if can_go_on else ""
    advice = (
        "What was downloaded is kept: run again later, choose another server, or list a local file in `extracts`. "
        f"To go on without a place, take it out of `places`{without}."
    )
    return InputError("\n".join([*map(str, failed.values()), advice]))


def _fetch_missing(paths: dict[str, Path], settings: Fetching) -> dict[str, InputError]:
    outlines, problems, failed = {}, [], {}
    nominatim, overpass = _Server("nominatim_url"), _Server("overpass_url")
    for place in progress(paths, description="Looking up places", unit="place"):
        try:
            with nominatim.asked_for(place):
                outlines[place] = _outline(place, paths[place].with_suffix(".geojson"), settings, nominatim)
        except _UnusableError as problem:
            problems.append(f"place '{place}': {problem}")
        except InputError as error:
            failed[place] = error
            if not outlines and len(failed) == FAILURES_TO_STOP:
                raise _missing(failed) from None
    if problems:
        raise InputError("\n".join(problems))
    in_a_row = 0
    for place, outline in outlines.items():
        try:
            if not paths[place].is_file():
                with overpass.asked_for(place):
                    _download(place, outline, paths[place], settings, overpass)
            in_a_row = 0
        except InputError as error:
            failed[place], in_a_row = error, in_a_row + 1
            if in_a_row == FAILURES_TO_STOP:
                raise _missing(failed) from None
    return failed


def _selectors(settings: Fetching) -> tuple[str, ...]:
    return ('way["highway"]',) if settings.roads_only else SELECTORS


def _cache_path(place: str, cache: Path, settings: Fetching) -> Path:
    servers = [url.rstrip("/") for url in (settings.nominatim_url, settings.overpass_url)]
    fallback = [settings.fallback_radius_m, settings.max_place_km2] if settings.fallback_radius_m else []
    key = fingerprint(
        formats.PLACE_CACHE.version, place, settings.place_radius_m, servers, _selectors(settings), *fallback
    )
    return cache / "places" / f"{re.sub('[^a-z0-9]+', '-', place.lower())[:40].strip('-') or 'place'}-{key}.osm.pbf"


def _outline(place: str, saved: Path, settings: Fetching, server: _Server) -> "shapely.Geometry":
    """The area to sample in, in degrees."""
    import shapely

    if not saved.is_file():
        atomic_write(saved, shapely.to_geojson(_geocode(place, saved.with_suffix(".txt"), settings, server)))
    outline = shapely.from_geojson(saved.read_text())
    if (km2 := _span_km2(outline)) > settings.max_place_km2:
        raise _UnusableError(
            f"it spans {km2:,.0f} km², above sampling.max_place_km2 ({settings.max_place_km2:,g}). "
            "Name a district, or set sampling.fallback_radius_m or sampling.place_radius_m to take the centre alone."
        )
    return outline


def _span_km2(outline: "shapely.Geometry") -> float:
    return outline.convex_hull.area * math.prod(metres_per_degree(outline.centroid.y)) / 1e6


def _geocode(place: str, note: Path, settings: Fetching, server: _Server) -> "shapely.Geometry":
    """The place's outline. If a circle has to stand in for it, the file `note` says why."""
    import osmnx as ox
    import requests
    import shapely

    def judge(response: "requests.Response", **_: Any) -> None:
        # Raising from a hook stops osmnx, which would otherwise retry a 429 or 504 for ever.
        server.judge(response.url, Response(response.status_code, response.headers, b""))

    def look_up() -> Any:
        server.wait_turn()
        try:
            # The best match. By default osmnx takes the first one with an outline, which may be another place.
            return ox.geocode_to_gdf(place, which_result=1).iloc[0]
        except (requests.ReadTimeout, requests.exceptions.ChunkedEncodingError) as error:
            raise BusyError(type(error).__name__) from None

    ours = {
        "nominatim_url": settings.nominatim_url,
        "http_user_agent": USER_AGENT,
        "use_cache": False,
        "requests_kwargs": {**ox.settings.requests_kwargs, "hooks": {"response": judge}},
    }
    theirs = {name: getattr(ox.settings, name) for name in ours}
    vars(ox.settings).update(ours)
    try:
        match = server.with_retries(look_up)
    except ValueError as error:
        if "returned 0 results" in str(error):
            raise _UnusableError("Nominatim knows no such place. Check the spelling, and add the country.") from None
        raise
    finally:
        vars(ox.settings).update(theirs)
    if settings.place_radius_m:
        return _grown(shapely.Point(match["lon"], match["lat"]), settings.place_radius_m)
    is_area = match["geometry"].geom_type in ("Polygon", "MultiPolygon")
    if (radius := settings.fallback_radius_m) and (
        not is_area or _span_km2(match["geometry"]) > settings.max_place_km2
    ):
        why = f"it spans {_span_km2(match['geometry']):,.0f} km²" if is_area else "it has no outline"
        atomic_write(note, f"{why}, so the streets within {radius:,g} m of its centre are taken.")
        return _grown(shapely.Point(match["lon"], match["lat"]), radius)
    if not is_area:
        raise _UnusableError(
            f"Nominatim knows it as a {match['geometry'].geom_type.lower()}, not an area. "
            "Name its municipality, or set sampling.fallback_radius_m or sampling.place_radius_m to take its streets."
        )
    return shapely.make_valid(match["geometry"])


def _grown(shape: "shapely.Geometry", metres: float) -> "shapely.Geometry":
    import shapely

    scale = np.array(metres_per_degree(shape.centroid.y))
    grown = shapely.transform(shape, lambda degrees: degrees * scale).buffer(metres).simplify(metres / 50)
    return shapely.transform(grown, lambda flat: flat / scale).intersection(shapely.box(-180, -90, 180, 90))


def _download(place: str, outline: "shapely.Geometry", path: Path, settings: Fetching, server: _Server) -> None:
    """Fetch tile by tile, keeping each, so that an interrupted download carries on where it stopped."""
    import osmium
    import shapely

    covered = [shapely.Polygon(part.exterior) for part in shapely.get_parts(_grown(outline, MAP_MARGIN_M))]
    tiles = path.with_suffix(".tiles")
    tiles.mkdir(exist_ok=True)
    merged = osmium.MergeInputReader()
    for box in progress(_tiles(_grown(shapely.union_all(covered), VIEW_MARGIN_M)), description=place, unit="tile"):
        tile = tiles / f"{fingerprint(box)}.osm.pbf"
        if not tile.is_file():
            elements = _ask_overpass(box, settings, server)
            with _writing(tile) as writer:
                _add(writer, elements)
        merged.add_file(str(tile.absolute()))
    if not any(True for tile in tiles.glob("*.pbf") for _ in _roads_in(tile)):
        # A server that holds one region answers so for any other. Kept, the place would be empty for good.
        shutil.rmtree(tiles)
        raise ValueError("it has no road there")
    with _writing(tiles / "outline.osm.pbf") as writer:
        _add(writer, _outline_elements(covered))
    merged.add_file(str(tiles / "outline.osm.pbf"))
    with _writing(path, sum(tile.stat().st_size for tile in tiles.iterdir())) as writer:
        merged.apply(writer, simplify=True)
    shutil.rmtree(tiles)


def _roads_in(tile: Path) -> "osmium.FileProcessor":
    import osmium

    return osmium.FileProcessor(str(tile.absolute()), osmium.osm.WAY).with_filter(osmium.filter.KeyFilter("highway"))


def _tiles(area: "shapely.Geometry") -> list[str]:
    """Overpass boxes (south, west, north, east) that cover `area`."""
    import shapely

    west, south, east, north = area.bounds
    columns, rows = (
        itertools.pairwise(np.linspace(low, high, math.ceil((high - low) / TILE_DEG) + 1))
        for low, high in ((west, east), (south, north))
    )
    return [
        f"{s:.6f},{w:.6f},{n:.6f},{e:.6f}"
        for (w, e), (s, n) in itertools.product(columns, rows)
        if area.intersects(shapely.box(w, s, e, n))
    ]


def _ask_overpass(box: str, settings: Fetching, server: _Server) -> list[dict[str, Any]]:
    # Not through osmnx, which turns the reply into a graph or a table, and passes partial data as complete.
    wanted = "".join(f"{selector}({box});" for selector in _selectors(settings))
    query = f"[out:json][timeout:{TIMEOUT_S}];({wanted});(._;>;);out body qt;"
    return json.loads(server.download(f"{settings.overpass_url.rstrip('/')}/interpreter", {"data": query}))["elements"]


def _outline_elements(covered: "list[shapely.Polygon]") -> Iterator[dict[str, Any]]:
    """The outline as closed ways. A header box would take in neighbouring towns, and corners never downloaded."""
    from .roads import COVERAGE_KEY

    numbers = itertools.count(FIRST_OUTLINE_ID)
    for polygon in covered:
        nodes = [{"type": "node", "id": next(numbers), "lon": x, "lat": y} for x, y in polygon.exterior.coords[:-1]]
        yield from nodes
        ring = [node["id"] for node in (*nodes, nodes[0])]
        yield {
            "type": "way",
            "id": next(numbers),
            "nodes": ring,
            "tags": {COVERAGE_KEY: str(formats.PLACE_CACHE.version)},
        }


def _add(writer: "osmium.SimpleWriter", elements: Iterable[dict[str, Any]]) -> None:
    import osmium

    for element in elements:
        common = {"id": element["id"], "tags": element.get("tags", {})}
        if element["type"] == "node":
            writer.add_node(osmium.osm.mutable.Node(location=(element["lon"], element["lat"]), **common))
        elif element["type"] == "way":
            writer.add_way(osmium.osm.mutable.Way(nodes=element["nodes"], **common))
        elif element["type"] == "relation":
            members = [(member["type"][0], member["ref"], member["role"]) for member in element["members"]]
            writer.add_relation(osmium.osm.mutable.Relation(members=members, **common))


@contextmanager
def _writing(path: Path, expected_bytes: int = 0) -> "Iterator[osmium.SimpleWriter]":
    """A writer whose file appears whole or not at all."""
    import osmium

    # On a full disk osmium aborts the whole process.
    if shutil.disk_usage(path.parent).free < expected_bytes + SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name).absolute()
        with osmium.SimpleWriter(str(partial)) as writer:
            yield writer
        partial.replace(path)


# One OSM file for each place, whether the user has the file or only the name.

MAX_PLACES = 1000
MAX_NAME_CHARACTERS = 255  # Nominatim's limit
COLUMN_ALIASES = {
    **dict.fromkeys(("city", "cities", "places", "town", "city_name", "place_name"), "place"),
    **dict.fromkeys(("region", "province"), "state"),
    "country_name": "country",
}


def gather_extracts(
    extracts: Iterable[str | Path], places: Iterable[str], cache: Path | str, settings: Fetching | None = None
) -> dict[str, Path]:
    """An OSM file for each local extract and each place name, by the name that blueprints call it.

    A place is downloaded into `cache` once; with the same `settings` (a profile's `sampling`) later calls need no
    network. One that cannot be downloaded is an error, unless `settings.allow_missing_places`.
    A local file is named by its stem, or by as much of its path as tells it from the others.
    """
    from .extract import file_type

    files: dict[Path, Path] = {}
    for path in map(Path, extracts):
        file_type(path)
        files.setdefault(path.resolve(), path.absolute())
    names = _distinct(places)
    gathered = _name_files(list(files.values()), names) | fetch_places(names, Path(cache), settings or Fetching())
    return dict(sorted(gathered.items()))


def read_places(path: str | Path) -> list[str]:
    """The places in a city list, each once.

    A .csv or .tsv file has a `place` or `city` column, and may have `state` and `country`. Any other file has one
    place on each line, commas and all, and `#` starts a comment.
    """
    path = Path(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        names = _table_places(path)
    else:
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(path).split("\n"))
        names = {number: line.strip('"') for number, line in enumerate(lines, start=1)}
        # Looked up, a column's heading would find some place called City.
        names = {number: name for number, name in names.items() if name.lower() not in ("place", *COLUMN_ALIASES)}
    for number, name in names.items():
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(f"{path}, line {number}: too long for a place name; put one place on each line")
        if re.search(r"[\x00-\x08\x0e-\x1f]", name):
            raise InputError(f"{path}, line {number}: holds control characters; save the list as plain UTF-8 text")
    places = _distinct(names.values())
    if not 0 < len(places) <= MAX_PLACES:
        raise InputError(f"{path}: lists {len(places)} places; a city list holds 1 to {MAX_PLACES}")
    return places


def _table_places(path: Path) -> dict[int, str]:
    from .._io.tables import read_table

    table = read_table(path, required=["place"], aliases=COLUMN_ALIASES)
    names = {}
    for number, row in table.filter(["place", "state", "country"]).iterrows():
        if not row["place"]:
            raise InputError(f"{path}, line {number}: this row names no place")
        names[number] = ", ".join(part for part in row if part)
    return names


def _distinct(places: Iterable[str]) -> list[str]:
    first_spelling: dict[str, str] = {}
    for place in places:
        if any(map(str.isalnum, place)):
            name = unicodedata.normalize("NFC", " ".join(place.split()))
            first_spelling.setdefault(name.casefold(), name)
    return list(first_spelling.values())


def _name_files(files: list[Path], taken: list[str]) -> dict[str, Path]:
    names = {path: re.sub(r"(?i)(?<=.)(\.(osm|osh|pbf|xml|bz2|gz))+$", "", path.name) for path in files}
    for depth in range(1, max((len(path.parts) for path in files), default=0) + 1):
        # A place called plain "test" would read as a split.
        uses = Counter([*names.values(), *taken, "train", "validation", "test"])
        names |= {path: Path(*path.parts[-depth:]).as_posix() for path, name in names.items() if uses[name] > 1}
    return {name: path for path, name in names.items()}
