"""People's answers to a task as its scores, and who took part, over all of its studies."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..evaluation import Task, combine, score_replies
from . import fixed
from .answers import pseudonym_of, pseudonyms, read_answers
from .database import connect, is_blank, studies_of
from .places import Standing, standings
from .settings import Study
from .tasks import database_of, former_keys, present_items

PERSON = {"model": "person", "prompt": "none", "scoring": "person", "image_size": "as stored"}
NOT_KEPT = "answered earlier images, which were not kept"
PARTICIPANTS = {
    **{"run": "str", "person": "str", "study": "int64", "answered": "int64", "total": "int64", "finished": "bool"},
    **{"attention_asked": "int64", "attention_passed": "int64", "few_each": "bool", "crowd": "bool"},
    **{"earlier": "int64", "left_out": "str"},
}


@dataclass(frozen=True)
class _Stored:
    """One study. `present` has the `id` and `fingerprint` of the task's items that it may have shown.

    `rows` are its own scored items, and `earlier` the fingerprints of those that the task no longer has.
    """

    number: int
    database: Path
    settings: Study
    scored: set[str]
    people: dict[str, Standing]
    present: pd.DataFrame
    rows: pd.DataFrame

    @property
    def earlier(self) -> set[str]:
        return self.scored - set(self.present["fingerprint"])


def scores(task: Task, folder: Path | str) -> pd.DataFrame:
    """People's answers as the score table, in which each person is a run, such as "Volunteer P1".

    Practice and attention items are left out, and so is a time that a reload cut short. `study` is the number of the
    study. If the task no longer has all of a study's items, the study is scored on its own copies of them, as another
    `dataset`. Then `earlier` marks the answers that cannot be set beside a model's to the item of the same id.
    """
    runs = []
    for study in _studies(task, Path(folder), Study()):
        asked, keys = task, study.present.assign(earlier=False)
        if study.earlier and len(study.rows):
            rows = study.rows.drop(columns="fingerprint")
            names = rows.get("dataset", task.name) + f" (study {study.number}, earlier items)"
            asked = task.with_items(rows.assign(dataset=names))
            keys = study.rows[["fingerprint", "id"]].merge(keys, how="left")
            keys["earlier"] = keys["earlier"].isna()
        for person, given in _replies(study.database, keys).groupby("person", sort=False):
            runs.append(score_replies(given.assign(study=study.number), asked, folder, run=_run(person), **PERSON))
    none = pd.DataFrame(columns=["person", "position", "earlier", "study"])
    return combine(runs) if runs else combine([]).join(none.astype({"earlier": bool}))


def participants(task: Task, folder: Path | str, settings: Study | None = None) -> pd.DataFrame:
    """A row for each person who began, by their run. It has no name and no platform's id, and so can be shown.

    They `answered` so many of their `total` scored items, of which `earlier` are no longer the task's. `few_each` says
    that their study gave each person only some of its items. `left_out` is why they should not count, or "".
    `settings` matter only for a database of the first release, which did not record its items.
    """
    rows = []
    for study in _studies(task, Path(folder), settings or Study()):
        few_each = study.settings.gives_few_of(len(study.scored))
        about = {"study": study.number, "few_each": few_each, "crowd": study.settings.crowd is not None}
        names, gone = pseudonyms(study.database), study.earlier
        for person, standing in study.people.items():
            earlier = len(standing.answered & gone)
            reason = NOT_KEPT if earlier and study.rows.empty else standing.left_out
            who = {"run": _run(names[person]), "person": names[person], "earlier": earlier, "left_out": reason}
            done = {"answered": len(standing.answered), "total": len(standing.hand), "finished": standing.finished}
            checks = {"attention_asked": standing.asked, "attention_passed": standing.passed}
            rows.append(who | about | done | checks)
    return pd.DataFrame(rows, columns=list(PARTICIPANTS)).astype(PARTICIPANTS).set_index("run")


def uncounted(database: Path) -> tuple[set[str], bool]:
    """The names of those whose answers in one study's file do not count, and whether that study is of a crowd.

    They failed the attention check or, in a crowd, did not finish. A study of a few items each is taken as a crowd.
    """
    if not fixed.has_begun(database):
        return set(), False
    with closing(connect(database, create=False)) as db:
        study = fixed.load(db, database)
        assert study is not None
        people = standings(db, [item.fingerprint for item in study.form.scored], study.settings)
    is_crowd = study.settings.is_crowd(len(study.form.scored))
    return {name for name, each in people.items() if each.failed or (is_crowd and each.left_out)}, is_crowd


def run_of_person(task: Task, folder: Path | str, name: str) -> str:
    """The run of the volunteer with this name or pseudonym. Any other name, such as another run's, stays."""
    pseudonym = pseudonym_of(database_of(task, folder), name)
    return _run(pseudonym) if pseudonym else name


def _run(pseudonym: object) -> str:
    return f"Volunteer {pseudonym}"


def _studies(task: Task, folder: Path, given: Study) -> Iterator[_Stored]:
    for number, database in studies_of(database_of(task, folder)).items():
        with closing(connect(database, create=False)) as db:
            if is_blank(db):
                continue
            present = present_items(db, task)
            if study := fixed.load(db, database):
                settings, scored = study.settings, {item.fingerprint for item in study.form.scored}
            else:
                settings, scored = Study(), former_keys(db, task, given)
            people = standings(db, scored, settings) if scored else {}
            stored = _Stored(number, database, settings, scored, people, present, fixed.scored_rows(db))
        yield stored


def _replies(database: Path, keys: pd.DataFrame) -> pd.DataFrame:
    """Each person's first answer to each item in `keys`, with its `raw` text."""
    # Items that show the very same thing are asked once, and share the answer.
    answers = read_answers(database).drop(columns="id").merge(keys, on="fingerprint").drop_duplicates(["person", "id"])
    answers = answers[~answers["practice"] & ~answers["attention"]]
    raw = [fixed.FORMS[kind].reply(response) for kind, response in answers[["kind", "response"]].to_numpy()]
    answers = answers.assign(raw=pd.array(raw, dtype="str"), seconds=answers["seconds"].mask(answers["reshown"]))
    return answers[["person", "id", "position", "raw", "seconds", "earlier"]]
