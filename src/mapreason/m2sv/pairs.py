"""A benchmark from pairs of ground and overhead images that are already on disk: listing, sampling and cutting them."""

import csv
import math
import string
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._io.errors import InputError
from .._io.files import file_digest, fingerprint, read_text, refuse_larger
from .._io.http import UnavailableError
from .._io.journal import depend_on
from .._io.pictures import UNREADABLE, open_picture
from .._io.tables import read_table
from .blueprint import COLUMNS, SPLIT_WORDS, arm_id
from .geometry import compass, leaders, pairs_within_square, read_degrees
from .imagery.base import Item, Rendering, View
from .imagery.panoramas import cut_panorama
from .sampling import assign_answers
from .settings import Pairs, Sampling
from .sites import MAP_WIDTH_M, assign_splits

# Listing the pairs


class Tile(NamedTuple):
    """A north-up picture, in which the camera stands `right` of and `down` from the centre, in shares of its width."""

    file: str
    right: float = 0
    down: float = 0


class Pair(NamedTuple):
    """`heading` is the bearing of the ground image's centre column, clockwise from north, and `fov` its span.

    Both are in degrees, and what is unknown is NaN. The first of `tiles` holds the camera, and any others adjoin it.
    """

    name: str
    ground: str
    tiles: tuple[Tile, ...]
    place: str
    split: str = ""
    heading: float = 0
    fov: float = 360
    lat: float = math.nan
    lng: float = math.nan


_RANGES = {"heading": (-360, 360), "fov": (10, 360), "lat": (-90, 90), "lng": (-180, 180)}
_ALIASES = {"latitude": "lat", "longitude": "lng", "lon": "lng"}
VIGOR_TILE_PX = 640
CANBERRA_UTM = "EPSG:32755"


def read_pairs(settings: Pairs) -> dict[str, Pair]:
    """The pairs by name. No image is opened, and their files are named from `settings.folder`."""
    reader = {"csv": _listed, "cvusa": _cvusa, "cvact": _cvact, "vigor": _vigor}[settings.layout]
    pairs: dict[str, Pair] = {}
    for pair in reader(settings.path):
        if pair.name in pairs:
            raise InputError(f"{settings.path}: '{pair.name}' is listed twice")
        pairs[pair.name] = pair
    if not pairs:
        raise InputError(f"{settings.path}: lists no pair in the layout '{settings.layout}'; see docs/photographs.md")
    return pairs


def _listed(path: Path) -> Iterator[Pair]:
    refuse_larger(path, 200, "a list of pairs")
    table = read_table(path, ["ground", "overhead", "heading"], _ALIASES)
    has_splits = "split" in table and any(table["split"])
    for line, row in table.iterrows():
        where = f"{path}, line {line}"
        if blank := [column for column in ("ground", "overhead", "heading") if not row[column]]:
            raise InputError(f"{where}: {blank[0]} is empty")
        numbers = {name: read_degrees(row[name], name, where, *_RANGES[name]) for name in _RANGES if row.get(name)}
        if ("lat" in numbers) != ("lng" in numbers):
            raise InputError(f"{where}: lat and lng must be given together")
        split = SPLIT_WORDS.get(row.get("split", "").lower(), "")
        if has_splits and not split:
            raise InputError(f"{where}: split must be train, validation or test, not '{row['split'][:40]}'")
        ground, overhead = (row[column].replace("\\", "/") for column in ("ground", "overhead"))
        name, place = row.get("id") or _shown(ground), row.get("place") or path.stem
        yield Pair(name, ground, (Tile(overhead),), place, split, **{"fov": math.nan} | numbers)


def _cvusa(folder: Path) -> Iterator[Pair]:
    """Papers test on the split that is called `val`, here as in CVACT."""
    for split, name in {"train": "train", "test": "val"}.items():
        if (path := folder / "splits" / f"{name}-19zl.csv").is_file():
            for line, cells in enumerate(csv.reader(read_text(path).splitlines()), start=1):
                if len(cells) == 1:
                    raise InputError(f"{path}, line {line}: must have the overhead's path and then the panorama's")
                if cells:
                    yield Pair(Path(cells[1]).stem, cells[1].strip(), (Tile(cells[0].strip()),), "CVUSA", split)


