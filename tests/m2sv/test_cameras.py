"""Items at every camera."""

import pandas as pd
import pytest
from fake_imagery import panorama
from hypothesis import given, settings
from hypothesis import strategies as st
from osm_files import Town, towards
from photo_support import studio_fixture, world_fixture  # noqa: F401
from PIL import Image

from mapreason import InputError, m2sv
from mapreason.m2sv.cameras import Roads
from mapreason.m2sv.geometry import angle_between

ALL_TEST = {"train_share": 0, "validation_share": 0, "test_share": 1}


def sample(town, points, folder, **keys):
    street = {"source": "folder", "path": folder / "photos"}
    street["path"].mkdir()
    for number, point in enumerate(points):
        (lng, lat), exif = town.degrees(*point), Image.Exif()
        exif[0x8825] = {1: "N", 2: (int(lat), 0, lat % 1 * 3600), 3: "E", 4: (int(lng), 0, lng % 1 * 3600), 17: 40.0}
        panorama(40, 128).save(street["path"] / f"{number}.jpg", exif=exif)
    town.save(folder / "town.osm")
    imagery = m2sv.Photographs(m2sv.Sources(street=street), folder, within_m=10)
    return m2sv.sample({"Town": folder / "town.osm"}, m2sv.Sampling(at="cameras", **keys), photographs=imagery)


def test_a_camera_has_an_arrow_each_way_and_one_for_each_arm_near_by(tmp_path):
    town = Town().road((0, -200), (0, 0), (0, 200), name="High Street")
    town.road((0, 0), (200, 0), name="Mall", highway="pedestrian").road((500, 0), (500, 99), tunnel="yes")
    plan, funnel = sample(town, [(3, -60), (0, -8), (90, 1), (60, 60), (500, 50)], tmp_path, **ALL_TEST)
    cameras = plan.drop_duplicates("sv_pano_id").set_index("sv_pano_id").sort_index()
    expected = [[0, 180], [0, 56.3, 180], [90, 270]]  # The side street is aimed at 12 m along it.
    for found, wanted in zip(cameras.azimuths, expected, strict=True):
        assert sorted(round(each) % 360 for each in found) == pytest.approx(wanted, abs=1)
    assert list(cameras.cluster) == ["High Street, Town", "High Street, Town", "Mall, Town"]
    assert list(cameras.sv_distance_m) == pytest.approx([3, 0, 1], abs=0.1)
    assert funnel[["found", "off_road", "tunnel", "kept", "items"]].iloc[0].tolist() == [5, 1, 1, 3, 7]
    assert plan.answer.value_counts().to_dict() == {"A": 3, "B": 3, "C": 1} and m2sv.audit(plan).empty


@settings(max_examples=20)
@given(st.floats(0, 360), st.floats(0, 100), st.sampled_from([(48, 11), (-34, 151), (65, 179.9995)]))
def test_the_arrows_follow_a_straight_road_to_its_very_ends(tmp_path_factory, azimuth, along, origin):
    town, path = (
        Town(*origin).road((0, 0), towards(azimuth, 50), towards(azimuth)),
        tmp_path_factory.mktemp("x") / "a.osm",
    )
    town.save(path)
    lng, lat = town.degrees(*towards(azimuth, along))
    site = Roads(path).site(m2sv.Camera("a", lat, lng, "", ""), m2sv.Sampling(at="cameras"), "Town")
    assert sorted(angle_between(each, azimuth) for each in site["azimuths"]) == pytest.approx([0, 180], abs=1)


def test_no_street_and_no_map_is_in_two_splits(tmp_path):
    town = Town().road((0, 0), (0, 1500), name="Long Road")
    for north in range(50, 1500, 100):
        town.road((30, north), (130, north))
    points = [(east, north) for north in range(50, 1500, 100) for east in (0, 60, 90)]
    plan, _ = sample(town, points, tmp_path)
    assert plan.split.nunique() == 3 and plan.groupby("cluster").split.nunique().max() == 1
    plan = plan.sort_values("lat")
    assert plan.lat.diff()[plan.split != plan.split.shift()].min() * 111_200 > 160


@pytest.mark.parametrize("street", ["google", "panoramax", "mapillary"])
def test_a_service_is_searched_along_the_roads_and_its_cameras_are_built(studio, tmp_path, street):
    Town().road((0, 0), (100, 0)).save(tmp_path / "town.osm")
    imagery, rules = studio.imagery(street), m2sv.Sampling(at="cameras", total=3, max_camera_offset_m=5, **ALL_TEST)
    plan, _ = m2sv.sample({"Town": tmp_path / "town.osm"}, rules, photographs=imagery)
    m2sv.write_blueprint(plan, studio.blueprint)
    dataset = m2sv.build_dataset(studio.blueprint, imagery, studio.folder)
    assert len(dataset) == 6 and not dataset.sv_replaced.any()
    pd.testing.assert_series_equal(dataset.sv_pano_id, plan.sv_pano_id)


def test_cameras_need_panoramas_of_that_town(tmp_path):
    with pytest.raises(InputError, match="is this their town"):
        sample(Town().road((0, 0), (100, 0)), [(9000, 0)], tmp_path)
    with pytest.raises(InputError, match="name a source of panoramas"):
        m2sv.sample({"Town": tmp_path / "town.osm"}, m2sv.Sampling(at="cameras"))
