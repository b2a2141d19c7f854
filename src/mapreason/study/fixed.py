"""A study is fixed when it begins: its items, their images and its settings are copied into its database.

That holds for the forms in which a task is answered. The others show what the run has come to since their last start,
and so are served as they are given.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from .._io.errors import InputError
from ..evaluation import column_key
from .database import folded, get_value, put_value, recall
from .forms import ChoiceTask, Content, Form, Item, OpenTask, PositionTask
from .images import Pyramids, checked_bytes
from .settings import SERVING, Attention, Study

FORMS: dict[str, type[Form]] = {form.kind: form for form in (ChoiceTask, OpenTask, PositionTask)}
_ABOUT = "study"
TO_BEGIN_ANOTHER = "To begin a new study beside it, give `mapreason annotate` --new, or `study.serve` new=True."


@dataclass(frozen=True)
class FixedStudy:
    """`settings` has only the keys that define the study, and `seed` gives each person's order."""

    form: Form
    settings: Study
    seed: int


def can_be_fixed(form: Form) -> bool:
    """A subclass may follow what happens while it is served, which no database could bring back."""
    return type(form) in FORMS.values()


def has_begun(database: Path) -> bool:
    """Whether this file holds a fixed study, which can be served with no benchmark."""
    return recall(database, _ABOUT) is not None


def save(db: sqlite3.Connection, database: Path, form: Form, settings: Study, seed: int) -> None:
    """Begin the study. Call this in a transaction, so that it begins whole or not at all."""
    checks = form.attention or attention_ids(form.items, settings.attention, form.kind)
    if len(checks) == len(form.items):
        raise InputError("study.attention leaves no item to be scored")
    rows: dict[str, str] = {}
    if form.task is not None:
        chosen = form.task.items[form.task.items["id"].isin([item.id for item in form.entries])]
        rows = {row["id"]: json.dumps(row, default=_plain, skipkeys=True) for row in chosen.to_dict("records")}
    for item, role, key in _with_roles(form, checks):
        stored = (item.fingerprint, form.kind, item.id, json.dumps(item.digests), json.dumps(item.content))
        db.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET id = excluded.id", stored)
        db.execute(
            "INSERT INTO study_items VALUES (?, ?, ?, ?, ?, ?)",
            (item.id, item.fingerprint, role, item.group, json.dumps(key), rows.get(item.id)),
        )
        for path, digest in zip(item.images, item.digests, strict=True):
            if not db.execute("SELECT 1 FROM images WHERE digest = ?", (digest,)).fetchone():
                image = (digest, *form.sizes[path], checked_bytes(path, digest))
                db.execute("INSERT INTO images VALUES (?, ?, ?, ?)", image)
    about = {name: getattr(form, name) for name in ("kind", "name", "instructions", "captions")}
    about["zoom"] = form.maps and os.path.relpath(form.maps.folder, database.parent)
    put_value(db, _ABOUT, about | {"flags": dict(form.flags), "seed": seed})
    save_settings(db, settings)


def save_settings(db: sqlite3.Connection, settings: Study) -> None:
    defining = settings.model_dump(mode="json", exclude=set(SERVING))
    put_value(db, _ABOUT, get_value(db, _ABOUT) | {"settings": defining})


def load(db: sqlite3.Connection, database: Path) -> FixedStudy | None:
    """The study that was begun in this database, if one was. Its items' `images` are named by their digests."""
    about = get_value(db, _ABOUT)
    if about is None:
        return None
    entries, feedback = [], []
    query = "SELECT s.*, images, content FROM study_items s JOIN items USING (fingerprint) ORDER BY s.rowid"
    for row in db.execute(query):
        digests, key = tuple(json.loads(row["images"])), json.loads(row["key"])
        shown = (row["id"], tuple(map(Path, digests)), digests, json.loads(row["content"]), row["cluster"])
        is_practice, is_check = row["role"] == "practice", row["role"] == "attention"
        entries.append(Item(*shown, is_practice, row["fingerprint"], key if is_check else None))
        if is_practice:
            feedback.append({"id": row["id"]} | key)
    sizes = {Path(digest): (x, y) for digest, x, y in db.execute("SELECT digest, width, height FROM images")}
    maps = Pyramids(database.parent / about["zoom"]) if about["zoom"] else None
    form = FORMS[about["kind"]].restored(about, entries, pd.DataFrame(feedback), sizes, maps)
    return FixedStudy(form, Study(**about["settings"]), about["seed"])


def scored_rows(db: sqlite3.Connection) -> pd.DataFrame:
    """The task's own rows for the study's scored items, as they were when it began, and each one's `fingerprint`."""
    rows = db.execute("SELECT fingerprint, row FROM study_items WHERE role = 'scored' AND row IS NOT NULL")
    return pd.DataFrame([json.loads(row) | {"fingerprint": key} for key, row in rows])


def attention_ids(items: pd.DataFrame, attention: Attention | None, kind: str) -> list[str]:
    """A rule takes the last items that it matches, which a study is the least likely to have wanted for scores."""
    if attention is None:
        return []
    if kind == "position" or "answer" not in items:
        raise InputError("study.attention needs items whose `answer` is an option or a short text")
    ids = items["id"].astype(str)
    if unknown := set(attention.ids) - set(ids):
        raise InputError(f"study.attention: there is no item {min(unknown)}; the ids are like {ids.iloc[0]}")
    if attention.ids:
        return list(dict.fromkeys(attention.ids))
    columns = {column_key(column): column for column in items}
    for column, value in attention.where.items():
        # A user's column that has the name of one of ours is kept as item_NAME.
        name = columns.get(f"item_{column_key(column)}") or columns.get(column_key(column))
        if name is None:
            raise InputError(f"study.attention.where: the items have no column {column}, only {', '.join(items)}")
        texts = items[name].map(lambda cell: folded(str(cell)))
        items = items[items[name].isin([value]) | (texts == folded(str(value)))]
    if len(items) < attention.count:
        raise InputError(f"study.attention.where matches {len(items)} item(s), and its `count` is {attention.count}")
    return list(items["id"].astype(str).tail(attention.count))


def _with_roles(form: Form, checks: Sequence[str]) -> Iterator[tuple[Item, str, Content | str | None]]:
    """Each item, its role, and what the page needs of its right answer."""
    for item in form.entries:
        if item.practice:
            yield item, "practice", form.feedback(item)
        elif item.id in checks:
            yield item, "attention", str(form.items["answer"][form.items["id"].astype(str) == item.id].iloc[0])
        else:
            yield item, "scored", None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if value is pd.NA else str(value)
