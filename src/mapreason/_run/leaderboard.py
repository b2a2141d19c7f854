"""The run's leaderboard, for the terminal, the report and leaderboard.csv. A stale row says so in each."""

from typing import Any

import pandas as pd

from .._core.last_leaderboard import with_lost_rows
from .._core.stale_tables import keep_last_leaderboard, mark_stale
from .._core.tables import write_csv
from .benchmarks.benchmark import Benchmark
from .standing import Harm, Standings

CAVEAT = "Rows with different n were scored on different items; the notebooks compare runs on the items they share."


def current(standings: Standings) -> pd.DataFrame:
    """Every run that has scores. `harm` is that of the notebook that made them, and any is told in `note`."""
    board = standings.benchmark.leaderboard(standings.run)
    harms = [standings.numbered(number).harm if number else Harm.NONE for number in board["notebook"]]
    if any(harms):
        notes = ("STALE: see notebook " + board["notebook"]).where([bool(harm) for harm in harms], "")
        board = mark_stale(board, notes)
    return board.drop(columns="notebook").assign(harm=harms)


def save(board: pd.DataFrame, standings: Standings) -> bool:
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
        **{name: board[name].mask(board["harm"] == Harm.WRONG) for name in ("accuracy", "low", "high")}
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
