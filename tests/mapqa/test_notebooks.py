"""Notebooks 20 to 23 end to end, with scripted models, a scripted judge and scripted people."""

import json
import re
import shutil

import nbformat
import pandas as pd
import pytest
import yaml
from curation_support import answering_task
from fake_servers import completion, passing_the_proof, serving
from PIL import Image
from scripted_crowd import CROWD
from study_support import Visitor, join

from mapreason import InputError, mapqa, params, plots, runner, study
from mapreason._pipeline.plan import make_plan
from mapreason.mapqa.people import ANSWERS, RATINGS
from mapreason.runner import check_inputs

pytestmark = pytest.mark.slow
LEADERBOARD = (
    "dataset source run model prompt scoring n clusters accuracy low high chance most_common unparsed truncated errors"
)
# Of each five questions, a model gets this many right when it sees the map.
SKILL = {"one": 1, "two": 2, "three": 3, "=$four$ <b>": 4}
QUESTIONS = 60


def respond(request):
    if request.body["model"] == "judge":
        case = json.loads(request.prompt)
        number = int(case["reference"].removeprefix("Pier "))
        # It passes every fourth wrong answer, and mumbles over one.
        passed = case["candidate"] == case["reference"] or number // 5 % 4 == 0
        mumbles = case["candidate"] == "blind guess" and number == 59
        return completion("Hm." if mumbles else f"Verdict: {'correct' if passed else 'incorrect'}")
    number, skill = int(re.search(r"berth (\d+)", request.prompt)[1]), SKILL[request.body["model"]]
    if len(request.body["messages"][-1]["content"]) == 1:
        return completion("blind guess", usage=(50, 5))
    return completion(
        f"Let me look. Final answer: {f'Pier {number}' if number % 5 < skill else 'a dock'}", usage=(skill * 1000, 9)
    )


@pytest.fixture(scope="module")
def server():
    with serving(passing_the_proof(respond)) as server:
        yield server


