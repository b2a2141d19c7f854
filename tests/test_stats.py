import math
import runpy
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.stats import t
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from mapreason import stats
from mapreason.stats.limits import Clusters, lead_high

outcomes = st.lists(st.booleans(), min_size=5, max_size=200)
FIVE_TIES = [(True, True, cluster) for cluster in range(5)]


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


@pytest.mark.slow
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


@pytest.mark.parametrize("clusters", [[0] * 20, [0, 1] * 10, [0, 1, 2, 3] * 5, [0, 1, 2, 3]])
def test_under_five_clusters_there_is_a_score_and_no_interval_or_p(clusters):
    correct = np.arange(len(clusters)) % 4 > 0
    no_interval = pytest.approx((0.75, math.nan, math.nan), nan_ok=True)
    assert stats.accuracy(correct, clusters, "wald") == no_interval
    assert stats.accuracy(correct, clusters) == no_interval
    assert stats.paired_difference(correct, correct & False, clusters) == no_interval
    assert math.isnan(stats.paired_test(correct, correct & False, clusters).p)
    mean = stats.coefficients(sm.OLS(correct.astype(float), np.ones(len(correct))).fit(), clusters).iloc[0]
    assert (mean.estimate, mean.low, mean.high) == no_interval and math.isnan(mean.p)
    assert stats.span(mean.low, mean.high) == "no interval"


def test_five_independent_items_are_the_fewest_with_an_interval():
    assert math.isnan(stats.accuracy([True] * 4).low)
    assert stats.span(*stats.accuracy([True] * 5)[1:]) == "56.6% to 100.0%"


def test_failures_on_the_hard_items_do_not_make_a_perfect_run():
    zoom, direct = [True] * 27 + [None] * 33, [True] * 15 + [False] * 12 + [True] * 19 + [False] * 14
    assert stats.accuracy(zoom) == pytest.approx((1, proportion_confint(27, 60, method="wilson")[0], 1))
    row = stats.comparison(zoom, direct)
    assert (row["n"], row["unknown"], row["only_first"], row["p"]) == (27, 33, 12, 1) and row["low"] < 0


def ways(outcomes):
    """Every way that the unknown outcomes could turn out."""
    return product(*([False, True] if each is None else [each] for each in outcomes))


def blanked(outcomes, places):
    return [None if place in places else each for place, each in enumerate(outcomes)]


paired_rows = st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 11)), min_size=12, max_size=30)
few_places = st.sets(st.integers(0, 11), max_size=2)


@given(paired_rows, few_places)
@settings(max_examples=25)
def test_the_interval_holds_that_of_every_way_that_unknown_outcomes_could_turn_out(rows, places):
    correct, _, clusters = zip(*rows, strict=True)
    assume(len(set(clusters)) >= 5)
    _, low, high = stats.accuracy(blanked(correct, places), clusters)
    possible = [stats.accuracy(way, clusters) for way in ways(blanked(correct, places))]
    assert (low, high) == pytest.approx((min(x.low for x in possible), max(x.high for x in possible)))


@given(paired_rows, few_places, few_places)
@settings(max_examples=25)
def test_unknown_outcomes_can_undo_no_paired_result(rows, ours, theirs):
    first, second, clusters = zip(*rows, strict=True)
    assume(len(set(clusters)) >= 5)
    first, second = blanked(first, ours), blanked(second, theirs)
    row = stats.comparison(first, second, clusters)
    possible = pd.DataFrame(stats.comparison(a, b, clusters) for a, b in product(ways(first), ways(second)))
    assert row["p"] >= possible.p.max() - 1e-9
    assert row["p"] == 1 or np.isclose(row["p"], possible.p.max())
    assert row["low"] <= possible.lead.min() and possible.lead.max() <= row["high"]
    assert row["low"] <= possible.low.min() + 1e-9 and possible.high.max() <= row["high"] + 1e-9


