"""Who qualifies to answer proposed questions."""

from collections.abc import Callable, Collection

import pandas as pd

from ... import stats
from ..._core.files import fingerprint
from .._judging.calibration import Calibration
from .settings import Curating

ANSWERERS = 2
# In the study's memory: each person and map type whose test was finished.
TAKEN = "tests taken"
PEOPLE = {
    **dict.fromkeys(["person", "topic", "status"], "str"),
    **dict.fromkeys(["needed", "answered", "n"], "int64"),
    **dict.fromkeys(["raw", "accuracy", "low", "high", "chance"], "float64"),
    "calibrated": "bool",
    "interval": "str",
}


def quiz(seeds: pd.DataFrame, settings: Curating, seed: int) -> pd.DataFrame:
    """The seeds that everyone answers to qualify: a seeded sample of each map type that has enough of them."""
    drawn = seeds.iloc[seeds["key"].map(lambda key: fingerprint(seed, key)).argsort()]
    enough = drawn[drawn.groupby("topic")["key"].transform("size") >= settings.min_quiz]
    return enough.groupby("topic").head(settings.quiz)


def qualifications(
    judged: pd.DataFrame,
    needed: pd.Series,
    fit_for: Callable[[str], Calibration | None],
    pass_mark: float,
    taken: Collection[tuple[str, str]] = (),
) -> pd.DataFrame:
    """A row for each person and map type, from their `judged` answers to seeds and the number `needed` by type.

    A test that was `taken` to its end stays finished, however it has grown since.
    """
    rows = []
    for (person, topic), answers in judged.groupby(["person", "topic"]):
        correct, fit = answers["correct"], fit_for(str(topic))
        measure = fit.accuracy if fit else stats.accuracy
        accuracy = measure(correct, answers["map"])
        # An undecided answer is waited for only if its verdict could change the result.
        worst, best = (round(measure(correct.fillna(each)).value, 9) for each in (False, True))
        size = needed.get(topic, 0)
        size = min(size, len(answers)) if (person, topic) in taken else size
        if not size:
            status = "too few seeds"
        elif len(answers) < size:
            status = "unfinished"
        elif worst > pass_mark:
            status = "qualified"
        else:
            status = "ungraded" if best > pass_mark else "failed"
        measures = [correct.astype(float).mean(), *accuracy, answers["chance"].mean()]
        treatment = (fit and fit.note) or stats._treatment(answers["map"].nunique(), len(answers))
        rows.append([person, topic, status, size, len(answers), correct.count(), *measures, fit is not None, treatment])
    return pd.DataFrame(rows, columns=list(PEOPLE)).astype(PEOPLE)
