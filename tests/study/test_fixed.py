"""A study is fixed when it begins."""

import pandas as pd
import pytest
from PIL import Image
from study_support import Visitor, choice_task, make_items, make_task, position_task, saved, start, text_task

from mapreason import InputError, evaluation, study


def serve(task, folder, new=False, **settings):
    settings = study.Study(port=0, **settings)
    return study.serve(study.form_for(task, settings, folder), study.database_of(task, folder), settings, new=new)


def sit(visitor, response, count=100):
    for _ in range(count):
        if (turn := visitor.deal())["turn"]:
            assert visitor.send(f"/api/turns/{turn['turn']}/images/1").status == 200
            assert visitor.answer(turn, response).status == 200


@pytest.mark.parametrize(
    ("make", "right"),
    [
        (choice_task, "B"),
        (text_task, {"answer": "mill road", "flags": [], "why": ""}),
        (position_task, {"x": 31, "y": 69.5, "heading": 92}),
    ],
)
def test_deleting_the_benchmark_changes_nothing_in_its_study(tmp_path, make, right):
    task = make(tmp_path, 4)
    with serve(task, tmp_path, items=3, practice=1) as server:
        sit(Visitor(server.url, "Ann"), right)
        sit(bo := Visitor(server.url, "Bo"), right, 2)
        waiting = bo.deal()
    before = study.scores(task, tmp_path)
    for path in tmp_path.glob("node*"):
        path.unlink()
    with study.serve(None, study.database_of(task, tmp_path), seed=9):
        assert bo.deal() == waiting
        sit(bo, right)
    gone = task.with_items(task.items.iloc[:0])
    after = study.scores(gone, tmp_path)
    same = ["run", "id", "cluster", "chance", "answer", "pred", "correct", "seconds"]
    pd.testing.assert_frame_equal(after[same].head(4), before[same])
    assert not before["earlier"].any() and after["earlier"].all()
    board = evaluation.leaderboard(after)
    assert (
        board[["dataset", "n", "accuracy"]].to_numpy().tolist() == [[f"{task.name} (study 1, earlier items)", 3, 1]] * 2
    )
    assert study.participants(gone, tmp_path)[["earlier", "left_out"]].to_numpy().tolist() == [[3, ""]] * 2


def test_a_redrawn_image_is_shown_and_scored_as_it_was_until_a_new_study_is_begun(tmp_path, caplog):
    task = choice_task(tmp_path, 2)
    original = (path := task.items["images"][0][0]).read_bytes()
    with serve(task, tmp_path, practice=0) as server:
        sit(Visitor(server.url, "Ann"), "B")
    with study.serve(study.form_for(task, study.Study(practice=1), tmp_path), server.database):
        assert not caplog.text
    Image.new("RGB", (8, 8)).save(path)
    with serve(task, tmp_path, practice=0) as server:
        sit(bo := Visitor(server.url, "Bo"), "B")
        assert original in [bo.send(f"/api/turns/{turn}/images/0").data for turn in (1, 2)]
    assert "keeps its own items" in caplog.text and "new=True" in caplog.text
    with serve(task, tmp_path, new=True, practice=0) as server:
        sit(Visitor(server.url, "Ann"), "A")
    with serve(task, tmp_path, practice=0) as again:
        assert again.database == server.database == tmp_path / "studies" / "signs.study-2.sqlite"
    runs = study.scores(task, tmp_path).groupby(["run", "study", "dataset"])[["correct", "earlier"]].sum()
    assert runs.reset_index().to_numpy().tolist() == [
        ["Volunteer P1", 1, "signs (study 1, earlier items)", 2, 1],
        ["Volunteer P2", 1, "signs (study 1, earlier items)", 2, 1],
        ["Volunteer S2-P1", 2, "signs", 0, 0],
    ]
    assert [study.run_of_person(task, tmp_path, name) for name in ("ann", "bo")] == ["Volunteer S2-P1", "Volunteer P2"]


def test_only_where_a_study_is_served_can_change(tmp_path, caplog):
    with start(make_task(tmp_path, 2, practice=1), tmp_path, people=1, contact="Mo") as server:
        Visitor(server.links["link-01"]).finish()
    with start(make_task(tmp_path, 5), tmp_path, seed=3, per_person=1, people=2) as again:
        Visitor(again.links["link-02"]).finish()
        assert Visitor(server.links["link-01"]).deal().items() >= {"turn": None, "total": 2}.items()
        assert (again.unapplied, again.settings.contact) == (["per_person"], "Mo")
    assert "keeps study.per_person as it was; its own items" in caplog.text
    assert saved(tmp_path).groupby("person").size().tolist() == [3, 3]


def test_a_study_that_cannot_begin_leaves_the_last_one_in_place(tmp_path):
    start(task := make_task(tmp_path), tmp_path).stop()
    with pytest.raises(InputError, match="there is no item nope"):
        study.serve(task, tmp_path / "study.sqlite", study.Study(port=0, attention=["nope"]), new=True)
    with pytest.raises(InputError, match=r"holds the study 'Which way\?', not 'Other'.*new=True"):
        start(study.ChoiceTask("Other", [], make_items(tmp_path, [0])), tmp_path)
    with pytest.raises(InputError, match="no items with which to begin"):
        study.serve(None, tmp_path / "absent.sqlite")
    assert [path.name for path in tmp_path.glob("*.sqlite")] == ["study.sqlite"]


def test_tagging_takes_up_new_items_at_each_start_and_takes_no_crowd(tmp_path, caplog):
    def tagging(count):
        items = make_items(tmp_path, range(count)).assign(context="The correct arrow is A.", text="It looks like B.")
        return study.TaggingTask("Why?", [], items, {"Swap": "Left for right."})

    with start(tagging(1), tmp_path) as server:
        sit(ada := Visitor(server.url, "Ada"), {})
    crowd = {"id_parameter": "id", "completion_url": "https://example.org/done"}
    with start(tagging(3), tmp_path, crowd=crowd) as server:
        assert ada.deal().items() >= {"answered": 1, "total": 3}.items()
        assert not server.crowd_link and ada.send("/api/crowd", {"query": "id=a1", "agreed": True}).status == 405
    assert "does not use study.crowd" in caplog.text
    with pytest.raises(InputError, match="no new study to begin"):
        study.serve(tagging(3), tmp_path / "study.sqlite", new=True)
