"""The tests by which people qualify to answer proposed questions.

A person's test on a map type is their first answers to its seeds. It ends with the last that it needs, so nothing that
they do later is part of it, and a pass is kept.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from .. import _migrations, stats
from .._io.files import fingerprint
from ..study import recall
from . import people
from .calibration import BY_PEOPLE, Calibration
from .settings import Curating
from .task import guess_rates
from .verdicts import PEOPLE, RESEARCHER, Fits, Marker, keeping, read_kept

TESTS = "tests"
UNFINISHED, UNGRADED, QUALIFIED, FAILED, TOO_FEW = "unfinished", "ungraded", "qualified", "failed", "too few seeds"
COLUMNS = {
    **dict.fromkeys(["person", "topic", "status"], "str"),
    **dict.fromkeys(["needed", "answered", "n"], "int64"),
    **dict.fromkeys(["raw", "accuracy", "low", "high", "chance"], "float64"),
    "calibrated": "bool",
    "interval": "str",
}

Test = tuple[str, str]  # A person and a map type.


def quiz(seeds: pd.DataFrame, settings: Curating, seed: int) -> pd.DataFrame:
    """The seeds that everyone answers to qualify: a seeded sample of each map type that has enough of them."""
    drawn = seeds.iloc[seeds["key"].map(lambda key: fingerprint(seed, key)).argsort()]
    enough = drawn[drawn.groupby("topic")["key"].transform("size") >= settings.min_quiz]
    return enough.groupby("topic").head(settings.quiz)


def result(judged: pd.DataFrame, fit: Calibration | None, pass_mark: float) -> dict[str, Any]:
    """The score of one test's `judged` answers, and the `status` that it earns. People's verdicts are not corrected."""
    by_people = judged["judge"].isin([PEOPLE, RESEARCHER]).map({True: BY_PEOPLE, False: ""})

    def measure(correct: pd.Series) -> stats.Interval:
        if fit is None:
            return stats.accuracy(correct, judged["map"])
        return fit.of_scores(judged[["chance"]].assign(correct=correct, cluster=judged["map"], judge_raw=by_people))

    # An undecided answer is waited for only if its verdict could change the result.
    correct = judged["correct"]
    worst, best = (round(measure(correct.fillna(each)).value, 9) for each in (False, True))
    status = QUALIFIED if worst > pass_mark else UNGRADED if best > pass_mark else FAILED
    return {
        **{"status": status, "n": correct.count(), "raw": correct.astype(float).mean()},
        **dict(zip(["accuracy", "low", "high"], measure(correct), strict=True)),
        **{"chance": judged["chance"].mean(), "calibrated": fit is not None},
        "interval": (fit and fit.note) or stats.interval_kind(judged["map"].nunique(), len(judged)),
    }


class Tests:
    """Everyone's tests on the `seeds`, among their `typed` answers."""

    def __init__(
        self, data: Path, settings: Curating, seeds: pd.DataFrame, proposals: pd.DataFrame, typed: pd.DataFrame
    ) -> None:
        self._data, self._settings = data, settings
        # Whoever answered a proposal had passed, even if an earlier release did not note it.
        curated = typed[typed["curating"]].merge(proposals[["key", "topic"]], on="key")
        curators = set(zip(curated["person"], curated["topic"], strict=True))
        # A test that ended in another database was somebody else's, whatever their name.
        moments = set(zip(typed["person"], typed["answered_at"], strict=True))
        kept = [each for each in read_kept(data, TESTS).values() if (each["person"], each["ended_at"]) in moments]
        self._kept = {(each["person"], each["topic"]): each for each in kept}
        self._passed = {test for test, each in self._kept.items() if each["passed"]} | (curators - set(self._kept))

        answers = people.named_answers(data, seeds, typed=typed).drop(columns="seconds")
        answers = answers.merge(seeds.assign(chance=guess_rates(seeds) if len(answers) else 0.0), on="id")
        needed = quiz(seeds, settings, 0)["topic"].value_counts()
        ended = {*curators, *map(tuple, recall(data / people.ANSWERS, _migrations.TESTS_TAKEN, ()))}
        self._sizes: dict[Test, int] = {}
        self._answers: dict[Test, pd.DataFrame] = dict.fromkeys(self._passed, answers[:0])
        for (person, topic), given in answers.groupby(["person", "topic"]):
            test = str(person), str(topic)
            self._sizes[test] = self._size(test, given, needed.get(test[1], 0), test in ended)
            self._answers[test] = given.head(self._sizes[test] or None)
        self._none = answers[:0]

    def grade(self, marker: Marker, fits: Fits, finished_only: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A row for each test with its `status`, and the judged answers. What has ended or passed is kept."""
        tests = [test for test in sorted(self._answers) if self._is_finished(test) or not finished_only]
        answers = pd.concat([self._none, *(self._answers[test] for test in tests)], ignore_index=True)
        judged = marker.judged(answers[answers["blind"]])
        by_test = dict(list(judged.groupby(["person", "topic"])))
        rows = [self._graded(test, by_test.get(test, judged[:0]), fits) for test in sorted(self._answers)]
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS), judged

    def _size(self, test: Test, answers: pd.DataFrame, needed: int, has_ended: bool) -> int:
        """A test that has ended does not grow with the seeds."""
        if test in self._kept:
            size = int((answers["answered_at"] <= self._kept[test]["ended_at"]).sum())
        else:
            size = min(needed, len(answers)) if has_ended else 0
        return size if size >= self._settings.min_quiz else needed

    def _is_finished(self, test: Test) -> bool:
        return 0 < self._sizes.get(test, 0) <= len(self._answers[test])

    def _graded(self, test: Test, judged: pd.DataFrame, fits: Fits) -> dict[str, Any]:
        person, topic = test
        row = {"person": person, "topic": topic, "needed": self._sizes.get(test, 0), "n": 0, "calibrated": False}
        row |= {"answered": len(self._answers[test]), "interval": ""}
        if len(judged):
            row |= result(judged, fits.of(judged["judge"], topic), self._settings.pass_mark)
        if not self._is_finished(test):
            return row | {"status": QUALIFIED if test in self._passed else UNFINISHED if row["needed"] else TOO_FEW}
        if len(judged) < self._settings.min_quiz:  # They had seen the references of the others.
            row["status"] = TOO_FEW
        # Only the researcher undoes a pass, by marking one more of its answers wrong.
        overruled = int(((judged["judge"] == RESEARCHER) & ~judged["correct"]).sum())
        if test in self._passed and overruled <= self._kept.get(test, {}).get("overruled", 0):
            row["status"] = QUALIFIED
        record = {"person": person, "topic": topic, "ended_at": self._answers[test]["answered_at"].max()}
        record |= {"passed": row["status"] == QUALIFIED, "overruled": overruled}
        if record != self._kept.get(test):
            with keeping(self._data, TESTS) as kept:
                kept[fingerprint(test)] = record
        return row
