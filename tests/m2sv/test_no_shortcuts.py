"""The subset on which both untrained rules are at chance."""

import itertools

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from mapreason import evaluation, m2sv

RULES = ["Colour histogram", "Road shape"]
ITEM = st.integers(2, 5).flatmap(
    lambda k: st.tuples(st.just(k), st.sampled_from("ABCDE"[:k]), st.booleans(), st.booleans())
)


def scores_of(items):
    """Each item is its number of options, its answer, and whether each rule is right. The oracle always is."""
    rows = [
        {"run": run, "id": str(number), "cluster": str(number), "n_options": options, "chance": 1 / options}
        | {"answer": answer, "correct": correct, "scoring": "baseline" if run in RULES else "generate"}
        for number, (options, answer, *right) in enumerate(items)
        for run, correct in zip([*RULES, "Oracle"], [*right, True], strict=True)
    ]
    about = {"dataset": "mine", "source": "rendered", "model": "m", "prompt": "none", "status": "complete", "pred": "A"}
    return m2sv.combine([pd.DataFrame(rows).assign(**about)])


def chosen(scores):
    return sorted({int(name) for name in m2sv.without_shortcuts(scores)["id"]})


def is_at_chance(items):
    rules = [sum(item[rule] - 1 / item[0] for item in items) for rule in (2, 3)]
    letters = [sum((item[1] == x) - (x in "ABCDE"[: item[0]]) / item[0] for item in items) for x in "ABCDE"]
    return max(map(abs, rules)) < 0.4999 and max(map(abs, letters)) < 1.0001


@settings(max_examples=25)
@given(st.lists(ITEM, min_size=1, max_size=9))
def test_no_larger_subset_is_at_chance(items):
    kept = chosen(scores_of(items))
    assert is_at_chance([items[number] for number in kept])
    larger = (itertools.combinations(items, size) for size in range(len(kept) + 1, len(items) + 1))
    assert not any(map(is_at_chance, itertools.chain(*larger)))


@settings(max_examples=15)
@given(st.lists(ITEM, min_size=20, max_size=80))
def test_neither_the_order_nor_another_run_has_a_say(items):
    scores = scores_of(items)
    kept = chosen(scores)
    assert is_at_chance([items[number] for number in kept])
    assert kept == chosen(scores[scores.run != "Oracle"].sample(frac=1, random_state=0))


def test_the_rules_fall_to_chance_and_not_below_and_the_size_is_told():
    right = [(True, True)] * 30 + [(False, False)] * 5 + [(True, False)] * 8 + [(False, True)] * 3
    scores = scores_of([(2, letter, *pair) for pair in right for letter in "AB"])
    board = evaluation.leaderboard(m2sv.without_shortcuts(scores)).set_index("run")
    assert board.accuracy.to_dict() == {"Oracle": 1, "Colour histogram": 0.5, "Road shape": 0.5}
    assert set(zip(board.dataset, board.n, board.note, strict=True)) == {
        ("mine (no shortcuts)", 32, "subset: 32 of 92 items")
    }
    assert m2sv.without_shortcuts(scores[scores.run != "Road shape"]).empty
