"""The curation loop's states, with scripted models and people."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from curation_support import (
    CAPITAL,
    DASHES,
    PARK,
    PROPOSED,
    ROAD,
    SIGN,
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
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from study_support import Visitor, overview

from mapreason import InputError, cli, evaluation, mapqa, study
from mapreason.mapqa import Curating, proposals, qualifying
from mapreason.mapqa.verdicts import Marker
from mapreason.study import store

DECISIONS = {
    PARK: {"decision": "accept", "question": PARK, "answer": "Oak Park"},
    SIGN: {"decision": "revise", "question": "What colour is the northern sign?", "answer": "blue"},
    DASHES: {"decision": "reject", "question": DASHES, "answer": ""},
}


@pytest.fixture(scope="module")
def server():
    with models() as server:
        yield server


def qualified(data, server, names):
    save_seeds(data)
    curation = mapqa.Curation(data, settings(server))
    with serve(curation.answering_task(), data) as page:
        for name in names:
            sit(page, name, lambda text: typed(right_answer(text)), lambda text: 10 * (int(text[-1]) + 1))
    assert curation.propose() == []
    return curation


def curate(data, server):
    """Take every proposed question as far as people take it."""
    curation = qualified(data, server, ["Ann", "Bo"])
    with serve(curation.answering_task(), data) as page:
        sit(page, "Ann", lambda text: typed(right_answer(text)), lambda text: 30 if text == ROAD else 4)
        flags = {SIGN: ["Vague or ambiguous"]}
        sit(page, "Bo", lambda text: typed(right_answer(text, 1), *flags.get(text, [])), lambda text: 10)
    with serve(curation.review_task(), data, "reviews.sqlite") as page:
        assert len(sit(page, "Rae", DECISIONS.get)) == 3
        assert sit(page, "Another reviewer", DECISIONS.get) == []


@pytest.fixture(scope="module")
def _curated(server, tmp_path_factory):
    curate(data := tmp_path_factory.mktemp("curated"), server)
    return data


@pytest.fixture
def data(_curated, tmp_path):
    return shutil.copytree(_curated, tmp_path / "moved")


def states(table):
    return table[table.state != "junk"].set_index("question").state.to_dict()


@pytest.mark.slow
def test_questions_end_in_their_states_and_the_export_reads_back(data, server):
    curation = mapqa.Curation(data, settings(server))
    table, rounds = curation.cull(curation.compare())
    revised = DECISIONS[SIGN]["question"]
    assert states(table) == {
        ROAD: "accepted",
        CAPITAL: "culled",
        PARK: "accepted",
        revised: "accepted",
        DASHES: "rejected",
    }
    assert rounds[["n", "accuracy", "limit", "culled", "confirms"]].values.tolist() == [
        [4, 0.25, 0.035, 1, False],
        [3, 0, 0.035, 0, True],
    ]
    assert curation.funnel(table).passed.tolist() == [6, 5, 5, 5, 4, 3, 3]
    assert curation.quintiles() == pytest.approx([14, 18, 22, 26])

    curation.export(table)
    back = mapqa.read_questions(data / "curation/questions.jsonl").set_index("question")
    columns = ["answer", "origin", "seconds", "difficulty", "map"]
    assert len(back) == 6 and all((data / "curation" / images[0]).is_file() for images in back.images)
    assert back.loc[ROAD, columns].tolist() == ["Mill Road", "human-in-the-loop", 20, "Medium", "Urban.png"]
    assert back.loc[PARK, columns].tolist() == ["Oak Park", "human-in-the-loop", 7, "Very Easy", "Urban.png"]
    assert back.loc["Which Urban gate is by tower 2", columns[1:4]].tolist() == ["seed", 30, "Very Hard"]

    asked = len(server.seen)
    again = mapqa.Curation(data, settings(server))
    assert again.propose() == [] and again.cull(again.compare())[0].equals(table)
    assert len(server.seen) == asked


@pytest.mark.slow
def test_those_who_made_a_reference_are_not_scored_against_it(data, server):
    curation = mapqa.Curation(data, settings(server))
    curation.export(curation.cull(curation.compare())[0])
    questions = mapqa.save_questions(mapqa.read_questions(data / "curation/questions.jsonl"), data, data / "curation")
    with serve(answering_task(data, questions), data) as page:
        assert sit(page, "Ann", lambda text: typed("blue")) == [DECISIONS[SIGN]["question"]]
        assert len(sit(page, "Cy", lambda text: typed("blue"))) == 6
    assert mapqa.people_answers(data, questions).person.value_counts().to_dict() == {"P3": 6, "P1": 3, "P2": 3}
    again = mapqa.Curation(data, settings(server))
    assert len(again.quiz()) == 3 and len(again.export(again.cull(again.compare())[0])) == 6


@pytest.mark.slow
def test_other_seeds_another_proposer_and_another_judge_lose_no_answer(data, server):
    before = mapqa.Curation(data).compare()
    save_seeds(data, ["Military"], each=4)
    (data / "Urban.png").unlink()
    curation = mapqa.Curation(
        data, settings(server, proposer=server.model("Is it far from here?")), server.model("judge")
    )
    curation.propose()
    after = curation.compare()
    assert after.iloc[:-1].equals(before) and after.state.iloc[-1] == "waiting"
    assert all(path.is_file() for images in after.images for path in images)
    renumbered = save_seeds(data).assign(id=["x", "y", "z"], answer="corrected")
    assert sorted(mapqa.people_answers(data, renumbered).id) == [*"xxyyzz"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guesses", "road", "park"),
    [
        ([], "untested", "untested"),
        (["Paris"], "unconfirmed", "unconfirmed"),
        (["Paris", "Oak Park"], "unconfirmed", "culled"),
        (["Paris", "Oak Park", "Rome", "Mill Road"], "accepted", "culled"),
    ],
)
def test_only_a_later_model_that_culls_nothing_confirms(data, server, guesses, road, park):
    curation = mapqa.Curation(data, settings(server, blind=[server.model(guess) for guess in guesses]))
    table = curation.cull(curation.compare())[0]
    assert (states(table)[ROAD], states(table)[PARK]) == (road, park)
    assert len(curation.export(table)) == (5 if road == "accepted" else 0)


def test_an_undecided_blind_reply_keeps_a_question_waiting_or_exported_until_people_rate_it(data, server):
    def road(second):
        curation = mapqa.Curation(data, settings(server, blind=[server.model("Paris"), server.model(second)]))
        table = curation.cull(curation.compare())[0]
        curation.export(table)
        return states(table)[ROAD]

    wordy = "Surely Mill Road, I would guess"
    assert [road(wordy), road("Rome"), road(wordy), road(wordy)] == ["untested", "accepted", "accepted", "accepted"]
    with serve(mapqa.rating_task(mapqa.replies_to_rate(data), 9), data, "ratings.sqlite") as page:
        assert sit(page, "Cy", lambda text: "right") == [ROAD]
    assert road(wordy) == "culled"


def test_whoever_answered_a_proposal_before_tests_were_noted_stays_qualified(repository, tmp_path):
    data = shutil.copytree(repository / "tests/stored/curation-1", tmp_path / "stored")
    seeds = mapqa.load_questions(data)
    mapqa.save_questions(pd.concat([seeds, seeds[:1].assign(id="new", question="Which gate is new?")]), data)
    assert set(mapqa.Curation(data, Curating(quiz=4, min_quiz=3)).qualify().status) == {"qualified"}


@pytest.mark.parametrize(("hits", "limit", "accepted"), [(3, 0.035, 99), (4, 0.035, 0), (0, 0, 99), (1, 0, 0)])
def test_the_confirming_model_is_held_to_alpha_and_an_ungraded_question_waits(hits, limit, accepted):
    table = pd.DataFrame({"state": "untested", "reason": "", "answer": "7", "id": range(100), "map": range(100)})
    first, second = (evaluation.OpenAIModel(model=name) for name in "ab")
    verdicts = {"a": pd.Series([False] * 99 + [None], dtype="boolean"), "b": pd.Series(range(99)) < hits}
    table, _ = proposals.cull(table, [first, second], lambda model, _: (verdicts[model.model], limit))
    assert ((table.state == "accepted").sum(), table.state[99]) == (accepted, "untested")


@pytest.mark.slow
def test_only_people_who_passed_that_map_type_get_its_questions_and_at_once(tmp_path, server):
    save_seeds(tmp_path, ["Urban", "Aviation"])
    curation = mapqa.Curation(tmp_path, settings(server, topics=["Urban"]))
    curation.propose()
    curation = mapqa.Curation(tmp_path, settings(server))
    with serve(curation.answering_task(), tmp_path) as page:
        for name, (good, earned) in {"Ann": ("Urban", PROPOSED), "Bo": ("Aviation", [])}.items():
            asked = sit(page, name, lambda text, good=good: typed(right_answer(text) if good in text else "No idea"))
            assert len({text.split()[1] for text in asked[:3]}) == 1 and len(asked) == 6 + len(earned)
            assert {*earned} <= {*asked}
        assert overview(page)["people"][0]["standing"] == "Aviation: failed; Urban: qualified"
    assert curation.qualify().status.tolist() == ["failed", "qualified", "qualified", "failed"]
    assert set(states(curation.compare()).values()) == {"waiting"}


@pytest.mark.parametrize(
    ("right", "wrong", "ungraded", "fit", "status"),
    [
        (115, 5, 0, None, "qualified"),
        (114, 6, 0, None, "failed"),
        (110, 10, 0, mapqa.Calibration.published(), "qualified"),
        (109, 11, 0, mapqa.Calibration.published(), "failed"),
        (100, 0, 20, None, "ungraded"),
    ],
)
def test_the_pass_mark_is_over_95_percent_once_calibrated(right, wrong, ungraded, fit, status):
    correct = pd.array([True] * right + [False] * wrong + [None] * ungraded, "boolean")
    judged = pd.DataFrame({"judge": "a judge", "map": "a", "chance": 0.0, "correct": correct})
    found = qualifying.result(judged, fit, 0.95)
    assert (found["status"], found["calibrated"]) == (status, fit is not None)


@pytest.mark.slow
def test_five_people_at_once_give_each_question_exactly_two_answers(tmp_path, server):
    curation = qualified(tmp_path, server, "ABCDE")
    with serve(curation.answering_task(), tmp_path) as page, ThreadPoolExecutor(5) as pool:
        asked = list(pool.map(lambda name: sit(page, name, typed), "ABCDE"))
    assert sorted(text for each in asked for text in each) == sorted([*PROPOSED] * 2)
    assert all(len(set(each)) == len(each) for each in asked)


@pytest.mark.slow
def test_a_seat_outlives_a_restart_and_lapses_and_a_late_answer_is_kept_but_not_counted(tmp_path, server, monkeypatch):
    curation = qualified(tmp_path, server, "ABC")
    with serve(curation.answering_task(), tmp_path) as page:
        held = Visitor(page.url, "A").deal()
    with serve(curation.answering_task(), tmp_path) as page:
        assert sit(page, "B", typed)[0] == held["view"]["question"]
        assert held["view"]["question"] not in sit(page, "C", typed)
        monkeypatch.setattr(store, "HOLD_SECONDS", 0)
        assert sit(page, "C", typed) == [held["view"]["question"]]
        assert Visitor(page.url, "A").answer(held, typed("Late")).json["kept"]
    assert curation.compare().people[1:].map(sorted).tolist() == [["B", "C"]] * 5
    assert typed("Late") in study.read_answers(tmp_path / "annotations.sqlite").response.tolist()


@pytest.mark.slow
def test_a_question_that_is_culled_later_leaves_the_export_even_if_that_has_become_the_seeds(data, server):
    def exported(*guesses):
        curation = mapqa.Curation(data, settings(server, blind=[server.model(guess) for guess in guesses]))
        curation.export(curation.cull(curation.compare())[0])
        return mapqa.read_questions(data / "curation/questions.jsonl")

    questions = exported("Paris", "Rome")
    assert {ROAD, PARK} < set(questions.question)
    mapqa.save_questions(questions.assign(id=[*"abcdef"]), data, data / "curation")
    assert set(exported("Paris", "Oak Park", "Rome").question) == set(questions.question) - {PARK}
    assert set(exported("Paris", "Oak Park", "Mill Road", "blue").question) == set(questions.question[:3])


def test_a_seed_stays_though_a_proposal_in_its_words_is_culled(data, server):
    curation = mapqa.Curation(data, settings(server, blind=[server.model(guess) for guess in ("Paris", "Rome")]))
    table = curation.cull(curation.compare())[0]
    seeds = curation.export(table).query("origin == 'seed'")
    twins = table[table.state == "accepted"].merge(seeds[["map", "question"]], on="map", suffixes=("_proposed", ""))
    curation.export(twins.assign(state="culled"))
    assert len(twins) and set(mapqa.read_questions(data / "curation/questions.jsonl").question) == set(seeds.question)


@pytest.mark.slow
@pytest.mark.parametrize("judge", [None, "judge"])
def test_agreement_does_not_depend_on_who_was_first(tmp_path, server, judge):
    pairs = [("Ogden", "North Ogden"), ("100 m", "110 m"), ("Elm", "ELM"), ("Mill Road", "It is Mill Road")]
    given = [[typed(text) for text in pair[::step]] for step in (1, -1) for pair in pairs]
    table = pd.DataFrame(map(proposals.plainest_first, given), columns=["answer", "raw"]).assign(question="Which?")
    marker = Marker(judge and server.model(judge), tmp_path, evaluation.TimeLimit(60, "", threading.Event()))
    agreed = marker.agreed(table).correct.fillna(False).tolist()
    assert agreed[:4] == agreed[4:] and (agreed[0], agreed[3]) == (False, True)


@pytest.mark.slow
def test_nobody_reviews_their_own_answer_and_a_label_means_nobody_in_another_database(tmp_path, server):
    curation = qualified(tmp_path, server, ["Ann", "", "Cy"])
    with serve(curation.answering_task(), tmp_path) as page:
        ann = Visitor(page.url, "Ann")
        ann.answer(hers := ann.deal(), typed("North"))
        sit(page, "guest-01", lambda text: typed("South"))
        sit(page, "Cy", lambda text: typed("East"))
    with serve(curation.review_task(), tmp_path, "reviews.sqlite") as page:
        guest = Visitor(page.url, "")
        assert guest.send("/api/me").json.items() >= {"person": "guest-01", "total": 5}.items()
        assert guest.send("/api/answered-as", {"name": "Nobody"}).status == 400
        assert guest.send("/api/answered-as", {"name": " GUEST-01"}).status == 200 and guest.deal()["turn"] is None
        assert "show your own answers" in guest.deal()["closing"]
        link = Visitor(page.researcher_link).send("/api/researcher/links", {"answered_as": "Cy"}).json["link"]
        assert Visitor(link).send("/api/me").json["total"] == 1
        reviewed = sit(page, "ann", lambda text: DECISIONS[DASHES])
    assert set(reviewed) == set(PROPOSED) - {hers["view"]["question"]}


@pytest.mark.slow
def test_a_new_seed_undoes_neither_the_calibration_nor_a_pass(data, server, repository):
    shutil.copytree(repository / "tests/stored/mapqa-run-1/mapqa", data / "mapqa")
    scores = pd.read_parquet(data / "mapqa/scores.parquet").assign(judge="rules")
    scores.to_parquet(data / "mapqa/scores.parquet")
    save_seeds(data, each=4)
    curation = mapqa.Curation(data, settings(server, quiz=4, pass_mark=0.5))
    assert curation.calibration.invert(0.5) == pytest.approx(0.505, abs=0.0005)
    assert curation.qualify()[["status", "calibrated"]].values.tolist() == [["qualified", True]] * 2
    assert mapqa.Curation(data, judge=server.model("judge")).calibration is None
    # The fit stays with the verdicts that it describes, when another judge's scores take its place.
    scores.assign(judge="judge").to_parquet(data / "mapqa/scores.parquet")
    assert mapqa.Curation(data, settings(server), server.model("Rome")).qualify().calibrated.all()


def test_a_review_that_is_started_again_has_its_decisions_and_deals_none_again(data):
    with serve(mapqa.Curation(data).review_task(), data, "reviews.sqlite") as page:
        told = overview(page)
        assert [item["answers"] for item in told["items"]] == [1] * 3 and told["people"][0]["state"] == "finished"
        assert Visitor(page.url, "Cy").deal().items() >= {"turn": None, "answered": 0, "waiting": ""}.items()


def test_a_proposal_never_takes_the_place_of_a_seed(data, server):
    (data / "reviews.sqlite").unlink()
    seed = {"decision": "revise", "question": "which Urban gate is by TOWER 1?", "answer": "Door 9"}
    with serve(mapqa.Curation(data).review_task(), data, "reviews.sqlite") as page:
        rae = Visitor(page.url, "Rae")
        assert "already has that question" in rae.answer(turn := rae.deal(), seed).json["detail"]
        assert rae.answer(turn, seed | {"question": "Which Urban gate is by tower 3"}).json["kept"]
    save_seeds(data, each=4)
    curation = mapqa.Curation(data, settings(server))
    table = curation.cull(curation.compare())[0]
    assert table.query("answer == 'Door 9'")[["state", "reason"]].values.tolist() == [["duplicate", "already a seed"]]
    assert sorted(curation.export(table).answer) == ["Gate 0", "Gate 1", "Gate 2", "Gate 3", "Mill Road"]


def test_a_map_that_fails_is_tried_again_and_holds_up_no_other(tmp_path):
    save_seeds(tmp_path, ["Urban", "Aviation"])
    broken = ["Aviation"]

    def reply(request):
        return failure(400, "Bad image") if any(name in request.prompt for name in broken) else completion(ROAD)

    with serving(reply) as server:
        proposer = evaluation.OpenAIModel(model="a", base_url=server.url, attempts=1)
        curation = mapqa.Curation(tmp_path, Curating(proposer=proposer))
        for _ in range(2):
            assert [text.split(":")[0] for text in curation.propose()] == ["Aviation.png"]
        broken.clear()
        assert curation.propose() == [] and len(server.seen) == 4
    assert curation.proposals()[["map", "state"]].values.tolist() == [
        ["Urban.png", "proposed"],
        ["Aviation.png", "proposed"],
    ]


def sifted(text, status="complete", limit=3):
    request = {"digests": ["a"], "examples": ["Where is the old mill?"], "batch": "b"}
    lines = proposals._sift(request, {"raw": text, "status": status}, {}, limit)
    return [(line["question"], line["reason"]) for line in lines]


def test_each_line_of_a_reply_is_kept_or_recorded_as_junk_or_duplicate():
    lines = {
        "Sure, here you go:": ("Sure, here you go:", "not a question"),
        "**1.** Which road is widest? Answer: A4": ("Which road is widest?", ""),
        "2) which road is WIDEST ?": ("which road is WIDEST ?", "proposed before"),
        "- Where is the old mill?": ("Where is the old mill?", "copies an example"),
        "Q4: Name the lake north of Ely.": ("Name the lake north of Ely.", ""),
        "5. Why?": ("Why?", "too short"),
        "1.5 km east of Ely is what?": ("1.5 km east of Ely is what?", ""),
        "7. Which hill is the highest?": ("Which hill is the highest?", "more than were asked for"),
        "8. Which of the": ("Which of the", "cut off"),
    }
    assert sifted("<think>Is this one a question?</think>\n" + "\r\n\r\n".join(lines), "truncated") == [*lines.values()]
    assert sifted("[THINK]Is this one a question?[/THINK]Where is the **old** ford?<|im_end|>") == [
        ("Where is the old ford?", "")
    ]
    assert sifted("◁think▷Is this one a question?", "truncated") == sifted("", "refused")
    assert sifted("", "refused") == [("", "no reply")]


@given(st.text(), st.integers(1, 3))
def test_any_reply_leaves_a_record_and_no_more_questions_than_were_asked_for(text, limit):
    lines = sifted(f"{text}\nIs it {text} far from here?", limit=limit)
    assert lines and sum(not reason for _, reason in lines) <= limit


def test_examples_are_of_the_map_type_and_new_maps_come_first(tmp_path):
    save_seeds(tmp_path, ["Urban", "Aviation"], each=60)
    (tmp_path / "new").mkdir()
    Image.new("RGB", (9, 9)).save(tmp_path / "new" / "Port.PNG")
    requests = mapqa.Curation(tmp_path, Curating(new_maps={"Urban": tmp_path / "new"})).requests()
    assert requests["map"].tolist() == ["Aviation.png", "Port.PNG", "Urban.png"]
    for row in requests.itertuples():
        assert row.prompt.count(f"Which {row.topic} gate") == row.prompt.count("gate") == 50 and "30 new" in row.prompt
    with pytest.raises(InputError, match="no seed question has the map type 'urban'"):
        mapqa.Curation(tmp_path, Curating(topics="urban")).requests()


def test_one_model_cannot_confirm_itself():
    twice = [{"backend": "openai", "model": "a", "name": name, "temperature": n} for n, name in enumerate("xy")]
    with pytest.raises(ValueError, match="confirms nothing"):
        Curating(blind=twice)


def test_a_run_with_nothing_in_it_has_an_empty_funnel(tmp_path):
    curation = mapqa.Curation(tmp_path)
    table, rounds = curation.cull(curation.compare())
    assert curation.funnel(table).passed.sum() == 0 and rounds.empty and curation.export(table).empty
    assert list(mapqa.people_answers(tmp_path, curation.seeds)) == ["person", "id", "raw", "seconds"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mapqa-quickstart"], "run notebook 20"),
        (["mapqa-quickstart", "--task", "rate"], "no judged replies"),
        (["mapqa-quickstart", "--task", "curate"], "nobody can qualify"),
        (["mapqa-quickstart", "--task", "review"], "no question is waiting"),
        (["mapqa-quickstart", "--tag-failures"], "is for m2sv"),
        (["quickstart", "--task", "rate"], "is for MapQA"),
    ],
)
def test_annotate_says_what_it_lacks(tmp_path, capsys, arguments, message):
    assert cli.main(["annotate", *arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_a_version_1_curation_opens_whole(repository, tmp_path):
    data = shutil.copytree(repository / "tests/stored/curation-1", tmp_path / "stored")
    curation = mapqa.Curation(data, Curating(quiz=3, min_quiz=3))
    assert curation.qualify()[["person", "status"]].values.tolist() == [["P1", "qualified"], ["P2", "qualified"]]
    assert curation.compare()[["state", "answer"]].values.tolist() == [
        ["junk", ""],
        *(["untested", answer] for answer in ("Mill Road", "Paris", "Oak Park", "blue")),
        ["rejected", ""],
    ]
    rated = pd.DataFrame({"question": ["Which?"], "answer": "Gate 1", "raw": "the first gate", "status": "complete"})
    assert mapqa.read_ratings(data, rated).tolist() == [True]

    (data / "curation/proposals.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer mapreason"):
        curation.compare()
