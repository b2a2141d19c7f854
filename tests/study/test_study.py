import io
import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import urlsplit

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from pydantic import ValidationError
from study_support import Visitor, make_items, make_task, saved, start

from mapreason import InputError, study
from mapreason.study import Item, store
from mapreason.study import server as serve


@pytest.fixture
def server(tmp_path):
    with start(make_task(tmp_path, practice=1), tmp_path) as running:
        yield running


def test_a_sitting_is_practice_and_then_every_item_once(server, tmp_path):
    Visitor(server.url, "Ada").finish()
    answers = saved(tmp_path)
    assert answers["practice"].tolist() == [True, False, False, False, False]
    assert answers["position"].tolist() == [1, 1, 2, 3, 4]
    assert sorted(answers["id"][1:]) == ["node0-armA", "node1-armB", "node2-armC", "node3-armA"]
    assert answers["correct"].tolist() == answers["id"].str.endswith("A").tolist()
    assert answers.dtypes["correct"] == "bool"


@pytest.mark.slow
def test_order_depends_on_the_person_and_the_seed_alone(tmp_path):
    task = make_task(tmp_path, 8)

    def order(folder, name, seed):
        with start(task, tmp_path / folder, seed) as server:
            Visitor(server.url, name).finish()
        return saved(tmp_path / folder)["id"].tolist()

    first = order("a", "Ada", 0)
    assert first == order("b", "Ada", 0)
    assert order("c", "Bo", 0) != first != order("d", "Ada", 1)


@pytest.mark.slow
@given(st.lists(st.integers(1, 5), min_size=30, max_size=60), st.integers())
def test_items_of_one_group_are_kept_apart(sizes, seed):
    items = [Item(f"{g}-{n}", (), (), {}, str(g), False, "") for g, size in enumerate(sizes) for n in range(size)]
    remaining, seen = store.shuffled(items, seed, "Ada"), []
    assert remaining == store.shuffled(reversed(items), seed, "Ada")
    while remaining:
        seen.append(store.following(remaining, seen))
        remaining.remove(seen[-1])
    assert sorted(item.id for item in seen) == sorted(item.id for item in items)
    assert all(len({item.group for item in seen[n : n + 4]}) == 4 for n in range(len(seen) - 3))


def test_the_server_alternates_between_groups(tmp_path):
    items = make_items(tmp_path, range(12)).assign(group=[0, 1] * 6)
    with start(study.ChoiceTask("t", [], items), tmp_path) as server:
        Visitor(server.url, "Ada").finish()
    assert all(a != b for a, b in pairwise(saved(tmp_path).merge(items, on="id")["group"]))


def test_nothing_that_the_browser_gets_depends_on_a_scored_answer(tmp_path):
    def transcript(answer):
        items = make_items(tmp_path, range(3)).assign(answer=answer)
        with start(study.ChoiceTask("t", [], items), tmp_path / answer) as server:
            ada = Visitor(server.url, "Ada")
            replies = [ada.send("/api/me")]
            for turn in (1, 2, 3):
                replies += [ada.send("/api/turns", {}), ada.send(f"/api/turns/{turn}/images/0")]
                replies += [ada.answer({"turn": turn})]
            replies.append(ada.send("/api/turns", {}))
        assert {reply.status for reply in replies} == {200}
        return [(reply.data, {k.lower(): v for k, v in reply.headers.items() if k != "date"}) for reply in replies]

    when_right = transcript("A")
    assert when_right == transcript("B")
    assert not any(word in repr(when_right) for word in ("node", "-arm", "etag", "last-modified"))


def test_feedback_comes_only_after_a_practice_answer_and_turns_cannot_be_skipped(server):
    ada = Visitor(server.url, "Ada")
    turn = ada.deal()
    assert set(turn["view"]) == {"question", "options", "captions"}
    assert ada.send("/api/turns/2/images/0").status == ada.answer({"turn": 2}).status == 400
    assert Visitor(server.url, "Bo").answer(turn).status == 400
    assert ada.answer(turn, "B").json == {"kept": True, "feedback": {"answer": "A"}}


def test_images_lose_their_metadata_and_keep_their_pixels(tmp_path):
    items = make_items(tmp_path, [0])
    png, jpeg = items["images"][0]
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("note", "heading 271")
    exif[0x010E] = "heading 271"
    Image.effect_noise((64, 48), 50).convert("RGB").save(png, pnginfo=text)
    Image.open(png).save(jpeg, exif=exif)
    with start(study.ChoiceTask("t", [], items), tmp_path) as server:
        ada = Visitor(server.url, "Ada")
        ada.deal()
        for index, path in enumerate((png, jpeg)):
            sent = ada.send(f"/api/turns/1/images/{index}").data
            assert b"heading" in path.read_bytes() and b"heading" not in sent
            assert Image.open(io.BytesIO(sent)).tobytes() == Image.open(path).tobytes()


