import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from mapreason import stats

outcomes = st.lists(st.booleans(), min_size=1, max_size=200)


@given(outcomes)
def test_wilson_matches_statsmodels(correct):
    value, *interval = stats.accuracy(correct)
    assert value == pytest.approx(np.mean(correct))
    assert interval == pytest.approx(proportion_confint(sum(correct), len(correct), method="wilson"), abs=1e-12)


@pytest.mark.parametrize(("right", "n", "points"), [(652, 1000, 2.95), (4390, 10_000, 0.97), (190, 200, 3.02)])
def test_wald_gives_the_papers_half_widths(right, n, points):
    value, low, high = stats.accuracy([True] * right + [False] * (n - right), method="wald")
    assert (100 * (high - value), 100 * (value - low)) == pytest.approx((points, points), abs=0.005)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=5, max_size=30))
def test_clusters_never_narrow_the_interval(groups):
    correct = [each for group in groups for each in group]
    clustered = stats.accuracy(correct, [number for number, group in enumerate(groups) for _ in group])
    plain = stats.accuracy(correct)
    assert 0 <= clustered.low <= plain.low + 1e-12
    assert plain.high - 1e-12 <= clustered.high <= 1


@pytest.mark.parametrize("correct", [[True, False, False] * 40, [True] * 120])
def test_copies_of_an_item_add_nothing(correct):
    copied = stats.accuracy(np.repeat(correct, 10), np.repeat(range(120), 10))
    assert copied == pytest.approx(stats.accuracy(correct), abs=0.003)


def test_the_clustered_interval_covers_where_the_plain_one_fails():
    random = np.random.default_rng(0)
    clusters, covered = np.repeat(range(30), 8), {"clustered": 0, "plain": 0}
    for _ in range(400):
        correct = random.random(240) < random.beta(0.8, 1.2, 30)[clusters]
        for name, given_clusters in {"clustered": clusters, "plain": None}.items():
            _, low, high = stats.accuracy(correct, given_clusters)
            covered[name] += (low <= 0.4 <= high) / 400
    assert covered["plain"] < 0.8
    assert 0.92 < covered["clustered"] < 0.985


def test_too_few_clusters_fall_back_and_say_so():
    correct, clusters = [True, False] * 10, ["a"] * 10 + ["b"] * 10
    with pytest.warns(UserWarning, match="only 2 cluster"):
        assert stats.accuracy(correct, clusters) == stats.accuracy(correct)
    table = stats.accuracy_table(
        pd.DataFrame({"run": "r", "correct": correct, "cluster": clusters, "chance": 0.5}), ["run"]
    )
    assert "too few clusters" in table.interval[0]


def test_no_items_give_nan_and_bad_input_is_refused():
    assert all(math.isnan(each) for each in stats.accuracy([]))
    for arguments in [([1, None],), ([0.5],), ([1, 0], ["a"]), ([1, 0], ["a", None]), ([1], None, "exact")]:
        with pytest.raises(ValueError):
            stats.accuracy(*arguments)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=80))
def test_without_clusters_the_paired_test_is_exact_mcnemar(pairs):
    only_first, only_second, p = stats.paired_test(*zip(*pairs, strict=True))
    assert (only_first, only_second) == (pairs.count((True, False)), pairs.count((False, True)))
    assert p == pytest.approx(mcnemar([[0, only_first], [only_second, 0]], exact=True).pvalue)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 6)), min_size=1, max_size=30))
def test_with_clusters_it_counts_every_swap_of_whole_clusters(rows):
    first, second, clusters = zip(*rows, strict=True)
    leads = np.bincount(clusters, np.subtract(first, second, dtype=int))
    swaps = [abs(np.dot(signs, leads)) >= abs(leads.sum()) for signs in product((-1, 1), repeat=len(leads))]
    assert stats.paired_test(first, second, clusters).p == pytest.approx(np.mean(swaps))


@given(st.lists(st.sampled_from([1, 1.5, 2, 2, 2, 3, 6, math.nan]), max_size=60), st.integers(1, 6), st.integers(1, 8))
def test_bins_keep_ties_together_in_order_and_are_not_too_small(values, count, min_size):
    values = pd.Series(values, dtype=float)
    bins = stats.quantile_bins(values, count, min_size)
    assert list(bins.isna()) == list(values.isna())
    assert (bins.groupby(values).nunique() == 1).all()
    assert bins[values.dropna().sort_values().index].is_monotonic_increasing
    assert sorted(bins.dropna().unique()) == list(range(1, bins.nunique() + 1))
    assert bins.nunique() <= count
    assert bins.nunique() < 2 or bins.value_counts().min() >= min_size


def test_untied_values_give_equal_bins_and_rounding_error_makes_no_cut():
    assert list(stats.quantile_bins(range(100), 5).value_counts()) == [20] * 5
    assert list(stats.quantile_bins([2.0, 2.0 + 1e-14, 2.0, 2.0 + 1e-14], 2)) == [1] * 4


def test_a_paired_test_stays_exact_where_most_chances_round_to_zero():
    from scipy.stats import binomtest

    first = [True] * 2100 + [False] * 1900
    second = [not each for each in first]
    expected = pytest.approx(binomtest(1900, 4000).pvalue)
    assert stats.paired_test(first, second).p == expected
    assert stats.paired_test(first * 3, second * 3, [*range(4000)] * 3).p == expected
