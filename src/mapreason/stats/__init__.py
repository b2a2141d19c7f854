"""Intervals, paired tests and bins for right-or-wrong answers whose items may come in clusters.

Two rules hold throughout. A missing outcome is unknown: scores leave it out, and intervals and p-values take the
worst that it could be. With fewer than five clusters, or a crowd of fewer people, limits and p-values are NaN.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .crowd import PeopleError, crowd_size, item_difficulty, people_error
from .limits import MIN_CLUSTERS, Clusters, Z, contrast_errors, lead_high, t_interval, wilson_high

__all__ = [
    "MIN_CLUSTERS",
    "Interval",
    "PairedTest",
    "accuracy",
    "accuracy_table",
    "caveat",
    "coefficients",
    "compare_runs",
    "comparison",
    "contrast_errors",
    "crowd_size",
    "has_few_clusters",
    "holm",
    "interval_kind",
    "item_difficulty",
    "paired_difference",
    "paired_test",
    "quantile_bins",
    "span",
    "t_interval",
]

_FEW_CLUSTERS = "no interval: fewer than five clusters"
_FEW_PEOPLE = "no interval: fewer than five people"
_CROSSED = "people and items"


class Interval(NamedTuple):
    """A fraction and its 95% interval."""

    value: float
    low: float
    high: float


class PairedTest(NamedTuple):
    """How many items only the first run got right, how many only the second, and the two-sided p-value."""

    only_first: int
    only_second: int
    p: float


def accuracy(
    correct: ArrayLike, clusters: ArrayLike | None = None, method: Literal["wilson", "wald"] = "wilson"
) -> Interval:
    """The share of the known outcomes that are true, with a 95% interval for all the items.

    The lower limit takes missing outcomes as wrong, and the upper limit takes them as right.
    Items with equal `clusters` are not independent. "wilson" then takes Korn and Graubard's effective n, from Bell and
    McCaffrey's CR2 variance and degrees of freedom. It is never narrower than for independent items, and turning a
    wrong answer right never lowers either limit. "wald" is the paper's value ± 1.96 standard errors, with the
    cluster-robust error and no small-sample correction.
    """
    if method not in ("wilson", "wald"):
        raise ValueError(f"method must be 'wilson' or 'wald', not {method!r}")
    outcomes = _outcomes(correct)
    return _accuracy(outcomes, _cluster_codes(clusters, len(outcomes)), method)


def _accuracy(outcomes: pd.DataFrame, codes: NDArray[np.intp], method: str = "wilson") -> Interval:
    value = float(outcomes["known"].mean())
    if _count(codes) < MIN_CLUSTERS:
        return Interval(value, math.nan, math.nan)
    low = 1 - _upper_limit(1 - outcomes["worst"].to_numpy(), codes, method)
    high = _upper_limit(outcomes["best"].to_numpy(), codes, method)
    return _around(value, low, high)


def _upper_limit(shares: NDArray[np.float64], codes: NDArray[np.intp], method: str) -> float:
    """An item's share of right samples varies no more than one reply would."""
    n, value, sizes = len(shares), float(shares.mean()), np.bincount(codes)
    if method == "wald":
        return min(1.0, value + Z * math.sqrt(float((np.bincount(codes, shares - value) ** 2).sum())) / n)
    if len(sizes) == n:
        return float(wilson_high(value, n))
    kinds, repeats = np.unique(sizes + 1j * np.bincount(codes, shares), return_counts=True)
    return float(Clusters(kinds.real, repeats.astype(float)).rising_high(kinds.imag))


def _around(value: float, low: float, high: float) -> Interval:
    """The interval, widened if need be to hold the value, which is NaN when no outcome is known."""
    return Interval(value, float(np.fmin(low, value)), float(np.fmax(high, value)))


