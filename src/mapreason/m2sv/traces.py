"""What m2sv gives training and takes from it: reasoning traces, training items, and the adapted models."""

import json
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, find, fingerprint
from ..evaluation import ANSWER_PREFIX, TransformersModel, on_known_items, read_answer_file
from .blueprint import read_blueprint
from .imagery.base import Item
from .imagery.rendered import RenderedImagery
from .release import FULL_TRAINING, PROVENANCE, TRAINING, Release, hub_items, open_dataset
from .settings import Hub, Traces
from .tasks.arrows import (
    ITEM_COLUMNS,
    TRACES,
    benchmark_version,
    built_pool,
    combine,
    describe_items,
    evaluate,
    note_junctions,
    save_scores,
    score,
)

# Reasoning traces for training items: from the drawn scene, a teacher model, a file, or the authors.


def scene_trace(item: Item, imagery: RenderedImagery, brief: bool = False) -> str:
    """Say what stands left and right in a rendered item's view and along each arrow, and which arrow fits.

    `item` is a row of a blueprint. Where two arrows fit alike, the trace says so and gives no answer. A `brief`
    trace leaves out the arrows' lines.
    """
    return _trace(item, partial(imagery.landmarks, item), brief)


def _trace(item: Item, landmarks: Callable[[float], tuple[str, str]], brief: bool) -> str:
    seen = landmarks(item["answer_heading"])
    arrows = sorted(zip(item["labels"], item["azimuths"], strict=True))
    along = {letter: landmarks(azimuth) for letter, azimuth in arrows}
    told = {"View": seen} | ({} if brief else along)
    lines = [f"{name}: {left} left, {right} right." for name, (left, right) in told.items()]
    fitting = [letter for letter, sides in along.items() if sides == seen]
    if len(fitting) == 1:
        return "\n".join([*lines, f"Only {fitting[0]} fits. {ANSWER_PREFIX}{fitting[0]}}}"])
    return "\n".join([*lines, f"{' and '.join(fitting)} fit alike." if fitting else "No arrow fits."])


def gather_traces(
    settings: Traces,
    folder: Path | str,
    seed: int,
    *,
    held_out: Collection[str],
    imagery: RenderedImagery | None = None,
    release: Release | None = None,
    hub: Hub | None = None,
    prompt: Path | str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The items that may be trained on, each with its trace as `raw` if it has one, and what was wrong with any trace.

    They are those of the run's `folder`, or else of the `release`. A trace's `pred` is read from its text, and is
    missing where it reaches no answer. No teacher is asked about a junction in `held_out`.
    """
    folder = Path(folder)
    source = settings.source_for(builds=release is None)
    if source in (("release", "hub") if release is None else ("scene",)):
        own = "the authors' items: set `release`" if release is None else "rendered items: set `extracts` or `places`"
        raise InputError(f"traces.source is '{source}', which needs {own}, or choose another source")
    dataset, replies = release.traces() if release and source == "release" else (FULL_TRAINING, pd.DataFrame())
    pool = _released_pool(release, dataset) if release else built_pool(folder, seed)
    if pool.empty or (source == "release" and replies.empty):
        return pool.iloc[:0], []

    problems: list[str] = []
    if source == "teacher" and settings.teacher:
        asked = pool[~pool["cluster"].isin(held_out)].iloc[: settings.teacher.limit]
        if release:
            asked, problems = hub_items((hub or Hub()).dataset, asked, folder / "hub-images", "train")
        scores = evaluate(settings.teacher, asked, folder, prompt)
    else:
        if source == "scene":
            replies = _from_scenes(folder, pool, imagery, settings.brief)
        elif source == "hub":
            replies = _from_hub(settings.dataset)
        elif source == "file" and settings.file:
            replies = read_answer_file(settings.file)
        # A recorded letter may not be the one that the text ends in, and the text is what a model would learn.
        usable, problems = on_known_items(replies.drop(columns="pred", errors="ignore"), pool, f"the {source}'s traces")
        scores = score(usable, pool)
    traces = combine([scores])[["id", "raw", "status", "pred", "correct", "dollars"]]
    return pool[[*ITEM_COLUMNS, "split"]].merge(traces, on="id", how="left"), problems


def _released_pool(release: Release, dataset: str) -> pd.DataFrame:
    if dataset not in release.blueprints:
        return pd.DataFrame()
    items = release.blueprints[dataset].drop_duplicates("id")
    provenance = PROVENANCE.get(dataset, "The paper's own data")
    return describe_items(items.assign(dataset=dataset, source="photographs", provenance=provenance, split="train"))


def _from_scenes(folder: Path, pool: pd.DataFrame, imagery: RenderedImagery | None, brief: bool) -> pd.DataFrame:
    if imagery is None or (pool["source"] != "rendered").any():
        raise InputError("only rendered items can be described from their scene; give traces.teacher")
    blueprint = read_blueprint(folder / "blueprint.jsonl")
    # One scene is held at a time.
    items = blueprint[blueprint["id"].isin(pool["id"])].sort_values("place", kind="stable")
    traces = []
    # The items of a junction share a camera, which need look along each arm only once.
    records = progress(items.to_dict("records"), description="Traces")
    for _, (first, *others) in groupby(records, itemgetter("place", "sv_lat", "sv_lng")):
        landmarks = cache(partial(imagery.landmarks, first))
        traces += [_trace(item, landmarks, brief) for item in (first, *others)]
    return pd.DataFrame({"id": list(items["id"]), "raw": traces, "status": "complete"})


def _from_hub(name: str) -> pd.DataFrame:
    opened, columns = open_dataset(name, "traces.dataset"), {"id": "id", "trace": "raw", "answer": "gold"}
    splits = list(opened.values()) if isinstance(opened, dict) else [opened]
    if absent := [column for column in columns if any(column not in split.column_names for split in splits)]:
        raise InputError(f"{name}: the data set lacks the column(s) {', '.join(absent)}")
    table = pd.concat([split.select_columns(list(columns)).to_pandas() for split in splits], ignore_index=True)
    return table.rename(columns=columns).fillna({"raw": ""}).astype({"id": str}).assign(status="complete")


# Which items and traces a model may learn from, and handing them from notebook 05 to the training notebooks.

LEAK = "in an evaluation set"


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


# The rows of the paper's Table 2: a base model, and the weights that SFT and then RL made of it.

VARIANTS = ("Base", "SFT", "SFT+RL")
FILE, STAGE = "variants.json", "adapted"
_WEIGHTS = ("model", "revision", "adapter")
# Of no use to m2sv, and unknown to the first readers of this format.
_TILING = {"tile_size", "max_images", "solver", "repeats", "sweep", "trained", "parameters_b"}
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
    atomic_write(folder / FILE, json.dumps(content, indent=1) + "\n")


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
