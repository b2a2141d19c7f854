"""Tagging errors, by a served model and by people, and the notebooks that show it."""

import json
import signal
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import toy_town
from chromium import at, begin, press
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from study_support import Visitor

from mapreason import InputError, evaluation, m2sv, runner, study
from mapreason.m2sv.failures import read_tags

TRACE = (
    "Along **arrow B** the park is on the left,\nand the shadows fall to the north. <img src=x> {0} costs $5 or $6. "
    "The photo has its park on the right, so B fits. Final answer: \\boxed{B}"
)
SWAP, CUE = "Left-right swap", "Unreliable cue"


def reply(*tags):
    return json.dumps({"tags": [{"mode": mode, "quote": quote} for mode, quote in tags]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reply((SWAP, "the park is on the left")), ({SWAP: "the park is on the left"}, 0)),
        (reply(("left–right SWAP", "“arrow B the Park”")), ({SWAP: "arrow B** the park"}, 0)),
        (reply((CUE, "left, and the shadows")), ({CUE: "left,\nand the shadows"}, 0)),
        (reply((SWAP, "the park is on the right")), ({}, 1)),
        (reply((SWAP, "the park ... so B fits")), ({}, 1)),
        (reply((SWAP, "the park"), (CUE, ""), (CUE, None), (CUE, "he shadows fall")), ({}, 4)),
        (reply(("Bad luck", "the park is on the left"), (CUE, "the shadows fall")), ({CUE: "the shadows fall"}, 1)),
        (f"Draft: {reply((CUE, 'the shadows fall'))}\n```json\n{reply()}\n```", ({}, 0)),
        (f"<think>{reply((CUE, 'the shadows fall'))}</think> I cannot say.", None),
        (f"<think>{reply((CUE, 'the shadows fall'))}", None),
        (reply((CUE, "the shadows fall")) + ' No: {"tags": [{"mode": ', None),
        ('{"reason": "shade", "tags": [{"mode": "Unreliable cue", "quote": "so B fits"}]}', ({CUE: "so B fits"}, 0)),
        ('{"tags": ["Unreliable cue"]}', ({}, 1)),
        ('{"tags": "none"}', None),
        ("Unreliable cue", None),
    ],
)
def test_a_tag_stands_only_on_a_quote_from_the_trace(text, expected):
    assert read_tags(text, TRACE) == expected