def _cvact(folder: Path) -> Iterator[Pair]:
    from pyproj import Transformer
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    path = folder / "ACT_data.mat"
    try:
        stored = loadmat(str(path), simplify_cells=True)
        names = [str(name).strip() for name in np.atleast_1d(stored["panoIds"])]
        lng = lat = np.full(len(names), math.nan)
        if "utm" in stored:  # In Canberra the easting is the smaller.
            east, north = np.sort(np.reshape(stored["utm"], (len(names), 2))).T
            lng, lat = Transformer.from_crs(CANBERRA_UTM, "EPSG:4326", always_xy=True).transform(east, north)
        rows: dict[Any, Any] = {}
        for split, name in {"train": "train", "test": "val"}.items():
            listed = stored[f"{name}Set"]
            numbers = np.ravel(listed[f"{name}Ind"] if isinstance(listed, dict) else listed).astype(int)
            rows |= {range(len(names))[number - 1]: split for number in numbers}
    except (OSError, ValueError, LookupError, NotImplementedError, MatReadError):
        raise InputError(f"{path}: missing, or not CVACT's file with panoIds, trainSet and valSet") from None

    def found(name: str) -> str:
        files = [f"ANU_data_{part}/{name}.{suffix}" for part in ("small", "test") for suffix in ("jpg", "png")]
        return next((file for file in files if (folder / file).is_file()), files[0])

    for row, split in rows.items():
        name = names[row]
        ground, overhead = found(f"streetview/{name}_grdView"), found(f"satview_polish/{name}_satView_polish")
        yield Pair(name, ground, (Tile(overhead),), "CVACT", split, lat=float(lat[row]), lng=float(lng[row]))


def _vigor(folder: Path) -> Iterator[Pair]:
    """The same-area splits of each city that is on disk, with the corrected labels where they are."""
    for city in sorted(path.parent.name for path in folder.glob("*/panorama")):
        for split in ("train", "test"):
            path = folder / "splits__corrected" / city / f"same_area_balanced_{split}__corrected.txt"
            if not path.is_file():
                path = folder / "splits" / city / f"same_area_balanced_{split}.txt"
            lines = read_text(path).splitlines() if path.is_file() else []
            for number, line in enumerate(lines, start=1):
                try:
                    if line.strip():
                        yield _vigor_pair(line, city, split)
                except ValueError:
                    raise InputError(
                        f"{path}, line {number}: must be a panorama and its `tile d0 d1` triples"
                    ) from None


def _vigor_pair(line: str, city: str, split: str) -> Pair:
    """The camera is at row 320 + d0 and column 320 - d1 of each tile."""
    ground, *cells = line.split()
    name, lat, lng, _ = ground.rsplit(",", 3)
    first, *others = (
        Tile(f"{city}/satellite/{file}", -float(d1) / VIGOR_TILE_PX, float(d0) / VIGOR_TILE_PX)
        for file, d0, d1 in zip(cells[::3], cells[1::3], cells[2::3], strict=True)
    )
    return Pair(name, f"{city}/panorama/{ground}", (first, *others), city, split, lat=float(lat), lng=float(lng))


def _shown(file: str) -> str:
    """A file's name as it may be published: with no folder of this machine."""
    return Path(file).name if Path(file).expanduser().is_absolute() else file


# From pairs to a blueprint


def sample_pairs(
    settings: Pairs, sampling: Sampling | None = None, seed: int = 0, map_width_m: float = MAP_WIDTH_M
) -> pd.DataFrame:
    """A blueprint with an item for each pair, whose name is its `intersection_id`.

    Of `sampling`, only `total`, the splits and `items_per_junction: every_arm` count. Pairs that are under
    `map_width_m` apart lie close.
    """
    sampling = sampling or Sampling()
    table = pd.DataFrame(read_pairs(settings).values())
    # A file's name may hold its heading, so neither an item's id nor its place in the order follows from that.
    table["id"] = [f"pair{fingerprint(seed, name)[:12]}" for name in table["name"]]
    table = table.sort_values("id", ignore_index=True).iloc[: sampling.total]
    table["overhead"] = [tiles[0].file for tiles in table["tiles"]]
    table["cluster"] = pd.concat([_clusters(rows, map_width_m) for _, rows in table.groupby("split")])
    if any(table["split"]):
        _warn_of_shared_ground(table, map_width_m)
    else:
        table["split"] = _splits(table, sampling, seed, map_width_m)
        if lost := int((table["split"] == "").sum()):
            warnings.warn(f"{lost:,} of {len(table):,} pairs are given up to keep the splits apart.", stacklevel=2)
    random = np.random.default_rng(seed)
    items: list[dict[str, Any]] = []
    for _, rows in table[table["split"] != ""].groupby("split"):
        answers = assign_answers(np.full(len(rows), -1), settings.arrows, random)
        for pair, answer in zip(rows.itertuples(), answers, strict=True):
            items += _items(pair, answer, settings.arrows, sampling.items_per_junction == "every_arm")
    return pd.DataFrame(items).reindex(columns=[*COLUMNS, "at"]).sort_values("id", ignore_index=True)