def accuracy_table(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group of `scores`: n, unknown, clusters, accuracy with its interval, and the mean of `chance`.

    `n` counts the items with a known outcome, and `unknown` those with a missing `correct`. `clusters`, `chance` and
    the interval are of all the items. `interval` says how clusters were treated.
    An item that has a row for each `sample` counts once, with its share of right replies. The interval of a crowd
    (see `evaluation.pool_people`) allows for the choice of people as well as of items.
    """
    rows = []
    for keys, group in scores.groupby(by, sort=False, observed=True):
        items, outcomes = _by_item(group)
        clusters = items["cluster"].nunique()
        codes = _cluster_codes(items["cluster"], len(items)) if clusters >= MIN_CLUSTERS else np.zeros(len(items), int)
        counts = (*_known_and_unknown(outcomes), clusters)
        score, treatment = _accuracy(outcomes, codes), interval_kind(clusters, len(items))
        if crowd_size(group) and clusters >= MIN_CLUSTERS:
            score, treatment = _crowd_accuracy(group, outcomes, score)
        rows.append((*keys, *counts, *score, items["chance"].mean(), treatment))
    return pd.DataFrame(
        rows, columns=[*by, "n", "unknown", "clusters", "accuracy", "low", "high", "chance", "interval"]
    )


def _crowd_accuracy(answers: pd.DataFrame, outcomes: pd.DataFrame, of_items: Interval) -> tuple[Interval, str]:
    """The interval `of_items`, widened for the choice of people, and its kind."""
    if crowd_size(answers) < MIN_CLUSTERS:
        return Interval(of_items.value, math.nan, math.nan), _FEW_PEOPLE
    each = _outcomes(answers["correct"])
    low = 1 - people_error(answers, each["worst"]).raise_share(1 - outcomes["worst"].mean(), 1 - of_items.low)
    high = people_error(answers, each["best"]).raise_share(outcomes["best"].mean(), of_items.high)
    return _around(of_items.value, low, high), _CROSSED


def caveat(table: pd.DataFrame) -> str:
    """The sentence that says why rows of `table` have no interval, or "" if they all have one."""
    few = has_few_clusters(table)
    if not few.any():
        return ""
    kinds = {"clusters": _FEW_CLUSTERS, "people": _FEW_PEOPLE}
    lacking = " or ".join(name for name, text in kinds.items() if _says(table, text).any())
    if few.all():
        return f"With fewer than five {lacking} there is no interval."
    return f"In {few.sum():,} of {len(few):,} rows there are fewer than five {lacking}, and so no interval."


def span(low: float, high: float, form: str = "{:.1%}") -> str:
    """An interval for a sentence, such as "45.0% to 61.2%", or "no interval"."""
    if pd.isna(low):
        return "no interval"
    return f"{form.format(low)} to {form.format(high)}"


def paired_difference(first: ArrayLike, second: ArrayLike, clusters: ArrayLike | None = None) -> Interval:
    """The accuracy of `first` less that of `second` on the same items, in the same order, with a 95% interval.

    It joins Wilson's intervals of the shares won and lost, so two runs that never differ still get one of some width.
    The value is of the items known in both. Each limit takes missing outcomes in the way that moves it furthest out.
    """
    leads = _leads(_outcomes(first), _outcomes(second))
    return _lead(leads, _cluster_codes(clusters, len(leads)))


def _lead(leads: pd.DataFrame, codes: NDArray[np.intp]) -> Interval:
    value = float(leads["known"].mean())
    if _count(codes) < MIN_CLUSTERS:
        return Interval(value, math.nan, math.nan)

    def upper_limit(by_item: NDArray[np.float64]) -> float:
        won = np.bincount(codes, by_item.clip(0)).astype(float)
        lost = np.bincount(codes, (-by_item).clip(0)).astype(float)
        return float(lead_high(won, lost, np.bincount(codes).astype(float)))

    return _around(value, -upper_limit(-leads["worst"].to_numpy()), upper_limit(leads["best"].to_numpy()))


def comparison(first: ArrayLike, second: ArrayLike, clusters: ArrayLike | None = None) -> dict[str, Any]:
    """A table's row for two runs: `paired_difference` as lead, low and high, and `paired_test`.

    `n`, `unknown`, `clusters` and `interval` are as in `accuracy_table`. An item is known if it is so in both runs.
    """
    leads = _leads(_outcomes(first), _outcomes(second))
    return _comparison(leads, _cluster_codes(clusters, len(leads)))


def compare_runs(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Any]:
    """`comparison` of two runs' scores, on the items that both were asked. Each has `id`, `cluster` and `correct`.

    An item that has a row for each `sample` counts once, with its share of right replies. Of other rows that share an
    id, the first takes part. With a crowd, the interval and `p` allow for the choice of people too.
    """
    sides, most_samples = [], 1
    for scores in (first, second):
        items, outcomes = _by_item(scores)
        side = outcomes.assign(cluster=items["cluster"].to_numpy()).set_axis(items["id"].to_numpy())
        sides.append(side[~side.index.duplicated()])
        most_samples = max(most_samples, scores["sample"].nunique() if "sample" in scores else 1)
    ours, theirs = sides[0].align(sides[1], join="inner", axis="index")
    leads = _leads(ours, theirs)
    row = _comparison(leads, _cluster_codes(ours["cluster"], len(ours)), most_samples)
    crowds = [scores[scores["id"].isin(ours.index)] for scores in (first, second) if crowd_size(scores)]
    if crowds and row["clusters"] >= MIN_CLUSTERS:
        return row | _crowd_comparison(crowds, leads, row)
    return row


def _crowd_comparison(crowds: list[pd.DataFrame], leads: pd.DataFrame, of_items: dict[str, Any]) -> dict[str, Any]:
    """What changes in a comparison if one run, or each, is the answers of a crowd."""
    if min(map(crowd_size, crowds)) < MIN_CLUSTERS:
        return {"low": math.nan, "high": math.nan, "p": math.nan, "interval": _FEW_PEOPLE}
    errors = []
    for answers in crowds:
        each = _outcomes(answers["correct"])
        errors.append(max(people_error(answers, each[way]) for way in ("worst", "best")))
    error = PeopleError(sum(each.variance for each in errors), min(each.freedom for each in errors))
    worst, best = leads["worst"].mean(), leads["best"].mean()
    return {
        "low": -error.raise_lead(-worst, -of_items["low"]),
        "high": error.raise_lead(best, of_items["high"]),
        "p": error.raise_p(max(worst, -best, 0), of_items["p"]),
        "interval": _CROSSED,
    }


def _comparison(leads: pd.DataFrame, codes: NDArray[np.intp], steps: int = 1) -> dict[str, Any]:
    (n, unknown), (lead, low, high) = _known_and_unknown(leads), _lead(leads, codes)
    measures = {"n": n, "unknown": unknown, "clusters": _count(codes), "lead": lead, "low": low, "high": high}
    return measures | _swap_test(leads, codes, steps)._asdict() | {"interval": interval_kind(_count(codes), len(codes))}


def holm(tests: pd.DataFrame, families: str | list[str] | None = None) -> pd.DataFrame:
    """`tests` with `p_holm` after its `p`: corrected over all rows, or over those that agree in the `families` columns.

    A row with no `p` is no test, and does not count.
    """
    from statsmodels.stats.multitest import multipletests

    table = tests.drop(columns="p_holm", errors="ignore").reset_index(drop=True)
    table = table if "p" in table else table.assign(p=math.nan)
    tested, corrected = table.dropna(subset="p"), pd.Series(math.nan, table.index)
    for _, family in tested.groupby(families or np.zeros(len(tested)), dropna=False) if len(tested) else ():
        corrected[family.index] = multipletests(family["p"].astype(float), method="holm")[1]
    table.insert(table.columns.get_loc("p") + 1, "p_holm", corrected)
    return table.set_axis(tests.index)


def coefficients(fit: Any, clusters: ArrayLike | None = None) -> pd.DataFrame:
    """Each term of a statsmodels OLS or GLM `fit`: its `estimate`, `low`, `high` and `p`, and `interval`.

    statsmodels' own clustered errors are too small for few or unequal clusters. These are CR2 errors, never below the
    fit's own, with Bell and McCaffrey's degrees of freedom.
    """
    design = np.asarray(fit.model.exog, float)
    codes = _cluster_codes(clusters, len(design))
    table = pd.DataFrame(
        {"estimate": fit.params, "low": math.nan, "high": math.nan, "p": math.nan}, fit.model.exog_names
    )
    table["interval"] = interval_kind(_count(codes), len(codes))
    if _count(codes) < MIN_CLUSTERS:
        return table
    if hasattr(fit, "resid_working"):
        root = np.sqrt(fit.model.family.weights(fit.mu))
        design, residuals = design * root[:, None], np.asarray(fit.resid_working) * root
    else:
        residuals = np.asarray(fit.resid)
    inverse = np.linalg.pinv(design.T @ design)
    errors, freedom = contrast_errors(design, residuals, inverse, np.eye(len(inverse)), codes)
    low, high, p = t_interval(np.asarray(fit.params), np.fmax(errors, np.asarray(fit.bse)), freedom)
    return table.assign(low=low, high=high, p=p)


def paired_test(first: ArrayLike, second: ArrayLike, clusters: ArrayLike | None = None) -> PairedTest:
    """Test whether two runs over the same items, in the same order, are equally accurate.

    If they are, each cluster's lead is as likely to be either run's. The p-value is exact over all such swaps, and is
    the largest that missing outcomes could make it. Without clusters this is the exact McNemar test.
    """
    leads = _leads(_outcomes(first), _outcomes(second))
    return _swap_test(leads, _cluster_codes(clusters, len(leads)))


def _swap_test(leads: pd.DataFrame, codes: NDArray[np.intp], steps: int = 1) -> PairedTest:
    """Each cluster's lead is rounded to `steps` for an item. Rounding treats both runs alike, so p stays exact."""
    p = math.nan
    if _count(codes) >= MIN_CLUSTERS:
        worst, best = (
            np.rint(min(steps, 20) * np.bincount(codes, leads[way])).astype(int) for way in ("worst", "best")
        )
        # A run's lead must stand even if every unknown outcome went against it.
        p = _swap_p(worst) if worst.sum() > 0 else _swap_p(best) if best.sum() < 0 else 1.0
    return PairedTest(int((leads["known"] > 0).sum()), int((leads["known"] < 0).sum()), p)


def _swap_p(leads: NDArray[np.int_]) -> float:
    from scipy.stats import binom  # A second to import, which the command line need not spend.

    # The distribution of the summed size of those leads that fall to one run.
    chances, least = np.ones(1), 0
    for size, count in zip(*np.unique(np.abs(leads[leads != 0]), return_counts=True), strict=True):
        step = np.zeros(size * count + 1)
        step[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        # Nearly all of a large run's chances round to 0. Convolving those too would take the square of its size.
        least += int(np.flatnonzero(step)[0])
        chances = np.convolve(chances, np.trim_zeros(step))
        least += int(np.flatnonzero(chances)[0])
        chances = np.trim_zeros(chances)
    smaller = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return min(1.0, 2 * float(chances[: max(0, smaller + 1 - least)].sum()))


def quantile_bins(values: ArrayLike, bins: int, min_size: int = 1) -> pd.Series:
    """Number each value's bin from 1, lowest first. NaN gets no bin.

    Each cut goes between two different values, as near as it can to its quantile, so equal values share a bin.
    A cut that would leave a bin under `min_size` is not made. There may thus be fewer than `bins`.
    """
    # Rounding makes ties of values that differ only by floating-point error.
    series = pd.Series(values, dtype=float).round(9)
    at_or_below, n = series.value_counts().sort_index().cumsum(), series.count()
    cuts, taken = [], 0
    for step in range(1, bins if len(at_or_below) > 1 else 1):
        cut = (at_or_below.iloc[:-1] - n * step / bins).abs().idxmin()
        if taken + min_size <= at_or_below.loc[cut] <= n - min_size:
            cuts.append(cut)
            taken = at_or_below.loc[cut]
    return pd.Series(np.searchsorted(cuts, series) + 1, index=series.index, dtype="Int64").mask(series.isna())


def _by_item(scores: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each item, and its `_outcomes`. Only the rows of numbered samples are merged."""
    outcomes = _outcomes(scores["correct"])
    if "sample" not in scores or scores["sample"].isna().all():
        return scores, outcomes
    own_row = np.where(scores["sample"].isna(), np.arange(len(scores)), -1)
    keys = [scores[name].to_numpy() for name in ("dataset", "run", "id") if name in scores]
    items = scores.groupby([*keys, own_row], sort=False, dropna=False).ngroup().to_numpy()
    return scores.iloc[np.unique(items, return_index=True)[1]], outcomes.groupby(items).mean()


def _outcomes(correct: ArrayLike) -> pd.DataFrame:
    """Each outcome as it is `known` (NaN if it is not), and the `worst` and the `best` that it could be."""
    known = pd.Series(correct).astype("Float64").to_numpy(float, na_value=math.nan)
    if not np.isin(known[~np.isnan(known)], (0, 1)).all():
        raise ValueError("each outcome must be true, false or, if it is unknown, missing")
    return pd.DataFrame({"known": known, "worst": np.nan_to_num(known, nan=0), "best": np.nan_to_num(known, nan=1)})


def _leads(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """The first run's lead on each item, in the columns of `_outcomes`."""
    if len(ours) != len(theirs):
        raise ValueError(f"a paired test needs the same items in both runs, not {len(ours)} and {len(theirs)}")
    worst, best = ours["worst"] - theirs["best"], ours["best"] - theirs["worst"]
    return pd.DataFrame({"known": ours["known"] - theirs["known"], "worst": worst, "best": best}).round(12)


def _known_and_unknown(outcomes: pd.DataFrame) -> tuple[int, int]:
    """An item of which only some samples are known is counted in both."""
    return int(outcomes["known"].count()), int((outcomes["worst"] < outcomes["best"]).sum())


def _cluster_codes(clusters: ArrayLike | None, n: int) -> NDArray[np.intp]:
    if clusters is None:
        return np.arange(n)
    codes, _ = pd.factorize(pd.Series(clusters))
    if len(codes) != n or (codes < 0).any():
        raise ValueError(f"each of the {n} items needs one cluster")
    return codes


def _count(codes: NDArray[np.intp]) -> int:
    return len(np.bincount(codes))


def interval_kind(clusters: int, n: int) -> str:
    return _FEW_CLUSTERS if clusters < MIN_CLUSTERS else "clustered" if clusters < n else "independent items"


def has_few_clusters(table: pd.DataFrame) -> pd.Series:
    """Which rows say that they have no interval, for want of clusters or of a crowd's people."""
    return _says(table, _FEW_CLUSTERS) | _says(table, _FEW_PEOPLE)


def _says(table: pd.DataFrame, words: str) -> pd.Series:
    """An accuracy table and a leaderboard give that column different names."""
    texts = table.loc[:, table.columns.isin(["interval", "note"])]
    return texts.map(lambda text: words in str(text)).any(axis="columns")
