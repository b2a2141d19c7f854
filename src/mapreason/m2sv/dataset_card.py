"""What a built data set says of itself: which images it holds, its card, and what may be asked of it."""

import json
import os
import re
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
import yaml

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint
from .._io.settings import Settings
from .._migrations import NUMBERED_ID, keeps_first_order, read_drawing
from .imagery.base import DRAWN_CREDIT

# Which of a data set's image files are there and undamaged.

SPLITS = ("train", "validation", "test")
# Not in the manifest, whose bytes tell stored scores and adapters which benchmark they belong to.
_CHECKSUMS = "checksums.json"


def is_whole(path: Path) -> bool:
    """Whether `path` exists, and starts and ends as a JPEG does."""
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(2)
            file.seek(-2, os.SEEK_END)
            return start + file.read() == b"\xff\xd8\xff\xd9"
    except OSError:
        return False


class StoredImages:
    """The images that `folder` holds now. Unless `thorough`, only those changed since the last build are read whole."""

    def __init__(self, folder: Path, thorough: bool) -> None:
        self._folder = folder
        self._listed = {split: {path.name for path in (folder / split).glob("*.jpg")} for split in SPLITS}
        self._sound: dict[tuple[str, str], bool] = {}
        self._checksums: dict[str, tuple[int, int]] = {}
        self._read_from_ns = 0
        # Without this file, as in a build that was killed, an image is judged by its two ends.
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            recorded = json.loads((folder / _CHECKSUMS).read_bytes())
            if recorded["format_version"] == formats.DATASET.version:
                self._checksums = {name: (size, crc) for name, (size, crc) in recorded["size_and_crc32"].items()}
                self._read_from_ns = 0 if thorough else (folder / _CHECKSUMS).stat().st_mtime_ns

    def has(self, split: str, name: str) -> bool:
        if (split, name) not in self._sound:
            self._sound[split, name] = name in self._listed[split] and self._check(self._folder.joinpath(split, name))
        return self._sound[split, name]

    def find(self, name: str, split: str) -> str | None:
        """A split that has the image, and `split` itself if that does."""
        return next((each for each in (split, *SPLITS) if self.has(each, name)), None)

    def record(self, images: Iterable[tuple[str, str]]) -> None:
        """Keep the checksum of each (split, name), now that the missing ones have been made."""
        for split, name in images:
            if name not in self._checksums or not self.has(split, name):
                data = self._folder.joinpath(split, name).read_bytes()
                self._checksums[name] = (len(data), zlib.crc32(data))
        content = formats.DATASET.stamp(size_and_crc32=self._checksums)
        atomic_write(self._folder / _CHECKSUMS, json.dumps(content, sort_keys=True) + "\n")

    def _check(self, path: Path) -> bool:
        with suppress(OSError, KeyError):
            (size, crc), now = self._checksums[path.name], path.stat()
            # A whole JPEG of another size was put there on purpose, and is not ours to replace.
            if now.st_size == size and now.st_mtime_ns >= self._read_from_ns:
                return zlib.crc32(path.read_bytes()) == crc
        return is_whole(path)


# The README of a data set, whose header `datasets` and the Hugging Face hub read.

_HUB_LICENCES = {"cc-by-4.0", "cc-by-sa-4.0", "cc0-1.0", "etalab-2.0", "mit"}
MAX_CREDITS = 50
# How fast, how dear and from which mirror: the same items come of any of these.
_NOT_SHAPING = ("workers", "requests_per_second", "api_key_env", "dollars_per_1000", "nominatim_url", "overpass_url")
_NOT_SET_BY_USERS = ("short_fingerprints", "kept_underground")
LICENCE_COLUMNS = ("sv_licence", "map_licence")
# What people and catalogues write where there is none.
_NO_LICENCE = {"", "none", "no", "n/a", "unknown", "unlicensed", "proprietary", "all rights reserved"}


def _is_drawn(row: Mapping[str, Any]) -> bool:
    return row["source"] == "rendered" and row["credit"] == DRAWN_CREDIT and "sv_licence" not in row


