"""Running solvers and repeats, one round of requests at a time."""

import copy
import inspect
import json
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, cast

import pandas as pd

from .._io.errors import InputError
from .._io.files import atomic_write
from .._io.journal import mark_incomplete
from .._io.own_code import describe_error
from .backends.python import as_model
from .drawings import Drawings
from .images import Images
from .log import ANSWERS, Row, workaround
from .loop import Asker, Reader, as_table, evaluate, open_budget
from .models import Model
from .request import Reply, Request, Turn, as_reply, keyed, keys_of, read_requests
from .solvers.base import SolverContext, Solving
from .solvers.builtin import OwnSolver

# One item's way through a solver: what it waits for, what has been said, and how it ends.

MAX_ROUNDS, MAX_REQUESTS = 50, 1000
_REPLY_FIELDS = [field.name for field in fields(Reply)]


class Attempt:
    """It waits for `model` to answer `waiting` until it has an `outcome`. A solver's fault is this item's error."""

    def __init__(
        self, start: Callable[[Request, SolverContext], Solving], request: Request, task: SolverContext, repeat: int
    ) -> None:
        self.request, self.repeat, self.model, self._task = request, repeat, task.model, task
        self.waiting: list[Request] = []
        self.outcome: Reply | None = None
        self.solver_failed, self.rounds = False, 0
        self._rows: dict[tuple[int, str], Row] = {}
        self._said: list[tuple[Turn, str]] = []
        self._conversation: list[Turn] = []
        self._messages: dict[tuple[int, str], Any] = {}
        self._solving = _steps(start, request, task)
        self._resume(None)

    def receive(self, keys: Sequence[str], rows: Sequence[Row]) -> None:
        """Take the round's replies. If any request failed, so does the item, until another run has retried it."""
        replies = [Reply(**{name: row[name] for name in _REPLY_FIELDS if name in row}) for row in rows]
        for request, key, row, reply in zip(self.waiting, keys, rows, replies, strict=True):
            if (id(self.model), key) not in self._rows:
                self._rows[id(self.model), key] = row
                self._note(request, reply)
            if "message" in row:
                self._messages[id(self.model), _gist(request.turns, reply.raw, reply.tool_calls)] = row["message"]
        if failed := [reply for reply in replies if reply.status == "error"]:
            self.give_up(failed[0].error)
        else:
            self._resume(replies if self._is_list else replies[0])

    def give_up(self, cause: str) -> None:
        self._end(Reply(status="error", error=cause))

    def total(self, name: str) -> float | None:
        """The sum of a column over its requests."""
        return (
            sum(given) if (given := [row[name] for row in self._rows.values() if row.get(name) is not None]) else None
        )

    def row(self, home: Path) -> Row:
        """The outcome, with the totals of all its requests. The transcript names images from the folder `home`."""
        rows = list(self._rows.values())
        return {
            **vars(self.outcome),
            **{name: self.total(name) for name in ("input_tokens", "output_tokens", "seconds", "dollars")},
            **{"id": self.request.id, "tool_calls": None, "calls": len(rows)},
            "reused": bool(rows) and all(row["reused"] for row in rows),
            "estimated": any(row["estimated"] for row in rows),
            "served_model": "; ".join(dict.fromkeys(filter(None, (row["served_model"] for row in rows)))),
            "note": next(filter(None, map(workaround, rows)), None),
            "tool_errors": sum(turn.failed for turn, _ in self._said),
            "transcript": json.dumps([_plain(turn, reasoning, home) for turn, reasoning in self._said]),
        }

    def _resume(self, replies: Any) -> None:
        try:
            self._wait_for(self._solving.send(replies))
        except StopIteration as end:
            self._end(outcome := as_reply(end.value, "the solver"))
            self.solver_failed = outcome.status == "error"
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, _MisuseError) else f"raised {describe_error(error)}"
            self.give_up(f"the solver {cause}")
            self.solver_failed = True

    def _wait_for(self, wanted: Any) -> None:
        is_addressed = isinstance(wanted, tuple) and len(wanted) == 2 and isinstance(wanted[0], Model)
        self.model, wanted = wanted if is_addressed else (self._task.model, wanted)
        self._is_list, self.rounds = isinstance(wanted, list | tuple), self.rounds + 1
        requests = wanted if self._is_list else [wanted]
        if others := [each for each in requests if not (isinstance(each, Request) and isinstance(each.prompt, str))]:
            raise _MisuseError(f"must yield a Request with a prompt, or a list of them, not {type(others[0]).__name__}")
        if self.rounds > MAX_ROUNDS or len(self._rows) + len(requests) > MAX_REQUESTS:
            raise _MisuseError(f"had no answer within {MAX_ROUNDS} rounds and {MAX_REQUESTS:,} requests")
        self.waiting = [self._with_messages(_tidied(each)) for each in requests]

    def _with_messages(self, request: Request) -> Request:
        """A turn that repeats one of this model's replies gets its message, with any reasoning and signatures."""
        history = list(request.history)
        for place, turn in enumerate(history):
            if turn.role == "assistant":
                message = self._messages.get((id(self.model), _gist(history[:place], turn.text, turn.tool_calls)))
                history[place] = replace(turn, message=message)
        return replace(request, history=history)

    def _end(self, outcome: Reply) -> None:
        self.outcome, self.waiting, self._conversation = outcome, [], []
        self._messages.clear()

    def _note(self, request: Request, reply: Reply) -> None:
        """Add to the transcript what this request does not share with the last conversation, and its reply."""
        said = Turn("assistant", reply.raw or reply.error, tool_calls=reply.tool_calls or ())
        pairs = zip(request.turns, self._conversation, strict=False)
        shared = len(list(takewhile(lambda pair: _is_same(*pair), pairs)))
        self._said += [*((turn, "") for turn in request.turns[shared:]), (said, reply.reasoning)]
        self._conversation = [*request.turns, said]


