"""Current or stale, for notebooks that begin and finish in this process as they would in JupyterLab."""

import re
import shlex
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from mapreason import InputError, Task, notebook, study
from mapreason._io import journal
from mapreason._pipeline.plan import make_plan
from mapreason.cli import _parser, main
from mapreason.runner import check_inputs

SCORING = "04_zero_shot_eval"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params").mkdir()
    Path("params/mine.yml").write_text("notebooks: [3, 4, 9]\n")
    Path("answers.csv").write_text("id,pred\nj0,A\n")
    yield
    journal.keep(None)


@contextmanager
def by_hand(name, **cell):
    yield notebook.begin(name, {"profile": "mine", "out": ".", **cell})[0]
    notebook.finish()


def run_all(name, **cell):
    with by_hand(name, **cell) as run:
        return run


@pytest.fixture
def status(capsys):
    def ask(*options, profile="mine"):
        capsys.readouterr()
        assert main(["status", profile, *options]) == 0
        said = capsys.readouterr().out
        return dict(re.findall(r"(?m)^(\d\d)_\w+ +(.*?)(?: \(run by hand.*)?$", said)) | {"said": said}

    return ask


def advised_plan(said):
    options = _parser().parse_args(shlex.split(re.search("up to date: (.*)", said)[1])[1:])
    return make_plan(options.profile, options.only, options.set, options.out)


@pytest.mark.parametrize("profile", ["quickstart", "mapqa-quickstart"])
def test_every_notebook_is_current_after_an_unchanged_run_all(status, profile):
    names = make_plan(profile).usual
    for name in names:
        run_all(name, profile=profile, prompt=None)
    found = status(profile=profile)
    assert [found[name[:2]] for name in names] == ["current"] * len(names)


def test_a_value_in_a_cell_is_carried_by_the_command_until_it_is_taken_out(status):
    run_all(SCORING, predictions="answers.csv")
    run_all("09_difficulty")
    found = status()
    assert found["04"] == "current"
    assert [each.path.name for each in advised_plan(found["said"]).run.predictions] == ["answers.csv"]
    assert make_plan("mine").dropped == ['predictions="answers.csv"']
    Path("answers.csv").write_text("id,pred\nj0,B\n")
    found = status()
    assert found["04"] == "stale: answers.csv (`predictions.0.path`) has changed"
    assert found["09"] == "stale: it rests on 04, which is stale"
    assert run_all(SCORING, predictions=None).predictions == []
    assert "--set" not in status()["said"]


def test_a_change_reaches_other_notebooks_until_the_file_changes_that_key(status):
    run_all("03_annotation_timing", seed=5)
    assert run_all(SCORING).seed == 5
    Path("params/mine.yml").write_text("notebooks: [3, 4, 9]\nseed: 6\n")
    assert status()["04"].startswith("stale: `seed` has changed")
    with by_hand("09_difficulty"):
        assert journal.current().caption.startswith("STALE")
        assert journal.current().notices[-1] == "To mend this: mapreason run mine"


def test_a_function_of_the_notebooks_own_makes_nothing_stale(status):
    def answer(request):
        return "A"

    assert run_all(SCORING, models=[answer]).models[0].function is answer
    assert status()["04"] == "current"


def test_a_profile_begun_in_a_notebook_is_known_to_commands(status):
    run_all("01_sampling", profile="new", extracts=["data/test.osm.pbf"])
    assert run_all("02_rendering", profile="new").extracts[0].name == "test.osm.pbf"
    assert advised_plan(status(profile="new")["said"]).run.builds_benchmark


def test_a_notebook_that_ends_for_want_of_its_input_has_not_run(status):
    run_all("02_rendering", profile="quickstart")
    assert status(profile="quickstart")["02"] == "not run"


