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
from ..evaluation import TAG_COLUMNS
from .pages import WITHHELD
from .results import SavedRun, is_shareable
from .status import NotebookStatuses

PART_CHARACTERS, MAX_PART_ITEMS = 1_000_000, 200
# A bit each, in the order of OUTCOMES in item.js. An item with several samples has the bits of them all.
OUTCOMES = ("right", "wrong", "unparsed", "truncated", "refused", "failed", "undecided")
# The viewer's own filters, as links name them. A task's facets are further ones.
FILTERS = ("item", "run", "outcome", "against", "relation", "tag", "search", "dataset", "solved")
FOLDER, _STAMP = "items", "made-from.json"
_WORDS = ("raw", "reasoning", "transcript", "judge_raw", "error")
_SHOWN = (
    *(*_WORDS, "pred", "judge", "sample", "person", "confidence"),
    *("tool_errors", "input_tokens", "output_tokens", "extracted"),
)
_POSITION = ("pred_x", "pred_y", "pred_heading", "error_m", "error_deg")
_IN_BROWSERS = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp"}


class Pack:
    """A run as the viewer loads it: a small index for filtering, and the replies in parts of about a megabyte.

    `address` gives the viewer's name for an image, or "" if it is lost. It is told whether the image may be shared.
    """

    def __init__(self, saved: SavedRun, address: Callable[[Path, bool], str]) -> None:
        self._folder, self._scores, self._address = saved.folder, saved.scores, address
        self._shareable = [is_shareable(each, saved.benchmark) for each in saved.results]
        keys, scores, items = ["part", "dataset", "id"], saved.scores, saved.items
        # Several notebooks may have asked one item.
        shown = zip(items["dataset"], items["id"], items["question"], map(tuple, items["images"]), strict=True)
        places = items[keys].assign(item=pd.factorize(pd.Series(list(shown)))[0])
        self._items = items[~places["item"].duplicated()].to_dict("records")
        run, self._runs = pd.factorize(scores["run"])
        item = scores[keys].merge(places, how="left")["item"].to_numpy(int)
        self._cells = pd.DataFrame({"item": item, "run": run, "outcome": _outcomes(scores)})
        characters = sum(scores[name].str.len().sum() for name in _WORDS if name in scores) + 100 * len(scores)
        self._size = int(np.clip(PART_CHARACTERS * len(self._items) // max(characters, 1), 1, MAX_PART_ITEMS))
        self.parts = math.ceil(len(self._items) / self._size)
        tags = [each.tags.assign(part=part) for part, each in enumerate(saved.results) if each.tags is not None]
        tags = [pd.DataFrame(columns=[*TAG_COLUMNS, "part"]), *tags]
        tagged = pd.concat(tags).astype(dict.fromkeys(TAG_COLUMNS, "str") | {"part": "int"}).fillna("").merge(places)
        self._tags = tagged[[*TAG_COLUMNS, "item"]].drop_duplicates()

    def index(self) -> dict[str, Any]:
        cells = self._cells
        outcomes = np.zeros((len(self._runs), len(self._items)), int)
        np.bitwise_or.at(outcomes, (cells["run"], cells["item"]), cells["outcome"])
        choices, runs = self._choices(), []
        about = self._scores[["run", "prompt", "scoring"]].drop_duplicates().fillna("")
        for place, (name, rows) in enumerate(about.groupby("run", sort=False)):
            prompts = [f"prompt {prompt}" for prompt in rows["prompt"] if prompt not in ("", "none")]
            runs.append(
                {
                    "name": name,
                    "about": ", ".join(dict.fromkeys([*prompts, *rows["scoring"]])),
                    "isModel": not rows["scoring"].isin(["baseline", "person"]).all(),
                    "outcomes": outcomes[place].tolist(),
                    "choices": choices[place].tolist(),
                }
            )
        return {
            "ids": [item["id"] for item in self._items],
            "runs": runs,
            "partSize": self._size,
            "facets": self._facets(outcomes[[run["isModel"] for run in runs]]),
            "tags": [[mode, rows.to_numpy().tolist()] for mode, rows in self._tags.groupby("mode")[["run", "item"]]],
        }

    def _choices(self) -> np.ndarray:
        """A number for each run's commonest answer to each item, or 0 if it has none.

        Only letters are ever alike, so any other two answers agree if they have the same verdict.
        """
        scores, cells = self._scores, self._cells
        is_choice = np.array([item["kind"] == "choice" for item in self._items])[cells["item"]]
        said = scores["pred"].fillna("").where(is_choice, scores["correct"].astype("str"))
        votes = cells[["run", "item"]].assign(choice=pd.factorize(said)[0] + 1)[scores["correct"].notna().to_numpy()]
        usual = votes.value_counts().reset_index().drop_duplicates(["run", "item"])
        choices = np.zeros((len(self._runs), len(self._items)), int)
        choices[usual["run"], usual["item"]] = usual["choice"]
        return choices

    def _facets(self, of_models: np.ndarray) -> list[dict[str, Any]]:
        """Each further filter, with the places of the items that have each of its values."""
        facets: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        titles = {"dataset": "Data set", "solved": "Solved"}
        solved = ["", "Every model run is right", "No model run is right", "Some model runs are right"]
        outcomes = np.bitwise_or.reduce(of_models & 3)
        for place, item in enumerate(self._items):
            facets["dataset"][item["dataset"]].append(place)
            if outcomes[place]:
                facets["solved"][solved[outcomes[place]]].append(place)
            for title, texts in item["facets"].items():
                titles.setdefault(key := facet_key(title), title)
                for text in texts:
                    facets[key][text].append(place)
        return [{"key": key, "title": titles[key], "values": sorted(values.items())} for key, values in facets.items()]

    def part(self, number: int) -> list[dict[str, Any]]:
        """Its items, each with every run's `replies` and `tags`."""
        first, last = number * self._size, (number + 1) * self._size - 1
        items = [item | {"replies": [], "tags": []} for item in self._items[first : last + 1]]
        for item in items:
            item["images"] = [self._address(Path(path), self._shareable[item["part"]]) for path in item["images"]]
            item["facets"] = [text for texts in item["facets"].values() for text in texts]
        cells = self._cells[self._cells["item"].between(first, last)]
        replies = _records(self._scores.iloc[cells.index].filter([*_SHOWN, *_POSITION]))
        for reply, (place, run, outcome) in zip(replies, cells.to_numpy().tolist(), strict=True):
            item = items[place - first]
            if "transcript" in reply:
                turns = json.loads(reply["transcript"])
                reply["transcript"] = [self._turn(turn, self._shareable[item["part"]]) for turn in turns]
            item["replies"].append(reply | {"run": run, "outcome": outcome})
        for tag in self._tags[self._tags["item"].between(first, last)].to_dict("records"):
            items[tag["item"] - first]["tags"].append(tag)
        return items

    def _turn(self, turn: dict[str, Any], shareable: bool) -> dict[str, Any]:
        images = []
        for path in map(Path, turn.get("images", ())):
            # A solver may have shown a picture from anywhere, of whose licence we know nothing.
            is_inside = not path.is_absolute() and ".." not in path.parts
            images.append(self._address(self._folder / path, shareable and is_inside))
        calls = [f"{call['name']}({_as_text(call['arguments'])})" for call in turn.get("tool_calls", ())]
        return turn | {"images": images, "tool_calls": calls}


def facet_key(title: str) -> str:
    """A facet's name in links, which is none of the viewer's own."""
    key = title.lower().replace(" ", "_")
    return f"item_{key}" if key in FILTERS else key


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


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Without what is missing, blank or infinite, which JSON has no room for."""
    rows = pa.Table.from_pandas(table.replace([np.inf, -np.inf], np.nan), preserve_index=False).to_pylist()
    return [{name: value for name, value in row.items() if value is not None and value != ""} for row in rows]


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


def write_viewer(report: Path, statuses: NotebookStatuses, has_scores: bool) -> list[str]:
    """Bring the viewer's files in the folder `report` up to date. Returns the numbers of the notebooks it draws on.

    The files are scripts, since a page that is opened from disk may fetch nothing else.
    """
    run, benchmark, digests = statuses.run, statuses.benchmark, statuses.digests
    folder, withheld = report / FOLDER, run.data / WITHHELD / FOLDER
    if not has_scores:
        _remove_others(folder, set())
        return []
    written = {file for stage in benchmark.stages.values() for file in stage.writes}
    inputs = [digests.of(run.data / file) for file in sorted({*written, *benchmark.result_files, "results"})]
    shares = benchmark.may_share(run.data)
    stamp = fingerprint(digests.package, shares, inputs)
    with suppress(OSError, ValueError, TypeError):
        made_from, files, notebooks = json.loads((folder / _STAMP).read_bytes())
        if made_from == stamp and files == len(list(folder.iterdir())):
            return notebooks
    kept: set[Path] = set()

    def placed(path: Path, may_copy: bool) -> Path:
        """Imagery with no licence stays outside the report, where only this machine finds it."""
        suffix = suffix_for_browsers(path)
        if may_copy or not suffix:
            copy = (folder if may_copy else withheld) / (digests.of(path) + (suffix or ".jpg"))
            if not copy.exists():
                atomic_write(copy, for_browsers(path))
            return copy
        if path.is_relative_to(run.out):
            return path
        # The way from the report to any other folder would tell where things lie on this machine.
        link = withheld / (fingerprint(str(path)) + suffix)
        if not link.is_symlink():
            withheld.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
        return link

    @cache
    def address(path: Path, shareable: bool) -> str:
        try:
            kept.add(shown := placed(path, shares and shareable))
        except UNREADABLE:
            return ""
        return quote(os.fsencode(Path(os.path.relpath(shown, report)).as_posix()))

    def store(name: str, content: object) -> None:
        kept.add(path := folder / f"{name}.js")
        # A browser reads JSON several times faster than the same as a script.
        text = json.dumps(without_paths(content), separators=(",", ":"))
        atomic_write(path, f'receive("{name}", JSON.parse({json.dumps(text)}));\n')

    (folder / _STAMP).unlink(missing_ok=True)
    saved = SavedRun.read(run.data, run.benchmark)
    if saved.results:
        pack = Pack(saved, address)
        for number in range(pack.parts):
            store(str(number), pack.part(number))
        store("index", pack.index())
    for each in (folder, withheld):
        _remove_others(each, kept)
    notebooks = sorted({each.notebook for each in saved.results})
    if notebooks:
        atomic_write(folder / _STAMP, json.dumps([stamp, len(list(folder.iterdir())) + 1, notebooks]))
    return notebooks


def _remove_others(folder: Path, kept: set[Path]) -> None:
    for path in set(folder.glob("*")) - kept:
        if not path.is_dir():
            path.unlink()
