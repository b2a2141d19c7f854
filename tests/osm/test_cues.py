"""`rendering.cues`, and the compiled rasteriser that draws them."""

import numba
import numpy as np
import pandas as pd
import pytest
import shapely
from drawn_places import SIZE, busy, changed, crossroads
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from mapreason import InputError, m2sv, params
from mapreason.osm import Canvas, Cues, Shapes, rings_path, shapes
from mapreason.osm.raster import Raster
from mapreason.osm.scene import standing, wall_colours
from mapreason.osm.shapes import Trimming, noise

pytestmark = pytest.mark.slow  # The first test to draw waits for the compiler.


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    """The map and the view of one busy town under some cues."""
    town = busy(0).box(5, -5, 40, 11, landuse="grass")
    town.pictures(tmp_path_factory.mktemp("busy"), 5, at=(1, -2))

    def pictures(cues):
        imagery = town.imagery.with_cues(Cues(**cues))
        return np.asarray(imagery.overhead(town.item), int), np.asarray(imagery.street_view(town.item), int)

    pictures.town = town
    return pictures


def test_the_names_that_built_data_sets_rely_on_stay(draw):
    first = m2sv.Rendering(size=SIZE, cues={"wall_colours": "matched"}, short_fingerprints=True)
    names = [draw.town.imagery.with_settings(first).fingerprint(draw.town.item, x) for x in ("overhead", "street")]
    assert names == ["001ba772080d15d8", "220339a061ab4154"]


@pytest.mark.parametrize("thing", ["buildings", "trees", "markings", "land_cover"])
def test_a_thing_is_switched_in_either_picture_and_the_other_keeps_its_file(draw, thing):
    both, neither = draw({}), draw({thing: False})
    assert all(20 < changed(a, b).sum() < SIZE**2 * 0.6 for a, b in zip(both, neither, strict=True))
    assert np.array_equal(draw({thing: "map"}), (both[0], neither[1]))
    assert np.array_equal(draw({thing: "view"}), (neither[0], both[1]))
    before, after = (draw.town.imagery.with_cues(Cues(**x)).fingerprint for x in ({}, {thing: "map"}))
    assert [before(draw.town.item, x) == after(draw.town.item, x) for x in ("overhead", "street")] == [True, False]


def test_unrelated_colours_repaint_walls_and_nothing_else(draw):
    matched, unrelated = draw({"wall_colours": "matched"}), draw({})
    repainted, buildings = changed(matched[1], unrelated[1], 0), changed(matched[1], draw({"buildings": False})[1], 0)
    assert np.array_equal(matched[0], unrelated[0])
    assert repainted.sum() > 3000 and (repainted & ~buildings).sum() < 20
    imagery = draw.town.imagery.with_cues(Cues(wall_colours="unrelated"))
    assert imagery.landmarks(draw.town.item, 5) == ("near house", "near building")


def test_a_wall_s_colour_tells_nothing_of_its_own_roof_or_of_its_neighbour_s():
    keys = np.arange(200_000) + 31_000_000
    walls, roofs = wall_colours(keys), (noise(keys, 2) * 8).astype(int)
    for neighbour in (-1, 0, 1):
        assert chi2_contingency(pd.crosstab(walls, np.roll(roofs, neighbour))).pvalue > 0.01


@pytest.mark.parametrize("nuisance", [{"parked_cars": 1}, {"shadows": True}, {"changes": 1}])
def test_a_nuisance_shows_in_both_pictures_and_repeats(draw, nuisance):
    assert all(changed(a, b).sum() > 100 for a, b in zip(draw({}), draw(nuisance), strict=True))
    assert np.array_equal(draw(nuisance), draw(nuisance))


def test_the_two_pictures_have_different_cars_and_suns_and_no_sun_keeps_to_the_compass(draw):
    imagery = draw.town.imagery.with_cues(Cues(parked_cars=0.5, shadows=True))
    scenes = [imagery._scene(draw.town.item, picture) for picture in ("map", "view")]
    cars = [set(map(tuple, each.cars_in(shapely.box(-500, -500, 500, 500)).points)) for each in scenes]
    assert 0.3 < len(cars[0] & cars[1]) / len(cars[0]) < 0.7
    frames = [scenes[0].frame(48 + step * 1e-6, 11) for step in range(400)]
    on_map, in_view = (np.angle([each.shadow_step(frame) @ (1, 1j) for frame in frames]) for each in scenes)
    assert all(abs(np.exp(1j * turns).mean()) < 0.13 for turns in (on_map, in_view, on_map - in_view))


