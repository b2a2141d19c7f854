"""Beginning a study, or taking it up again: which of the given items and settings apply, and what to say of others."""

import sqlite3
from dataclasses import dataclass, field
from pathlib import Path

from .._io.errors import InputError
from . import fixed
from .database import CHANGES, LAST_SERVED, NUMBER, editing, put_value, recall, studies_of, study_file
from .fixed import TO_BEGIN_ANOTHER, FixedStudy
from .forms import Form
from .settings import SERVING, Study
from .tasks import form_for, former_form


@dataclass
class Opened:
    """What is served. `notes` say how that differs from what was given, and `unapplied` names the settings."""

    form: Form
    settings: Study
    seed: int
    notes: list[str] = field(default_factory=list)
    unapplied: list[str] = field(default_factory=list)


def file_to_serve(form: Form | None, database: Path, new: bool) -> tuple[Path, int]:
    """The file of the latest study, or of a `new` one, and its number."""
    if form is not None and not fixed.can_be_fixed(form):
        if new:
            raise InputError(f"'{form.name}' takes up its new items at each start, so there is no new study to begin")
        return database, 1
    studies = studies_of(database)
    if form is None and (new or not studies):
        raise InputError(f"{database}: there are no items with which to begin a study")
    number = max(studies, default=0) + 1 if new else max(studies, default=1)
    return study_file(database, number), number


def where_to_serve(database: Path, given: Study) -> Study:
    """Those of the `given` settings that were set, and for the rest those of the last start."""
    last = recall(database, LAST_SERVED, {})
    wanted = last | given.model_dump(include=given.model_fields_set & set(SERVING))
    # A notebook knows only the profile's number, and must not turn off the links that the command line added.
    if last.get("people") and any(change.startswith("study.people") for change in recall(database, CHANGES, ())):
        wanted["people"] = max(last["people"], wanted["people"] or 0)
    return Study(**wanted)


def open_study(form: Form | None, database: Path, number: int, given: Study, seed: int) -> Opened:
    serving = where_to_serve(database, given).model_dump(exclude_unset=True)
    is_new, people = not database.exists(), recall(database, LAST_SERVED, {}).get("people")
    try:
        with editing(database) as db:
            if number > 1:
                put_value(db, NUMBER, number)
            put_value(db, LAST_SERVED, serving)
            if form is None or fixed.can_be_fixed(form):
                opened = _fixed(db, database, form, given, seed)
            else:
                opened = _as_given(form, given, seed)
    except BaseException as error:
        if is_new:  # Or an empty file would stand in for the latest study.
            database.unlink(missing_ok=True)
        if isinstance(error, sqlite3.Error | OverflowError):
            raise InputError(f"{database}: the study and its images could not be stored ({error})") from None
        raise
    opened.settings = opened.settings.model_copy(update=serving)
    if "people" in given.model_fields_set and given.people != opened.settings.people:
        opened.notes.append(f"study.people stays {people}, as `mapreason annotate --set` gave it. Lower it there.")
    elif people and (serving.get("people") or 0) < people:
        opened.notes.append(f"study.people is no longer {people}, so the last links or places are turned off.")
    return opened


def _as_given(form: Form, given: Study, seed: int) -> Opened:
    unused = [f"study.{key}" for key in ("crowd", "per_person", "answers_per_item", "attention") if getattr(given, key)]
    notes = [f"'{form.name}' does not use {', '.join(unused)}: only people who answer a task do."] if unused else []
    return Opened(form, Study(), seed, notes)


def _fixed(db: sqlite3.Connection, database: Path, form: Form | None, given: Study, seed: int) -> Opened:
    study = fixed.load(db, database)
    if study is None:
        if form is None:
            raise InputError(f"{database}: no study has been begun here")
        if (former := former_form(db, form, given, database.parent)) is None:
            fixed.save(db, database, form, given, seed)
        else:
            fixed.save(db, database, *former, seed)
        study = fixed.load(db, database)
        assert study is not None
    if form is not None and (form.kind, form.name) != (study.form.kind, study.form.name):
        raise InputError(f"{database} holds the study '{study.form.name}', not '{form.name}'. {TO_BEGIN_ANOTHER}")
    opened = Opened(study.form, study.settings, study.seed)
    _take_corrections(db, opened, given)
    kept = []
    for key in sorted(given.model_fields_set - set(SERVING)):
        if getattr(given, key) != (value := getattr(opened.settings, key)):
            opened.unapplied.append(key)
            kept.append(f"study.{key}={value}" if isinstance(value, int) else f"study.{key} as it was")
    if form is not None and not _asks_the_same(study, form):
        kept.append("its own items, which are not those that it would be given now")
    if kept:
        opened.notes.append(f"This study was fixed when it began, and keeps {'; '.join(kept)}. {TO_BEGIN_ANOTHER}")
    return opened


def _take_corrections(db: sqlite3.Connection, opened: Opened, given: Study) -> None:
    """How a platform sends people and takes them back changes nothing that they are asked, and may be mistyped."""
    if opened.settings.crowd and given.crowd:
        crowd = given.crowd.model_copy(update={"consent": opened.settings.crowd.consent})
        if crowd != opened.settings.crowd:
            opened.settings = opened.settings.model_copy(update={"crowd": crowd})
            opened.notes.append("The crowd's id_parameter and completion_url are now the ones just given.")
            fixed.save_settings(db, opened.settings)


def _asks_the_same(study: FixedStudy, form: Form) -> bool:
    """Whether the study would be the same if it were begun now, with its own settings."""
    if form.task is not None:
        practice = sum(item.practice for item in study.form.entries)
        try:
            form = form_for(form.task, study.settings.model_copy(update={"practice": practice}), Path())
        except InputError:
            return False
    return (form.ids, form.instructions) == (study.form.ids, study.form.instructions)
