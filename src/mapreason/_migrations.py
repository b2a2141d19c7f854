"""What earlier releases stored, and how it is opened. No other module knows an earlier layout.

Paid replies, trained adapters and people's answers are tied to a data set's ids, order and image bytes. So a data set
that was built before the present defaults keeps its own, for every key that its user does not set. They are read from
its card, and the next build writes them to `drawing.json`. Its tables and images are left as they are.
"""

import json
import re
import shutil
import sqlite3
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import yaml
from pydantic import BaseModel

from ._io import formats
from ._io.files import atomic_write, file_digest, fingerprint

if TYPE_CHECKING:
    import pandas as pd

DRAWING = "drawing.json"
NUMBERED_ID = re.compile(r"-?\d+(?:_[0-9a-f]{6})?-\d{1,2}")

Block = TypeVar("Block", bound=BaseModel)


def read_drawing(dataset: Path) -> dict[str, Any]:
    """How the data set in this folder was made.

    It has its `name`, its `settings`, whether it has `matched_walls`, and the `defaults` it keeps, by block and key.
    """
    if (dataset / DRAWING).is_file():
        remedy = "restore it from a copy, or build the data set in a new folder"
        return formats.DATASET.read_json(dataset / DRAWING, ["name", "settings", "matched_walls", "defaults"], remedy)
    about: dict[str, Any] = {"name": dataset.absolute().parent.name, "settings": {}}
    if not (dataset / "manifest.json").is_file():
        return about | {"matched_walls": False, "defaults": {}}
    card = ""
    with suppress(OSError):
        card = (dataset / "README.md").read_text(encoding="utf-8", errors="replace")
    about |= _about_on_card(card)
    cues = about["settings"].get("rendering", {}).get("cues", {})
    walls = cues.get("wall_colours", "matched")
    defaults = {
        "sampling": {"min_building_share": 0.0, "numbered_arms": True},
        "rendering": {"cues": {"wall_colours": walls}, "short_fingerprints": not cues, "kept_underground": True},
    }
    is_drawn = "items (rendered)" in card and not re.search(r"Maps: (?!drawn)", card)
    return about | {"matched_walls": is_drawn and walls == "matched", "defaults": defaults}


def write_drawing(dataset: Path, about: dict[str, Any]) -> None:
    """Call this before a build writes its card and manifest, from which an earlier data set is known."""
    content = formats.DATASET.stamp(**about, defaults=read_drawing(dataset)["defaults"])
    atomic_write(dataset / DRAWING, json.dumps(content, indent=1) + "\n")


def as_built(settings: Block, block: str, dataset: Path) -> Block:
    """The `settings` of "sampling" or "rendering", with the defaults that the data set in this folder keeps."""
    return _with_defaults(settings, read_drawing(dataset)["defaults"].get(block, {}))


def keeps_first_order(dataset: Path, ids: Iterable[str]) -> bool:
    """Whether these items are asked in the order, and their skills questions under the ids, of the first releases."""
    return bool(read_drawing(dataset)["defaults"]) or any(NUMBERED_ID.fullmatch(each) for each in ids)


def _with_defaults(settings: Block, defaults: dict[str, Any]) -> Block:
    changes = {}
    for key, default in defaults.items():
        if isinstance(default, dict):
            changes[key] = _with_defaults(getattr(settings, key), default)
        elif key not in settings.model_fields_set:
            changes[key] = default
    return settings.model_copy(update=changes)


def _about_on_card(card: str) -> dict[str, Any]:
    """A card names no cues if its data set was drawn without them, and the first release's names no settings."""
    about: dict[str, Any] = {}
    with suppress(KeyError, TypeError, ValueError, yaml.YAMLError):
        if found := re.search(r"(?ms)^## Settings$.*?^(    .*?)^## ", card):
            about["settings"] = dict(yaml.safe_load(found[1]))
        if found := re.search(r"(?ms)\A---\n(.*?)^---$", card):
            about["name"] = str(yaml.safe_load(found[1])["pretty_name"])
    return about


# MapQA. 75f01c0 cut a reply's final answer in another way, and it and b494a43 gave a judge model another prompt.
# What a judge or a person was given cannot be told from their stores alone, so each case is converted when it is met.

