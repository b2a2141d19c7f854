"""Running a study: the researcher's page, who is let in, and the CSV that is kept beside the database."""

import io
from urllib.parse import urlsplit

import pandas as pd
import pytest
from study_support import Visitor, make_items, make_task, overview, saved, start

from mapreason import study

TAB = {"Sec-Fetch-Site": "same-origin"}


def answer(visitor, letters, **changes):
    for letter in letters:
        assert visitor.answer(visitor.deal(), letter, **changes).status == 200


def tagging(folder):
    items = make_items(folder, range(2)).assign(context="The correct arrow is A.", text="It looks like B.")
    return study.TaggingTask("Why?", [], items, {"Swap": "Left for right."})


def test_only_whoever_answered_all_their_items_has_finished(tmp_path):
    with start(make_task(tmp_path, 3, practice=1), tmp_path, people=4) as server:
        first, second, third, _ = map(Visitor, server.links.values())
        answer(first, "A", seconds=99)
        answer(first, "A", seconds=2)
        answer(first, "A", seconds=4)
        answer(second, "AB")
        third.deal()
        states = [person["state"] for person in overview(server)["people"]]
        assert states == ["in progress", "in progress", "practising", "not started"]
        answer(first, "A", seconds=9)
        told = overview(server)
    columns = ["state", "answered", "total", "median_seconds"]
    assert [[person[name] for name in columns] for person in told["people"][:2]] == [
        ["finished", 3, 3, 4],
        ["in progress", 1, 3, 2.5],
    ]
    assert pd.Timestamp(told["people"][0]["last_answer"]) == saved(tmp_path)["answered_at"].max()
    assert sorted((item["answers"], item["agreement"]) for item in told["items"]) == [(1, None), (1, None), (2, 0)]


def test_agreement_is_the_share_of_pairs_who_said_the_same(tmp_path):
    with start(make_task(tmp_path, 1), tmp_path) as server:
        for name, letter in enumerate("BAAA"):
            answer(Visitor(server.url, str(name)), letter)
        (item,) = overview(server)["items"]
    assert (item["agreement"], item["right"], item["responses"]) == (0.5, 3, [["A", 3], ["B", 1]])


def test_no_persons_link_opens_the_researchers_page_and_its_link_is_no_persons(tmp_path):
    with start(make_task(tmp_path), tmp_path, people=1) as server:
        for visitor in (Visitor(server.links["link-01"]), Visitor(server.url)):
            asked = [("", None), ("/answers.csv", None), ("/links", {})]
            assert [visitor.send(f"/api/researcher{path}", body).status for path, body in asked] == [401] * 3
        assert Visitor(server.researcher_link).send("/api/turns", {}).status == 401
        assert urlsplit(server.researcher_link).fragment not in repr(server)


def test_a_new_link_and_the_researchers_own_outlive_a_restart_which_changes_no_byte(tmp_path):
    with start(task := make_task(tmp_path), tmp_path, people=1) as server:
        made = Visitor(server.researcher_link).send("/api/researcher/links", {}).json
        assert server.links[made["person"]] == made["link"] and made["person"] == "link-02"
        answer(Visitor(made["link"]), "A")
    before = (tmp_path / "study.sqlite").read_bytes()
    with start(task, tmp_path, people=1) as again:
        assert (again.links, again.researcher_link) == (server.links, server.researcher_link)
        download = Visitor(again.researcher_link).send("/api/researcher/answers.csv").data
    assert pd.read_csv(io.BytesIO(download))["person"].tolist() == ["link-02"]
    assert download == (tmp_path / "study.csv").read_bytes()
    assert (tmp_path / "study.sqlite").read_bytes() == before


def test_raising_people_hands_out_no_link_that_the_researcher_already_made(tmp_path):
    with start(task := make_task(tmp_path), tmp_path, people=1) as server:
        made = Visitor(server.researcher_link).send("/api/researcher/links", {}).json
    with start(task, tmp_path, people=3) as again:
        assert list(again.links) == ["link-01", "link-03", "link-04", "link-02"]
        assert again.links["link-02"] == made["link"]


