"""People's verdicts on models' replies, and what the new kinds of task accept."""

import io

import pandas as pd
import pytest
from curation_support import answering_task, right_answer, save_seeds, serve, sit, typed
from PIL import Image
from study_support import Visitor

from mapreason import mapqa
from mapreason.study import VerdictTask


def scores(runs=("secret-a", "secret-b"), each=10):
    rows = [
        {"id": f"{topic}{n}", "run": run, "topic": topic, "question": f"{topic} {n}?", "answer": "7", "map": topic}
        | {"raw": f"<think>Hm.</think>Final answer: {n}{run[-1]}", "status": "complete", "correct": n == 7}
        for run in runs
        for topic, count in {"Urban": each * 5, "Military": each}.items()
        for n in range(count)
    ]
    return pd.DataFrame(rows).astype({"correct": "boolean"})


def test_the_sample_is_seeded_spread_evenly_and_blind_to_the_judge():
    items = mapqa.rating_task(scores(), 20, 0).items
    assert items.groupby([items.question.str[0], items.candidate.str[-1]]).size().tolist() == [5] * 4
    turned = scores().assign(correct=lambda table: ~table.correct)[::-1]
    assert set(mapqa.rating_task(turned, 20, 0).items.id) == set(items.id)
    assert set(mapqa.rating_task(scores(), 20, 1).items.id) != set(items.id)


def test_the_majority_stands_for_exactly_those_texts_whatever_runs_come_and_go(tmp_path):
    rated = scores(["secret-a"]).head(3)
    assert mapqa.read_ratings(tmp_path, rated).isna().all()
    votes = {"0a": ["right", "right", "wrong"], "1a": ["wrong", "wrong", "wrong"], "2a": ["right", "wrong"]}
    with serve(mapqa.rating_task(rated, 9, 0), tmp_path, "ratings.sqlite") as page:
        for person in range(2):
            visitor = Visitor(page.url, str(person))
            while (turn := visitor.deal())["turn"] is not None:
                assert turn["view"].keys() - {"captions"} == {"question", "reference", "candidate"}
                assert "secret" not in str(turn)
                assert visitor.answer(turn, True).status == 400
                visitor.answer(turn, votes[turn["view"]["candidate"]][person])
    with serve(mapqa.rating_task(rated.head(2), 9, 0), tmp_path, "ratings.sqlite") as page:
        visitor = Visitor(page.url, "third")
        while (turn := visitor.deal())["turn"] is not None:
            visitor.answer(turn, "wrong")
    later = pd.concat([rated.assign(run="new", id="other"), rated.assign(answer="8"), rated.assign(raw="No.")])
    found = mapqa.read_ratings(tmp_path, later)
    assert found.dtype == "boolean" and found.index.equals(later.index)
    assert found.tolist() == [True, False, *[pd.NA] * 7]


def test_undecided_replies_are_offered_first_and_a_rating_settles_them(tmp_path):
    replies = scores(["a"]).head(9)
    replies.loc[4, "raw"] = "Surely 7, as I read it."
    judged = mapqa.judge(replies, None, tmp_path)
    assert judged.index[judged.verdict == "undecided"].tolist() == [4, 7]
    with serve(mapqa.rating_task(judged, 5), tmp_path, "ratings.sqlite") as page:
        visitor = Visitor(page.url, "Ann")
        for _ in range(3):
            turn = visitor.deal()
            visitor.answer(turn, "wrong" if turn["view"]["candidate"] == "7a" else "right")
    judged = mapqa.judge(replies, None, tmp_path)
    assert judged.verdict.tolist() == [*["wrong"] * 4, "right", *["wrong"] * 4]
    assert judged.index[judged.judge_raw == mapqa.BY_PEOPLE].tolist() == [4, 7]


def test_a_rating_of_a_reply_as_an_earlier_release_showed_it_still_counts(tmp_path):
    rated = scores(["a"]).head(2).assign(raw="It is **7** here.")
    shown = rated.head(1).assign(reference="7", candidate=rated.raw, group="g", images=[[]])
    with serve(VerdictTask("MapQA verdicts", ["Grade."], shown), tmp_path, "ratings.sqlite") as page:
        visitor = Visitor(page.url, "Ann")
        visitor.answer(visitor.deal(), "right")
    assert mapqa.read_ratings(tmp_path, rated).tolist() == [True, pd.NA]