def _licences(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Our own drawings have no columns for it, and are under the ODbL."""
    stated = (row.get(column, "ODbL-1.0" if _is_drawn(row) else "") for row in rows for column in LICENCE_COLUMNS)
    return {(name or "").strip() for name in stated}


def may_share(rows: Iterable[Mapping[str, Any]]) -> bool:
    """Whether every image has a licence."""
    return not any(name.lower() in _NO_LICENCE for name in _licences(rows))


def credits_no_licence(text: str) -> bool:
    """Whether `text` holds a credit with no licence, such as "Street view: Ada (not for sharing)."."""
    stated = {name.strip() for name in re.findall(r"\(([^()]*)\)\.", text.lower())}
    return "Street view: own photograph." in text or bool(stated & {*_NO_LICENCE, "not for sharing"})


def stored_rows(folder: Path) -> list[dict[str, Any]]:
    """What the card and the viewer need of each item in `folder`. Unlike `read_dataset`, it looks at no image."""
    wanted = ("id", "question", "answer", "place", "source", "credit", "sv_source", "map_source", *LICENCE_COLUMNS)
    rows = []
    for split in SPLITS:
        if (path := folder / split / "metadata.parquet").is_file():
            try:
                table = pq.ParquetFile(path)
                stored = table.read([x for x in table.schema_arrow.names if x in wanted or x.endswith("_file_name")])
            except (OSError, ValueError):
                raise InputError(f"{path} is damaged; run notebook 02 to make it again") from None
            home = f"{path.parent}/"
            for row in stored.to_pylist():
                images = {name: home + row[f"{name}_file_name"] for name in ("image_map", "image_sv")}
                rows.append(row | images | {"split": split})
    return rows


def holds_unlicensed(folder: Path) -> bool:
    """Whether any image of the data set in `folder` lacks a licence. A table that cannot be read shows none."""
    try:
        return not may_share(stored_rows(folder))
    except InputError:
        return True


def describe(folder: Path, rows: list[dict[str, Any]], blueprint_digest: str, imagery: Any) -> dict[str, Any]:
    """The `name` and `settings` of the data set being built in `folder`, and whether it has `matched_walls`."""
    settings = _sampled_with(folder.parent / "records" / "01_sampling.json", blueprint_digest)
    settings["rendering"] = imagery.settings.model_dump(mode="json", exclude=set(_NOT_SET_BY_USERS))
    sources = getattr(imagery, "sources", None)
    if isinstance(sources, Settings):
        settings["imagery"] = sources.model_dump(mode="json", include={"street", "overhead", "overhead_by_place"})
    both_drawn = any(row["source"] == "rendered" and row.get("map_source", "drawn") == "drawn" for row in rows)
    matched_walls = both_drawn and imagery.settings.cues.wall_colours == "matched"
    return {"name": _name(folder, rows), "settings": _shaping(settings), "matched_walls": matched_walls}


def read_about(folder: Path, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return read_drawing(folder)


def _name(folder: Path, rows: list[dict[str, Any]]) -> str:
    """Its profile's name, or outside a run a place's, and a digest of the items, as one profile gives many sets."""
    items = sorted(
        (row["id"], row["split"], row["answer"], *(os.path.basename(row[x]) for x in ("image_map", "image_sv")))  # noqa: PTH119
        for row in rows
    )
    stem = (
        folder.parent.name
        if folder.match("data/*/dataset")
        else min((row["place"] for row in rows), default="") or "junctions"
    )
    return f"{stem}-{fingerprint(items)[:6]}"


def _sampled_with(record: Path, blueprint_digest: str) -> dict[str, Any]:
    """The keys in notebook 01's `record`, if it made this very blueprint."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        made = json.loads(record.read_bytes())
        if blueprint_digest in made["results"].values():
            keys = ["seed", "extracts", "places", "sampling"]
            if made["keys"].get("pairs"):
                keys = ["seed", "pairs", "sampling"]
            if made["keys"].get("blueprint"):
                keys = ["blueprint"]
            return {key: made["keys"][key] for key in keys}
    return {}


def _shaping(value: Any, key: str = "") -> Any:
    """`value` less what is unset or shapes nothing, and less what is private: folders, and an address's query."""
    if isinstance(value, dict) and value.keys() == {"file", "digest"}:
        return f"{_shaping(value['file'].removeprefix('out:').removeprefix('root:'), 'path')} ({value['digest']})"
    if isinstance(value, dict):
        kept = (name for name in value if name not in _NOT_SHAPING and value[name] not in (None, "", [], {}))
        return {name: _shaping(value[name], name) for name in kept}
    if isinstance(value, list):
        return [_shaping(each, key) for each in value]
    if isinstance(value, str) and "://" in value:
        return re.sub(r"(?<=://)[^/]*@|[?#].*", "", value)
    return Path(value).name if isinstance(value, str) and (key == "path" or Path(value).is_absolute()) else value


def _plain(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(str(text).split()))


def card(rows: list[dict[str, Any]], files: dict[str, str], about: Mapping[str, Any], note: str = "") -> str:
    """`files` gives the pattern of each split's files. `note` follows the warning for unlicensed images."""
    licences = _licences(rows)
    if rows[0].get("sv_source") != "pairs":  # The positions and arrows come from OpenStreetMap.
        licences.add("ODbL-1.0")
    known = {"odbl-1.0": "odbl"} | {name: name for name in _HUB_LICENCES}
    header = {
        "pretty_name": about["name"],
        "task_categories": ["visual-question-answering"],
        "license": sorted({known.get(name.lower(), "other") for name in licences}),
        "configs": [{"config_name": "default", "data_files": [{"split": k, "path": v} for k, v in files.items()]}],
    }
    splits = "".join(f"| {split} | {count:,} |\n" for split, count in Counter(row["split"] for row in rows).items())
    places = ", ".join(f"{_plain(name)} ({n:,})" for name, n in sorted(Counter(row["place"] for row in rows).items()))
    street, overhead = (
        ", ".join(sorted({row.get(column, "drawn" if _is_drawn(row) else "custom source") for row in rows}))
        for column in ("sv_source", "map_source")
    )
    credits = sorted({row["credit"] for row in rows})
    listed = "".join(f"- {_plain(credit)}\n" for credit in credits[:MAX_CREDITS])
    more = f"- and {len(credits) - MAX_CREDITS:,} more\n" if len(credits) > MAX_CREDITS else ""
    warning = (
        "" if may_share(rows) else f"**Some of these images have no licence that lets you share them.** {note}\n\n"
    )
    if about["matched_walls"]:
        warning += (
            "**Matched walls.** A building's walls have the colour of its roof on the map, "
            "so many items can be answered by colour alone.\n\n"
        )
    telling = "`answer_heading` tells the answer. "
    if any(NUMBERED_ID.fullmatch(row["id"]) for row in rows):
        telling = "`answer_heading`, and the arm's number in an `id`, tell the answer. "
    settings = textwrap.indent(yaml.safe_dump(about["settings"], sort_keys=False, allow_unicode=True), "    ")
    built = (
        f"## Settings\n\nA file is given with the start of its SHA-256.\n\n{settings}\n" if about["settings"] else ""
    )
    return (
        f"---\n{yaml.safe_dump(header)}---\n# {_plain(about['name'])}\n\n"
        f"{len(rows)} items ({rows[0]['source']}), built by mapreason. "
        "Each asks along which arrow on a north-up map a street view faces. That is the task of the m2sv paper, but "
        "this is not its authors' data set, and scores on the two do not compare. "
        f"Street views: {street}. Maps: {overhead}.\n\n{warning}"
        f"| Split | Items |\n|---|---|\n{splits}\nPlaces: {places}.\n\n{built}## Use\n\n"
        "Show a model `image_map`, `image_sv` and `question` alone, and compare its letter with `answer`. "
        f"{telling}Items with the same `cluster` share a junction or lie close, and are not independent.\n\n"
        f"## Credit\n\nEach item's `credit` must travel with its images.\n\n{listed}{more}"
    )


# How a built data set's items are put to models and people: in which order, and under which name.

MATCHED_WALLS = " (matched walls)"


def dataset_name(dataset: Path, split: str, items: pd.DataFrame) -> str:
    """The name that tables give a split of the folder `dataset`. It tells what sets its scores apart from others."""
    name = f"{dataset.absolute().parent.name} {split}"
    if read_drawing(dataset)["matched_walls"]:
        return name + MATCHED_WALLS
    if "map_source" not in items:
        return name
    # `source` speaks of the street view alone.
    unlike = items["map_source"].eq("drawn") != items["sv_source"].eq("drawn")
    if not unlike.any():
        return name
    kind = "aerial" if items["sv_source"].iloc[0] == "drawn" else "drawn"
    return f"{name} ({kind} maps)" if unlike.all() else f"{name} (some {kind} maps)"


def as_asked(items: pd.DataFrame, spread: bool) -> pd.DataFrame:
    """Rows of `read_dataset` with their `dataset` name. If `spread`, in the order that their profile asks them."""
    homes = items["image_map"].map(lambda path: Path(path).absolute().parent)
    names = {home: dataset_name(home.parent, home.name, items) for home in homes.unique()}
    items = items.assign(dataset=homes.map(names))
    if not spread or items.empty:
        return items
    dataset = homes.iloc[0].parent
    seed = read_drawing(dataset)["settings"].get("seed", 0)
    return in_asking_order(items, seed, dataset)


def in_asking_order(items: pd.DataFrame, seed: int, dataset: Path) -> pd.DataFrame:
    """A shuffle that visits every junction before it returns to any, and spreads each answer evenly.

    Left to luck, one letter can be right for half of a short run, and a model that always says it looks skilled.
    """
    items = items.reset_index(drop=True)
    keys = items[["cluster", "answer"]].assign(
        draw=[fingerprint(seed, each) for each in items["cluster"]], options=items["options"].map(len)
    )
    # Each junction starts one letter further on than the last.
    turn = keys.groupby("options")["draw"].rank(method="dense")
    steps = (keys["answer"].map(ord) - turn) % keys["options"]
    offset = pd.Series(0.5, keys.index)
    if not keeps_first_order(dataset, items["id"]):
        # Without these lots the answers would run A, B, C, A, ..., both down the rows and within a junction.
        steps = _lots(items, seed, "visit").where(steps > 0, -1)
        keys["draw"], offset = _lots(items, seed, "rank"), _lots(items, seed, "offset")
    keys["visit"] = steps.groupby(keys["cluster"]).rank(method="first")
    # Within a round of visits, each kind of answer is spread evenly from start to end.
    kinds = keys.groupby(["visit", "options", "answer"])["draw"]
    keys["place"] = (kinds.rank(method="first") - offset) / kinds.transform("size")
    return items.loc[keys.sort_values(["visit", "place", "draw"]).index].reset_index(drop=True)


def _lots(items: pd.DataFrame, seed: int, purpose: str) -> pd.Series:
    """A number from 0 to 1 for each item."""
    return items["id"].map(lambda item: int(fingerprint(seed, purpose, item)[:12], 16) / 16**12)
