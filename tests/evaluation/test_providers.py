"""What a server cannot do is found once, worked round, and shown with the run."""

import json
from dataclasses import replace

import pytest
from fake_servers import completion, failure, serving
from m2sv_items import make_items

from mapreason import evaluation, m2sv

pytestmark = pytest.mark.filterwarnings("ignore:.*it is blank", r"ignore:m\W")
CROP = {"image": 2, "left": 0, "top": 0, "right": 500, "bottom": 250}
CALL = {"id": "call-1", "type": "function", "function": {"name": "crop", "arguments": json.dumps(CROP)}}
AS_JSON = json.dumps({"name": "crop", "arguments": CROP})
ANSWER = completion(r"Final answer: \boxed{A}")


def ask(server, folder, solver="zoom", answers="AAAA"):
    model = evaluation.OpenAIModel(model="m", base_url=server.url, attempts=2, solver=solver)
    return m2sv.evaluate(model, make_items(folder / "images", answers), folder)


def is_first_turn(request):
    return len(request.body["messages"]) == 1


@pytest.mark.parametrize(
    "content",
    [
        f"<tool_call>{AS_JSON}</tool_call>",
        f"Let me look.\n<tool_call>\n{AS_JSON}\n</tool_call>",
        f"[TOOL_CALLS][{AS_JSON}]",
        f"```json\n{AS_JSON.replace('arguments', 'parameters')}\n```",
    ],
)
def test_a_call_that_the_server_left_in_the_text_is_carried_out(tmp_path, content):
    with serving(lambda request: completion(content) if is_first_turn(request) else ANSWER) as server:
        row = ask(server, tmp_path, answers="A").iloc[0]
    assert (row.correct, row.calls, row.tool_errors) == (True, 2, 0)


def test_a_call_in_a_form_that_we_cannot_read_is_an_error_that_names_the_parser(tmp_path):
    unread = completion("<tool_call><function=crop><parameter=image>1</parameter></function></tool_call>")
    replies = iter([unread, ANSWER])
    with serving(lambda request: next(replies)) as server:
        scores = ask(server, tmp_path, answers="AA")
    assert list(scores.status) == ["error", "complete"] and "--tool-call-parser" in scores.error[0]


def think_again(request, task):
    first = yield request
    history = [*request.turns, evaluation.Turn("assistant", first.raw)]
    return (yield replace(request, history=history, images=[], prompt="Check that."))


@pytest.mark.parametrize(
    ("solver", "first"),
    [
        ("zoom", completion(None, "tool_calls", tool_calls=[CALL], reasoning_content="Hm.")),
        (think_again, completion("B", reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}])),
    ],
)
def test_a_message_goes_back_as_it_came_even_in_a_later_run(tmp_path, solver, first):
    later = [failure(400, "Not now")]
    with serving(lambda request: first if is_first_turn(request) else later[0]) as server:
        ask(server, tmp_path, solver, "A")
        later[0] = ANSWER
        assert ask(server, tmp_path, solver, "A").correct.all()
    assert [request.body["messages"][1] for request in server.seen[1:]] == [first["choices"][0]["message"]] * 2


def test_a_server_that_refuses_tools_is_offered_them_once(tmp_path):
    def respond(request):
        if "tools" in request.body:
            return failure(400, "Function tools with reasoning_effort are not supported in /v1/chat/completions")
        return ANSWER

    with serving(respond) as server:
        ask(server, tmp_path)
        scores = ask(server, tmp_path)
    assert sum("tools" in request.body for request in server.seen) == 1 and len(server.seen) == 5
    assert scores.correct.all() and "in text" in evaluation.leaderboard(scores).note[0]


def test_a_server_that_refuses_a_picture_after_a_call_goes_on_in_text_and_buys_no_turn_again(tmp_path):
    def respond(request):
        if any(message["role"] == "tool" for message in request.body["messages"]):
            return 400, {"object": "error", "message": "Unexpected role 'user' after role 'tool'"}
        return completion(None, "tool_calls", tool_calls=[CALL]) if is_first_turn(request) else ANSWER

    with serving(respond) as server:
        scores = ask(server, tmp_path)
    assert scores.correct.all() and len(server.seen) == 4 + 1 + 4
    assert server.seen[-1].body["messages"][1] == {"role": "assistant", "content": f"crop({json.dumps(CROP)})"}


def test_a_malformed_call_is_retried(tmp_path, monkeypatch):
    monkeypatch.setattr("mapreason.evaluation.backends.openai.MAX_WAIT_S", 0)
    replies = iter([completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), ANSWER])
    with serving(lambda request: next(replies)) as server:
        assert ask(server, tmp_path, answers="A").correct.all()
