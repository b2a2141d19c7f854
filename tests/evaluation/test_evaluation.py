"""The loop and the openai back end, against a fake server."""

import base64
import json
import subprocess
import sys
import threading
import time

import filelock
import pytest
from fake_servers import THROTTLED, completion, failure, serving
from m2sv_items import make_items
from PIL import Image

import mapreason
from mapreason import InputError, evaluation, m2sv

KEY = "sk-test-0123456789abcdef"
pytestmark = pytest.mark.filterwarnings("ignore:fake. (1 billed attempt|The server ignores)")


@pytest.fixture
def ask(tmp_path):
    """Score a model behind `server` on items whose prompt is just their id."""
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("{question}")

    def ask(server, items, **settings):
        model = evaluation.OpenAIModel(**{"model": "fake", "base_url": server.url, "attempts": 2, **settings})
        return m2sv.evaluate(model, items, tmp_path, prompt)

    return ask


def row(scores):
    return evaluation.leaderboard(scores).iloc[0]


def says(letter):
    return lambda request: completion(rf"Final answer: \boxed{{{letter}}}")


@pytest.mark.slow
def test_a_second_model_does_not_get_the_first_ones_replies(tmp_path, ask):
    items = make_items(tmp_path, "A")
    with serving(lambda request: completion({"first": "A", "second": "B"}[request.body["model"]])) as server:
        assert row(ask(server, items, model="first")).accuracy == 1
        assert row(ask(server, items, model="second")).accuracy == 0
        assert row(ask(server, items, model="first")).accuracy == 1
    assert len(server.seen) == 2


@pytest.mark.slow
def test_a_changed_image_prompt_or_setting_is_asked_anew_and_overwrites_nothing(tmp_path, ask):
    items = make_items(tmp_path, "A")
    with serving(says("A")) as server:
        ask(server, items)
        (first_log,) = tmp_path.glob("predictions/*/predictions.jsonl")
        paid = first_log.read_bytes()
        ask(server, items, temperature=0.5)
        ask(server, items.assign(question="other words"))
        Image.new("RGB", (64, 64), "white").save(items.image_sv[0])
        ask(server, items)
    assert len(server.seen) == 4
    assert first_log.read_bytes() == paid


