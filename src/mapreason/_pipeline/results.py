"""All that a run has scored, whatever the task: finding it, and its leaderboard."""

from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd

from .. import evaluation
from .._io.errors import InputError
from .._io.files import root
from .._io.journal import keep_last_leaderboard, mark_stale, with_lost_rows
from .._io.tables import write_csv
from ..evaluation import Results, read_results
from ..params import Run
from . import benchmarks
from .plan import make_plan
from .status import NotebookStatuses, interactive_statuses

CAVEAT = "Rows with different n were scored on different items; the notebooks compare runs on the items they share."
# These notebooks ask other people's questions, about images whose licence we do not know.
OTHERS_TASKS = ("12", "30")
_TEXTS = ("dataset", "id", "question", "answer", "credit", "description", "provenance")


@dataclass(frozen=True)
class SavedRun:
    """The `results` in a run's `folder`: those of its `benchmark`, and of any other tasks."""

    folder: Path
    benchmark: str
    results: list[Results]

    @classmethod
    def read(cls, folder: Path, benchmark: str) -> Self:
        results = [*benchmarks.named(benchmark).saved_results(folder), *read_results(folder)]
        results.sort(key=lambda each: not each.on_leaderboard)
        return cls(folder, benchmark, [each for each in results if len(each.scores)])

    @classmethod
    def find(cls, name: Path | str, out: Path | str | None = None, changes: Sequence[str] = ()) -> Self:
        """`name` is a profile or its file, a run's folder, or a folder that was given as --out to one profile."""
        folder = _folder(name, out, changes)
        benchmark = _benchmark_in(folder)
        if not benchmark:
            raise InputError(f"{folder} holds no results; run the profile first, or give the --out that it ran with")
        saved = cls.read(folder, benchmark)
        if not saved.results:
            raise InputError(f"{folder} holds no current scores; run the profile to its end")
        return saved

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Every score, with its `notebook`, and the place in `results` that it comes from as `part`.

        A notebook that keeps its runs off the leaderboard may repeat another's. Those count once.
        """
        keys, tables = ["dataset", "run", "id"], list[pd.DataFrame]()
        for part, each in enumerate(self.results):
            scores = each.scores.assign(notebook=each.notebook, part=part)
            if tables and not each.on_leaderboard:
                earlier = pd.MultiIndex.from_frame(pd.concat([table[keys] for table in tables]))
                scores = scores[~pd.MultiIndex.from_frame(scores[keys]).isin(earlier)]
            tables.append(scores)
        scores = pd.concat(tables or [pd.DataFrame(columns=["notebook", "part"])], ignore_index=True)
        return evaluation.as_scores(scores)

    @cached_property
    def items(self) -> pd.DataFrame:
        """The scored items of each `part` in plain values, as `_plain_item` gives them."""
        rows = []
        for part, scores in self.scores.groupby("part"):
            task = self.results[part].task
            known = task.items.astype({"dataset": "str", "id": "str"}).drop_duplicates(["dataset", "id"])
            scored = scores[["dataset", "id"]].drop_duplicates().merge(known, how="left")
            facets = task.facets or _facets_of(known)
            rows += [_plain_item(item, task, facets) | {"part": part} for item in scored.to_dict("records")]
        return pd.DataFrame(rows)

    @cached_property
    def stale(self) -> dict[str, str]:
        """Why each notebook's scores are in doubt, by its number. A folder that is not under data/ cannot tell."""
        if self.folder.parent.name != "data":
            return {}
        out = self.folder.parents[1]
        # Another project's run is judged by that project's profiles, notebooks and files.
        with chdir(out if (out / "params").is_dir() else Path.cwd()):
            run = Run.model_construct(profile=self.folder.name, out=out, benchmark=cast(Any, self.benchmark))
            return _stale(interactive_statuses(run), [each.notebook for each in self.results])

    @property
    def warning(self) -> str:
        return " ".join(f"The scores of notebook {number} are stale: {why}." for number, why in self.stale.items())

    def leaderboard(self, scores: pd.DataFrame) -> pd.DataFrame:
        """`evaluation.leaderboard` of some of its `scores`, with each row's `most_common`, `dollars` and `notebook`."""
        keys, board = ["dataset", "run"], evaluation.leaderboard(scores.drop(columns="verdict", errors="ignore"))
        baselines = {}
        for (part, dataset, run), rows in scores.groupby(["part", *keys]):
            task = self.results[part].task
            # The right arrows are spread evenly over the letters, and no two positions are alike.
            if task.kind != "position" and "arrows" not in task.items:
                baselines[dataset, run] = _most_common(self.results[part].scores, rows)
        if baselines:
            column = [baselines.get(key) for key in zip(board["dataset"], board["run"], strict=True)]
            board.insert(list(board).index("chance") + 1, "most_common", pd.Series(column, dtype=float))
        runs = scores.groupby(keys)
        if "answer_unit" in scores:
            units = runs["answer_unit"]
            board = board.join(units.first().where(units.nunique() == 1), on=keys)
        return board.join(runs["dollars"].sum(min_count=1), on=keys).join(runs["notebook"].first(), on=keys)