@given(st.floats(0, 1))
def test_what_has_changed_is_in_just_one_picture(share):
    on_map, in_view, in_both = (standing(np.arange(20_000), share, picture) for picture in ("map", "view", "both"))
    assert (on_map | in_view).all() and np.array_equal(in_both, on_map & in_view)
    assert [1 - on_map.mean(), 1 - in_view.mean()] == pytest.approx([share / 2] * 2, abs=0.015)


def test_turning_the_world_with_the_camera_changes_nothing(tmp_path):
    cues = {"wall_colours": "unrelated", "parked_cars": 0.5, "changes": 0.2}
    first, turned = (busy(turn).pictures(tmp_path, 5 + turn, at=(1, -2), cues=cues)[1] for turn in (0, 251))
    assert changed(first, turned, 30).mean() < 0.002


@pytest.mark.filterwarnings("error")
def test_a_place_with_nothing_but_a_footpath_draws_with_every_cue(tmp_path):
    town = crossroads()
    town.ways = [(nodes, {"highway": "footway"}, "") for nodes, *_ in town.ways]
    everything = {"wall_colours": "unrelated", "parked_cars": 1, "shadows": True, "changes": 0.5}
    assert np.array_equal(town.pictures(tmp_path, cues=everything), town.pictures(tmp_path, cues={}))


points = st.lists(st.tuples(*[st.integers(-900, 900).map(lambda tenths: tenths / 10)] * 2), min_size=3, max_size=9)


@given(points, st.sampled_from([63, 64, 65, 128]))
def test_the_rasteriser_covers_what_matplotlib_s_does_and_leaves_no_trace(corners, size):
    shape = shapely.make_valid(shapely.Polygon(corners)).buffer(0.3, 2)
    outlines = Shapes([(np.array([shape]), 0)]).everything()
    pictures = []
    for canvas in (Canvas(size, (0, 0, 0)), Raster(size, (0, 0, 0))):
        canvas.fill(rings_path(outlines.points, outlines.ring), (1, 0.5, 0))
        pictures.append(np.asarray(canvas.image(), int))
    assert np.abs(pictures[0] - pictures[1]).max() <= 5
    assert not canvas._changes.any() and not canvas._marks.any()


def test_a_forest_of_many_corners_costs_a_picture_only_those_near_it():
    turns = np.linspace(0, 2 * np.pi, 300_000, endpoint=False)
    radii = 15_000 + 20 * np.sin(turns * 3000)
    forest = shapely.Polygon(np.column_stack([np.cos(turns) * radii - 15_000, np.sin(turns) * radii]))
    trimming = Trimming(Shapes([(np.array([forest]), 0)]))
    for east, north, turn in np.random.default_rng(0).uniform(-150, 150, (6, 3)):
        region = shapely.affinity.rotate(shapely.box(east - 80, north - 80, east + 80, north + 80), turn)
        kept = trimming.near(region, np.array([True])).points
        spots = np.random.default_rng(1).uniform(-55, 55, (40, 2)) + np.array([east, north])
        assert len(kept) < 4000
        assert np.array_equal(shapely.contains_xy(shapely.Polygon(kept), spots), shapely.contains_xy(forest, spots))


def test_code_is_compiled_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert shapes.compiled(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize(
    ("cues", "message"),
    [
        ({"wall_colors": "unrelated"}, "did you mean 'wall_colours'"),
        ({"trees": "street"}, "rendering.cues.trees: .*'map', 'view'"),
        ({"parked_cars": 50}, "rendering.cues.parked_cars: .*less than or equal to 1"),
    ],
)
def test_a_bad_cue_is_refused_by_name(cues, message):
    with pytest.raises(InputError, match=message):
        params.load("unsaved", rendering={"cues": cues})