@pytest.mark.slow
def test_renaming_repricing_or_extending_a_run_pays_only_for_new_items(tmp_path, ask):
    items = make_items(tmp_path, "ABCAB")
    with serving(says("A")) as server:
        ask(server, items, limit=3)
        scores = ask(server, items, name="renamed", concurrency=2, input_price=1, output_price=10)
    assert len(server.seen) == 5
    assert list(scores.reused) == [True, True, True, False, False]
    assert scores.dollars.sum() == pytest.approx(5 * (1000 * 1 + 100 * 10) / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize("attempts", [1, 2])
def test_a_rate_limited_item_is_scored_once_whether_retried_or_resumed(tmp_path, ask, attempts):
    items, refusals = make_items(tmp_path, "ABA"), [THROTTLED]
    with serving(lambda r: refusals.pop() if r.prompt == "item2" and refusals else completion("A")) as server:
        ask(server, items, attempts=attempts)
        scores = ask(server, items, attempts=attempts)
    (log,) = tmp_path.glob("predictions/*")
    assert (len(scores), len(mapreason.read_predictions(log)), len(server.seen)) == (3, 3, 4)
    assert row(scores).accuracy == pytest.approx(2 / 3)


@pytest.mark.slow
def test_a_failed_request_is_an_error_not_a_wrong_answer_and_only_it_is_retried(tmp_path, ask):
    items = make_items(tmp_path, "AABA")
    with serving(lambda request: THROTTLED if request.prompt == "item3" else completion("A")) as server:
        board = row(ask(server, items))
        server.seen.clear()
        ask(server, items)
    assert (board.n, board.errors, board.accuracy) == (3, 1, pytest.approx(2 / 3))
    assert {request.prompt for request in server.seen} == {"item3"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "fatal",
    [
        failure(401, f"Incorrect API key provided: {KEY}", code="invalid_api_key"),
        failure(429, "You exceeded your quota", "insufficient_quota", None),
        failure(429, "No credit", "insufficient_quota", "credit_balance_exhausted"),
        failure(402, "Insufficient credits", code=402, wait=None),
        failure(404, "No such model", code="model_not_found"),
        failure(400, "temperature must be 1", code="unsupported_value"),
        (400, [{"error": {"code": 400, "message": "API key not valid.", "status": "INVALID_ARGUMENT"}}]),
        {"error": {"code": 402, "message": "Insufficient credits"}},
    ],
)
def test_a_bad_key_or_empty_account_stops_after_one_request(tmp_path, ask, monkeypatch, fatal):
    monkeypatch.setenv("TEST_KEY", KEY)
    with serving(lambda request: fatal) as server, pytest.raises(InputError, match="stopped") as raised:
        ask(server, make_items(tmp_path, "ABC" * 5), api_key_env="TEST_KEY")
    assert len(server.seen) == 1
    assert KEY not in str(raised.value)


def test_replies_from_before_the_account_ran_dry_are_kept(tmp_path, ask):
    items, credit = make_items(tmp_path, "A" * 8), [completion("A")] * 3

    def respond(request):
        return credit.pop() if credit else failure(429, "empty", "insufficient_quota")

    with serving(respond) as server:
        with pytest.raises(InputError):
            ask(server, items, concurrency=1)
        credit.extend([completion("A")] * 5)
        assert ask(server, items, concurrency=1).reused.sum() == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "glitch",
    [
        failure(500, "oops"),
        failure(402, "wait a little", code=402),
        {"error": {"code": 502, "message": "model is down"}},
        (200, b"<html>Sign in</html>", {"Content-Type": "text/html"}),
        (200, b'{"choices": [{"mess'),
        {"choices": []},
        completion("half a rep", finish="error"),
    ],
)
def test_a_glitch_is_retried_and_never_scored(tmp_path, ask, monkeypatch, glitch):
    monkeypatch.setattr("mapreason.evaluation.backends.openai.MAX_WAIT_S", 0)
    glitches = [glitch]
    with serving(lambda request: glitches.pop() if glitches else completion("B")) as server:
        scores = ask(server, make_items(tmp_path, "B"))
    assert (len(server.seen), list(scores.raw), list(scores.correct)) == (2, ["B"], [True])


def test_unparsed_truncated_and_refused_replies_count_as_wrong_and_are_shown(tmp_path, ask):
    replies = [
        completion(r"\boxed{A}", reasoning_content="thinking"),
        completion("I cannot tell \ud83d"),
        completion(r"\boxed{A}, though on second thoughts", finish="length"),
        completion(None, finish="length"),
        completion(None, refusal="I can't help with that"),
        (403, {"error": {"code": 403, "message": "flagged", "metadata": {"reasons": ["x"]}}}),
    ]
    with serving(lambda request: replies[int(request.prompt[4:])]) as server:
        scores = ask(server, make_items(tmp_path, "A" * 6))
    assert list(scores.status) == ["complete", "complete", "truncated", "truncated", "refused", "refused"]
    assert scores.reasoning[0] == "thinking"
    assert list(row(scores)[["n", "accuracy", "unparsed", "truncated", "errors"]]) == [6, 1 / 6, 3, 2, 0]


def test_the_request_holds_the_stored_bytes_in_order_and_no_unset_keys(tmp_path, ask):
    items = make_items(tmp_path, "A")
    with serving(says("A")) as server:
        ask(server, items, max_tokens=50, extra_body={"top_k": 5})
    body = server.seen[0].body
    assert server.seen[0].headers["Content-Type"] == "application/json"
    assert "Transfer-Encoding" not in server.seen[0].headers
    assert set(body) == {"model", "messages", "max_completion_tokens", "top_k"}
    urls = [part["image_url"]["url"] for part in body["messages"][0]["content"][:2]]
    paths = [items.image_map[0], items.image_sv[0]]
    assert urls == [f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}" for path in paths]


