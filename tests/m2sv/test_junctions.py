import bz2
import gzip
import math

import osmium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from osm_files import Town, towards

from mapreason import InputError, m2sv, osm
from mapreason.m2sv import Sampling
from mapreason.m2sv.geometry import angle_between
from mapreason.m2sv.sites import screen


@pytest.fixture
def file(tmp_path):
    return tmp_path / "town.osm"


def assert_one_junction(path, azimuths, settings=None):
    (found,) = m2sv.junctions(path, settings)["azimuths"]
    assert found == sorted(found)
    assert all(0 <= azimuth < 360 for azimuth in found)
    assert len(found) == len(azimuths)
    assert all(min(angle_between(wanted, azimuth) for azimuth in found) < 0.2 for wanted in azimuths), found


def fates(path, **settings):
    return screen(path, Sampling(**settings), 160)["dropped"].tolist()


@pytest.mark.slow
@given(
    lat=st.floats(-80, 80),
    lng=st.floats(-180, 180) | st.sampled_from([179.9999, -180]),
    turn=st.floats(0, 360),
    slots=st.sets(st.integers(0, 21), min_size=3, max_size=7),
)
def test_azimuths_are_true_anywhere_on_earth(tmp_path_factory, lat, lng, turn, slots):
    azimuths = [turn + 16 * slot for slot in slots]
    assert_one_junction(Town(lat, lng).star(*azimuths).save(tmp_path_factory.getbasetemp() / "star.osm"), azimuths)


def test_a_bent_road_points_the_way_it_leaves_not_to_its_far_end(file):
    Town().star(180, 270).road((0, 0), (0, 20), (100, 20)).save(file)
    assert_one_junction(str(file), [0, 180, 270])


def test_an_arm_is_followed_through_a_way_split_past_a_small_kink(file):
    Town().star(180, 270).road((0, 0), (1, 1)).road((1, 1), (0, 9), (0, 100)).save(file)
    assert_one_junction(file, [0, 180, 270])


def test_one_way_arms_count_whichever_way_they_run(file):
    Town().road((0, 100), (0, 0), oneway="yes").road((0, 0), (100, 0), oneway="-1").star(200).save(file)
    assert_one_junction(file, [0, 90, 200])


def test_a_loop_gives_two_arms_and_a_road_drawn_twice_gives_one(file):
    Town().star(225, 225).road((0, 0), (0, 0), (0, 50), (50, 50), (50, 0), (0, 0)).save(file)
    assert_one_junction(file, [0, 90, 225])


@pytest.mark.parametrize(
    "tags", [{"highway": "footway"}, {"highway": "service"}, {"access": "private"}, {"area": "yes"}]
)
def test_only_public_roads_are_arms(file, tags):
    Town().star(0, 180).road((0, 0), (100, 0), highway="primary_link").road((0, 0), (-100, 0), **tags).save(file)
    assert_one_junction(file, [0, 90, 180])


@pytest.mark.parametrize(
    ("second_name", "azimuth", "count"), [("Oak Road", 90, 1), ("Elm Road", 90, 0), ("Oak Road", 170, 0)]
)
def test_two_arms_are_a_junction_only_at_a_corner_of_two_streets(file, second_name, azimuth, count):
    Town().road((0, 0), (0, 100), name="Elm Road").road((0, 0), towards(azimuth), name=second_name).save(file)
    assert len(m2sv.junctions(file)) == count


def test_a_bridge_over_a_road_is_no_junction(file):
    Town().road((-100, 0), (100, 0)).road((0, -100), (0, 100), bridge="yes").save(file)
    assert m2sv.junctions(file).empty


def test_each_filter_names_what_it_removed(file):
    assert fates(Town().star(0, 14, 180).save(file)) == ["angle"]
    assert fates(Town().star(355, 5, 180).save(file)) == ["angle"]
    assert fates(Town().star(*range(0, 360, 45)).save(file)) == ["arms"]
    assert fates(Town().star(0, 90, 180).save(file), min_arms=4) == ["arms"]
    assert fates(Town().star(0, 90).road((0, 0), (0, -4)).road((0, -4), (0, -90), tunnel="yes").save(file)) == [
        "tunnel"
    ]
    assert fates(Town().star(0, 90).road((0, 0), (0, -90), tunnel="no").save(file)) == [""]


def test_a_divided_crossing_yields_one_junction(file):
    assert sorted(fates(Town().grid(2, 2, block=12).save(file))) == ["", "spacing", "spacing", "spacing"]


def test_rounding_never_lists_north_twice(file):
    assert_one_junction(Town().star(350, 100, 200).save(file), [0, 90, 210], Sampling(round_to_deg=30))
    assert fates(Town().star(350, 10, 180).save(file), round_to_deg=30) == ["angle"]


@pytest.mark.parametrize("lng", [11, 180])
def test_the_map_must_fit_in_the_stated_box(file, lng):
    town = Town(lng=lng).star(0, 90, 180)
    assert fates(town.save(file, boxes=[(-85, -85, 85, 85)])) == [""]
    assert fates(town.save(file, boxes=[(-500, -500, 75, 500)])) == ["edge"]


