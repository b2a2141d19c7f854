"""Where traces come from, which are kept, and how they and the adapted models are handed on."""

import json
import math
import shutil

import pandas as pd
import pytest
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st
from made_up_release import make_hub_copy, make_release
from osm_files import Town

from mapreason import InputError, evaluation, m2sv
from mapreason.m2sv import Hub
from mapreason.osm import Cues, Looks, Scene, landmarks
from mapreason.osm.sight import COLOUR_NAMES, _chief
from mapreason.osm.surfaces import BUILDING_COLOURS

SPLITS = ["train", "validation", "test"]


def block(town, west, south, east, north, **tags):
    corners = [(west, south), (east, south), (east, north), (west, north), (west, south)]
    town.ways.append(([town.node(point) for point in corners], tags or {"building": "yes"}, ""))
    return town


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A run's folder: three crossroads, one for each split, each with a single building to its north-east."""
    folder, town, rows = tmp_path_factory.mktemp("run"), Town().grid(3, 1, block=400), []
    for junction, split in enumerate(SPLITS):
        block(town, junction * 400 + 8, 8, junction * 400 + 40, 40)
        lng, lat = town.degrees(junction * 400, 0)
        shared = {"intersection_id": str(junction), "split": split, "place": "town", "lat": lat, "lng": lng}
        shared |= {"azimuths": [0, 90, 180, 270], "labels": list("CADB")}
        rows += [shared | {"id": f"{junction}-{answer}", "answer": answer} for answer in "ABCD"]
    (folder / "blueprint.jsonl").write_text("\n".join(map(json.dumps, rows)))
    imagery = m2sv.RenderedImagery({"town": town.save(folder / "town.osm")}, m2sv.Rendering(size=96, workers=1))
    m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    return folder, imagery


@pytest.fixture
def run(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "run")


def choose(folder, release=None, imagery=None, hub=None, **given):
    settings = m2sv.Traces(**given)
    held_out = set(m2sv.evaluation_junctions(folder, release, settings.avoid, folder).cluster)
    found, _ = m2sv.gather_traces(settings, folder, 0, held_out=held_out, imagery=imagery, release=release, hub=hub)
    return m2sv.choose_traces(found, held_out, settings, 0).set_index("id", drop=False)


@pytest.mark.slow
def test_a_scene_trace_says_what_stands_on_each_side_and_concludes_only_if_one_arrow_fits(run, built):
    traces = choose(run, imagery=built[1])
    assert traces.raw["0-C"].replace("near building", "a building").splitlines() == [
        "View: open space left, a building right.",
        "A: a building left, open space right.",
        "B: open space left, open space right.",
        "C: open space left, a building right.",
        "D: open space left, open space right.",
        r"Only C fits. Final answer: \boxed{C}",
    ]
    assert choose(run, imagery=built[1], brief=True).raw["0-C"].splitlines() == traces.raw["0-C"].splitlines()[::5]
    assert traces.raw["0-B"].endswith("B and D fit alike.")
    fates = {f"{junction}-{x}": "kept" if x in "AC" else "no answer" for junction in "01" for x in "ABCD"}
    assert traces.fate.to_dict() == fates


def test_the_colour_that_a_trace_names_is_the_one_that_is_drawn(built):
    folder, imagery = built[0], built[1].with_cues(Cues(wall_colours="matched"))
    assert len(COLOUR_NAMES) == len(BUILDING_COLOURS)
    for item in m2sv.read_blueprint(folder / "blueprint.jsonl").query("answer == 'C'").to_dict("records"):
        roof = imagery.overhead(item).getpixel((48 + 14, 48 - 14))[:3]
        drawn = min(range(len(COLOUR_NAMES)), key=lambda each: math.dist(roof, BUILDING_COLOURS[each] * 255))
        assert imagery.landmarks(item, 0)[1] == f"{COLOUR_NAMES[drawn]} building"


