"""What the running notebook has read and saved, and marking saved tables as stale."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from .files import atomic_write
from .tables import read_leaderboard, write_csv, write_latex

# The running notebook's journal: what it has been told is stale, and what it has read, saved and left undone.


@dataclass
class Journal:
    """`left_out` numbers the notebooks whose scores are too stale to use. `caption` goes under every figure.

    `arguments` are those with which a command gets this notebook's profile, folder and settings.
    """

    folder: str = ""
    notices: list[str] = field(default_factory=list)
    caption: str = ""
    arguments: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    maps: set[str] = field(default_factory=set)
    figures: set[str] = field(default_factory=set)
    undone: set[str] = field(default_factory=set)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(vars(self), default=list))

    @classmethod
    def load(cls, path: Path) -> "Journal":
        return cls(**{name: type(getattr(cls(), name))(value) for name, value in json.loads(path.read_text()).items()})


_open: Journal | None = None
_listening = False
kept_by_runner = False


def current() -> Journal:
    """The open journal. Outside a notebook there is none, and what is noted is forgotten."""
    return _open or Journal()


def mark_incomplete(what: str) -> None:
    """Note work that another run would try again, so that this notebook does not count as current."""
    current().undone.add(what)


def depend_on(path: Path) -> None:
    """Note a map, weights or a folder that shapes the results even if it lies among the run's own files."""
    current().maps.add(os.path.abspath(path))  # noqa: PTH100


def keep(journal: Journal | None) -> None:
    """From now on, note in `journal` each file that this process opens."""
    global _open, _listening
    _open = journal
    if not _listening:  # A hook cannot be removed, so one serves every journal.
        _listening = True
        sys.addaudithook(_listen)


def keep_for_runner(name: bytes) -> None:
    """In a new kernel: take the runner's journal from the file `name`, and put it back there after each cell."""
    from IPython import get_ipython

    global kept_by_runner
    path = Path(os.fsdecode(name))
    kept_by_runner, journal = True, Journal.load(path)
    get_ipython().events.register("post_run_cell", lambda result: journal.save(path))
    keep(journal)


def _listen(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.rename") and _open:
        path = arguments[event == "os.rename"]
        if isinstance(path, str | os.PathLike):
            writes = event == "os.rename" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            name = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
            if writes:
                _open.written.add(name)
            else:
                _open.read.add(source_of(name))


def source_of(path: str) -> str:
    """Python imports a module from its bytecode, and it is the source that people edit."""
    try:
        return importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
    except ValueError:
        return path


# Marking the rows of a leaderboard as stale.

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
            atomic_write(path, mark_stale(last, NO_SUCCESSOR).to_csv(index=False, lineterminator="\n"))
            return True
    return False


# The saved leaderboard, and keeping those of its rows that a failed download would take away.

NOT_DOWNLOADED = "of the release's files could not be downloaded"
KEPT = "STALE: from an earlier run, as the release could not be downloaded"


def with_lost_rows(board: pd.DataFrame, path: Path, undone: Iterable[str]) -> pd.DataFrame:
    """`board` and, if a download is among the work left `undone`, the rows of the one at `path` that it lacks."""
    if any(what.endswith(NOT_DOWNLOADED) for what in undone):
        with suppress(OSError, ValueError, KeyError):
            last, present = read_leaderboard(path), {(row.dataset, row.run) for row in board.itertuples()}
            lost = last[[(row.dataset, row.run) not in present for row in last.itertuples()]]
            if len(lost):
                return pd.concat([board, mark_stale(lost, KEPT)], ignore_index=True).fillna({"note": ""})
    return board


# A table that other programs look for by its plain name, such as locate.csv.


def write_headline(table: pd.DataFrame, path: Path) -> None:
    """As CSV and LaTeX. It has no caption, so it says in a column if it is stale."""
    told = current()
    told.figures |= {str(each.absolute()) for each in (path, path.with_suffix(".tex"))}
    write_csv(marked := mark_stale(table, told.caption) if told.caption else table, path)
    write_latex(marked, path.with_suffix(".tex"))
