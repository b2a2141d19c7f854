"""The specialist, its compass, the twins and the controls. Most features here are each patch's mean colour."""

import shutil
import warnings

import nbformat
import numpy as np
import pandas as pd
import pytest
import toy_town
import yaml
from hypothesis import given
from hypothesis import strategies as st
from osm_files import Town
from PIL import Image, ImageDraw

import mapreason
from mapreason import InputError, evaluation, m2sv
from mapreason.m2sv import specialist
from mapreason.m2sv.geometry import angle_between

RENDERING = m2sv.Rendering(size=96, workers=1)


class Snapshots(m2sv.RenderedImagery):
    """Drawings that stand in for photographs."""

    source = "photographs"

    def fingerprint(self, item, view):
        return f"snapshot {super().fingerprint(item, view)}"


class Negatives(Snapshots):
    def street_view(self, item):
        return super().street_view(item).point(lambda value: 255 - value)


class Sunny(toy_town.ToyImagery):
    """A view's colour tells how far east and north it faces."""

    def street_view(self, item):
        turn = np.radians(item["answer_heading"])
        return Image.new("RGB", (64, 64), (int(128 + 100 * np.sin(turn)), int(128 + 100 * np.cos(turn)), 0))


class Fields(toy_town.ToyImagery):
    """The colours on each side of a view fill the map beside its arrow."""

    def overhead(self, item):
        image = Image.new("RGB", (96, 96))
        for arm, azimuth in enumerate(item["azimuths"]):
            for start, colour in zip((-135, -90), toy_town.patches(item["cluster"], arm), strict=True):
                ImageDraw.Draw(image).pieslice((0, 0, 96, 96), azimuth + start, azimuth + start + 45, colour)
        return image


@pytest.fixture
def settings(tmp_path, monkeypatch):
    def mean_colours(self, strip):
        return np.asarray(strip.reduce(specialist.PATCH)) / 255

    monkeypatch.setattr(specialist._Features, "_encode", mean_colours)
    (network := tmp_path / "network").mkdir()
    return {"folder": tmp_path / "photographs", "network": str(network), "rendering": RENDERING}


@pytest.fixture(scope="module")
def extracts(tmp_path_factory):
    town, draw = Town().grid(8, 1, block=60), np.random.default_rng(0)
    for x in range(-40, 460, 20):
        for y in (-34, 10):
            if x % 60 and draw.random() < 0.7:
                corners = [(x - 8, y), (x + 8, y), (x + 8, y + 24), (x - 8, y + 24), (x - 8, y)]
                tags = {"building": "yes", "height": str(draw.integers(5, 30))}
                town.ways.append(([town.node(each) for each in corners], tags, ""))
    return {"Town": town.save(tmp_path_factory.mktemp("town") / "town.osm")}


