"""`max_dollars` is passed by one reply at most, and slows a run only near the cap."""

import threading
from pathlib import Path

import pandas as pd
import pytest
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st

from mapreason import evaluation
from mapreason.evaluation import Request
from mapreason.evaluation.budget import Budget, Ledger
from mapreason.evaluation.log import logged
from mapreason.evaluation.request import BilledReply

PRICES = {"input_price": 1, "output_price": 10}
pytestmark = pytest.mark.filterwarnings("ignore:fake")


def ask(server, count, folder, **settings):
    model = evaluation.OpenAIModel(model="fake", base_url=server.url, **PRICES | settings)
    requests = pd.DataFrame({"id": range(count), "prompt": map(str, range(count)), "images": [[]] * count})
    return evaluation.evaluate(model, requests, folder)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{}, {"max_tokens": 100}, {"extra_body": {"max_tokens": 112_500}}])
def test_long_replies_after_short_ones_pass_the_cap_by_one_at_most(tmp_path, limit):
    def respond(request):
        return completion("A", usage=(1, 10 if int(request.prompt) < 3 else 112_500))

    with serving(respond) as server:
        for _ in range(2):
            replies = ask(server, 100, tmp_path, max_dollars=10, concurrency=64, **limit)
            assert 10 - 1.125 < replies.dollars.sum() <= 10 + 1.125
    assert len(server.seen) == (replies.status == "complete").sum() and "max_dollars" in replies.error.iloc[-1]


@given(
    st.lists(st.tuples(st.integers(1, 131_072), st.booleans(), st.integers(0, 63)), min_size=1, max_size=40),
    st.floats(0.1, 20),
)
def test_the_cap_holds_in_whatever_order_replies_and_billed_failures_come(arrivals, cap):
    requests = {str(number): Request(str(number), "Which?", []) for number in range(200)}
    model = evaluation.OpenAIModel(model="fake", max_dollars=cap, **PRICES)
    ledger = Ledger(model, requests, Budget(model, Path()))
    waiting, in_flight, bill = list(requests), [], []
    for tokens, fails, which in [*arrivals, *[(131_072, False, 0)] * 200]:
        while waiting and len(in_flight) < 64 and ledger.reserve(waiting[:1]):
            in_flight.append(waiting.pop(0))
        if not in_flight:
            break
        key = in_flight[which % len(in_flight)]
        reply = BilledReply("A", "error" if fails else "complete", input_tokens=2, output_tokens=tokens)
        bill.append((2 + 10 * tokens) / 1e6)
        if not (fails and ledger.buy_again(logged(reply, 0) | {"key": key})):
            ledger.buy(logged(reply, 0) | {"key": key})
            ledger.release([key])
            in_flight.remove(key)
    assert sum(ledger.dollars.values()) == pytest.approx(sum(bill)) and sum(bill) <= cap + max(bill) + 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "finish"),
    [
        ({"max_dollars": 25}, "stop"),
        ({"max_dollars": 0.1, "extra_body": {"max_tokens": 100}}, "stop"),
        ({"max_dollars": 0.1, "max_tokens": 100}, "length"),
    ],
)
def test_a_run_far_from_its_cap_keeps_all_its_requests_in_flight(tmp_path, settings, finish):
    together = threading.Barrier(16, timeout=20)
    with serving(lambda request: (request.prompt == "0" or together.wait() + 1) and completion("A", finish)) as server:
        assert (ask(server, 17, tmp_path, concurrency=16, attempts=1, **settings).raw == "A").all()


def test_billed_failures_use_up_the_cap_across_runs_and_names(tmp_path, monkeypatch):
    monkeypatch.setattr("mapreason.evaluation.backends.openai.MAX_WAIT_S", 0)
    with serving(lambda request: completion("", finish="abort", usage=(1, 100_000))) as server:
        for name in ("first", "first", "second"):
            assert ask(server, 9, tmp_path, max_dollars=4.5, name=name).dollars.sum() == pytest.approx(4, abs=0.01)
    assert len(server.seen) == 4


@pytest.mark.slow
@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_without_counts_replies_are_priced_by_their_size_and_the_cap_still_stops_the_run(tmp_path, usage):
    with serving(lambda request: completion("x" * 2997, usage=usage)) as server:
        for _ in range(2):
            with pytest.warns(UserWarning, match="5 of 5 billed replies .* a token for 3 bytes"):
                replies = ask(server, 20, tmp_path, max_dollars=0.055)
    assert len(server.seen) == replies.estimated.sum() == 5
    assert replies.dollars[0] == pytest.approx((1 + 1000 * 10) / 1e6) and replies.output_tokens.isna().all()


def test_one_reply_without_counts_is_priced_like_the_others_and_the_run_goes_on(tmp_path):
    with serving(lambda request: completion("A", usage=None if request.prompt == "2" else (1000, 100))) as server:
        for _ in range(2):
            with pytest.warns(UserWarning, match="1 of 5 billed replies"):
                replies = ask(server, 5, tmp_path, max_dollars=1)
            assert list(replies.dollars) == [0.002] * 5 and list(replies.id[replies.estimated]) == ["2"]
