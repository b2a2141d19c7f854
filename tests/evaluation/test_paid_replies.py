"""What a hosted model's reply counts as, what is kept of it, and what is bought again."""

import json
import shutil
import socket
import threading
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import stored_run
from fake_servers import completion, failure, serving
from hypothesis import given
from hypothesis import strategies as st

import mapreason
from mapreason import InputError, evaluation
from mapreason.evaluation.backends.openai import OpenAIBackend
from mapreason.evaluation.backends.openai_replies import read_response

KEY = "sk-test/0123456789abcdef"
PRICES = {"input_price": 1000, "output_price": 10_000}  # The fake's usual reply costs $2.
NO_MESSAGE = completion("") | {"choices": [{"finish_reason": "stop"}]}
TOOL_CALLS = [{"type": "function", "function": {"name": "answer", "arguments": "{}"}}]
pytestmark = pytest.mark.filterwarnings("ignore:.* billed attempt")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(OpenAIBackend, "_sleep", lambda _, seconds: asked.append(seconds))
    return asked


@pytest.fixture
def ask(tmp_path):
    def ask(server, count=1, **settings):
        model = evaluation.OpenAIModel(**{"model": "fake", "base_url": server.url, "concurrency": 1, **settings})
        requests = pd.DataFrame({"id": range(count), "prompt": map(str, range(count)), "images": [[]] * count})
        return evaluation.evaluate(model, requests, tmp_path)

    return ask


def in_turn(*answers):
    """Each answer once, and the last from then on."""
    left = list(answers)
    return serving(lambda request: left.pop(0) if len(left) > 1 else left[0])


def logged(folder):
    return [json.loads(line) for log in folder.glob("*/predictions.jsonl") for line in log.read_text().splitlines()]


def read(body, status=200, headers=None, url="http://127.0.0.1/v1"):
    return read_response(status, headers or {}, body, url)


@pytest.mark.parametrize(
    ("status", "reasons"),
    [
        ("complete", ["stop", "STOP", "end_turn", "eos"]),
        ("truncated", ["length", "MAX_TOKENS", "model_context_window_exceeded", "model_length"]),
        ("refused", ["SAFETY", "content_filter", "content_filter: RECITATION", "refusal", "sensitive"]),
        ("error", ["abort", "error", "insufficient_system_resource", "OTHER", "pause_turn", "tool_calls", None, "", 7]),
    ],
)
def test_only_a_reply_that_finished_is_complete(status, reasons):
    replies = [read(completion("B", finish=reason)).reply for reason in reasons]
    assert {(reply.status, reply.raw, reply.output_tokens) for reply in replies} == {(status, "B", 100)}


def test_a_filter_is_seen_without_a_message_and_behind_a_routers_stop():
    routed = completion("B")
    routed["choices"][0]["native_finish_reason"] = "SAFETY"
    bare = {"choices": [{"finish_reason": "content_filter"}]}
    assert [read(body).reply.status for body in (routed, bare)] == ["refused", "refused"]


def test_an_empty_reply_is_the_models_own_only_if_it_wrote_something():
    assert [read(completion("", usage=usage)).reply.status for usage in ((9, 1), (9, 0), None)] == [
        *("complete", "error", "error")
    ]


def test_parts_stay_apart_and_thinking_is_no_part_of_the_answer():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Maybe A"}]}
    reply = read(completion([thinking, {"type": "text", "text": "Not A"}, {"type": "text", "text": "B"}])).reply
    assert (reply.raw, reply.reasoning) == ("Not A\nB", "Maybe A")
    assert read(completion([{"type": "refusal", "refusal": "No."}])).reply.status == "refused"


NAMES = "choices message content finish_reason usage prompt_tokens total_tokens error code metadata type text model"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "stop", "text", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4),
    max_leaves=8,
)


@given(st.sampled_from([200, 400, 403, 429, 500]), st.sampled_from(["choices", "error", "model"]), ANY_JSON, ANY_JSON)
def test_any_body_with_usage_is_kept_and_counted(status, name, value, content):
    body = completion(content) | {name: value}
    outcome = read(body, status)
    assert outcome.reply.body is body and outcome.reply.input_tokens == 1000 and not outcome.fatal
    assert isinstance(outcome.reply.raw.encode(), bytes)


