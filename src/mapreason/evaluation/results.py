"""A task with its scores, as the leaderboard, the item viewer, `compare` and `methods` take them, and their files."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from .._io import formats
from .._io.files import atomic_write, fingerprint
from .scores import as_scores
from .task import Kind, Task

FOLDER = "results"
TAG_COLUMNS = ["dataset", "run", "id", "mode", "tagger", "kind", "quote"]
_DESCRIPTION = ("logs", "summary", "captions", "facets", "instructions")


@dataclass(frozen=True)
class Results:
    """The `scores` of a `task`, which the `notebook` of this number made.

    The task's items have a row for each `dataset` and `id` in the scores. `tags` are failure modes, in TAG_COLUMNS.
    `built_with` has the profile's keys as they were when the items were made, if later notebooks may have had others.
    """

    task: Task
    scores: pd.DataFrame
    notebook: str
    on_leaderboard: bool = True
    tags: pd.DataFrame | None = None
    built_with: Mapping[str, Any] = field(default_factory=dict)


class SavedTask(Task):
    """A task's items and description without its code. It can be shown, and not asked."""

    def __init__(self, name: str, items: pd.DataFrame, kind: Kind, description: Mapping[str, Any]) -> None:
        self.name, self.items, self._kind = name, items, kind
        vars(self).update(description)

    @property
    def kind(self) -> Kind:
        return self._kind


def save_results(
    task: Task, scores: pd.DataFrame, folder: Path | str, notebook: str, on_leaderboard: bool = True
) -> None:
    """Keep `scores` in a run's `folder`, in place of any that this `notebook` saved for a task of this name.

    The task's items and description go beside them. Images are named by their paths, and never copied.
    """
    folder = Path(folder).absolute()
    path = _path(folder, notebook, task.name)
    items = task.items.assign(images=[[_shortened(x, folder) for x in paths] for paths in task.items["images"]])
    about = formats.SCORES.stamp(
        name=task.name,
        kind=task.kind,
        on_leaderboard=on_leaderboard,
        description={name: getattr(task, name) for name in _DESCRIPTION},
        items=json.loads(items.to_json(orient="records", double_precision=15, default_handler=str, date_format="iso")),
    )
    atomic_write(path.with_suffix(".json"), json.dumps(about, default=dict))
    formats.SCORES.write_table(_storable(scores), path)


def forget_results(folder: Path | str, notebook: str, keep: Iterable[str] = ()) -> None:
    """Remove what `notebook` saved for every task that is not named in `keep`. The logs of their replies stay."""
    kept = {_path(Path(folder), notebook, name).stem for name in keep}
    for path in sorted(Path(folder, FOLDER, notebook).glob("*.*"), reverse=True):
        if path.stem not in kept and path.suffix in (".parquet", ".json"):
            path.unlink()


def read_results(folder: Path | str) -> list[Results]:
    """All that `save_results` has kept in a run's `folder`, by notebook and name."""
    folder, found = Path(folder).absolute(), []
    for path in sorted((folder / FOLDER).glob("*/*.parquet")):
        notebook = path.parent.name
        remedy = f"run notebook {notebook} again with --force"
        keys = ("name", "kind", "on_leaderboard", "description", "items")
        about = formats.SCORES.read_json(path.with_suffix(".json"), keys, remedy)
        items = pd.DataFrame(about["items"])
        if len(items):
            items["images"] = [[folder / name for name in names] for names in items["images"]]
            task = SavedTask(about["name"], items, about["kind"], about["description"])
            scores = as_scores(formats.SCORES.read_table(path, remedy))
            found.append(Results(task, scores, notebook, about["on_leaderboard"]))
    return found


def _path(folder: Path, notebook: str, name: str) -> Path:
    """The digest tells apart names that differ only in their case or punctuation."""
    words = re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return folder / FOLDER / notebook / f"{words or 'task'}-{fingerprint(name)[:6]}.parquet"


def _shortened(path: Path | str, folder: Path) -> str:
    """An image inside the run's folder moves with it."""
    path = Path(path)
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _storable(scores: pd.DataFrame) -> pd.DataFrame:
    """A user's columns may hold anything. Those that Parquet cannot take are stored as text."""
    scores = scores.rename(columns=str)
    for name in scores.columns[scores.dtypes == "object"]:
        try:
            scores[[name]].to_parquet(io.BytesIO())
        except (pa.ArrowException, OverflowError):
            scores[name] = scores[name].map(str, na_action="ignore")
    return scores
