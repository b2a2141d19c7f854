"""What notebooks 03, 09, 10 and 14 make of answers from the study page. Their cells run here without a kernel."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
import small_project
import toy_town
from scripted_crowd import CROWD, answer_by_habit, take_study

from mapreason import evaluation, m2sv, notebook, osm, params, plots, study

pytestmark = pytest.mark.slow


class StoppedError(Exception):
    pass


@pytest.fixture
def town(tmp_path):
    items = toy_town.build_town(tmp_path, test=36, train=4)
    m2sv.save_scores(m2sv.evaluate(toy_town.Scripted(fault="always north"), items, tmp_path), tmp_path, "zero_shot")
    return m2sv.ArrowTask(items)


@pytest.fixture
def analyse(tmp_path, repository, monkeypatch):
    """Runs a notebook, and returns the tables that it saves, by name. Figures are drawn but not rendered."""

    def stop(reason):
        raise StoppedError(reason)

    def run(number, expert="Expert", profile=None):
        usual, tables = params.Run(analysis={"expert": expert, "min_bin": 5}), {}
        settings = SimpleNamespace(data=tmp_path, cache=tmp_path, release="", builds_benchmark=True, seed=0)
        vars(settings).update(study=usual.study, analysis=usual.analysis, failures=usual.failures)
        figures = SimpleNamespace(
            table=lambda table, name: tables.setdefault(name, table),
            save=lambda figure, name, table, *_, **__: tables.setdefault(name, table),
            headline=lambda table, name: tables.setdefault(name, table),
            picture=lambda *_, **__: None,
        )
        stand_ins = {"begin": lambda *_: (profile or settings, figures), "stop": stop, "command": lambda *_, **__: ""}
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(notebook, name, stand_in)
        monkeypatch.setattr(plots, "show", lambda table: None)
        (path,), names = repository.glob(f"notebooks/{number}_*.ipynb"), {"display": lambda table: None}
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
        plt.close("all")
        return tables

    return run


def leaderboard(folder):
    return evaluation.leaderboard(m2sv.read_scores(folder, ["people"])).set_index("run")


def test_the_most_answers_so_far_are_not_all_of_them(town, tmp_path, analyse):
    take_study(town, tmp_path, {"Ann": (1, 5), "Bo": (1, 2)}, items=6)
    with pytest.raises(StoppedError, match="Nobody's answers count yet"):
        analyse("03")
    assert leaderboard(tmp_path).empty
    assert m2sv.read_left_out(tmp_path).answers.to_dict() == {"Volunteer P1": 5, "Volunteer P2": 2}


def test_colleagues_are_each_a_run_and_are_screened_by_their_agreement_with_the_expert(town, tmp_path, analyse):
    take_study(town, tmp_path, {"Ann": (1,), "Bo": (1,), "Cy": (0,), "Di": (1, 3)}, items=30)
    tables = analyse("03", expert="Ann")
    assert leaderboard(tmp_path).accuracy.to_dict() == {"Volunteer P1": 1, "Volunteer P2": 1, "Volunteer P3": 0}
    everyone, engaged = (
        tables[name].droplevel("dataset").accuracy for name in ("accuracy_by_group", "accuracy_of_engaged")
    )
    assert everyone.to_dict() == {"Volunteer P1": 1, "2 volunteers": 0.5}
    assert engaged.to_dict() == {"Volunteer P1": 1, "1 volunteer": 1}
    thirds = analyse("09", expert="Ann")["figure5_accuracy_by_tertile"].query("run == '2 volunteers'")
    assert list(thirds.n) == [10] * 3 and list(thirds.accuracy) == [0.5] * 3


def test_a_crowd_is_one_run_with_one_interval_and_those_left_out_are_named_by_pseudonym(town, tmp_path, analyse):
    people = {"worker-leaves": (1, 3), "worker-clicks": (0,)} | {f"worker{n}": (0.4 + n / 15,) for n in range(9)}
    take_study(town, tmp_path, people, items=30, per_person=10, crowd=CROWD, attention=[town.items.id.iloc[-1]])
    tables, later = analyse("03"), analyse("09")
    reasons = {"Volunteer P1": "did not finish", "Volunteer P2": "failed the attention check"}
    assert m2sv.read_left_out(tmp_path).reason.to_dict() == reasons
    board, (crowd,) = leaderboard(tmp_path), tables["accuracy_by_group"].reset_index().itertuples()
    assert (crowd.run, crowd.people, crowd.n, crowd.interval) == ("Crowd", 9, 30, "people and items")
    assert board[["n", "accuracy", "low", "high"]].to_numpy().tolist() == [[30, crowd.accuracy, crowd.low, crowd.high]]
    assert tables["item_difficulty"].answers.sum() == 90
    pd.testing.assert_frame_equal(tables["item_difficulty"], later["item_difficulty"])
    thirds = later["figure5_accuracy_by_tertile"].query("run == 'Crowd'")
    assert thirds.n.sum() == 30 and set(thirds.interval) == {"people and items"}
    assert set(analyse("10")["headings"].run) == {"always north"}
    assert not [name for name, table in (tables | later).items() if "worker" in table.to_csv()]


def test_a_study_of_earlier_images_stays_whole_and_never_stands_beside_a_model(town, tmp_path, analyse, monkeypatch):
    take_study(town, tmp_path, {"Ann": (1,), "Bo": (1,)}, items=16)
    items = m2sv.built_items(tmp_path, 0)
    redrawn = items.assign(image_sv=items.image_sv.mask(items.index < 3, items.image_map))
    monkeypatch.setattr(m2sv, "built_items", lambda *_: redrawn)
    analyse("03")
    earlier = f"{items.dataset[0]} (study 1, earlier items)"
    assert leaderboard(tmp_path)[["dataset", "n"]].to_numpy().tolist() == [[earlier, 16]] * 2
    assert set(analyse("09")["figure5_accuracy_by_tertile"].run) == {"2 volunteers"}
    assert not m2sv.saved_results(tmp_path)[0].task.items.query("dataset == @earlier").images.map(len).any()

    task = m2sv.ArrowTask(redrawn)
    assert study.counted_scores(task, tmp_path).dataset.value_counts().to_dict() == {items.dataset[0]: 2 * 13}
    assert study.left_out(task, tmp_path).to_numpy().tolist() == [[3, "answered earlier images"]] * 2


def test_colleagues_and_a_crowd_find_the_camera(tmp_path, analyse):
    locate = {"widths_m": [100, 200], "cameras": 12, "min_buildings": 0, "models": []}
    given = {"extracts": [small_project.EXTRACT], "rendering": small_project.RENDERING, "locate": locate, "models": []}
    run = params.load("quickstart", out=tmp_path, **given)
    files = osm.gather_extracts(run.extracts, [], run.cache, run.sampling)
    task = m2sv.Locate(run.data, files, run.locate, run.rendering, run.imagery, run.cache, run.seed)
    answer_by_habit(task, run.data, 2)
    answer_by_habit(task, run.data, 8, new=True, crowd=CROWD, per_person=9)
    tables = analyse("14", profile=run)
    people = {"Volunteer P1", "Volunteer P2", "Crowd S2"}
    counts = tables["pose_recall"].groupby("run").n.sum()
    assert counts.filter(regex="Volunteer|Crowd").to_dict() == dict.fromkeys(people, 12)
    assert people <= set(tables["paired_tests"]["first"])
    for name, column in {"locate": "run", "median_error": "run", "paired_tests": "first"}.items():
        kinds = set(tables[name].interval[tables[name][column] == "Crowd S2"])
        assert "people and items" in kinds and not kinds & {"clustered", "independent items"}, name