@pytest.mark.slow
@given(st.text(), st.text(), st.data())
def test_whatever_is_quoted_a_passage_that_stands_is_in_the_trace(trace, noise, data):
    quote = data.draw(st.sampled_from([noise, trace, trace[len(trace) // 3 :]]))
    tags, voided = read_tags(reply((CUE, quote)), trace)
    assert len(tags) + voided == 1 and all(passage in trace for passage in tags.values())


def answer_b(folder, items):
    """Save the scores of a served model that always writes TRACE, beside a baseline's."""
    with serving(lambda _: completion(TRACE)) as server:
        models = [evaluation.OpenAIModel(model="Talker", base_url=server.url), evaluation.ConstantModel()]
        scores = m2sv.combine(m2sv.evaluate(model, items, folder) for model in models)
    m2sv.save_scores(scores, folder, "zero_shot")
    return scores


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town") / "data" / "quickstart"
    items = toy_town.build_town(folder, test=40, train=40)
    return answer_b(folder, items), items, folder


@pytest.mark.slow
def test_only_reasoned_errors_are_drawn_and_a_larger_sample_holds_the_smaller(town):
    scores, items, _ = town
    few, every = (m2sv.errors_to_tag(scores, items, count) for count in (5, 1000))
    assert set(every["run"]) == {"Talker"} and set(every["id"]) == set(items["id"][items["answer"] != "B"])
    assert list(few["case"]) == list(every["case"][:5])
    assert m2sv.errors_to_tag(scores.iloc[:0], None, 5).empty
    with pytest.raises(InputError, match="no run has a wrong answer with reasoning"):
        m2sv.tagging_task(m2sv.errors_to_tag(scores[scores["run"] != "Talker"], items, 5))


@pytest.mark.slow
@pytest.mark.parametrize("images", [2, 0])
def test_a_tagger_is_asked_once_and_only_its_whole_readable_replies_are_verdicts(town, tmp_path, images):
    errors = m2sv.errors_to_tag(town[0], town[1] if images else None, 3)
    good = reply((CUE, "the shadows fall"), (SWAP, "words never written"))
    replies = iter([completion(good), completion("No idea."), completion(good, "length")])
    with serving(lambda _: next(replies)) as server:
        tagger = evaluation.OpenAIModel(model="Tagger", base_url=server.url, concurrency=1)
        tags, again = (m2sv.tag_by_model(tagger, errors, tmp_path) for _ in range(2))
    assert list(tags["status"]) == ["complete", "unreadable", "truncated"] and tags.equals(again)
    assert list(tags["tags"]) == [{CUE: "the shadows fall"}, {}, {}] and list(tags["voided"]) == [1, 0, 0]
    assert set(tags["kind"]) == {"model-labelled"} and len(server.seen) == 3
    first = server.seen[0]
    assert TRACE in first.prompt and "Talker" not in first.prompt and ("not available" in first.prompt) == (not images)
    assert len(first.body["messages"][-1]["content"]) == images + 1


def tag(visitor, response):
    turn = visitor.send("/api/turns", {}).json["turn"]
    timing = {"showing": "1", "seconds": 1, "hidden_seconds": 0, "input": "mouse", "window_width": 900}
    return visitor.send(f"/api/turns/{turn}/answer", {"response": response, **timing}).status


def serve(errors, folder, **settings):
    return study.serve(m2sv.tagging_task(errors), folder / "tags.sqlite", study.Study(port=0, **settings))


@pytest.mark.slow
def test_people_s_tags_are_checked_kept_and_tied_to_the_trace(town, tmp_path):
    errors = m2sv.errors_to_tag(town[0], town[1], 2)
    with serve(errors, tmp_path) as server:
        ada = Visitor(server.url, "Ada")
        assert "Talker" not in json.dumps(ada.send("/api/turns", {}).json)
        for wrong in ([CUE], {"Bad luck": ""}, {CUE: "never written"}, {CUE: 1}, None):
            assert tag(ada, wrong) == 400
        assert tag(ada, {CUE: "shadows", SWAP: ""}) == tag(ada, {}) == 200
    tags = m2sv.tags_by_people(errors, tmp_path)
    assert list(tags["tags"]) == [{CUE: "shadows", SWAP: ""}, {}] and set(tags["tagger"]) == {"Volunteer P1"}
    assert m2sv.tags_by_people(m2sv.errors_to_tag(town[0], None, 1000), tmp_path)["tags"].equals(tags["tags"])
    assert m2sv.tags_by_people(errors.assign(trace=TRACE + " More."), tmp_path).empty


def test_tagging_in_a_browser_by_mouse_and_keyboard(page, town, tmp_path):
    errors = m2sv.errors_to_tag(town[0], town[1], 2)
    with serve(errors, tmp_path, people=1) as server:
        assert "The model chose B" in begin(page, server.links["link-01"], progress="Item 1 of 2")
        passage = page.locator(".passage")
        assert passage.text_content() == TRACE and page.locator("img").count() == 2
        assert page.locator("img").first.bounding_box()["x"] < passage.bounding_box()["x"]
        expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("Choose at least one tag")
        start = TRACE.index("the shadows")
        select = "(e, at) => getSelection().setBaseAndExtent(e.firstChild, at, e.firstChild, at + 16)"
        passage.evaluate(select, start)
        page.get_by_role("button", name=CUE).click()
        for key in "133":
            page.keyboard.press(key)
        expect(page.locator(".tags [aria-pressed=true]")).to_have_count(2)
        page.keyboard.press("Enter")
        at(page, "Item 2 of 2")
        for key in "50":
            page.keyboard.press(key)
        press(page, "Save")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert list(m2sv.tags_by_people(errors, tmp_path)["tags"]) == [{CUE: "the shadows fall", SWAP: ""}, {}]


def test_the_gallery_filters_by_run_outcome_and_tag(town):
    scores, items, _ = town
    errors = m2sv.errors_to_tag(scores, items, 2)
    tags = errors.assign(tags=[{CUE: "the shadows fall", SWAP: ""}, {SWAP: ""}], tagger="T", kind="model-labelled")
    gallery = m2sv.Gallery(scores, items, tags)
    assert len(gallery.select("Talker", "right")) == (items["answer"] == "B").sum()
    assert list(gallery.select(tag=CUE)["tags"]) == [[(CUE, "T", "model-labelled", "the shadows fall")]]
    assert gallery.sheet(gallery.select(tag=SWAP)).height == 610


@pytest.mark.slow
def test_the_command_line_and_the_three_notebooks_work_together(town):
    _, items, folder = town
    out, wrong = folder.parents[1], (items["answer"] != "B").sum()
    start = "import mapreason.cli; mapreason.cli.main()"
    command = [sys.executable, "-c", start, "annotate", "quickstart", "--tag-failures", "--out", out]
    with subprocess.Popen([*command, "--set", "study.port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            ada = Visitor(process.stdout.readline().split()[-1], "Ada")
            for _ in range(wrong):
                context = ada.send("/api/turns", {}).json["view"]["context"]
                assert tag(ada, {SWAP: ""} if "is A" in context else {}) == 200
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 0 and len(pd.read_csv(folder / "tags.csv")) == wrong

    def respond(request):
        swap = [(SWAP, "the park is on the left")] * ("The correct arrow is A" in request.prompt)
        return completion(reply(*swap, (CUE, "the shadows fall"), ("Symmetry trap", "not in the trace")))

    with serving(respond) as server:
        tagger = json.dumps([{"backend": "openai", "model": "Tagger", "base_url": server.url}])
        changes = [f"failures.taggers={tagger}", "matcher.steps=4", "probes.items=20", "probes.models=Always A"]
        runner.run("quickstart", "08,10,11", [*changes, "probes.only=[]"], str(out))

    def table(name):
        return pd.read_csv(out / "figures" / "quickstart" / f"{name}.csv")

    shares = table("10_prevalence").set_index(["panel", "mode"])["share"]
    share_of_a = (items["answer"] == "A").sum() / wrong
    by_model, by_people = shares["Tagger (model-labelled)"], shares["Tagged by people"]
    assert list(by_model[[SWAP, CUE, "Symmetry trap"]]) == pytest.approx([share_of_a, 1, 0])
    assert list(by_people[[SWAP, CUE]]) == pytest.approx([share_of_a, 0])
    assert list(table("10_mode_counts").set_index("tagger").loc["Tagged by people", ["verdicts", CUE]]) == [wrong, 0]
    assert table("10_taggers").set_index("tagger")["tags_voided"]["Tagger"] == wrong
    assert list(table("10_kappa").iloc[0][[SWAP, CUE]]) == [1, 0] and len(table("10_gallery")) == 2
    same_road = table("11_consistency").query("run == 'Always A'").set_index("probe")["same_road"]
    assert dict(same_road) == {"letters": 0, "turn_90": 1, "turn_180": 1, "turn_270": 1, "both_mirrored": 1}
    assert table("11_changes").set_index(["run", "probe"])["change"]["Always A", "vote"] == 0
    board = table("leaderboard")
    assert set(board["run"]) == set(m2sv.read_scores(folder)["run"]) == {"Talker", "Always A", "Cross-view matcher"}
    assert set(board["n"]) == {40}
    for path in folder.glob("notebooks/*.ipynb"):
        outputs = [each for cell in nbformat.read(path, 4).cells for each in cell.get("outputs", [])]
        assert not [each for each in outputs if each.get("name") == "stderr"]

    runner.run("quickstart", "08", ["matcher.steps=0"], str(out))
    assert set(table("leaderboard")["run"]) == {"Talker", "Always A"}
