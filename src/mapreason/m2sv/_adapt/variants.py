"""The rows of the paper's Table 2: a base model, and the weights that SFT and then RL made of it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import write_whole
from ...evaluation._backends.transformers_model import TransformersModel
from .._scoring.scores import benchmark_version, combine, evaluate, save_scores
from .seen_junctions import note_junctions

VARIANTS = ("Base", "SFT", "SFT+RL")
FILE, STAGE = "variants.json", "adapted"
_WEIGHTS = ("model", "revision", "adapter")
# Of no use to m2sv, and unknown to the first readers of this format.
_TILING = {"tile_size", "max_images", "solver", "repeats", "sweep"}
_IN_RUN = "run:"


def set_variant(folder: Path | str, name: str, model: TransformersModel | None) -> None:
    """Record "Base", "SFT" or "SFT+RL" in the run's `folder`, or with None remove it.

    If its weights change, the variants that were made from it are forgotten, with their scores. No weights are removed.
    """
    folder = Path(folder)
    stored = _stored(folder)
    if model and name != "Base":
        note_junctions(folder, model, read_variants(folder).get("Base"))
    entry = model and model.model_dump(mode="json", include=None if name == "Base" else set(_WEIGHTS), exclude=_TILING)
    if entry:  # Relative, so that a run can be moved to another machine.
        entry |= {key: _relative(entry[key], folder) for key in ("model", "adapter")}
    if any((entry or {}).get(key) != stored.get(name, {}).get(key) for key in _WEIGHTS):
        stored = {each: stored[each] for each in VARIANTS[: VARIANTS.index(name)] if each in stored}
        (folder / "scores" / f"{STAGE}.parquet").unlink(missing_ok=True)
    variants = stored | ({name: entry} if entry else {})
    content = formats.VARIANTS.stamp(benchmark=benchmark_version(folder), variants=variants)
    write_whole(folder / FILE, json.dumps(content, indent=1) + "\n")


def read_variants(folder: Path | str, named: bool = False) -> dict[str, TransformersModel]:
    """The variants at hand, in order. All are asked as the base model is, and differ only in their weights.

    If `named`, each also has the name of its row on the leaderboard.
    """
    stored, variants = _stored(folder := Path(folder)), {}
    for name in VARIANTS:
        if name not in stored:
            break
        entry = stored["Base"] | stored[name]
        inside = [key for key in ("model", "adapter") if str(entry[key]).startswith(_IN_RUN)]
        paths = {key: str(folder.absolute() / entry[key].removeprefix(_IN_RUN)) for key in inside}
        if not all(Path(path).is_dir() for path in paths.values()):
            break
        try:
            variants[name] = TransformersModel.model_validate(entry | paths)
        except ValueError:
            raise InputError(f"{folder / FILE}: a file of its {name} model has moved; run notebook 06 again") from None
    if named and variants:
        base = variants["Base"].describe()["run"]
        return {name: model.model_copy(update={"name": f"{base} ({name})"}) for name, model in variants.items()}
    return variants


def score_variants(folder: Path | str, items: pd.DataFrame) -> pd.DataFrame:
    """Ask each variant `items`, and save the scores beside the other runs'. The result also has a column `training`."""
    folder = Path(folder)
    variants, runs = read_variants(folder, named=True), {}
    for name, model in variants.items():
        base, scores = variants["Base"].describe(), evaluate(model, items, folder)
        runs[name] = scores.assign(model=base["model"] if name == "Base" else f"{base['model']} ({name})")
    scores = combine(runs.values())
    save_scores(scores, folder, STAGE)
    return scores.assign(training=[name for name, rows in runs.items() for _ in range(len(rows))])


def _stored(folder: Path) -> dict[str, dict[str, Any]]:
    if not (folder / FILE).exists():
        return {}
    remedy = "delete it and run notebooks 06 and 07 again, which find the trained weights"
    content = formats.VARIANTS.read_json(folder / FILE, ["benchmark", "variants"], remedy)
    # What was trained for an earlier benchmark may have seen this one's test items.
    return content["variants"] if content["benchmark"] == benchmark_version(folder) else {}


def _relative(path: str | None, folder: Path) -> str | None:
    inside = path and Path(path).is_relative_to(folder.absolute())
    return f"{_IN_RUN}{Path(path).relative_to(folder.absolute()).as_posix()}" if path and inside else path
