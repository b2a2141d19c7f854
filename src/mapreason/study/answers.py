"""What people answered: as a table, and as the CSV that is written on request and kept beside a served database."""

import codecs
import csv
import io
import json
import logging
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd

from .._io import tables
from .._io.errors import InputError
from .._io.files import atomic_write
from . import database as _database
from . import fixed
from .database import NUMBER, folded, studies_of
from .forms import ChoiceTask, Content, Form, OpenTask, PositionTask, ReviewTask, TaggingTask, VerdictTask
from .places import Standing, standings

COLUMNS = {
    "person": "str",
    "id": "str",
    "position": "int64",
    "response": "object",
    "correct": "boolean",
    "seconds": "float64",
    "hidden_seconds": "float64",
    "practice": "bool",
    "answered_at": "datetime64[ms, UTC]",
    "reshown": "bool",
    "input": "str",
    "window_width": "int64",
    "task": "str",
    "kind": "str",
    "fingerprint": "str",
    "flags": "str",
    "note": "str",
    "attention": "bool",
}

PEOPLE_COLUMNS = [
    *("person", "pseudonym", "agreed_at", "finished", "passed_attention"),
    *("scored_answered", "scored_total", "checks_right", "checks_answered", "left_out"),
]

# Nobody is ever removed from `people`, so whoever joins later changes no one's number.
# Those of a second study are S2-P1 and so on.
PSEUDONYMS = f"""
SELECT person, coalesce((SELECT 'S' || value || '-' FROM memory WHERE name = '{NUMBER}'), '')
    || 'P' || row_number() OVER (ORDER BY rowid) AS pseudonym
FROM people"""

QUERY = f"""
SELECT * FROM (
    SELECT *,
        row_number() OVER (PARTITION BY person, task, practice ORDER BY turn) AS position,
        (SELECT count(*) > 1 FROM showings s WHERE s.person = a.person AND s.turn = a.turn) AS reshown,
        (SELECT value FROM memory WHERE name = 'flag ' || a.turn || ' ' || a.person) AS flag,
        fingerprint IN (SELECT fingerprint FROM study_items WHERE role = 'attention') AS attention
    FROM answers a JOIN turns USING (person, turn) JOIN items USING (fingerprint) {{where}}
) JOIN ({PSEUDONYMS}) USING (person) ORDER BY person, turn"""

_COLUMNS = [*COLUMNS, "pseudonym"]
KINDS = {task.kind: task.texts for task in (ChoiceTask, OpenTask, PositionTask, ReviewTask, TaggingTask, VerdictTask)}


def read_answers(database: Path | str, task: Form | None = None, names: bool = False) -> pd.DataFrame:
    """One row per answer, in each person's order. An absent database has no rows, and is not created.

    `person` is a pseudonym, such as P1, so that the table can be shown. With `names` it is the name that they gave.
    With a task, only the answers to exactly its items are kept: the same id, image bytes and content. An item that
    is known by its content alone gets the task's id for it. `position` counts from 1, and separately in practice.
    `reshown` marks an item painted more than once before its answer, whose `seconds` cover only one of those paintings.
    `flags` has the faults that the person reported in the item, joined by "; ", and `note` their reason.
    """
    fields = list(COLUMNS) if names else ["pseudonym" if name == "person" else name for name in COLUMNS]
    stored = map(with_flag, _rows(Path(database), QUERY.format(where="")))
    answers = pd.DataFrame([[row[name] for name in fields] for row in stored], columns=list(COLUMNS)).astype(COLUMNS)
    if task is not None:
        answers = answers[answers["fingerprint"].isin(list(task.by_fingerprint))].reset_index(drop=True)
        answers["id"] = answers["fingerprint"].map(task.ids).astype("str")
    answers["response"] = pd.Series([json.loads(text) for text in answers["response"]])
    # statsmodels and numpy do not take pandas' nullable booleans, so those are kept only where they are needed.
    return answers if answers["correct"].hasnans else answers.astype({"correct": bool})


def with_flag(stored: sqlite3.Row) -> Content:
    """A row of QUERY with its `flags` and their `note`, which a typed answer has in its response."""
    text = stored["response"] if stored["kind"] == OpenTask.kind else stored["flag"]
    flag = json.loads(text) if text else {"flags": [], "why": ""}
    return dict(stored) | {"flags": "; ".join(flag["flags"]), "note": flag["why"]}


def pseudonyms(database: Path) -> dict[str, str]:
    """Each person's pseudonym, by their name. It must reach no report."""
    return dict(map(tuple, _rows(database, PSEUDONYMS)))


