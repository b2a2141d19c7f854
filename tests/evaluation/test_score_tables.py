"""Leaderboards and panels, when clusters are few or requests have failed."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from mapreason import evaluation, plots, stats

STATEMENT = "no interval: fewer than five clusters"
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
    assert stats.caveat(board) == stats.caveat(table) == "With fewer than five clusters there is no interval."
    assert board[["low", "high"]].isna().all(axis=None) and board.accuracy.notna().all()


def test_the_leaderboard_gains_a_column_only_when_a_row_needs_it():
    plain, dead = run("a", maps=5), run("dead", failed=range(100))
    for scores in (plain, plain[:0], plain.assign(extracted=False), pd.concat([plain, dead])):
        assert " ".join(board := evaluation.leaderboard(scores)) == FIXED and stats.caveat(board) == ""
    board = evaluation.leaderboard(pd.concat([plain.assign(extracted=plain.id < 3), run("b", maps=2), dead]))
    assert " ".join(board) == f"{FIXED} extracted note"
    assert board[["extracted", "note"]].to_numpy().tolist() == [[3, ""], [0, ""], [0, STATEMENT]]
    board = evaluation.leaderboard(pd.concat([plain, run("c", failed=range(7)).assign(status="complete")]))
    assert " ".join(board) == f"{FIXED} undecided" and not board.errors.any()
    assert board.set_index("run").undecided.to_dict() == {"a": 0, "c": 7}


def test_the_leaderboard_and_its_figure_go_by_the_lower_limit():
    runs = run("tiny", 4), run("zoom", 60, range(27, 60)), run("dead", failed=range(100)), run("steady", 213)
    scores = pd.concat(runs, ignore_index=True)
    scores.loc[scores.run.isin(["tiny", "zoom"]) & scores.correct.notna(), "correct"] = True
    board = evaluation.leaderboard(scores)
    assert list(board.run) == ["steady", "zoom", "dead", "tiny"] and list(board.n) == [213, 27, 0, 4]
    assert board.accuracy[1] == board.high[1] == 1 and board.low[1] < 27 / 60
    assert (board.low[2], board.high[2]) == (0, 1)
    table = stats.accuracy_table(scores.assign(panel="all"), ["panel", "run"])
    figure = plots.accuracies(table, "run", plots.colours(scores))
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(board.run[::-1])
    plt.close(figure)


def test_failed_requests_stay_in_their_panel_and_cost_other_runs_nothing():
    runs = run("a"), run("b", failed=range(12, 100)), run("c", failed=range(100))
    assert panels(*runs) == {"toy, the same 100 items": "abc"}
    table = stats.accuracy_table(evaluation.on_shared_items(pd.concat(runs)), ["run"])
    assert table[["n", "unknown"]].to_numpy().tolist() == [[100, 0], [12, 88], [0, 100]]


def test_a_run_that_was_asked_fewer_items_meets_the_others_on_those():
    runs = run("a"), run("b", 20, failed=[1])
    assert panels(*runs) == {"toy, 100 items": "a", "toy, the same 20 items": "ab"}
    assert panels(*runs, min_items=21) == {"toy, 100 items": "a"}
    shifted = run("c", 20).assign(id=range(100, 120))
    assert panels(run("b", 20), shifted) == {"toy, 20 items": "b", "toy, 20 items (those of c)": "c"}