class _MisuseError(Exception):
    pass


def _steps(start: Callable[[Request, SolverContext], Solving], request: Request, task: SolverContext) -> Solving:
    if not inspect.isgenerator(solving := start(request, task)):
        raise _MisuseError("must `yield` its requests, as in `reply = yield request`")
    return (yield from solving)


def _tidied(request: Request) -> Request:
    """With paths for its images. What cannot be keyed fails here, where it costs one item and not the round."""
    history = [replace(turn, images=tuple(map(Path, turn.images))) for turn in request.history]
    tidy = replace(request, images=[x if isinstance(x, Path) else Path(x) for x in request.images], history=history)
    json.dumps([vars(each) | {"images": 0, "history": 0} for each in (tidy, *history)], sort_keys=True)
    return tidy


def _gist(before: Sequence[Turn], text: str, tool_calls: Any) -> str:
    """What tells one reply from the others of a conversation."""
    return json.dumps([len(before), text, list(tool_calls or ())])


def _is_same(one: Turn, other: Turn) -> bool:
    return (one.role, one.text, tuple(one.images)) == (other.role, other.text, tuple(other.images))


def _plain(turn: Turn, reasoning: str, home: Path) -> dict[str, Any]:
    images = [path.as_posix().removeprefix(f"{home.as_posix()}/") for path in map(Path.absolute, turn.images)]
    calls = [{"name": call["name"], "arguments": call["arguments"]} for call in turn.tool_calls]
    parts = {"role": turn.role, "text": turn.text, "reasoning": reasoning, "images": images, "tool_calls": calls}
    return {name: value for name, value in parts.items() if value}


# Solvers and repeats, above the loop: each round is one flat batch of requests, logged, resumed, priced and capped.

DRAWINGS = "drawings"
# A wave is at most this many times the items before it. A batch job may take a day, so those start larger.
WAVE_GROWTH, FIRST_BATCH_WAVE = 4, 64


