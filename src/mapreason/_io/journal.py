"""What the running notebook has been told, used, saved and left undone, and marking saved tables as stale."""

import importlib.util
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from .files import atomic_write
from .latex import write_latex
from .tables import read_leaderboard, write_csv

NOT_DOWNLOADED = "of the release's files could not be downloaded"
KEPT_EARLIER_SCORES = "it keeps scores of an earlier run, as the release could not be downloaded"
KEPT = "STALE: from an earlier run, as the release could not be downloaded"
NO_SUCCESSOR = "STALE: from an earlier run, as the last one had no scores"


@dataclass
class Journal:
    settings: dict[str, Any] = field(default_factory=dict)  # Of the whole run.
    arguments: list[str] = field(default_factory=list)  # With which a command gets those settings.
    notices: list[str] = field(default_factory=list)
    caption: str = ""  # For every figure.
    files: set[str] = field(default_factory=set)
    figures: set[str] = field(default_factory=set)
    undone: set[str] = field(default_factory=set)

    def save(self, path: Path) -> None:
        path.write_text(
            json.dumps(vars(self), default=lambda value: list(value) if isinstance(value, set) else str(value))
        )

    @classmethod
    def load(cls, path: Path) -> "Journal":
        stored = json.loads(path.read_text())
        return cls(**stored | {name: set(stored[name]) for name in ("files", "figures", "undone")})


_open: Journal | None = None
kept_by_runner = False


def current() -> Journal:
    """The open journal. Outside a notebook there is none, and what is noted is forgotten."""
    return _open or Journal()


def keep(journal: Journal | None) -> None:
    global _open
    _open = journal


def keep_for_runner(name: bytes) -> None:
    """In a new kernel: take the runner's journal from the file `name`, and put it back there after each cell."""
    from IPython import get_ipython

    global kept_by_runner
    path = Path(os.fsdecode(name))
    kept_by_runner, journal = True, Journal.load(path)
    get_ipython().events.register("post_run_cell", lambda result: journal.save(path))
    keep(journal)


def mark_incomplete(what: str) -> None:
    """Note work that another run would try again, so that this notebook does not count as current."""
    current().undone.add(what)


def depend_on(path: Path) -> None:
    """Declare an input that no setting names, such as a question's map or a file that a user's function read."""
    current().files.add(os.path.abspath(path))  # noqa: PTH100


def with_saved_runs(scores: pd.DataFrame, path: Path) -> pd.DataFrame:
    """`scores` and, after a failed download, the runs in the table at `path` that they lack. Those count as stale."""
    journal = current()
    if path.exists() and any(what.endswith(NOT_DOWNLOADED) for what in journal.undone):
        lost = _lost_rows(pd.read_parquet(path), scores)
        if len(lost):
            journal.undone.add(KEPT_EARLIER_SCORES)
            journal.caption = f"STALE: {KEPT_EARLIER_SCORES}."
            return pd.concat([scores, lost], ignore_index=True) if len(scores) else lost
    return scores


def _lost_rows(last: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    present = set(zip(now["dataset"], now["run"], strict=True))
    return last.loc[[each not in present for each in zip(last["dataset"], last["run"], strict=True)]]


def source_of(path: str) -> str:
    """Python imports a module from its bytecode, and it is the source that people edit."""
    try:
        return importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
    except ValueError:
        return path


def mark_stale(board: pd.DataFrame, notes: pd.Series | str) -> pd.DataFrame:
    """`board` with `notes` at the start of its `note` column, in place of any earlier mark."""
    rest = board.get("note", pd.Series("", board.index)).str.replace(r"^STALE: [^;]*(; )?", "", regex=True)
    return board.assign(note=(notes + "; " + rest).str.strip("; "))


def keep_last_leaderboard(path: Path) -> bool:
    """Mark every row of the leaderboard at `path` as an earlier run's. Returns whether it has any."""
    with suppress(OSError, ValueError):
        last = pd.read_csv(path, dtype=str, keep_default_na=False)
        if len(last):
            atomic_write(path, mark_stale(last, NO_SUCCESSOR).to_csv(index=False, lineterminator="\n"))
            return True
    return False


def with_lost_rows(board: pd.DataFrame, path: Path, undone: Iterable[str]) -> pd.DataFrame:
    """`board` and, if a download is among the work left `undone`, the rows of the one at `path` that it lacks."""
    if any(what.endswith(NOT_DOWNLOADED) for what in undone):
        with suppress(OSError, ValueError, KeyError):
            lost = _lost_rows(read_leaderboard(path), board)
            if len(lost):
                return pd.concat([board, mark_stale(lost, KEPT)], ignore_index=True).fillna({"note": ""})
    return board


def write_headline(table: pd.DataFrame, path: Path) -> None:
    """Save a table that other programs look for by its plain name. If it is stale, it says so in a column."""
    told = current()
    told.figures |= {str(each.absolute()) for each in (path, path.with_suffix(".tex"))}
    write_csv(marked := mark_stale(table, told.caption) if told.caption else table, path)
    write_latex(marked, path.with_suffix(".tex"))