def test_someone_who_signed_up_before_the_study_was_shared_can_be_let_back_in(tmp_path):
    with start(task := make_task(tmp_path), tmp_path) as server:
        token = Visitor(server.url).send("/api/join", {"name": "Bob"}).json["token"]
        answer(Visitor(f"{server.url}#{token}"), "A")
    with start(task, tmp_path, people=1) as shared:
        bob, researcher = Visitor(f"{shared.url}#{token}"), Visitor(shared.researcher_link)
        assert bob.send("/api/turns", {}).status == 401
        assert researcher.send("/api/researcher/links", {"person": "Rob"}).status >= 400
        assert researcher.send("/api/researcher/links", {"person": "Bob"}).json["link"] == f"{shared.url}#{token}"
        answer(bob, "B")
        assert overview(shared)["people"][0]["answered"] == 2


def test_a_name_in_use_is_asked_about(tmp_path):
    with start(make_task(tmp_path), tmp_path) as server:

        def join(name, if_taken):
            return Visitor(server.url).send("/api/join", {"name": name, "if_taken": if_taken}).json

        first = Visitor(f"{server.url}#{join('Ann', 'ask')['token']}")
        answer(first, "AB")
        second = Visitor(f"{server.url}#{join('ann ', 'new')['token']}")
        assert second.send("/api/me").json.items() >= {"person": "Ann (2)", "answered": 0}.items()
        asked = join("ANN", "ask")
        assert "token" not in asked
        assert [(each["person"], each["answers"]) for each in asked["namesakes"]] == [("Ann", 2), ("Ann (2)", 0)]
        assert [join(name, "resume")["token"] for name in ("Ann", "Ann (2)")] == [first.token, second.token]


@pytest.mark.parametrize("people", [None, 1])
@pytest.mark.parametrize("folder", [".", "another database"])
def test_a_volunteers_tab_cannot_enter_the_tagging_that_follows_on_its_port(tmp_path, people, folder):
    with start(make_task(tmp_path), tmp_path, people=people) as server:
        tab = Visitor(server.links["link-01"]) if people else Visitor(server.url, "Ada")
        turn = tab.deal()
    with start(tagging(tmp_path), tmp_path / folder, port=tab.address.port, people=people) as server:
        assert tab.send("/api/turns", {}, **TAB).status == tab.answer(turn).status == 401
        assert tab.send("/api/door", **TAB).json["open"] is False
        assert Visitor(f"http://{tab.address.netloc}").send("/api/join", {"name": "Ada"}, **TAB).status == 403
        if people:
            tagger = Visitor(server.links["link-01"])
        else:
            token = tab.send(f"{urlsplit(server.url).path}api/join", {"name": "Bo"}, **TAB).json["token"]
            tagger = Visitor(f"{server.url}#{token}")
        assert "correct arrow" in tagger.deal()["view"]["context"]


def test_a_mistyped_address_says_whom_to_ask(tmp_path):
    with start(make_task(tmp_path), tmp_path, contact="<Mo> {at} the lab") as server:
        lost = Visitor(server.url).send("/link/01")
    assert lost.status == 404 and b"ask &lt;Mo&gt; {at} the lab" in lost.data and b'"../page.css"' in lost.data


def test_the_csv_has_each_answer_before_the_server_stops(tmp_path):
    with start(make_task(tmp_path), tmp_path) as server:
        people = [Visitor(server.url, name) for name in ("Zed", 'A, "b"')]
        for number, visitor in enumerate(people * 3, 1):
            answer(visitor, "A")
            assert len(pd.read_csv(tmp_path / "study.csv")) == number
            if number == 4:
                (tmp_path / "study.csv").unlink()
        live = (tmp_path / "study.csv").read_text().splitlines()
        study.export(tmp_path / "study.sqlite", tmp_path / "export.csv")
    assert sorted(live) == sorted((tmp_path / "export.csv").read_text().splitlines())
    assert (tmp_path / "study.csv").read_bytes() == (tmp_path / "export.csv").read_bytes()


@pytest.mark.parametrize("obstacle", ["a folder", "somebody's own file"])
def test_a_csv_that_cannot_be_written_is_marked_and_costs_no_answer(tmp_path, obstacle):
    csv, mark = tmp_path / "study.csv", tmp_path / "study.csv.STALE.txt"
    csv.mkdir() if obstacle == "a folder" else csv.write_text("my,notes\n")
    with start(make_task(tmp_path), tmp_path) as server:
        answer(ada := Visitor(server.url, "Ada"), "A")
        assert "behind its database" in overview(server)["troubles"][0] and "behind" in mark.read_text()
        assert csv.is_dir() or csv.read_text() == "my,notes\n"
        csv.rename(tmp_path / "moved")
        answer(ada, "B")
        assert overview(server)["troubles"] == [] and not mark.exists()
        assert pd.read_csv(csv)["response"].tolist() == ["A", "B"]
