"""The items on which a camera is to be found: cameras, maps and views."""

import copy
import io
import math
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from ..._io.errors import InputError, progress
from ..._io.files import atomic_write, file_digest, fingerprint, refuse_larger
from ..._io.http import MissingError, UnavailableError, concurrently
from ..._io.journal import depend_on, mark_incomplete
from ..._io.pictures import UNREADABLE, jpeg, open_picture
from ..._io.tables import as_typed, read_table
from ..._migrations import as_built
from ...osm import CuedScene, Seen, metres_per_degree, read_network, unwrap
from ..dataset_card import is_whole
from ..geometry import WGS84, compass, pairs_within_square, read_degrees
from ..imagery.base import DRAWN_CREDIT, Item, OverheadSource, Rendering, Source
from ..imagery.google import GoogleOverhead
from ..imagery.photographs import CUTTING_VERSION, Photographs, Sources
from ..imagery.rendered import RenderedImagery
from ..matcher import _along_roads
from ..sampling import MIN_MAPPED_SHARE
from ..settings import MAX_PHOTOGRAPH_SIDE, Locating
from .locate_answers import GRID_VERSION, with_grid

# Where the cameras stand. Each is a row as a blueprint has it, with `sv_lat`, `sv_lng` and `answer_heading`.

Camera = dict[str, Any]

# With the spacing of the road's points, this lets a camera stand anywhere near the middle of a road.
SPREAD_M = 2
NEAR_ROAD_M = 100
_ALIASES = {
    **dict.fromkeys(("file", "filename", "path", "photo", "sourcefile"), "image"),
    **dict.fromkeys(("latitude", "gpslatitude"), "lat"),
    **dict.fromkeys(("lon", "long", "longitude", "gpslongitude"), "lng"),
    **dict.fromkeys(("azimuth", "bearing", "direction", "compass_angle", "gpsimgdirection"), "heading"),
}
_RANGES = {"lat": (-90, 90), "lng": (-180, 180), "heading": (-360, 360), "fov": (10, 170)}


def held_out(points: pd.DataFrame, blueprint: pd.DataFrame | None, map_width_m: float) -> pd.DataFrame:
    """The road `points` on a test item's map, where nothing was trained. With no train split, they all are."""
    if blueprint is None or "train" not in set(blueprint["split"]) or points.empty:
        return points
    tests = blueprint[blueprint["split"] == "test"]
    return points.iloc[np.unique(pairs_within_square(points, tests, map_width_m / 2)[0]) if len(tests) else []]


def along_roads(
    place: str,
    points: pd.DataFrame,
    max_turn_deg: float,
    seed: int,
    settle: Callable[[Camera], Camera | None],
    patience: float,
) -> Iterator[Camera]:
    """Cameras at random on a place's road `points`. `settle` moves one to where it has a view, or gives None.

    The place is given up once `patience` spots in a row have failed.
    """
    chance, taken, failed = random.Random(f"cameras {seed} {place}"), set(), 0
    for row in chance.sample(range(len(points)), len(points)):
        point = points.iloc[row]
        heading = point["bearing"] + chance.choice((0, 180)) + chance.uniform(-max_turn_deg, max_turn_deg)
        lng, lat, _ = WGS84.fwd(point["lng"], point["lat"], chance.uniform(0, 360), SPREAD_M * chance.random() ** 0.5)
        camera = settle(standing(place, round(lat, 7), round(lng, 7), round(heading, 2)))
        if camera and (camera["sv_lat"], camera["sv_lng"]) not in taken:
            taken.add((camera["sv_lat"], camera["sv_lng"]))
            failed = 0
            yield camera | {"name": f"{place}-{len(taken)}"}
        else:
            failed += 1
            if failed >= patience:
                return


def standing(place: str, lat: float, lng: float, heading: float) -> Camera:
    return {"place": place, "lat": lat, "lng": lng, "sv_lat": lat, "sv_lng": lng, "answer_heading": compass(heading)}