def _clusters(table: pd.DataFrame, within_m: float) -> pd.Series:
    """Pairs that share a picture are one cluster, with all that lie within `within_m` of its first.

    Closeness is not passed on from pair to pair, or a densely photographed city would be one cluster.
    """
    rows = np.arange(len(table))
    firsts = [pd.Series(rows).groupby(table[x].to_numpy()).transform("first") for x in ("ground", "overhead")]
    links = coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.concatenate(firsts))), (len(rows),) * 2)
    groups = pd.Series(connected_components(links, directed=False)[1], table.index)
    placed = table[["lat", "lng"]].dropna().groupby(groups).first()
    joined = groups.map(pd.Series(placed.index[leaders(placed, within_m)], placed.index)).fillna(groups)
    return (table["name"] + ", " + table["place"]).groupby(joined).transform("first")


def _splits(table: pd.DataFrame, sampling: Sampling, seed: int, map_width_m: float) -> pd.Series:
    """By area where positions are known. The other clusters are dealt whole, in the random order of their ids."""
    positions = table[["lat", "lng"]].fillna(table.groupby("cluster")[["lat", "lng"]].transform("first"))
    placed = table.assign(**positions).dropna(subset="lat")
    splits = pd.Series("", table.index, object)
    if len(placed):
        splits[placed.index] = assign_splits(placed, sampling, seed, map_width_m)
    clusters = table["cluster"].drop(placed.index)
    sizes = clusters.groupby(clusters, sort=False).size()
    shares = pd.Series(sampling.shares).iloc[::-1]  # Test comes first, since every use needs it.
    reached = (sizes.cumsum() - sizes) / len(clusters) * shares.sum()
    dealt = pd.Series(shares.index[shares.cumsum().searchsorted(reached, side="right")], sizes.index)
    splits[clusters.index] = clusters.map(dealt)
    return splits


def _warn_of_shared_ground(table: pd.DataFrame, map_width_m: float) -> None:
    test, train = (table[table["split"] == split] for split in ("test", "train"))
    shared = set(test.index[test["overhead"].isin(train["overhead"]) | test["ground"].isin(train["ground"])])
    placed = test.dropna(subset="lat")
    shared.update(placed.index[pairs_within_square(placed, train.dropna(subset="lat"), map_width_m / 4)[0]])
    if shared:
        warnings.warn(
            f"The data set's own splits are kept, but {len(shared):,} of {len(test):,} test pairs share a picture with "
            f"a training pair or lie within {map_width_m / 4:g} m of one. A trained model has seen their ground.",
            stacklevel=3,
        )


def _items(pair: Any, answer: int, arrows: int, every_arm: bool) -> Iterator[dict[str, Any]]:
    """A panorama is faced in a random direction, and any other picture as it was taken."""
    random = np.random.default_rng(int(fingerprint(pair.id), 16))
    is_panorama = pair.fov == 360
    heading = random.uniform(0, 360) if is_panorama else pair.heading
    ring = [compass(round(compass(heading + 360 * turn / arrows), 3)) for turn in range(arrows)]
    others = random.permutation([letter for letter in range(arrows) if letter != answer])
    letters = dict(zip(ring, (string.ascii_uppercase[letter] for letter in (answer, *others)), strict=True))
    azimuths = sorted(ring)
    asked = {arm_id(pair.id, each): each for each in ring} if every_arm and is_panorama else {pair.id: ring[0]}
    for item, azimuth in asked.items():
        yield {
            **{"id": item, "uid": f"{pair.place}|{item}", "intersection_id": pair.name, "cluster": pair.cluster},
            **{"split": pair.split, "place": pair.place, "lat": pair.lat, "lng": pair.lng, "at": "pairs"},
            **{"azimuths": azimuths, "labels": [letters[each] for each in azimuths]},
            **{"answer": letters[azimuth], "answer_heading": azimuth},
        }


# Cutting an item's two images

# Raise this whenever the same files and settings would be cut differently.
CUTTING_VERSION = 1
# No ordinary lens spans this many degrees, so such a picture is a part of a panorama.
PANORAMIC_FOV = 180


