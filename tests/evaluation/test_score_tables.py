"""Leaderboards and panels, when clusters are few or requests have failed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapreason import evaluation, mapqa, stats

STATEMENT = "too few clusters: the interval speaks of these maps only"
FIXED = "dataset source run model prompt scoring n clusters accuracy low high chance unparsed truncated errors"


def run(name, items=100, failed=(), maps=20):
    ids = np.arange(items)
    answered = ~np.isin(ids, list(failed))
    about = dict.fromkeys(["source", "model", "prompt", "scoring", "pred"], "x") | {"dataset": "toy", "run": name}
    return pd.DataFrame(about | {"id": ids, "cluster": ids % maps, "chance": 0.3}).assign(
        status=np.where(answered, "complete", "error"), correct=pd.Series(ids % 3 > 0, dtype="boolean").where(answered)
    )


def panels(*runs, min_items=1):
    matched = evaluation.on_shared_items(pd.concat(runs), min_items)
    return {title: "".join(rows.run.unique()) for title, rows in matched.groupby("panel", sort=False)}


@pytest.mark.parametrize(("items", "maps"), [(30, 1), (30, 4), (1, 1), (4, 4)])
def test_every_table_makes_the_same_statement_under_five_maps(items, maps):
    scores = run("a", items, maps=maps)
    board, table = evaluation.leaderboard(scores), stats.accuracy_table(scores, ["run"])
    pair = stats.comparison(scores.correct, ~scores.correct, scores.cluster)
    assert {board.note[0], table.interval[0], pair["interval"]} == {STATEMENT}
    assert stats.caveat(board) == stats.caveat(table) == f"{STATEMENT.capitalize()}."


def test_the_leaderboard_gains_a_column_only_when_a_row_needs_it():
    plain, dead = run("a", maps=5), run("dead", failed=range(100))
    for scores in (plain, plain[:0], plain.assign(extracted=False), pd.concat([plain, dead])):
        assert " ".join(board := evaluation.leaderboard(scores)) == FIXED and stats.caveat(board) == ""
    board = evaluation.leaderboard(pd.concat([plain.assign(extracted=plain.id < 3), run("b", maps=2), dead]))
    assert " ".join(board) == f"{FIXED} extracted note"
    assert board[["extracted", "note"]].to_numpy().tolist() == [[3, ""], [0, STATEMENT], [0, ""]]
    assert list(mapqa.leaderboard(run("b", maps=2).assign(ungraded=False)).note) == [STATEMENT]


@pytest.mark.parametrize(("maps", "interval"), [(3, STATEMENT), (10, "clustered")])
def test_a_calibrated_score_says_so_if_its_judge_was_measured_on_few_maps(maps, interval):
    rated = run("rated", maps=maps * 2).query("cluster < @maps")
    fit = mapqa.calibrate(rated.correct, rated.correct, rated.cluster)
    assert list(mapqa.accuracy_table(run("a"), ["run"], {"": fit}).interval) == [interval]


@pytest.mark.parametrize("items", [3, 6, 100])
def test_runs_that_each_lost_a_request_meet_on_the_rest(items):
    assert panels(run("a", items, [0]), run("b", items, [1])) == {f"toy, the same {items - 2} items": "ab"}


def test_a_run_that_mostly_failed_costs_the_others_nothing():
    runs = run("a", failed=[98]), run("b", failed=[99]), run("c", failed=range(12, 100)), run("d", failed=range(100))
    assert panels(*runs) == {"toy, the same 98 items": "ab", "toy, the same 12 items": "abc"}
    assert panels(*runs, min_items=20) == {"toy, the same 98 items": "ab"}


def test_runs_that_often_failed_still_meet_in_a_second_panel():
    found = panels(run("a"), run("b", failed=range(30)), run("c", failed=range(80, 100)))
    assert found["toy, 100 items"] == "a" and found["toy, the same 50 items"] == "abc"


def test_a_lower_limit_is_no_failure():
    assert panels(run("a"), run("b", 99)) == {"toy, 100 items": "a", "toy, the same 99 items": "ab"}
    found = panels(run("a", failed=[0]), run("b", 20, [1]))
    assert found == {"toy, 99 items": "a", "toy, the same 18 items": "ab"}


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([8, 30]), st.sets(st.integers(0, 29))), min_size=1, max_size=4))
def test_a_panels_runs_have_the_same_items_and_every_run_is_shown_with_half_its_answers(runs):
    scores = pd.concat(run(str(number), *each) for number, each in enumerate(runs))
    matched = evaluation.on_shared_items(scores)
    for title, rows in matched.groupby("panel"):
        assert len(rows) == rows.run.nunique() * rows.id.nunique() and f" {rows.id.nunique()} items" in title
    assert matched.correct.notna().all()
    for name, answered in scores.dropna().groupby("run").size().items():
        assert matched[matched.run == name].groupby("panel").size().max() >= answered / 2
