"""Marking the rows of a leaderboard as stale."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from .files import write_whole

NO_SUCCESSOR = "STALE: from an earlier run, as the last one had no scores"


def mark_stale(board: pd.DataFrame, notes: pd.Series | str) -> pd.DataFrame:
    """`board` with `notes` at the start of its `note` column, in place of any earlier mark."""
    rest = board.get("note", pd.Series("", board.index)).str.replace(r"^STALE: [^;]*(; )?", "", regex=True)
    return board.assign(note=(notes + "; " + rest).str.strip("; "))


def keep_last_leaderboard(path: Path) -> bool:
    """Mark every row of the leaderboard at `path` as an earlier run's. Returns whether it has any."""
    with suppress(OSError, ValueError):
        last = pd.read_csv(path, dtype=str, keep_default_na=False)
        if len(last):
            write_whole(path, mark_stale(last, NO_SUCCESSOR).to_csv(index=False, lineterminator="\n"))
            return True
    return False
