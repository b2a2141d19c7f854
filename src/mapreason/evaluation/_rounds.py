"""Solvers and repeats, above the loop: each round is one flat batch of requests, logged, resumed, priced and capped."""

import copy
import json
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, cast

import pandas as pd

from .._core.errors import InputError
from .._core.files import write_whole
from .._core.journal import leave_undone
from ._attempts import MAX_REQUESTS, Attempt
from ._backends.python_model import as_model
from ._drawings import Drawings
from ._exchange import Request
from ._images import Images
from ._keys import keys_of, read_requests
from ._log import ANSWERS, Row
from ._loop import Reader, as_table, evaluate, open_budget, open_log
from ._models import Model
from ._rehearsal import is_rehearsal
from ._solvers.own import OwnSolver
from ._solvers.solver import Task

DRAWINGS = "drawings"
# A wave is at most this many times the items before it. A batch job may take a day, so those start larger.
WAVE_GROWTH, FIRST_BATCH_WAVE = 4, 64


def solve(
    model: Model | Callable,
    requests: pd.DataFrame,
    folder: Path | str,
    about: Mapping[str, Any] | None = None,
    task: Task | None = None,
) -> pd.DataFrame:
    """As `evaluate`, but in the way of the model's `solver`, and as many times as its `samples`.

    With repeats, an item has a row for each `sample`. A solver's row is its final reply, with the tokens and dollars of
    all its `calls`, any `confidence`, its `tool_errors`, and its `transcript` as JSON, whose image paths start from the
    parent of `folder`. One cap spans all rounds. An item with a failed request is an error until that is retried.
    """
    model, folder = as_model(model), Path(folder).absolute()
    if model.sweep:
        raise InputError(f"{model.describe()['run']} stands for several runs; ask each of `model.swept()`")
    if caution := model.copies_caution():
        warnings.warn(f"{model.describe()['run']}: {caution}.", stacklevel=2)
    if not model.solver or not len(requests):
        return evaluate(model.direct(keep_name=True), repeated(requests, model.repeats), folder, about)

    model.solver.check(model)
    recorded = {"items": len(requests), "solver": model.solver.identity(), "samples": model.repeats, **(about or {})}
    with ExitStack() as held:
        asker = partial(open_log, budget=held.enter_context(open_budget(model, folder)), about=recorded)
        rounds = Rounds(model, requests, folder, task, lambda *given: held.enter_context(asker(*given)))
        rounds.play()
        rows = [
            each.row(folder.parent) | {"sample": each.repeat if model.repeats > 1 else None} for each in rounds.attempts
        ]
        final = (json.dumps({name: row[name] for name in ("id", "raw", "status", "error", "sample")}) for row in rows)
        if is_rehearsal():
            rounds.foresee()
        else:
            write_whole(rounds.readers[0].folder / ANSWERS, "".join(f"{line}\n" for line in final))
    for place, reader in enumerate(rounds.readers):
        reader.conclude(must_succeed=not place)
    _report(model.describe()["run"], rounds.attempts, rows)
    return as_table(rows)


def repeated(requests: pd.DataFrame, samples: int) -> pd.DataFrame:
    """An item's samples stay together, so that a run which is cut short has whole items."""
    return requests if samples == 1 else requests.merge(pd.DataFrame({"sample": range(samples)}), how="cross")


