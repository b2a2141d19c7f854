"""The `tasks` of a profile: files, data sets and functions, and notebook 30."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from fake_servers import completion, serving
from PIL import Image
from scripted_crowd import CROWD, answer_by_habit

from mapreason import InputError, evaluation, runner, tasks
from mapreason._io import journal
from mapreason._pipeline.plan import make_plan
from mapreason.cli import main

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


def test_one_message_names_all_missing_columns_and_their_keys(tmp_path):
    (tmp_path / "set.csv").write_text(
        "Q No;Map File;Question;Choices;Correct Answer\nQ1;gone.png;Which?;x|y;x\nQ2;river.png;How far?;;12\n"
    )
    keys = "`answer: Correct Answer`.*`images: Map File`.*`options: Choices`.*a task of their own"
    with pytest.raises(InputError, match=f"answer, images. It has Q No, Map File, .*{keys}"):
        tasks.load(tasks.Entry(name="set", path="set.csv"), "run")
    with pytest.raises(InputError, match=r"row 2: .*a task of each kind"):
        load("set.csv", question="Question", answer="Correct Answer", images="Map File", options="Choices")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tasks.0.images=Map", "`images: image`"),
        ("tasks.0.tolerance=10", "is a share"),
        ("tasks.0.tolerance=10%", "write 0.1"),
        ("models=[{backend: python, function: 'absent.py:answer'}]", "absent"),
    ],
)
def test_a_dry_run_refuses_bad_input(tmp_path, capsys, change, message):
    (tmp_path / "set.csv").write_text("question,image,answer\nHow far?,river.png,12\n")
    (tmp_path / "mine.yml").write_text("profile: mine\ntasks: [{name: set, path: set.csv}]\n")
    assert main(["run", "mine.yml", "--dry-run", "--out", str(tmp_path), "--set", change]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*it is blank")
def test_the_control_costs_what_was_paid_and_is_left_out_if_it_cannot_reply():
    pd.DataFrame(ROWS).assign(query="Which?").to_csv("set.csv")
    entry, task = tasks.Entry(name="set", path="set.csv"), load("set.csv")
    with serving(lambda request: completion("B")) as server:
        hosted = evaluation.OpenAIModel(model="m", base_url=server.url, input_price=500, output_price=5000)
        scores = tasks.ask(entry, task, [hosted], "run")
    assert len(server.seen) == 7
    assert scores.groupby("run").dollars.sum().to_dict() == pytest.approx({"m": 6, "m, no image": 1})

    looking = evaluation.PythonModel(name="eye", function=lambda request: request.images[0].stem)
    undone = set(journal.current().undone)
    with pytest.warns(UserWarning, match="left out the control"):
        assert set(tasks.ask(entry, task, [looking], "run").run) == {"eye"}
    assert journal.current().undone == undone


def test_a_wrong_address_is_named_without_the_servers_page():
    with serving(lambda request: (404, b"<html>Not Found</html>")) as server, pytest.raises(InputError) as refused:
        evaluation.prove([evaluation.OpenAIModel(model="m", base_url=server.url)], Path("run"))
    assert refused.match(f"404: there is nothing at {server.url}/chat/completions.*/v1$")


def test_a_blank_image_is_warned_of_once():
    Image.new("RGB", (40, 30), "white").save("river.png")
    pd.DataFrame(ROWS).to_csv("set.csv")
    with pytest.warns(UserWarning, match="it is blank") as warned:
        for reply in "AB":
            tasks.evaluate(lambda request, reply=reply: reply, load("set.csv"), reply)
    assert len(warned) == 1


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
    pairs = pd.read_csv("figures/signs/30_paired_comparison_of_runs.csv").query("'Crowd' in first or 'Crowd' in second")
    assert set(pairs.interval) == {"people and items"}
    board = pd.read_csv("figures/signs/leaderboard.csv").set_index(["dataset", "run"]).accuracy
    assert [board["signs", run] for run in ("My model", "theirs", "mine, no image")] == [0.5, 1, 0.5]
    assert (board["far", "mine"], board["far", evaluation.MOST_COMMON]) == pytest.approx((2 / 12, 3 / 12))
    assert set(pd.read_csv("figures/signs/30_scores_by_group.csv").group) == {"left", "right"}
    assert pd.read_csv("figures/signs/30_size_of_errors.csv").set_index("run").median_error["mine"] == 35