def test_a_failed_sample_widens_the_interval_by_its_share_of_an_item():
    scores = repeated_scores([[True, None]] * 10 + [[None, None]] * 10)
    row = stats.accuracy_table(scores, ["run"]).iloc[0]
    assert (row.n, row.unknown, row.accuracy, row.high) == (10, 20, 1, 1)
    assert row.low == pytest.approx(proportion_confint(5, 20, method="wilson")[0])
    assert stats.compare_runs(scores, repeated_scores([[False]] * 20))["p"] == pytest.approx(2 / 2**10)


def test_no_items_give_nan_and_bad_input_is_refused():
    assert all(math.isnan(each) for each in stats.accuracy([]))
    for arguments in [([0.5],), ([1, 0], ["a"]), ([1, 0], ["a", None]), ([1], None, "exact")]:
        with pytest.raises(ValueError):
            stats.accuracy(*arguments)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=5, max_size=80))
def test_without_clusters_the_paired_test_is_exact_mcnemar(pairs):
    only_first, only_second, p = stats.paired_test(*zip(*pairs, strict=True))
    assert (only_first, only_second) == (pairs.count((True, False)), pairs.count((False, True)))
    assert p == pytest.approx(mcnemar([[0, only_first], [only_second, 0]], exact=True).pvalue)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 6)), max_size=30))
def test_with_clusters_it_counts_every_swap_of_whole_clusters(rows):
    first, second, clusters = zip(*rows, *FIVE_TIES, strict=True)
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


TEN_MAPS = [120, 60, 20, 10, 10, 5, 5, 5, 3, 2]
# The size of each cluster, and how many of its items are right.
tallies = st.lists(
    st.sampled_from([1, 2, 3, 4, 10, 60, 120]).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size))),
    min_size=5,
    max_size=12,
)


def spelt_out(tally):
    correct = np.concatenate([np.arange(size) < hits for size, hits in tally])
    return correct, np.repeat(range(len(tally)), [size for size, _ in tally])


@pytest.fixture(scope="module")
def simulation(repository):
    return runpy.run_path(str(repository / "benchmarks/intervals.py"))


def test_intervals_cover_for_few_and_unequal_clusters_without_spanning_everything(simulation):
    random, patterns = np.random.default_rng(0), {"five": [20] * 5, "ten": TEN_MAPS}
    cells = pd.DataFrame(simulation["accuracy"](random, 400, patterns, (0.02, 0.2, 0.5), (0.2, 0.5)))
    assert cells.coverage.min() >= 0.93 > cells.unclustered.max()
    assert (cells.width / cells.needed)[cells.truth == 0.5].max() < 1.5
    pairs = pd.DataFrame(simulation["paired"](random, 400, patterns, [(0.01, 0.01), (0.3, 0.1)], (0.2, 0.5)))
    assert pairs.coverage.min() >= 0.93
    assert (pairs.width / pairs.needed)[pairs.won == 0.3].max() < 1.7


def test_a_long_tail_of_sizes_is_covered(simulation):
    patterns = {"tail": simulation["SIZES"]["120, from 60 to 2"]}
    (cell,) = simulation["accuracy"](np.random.default_rng(0), 400, patterns, [0.1], [0.2])
    assert cell["coverage"] >= 0.93 and cell["width"] < 1.4 * cell["needed"]


@pytest.mark.slow
@given(tallies)
def test_the_simulation_scores_what_users_get(tally):
    (sizes, hits), (correct, clusters) = np.array(tally, float).T, spelt_out(tally)
    if sizes.max() > 1:
        high = Clusters(sizes).rising_high(np.stack([sizes - hits, hits]))
        assert stats.accuracy(correct, clusters)[1:] == pytest.approx((1 - high[0], high[1]))
    assert stats.paired_difference(correct, ~correct, clusters).high == pytest.approx(
        lead_high(hits[None], (sizes - hits)[None], sizes)[0]
    )


