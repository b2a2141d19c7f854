"""The notebooks end to end, on a small benchmark built from a shipped extract."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
import yaml
from fake_servers import completion, failure, serving
from reported_run import faults
from study_support import Visitor

from mapreason import InputError, evaluation, m2sv, params, runner, study
from mapreason._pipeline.execute import kernels
from mapreason.cli import main
from mapreason.m2sv.dataset_card import in_asking_order

pytestmark = pytest.mark.slow
LEADERBOARD = "dataset source run model prompt scoring n clusters accuracy low high chance unparsed truncated errors"


@pytest.fixture(scope="module")
def server():
    with serving(lambda request: completion("Left, then right. " * 8 + r"Final answer: \boxed{B}")) as server:
        yield server


@pytest.fixture(scope="module")
def profile(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("résultats [à part]")
    settings = {
        "profile": "small",
        "out": str(folder),
        "notebooks": ["01", "02", "03", "04", "09"],
        "extracts": ["data/test.osm.pbf"],
        "sampling": {"max_per_place": 40},
        "rendering": {"size": 96, "workers": 1},
        "models": [{"backend": "random"}, {"backend": "openai", "model": "scripted", "base_url": server.url}],
        "analysis": {"min_bin": 3},
    }
    (folder / "small.yml").write_text(yaml.safe_dump(settings))
    runner.run(str(folder / "small.yml"))
    shutil.copytree(folder, folder.with_name(f"{folder.name} as it ran"))
    return folder / "small.yml"


def files(folder, pattern):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.glob(pattern) if path.is_file()}


def test_a_run_leaves_a_leaderboard_figures_and_clean_notebooks(profile):
    board = pd.read_csv(profile.parent / "figures/small/leaderboard.csv").set_index("run", drop=False)
    board, subset = (board[board.dataset == name] for name in ("small test", "small test (no shortcuts)"))
    assert set(subset.run) == set(board.run) and subset.note.str.contains(f"subset: {subset.n.max()} of").all()
    assert abs(subset.accuracy - subset.chance)["Road shape"] * subset.n.max() < 0.5
    test = m2sv.read_blueprint(profile.parent / "data/small/blueprint.jsonl").query("split == 'test'")
    assert " ".join(board.columns) == f"{LEADERBOARD} note"
    assert tuple(board.loc["scripted", ["source", "n", "clusters"]]) == ("rendered", len(test), test.cluster.nunique())
    assert board.accuracy["scripted"] == pytest.approx((test.answer == "B").mean())
    assert board.chance["scripted"] == pytest.approx((1 / test.azimuths.map(len)).mean())
    listing = pd.read_csv(profile.parent / "data/small/test_items.csv", dtype=str)
    assert set(listing.id) == set(test.id) and (profile.parent / "data/small" / listing.image_sv[0]).is_file()
    pdfs = list(profile.parent.glob("figures/small/*.pdf"))
    assert {"09_figure2_gain_by_options", "09_figure3_accuracy_by_symmetry"} <= {path.stem for path in pdfs}
    assert all(path.with_suffix(".csv").exists() and path.with_suffix(".png").exists() for path in pdfs)
    index = profile.parent / "data/small/notebooks/index.html"
    assert faults(index.parent) == [] and all(f"figures/{path.name}" in index.read_text() for path in pdfs)
    for path in profile.parent.glob("data/small/notebooks/*.ipynb"):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
        assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"], path.name


def test_bare_papermill_repeats_no_work_and_leaves_the_run_current(profile, server, repository, tmp_path, capsys):
    folder, asked = profile.parent, len(server.seen)
    images, figures = files(folder, "data/small/dataset/*/*.jpg"), files(folder, "figures/small/*")
    here, settings = repository / "notebooks", yaml.safe_load(profile.read_text())
    # One goes through papermill's own command and kernel. The others are spared the wait for imports.
    with kernels(here, import_ahead=True) as manager:
        for number in ("02", "04"):
            (source,) = here.glob(f"{number}_*.ipynb")
            if number == "04":
                command = [sys.executable, "-m", "papermill", source.name, tmp_path / source.name, "-f", profile]
                subprocess.run(command, cwd=here, check=True, capture_output=True)
            else:
                papermill.execute_notebook(source, None, settings, cwd=here, kernel_manager_class=manager)
    assert len(server.seen) == asked
    assert images and files(folder, "data/small/dataset/*/*.jpg") == images
    again = files(folder, "figures/small/*")
    assert again.keys() == figures.keys()
    assert [path.name for path in figures if again[path][1] != figures[path][1]] == []
    assert main(["status", str(profile)]) == 0 and stale(capsys.readouterr().out) == {}


def test_lmms_eval_results_are_tabulated_as_changes_from_the_base_model(tmp_path, repository):
    stored = json.loads((repository / "tests/support/lmms_eval_results.json").read_text())
    for name, score in {"Base": 0.25, "SFT": 0.625}.items():
        stored["results"]["colours"]["exact_match,none"] = score
        (weights := tmp_path / name).mkdir()
        (weights / "scores.json").write_text(json.dumps(stored))
        m2sv.set_variant(tmp_path / "data/quickstart", name, evaluation.TransformersModel(model=str(weights)))
    (python := tmp_path / "python").write_text(f"""#!{sys.executable}
