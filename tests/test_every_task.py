"""Whatever works for one task works for all: solvers, repeats, shards, the cap, imported answers and the viewer."""

import pandas as pd
import pytest
import small_project

import mapreason
from mapreason import evaluation, m2sv, mapqa, tasks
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