FORMER_JUDGE_RULE = "A measurement, such as a distance, height, depth or area, may be off"
FORMER_TILE_SIZE = 2000


def former_candidate(reply: str) -> str:
    """Part of a stored key, so it can never change. Nothing new is judged or rated under it."""
    said = re.split(r"(?i)<think(?:ing)?>", re.split(r"(?i)</think(?:ing)?>", reply)[-1])[0]
    said = re.split(r"(?im)(?:final answer(?: is)?[*_ ]*:|final answer is|^[*_# ]*answer[*_ ]*:)", said)[-1]
    if boxed := re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", said):
        said = re.sub(r"\\text\{([^{}]*)\}", r"\1", boxed[-1])
    return said.strip("*_` \t\r\n")[-4000:]


def former_case_id(case: Any) -> str:
    """The id under which a judge's verdict on this row was logged."""
    return fingerprint(case.question, case.answer, former_candidate(str(case.raw)), case.description)


def convert_verdicts(logs: Path, model_key: str, cases: "pd.DataFrame") -> None:
    """Copy a judge's former verdicts on these `cases` to a log of their own, under each one's `id` and request `key`.

    The copies are not billed, as the original logs stay and are counted.
    """
    paid: dict[str, dict[str, Any]] = {}
    for path in sorted(logs.glob(f"*-{model_key}-*/manifest.json")):
        if FORMER_JUDGE_RULE.encode() in path.read_bytes():
            for row in _verdict_rows(path.with_name("predictions.jsonl")):
                paid.setdefault(row["id"], row)
    if not paid:
        return
    log = logs / f"judge-{model_key}-converted" / "predictions.jsonl"
    rows = {row["key"]: row for row in _verdict_rows(log)}
    converted = len(rows)
    for case in cases[~cases["key"].isin(rows)].itertuples():
        if given := paid.get(str(case.id)) or paid.get(former_case_id(case)):
            reply = {name: given[name] for name in ("raw", "status", "reasoning", "error", "date") if name in given}
            rows.setdefault(case.key, reply | {"id": case.id, "key": case.key, "billed": False})
    if len(rows) > converted:
        atomic_write(log, "".join(json.dumps(row) + "\n" for row in rows.values()))


def _verdict_rows(log: Path) -> list[dict[str, Any]]:
    """Without torn lines and failed requests."""
    rows = []
    for line in log.read_bytes().splitlines() if log.exists() else []:
        with suppress(ValueError, LookupError, TypeError):
            row = reply_row(json.loads(line))
            if row["status"] != "error":
                rows.append(row)
    return rows


def carried_ratings(data: Path, cases: "pd.DataFrame", rated: Collection[str]) -> dict[str, str]:
    """By the `key` of a case that nobody has rated, the key under which people `rated` the same reply as it was cut."""
    path = data / "mapqa" / "carried_ratings.json"
    carried = formats.SCORES.read_json(path, ["keys"], "delete it")["keys"] if path.exists() else {}
    converted = len(carried)
    for case in cases[(cases["candidate"] != "") & ~cases["key"].isin([*rated, *carried])].itertuples():
        former = fingerprint("verdict", case.question, case.answer, former_candidate(str(case.raw)))
        if former in rated:
            carried[case.key] = former
    if len(carried) > converted:
        atomic_write(path, json.dumps(formats.SCORES.stamp(keys=carried)))
    return {key: former for key, former in carried.items() if key not in rated}


def kept_tile_sizes(data: Path) -> dict[str, int]:
    """By their model keys, the tile size of models that were paid when it was the same for all, and was not logged."""
    path = data / "tiles" / "sizes.json"
    if path.exists():
        return dict(formats.SCORES.read_json(path, ["sizes"], "delete it")["sizes"])
    sizes = {}
    for manifest in data.glob("predictions/*-*-*/manifest.json"):
        with suppress(ValueError, TypeError):
            about = json.loads(manifest.read_bytes())
            if "view" in about and "tile_size" not in about:
                sizes[manifest.parent.name.split("-")[-2]] = FORMER_TILE_SIZE
    if sizes:
        atomic_write(path, json.dumps(formats.SCORES.stamp(sizes=sizes)))
    return sizes