def test_nobody_rates_what_they_typed_themselves(tmp_path):
    questions = save_seeds(tmp_path)
    with serve(answering_task(tmp_path, questions[:2]), tmp_path) as page:
        sit(page, "Ann", lambda text: typed("Gate 9"))
    replies = questions.assign(raw="Gate 9", run="People", status="complete", correct=False)
    with serve(mapqa.rating_task(replies, 9), tmp_path, "ratings.sqlite") as page:
        assert sit(page, "ANN", lambda text: "wrong") == [questions.question[2]]
        assert len(sit(page, "Bo", lambda text: "wrong")) == 3


def test_an_answer_given_after_rating_a_reply_to_its_question_is_not_counted(tmp_path):
    questions = save_seeds(tmp_path)
    with serve(answering_task(tmp_path, questions), tmp_path) as page:
        sit(page, "Ann", lambda text: typed("Gate 1"))
    replies = questions[:2].assign(raw="Gate 9", run="model", status="complete", correct=False)
    with serve(mapqa.rating_task(replies, 9), tmp_path, "ratings.sqlite") as page:
        assert [len(sit(page, name, lambda text: "wrong")) for name in ("Ann", "bo")] == [2, 2]
    with serve(mapqa.Curation(tmp_path, mapqa.Curating(quiz=3, min_quiz=3)).answering_task(), tmp_path) as page:
        sit(page, "Bo", lambda text: typed(right_answer(text)))
        assert "seen too many of its right answers" in Visitor(page.url, "Bo").deal()["closing"]
        assert "did not reach the pass mark" in Visitor(page.url, "Ann").deal()["closing"]
    counted = mapqa.people_answers(tmp_path, questions).groupby("person").id.agg(sorted)
    assert counted.to_dict() == {"P1": sorted(questions.id), "P2": [questions.id[2]]}


def test_rating_says_beforehand_that_it_cannot_give_a_fit():
    few = scores()
    enough = few.assign(correct=few.index % 10 == 0)
    assert "it called 4 of 120 different ones right" in mapqa.rating_task(few, 200).trouble()
    assert "a weaker model" in mapqa.why_no_fit(few.assign(correct=~few.correct))
    assert "a fit needs 30" in mapqa.rating_task(enough, 20, min_ratings=30).trouble()
    assert mapqa.rating_task(enough, 200, min_ratings=30).trouble() == ""


def test_an_open_answer_is_required_and_a_flag_needs_its_reason(tmp_path):
    with serve(answering_task(tmp_path, save_seeds(tmp_path)), tmp_path) as page:
        visitor = Visitor(page.url, "Ann")
        turn, flagged = visitor.deal(), typed("None", "Too difficult")
        assert "Gate" not in str(turn) and ".png" not in str(turn)
        for response in (
            "A",
            typed(" "),
            typed("x" * 1001),
            typed("\ud83d"),
            typed("A", "Dull"),
            flagged | {"why": ""},
        ):
            assert visitor.answer(turn, response).status == 400
        assert visitor.answer(turn, flagged).json["kept"]


def test_a_study_keeps_a_changed_map_and_refuses_a_tile_that_is_not_there(tmp_path):
    with serve(answering_task(tmp_path, save_seeds(tmp_path)), tmp_path) as page:
        visitor = Visitor(page.url, "Ann")
        visitor.deal()
        Image.new("RGB", (9, 9)).save(tmp_path / "Urban.png")
        assert [visitor.send(f"/api/turns/1/images/{part}").status for part in ("0", "0/0/5/5", "1")] == [200, 400, 400]


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_the_107_megapixel_chart_is_served_to_its_last_pixel(tmp_path, outside_data):
    chart = {"id": "1", "question": "Where?", "answer": "Here", "map": "noaa"}
    chart["images"] = [outside_data / "maps/noaa-san-francisco.png"]
    with serve(answering_task(tmp_path, pd.DataFrame([chart])), tmp_path) as page:
        visitor = Visitor(page.url, "Ann")
        assert visitor.deal()["view"]["maps"][0]["width"] == 11419
        parts = [visitor.send(f"/api/turns/1/images/{part}").data for part in ("0", "0/0/22/18")]
    assert [Image.open(io.BytesIO(part)).size for part in parts] == [(1428, 1168), (155, 122)]
