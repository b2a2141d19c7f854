"""What a camera sees, against a town's plan in metres and against the pixels of its picture."""

import math
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from drawn_places import SIZE, Place, changed, crossroads
from hypothesis import given, settings
from hypothesis import strategies as st
from osm_files import Town, towards

import mapreason
from mapreason import InputError, m2sv

# West, south, east, north and height. The low one at y = 60 stands behind a higher one, and the tower behind both.
BOXES = [(-30, 10, -10, 30, 6), (8, 15, 20, 25, 9), (-15, 40, 15, 50, 12), (-5, 60, 5, 70, 8), (-9, 90, 9, 99, 70)]


def town_of(boxes, **options):
    town = crossroads(**options)
    for *corners, height in boxes:
        town.box(*corners, building="office", height=str(height))
    return town


def sight_of(town, folder, **options):
    town.pictures(folder, **options)
    return town.imagery.sight(town.item)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    town = town_of(BOXES, lat=-61.0)
    town.pictures(tmp_path_factory.mktemp("town"))
    return town


def test_buildings_by_hand(town):
    sight = town.imagery.sight(town.item)
    seen = sight.buildings()
    assert list(seen.height_m) == [6, 9, 12, 8, 70] and list(seen.in_sight) == [True, True, True, False, True]
    assert list(seen.distance_m) == pytest.approx([math.hypot(10, 10), 17, 40, 60, 90], abs=0.03)
    assert seen.loc[0, ["bearing_deg", "left_deg", "right_deg"]].tolist() == pytest.approx([-45, -60, -18.4], abs=0.1)
    assert list(sight.buildings(from_deg=0).height_m) == [9, 12, 8, 70]
    with pytest.raises(ValueError, match="overlap the view"):
        sight.buildings(70, 90)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-30, 35), st.floats(0, 360), st.floats(-60, 50), st.floats(5, 120))
def test_distances_and_bearings_are_those_of_the_plan(town, east, north, heading, left, spread):
    lng, lat = town.degrees(east, north)
    item = town.item | {"sv_lat": lat, "sv_lng": lng, "answer_heading": heading}
    seen = town.imagery.sight(item).buildings(left, left + spread).set_index("height_m")
    camera, right = shapely.Point(east, north), min(left + spread, 60)

    def wedge(margin):
        arc = [towards(heading + turn, 500) for turn in np.linspace(left - margin, right + margin, 9)]
        return shapely.Polygon(np.array([(0, 0), *arc]) + np.array([east, north]))

    for *corners, height in BOXES:
        least, most = (shapely.box(*corners) & wedge(margin) for margin in (-0.2, 0.2))
        if most.is_empty:
            assert height not in seen.index
        elif not least.is_empty:
            row = seen.loc[height]
            assert camera.distance(most) - 0.03 <= row.distance_m <= camera.distance(least) + 0.03
            point = np.add(towards(heading + row.bearing_deg, row.distance_m), (east, north))
            assert shapely.Point(point).distance(shapely.box(*corners).exterior) < 0.05
            assert left - 1e-6 <= row.left_deg <= row.bearing_deg + 1e-6 <= row.right_deg + 2e-6 <= right + 3e-6


@pytest.mark.parametrize("gone", range(len(BOXES)))
def test_a_building_is_in_sight_where_the_picture_changes_without_it(tmp_path, gone):
    # It is mapped last, so that the others keep their ids and so their colours.
    others = BOXES[:gone] + BOXES[gone + 1 :]
    without = town_of(others).pictures(tmp_path / "without")[1]
    town = town_of([*others, BOXES[gone]])
    columns = np.flatnonzero(changed(town.pictures(tmp_path / "with")[1], without)[: SIZE // 2].any(axis=0))
    row = town.imagery.sight(town.item).buildings().set_index("height_m").loc[BOXES[gone][-1]]
    assert row.in_sight == bool(len(columns))
    if row.in_sight:
        edges = SIZE / 2 * (1 + np.tan(np.radians([row.left_deg, row.right_deg])) / math.tan(math.radians(60)))
        assert edges[0] - 2 <= columns.min() and columns.max() <= edges[1] + 2


@pytest.mark.parametrize("turn", [0, 130])
def test_trees_and_openings_are_relative_to_the_camera(tmp_path, turn):
    town = Place(turn=turn).road((0, -50), (0, 30), (0, 150)).road((0, 30), (-60, 30), width="5")
    town.road((0, 30), (60, 30), highway="service").box(4, 12, 20, 26, building="office", height="30")
    for point in [(-6, 8), (15, 40), (0, -20)]:
        town.mark(point, "natural", "tree")
    sight = sight_of(town, tmp_path, heading=turn)
    trees = sight.trees()
    assert trees[["bearing_deg", "distance_m"]].to_numpy() == pytest.approx(
        np.array([(-36.9, 10), (20.6, 42.7)]), abs=0.1
    )
    assert list(trees.in_sight) == [True, False]
    openings = sight.openings().assign(way=lambda table: table.direction_deg.round() % 360).set_index("way")
    assert openings.in_sight.to_dict() == {0: True, 90: False, 180: True, 270: True}
    assert openings.loc[270, ["bearing_deg", "distance_m", "width_m"]].tolist() == pytest.approx(
        [-18.4, 31.6, 5], abs=0.1
    )
    assert openings.kind[90] == "service"


def test_what_the_view_lacks_is_not_listed(tmp_path):
    town = town_of(BOXES).mark((3, 9), "natural", "tree")
    sight = sight_of(town, tmp_path, heading=225, cues={"buildings": "map", "trees": "map"})
    assert sight.buildings().empty and sight.trees().empty and sight.openings().in_sight.all()
    sight = town.imagery.sight(town.item | {"answer_heading": 0})
    assert sight.buildings().empty and sight.trees().empty


def test_the_example_asks_about_a_run_that_has_moved(tmp_path):
    town = Place().grid(2, 2)
    for west in (-88, 12, 112):
        for south in (-88, 12, 112):
            town.box(west, south, west + 76, south + 76, building="yes")
    extracts, run = {"Town": town.save(tmp_path / "old/town.osm")}, tmp_path / "old/data/mine"
    example = runpy.run_path(Path(__file__).parents[2] / "examples/nearest_building.py")["task"]
    with pytest.raises(InputError, match="run notebook 02"):
        example(run)
    sampling = m2sv.Sampling(train_share=0, validation_share=0, test_share=1)
    m2sv.write_blueprint(m2sv.sample(extracts, sampling)[0], run / "blueprint.jsonl")
    imagery = m2sv.RenderedImagery(extracts, m2sv.Rendering(size=64, fov=90))
    m2sv.record_sights(m2sv.build_dataset(run / "blueprint.jsonl", imagery, run / "dataset"), imagery, run)
    shutil.move(tmp_path / "old", tmp_path / "new")

    task = example(run := tmp_path / "new/data/mine")
    # The left edge of a view of 90° meets the block that stands 12 m to the side, and 12 m on.
    assert len(task.items) >= 4 and task.items.answer.astype(float).between(12, 25).all()
    truth = task.items.set_index("id").answer.astype(float)
    near = mapreason.evaluate(lambda request: f"Final answer: {truth[request.id] * 1.1:.1f} m", task, run)
    assert near.correct.all() and not mapreason.evaluate(lambda request: "Final answer: 70", task, run).correct.any()

    Town().grid(2, 2).save(tmp_path / "new/town.osm")
    with pytest.raises(InputError, match="has changed since"):
        example(run)
