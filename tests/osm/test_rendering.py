import itertools
import math

import numpy as np
import pytest
import shapely
from drawn_places import SIZE, Place, busy, changed, crossroads
from hypothesis import given
from hypothesis import strategies as st
from osm_files import towards
from PIL import Image

from mapreason import InputError, m2sv
from mapreason.m2sv.imagery.arrows import draw_arrows
from mapreason.osm import NEAR_M, Scene, Shapes
from mapreason.osm.camera import EYE_M, Camera, Uprights, painting_order
from mapreason.osm.extract import number
from mapreason.osm.roads import ROADS
from mapreason.osm.surfaces import BARE_GROUND, SURFACE_COLOURS, Surface, road_width

FOCAL = SIZE / 2 / math.tan(math.radians(60))


def bounds(mask):
    """Left, top, right and bottom, in pixels from the centre."""
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) - SIZE / 2


def on_map(picture, east, north):
    return picture[round(SIZE / 2 - north * SIZE / 160), round(SIZE / 2 + east * SIZE / 160)]


def is_colour(pixel, colour):
    return np.abs(pixel - colour * 255).max() < 3


@pytest.mark.parametrize("where", [(60.17, 24.94), (-33.87, 151.2), (-34.6, -58.4), (0, 0), (-16.8, 179.9999)])
def test_a_building_east_of_a_north_facing_camera_is_on_the_right(tmp_path, where):
    _, empty = crossroads(*where).pictures(tmp_path)
    _, built = crossroads(*where).box(10, 20, 25, 40, building="office", height="12").pictures(tmp_path)
    left, top, right, _ = bounds(changed(empty, built)[: SIZE // 2])
    assert (left, top, right) == pytest.approx((FOCAL * 10 / 40, -FOCAL * (12 - EYE_M) / 20, FOCAL * 25 / 20), abs=2)


@pytest.mark.parametrize(("heading", "side"), [(0, "right"), (90, "left"), (180, None), (270, None), (-270, "left")])
def test_headings_run_clockwise_from_north(tmp_path, heading, side):
    _, empty = crossroads().pictures(tmp_path, heading)
    _, built = crossroads().box(15, 15, 30, 30, building="yes").pictures(tmp_path, heading)
    difference = changed(empty, built)
    assert (difference[:, : SIZE // 2].any(), difference[:, SIZE // 2 :].any()) == (side == "left", side == "right")


@pytest.mark.slow
@pytest.mark.parametrize("width_m", [160, 320])
@pytest.mark.parametrize("lat", [0, 35, -55, 78])
def test_the_map_is_north_up_in_true_metres(tmp_path, lat, width_m):
    def town():
        # Most of the extract lies far to the east, where north and scale are not those of the junction.
        return crossroads(lat, 10).road(*((200_000 + step, 0) for step in range(0, 400, 10)))

    empty, _ = town().pictures(tmp_path, width_m=width_m)
    pond, _ = town().box(20, 10, 70, 40, natural="water").pictures(tmp_path, width_m=width_m)
    assert bounds(changed(empty, pond, 50)) == pytest.approx(np.array([20, -40, 70, -10]) * SIZE / width_m, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("turn", [37, 180])
def test_turning_the_world_with_the_camera_changes_nothing(tmp_path, turn):
    _, first = busy(0).pictures(tmp_path, 5, at=(1, -2))
    _, turned = busy(turn).pictures(tmp_path, 5 + turn, at=(1, -2))
    _, aside = busy(0).pictures(tmp_path, 6, at=(1, -2))
    # OSM rounds positions to a centimetre, which moves edges by part of a pixel.
    assert changed(first, turned, 30).mean() < 0.002 < 0.03 < changed(first, aside, 30).mean()
    assert np.abs(first - turned).mean() < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    "tags",
    [
        {"building": "roof"},
        {"building": "bridge"},
        {"building": "yes", "min_height": "6", "height": "10"},
        {"building": "yes", "location": "underground"},
        {"building": "train_station", "layer": "-2"},
        {"building": "no"},
        {"highway": "primary", "tunnel": "yes"},
        {"railway": "subway"},
    ],
)
def test_what_is_overhead_or_underground_is_in_neither_picture(tmp_path, tags):
    plain, covered = crossroads().pictures(tmp_path), crossroads().box(-20, 8, 20, 30, **tags).pictures(tmp_path)
    assert np.array_equal(plain, covered)


def test_a_building_over_the_camera_does_not_wall_it_in(tmp_path):
    hook = [(-9, -9), (30, -9), (30, 30), (-9, 30), (-9, 20), (20, 20), (20, 9), (-9, 9), (-9, -9)]
    plain, covered = crossroads().pictures(tmp_path), crossroads().way(*hook, building="yes").pictures(tmp_path)
    assert np.array_equal(plain[1], covered[1])
    assert changed(plain[0], covered[0]).any()
    assert on_map(covered[0], 0, 0).sum() < on_map(covered[0], 7, 7).sum() - 100


def test_a_courtyard_is_open_and_has_walls(tmp_path):
    town = Place().way((-40, -40), (40, -40), (40, 40)).way((-40, -40), (-40, 40), (40, 40)).box(-20, -20, 20, 20)
    overhead, _ = town.building_of_ways(1, 2, 3).road((0, -5), (0, 5)).pictures(tmp_path)
    assert is_colour(on_map(overhead, 12, 12), BARE_GROUND)
    assert not is_colour(on_map(overhead, 30, 30), BARE_GROUND)
    assert town.in_sight["buildings"] == 1


@pytest.mark.parametrize(
    ("tags", "metres"),
    [({"height": "30"}, 30), ({"height": "100 ft"}, 30.5), ({"height": "tall", "building:levels": "5"}, 16.6)],
)
def test_height_comes_from_the_tags(tmp_path, tags, metres):
    _, empty = crossroads().pictures(tmp_path)
    _, built = crossroads().box(10, 30, 40, 60, building="yes", **tags).pictures(tmp_path)
    assert bounds(changed(empty, built))[1] == pytest.approx(-FOCAL * (metres - EYE_M) / 30, abs=1.5)


def test_a_building_hides_what_is_lower_and_behind_it(tmp_path):
    def town():
        return crossroads().box(-30, 20, 30, 30, building="yes", height="15")

    _, wall = town().pictures(tmp_path)
    low, tower = town().mark((9, 40), "natural", "tree"), town()
    _, hidden = low.box(5, 50, 15, 60, building="yes", height="15").pictures(tmp_path)
    _, rising = tower.box(5, 50, 15, 60, building="yes", height="70").pictures(tmp_path)
    assert np.array_equal(wall, hidden)
    assert bounds(changed(wall, rising))[3] == pytest.approx(-FOCAL * (15 - EYE_M) / 20, abs=1.5)
    assert (low.in_sight, tower.in_sight) == ({"buildings": 1, "trees": 0}, {"buildings": 2, "trees": 0})


def test_a_far_tree_shows_in_front_of_a_long_near_wall(tmp_path):
    def town():
        return crossroads().box(12, 2, 30, 120, building="yes", height="25")

    planted = town().mark((6, 50), "natural", "tree")
    assert (
        changed(town().pictures(tmp_path)[1], planted.pictures(tmp_path)[1])[: SIZE // 2, SIZE // 2 + 11 :].sum() > 15
    )
    assert planted.in_sight["trees"] == 1


@pytest.mark.parametrize("northward", [True, False])
def test_the_sea_is_on_the_right_of_a_coastline_in_pieces(tmp_path, northward):
    pieces = [[(30, -200), (34, -20), (50, 0)], [(50, 0), (34, 20), (30, 200)]]
    town = crossroads()
    for piece in pieces:
        town.way(*(piece if northward else piece[::-1]), natural="coastline")
    overhead, _ = town.pictures(tmp_path)
    wet = [is_colour(on_map(overhead, *at), SURFACE_COLOURS[Surface.WATER]) for at in ((60, 40), (70, -20), (-40, 40))]
    assert wet == [northward, northward, not northward]


def test_an_edited_or_unsorted_file_gives_the_same_map(tmp_path):
    def town(**numbering):
        return crossroads(**numbering).box(20, 20, 50, 40, natural="water")

    clean, _ = town().pictures(tmp_path)
    edited = town(first_id=-1, step=-1).box(-50, 20, -20, 40, natural="water", attributes='action="delete"')
    assert np.array_equal(clean, edited.pictures(tmp_path)[0])
    assert np.array_equal(clean, town().pictures(tmp_path, backwards=True)[0])


def test_a_clipped_building_keeps_the_part_that_is_known(tmp_path):
    town = crossroads().way((10, 10), (40, 10), (40, 40), (25, 300), (10, 40), (10, 10), building="yes")
    overhead, _ = town.pictures(tmp_path, without=[(25, 300)])
    assert [is_colour(on_map(overhead, 25, north), BARE_GROUND) for north in (25, 60)] == [False, True]


def test_a_point_outside_the_extract_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"town\.osm: holds nothing at"):
        crossroads().pictures(tmp_path, at=(5000, 5000))


@pytest.mark.parametrize("content", ["<osm version='0.6'></osm>", "<osm version='0.6'><node id='1'"])
def test_an_empty_or_broken_extract_is_named(tmp_path, content):
    (tmp_path / "bad.osm").write_text(content)
    with pytest.raises(InputError, match=r"bad\.osm"):
        Scene(tmp_path / "bad.osm")


@given(st.sampled_from(sorted(ROADS)), st.dictionaries(st.sampled_from(["width", "lanes", "oneway"]), st.text()))
def test_every_road_that_can_be_an_arm_has_a_plausible_width(highway, tags):
    assert 2.5 <= road_width({"highway": highway} | tags) <= 30


@pytest.mark.parametrize(
    ("text", "metres"), [("7", 7), ("7,5 m", 7.5), ("10'", 3.048), ("3;4", 3), ("-2", None), ("0", None)]
)
def test_lengths_as_mappers_write_them(text, metres):
    assert number({"width": text}, "width") == pytest.approx(metres)


coordinates = st.integers(-400, 400).map(lambda tenths: tenths / 10)


@given(st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=8))
def test_projection_keeps_exactly_the_ground_ahead(corners):
    polygon, camera = shapely.MultiPoint(corners).convex_hull.buffer(0.1, 2), Camera(640, 120)
    outline = Shapes([(np.array([polygon]), 0)]).everything()
    pixels, _, _ = camera.project(np.column_stack([outline.points, 0 * outline.ring]), outline.ring)
    depth = -EYE_M * camera.focal / pixels[:, 1]
    x, y = pixels[:, 0] * depth / camera.focal, depth
    ahead = polygon.intersection(shapely.box(-99, NEAR_M, 99, 99))
    assert (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2 == pytest.approx(ahead.area, abs=1e-6)


@given(st.lists(st.tuples(coordinates, st.integers(1, 30), st.integers(3, 40)), min_size=1, max_size=12))
def test_painting_in_order_leaves_the_nearest_wall_on_top(panels):
    # Parallel walls that run away from the camera never cross, though a near one reaches past a far one.
    start, length, top = np.array(panels, float).T
    x = np.arange(1, len(panels) + 1) * 1.3
    far, near = (np.column_stack([x, np.abs(start) + 1 + extra]) for extra in (length, 0))
    order = painting_order(Camera(640, 120), Uprights(far, near, top, top))
    for right, up in itertools.product(np.linspace(0.031, 1.7, 25), np.linspace(0.013, 1.7, 9)):
        depth = x / right
        hit = (near[:, 1] < depth) & (depth < far[:, 1]) & (EYE_M + up * depth < top)
        assert [row for row in order if hit[row]][-1:] == list(np.flatnonzero(hit)[:1])


def arrows_on_white(azimuths, labels="ABCDEFG"):
    return np.asarray(draw_arrows(Image.new("RGB", (640, 640), "white"), azimuths, labels[: len(azimuths)]))


@pytest.mark.parametrize("azimuths", [[0, 15], [352, 7, 180], [10, 25, 40, 55, 70, 85, 100]])
def test_arrows_fifteen_degrees_apart_do_not_touch(azimuths):
    picture = arrows_on_white(azimuths)
    for radius in range(26, 300, 4):
        for a, b in itertools.pairwise(azimuths):
            east, north = towards(a + (b - a) % 360 / 2, radius)
            assert picture[int(320 - north), int(320 + east)].min() > 128


@given(st.floats(0, 360), st.floats(40, 320))
def test_each_letter_has_its_own_colour_along_its_own_azimuth(first, gap):
    picture = arrows_on_white([first, first + gap], "BA")
    for azimuth, colour in ((first, (0x56, 0xB4, 0xE9)), (first + gap, (0xE6, 0x9F, 0))):
        east, north = towards(azimuth, 80)
        assert tuple(picture[int(320 - north), int(320 + east)]) == colour


@pytest.mark.filterwarnings("ignore:.*cannot fill the splits")
@pytest.mark.parametrize("name", ["london.osm.pbf", "monaco.osm.pbf", "sydney.osm.pbf", "taipei.osm"])
def test_real_cameras_stand_on_a_road(outside_data, name):
    extracts = {name: outside_data / "osm" / name}
    imagery = m2sv.RenderedImagery(extracts, m2sv.Rendering(size=128))
    items = m2sv.sample(extracts)[0].sample(12, random_state=0).to_dict("records")
    underfoot = np.array([np.asarray(imagery.street_view(item))[90:, 54:74] for item in items]) / 255
    assert (np.abs(underfoot - SURFACE_COLOURS[Surface.ROAD]).max(axis=3) < 0.08).mean() > 0.75


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "fov", "width_m"), [(65, 140, 1000), (64, 30, 40)])
def test_degenerate_geometry_and_extreme_settings_still_draw(tmp_path, size, fov, width_m):
    town = Place().way((-30, -30), (30, -30), (30, 30), (-30, -30), landuse="forest")
    town.way((5, 5), (20, 20), (20, 5), (5, 20), (5, 5), building="house", height="1e999")
    town.way((1, 1), (2, 2), (3, 3), (1, 1), building="yes").way((9, 9), (9, 9), highway="primary").way(building="yes")
    town.way((40, 0), (40, 0.5), natural="coastline").way((0, 30), (0, 30.1), natural="tree_row")
    path = town.save(tmp_path / "odd.osm")
    imagery = m2sv.RenderedImagery({"odd": path}, m2sv.Rendering(size=size, fov=fov, map_width_m=width_m))
    item = {"place": "odd", "lat": 48, "lng": 11, "sv_lat": 48, "sv_lng": 11, "answer_heading": 50}
    for image in imagery.overhead(item), imagery.street_view(item):
        assert image.size == (size, size)
        assert len(image.getcolors(size * size)) > 5


def test_a_vast_forest_is_planted_only_in_view_and_alike_in_every_view(tmp_path):
    town = crossroads().box(-150_000, -150_000, 150_000, 150_100, landuse="forest")  # A billion trees.
    scene = Scene(town.save(tmp_path / "town.osm"))
    trees, (x, y) = scene.trees, scene.frame(town.lat, town.lng).origin
    everywhere = trees.within(shapely.box(x - 400, y - 400, x + 400, y + 400))
    assert 1000 < len(everywhere.keys) < 3000

    @given(st.floats(-200, 200), st.floats(-200, 200), st.floats(1, 190))
    def check(east, north, radius):
        region = shapely.Point(x + east, y + north).buffer(radius, 2)
        expected = everywhere.keys[shapely.contains_xy(region, everywhere.points)]
        assert trees.within(region).keys.tolist() == expected.tolist()

    check()


@pytest.mark.parametrize("north", [-30, -9000])
def test_a_vast_coast_costs_only_its_part_near_the_roads(tmp_path, north):
    def town(reach):
        ends = (-reach, -2000, 2000, reach)
        return crossroads().way(*((east, north) for east in ends), natural="coastline")

    assert len(Scene(town(50_000).save(tmp_path / "vast.osm")).ground.points) < 20_000
    for vast, short in zip(town(50_000).pictures(tmp_path), town(2100).pictures(tmp_path), strict=True):
        assert np.abs(vast - short).max() <= 2


def test_an_area_keeps_each_of_many_holes(tmp_path):
    town = crossroads().box(-900, -900, 900, 900)
    for east, north in itertools.product(range(10, 700, 100), repeat=2):
        town.box(east, north, east + 50, north + 50)
    town.building_of_ways(*range(5, 55))
    path = town.save(tmp_path / "town.osm")
    path.write_text(path.read_text().replace("</osm>", f"{town.extra[0]}</osm>"))
    (footprint,) = Scene(path).buildings.footprints.geometries
    assert len(footprint.interiors) == 49 and footprint.area == pytest.approx(1800**2 - 49 * 50**2, rel=1e-4)
