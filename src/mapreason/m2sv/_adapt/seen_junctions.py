"""The junctions that a model was trained on, which no test of it may hold, in this profile or in another."""

import json
import warnings
from pathlib import Path

import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import write_whole
from ...evaluation._models import Model

TRACES, NOTE = "traces.parquet", "junctions.json"


def note_junctions(folder: Path, model: Model, base: Model | None) -> None:
    """Keep the junctions beside a `model` trained from `base` in the run's `folder`, whose traces may change."""
    for home in _training_runs(model):
        if home.parents[1] == folder.resolve() and not (home / NOTE).exists() and (seen := _junctions(home)):
            write_whole(home / NOTE, json.dumps(sorted({*seen, *_seen_by(base)})))


def unseen(model: Model, items: pd.DataFrame) -> pd.DataFrame:
    """`items` less those at a junction that `model` was trained on. A train or validation split stays whole."""
    seen = _seen_by(model)
    if not seen:
        return items
    shared = items["cluster"].astype("str").isin(seen)
    if "split" in items:
        shared &= ~items["split"].isin(["train", "validation"])
    name = model.describe()["run"]
    if shared.any() and shared.all():
        raise InputError(f"{name} was trained on every junction of these items, so they cannot test it")
    if shared.any():
        told = f"{shared.sum():,} of {len(items):,} items are left out, since it was trained on their junctions"
        warnings.warn(f"{name}: {told}", stacklevel=2)
    return items[~shared]


def _seen_by(model: Model | None) -> set[str]:
    return {junction for home in _training_runs(model) for junction in _junctions(home)}


def _training_runs(model: Model | None) -> list[Path]:
    """The folders in any profile's training/ that hold the model's weights or its adapter."""
    paths = [Path(path).resolve() for key in ("model", "adapter") if (path := getattr(model, key, None))]
    return [each for path in paths for each in (path, path.parent) if each.parent.name == "training" and each.is_dir()]


def _junctions(home: Path) -> list[str]:
    """Weights without a note, such as merged ones, go by their profile's traces."""
    if (home / NOTE).exists():
        return json.loads((home / NOTE).read_bytes())
    if not (traces := home.parents[1] / TRACES).exists():
        return []
    saved = formats.TRACES.read_table(traces, "run notebook 05 of that profile again, which asks nothing twice")
    return sorted(set(saved["cluster"].astype("str")))