def solve(
    model: Model | Callable,
    requests: pd.DataFrame,
    folder: Path | str,
    about: Mapping[str, Any] | None = None,
    task: SolverContext | None = None,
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
    askers: list[Asker] = []
    with ExitStack() as held:
        budget = held.enter_context(open_budget(model, folder))

        def open_log(asked: Model, work: object, images: Images) -> Asker:
            askers.append(held.enter_context(Asker(asked, folder, work, images, budget, recorded)))
            return askers[-1]

        rounds = Rounds(model, requests, folder, task, open_log)
        rounds.play()
        rows = [
            each.row(folder.parent) | {"sample": each.repeat if model.repeats > 1 else None} for each in rounds.attempts
        ]
        final = (json.dumps({name: row[name] for name in ("id", "raw", "status", "error", "sample")}) for row in rows)
        atomic_write(askers[0].folder / ANSWERS, "".join(f"{line}\n" for line in final))
    for asker in askers:
        asker.conclude(must_succeed=asker is askers[0])
    _report(model.describe()["run"], rounds.attempts, rows)
    return as_table(rows)


def plan_requests(
    model: Model,
    requests: pd.DataFrame,
    folder: Path,
    about: Mapping[str, Any] | None = None,
    task: SolverContext | None = None,
) -> list[Reader]:
    """What `solve` would find stored and would send, for each model that it asks. Nothing is sent or written.

    The requests may name images that are yet to be made.
    """
    if not len(requests):
        return []
    folder, about = folder.absolute(), dict(about or {})
    with open_budget(model, folder, dry_run=True) as budget:
        if not model.solver:
            images = Images(dry_run=True)
            wanted = keyed(repeated(requests, model.repeats), images)
            reader = Reader(model.direct(keep_name=True), folder, sorted(wanted), images, budget, about)
            reader.ask(wanted)
            return [reader]

        def open_log(asked: Model, work: object, images: Images) -> Reader:
            return Reader(asked, folder, work, images, budget, about)

        model.solver.check(model)
        rounds = Rounds(model, requests, folder, task, open_log, dry_run=True)
        rounds.play()
        rounds.foresee()
        return rounds.readers


def repeated(requests: pd.DataFrame, samples: int) -> pd.DataFrame:
    """An item's samples stay together, so that a run which is cut short has whole items."""
    return requests if samples == 1 else requests.merge(pd.DataFrame({"sample": range(samples)}), how="cross")


class Rounds:
    """All items' attempts, taken forward together. `open_log` gives a model's log of this work."""

    def __init__(
        self,
        model: Model,
        requests: pd.DataFrame,
        folder: Path,
        task: SolverContext | None,
        open_log: Callable[[Model, object, Images], Reader],
        dry_run: bool = False,
    ) -> None:
        assert model.solver
        self._model, self._folder, self._open_log, self._images = model, folder, open_log, Images(dry_run)
        self._dry_run = dry_run
        first, solver = read_requests(requests), model.solver.identity(download=not dry_run)
        self._work = [sorted(keys_of(first, self._images)), solver, model.repeats]
        self._drawings = Drawings(folder / DRAWINGS, own=isinstance(model.solver, OwnSolver), dry_run=dry_run)
        task = copy.copy(task or SolverContext())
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
                if not self._dry_run:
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
        if not self._model.budget() or self._dry_run:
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

    def reader_of(self, model: Any) -> Reader:
        if known := next((each for each in self.readers if each.model is model or each.model == model), None):
            return known
        if self._model.budget() and model.is_hosted() and not model.is_priced():
            raise InputError(f"{model.describe()['run']} needs prices, as it is asked within another's max_dollars")
        self.readers.append(reader := self._open_log(model, self._work, self._images))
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
        mark_incomplete(f"the solver of {title} failed on {faults.total():,} item(s)")
    ends = Counter(row["error"] for row in rows if row["status"] == "truncated" and row["error"])
    notes += [f"{count:,} item(s) count as truncated, and so as wrong: {cause}." for cause, count in ends.items()]
    if notes:
        warnings.warn(f"{title}: " + "\n".join(notes), stacklevel=3)