def in_turn(places: Mapping[str, Iterator[Camera]], wanted: int) -> list[Camera]:
    """A camera from each place in turn, so that the first n of a larger set are the set of n.

    They are taken a share at a time, since only one place's scene is in memory.
    """
    found: dict[str, list[Camera]] = {place: [] for place in places}
    going = dict(places)
    while going and (short := wanted - sum(map(len, found.values()))) > 0:
        share = math.ceil(short / len(going))
        for place in list(going):
            more = list(islice(going[place], share))
            found[place] += more
            if len(more) < share:
                del going[place]
    return [camera for turn in zip_longest(*found.values()) for camera in turn if camera][:wanted]


def read_photographs(path: Path) -> list[Camera]:
    """The cameras of a CSV file, each with its `file` and its `fov`, which may be NaN, and as yet no place."""
    refuse_larger(path, 20, "a list of photographs")
    cameras = {}
    for line, row in read_table(path, ["image", "lat", "lng", "heading"], _ALIASES).iterrows():
        where, name = f"{path}, line {line}", row["image"].replace("\\", "/")
        given = [column for column in _RANGES if column != "fov" or row.get("fov")]
        numbers = {"fov": math.nan} | {x: read_degrees(row[x], x, where, *_RANGES[x]) for x in given}
        if not (file := path.parent / Path(name).expanduser()).is_file():
            raise InputError(f"{where}: there is no file '{name}'; give its path from the list's own folder")
        depend_on(file)
        if name in cameras:
            raise InputError(f"{where}: '{name}' is listed twice")
        camera = standing("", numbers["lat"], numbers["lng"], numbers["heading"])
        cameras[name] = camera | {"name": name, "file": file, "fov": numbers["fov"], "where": where}
    if not cameras:
        raise InputError(f"{path}: lists no photograph")
    return list(cameras.values())


def placed(cameras: list[Camera], roads: Mapping[str, pd.DataFrame]) -> list[Camera]:
    """Photographs, each in the first place that has a road near it."""
    table, places = pd.DataFrame(cameras), dict[int, str]()
    for place, points in reversed(list(roads.items())):
        places |= dict.fromkeys(pairs_within_square(table, points, NEAR_ROAD_M)[0] if len(points) else [], place)
    for row, camera in enumerate(cameras):
        if row not in places:
            raise InputError(
                f"{camera['where']}: no road lies within {NEAR_ROAD_M} m of {camera['lat']}, {camera['lng']}; "
                "add its town to `extracts` or `places`, and check that lat and lng are not swapped"
            )
    return [camera | {"place": places[row]} for row, camera in enumerate(cameras)]


# Roads, and the squares of ground that maps show.
#
# On a map, x is metres east of its west edge and y is metres north of its south edge. Headings and bearings are degrees
# clockwise from north.

# A camera that looked off the map could not be found on it. So it, and the ground this far ahead, keep from the edge.
AHEAD_M, EDGE_M = 40, 5


class Square(NamedTuple):
    """The ground of one map, by its centre."""

    lat: float
    lng: float
    width_m: int

    def xy(self, lat: Any, lng: Any) -> np.ndarray:
        """Where points lie on this map, along the last axis. Up to 60° of latitude, a 2 km map's error is 0.3 m."""
        east = (unwrap(np.asarray(lng), self.lng) - self.lng) * metres_per_degree(np.asarray(lat))[0]
        north = (np.asarray(lat) - self.lat) * metres_per_degree(self.lat)[1]
        return np.stack([east, north], axis=-1) + self.width_m / 2

    def shows(self, camera: Mapping[str, Any]) -> bool:
        ends = self.xy(camera["sv_lat"], camera["sv_lng"]) + _sight(camera)
        return bool((abs(ends - self.width_m / 2) <= self.width_m / 2 - EDGE_M).all())

    def roads(self, points: pd.DataFrame) -> np.ndarray:
        """The x, y and bearing of each of `road_points` that is on this map."""
        xy = self.xy(points["lat"], points["lng"])
        return np.column_stack([xy, points["bearing"]])[((xy >= 0) & (xy <= self.width_m)).all(axis=1)]

    def mapped_share(self, corners: pd.DataFrame) -> float:
        """How much of this map lies within a place's `outline`."""
        place = shapely.multipoints(self.xy(corners["lat"], corners["lng"])).convex_hull
        return float(place.intersection(shapely.box(0, 0, self.width_m, self.width_m)).area / self.width_m**2)