def test_an_editors_several_boxes_cover_together(file):
    assert fates(Town().star(0, 90, 180).save(file, boxes=[(-200, -200, 20, 200), (-20, -200, 200, 200)])) == [""]


def test_a_clipped_arm_drops_the_junction_and_is_never_bridged(file):
    town = Town().star(0, 90, 180).road((0, 0), (-50, 0), (-90, 0), (-120, 0), (-150, 0))
    assert fates(town.save(file, without=[(-50, 0)])) == ["edge"]
    assert fates(town.save(file, without=[(-90, 0)])) == ["edge"]
    assert len(osm.read_roads(file)) == 5
    assert fates(town.save(file, without=[(-150, 0)])) == [""]


def test_a_file_without_a_box_has_an_edge_only_where_ways_overhang(file):
    assert len(m2sv.junctions(Town().grid(12, 12).save(file))) == 144
    assert len(m2sv.junctions(Town().grid(12, 12, overhang=900).save(file))) == 100


@pytest.mark.parametrize("step", [1, -1])
def test_unsorted_files_and_an_editors_negative_ids_read_the_same(file, step):
    Town(first_id=step, step=step).star(10, 100, 190).save(file, backwards=True)
    assert_one_junction(file, [10, 100, 190])
    assert m2sv.junctions(file)["intersection_id"].tolist() == [str(step)]


@pytest.mark.parametrize("attributes", ['action="delete"', 'visible="false"'])
def test_deleted_ways_are_gone(file, attributes):
    Town().star(0, 90, 180).road((0, 0), (-100, 0), attributes=attributes).save(file)
    assert_one_junction(file, [0, 90, 180])


@pytest.mark.parametrize(("name", "pack"), [("a.osm.bz2", bz2.compress), ("a.osm.gz", gzip.compress), ("A.OSM", bytes)])
def test_compressed_files_read_the_same(file, name, pack):
    file.with_name(name).write_bytes(pack(Town().star(0, 90, 180).save(file).read_bytes()))
    assert_one_junction(file.with_name(name), [0, 90, 180])


@pytest.mark.parametrize("name", ["a.osm", "a.osm.pbf", "a.osm.bz2", "a.shp"])
@pytest.mark.parametrize("content", [None, b"", b"<html><body>Not found</body></html>"])
def test_a_file_that_is_no_extract_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        m2sv.junctions(tmp_path / name)


def test_half_a_download_is_refused(tmp_path, repository):
    whole = (repository / "data/Helsinki.osm.pbf").read_bytes()
    (tmp_path / "half.osm.pbf").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="is it complete"):
        m2sv.junctions(tmp_path / "half.osm.pbf")


def test_an_overpass_export_that_timed_out_is_refused(file):
    text = Town().star(0, 90, 180).save(file).read_text()
    file.write_text(text.replace("</osm>", "<remark> runtime error: Query timed out </remark></osm>"))
    with pytest.raises(InputError, match="remark"):
        m2sv.junctions(file)


@pytest.mark.parametrize("name", ["london.osm.pbf", "monaco.osm.pbf", "sydney.osm.pbf", "taipei.osm"])
def test_osmnx_finds_the_same_forks_and_bearings_on_the_same_roads(outside_data, name, file):
    import osmnx as ox

    extract = outside_data / "osm" / name
    roads = set(osm.read_roads(extract)["way_id"])
    ways = [
        osmium.osm.mutable.Way(id=way.id, nodes=[node.ref for node in way.nodes])
        for way in osmium.FileProcessor(extract, osmium.osm.WAY)
        if way.id in roads
    ]
    nodes = {node for way in ways for node in way.nodes}
    with osmium.SimpleWriter(file) as writer:
        for node in osmium.FileProcessor(extract, osmium.osm.NODE):
            if node.id in nodes:
                writer.add_node(node)
        for way in ways:
            writer.add_way(way)
    graph = ox.bearing.add_edge_bearings(ox.graph_from_xml(file, simplify=False, retain_all=True))
    ours = screen(extract, Sampling(), 160).set_index("intersection_id")["azimuths"]
    forks = [node for node in graph if len(graph[node]) > 2]
    assert set(ours.index[ours.map(len) > 2]) == set(map(str, forks))
    straight = [(node, edge) for node, _, edge in graph.out_edges(forks, data=True) if edge["length"] > 10.1]
    errors = [min(angle_between(edge["bearing"], arm) for arm in ours[str(node)]) for node, edge in straight]
    assert max(errors) < 0.2  # osmnx measures on a sphere


def test_symmetry_of_known_shapes():
    assert m2sv.symmetry([0, 90, 180, 270]) == 1
    assert m2sv.symmetry([360, 90, 180]) == 2
    assert all(math.isnan(m2sv.symmetry(arms)) for arms in ([0, 90, 360], [30, 30], [30], [], [0, math.nan, 90]))


@given(st.lists(st.integers(0, 359), min_size=2, max_size=7, unique=True), st.floats(-720, 720))
def test_symmetry_ignores_turning_mirroring_and_order(azimuths, turn):
    assert m2sv.symmetry([turn - azimuth for azimuth in azimuths]) == pytest.approx(m2sv.symmetry(sorted(azimuths)))
    assert m2sv.symmetry(azimuths) >= 1
