"""The skills ladder. Its answers are checked by readers that see only a question's words and pixels."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import toy_town
from drawn_places import Place
from hypothesis import given
from hypothesis import strategies as st
from osm_files import towards
from PIL import Image, ImageColor

from mapreason import InputError, evaluation, m2sv, params, training
from mapreason.m2sv.geometry import angle_between
from mapreason.m2sv.imagery.arrows import _COLOURS
from mapreason.m2sv.tasks.skills import COMPASS, RUNGS, Copy, copies_of, letter_given

ON_ANY_IMAGERY = ["count", "compass", "left_of", "opposite", "task"]
EVERY_CHANGE = ["turn", "mirror", "letters"]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    return toy_town.build_town(folder, test=32), m2sv.Ladder(folder), folder


def arrows_seen(path):
    colours = {letter: ImageColor.getrgb(_COLOURS[number][0]) for number, letter in enumerate("ABCD")}
    shown = [x for x, colour in colours.items() if (np.abs(toy_town.pixels(path) - colour).max(axis=2) < 22).sum() > 30]
    return {letter: toy_town.drawn_azimuth(path, letter) for letter in shown}


def reader(request):
    if not request.images:
        return "A"
    if len(request.images) == 2:
        return toy_town.ScriptedBackend("none").choose(request)
    arrows = arrows_seen(request.images[0])
    if point := re.search(r"nearest to (\w+)", request.prompt):
        return min(arrows, key=lambda letter: angle_between(arrows[letter], COMPASS[point[1]]))
    if faced := re.search(r"along arrow (\w)", request.prompt):
        return min(request.options, key=lambda letter: angle_between(arrows[letter], arrows[faced[1]] - 90))
    return "ABC"[len(arrows) - 1]


def test_whoever_reads_the_pixels_is_right_on_every_rung_and_at_chance_without_them(town):
    items, ladder, _ = town
    questions = ladder.questions(items, ON_ANY_IMAGERY, 24, EVERY_CHANGE, copies=3)
    assert list(questions.rung.unique()) == ON_ANY_IMAGERY
    assert ladder.score(reader, questions).correct.all()
    blind = ladder.score(reader, questions, "none").groupby("rung")
    assert list(blind.correct.mean()) == pytest.approx(list(blind.chance.mean()))
    shuffled = ladder.score(reader, questions, "shuffled")
    assert shuffled.correct.mean() == pytest.approx(shuffled.chance.mean(), abs=0.15)
    assert list(shuffled.id) == list(questions.id) and shuffled.reused.all()


def test_each_wording_has_each_answer_equally_often_and_a_lower_limit_takes_the_first(town):
    items, ladder, _ = town
    every, few = (ladder.questions(items, ["task", "compass"], limit, ["letters"]) for limit in (None, 20))
    for questions in (every, few):
        for _, rows in questions.groupby("prompt"):
            assert rows.answer.nunique() == rows.n_options.max() and rows.answer.value_counts().nunique() == 1
    assert few.groupby("rung").size().between(16, 20).all() and set(few.id) < set(every.id)
    assert list(ladder.questions(items[::-1], ["task", "compass"], 20, ["letters"]).id) == list(few.id)


@pytest.mark.slow
def test_the_side_of_the_road_and_of_the_building_is_the_side_that_is_drawn(tmp_path):
    town = Place()
    for east in range(0, 4000, 500):
        town.box(east + 9, 9, east + 30, 30, building="office")
        for azimuth in (0, 110, 235):
            town.road((east, 0), tuple(np.add((east, 0), towards(azimuth, 200))))
    extracts = {"town": town.save(tmp_path / "town.osm", boxes=[(-900, -900, 5000, 900)])}
    shares = {"train_share": 0, "validation_share": 0, "test_share": 1}
    sampling = m2sv.Sampling(**shares, items_per_junction="every_arm", max_camera_offset_m=1, min_building_share=0)
    m2sv.write_blueprint(m2sv.sample(extracts, sampling)[0], tmp_path / "blueprint.jsonl")
    scenes = m2sv.RenderedImagery(extracts, m2sv.Rendering(size=160, workers=1, cues={"wall_colours": "unrelated"}))
    m2sv.build_dataset(tmp_path / "blueprint.jsonl", scenes, tmp_path / "dataset")

    def heavier_side(request):
        view = np.asarray(Image.open(request.images[0]), int)
        if "road" in request.prompt:  # Asphalt is what lies at the camera's feet.
            mass = np.abs(view[82:88] - view[-3, 80]).max(axis=2) < 14
        else:  # Only windows are dark above the horizon.
            mass = view[:76].max(axis=2) < 140
        return "A" if mass[:, :80].sum() > mass[:, 80:].sum() else "B"

    ladder = m2sv.Ladder(tmp_path, 0, scenes)
    questions = ladder.questions(
        items := m2sv.built_items(str(tmp_path), 0), ["road", "building"], 16, ["mirror"], doubtful=True
    )
    assert ladder.questions(items, ["road"]).empty
    scores = ladder.score(heavier_side, questions)
    assert list(scores.groupby("rung").size()) == [16, 16] and scores.correct.all()


def test_a_view_with_another_street_at_its_far_edge_is_only_for_lessons():
    """The camera is turned by 36° and sees 60° to each side, so a street at 100° heads 4° past its right edge."""
    item = toy_town.junction(1, [0, 100, 200], ["A", "B", "C"], "A") | {"id": "1", "answer_heading": 0}
    (copy,) = copies_of(pd.DataFrame([item]), [], 1, 0)
    asked = RUNGS["road"].ask(copy, SimpleNamespace(settings=m2sv.Rendering(fov=120)))
    assert [(each.answer, each.is_doubtful) for each in asked] == [("B", False), ("A", True)]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B (right)", "B"),
        ("It curves right.\nAnswer: left", "A"),
        ("(A) left", "A"),
        ("Left or right", None),
        ("Not left", None),
        ("Right (B)", "B"),
        ("The road opens on the right side.", "B"),
        ("Hope that's right!", None),
        ("I have no images right now.", None),
    ],
)
def test_an_option_may_be_named_in_words(reply, letter):
    assert letter_given("On which side does the road open? (A) left (B) right", reply, 2) == letter


@pytest.mark.parametrize(
    ("reply", "letter"), [("2", "B"), ("Please upload one.", None), ("There are four arrows, one for each road.", None)]
)
def test_a_count_may_be_named_in_words(reply, letter):
    assert letter_given("How many arrows are on this map? (A) one (B) two (C) three", reply, 3) == letter


def test_a_model_that_needs_an_image_loses_only_its_control(town):
    items, ladder, _ = town
    questions = ladder.questions(items, ["count"], 6)

    def counter(request):
        return f"There are {len(arrows_seen(request.images[0]))} arrows."

    assert ladder.score(counter, questions).correct.all()
    assert ladder.score(counter, questions, "none").error.str.contains("with no image.*IndexError").sum() == 6


def test_a_rung_that_cannot_be_asked_says_why(town):
    items, ladder, _ = town
    with pytest.raises(InputError, match=r"'road' cannot be asked: .* photographs have none"):
        ladder.questions(items, ["road"])
    with pytest.raises(InputError, match="compass"):
        ladder.questions(items, ["compas"])
    assert "burnt in" in ladder.obstacle("count", items.drop(columns="image_base"))


def test_augmented_items_are_still_answered_from_their_pixels(town):
    items, _, folder = town
    more = m2sv.augment(items[:8], EVERY_CHANGE, 5, folder)
    assert len(more) == more.id.nunique() == 48 and set(more.cluster) == set(items.cluster[:8])
    assert m2sv.evaluate(toy_town.Scripted(), more, folder).correct.all()
    assert m2sv.augment(items, [], 5, folder) is items
    with pytest.raises(InputError, match="cannot be changed by 'flip'"):
        m2sv.augment(items, ["flip"], 1, folder)


@given(st.lists(st.floats(0, 359.9), min_size=3, max_size=3), st.sampled_from([0, 90, 180, 270]), st.booleans())
def test_a_copy_keeps_its_angles_and_only_a_mirror_reverses_them(azimuths, turn, mirrored):
    copy = Copy({"id": "1", "labels": list("ABC"), "azimuths": azimuths, "answer": "B"}, tuple("CAB"), turn, mirrored)
    was, now = azimuths[1] - azimuths[0], copy.arrows["A"] - copy.arrows["C"]
    assert copy.answer == "A" and angle_between(now, -was if mirrored else was) < 1e-6


def test_difficulty_follows_the_rung_the_symmetry_or_how_often_the_student_misses(town, monkeypatch):
    items, ladder, folder = town
    examples = ladder.questions(items, ["count", "task"], 12, ["letters"])
    student = evaluation.TransformersModel(scoring="letters")

    def hardness(by, rows=examples):
        return m2sv.with_difficulty(rows, training.Sft(curriculum=by).curriculum, student, folder).difficulty

    assert list(hardness("rung")) == list(examples.rung.map({"count": 0, "task": 1}))
    assert hardness("symmetry")[examples.symmetry.idxmin()] > hardness("symmetry")[examples.symmetry.idxmax()]
    with pytest.raises(InputError, match="do not differ in rung"):
        hardness("rung", examples.query("rung == 'task'"))
    fond_of_a = {
        "status": "complete",
        "option_probabilities": [{"A": 0.7, "B": 0.1, "C": 0.1, "D": 0.1}] * len(examples),
    }
    monkeypatch.setattr("mapreason.m2sv.tasks.skills.solve", lambda _, x, __: x[["id"]][::-1].assign(**fond_of_a))
    assert list(hardness("pass_rate")) == pytest.approx([0.3 if x == "A" else 0.9 for x in examples.answer])


def test_no_model_but_a_baseline_climbs_unless_the_profile_says_so():
    models = [{"backend": "random"}, {"backend": "openai", "model": "paid", "name": "Paid"}]

    def names(**keys):
        run = params.Run(profile="any", models=models, **keys)
        return [model.describe()["run"] for model in m2sv.skill_models(run.skills, run.models)]

    assert (names(), names(skills={}), names(skills={"models": "Paid"})) == (["Random"], ["Random", "Paid"], ["Paid"])
    with pytest.raises(ValueError, match="no run in `models` is called 'Payd'"):
        names(skills={"models": "Payd"})
    assert m2sv.Lessons(sft="Road, building", rl="road").taught == ["road", "building"]