def build(folder, imagery):
    """Eight crossings in a row, each asked about two ways. The camera stands a metre east of the map's centre."""
    rows = []
    for number in range(8):
        (lng, lat), (sv_lng, sv_lat) = (Town().degrees(60 * number + east, 0) for east in (0, 1))
        for answer in "AB" if number % 2 else "CD":
            row = {"id": f"{number}{answer}", "intersection_id": str(number), "place": "Town", "lat": lat, "lng": lng}
            row |= {"azimuths": [0, 90, 180, 270], "labels": list("BADC"), "answer": answer}
            rows.append(row | {"sv_lat": sv_lat, "sv_lng": sv_lng, "split": "test" if number < 4 else "train"})
    m2sv.write_blueprint(pd.DataFrame(rows), folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    return m2sv.built_items(folder, 0), m2sv.built_pool(folder, 0)


def accuracy(model, items, folder):
    return mapreason.evaluate(model, m2sv.ArrowTask(items), folder).correct.mean()


@pytest.mark.parametrize("bearing", [-45, 0, 20])
def test_a_thing_falls_in_the_same_column_of_a_view_and_of_the_unrolled_map(bearing):
    view, overhead = Image.new("RGB", (400, 400)), Image.new("RGB", (400, 400))
    ImageDraw.Draw(view).circle((200 + 200 * np.tan(np.radians(bearing)) / np.tan(np.radians(60)), 200), 4, "white")
    turn = np.radians(100 + bearing)
    ImageDraw.Draw(overhead).circle((200 + 100 * np.sin(turn), 200 - 100 * np.cos(turn)), 4, "white")
    for strip in (specialist.view_strip(view, 120), specialist.polar_strip(overhead, 100, 120)):
        rows, columns = np.nonzero(np.asarray(strip)[..., 0] > 128)
        assert (rows.mean(), columns.mean()) == pytest.approx((69.5, 139.5 + bearing * 280 / 120), abs=2)


def test_it_finds_the_arrow_and_a_free_heading_from_the_scene(tmp_path, settings, extracts):
    items, _ = build(tmp_path, imagery := Snapshots(extracts, RENDERING))
    model = m2sv.Specialist(extracts=extracts, **settings)
    assert accuracy(model, items, tmp_path) == 1
    free = m2sv.turned(items, imagery, tmp_path)
    assert len(free) == 4 and (free.answer_heading % 90 != 0).all()
    scores = mapreason.evaluate(model, m2sv.HeadingTask(free), tmp_path)
    assert scores.correct.all() and scores.error_deg.max() < 10 and scores.chance[0] == pytest.approx(30 / 360)


def test_fitting_bridges_two_kinds_of_picture_and_is_reused(tmp_path, settings, extracts):
    items, training = build(tmp_path, Negatives(extracts, RENDERING))
    untrained = m2sv.Specialist(extracts=extracts, **settings)
    fitted = untrained.fitted(training)
    assert accuracy(untrained, items, tmp_path) <= 0.25 and accuracy(fitted, items, tmp_path) >= 0.75
    assert untrained.fitted(training[::-1]) == fitted != untrained.fitted(training[1:])
    with pytest.raises(InputError, match="two items or more"):
        untrained.fitted(training[:1])


def test_nothing_that_it_is_told_differs_with_the_answer(tmp_path, settings, extracts):
    items, _ = build(tmp_path, Snapshots(extracts, RENDERING))
    task = m2sv.ArrowTask(items[items.cluster == "0"])
    first, second = task.requests(task.items, m2sv.Specialist(extracts=extracts, **settings), tmp_path).itertuples()
    assert task.items.answer.nunique() == 2 and first.images[1] != second.images[1]
    assert (first.given, first.images[0], first.prompt) == (second.given, second.images[0], second.prompt)


def test_with_no_extract_it_unrolls_the_map(tmp_path, settings, monkeypatch):
    monkeypatch.setattr(toy_town, "ToyImagery", Fields)
    items = toy_town.build_town(tmp_path, test=4)
    assert accuracy(m2sv.Specialist(**settings), items, tmp_path) == 1


def test_both_controls_show_a_heading_that_leaks(tmp_path, settings, monkeypatch):
    monkeypatch.setattr(toy_town, "ToyImagery", Sunny)
    items = toy_town.build_town(tmp_path, test=16, train=8)
    compass = m2sv.Compass(**settings)
    with pytest.raises(InputError, match="until it is fitted"):
        accuracy(compass, items, tmp_path)
    compass = compass.fitted(m2sv.built_pool(tmp_path, 0))
    blank, swapped = m2sv.view_only(items, tmp_path), m2sv.shuffled(items)
    assert accuracy(compass, blank, tmp_path) == 1 and accuracy(compass, swapped, tmp_path) > 0.8
    assert (swapped.image_sv != items.image_sv).all() and swapped.image_map.equals(items.image_map)
    assert Image.open(blank.image_map[0]).getpixel((0, 0)) != Image.open(items.image_map[0]).getpixel((0, 0))
    assert m2sv.shuffled(items[:1]).empty


def test_a_twin_is_drawn_from_the_cameras_own_pose_and_pairs_with_its_photograph(tmp_path, extracts):
    items, _ = build(tmp_path, Snapshots(extracts, RENDERING))
    scenes = m2sv.RenderedImagery(extracts, RENDERING)
    planned = m2sv.twins(items, scenes, tmp_path, dry_run=True)
    assert not (tmp_path / "photographs").exists()
    twins = m2sv.twins(items, scenes, tmp_path)
    assert twins.equals(planned) and twins[["id", "answer"]].equals(items[["id", "answer"]])
    for twin, photograph in zip(twins.image_sv, items.image_sv, strict=True):
        assert twin != photograph and twin.read_bytes() == photograph.read_bytes()
    both = [mapreason.evaluate(evaluation.RandomModel(), m2sv.ArrowTask(each), tmp_path) for each in (items, twins)]
    assert set(evaluation.leaderboard(evaluation.combine(both)).source) == {"photographs", "rendered"}

    far_away = items.assign(lat=items.lat + (items.cluster == "0"))
    assert set(m2sv.twins(far_away, scenes, tmp_path).cluster) == {"1", "2", "3"}
    assert m2sv.twins(items, m2sv.RenderedImagery({}), tmp_path).empty


def test_a_paid_model_is_not_warned_that_a_copy_was_bought_before(tmp_path, extracts):
    items, _ = build(tmp_path, Snapshots(extracts, m2sv.Rendering(size=64, workers=1)))
    twins = m2sv.twins(items, m2sv.RenderedImagery(extracts, RENDERING), tmp_path)
    reply = evaluation.Reply("A", input_tokens=1000, output_tokens=1000)
    model = evaluation.PythonModel(function=lambda request: reply, input_price=1, output_price=1)
    with warnings.catch_warnings(action="error"):
        for each in (items, twins, m2sv.view_only(items, tmp_path), m2sv.shuffled(items)):
            mapreason.evaluate(model, m2sv.ArrowTask(each), tmp_path)
    assert evaluation.spending([model], tmp_path).spent.sum() == pytest.approx(4 * len(items) * 0.002)


@pytest.mark.slow
def test_notebook_16_asks_twins_and_controls_only_of_free_and_named_models(
    tmp_path, settings, extracts, repository, monkeypatch
):
    """Its cells run in this process, where the network is a stand-in."""
    monkeypatch.setattr(specialist, "_network_folder", lambda _: tmp_path / "network")
    items, _ = build(folder := tmp_path / "data/mine", Snapshots(extracts, RENDERING))
    (tmp_path / "mine.py").write_text("def answer(request):\n    return 'A'\n")
    mine = [{"backend": "python", "function": f"{tmp_path}/mine.py:answer", "name": x} for x in ("Named", "Unnamed")]
    profile = {"extracts": [str(shutil.copy(extracts["Town"], tmp_path / "Town.osm"))], "matcher": {"steps": 0}}
    profile |= {"rendering": {"size": 96, "workers": 1}, "models": [{"backend": "random"}, *mine]}
    (folder / "profile.yml").write_text(yaml.safe_dump(profile | {"probes": {"photographs": "Named"}}))

    variables = {"display": print}
    for cell in nbformat.read(repository / "notebooks/16_photographs.ipynb", 4).cells:
        if "parameters" in cell.metadata.get("tags", ()):
            variables |= {"profile": "mine", "out": str(tmp_path)}
        elif cell.cell_type == "code":
            exec(cell.source, variables)

    table = pd.read_csv(tmp_path / "figures/mine/photographs.csv")
    asked = table["run"].str.replace(r" \(.*", "", regex=True).value_counts()
    assert list(asked[["Random", "Named", "Unnamed"]]) == [4, 4, 1] and set(table["n"]) == {len(items)}
    right = table.set_index(["run", "source"])["accuracy"]
    assert right["Specialist, untrained"].min() == 1 and right["Specialist, untrained (shuffled)"].max() < 1


@given(st.integers(0, 359), st.integers(-400, 400))
def test_a_free_heading_is_right_within_15_degrees_either_side_of_north(heading, said):
    item = {"id": "a", "cluster": "a", "image_base": "map.jpg", "image_sv": "view.jpg", "answer_heading": heading}
    task = m2sv.HeadingTask(pd.DataFrame([item]))
    answer = task.read(item, f"Final answer: {said}°")
    assert task.score(task.items.iloc[0], answer) == (angle_between(said, heading) <= 15)
    assert task.read(item, "I cannot tell.") is None


@pytest.mark.slow
def test_a_dinov2_network_is_run_once_for_each_picture(tmp_path, extracts):
    from transformers import Dinov2Config, Dinov2Model, set_seed

    set_seed(0)
    config = Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2, patch_size=14, image_size=28)
    Dinov2Model(config).save_pretrained(tmp_path / "network")
    items, _ = build(tmp_path, Snapshots(extracts, RENDERING))
    model = m2sv.Specialist(folder=tmp_path, network=str(tmp_path / "network"), extracts=extracts, rendering=RENDERING)
    assert accuracy(model, items, tmp_path) >= 0.75
    made = {path: path.stat().st_mtime_ns for path in tmp_path.glob("features/*.npy")}
    assert accuracy(model, items, tmp_path / "again") >= 0.75
    assert len(made) == 8 + 4 * 4 and all(path.stat().st_mtime_ns == time for path, time in made.items())