@pytest.mark.slow
def test_a_key_goes_only_where_it_is_named_and_reaches_no_file(tmp_path, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    items = make_items(tmp_path, "AA")
    with serving(lambda r: completion("A") if r.prompt == "item0" else failure(400, str(r.headers))) as server:
        ask(server, items)
        assert KEY not in str(server.seen[0].headers)
        scores = ask(server, items, api_key_env="OPENAI_API_KEY")
        assert server.seen[-1].headers["Authorization"] == f"Bearer {KEY}"
    assert "[key]" in scores.error[1]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_the_spending_cap_holds_with_many_in_flight_and_across_runs(tmp_path, ask):
    items, prices = make_items(tmp_path, "A" * 30), {"input_price": 100, "output_price": 0, "concurrency": 16}
    with serving(says("A")) as server:
        for _ in range(2):
            scores = ask(server, items, max_dollars=1.05, **prices)
        assert (len(server.seen), row(scores).errors) == (10, 20)
        assert "max_dollars" in scores.error.iloc[-1]
        assert row(ask(server, items, max_dollars=5, **prices)).n == 30
    assert len(server.seen) == 30


def test_reasoning_tokens_counted_only_in_the_total_are_billed(tmp_path, ask):
    reply = completion("A") | {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 515}}
    with serving(lambda request: reply) as server:
        assert ask(server, make_items(tmp_path, "A")).output_tokens[0] == 505


def test_a_server_that_fails_everything_is_given_up_on(tmp_path, ask):
    with serving(lambda request: failure(503, "down")) as server, pytest.raises(InputError, match="HTTP 503: down"):
        ask(server, make_items(tmp_path, "A" * 60), concurrency=2, attempts=1)
    assert len(server.seen) < 15


@pytest.mark.slow
def test_items_that_always_fail_do_not_block_the_others_on_resume(tmp_path, ask):
    items = make_items(tmp_path, "A" * 20)
    with serving(lambda r: failure(400, "bad image") if 1 <= int(r.prompt[4:]) <= 10 else completion("A")) as server:
        assert [row(ask(server, items, concurrency=1)).n for _ in range(2)] == [1, 10]


def test_requests_are_in_flight_together(tmp_path, ask):
    together = threading.Barrier(4, timeout=20)
    with serving(lambda request: (request.prompt == "item0" or together.wait() + 1) and completion("A")) as server:
        assert row(ask(server, make_items(tmp_path, "A" * 9), concurrency=4)).n == 9


def test_a_missing_or_corrupt_image_is_refused_before_any_request(tmp_path, ask):
    items = make_items(tmp_path, "AA")
    items.image_sv[1].write_bytes(b"<html>")
    with serving(says("A")) as server, pytest.raises(InputError, match=r"image_sv-1\.jpg"):
        ask(server, items)
    assert not server.seen


def test_a_torn_last_line_costs_only_its_own_item(tmp_path, ask):
    items = make_items(tmp_path, "ABC")
    with serving(says("A")) as server:
        ask(server, items)
        (log,) = tmp_path.glob("predictions/*/predictions.jsonl")
        log.write_bytes(log.read_bytes()[:-20])
        assert [ask(server, items).reused.sum() for _ in range(2)] == [2, 3]


@pytest.mark.slow
def test_a_killed_run_resumes_and_pays_again_only_for_what_was_in_flight(tmp_path, ask):
    items, release = make_items(tmp_path, "A" * 12), threading.Event()
    items.to_pickle(tmp_path / "items.pickle")
    script = (
        "import sys, pathlib, pandas; from mapreason import evaluation, m2sv; folder = pathlib.Path(sys.argv[2]);"
        "model = evaluation.OpenAIModel(model='fake', base_url=sys.argv[1], concurrency=2);"
        "m2sv.evaluate(model, pandas.read_pickle(folder / 'items.pickle'), folder, folder / 'prompt.txt')"
    )
    with serving(lambda request: (int(request.prompt[4:]) < 5 or release.wait(60)) and completion("A")) as server:
        with subprocess.Popen([sys.executable, "-c", script, server.url, tmp_path]) as process:
            while len(server.seen) < 7 and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        release.set()
        scores = ask(server, items)
    assert (scores.reused.sum(), row(scores).n, len(server.seen)) == (5, 12, 14)


