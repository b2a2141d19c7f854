"""Finding a training run's folder from all that shapes it, and then reusing, resuming or starting it."""

import inspect
import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from .._errors import InputError
from .._files import fingerprint, lock_folder, write_whole
from ..evaluation._images import image_digests, refuse_damaged
from ..evaluation._models import TransformersModel
from ._job import FORMAT_VERSION, MANIFEST, RESULT, Job, Reward, Row, checkpoint, saved_steps
from ._launch import launch
from ._machine import local_weights, needs
from ._settings import Rl, Sft, Stage
from ._trained import LOST_RESULT, Trained, read_trained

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

    Rows are requests as `evaluation.evaluate` takes them, with `id`, `prompt` and `images`. Without `validation` rows
    there is no early stopping. A finished run is reused, and an interrupted one goes on from its last checkpoint.
    """
    columns = [*REQUEST_COLUMNS, "completion"]
    rows = _rows(train, columns, columns)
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
    is trained further, as a copy; without one, a new one is made. Runs are reused and resumed as in `sft`.
    """
    rows = _rows(requests, REQUEST_COLUMNS, list(requests))
    if len(rows) < (prompts := settings.replies_at_once // settings.generations):
        raise InputError(f"GRPO draws replies to {prompts} prompts at once, but has only {len(rows)}; lower the batch")
    return _train(start, settings, rows, [], reward, Path(folder), seed)


def _rows(table: pd.DataFrame, required: list[str], kept: list[str]) -> list[Row]:
    if table.empty:
        raise InputError("there are no examples to train on")
    if absent := [name for name in required if name not in table]:
        raise InputError(f"the examples lack the column(s) {', '.join(absent)}")
    plain = json.loads(table[kept].drop(columns="images").to_json(orient="records", default_handler=str))
    images = [[str(Path(path).absolute()) for path in paths] for paths in table["images"]]
    return [row | {"images": paths} for row, paths in zip(plain, images, strict=True)]


def _train(
    start: TransformersModel,
    settings: Stage,
    train: list[Row],
    validation: list[Row],
    reward: Reward | None,
    parent: Path,
    seed: int,
) -> Trained:
    if local_weights(start) is None:
        needs(start, settings).check()
    identity = {
        "start": {key: value for key, value in start.identity().items() if key in SHAPES_TRAINING},
        "settings": settings.identity(),
        "examples": [_examples_digest(rows) for rows in (train, validation)],
        "reward": reward and _source(reward),
        "seed": seed,
    }
    folder = parent.absolute() / f"{'rl' if reward else 'sft'}-{fingerprint(identity)[:12]}"
    if (folder / RESULT).exists():
        return read_trained(folder, start, reused=True)

    needed = needs(start, settings)
    needed.check()
    refuse_damaged(path for row in (*train, *validation) for path in row["images"])
    with lock_folder(folder):
        if (folder / RESULT).exists():  # Another process has finished it since we looked.
            return read_trained(folder, start, reused=True)
        manifest = {"format_version": FORMAT_VERSION, **identity, "settings": settings.model_dump(mode="json")}
        manifest["libraries"] = {name: version(name) for name in LIBRARIES}
        write_whole(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
        launch(Job(start, settings, train, validation, reward, seed, folder, needed.on_gpu, _resume_step(folder)))
        trained = read_trained(folder, start, reused=False)
        # Needed only to resume, and several times the size of the weights.
        for path in folder.glob("checkpoint-*/optimizer.pt"):
            path.unlink()
        for path in folder.glob("checkpoint-*/ref"):
            shutil.rmtree(path)
    return trained


def _examples_digest(rows: list[Row]) -> str:
    digests = image_digests(path for row in rows for path in row["images"])
    return fingerprint([{**row, "images": [digests[path] for path in row["images"]]} for row in rows])


def _source(reward: Reward) -> list[Any]:
    """A reward's own code and the values that it was made with, though not the functions that it calls."""
    try:
        values = [*(reward.__defaults__ or ()), *inspect.getclosurevars(reward).nonlocals.values()]
        return [inspect.getsource(reward), [getattr(value, "__qualname__", repr(value)) for value in values]]
    except (OSError, TypeError, AttributeError):
        raise InputError("a reward must be a plain function, written in a file or in a notebook cell") from None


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