def test_only_an_answer_makes_a_study_count(status):
    from study_support import Visitor

    Image.new("RGB", (8, 8)).save("a.png")
    items = pd.DataFrame({"question": ["Red?"], "images": [["a.png"]], "options": [["yes", "no"]], "answer": ["no"]})
    run, settings = run_all("03_annotation_timing"), study.Study(items=1, practice=0, port=0)
    form = study.form_for(Task("t", items), settings, run.data)
    with study.serve(form, run.data / "annotations.sqlite", settings) as page:
        assert status()["03"] == "current"
        Visitor(page.url, "Ann").finish()
    assert status()["03"] == "stale: annotations.sqlite has new answers"


def test_a_file_that_is_merely_opened_is_no_input_and_a_declared_one_is(status):
    for name in ("cache.bin", "weights.txt"):
        Path(name).write_text("1")
    with by_hand(SCORING):
        Path("cache.bin").read_text()
        journal.depend_on(Path("weights.txt"))
    Path("cache.bin").write_text("2")
    assert status()["04"] == "current"
    Path("weights.txt").write_text("2")
    assert status()["04"] == "stale: weights.txt has changed"


def test_a_failed_download_keeps_the_saved_runs_as_stale(status, tmp_path):
    saved = pd.DataFrame({"dataset": "d", "run": ["theirs", "mine"], "correct": [True, False]})
    saved.to_parquet(path := tmp_path / "scores.parquet")
    with by_hand(SCORING):
        journal.mark_incomplete("1 request failed")
        assert list(journal.with_saved_runs(saved[1:], path).run) == ["mine"]
        journal.mark_incomplete(f"3 {journal.NOT_DOWNLOADED}")
        assert list(journal.with_saved_runs(saved[1:], path).run) == ["mine", "theirs"]
    run_all("09_difficulty")
    assert "it rests on 04, which is stale" in status()["09"]


def test_advice_has_the_notebooks_whose_results_are_shown():
    assert "--only 01,02,03,04" in notebook.command(run_all("09_difficulty"), "04")


def test_a_profile_with_only_a_blueprint_builds_its_benchmark():
    Path("given.jsonl").touch()
    Path("params/mine.yml").write_text("blueprint: given.jsonl\n")
    assert run_all(SCORING).builds_benchmark


def test_a_notebook_begins_though_others_are_missing_or_unfit():
    Path("notebooks").mkdir()
    Path("notebooks/17_scratch.ipynb").write_text('{"cells": []}')
    assert run_all("17_scratch").profile == "mine"
    assert run_all("09_difficulty", profile="quickstart").profile == "quickstart"


def test_a_mistyped_profile_is_one_sentence_and_leaves_no_folder():
    with pytest.raises(InputError) as raised:
        run_all(SCORING, profile="quickstrat")
    (sentence,) = raised.value._render_traceback_()
    assert sentence.endswith("did you mean 'quickstart'?") and not Path("data").exists()


def test_a_nameless_file_is_not_poured_into_the_default_profile():
    given, injected = {"extracts": ["data/test.osm.pbf"]}, '# Parameters\nextracts = ["data/test.osm.pbf"]\n'
    with pytest.raises(InputError, match="name no `profile`"):
        run_all("01_sampling", profile="quickstart", In=[injected], **given)
    assert run_all("01_sampling", profile="quickstart", **given).profile == "quickstart"
    assert run_all("01_sampling", profile="other", In=[f'{injected}profile = "other"\n'], **given).profile == "other"


@pytest.mark.parametrize(
    ("rest", "numbers"),
    [
        ("models: [{backend: random}]", "30"),
        ("benchmark: mapqa", "30"),
        ("extracts: data/test.osm.pbf\nnotebooks: [1, 2]", "01 02 30"),
        ("extracts: data/test.osm.pbf\nbenchmark: mapqa", "20 21 22 23 24 30"),
    ],
)
def test_tasks_are_run_by_notebook_30_and_checked_first(rest, numbers):
    Path("signs.csv").write_text("question,reply\nRed?,yes\n")
    Path("params/mine.yml").write_text(f"tasks: [{{name: signs, path: signs.csv}}]\n{rest}\n")
    plan = make_plan("mine")
    assert " ".join(name[:2] for name in plan.usual) == numbers
    with pytest.raises(InputError, match="answer"):
        check_inputs(plan)
    assert "30_tasks" not in make_plan("released").usual
