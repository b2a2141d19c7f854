"""The item viewer's data. One script shows it, which the report feeds from files and JupyterLab from its kernel."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from .._io.files import atomic_write, fingerprint, without_paths
from .._io.pictures import UNREADABLE, any_size, jpeg, open_picture, read_header
from ..evaluation import Review
from .pages import WITHHELD
from .status import NotebookStatuses

# A run as the viewer loads it: a small index for filtering, and the replies in parts of about a megabyte.

PART_CHARACTERS, MAX_PART_ITEMS = 1_000_000, 200
# A bit each, in the order of OUTCOMES in item.js. An item with several samples has the bits of them all.
OUTCOMES = ("right", "wrong", "unparsed", "truncated", "refused", "failed", "undecided")
_WORDS = ("raw", "reasoning", "transcript", "judge_raw", "error")
_SHOWN = (*_WORDS, "pred", "judge", "sample", "confidence", "tool_errors", "input_tokens", "output_tokens", "extracted")
_ITEM = ("question", "answer", "description", "provenance", "credit", "arrows", "images")
_IN_BROWSERS = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp"}


class Pack:
    """`address` gives the viewer's name for an image, or "" if it is lost. A transcript's paths start at `folder`."""

    def __init__(self, review: Review, folder: Path, address: Callable[[Path, bool], str]) -> None:
        self._review, self._folder, self._address = review, folder, address
        keys, scores = ["dataset", "id"], review.scores
        self._items = review.items.reset_index(drop=True)
        self._places = self._items[keys].reset_index(names="item")
        run, self._runs = pd.factorize(scores["run"])
        item = scores[keys].merge(self._places, how="left")["item"].to_numpy(int)
        self._cells = pd.DataFrame({"item": item, "run": run, "outcome": _outcomes(scores)})
        characters = sum(scores[name].str.len().sum() for name in _WORDS if name in scores) + 100 * len(scores)
        self._size = int(np.clip(PART_CHARACTERS * len(self._items) // max(characters, 1), 1, MAX_PART_ITEMS))
        self.parts = math.ceil(len(self._items) / self._size)
        self._tags = review.tags.astype("str").merge(self._places.astype(dict.fromkeys(keys, "str")))

    def index(self) -> dict[str, Any]:
        items, scores, cells = self._items, self._review.scores, self._cells
        outcomes, choices = (np.zeros((len(self._runs), len(items)), int) for _ in range(2))
        np.bitwise_or.at(outcomes, (cells["run"], cells["item"]), cells["outcome"])
        # Open answers are never alike to the letter, so two agree if they have the same verdict.
        said = scores["pred"].fillna("") if "arrows" in items else scores["correct"].astype("str")
        votes = cells[["run", "item"]].assign(choice=pd.factorize(said)[0] + 1)[scores["correct"].notna().to_numpy()]
        usual = votes.value_counts().reset_index().drop_duplicates(["run", "item"])
        choices[usual["run"], usual["item"]] = usual["choice"]

        about = scores[["run", "prompt", "scoring"]].drop_duplicates().fillna("")
        runs = [
            {
                "name": name,
                "about": ", ".join(
                    dict.fromkeys([*(f"prompt {x}" for x in rows["prompt"] if x != "none"), *rows["scoring"]])
                ),
                "isModel": not rows["scoring"].isin(["baseline", "person"]).all(),
                "outcomes": outcomes[place].tolist(),
                "choices": choices[place].tolist(),
            }
            for place, (name, rows) in enumerate(about.groupby("run", sort=False))
        ]
        facets = {"Data set": _members([[name] for name in items["dataset"]])}
        facets |= {name: _members(items[name]) for name in self._review.facets}
        if len(by_models := outcomes[[run["isModel"] for run in runs]] & 3):
            names = ["", "Every model run is right", "No model run is right", "Some model runs are right"]
            solved = _members([[names[bits]] if bits else [] for bits in np.bitwise_or.reduce(by_models)])
            facets["Difficulty"] = facets.get("Difficulty", {}) | solved
        tagged = self._tags.groupby("mode")[["run", "item"]]
        return {
            **{"ids": items["id"].tolist(), "runs": runs, "partSize": self._size},
            "facets": {name: list(members.items()) for name, members in facets.items()},
            "tags": [[mode, rows.to_numpy().tolist()] for mode, rows in tagged],
            "imageNames": self._review.image_names,
        }

    def part(self, number: int) -> list[dict[str, Any]]:
        """Its items, each with every run's `replies` and `tags`."""
        first, end = number * self._size, (number + 1) * self._size
        chosen = self._items[first:end]
        items: list[dict[str, Any]] = [
            item | {"replies": [], "tags": []} for item in _records(chosen, ("dataset", *_ITEM))
        ]
        for item, (_, facets) in zip(items, chosen[list(self._review.facets)].iterrows(), strict=True):
            item["images"] = [self._address(Path(path), True) for path in item.get("images", ())]
            item["facets"] = [text for texts in facets for text in texts]
        cells = self._cells[self._cells["item"].between(first, end - 1)]
        replies = _records(self._review.scores.iloc[cells.index], _SHOWN)
        for reply, (item, run, outcome) in zip(replies, cells.to_numpy().tolist(), strict=True):
            if "transcript" in reply:
                reply["transcript"] = [self._turn(turn) for turn in json.loads(reply["transcript"])]
            items[item - first]["replies"].append(reply | {"run": run, "outcome": outcome})
        for tag in self._tags[self._tags["item"].between(first, end - 1)].to_dict("records"):
            items[tag["item"] - first]["tags"].append(tag)
        return items

    def _turn(self, turn: dict[str, Any]) -> dict[str, Any]:
        # A solver may have shown a picture from anywhere, of whose licence we know nothing.
        paths = [Path(name) for name in turn.get("images", ())]
        images = [self._address(self._folder / x, not x.is_absolute() and ".." not in x.parts) for x in paths]
        calls = [f"{call['name']}({_as_text(call['arguments'])})" for call in turn.get("tool_calls", ())]
        return turn | {"images": images, "tool_calls": calls}


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _outcomes(scores: pd.DataFrame) -> np.ndarray:
    status, correct = scores["status"], scores["correct"]
    found = {
        "right": correct.fillna(False),
        "wrong": ~correct.fillna(True),
        "unparsed": status.isin(["complete", "refused"]) & scores["pred"].isna(),
        "truncated": status == "truncated",
        "refused": status == "refused",
        "failed": status == "error",
        "undecided": correct.isna() & (status != "error"),
    }
    return np.array([found[name].to_numpy(int) << bit for bit, name in enumerate(OUTCOMES)]).sum(axis=0)