class Rounds:
    """All items' attempts, taken forward together. `open_log` is given what a `Reader` is, and returns one."""

    def __init__(
        self, model: Model, requests: pd.DataFrame, folder: Path, task: Task | None, open_log: Callable[..., Reader]
    ) -> None:
        assert model.solver
        self._model, self._folder, self._open_log, self._images = model, folder, open_log, Images()
        first, solver = read_requests(requests), model.solver.identity()
        self._work = [sorted(keys_of(first, self._images)), solver, model.repeats]
        self._drawings = Drawings(folder / DRAWINGS, own=isinstance(model.solver, OwnSolver))
        task = copy.copy(task or Task())
        task.model, task.draw = model.direct(keep_name=True), self._drawings.add
        start = model.solver.starter()
        # Repeats lie far apart, so that the samples which a solver draws within one are no other's.
        self.attempts = [
            Attempt(start, replace(each, sample=each.sample + repeat * MAX_REQUESTS), task, repeat)
            for each in first
            for repeat in range(model.repeats)
        ]
        self.readers: list[Reader] = []
        self._capped: dict[Attempt, str] = {}
        for each in (task.model, *model.solver.other_models()):
            self.reader_of(each)

    def play(self) -> None:
        """If a cap stops an item, none after it counts: those that need few rounds would be all that got through."""
        played = 0
        while played < len(self.attempts) and not self._capped:
            wave = self.attempts[played : played + self._wave_size(played)]
            played += len(wave)
            while waiting := [each for each in wave if each.outcome is None]:
                if not is_rehearsal():
                    self._drawings.make()
                by_reader = defaultdict(list)
                for each in waiting:
                    by_reader[self.reader_of(each.model)].append(each)
                for reader, attempts in by_reader.items():
                    self._ask(reader, attempts)
        for each in dropwhile(lambda each: each not in self._capped, self.attempts):
            if not (each.outcome and each.outcome.status == "error"):
                each.give_up(next(iter(self._capped.values())))

    def _wave_size(self, played: int) -> int:
        """Under a cap, only as many items are begun as seem sure to be finished, so that it buys answers."""
        if not self._model.budget() or is_rehearsal():
            return len(self.attempts)
        if not played:
            return FIRST_BATCH_WAVE if self._model.in_batches() else 1
        spent = sum(each.total("dollars") or 0 for each in self.attempts[:played])
        left = self.readers[0].ledger.budget.left()
        affordable = played * left / spent if spent > 0 and left > 0 else math.inf
        return math.ceil(min(WAVE_GROWTH * played, affordable / 2))

    def foresee(self) -> None:
        """Tell each reader what could follow on the attempts that ended for want of a reply."""
        assert self._model.solver
        for each in self.attempts:
            if each.outcome and each.outcome.status == "error":
                if (later := self._model.solver.later_requests(each.request, self.readers[0].model)) is None:
                    self.readers[0].later = None
                    return
                for model, request in later:
                    cast(list, self.reader_of(model).later).append(request)

    def reader_of(self, model: Model) -> Reader:
        if known := next((each for each in self.readers if each.model is model or each.model == model), None):
            return known
        if self._model.budget() and model.is_hosted() and not model.is_priced():
            raise InputError(f"{model.describe()['run']} needs prices, as it is asked within another's max_dollars")
        self.readers.append(reader := self._open_log(model, self._folder, self._work, self._images))
        reader.read()
        return reader

    def _ask(self, reader: Reader, attempts: Sequence[Attempt]) -> None:
        requests: list[Request] = [request for each in attempts for request in each.waiting]
        keys = keys_of(requests, self._images)
        reader.ask(dict(zip(keys, requests, strict=True)))
        remaining = iter(keys)
        for each in attempts:
            own = [next(remaining) for _ in each.waiting]
            each.receive(own, [reader.row(key) for key in own])
            if capped := [key for key in own if reader.is_capped(key)]:
                self._capped[each] = reader.row(capped[0])["error"]


def _report(title: str, attempts: Sequence[Attempt], rows: Sequence[Row]) -> None:
    faults = Counter(row["error"] for each, row in zip(attempts, rows, strict=True) if each.solver_failed)
    if faults.total() == len(attempts):
        raise InputError(f"{title}: on every item {next(iter(faults))}. Any replies are kept.")
    notes = [f"{count:,} item(s) are errors, outside n: {cause}." for cause, count in faults.most_common(3)]
    if faults:
        leave_undone(f"the solver of {title} failed on {faults.total():,} item(s)")
    ends = Counter(row["error"] for row in rows if row["status"] == "truncated" and row["error"])
    notes += [f"{count:,} item(s) count as truncated, and so as wrong: {cause}." for cause, count in ends.items()]
    if notes:
        warnings.warn(f"{title}: " + "\n".join(notes), stacklevel=3)