def test_answers_sent_at_once_or_again_are_kept_once(server, tmp_path):
    ada = Visitor(server.url, "Ada")
    turn = ada.deal()
    assert ada.deal() == turn
    with ThreadPoolExecutor(3) as pool:
        kept = list(pool.map(lambda letter: ada.answer(turn, letter, showing=letter.lower()).json["kept"], "ABC"))
    winner = "ABC"[kept.index(True)]
    assert sum(kept) == 1
    assert ada.answer(turn, winner, showing=winner.lower()).json["kept"]
    assert saved(tmp_path)["response"].tolist() == [winner]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"response": "Z"}, {"response": ["A"]}, {"seconds": -1}, {"seconds": float("nan")}, {"response": "A" * 70_000}],
)
def test_a_malformed_answer_is_refused(server, tmp_path, change):
    ada = Visitor(server.url, "Ada")
    assert ada.answer(ada.deal(), **change).status in (400, 413)
    assert saved(tmp_path).empty


def test_names(server):
    assert Visitor(server.url, "Zoë K").token == Visitor(server.url, "  zoe\u0308   k ").token
    assert [Visitor(server.url, "").send("/api/me").json["person"] for _ in "12"] == ["guest-01", "guest-02"]
    for name in ("x" * 41, "a\0b", "\ud800", "Link-01"):
        assert Visitor(server.url).send("/api/join", {"name": name}).status == 400


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_open_sign_up_is_for_this_computer_only(server, headers):
    visitor = Visitor(server.url)
    assert visitor.send("/api/join", {"name": "Eve"}, **headers).status == 403
    assert visitor.send("/api/join", {"name": "Ada"}, Origin=server.url.rstrip("/")).status == 200


@pytest.mark.slow
def test_a_shared_study_takes_only_its_links_which_last_and_stay_secret(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    task = make_task(tmp_path)
    with start(task, tmp_path) as server:
        walk_in = Visitor(server.url, "Ada").token
    with start(task, tmp_path, people=3) as server:
        tokens = {person: urlsplit(link).fragment for person, link in server.links.items()}
    with start(task, tmp_path, people=2) as server, start(task, tmp_path / "other", people=1) as other:
        assert server.links == {person: f"{server.url}#{tokens[person]}" for person in ("link-01", "link-02")}
        for token in ("", walk_in, tokens["link-03"], urlsplit(other.links["link-01"]).fragment):
            assert Visitor(f"{server.url}#{token}").send("/api/turns", {}).status == 401
        assert Visitor(server.url).send("/api/join", {"name": "Eve"}).status == 403
        Visitor(server.links["link-02"]).finish()
    study.export(tmp_path / "study.sqlite", tmp_path / "answers.csv")
    written = (tmp_path / "answers.csv").read_text() + caplog.text + repr(server)
    assert "link-02" in written and tokens["link-02"] not in written


def test_settings_say_when_a_study_is_shared_and_where():
    assert not any(study.Study(host=host).shared for host in ("127.0.0.1", "localhost", "::1"))
    behind_proxy = study.Study(public_url="https://lab.example/maps")
    assert behind_proxy.shared and study.Study(host="0.0.0.0").shared and study.Study(people=1).shared
    assert serve.address(behind_proxy, 80) == "https://lab.example/maps/"
    assert serve.address(study.Study(host="0.0.0.0"), 80) == f"http://{socket.gethostname()}:80/"
    assert serve.address(study.Study(host="::1"), 80) == "http://[::1]:80/"
    with pytest.raises(ValidationError, match="an address like"):
        study.Study(public_url="lab.example")


def test_a_busy_port_is_named_and_harms_no_running_study(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for folder in (tmp_path, tmp_path / "new"):
            with pytest.raises(InputError, match=f"port {port} .* in use"):
                start(make_task(tmp_path), folder, port=port)
    assert not (tmp_path / "new").exists()
    assert Visitor(server.url, "Ada").deal()["turn"] == 1


def test_serving_again_replaces_the_server(server, tmp_path):
    with start(make_task(tmp_path, practice=1), tmp_path, port=urlsplit(server.url).port) as second:
        server.stop()
        server.wait()
        assert second.url == server.url
        assert Visitor(second.url, "Ada").deal()["turn"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda items: items.iloc[:0], "has no items"),
        (lambda items: items.drop(columns="answer"), "lack the columns answer"),
        (lambda items: items.assign(answer="Z"), "item node0-armA: the answer 'Z' is not among"),
        (lambda items: items.assign(options="ABC"), "options must be a list"),
        (lambda items: items.assign(images=[["absent.png"]] * 2), "absent.png: No such file"),
        (lambda items: items.assign(images=[[__file__]] * 2), "not an image"),
        (lambda items: pd.concat([items, items]), "node0-armA appears more than once"),
        (lambda items: items.assign(group=7), "shares the group 7 with a practice item"),
    ],
)
def test_bad_items_are_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        study.ChoiceTask("t", [], change(make_items(tmp_path, range(2))), make_items(tmp_path, [9]).assign(group=7))


@pytest.mark.slow
def test_reading_answers_loads_no_web_framework(tmp_path):
    code = "import sys; from mapreason import study; study.read_answers('x'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {"fastapi", "uvicorn", "pandas"} & set(loaded.stdout.split()) == {"pandas"}