@pytest.fixture(scope="module")
def profile(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartes à part")
    for number in range(12):
        Image.new("RGB", (150, 100), (20 * number, 90, 200)).save(folder / f"map {number}.png")
    rows = [
        {
            "id": f"q{number}",
            "question": f"Which pier is at berth {number}?",
            "answer": f"Pier {number}",
            "image": f"map {number // 5}.png",
            "topic": ["Urban", "Military"][number // 30],
            "skills": ["Names", "Names; Symbols"][number % 2],
            "origin": ["written", "proposed"][number // 10 % 2],
            "seconds": 10 + number % 5,
        }
        for number in range(QUESTIONS)
    ]
    pd.DataFrame(rows).to_csv(folder / "mine.csv", index=False)
    (folder / "elsewhere.csv").write_text(
        "ID;Reply\n" + "".join(f"q{number};Pier {number}\n" for number in range(QUESTIONS))
    )
    hosted = {"backend": "openai", "base_url": server.url}
    models = [hosted | {"model": name, "tile_size": 64} for name in SKILL]
    settings = {
        "profile": "piers",
        "benchmark": "mapqa",
        "out": str(folder),
        "questions": str(folder / "mine.csv"),
        "models": [*models, models[1] | {"solver": "zoom", "limit": 20}],
        "predictions": str(folder / "elsewhere.csv"),
        "judge": hosted | {"model": "judge"},
        "analysis": {"parameters_b": {name: 10 * skill for name, skill in SKILL.items()}},
    }
    (folder / "piers.yml").write_text(yaml.safe_dump(settings))
    runner.run(str(folder / "piers.yml"), only="20,21,22")
    return folder / "piers.yml"


@pytest.fixture(scope="module")
def figures(profile):
    """The figures once two colleagues and then a crowd have answered some questions, and every reply is rated."""
    data, page = profile.parent / "data/piers", study.Study(port=0)
    tasks = {
        ANSWERS: answering_task(data, mapqa.load_questions(data).head(24)),
        RATINGS: mapqa.rating_task(mapqa.read_scores(data), 1000),
    }
    for database, task in tasks.items():
        with study.serve(task, data / database, page) as serving_page:
            for person in ["Rater"] if database == RATINGS else ["Ann", "Bo"]:
                visitor = Visitor(serving_page.url, person)
                while (turn := visitor.deal())["turn"] is not None:
                    right = "Pier " + re.search(r"berth (\d+)", json.dumps(turn))[1]
                    verdict = "right" if json.dumps(turn).count(right) == 2 else "wrong"
                    response = verdict if database == RATINGS else {"answer": right, "flags": [], "why": ""}
                    assert visitor.answer(turn, response).status == 200
    crowd = study.Study(port=0, crowd=CROWD, per_person=8)
    with study.serve(tasks[ANSWERS], data / ANSWERS, crowd, new=True) as serving_page:
        leaver = join(serving_page, "leaver")
        assert leaver.answer(leaver.deal(), {"answer": "a dock", "flags": [], "why": ""}).status == 200
        for number in range(6):
            visitor = join(serving_page, f"worker{number}")
            while (turn := visitor.deal())["turn"] is not None:
                right = "Pier " + re.search(r"berth (\d+)", json.dumps(turn))[1]
                assert visitor.answer(turn, {"answer": right, "flags": [], "why": ""}).status == 200
    runner.run(str(profile), only="21,22,23")
    return profile.parent / "figures/piers"


def test_the_leaderboard_holds_raw_verdicts_and_people_settle_what_the_judge_could_not(figures):
    board = pd.read_csv(figures / "leaderboard.csv").set_index("run", drop=False)
    assert " ".join(board.columns) == f"{LEADERBOARD} note"
    assert board.loc["two, tiles", ["n", "clusters", "accuracy", "scoring"]].tolist() == [
        60,
        12,
        0.55,
        "judged by judge",
    ]
    assert board.loc["two, blind", ["n", "errors"]].tolist() == [60, 0]
    assert board.loc[["People", "elsewhere"], ["n", "accuracy"]].to_numpy().tolist() == [[24, 1], [60, 1]]
    assert "'=$four$ <b>, tiles" in board.index and board.note["People"] == "8 people"
    pairs = pd.read_csv(figures / "23_paired_tests.csv")
    assert set(pairs.interval[(pairs["first"] == "People") | (pairs["second"] == "People")]) == {"people and items"}


def test_peoples_verdicts_correct_the_lenient_judge(figures):
    fits = pd.read_csv(figures / "22_calibration.csv").set_index("topic")
    assert set(fits.index) == {"All", "Urban", "Military"}
    assert fits.loc["All", ["alpha", "beta"]].tolist() == pytest.approx([0.25, 0.75], abs=0.01)
    scores = pd.read_csv(figures / "22_raw_and_calibrated.csv").set_index("run")
    assert scores.calibrated[["two, tiles", "two, blind"]].tolist() == pytest.approx([0.4, 0], abs=0.01)


def test_every_table_and_figure_of_the_paper_is_made(figures, profile):
    drawn = (
        "20_example_image_1 20_figure2_overview 21_sent_as_tiles 23_table2_people_by_topic 23_table3_by_origin "
        "23_table4_by_topic 23_table4_by_skill 23_figure5_leaderboard 23_overview_as_published 23_figure6_size "
        "23_figure6_as_published 23_figure7_tokens 23_figure8_difficulty"
    )
    assert set(drawn.split()) <= {path.stem for path in figures.glob("*.png")}
    tables = "20_table1 20_table5 20_table6 23_table2_as_published 23_table3_by_images 23_tables3_4_as_published"
    for name in tables.split():
        assert len(pd.read_csv(figures / f"{name}.csv")), name
    scales = pd.read_csv(figures / "21_scale_by_view.csv")
    assert (scales.least_scale == 1).all() and (scales.questions == QUESTIONS).all()
    assert pd.read_csv(figures / "23_figure7_tokens.csv").tokens.tolist() == [1009, 2009, 3009, 4009]
    levels = pd.read_csv(figures / "23_figure8_difficulty.csv").query("run == 'two, tiles' and n == 12")
    assert dict(zip(levels.bin, levels.accuracy, strict=True)) == {
        "Very Easy": 1,
        "Easy": 1,
        "Medium": 0.25,
        "Hard": 0.25,
        "Very Hard": 0.25,
    }
    assert not (figures / "23_beside_eval_500_leaderboard.csv").exists()
    for path in profile.parent.glob("data/piers/notebooks/*.ipynb"):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
        assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"], path.name


def test_each_paired_difference_has_an_interval(figures):
    pairs = pd.read_csv(figures / "23_paired_tests.csv")
    assert (pairs.low.isna() == (pairs.maps < 5)).all()
    pairs = pairs.dropna(subset="low")
    assert len(pairs) and ((pairs.low <= pairs.lead) & (pairs.lead <= pairs.high) & (pairs.low < pairs.high)).all()


def test_zooming_is_set_against_the_same_models_tiles(figures):
    pair = pd.read_csv(figures / "23_paired_tests.csv").set_index(["first", "second"]).loc["two, tiles"]
    assert pair.loc["two, zoom", ["n", "lead"]].tolist() == [20, 0]
    usage = pd.read_csv(figures / "21_usage_by_view.csv").set_index("run")
    assert usage.loc["two, zoom", ["n", "calls", "input_tokens"]].tolist() == [20, 1, 2000]


@pytest.fixture
def analysed(figures, profile, repository, tmp_path, monkeypatch):
    """The files that notebook 23's code saves, in this process, for a changed copy of the scores."""
    data = shutil.copytree(profile.parent, tmp_path, ignore=shutil.ignore_patterns("figures"), dirs_exist_ok=True)
    data /= "data/piers"

    def analyse(change):
        mapqa.save_scores(change(mapqa.read_scores(data)), data, {})
        scope = {}
        for cell in nbformat.read(repository / "notebooks/23_mapqa_analysis.ipynb", 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, scope)
            if "parameters" in cell.metadata.get("tags", []):
                scope |= {"profile": "piers", "out": tmp_path}
        return tmp_path / "figures/piers"

    monkeypatch.setattr(plots.Figures, "save", lambda self, figure, *_, **__: plots.plt.close(figure))  # It is slow.
    with pd.option_context("display.max_rows", 60):
        yield analyse


@pytest.mark.parametrize(("run", "is_split"), [("two, blind", False), ("three, tiles", True)])
def test_scores_are_split_only_if_some_run_beats_guessing(analysed, run, is_split):
    saved = analysed(lambda scores: scores[scores.run == run].assign(view="tiles"))
    assert (saved / "23_table4_by_topic.csv").exists() == is_split


def test_only_a_run_on_all_of_the_authors_questions_stands_beside_their_leaderboard(analysed):
    def on_the_release(scores):
        whole = pd.concat(scores.query("run == 'two, tiles'").assign(copy=copy) for copy in "abcdefghi")
        whole = whole.assign(id=whole.id + whole.pop("copy"), dataset="mapqa-eval-500")
        return pd.concat([whole, whole.head(498).assign(run="part, tiles", model="part")], ignore_index=True)

    beside = pd.read_csv(analysed(on_the_release) / "23_beside_eval_500_leaderboard.csv")
    assert beside.query("source != 'published'").run.tolist() == ["two, tiles"]
    assert len(beside) == 1 + len(params.published("mapqa_eval_500"))


def test_no_model_or_judge_is_asked_twice(figures, server):
    sent = [json.dumps(request.body) for request in server.seen]
    assert len(sent) == len(set(sent)) > 2 * QUESTIONS * len(SKILL)


def test_scores_go_when_a_map_or_the_replies_change(figures, profile, tmp_path):
    data = shutil.copytree(profile.parent, tmp_path / "moved") / "data/piers"
    replies, questions = mapqa.read_replies(data), mapqa.load_questions(data)
    mapqa.save_replies(replies, data)
    assert len(mapqa.read_scores(data)) == len(replies) and mapqa.read_calibrations(data)
    mapqa.save_replies(replies[1:], data)
    assert mapqa.read_scores(data).empty and not mapqa.read_calibrations(data)
    Image.new("RGB", (9, 9)).save(questions.images[0][0])
    assert mapqa.read_replies(data).empty


def test_an_edited_question_file_is_not_passed_over(profile, tmp_path):
    edited = tmp_path / "edited.csv"
    edited.write_text((profile.parent / "mine.csv").read_text().replace(",Pier 7,", ",Quay 7,"))
    check_inputs(make_plan(str(profile), only="21"))
    check_inputs(make_plan(str(profile), only="20,21", changes=[f"questions={edited}"]))
    with pytest.raises(InputError, match="has changed since notebook 20 read it"):
        check_inputs(make_plan(str(profile), only="21", changes=[f"questions={edited}"]))


def test_each_benchmark_runs_its_own_notebooks_and_refuses_what_belongs_to_the_other(monkeypatch):
    def numbers(profile):
        return [int(path.name[:2]) for path in make_plan(profile).steps]

    assert not set(numbers("quickstart")) & set(range(20, 25))
    assert [number for number in numbers("mapqa-quickstart") if number] == [*range(20, 25)]
    with pytest.raises(InputError, match="21_mapqa_eval is not for this profile's `benchmark`, m2sv"):
        make_plan("quickstart", only="21")
    with pytest.raises(InputError, match="'Random' picks among options"):
        make_plan("mapqa-quickstart", changes=["models.1={backend: random}"])
    assert params.load("no such profile", benchmark="mapqa", models=None).models == []
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(InputError, match="gpt-4o: set the environment variable OPENAI_API_KEY"):
        check_inputs(make_plan("mapqa", only="22"))
