"""Statistics of a crowd: many people, each of whom answered some of the items.

Answers are alike if they share an item, and also if they share a person. Intervals over items see only the first.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from .limits import MIN_CLUSTERS, Array, Z, wilson_high


def crowd_size(answers: pd.DataFrame) -> int:
    """How many people gave these answers, if they are all a crowd's. Otherwise 0."""
    if "is_crowd" not in answers or not answers["is_crowd"].eq(True).fillna(False).all():
        return 0
    return answers["person"].nunique()


class PeopleError(NamedTuple):
    """What the choice of people adds to the variance of a score, and the degrees of freedom of that estimate.

    Each method takes a result for the choice of items alone, and adds this to it in squares (Zou and Donner's MOVER).
    """

    variance: float
    freedom: float

    @property
    def margin(self) -> float:
        return float(special.stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)

    def raise_share(self, share: float, high: float) -> float:
        """The upper limit of a `share`. The people's part is Wilson's, so it leans away from 0 and 1."""
        if not (self.variance and 0 < share < 1):
            return high
        worth = share * (1 - share) * (Z / self.margin) ** 2
        return min(1, share + math.hypot(high - share, float(wilson_high(share, worth)) - share))

    def raise_lead(self, lead: float, high: float) -> float:
        return min(1, lead + math.hypot(high - lead, self.margin))

    def raise_p(self, lead: float, p: float) -> float:
        """Each p-value implies a standard error of the `lead`, which must be positive for any p under 1."""
        if not (self.variance and lead > 0 and p < 1):
            return p
        of_people = special.stdtr(self.freedom, -lead / math.sqrt(self.variance))
        errors = lead / special.ndtri([p / 2, of_people])
        return max(p, float(2 * special.ndtr(-lead / max(math.hypot(*errors), 1e-12))))


def people_error(answers: pd.DataFrame, outcomes: ArrayLike) -> PeopleError:
    """For the mean over items of each item's mean outcome. `answers` have `person`, `id` and `cluster`.

    The two-way cluster-robust variance (Cameron, Gelbach and Miller) is that by cluster, plus that by person, less
    that by both. This is its last two terms.
    """
    items, people, clusters = (pd.factorize(answers[name])[0] for name in ("id", "person", "cluster"))
    weights = 1 / np.bincount(items)[items] / (items.max() + 1)
    values = np.asarray(outcomes, float)
    residuals = weights * (values - weights @ values)

    def variance(groups: np.ndarray) -> float:
        """CR2, which corrects for a large group's pull on the mean."""
        return float((np.bincount(groups, residuals) ** 2 / (1 - np.bincount(groups, weights))).sum())

    both = pd.factorize(people * (clusters.max() + 1) + clusters)[0]
    # Kish's effective number, which is lower where a few people gave most of the answers.
    effective_people = 1 / float((np.bincount(people, weights) ** 2).sum())
    return PeopleError(max(round(variance(people) - variance(both), 15), 0), max(effective_people - 1, 1))


def item_difficulty(answers: pd.DataFrame) -> pd.DataFrame:
    """Each item's `difficulty`: the share of these people who would get it wrong, had they all been given it.

    `answers` have `person`, `id` and `correct`. The result, hardest first, also counts each item's known `answers`
    and its `wrong` ones. A Rasch model with random effects gives each person a skill and each item an ease. So an item
    is not hard for having gone to weak people, and one with few answers stays near the average.
    From `low` to `high` are the difficulties that a 5% score test accepts, given the skills of those who answered.
    That is Wilson's interval if all are equally skilled. It does not assume that the item is like the others, and
    takes unknown outcomes each way. With fewer than five items there is no interval.
    """
    correct = answers["correct"].astype("Float64").to_numpy(float, na_value=math.nan)
    (items, ids), people = pd.factorize(answers["id"]), pd.factorize(answers["person"])[0]
    is_known = ~np.isnan(correct)
    counts = {"answers": np.bincount(items, is_known), "wrong": np.bincount(items, correct == 0)}
    table = pd.DataFrame(counts, pd.Index(ids, name="id"), dtype=int)
    table = table.assign(difficulty=math.nan, low=math.nan, high=math.nan)
    if not is_known.any():
        return table
    skills, eases = _rasch(correct, people, items)

    def difficulty(ease: Array) -> Array:
        return 1 - special.expit(ease[:, None] + skills).mean(axis=1)

    table["difficulty"] = difficulty(eases)
    if len(ids) >= MIN_CLUSTERS:
        most = _most_ease(np.bincount(items, correct != 0), skills[people], items)
        least = -_most_ease(np.bincount(items, correct != 1), -skills[people], items)
        table["low"] = np.minimum(difficulty(most).round(6), table["difficulty"])
        table["high"] = np.maximum(difficulty(least).round(6), table["difficulty"])
    return table.sort_values("difficulty", ascending=False, kind="stable")


def _rasch(correct: Array, people: np.ndarray, items: np.ndarray) -> tuple[Array, Array]:
    """Each person's skill and each item's ease. Their sum is the log odds of a right answer."""
    # Seconds to import, which the command line need not spend.
    from scipy import sparse
    from statsmodels.genmod.bayes_mixed_glm import BinomialBayesMixedGLM

    rows = np.flatnonzero(~np.isnan(correct))
    sizes = [people.max() + 1, items.max() + 1]
    if len(set(correct[rows])) == 1:  # Nothing tells anyone apart, and statsmodels refuses to fit it.
        return np.zeros(sizes[0]), np.full(sizes[1], special.logit(correct[rows[0]]))
    effects = sparse.eye_array(sum(sizes), format="csr")
    design, kinds = effects[people[rows]] + effects[sizes[0] + items[rows]], np.repeat([0, 1], sizes)
    model = BinomialBayesMixedGLM(correct[rows], np.ones((len(rows), 1)), design, kinds, vcp_p=0.5)
    start = np.zeros(3 + sum(sizes))  # Its own start is random.
    with warnings.catch_warnings(action="ignore"):
        fit = model.fit_vb(start, start + 0.5, fit_method="L-BFGS-B")
    return fit.vc_mean[: sizes[0]], fit.vc_mean[sizes[0] :] + fit.fe_mean[0]


def _most_ease(right: np.ndarray, skills: Array, items: np.ndarray) -> Array:
    """The ease at which each item would be expected 1.96 standard deviations more `right` answers, by bisection."""
    low, high = np.full(len(right), -30.0), np.full(len(right), 30.0)
    for _ in range(30):
        middle = (low + high) / 2
        chances = special.expit(middle[items] + skills)
        excess = np.bincount(items, chances) - right
        is_too_easy = excess > Z * np.sqrt(np.bincount(items, chances * (1 - chances)))
        low, high = np.where(is_too_easy, low, middle), np.where(is_too_easy, middle, high)
    return high
