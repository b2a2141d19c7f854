"""The bill of `mapreason run --dry-run`: what is stored, what would be sent, and a range of dollars."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .._core.errors import InputError
from ..evaluation._budget import spending
from ..evaluation._estimates import ASSUMPTIONS, Rates
from ..evaluation._exchange import Request, Turn
from ..evaluation._log import LOG, read_log
from ..evaluation._loop import Reader, model_key
from ..evaluation._models import Model
from ..evaluation._rehearsal import rehearsal
from ..evaluation._rounds import solve
from ..evaluation._solvers.solver import Task
from .leaderboard import aligned, money

if TYPE_CHECKING:
    from ..params import Run

NOT_MADE = Path("not made yet")


@dataclass(frozen=True)
class Line:
    """From `least` to `most` requests would be sent, for `low` to `high` dollars. None stands for unknown."""

    notebook: str
    title: str
    stored: int
    least: int = 0
    most: int | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""
    entry: tuple[str, str] | None = None  # The role and name of the entry whose max_dollars bounds it.


@dataclass(frozen=True)
class Guess:
    """Items that cannot be known yet: from `least` to `most`, each `like` one request or with its `fewest_images`.

    What a model has in the folder `logs` may be of use for them, unless they come `after` those.
    """

    logs: str
    least: int
    most: int | None
    like: Request
    fewest_images: int | None = None
    after: bool = False


class Bill:
    """A benchmark adds a line for all that its `notebooks` ask, each of which goes by its number.

    Those that are `due` would be executed, and those that are `outdated` have no results that hold. An image that is
    yet to be made is taken as `side` pixels square.
    """

    def __init__(self, run: "Run", notebooks: Collection[str], due: Collection[str], outdated: Collection[str]) -> None:
        self.run, self.notebooks, self.due, self.outdated = run, notebooks, due, outdated
        self.lines, self.side = list[Line](), 0
        self._left: dict[tuple[str, str] | None, float] = {None: math.inf}
        self._sent: dict[tuple[Path, str], set[str]] = defaultdict(set)

    @contextmanager
    def asking(self, notebook: str, role: str = "") -> Iterator[None]:
        """Add a line for each run that is asked within."""
        with rehearsal() as readers, warnings.catch_warnings(action="ignore"):
            yield
        for reader in readers:
            # Runs of one model share their replies, so what an earlier line sends is not sent again.
            earlier = self._sent[reader.folder.parent, model_key(reader.identity)]
            unanswered = reader.unanswered()
            shared, unsent = unanswered & earlier, unanswered - earlier
            if notebook in self.due:
                earlier.update(unsent)
            started = unsent & {key for note in reader.batches.waiting().values() for key in note["keys"]}
            sure = [reader.requests[key] for key in unsent - started]
            rates = Rates(reader.model, list(reader.ledger.rows.values()), reader.requests, self.side)
            stored = len(reader.requests.keys() & reader.ledger.answered())
            others = {"are in batch jobs already": started, "are shared with another run": shared}
            notes = [f"{len(keys):,} more {where}" for where, keys in others.items() if keys]
            if again := len(reader.redrawn & unsent):
                notes.append(f"{again:,} would be bought again, because their images have changed")
            note = "; ".join(notes)
            line = Line(notebook, f"{role} {reader.title}".strip(), stored, note=note)
            self._price(line, reader, rates, sure, None if reader.later is None else sure + reader.later)

    def guess(self, notebook: str, role: str, model: Model, items: Guess) -> None:
        """Add the lines of `model` by rehearsing one item."""
        folder = self.run.data / items.logs
        with rehearsal() as readers, warnings.catch_warnings(action="ignore"):
            solve(model, pd.DataFrame([vars(items.like)]).drop(columns="sample"), folder, task=_AnyTask())
        for reader in readers:
            logs = folder.glob(f"*-{model_key(reader.identity)}-*/{LOG}")
            rows = list({x["key"]: x for log in logs for x in read_log(log) if x["status"] != "error"}.values())
            stored, first = 0 if items.after else len(rows), list(reader.requests.values())
            sure = ([replace(each, images=each.images[: items.fewest_images]) for each in first] * items.least)[stored:]
            possible = None if reader.later is None or items.most is None else (first + reader.later) * items.most
            line = Line(notebook, f"{role} {reader.title}".strip(), stored, note="its items are not known yet")
            self._price(line, reader, Rates(reader.model, rows, {}, self.side), sure, possible)

    def add(self, line: Line) -> None:
        if line.notebook not in self.due:
            line = replace(line, least=0, most=0, low=0, high=0, note="its notebook is current")
        self.lines.append(line)

    def attempt(self, notebook: str, title: str, add: Callable[[], object]) -> None:
        """Call `add`, if the notebook would be run. What stops it is a line of its own, and hides no other."""
        try:
            if notebook in self.notebooks:
                add()
        except InputError as error:
            self.add(Line(notebook, title, 0, note=" ".join(str(error).split())))

    def _price(
        self, line: Line, reader: Reader, rates: Rates, sure: list[Request], possible: list[Request] | None
    ) -> None:
        model, notes, most = reader.model, [line.note], None if possible is None else len(possible)
        low, high = rates.dollars(sure, high=False), None if possible is None else rates.dollars(possible, high=True)
        if low is None:
            low = high = None if model.is_hosted() and most != 0 else 0
            notes += ["give input_price and output_price"] * (low is None)
        elif most != 0:
            notes.append(f"{'logged' if rates.is_learnt else 'assumed'} tokens")
            budget, left = reader.ledger.budget, reader.ledger.left()
            if budget.cap:
                line = replace(line, entry=(budget.account.role, budget.account.name))
                self._left[line.entry] = max(0, budget.left())
            if left < (math.inf if high is None else high):
                notes.append(f"max_dollars {'will' if left < low else 'may'} stop it")
                low, high = max(0, min(low, left)), max(0, left)
        self.add(replace(line, least=len(sure), most=most, low=low, high=high, note="; ".join(filter(None, notes))))

    def __str__(self) -> str:
        title = f"The bill for '{self.run.profile}'. Nothing was sent or written."
        if not self.lines:
            return f"{title}\nIts notebooks ask no model and fetch no imagery."
        rows = [
            [x.notebook, x.title, f"{x.stored:,}", _span(x.least, x.most, "{:,}".format), _span(x.low, x.high), x.note]
            for x in sorted(self.lines, key=lambda line: line.notebook)
        ]
        table = aligned(pd.DataFrame(rows, columns=["notebook", "what", "stored", "to send", "dollars", "notes"]))
        unknown = sum(line.high is None for line in self.lines)
        low = high = 0.0
        for entry, left in self._left.items():
            lines = [line for line in self.lines if line.entry == entry]
            low += min(left, sum(line.low or 0 for line in lines))
            high += min(left, sum(line.high or line.low or 0 for line in lines))
        total = _span(low, high)
        ending = [f"In all: {total}{f', plus {unknown:,} line(s) with no known limit' * bool(unknown)}."]
        ending += spent_so_far(self.run)
        ending += [ASSUMPTIONS] * any("tokens" in line.note for line in self.lines)
        return "\n".join([title, "", *table, "", *ending])


class _AnyTask(Task):
    """Gives solvers pictures and examples of the usual size."""

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        return [*request.turns, Turn("assistant", request.prompt if worked else "A")] * count

    def heading_up(self, request: Request) -> Sequence[Path]:
        return [NOT_MADE] * len(request.options)


def spent_so_far(run: "Run") -> list[str]:
    """The lines of a table of all that each priced entry has spent in this profile, beside its cap."""
    table = spending((model for models in run._models_by_role().values() for model in models), run.data)
    if table.empty:
        return []
    for column in ("spent", "max_dollars"):
        table[column] = ["-" if pd.isna(dollars) else money(dollars) for dollars in table[column]]
    return ["", "Spent in this profile so far:", *aligned(table), ""]


def least_of(*limits: int | None) -> int | None:
    return min((each for each in limits if each is not None), default=None)


def _span(low: float | None, high: float | None, show: Callable[..., str] = money) -> str:
    if low is None:
        return "unknown"
    return f"{show(low)} or more" if high is None else " to ".join(dict.fromkeys([show(low), show(high)]))
