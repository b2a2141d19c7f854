"""The bill of `mapreason run --dry-run`: what is stored, what would be sent, and a range of dollars."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .. import evaluation, m2sv, mapqa, osm
from .._io.errors import InputError
from ..evaluation import (
    ASSUMPTIONS,
    LOG,
    Model,
    Rates,
    Reader,
    Request,
    SolverContext,
    Turn,
    dry_run,
    model_key,
    read_log,
    solve,
    spending,
)
from ..m2sv import (
    CUE_CHANGES,
    EXTRACTOR_SYSTEM,
    FEW_JUNCTIONS,
    PROBES,
    TAGGER_PROMPT,
    Drawn,
    Planned,
    Prompt,
    built_pool,
    idle_probes,
    planned_requests,
)
from ..m2sv import LOGS as SKILLS_LOGS
from ..mapqa import DEFAULT_TILE, JUDGE_SYSTEM, PROPOSAL_PROMPT, ZOOM, instruction, read_ledger, runs_of
from .results import aligned, money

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
        with dry_run() as readers, warnings.catch_warnings(action="ignore"):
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
        with dry_run() as readers, warnings.catch_warnings(action="ignore"):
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


class _AnyTask(SolverContext):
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


# What an m2sv profile would ask and fetch.

# The authors' Table 1, and their training split.
RELEASED_ITEMS = {"test": 1000, "train": 10_000}
RELEASED_SIDE, TRACE = 640, "x" * 4000
# The control without images asks each wording of a rung once, and no rung has more: 4 points for 2 to 7 arrows.
SKILLS_PROMPT, MOST_WORDINGS = "x" * 150, 24


def add_m2sv(bill: Bill) -> None:
    run, lines = bill.run, _Lines(bill)
    if run.builds_benchmark and run.imagery.photographic:
        bill.attempt("02", "imagery", lines.imagery)
    asked = [("04", model) for model in run.models]
    twins = [twin for _, twin in evaluation.with_direct([*run.models, *run.experiments])]
    further = {model.describe()["run"]: model for model in (*run.experiments, *twins) if model not in run.models}
    for notebook, model in [*asked, *(("13", model) for model in further.values())]:
        bill.attempt(notebook, model.describe()["run"], partial(lines.model, notebook, model))
    if run.extractor:
        bill.attempt("04", "extractor", partial(lines.extractor, run.extractor))
    if run.traces.teacher and run.traces.source_for(run.builds_benchmark) == "teacher":
        bill.attempt("05", "teacher", partial(lines.teacher, run.traces.teacher))
    for tagger in run.failures.taggers:
        bill.attempt("10", "tagger", partial(lines.tagger, tagger))
    for model in (model for model in run.models if model.describe()["run"] in run.probes.models):
        bill.attempt("11", "probes", partial(lines.probes, model))
    bill.attempt("14", "locate", lines.locate)
    for model in m2sv.skill_models(run.skills, run.models) if run.skills and run.builds_benchmark else ():
        bill.attempt("15", "skills", partial(lines.skills, model))


class _Lines:
    def __init__(self, bill: Bill) -> None:
        self._bill, self._run = bill, bill.run
        bill.side = self._run.rendering.size if self._run.builds_benchmark else RELEASED_SIDE
        self._is_built = self._run.builds_benchmark and "02" not in bill.outdated
        self._scores: list[pd.DataFrame] = []

    def imagery(self) -> None:
        run, (least, most) = self._run, self._count()
        maps = (self._blueprint["cluster"].nunique(),) * 2 if self._blueprint is not None else (least, most)
        overheads = dict.fromkeys([run.imagery.overhead, *run.imagery.overhead_by_place.values()])
        wanted = [("street views", run.imagery.street, least, most)]
        wanted += [("maps", each, maps[0] * (len(overheads) == 1), maps[1]) for each in overheads]
        for role, chosen, least, most in (each for each in wanted if not isinstance(each[1], Drawn)):
            price = getattr(chosen, "dollars_per_1000", 0) / 1000
            service = getattr(chosen.open(run.rendering, run.cache), "images", None) if price else None
            stored = sum(not path.suffix for path in service.folder.glob("*/*")) if service else 0
            if self._is_built:  # Notebook 02 would only retry those that it had to leave out.
                stored = self._dataset["image_sv" if role == "street views" else "image_base"].nunique()
                most = max(0, (most or 0) - stored)
            least = 0 if self._is_built else max(0, least - stored)
            high = None if most is None and price else (most or 0) * price
            note = "imagery.max_dollars may refuse it" * (high is None or high > run.imagery.max_dollars)
            self._bill.add(Line("02", f"{role} from {chosen.source}", stored, least, most, least * price, high, note))

    def model(self, notebook: str, model: evaluation.Model) -> None:
        run = self._run
        if not self._is_built:
            self._bill.guess(notebook, "", model, self._guess(model, "test"))
            return
        with self._bill.asking(notebook):
            scores = m2sv.evaluate(model, self._items, run.data, run.prompt, run.shard)
        self._scores += [scores] * (notebook == "04")

    def extractor(self, model: evaluation.Model) -> None:
        run, scores = self._run, m2sv.combine(self._scores)
        with self._bill.asking("04", "extractor"):
            m2sv.extract_letters(scores, model, run.data)
        if most := self._count("test")[1]:
            writers = [x for x in run.models if x.describe()["scoring"] == "generate"]
            answered = scores.query("status != 'error' and scoring == 'generate'")
            most = most * len(run.predictions) + sum(min(most, x.limit or most) * x.repeats for x in writers)
            most -= len(answered)
        if most != 0:
            like = Request("", TRACE, [], system=EXTRACTOR_SYSTEM)
            to_come = Guess("extractions", 0, least_of(most, model.limit), like, after=self._is_built)
            self._bill.guess("04", "extractor, of replies to come:", model, to_come)

    def teacher(self, model: evaluation.Model) -> None:
        if not self._is_built:
            self._bill.guess("05", "teacher", model, self._guess(model, "train"))
        elif len(pool := built_pool(self._run.data, self._run.seed)):
            with self._bill.asking("05", "teacher"):
                m2sv.evaluate(model, pool, self._run.data, self._run.prompt)

    def tagger(self, model: evaluation.Model) -> None:
        run = self._run
        # Adapted models and the authors' runs are tagged too, and the latter's number is in their files.
        runs = len(run.models) + len(run.predictions) + 3 * bool(run.student)
        most = least_of(None if run.release else run.failures.per_run * runs, model.limit)
        like = Request("", TAGGER_PROMPT + TRACE, [NOT_MADE] * 2)
        self._bill.guess("10", "tagger", model, Guess("tagging", 0, most, like))

    def probes(self, model: evaluation.Model) -> None:
        plain, probes = self._guess(model, "test"), self._run.probes
        drawn = self._run.builds_benchmark and not self._run.imagery.photographic
        asked = set(probes.only or PROBES) - (idle_probes(self._run.rendering.cues) if drawn else set(CUE_CHANGES))
        most = min(probes.items, plain.most or probes.items) * len(asked)
        self._bill.guess("11", "probes of", model, Guess("probes/predictions", 0, most, plain.like))

    def locate(self) -> None:
        run, usual = self._run, self._bill.side
        if not (run.locate and (run.extracts or run.places)):
            return
        by_run: dict[str, list[Planned]] = {}
        for each in planned_requests(run.locate, run.models, run.rendering, run.data):
            by_run.setdefault(each.model.describe()["run"], []).append(each)
        for widths in by_run.values():
            pixels = [across * down for each in widths for across, down in each.image_sizes]
            self._bill.side, items = round(math.sqrt(sum(pixels) / len(pixels))), sum(each.items for each in widths)
            like, logs = Request("", widths[0].prompt, [NOT_MADE] * 2), str(widths[0].logs.relative_to(run.data))
            self._bill.guess("14", "", widths[0].model, Guess(logs, items, items, like))
        self._bill.side, cameras = usual, run.locate.cameras
        maps = [("maps", each, cameras * len(run.locate.widths_m)) for each in dict.fromkeys(run.imagery.used[1:])]
        for role, chosen, most in [("street views", run.imagery.street, cameras * (not run.locate.photographs)), *maps]:
            if most and not isinstance(chosen, Drawn):
                high = most * getattr(chosen, "dollars_per_1000", 0) / 1000
                self._bill.add(Line("14", f"{role} from {chosen.source}", 0, 0, most, 0, high, "less any stored"))

    def skills(self, model: evaluation.Model) -> None:
        settings = self._run.skills or m2sv.Skills()
        most = len(settings.rungs) * (min(settings.items, model.limit or settings.items) + MOST_WORDINGS)
        like = Request("", SKILLS_PROMPT, [NOT_MADE] * 2, list("ABCD"))
        self._bill.guess("15", "", model, Guess(str(SKILLS_LOGS), 0, most, like))

    def _guess(self, model: evaluation.Model, split: str) -> Guess:
        least, most = self._count(split)
        like = Request("", Prompt.read(model.prompt or self._run.prompt).text, [NOT_MADE] * 2, list("ABCD"))
        return Guess("predictions", min(least, model.limit or least), least_of(most, model.limit), like)

    def _count(self, split: str = "") -> tuple[int, int | None]:
        """The least and most items that are planned: in all, for "test", or for "train" with validation."""
        run, sampling = self._run, self._run.sampling
        if not run.builds_benchmark:
            return RELEASED_ITEMS[split], RELEASED_ITEMS[split]
        if self._blueprint is not None:
            is_test = self._blueprint["split"] == "test"
            count = int({"": is_test | True, "test": is_test, "train": ~is_test}[split].sum())
            return count, count
        places = len(run.places) + len(run.extracts)
        junctions = least_of(sampling.total, sampling.max_per_place and sampling.max_per_place * places)
        share = {"": 1, "test": sampling.test_share, "train": 1 - sampling.test_share}[split]
        least = math.floor((junctions or 0) * share * (junctions == sampling.total))
        is_one_each = sampling.items_per_junction == "one" or (
            sampling.items_per_junction == "auto" and (junctions or 0) >= FEW_JUNCTIONS * sampling.max_arms
        )
        return least, junctions and math.ceil(junctions * share * (1 if is_one_each else sampling.max_arms))

    @cached_property
    def _blueprint(self) -> pd.DataFrame | None:
        """As it is stored or given, or as it would be sampled. Finding a place would take the network."""
        run = self._run
        if "01" not in self._bill.outdated:
            return m2sv.read_blueprint(run.data / "blueprint.jsonl")
        if run.blueprint:
            parts = {split: m2sv.read_blueprint(path) for split, path in run.blueprint.items()}
            return pd.concat([rows if split == "all" else rows.assign(split=split) for split, rows in parts.items()])
        if run.places:
            return None
        files = osm.gather_extracts(run.extracts, [], run.cache, run.sampling)
        return m2sv.sample(files, run.sampling, run.seed, run.rendering.map_width_m)[0]

    @cached_property
    def _items(self) -> pd.DataFrame:
        return m2sv.built_items(self._run.data, self._run.seed)

    @cached_property
    def _dataset(self) -> pd.DataFrame:
        return m2sv.read_dataset(self._run.data / "dataset")


# What a MapQA profile would ask.

# Roughly a question's length, and that of a case before the judge.
QUESTION, CASE = "x" * 200, "x" * 600
EVAL_500_QUESTIONS = 499


def add_mapqa(bill: Bill) -> None:
    run, bill.side = bill.run, DEFAULT_TILE
    questions = mapqa.load_questions(run.data) if "20" not in bill.outdated else None
    planned = _planned(bill) if questions is None else len(questions)
    replies: list[pd.DataFrame] = []

    def ask(model: evaluation.Model) -> None:
        if questions is not None:
            with bill.asking("21"):
                replies.append(mapqa.ask(model, questions, run.data, run.views, run.prompt))
            return
        most = least_of(planned, model.limit)
        for _, about in runs_of(model, run.views):
            like = Request("", QUESTION + instruction(model.prompt or run.prompt)[1], _images(model, about["view"]))
            named = model.model_copy(update={"name": about["run"]})
            bill.guess("21", "", named, Guess("predictions", most or 0, most, like, fewest_images=1))

    def judge(model: evaluation.Model) -> None:
        is_asked = "21" not in bill.outdated and "21" not in bill.due
        known = mapqa.read_replies(run.data) if is_asked or not replies else pd.concat(replies, ignore_index=True)
        if len(known):
            with bill.asking("22", "judge"):
                mapqa.judge(known, model, run.data)
        if most := planned:
            runs = [each for each, _ in runs_of(run.models, run.views)]
            most = most * len(run.predictions) + sum(min(most, x.limit or most) * x.repeats for x in runs)
            most -= sum(int((each["status"] != "error").sum()) for each in replies)
        if most != 0 and not is_asked:
            to_come = Guess("verdicts", 0, most, Request("", CASE, [], system=JUDGE_SYSTEM), after=True)
            bill.guess("22", "judge, of replies to come:", model, to_come)

    def propose(model: evaluation.Model) -> None:
        like = Request("", PROPOSAL_PROMPT + QUESTION * run.curation.examples, _images(model, run.curation.view))
        most = run.curation.maps or (None if questions is None or run.curation.new_maps else questions["map"].nunique())
        bill.guess("24", "proposer", model, Guess("curation/replies", 0, most, like))

    def cull(model: evaluation.Model) -> None:
        most = len(read_ledger(run.data))  # A question is culled only once people have answered it.
        bill.guess("24", "blind", model, Guess("curation/predictions", 0, most, Request("", CASE, [])))

    for model in run.models:
        bill.attempt("21", model.describe()["run"], partial(ask, model))
    if run.judge:
        bill.attempt("22", "judge", partial(judge, run.judge))
    if run.curation.proposer:
        bill.attempt("24", "proposer", partial(propose, run.curation.proposer))
    for model in run.curation.blind:
        bill.attempt("24", "blind", partial(cull, model))


def _images(model: evaluation.Model, view: str) -> list[Path]:
    """At most: a chart and its legend, or every tile that the model has room for."""
    return [NOT_MADE] * min(model.max_images, {"blind": 0, "downscaled": 2, ZOOM: 2}.get(view, model.max_images))


def _planned(bill: Bill) -> int | None:
    """How many questions notebook 20 would gather, if all their maps can be had."""
    run = bill.run
    if run.questions:
        return least_of(len(mapqa.read_questions(run.questions)), run.maps.limit)
    if run.release:
        return least_of(EVAL_500_QUESTIONS if run.maps.file == "eval_500.jsonl" else None, run.maps.limit)
    return least_of(run.sheets.count * run.sheets.questions, run.maps.limit)