def outline(points: pd.DataFrame) -> pd.DataFrame:
    """The `lat` and `lng` of the corners of the convex hull of a place's `road_points`."""
    lng = unwrap(points["lng"].to_numpy(), points["lng"].iloc[0])
    hull = shapely.multipoints(np.column_stack([lng, points["lat"]])).convex_hull
    return pd.DataFrame(shapely.get_coordinates(hull), columns=["lng", "lat"])


def road_points(extract: Path) -> pd.DataFrame:
    """The `lat`, `lng` and `bearing` of points a few metres apart on the public roads, where an extract is complete."""
    points, coverage = _along_roads(extract), read_network(extract).coverage
    if not coverage or points.empty:
        return points
    inside = shapely.contains_xy(coverage, unwrap(points["lng"], coverage.centroid.x), points["lat"])
    return points[inside].reset_index(drop=True)


def square_for(camera: Mapping[str, Any], width_m: int, points: pd.DataFrame, chance: random.Random) -> Square:
    """At random, one of the squares that show a camera and keep as far as they can within its place's `points`."""
    lat, lng, half, sight = camera["sv_lat"], camera["sv_lng"], width_m / 2, _sight(camera)
    around = Square(lat, lng, 0).xy(points["lat"], points["lng"])
    inside = np.array([around.min(axis=0) + half, around.max(axis=0) - half])
    reach = half - EDGE_M - 1  # The last metre is for the curve of the earth.
    limits = inside.clip(sight.max(axis=0) - reach, sight.min(axis=0) + reach)
    east, north = (chance.uniform(*ends) for ends in limits.T)
    across, up = metres_per_degree(lat)
    return Square(round(float(lat + north / up), 7), round(float(unwrap(lng + east / across, 0)), 7), width_m)


def _sight(camera: Mapping[str, Any]) -> np.ndarray:
    """Metres east and north, from the camera, of itself and of the point AHEAD_M in front."""
    turn = np.radians(camera["answer_heading"])
    return np.array([(0, 0), (np.sin(turn), np.cos(turn))]) * AHEAD_M


# Each camera's view and each square's map, from a profile's imagery, as files named by what shaped them.

PANORAMA_REACH_M = 10
# Spots in a row that may have no view before a place is given up. A folder of panoramas is searched to the end.
PATIENCE = 300


class Picture(NamedTuple):
    """A file, how to `make` it, and the `urls` that its `source` must fetch first."""

    path: Path
    make: Callable[[], Image.Image]
    credit: str
    source: Source | None = None
    urls: Sequence[str] = ()


class _Anywhere(RenderedImagery):
    """Draws maps with no camera at their centre, which may thus be on a roof or out at sea."""

    def _scene(self, item: Item, picture: Seen) -> CuedScene:
        scene = copy.copy(super()._scene({**item, "lat": item["sv_lat"], "lng": item["sv_lng"]}, picture))
        scene.buildings_over = lambda frame: np.empty(0, int)  # type: ignore[method-assign]
        return scene


