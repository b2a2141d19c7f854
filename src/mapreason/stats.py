"""Intervals, paired tests and bins for right-or-wrong answers whose items may come in clusters."""

import math
import warnings
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

__all__ = ["MIN_CLUSTERS", "Interval", "PairedTest", "accuracy", "accuracy_table", "paired_test", "quantile_bins"]

MIN_CLUSTERS = 5
_Z = float(special.ndtri(0.975))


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
    """The share of `correct` that is true, with a 95% interval. All three are NaN when there are no items.

    Items with equal `clusters` are not independent. "wilson" then divides n by the design effect and uses a t
    quantile, and is never narrower than for independent items. "wald" is the paper's
    value ± 1.96 standard errors, with the cluster-robust error and no small-sample correction.
    Fewer than MIN_CLUSTERS clusters say too little: items are then taken as independent, with a warning.
    """
    if method not in ("wilson", "wald"):
        raise ValueError(f"method must be 'wilson' or 'wald', not {method!r}")
    outcomes = _outcomes(correct)
    codes = _cluster_codes(clusters, len(outcomes))
    if not len(outcomes):
        return Interval(math.nan, math.nan, math.nan)
    n, value, n_clusters = len(outcomes), float(outcomes.mean()), int(codes.max()) + 1
    if n_clusters < min(n, MIN_CLUSTERS):
        warnings.warn(f"only {n_clusters} cluster(s): the interval takes items as independent", stacklevel=2)
        codes, n_clusters = np.arange(n), n
    variance = float((np.bincount(codes, outcomes - value) ** 2).sum()) / n**2

    if method == "wald":
        half_width = _Z * math.sqrt(variance)
        return Interval(value, max(0.0, value - half_width), min(1.0, value + half_width))
    if n_clusters == n:
        return _wilson(value, n, _Z)
    if 0 < value < 1:
        design_effect = variance * n_clusters / (n_clusters - 1) / (value * (1 - value) / n)
    else:  # Equal outcomes show nothing of the correlation, so assume the worst.
        design_effect = float((np.bincount(codes) ** 2).sum()) / n
    return _wilson(value, n / max(1.0, design_effect), float(special.stdtrit(n_clusters - 1, 0.975)))


def accuracy_table(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group of `scores`: n, clusters, accuracy with its interval, and the mean of `chance`.

    Rows whose `correct` is missing are left out. `interval` says how clusters were treated, in place of a warning.
    """
    rows = []
    for keys, group in scores.dropna(subset="correct").groupby(by, sort=False, observed=True):
        n, clusters = len(group), group["cluster"].nunique()
        clustered = MIN_CLUSTERS <= clusters < n
        kind = "clustered" if clustered else "independent items" if clusters == n else "too few clusters: unclustered"
        interval = accuracy(group["correct"], group["cluster"] if clustered else None)
        rows.append((*keys, n, clusters, *interval, group["chance"].mean(), kind))
    return pd.DataFrame(rows, columns=[*by, "n", "clusters", "accuracy", "low", "high", "chance", "interval"])


def paired_test(first: ArrayLike, second: ArrayLike, clusters: ArrayLike | None = None) -> PairedTest:
    """Test whether two runs over the same items, in the same order, are equally accurate.

    If they are, each cluster's lead is as likely to be either run's. The p-value is exact over all such swaps, so
    it holds for any number of clusters. Without clusters this is the exact McNemar test.
    """
    from scipy.stats import binom  # A second to import, which the command line need not spend.

    ours, theirs = _outcomes(first), _outcomes(second)
    if len(ours) != len(theirs):
        raise ValueError(f"a paired test needs the same items in both runs, not {len(ours)} and {len(theirs)}")
    leads = np.bincount(_cluster_codes(clusters, len(ours)), ours - theirs).astype(int)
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
    p = min(1.0, 2 * float(chances[: max(0, smaller + 1 - least)].sum()))
    return PairedTest(int((ours > theirs).sum()), int((ours < theirs).sum()), p)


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


def _outcomes(correct: ArrayLike) -> NDArray[np.float64]:
    outcomes = pd.Series(correct).astype(float).to_numpy()
    if not np.isin(outcomes, (0, 1)).all():
        raise ValueError("each outcome must be true or false; leave unanswered items out")
    return outcomes


def _cluster_codes(clusters: ArrayLike | None, n: int) -> NDArray[np.intp]:
    if clusters is None:
        return np.arange(n)
    codes, _ = pd.factorize(pd.Series(clusters))
    if len(codes) != n or (codes < 0).any():
        raise ValueError(f"each of the {n} items needs one cluster")
    return codes


def _wilson(value: float, n: float, quantile: float) -> Interval:
    shrink = quantile**2 / n
    centre = (value + shrink / 2) / (1 + shrink)
    half_width = math.sqrt(shrink * value * (1 - value) + shrink**2 / 4) / (1 + shrink)
    return Interval(value, max(0.0, min(value, centre - half_width)), min(1.0, max(value, centre + half_width)))
