"""People in the curation loop: who qualifies, and what each is dealt on the page."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ... import stats
from ..._core.files import fingerprint
from ...study._tasks.open_answer import OpenTask
from ...study._tasks.task import Item
from .._judging.calibration import Calibration
from .._judging.people import ANSWERING, CURATING, FLAGS, pyramids
from .settings import Curating

ANSWERERS = 2
# A judge that is down, or unreadable, must not qualify someone on the few answers that it did grade.
MIN_GRADED = 0.9
PEOPLE = {
    **dict.fromkeys(["person", "topic", "status"], "str"),
    **dict.fromkeys(["needed", "answered", "n"], "int64"),
    **dict.fromkeys(["raw", "accuracy", "low", "high", "chance"], "float64"),
    "calibrated": "bool",
    "interval": "str",
}
QUALIFYING = (
    "You begin with a test on each type of map, which looks like any other question. Once a test is graded and "
    "passed, you are given new questions on maps of that type."
)
REVIEWING = [
    "Two people answered each of these questions. Their answers could not be taken as they are: they differ, one of "
    "them flagged the question, or one of the two no longer qualifies.",
    "Check the map. Accept an answer if it is right and the question is sound. Revise the question or the answer if "
    "that makes it so. Otherwise reject it.",
    "A sound question needs the map, has one clear answer, takes more than reading a label, and needs no count "
    "above 10.",
]


def quiz(seeds: pd.DataFrame, settings: Curating, seed: int) -> pd.DataFrame:
    """The seeds that everyone answers to qualify: a seeded sample of each map type that has enough of them."""
    drawn = seeds.iloc[seeds["key"].map(lambda key: fingerprint(seed, key)).argsort()]
    enough = drawn[drawn.groupby("topic")["key"].transform("size") >= settings.min_quiz]
    return enough.groupby("topic").head(settings.quiz)


def qualifications(
    judged: pd.DataFrame, needed: pd.Series, fit_for: Callable[[str], Calibration | None], pass_mark: float
) -> pd.DataFrame:
    """A row for each person and map type, from their `judged` answers to seeds and the number `needed` by type."""
    rows = []
    for (person, topic), answers in judged.groupby(["person", "topic"]):
        graded, fit = answers.dropna(subset="correct"), fit_for(str(topic))
        clusters = graded["map"] if graded["map"].nunique() >= stats.MIN_CLUSTERS else None
        accuracy = (fit.accuracy if fit else stats.accuracy)(graded["correct"], clusters)
        size = needed.get(topic, 0)
        if not size:
            status = "too few seeds"
        elif len(answers) < size:
            status = "unfinished"
        elif len(graded) < MIN_GRADED * size:
            status = "ungraded"
        else:
            status = "qualified" if round(accuracy.value, 9) > pass_mark else "failed"
        measures = [graded["correct"].astype(float).mean(), *accuracy, graded["chance"].mean()]
        treatment = (fit and fit.note) or stats._treatment(graded["map"].nunique(), len(graded))
        rows.append([person, topic, status, size, len(answers), len(graded), *measures, fit is not None, treatment])
    return pd.DataFrame(rows, columns=list(PEOPLE)).astype(PEOPLE)


class CurationTask(OpenTask):
    """Each person's tests, one map type at a time, and before those the proposed questions that they qualify for."""

    closing = "There may be more for you later, once your answers are graded or new questions are proposed."

    def __init__(self, data: Path, tests: pd.DataFrame, proposed: pd.DataFrame, people: pd.DataFrame) -> None:
        items = pd.concat([tests[~tests["key"].isin(proposed["key"])], proposed], ignore_index=True)
        self._proposed = set(proposed["key"])
        self._topics = dict(zip(items["key"], items["topic"], strict=True))
        self._status = people.set_index(["person", "topic"])["status"].to_dict()
        super().__init__("MapQA", [*ANSWERING, QUALIFYING], items.assign(group=items["map"]), pyramids(data), FLAGS)

    def priority(self, person: str, item: Item) -> float | None:
        topic = self._topics[item.fingerprint]
        status = self._status.get((person, topic), "unfinished")
        if item.fingerprint in self._proposed:
            return -1 if status == "qualified" else None
        # People begin with different types, so that each type soon has someone who qualifies.
        return int(fingerprint(person, topic), 16) if status == "unfinished" else None

    def seats(self, item: Item) -> int | None:
        return ANSWERERS if item.fingerprint in self._proposed else None

    def part(self, item: Item) -> str:
        return CURATING if item.fingerprint in self._proposed else self.name