def test_each_billed_body_is_kept_whole_with_its_date_and_model_and_without_the_key(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    good = completion(f"B {KEY}") | {"model": "fake-2026-01-02", "extra": {"echo": [f"Bearer {KEY}"]}}
    good["choices"].append({"message": {"content": "a second choice"}})
    billed_fault = (500, {"error": {"message": "down"}, "usage": good["usage"]})
    escaped = json.dumps(good).replace("/", r"\/").encode()
    with in_turn(NO_MESSAGE, failure(503, "free"), billed_fault, escaped) as server:
        replies = ask(server, api_key_env="TEST_KEY", **PRICES)
        again = ask(server, api_key_env="TEST_KEY", name="renamed", **PRICES)
    rows = logged(tmp_path)[:3]
    assert [row["body"] for row in rows] == [
        NO_MESSAGE,
        billed_fault[1],
        json.loads(json.dumps(good).replace(KEY, "[key]")),
    ]
    assert all(datetime.now(UTC) - datetime.fromisoformat(row["date"]) < timedelta(hours=1) for row in rows)
    assert (rows[2]["served_model"], replies.raw[0]) == ("fake-2026-01-02", "B [key]")
    assert (replies.dollars[0], again.dollars[0], len(server.seen)) == (6, 6, 4)
    assert "0123456789" not in str(logged(tmp_path))


def test_a_placeholder_key_is_not_cut_out_of_replies(ask, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "none")
    with in_turn(completion("none of them")) as server:
        assert ask(server, api_key_env="TEST_KEY").raw[0] == "none of them"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (completion(None, reasoning="It is B."), "reasoning parser"),
        (completion(" ", reasoning_content="It is B."), "reasoning parser"),
        (completion(None, finish="tool_calls", tool_calls=TOOL_CALLS), "tool calls"),
        (completion(None, tool_calls=TOOL_CALLS), "tool calls"),
        (completion("B", finish="weird"), "'weird' is unknown"),
    ],
)
def test_what_would_fail_again_is_counted_apart_and_bought_again_only_when_asked(ask, body, advice):
    with in_turn(body, body, completion("B")) as server:
        for settings, bought, needed in [({}, 1, 1), ({"name": "new"}, 1, 1), *[({"rebuys": 1}, 2, 2)] * 2]:
            with pytest.warns(UserWarning, match=f"(?s){advice}.*`rebuys: {needed}`") as heard:
                replies = ask(server, **PRICES, **settings)
            assert (replies.status[0], replies.dollars[0], len(server.seen), len(heard)) == (
                "error",
                2 * bought,
                bought,
                1,
            )
        assert list(ask(server, rebuys=2, **PRICES).loc[0, ["raw", "dollars"]]) == ["B", 6]


def test_an_outage_that_is_billed_is_retried_but_not_for_ever(ask):
    with in_turn(completion("half", finish="abort")) as server:
        for bought, fate in [(3, "the next run buys them again"), (6, "`rebuys: 1`"), (6, "`rebuys: 1`")]:
            with pytest.warns(UserWarning, match=fate):
                assert (ask(server, attempts=20, **PRICES).dollars[0], len(server.seen)) == (2 * bought, bought)
        ask(server, attempts=20, rebuys=1)
    assert len(server.seen) == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra", [{"n": 5}, {"stream": True}, {"tools": TOOL_CALLS}, {"functions": [{"name": "f"}]}, {"messages": []}]
)
def test_settings_whose_output_cannot_be_scored_are_refused_unsent(ask, extra):
    with in_turn(completion("B")) as server:
        with pytest.raises(InputError, match=f"remove extra_body.{next(iter(extra))}"):
            ask(server, extra_body=extra)
        assert not server.seen
        assert ask(server, extra_body={"n": 1, "tools": [{"type": "web_search"}]}).raw[0] == "B"


@pytest.mark.parametrize("usage", [(10, 500), None])
def test_an_ignored_token_limit_is_noticed_once_and_the_setting_that_works_is_named(ask, usage):
    with in_turn(completion("word " * 400, usage=usage)) as server:
        with pytest.warns(UserWarning, match=r"3 reply.* `extra_body: \{max_tokens: 50\}`") as heard:
            ask(server, 3, max_tokens=50)
        assert len(heard) == 1
        with warnings.catch_warnings(action="error"):
            ask(server, max_tokens=500)


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (["gpt-4o-2024-05-13", "gpt-4o-2024-08-06"], "1 from gpt-4o-2024-05-13, 2 from gpt-4o-2024-08-06"),
        (["gpt-4o-mini"], "asked for gpt-4o, and says that gpt-4o-mini replied"),
        (["openai/GPT-4o-2024-08-06"], ""),
    ],
)
def test_replies_from_another_model_are_pointed_out(ask, served, message):
    with in_turn(*(completion("B") | {"model": name} for name in served)) as server:
        with warnings.catch_warnings(record=True, action="always") as heard:
            assert ask(server, 3, model="gpt-4o").served_model[0] == served[0]
        assert [message in str(each.message) for each in heard] == [True] * bool(message)


