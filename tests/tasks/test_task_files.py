"""The `tasks` of a profile: files, data sets and functions, and notebook 30."""

import json
import re

import pandas as pd
import pytest
from PIL import Image
from scripted_crowd import CROWD, answer_by_habit

from mapreason import InputError, evaluation, runner, tasks
from mapreason._pipeline.plan import make_plan

ROWS = [
    {"id": f"q{i}", "query": f"Q{i}", "image": "river.png", "options": ["x", "y", "z"], "label": i % 3, "topic": "t"}
    for i in range(6)
]


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colour in {"river": "blue", "bridge": "red"}.items():
        Image.new("RGB", (8, 8), colour).save(f"{name}.png")


def load(path, **keys):
    return tasks.load(tasks.Entry(name="set", path=path, **{"question": "query", "answer": "label"} | keys), "run")


def test_every_format_gives_the_same_items_and_no_column_tells_the_answer(tmp_path):
    table, picture = pd.DataFrame(ROWS), (tmp_path / "river.png").read_bytes()
    table.to_csv("set.csv")
    table.to_json("lines.json", orient="records", lines=True)
    table.to_json("set.jsonl", orient="records", lines=True)
    (tmp_path / "set.json").write_text(json.dumps({"version": 1, "data": ROWS}))
    (tmp_path / "hub/data").mkdir(parents=True)
    for path in ("set.parquet", "hub/data/test-00000-of-00001.parquet"):
        table.assign(image=[{"bytes": picture, "path": "A.png"}] * 6).to_parquet(path)
    for path in ("set.csv", "lines.json", "set.jsonl", "set.json", "set.parquet", "hub"):
        items = load(path).items
        assert "".join(items.answer) == "ABCABC" and list(items.id) == list(table.id) and "label" not in items
        assert items.options[0] == ["x", "y", "z"] and items.images[5][0].read_bytes() == picture


def test_a_dry_run_saves_nothing_and_opens_no_hub(tmp_path):
    pd.DataFrame(ROWS).assign(image=(tmp_path / "river.png").read_bytes()).to_parquet("set.parquet")
    task = tasks.preview(tasks.Entry(name="set", path="set.parquet", question="query", answer="label"), "run")
    assert task.items.images[0][0].is_file() and not (tmp_path / "run").exists()
    assert tasks.preview(tasks.Entry(name="set", path="somebody/signs"), "run") is None


def test_options_in_columns_or_in_the_question(tmp_path):
    (tmp_path / "set.csv").write_text("query,image,A,B,C,label\nQ0,river.png,x,y,,B\nQ1,river.png,x,y,z,C\n")
    assert list(load("set.csv", options=["A", "B", "C"]).items.options) == [["x", "y"], ["x", "y", "z"]]
    with pytest.raises(InputError, match=r"row 1: .*`options`"):
        load("set.csv")
    (tmp_path / "set.csv").write_text("query,image,label\nWhich? (A) x (B) y (C) z (D) w,river.png,B\n")
    assert load("set.csv").items.chance[0] == 1 / 4


def test_a_limit_counts_test_rows_and_a_bad_row_keeps_its_number():
    table = pd.DataFrame(ROWS).assign(split=["train"] * 2 + ["test"] * 4)
    table.to_csv("set.csv")
    few, more = (load("set.csv", limit=limit, first_option=0) for limit in (2, 3))
    assert len(few.items) == 2 and set(few.items.id) < set(more.items.id) and set(few.train_items.id) == {"q0", "q1"}
    table.assign(split=["dev"] * 5 + ["test"], image="gone.png").to_csv("set.csv")
    with pytest.raises(InputError, match="row 6: there is no image"):
        load("set.csv")


def test_a_function_gets_its_settings_and_the_entrys_name(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pandas as pd, mapreason\n"
        "def task(folder, size):\n"
        "    rows = {'question': folder.name, 'images': 'river.png', 'answer': range(size)}\n"
        "    return mapreason.Task('other', pd.DataFrame(rows))\n"
    )
    entry = tasks.Entry(name="mine", function="mine.py:task", settings={"size": 5}, limit=3)
    task = tasks.load(entry, "run")
    assert task.items[["dataset", "question"]].to_numpy().tolist() == [["mine", "run"]] * 3
    models = [evaluation.RandomModel(), evaluation.PythonModel(name="m", function=lambda x: str(len(x.images)))]
    scores = evaluation.combine(tasks.evaluate(*pair, "run") for pair in tasks.runs(entry, task, models))
    assert scores.groupby("run").pred.agg(set).to_dict() == {"m": {"1"}, "m, no image": {"0"}}
    own = tasks.Entry(name="mine", function="mine.py:task", models=[models[1].model_copy(update={"name": "own"})])
    assert [model.name for model, _ in tasks.runs(own, task, models)] == ["own", "own, no image"]


@pytest.mark.slow
def test_the_manuals_profile_reaches_the_leaderboard_with_a_number_task_and_imported_answers(repository, tmp_path):
    page = (repository / "docs/tasks.md").read_text(encoding="utf-8")
    (tmp_path / "signs.csv").write_text(re.search(r"(?s)```csv\n(.*?)```", page)[1])
    (tmp_path / "my_model.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    (tmp_path / "signs.yml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    questions = [f"How many metres wide is river {name}?" for name in "ABCDEFGHIJKL"]
    rows = {"question": questions, "image": "river.png", "answer": range(10, 130, 10), "cluster": range(12)}
    pd.DataFrame(rows).assign(side=["left", "right"] * 6).to_csv("far.csv")
    (tmp_path / "mine.py").write_text("def guess(request):\n    return '0.1 km' if request.images else 'B'\n")
    (tmp_path / "theirs.csv").write_text("id,prediction\n1,B\n2,A\n")
    changes = [
        "tasks.1={name: far, path: far.csv, tolerance: 0.1}",
        "models.1={name: mine, backend: python, function: 'mine.py:guess'}",
        "predictions=[{path: theirs.csv, dataset: signs}]",
    ]
    run = make_plan("signs.yml", changes=changes, out=str(tmp_path)).run
    signs, far = (tasks.load(entry, run.data) for entry in run.tasks)
    answer_by_habit(signs, run.data, 2)
    guesses = [{"answer": answer, "flags": [], "why": ""} for answer in ("10", "500")]
    answer_by_habit(far, run.data, 6, guesses, crowd=CROWD, per_person=6)
    runner.run("signs.yml", None, changes, str(tmp_path))
    people = pd.read_csv("figures/signs/leaderboard.csv").query("scoring == 'person'").set_index("run")
    assert people.n.to_dict() == {"Volunteer P1": 2, "Volunteer P2": 2, "Crowd": 12}
    assert people.note["Crowd"] == "6 people; 1 of 7 people left out"
    pairs = pd.read_csv("figures/signs/30_pairs.csv").query("'Crowd' in first or 'Crowd' in second")
    assert set(pairs.interval) == {"people and items"}
    board = pd.read_csv("figures/signs/leaderboard.csv").set_index(["dataset", "run"]).accuracy
    assert [board["signs", run] for run in ("My model", "theirs", "mine, no image")] == [0.5, 1, 0.5]
    assert (board["far", "mine"], board["far", evaluation.MOST_COMMON]) == pytest.approx((2 / 12, 3 / 12))
    assert set(pd.read_csv("figures/signs/30_breakdown.csv").group) == {"left", "right"}
    assert pd.read_csv("figures/signs/30_errors.csv").set_index("run").median_error["mine"] == 35