import shutil, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
weights = given["--model_args"].removeprefix("pretrained=")
shutil.copy(weights + "/scores.json", given["--output_path"] + "/1_results.json")
""")
    python.chmod(0o755)
    lmms_eval = {"python": str(python), "tasks": ["colours", "a group that has colours"], "model_args": {}}
    runner.run("quickstart", "12", [f"transfer={json.dumps({'lmms_eval': lmms_eval})}"], str(tmp_path))
    assert pd.read_csv(tmp_path / "figures/quickstart/12_lmms_eval.csv").to_dict("records") == [
        {"task": "colours", "metric": "exact_match", "n": 8, "Base": 0.25, "SFT": 0.625, "SFT − Base": 0.375}
    ]


def test_solvers_are_set_against_asking_directly_and_only_planned_pairs_are_tested(moved, tmp_path):
    answers = m2sv.built_items(tmp_path / "data/small", 0).set_index("id").answer.to_dict()
    (tmp_path / "mine.py").write_text(f"""from mapreason.evaluation import Reply
def answer(request):
    if "look closer" in request.prompt and not request.history:
        return Reply("crop(1, 0, 0, 500, 500)", input_tokens=90, output_tokens=10)
    return Reply({answers}[request.id] if request.sample or request.history else "B", input_tokens=90, output_tokens=10)
""")
    mine = {"backend": "python", "function": f"{tmp_path}/mine.py:answer", "input_price": 1000, "output_price": 1000}
    solvers = {"solver": [{"name": "vote", "samples": 3}, "zoom", "few_shot"]}
    keys = {"models.2": mine | {"name": "Mine", "samples": 2}, "experiments": [mine | {"name": "X", "sweep": solvers}]}
    keys["comparisons"] = [["Mine", "Random"]]
    status, said = moved("run", "--only", "04,13", "--set", *(f"{key}={json.dumps(x)}" for key, x in keys.items()))
    assert status == 0 and f"${0.2 * len(answers):.2f}" in said

    def table(name):
        return pd.read_csv(tmp_path / f"figures/small/{name}.csv")

    direct = list(answers.values()).count("B") / len(answers)
    (pair,) = table("04_paired_tests").itertuples()
    assert (pair.first, pair.second, pair.n, pair.p_holm) == ("Mine", "Random", len(answers), pair.p)
    assert list(table("13_lead_over_direct").lead) == pytest.approx([1 - direct] * 3, abs=1e-4)
    assert list(table("13_accuracy_by_votes").accuracy) == pytest.approx([direct, direct, 1], abs=1e-4)
    assert sorted(table("13_accuracy_by_cost").dollars) == pytest.approx([0.1, 0.1, 0.2, 0.3])
    assert list(table("13_one_item").run) == ["X (vote of 3)", "X (zoom)", "X (3-shot)"]

    # With no confidence to draw, and a cap that leaves the direct run five requests.
    capped = mine | {"name": "Y", "solver": "zoom", "version": "new"}
    capped["max_dollars"] = (0.4 + 0.2) * len(answers) + 0.55  # X has left the profile, so what it spent is Y's.
    assert moved("run", "--only", "13", "--set", f"experiments={json.dumps([capped])}", "matcher.steps=0")[0] == 0
    assert sorted(table("13_runs").n) == [5, len(answers)]


def test_items_visit_every_junction_before_any_twice(profile):
    items = m2sv.built_items(profile.parent / "data/small", seed=0)
    assert items.cluster[: items.cluster.nunique()].is_unique
    assert list(m2sv.built_items(profile.parent / "data/small", seed=1).id) != list(items.id)


@pytest.mark.parametrize("every_arm", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_no_letter_is_favoured_however_few_items_are_asked(every_arm, seed, tmp_path):
    rows = [
        {"cluster": str(junction), "options": list("ABC"), "answer": answer}
        for junction in range(60)
        for answer in ("ABC" if every_arm else "ABC"[junction % 3])
    ]
    items = pd.DataFrame(rows).assign(id=[f"item{number}" for number in range(len(rows))])
    answers = in_asking_order(items, seed, tmp_path).answer
    running = pd.get_dummies(answers).cumsum()
    # The first visit to each junction is what a `limit` takes. Later ones have the answers that are left.
    assert (running.max(axis="columns") - running.min(axis="columns"))[:60].max() <= 2
    assert not (answers[3:60].to_numpy() == answers[:57].to_numpy()).all()  # A cycle would tell each answer.


def test_answers_from_the_study_page_become_scores_of_the_same_items(profile):
    data = profile.parent / "data/small"
    items, settings = m2sv.built_items(data, seed=0), study.Study(items=5, practice=1, port=0)
    task = m2sv.ArrowTask(items)
    with study.serve(study.form_for(task, settings, data), data / "annotations.sqlite", settings) as page:
        Visitor(page.url, "Random").finish()
    scores = study.scores(task, data)
    assert (set(scores.run), set(scores.id)) == ({"Volunteer P1"}, set(items.id[:5]))
    assert list(scores.correct) == list(scores.pred == scores.id.map(items.set_index("id").answer))


def test_a_new_blueprint_makes_the_data_set_and_scores_stale(profile):
    data = params.load("small", out=profile.parent).data
    original = (data / "blueprint.jsonl").read_bytes()
    try:
        (data / "blueprint.jsonl").write_bytes(original.split(b"\n", 1)[1])
        assert m2sv.read_scores(data).empty
        with pytest.raises(InputError, match="earlier blueprint"):
            m2sv.built_items(data, seed=0)
    finally:
        (data / "blueprint.jsonl").write_bytes(original)
    assert set(m2sv.read_scores(data).run) == {"Random", "scripted", "Colour histogram", "Road shape"}


@pytest.fixture
def moved(profile, tmp_path, capsys):
    """A current copy of the run in another folder, and a function that gives a command's status and words."""
    shutil.copytree(profile.parent.with_name(f"{profile.parent.name} as it ran"), tmp_path, dirs_exist_ok=True)

    def command(name, *options):
        capsys.readouterr()
        status = main([name, str(profile), "--out", str(tmp_path), *options])
        return status, "".join(capsys.readouterr())

    return command


