"""Training runs: each has a folder named for all that shapes it, and is reused, resumed or started there."""

import gc
import inspect
import json
import math
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from .. import _migrations
from .._io import formats
from .._io.errors import InputError, announce
from .._io.files import atomic_write, fingerprint, lock_folder, locked
from .._io.own_code import being_called, load_function, watched
from .._io.own_files import inputs
from ..evaluation import TransformersModel, image_digests, refuse_damaged, weights_folder
from .job import (
    LOST_RESULT,
    MANIFEST,
    RESULT,
    Job,
    Reward,
    Row,
    Trained,
    checkpoint,
    duration,
    read_trained,
    refuse_unschedulable,
    saved_steps,
)
from .machine import launch, local_weights, needs
from .planning import fit_batch, planned_steps
from .settings import Rl, Sft, Stage

REQUEST_COLUMNS = ["id", "prompt", "images"]
LIBRARIES = ("mapreason", "torch", "transformers", "trl", "peft", "bitsandbytes")
# The rest of a model's settings say only how it is asked.
SHAPES_TRAINING = ("weights", "adapter", "image_size", "load_in_4bit", "dtype")


def sft(
    start: TransformersModel,
    train: pd.DataFrame,
    validation: pd.DataFrame,
    settings: Sft,
    folder: Path | str,
    seed: int = 0,
) -> Trained:
    """Teach `start` to write each row's `completion`, in a folder of the run's own under `folder`.

    Rows are requests as `evaluation.evaluate` takes them, with `id`, `prompt`, `images` and perhaps a `system` prompt.
    Without `validation` rows there is no early stopping. A finished run is reused, and an interrupted one goes on from
    its last checkpoint. With a `settings.curriculum`, each training row also has a `difficulty`, from 0 to 1, and
    with `settings.balance` an `answer`.

    The folder is named by the starting weights, the examples' text and image bytes, the settings, the number of
    processes and the seed. Library versions are only recorded, in its manifest.json.
    """
    columns = [*REQUEST_COLUMNS, "completion"]
    ordering = {"difficulty": settings.curriculum, "answer": settings.balance}
    rows = _rows(train, columns, columns + [name for name, is_used in ordering.items() if is_used and name in train])
    held_out = _rows(validation.iloc[: settings.validation_limit], columns, columns) if len(validation) else []
    if shared := {row["id"] for row in rows} & {row["id"] for row in held_out}:
        raise InputError(f"example {min(shared)} is in both the training and the validation examples")
    for row in (*rows, *held_out):
        if not (isinstance(row["completion"], str) and row["completion"].strip()):
            raise InputError(f"example {row['id']} has no completion to learn")
    return _train(start, settings, rows, held_out, None, Path(folder), seed)


def grpo(
    start: TransformersModel, requests: pd.DataFrame, reward: Reward, settings: Rl, folder: Path | str, seed: int = 0
) -> Trained:
    """Raise the `reward(reply, row)` that `start` earns on `requests`, with a KL term that holds it near `start`.

    `row` is the request with all its columns. A reply cut off at `settings.max_tokens` earns 0. The adapter of `start`
    is trained further, as a copy; without one, a new one is made. Runs are reused and resumed as in `sft`, unless
    the reward has changed, or any value, helper, module or file of yours that it reads.

    The reward is called once on an empty reply, to find those files. Environment variables and installed packages do
    not count, so read a variable into a global, and install your own package with `pip install -e`. A global that the
    reward fills, such as a list of replies, counts as changed once you have tried the reward by hand.
    """
    if not callable(reward):
        raise InputError("a reward must be a function of a reply and its row")
    rows = _rows(requests, REQUEST_COLUMNS, list(requests))
    prompts = settings.replies_at_once // settings.generations
    if len(rows) < prompts:
        raise InputError(f"GRPO draws replies to {prompts} prompts at once, but has only {len(rows)}; lower the batch")
    return _train(start, settings, rows, [], reward, Path(folder), seed)


def merge(model: TransformersModel, folder: Path | str) -> Path:
    """The folder of `model` with its adapter merged in, made under `folder` once. Without an adapter, its own folder.

    An adapter that was trained on 4-bit weights is merged into the unquantised ones.
    """
    if not model.adapter:
        return weights_folder(model.model, model.revision)
    identity = model.identity()
    key = fingerprint([identity.get(name) for name in ("weights", "adapter", "image_size", "dtype")])
    merged = Path(folder).absolute() / f"merged-{key[:12]}"
    with locked(merged.with_name(".merge.lock")):
        if not merged.exists():
            unfinished = merged.with_name(f".{merged.name}.partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            try:
                _write_merged(model.model_copy(update={"load_in_4bit": False}), unfinished)
                unfinished.rename(merged)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)  # Gigabytes, perhaps on a disk that they have filled.
    return merged