class Pictures:
    """Naming a picture costs nothing. `make` writes those that `folder`, which is two below the run's, lacks."""

    def __init__(
        self,
        folder: Path,
        extracts: Mapping[str, Path],
        settings: Locating,
        rendering: Rendering,
        sources: Sources,
        downloads: Path,
    ) -> None:
        rendering = as_built(rendering, "rendering", folder.parents[1] / "dataset")
        self._folder, self._settings, self._rendering, self._sources = folder, settings, rendering, sources
        self._drawn, self._maps = RenderedImagery(extracts, rendering), _Anywhere(extracts, rendering)
        self._photographs = Photographs(sources, downloads, rendering, extracts=extracts)
        self._street, self._overhead = self._photographs.street, cache(self._open_overhead)
        self.source = "photographs" if self._street or settings.photographs else "rendered"
        self.fov = float(rendering.fov)
        self.patience = np.inf if self._street and not self._street.images else PATIENCE

    def side(self, width_m: int) -> int:
        return self._settings.side(width_m, self._rendering.size)

    def settle(self, camera: Camera) -> Camera | None:
        """A drawn camera if it has enough to go by, or the camera moved to the nearest panorama."""
        if not self._street:
            wanted = self._settings.min_buildings if self._rendering.cues.look("view").buildings else 0
            return camera if not wanted or self._drawn.in_sight(camera)["buildings"] >= wanted else None
        try:
            found = self._street.nearest(camera["lat"], camera["lng"], PANORAMA_REACH_M)
        except UnavailableError as error:
            # Going on would give the later cameras other names on another day, and so orphan their replies.
            raise InputError(f"the search for panoramas failed, so run this again later: {error}") from None
        return found and standing(camera["place"], found.lat, found.lng, camera["answer_heading"]) | {"camera": found}

    def view(self, camera: Camera) -> Picture:
        if file := camera.get("file"):
            path = self._path("view", file_digest(file), MAX_PHOTOGRAPH_SIDE)
            return Picture(path, partial(_without_tags, file), "Street view: own photograph.")
        path = self._path("view", self._photographs.fingerprint(camera, "street"))
        make = partial(self._photographs.street_view, camera)
        if not self._street:
            return Picture(path, make, DRAWN_CREDIT)
        credit = _credit("Street view", camera["camera"].credit, camera["camera"].licence)
        return Picture(path, make, credit, self._street, self._street.urls(camera))

    def map(self, square: Square, camera: Camera) -> Picture:
        """`camera` is any that the square shows."""
        item = camera | {"lat": square.lat, "lng": square.lng}
        side, drawn = self.side(square.width_m), copy.copy(self._maps)
        drawn.settings = self._rendering.model_copy(update={"size": side, "map_width_m": square.width_m})
        chosen = self._sources.overhead_by_place.get(camera["place"], self._sources.overhead)
        if source := self._overhead(chosen, drawn.settings):
            shaped_by = (source.identity(item), side, square.width_m, *chosen.code_version())
            path = self._path("map", GRID_VERSION, CUTTING_VERSION, *shaped_by)
            about = _credit("Map", source.credit, source.licence), source, source.urls(item)
            return Picture(path, lambda: with_grid(source.image(item), square.width_m), *about)
        path = self._path("map", GRID_VERSION, drawn.fingerprint(item, "overhead"))
        return Picture(path, lambda: with_grid(drawn.overhead(item), square.width_m), DRAWN_CREDIT)

    def approve(self, pictures: Sequence[Picture]) -> None:
        """State what these still cost, and refuse it if it passes a cap."""
        wanted = {
            url: each.source.dollars_each
            for each in _missing(pictures)
            for url in each.urls
            if each.source and each.source.images and not each.source.images.has(url)
        }
        dollars, caps = sum(wanted.values()), self._sources
        cost = f"`locate` needs {len(wanted):,} more image requests, at most ${dollars:,.2f}."
        if dollars > caps.max_dollars + 1e-6:
            raise InputError(f"{cost} That is over imagery.max_dollars ({caps.max_dollars:g}).")
        if caps.max_requests and len(wanted) > caps.max_requests:
            raise InputError(f"{cost} That is over imagery.max_requests ({caps.max_requests:,}).")
        if wanted:
            print(cost, file=sys.stderr, flush=True)

    def make(self, pictures: Sequence[Picture]) -> dict[Path, str]:
        """Returns the reason for each that cannot be had. Downloads come first, and the rest are made in order."""
        missing, failed = _missing(pictures), {}
        fetched = [each for each in missing if each.urls]
        ends = concurrently(_fetch, fetched, self._sources.concurrency, "Fetching images", "image") if fetched else []
        for each, error in zip(fetched, ends, strict=True):
            if error:
                failed[each.path] = str(error)
                if not isinstance(error, MissingError):
                    mark_incomplete("some images could not be downloaded")
        for each in progress([x for x in missing if x.path not in failed], description="Drawing", unit="image"):
            try:
                atomic_write(each.path, jpeg(each.make().convert("RGB"), self._rendering.jpeg_quality, comment=b""))
            except UnavailableError as problem:
                failed[each.path] = str(problem)
        return failed

    def _open_overhead(self, chosen: Any, rendering: Rendering) -> OverheadSource | None:
        if isinstance(chosen, GoogleOverhead):  # A fixed zoom would be a fixed width.
            chosen = chosen.model_copy(update={"zoom": None})
        return chosen.open(rendering, self._photographs.cache)

    def _path(self, kind: str, *shaped_by: object) -> Path:
        return self._folder / f"{kind}-{fingerprint(*shaped_by, self._rendering.jpeg_quality)}.jpg"