def _most_common(scores: pd.DataFrame, rows: pd.DataFrame) -> float:
    """The most-common-answer baseline of one run's `rows`, among all the `scores` of its task.

    A baseline that was scored by the task itself tells more than the rules can, as they know none of its tolerances.
    """
    same = scores[(scores["dataset"] == rows["dataset"].iloc[0]) & scores["id"].isin(rows["id"])]
    guesses = same[same["scoring"] == "baseline"]
    if len(guesses):
        return evaluation.most_common(pd.concat([rows, guesses])[["id", "answer", "pred", "correct"]])
    return evaluation.most_common(rows.filter(list(scores)))


def _folder(name: Path | str, out: Path | str | None, changes: Sequence[str]) -> Path:
    typed = Path(name).expanduser()
    places = [typed.absolute(), root() / typed]
    # A report's folder stands for its run.
    places += [place.parent for place in places if place.name == "notebooks"]
    places += [root() / Path(out or ".").expanduser() / "data" / typed]
    for place in () if changes else places:
        inside = [place] if _benchmark_in(place) else [each for each in place.glob("data/*") if _benchmark_in(each)]
        if len(inside) > 1:
            raise InputError(f"{name} holds several runs; name one of {', '.join(map(str, sorted(inside)))}")
        if inside:
            return inside[0].resolve()
    if typed.is_dir() and len(typed.parts) > 1:
        return typed.resolve()
    return make_plan(str(name), changes=changes, out=str(out) if out else None).run.data


def _benchmark_in(folder: Path) -> str:
    """Tasks alone count as a run of the first benchmark, as their profile does."""
    for name in benchmarks.NAMES:
        stages = [stage for title, stage in benchmarks.named(name).stages.items() if title[:2] not in OTHERS_TASKS]
        if any((folder / file).exists() for stage in stages for file in stage.writes):
            return name
    return benchmarks.NAMES[0] if any(folder.glob("results/*/*.parquet")) else ""


def _stale(statuses: NotebookStatuses, numbers: Sequence[str]) -> dict[str, str]:
    """Why each of these notebooks is stale, if it is. Of one that is not the benchmark's, nothing is known."""
    found = {name[:2]: statuses[name] for name in statuses.benchmark.stages if name[:2] in numbers}
    return {number: status.why for number, status in found.items() if status.is_stale}


# Items, whatever their task

MAX_FACETS, MAX_FACET_VALUES = 6, 50
_NO_FACETS = {*_TEXTS, "images", "options", "cluster", "chance", "source", "request", "arrows", "extent"}


def _plain_item(item: dict[Any, Any], task: evaluation.Task, facets: Any) -> dict[str, Any]:
    """Every key is there for every task. `facets` has a list of texts under each title, and `truth` is a position."""
    plain: dict[str, Any] = {name: ", ".join(_texts(item.get(name))) for name in _TEXTS}
    plain |= {"kind": task.kind, "captions": list(task.captions), "arrows": {}, "truth": {}}
    plain |= {"images": _texts(item.get("images")), "options": []}
    plain["facets"] = {title: _texts(item.get(column)) for title, column in facets.items()}
    if task.kind == "choice" and pd.api.types.is_list_like(item.get("options")):
        plain["options"] = list(map(str, item["options"]))
    if isinstance(item.get("arrows"), dict):
        turns = {letter: turn for letter, turn in item["arrows"].items() if pd.notna(turn)}
        plain["arrows"] = {letter: round(float(turn), 1) for letter, turn in sorted(turns.items())}
    if task.kind == "position" and pd.api.types.is_list_like(item.get("extent")):
        plain["truth"] = {name: float(item[name]) for name in ("x", "y", "heading")}
        plain["truth"]["extent"] = list(map(float, item["extent"]))
    return plain