def throttle(message="slow down", headers=None, **fields):
    return 429, [{"error": {"code": 429, "message": message, **fields}}], headers or {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (throttle(details=[{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]), 37),
        (throttle(metadata={"raw": json.dumps({"retryDelay": "2.5s"})}), 2.5),
        (throttle("Please try again in 1m3s."), 63),
        (throttle("Please try again in 250ms."), 0.25),
        (throttle("Please retry after 20 seconds."), 20),
        (throttle(headers={"retry-after-ms": "1500"}), 1.5),
        (throttle(headers={"Retry-After": format_datetime(datetime(2100, 1, 1, tzinfo=UTC), usegmt=True)}), 120),
    ],
)
def test_a_wait_is_kept_wherever_the_server_states_it(ask, waits, answer, seconds):
    with in_turn(answer, completion("B")) as server:
        assert (ask(server).raw[0], waits) == ("B", [seconds])


def test_a_quota_is_a_throttle_at_dashscope_and_an_empty_account_at_openai(ask, waits):
    quota = failure(429, "You exceeded your current quota.", "insufficient_quota", "insufficient_quota", wait=None)
    with in_turn(*[quota] * 4, completion("B")) as server:
        assert ask(server).raw[0] == "B" and sum(waits) > 60
    assert read(quota[1], 429, url="https://api.openai.com/v1").fatal
    assert read({"error": quota[1]["error"] | {"message": "See https://platform.openai.com/docs"}}, 429).fatal


@pytest.mark.parametrize("http_status", [200, 403])
def test_a_providers_403_behind_a_router_is_retried_and_only_moderation_is_a_refusal(ask, http_status):
    def forbidden(**metadata):
        return http_status, {"error": {"code": 403, "message": "Provider returned error", "metadata": metadata}}

    outage, flagged = forbidden(provider_name="X", raw="region closed"), forbidden(provider_name="X", reasons=["x"])
    with in_turn(outage, completion("B"), flagged, outage) as server:
        replies = ask(server, 3, attempts=2)
    assert list(replies.status) == ["complete", "refused", "error"] and "region closed" in replies.error[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\n"]
)
def test_the_timeout_ends_a_reply_that_trickles(ask, tmp_path, start):
    done = threading.Event()

    def trickle():
        with listener.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(start)
            for _ in range(500):
                connection.sendall(b" ")
                if done.wait(0.02):
                    return
            done.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        server = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(InputError, match="within `timeout_s`"):
            ask(server, timeout_s=0.4, attempts=1)
        assert not done.is_set()
        done.set()
    assert logged(tmp_path)[0]["billed"]


@pytest.mark.parametrize("gaps", [[float("nan"), None], [None, float("nan")], [pd.NA, ""]])
def test_what_the_first_release_logged_is_reused_under_any_gap_and_its_two_misreadings_are_undone(tmp_path, gaps):
    stored = shutil.copytree(Path(__file__).parents[1] / "stored" / "predictions-2", tmp_path / "stored")
    statuses = ["complete", "complete", "error", "complete", "error"]
    assert list(mapreason.read_predictions(next(stored.iterdir())).status) == statuses
    ids = ["nan", "none", "reasoning", "zero", "provider"]
    prefixes = pd.Series([*gaps, "", "", ""], dtype=object)
    requests = pd.DataFrame({"id": ids, "prompt": ids, "images": [[]] * 5, "answer_prefix": prefixes})
    model = evaluation.OpenAIModel(model="stand-in", base_url=f"{stored_run.ADDRESS}/v1", **PRICES)
    with in_turn(completion("E")) as server, stored_run.through(server):
        for asked in (requests, requests.drop(columns="answer_prefix")):
            with pytest.warns(UserWarning, match="(?s)reasoning parser.*1 of 5 billed replies came with no token"):
                replies = evaluation.evaluate(model, asked, stored)
            assert list(replies.raw) == ["A", "B", "", "D", "E"] and replies.status[2] == "error"
    assert [request.prompt for request in server.seen] == ["provider"] and len(list(stored.iterdir())) == 2


def test_a_qwen_thinking_model_is_not_asked_at_temperature_0_without_a_word(ask):
    with in_turn(completion("B")) as server, pytest.warns(UserWarning, match="model cards ask for sampling"):
        ask(server, model="qwen3-vl-235b-a22b-thinking", temperature=0)
    local, hosted = evaluation.TransformersModel, evaluation.OpenAIModel
    assert local(model="Qwen/Qwen3-VL-8B-Thinking").cautions()
    assert hosted(model="qwen3-vl-plus", temperature=0, extra_body={"enable_thinking": True}).cautions()
    fine = [
        local(model="Qwen/Qwen3-VL-8B-Instruct"),
        local(model="Qwen/Qwen3-VL-8B-Thinking", temperature=1),
        hosted(model="qwen3-vl-235b-a22b-thinking"),
        hosted(model="Qwen3.5-27B", temperature=0, extra_body={"chat_template_kwargs": {"enable_thinking": False}}),
    ]
    assert not any(model.cautions() for model in fine)