@pytest.mark.slow
@given(tallies, st.randoms(use_true_random=False))
def test_turning_a_wrong_answer_right_never_lowers_either_limit(tally, random):
    correct, clusters = spelt_out(tally)
    before, wrong = stats.accuracy(correct, clusters), list(np.flatnonzero(~correct))
    for item in random.sample(wrong, min(4, len(wrong))):
        correct[item] = True
        after = stats.accuracy(correct, clusters)
        assert after.low >= before.low - 1e-9 and after.high >= before.high - 1e-9
        before = after


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[3] * 8, [4] * 6, [12, 5, 3, 2, 1, 1], TEN_MAPS])
@pytest.mark.parametrize("order", ["in turn", "spread", "small first"])
def test_limits_rise_from_none_right_to_all_right_with_no_jump_at_the_ends(sizes, order):
    clusters = np.repeat(range(len(sizes)), sizes)
    places = {"in turn": clusters, "small first": -clusters, "spread": np.concatenate([*map(np.arange, sizes)])}
    turn = places[order].argsort(kind="stable").argsort()
    steps = np.diff([stats.accuracy(turn < right, clusters)[1:] for right in range(len(turn) + 1)], axis=0)
    assert steps.min() >= -1e-9 and steps[[0, -1]].max() < 0.1


@pytest.mark.slow
@given(tallies)
def test_right_and_wrong_mirror_each_other(tally):
    correct, clusters = spelt_out(tally)
    value, low, high = stats.accuracy(correct, clusters)
    assert 0 <= low <= value <= high <= 1
    assert stats.accuracy(~correct, clusters) == pytest.approx((1 - value, 1 - high, 1 - low))


def test_with_many_equal_clusters_it_is_wilson_at_korn_and_graubards_n():
    hits = np.tile([1, 2, 4, 5, 7], 20)
    share, variance = hits.mean() / 8, (hits / 8).var(ddof=1) / 100
    n = share * (1 - share) / variance * (1.959964 / t.ppf(0.975, 99)) ** 2
    expected = proportion_confint(share * n, n, method="wilson")
    assert stats.accuracy(*spelt_out([(8, each) for each in hits]))[1:] == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 9)), min_size=1, max_size=60))
def test_a_difference_lies_in_its_interval_and_turns_round_with_the_runs(rows):
    first, second, clusters = zip(*rows, *FIVE_TIES, strict=True)
    row, turned = stats.comparison(first, second, clusters), stats.comparison(second, first, clusters)
    assert row["lead"] == pytest.approx(np.mean(first) - np.mean(second))
    assert -1 <= row["low"] <= row["lead"] <= row["high"] <= 1 and row["low"] < row["high"]
    assert (turned["low"], turned["high"]) == pytest.approx((-row["high"], -row["low"]))
    plain = stats.paired_difference(first, second)
    assert row["low"] <= plain.low + 1e-9 and plain.high - 1e-9 <= row["high"]
    assert (row["only_first"], row["only_second"], row["p"]) == stats.paired_test(first, second, clusters)


def test_runs_that_never_or_always_differ_get_wilsons_limits():
    same, unseen = [True, False] * 20, stats.accuracy([False] * 40).high
    assert stats.paired_difference(same, same) == pytest.approx((0, -unseen, unseen))
    assert stats.paired_difference(same * 3, same * 3, [*range(40)] * 3) == pytest.approx((0, -unseen, unseen))
    assert stats.paired_difference([True] * 40, [False] * 40) == pytest.approx((1, 1 - 2 * unseen, 1))


def test_a_large_paired_difference_has_the_usual_standard_error():
    first, second = np.repeat([1, 0, 1, 0], [700, 250, 500, 550]), np.repeat([0, 1, 1, 0], [700, 250, 500, 550])
    reach = 1.96 * (first - second).std() / math.sqrt(2000)
    assert stats.paired_difference(first, second) == pytest.approx((0.225, 0.225 - reach, 0.225 + reach), abs=6e-4)