class PairImages:
    """The imagery of a blueprint from `sample_pairs`. A picture that cannot be used leaves its item out."""

    source: Literal["rendered", "photographs"] = "photographs"

    def __init__(self, pairs: Pairs, settings: Rendering | None = None) -> None:
        self.settings, self._given, self._pairs = settings or Rendering(), pairs, read_pairs(pairs)
        if pairs.layout == "csv":  # A folder is watched whole.
            for pair in self._pairs.values():
                depend_on(self._path(pair.ground))
                depend_on(self._path(pair.tiles[0].file))

    def pair(self, item: Item) -> Pair:
        if item["intersection_id"] not in self._pairs:
            raise InputError(f"{self._given.path} has no pair '{item['intersection_id']}'; run notebook 01 again")
        return self._pairs[item["intersection_id"]]

    def overhead(self, item: Item) -> Image.Image:
        """A square as wide as the pair's overhead image, moved to put the camera at its centre."""
        first, *others = self.pair(item).tiles
        pictures = [(first, self._open(first.file))]
        pictures += [(tile, self._open(tile.file)) for tile in others if self._path(tile.file).is_file()]
        side = min(pictures[0][1].size)
        square = Image.new("RGB", (side, side))
        for tile, picture in reversed(pictures):
            camera = np.array(picture.size) / 2 + np.array([tile.right, tile.down]) * picture.width
            square.paste(picture, tuple(round(side / 2 - each) for each in camera))
        return square.resize((self.settings.size,) * 2, Image.Resampling.LANCZOS)

    def ground(self, item: Item) -> Image.Image:
        """The whole of the pair's ground image."""
        return self._open(self.pair(item).ground)

    def street_view(self, item: Item) -> Image.Image:
        """A panorama is cut along `answer_heading`. Any other photograph is shown whole, between black bars."""
        pair, picture = self.pair(item), self.ground(item)
        name, is_wide = _shown(pair.ground), picture.width >= 1.98 * picture.height
        if math.isnan(pair.fov) and is_wide:
            raise UnavailableError(f"{name}: as wide as a panorama, so give its fov")
        if not pair.fov >= PANORAMIC_FOV:
            return ImageOps.pad(picture, (self.settings.size,) * 2, Image.Resampling.LANCZOS)
        if pair.fov < 360:
            margin = round(picture.width * (360 / pair.fov - 1) / 2)
            picture = ImageOps.expand(picture, (margin, 0))
        try:
            return cut_panorama(picture, item["answer_heading"] - pair.heading, self.settings)
        except UnavailableError as error:
            raise UnavailableError(f"{name}: {error}") from None

    def _path(self, file: str) -> Path:
        return self._given.folder / Path(file).expanduser()

    def _open(self, file: str) -> Image.Image:
        path = self._path(file)
        if not path.is_file():
            raise UnavailableError(f"{_shown(file)}: there is no such file")
        try:
            picture = open_picture(path).convert("RGB")
        except (*UNREADABLE, Image.DecompressionBombError):
            raise UnavailableError(f"{_shown(file)}: cut short, damaged or not a picture") from None
        if picture.resize((64, 64), Image.Resampling.NEAREST).getcolors(1):
            raise UnavailableError(f"{_shown(file)}: a blank picture")
        return picture

    def fingerprint(self, item: Item, view: View) -> str:
        pair = self.pair(item)
        if view == "overhead":
            shape = [(self._digest(tile.file), tile.right, tile.down) for tile in pair.tiles]
            return fingerprint(CUTTING_VERSION, shape, self.settings.size)
        turn = round((item["answer_heading"] - pair.heading) % 360, 3)
        sizes = (str(pair.fov), self.settings.fov, self.settings.size)
        return fingerprint(CUTTING_VERSION, self._digest(pair.ground), turn, *sizes)

    def _digest(self, file: str) -> str:
        try:
            return file_digest(self._path(file))
        except (OSError, ValueError):
            return f"unread: {file}"

    def credit(self, item: Item) -> str:
        makers = self._given.credit or self.pair(item).place
        return f"Ground and overhead images: {makers} ({self._given.licence or 'not for sharing'})."

    def provenance(self, item: Item) -> dict[str, Any]:
        """The further columns of a data set with photographs."""
        return {
            **dict.fromkeys(("sv_source", "map_source"), "pairs"),
            **dict.fromkeys(("sv_licence", "map_licence"), self._given.licence),
            **{"sv_pano_id": item["intersection_id"], "sv_date": None, "sv_distance_m": None, "sv_replaced": False},
        }