def _missing(pictures: Sequence[Picture]) -> list[Picture]:
    return [each for path, each in {each.path: each for each in pictures}.items() if not is_whole(path)]


def _fetch(picture: Picture) -> None:
    if picture.source and picture.source.images:
        for url in picture.urls:
            picture.source.images.get(url)


def _credit(what: str, credit: str, licence: str) -> str:
    return f"{what}: {credit} ({licence or 'not for sharing'})."


def _without_tags(file: Path) -> Image.Image:
    """Upright, and no larger than a model takes. Its tags would tell the answer."""
    try:
        image = open_picture(file, width_needed=MAX_PHOTOGRAPH_SIDE)
    except (*UNREADABLE, Image.DecompressionBombError):
        raise InputError(f"{file}: not a readable picture; save it as a JPEG, or take it off the list") from None
    image.thumbnail((MAX_PHOTOGRAPH_SIDE,) * 2, Image.Resampling.LANCZOS)
    image.info.clear()
    return image


# An item is one camera on a map of one width. A camera has the same view at every width.


def choose_cameras(
    roads: Mapping[str, pd.DataFrame],
    blueprint: pd.DataFrame | None,
    map_width_m: float,
    settings: Locating,
    pictures: Pictures,
    seed: int,
) -> list[Camera]:
    if settings.photographs:
        listed = placed(read_photographs(settings.photographs), roads)
        if len(listed) > settings.cameras:
            left = f"only the first {settings.cameras:,} of its {len(listed):,} photographs are used"
            warnings.warn(f"{settings.photographs.name}: {left}; raise locate.cameras", stacklevel=3)
        return listed[: settings.cameras]
    spots = {place: held_out(points, blueprint, map_width_m) for place, points in roads.items()}
    turn, settle, patience = settings.max_turn_deg, pictures.settle, pictures.patience
    cameras = in_turn({x: along_roads(x, spots[x], turn, seed, settle, patience) for x in spots}, settings.cameras)
    if len(cameras) < settings.cameras:
        needs = f"{settings.min_buildings} buildings in sight (locate.min_buildings)"
        needs = needs if pictures.source == "rendered" else f"a panorama within {PANORAMA_REACH_M} m"
        problem = f"only {len(cameras):,} of {settings.cameras:,} cameras were found on a test road with {needs}"
        if not cameras:
            raise InputError(f"locate: {problem}")
        warnings.warn(problem, stacklevel=3)
    return cameras


