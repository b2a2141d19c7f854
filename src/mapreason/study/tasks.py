"""Putting any task to people: the items and the form that they get, and where their answers are kept."""

import re
import sqlite3
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase

import pandas as pd

from .. import _migrations
from .._io.errors import InputError
from .._io.files import fingerprint
from ..evaluation import Task
from .fixed import TO_BEGIN_ANOTHER, attention_ids
from .forms import ChoiceTask, Form, OpenTask, PositionTask
from .images import Pyramids, image_size
from .settings import Study

# A choice whose images have no longer side than this is shown whole, with no zoom.
LARGEST_UNZOOMED = 1400


def database_of(task: Task, folder: Path | str) -> Path:
    """Where people's answers to `task` are kept, within a profile's `folder`. Later studies are kept beside it."""
    if task.study_file:
        return Path(folder) / task.study_file
    return database_named(task.name, folder)


def database_named(name: str, folder: Path | str) -> Path:
    """`database_of` a task of this name that has no `study_file`."""
    stem = re.sub(r"[^a-z0-9_-]+", "-", name.lower())
    if stem != name:
        stem = f"{stem[:60]}-{fingerprint(name)[:6]}"  # Two names never share a file.
    return Path(folder) / "studies" / f"{stem}.sqlite"


def form_for(task: Task, settings: Study, folder: Path | str) -> Form:
    """The page for `settings.items` of a task, after practice on others. Serve it from `database_of` the task.

    They are the items that a model's `limit` takes. Practice and attention items come from the other end of that order.
    """
    ordered = task.with_items(task.in_sample_order())
    checks = attention_ids(ordered.items, settings.attention, task.kind)
    attention = task.items[task.items["id"].isin(checks)]
    items, practice = _offered(ordered, settings.practice, attention)
    items = items.head(settings.items)
    if task.kind != "position" and not _reads_bare_answers(task, items):
        raise InputError(
            f"{task.name}: people give the answer alone, such as '{items['answer'].iloc[0]}', and the task's `read` "
            "finds nothing in that; let it take such a reply too"
        )
    form = _form(task, pd.concat([items, attention]), practice, Path(folder))
    form.attention = checks
    return form


def present_items(db: sqlite3.Connection, task: Task) -> pd.DataFrame:
    """The `id` and `fingerprint` of each of the task's items that the study in `db` may have shown."""
    items = task.items
    if task.kind == "choice":  # Its fingerprint includes its id, so no other item's images need be read.
        items = items[items["id"].isin([name for (name,) in db.execute("SELECT id FROM items")])]
    items = items.loc[[all(Path(path).is_file() for path in images) for images in items["images"]]]
    entries = _form(task, items, items.iloc[:0], Path()).entries if len(items) else []
    return pd.DataFrame([(item.id, item.fingerprint) for item in entries], columns=["id", "fingerprint"], dtype="str")


def former_keys(db: sqlite3.Connection, task: Task, settings: Study) -> set[str]:
    """The fingerprints of the scored items of a study that is not fixed yet. An id stands in for one never dealt."""
    former = _former(db, task, settings)
    return {key or name for name, key in former[0].items()} if former else set()


def former_form(db: sqlite3.Connection, form: Form, settings: Study, folder: Path) -> tuple[Form, Study] | None:
    """If an earlier release began a study in `db`, its form and settings, as far as the task still has its items."""
    task = form.task
    if task is None or (former := _former(db, task, settings)) is None:
        return None
    (scored, practised), present = former, present_items(db, task)
    items = task.items[task.items["id"].isin(present["id"][present["fingerprint"].isin(scored.values())])]
    if items.empty and any(scored.values()):
        raise InputError(f"the study of {task.name} showed earlier images, which were not kept. {TO_BEGIN_ANOTHER}")
    items = task.items[task.items["id"].isin([*items["id"], *(name for name, key in scored.items() if not key)])]
    if items.empty:
        return None
    practice = form.practice["id"] if practised is None else present["id"][present["fingerprint"].isin(practised)]
    practice = task.items[task.items["id"].isin(practice) & ~task.items["cluster"].isin(items["cluster"])]
    kept = Study(
        items=settings.items if len(items) == len(form.items) else len(items),
        practice=settings.practice if len(practice) == len(form.practice) else len(practice),
    )
    return _form(task, items, practice, folder), kept


def _former(
    db: sqlite3.Connection, task: Task, settings: Study
) -> tuple[dict[str, str | None], set[str] | None] | None:
    offered = []  # In the task's own order, as earlier releases drew no sample.
    with suppress(InputError):
        offered = list(_offered(task, settings.practice, task.items.iloc[:0])[0]["id"])
    return _migrations.former_study(db, task.name, offered, settings.items)


def _offered(task: Task, practice_count: int, attention: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The items that can be scored, and the practice items. None of them is, or gives away, an `attention` item.

    Feedback would hint at the rest of its cluster, which is therefore left out. So practice takes the smallest ones.
    """
    checks_first = task.items.sort_values("id", key=lambda ids: ~ids.isin(attention["id"]), kind="stable")
    items = task.with_items(checks_first).items_for_people()
    items = items[~items["id"].isin(attention["id"])].reset_index(drop=True)
    clusters = items.assign(place=items.index).groupby("cluster")["place"]
    order = pd.DataFrame({"size": clusters.transform("size"), "last": clusters.transform("max")})
    order = order[~items["cluster"].isin(attention["cluster"])]
    chosen = order.sort_values(["size", "last"], ascending=[True, False]).index[:practice_count]
    practice = items.loc[chosen.sort_values()]
    scored = items[~items["cluster"].isin(practice["cluster"])]
    if scored.empty:
        raise InputError(
            f"{task.name} has only {task.items['cluster'].nunique()} cluster(s) of items, and none would be left to "
            "score; lower study.practice, or use fewer items in study.attention"
        )
    return scored, practice


def _reads_bare_answers(task: Task, items: pd.DataFrame) -> bool:
    return any(task.read(item, str(item["answer"])) is not None for item in items.to_dict("records"))


def _form(task: Task, items: pd.DataFrame, practice: pd.DataFrame, folder: Path) -> Form:
    items, practice = (part.assign(group=part["cluster"]) for part in (items, practice))
    maps = Pyramids(folder / "zoom")
    form: Form
    if task.kind == "position":
        form = PositionTask(task.name, task.instructions, items, practice, task.captions, maps)
    elif task.kind == "choice":
        paths = {Path(path) for images in [*items["images"], *practice["images"]] for path in images}
        is_large = any(max(image_size(path)) > LARGEST_UNZOOMED for path in paths)
        items, practice = _lettered(items), _lettered(practice)
        form = ChoiceTask(task.name, task.instructions, items, practice, task.captions, maps if is_large else None)
    else:
        form = OpenTask(task.name, task.instructions, items, maps, task.flags, practice, task.captions)
    form.task, form.flags = task, dict(task.flags or form.flags)
    return form


def _lettered(items: pd.DataFrame) -> pd.DataFrame:
    letters = [list(ascii_uppercase[: len(options)]) for options in items["options"]]
    return items.assign(option_texts=items["options"], options=letters)
