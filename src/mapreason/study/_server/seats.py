"""Items that only so many people answer. Dealing one holds a seat, so that nobody else is given it meanwhile."""

import sqlite3
import time

# After this, a seat goes to someone else. An answer that comes later all the same is still stored.
HOLD_SECONDS = 30 * 60

# Only a study with seats has this table. Nothing else reads it, so it is no new format.
TABLE = """
CREATE TABLE IF NOT EXISTS holds (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
)
"""


def hold(db: sqlite3.Connection, person: str, turn: int) -> None:
    db.execute("INSERT OR REPLACE INTO holds VALUES (?, ?, ?)", (person, turn, time.time()))


def taken(db: sqlite3.Connection, person: str) -> dict[str, int]:
    """How many seats other people have filled or are holding, by the item's fingerprint."""
    rows = db.execute(
        "SELECT fingerprint, count(*) FROM holds JOIN turns USING (person, turn) "
        "LEFT JOIN answers USING (person, turn) "
        "WHERE person != ? AND (response IS NOT NULL OR since > ?) GROUP BY fingerprint",
        (person, time.time() - HOLD_SECONDS),
    )
    return dict(map(tuple, rows))
