"""Which items and traces a model may learn from, and handing them from notebook 05 to the training notebooks."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import fingerprint
from ..._core.paths import find
from .._blueprint import read_blueprint
from .._dataset.items import built_pool
from .._release.files import TRAINING
from .._release.hub import hub_items
from .._release.release import Release
from .._release.settings import Hub
from .._scoring.answers import parse_answer
from .._scoring.scores import ITEM_COLUMNS, benchmark_version
from .seen_junctions import TRACES
from .trace_settings import Traces

LEAK = "in an evaluation set"


def reward(reply: str, item: Mapping[str, Any]) -> float:
    """1 if the parser that scores evaluation reads the item's `answer` in `reply`, and otherwise 0."""
    return float(parse_answer(reply, len(item["options"])) == item["answer"])


def evaluation_junctions(
    folder: Path | str, release: Release | None, avoid: Iterable[str], cache: Path | str
) -> pd.DataFrame:
    """The `dataset` and `cluster` of each junction that some model may be scored on.

    These are the test split in the run's `folder` or the evaluation sets of `release`, and then those in `avoid`:
    each a release, by folder or address, or a blueprint file.
    """
    parts = [release.items.query("dataset != @TRAINING")] if release else []
    if release is None:
        blueprint = read_blueprint(Path(folder, "blueprint.jsonl"))
        parts.append(blueprint.query("split == 'test'").assign(dataset="test split"))
    for name in avoid:
        if find(name).is_file():
            parts.append(read_blueprint(find(name)).assign(dataset=Path(name).name))
            continue
        items = Release(find(name) if find(name).is_dir() else name.rstrip("/"), cache).items
        if items.empty:
            raise InputError(f"traces.avoid: no evaluation set could be read from {name}")
        parts.append(items[items["dataset"] != TRAINING])
    return pd.concat(parts)[["dataset", "cluster"]].drop_duplicates(ignore_index=True)


def choose_traces(traces: pd.DataFrame, held_out: Collection[str], settings: Traces, seed: int) -> pd.DataFrame:
    """Give each item its `fate`, "kept" or the first reason why its trace is not, and a `split`.

    Where there is no validation split, `settings.validation_share` of the junctions become one.
    """
    reasons = {
        LEAK: traces["cluster"].isin(held_out),
        "no trace": traces["status"].isna() | (traces["status"] == "error"),
        "cut off": traces["status"] == "truncated",
        "no answer": traces["pred"].isna(),
        "wrong": (traces["pred"] != traces["answer"]) & (settings.keep == "correct"),
    }
    chosen = traces.assign(fate=np.select(list(reasons.values()), list(reasons), "kept"))
    if not (chosen["split"] == "validation").any():
        # By a hash, so that a junction keeps its split when others come or go.
        draws = chosen["cluster"].map(lambda cluster: int(fingerprint(seed, "validation", cluster), 16) / 16**16)
        chosen["split"] = np.where(draws < settings.validation_share, "validation", "train")
    return chosen


def save_traces(chosen: pd.DataFrame | None, folder: Path | str) -> None:
    """Keep the items that may be trained on, with the kept traces, in the run's `folder`. None clears them."""
    folder = Path(folder)
    if chosen is None:
        (folder / TRACES).unlink(missing_ok=True)
        return
    usable = chosen[chosen["fate"] != LEAK]
    table = usable[[*ITEM_COLUMNS, "split"]].assign(
        completion=usable["raw"].str.strip().where(usable["fate"] == "kept")
    )
    formats.TRACES.write_table(table, folder / TRACES, benchmark=benchmark_version(folder))


def training_items(folder: Path | str, seed: int, hub: Hub | None = None) -> tuple[pd.DataFrame, list[str]]:
    """The saved items with their images, `split` and `completion`, and what was wrong with any left out.

    Images come from the run's own data set, or else from `hub`. An item whose trace was not kept has no completion.
    There are no items if none were saved for the benchmark as it is now.
    """
    folder = Path(folder)
    if not (folder / TRACES).exists():
        return pd.DataFrame(), []
    saved = formats.TRACES.read_table(folder / TRACES, "run notebook 05 again, which asks nothing twice")
    if saved.empty or saved.attrs.get("benchmark") != benchmark_version(folder):
        return pd.DataFrame(), []
    if hub:
        return hub_items(hub.dataset, saved, folder / "hub-images", "train")
    return built_pool(folder, seed).drop(columns="split").merge(saved[["id", "split", "completion"]], on="id"), []
