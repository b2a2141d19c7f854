"""`mapreason run --dry-run` says what a run would send, and does nothing."""

import json
import re
import socket

import pandas as pd
import pytest
import toy_town
from fake_servers import completion, serving
from PIL import Image

from mapreason import evaluate, m2sv, mapqa, params
from mapreason.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*it is blank")]
PRICES = {"input_price": 500, "output_price": 5000}  # The fake's usual reply costs $1.


@pytest.fixture
def bill(tmp_path, monkeypatch, capsys):
    """Each line's stored count, and its ranges of requests and dollars."""

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    def read(profile, *changes, **keys):
        before, given = files(), [*changes, *(f"{key}={json.dumps(value)}" for key, value in keys.items())]
        with monkeypatch.context() as patch:
            patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # Or it asks for the student's config.
            patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a dry run used the network"))
            assert main(["run", profile, "--dry-run", "--out", str(tmp_path), "--set", "seed=0", *given]) == 0
        assert files() == before
        read.text = capsys.readouterr().out
        rows = [re.split(r"\s{2,}", line) for line in read.text.splitlines() if line[:2].isdigit()]
        rows = [row for row in rows if row[0] != "16"]  # It lists the same runs again, on their controls.
        numbers = [
            [[float(x) for x in re.findall(r"[\d.]+", cell.replace(",", ""))] for cell in row[2:5]] for row in rows
        ]
        return {row[1]: (stored[0], sent, dollars) for row, (stored, sent, dollars) in zip(rows, numbers, strict=True)}

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return read


def test_it_counts_what_is_then_sent_and_brackets_its_price(tmp_path, bill):
    folder = tmp_path / "data/quickstart"
    toy_town.build_town(folder, test=24, train=5)
    items = m2sv.built_items(folder, 0)
    with serving(lambda request: completion("Unsure." if "reply" not in request.prompt else "Choice: A")) as server:
        model = {"backend": "openai", "model": "m", "base_url": server.url, "limit": 20, **PRICES}
        models = [model, model | {"solver": {"name": "vote", "samples": 3, "jitter": 0.1}}, model | {"solver": "zoom"}]
        models += [model | {"model": "b", "batch": True}, model | {"model": "c", "max_dollars": 1}]
        keys = {"models": models, "experiments": [], "extractor": model | {"model": "x"}}
        first, run = bill("quickstart", **keys), params.load("quickstart", models=models)
        m2sv.save_scores(m2sv.evaluate(run.models[0], items[:12], folder), folder, "zero_shot")
        second = bill("quickstart", **keys)
        assert len(server.seen) == 12
        m2sv.evaluate(run.models[1], items, folder)
        # The vote's first samples are the direct run's requests, and are billed there.
        assert (
            second["m, vote of 3 jittered"][:2] == (12, [len(server.seen) - 12 - 8])
            and "8 more are shared" in bill.text
        )
    assert first["m"][:2] == (0, [20]) and first["m"][2][0] < 20 < first["m"][2][1]
    assert second["m"][:2] == (12, [8]) and 5 < second["m"][2][0] < 8 < second["m"][2][1] < 11
    assert first["m, zoom"][1] == [20, 100] and first["c"][2] == [1] and "max_dollars will stop it" in bill.text
    assert first["b"][2] == pytest.approx([dollars / 2 for dollars in first["m"][2]], abs=0.01)
    assert second["extractor x"][1] == [items[:12].n_options.nunique()]  # It is asked no text twice.
    assert second["extractor, of replies to come: x"][1] == [0, 20]


def test_probes_and_the_ladder_are_counted_exactly_with_nothing_drawn(tmp_path, bill):
    folder = tmp_path / "data/quickstart"
    toy_town.build_town(folder, test=30)
    items = m2sv.built_items(folder, 0)
    with serving(lambda request: completion("Final answer: A")) as server:
        model = {"backend": "openai", "model": "m", "base_url": server.url, "limit": 3, **PRICES}
        keys = {"models": [model], "experiments": [], "probes": {"models": ["m"]}, "skills": {"rungs": ["left_of"]}}
        bill("quickstart", on_request=[], **keys)
        rows = re.findall(r"(?m)^(11|15) .*m +0 +(\d+) ", bill.text)
        run, ladder = params.load("quickstart", **keys), m2sv.Ladder(folder)
        evaluate(run.models[0], m2sv.Probes(items, folder, run.probes).task(3), folder)
        sent = [len(server.seen)]
        for images in ("own", "none"):
            ladder.score(run.models[0], ladder.questions(items, ["left_of"], run.skills.items), images)
            sent.append(len(server.seen) - sum(sent))
    assert [int(count) for _, count in rows] == sent and all(sent)


def test_the_shipped_profiles_are_priced_before_anything_exists_and_with_no_key(bill):
    paper = bill("paper", "traces.teacher={backend: openai, model: t}")
    assert paper["street views from google"] == (0, [20_000], [140]) and paper["maps from google"][2] == [40]
    assert paper["teacher t"] == (0, [10_000], []) and "plus 1 line(s) with no known limit" in bill.text
    lines = bill("mapqa")
    assert lines["GPT-4o (rerun), tiles"][1] == [499] and lines["judge, of replies to come: gpt-4o"][1] == [0, 1996]


def test_mapqa_is_counted_without_cutting_a_tile(tmp_path, bill):
    Image.new("RGB", (900, 600), "green").save(tmp_path / "map.png")
    asked = pd.DataFrame({"question": ["Where?", "What?", "When?"], "answer": "mill", "images": "map.png"})
    asked.to_csv(tmp_path / "questions.csv", index=False)
    folder = tmp_path / "data/mapqa-quickstart"
    questions = mapqa.save_questions(mapqa.read_questions(tmp_path / "questions.csv"), folder, tmp_path)
    with serving(lambda request: completion("Final answer: a mill")) as server:
        model = {"backend": "openai", "model": "m", "base_url": server.url, "tile_size": 300, **PRICES}
        replies = mapqa.ask(params.load("mapqa", models=[model]).models, questions[:2], folder, "downscaled")
        mapqa.save_replies(replies, folder)
        lines = bill("mapqa-quickstart", models=[model], views=["tiles", "downscaled"], judge=model, curation={})
    assert lines["m, tiles"][:2] == (0, [3]) and lines["m, downscaled"][:2] == (2, [1])
    assert lines["judge m"][1] == [2] and lines["judge, of replies to come: m"][1] == [0, 4]
