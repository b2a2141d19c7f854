"""One link for a crowd, a few items each, and attention checks."""

import io
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from pydantic import ValidationError
from study_support import Visitor, choice_task, enter, join, make_task, overview, saved, start, text_task

from mapreason import InputError, m2sv, params, study
from mapreason._pipeline import pages
from mapreason.study import places
from mapreason.study.database import connect

DONE = "https://example.org/complete?cc=S3CRET"
CROWD = {"id_parameter": "PROLIFIC_PID", "completion_url": DONE}


def serve(task, folder, **settings):
    settings = study.Study(port=0, **{"practice": 0, "crowd": CROWD} | settings)
    return study.serve(study.form_for(task, settings, folder), study.database_of(task, folder), settings)


def sit(visitor, response="B", count=100):
    """Returns the questions that were asked."""
    asked = []
    while len(asked) < count and (turn := visitor.deal())["turn"]:
        assert visitor.answer(turn, response).json == {"kept": True, "feedback": None}
        asked.append(turn["view"]["question"])
    return asked


@pytest.fixture
def an_hour_passes(monkeypatch):
    now = time.time
    return lambda: monkeypatch.setattr(places.time, "time", lambda: now() + 3600)


def test_consent_comes_first_and_the_completion_address_last(tmp_path):
    with start(make_task(tmp_path, 2, practice=1), tmp_path, crowd=CROWD | {"consent": "May we?"}) as server:
        assert enter(server, "PROLIFIC_PID=a1&STUDY_ID=7") == {"consent": "May we?"}
        assert overview(server)["people"] == [] and Visitor(server.url).send("/api/turns", {}).status == 401
        visitor, static = join(server, "a1"), Path(study.__file__).with_name("static")
        paths = ["/", "/api/door", "/api/me", "/kind.js", *(f"/{path.name}" for path in static.glob("*.js"))]
        replies = [visitor.send(path) for path in paths]
        for _ in range(3):
            replies += [turn := visitor.send("/api/turns", {}), visitor.answer(turn.json)]
        assert {reply.status for reply in replies} == {200}
        assert not any(b"S3CRET" in reply.data for reply in replies)
        assert visitor.deal()["completion"] == DONE and "completion" not in join(server, "b2").deal()
        assert enter(server, "PROLIFIC_PID=a1") == {"token": visitor.token}
        asked = [("", None), ("/answers.csv", None), ("/people.csv", None), ("/links", {})]
        assert {visitor.send(f"/api/researcher{path}", body).status for path, body in asked} == {401}
        assert visitor.send("/api/join", {"name": "b2"}).status == 403
    with start(None, tmp_path, crowd=CROWD | {"completion_url": f"{DONE}2"}) as again:
        assert visitor.deal()["completion"] == f"{DONE}2"
        assert enter(again, "PROLIFIC_PID=c3") == {"consent": "May we?"} and again.unapplied == ["crowd"]


def test_a_report_withholds_the_completion_address(tmp_path):
    run = params.Run(out=tmp_path, study={"crowd": CROWD})
    texts = [f"study = {{'crowd': {CROWD}}}", f"--set 'study.crowd.completion_url={DONE}'", {"crowd": CROWD}]
    assert all("S3CRET" not in str(each) and "withheld" in str(each) for each in pages.without_names(texts, run))


def test_an_address_without_one_real_id_is_turned_away(tmp_path):
    with start(make_task(tmp_path), tmp_path, crowd=CROWD, public_url="https://lab.example/maps") as server:
        local = Visitor(f"http://127.0.0.1:{server._port}")

        def refused(query):
            return local.send("/api/crowd", {"query": query, "agreed": True}).json.get("refused")

        assert {refused(query) for query in ("", "PROLIFIC_PID=", "other=a1")} == {"no id"}
        bad = ["{{%PROLIFIC_PID%}}", "%7B%7B%25PROLIFIC_PID%25%7D%7D", "${id}", "null", "x" * 101, "a&PROLIFIC_PID=b"]
        assert {refused(f"PROLIFIC_PID={each}") for each in bad} == {"bad id"}
        assert refused("PROLIFIC_PID={{%PROLIFIC_PID%}}&PROLIFIC_PID=a1") is None
        assert local.send("/maps?PROLIFIC_PID=a1").headers["Location"] == "./maps/?PROLIFIC_PID=a1"


def test_a_full_study_lets_its_own_return_and_gives_away_the_place_of_one_who_left(tmp_path, an_hour_passes):
    with serve(choice_task(tmp_path, 2), tmp_path, people=2) as server:
        with ThreadPoolExecutor(6) as pool:
            replies = list(pool.map(lambda n: enter(server, f"PROLIFIC_PID=p{n}", agreed=True), range(6)))
        assert replies.count({"refused": "full"}) == 4
        stays, leaves = (join(server, f"p{n}") for n, reply in enumerate(replies) if "token" in reply)
        sit(stays), sit(leaves, count=1)
        assert enter(server, "PROLIFIC_PID=late") == {"refused": "full"}
        an_hour_passes()
        assert sorted(person["state"] for person in overview(server)["people"]) == ["finished", "left"]
        join(server, "late")
        assert enter(server, "PROLIFIC_PID=later") == {"refused": "full"}
        assert len(sit(leaves)) == 1 and leaves.deal()["completion"] == DONE


