"""The arithmetic of 95% intervals over few or unequal clusters.

`hits` and `sizes` have a last axis of clusters, and `repeats` says how many clusters each entry stands for. `hits` may
have further axes before it, so that a simulation scores all its draws at once.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

MIN_CLUSTERS = 5
Z = float(special.ndtri(0.975))
Array = NDArray[np.float64]
_SCORES_AT_ONCE = 32
_TINY = 1e-15


def wilson_high(share: Array | float, n: Array | float) -> Array:
    """Wilson's upper limit. The lower one is 1 less this for 1 less the share, here and for every limit below."""
    shrink = Z**2 / n
    high = (share + shrink / 2 + np.sqrt(shrink * share * (1 - share) + shrink**2 / 4)) / (1 + shrink)
    return np.clip(high, share, 1)


class Clusters:
    """Upper limits for the share of hits in clusters of fixed sizes."""

    def __init__(self, sizes: Array, repeats: Array | None = None) -> None:
        self._sizes, self._repeats = sizes, np.ones(len(sizes)) if repeats is None else repeats
        self._n = float(sizes @ self._repeats)
        leverage = sizes / self._n
        self._weights = 1 / (1 - leverage) / self._n**2  # CR2
        # Kish's effective number: what the items are worth if each cluster's are copies of one.
        self._fewest = 1 / float(leverage**2 @ self._repeats)
        # Bell and McCaffrey take items as independent, which flatters a long tail of sizes. Imbens and Kolesár allow
        # a correlation, here the worst. Going below five equal clusters' 4 on that account would only add width.
        freedom = self._freedom(leverage, leverage)
        if freedom > 4:
            freedom = np.clip(self._freedom(leverage, leverage**2), 4, freedom)
        self._discount = (Z / special.stdtrit(freedom, 0.975)) ** 2

    def variance(self, totals: Array) -> Array:
        """Of the mean over all items, from each cluster's total."""
        mean = totals @ self._repeats / self._n
        return (totals - self._sizes * mean[..., None]) ** 2 @ (self._weights * self._repeats)

    def effective_n(self, of_one_item: Array, of_the_mean: Array | float) -> Array:
        """Korn and Graubard's, from two variances. It is at most the number of items, and at least Kish's."""
        measured = np.minimum((of_one_item + _TINY) / (of_the_mean + _TINY / self._n), self._n)
        return np.maximum(measured * self._discount, self._fewest)

    def high(self, hits: Array) -> Array:
        """The limit from the spread between clusters, and at least the one for no hit at all.

        No hit shows nothing of the correlation, so the worst is then assumed.
        """
        measured = self._limit(hits @ self._repeats / self._n, self.variance(hits))
        return np.maximum(measured, wilson_high(0.0, self._fewest))

    def rising_high(self, hits: Array) -> Array:
        """`high`, raised to that of any outcome with some of these hits taken away, so that no hit can lower it."""
        total, high = (hits @ self._repeats)[..., None], self.high(hits)
        for first in range(1, int(total.max()), _SCORES_AT_ONCE):
            share = np.maximum(total - first - np.arange(_SCORES_AT_ONCE), 0) / self._n
            if (self._limit(share[..., 0], np.inf) <= high).all():
                break
            variance = self._most_variance(hits[..., None, :], share[..., None], total - share * self._n)
            high = np.maximum(high, self._limit(share, variance).max(axis=-1))
        return high

    def _freedom(self, leverage: Array, variances: Array) -> float:
        """Satterthwaite's degrees of freedom for CR2, if the clusters' totals have these `variances`."""
        # The residuals' covariance is a diagonal plus a part of rank two, so no large matrix is needed.
        diagonal, sides = variances / (1 - leverage), np.stack([leverage, variances]) / np.sqrt(1 - leverage)
        left = np.array([[variances @ self._repeats, -1], [-1, 0]]) @ (sides * self._repeats)
        core = left @ sides.T
        squares = diagonal**2 @ self._repeats + 2 * np.trace(left * diagonal @ sides.T) + np.trace(core @ core)
        return float((diagonal @ self._repeats + np.trace(core)) ** 2 / squares)

    def _limit(self, share: Array, variance: Array | float) -> Array:
        n = self.effective_n(share * (1 - share), variance)
        # Wilson's limit is too tight where there is one miss, in effect, so Poisson's one-sided limit takes over.
        poisson = np.where((1 - share) * n <= 1 + 1e-9, 1 + (1 - share) * math.log(0.95), 0)
        return np.maximum(wilson_high(share, n), poisson)

    def _most_variance(self, hits: Array, share: Array, taken: Array) -> Array:
        """A bound, which rises with `hits`, on the variance that is left by taking hits away to leave `share`.

        The exact maximum is a knapsack problem. With each cluster's parabola replaced by its chord, it is solved by
        taking from the clusters in order of the variance gained for each hit.
        """
        excess, spare = hits - self._sizes * share, np.minimum(hits, taken[..., None])
        gain = self._weights * (spare - 2 * excess)
        order = np.argsort(-gain, axis=-1)
        gain, spare = (np.take_along_axis(each, order, -1) for each in (gain, spare * self._repeats))
        took = np.clip(taken[..., None] - (spare.cumsum(axis=-1) - spare), 0, spare)
        return excess**2 @ (self._weights * self._repeats) + (gain * took).sum(axis=-1)


