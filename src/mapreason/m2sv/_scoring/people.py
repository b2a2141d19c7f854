"""m2sv on the study page: what people are told and asked, and their answers as scores."""

from pathlib import Path

import pandas as pd

from ... import study
from ..._core.errors import InputError
from ...study._answers import pseudonym_of
from ...study._server import memory
from .scores import PERSON, combine, score

DATABASE, NAME = "annotations.sqlite", "m2sv"
QUESTION = "Along which arrow does the camera look?"
INSTRUCTIONS = [
    "Each question shows a map of a road junction, with north at the top, and a street view from that junction.",
    "The camera stands where the arrows start, at the centre of the map, and looks along one. Choose that arrow.",
    "The lettered circles only name the arrows. The camera is never on a circle.",
    "Rely on lasting things, such as buildings, trees and the shape of the road. Cars, people and shadows come and go.",
    "Your time on each question is recorded, but being right matters more than being quick.",
]


def study_task(items: pd.DataFrame, settings: study.Study) -> study.ChoiceTask:
    """The study over the first of `items`, with practice on the last.

    Each junction is shown once, since having seen one of its arms would rule that arm out the next time.
    """
    distinct = items.drop_duplicates("cluster")
    scored = len(distinct) - settings.practice
    if scored < 1:
        raise InputError(f"there are only {len(distinct)} junction(s) to ask about; lower study.practice")
    return _task(distinct.iloc[: min(scored, settings.items)], distinct.iloc[scored:])


def _task(items: pd.DataFrame, practice: pd.DataFrame) -> study.ChoiceTask:
    scored, unscored = (
        part.assign(
            images=[[*pair] for pair in zip(part["image_map"], part["image_sv"], strict=True)], question=QUESTION
        )
        for part in (items, practice)
    )
    return study.ChoiceTask(NAME, INSTRUCTIONS, scored, unscored, ["Map, north at the top", "Street view"])


def study_progress(folder: Path | str, items: pd.DataFrame, settings: study.Study) -> pd.DataFrame:
    """By each person's run, how many items they have `answered` of their `total`, as the researcher's page has it.

    Their items are those that the page last served. For a study that has not noted them, `settings` say.
    """
    folder = Path(folder)
    served = memory.recall(folder / DATABASE, memory.SERVED, {}).get(NAME, [])
    ids = set(served) if served and set(served) <= set(items["id"]) else set(study_task(items, settings).items["id"])
    answers = study.read_answers(folder / DATABASE, _task(items[items["id"].isin(ids)], items.iloc[:0]))
    people = answers.drop_duplicates(["person", "id"]).groupby("person")["practice"]
    # An item that someone practised on is never theirs to answer.
    progress = pd.DataFrame({"answered": people.size() - people.sum(), "total": len(ids) - people.sum()})
    return progress.rename("Volunteer {}".format).rename_axis("run")


def run_of_person(folder: Path | str, name: str) -> str:
    """The run of the volunteer with this name or pseudonym. Any other name, such as the authors' "Expert", stays."""
    pseudonym = pseudonym_of(Path(folder) / DATABASE, name)
    return f"Volunteer {pseudonym}" if pseudonym else name


def study_scores(folder: Path | str, items: pd.DataFrame) -> pd.DataFrame:
    """Each person's answers to any of `items` as a run. Practice is left out, and so is a time that a reload cut."""
    answers = study.read_answers(Path(folder) / DATABASE, _task(items, items.iloc[:0]))
    answers = answers[~answers["practice"]].drop_duplicates(["person", "id"])
    replies = answers[["person", "id", "position"]].assign(
        raw=answers["response"], status="complete", seconds=answers["seconds"].mask(answers["reshown"])
    )
    sittings = replies.groupby("person", sort=False)
    return combine(score(rows, items, run=f"Volunteer {person}", **PERSON) for person, rows in sittings)