def test_two_processes_cannot_write_one_log(tmp_path):
    items = make_items(tmp_path, "AB")
    m2sv.evaluate(evaluation.RandomModel(), items, tmp_path)
    (run,) = tmp_path.glob("predictions/*")
    with filelock.FileLock(run / ".lock"), pytest.raises(InputError, match="another process"):
        m2sv.evaluate(evaluation.RandomModel(), items, tmp_path)


def test_the_manifest_records_what_shaped_the_run_and_a_newer_format_is_refused(tmp_path, ask):
    with serving(says("A")) as server:
        ask(server, make_items(tmp_path, "A"), temperature=0.2)
    (path,) = tmp_path.glob("predictions/*/manifest.json")
    manifest = json.loads(path.read_text())
    assert (manifest["settings"]["temperature"], manifest["prompt_text"]) == (0.2, "{question}")
    assert manifest["libraries"]["openai"]
    path.write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(InputError, match="newer"):
        mapreason.read_predictions(path.parent)


@pytest.mark.slow
def test_baselines_sit_at_chance_and_random_depends_on_its_seed_alone(tmp_path):
    items = make_items(tmp_path, "ABC" * 100)
    assert row(m2sv.evaluate(evaluation.ConstantModel(letter="B"), items, tmp_path)).accuracy == pytest.approx(1 / 3)
    guesses = m2sv.evaluate(evaluation.RandomModel(), items, tmp_path)
    assert row(guesses).low < 1 / 3 < row(guesses).high
    backwards = m2sv.evaluate(evaluation.RandomModel(), items[::-1], tmp_path / "elsewhere")
    assert list(backwards.pred)[::-1] == list(guesses.pred)
    assert list(m2sv.evaluate(evaluation.RandomModel(seed=1), items, tmp_path).pred) != list(guesses.pred)


def test_runs_meet_only_on_the_items_that_they_share(tmp_path):
    items = make_items(tmp_path, "AABBBB")
    models = [evaluation.ConstantModel(), evaluation.ConstantModel(letter="B", limit=2)]
    matched = evaluation.on_shared_items(m2sv.combine(m2sv.evaluate(model, items, tmp_path) for model in models))
    assert matched.groupby(["panel", "run"]).correct.sum().to_dict() == {
        ("toy, 6 items", "Always A"): 2,
        ("toy, the same 2 items", "Always A"): 2,
        ("toy, the same 2 items", "Always B"): 0,
    }


def test_a_prompt_file_keeps_its_own_braces_and_a_misspelt_placeholder_is_refused(tmp_path):
    path, items = tmp_path / "mine.txt", make_items(tmp_path, "A").assign(question="{options}?")
    path.write_text(r"{question} Pick {options}. End with \boxed{letter} or {X}.")
    assert (
        m2sv.Prompt.read(path).requests(items).prompt[0]
        == r"{options}? Pick A, B or C. End with \boxed{letter} or {X}."
    )
    path.write_text("Pick {option}.")
    with pytest.raises(InputError, match=r"mine\.txt: \{option\}"):
        m2sv.Prompt.read(path)


def test_a_run_whose_answers_all_came_as_reasoning_is_counted_apart_with_its_price(tmp_path, ask):
    with serving(lambda request: completion("", reasoning="A")) as server, pytest.warns(match="reasoning parser"):
        scores = ask(server, make_items(tmp_path, "AA"), input_price=1, output_price=10)
    assert (row(scores).n, row(scores).errors, scores.dollars.sum()) == (0, 2, 0.004)