def _write_merged(model: TransformersModel, folder: Path) -> None:
    import torch

    model.load_network().merge_and_unload().save_pretrained(folder)
    model.load_processor().save_pretrained(folder)
    gc.collect()
    torch.cuda.empty_cache()


def _rows(table: pd.DataFrame, required: list[str], kept: list[str]) -> list[Row]:
    if table.empty:
        raise InputError("there are no examples to train on")
    if absent := [name for name in required if name not in table]:
        raise InputError(f"the examples lack the column(s) {', '.join(absent)}")
    systems = table["system"].fillna("") if "system" in table else [""] * len(table)
    rows = json.loads(table[kept].drop(columns="images").to_json(orient="records", default_handler=str))
    images = [[str(Path(path).absolute()) for path in paths] for paths in table["images"]]
    for row, paths, system in zip(rows, images, systems, strict=True):
        row["images"] = paths
        if system:
            row["system"] = str(system)
    return rows


def _train(
    start: TransformersModel,
    settings: Stage,
    train: list[Row],
    validation: list[Row],
    reward: Reward | None,
    parent: Path,
    seed: int,
) -> Trained:
    refuse_unschedulable(train, settings)
    if local_weights(start) is None:
        needs(start, settings).check()
    identity: dict[str, Any] = {
        "start": _start_identity(start, parent),
        "settings": settings.identity(),
        "examples": [_examples_digest(rows) for rows in (train, validation)],
        "reward": _source(reward) if reward else None,
        "seed": seed,
    }
    if any(row.get("system") for row in (*train, *validation)):
        identity["system"] = True  # Part of the stored key.
    folder, module_values = _folder(parent, identity, reward), {}
    if reward and not _is_built_in(reward):
        module_values, digest = _module_values(reward), _reward_digest(reward, train[0])
        identity["reward"] = {"digest": digest}
        folder = _migrations.reward_run(_folder(parent, identity, reward), named_by_text=folder, digest=digest)
    if _is_finished(folder, start, settings):
        return read_trained(folder, start, reused=True)

    needed = needs(start, settings)
    needed.check()
    settings.check_installed()
    refuse_damaged(path for row in (*train, *validation) for path in row["images"])
    with lock_folder(folder):
        if _is_finished(folder, start, settings):  # Another process has finished it since we looked.
            return read_trained(folder, start, reused=True)
        manifest = formats.TRAINING.stamp() | {**identity, "settings": settings.model_dump(mode="json")}
        manifest["libraries"] = {name: version(name) for name in LIBRARIES}
        atomic_write(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
        job = Job(start, settings, train, validation, reward, seed, folder, needed.on_gpu, _resume_step(folder))
        job = replace(job, module_values=module_values)
        wants_trial = job.on_gpu if settings.trial is None else settings.trial
        if wants_trial and not getattr(settings, "vllm", None):
            job = _after_trial(job)
        (folder / RESULT).unlink(missing_ok=True)  # Of a run that `max_hours` ended, and that now has more.
        launch(job)
        trained = read_trained(folder, start, reused=False)
        for step in saved_steps(folder):
            if not (trained.ended_by_hours and step == trained.steps):
                # Needed only to resume, and several times the size of the weights.
                (checkpoint(folder, step) / "optimizer.pt").unlink(missing_ok=True)
                shutil.rmtree(checkpoint(folder, step) / "ref", ignore_errors=True)
    return trained


def _is_finished(folder: Path, start: TransformersModel, settings: Stage) -> bool:
    """A run that `max_hours` ended is finished until it is given more."""
    if not (folder / RESULT).exists():
        return False
    hours = read_trained(folder, start, reused=True).ended_by_hours
    return hours is None or (settings.max_hours or math.inf) <= hours


def _after_trial(job: Job) -> Job:
    """`job` with the largest batch that fits. It says which that is, and how long the run should take."""
    settings, step_seconds = fit_batch(job.settings, partial(_step_seconds, job))
    steps = planned_steps(len(job.train), settings) - job.resume_step
    told = (
        f"A batch of {settings.batch_size} fits, with an accumulation of {settings.accumulation}. At the longest "
        f"example's pace, {steps:,} steps take {duration(steps * step_seconds)}, without checks."
    )
    if settings.max_hours:
        told += f" max_hours ends the stage after {duration(3600 * settings.max_hours)}."
    announce(told)
    return replace(job, settings=settings)


def _step_seconds(job: Job, settings: Stage) -> float:
    """Try `settings` in a process of its own, which leaves the GPU empty whatever happens, and time one step."""
    announce(f"Trying a batch of {settings.batch_size} on the longest example.")
    # One process's share of one round. The second step is timed, and has the optimiser's state in memory.
    alone: dict[str, Any] = {"processes": 1, "nodes": 1, "accumulation": 1, "max_steps": 2, "report_to": []}
    alone |= {"curriculum": None, "balance": False}
    if isinstance(settings, Rl):
        whole = math.lcm(settings.generations, settings.batch_size)
        drawn = whole * math.ceil(settings.replies_at_once / settings.world_size / whole)
        alone |= {"generation_batch_size": drawn, "accumulation": drawn // settings.batch_size, "drop_ties": False}
    trial = replace(job, settings=settings.model_copy(update=alone), folder=job.folder / "trial")
    shutil.rmtree(trial.folder, ignore_errors=True)
    trial.folder.mkdir()
    launch(replace(trial, resume_step=0, is_trial=True))
    seconds = json.loads((trial.folder / RESULT).read_bytes())["step_seconds"]
    shutil.rmtree(trial.folder)
    return seconds * settings.accumulation / trial.settings.accumulation


def _start_identity(start: TransformersModel, parent: Path) -> dict[str, Any]:
    """What of `start` shapes training. Its weights keep the commit under which the runs in `parent` know them."""
    identity = {key: value for key, value in start.identity().items() if key in SHAPES_TRAINING}
    stored = []
    for path in sorted(parent.glob(f"*/{MANIFEST}")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored.append(dict(json.loads(path.read_bytes())["start"]))
    if identity in stored:
        return identity
    return next((each for each in stored if start.same_as(identity, each)), identity)


def _examples_digest(rows: list[Row]) -> str:
    digests = image_digests(path for row in rows for path in row["images"])
    return fingerprint([{**row, "images": [digests[path] for path in row["images"]]} for row in rows])


def _folder(parent: Path, identity: dict[str, Any], reward: Reward | None) -> Path:
    return parent.absolute() / f"{'rl' if reward else 'sft'}-{fingerprint(identity)[:12]}"


def _is_built_in(reward: Reward) -> bool:
    return inspect.isfunction(reward) and reward.__globals__.get("__name__", "").startswith("mapreason.")


def _source(reward: Reward) -> list[Any] | None:
    """A reward's own text and the values that it was made with: all that names a run with a built-in reward."""
    try:
        values = [*(reward.__defaults__ or ()), *inspect.getclosurevars(reward).nonlocals.values()]
        return [inspect.getsource(reward), [getattr(value, "__qualname__", repr(value)) for value in values]]
    except (OSError, TypeError, AttributeError, ValueError):
        return None


def _reward_digest(reward: Reward, row: Row) -> str:
    """Of its code and values, and of the files that it names or opens when it is tried on an empty reply."""
    with being_called(reward):
        _, code, watch = load_function(reward)
        with watched(watch, row["images"]), suppress(Exception):  # Training will report a fault.
            reward("", row)
    return fingerprint(code, sorted({digest for _, digest in inputs(watch.known(), watch.home)}))


def _module_values(reward: Reward) -> dict[tuple[str, str], Any]:
    """The plain values that a reward uses in the user's modules, which training would otherwise import afresh."""
    from .._io.code_hash import CodeHash, used

    plain = (int, float, str, list, tuple, set, dict, np.ndarray, np.generic, pd.DataFrame, pd.Series)
    hashed, values = CodeHash(reward), dict[tuple[str, str], Any]()
    for function in hashed.functions:
        if (module := function.__globals__.get("__name__")) != "__main__" and module in sys.modules:
            _refuse_edited(function)
            values |= {(module, name): value for name, value in used(function).items()}
    for each in hashed.modules:
        values |= {(each.__name__, name): value for name, value in vars(each).items() if not name.startswith("__")}
    return {place: value for place, value in values.items() if value is None or isinstance(value, plain)}


def _refuse_edited(function: FunctionType) -> None:
    """Training would run the file as it is now, which is not the code that names the run."""
    loader, code = function.__globals__.get("__loader__"), function.__code__
    if type(loader) is SourceFileLoader and loader.path == code.co_filename:
        found = [loader.source_to_code(loader.get_data(loader.path), loader.path)]
        for each in found:
            found += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        if code not in found:
            raise InputError(
                f"{code.co_filename} has changed since {code.co_name} was imported from it; "
                "reload that module or restart the kernel"
            )


def _resume_step(folder: Path) -> int:
    """The last checkpoint to go on from, or 0. Any after it were cut short, or lack the result that goes with them."""
    for step in reversed(saved_steps(folder)):
        saved = checkpoint(folder, step)
        try:
            # The trainer writes this file last.
            state = json.loads((saved / "trainer_state.json").read_bytes())
            is_last = state["stateful_callbacks"]["TrainerControl"]["args"]["should_training_stop"]
        except (OSError, ValueError, LookupError, TypeError):
            shutil.rmtree(saved)
            continue
        if not (saved / "optimizer.pt").exists():
            raise InputError(f"{folder} was finished, but its {RESULT} is gone; {LOST_RESULT}")
        if not is_last:
            return step
        shutil.rmtree(saved)
    return 0
