"""A user's own task, from a DataFrame."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mapreason import InputError, Task, evaluate, evaluation
from mapreason.evaluation.numbers import read_number


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["a", "b", "c", "river", "bridge"]):
        Image.new("RGB", (8, 8), (255, 30 * number, 0)).save(f"{name}.png")


def table(answers, **columns):
    questions = [f"Q{number}" for number in range(len(answers))]
    return pd.DataFrame({"question": questions, "images": "a.png", "answer": answers, **columns})


def replying(*texts):
    return lambda request: texts[int(re.search(r"Q(\d+)", request.prompt)[1])]


def test_images_and_options_may_come_in_any_usual_form(tmp_path):
    drawn = Image.new("RGB", (8, 8), "blue")
    images = ["a.png", tmp_path / "a.png", ["a.png", "b.png"], np.array(["b.png", "a.png"]), drawn, []]
    options = [["x", "y"], np.array(["x", "y"]), "x|y", "['x' 'y']", {"A": "x", "B": "y"}, ("x", "y", None)]
    items = Task("t", table(["B", "y", "(b)", "Y", " y", "b"], images=images, options=options)).items
    assert list(items.options) == [["x", "y"]] * 6 and set(items.answer) == {"B"} and set(items.chance) == {0.5}
    assert list(pd.factorize(items.cluster)[0]) == [0, 0, 1, 1, 2, 3]
    assert items.images[0] == [tmp_path / "a.png"]
    assert Image.open(items.images[4][0]).tobytes() == drawn.tobytes()


@pytest.mark.parametrize(
    ("answers", "options", "first", "letters"),
    [
        ([1, 2], ["x", "y", "z"], 0, "BC"),
        (["1", "2"], ["x", "y", "z"], 1, "AB"),
        ([0.0, 2.0], ["x", "y", "z"], None, "AC"),
        ([1, 3], ["x", "y", "z"], None, "AC"),
        ([20, 30], [10, 20, 30], None, "BC"),
        (["2", "3"], ["2", "3", "4", "5"], None, "AB"),
    ],
)
def test_whole_number_answers(answers, options, first, letters):
    assert "".join(Task("t", table(answers, options=[options] * 2), first_option=first).items.answer) == letters


@pytest.mark.parametrize(
    ("items", "given", "message"),
    [
        (table([1, 2], options="x|y|z"), {}, "row 1: .*`first_option` to 0 or 1"),
        (table([2, 3], options="2|3|4|5"), {}, "row 1: .*`first_option` to 0 or 1"),
        (table([0, 3], options="x|y|z"), {}, "none of its options.*first_option"),
        (table([0, 3], options="x|y|z"), {"first_option": 0}, "row 2: .*counted from 0"),
        (table(["A", "w"], options="x|y"), {}, "row 2: the answer 'w' is none"),
        (table(["A", "w"], options=["x|y", None]), {}, "row 2: it has no options, and other rows have"),
        (table(["x", None]), {}, "row 2: it has no answer"),
        (table(["x", "y"], id=[7, 7.0]), {}, "row 2: the id 7 is used more than once"),
        (table(["x", "y"], images=["a.png", "gone.png"]), {}, "row 2: there is no image gone.png"),
        (table(["x", "y"], images=["a.png", None]), {}, "row 2: it has no image"),
        (table(["x", "y"], images=["a.png", "cut.png"]), {}, r"row 2: .*cut\.png"),
        (table(["x"]), {"prompt": "{question} {answer}"}, r"\{answer\} is no column"),
        (table(["x"]), {"prompt": "{qestion}"}, r"\{qestion\} is no column"),
        (table(["x", "y"]), {"prompt": "Say it."}, r"has no \{question\}"),
        (table(["1", "2,5"]), {"tolerance": 0.1}, "row 2: .*no plain number"),
        (table(["1", "#DIV/0!"]), {"tolerance": 0.1}, "row 2: .*no plain number"),
        (table(["1", "far"]), {"unit": "m"}, "row 2: .*no plain number"),
        (table(["x", "y"], split=["train", "dev"]), {}, "`split` is test"),
    ],
)
def test_bad_input_is_refused_by_row(items, given, message, tmp_path):
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:45])
    with pytest.raises(InputError, match=message):
        Task("t", items, **given)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("0.3 km", 300), ("about 12 m", 12), ("1,200", 1200), ("1 200 metres", 1200), ("12,5 m", 12.5)],
        *[("100 ft", 30.48), ("twelve", 12), ("−3", -3), ("1e3", 1000), ("It is 12 metres away.", 12)],
        *[("From 3 floors of 4 m:\n12", 12), ("10-15 m", None), ("10 or 15", None), ("more than 12 m", None)],
        *[("not 12", None), ("2 thousand", None), ("12,5", None), ("45 degrees", None), ("far", None)],
        *[("1.2k", "1.2k"), ("12 mm", "12 mm"), ("nan", None), ("<5", None), ("one and a half km", None)],
    ],
)
def test_a_number_is_read_rightly_or_not_at_all(text, number):
    assert read_number(text, "m", "How far is it?") == number


@given(st.integers(1, 10**7), st.sampled_from(["{} m", "{:,}", "about {:,} metres", "{}.0"]), st.text(max_size=40))
def test_any_whole_number_is_read_back_and_no_text_breaks_the_reader(number, form, noise):
    assert read_number(form.format(number), "m", "") == number
    assert read_number(f"{number / 1000} km", "m", "") == number
    assert isinstance(read_number(noise, "m", ""), float | str | None)


def test_numbers_get_a_tolerance_and_their_errors():
    task = Task("t", table([300, 1.0, 50, 50]), tolerance=0.1, unit="m")
    scores = evaluate(replying("0.3 km", "Final answer: 1.1", "80 m", "no idea"), task, "out")
    assert list(scores.correct) == [True, True, False, False]
    row = evaluation.leaderboard(scores).iloc[0]
    assert (row.mean_error, row.median_error, row.unparsed) == (pytest.approx(30.1 / 3), pytest.approx(0.1), 1)


def test_a_unit_that_cannot_be_converted_is_undecided_and_the_question_may_name_one():
    items = table([300, 300], question=["Q0 How far?", "Q1 How many metres?"])
    scores = evaluate(replying("0.3 km", "0.3 km"), Task("t", items), "out")
    assert scores.correct.isna()[0] and scores.correct[1]


@pytest.mark.parametrize(
    ("items", "given", "right"),
    [
        (table(["A", "B", "B"], options="x|y"), {}, 2),
        (table(["North", "N", "south", "west"]), {}, 2),
        (table([91, 109, 100.5, 5, 5]), {"tolerance": 0.1}, 3),
        (table([10, 12, 30]), {"absolute_tolerance": 1}, 2),
    ],
)
def test_the_most_common_answer_is_the_best_fixed_reply(items, given, right):
    assert evaluation.most_common_scores(Task("t", items, **given), "out").correct.sum() == right


def test_an_options_text_is_not_taken_for_a_letter():
    task = Task("t", table(["B", "B"], options="Plan B|Plan A"))
    assert list(evaluate(replying("Plan A", "A"), task, "out").pred) == ["B", "A"]


def test_a_judge_marks_text():
    def judge(request):
        return "Verdict: correct" if "big church" in request.prompt else "Verdict: incorrect"

    scores = evaluate(replying("the big church", "a shop"), Task("t", table(["cathedral"] * 2), judge=judge), "out")
    assert list(scores.correct) == [True, False]


def test_columns_named_like_ours_stay_the_users():
    theirs = {name: ["p", "q"] for name in ("dataset", "source", "chance", "request", "note", "sample", "pred", "raw")}
    task = Task("t", table(["p", "q"], **theirs), prompt="{question} {note}", score=lambda item, x: x == item["raw"])
    scores = evaluate(lambda request: request.prompt[-1], task, "out")
    assert list(scores.item_dataset) == ["p", "q"]
    assert evaluation.leaderboard(scores)[["dataset", "n", "accuracy"]].to_numpy().tolist() == [["t", 2, 1]]


def test_only_test_rows_are_asked_and_train_rows_are_their_examples():
    items = table(["x", "y", "z"], images=["a.png", "b.png", "c.png"], split=["Train", "test", "test"])
    model = evaluation.PythonModel(
        function=lambda request: request.history[1].text, solver={"name": "few_shot", "examples": 1}
    )
    scores = evaluate(model, Task("t", items), "out")
    assert list(scores.id) == ["2", "3"] and list(scores.pred) == ["x", "x"]


def test_a_limit_spreads_over_clusters_and_a_lower_one_is_a_subset():
    task = Task("t", table(["x"] * 60, cluster=np.arange(60) // 10))
    few, more = (task.items_for(evaluation.Model(limit=limit)) for limit in (6, 20))
    assert few.cluster.nunique() == 6 and set(few.id) < set(more.id) and len(more) == 20


@pytest.mark.parametrize("role", ["prompt", "read", "score"])
def test_a_failing_function_names_the_item_and_loses_no_reply(role):
    def failing(item, *_):
        assert ("answer" in item) == (role == "score")
        return {"1": True if role == "score" else "x"}[item["id"]]

    model = replying("x", "x")
    with pytest.raises(InputError, match=f"item 2: your `{role}` raised KeyError"):
        evaluate(model, Task("t", table(["x", "y"]), **{role: failing}), "out")
    assert list(evaluate(model, Task("t", table(["x", "y"])), "out").reused) == [role != "prompt"] * 2


def test_a_models_prompt_for_another_benchmark_does_not_replace_the_question(tmp_path):
    (tmp_path / "arrows.txt").write_text("Along which arrow: {options}?")
    model = evaluation.PythonModel(function=replying("x"), prompt=tmp_path / "arrows.txt")
    assert evaluate(model, Task("t", table(["x"])), "out").correct[0]


def test_the_manuals_examples_run(repository, tmp_path):
    page = (repository / "docs/tasks.md").read_text(encoding="utf-8")
    (tmp_path / "signs.csv").write_text(re.search(r"(?s)```csv\n(.*?)```", page)[1])
    model, first, *others = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(model + first, names := {})
    assert names["scores"][["topic", "pred", "correct"]].to_numpy().tolist() == [
        ["water", "B", True],
        ["land use", "B", False],
    ]
    exec("\n".join(others), names)


def test_mapeval_with_its_quirks(repository, outside_data):
    task = runpy.run_path(repository / "examples/mapeval.py")["task"](outside_data / "mapeval")
    right = [options[ord(answer) - ord("A")] for options, answer in task.items[["options", "answer"]].to_numpy()]
    assert (len(right), task.items.cluster.nunique()) == (17, 12)
    assert right[:3] == ["Fourteen", "Five", "Eight (8)"] and right[-2:] == ["Unanswerable"] * 2
    board = evaluation.leaderboard(evaluate(lambda request: "B", task, "out"))
    assert (board.accuracy[0], board.chance[0]) == pytest.approx((6 / 17, (15 / 4 + 2 / 5) / 17))
