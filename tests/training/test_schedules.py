"""The order in which a run meets its examples."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapreason import InputError, training
from mapreason.training.job import refuse_unschedulable, schedule

PREFERENCES = ["easy_first", "easy", "middle", "hard"]
ROWS = [{"id": str(x), "difficulty": x // 20 / 2, "answer": "AB"[x % 5 < 2]} for x in range(60)]


def met(column, seed=0, **settings):
    return [ROWS[number][column] for number in schedule(ROWS, training.Sft(**settings), seed)]


@given(st.integers(1, 60), st.integers(1, 40), st.sampled_from(PREFERENCES), st.booleans(), st.integers(0, 9))
def test_a_schedule_spends_the_budget_of_uniform_sampling_and_follows_its_seed(rows, steps, prefer, balance, seed):
    shared = {"max_steps": steps, "batch_size": 8, "curriculum": {"prefer": prefer}, "balance": balance}
    for settings, each in ((training.Sft(**shared), 8), (training.Rl(**shared, generations=4), 2)):
        order = schedule(ROWS[:rows], settings, seed)
        assert len(order) == steps * each and set(order) <= set(range(rows))
        assert order == schedule(ROWS[:rows], settings, seed)


@pytest.mark.parametrize("balance", [False, True])
def test_easy_first_changes_the_order_and_not_the_examples(balance):
    settings = {"epochs": 2, "curriculum": "rung", "balance": balance}
    assert set(Counter(met("id", **settings)).values()) == {2} and met("id", **settings) != met("id", 1, **settings)
    first, middle, last = (part.mean() for part in np.array_split(np.array(met("difficulty", **settings)), 3))
    assert first < 0.15 < middle < 0.85 < last


@pytest.mark.parametrize(("prefer", "shares"), [("easy", [10, 5, 1]), ("middle", [1, 10, 1]), ("hard", [1, 5, 10])])
def test_a_weighting_shuts_nothing_out(prefer, shares):
    counts = Counter(met("difficulty", epochs=40, curriculum={"prefer": prefer}))
    assert [counts[x] / 2400 for x in (0, 0.5, 1)] == pytest.approx(np.divide(shares, sum(shares)), abs=0.01)


def test_balance_gives_every_batch_the_answers_in_their_shares():
    batches = np.reshape(met("answer", epochs=3, batch_size=5, balance=True), (-1, 5))
    assert set((batches == "B").sum(axis=1)) == {2}


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"curriculum": "rung"}, {"difficulty": 3}, "`difficulty` from 0 to 1, and example 1 has 3"),
        ({"curriculum": "rung"}, {"difficulty": None}, "example 1 has None"),
        ({"balance": True}, {"answer": None}, "`answer`, and example 1 has none"),
    ],
)
def test_an_example_that_cannot_be_placed_is_named(settings, change, message):
    with pytest.raises(InputError, match=message):
        refuse_unschedulable([ROWS[0], ROWS[1] | change], training.Sft(**settings))


def test_new_settings_leave_a_runs_identity_alone_until_they_shape_its_weights():
    assert training.Rl(report_to="TensorBoard", vllm=True).identity() == training.Rl().identity() == {"world_size": 1}
    assert training.Rl(balance=True, drop_ties=True).identity() == {"balance": True, "drop_ties": True, "world_size": 1}
    with pytest.raises(ValueError, match="at least one of `targets`, or `connector: true`"):
        training.Sft(lora={"targets": []})
