"""Putting a task to a model, and scoring replies from any source. All of it gives the one score table."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from .._io.files import fingerprint
from .._io.settings import in_shard
from .backends.python import as_model
from .loop import Reader
from .models import Model
from .request import Request, Turn
from .rounds import plan_requests, solve
from .scores import REPLY_COLUMNS, RUN_ABOUT, as_scores, combine
from .solvers.base import SolverContext
from .task import Item, Task

MOST_COMMON = "Most common answer"
_REQUEST_COLUMNS = [field.name for field in fields(Request)]


def evaluate_task(model: Model | Callable, task: Task, folder: Path | str, shard: str = "") -> pd.DataFrame:
    """Ask `model` the items of `task`, and return the scores: a row for each run and item, or each of its samples.

    `model` may be a function from a `Request` to text. Replies are logged under `folder`, and none is asked for twice.
    A `shard`, such as "2/8", asks its part of the items with its part of the budget, and later calls reuse its replies.
    """
    folder, runs = Path(folder), []
    for each, items in _runs(as_model(model), task, shard):
        requests = _requests(task, items, each, folder, dry_run=False)
        context = _Context(task, items, requests["id"], each, folder, dry_run=False)
        replies = solve(each, _distinct(requests), folder / task.logs, task.manifest(each), context)
        # Items that share a request share its price, so that a run's dollars add up to what was paid.
        replies["dollars"] /= replies["id"].map(requests["id"].value_counts())
        shown = requests.drop(columns=_REQUEST_COLUMNS, errors="ignore").assign(id=list(items["id"]))
        replies = shown.assign(request=requests["id"]).merge(replies.rename(columns={"id": "request"}), on="request")
        runs.append(score_replies(replies.drop(columns="request"), task, folder, **task.describe(each)))
    return combine(runs)


def plan(model: Model | Callable, task: Task, folder: Path | str, shard: str = "") -> list[Reader]:
    """What `evaluate_task` would find stored and would send, for each run. Nothing is sent, downloaded or written."""
    folder, readers = Path(folder), []
    for each, items in _runs(as_model(model), task, shard):
        requests = _requests(task, items, each, folder, dry_run=True)
        context = _Context(task, items, requests["id"], each, folder, dry_run=True)
        named = each.model_copy(update={"name": task.describe(each)["run"]}).paid_by(each.account())
        readers += plan_requests(named, _distinct(requests), folder / task.logs, task.manifest(each), context)
    return readers


def score_replies(replies: pd.DataFrame, task: Task, folder: Path | str, **about: Any) -> pd.DataFrame:
    """The scores of `replies` from any source: a model, a file or people. Each has its item's `id` and its `raw` text.

    `about` describes the run: its name as `run`, and its `model`, `prompt`, `scoring` and `image_size`.
    """
    taken = {*replies, *about, *REPLY_COLUMNS, *RUN_ABOUT} - {"id"}
    items = task.items.rename(columns={name: f"item_{name}" for name in taken})
    table = replies.merge(items, on="id", validate="many_to_one")
    if "status" not in table:
        table["status"] = "complete"
    graded = task.grade(table.assign(**about), Path(folder))
    return as_scores(graded.drop(columns=task.left_out_of_scores(), errors="ignore"))


def most_common_scores(task: Task, folder: Path | str) -> pd.DataFrame:
    """The scores of always giving the one answer that is right most often in `task`. No model is asked."""
    if not (found := task.most_common()):
        return combine([])
    plain, reply = found
    about = {"run": MOST_COMMON, "model": MOST_COMMON, "prompt": "none", "scoring": "baseline", "image_size": "none"}
    return score_replies(task.items[["id"]].assign(raw=reply), plain, folder, **about)


# Controls are functions from items to items. One whose `request` is another's id gets that other's reply.


def without_images(items: pd.DataFrame) -> pd.DataFrame:
    """The items with nothing to look at. Those that then read alike are asked once."""
    return items.assign(images=[[]] * len(items), request="")


def with_shuffled_images(items: pd.DataFrame, seed: int = 0, within: Sequence[str] = ("question",)) -> pd.DataFrame:
    """Each item with the images of another that agrees with it in the columns `within`, drawn by lot.

    Where those columns are all that the prompt shows, it is that other's request, and so costs nothing more.
    """
    items, lenders = items.reset_index(drop=True), list(range(len(items)))
    for key, places in items.groupby(list(within)).indices.items():
        lots = random.Random(f"shuffle {seed} {key}").sample(list(places), len(places))
        for place, lender in zip(places, lots, strict=True):
            lenders[place] = lender
    lent = items.iloc[lenders]
    return items.assign(images=list(lent["images"]), request=list(lent["id"]))


def _runs(model: Model, task: Task, shard: str) -> list[tuple[Model, pd.DataFrame]]:
    runs = []
    for each in map(task.adapted, model.swept()):
        items = task.items_for(each)
        if shard and len(items):
            each, items = each.in_shard(shard), items.loc[in_shard(shard, items["id"])]
        if len(items):
            runs.append((each, items.reset_index(drop=True)))
    return runs


def _requests(task: Task, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool) -> pd.DataFrame:
    requests = task.requests(items, model, folder, dry_run).reset_index(drop=True)
    ids = items.get("request", items["id"])
    return requests.assign(id=[name or fingerprint(text) for name, text in zip(ids, requests["prompt"], strict=True)])


def _distinct(requests: pd.DataFrame) -> pd.DataFrame:
    return requests.drop_duplicates("id").filter(_REQUEST_COLUMNS)


class _Context(SolverContext):
    """A task as a solver sees it: by requests, and without the answer to the one that is being asked."""

    def __init__(
        self, task: Task, items: pd.DataFrame, request_ids: pd.Series, model: Model, folder: Path, dry_run: bool
    ) -> None:
        self._task, self._ask = task, lambda others: task.requests(others, model, folder, dry_run)
        self._items: Mapping[str, Item] = {}
        if model.solver:
            self._items = dict(zip(request_ids, items.drop(columns="answer").to_dict("records"), strict=True))

    def read(self, request: Request, text: str) -> Any:
        return self._task.read(self._items[request.id], text)

    def agree(self, request: Request, first: Any, second: Any) -> bool:
        return self._task.agree(self._items[request.id], first, second)

    def originals(self, request: Request) -> Sequence[Path]:
        return self._task.originals(self._items[request.id], request.images)

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        return self._task.examples(self._items[request.id], count, seed, worked, self._ask)

    def heading_up(self, request: Request) -> Sequence[Path]:
        return self._task.heading_up(self._items[request.id], self.draw)
