"""Whatever works for one task works for all: solvers, repeats, shards, the cap, imports, people and the viewer."""

import pandas as pd
import pytest
import small_project
from scripted_crowd import CROWD, answer_by_habit

import mapreason
from mapreason import evaluation, m2sv, mapqa, stats, study, tasks
from mapreason._pipeline.results import SavedRun
from mapreason._pipeline.viewer import Pack

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*spending cap")]
PRICES = {"input_price": 500, "output_price": 5000}  # A reply of 1,000 and 100 tokens costs $1.


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    items = small_project.build_arrows(folder)
    ladder, extracts = m2sv.Ladder(folder), {"test": small_project.EXTRACT}
    locating = m2sv.Locating(widths_m=[100], cameras=6, min_buildings=0)
    own = tasks.Entry(name="own", path=str(small_project.write_questions(folder / "own")))
    return {
        "arrows": m2sv.ArrowTask(items),
        "probes": m2sv.Probes(items, folder).task(1),
        "skills": ladder.task(ladder.questions(items, ["count"])),
        "locate": m2sv.Locate(folder, extracts, locating, small_project.RENDERING),
        "mapqa": mapqa.MapTask(small_project.build_questions(folder / "mapqa", folder / "maps")),
        "file": tasks.load(own, folder),
    }


@pytest.mark.parametrize("name", ["arrows", "probes", "skills", "locate", "mapqa", "file"])
def test_a_task_takes_everything(shipped, name, tmp_path):
    task = shipped[name].with_items(shipped[name].items[:6])
    right = {item["id"]: task.right_reply(item) for item in task.items.to_dict("records")}
    asked = []

    def knows(request):
        return evaluation.Reply(right[request.id], input_tokens=1000, output_tokens=100)

    class Counted(evaluation.PythonModel):
        def open_for(self, log):
            asked.append(log)
            return super().open_for(log)

    def scores(shard="", **settings):
        return mapreason.evaluate(Counted(function=knows, **PRICES, **settings), task, tmp_path, shard)

    capped = scores(max_dollars=2)
    assert list(capped.status) == ["complete"] * 2 + ["error"] * 4 and capped.correct.isna().sum() == 4
    halves = pd.concat([scores("1/2"), scores("2/2")])
    assert sorted(halves.id) == sorted(right) and halves.reused.sum() == 2
    before = len(asked)
    assert scores().correct.all() and len(asked) == before

    runs = [scores(solver={"name": "vote", "samples": 3}), scores(samples=2)]
    assert set(runs[0].calls) == {3} and len(runs[1]) == 12

    sheet = pd.read_csv(evaluation.list_items(task, tmp_path), dtype=str)
    sheet.assign(reply=sheet.id.map(right)).to_csv(tmp_path / "sheet.csv", index=False)
    everything = evaluation.combine([*runs, evaluation.import_answers(tmp_path / "sheet.csv", task, tmp_path)])
    board = evaluation.leaderboard(everything)
    assert list(board.n) == [6] * 3 and list(board.accuracy) == [1] * 3

    evaluation.save_results(task, everything, tmp_path, "30")
    pack = Pack(SavedRun.read(tmp_path, "m2sv"), lambda path, shareable: str(path) if path.is_file() else "")
    assert len(pack.index()["runs"]) == 3
    assert [len(item["replies"]) for item in pack.part(0)] == [4] * 6
    assert all(item["images"] and all(item["images"]) for item in pack.part(0))


@pytest.mark.parametrize("is_crowd", [False, True], ids=["colleagues", "crowd"])
@pytest.mark.parametrize("name", ["arrows", "locate", "mapqa", "file"])
def test_several_people_answer_the_same_items(shipped, name, is_crowd, tmp_path):
    task, people = shipped[name], 6 if is_crowd else 2
    task = task.with_items(task.items_for_people()[:6])
    size = len(task.items)
    answer_by_habit(task, tmp_path, people, **({"crowd": CROWD, "per_person": size // 2} if is_crowd else {}))
    assert study.left_out(task, tmp_path).reason.to_dict() == {f"Volunteer P{people + 1}": "did not finish"}

    answers = study.counted_scores(task, tmp_path)
    assert set(answers.groupby("id").person.nunique()) == {3 if is_crowd else 2}
    if task.kind != "position":
        said = answers.person.str[1].astype(int).map(lambda number: (number - 1) % 2)
        right = said == (answers.answer.map("ABCD".find) if task.kind == "choice" else 0)
        assert list(answers.correct) == list(right)
    right_replies = task.items[["id"]].assign(raw=[task.right_reply(item) for item in task.items.to_dict("records")])
    about = {"run": "Knows", "model": "Knows", "prompt": "none", "scoring": "imported", "image_size": "none"}
    model = evaluation.score_replies(right_replies, task, tmp_path, **about)
    evaluation.save_results(task, evaluation.combine([model, answers]), tmp_path, "30")

    saved = SavedRun.read(tmp_path, "m2sv")
    board = saved.leaderboard(saved.scores).set_index("run").drop("Knows")
    assert sorted(board.index) == (["Crowd"] if is_crowd else ["Volunteer P1", "Volunteer P2"])
    assert set(board.n) == {size} and board.accuracy.mean() == pytest.approx(answers.correct.mean())
    if is_crowd:
        own = stats.accuracy_table(answers, ["run"]).iloc[0]
        assert list(board.loc["Crowd", ["low", "high"]]) == pytest.approx([own.low, own.high], nan_ok=True)
        assert (own.interval == "people and items") == (own.clusters >= 5)
        assert board.note["Crowd"].endswith("6 people; 1 of 7 people left out")
        lead = stats.compare_runs(model, saved.scores[saved.scores.run == "Crowd"])
        assert (lead["n"], lead["interval"]) == (size, own.interval)
        assert lead["lead"] == pytest.approx(1 - own.accuracy)
    pack = Pack(saved, lambda path, shareable: str(path))
    assert len(pack.index()["runs"]) == 1 + len(board) and "worker" not in str([pack.index(), pack.part(0)])
    assert [sum("person" in reply for reply in item["replies"]) for item in pack.part(0)] == [2 + is_crowd] * size