# In the memory of annotations.sqlite, each person and map type whose test had ended. 75f01c0 kept no such note.
# It is read for as long as a test has no record in curation/tests.json.
TESTS_TAKEN = "tests taken"


def convert_mapqa_tables(data: Path) -> None:
    """Make format 1 of mapqa/replies.parquet and scores.parquet the score table. The originals stay beside them."""
    replies, scores = data / "mapqa" / "replies.parquet", data / "mapqa" / "scores.parquet"
    for path in (replies, scores):
        if not path.exists() or _table_version(path) != 1:
            continue
        table = formats.SCORES.read_table(path, "run notebooks 21 and 22 again")
        about = {name: table.attrs[name] for name in ("made_from", "calibrations") if name in table.attrs}
        atomic_write(path.with_suffix(".format-1.parquet"), path.read_bytes())
        table = table.rename(columns={"seconds": "item_seconds", "reply_seconds": "seconds"})
        table["cluster"] = table["map"]
        if path == scores:
            table = _with_scoring(table)
            original = replies.with_suffix(".format-1.parquet")
            if original.exists() and replies.exists():
                about["made_from"] = about["made_from"].replace(file_digest(original), file_digest(replies))
        formats.MAPQA_SCORES.write_table(table, path, **about)


def _table_version(path: Path) -> object:
    """From the footer alone. A damaged table is left for its reader to name."""
    import pyarrow.parquet

    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        return json.loads(pyarrow.parquet.read_metadata(file).metadata[b"PANDAS_ATTRS"])[formats.KEY]
    return None


def _with_scoring(scores: "pd.DataFrame") -> "pd.DataFrame":
    is_person = scores["model"] == "person"
    turn = scores.groupby([is_person, "id"]).cumcount().where(is_person)
    if turn.max() > 0:
        scores["sample"] = turn.fillna(scores.get("sample", 0))
    scoring = ("judged by " + scores["judge"]).mask(is_person, "person")
    verdict = scores["correct"].map({True: "right", False: "wrong"}).fillna("undecided").astype("str")
    return scores.drop(columns="ungraded").assign(scoring=scoring, verdict=verdict)


# Logs of replies. They only grow and may have been paid for, so their rows are converted as they are read.


def reply_row(row: dict[str, Any]) -> dict[str, Any]:
    """Rows with no date are the first release's, which took two faults of servers for a model's wrong answers."""
    if "date" in row:
        return row
    if row["status"] == "complete" and row.get("reasoning") and not str(row.get("raw") or "").strip():
        error = "the reply is empty, and all its text came as reasoning: the server's reasoning parser does not fit"
        return row | {"status": "error", "error": error, "billed": True, "lasting": True}
    if row["status"] == "refused" and str(row.get("error")).startswith("HTTP 403: Provider returned error"):
        return row | {"status": "error"}
    return row


def former_prefixes(answer_prefix: str) -> list[float | None]:
    """The first release hashed a gap in this column as it found it. A reply found so is copied under today's key."""
    return [] if answer_prefix else [None, float("nan")]


# A study's database. Format 1 may lack `holds` and `memory`, and knows the kinds of its forms only from its items.
# Formats 1 and 2 hold no images and no settings, but may have the --set values and the items' ids of their last start.

