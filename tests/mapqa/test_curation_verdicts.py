"""A verdict stands and a pass stays, whatever the judge or the person does next."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from curation_support import (
    PARK,
    ROAD,
    answering_task,
    models,
    right_answer,
    save_seeds,
    serve,
    settings,
    sit,
    typed,
)
from fake_servers import completion, failure, serving
from study_support import Visitor, overview

from mapreason import evaluation, mapqa
from mapreason.mapqa import curation_pages

KEY = "sk-a-secret-that-is-quoted-back"


@pytest.fixture(scope="module")
def server():
    with models() as server:
        yield server


@pytest.fixture
def data(repository, tmp_path):
    """Written by b494a43 with a judge model: Ann and Bo passed, Cy failed, and ROAD was accepted and exported."""
    return shutil.copytree(repository / "tests/stored/curation-2", tmp_path / "data" / "loop")


@pytest.fixture
def judging(monkeypatch):
    """A judge whose `mood` can be changed. When it is well, it passes everything."""
    monkeypatch.setattr(curation_pages, "FIRST_RETRY_S", 0.1)
    monkeypatch.setattr(curation_pages, "PAUSE", 0)
    monkeypatch.setattr(curation_pages, "PATIENCE_S", 0.2)
    monkeypatch.setenv("JUDGE_KEY", KEY)
    over = threading.Event()

    def reply(request):
        if judge.mood == "hangs":
            over.wait(60)
        replies = {"refuses": failure(401, f"Incorrect key {KEY}"), "rambles": completion("Well, <b>who</b> knows")}
        return replies.get(judge.mood, completion("Verdict: correct"))

    with serving(reply) as judge:
        judge.mood = "well"
        judge.model = evaluation.OpenAIModel(model="new", base_url=judge.url, api_key_env="JUDGE_KEY", attempts=1)
        yield judge
        over.set()


@contextmanager
def curating(data, server, judge, **changes):
    with serve(mapqa.Curation(data, settings(server, **changes), judge).answering_task(), data) as page:
        page.verdicts = lambda search="": researcher.send(f"/api/researcher/verdicts?search={search}").json
        page.rule = lambda row, right: researcher.send("/api/researcher/verdicts", {"key": row["key"], "right": right})
        researcher = Visitor(page.researcher_link)
        yield page


def until(condition):
    deadline = time.monotonic() + 40
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def standings(page):
    return {each["person"]: each["standing"].removeprefix("Urban: ") for each in overview(page)["people"]}


def run_all(data, server, judge, **changes):
    """As notebook 24 does: each person's status, each question's state, and the exported questions."""
    curation = mapqa.Curation(data, settings(server, **changes), judge)
    people, table = curation.qualify(), curation.cull(curation.compare())[0]
    curation.export(table)
    states = pd.read_csv(data / "curation/states.csv")[["id", "state", "reason"]].values.tolist()
    return people.status.tolist(), states, mapqa.read_questions(data / "curation/questions.jsonl").question.tolist()


def test_a_stored_curation_keeps_its_states_and_buys_nothing_under_another_judge_or_none(data, server, judging):
    states = pd.read_csv(data / "curation/states.csv")[["id", "state", "reason"]].values.tolist()
    exported = mapqa.read_questions(data / "curation/questions.jsonl").question.tolist()
    expected = (["qualified", "qualified", "failed"], states, exported)
    assert ROAD in exported and run_all(data, server, judging.model) == expected and not judging.seen
    shutil.rmtree(data / "verdicts")
    assert run_all(data, server, None) == run_all(data, server, judging.model) == expected and not judging.seen


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:new. ")
@pytest.mark.parametrize(("mood", "cause"), [("refuses", "HTTP 401"), ("hangs", "no reply came within 1 s")])
def test_a_failing_judge_delays_only_new_answers_and_is_asked_again(data, server, judging, mood, cause):
    judging.mood = mood
    with curating(data, server, judging.model, judge_timeout_s=1) as page:
        sit(page, "Di", lambda text: typed(f"By {right_answer(text)}"), patience_s=0)
        (trouble,) = until(lambda: overview(page)["troubles"])
        assert cause in trouble and "3 new answer(s) wait" in trouble and KEY not in trouble
        assert "is unavailable" in Visitor(page.url, "Di").deal()["waiting"]
        sit(page, "Ed", lambda text: typed(right_answer(text)))  # The same words as Ann's, which have their verdicts.
        passed = dict.fromkeys(["Ann", "Bo", "Ed"], "qualified")
        assert standings(page) == passed | {"Cy": "failed", "Di": "ungraded"}
        assert page.verdicts()["waiting"]["total"] == 3
        judging.mood = "well"
        until(lambda: standings(page)["Di"] == "qualified" and not overview(page)["troubles"])


@pytest.mark.slow
def test_a_rambling_judge_is_asked_three_times_and_then_the_researcher_settles_it(data, server, judging):
    judging.mood = "rambles"
    with curating(data, server, judging.model) as page:
        sit(page, "Di", lambda text: typed("The first" if text.endswith("0") else right_answer(text)))
        until(lambda: "must be marked by the person running" in Visitor(page.url, "Di").deal()["waiting"])
        assert "replied 3 times with no verdict on 1" in overview(page)["troubles"][0]
    with curating(data, server, judging.model) as page:
        (row,) = page.verdicts()["waiting"]["rows"]
        assert (row["about"], row["answer"], row["said"]) == ("Di, Urban test", "The first", "Well, <b>who</b> knows")
        assert (
            Visitor(page.url, "Di").send("/api/researcher/verdicts", {"key": row["key"], "right": True}).status == 401
        )
        assert [page.rule(row, "yes").status, page.rule({"key": "x"}, True).status] == [400, 404]
        assert page.rule(row, True).status == 200
        assert standings(page)["Di"] == "qualified" and overview(page)["troubles"] == []
    assert run_all(data, server, judging.model)[0][-1] == "qualified" and len(judging.seen) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:new. ")
def test_two_reviewers_share_the_disputes_and_get_a_new_pair_only_if_the_judge_fails_on_it(data, server, judging):
    judging.mood = "hangs"
    curation = mapqa.Curation(data, settings(server, proposer=server.model("Is it far from here?")), judging.model)
    curation.propose()
    with serve(curation.answering_task(), data) as page:
        assert [len(sit(page, name, lambda text: typed("Quite"))) for name in ("Ann", "Bo", "Cy")] == [1, 1, 0]
    judging.mood, asked = "refuses", len(judging.seen)
    with serve(curation.review_task(), data, "reviews.sqlite") as page:
        until(lambda: len(judging.seen) > asked and overview(page)["troubles"])
        reviewers = [Visitor(page.url, name) for name in ("Rae", "Sam", "Tom")]
        turns = [each.deal() for each in reviewers]
        assert len({turn["view"]["question"] for turn in turns}) == 3
        for each, turn in zip(reviewers, turns, strict=True):
            each.answer(turn, {"decision": "reject", "question": turn["view"]["question"], "answer": ""})
        assert [item["answers"] for item in overview(page)["items"]] == [1] * 4
        until(lambda: not Visitor(page.url, "Uma").deal()["waiting"] and not overview(page)["troubles"])


def test_asking_again_keeps_to_the_cap(data, server, judging):
    judging.mood = "rambles"
    with serve(answering_task(data, mapqa.load_questions(data)[:1]), data) as page:
        sit(page, "Di", lambda text: typed("The first"))
    capped = judging.model.model_copy(update={"input_price": 1000, "output_price": 0, "max_dollars": 2})
    curation = mapqa.Curation(data, settings(server), capped)
    with pytest.warns(UserWarning, match="spending cap"):
        curation.qualify()
    assert len(judging.seen) == 2 and "spending cap" in curation.trouble


@pytest.mark.slow
def test_the_researcher_overrules_a_pair_a_blind_reply_and_a_test(data, server):
    def state_of(question):
        run_all(data, server, None)
        return (
            pd.read_csv(data / "curation/states.csv").set_index("question").loc[question, ["state", "reason"]].tolist()
        )

    assert state_of(PARK) == ["in review", "the answers differ"]
    with curating(data, server, None) as page:
        page.rule(*page.verdicts("agree+park")["given"]["rows"], True)
        page.rule(*page.verdicts("rome+crosses")["given"]["rows"], True)
        assert (state_of(PARK)[0], state_of(ROAD)[0]) == ("unconfirmed", "culled")
        for row in page.verdicts("cy,+wrong")["given"]["rows"]:
            page.rule(row, True)
        assert standings(page)["Cy"] == "qualified"
        page.rule(page.verdicts("ann,")["given"]["rows"][0], False)
        assert standings(page)["Ann"] == "failed"
    assert state_of(PARK) == ["in review", "an answerer no longer qualifies"]


def test_a_pass_outlasts_later_errors_new_references_and_a_higher_pass_mark(data, server):
    with curating(data, server, None) as page:
        sit(page, "Di", lambda text: typed(right_answer(text)))
    before = run_all(data, server, None)
    with serve(answering_task(data, save_seeds(data, each=6)), data) as page:
        for name in ("Ann", "Cy", "Di"):
            assert len(sit(page, name, lambda text: typed("Gate 77"))) == 3
    assert run_all(data, server, None, quiz=6)[:2] == before[:2]
    save_seeds(data, answer="Door 9{}")
    assert run_all(data, server, None, pass_mark=0.999)[:2] == before[:2]
    save_seeds(data, ["Military"])
    assert run_all(data, server, None)[0] == ["qualified"] * 3


@pytest.mark.slow
def test_ctrl_c_and_a_restart_do_not_wait_for_a_judge_that_hangs(data, server, judging, tmp_path):
    judging.mood = "hangs"
    with serve(answering_task(data, mapqa.load_questions(data)), data) as page:
        sit(page, "Di", lambda text: typed("Some gate"), patience_s=0)
    profile = {"profile": "loop", "benchmark": "mapqa", "curation": {"quiz": 3, "min_quiz": 3}, "study": {"port": 0}}
    (tmp_path / "loop.yml").write_text(json.dumps(profile | {"judge": judging.model.model_dump(mode="json")}))
    command = ["-m", "mapreason", "annotate", tmp_path / "loop.yml", "--task", "curate", "--out", tmp_path]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ctrl-C" in line for line in process.stdout) and until(lambda: judging.seen)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) in (0, 130)  # The judge would take a minute.
        finally:
            process.kill()
