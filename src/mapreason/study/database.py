"""A study's SQLite file: its tables, the values that it remembers between starts, and its people's names.

It holds items and responses as JSON, so a new form needs no new column.
"""

import json
import re
import secrets
import sqlite3
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from .._io import formats
from .._io.errors import InputError
from .._migrations import convert_study

APPLICATION_ID = int.from_bytes(b"mrst")

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS people (
    person TEXT PRIMARY KEY,
    folded TEXT NOT NULL UNIQUE,
    token TEXT NOT NULL UNIQUE
);
CREATE TABLE IF NOT EXISTS items (
    fingerprint TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    images TEXT NOT NULL,
    content TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS turns (
    person TEXT NOT NULL REFERENCES people,
    turn INTEGER NOT NULL,
    fingerprint TEXT NOT NULL REFERENCES items,
    task TEXT NOT NULL,
    practice INTEGER NOT NULL,
    PRIMARY KEY (person, turn),
    UNIQUE (person, fingerprint, practice)
);
CREATE TABLE IF NOT EXISTS showings (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    PRIMARY KEY (person, turn, showing),
    FOREIGN KEY (person, turn) REFERENCES turns
);
CREATE TABLE IF NOT EXISTS answers (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    response TEXT NOT NULL,
    correct INTEGER,
    seconds REAL NOT NULL,
    hidden_seconds REAL NOT NULL,
    input TEXT NOT NULL,
    window_width INTEGER NOT NULL,
    answered_at TEXT NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
CREATE TABLE IF NOT EXISTS holds (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
CREATE TABLE IF NOT EXISTS study_items (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL REFERENCES items,
    role TEXT NOT NULL,
    cluster TEXT,
    key TEXT NOT NULL,
    row TEXT
);
CREATE TABLE IF NOT EXISTS images (digest TEXT PRIMARY KEY, width INTEGER, height INTEGER, bytes BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS visits (person TEXT PRIMARY KEY REFERENCES people, seen_at REAL NOT NULL, agreed_at TEXT);
CREATE TABLE IF NOT EXISTS hands (
    person TEXT NOT NULL REFERENCES people,
    fingerprint TEXT NOT NULL REFERENCES items,
    PRIMARY KEY (person, fingerprint)
);
CREATE TABLE IF NOT EXISTS memory (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {formats.STUDY.version};
COMMIT;
"""

# Names in `memory`. By person, the folded names under which they answered in another database.
DECLARED = "answered as"
# What a person reported in the item of a turn. A typed answer holds its own flags.
FLAG = "flag {turn} {person}"
# The --set values of `mapreason annotate`.
CHANGES = "changes"
# The settings that said where it was served, as far as they were set.
LAST_SERVED = "serving"
# Which of its task's studies this is, if not the first.
NUMBER = "number"

LONGEST_NAME = 40
LINK = re.compile(r"link-\d+")
# Each database hands out its own labels, so link-01 of one is not link-01 of another.
_LABEL = re.compile(r"(?:link|guest)-\d+")


def is_blank(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def study_file(database: Path, number: int) -> Path:
    """A task's first study is in its `database`, and each later one in a file beside that."""
    return database if number == 1 else database.with_name(f"{database.stem}.study-{number}{database.suffix}")


def studies_of(database: Path | str) -> dict[int, Path]:
    """The files of the study in `database` and of those that were begun beside it, by their numbers from 1."""
    database = Path(database)
    later = re.compile(rf"{re.escape(database.stem)}\.study-(\d+){re.escape(database.suffix)}")
    numbers = [int(found[1]) for path in database.parent.glob("*") if (found := later.fullmatch(path.name))]
    return {number: path for number in sorted([1, *numbers]) if (path := study_file(database, number)).exists()}


def connect(path: Path, create: bool) -> sqlite3.Connection:
    """Open a study's database, refusing any other file and any newer format."""
    try:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)  # it holds people's links
        with ExitStack() as on_failure:
            # Readers ask for "rw" too, which lets SQLite roll back the half-write of a killed server. The default
            # journal, unlike WAL, keeps every answer in the one file that people will copy.
            uri = f"{path.resolve().as_uri()}?mode=rw"
            connection = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
            on_failure.callback(connection.close)
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
            if not is_blank(connection):
                if _format_of(connection, path) < formats.STUDY.version:
                    connection = convert_study(connection, path, in_place=create)
            elif create:
                connection.executescript(SCHEMA)
            connection.row_factory = sqlite3.Row
            on_failure.pop_all()
            return connection
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{path}: cannot be opened as a study database ({error})") from None


def _format_of(connection: sqlite3.Connection, path: Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path}: an SQLite file, but not a study database")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    formats.STUDY.check(path, version)
    return version


def get_value(db: sqlite3.Connection, name: str, default: Any = None) -> Any:
    """What the study remembers under this name."""
    row = db.execute("SELECT value FROM memory WHERE name = ?", (name,)).fetchone()
    return json.loads(row["value"]) if row else default


def put_value(db: sqlite3.Connection, name: str, value: Any) -> None:
    """An unchanged value is not written, since a changed file makes notebooks stale."""
    if get_value(db, name) != value:
        db.execute("INSERT OR REPLACE INTO memory VALUES (?, ?)", (name, json.dumps(value)))


def stored_secret(db: sqlite3.Connection, name: str) -> str:
    """128 random bits, drawn once."""
    value = get_value(db, name) or secrets.token_hex(16)
    put_value(db, name, value)
    return value


def recall(path: Path, name: str, default: Any = None) -> Any:
    """`get_value` from a file, which need not exist."""
    if not path.exists():
        return default
    with closing(connect(path, create=False)) as db:
        return default if is_blank(db) else get_value(db, name, default)


def remember(path: Path, name: str, value: Any) -> None:
    with editing(path) as db:
        put_value(db, name, value)


@contextmanager
def editing(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a study's file."""
    with closing(connect(path, create=True)) as db, db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def tidied_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def folded(name: str) -> str:
    return tidied_name(name).casefold()


def name_stem(name: str) -> str:
    """What namesakes share: the second Ann is "Ann (2)"."""
    return re.sub(r" \(\d+\)$", "", name).casefold()


def numbered_name(name: str, number: int) -> str:
    return f"{name} ({number})"


def may_be(person: str, declared: Collection[str], other: str) -> bool:
    """Whether `person` may be `other` of another database: by the same name, or by one that they have `declared`."""
    return other.casefold() in declared or (
        not _LABEL.fullmatch(name_stem(person)) and name_stem(person) == name_stem(other)
    )