@pytest.mark.slow
@given(turn=st.floats(0, 360), mirrored=st.booleans())
def test_landmarks_turn_with_the_town_and_the_nearer_hides_the_further(tmp_path_factory, turn, mirrored):
    class Turned(Town):
        def degrees(self, east, north):
            point = complex(-east if mirrored else east, north) * math.e ** (-1j * math.radians(turn))
            return super().degrees(point.real, point.imag)

    town = Turned().star(0, 180)
    block(town, 8, 2, 12, 70)
    block(town, 16, 2, 60, 70, natural="wood")
    block(town, -40, 2, -7, 70, natural="wood")
    block(town, -70, 2, -45, 70)
    scene = Looks(Scene(town.save(tmp_path_factory.mktemp("town") / "town.osm")))[Cues().look("view")]
    sides = [side.split()[-1] for side in landmarks(scene, town.lat, town.lng, turn, fov=120, within_m=80)]
    assert sides == ["trees", "building"][:: -1 if mirrored else 1]
    assert landmarks(scene, town.lat, town.lng, turn + 180, fov=120, within_m=80) == ("open space",) * 2


@pytest.mark.slow
def test_a_teacher_is_asked_once_and_never_about_an_evaluated_junction(run):
    other = run / "other.jsonl"
    other.write_text((run / "blueprint.jsonl").read_text().splitlines()[4])
    with serving(lambda request: completion(r"Because. \boxed{B}")) as server:
        given = {"teacher": {"backend": "openai", "model": "t", "base_url": server.url}, "avoid": [other]}
        correct, every = choose(run, **given), choose(run, **given, keep="all")
    assert len(server.seen) == 4
    assert correct.fate.value_counts().to_dict() == {"in an evaluation set": 4, "wrong": 3, "kept": 1}
    assert (correct.fate["0-B"], list(every.fate).count("kept")) == ("kept", 4)
    m2sv.save_traces(correct, run)
    items, _ = m2sv.training_items(run, 0)
    assert set(items.cluster) == {"0"} and list(items.completion.dropna()) == [r"Because. \boxed{B}"]


def test_a_traces_letter_is_read_from_its_text_and_a_cut_one_is_never_kept(run):
    rows = ["id;prediction;response;status", r"0-A;A;\boxed{B};complete", r"0-B;B;\boxed{B} but;truncated"]
    (run / "mine.csv").write_text("\n".join([*rows, r"2-A;A;\boxed{A};complete"]))
    fates = choose(run, file=run / "mine.csv").fate
    assert (fates["0-A"], fates["0-B"], fates["0-C"], "2-A" in fates) == ("wrong", "cut off", "no trace", False)


def test_nothing_from_an_earlier_benchmark_is_trained_on_or_scored(run, built):
    m2sv.save_traces(choose(run, imagery=built[1]), run)
    m2sv.set_variant(run, "Base", evaluation.TransformersModel())
    assert len(m2sv.training_items(run, 0)[0]) == 8 and m2sv.read_variants(run)
    (run / "blueprint.jsonl").write_text((run / "blueprint.jsonl").read_text().replace('"train"', '"test"'))
    assert m2sv.training_items(run, 0)[0].empty and not m2sv.read_variants(run)


def test_the_authors_1000_traces_hold_18_of_their_200_study_items(outside_data, tmp_path):
    release = m2sv.Release(outside_data / "m2sv-release", tmp_path)
    study = set(json.loads((outside_data / "m2sv-release/analysis/human_baseline_data.json").read_text())["problems"])
    traces = choose(tmp_path, release)
    leaked = set(traces.id[traces.fate == "in an evaluation set"])
    assert (len(traces), len(study), len(leaked & study), traces.correct.sum()) == (1000, 200, 18, 475)
    m2sv.save_traces(traces, tmp_path)
    assert not study & set(pd.read_parquet(tmp_path / "traces.parquet").id)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["hub", "release"])
