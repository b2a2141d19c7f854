"""The set of questions that notebook 20 saves, and that the later notebooks ask."""

import json
import os
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from .._asking.maps import map_version
from .files import as_table, first_few, is_file, records, where

FILE_NAME = "question_set.json"
ABOUT = ("dataset", "source", "credit")


def save_questions(
    questions: pd.DataFrame,
    data: str | Path,
    folder: str | Path = ".",
    *,
    dataset: str = "own",
    source: Literal["rendered", "scans", "supplied"] = "supplied",
    credit: str = "",
    seed: int = 0,
) -> pd.DataFrame:
    """Save `questions` as the set of the run folder `data`, and return them as `load_questions` will.

    Images that are not absolute are looked for in `folder`. Saving no questions removes the saved set.
    """
    data = Path(data).resolve()
    (data / FILE_NAME).unlink(missing_ok=True)
    if questions.empty:
        return load_questions(data)
    rows = records(in_asking_order(questions, seed))
    files = {name: absolute(Path(folder, name)) for row in rows for name in row["images"]}
    if absent := {name for name, file in files.items() if not is_file(file)}:
        problems = [
            f"{where(row)}: there is no image {files[name]}"
            for row in questions.to_dict("records")
            for name in map(str, row["images"])
            if name in absent
        ]
        raise InputError(f"the questions cannot be saved; {first_few(problems)}")
    # What lies under --out moves with it.
    out = data.parents[1] if data.parent.name == "data" else data
    stored = {
        name: Path(os.path.relpath(file, data) if file.is_relative_to(out) else file).as_posix()
        for name, file in files.items()
    }
    saved = formats.QUESTION_SET.stamp(dataset=dataset, source=source, credit=credit)
    rows = [row | {"images": [stored[name] for name in row["images"]]} for row in rows]
    # A set without levels keeps the bytes that it had before there were any, and so its saved replies.
    rows = [{name: value for name, value in row.items() if value or name != "level"} for row in rows]
    write_whole(data / FILE_NAME, json.dumps(saved | {"questions": rows}, allow_nan=False))
    return load_questions(data)


def load_questions(data: str | Path) -> pd.DataFrame:
    """The saved set in asking order, with absolute `images` and its `dataset`, `source` and `credit`; or no rows."""
    saved = _saved(Path(data))
    files, about = _files(saved, Path(data)), {key: saved[key] for key in ABOUT}
    rows = [
        {"level": ""} | row | about | {"images": [files[name] for name in row["images"]]} for row in saved["questions"]
    ]
    return as_table(rows, **dict.fromkeys(ABOUT, str))


def version(data: str | Path) -> str:
    """A fingerprint of the saved set and of its images' bytes, wherever they lie. It is "" if there is no set."""
    saved = _saved(Path(data))
    digests = {name: map_version(file) for name, file in _files(saved, Path(data)).items()}
    rows = [row | {"images": [digests[name] for name in row["images"]]} for row in saved["questions"]]
    return fingerprint(saved | {"questions": rows}) if rows else ""


def is_outdated(data: Path, questions: pd.DataFrame) -> bool:
    """Whether a set is saved whose questions or answers are not these. One that is a part may lack some of them."""
    saved, texts = _saved(data), ["id", "question", "answer"]
    ours = {tuple(row[name] for name in texts) for row in saved["questions"]}
    theirs = set(questions[texts].itertuples(index=False, name=None))
    return bool(ours) and not (ours <= theirs if saved["dataset"].endswith("-part") else ours == theirs)


def in_asking_order(questions: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One question from each map in turn, so that the first few cover many maps. The file's order has no say."""
    keys = questions[["id", "map"]].reset_index(drop=True).map(lambda name: fingerprint(seed, name))
    keys["turn"] = keys.sort_values("id").groupby("map").cumcount()
    return questions.iloc[keys.sort_values(["turn", "map"]).index]


def _saved(data: Path) -> dict[str, Any]:
    path = data / FILE_NAME
    if not path.is_file():
        return {"questions": [], **dict.fromkeys(ABOUT, "")}
    return formats.QUESTION_SET.read_json(path, ["questions", *ABOUT], "run notebook 20 again")


def _files(saved: dict[str, Any], data: Path) -> dict[str, Path]:
    names = dict.fromkeys(name for row in saved["questions"] for name in row["images"])
    files = {name: absolute(data / name) for name in names}
    if gone := [str(file) for file in files.values() if not file.is_file()]:
        raise InputError(f"{data / FILE_NAME}: run notebook 20 again, since these maps are gone: {first_few(gone)}")
    return files


def absolute(file: Path) -> Path:
    """A link keeps its own name, since its target may have no suffix."""
    return file.parent.resolve() / file.name