def _texts(cell: Any) -> list[str]:
    """A cell's one value or several, less any that is missing or blank."""
    values = cell if pd.api.types.is_list_like(cell) else [cell]
    return [str(value) for value in values if pd.isna(value) is not True and str(value)]


def _facets_of(items: pd.DataFrame) -> dict[str, str]:
    """The first columns that put the items in a few groups, under their titles."""
    facets: dict[str, Any] = {}
    for column in items.columns.drop(list(_NO_FACETS), errors="ignore"):
        values = [text for cell in items[column] for text in _texts(cell)]
        if 1 < len(set(values)) <= min(MAX_FACET_VALUES, len(values) - 1) and len(facets) < MAX_FACETS:
            facets[str(column).replace("_", " ").capitalize()] = column
    return facets


# Which imagery may be copied into the report


def is_shareable(results: Results, benchmark: str) -> bool:
    """Whether a task's images are the benchmark's own, or were drawn here. Any others may have no licence."""
    if _is_benchmarks_own(results.notebook, benchmark):
        return True
    items = results.task.items
    return bool(((items["source"] == "rendered") & items["credit"].astype("str").str.contains("OpenStreetMap")).all())


def may_share(run: Run, notebook: str, is_finished: bool = True) -> bool:
    """Whether the pictures that the `notebook` of this name shows may be copied into the run's report."""
    return benchmarks.named(run.benchmark).may_share(run.data) and may_share_tasks(run, notebook, is_finished)


def may_share_tasks(run: Run, notebook: str, is_finished: bool) -> bool:
    """The same, given that the benchmark's own imagery may be."""
    number = notebook[:2]
    if _is_benchmarks_own(number, run.benchmark):
        return True
    saved = read_results(run.data)
    if number in OTHERS_TASKS:
        saved = [each for each in saved if each.notebook == number]
        if not (saved and is_finished):  # It may have shown a task that it has not saved.
            return False
    return all(is_shareable(each, run.benchmark) for each in saved)


def _is_benchmarks_own(number: str, benchmark: str) -> bool:
    return number not in OTHERS_TASKS and any(name[:2] == number for name in benchmarks.named(benchmark).stages)


# The leaderboard, for the terminal, the report and leaderboard.csv. A stale row says so in each.


def leaderboard_of(run: Run) -> pd.DataFrame:
    """The leaderboard of the benchmark and every task, with each row's `dollars` and the `notebook` that made it."""
    saved = SavedRun.read(run.data, run.benchmark)
    listed = [part for part, each in enumerate(saved.results) if each.on_leaderboard]
    scores = saved.scores[saved.scores["part"].isin(listed)]
    subsets = benchmarks.named(run.benchmark).subsets(scores)
    if len(subsets):
        scores = pd.concat([scores, subsets.assign(dollars=float("nan"))], ignore_index=True)  # They cost no more.
    return saved.leaderboard(scores)


def current_leaderboard(statuses: NotebookStatuses) -> pd.DataFrame:
    """Every run that has scores. A row is `stale` if the notebook that made it is, which its `note` then says."""
    board = leaderboard_of(statuses.run)
    is_stale = board["notebook"].isin(list(_stale(statuses, list(board["notebook"]))))
    if is_stale.any():
        board = mark_stale(board, ("STALE: see notebook " + board["notebook"]).where(is_stale, ""))
    return board.drop(columns="notebook").assign(stale=is_stale)


def save_leaderboard(board: pd.DataFrame, statuses: NotebookStatuses) -> bool:
    """Bring leaderboard.csv up to date. Returns whether, for want of any score, the last one has stayed, marked."""
    path = statuses.run.figures / "leaderboard.csv"
    if len(board):
        record = statuses.numbered(statuses.benchmark.scored_by).record
        rows = board.drop(columns=["stale", "dollars", "answer_unit"], errors="ignore")
        write_csv(with_lost_rows(rows, path, record.undone if record else ()), path)
        return False
    has_run = any(statuses.numbered(number).state != "not run" for number in (statuses.benchmark.scored_by, "30"))
    return has_run and keep_last_leaderboard(path)


