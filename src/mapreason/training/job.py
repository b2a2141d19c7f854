"""A training job: what it is given, the order of its examples, and its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._io import formats
from .._io.errors import InputError
from ..evaluation import Request, TransformersModel
from .settings import Rl, Stage

# What passes between a notebook and the processes that train for it, all through the run's folder.

JOB, MANIFEST, LOG, RESULT, REFUSAL = "job.pickle", "manifest.json", "train.log", "result.json", "refusal.txt"
SECONDS, OUT_OF_MEMORY = "seconds.txt", "out of memory"
PROJECT = "mapreason"
STEP_MARK, NOTE_MARK, WARNING_MARK = "mapreason step", "mapreason note", "mapreason warning"
LOST_RESULT = "put a copy back, or move the folder away to train again. Its checkpoints can still be used as they are"
_FACTS = ("steps", "planned_steps", "trainable_parameters", "checksums", "seconds", "resumed_from")
_OPTIONAL_FACTS = ("ended_by_hours", "batch_size", "step_seconds", "peak_gb")

# Under a curriculum, neighbours in difficulty are mixed over this share of a run, to keep an example's repeats apart.
BLUR = 0.2
# No example is shut out, however easy or hard.
LEAST_WEIGHT = 0.1

Row = Mapping[str, Any]
Reward = Callable[[str, Row], float]


class OutOfMemoryError(InputError):
    """A training process ran out of its GPU's memory."""


@dataclass(frozen=True)
class Job:
    """One training run. With a `reward` it is GRPO; without, SFT on each row's `completion`.

    One that `is_trial` trains on the longest example alone, with the longest replies, and keeps no weights.
    """

    start: TransformersModel
    settings: Stage
    train: list[Row]
    validation: list[Row]
    reward: Reward | None
    seed: int
    folder: Path
    on_gpu: bool
    resume_step: int
    # The processes import the reward's modules afresh, and would miss a value that the notebook has set in one.
    module_values: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    is_trial: bool = False


def request(row: Row) -> Request:
    images = [Path(path) for path in row["images"]]
    return Request(str(row["id"]), row["prompt"], images, system=row.get("system") or "")


def checkpoint(folder: Path, step: int) -> Path:
    return folder / f"checkpoint-{step}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def saved_steps(folder: Path) -> list[int]:
    names = (path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*"))
    return sorted(int(name) for name in names if name.isdigit())


def refuse_unschedulable(rows: Sequence[Row], settings: Stage) -> None:
    for row in rows:
        if settings.curriculum and not (isinstance(value := row.get("difficulty"), int | float) and 0 <= value <= 1):
            raise InputError(f"a curriculum needs a `difficulty` from 0 to 1, and example {row['id']} has {value!r}")
        if settings.balance and row.get("answer") is None:
            raise InputError(f"`balance` needs each example's `answer`, and example {row['id']} has none")


def schedule(rows: Sequence[Row], settings: Stage, seed: int) -> list[int]:
    """Row numbers for the whole run: as many as it would take if the trainer drew them."""
    lots, wanted = np.random.default_rng(seed), _budget(len(rows), settings)
    prefer = settings.curriculum.prefer if settings.curriculum else ""
    hardness = np.array([row["difficulty"] if prefer else 0 for row in rows], dtype=float)
    weights = {"easy": 1 - hardness, "middle": 4 * hardness * (1 - hardness), "hard": hardness}
    shares = np.maximum(weights.get(prefer, np.ones(len(rows))), LEAST_WEIGHT)
    # Systematic sampling: each row comes as often as its share says, to within one.
    lined_up = lots.permutation(len(rows))
    ends = np.cumsum(shares[lined_up]) / shares.sum()
    drawn = lots.permutation(lined_up[np.searchsorted(ends[:-1], (np.arange(wanted) + lots.random()) / wanted)])
    if prefer == "easy_first":
        drawn = drawn[np.argsort(hardness[drawn], kind="stable")]
        drawn = drawn[np.argsort(np.arange(wanted) / wanted + BLUR * lots.random(wanted))]
    if settings.balance:
        answers = np.array([str(row["answer"]) for row in rows])
        stretches = np.array_split(drawn, round(1 / BLUR) if prefer == "easy_first" else 1)
        drawn = np.concatenate([stretch[_interleaving(answers[stretch])] for stretch in stretches])
    return drawn.tolist()


def _interleaving(answers: np.ndarray) -> np.ndarray:
    """An order that spreads each answer evenly. A small batch that leans to one mostly teaches that letter."""
    when = np.zeros(len(answers))
    for answer in set(answers):
        count = (answers == answer).sum()
        when[answers == answer] = (np.arange(count) + 0.5) / count
    return np.lexsort([answers, when])


def _budget(examples: int, settings: Stage) -> int:
    """Whole batches. GRPO takes several replies to each prompt, and draws for several steps at once."""
    each, batch = (
        (settings.generations, settings.replies_at_once) if isinstance(settings, Rl) else (1, settings.per_step)
    )
    used = settings.max_steps * settings.per_step if settings.max_steps else settings.epochs * examples * each
    return math.ceil(used / batch) * batch // each


@dataclass(frozen=True)
class Trained:
    """What a run left behind.

    `checkpoints` are models ready to evaluate, by step: GRPO keeps all, and SFT by default its best and its last.
    `history` has a row for each step, with trl's names for its columns. `checksums` digest the trained weights as each
    process held them at the end. `seconds` counts from `resumed_from`, the step at which the last attempt began.
    `ended_by_hours` is the `max_hours` that cut the run short, if any did. `batch_size` is the one that was used,
    `step_seconds` the time of the last step, and `peak_gb` the most GPU memory that the first process held.
    """

    folder: Path
    checkpoints: dict[int, TransformersModel]
    history: pd.DataFrame
    steps: int
    planned_steps: int
    trainable_parameters: int
    checksums: list[str]
    seconds: float
    resumed_from: int
    reused: bool
    ended_by_hours: float | None = None
    batch_size: int | None = None
    step_seconds: float | None = None
    peak_gb: float | None = None

    @property
    def best_step(self) -> int:
        """The checkpoint with the lowest validation loss, or the last where none was measured."""
        if "eval_loss" not in self.history:
            return max(self.checkpoints)
        return int(self.history.set_index("step")["eval_loss"].reindex(list(self.checkpoints)).idxmin())


def read_trained(folder: Path, start: TransformersModel, reused: bool) -> Trained:
    result = formats.TRAINING.read_json(folder / RESULT, ["checkpoints", "history", *_FACTS], LOST_RESULT)
    checkpoints = {}
    for step in result["checkpoints"]:
        path = checkpoint(folder, step)
        if any(path.glob("*.safetensors")):
            whole_model = {"model": str(path), "revision": None}
            is_adapter = (path / "adapter_config.json").exists()
            checkpoints[step] = start.model_copy(update={"adapter": path} if is_adapter else whole_model)
    if not checkpoints:
        raise InputError(f"{folder}: its checkpoints are gone; put them back, or remove the folder to train again")
    history = pd.DataFrame(result["history"]).groupby("step", as_index=False).first()
    facts: dict[str, Any] = {name: result.get(name) for name in (*_FACTS, *_OPTIONAL_FACTS)}
    return Trained(folder, checkpoints, history, **facts, reused=reused)
