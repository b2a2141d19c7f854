"""The bill of `mapreason run --dry-run`: what is stored, what would be sent, and a range of dollars."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from .. import evaluation, tasks
from .._io.errors import InputError
from ..evaluation import ASSUMPTIONS, LOG, Rates, Reader, Request, SolverContext, Task, Turn, model_key, read_log
from ..params import Run
from . import benchmarks
from .benchmarks.base import Ask, Line, Planned, least_of
from .benchmarks.m2sv import training_size
from .results import aligned, money
from .teaching import training_plan

NOT_MADE = Path("not made yet")
# Roughly, for a task that cannot be opened yet: a question's length, and an image's side in pixels.
QUESTION_CHARACTERS, USUAL_SIDE = 400, 1024


def bill(run: Run, notebooks: Collection[str], due: Collection[str], outdated: Collection[str]) -> str:
    """The bill of these `notebooks`, which go by number.

    Those that are `due` would be executed, and those that are `outdated` have no results that hold.
    """
    counter, asks = _Counter(run), {**benchmarks.named(run.benchmark).asks, "30": _task_asks}
    for notebook in sorted(asks.keys() & set(notebooks)):
        lines: list[Line] = []
        with warnings.catch_warnings(action="ignore"):
            try:
                for ask in asks[notebook](run, outdated):
                    lines += [ask] if isinstance(ask, Line) else counter.lines_of(ask, is_due=notebook in due)
            except InputError as error:
                if notebook == "30":  # `preview` has passed over what is only not built yet.
                    raise
                lines.append(_refusal("its items", error))
        if notebook not in due:
            lines = [replace(x, least=0, most=0, low=0, high=0, note="its notebook is current") for x in lines]
        counter.lines += [(notebook, line) for line in lines]
    with warnings.catch_warnings(action="ignore"):
        plan = list(training_plan(run, due, partial(training_size, run, outdated)))
    return counter.as_text(plan)


def _task_asks(run: Run, outdated: Collection[str]) -> Iterator[Ask | Line]:
    """Bad input is refused as a run would refuse it. Keys and weights are not needed yet."""
    for each in run.predictions:
        evaluation.read_answer_file(each.path)
    for entry in run.tasks:
        task = tasks.preview(entry, run.data, run.seed)
        for model in entry.models or run.models:
            if isinstance(model, evaluation.PythonModel):
                model.identity()  # It finds the file without running it, which might need a key.
        role, judge, replies = f"{entry.name}:", task.judge if task else entry.judge, list[int | None]()
        if task:
            for model, asked in tasks.runs(entry, task, run.models):
                yield Ask(role, model, asked)
                replies.append(min(len(task.items), model.limit or len(task.items)) * model.repeats)
        else:
            for model in entry.models or run.models:
                most = least_of(entry.limit, model.limit)
                # Its control asks as much again.
                most = most and most * (2 if entry.no_image_control else 1)
                yield Ask(role, model, Planned("predictions", 0, most, QUESTION_CHARACTERS, (0, 1), USUAL_SIDE))
                replies.append(most and most * model.repeats)
        if judge:
            most = None if None in replies else sum(filter(None, replies))
            characters = len(evaluation.JUDGE_SYSTEM) + QUESTION_CHARACTERS
            yield Ask(f"{role} judge", judge, Planned("verdicts", 0, most, characters))


def _refusal(title: str, error: InputError) -> Line:
    """What stops one line hides no other."""
    return Line(title, 0, note=" ".join(str(error).split()))


class _Counter:
    """Counts and prices one run after another, each after what those before it would send."""

    def __init__(self, run: Run) -> None:
        self.lines: list[tuple[str, Line]] = []
        self._run = run
        self._left: dict[tuple[str, str] | None, float] = {None: math.inf}
        self._sent: dict[tuple[Path, str], set[str]] = defaultdict(set)

    def lines_of(self, ask: Ask, is_due: bool) -> list[Line]:
        try:
            if isinstance(ask.task, Planned):
                lines = list(self._estimated(ask.model, ask.task))
            elif isinstance(ask.task, Task):
                readers = evaluation.plan(ask.model, ask.task, self._run.data, ask.shard)
                lines = [self._counted(reader, ask.side, is_due) for reader in readers]
            else:
                lines = [self._counted(reader, ask.side, is_due) for reader in ask.task(ask.model, self._run.data)]
        except InputError as error:
            lines = [_refusal(ask.model.describe()["run"], error)]
        return [replace(line, title=f"{ask.role} {line.title}".strip()) for line in lines]

    def _counted(self, reader: Reader, side: int, is_due: bool) -> Line:
        # Runs of one model share their replies, so what an earlier line sends is not sent again.
        earlier, unanswered = self._sent[reader.folder.parent, model_key(reader.identity)], reader.unanswered()
        shared, unsent = unanswered & earlier, unanswered - earlier
        if is_due:
            earlier.update(unsent)
        started = unsent & {key for note in reader.batches.waiting().values() for key in note["keys"]}
        others = {
            "more are in batch jobs already": started,
            "more are shared with another run": shared,
            "would be bought again, because their images have changed": reader.redrawn & unsent,
        }
        note = "; ".join(f"{len(keys):,} {what}" for what, keys in others.items() if keys)
        line = Line(reader.title, len(reader.requests.keys() & reader.ledger.answered()), note=note)
        sure = [reader.requests[key] for key in unsent - started]
        rates = Rates(reader.model, list(reader.ledger.rows.values()), reader.requests, side or USUAL_SIDE)
        return self._priced(line, reader, rates, sure, None if reader.later is None else sure + reader.later)

    def _estimated(self, model: evaluation.Model, planned: Planned) -> Iterator[Line]:
        """One request stands for each planned item, and goes through the model's solver and samples."""
        folder, (fewest_images, images) = self._run.data / planned.logs, planned.images
        like = {"id": "", "prompt": "x" * planned.characters, "images": [NOT_MADE] * images, "options": list("ABCD")}
        for each in model.swept():
            for reader in evaluation.plan_requests(each, pd.DataFrame([like]), folder, None, _AnyTask()):
                logs = folder.glob(f"*-{model_key(reader.identity)}-*/{LOG}")
                rows = list({x["key"]: x for log in logs for x in read_log(log) if x["status"] != "error"}.values())
                stored, first = len(rows) if planned.may_reuse else 0, list(reader.requests.values())
                sure = [replace(request, images=request.images[:fewest_images]) for request in first] * planned.least
                possible = None
                if reader.later is not None and planned.most is not None:
                    possible = (first + reader.later) * planned.most
                line = Line(reader.title, stored, note="its items are not known yet")
                yield self._priced(line, reader, Rates(reader.model, rows, {}, planned.side), sure[stored:], possible)

    def _priced(
        self, line: Line, reader: Reader, rates: Rates, sure: list[Request], possible: list[Request] | None
    ) -> Line:
        notes, most = [line.note], None if possible is None else len(possible)
        low, high = rates.dollars(sure, high=False), None if possible is None else rates.dollars(possible, high=True)
        if low is None and reader.model.is_hosted() and most != 0:
            high = None
            notes.append("give input_price and output_price")
        elif low is None:
            low = high = 0
        elif most != 0:
            notes.append("logged tokens" if rates.is_learnt else "assumed tokens")
            budget, left = reader.ledger.budget, reader.ledger.left()
            if budget.cap:
                line = replace(line, entry=(budget.account.role, budget.account.name))
                self._left[line.entry] = max(0, budget.left())
            if left < (math.inf if high is None else high):
                notes.append(f"max_dollars {'will' if left < low else 'may'} stop it")
                low, high = max(0, min(low, left)), max(0, left)
        return replace(line, least=len(sure), most=most, low=low, high=high, note="; ".join(filter(None, notes)))

    def as_text(self, plan: list[str]) -> str:
        title = f"The bill for '{self._run.profile}'. Nothing was sent or written."
        if not self.lines and plan:
            return "\n".join([title, "", *plan, "", "Nothing in it costs money."])
        if not self.lines:
            return f"{title}\nIts notebooks ask no model and fetch no imagery."
        rows = [
            [notebook, x.title, f"{x.stored:,}", _span(x.least, x.most, "{:,}".format), _span(x.low, x.high), x.note]
            for notebook, x in self.lines
        ]
        table = aligned(pd.DataFrame(rows, columns=["notebook", "what", "stored", "to send", "dollars", "notes"]))
        lines, low, high = [line for _, line in self.lines], 0.0, 0.0
        for entry, left in self._left.items():  # All that one entry asks shares its max_dollars.
            low += min(left, sum(line.low or 0 for line in lines if line.entry == entry))
            high += min(left, sum(line.high or line.low or 0 for line in lines if line.entry == entry))
        total = _span(low, high)
        if unknown := sum(line.high is None for line in lines):
            total += f", plus {unknown:,} line(s) with no known limit"
        ending = [f"In all: {total}.", *spent_so_far(self._run)]
        if any("tokens" in line.note for line in lines):
            ending.append(ASSUMPTIONS)
        if plan:
            ending += ["", *plan]
        return "\n".join([title, "", *table, "", *ending])


class _AnyTask(SolverContext):
    """Gives solvers pictures and examples of the usual size."""

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        return [*request.turns, Turn("assistant", request.prompt if worked else "A")] * count

    def heading_up(self, request: Request) -> Sequence[Path]:
        return [NOT_MADE] * len(request.options)


def spent_so_far(run: Run) -> list[str]:
    """The lines of a table of all that each priced entry has spent in this profile, beside its cap."""
    table = evaluation.spending((model for models in run._models_by_role().values() for model in models), run.data)
    if table.empty:
        return []
    for column in ("spent", "max_dollars"):
        table[column] = ["-" if pd.isna(dollars) else money(dollars) for dollars in table[column]]
    return ["", "Spent in this profile so far:", *aligned(table), ""]


def _span(low: float | None, high: float | None, show: Callable[..., str] = money) -> str:
    if low is None:
        return "unknown"
    return f"{show(low)} or more" if high is None else " to ".join(dict.fromkeys([show(low), show(high)]))
