"""Teaching any task: its train split gives SFT its examples, and its way of scoring gives GRPO its reward."""

import warnings
from pathlib import Path
from typing import cast

import pandas as pd

from .._io.errors import InputError
from .._io.files import fingerprint
from ..evaluation import Task, TransformersModel, is_blank
from .job import Trained
from .runs import grpo, sft
from .settings import Rl, Sft

# Where a task has no validation split, one of so many training clusters is held out.
CLUSTERS_FOR_ONE_HELD_OUT = 10


def teach(model: TransformersModel, task: Task, settings: Sft | Rl, folder: Path | str, seed: int = 0) -> Trained:
    """Train `model` on the train split of `task`, by SFT or by GRPO, as the kind of `settings` says.

    `folder` is the one that `mapreason.evaluate` takes. The run is kept in its training/, and is reused or resumed.
    """
    model, runs = cast(TransformersModel, task.adapted(model)), Path(folder) / "training"
    train, validation = (examples(task, items, model, folder) for items in splits(task, seed))
    if isinstance(settings, Rl):
        return grpo(model, train.drop(columns="completion"), task.reward(), settings, runs, seed)
    return sft(model, train, validation, settings, runs, seed)


def splits(task: Task, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The items to train on, and those to validate on. None shares a cluster with a test item, nor with each other."""
    if task.train_items is None:
        raise InputError(f"{task.name} cannot be taught, as none of its items has `train` as its `split`")
    train, validation = task.train_items, task.validation_items
    if validation is None:
        clusters = sorted(set(train["cluster"]), key=lambda cluster: fingerprint(seed, "validation", str(cluster)))
        is_held_out = train["cluster"].isin(clusters[: len(clusters) // CLUSTERS_FOR_ONE_HELD_OUT])
        train, validation = train[~is_held_out], train[is_held_out]
    shared = train["cluster"].isin({*task.items["cluster"], *validation["cluster"]})
    cause = "share their images, or their `cluster`, with a test or validation item"
    if shared.all():
        raise InputError(f"{task.name}: all its training items {cause}. Split the items by cluster.")
    if shared.any():
        warnings.warn(f"{task.name}: {shared.sum():,} training items are left out, since they {cause}", stacklevel=2)
    return train[~shared], validation[~validation["cluster"].isin(task.items["cluster"])]


def examples(task: Task, items: pd.DataFrame, model: TransformersModel, folder: Path | str) -> pd.DataFrame:
    """The request that evaluation would send for each of `items`, with the reply to learn as its `completion`.

    That is the item's own `completion`, such as a worked answer, or else the shortest reply that is right.
    """
    if not task.can_answer(model):
        raise InputError(f"{task.name} has no options, so give the student `scoring: generate`")
    rows = items.to_dict("records")
    replies = [task.right_reply(row) if is_blank(row.get("completion")) else str(row["completion"]) for row in rows]
    requests = task.requests(items, model, Path(folder)).reset_index(drop=True)
    known = {"id": list(items["id"]), "answer": list(items["answer"]), "completion": replies}
    return requests.assign(**known, **task.training_columns(items))
