"""Which way a run's picks point: where its errors land, and what it favours whatever the right answer is.

Azimuths are degrees clockwise from north.
"""

import numpy as np
import pandas as pd

from ...stats import MIN_CLUSTERS, _treatment
from ...stats._intervals import contrast_errors, t_interval
from .._geometry import angle_between, compass, symmetry

POINTS = ("north", "east", "south", "west")
OPPOSITE_DEG = 165
NEAR_SYMMETRIC = 1.3
LETTERS = ("A", "B", "C", "D or later")
# A weak prior on each log odds keeps the fit finite for a run that is always right or always says one letter.
PRIOR_SD = 2.5
_KEPT = ["dataset", "source", "run", "id", "cluster"]


def compass_point(azimuth: float) -> str:
    """The nearest of north, east, south and west. North runs from 315 up to, but not including, 45."""
    return POINTS[int(compass(azimuth + 45) // 90)]


def arms(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each arrow of each answer, with `picked` and `right`. Answers with no azimuths are left out.

    `letter` and `compass` say which arrow it is, and `last` whether it has the item's last letter. `angle` is its
    degrees from the right arrow. It is `opposite` that arrow within 15 degrees, or else perhaps `neighbouring`: the
    next one round on either side. The junction is `near_symmetric` if its symmetry is at most 1.3.
    """
    rows = []
    for row in scores.dropna(subset="azimuths").itertuples():
        ring = sorted(zip(map(compass, row.azimuths), row.labels, strict=True))
        truth = [letter for _, letter in ring].index(row.answer)
        about, symmetric = [getattr(row, name) for name in _KEPT], symmetry(row.azimuths) <= NEAR_SYMMETRIC
        for place, (azimuth, letter) in enumerate(ring):
            angle = round(angle_between(azimuth, ring[truth][0]), 9)
            beside = (place - truth) % len(ring) in (1, len(ring) - 1)
            which = (letter, letter == max(row.labels), compass_point(azimuth), letter == row.pred, place == truth)
            rows.append((*about, *which, angle, angle >= OPPOSITE_DEG, beside and angle < OPPOSITE_DEG, symmetric))
    flags = ["last", "picked", "right", "opposite", "neighbouring", "near_symmetric"]
    columns = [*_KEPT, "letter", "last", "compass", "picked", "right", "angle", *flags[3:]]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(flags, bool) | {"angle": float})


def error_geometry(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each wrong letter and `measure`, with what was `observed` and what even errors would give.

    The measures are angle, opposite, neighbouring and near_symmetric, as in `arms`. For the first three, `expected` is
    the mean over the item's wrong arrows. For the last it is the share of a guesser's errors on the run's items that
    fall at near-symmetric junctions, which allows for their having more arms.
    """
    every, answer = arms(scores.dropna(subset="pred")), ["dataset", "run", "id"]
    measures = ["angle", "opposite", "neighbouring"]
    wrong = every[~every["right"]].astype(dict.fromkeys([*measures, "near_symmetric"], float))
    guessed = 1 / (wrong.groupby(answer)["angle"].transform("size") + 1)
    run = [wrong["dataset"], wrong["run"]]
    expected = wrong.groupby(answer)[measures].transform("mean")
    at_symmetric = (guessed * wrong["near_symmetric"]).groupby(run).transform("sum")
    expected["near_symmetric"] = at_symmetric / guessed.groupby(run).transform("sum")
    errors = wrong[wrong["picked"]]
    parts = [
        errors[_KEPT].assign(measure=name, observed=errors[name], expected=expected[name].loc[errors.index])
        for name in expected
    ]
    return pd.concat(parts, ignore_index=True)


def biases(options: pd.DataFrame) -> pd.DataFrame:
    """What draws one run to an arrow, from its rows of `arms`: being right, its letter and its direction, together.

    This is a conditional logit, in which each answer is a choice among its own arrows. `odds` is the factor by which a
    `term` multiplies the odds of a pick, with a 95% interval and a p-value. A letter is set against the average letter,
    and a direction against the average direction. Answers with no letter are left out. Errors and `interval` are
    as in `stats.coefficients`.
    """
    options = options[options.groupby("id")["picked"].transform("any")]
    letters = options["letter"].where(options["letter"] < "D", LETTERS[-1])
    families = {"skill": options[["right"]], "letter": pd.get_dummies(letters), "position": options[["last"]]}
    families["compass"] = pd.get_dummies(options["compass"])[[x for x in POINTS if x in set(options["compass"])]]
    design = pd.concat(families, axis="columns")
    family = design.columns.get_level_values(0).to_numpy()
    siblings = (family[:, None] == family) & np.isin(family, ["letter", "compass"])
    contrast = np.eye(len(family)) - siblings / np.maximum(siblings.sum(axis=1, keepdims=True), 1)

    answers, clusters = pd.factorize(options["id"])[0], pd.factorize(options["cluster"])[0]
    estimate, inverse, weighted, residuals = _fit(design.to_numpy(float), options["picked"].to_numpy(float), answers)
    table = pd.DataFrame({"family": family, "term": design.columns.get_level_values(1), "n": answers.max() + 1})
    table = table.assign(odds=np.exp(contrast @ estimate), low=np.nan, high=np.nan, p=np.nan)
    if clusters.max() + 1 >= MIN_CLUSTERS:
        clustered, freedom = contrast_errors(weighted, residuals, inverse, contrast, clusters)
        # The clustered error alone shrinks to nothing for a run whose picks the fit foretells perfectly.
        error = np.maximum(clustered, np.sqrt(np.diag(contrast @ inverse @ contrast.T)))
        low, high, p = t_interval(contrast @ estimate, error, freedom)
        table = table.assign(low=np.exp(low), high=np.exp(high), p=p)
    table["interval"] = _treatment(clusters.max() + 1, answers.max() + 1)
    return table.replace({"term": {"right": "correct arrow", "last": "last letter"}, "family": {"position": "letter"}})


def _fit(design: np.ndarray, picked: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, ...]:
    """The estimate, its covariance as the model has it, and the weighted design and residuals at it.

    statsmodels' ConditionalLogit has neither a prior nor clustered errors.
    """
    from scipy.optimize import minimize

    def totals(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(groups, column) for column in values.T])

    def chances(weights: np.ndarray) -> np.ndarray:
        odds = np.exp(design @ weights)
        return odds / np.bincount(answers, odds)[answers]

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chance, pull = chances(weights), weights / PRIOR_SD**2
        return weights @ pull / 2 - picked @ np.log(chance), pull - design.T @ (picked - chance)

    def curvature(weights: np.ndarray) -> np.ndarray:
        weighted = design * chances(weights)[:, None]
        means = totals(weighted, answers)
        return design.T @ weighted - means.T @ means + np.eye(len(weights)) / PRIOR_SD**2

    estimate = minimize(cost, np.zeros(design.shape[1]), jac=True, hess=curvature, method="trust-exact").x
    chance = chances(estimate)
    centred, root = design - totals(design * chance[:, None], answers)[answers], np.sqrt(chance)
    return estimate, np.linalg.inv(curvature(estimate)), centred * root[:, None], (picked - chance) / root