def pseudonym_of(database: Path, name: str) -> str | None:
    """That of the person who has this name, in any letter case, or this pseudonym, in the latest study with one."""
    for path in reversed(studies_of(database).values()):
        known = pseudonyms(path)
        by_name = {each: each for each in known.values()} | {folded(person): each for person, each in known.items()}
        if found := by_name.get(folded(name)) or by_name.get(name):
            return found
    return None


def read_items(database: Path) -> dict[str, tuple[list[str], Content]]:
    """The image digests and content of every item that was ever dealt, by fingerprint."""
    rows = _rows(database, "SELECT fingerprint, images, content FROM items")
    return {key: (json.loads(images), json.loads(content)) for key, images, content in rows}


def _rows(database: Path, query: str) -> list[sqlite3.Row]:
    if not database.exists():
        return []
    with closing(_database.connect(database, create=False)) as connection:
        return [] if _database.is_blank(connection) else connection.execute(query).fetchall()


def export(database: Path | str, path: Path | str) -> None:
    """Write every answer as CSV with its item's texts, practice and earlier versions of items included, and no link.

    It has each `person`'s name and their `pseudonym`, and so is the key to a report.
    """
    _export(Path(database), Path(path))


def export_beside(database: Path) -> list[Content]:
    """Write the CSV that is kept beside a database, and return its rows."""
    path = Mirror(database).path
    if _is_another_file(path):
        raise InputError(f"{path} is no export, so it is left alone; move it away to get the answers under that name")
    return _export(database, path)


def _export(database: Path, path: Path) -> list[Content]:
    if path.resolve() == database.resolve():
        raise InputError(f"{path}: that is the database itself; give another file for the CSV")
    if not database.exists():
        return _replace(path, [])
    with closing(_database.connect(database, create=False)) as db:
        if os.access(database, os.W_OK):
            db.execute("BEGIN IMMEDIATE")  # A running page takes no answer between the reading and the writing.
        return _replace(path, [] if _database.is_blank(db) else _csv_rows(db))


def as_text(db: sqlite3.Connection) -> str:
    return _whole(_csv_rows(db))


def people_as_text(db: sqlite3.Connection, people: dict[str, Standing]) -> str:
    """Who finished and who passed, by their name or their platform's id, for paying them."""
    known = dict(map(tuple, db.execute(PSEUDONYMS)))
    rows = []
    for name, each in people.items():
        verdicts = ["yes" if each.finished else "no", "no" if each.failed else "yes"]
        counts = [len(each.answered), len(each.hand), each.passed, each.asked]
        rows.append([name, known[name], each.agreed_at, *verdicts, *counts, each.left_out])
    return _lines([PEOPLE_COLUMNS, *rows])


def export_crowd(database: Path) -> Path | None:
    """If the study in a database has a crowd, write its people beside it as NAME.people.csv."""
    with closing(_database.connect(database, create=False)) as db:
        study = None if _database.is_blank(db) else fixed.load(db, database)
        if study is None or study.settings.crowd is None:
            return None
        text = people_as_text(db, standings(db, [item.fingerprint for item in study.form.scored], study.settings))
    path = database.with_name(f"{database.stem}.people.csv")
    if _is_another_file(path):
        raise InputError(f"{path} is no export, so it is left alone; move it away to get the list of people to pay")
    atomic_write(path, text)
    return path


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
                if _is_another_file(self.path):
                    raise OSError(0, "the file of that name is no export, so it is left alone")
                self._header = _header(_replace(self.path, _csv_rows(db)))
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

    def _complain(self, trouble: str) -> None:
        if trouble != self.trouble:
            logging.getLogger(__name__).warning("%s", trouble)
        self.trouble = trouble
        with suppress(OSError):
            atomic_write(warning_beside(self.path), f"{trouble} `mapreason export` writes it again.\n")


def _is_another_file(path: Path) -> bool:
    """Whether `path` holds something other than an export of answers or of people."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        header = file.readline(1000).removeprefix(codecs.BOM_UTF8).replace(b";", b",")  # as a spreadsheet saves it
        return bool(header) and not header.startswith((b"person,id,position,", b"person,pseudonym,agreed_at,"))
    return False


def _replace(path: Path, rows: list[Content]) -> list[Content]:
    atomic_write(path, _whole(rows))
    warning_beside(path).unlink(missing_ok=True)
    return rows


def _csv_rows(db: sqlite3.Connection) -> list[Content]:
    return [_row(row) for row in db.execute(QUERY.format(where=""))]


def _row(stored: sqlite3.Row) -> Content:
    flagged = with_flag(stored)
    row, response = {name: flagged[name] for name in _COLUMNS}, json.loads(stored["response"])
    row["response"] = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
    row |= {name: bool(row[name]) for name in ("correct", "practice", "reshown", "attention") if row[name] is not None}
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
