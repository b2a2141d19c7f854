"""Ways of asking: every turn is logged, resumed, priced and capped, and a fault costs one item at most."""

import base64
import io
import json
import re
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
import toy_town
from fake_servers import completion, failure, serving
from hypothesis import given
from hypothesis import strategies as st
from m2sv_items import make_items
from PIL import Image

import mapreason
from mapreason import InputError, evaluation, m2sv, mapqa, params
from mapreason.evaluation import OpenAIModel, PythonModel, Reply
from mapreason.evaluation.solvers.zoom import calls_in, fault_of, look

pytestmark = pytest.mark.filterwarnings("ignore:.*it is blank", r"ignore:m\W")
CROP = {"image": 2, "left": 0, "top": 0, "right": 500, "bottom": 250}
PRICES = {"input_price": 500, "output_price": 5000}  # The fake's usual reply costs $1.


def boxed(letter):
    return rf"Final answer: \boxed{{{letter}}}"


def hosted(server, **settings):
    return OpenAIModel(**{"model": "m", "base_url": server.url, "concurrency": 1, "attempts": 1} | settings)


def calling(arguments, name="crop"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": "call-1", "type": "function", "function": {"name": name, "arguments": text}}
    return completion(None, "tool_calls", tool_calls=[call])


def pictures(message):
    urls = [part["image_url"]["url"] for part in message["content"] if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@pytest.fixture
def items(tmp_path):
    return make_items(tmp_path / "images", "ABC")


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    toy_town.build_town(folder, test=8, train=5)
    return folder


def test_a_vote_takes_the_majority_and_reuses_the_direct_reply(items, tmp_path):
    said = cycle([boxed("A"), boxed("B"), "I cannot tell.", boxed("B")])
    with serving(lambda request: completion(next(said))) as server:
        direct = m2sv.evaluate(hosted(server, **PRICES), items[:1], tmp_path)
        model = hosted(server, solver={"name": "vote", "samples": 4}, **PRICES)
        first, again = (m2sv.evaluate(model, items[:1], tmp_path).iloc[0] for _ in range(2))
    assert len(server.seen) == 4 and direct.pred[0] == "A" and "transcript" not in direct
    assert (first.pred, first.confidence, first.calls, first.dollars, first.input_tokens) == ("B", 0.5, 4, 4, 4000)
    assert first.run == "m, vote of 4" and not first.reused and again.reused and again.transcript == first.transcript
    (log,) = tmp_path.glob("predictions/m-vote*/predictions.jsonl")
    assert list(mapreason.read_predictions(log.parent).pred) == ["B"]


def test_a_jitter_differs_between_samples_and_between_items(items, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(view := tmp_path / "v.jpg")
    seen = []
    model = PythonModel(
        function=lambda request: seen.append(request.images) or "A", solver={"name": "vote", "jitter": 0.1}
    )
    m2sv.evaluate(model, items.assign(image_sv=view), tmp_path)
    assert len({images[1].read_bytes() for images in seen}) == 1 + 3 * 4
    assert {images[0] for images in seen} == set(items.image_map)


def test_one_cap_spans_all_rounds_and_models_and_a_higher_one_goes_on(tmp_path):
    items = make_items(tmp_path / "images", "ABCABC")
    with serving(lambda request: completion(boxed("C") if request.body["model"] == "big" else "Unsure.")) as server:
        big = {"backend": "openai", "model": "big", "base_url": server.url, **PRICES}
        solver = {"name": "escalate", "tries": 1, "model": big}
        short = m2sv.evaluate(hosted(server, solver=solver, max_dollars=8, **PRICES), items, tmp_path)
        assert len(server.seen) == 8 and list(short.status) == ["complete"] * 4 + ["error"] * 2
        assert "the spending cap of $8 is reached" in short.error[5]
        whole = m2sv.evaluate(hosted(server, solver=solver, max_dollars=20, **PRICES), items, tmp_path)
    assert len(server.seen) == 12 and set(whole.pred) == {"C"} and whole.dollars.sum() == 12


@pytest.mark.parametrize("cap", [7, 30, 55])
def test_a_cap_buys_the_first_items_whole_and_not_the_easy_ones(tmp_path, cap):
    def answer(request):
        is_easy = request.id[-1] in "02468"
        return Reply(boxed("A"), input_tokens=1000, output_tokens=100, confidence=1 if is_easy else 0.1)

    items = make_items(tmp_path / "images", "AB" * 20)
    model = PythonModel(function=answer, solver={"name": "escalate", "samples": 3}, max_dollars=cap, **PRICES)
    m2sv.evaluate(model.direct().model_copy(update={"max_dollars": None}), items[20:], tmp_path)
    model = model.model_copy(update={"max_dollars": 20 + cap})
    scores, again = (m2sv.evaluate(model, items, tmp_path) for _ in range(2))
    finished = (scores.status == "complete").sum()
    assert list(scores.status) == list(again.status) == ["complete"] * finished + ["error"] * (40 - finished)
    assert cap / 2 - 2 <= finished and scores.dollars.sum() <= 20 + cap
    assert scores.error[finished:].str.contains("spending cap").all()


def test_a_drawing_is_of_its_change_as_that_was_when_asked_for(items, tmp_path):
    def tinted(request, task):
        images = [task.draw(lambda image: Image.new("RGB", (8, 8), (red, 0, 0)), request.images[0]) for red in (0, 250)]  # noqa: B023
        return (yield replace(request, images=images))

    def reds(request):
        return str([round(Image.open(path).getpixel((0, 0))[0], -1) for path in request.images])

    assert set(m2sv.evaluate(PythonModel(function=reds, solver=tinted), items, tmp_path).raw) == {"[0, 250]"}


def test_a_swept_solver_is_named_by_its_own_settings():
    model = OpenAIModel(model="m", solver="vote", sweep={"solver.samples": [3]})
    assert [each.describe()["run"] for each in model.swept()] == ["m, vote of 3 (solver.samples 3)"]


@pytest.mark.parametrize("solver", [None, "vote"])
def test_reading_a_log_says_that_later_samples_are_left_out(items, tmp_path, solver):
    m2sv.evaluate(
        PythonModel(function=lambda request: "AB"[request.sample > 4], samples=6, solver=solver), items, tmp_path
    )
    (log,) = tmp_path.glob("predictions/*/predictions.jsonl")
    with pytest.warns(UserWarning, match="first sample is read, and 15 later ones are not"):
        assert list(mapreason.read_predictions(log).pred) == ["A"] * 3


def test_escalate_spends_more_only_where_the_model_is_unsure(items, tmp_path):
    def answer(request):
        return Reply(boxed("B" if request.sample else "A"), confidence=0.95 if request.id == "item0" else 0.4)

    scores = m2sv.evaluate(PythonModel(function=answer, solver={"name": "escalate", "samples": 5}), items, tmp_path)
    assert scores[["pred", "calls", "confidence"]].to_numpy().tolist() == [["A", 1, 0.95], ["B", 5, 0.8], ["B", 5, 0.8]]


@pytest.mark.slow
def test_examples_are_answered_training_items_of_other_junctions(town, tmp_path):
    dataset, seen = m2sv.read_dataset(town / "dataset"), {}
    by_view = dataset.set_index("image_sv")
    model = PythonModel(function=lambda request: seen.update({request.id: request}) or "A", solver="few_shot")
    m2sv.evaluate(model, dataset, tmp_path)
    for item in dataset.itertuples():
        turns = seen[item.id].history
        shown = by_view.loc[[turn.images[1] for turn in turns[::2]]]
        assert set(shown.split) == {"train"} and shown.cluster.nunique() == 3 and item.cluster not in set(shown.cluster)
        assert [turn.text for turn in turns[1::2]] == [boxed(letter) for letter in shown.answer]
    with pytest.raises(InputError, match="99 examples are wanted"):
        m2sv.evaluate(PythonModel(function=str, solver={"name": "few_shot", "examples": 99}), dataset, tmp_path)


@pytest.mark.slow
def test_heading_up_turns_each_arrow_to_the_top(town, tmp_path):
    def by_the_top(request):
        """The view shows the patches left and right of its road, which must now be left and right of the top."""
        view = Image.open(request.images[1])
        sides = np.array([view.getpixel((x, view.height // 2)) for x in (10, view.width - 10)], float)
        spots = [toy_town.spot(side * toy_town.ASIDE_DEG) for side in (-1, 1)]
        gaps = [abs(sides - [Image.open(path).getpixel(spot) for spot in spots]).sum() for path in request.images[2:]]
        return boxed(request.options[np.argmin(gaps)])

    items = m2sv.built_items(town, 0)
    assert m2sv.evaluate(PythonModel(function=by_the_top, solver="heading_up"), items, tmp_path).correct.all()


def test_zoom_calls_tools_natively_and_returns_the_crop_with_the_calls_id(items, tmp_path):
    def respond(request):
        return calling(CROP) if len(request.body["messages"]) == 1 else completion(boxed("A"))

    with serving(respond) as server:
        row = m2sv.evaluate(hosted(server, solver={"name": "zoom", "size": 100}), items[:1], tmp_path).iloc[0]
    first, second = (request.body for request in server.seen)
    assert [tool["function"]["name"] for tool in first["tools"]] == ["crop", "turn"] and "crop(" not in str(first)
    assert [message["role"] for message in second["messages"]] == ["user", "assistant", "tool", "user"]
    assert second["messages"][2]["tool_call_id"] == "call-1" and pictures(second["messages"][3])[0].size == (100, 50)
    turns = json.loads(row.transcript)
    assert [turn["role"] for turn in turns] == ["user", "assistant", "tool", "user", "assistant"]
    assert row.correct and row.tool_errors == 0 and (tmp_path / turns[2]["images"][0]).is_file()


@pytest.mark.parametrize("first", ["", "turn(1, 90)"])
def test_a_server_with_no_tool_calls_is_asked_in_text(items, tmp_path, first):
    def respond(request):
        if "tools" in request.body:
            return failure(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser')
        return completion("Hm.\ncrop(2, 0, 0, 500, 250)" if len(request.body["messages"]) == 1 else boxed("A"))

    with serving(respond) as server:
        row = m2sv.evaluate(hosted(server, solver={"name": "zoom", "first": first}), items[:1], tmp_path).iloc[0]
    opening, _, result = server.seen[-1].body["messages"]
    assert row.correct and len(pictures(opening)) == 2 + bool(first) and pictures(result)[0].size == (768, 384)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (calling("{not json"), "Invalid JSON"),
        (calling(CROP | {"image": 9}), "from 1 to 2"),
        (calling(CROP | {"right": -5}), "right"),
        (calling(CROP | {"left": 500}), "at least 1 more"),
        (calling('{"image": 1, "degrees": NaN}', "turn"), "finite"),
        (calling(CROP, "shell"), "the only tools"),
    ],
)
def test_a_call_that_makes_no_sense_is_answered_and_counted(items, tmp_path, call, told):
    with serving(lambda request: call if len(request.body["messages"]) == 1 else completion(boxed("A"))) as server:
        scores = m2sv.evaluate(hosted(server, solver="zoom"), items[:1], tmp_path)
    assert told in server.seen[1].body["messages"][2]["content"]
    assert evaluation.leaderboard(scores)[["accuracy", "tool_errors"]].to_numpy().tolist() == [[1, 1]]


def test_a_model_that_never_stops_calling_is_truncated_and_not_paid_twice(items, tmp_path):
    with serving(lambda request: calling(CROP)) as server:
        for _ in range(2):
            with pytest.warns(UserWarning, match="3 item.s. count as truncated.*still calling tools after 2 calls"):
                scores = m2sv.evaluate(hosted(server, solver={"name": "zoom", "max_calls": 2}), items, tmp_path)
    assert len(server.seen) == 9
    assert evaluation.leaderboard(scores)[["n", "accuracy", "truncated"]].to_numpy().tolist() == [[3, 0, 3]]


def test_zoom_starts_from_an_overview_of_a_large_map_and_crops_the_original(tmp_path):
    sheet = Image.new("RGB", (3000, 2000), "white")
    sheet.paste(Image.fromarray(np.uint8(np.indices((20, 30)).sum(0) % 2 * 255)), (0, 0))  # Lost in any overview.
    sheet.save(tmp_path / "map.png")
    questions = pd.DataFrame(
        {"id": ["q"], "map": "m", "question": "What?", "answer": "x", "images": [[tmp_path / "map.png"]]}
    )
    corner = {"image": 1, "left": 0, "top": 0, "right": 10, "bottom": 10}
    with serving(lambda request: calling(corner) if len(request.body["messages"]) == 2 else completion("x")) as server:
        model = hosted(server, tile_size=300, solver={"name": "zoom", "size": 300})
        replies = mapqa.ask(model, questions, tmp_path, ["tiles", "blind"])
    (overview,), (crop,) = (pictures(server.seen[-1].body["messages"][at]) for at in (1, -1))
    assert list(replies.view) == ["zoom"] and overview.size == crop.size == (300, 200) and np.std(crop) > 50


@given(st.text(max_size=60), st.sampled_from(["", "crop(", "turn(1,", "crop(image=1, left="]), st.text(max_size=20))
def test_any_text_is_read_as_calls_or_none(before, opening, inside):
    for call in calls_in(Reply(f"{before}{opening}{inside})")):
        assert call["name"] in ("crop", "turn") and isinstance(fault_of(call), str)


@pytest.mark.parametrize(
    "text", ["crop(2, 0, 0, 500, 250)", f"`Crop({json.dumps(CROP)})`.", "crop(2,0,0,bottom=250, right=500)"]
)
def test_calls_are_read_as_models_write_them_unless_only_mentioned(text):
    (call,) = calls_in(Reply(f"Let me look.\n{text}"))
    assert {name: float(value) for name, value in json.loads(call["arguments"]).items()} == CROP
    assert calls_in(Reply(f"I need no {text}, as it is plain. {boxed('A')}")) == []


@given(st.integers(0, 3))
def test_a_turn_is_clockwise(quarters):
    image = Image.new("RGB", (40, 40))
    image.paste("white", (0, 0, 20, 20))
    corner = [(5, 5), (35, 5), (35, 35), (5, 35)][quarters]
    assert look(image, [0, 0, 1000, 1000], 90 * quarters, 40).getpixel(corner) == (255, 255, 255)


def raising(request, task):
    reply = yield request
    return reply if request.id != "item1" else 1 / 0


def endless(request, task):
    while (reply := (yield request)) and request.id == "item1":
        pass
    return reply


def yielding_text(request, task):
    return (yield request if request.id != "item1" else "Which?")


def returning_nothing(request, task):
    reply = yield request
    return reply if request.id != "item1" else None


@pytest.mark.parametrize(
    ("solver", "cause"),
    [
        (raising, r"raised ZeroDivisionError.*\(test_solvers.py, line \d+\)"),
        (endless, "had no answer within 50 rounds"),
        (yielding_text, "must yield a Request"),
        (returning_nothing, "must return text or a Reply, not NoneType"),
    ],
)
def test_a_bad_solver_costs_only_its_item_and_no_reply(items, tmp_path, solver, cause):
    with serving(lambda request: completion(boxed("A"))) as server:
        with pytest.warns(UserWarning, match=f"1 item.s. are errors, outside n: the solver {cause}"):
            scores = m2sv.evaluate(hosted(server, solver=solver), items, tmp_path)
        assert evaluation.leaderboard(scores)[["n", "errors"]].to_numpy().tolist() == [[2, 1]]
        assert (m2sv.evaluate(hosted(server), items, tmp_path).status == "complete").all() and len(server.seen) == 3


def test_a_solver_that_cannot_work_is_refused_before_anything_is_sent(items, tmp_path):
    with serving(lambda request: completion("A")) as server:
        for solver, cause in [
            (lambda request: request, "cannot be called with"),
            (lambda request, task: "A", "`yield`"),
        ]:
            with pytest.raises(InputError, match=cause):
                m2sv.evaluate(hosted(server, solver=solver), items, tmp_path)
    assert not server.seen


def test_a_failed_turn_is_retried_and_the_turns_before_it_are_not(items, tmp_path):
    def twice(request, task):
        reply = yield request
        history = [*request.turns, evaluation.Turn("assistant", reply.raw)]
        return (yield replace(request, history=history, prompt="Sure?", images=[]))

    outages = [failure(503, "down")]
    with serving(lambda r: outages.pop() if r.prompt == "Sure?" and outages else completion(boxed("A"))) as server:
        first, second = (m2sv.evaluate(hosted(server, solver=twice), items, tmp_path) for _ in range(2))
    assert list(first.status) == ["error", "complete", "complete"] and set(second.status) == {"complete"}
    assert len(server.seen) == 7


def test_samples_are_independent_replies_and_still_three_items(items, tmp_path):
    said = cycle("AAB")
    with serving(lambda request: completion(boxed(next(said)))) as server:
        m2sv.evaluate(hosted(server, samples=2), items, tmp_path)
        scores = m2sv.evaluate(hosted(server, samples=3), items, tmp_path)
        voted = m2sv.evaluate(hosted(server, samples=2, solver={"name": "vote", "samples": 3}), items, tmp_path)
        with pytest.warns(UserWarning, match="copies of one reply, as its `temperature` is 0"):
            m2sv.evaluate(hosted(server, samples=2, temperature=0), items[:1], tmp_path)
    assert len(server.seen) == 9 + 9 + 2 and list(scores["sample"]) == [0, 1, 2] * 3 and len(voted) == 6
    board = evaluation.leaderboard(scores).iloc[0]
    assert board.n == 3 and board.accuracy == pytest.approx(scores.correct.mean())
    m2sv.save_scores(scores, tmp_path, "zero_shot")
    assert len(m2sv.read_scores(tmp_path)) == 9 and len(m2sv.read_scores(tmp_path, repeats=False)) == 3


def test_a_sweep_is_a_run_for_each_combination_and_shrinks_what_a_server_gets(items, tmp_path):
    with serving(lambda request: completion(boxed("A"))) as server:
        sweep = {"image_size": [32, 512], "samples": [1, 2]}
        scores = m2sv.evaluate(hosted(server, sweep=sweep, samples=1), items[:1], tmp_path)
    assert scores.groupby("run", sort=False).size().to_dict() == {
        f"m (image_size {size}, samples {samples})": samples for size in (32, 512) for samples in (1, 2)
    }
    assert [pictures(request.body["messages"][0])[0].width for request in server.seen] == [32, 32, 64, 64]


def test_models_can_still_be_kept_in_sets():
    assert len({evaluation.RandomModel(), evaluation.RandomModel(), evaluation.RandomModel(seed=1)}) == 2


def test_a_profile_reaches_a_notebook_whole_and_each_solver_gets_a_direct_twin():
    model = {"backend": "openai", "model": "m"}
    big = model | {"model": "big", "image_size": 64}
    models = [model | {"samples": 2, "sweep": {"solver": ["zoom", {"name": "escalate", "model": big}]}}]
    run = params.load("quickstart", models=[*models, big, big | {"solver": "vote"}], probes={})
    again = params.load("quickstart", **run.model_dump(mode="json", include={"models"}))
    assert again.models == run.models and run.model_dump()["models"][0]["samples"] == 2
    assert [twin.describe()["run"] for _, twin in evaluation.with_direct(run.models)] == ["m, direct"] * 2 + ["big"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"solver": "votes"}, "did you mean 'vote'"),
        ({"solver": {"name": "vote", "sample": 3}}, "models.0.solver: unknown key 'sample'; did you mean 'samples'"),
        ({"solver": {"name": "zoom", "first": "crop(1, 5)"}}, "top: Field required"),
        ({"samples": 0}, "models.0.samples"),
        ({"sweep": {"temprature": [0, 1]}}, "did you mean 'temperature'"),
        ({"sweep": {"max_tokens": list(range(1, 1000))}}, "200 is the most"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        params.load("quickstart", models=[{"backend": "openai", "model": "m"} | changes])