def test_what_was_abandoned_or_failed_is_given_out_again_and_nobody_is_stranded(tmp_path, an_hour_passes, caplog):
    task = choice_task(tmp_path, 7)
    with serve(task, tmp_path, per_person=2, answers_per_item=1, attention=["7"]) as server:
        good, careless, gone = (join(server, name) for name in ("good", "=1-1", "gone"))
        hands = [set(sit(good)), set(sit(careless, "A"))]
        assert careless.deal()["completion"] == DONE
        assert len(hands[0]) == len(hands[1]) == 3 and hands[0] & hands[1] == {"Question 6"}
        gone.deal()
        an_hour_passes()
        spare = join(server, "spare")
        sit(join(server, "d")), sit(join(server, "e"))
        assert [item["answers"] for item in overview(server)["items"]] == [1] * 6
        assert server.places.people_needed == 5 and not overview(server)["is_full"]  # Three give no interval.
        sit(join(server, "f")), sit(join(server, "g"))
        assert enter(server, "PROLIFIC_PID=h") == {"refused": "full"} and overview(server)["is_full"]
        assert overview(server)["people"][0].items() >= {"answered": 2, "total": 2, "attention": "1 of 1"}.items()
        assert len(sit(spare)) == 3 and spare.deal()["completion"] == DONE
        download = Visitor(server.researcher_link).send("/api/researcher/people.csv").data
    assert not caplog.text and download == (tmp_path / "studies" / "signs.people.csv").read_bytes()
    paid = pd.read_csv(io.BytesIO(download))[["person", "finished", "passed_attention"]].head(3)
    assert paid.to_numpy().tolist() == [["good", "yes", "yes"], ["'=1-1", "yes", "no"], ["gone", "no", "yes"]]

    scores, people = study.scores(task, tmp_path), study.participants(task, tmp_path)
    assert people["left_out"].tolist() == ["", "failed the attention check", "did not finish", *[""] * 5]
    assert people["few_each"].all() and (people["total"] == 2).all()
    assert len(scores) == 14 and "7" not in set(scores["id"])
    assert not any(name in scores.to_csv() + people.to_csv() for name in ("good", "=1-1", "spare"))


def test_colleagues_can_share_out_the_items_too(tmp_path):
    with serve(choice_task(tmp_path, 4), tmp_path, crowd=None, per_person=2, answers_per_item=1) as server:
        asked = [sit(Visitor(server.url, name)) for name in ("Ann", "Bo", "Cy", "Di", "Ed", "Flo")]
    assert len({*asked[0], *asked[1]}) == 4 and list(map(len, asked)) == [2, 2, 2, 2, 2, 0]


@pytest.mark.parametrize("seed", range(12))
def test_hands_are_even_and_repeat_no_cluster(tmp_path, seed):
    chance = random.Random(seed)
    size = chance.randint(2, 5)
    groups = [str(group) for group in range(chance.randint(20, 30)) for _ in range(chance.randint(1, 3))]
    items = [study.Item(str(n), (), (), {}, group, False, str(n)) for n, group in enumerate(groups)]
    dealer, counts = places.Places(items, study.Study(per_person=size), seed), Counter()
    db = connect(tmp_path / "a.sqlite", create=True)
    db.executescript("PRAGMA foreign_keys = OFF; BEGIN")
    for person in map(str, range(40)):
        db.execute("INSERT INTO people VALUES (?, ?, ?)", [person] * 3)
        dealer.arrive(db, person)
        hand = dealer.hand(db, person)
        counts.update(item.id for item in hand)
        assert len({item.group for item in hand}) == len(hand) == size
        assert max(counts.values()) - min(counts[item.id] for item in items) <= 1
    db.close()


def test_a_check_costs_a_whole_cluster_only_where_one_item_gives_another_away(tmp_path):
    task, settings = choice_task(tmp_path, 6), study.Study(practice=1, attention=["6"])
    task = task.with_items(task.items.assign(cluster=list("aabbcc")))
    task.is_ordered = True
    form = study.form_for(task, settings, tmp_path)
    assert (list(form.practice["id"]), list(form.items["id"])) == (["3"], list("1256"))
    assert list(study.form_for(m2sv.ArrowTask(task.items), settings, tmp_path).items["id"]) == ["1", "6"]


def test_a_typed_check_is_marked_by_the_rules_and_comes_at_no_set_place(tmp_path):
    task = text_task(tmp_path, 6)
    task = task.with_items(task.items.assign(level=["easy", "hard", "easy", "hard", "hard", "hard"]))
    with serve(task, tmp_path, attention={"where": {"level": "easy"}, "may_miss": 1}) as server:
        for n, text in enumerate(["mill road", "Oak Lane", "Mill Road.", "MILL ROAD"]):
            sit(join(server, f"p{n}"), {"answer": text, "flags": [], "why": ""})
    people = study.participants(task, tmp_path)
    assert people["attention_passed"].tolist() == [2, 0, 2, 2] and (people["left_out"] != "").sum() == 1
    checks = study.read_answers(server.database).query("attention")
    assert set(checks["id"]) == {"1", "3"} and checks["position"].nunique() > 2 and checks["position"].max() < 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crowd": CROWD | {"completion_url": "javascript:alert(1)"}}, "the whole address"),
        ({"crowd": CROWD | {"consent": "consent.txt"}}, "the text itself"),
        ({"attention": {"ids": ["1"], "may_miss": 1}}, "nobody could fail"),
        ({"attention": {"count": 1}}, "either `ids` or `where`"),
        ({"attention": {"where": {"level": "easy"}}}, "no column level"),
        ({"attention": {"where": {"question": "Question 1"}}}, "matches 1 item"),
        ({"attention": [1, 2]}, "none would be left"),
    ],
)
def test_bad_settings_are_refused_before_anyone_comes(tmp_path, settings, message):
    with pytest.raises((InputError, ValidationError), match=message):
        serve(choice_task(tmp_path, 2), tmp_path, **settings)
    assert saved(tmp_path).empty and not (tmp_path / "studies").exists()