def lead_high(won: Array, lost: Array, sizes: Array) -> Array:
    """The upper limit of the share won less the share lost, from Wilson's limits of each (Zou and Donner's MOVER)."""
    items = sizes.sum()
    wins, losses, n = won.sum(axis=-1) / items, lost.sum(axis=-1) / items, items
    if len(sizes) < items:
        clusters = Clusters(sizes)
        n = clusters.effective_n(wins + losses - (wins - losses) ** 2, clusters.variance(won - lost))
    most, least = wilson_high(wins, n), 1 - wilson_high(1 - losses, n)
    # No item is both won and lost, so the two shares are correlated.
    tie = np.minimum(np.sqrt(most * least / np.maximum((1 - most) * (1 - least), _TINY)), 1)
    up, down = most - wins, np.maximum(losses - least, 0)
    high = wins - losses + np.sqrt(up**2 + down**2 + 2 * tie * up * down)
    # Few differences show little of their correlation: a kind of cluster that is all won may not have come up.
    unseen = wilson_high(0.0, len(sizes))
    return np.clip(high, unseen - (1 - unseen) * losses, 1)


def contrast_errors(
    design: Array, residuals: Array, inverse: Array, contrasts: Array, clusters: NDArray[np.intp]
) -> tuple[Array, Array]:
    """The CR2 standard error of each row of `contrasts`, and its degrees of freedom (Bell and McCaffrey).

    `design` and `residuals` are weighted so that the model takes the residuals to have equal variance. `inverse` is
    that of `design`'s cross-product, plus any prior's precision. No matrix is as large as a cluster is.
    """

    def totals(values: Array) -> Array:
        return np.column_stack([np.bincount(clusters, column) for column in values.T])

    scales, axes = np.linalg.eigh(inverse)
    root = axes * np.sqrt(np.maximum(scales, 0))
    white = design @ root
    leverage = np.stack([totals(white * column[:, None]) for column in white.T], axis=1)
    shares, axes = np.linalg.eigh(leverage)
    # A cluster that alone fixes some coefficient leaves no residual in that direction.
    inflation = np.where(shares < 1 - 1e-9, np.maximum(1 - shares, 1e-9) ** -0.5, 0)
    adjusted = (axes * inflation[:, None, :]) @ axes.mT @ (contrasts @ root).T
    errors = np.sqrt((np.einsum("gp,gpc->gc", totals(white * residuals[:, None]), adjusted) ** 2).sum(axis=0))
    moved = leverage @ adjusted
    own, shared = (adjusted * moved).sum(axis=1), (moved**2).sum(axis=1)
    squares = (own**2 - 2 * own * shared).sum(axis=0) + (np.einsum("gpc,gqc->pqc", moved, moved) ** 2).sum(axis=(0, 1))
    return errors, np.maximum((own - shared).sum(axis=0) ** 2 / np.maximum(squares, np.finfo(float).tiny), 1)


def t_interval(estimates: Array, errors: Array, freedom: Array) -> tuple[Array, Array, Array]:
    """The low and high ends, and the two-sided p-value."""
    reach = special.stdtrit(freedom, 0.975) * errors
    p = 2 * special.stdtr(freedom, -np.abs(estimates) / np.maximum(errors, 1e-12))
    return estimates - reach, estimates + reach, p
