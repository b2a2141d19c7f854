"""A run's stored results: finding them, and their leaderboard."""

from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from .._io.errors import InputError
from .._io.files import root
from .._io.journal import keep_last_leaderboard, mark_stale, with_lost_rows
from .._io.tables import write_csv
from ..evaluation import Review
from ..params import Run
from . import benchmarks
from .benchmarks.base import Benchmark
from .plan import make_plan
from .status import NotebookStatuses, Severity, interactive_statuses

# The run's leaderboard, for the terminal, the report and leaderboard.csv. A stale row says so in each.

CAVEAT = "Rows with different n were scored on different items; the notebooks compare runs on the items they share."


def current_leaderboard(standings: NotebookStatuses) -> pd.DataFrame:
    """Every run that has scores. `harm` is that of the notebook that made them, and any is told in `note`."""
    board = standings.benchmark.leaderboard(standings.run)
    harms = [standings.numbered(number).harm if number else Severity.NONE for number in board["notebook"]]
    if any(harms):
        notes = ("STALE: see notebook " + board["notebook"]).where([bool(harm) for harm in harms], "")
        board = mark_stale(board, notes)
    return board.drop(columns="notebook").assign(harm=harms)


def save_leaderboard(board: pd.DataFrame, standings: NotebookStatuses) -> bool:
    """Bring leaderboard.csv up to date. Returns whether, for want of any score, the last one has stayed, marked."""
    path = standings.run.figures / "leaderboard.csv"
    if len(board):
        record = standings.numbered(standings.benchmark.scored_by).record
        rows = board.drop(columns=["harm", "dollars"], errors="ignore")
        write_csv(with_lost_rows(rows, path, record.undone if record else ()), path)
        return False
    return standings.numbered(standings.benchmark.scored_by).state != "not run" and keep_last_leaderboard(path)


def for_people(board: pd.DataFrame, benchmark: Benchmark) -> pd.DataFrame:
    """Percentages and notes. The score of a run that other settings or files made is not given at all."""
    board = board.replace({"source": {"photographs": benchmark.photographs}})
    board = board.assign(
        **{name: board[name].mask(board["harm"] == Severity.WRONG) for name in ("accuracy", "low", "high")}
    )
    shown = board[["dataset", "source", "run", "prompt", "scoring", "n"]].assign(
        accuracy=[_percent(row.accuracy) for row in board.itertuples()],
        interval=[_percent(row.low, row.high) for row in board.itertuples()],
        chance=[_percent(row.chance) for row in board.itertuples()],
    )
    if "most_common" in board:
        shown["most common answer"] = [_percent(each) for each in board["most_common"]]
    if "dollars" in board and board["dollars"].notna().any():
        shown["cost"] = ["-" if pd.isna(each) else money(each) for each in board["dollars"]]
    shown["notes"] = [_notes(row, benchmark) for row in board.itertuples()]
    return shown.rename(columns={"interval": "95% interval"})


def money(dollars: float) -> str:
    """With enough digits that a small sum is not shown as nothing."""
    return f"${dollars:,.2f}" if not 0 < dollars < 0.01 else f"${max(dollars, 0.0001):.4f}"


def _percent(*ends: float) -> str:
    """A run with no graded answer has no accuracy, and one with too few clusters has no interval."""
    return "-" if pd.isna(ends[0]) else " to ".join(f"{end:.1%}" for end in ends)


def _notes(row: Any, benchmark: Benchmark) -> str:
    note, extracted, tool_errors = (
        getattr(row, "note", ""),
        getattr(row, "extracted", 0),
        getattr(row, "tool_errors", 0),
    )
    undecided = getattr(row, "undecided", 0)
    # Unknown outcomes can widen an interval until it holds chance, whatever the run's skill.
    is_complete = not (row.errors or undecided > 0)
    notes = {
        note: note,
        f"INCOMPLETE: {row.errors} {benchmark.unscored}": row.errors,
        f"{undecided:.0f} undecided": undecided > 0,
        "at chance": is_complete and row.low <= row.chance <= row.high,
        "below chance": row.high < row.chance,
        f"{row.unparsed} unparsed": row.unparsed,
        f"{extracted} read by the extractor": extracted,
        f"{row.truncated} truncated": row.truncated,
        f"{tool_errors} bad tool calls": tool_errors,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def aligned(table: pd.DataFrame) -> list[str]:
    """A table's header and rows, in columns that start at the left."""
    lines = [list(table.columns), *table.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def as_text(shown: pd.DataFrame) -> str:
    """`for_people` in a terminal, one block for each data set."""
    blocks = []
    for (dataset, source), rows in shown.groupby(["dataset", "source"], sort=False):
        body = aligned(rows.drop(columns=["dataset", "source"]))
        blocks.append("\n".join([f"Leaderboard: {dataset} ({source})", *body]))
    return "\n\n".join([*blocks, CAVEAT] if shown["n"].nunique() > 1 else blocks)


# Finding the results that a user names, outside any run of the profile.


@dataclass(frozen=True)
class Results:
    """A run's `folder`, and what it holds."""

    folder: Path
    benchmark: str
    review: Review

    @classmethod
    def find(cls, name: Path | str, out: Path | str | None = None, changes: Sequence[str] = ()) -> "Results":
        """`name` is a profile or its file, a run's folder, or a folder that was given as --out to one profile."""
        folder = _folder(name, out, changes)
        if not (kind := _benchmark_in(folder)):
            raise InputError(f"{folder} holds no results; run the profile first, or give the --out that it ran with")
        benchmark = benchmarks.named(kind)
        if not benchmark.review:
            raise InputError(f"{benchmark.title} does not describe its items; docs/extending.md says how")
        if (review := benchmark.review(folder)).scores.empty:
            raise InputError(f"{folder} holds no current scores; run it up to notebook {benchmark.scored_by}")
        return cls(folder, kind, review)

    @cached_property
    def stale(self) -> dict[str, str]:
        """Why each notebook's scores are in doubt, by its number. A folder that is not under data/ cannot tell."""
        if self.folder.parent.name != "data":
            return {}
        numbers, out = filter(None, self.review.scores["notebook"].unique()), self.folder.parents[1]
        # Another project's run is judged by that project's profiles, notebooks and files.
        with chdir(out if (out / "params").is_dir() else Path.cwd()):
            standings = interactive_statuses(
                Run.model_construct(profile=self.folder.name, out=out, benchmark=self.benchmark)
            )
            found = {number: standings.numbered(number) for number in numbers}
        return {number: standing.why for number, standing in found.items() if standing.harm}

    @property
    def warning(self) -> str:
        return " ".join(f"The scores of notebook {number} are stale: {why}." for number, why in self.stale.items())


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
    for name in benchmarks.NAMES:
        if any((folder / file).exists() for stage in benchmarks.named(name).stages.values() for file in stage.writes):
            return name
    return ""
