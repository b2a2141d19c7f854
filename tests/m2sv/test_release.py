"""Reading the authors' release: whole, in part, and over HTTP."""

import json
import shutil
import socket

import pandas as pd
import pytest
from fake_servers import completion, passing_the_proof, serving
from made_up_release import ITEMS, STUDIED, make_hub_copy, make_release
from scripted_crowd import CROWD, take_study

from mapreason import InputError, evaluation, m2sv, runner
from mapreason._io import http
from mapreason._pipeline.results import SavedRun
from mapreason.m2sv import Hub

BLUEPRINT, GEMINI = "blueprints/11k/validation.jsonl", "past_results/2026-01-23/gemini-3-pro.json"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "release"


@pytest.fixture
def rows(folder):
    return make_release(folder)


def missing(release):
    return release.files.set_index("file").missing


def host(folder):
    def respond(request):
        _, commit, path = request.path.split("/", 2)
        return (folder / path).read_bytes() if len(commit) == 40 and (folder / path).is_file() else (404, b"")

    return respond


@pytest.mark.slow
def test_files_are_downloaded_once_at_their_pinned_commits(folder, rows, tmp_path):
    with serving(host(folder)) as server:
        first = m2sv.Release(server.url, tmp_path / "cache")
        assert f"/7c1a996055216480370c17a9c15693205b23ddae/{GEMINI}" in [request.path for request in server.seen]
        traces = "/db8c60fc340313d9ac073671987cd7d59621df3e/sft/11k/gemini-2-5-pro-correct.jsonl"
        assert traces in [request.path for request in server.seen]
        server.seen.clear()
        m2sv.Release(server.url, tmp_path / "cache")
        assert not [request for request in server.seen if request.path.endswith((GEMINI, BLUEPRINT))]
    assert missing(first)["sft/gemini-2-5-pro.json"] == "the server answered HTTP 404"
    offline = m2sv.Release(server.url, tmp_path / "cache")
    downloaded, copied = offline.scores(), m2sv.Release(folder, tmp_path).scores()
    assert (downloaded.pop("provenance") == "The paper's own data").any()
    assert not (copied.pop("provenance") == "The paper's own data").any()
    pd.testing.assert_frame_equal(downloaded, copied)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [b"<html>Sign in</html>", b"", (200, b'{"a": 1}\n', {"Content-Length": 999}), (500, b"{}")]
)
def test_a_bad_download_never_enters_the_cache(folder, rows, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(http, "FIRST_WAIT_S", 0)
    with serving(lambda request: fault) as server:
        assert missing(m2sv.Release(server.url, tmp_path / "cache")).all()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    with serving(host(folder)) as server:
        assert not missing(m2sv.Release(server.url, tmp_path / "cache"))[BLUEPRINT]


def test_a_passing_fault_is_retried_and_a_throttling_server_is_soon_left_alone(folder, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT_S", 0)
    with serving(lambda request: (503, b"") if len(server.seen) == 1 else host(folder)(request)) as server:
        assert not missing(m2sv.Release(server.url, tmp_path / "cache"))[BLUEPRINT]
    with serving(lambda request: (429, b"")) as server:
        assert missing(m2sv.Release(server.url, tmp_path / "other"))[GEMINI] == "the server answered HTTP 429"
    assert len(server.seen) == 3


def test_an_unreachable_server_is_listed_and_is_no_failure(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        release = m2sv.Release(f"http://127.0.0.1:{unheard.getsockname()[1]}", tmp_path)
    assert missing(release)[BLUEPRINT] == "the server could not be reached"
    assert release.scores().empty


@pytest.mark.slow
def test_a_result_file_alone_gives_its_score_and_chance(folder, rows, tmp_path):
    whole = evaluation.leaderboard(m2sv.Release(folder, tmp_path).scores())
    (folder / BLUEPRINT).unlink()
    pd.testing.assert_frame_equal(evaluation.leaderboard(m2sv.Release(folder, tmp_path).scores()), whole)
    shutil.rmtree(folder / "analysis")
    pd.testing.assert_frame_equal(evaluation.leaderboard(m2sv.Release(folder, tmp_path).scores()), whole)


def test_the_expert_is_counted_once_and_an_unrecorded_time_is_not_zero(folder, rows, tmp_path):
    people = m2sv.Release(folder, tmp_path).human_answers().groupby("run").seconds
    assert people.count().to_dict() == {
        "Expert": STUDIED,
        "Participant A2": STUDIED - 1,
        "Participant A3": 17,
        "Participant A4": STUDIED,
    }


@pytest.mark.slow
def test_hub_images_are_joined_by_id_and_a_stray_answer_is_left_out(folder, rows, tmp_path):
    stray = rows[5] | {"answer": "B" if rows[5]["answer"] == "A" else "A"}
    copy = make_hub_copy(tmp_path / "hub", [*rows[:5], stray, *rows[7:]])
    release = m2sv.Release(folder, tmp_path)
    items = release.with_images(Hub(dataset=str(copy)), tmp_path / "run")
    assert list(items.id) == [row["intersection_id"] for row in rows[:5] + rows[7:]]
    assert list(items.question) == list("Item " + items.id)
    assert items.image_map.nunique() == ITEMS - 2
    assert ["1006" in release.problems[0], "1005" in release.problems[1]] == [True, True]


def test_a_hub_copy_with_other_answers_is_refused(folder, rows, tmp_path):
    copy = make_hub_copy(tmp_path / "hub", [row | {"answer": "A"} for row in rows])
    with pytest.raises(InputError, match="another right answer"):
        m2sv.Release(folder, tmp_path).with_images(Hub(dataset=str(copy)), tmp_path)


@pytest.mark.slow
def test_a_new_model_a_csv_and_a_crowd_stand_beside_the_authors_runs(folder, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right = {row["intersection_id"]: row["answer"] for row in rows}
    (tmp_path / "prompt.txt").write_text("{question}")
    (tmp_path / "mine.csv").write_text(
        "id;letter\n" + "".join(f"{item};{'AB'[int(item) % 2]}\n" for item in [*right, "77"])
    )

    def respond(request):
        item = request.prompt.split()[1]
        return completion("so " * 40 + rf"\boxed{{{right[item] if int(item) % 3 else 'A'}}}")

    with serving(passing_the_proof(respond)) as server:
        model = {"backend": "openai", "model": "$new_<b>$", "base_url": server.url, "prompt": "prompt.txt"}
        changes = {"release": str(folder), "hub.dataset": str(make_hub_copy(tmp_path / "hub", rows)), "models": [model]}
        changes |= {"predictions": ["mine.csv"], "analysis.min_items": 50}
        data = tmp_path / "data/released"
        items = m2sv.Release(folder, tmp_path).with_images(Hub(dataset=changes["hub.dataset"]), data)
        workers = {"worker-leaves": (1, 2)} | {f"worker{number}": (0.5 + number / 20,) for number in range(8)}
        take_study(m2sv.ArrowTask(items), data, workers, items=STUDIED, per_person=15, crowd=CROWD)
        runner.run("released", "01,03,04,09", [f"{key}={json.dumps(value)}" for key, value in changes.items()])
    assert len(server.seen) == 1 + ITEMS

    def runs(name):
        return set(pd.read_csv(tmp_path / "figures/released" / f"{name}.csv").run)

    for name in [
        "leaderboard",
        "04_table1_accuracy",
        "09_figure2_gain_by_options",
        "09_figure3_accuracy_by_symmetry",
        "09_figure5_accuracy_by_tertile",
        "09_regression",
        "09_accuracy_by_city",
    ]:
        assert runs(name) >= {"Gemini-3-Pro", "GPT-5", "$new_<b>$", "mine"}, name
    assert runs("09_figure6_trace_length_by_tertile") == {"Gemini-3-Pro", "$new_<b>$"}
    assert "Participant A3" not in runs("leaderboard") and runs("leaderboard") >= {"Colour histogram", "Road shape"}
    pages = {path.name[:2]: path.read_text() for path in tmp_path.glob("data/released/notebooks/*.html")}
    assert "1 id (77) unknown" in pages["04"]
    assert "2 participants" in runs("03_accuracy_by_group") and "1 participant" in runs("03_accuracy_of_engaged")
    assert all("Participant A3" in pages[number] and "Volunteer P1" in pages[number] for number in ("03", "09"))
    assert "Your own volunteers" in pages["03"] and not [page for page in pages.values() if "worker0" in page]

    def crowds(name):
        table = pd.read_csv(tmp_path / "figures/released" / f"{name}.csv")
        return table.query("run == 'Crowd' and dataset == 'm2sv-1k'")[["n", "accuracy", "low", "high"]].values.tolist()

    assert crowds("leaderboard") == crowds("03_accuracy_by_group") and crowds("leaderboard")[0][0] == STUDIED
    tests = pd.read_csv(tmp_path / "figures/released/04_paired_tests.csv")
    assert set(tests[(tests["first"] == "Crowd") | (tests["second"] == "Crowd")].interval) == {"people and items"}
    assert not [number for number, page in pages.items() if "$new_<b>" in page]
    viewed = SavedRun.find("released").items.query("dataset == 'm2sv-1k'")
    assert all(len(paths) == 2 for paths in viewed.images) and not list(tmp_path.glob("data/*/notebooks/items/*.*g"))


@pytest.mark.slow
def test_with_no_release_the_published_tables_are_still_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner.run("released", changes=["release="])
    drawn = {path.name for path in tmp_path.glob("figures/released/*.png")}
    assert drawn == {"04_table1_as_published.png"}
    assert pd.read_csv(tmp_path / "figures/released/04_table2_as_published.csv").accuracy.tolist() == [
        0.343,
        0.398,
        0.439,
    ]
    assert pd.read_csv(tmp_path / "figures/released/leaderboard.csv").empty


@pytest.mark.slow
def test_a_release_that_is_gone_leaves_the_last_leaderboard_and_figures_marked(folder, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figures = tmp_path / "figures/released"
    runner.run("released", "04", [f"release={folder}"])
    board, drawn = pd.read_csv(figures / "leaderboard.csv"), pd.read_csv(figures / "04_table1_accuracy.csv")
    with serving(lambda request: (404, b"")) as server:
        runner.run("released", "04", [f"release={server.url}"])
    kept = pd.read_csv(figures / "leaderboard.csv")
    assert len(board) and kept[board.columns].equals(board) and kept.note.str.startswith("STALE").all()
    assert pd.read_csv(figures / "04_table1_accuracy.csv").accuracy.equals(drawn.accuracy)
    index = (tmp_path / "data/released/notebooks/index.html").read_text()
    assert "STALE" in index and "Gemini-3-Pro" in index
    listing = (figures / "STALE.txt").read_text()
    assert "could not be downloaded" in listing and "04_table1_accuracy.png" in listing