_STUDY_FORMAT_3 = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS holds (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
CREATE TABLE IF NOT EXISTS memory (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT OR IGNORE INTO memory SELECT 'kinds', json_group_array(DISTINCT kind) FROM items;
INSERT OR IGNORE INTO memory VALUES ('items', '{}');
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
PRAGMA user_version = 3;
"""


def convert_study(stored: sqlite3.Connection, path: Path, in_place: bool) -> sqlite3.Connection:
    """A connection to the study at `path` in today's format, in place of the `stored` one.

    The file is converted `in_place` when it is first served again, and its original is kept beside it. A reader gets a
    copy in memory, since the file may be read-only, and changing it would make the notebook that reads it stale.
    """
    if in_place:
        (version,) = stored.execute("PRAGMA user_version").fetchone()
        if not (original := path.with_name(f"{path.name}.format-{version}")).exists():
            shutil.copy2(path, partial := original.with_suffix(".partial"))
            partial.replace(original)
        converted = stored
    else:
        converted = sqlite3.connect(":memory:", isolation_level=None)
        with closing(stored):
            stored.backup(converted)
    converted.executescript(_STUDY_FORMAT_3)
    converted.execute("INSERT OR IGNORE INTO memory VALUES ('serving', ?)", (json.dumps(_where_served(converted)),))
    converted.execute("COMMIT")
    return converted


def _remembered(db: sqlite3.Connection, name: str) -> Any:
    row = db.execute("SELECT value FROM memory WHERE name = ?", (name,)).fetchone()
    return row and json.loads(row[0])


def _where_served(db: sqlite3.Connection) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, _, value in (change.partition("=") for change in _remembered(db, "changes") or ()):
        with suppress(yaml.YAMLError, TypeError):
            if key.strip() == "study":
                settings = dict(yaml.safe_load(value))
            elif key.strip().startswith("study."):
                settings[key.strip().removeprefix("study.")] = yaml.safe_load(value)
    return {key: settings[key] for key in ("host", "port", "people", "public_url", "contact") if key in settings}


def former_study(
    db: sqlite3.Connection, name: str, offered: list[str], count: int
) -> tuple[dict[str, str | None], set[str] | None] | None:
    """The items of a study of the task `name` that was begun in an earlier format, if one was.

    First come its scored items' ids, each with its fingerprint if it was ever dealt. Then come the fingerprints of its
    practice items, or None if nobody came. 75f01c0 did not note the ids. It served the first `count` of those that are
    `offered`, or as many of them as somebody has finished.
    """
    last_served = _remembered(db, "items")
    turns = db.execute(
        "SELECT id, fingerprint, practice, person, response IS NOT NULL FROM turns JOIN items USING (fingerprint) "
        "LEFT JOIN answers USING (person, turn) WHERE task = ? ORDER BY turns.rowid",
        (name,),
    ).fetchall()
    if last_served is None or not (turns or name in last_served):
        return None
    # `--task curate` noted its own items under the same name. They are its tests and proposals, and no study's.
    proposals = db.execute("SELECT id FROM turns JOIN items USING (fingerprint) WHERE task = 'MapQA curation'")
    if {item for (item,) in proposals} & set(last_served.get(name, ())):
        return None
    dealt = {item: key for item, key, practice, _, _ in turns if not practice}
    answers = {(person, item) for item, _, practice, person, is_done in turns if is_done and not practice}
    answered = Counter(person for person, _ in answers)
    if len(dealt) in answered.values() and dealt.keys() == set(offered[: len(dealt)]):
        count = len(dealt)
    ids = last_served.get(name) or offered[:count] or dealt
    practised = {key for _, key, practice, _, _ in turns if practice}
    return {item: dealt.get(item) for item in ids}, practised if turns else None


def reward_run(folder: Path, named_by_text: Path, digest: str) -> Path:
    """The `folder` of a GRPO run, unless the first release stored it as `named_by_text`, for its reward's text alone.

    What that reward read is not known, so the run is tied once to the `digest` with which it is first met.
    """
    if (folder / "manifest.json").exists() or not (named_by_text / "manifest.json").exists():
        return folder
    note = named_by_text / "reward-digest.txt"
    if not note.exists():
        atomic_write(note, digest)
    if note.read_text(encoding="utf-8") != digest:
        return folder
    warnings.warn(
        f"{named_by_text} is reused, but it was started when only a reward's own text was recorded, and not the "
        "values, helpers and modules that it reads. If you changed any of those before upgrading, move that folder "
        "away to train again. Any change from now on starts new training.",
        stacklevel=4,
    )
    return named_by_text


def map_may_be_misread(record: dict[str, Any], read_header: Callable[[], Any]) -> bool:
    """Whether the first release's `record` of a cached map may be of another page, or of the picture on its side."""
    if "as_seen" in record:
        return False
    header = read_header()
    return bool(header.edition) or header.pages > 1


# The matcher's weights. 75f01c0 had only the coarse detail, so neither their name nor their file tells that one.


def matcher_detail_in_name(detail: str) -> list[str]:
    return [] if detail == "coarse" else [detail]


def matcher_training(about: dict[str, Any]) -> dict[str, Any]:
    return {"detail": "coarse"} | about
