"""Reading what people answered."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

from ._names import folded
from ._server import database as _database
from ._tasks.task import Content, Task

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
}

# Nobody is ever removed from `people`, so whoever joins later changes no one's number.
PSEUDONYMS = "SELECT person, 'P' || row_number() OVER (ORDER BY rowid) AS pseudonym FROM people"

QUERY = f"""
SELECT * FROM (
    SELECT *,
        row_number() OVER (PARTITION BY person, task, practice ORDER BY turn) AS position,
        (SELECT count(*) > 1 FROM showings s WHERE s.person = a.person AND s.turn = a.turn) AS reshown
    FROM answers a JOIN turns USING (person, turn) JOIN items USING (fingerprint) {{where}}
) JOIN ({PSEUDONYMS}) USING (person) ORDER BY person, turn"""


def read_answers(database: Path | str, task: Task | None = None, names: bool = False) -> pd.DataFrame:
    """One row per answer, in each person's order. An absent database has no rows, and is not created.

    `person` is a pseudonym, such as P1, so that the table can be shown. With `names` it is the name that they gave.
    With a task, only the answers to exactly its items are kept: the same id, image bytes and content. An item that
    is known by its content alone gets the task's id for it. `position` counts from 1, and separately in practice.
    `reshown` marks an item painted more than once before its answer, whose `seconds` cover only one of those paintings.
    """
    fields = list(COLUMNS) if names else ["pseudonym" if name == "person" else name for name in COLUMNS]
    rows = [[row[name] for name in fields] for row in _rows(Path(database), QUERY.format(where=""))]
    answers = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    if task is not None:
        answers = answers[answers["fingerprint"].isin(list(task.by_fingerprint))].reset_index(drop=True)
        answers["id"] = answers["fingerprint"].map(task.ids).astype("str")
    answers["response"] = pd.Series([json.loads(text) for text in answers["response"]])
    # statsmodels and numpy do not take pandas' nullable booleans, so those are kept only where they are needed.
    return answers if answers["correct"].hasnans else answers.astype({"correct": bool})


def pseudonyms(database: Path) -> dict[str, str]:
    """Each person's pseudonym, by their name. It must reach no report."""
    return dict(map(tuple, _rows(database, PSEUDONYMS)))


def pseudonym_of(database: Path, name: str) -> str | None:
    """That of the person who has this name, in any letter case, or failing that this pseudonym."""
    known = pseudonyms(database)
    by_name = {each: each for each in known.values()} | {folded(person): each for person, each in known.items()}
    return by_name.get(folded(name)) or by_name.get(name)


def read_items(database: Path) -> dict[str, tuple[list[str], Content]]:
    """The image digests and content of every item that was ever dealt, by fingerprint."""
    rows = _rows(database, "SELECT fingerprint, images, content FROM items")
    return {key: (json.loads(images), json.loads(content)) for key, images, content in rows}


def read_ids(database: Path) -> dict[str, str]:
    """The id under which each item was last served, by fingerprint."""
    return dict(map(tuple, _rows(database, "SELECT fingerprint, id FROM items")))


def _rows(database: Path, query: str) -> list[sqlite3.Row]:
    if not database.exists():
        return []
    with closing(_database.connect(database, create=False)) as connection:
        return [] if _database.is_blank(connection) else connection.execute(query).fetchall()
