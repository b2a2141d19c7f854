"""Measuring a judge against people, and tables of its scores: raw, corrected, and beside a constant answer's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import stats
from .._io.errors import InputError
from ..evaluation import most_common

MIN_OF_EACH = 5
OVERALL = ""
# The `judge_raw` of a reply that the judge left undecided, and that people then rated.
BY_PEOPLE = "settled by people's ratings"
_CANDIDATES = np.linspace(0, 1, 4001)


@dataclass(frozen=True)
class Calibration:
    """judge = alpha + beta * human, from `n` answers that both rated.

    The judge passes a share alpha of wrong answers and alpha + beta of right ones. Each has its 95% interval.
    `maps` is the number of clusters behind the one that has fewer, where that is known.
    """

    alpha: float
    beta: float
    n: int
    wrong_passed: tuple[float, float]
    right_passed: tuple[float, float]
    maps: int | None = None

    @classmethod
    def published(cls) -> Self:
        """The paper's fit for its GPT-4o judge. It gives no uncertainty, so none is carried."""
        alpha, beta = 0.035, 0.921
        return cls(alpha, beta, 0, (alpha, alpha), (alpha + beta, alpha + beta))

    @property
    def note(self) -> str:
        """Why the fit, and all that it corrects, has no interval, if it rests on too few maps."""
        return stats._FEW_CLUSTERS if self.maps is not None and self.maps < stats.MIN_CLUSTERS else ""

    def invert(self, rate: float) -> float:
        """The accuracy at which the judge would pass this share of answers, clipped to between 0 and 1."""
        return float(np.clip((rate - self.alpha) / self.beta, 0, 1))

    def accuracy(self, correct: ArrayLike, clusters: ArrayLike | None = None) -> stats.Interval:
        """`stats.accuracy` of the judge's verdicts, corrected. The interval carries the fit's uncertainty too."""
        outcomes = pd.array(correct, "boolean")
        scores = pd.DataFrame({"correct": outcomes, "cluster": range(len(outcomes)), "chance": 0.0})
        return self.of_scores(scores if clusters is None else scores.assign(cluster=np.asarray(clusters)))

    def of_scores(self, scores: pd.DataFrame) -> stats.Interval:
        """Only the judge's own verdicts are corrected, so each number moves by their share of their correction.

        Unknown outcomes widen the interval as they do a raw one, and people's ratings are taken as true.
        """
        judged = scores[scores["correct"].notna() & (scores.get("judge_raw", "") != BY_PEOPLE)]
        whole = _raw(scores)
        if judged.empty:
            return whole
        raw = _raw(judged)
        shares = len(judged) / np.array([scores["correct"].count(), len(scores), len(scores)])
        value, low, high = np.clip(whole + shares * np.subtract(self._corrected(raw), raw), 0, 1)
        return stats.Interval(float(value), float(np.minimum(low, value)), float(np.maximum(high, value)))

    def _corrected(self, raw: stats.Interval) -> stats.Interval:
        """The interval holds each accuracy whose expected pass rate is within reach of the observed one.

        That reach sums the three Wilson half-widths in squares, each on the side that matters (Zou and Donner's
        method of variance estimates recovery). Unlike a standard error, it is not zero for a judge that made no error.
        """
        if math.isnan(raw.low) or self.note:
            return stats.Interval(self.invert(raw.value), math.nan, math.nan)
        value, right, wrong = self.invert(raw.value), _CANDIDATES, 1 - _CANDIDATES
        hit = self.alpha + self.beta

        def reach(observed: float, end: int) -> np.ndarray:
            fit = np.hypot(wrong * (self.wrong_passed[end] - self.alpha), right * (self.right_passed[end] - hit))
            return np.hypot(observed - raw.value, fit)

        # Measured from the clipped value, so that a score below alpha does not get an interval of no width.
        excess = self.beta * (value - right)
        held = np.append(right[(excess <= reach(raw.low, 1)) & (-excess <= reach(raw.high, 0))], value)
        return stats.Interval(value, float(held.min()), float(held.max()))


def calibrate(
    judged: ArrayLike, human: ArrayLike, clusters: ArrayLike | None = None, min_beta: float = 0.5
) -> Calibration:
    """Fit the judge's verdicts on people's by least squares. Answers that lack either verdict are left out.

    Raises InputError if people called too few answers right or too few wrong, or if beta is under `min_beta`.
    """
    from statsmodels.regression.linear_model import OLS

    pairs = pd.DataFrame({"judge": pd.array(judged, "boolean"), "human": pd.array(human, "boolean")})
    pairs["cluster"] = pairs.index if clusters is None else np.asarray(clusters)
    pairs = pairs.dropna().astype({"judge": float, "human": float})
    wrong, right = (pairs[pairs["human"] == verdict] for verdict in (0, 1))
    if min(len(wrong), len(right)) < MIN_OF_EACH:
        raise InputError(
            f"people called {len(right):,} answers right and {len(wrong):,} wrong; a fit needs {MIN_OF_EACH} of each"
        )
    alpha, beta = OLS(pairs["judge"], pairs.assign(constant=1.0)[["constant", "human"]]).fit().params.round(12) + 0.0
    if beta < min_beta or beta <= 0:
        raise InputError(
            f"beta is {beta:.2f}, under {min_beta:g}: the judge follows people too loosely to be corrected"
        )
    maps = min(wrong["cluster"].nunique(), right["cluster"].nunique())
    return Calibration(alpha, beta, len(pairs), _passed(wrong), _passed(right), maps)


def _passed(pairs: pd.DataFrame) -> tuple[float, float]:
    return stats.accuracy(pairs["judge"], pairs["cluster"])[1:]


def _raw(scores: pd.DataFrame) -> stats.Interval:
    table = stats.accuracy_table(scores.assign(everything=0), ["everything"]).reindex([0])
    return stats.Interval(*table[["accuracy", "low", "high"]].astype(float).iloc[0])


def accuracy_table(scores: pd.DataFrame, by: list[str], calibrations: Mapping[str, Calibration]) -> pd.DataFrame:
    """`stats.accuracy_table` by map, with `most_common`, `calibrated`, `calibrated_low` and `calibrated_high`.

    `calibrations` holds each map type's fit, and the overall one under "". A table by `topic` uses the type's own
    where there is one. With no fit, the calibrated columns are missing values.
    `interval` also says if the fit rests on too few maps.
    """
    table, further = stats.accuracy_table(scores, by), []
    for place, (keys, rows) in enumerate(scores.groupby(by, sort=False, observed=True)):
        topic = str(keys[by.index("topic")]) if "topic" in by else OVERALL
        fit = calibrations.get(topic) or calibrations.get(OVERALL)
        if fit and fit.note:
            table.loc[place, "interval"] = fit.note
        further.append([most_common(rows), *(fit.of_scores(rows) if fit else [math.nan] * 3)])
    columns = ["most_common", "calibrated", "calibrated_low", "calibrated_high"]
    return table.join(pd.DataFrame(further, columns=columns, dtype=float))