def for_people(board: pd.DataFrame) -> pd.DataFrame:
    """Percentages and notes. A stale row gives no score."""
    if "stale" in board:
        scores = board.filter(["accuracy", "low", "high", "mean_error", "median_error"])
        board = board.assign(**{name: scores[name].mask(board["stale"]) for name in scores})
    rows = board.to_dict("records")
    shown = board[["dataset", "source", "run", "prompt", "scoring", "n"]].copy()
    shown["accuracy"] = [_percent(row["accuracy"]) for row in rows]
    shown["95% interval"] = [_percent(row["low"], row["high"]) for row in rows]
    shown["chance"] = [_percent(row["chance"]) for row in rows]
    if "most_common" in board:
        shown["most common answer"] = [_percent(row["most_common"]) for row in rows]
    for name in board.filter(["mean_error", "median_error"]):
        shown[name.replace("_", " ")] = [_measure(row[name], row.get("answer_unit")) for row in rows]
    if "dollars" in board and board["dollars"].notna().any():
        shown["cost"] = ["-" if pd.isna(each) else money(each) for each in board["dollars"]]
    shown["notes"] = [_notes(row) for row in rows]
    return shown


def _percent(*ends: float) -> str:
    """A run with no graded answer has no accuracy, and one with too few clusters has no interval."""
    return "-" if pd.isna(ends[0]) else " to ".join(f"{end:.1%}" for end in ends)


def _measure(number: float, unit: Any) -> str:
    return "-" if pd.isna(number) else f"{number:,.4g} {'' if pd.isna(unit) else unit}".strip()


def _notes(row: dict[Any, Any]) -> str:
    def counted(column: str, words: str) -> str:
        return words.format(int(row[column])) if row.get(column, 0) > 0 else ""

    notes = [
        row.get("note", ""),
        counted("errors", "INCOMPLETE: {} failed or not sent"),
        counted("undecided", "{} undecided"),
        _beside_guessing(row),
        counted("unparsed", "{} unparsed"),
        counted("extracted", "{} read by the extractor"),
        counted("truncated", "{} truncated"),
        counted("tool_errors", "{} bad tool calls"),
    ]
    return ", ".join(filter(None, notes))


def _beside_guessing(row: dict[Any, Any]) -> str:
    """A run beats guessing only if its interval is above both chance and the most common answer."""
    baseline = row.get("most_common", float("nan"))
    if row["high"] < row["chance"]:
        return "below chance"
    # Unknown outcomes can widen an interval until it holds either, whatever the run's skill.
    is_complete = not (row["errors"] or row.get("undecided", 0) > 0)
    if is_complete and row["low"] <= row["chance"]:
        return "at chance"
    if row["run"] == evaluation.MOST_COMMON:
        return ""
    if row["high"] <= baseline or (is_complete and (row["low"] <= baseline or row["accuracy"] <= baseline)):
        return "no better than the most common answer"
    return ""


def by_dataset(shown: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """`for_people` as a table for each data set, under its name and any source."""
    tables = {}
    for (dataset, source), rows in shown.groupby(["dataset", "source"], sort=False):
        optional = rows.filter(["most common answer", "mean error", "median error"])
        unused = [name for name in optional if (optional[name] == "-").all()]
        tables[f"{dataset} ({source})" if source else str(dataset)] = rows.drop(columns=["source", *unused])
    return tables


def as_text(shown: pd.DataFrame) -> str:
    """`for_people` in a terminal, one block for each data set."""
    blocks = [
        "\n".join([f"Leaderboard: {title}", *aligned(rows.drop(columns="dataset"))])
        for title, rows in by_dataset(shown).items()
    ]
    if (shown.groupby("dataset")["n"].nunique() > 1).any():
        blocks.append(CAVEAT)
    return "\n\n".join(blocks)


def aligned(table: pd.DataFrame) -> list[str]:
    """A table's header and rows, in columns that start at the left."""
    lines = [list(table.columns), *table.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def money(dollars: float) -> str:
    """With enough digits that a small sum is not shown as nothing."""
    return f"${dollars:,.2f}" if not 0 < dollars < 0.01 else f"${max(dollars, 0.0001):.4f}"
