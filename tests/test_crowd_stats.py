"""A crowd's accuracy, its lead over a model and its items' difficulty allow for who happened to answer."""

import runpy

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint

from mapreason import evaluation, stats
from mapreason.stats.crowd import people_error

SEEDS = pytest.mark.parametrize("seed", range(4))


@pytest.fixture(scope="module")
def simulation(repository):
    return runpy.run_path(str(repository / "benchmarks/intervals.py"))


def pooled(grid, is_crowd=True):
    """From a table of outcomes with a row for each person and a column for each item."""
    answers = pd.DataFrame(grid).rename_axis("person").melt(var_name="id", value_name="correct", ignore_index=False)
    answers = answers.reset_index().assign(cluster=lambda table: table.id, chance=0.25)
    return evaluation.pool_people(answers, "Crowd", is_crowd)


def drawn(simulation, seed):
    return simulation["draw_crowd"](np.random.default_rng(seed), ([30, 20] + [8] * 8, 40, 2), "unlike", 1)[0]


def score(answers):
    return stats.accuracy_table(answers, ["run"]).iloc[0]


def test_the_interval_covers_where_the_one_over_items_fails(simulation):
    designs = {"few people, many items": ([500] * 8, 500, 1)}
    (cell,) = simulation["crowd"](np.random.default_rng(0), 300, designs, ["unlike"], [0.5])
    assert cell["coverage"] > 0.9 and cell["items_only"] < 0.75 and cell["width"] < 1.6 * cell["needed"]


def test_the_variance_is_the_two_way_one_written_out():
    grid = np.random.default_rng(0).random((6, 9)) < np.linspace(0.1, 0.9, 6)[:, None]
    answers = pooled(grid)
    by_person, by_answer = grid.mean(axis=1).var(ddof=1) / 6, grid.var(ddof=1) / grid.size
    assert people_error(answers, answers.correct) == pytest.approx((by_person - by_answer, 5))


@SEEDS
def test_people_only_widen_the_interval_and_n_counts_items(simulation, seed):
    answers = drawn(simulation, seed)
    crowd, given = score(answers), score(answers.assign(is_crowd=False))
    assert crowd.n == 40 and crowd.accuracy == pytest.approx(answers.groupby("id").correct.mean().mean())
    assert 0 <= crowd.low <= given.low + 1e-12 and given.high - 1e-12 <= crowd.high <= 1
    mirrored = score(answers.assign(correct=~answers.correct).sample(frac=1, random_state=seed))
    assert (mirrored.low, mirrored.high) == pytest.approx((1 - crowd.high, 1 - crowd.low))


@SEEDS
def test_a_lead_turns_round_with_the_runs_and_is_never_surer_than_over_items(simulation, seed):
    answers = drawn(simulation, seed)
    model = answers.drop_duplicates("id")[["id", "cluster"]].assign(correct=np.arange(40) % 3 == 0)
    ours, theirs = stats.compare_runs(answers, model), stats.compare_runs(model, answers)
    given = stats.compare_runs(answers.assign(is_crowd=False), model)
    assert (ours["low"], ours["high"], ours["p"]) == pytest.approx((-theirs["high"], -theirs["low"], theirs["p"]))
    assert ours["low"] <= given["low"] + 1e-12 and given["p"] <= ours["p"] <= 1 and ours["lead"] == given["lead"]


def test_a_lead_that_rests_on_a_few_good_people_is_no_finding():
    answers = pooled(np.random.default_rng(0).random((5, 400)) < np.array([[0.95], [0.95], [0.9], [0.4], [0.35]]))
    model = answers.drop_duplicates("id")[["id", "cluster"]].assign(correct=np.arange(400) % 5 < 3)
    crowd, given = (stats.compare_runs(answers.assign(is_crowd=flag), model) for flag in (True, False))
    assert given["p"] < 0.001 and crowd["p"] > 0.2 and crowd["low"] < 0 < given["low"]


def test_a_crowd_of_under_five_has_no_interval_and_colleagues_have_one_of_their_own():
    grid = np.random.default_rng(0).random((5, 30)) < 0.7
    table = stats.accuracy_table(pooled(grid[:4]), ["run"])
    assert table.low.isna().all() and stats.caveat(table) == "With fewer than five people there is no interval."
    assert np.isnan(stats.compare_runs(pooled(grid[:4]), pooled(grid))["p"])
    assert np.isnan(score(pooled(grid[:, :4])).low)
    assert score(pooled(grid[:4], is_crowd=False)).interval == "independent items"
    assert score(pooled(grid, is_crowd=False)).interval == "people and items"


def test_unknown_outcomes_are_taken_each_way(simulation):
    answers = drawn(simulation, 0)
    unsure = answers.assign(correct=answers.correct.astype("boolean").mask(answers.index % 5 == 0))
    worst, best = (score(unsure.fillna({"correct": way})) for way in (False, True))
    assert (score(unsure).low, score(unsure).high) == pytest.approx((worst.low, best.high))
    items = stats.item_difficulty(unsure)
    assert items.answers.sum() == unsure.correct.count()
    assert (items.high - items.low).mean() > stats.item_difficulty(answers).eval("high - low").mean()


def test_an_item_that_went_to_weak_people_is_not_thereby_hard():
    is_strong = np.arange(12) < 6
    answers = pooled(np.random.default_rng(0).random((12, 40)) < np.where(is_strong, 0.9, 0.35)[:, None])
    # Both items are missed by four of their six.
    extra = pd.DataFrame({"person": range(12), "id": np.where(is_strong, 100, 200), "correct": np.arange(12) % 6 < 2})
    items = stats.item_difficulty(pd.concat([answers, extra]))
    of_strong, of_weak = items.loc[100], items.loc[200]
    assert of_strong.wrong == of_weak.wrong == 4 and items.index[0] == 100
    assert of_weak.difficulty == pytest.approx(items.difficulty.mean(), abs=0.03)
    assert of_strong.low > items.difficulty.mean() > of_weak.low


def test_among_equals_an_items_interval_is_wilsons():
    wrong = np.arange(8)
    turns = [np.roll(np.arange(7)[:, None] >= wrong, shift, axis=0) for shift in range(7)]
    items = stats.item_difficulty(pooled(np.hstack(turns))).sort_index()[:8]
    low, high = proportion_confint(wrong, 7, method="wilson")
    assert list(items.low) == pytest.approx(low, abs=1e-3) and list(items.high) == pytest.approx(high, abs=1e-3)
    assert items.difficulty.is_monotonic_increasing


def test_difficulty_covers_the_truth_and_beats_the_plain_share(simulation):
    (cell,) = simulation["difficulty"](np.random.default_rng(0), 600, {"usual": ([10] * 40, 100, 1)}, ["unlike"])
    assert cell["coverage"] > 0.93 and cell["error"] < 0.85 * cell["error_of_share_wrong"]


@pytest.mark.parametrize("grid", [[[True]], np.ones((3, 6), bool), [[None] * 6]])
def test_difficulty_of_next_to_nothing(grid):
    items = stats.item_difficulty(pooled(grid))
    assert not items.wrong.any() and not (items.difficulty > 0.5).any()