def make_items(
    cameras: list[Camera],
    roads: Mapping[str, pd.DataFrame],
    settings: Locating,
    pictures: Pictures,
    folder: Path,
    seed: int,
) -> pd.DataFrame:
    """Make the pictures, and return the items camera by camera. Those whose pictures cannot be had are left out.

    So are those whose drawn map would be largely blank, past the edge of its extract.
    A camera takes the first map that shows it, so that a wide map is drawn, or bought, once for many cameras.
    """
    views = [pictures.view(camera) for camera in cameras]
    squares: dict[tuple[str, int], list[Square]] = {}
    maps: dict[Square, Picture] = {}
    outlines = {place: outline(roads[place]) for place in {camera["place"] for camera in cameras}}
    mapped: dict[Square, float] = {}
    pairs, blank = [], Counter[int]()
    for camera, view in zip(cameras, views, strict=True):
        for width in settings.widths_m:
            earlier = squares.setdefault((camera["place"], width), [])
            if not (square := next((each for each in earlier if each.shows(camera)), None)):
                chance = random.Random(f"square {seed} {camera['name']} {width}")
                square = square_for(camera, width, roads[camera["place"]], chance)
                earlier.append(square)
                maps[square] = pictures.map(square, camera)
                mapped[square] = square.mapped_share(outlines[camera["place"]])
            if maps[square].source is None and mapped[square] < MIN_MAPPED_SHARE:
                blank[width] += 1
            else:
                pairs.append((camera, view, square))
    if blank:
        counts = ", ".join(f"{count:,} at {width:,} m" for width, count in sorted(blank.items()))
        problem = f"over {1 - MIN_MAPPED_SHARE:.0%} of their map would lie past the edge of the extract ({counts})"
        if not pairs:
            raise InputError(f"locate: no items, as {problem}; lower locate.widths_m, or use a larger extract")
        warnings.warn(f"Some items are left out, as {problem}. A larger extract would hold them.", stacklevel=3)
    pictures.approve([picture for _, view, square in pairs for picture in (view, maps[square])])

    failed: dict[Path, str] = {}
    # Place by place, from the one whose scene is still in memory. No map is bought for a view that cannot be had.
    for place in reversed(list(roads)):
        here = [(view, maps[square]) for camera, view, square in pairs if camera["place"] == place]
        failed |= pictures.make([view for view, _ in here])
        failed |= pictures.make([sheet for view, sheet in here if view.path not in failed])

    rows, lost, grounds = [], Counter[str](), {}
    for camera, view, square in pairs:
        if square not in grounds:
            grounds[square] = _stored(square.roads(roads[camera["place"]]), folder)
        stored, sheet = grounds[square], maps[square]
        if cause := failed.get(view.path) or failed.get(sheet.path) or (not stored and "its map has no public road"):
            lost[cause] += 1
            continue
        name, width, (x, y) = camera["name"], square.width_m, square.xy(camera["lat"], camera["lng"]).round(2)
        rows.append(
            {"id": f"{name}/{width}", "camera": name, "width_m": width, "cluster": sheet.path.stem}
            | {"place": camera["place"], "source": pictures.source, "x": x, "y": y, "heading": camera["answer_heading"]}
            | {"lat": camera["lat"], "lng": camera["lng"], "fov": camera.get("fov", pictures.fov)}
            | {"side": pictures.side(width), "mapped": round(mapped[square], 3)}
            | {"image_map": sheet.path, "image_sv": view.path}
            | {"roads": stored, "credit": " ".join(dict.fromkeys([view.credit, sheet.credit]))}
        )
    for cause, count in lost.most_common(5):
        if not rows:
            raise InputError(f"locate: no item could be made; {count:,} of {len(pairs):,} fail with: {cause}")
        warnings.warn(f"{count:,} of {len(pairs):,} items are left out: {cause}", stacklevel=3)
    return pd.DataFrame(rows)


def read_items(path: Path) -> pd.DataFrame:
    """The table of `make_items`, from the CSV file that it was written to."""
    texts = ["id", "camera", "cluster", "place", "source", "image_map", "image_sv", "roads", "credit"]
    measures = ["x", "y", "heading", "lat", "lng", "fov", "mapped"]
    types = dict.fromkeys(texts, str) | dict.fromkeys(measures, float) | {"width_m": int, "side": int}
    try:
        items = pd.read_csv(path, usecols=list(types), dtype=types, keep_default_na=False, na_values={"fov": ""})
    except ValueError:
        raise InputError(f"{path} is damaged; run notebook 14 to write it again") from None
    items[texts] = items[texts].map(as_typed)
    return items


def _stored(roads: np.ndarray, folder: Path) -> str:
    """The name of a file of road points, or "" if there are none."""
    if not len(roads):
        return ""
    roads, encoded = roads.round(1), io.BytesIO()
    name = f"{fingerprint(roads.tolist())}.npy"
    np.save(encoded, roads)
    atomic_write(folder / name, encoded.getvalue())
    return name
