"""Any task in front of two people, through to the leaderboard."""

import pandas as pd
import pytest
from study_support import Visitor, choice_task, position_task, text_task

from mapreason import InputError, Task, evaluation, study


def typed(text):
    return {"answer": text, "flags": [], "why": ""}


def sit(server, name, respond, count=100):
    """Returns the feedback that the person got."""
    visitor, feedback = Visitor(server.url, name), []
    for _ in range(count):
        if (turn := visitor.deal())["turn"] is not None:
            feedback.append(visitor.answer(turn, respond(turn["view"])).json["feedback"])
    return [each for each in feedback if each]


def serve(task, folder, settings):
    return study.serve(study.form_for(task, settings, folder), study.database_of(task, folder), settings)


@pytest.mark.parametrize(
    ("make", "right", "wrong", "feedback"),
    [
        (choice_task, "B", "C", {"answer": "B"}),
        (text_task, typed("mill road"), typed("None"), {"answer": "Mill Road"}),
        (position_task, {"x": 31, "y": 69.5, "heading": 92}, {"x": 5, "y": 5, "heading": 0}, None),
    ],
)
def test_two_people_on_the_same_items_reach_the_leaderboard(tmp_path, make, right, wrong, feedback):
    task, settings = make(tmp_path, 8), study.Study(port=0, items=6, practice=1)
    assert study.scores(task, tmp_path).empty and study.participants(task, tmp_path).empty
    with serve(task, tmp_path, settings) as server:
        assert sit(server, "Ann", lambda view: right, 8) == [feedback or {"x": 30, "y": 70, "heading": 90}]
        sit(server, "Bo", lambda view: wrong, 8)
        sit(server, "Cy", lambda view: right, 3)
        shown = str(Visitor(server.url, "Di").deal())
    assert "answer" not in shown.replace("answered", "") and "heading" not in shown

    scores = study.scores(task, tmp_path)
    assert set(scores["id"]) == set(task.sample(6)["id"]) and (scores["seconds"] == 2.5).all()
    board = evaluation.leaderboard(scores).set_index("run")[["n", "accuracy"]].sort_index()
    assert board.T.to_dict("list") == {"Volunteer P1": [6, 1], "Volunteer P2": [6, 0], "Volunteer P3": [2, 1]}
    people = study.participants(task, tmp_path)[["answered", "total", "left_out"]].to_numpy().tolist()
    assert people == [[6, 6, ""], [6, 6, ""], [2, 6, "did not finish"], [0, 6, "did not finish"]]
    assert study.run_of_person(task, tmp_path, "bo") == "Volunteer P2"


def test_a_typed_answer_outlives_a_new_id_and_a_corrected_reference(tmp_path):
    task = text_task(tmp_path, 2)
    with serve(task, tmp_path, study.Study(port=0, practice=0)) as server:
        sit(server, "Ann", lambda view: typed("Oak Lane"), 2)
    corrected = task.with_items(task.items.assign(id=["a", "b"], answer=["Oak Lane", "Mill Road"]))
    assert study.scores(corrected, tmp_path).set_index("id")["correct"].to_dict() == {"a": True, "b": False}
    assert study.scores(task.with_items(task.items.assign(question="Another?")), tmp_path)["earlier"].all()
    left_out = study.left_out(task.with_items(task.items.assign(question="Another?")), tmp_path)
    assert left_out.to_numpy().tolist() == [[2, "answered earlier images"]]


def test_a_study_of_a_sorted_file_takes_the_items_of_a_limited_model(tmp_path):
    task = choice_task(tmp_path, 30)
    task = task.with_items(task.items.assign(how_hard=["easy"] * 15 + ["hard"] * 15))
    limited = set(task.items_for(evaluation.PythonModel(function="math:sqrt", limit=10))["id"])
    settings = study.Study(items=10, attention={"where": {"How Hard": "EASY"}})
    form = study.form_for(task, settings, tmp_path)
    assert set(form.items["id"]) - set(form.attention) == limited
    assert set(form.items.set_index("id")["how_hard"][list(limited)]) == {"easy", "hard"}
    assert list(form.items.set_index("id")["how_hard"][form.attention]) == ["easy", "easy"]


def test_practice_costs_the_smallest_clusters_and_hints_at_no_scored_item(tmp_path):
    task = choice_task(tmp_path, 8)
    task = task.with_items(task.items.assign(cluster=list("abbccccc")))
    task.is_ordered = True
    form = study.form_for(task, study.Study(practice=2), tmp_path)
    assert (list(form.practice["id"]), list(form.items["id"])) == (["1", "2"], list("45678"))
    with pytest.raises(InputError, match=r"lower study\.practice"):
        study.form_for(task, study.Study(practice=4), tmp_path)


def test_a_task_that_cannot_read_what_people_give_is_refused_before_anyone_answers(tmp_path):
    items = pd.DataFrame({"question": ["Which?"], "images": [[]], "answer": ["7"]})
    task = Task("tags", items, read=lambda item, text: text.partition("<answer>")[2] or None)
    with pytest.raises(InputError, match="the answer alone, such as '7'"):
        study.form_for(task, study.Study(practice=0), tmp_path)


@pytest.mark.parametrize("change", [{"x": 101}, {"y": "5"}, {"heading": -1}, {"heading": None}, {"x": True}, {"z": 1}])
def test_what_is_no_position_on_the_map_is_not_saved(tmp_path, change):
    form = study.form_for(position_task(tmp_path, 1), study.Study(practice=0), tmp_path)
    with pytest.raises(ValueError, match=r"must be a number|not a position"):
        form.mark(form.entries[0].content, {"x": 1, "y": 1, "heading": 1} | change)


def test_every_name_has_a_database_of_its_own_inside_the_folder(tmp_path):
    paths = {study.database_named(name, tmp_path) for name in ("signs", "Signs", "a b", "a/b", "../a", "道路", "地图")}
    assert len(paths) == 7 and {path.parent for path in paths} == {tmp_path / "studies"}