def _members(cells: Any) -> dict[str, list[int]]:
    members = defaultdict(list)
    for place, texts in enumerate(cells):
        for text in texts:
            members[text].append(place)
    return dict(sorted(members.items()))


def _records(table: pd.DataFrame, columns: tuple[str, ...]) -> list[dict[str, Any]]:
    """Without what is missing or blank."""
    chosen = table.filter(columns)
    cells = [list(x) if x.dtype == object else pa.array(x, from_pandas=True).to_pylist() for _, x in chosen.items()]
    return [
        {name: value for name, value in zip(chosen, row, strict=True) if value or value == 0.0}
        for row in zip(*cells, strict=True)
    ]


def suffix_for_browsers(path: Path) -> str:
    """The suffix under which a browser shows the file as it is, as our readers do. "" if it must be converted."""
    with any_size():
        header = read_header(path)
    return "" if header.edition else _IN_BROWSERS.get(header.format, "")


def for_browsers(path: Path) -> bytes:
    """Any picture at its full size, in a format that browsers show."""
    if suffix_for_browsers(path):
        return path.read_bytes()
    with any_size():
        return jpeg(open_picture(path), 90)


# The viewer's files in a report. They are scripts, since a page that is opened from disk may fetch nothing else.

FOLDER, _STAMP = "items", "made-from.json"


def write_viewer(report: Path, standings: NotebookStatuses, has_scores: bool) -> list[str]:
    """Bring the viewer's files in the folder `report` up to date. Returns the numbers of the notebooks it draws on."""
    benchmark, data, folder = standings.benchmark, standings.run.data, report / FOLDER
    if not (has_scores and benchmark.review):
        _remove_others(folder, set())
        return []
    inputs = sorted({*(file for stage in benchmark.stages.values() for file in stage.writes), *benchmark.reviewed})
    shares = benchmark.may_share(data)
    stamp = fingerprint(standings.digests.package, shares, [standings.digests.of(data / file) for file in inputs])
    with suppress(OSError, ValueError, TypeError):
        made_from, files, notebooks = json.loads((folder / _STAMP).read_bytes())
        if made_from == stamp and files == len(list(folder.iterdir())):
            return notebooks
    kept: set[Path] = set()

    @cache
    def address(path: Path, is_ours: bool) -> str:
        """Imagery with no licence stays outside the report, where only this machine finds it."""
        try:
            suffix, may_copy = suffix_for_browsers(path), shares and is_ours
            if may_copy or not suffix or not path.is_relative_to(standings.run.out):
                name = standings.digests.of(path) + (suffix or ".jpg")
                if not (copy := (folder if may_copy else data / WITHHELD / FOLDER) / name).exists():
                    atomic_write(copy, for_browsers(path))
                kept.add(path := copy)
        except UNREADABLE:
            return ""
        return quote(os.fsencode(Path(os.path.relpath(path, report)).as_posix()))

    def store(name: str, content: object) -> None:
        kept.add(path := folder / f"{name}.js")
        # A browser reads JSON several times faster than the same as a script.
        text = json.dumps(without_paths(content), separators=(",", ":"))
        atomic_write(path, f'receive("{name}", JSON.parse({json.dumps(text)}));\n')

    (folder / _STAMP).unlink(missing_ok=True)
    pack = Pack(review := benchmark.review(data), data, address)
    for number in range(pack.parts):
        store(str(number), pack.part(number))
    store("index", pack.index())
    for each in (folder, data / WITHHELD / FOLDER):
        _remove_others(each, kept)
    notebooks = sorted(review.scores["notebook"].unique())
    atomic_write(folder / _STAMP, json.dumps([stamp, len(list(folder.iterdir())) + 1, notebooks]))
    return notebooks


def _remove_others(folder: Path, kept: set[Path]) -> None:
    for path in set(folder.glob("*")) - kept:
        if path.is_file():
            path.unlink()