def stale(said):
    return dict(re.findall(r"(?m)^(\d\d)_\w+ +stale: (.*)$", said))


def test_a_change_makes_stale_just_the_notebooks_that_rest_on_it(moved, tmp_path, repository, monkeypatch):
    def after(*changes):
        return stale(moved("status", "--set", "profile=small", *changes)[1])

    assert after() == {} and moved("run")[1].count(" is current") == 5
    assert list(after("seed=1")) == ["01", "02", "03", "04", "09"]
    assert after("models.0.seed=4") == {"04": "`models.0.seed` has changed", "09": "it rests on 04, which is stale"}
    assert list(after("models.1.concurrency=2")) == ["04"]
    extract = Path(shutil.copy(repository / "data/test.osm.pbf", tmp_path))
    assert after(f"extracts={extract}") == {}
    extract.write_bytes((repository / "data/Helsinki.osm.pbf").read_bytes())
    assert after(f"extracts={extract}")["01"] == "test.osm.pbf (`extracts.0`) has changed"

    (tmp_path / "data/small/annotations.sqlite").write_bytes(b"answers")
    assert list(after()) == ["03", "04", "09"] and after()["03"] == "annotations.sqlite has new answers"
    next(tmp_path.glob("data/small/dataset/test/street-*.jpg")).write_bytes(b"another picture")
    assert after()["02"] == "its dataset was changed after it ran" and "results of 02 have changed" in after()["04"]
    monkeypatch.setattr("mapreason._pipeline.records.Digests.package", "another release")
    assert after()["01"] == "the package's code has changed"


def test_only_refuses_stale_inputs_and_the_report_says_so_until_they_are_current(moved, tmp_path):
    (mine := tmp_path / "figures/small/09_my_notes.csv").write_text("mine")
    shown = [tmp_path / "figures/small/leaderboard.csv", *tmp_path.glob("data/small/notebooks/[0i][9n]*.html")]
    before = {path: path.read_bytes() for path in shown}
    status, said = moved("run", "--only", "09", "--set", "seed=1")
    assert status == 2 and "%" not in said
    assert shlex.split(re.search("To mend this: (.*)", said)[1])[3:] == [
        *("--only", "01,02,04,09", "--out", str(tmp_path), "--set", "seed=1")
    ]
    assert len(shown) == 3 and all(re.search("STALE: |Stale: ", path.read_text()) for path in shown)
    assert "09_figure2_gain_by_options.pdf" in (tmp_path / "figures/small/STALE.txt").read_text()
    assert moved("run")[0] == 0
    assert {path: path.read_bytes() for path in shown} == before
    assert mine.read_text() == "mine" and not (tmp_path / "figures/small/STALE.txt").exists()


def test_a_run_with_a_failed_request_is_executed_again_and_then_current(moved, tmp_path):
    failing = {1}

    def respond(request):
        failing.add(len(failing) + 1)
        return failure(400, "not now") if len(failing) == 4 else completion("Final answer: B")

    with serving(respond) as server:
        model = ("--set", f"models.1={{backend: openai, model: flaky, base_url: '{server.url}', concurrency: 1}}")
        assert "INCOMPLETE: 1 failed" in moved("run", "--only", "04", *model)[1]
        assert "1 request" in stale(moved("status", *model)[1])["04"]
        assert "INCOMPLETE" not in moved("run", "--only", "04", *model)[1]
    assert list(stale(moved("status")[1])) == ["09"]  # It remembers the change.