def test_a_paired_difference_of_nothing_or_of_unlike_runs():
    assert all(map(math.isnan, stats.paired_difference([], []))) and stats.comparison([], [], [])["n"] == 0
    with pytest.raises(ValueError, match="not 2 and 1"):
        stats.paired_difference([1, 0], [1])


def test_coefficients_match_cr2_written_out_in_full():
    random, clusters = np.random.default_rng(0), np.repeat(range(6), [30, 12, 6, 4, 2, 1])
    x = sm.add_constant(random.normal(size=55) + clusters)
    fit = sm.OLS(random.normal(size=55) + 3 * np.array([1, -1, 1, -1, 0, 2])[clusters], x).fit()
    rest, columns = np.eye(55) - x @ np.linalg.pinv(x), []
    for rows in (clusters == each for each in range(6)):
        scales, axes = np.linalg.eigh(rest[rows][:, rows])
        columns.append(rest[:, rows] @ (axes / np.sqrt(scales)) @ axes.T @ np.linalg.pinv(x)[1, rows])
    error, gram = np.linalg.norm(np.array(columns) @ fit.resid), np.inner(columns, columns)
    reach = t.ppf(0.975, np.trace(gram) ** 2 / (gram**2).sum()) * error
    assert error > fit.bse[1]
    assert stats.coefficients(fit, clusters).high.iloc[1] == pytest.approx(fit.params[1] + reach)


def test_a_logistic_fit_learns_nothing_from_copies_of_its_rows():
    random = np.random.default_rng(0)
    x = sm.add_constant(random.normal(size=400))
    y = (random.logistic(size=400) < x[:, 1]).astype(float)
    once = sm.GLM(y, x, sm.families.Binomial()).fit(cov_type="HC0")
    copied = sm.GLM(np.tile(y, 5), np.tile(x, (5, 1)), sm.families.Binomial()).fit()
    table = stats.coefficients(copied, np.tile(range(400), 5))
    assert table[["low", "high"]].to_numpy() == pytest.approx(once.conf_int(), abs=0.006)


def repeated_scores(outcomes):
    """A row for each sample of each item, from a list of each item's outcomes."""
    rows = [(str(item), sample, right) for item, own in enumerate(outcomes) for sample, right in enumerate(own)]
    table = pd.DataFrame(rows, columns=["id", "sample", "correct"])
    return table.assign(run="r", cluster=table["id"], chance=0.5)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=5, max_size=30), st.integers(2, 5))
@settings(max_examples=15)
def test_copies_of_a_reply_are_no_more_evidence_than_the_reply(pairs, copies):
    once, often = ([repeated_scores([[pair[side]] * k for pair in pairs]) for side in (0, 1)] for k in (1, copies))
    pd.testing.assert_frame_equal(stats.accuracy_table(often[0], ["run"]), stats.accuracy_table(once[0], ["run"]))
    plain = stats.comparison(once[0].correct, once[1].correct, once[0].cluster)
    assert stats.compare_runs(*often) == pytest.approx(plain) and stats.compare_runs(
        often[0], once[1]
    ) == pytest.approx(plain)


@pytest.mark.slow
def test_with_repeats_intervals_cover_and_equal_runs_seldom_differ():
    rng, covered, alarms = np.random.default_rng(0), 0, 0
    for _ in range(150):
        ease = rng.beta(1.2, 0.8, (30, 1))
        first, second = (repeated_scores(rng.random((30, samples)) < ease) for samples in (5, 3))
        row = stats.accuracy_table(first, ["run"]).iloc[0]
        covered, alarms = (
            covered + (row.low <= 0.6 <= row.high),
            alarms + (stats.compare_runs(first, second)["p"] < 0.05),
        )
    assert covered >= 140 and alarms <= 12
