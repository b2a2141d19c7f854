"""A task that the package knows nothing of is ranked, viewed, compared, described and priced."""

import json
import re
import shutil
from contextlib import chdir

import pandas as pd
import pytest
from fake_servers import completion, serving
from PIL import Image
from playwright.sync_api import expect
from reported_run import by_hand, faults, write_report

import mapreason
from mapreason import evaluation, notebook, params, tasks
from mapreason._pipeline import results
from mapreason.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*it is blank")
ITEMS = 40
PROFILE = "tasks: [{name: signs, path: signs.json}]\nmodels: [{backend: constant}]\n"


class Spot(mapreason.Task):
    kind = "position"

    def prepare(self, items):
        return super().prepare(items).assign(extent=items["extent"])

    def read(self, item, text):
        return text

    def grade(self, replies, folder):
        return super().grade(replies, folder).assign(pred_x=75.0, pred_y=50.0, pred_heading=90.0, error_m=55.9)


def stop_always(request):
    return "Final answer: A"


def sighted(request):
    return "Final answer: " + ("B" if request.images and "-B" in request.images[0].name else "A")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Four in five of the signs say stop. Their pictures lie outside the project."""
    folder, elsewhere = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("private pictures")
    rows = []
    for number in range(ITEMS):
        answer = "B" if number % 5 == 0 else "A"
        Image.new("RGB", (80, 80), (6 * number, 90, 0)).save(image := elsewhere / f"{number}-{answer}.png")
        asked = {"question": f"What does <b>sign</b> {number} say?", "options": ["Stop", "Give way", "No entry"]}
        rows.append(asked | {"image": str(image), "answer": answer, "search": ["day", "night"][number % 2]})
    (folder / "signs.json").write_text(json.dumps(rows))
    (folder / "params").mkdir()
    (folder / "params/mine.yml").write_text(PROFILE)
    with chdir(folder), by_hand("30_tasks", folder) as (run, _):
        task = tasks.load(run.tasks[0], run.data, run.seed)
        runs = tasks.runs(run.tasks[0], task, [evaluation.as_model(stop_always), evaluation.as_model(sighted)])
        scores = evaluation.combine(mapreason.evaluate(model, asked, run.data) for model, asked in runs)
        evaluation.save_results(task, scores, run.data, "30")
        where = {"question": "Where?", "images": rows[0]["image"], "answer": "here", "extent": [0, 100, 0, 100]}
        spot = Spot("spots", pd.DataFrame([where | {"x": 25, "y": 75, "heading": 0}]), prompt="{question}")
        evaluation.save_results(
            spot, mapreason.evaluate(lambda request: "there", spot, run.data), run.data, "30", False
        )
    return folder


@pytest.fixture
def said(project, capsys, monkeypatch):
    def command(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(project)
    return command


def test_saved_results_come_back_whatever_their_columns_hold_and_go_when_forgotten(tmp_path):
    Image.new("RGB", (8, 8)).save(image := tmp_path / "a.png")
    items = pd.DataFrame({"question": "?", "images": image, "answer": ["x", "y"], "odd": [{}, 3]})
    for name in ("A/b", "a b"):
        task = mapreason.Task(name, items)
        evaluation.save_results(task, mapreason.evaluate(lambda request: "x", task, tmp_path), tmp_path, "30")
    evaluation.forget_results(tmp_path, "30", keep=["A/b"])
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name} moved"))
    (found,) = evaluation.read_results(moved)
    assert (found.task.name, found.task.kind, found.notebook) == ("A/b", "text", "30")
    assert found.task.items["images"][0] == [moved / "a.png"] and list(found.scores["pred"]) == ["x", "x"]


def test_the_leaderboard_gives_no_source_and_no_credit_for_the_most_common_answer(project):
    report = write_report(project)
    saved = pd.read_csv(project / "figures/mine/leaderboard.csv", keep_default_na=False).set_index("run")
    assert set(saved["dataset"]) == {"signs"} and set(saved["source"]) == {""} and set(saved["most_common"]) == {0.8}
    assert saved.loc["stop_always", "low"] > saved.loc["stop_always", "chance"]
    with chdir(project):
        shown = results.for_people(results.leaderboard_of(params.load("mine")))
    notes = shown.set_index("run")["notes"]
    assert (notes["stop_always"], notes["sighted"]) == ("no better than the most common answer", "")
    assert results.as_text(shown).startswith("Leaderboard: signs\n")
    latex, index = (project / "figures/mine/leaderboard.tex").read_text(), (report / "index.html").read_text()
    assert r"most\\common\\answer" in latex and "<caption>signs</caption>" in index and faults(report) == []
    assert not re.search(r"\(\)|photographs|rendered|m2sv", latex + index)


def test_its_pictures_are_neither_in_the_report_nor_copied_and_their_folder_is_not_named(project):
    report = write_report(project)
    assert not [path for path in project.rglob("*.png") if not path.is_symlink()] and not list(report.rglob("*.png"))
    assert b"private" not in b"".join(path.read_bytes() for path in report.rglob("*.*"))
    with chdir(project):
        run = params.load("mine")
    assert [results.may_share(run, name) for name in ("04_zero_shot_eval", "30_tasks", "40_mine")] == [
        True,
        False,
        False,
    ]


def test_methods_and_compare_tell_of_it_and_of_no_benchmark(said, project, tmp_path):
    text = said("methods", "mine")
    assert "We score 40 items of signs, in 40 clusters, with chance at 33.3%." in text
    assert "sighted, no image (n = 40) is a Python function" in text
    assert not re.search("m2sv|MapQA|arrow|elsewhere|STALE", text)
    compared = said("compare", "mine", shutil.copytree(project / "data/mine", tmp_path / "copy", symlinks=True))
    assert "A's signs and B's signs: 40 items are the same" in compared


def test_the_bill_counts_it_exactly_and_writes_nothing(said, project):
    with serving(lambda request: completion("Final answer: A")) as server:
        model = {"backend": "openai", "model": "m", "base_url": server.url, "input_price": 1, "output_price": 1}
        run = params.load("mine", tasks=None, models=[model | {"limit": 4}])
        mapreason.evaluate(run.models[0], tasks.load(run.tasks[0], run.data), run.data)
        before = {path: path.stat().st_mtime_ns for path in project.rglob("*")}
        text = said("run", "mine", "--dry-run", "--set", f"models={json.dumps([model | {'limit': 10}])}")
        assert len(server.seen) == 4 and before == {path: path.stat().st_mtime_ns for path in project.rglob("*")}
    assert re.search(r"30 +signs: m +4 +6 +\$", text) and re.search(r"signs: m, no image +0 +10 ", text)


@pytest.mark.slow
def test_the_viewer_shows_options_facets_and_positions_and_its_filter_follows_the_run(project, page):
    viewer = (write_report(project) / "items.html").as_uri()
    page.goto(f"{viewer}#dataset=signs&item=1&item_search=day")
    expect(page.locator(".options li")).to_have_text(["Stop", "Give way", "No entry"])
    expect(page.locator(".options .right")).to_have_text("Give way")
    expect(page.locator(".item")).to_contain_text("What does <b>sign</b> 0 say?")
    expect(page.locator(".bar output")).to_have_text("1 of 20")
    page.wait_for_function("document.querySelector('.pane img').naturalWidth === 80")

    page.get_by_label("Run", exact=True).select_option(index=5)
    expect(page.get_by_label("Data set")).to_have_value("spots")
    expect(page.locator(".item")).to_contain_text("55.9 m off")
    page.wait_for_function("document.querySelector('.pane img').naturalWidth === 80")
    sheet = page.locator(".sheet").bounding_box()
    for selector, across, down in [(".pose.truth", 0.25, 0.25), (".pose:not(.truth)", 0.75, 0.5)]:
        at = page.locator(selector).evaluate("dot => dot.getBoundingClientRect().toJSON()")
        wanted = sheet["x"] + across * sheet["width"], sheet["y"] + down * sheet["height"]
        assert (at["x"], at["y"]) == pytest.approx(wanted, abs=1)
    pointer = page.locator(".pose:not(.truth) i").bounding_box()
    assert pointer["width"] > pointer["height"] and pointer["x"] == pytest.approx(at["x"], abs=1)  # It points east.
    with chdir(project):
        assert notebook.viewer("mine", item_search="day").state == {"item_search": "day"}
