"""A study's answers as CSV: written on request, and kept beside the database while the page is served."""

import csv
import io
import json
import logging
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from .._core import tables
from .._core.errors import InputError
from .._core.files import write_whole
from ._answers import COLUMNS, QUERY
from ._server import database as _database
from ._tasks.choice import ChoiceTask
from ._tasks.open_answer import OpenTask
from ._tasks.review import ReviewTask
from ._tasks.tagging import TaggingTask
from ._tasks.task import Content
from ._tasks.verdict import VerdictTask

_COLUMNS = [*COLUMNS, "pseudonym"]
KINDS = {task.kind: task.texts for task in (ChoiceTask, OpenTask, ReviewTask, TaggingTask, VerdictTask)}


def export(database: Path | str, path: Path | str) -> None:
    """Write every answer as CSV with its item's texts, practice and earlier versions of items included, and no link.

    It has each `person`'s name and their `pseudonym`, and so is the key to a report.
    """
    write(Path(database), Path(path), {})


def write(database: Path, path: Path, ids: Mapping[str, str]) -> list[Content]:
    """`export`, with `ids` by fingerprint in place of the stored ones. Returns the rows."""
    if path.resolve() == database.resolve():
        raise InputError(f"{path}: that is the database itself; give another file for the CSV")
    if not database.exists():
        return _replace(path, [])
    with closing(_database.connect(database, create=False)) as db:
        if os.access(database, os.W_OK):
            db.execute("BEGIN IMMEDIATE")  # A running page takes no answer between the reading and the writing.
        rows = [] if _database.is_blank(db) else _rows(db)
        return _replace(path, [row | {"id": ids.get(row["fingerprint"], row["id"])} for row in rows])


def as_text(db: sqlite3.Connection) -> str:
    return _whole(_rows(db))


def warning_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.STALE.txt")


class Mirror:
    """The CSV beside a database. An answer is added to it before it is committed, so no kill leaves it behind.

    `trouble` says why it could not be written, and so does a file beside it.
    """

    def __init__(self, database: Path) -> None:
        self.path, self.trouble = database.with_name(f"{database.stem}.csv"), ""
        self._header: list[str] = []
        self._written: tuple | None = None

    def update(self, db: sqlite3.Connection, added: tuple[str, int] | None = None) -> None:
        """Call this in a transaction. If that has `added` a person's answer to a turn, one line may be enough."""
        (count,) = db.execute("SELECT count(*) FROM answers").fetchone()
        try:
            if not (added and self._written == (self._version(), count - 1) and self._append(db, *added)):
                self._refuse_another_file()
                self._header = _header(_replace(self.path, _rows(db)))
            self._written, self.trouble = (self._version(), count), ""
        except OSError as error:
            self._written = None
            self._complain(f"{self.path.name} is behind its database, where every answer is safe: {error.strerror}.")

    def _append(self, db: sqlite3.Connection, person: str, turn: int) -> bool:
        last = db.execute(QUERY.format(where="WHERE person = ?") + " DESC LIMIT 1", (person,)).fetchone()
        # A late answer moves the positions of those after it, and the first of its kind brings columns.
        if last["turn"] != turn or not (row := _row(last)).keys() <= set(self._header):
            return False
        with self.path.open("ab") as file:
            file.write(_lines([[row.get(name) for name in self._header]]).encode())
        return True

    def _version(self) -> tuple[int, int] | None:
        return (self.path.stat().st_size, self.path.stat().st_mtime_ns) if self.path.exists() else None

    def _refuse_another_file(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if (header := file.readline(1000)) and not (b"person" in header and b"fingerprint" in header):
                raise OSError(0, "the file of that name is no export, so it is left alone")

    def _complain(self, trouble: str) -> None:
        if trouble != self.trouble:
            logging.getLogger(__name__).warning("%s", trouble)
        self.trouble = trouble
        with suppress(OSError):
            write_whole(warning_beside(self.path), f"{trouble} `mapreason export` writes it again.\n")


def _replace(path: Path, rows: list[Content]) -> list[Content]:
    write_whole(path, _whole(rows))
    warning_beside(path).unlink(missing_ok=True)
    return rows


def _rows(db: sqlite3.Connection) -> list[Content]:
    return [_row(row) for row in db.execute(QUERY.format(where=""))]


def _row(stored: sqlite3.Row) -> Content:
    row, response = {name: stored[name] for name in _COLUMNS}, json.loads(stored["response"])
    row["response"] = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
    row |= {name: bool(row[name]) for name in ("correct", "practice", "reshown") if row[name] is not None}
    return row | (KINDS[row["kind"]](json.loads(stored["content"]), response) if row["kind"] in KINDS else {})


def _header(rows: list[Content]) -> list[str]:
    return list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)]))


def _whole(rows: list[Content]) -> str:
    header = _header(rows)
    return _lines([header, *([row.get(name) for name in header] for row in rows)])


def _lines(rows: Iterable[Iterable[object]]) -> str:
    cells = ([f"{cell:.10g}" if isinstance(cell, float) else tables._inert(cell) for cell in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells)
    # A model's reply may hold half of a character, which no encoding takes.
    return text.getvalue().encode(errors="replace").decode()
