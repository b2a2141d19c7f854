"""Putting any task to people: the form that they get, and their answers as its scores."""

import re
from pathlib import Path
from string import ascii_uppercase

import pandas as pd

from .._io.errors import InputError
from .._io.files import fingerprint
from ..evaluation import Task, combine, score_replies
from .answers import pseudonym_of, read_answers
from .database import SERVED, recall
from .forms import ChoiceTask, Form, OpenTask, PositionTask
from .images import Pyramids, image_size
from .settings import Study

PERSON = {"model": "person", "prompt": "none", "scoring": "person", "image_size": "as stored"}
# A choice whose images have no longer side than this is shown whole, with no zoom.
LARGEST_UNZOOMED = 1400


def database_of(task: Task, folder: Path | str) -> Path:
    """Where people's answers to `task` are kept, within a profile's `folder`."""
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
    """The page for the first `settings.items` of a task, after practice on others. Serve it from `database_of` it."""
    items, practice = _served(task, settings)
    if task.kind != "position" and not _reads_bare_answers(task, items):
        raise InputError(
            f"{task.name}: people give the answer alone, such as '{items['answer'].iloc[0]}', and the task's `read` "
            "finds nothing in that; let it take such a reply too"
        )
    return _form(task, items, practice, Path(folder))


def replies(task: Task, folder: Path | str, names: bool = False) -> pd.DataFrame:
    """What people answered to the items as they now are: `person`, `id`, `position`, `raw`, `seconds`, `fingerprint`.

    Practice is left out, and so is a time that a reload cut short. With `names`, a person is not a pseudonym.
    """
    answers = _answers(task, task.items, Path(folder), names)
    return answers.loc[~answers["practice"], ["person", "id", "position", "raw", "seconds", "fingerprint"]]


def scores(task: Task, folder: Path | str) -> pd.DataFrame:
    """People's answers as the score table, in which each person is a run, such as "Volunteer P1"."""
    given = replies(task, folder).drop(columns="fingerprint")
    sittings = given.groupby("person", sort=False)
    return combine(score_replies(rows, task, folder, run=_run(person), **PERSON) for person, rows in sittings)


def progress(task: Task, settings: Study, folder: Path | str) -> pd.DataFrame:
    """By each person's run, how many items they have `answered` of their `total`.

    Their items are those that the page last served or, if the task no longer has those, the ones that `settings` give.
    """
    served = recall(database_of(task, folder), SERVED, {}).get(task.name, [])
    items = task.items[task.items["id"].isin(served)]
    if database_of(task, folder).exists() and (not served or len(items) < len(served)):
        items, _ = _served(task, settings)
    practised = _answers(task, items, Path(folder)).groupby("person")["practice"]
    # An item that someone practised on is never theirs to answer.
    table = pd.DataFrame({"answered": practised.size() - practised.sum(), "total": len(items) - practised.sum()})
    return table.rename(_run).rename_axis("run")


def run_of_person(task: Task, folder: Path | str, name: str) -> str:
    """The run of the volunteer with this name or pseudonym. Any other name, such as another run's, stays."""
    pseudonym = pseudonym_of(database_of(task, folder), name)
    return _run(pseudonym) if pseudonym else name


def _run(pseudonym: object) -> str:
    return f"Volunteer {pseudonym}"


def _served(task: Task, settings: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scored items and the practice items.

    Feedback would hint at the rest of its cluster, which is therefore left out. So practice takes the smallest ones.
    """
    items = task.items_for_people().reset_index(drop=True)
    clusters = items.assign(place=items.index).groupby("cluster")["place"]
    order = pd.DataFrame({"size": clusters.transform("size"), "last": clusters.transform("max")})
    chosen = order.sort_values(["size", "last"], ascending=[True, False]).index[: settings.practice]
    practice = items.loc[chosen.sort_values()]
    scored = items[~items["cluster"].isin(practice["cluster"])]
    if scored.empty:
        raise InputError(
            f"{task.name} has only {items['cluster'].nunique()} cluster(s) of items, and practice would use them all; "
            "lower study.practice"
        )
    return scored.head(settings.items), practice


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
    form.flags = dict(task.flags or form.flags)
    return form


def _lettered(items: pd.DataFrame) -> pd.DataFrame:
    letters = [list(ascii_uppercase[: len(options)]) for options in items["options"]]
    return items.assign(option_texts=items["options"], options=letters)


def _answers(task: Task, items: pd.DataFrame, folder: Path, names: bool = False) -> pd.DataFrame:
    """Each person's first answer to each of `items`, practice included, with its `raw` text."""
    answers = read_answers(database_of(task, folder), names=names)
    if answers.empty:
        return answers.assign(raw=answers["id"])
    form = _form(task, items, items.iloc[:0], folder)
    # Items that show the very same thing are asked once, and share the answer.
    keys = pd.DataFrame([(item.fingerprint, item.id) for item in form.entries], columns=["fingerprint", "id"])
    answers = answers.drop(columns="id").merge(keys, on="fingerprint")
    answers = answers.drop_duplicates(["person", "id"], ignore_index=True)
    raw = pd.array([form.reply(response) for response in answers["response"]], dtype="str")
    return answers.assign(raw=raw, seconds=answers["seconds"].mask(answers["reshown"]))