def test_released_traces_are_split_cleared_of_leaks_and_given_the_hubs_training_images(tmp_path, source):
    import datasets

    evaluated = make_release(tmp_path / "release")
    rows = evaluated[:3] + [row | {"intersection_id": f"9{row['intersection_id']}"} for row in evaluated[:60]]
    traces = [
        {"id": row["intersection_id"], "answer": row["answer"], "trace": rf"\boxed{{{row['answer']}}}"} for row in rows
    ]
    files = {
        "blueprints/20k/train.jsonl": rows,
        "sft/11k/gemini-2-5-pro-correct.jsonl": [
            {"id": t["id"], "gold": t["answer"], "raw": t["trace"]} for t in traces[:43]
        ],
    }
    for name, lines in files.items():
        (tmp_path / "release" / name).parent.mkdir(parents=True)
        (tmp_path / "release" / name).write_text("\n".join(map(json.dumps, lines)))
    datasets.Dataset.from_list(traces[:43]).save_to_disk(tmp_path / "traces")
    images = make_hub_copy(tmp_path / "hub", rows[:-1]) / "data"
    (images / "validation-00000-of-00001.parquet").replace(images / "train-00000-of-00001.parquet")

    release = m2sv.Release(tmp_path / "release", tmp_path)
    chosen = choose(tmp_path, release, source=source, dataset=str(tmp_path / "traces"), validation_share=0.25)
    assert chosen.fate.value_counts().to_dict() == {"kept": 40, "no trace": 20, "in an evaluation set": 3}
    assert 8 <= (chosen.split == "validation").sum() <= 24
    m2sv.save_traces(chosen, tmp_path)
    items, problems = m2sv.training_items(tmp_path, 0, Hub(dataset=str(tmp_path / "hub")))
    assert len(items) == 59 and "1 of the 60 items are not in it" in problems[0]
    assert items.completion.count() == 40 and all(path.exists() for path in items.image_sv)


def test_a_source_that_the_profile_cannot_have_is_refused(run):
    with pytest.raises(InputError, match="'hub', which needs the authors' items"):
        choose(run, source="hub")
    with pytest.raises(InputError, match="no evaluation set could be read"):
        choose(run, avoid=[run / "dataset"])


@pytest.mark.parametrize(
    ("reply", "earned"),
    [(r"\boxed{B}", 1), ("The answer is B.", 1), (r"\boxed{B} or rather \boxed{A}", 0), ("A or B", 0), ("", 0)],
)
def test_the_reward_is_the_score(reply, earned):
    assert m2sv.reward(reply, {"options": list("ABC"), "answer": "B"}) == earned


def test_variants_move_with_their_run_and_rl_lasts_only_as_long_as_its_sft(run, tmp_path):
    base = evaluation.TransformersModel(model="./elsewhere")

    def adapted(name):
        (run / name).mkdir(exist_ok=True)
        return base.model_copy(update={"adapter": run / name})

    for name, model in {"Base": base, "SFT": adapted("one"), "SFT+RL": adapted("two")}.items():
        m2sv.set_variant(run, name, model)
    m2sv.set_variant(run, "Base", base.model_copy(update={"max_tokens": 7}))
    m2sv.set_variant(run, "SFT", adapted("one"))
    moved = shutil.copytree(run, tmp_path / "moved")
    found = m2sv.read_variants(moved)["SFT+RL"]
    assert (found.model, found.adapter, found.max_tokens) == ("./elsewhere", moved / "two", 7)

    m2sv.save_scores(m2sv.combine([]), run, "adapted")
    m2sv.set_variant(run, "SFT", adapted("three"))
    assert list(m2sv.read_variants(run)) == ["Base", "SFT"] and not (run / "scores/adapted.parquet").exists()


def test_a_row_of_different_houses_is_not_open_space():
    row = ["yellow building"] * 6 + ["pink building"] * 4 + ["red building"] * 5
    assert _chief(row + ["open space"] * 10) == "yellow building"
    assert _chief(row[:6] + ["open space"] * 19) == "open space"
