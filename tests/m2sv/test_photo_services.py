"""Each service's contract, faults included, over loopback HTTP."""

import json
import math
import subprocess
import sys
import traceback

import pytest
from fake_imagery import KEY, POLES, SECRET, TOKEN, encoded, photograph, placeholder, spot, texture
from photo_support import contents, item, studio_fixture, world_fixture  # noqa: F401
from PIL import Image

from mapreason import InputError, m2sv
from mapreason._io import http
from mapreason._io.http import FAILURES_TO_STOP, Service
from mapreason.m2sv.geometry import WGS84
from mapreason.m2sv.imagery.google import sign
from mapreason.m2sv.imagery.orthophotos import PRESETS


def asked(world, name):
    return [query for path, query in world.seen if path == name]


def test_signature_matches_googles_documented_example():
    url = "https://maps.googleapis.com/maps/api/geocode/json?address=New+York&client=clientID"
    assert sign(url, "vNIXE0xscrmjlyV-12Nj_BvUPaw=") == f"{url}&signature=chaRF2hTJKOScPr-RQCEhZbSzIE="


def test_google_is_asked_for_free_metadata_and_then_by_panorama(studio, world):
    row = studio.build([item()], rendering={"size": 640}).iloc[0]
    assert [path for path, _ in world.seen] == ["metadata", "streetview", "staticmap"]
    (lookup,), (view,), (overhead,) = (asked(world, name) for name in ("metadata", "streetview", "staticmap"))
    assert (lookup["source"], lookup["radius"]) == ("outdoor", "5")
    assert (view["pano"], float(view["heading"]), view["fov"]) == (row.sv_pano_id, 90, "120")
    ground = int(overhead["size"].split("x")[0]) * 156543.034 * math.cos(math.radians(60)) / 2 ** int(overhead["zoom"])
    assert ground == pytest.approx(160, abs=0.5)
    assert (row.source, row.sv_date, row.sv_licence, row.sv_replaced) == ("photographs", "2021-07", "", False)
    assert row.sv_distance_m == pytest.approx(2, abs=0.02)
    assert row.image_sv.read_bytes() in {photograph(640, seed) for seed in range(16)}
    assert Image.open(row.image_map).size == (640, 640)


@pytest.mark.parametrize("street", ["google", "panoramax", "mapillary"])
def test_the_distance_is_our_own_measure(studio, world, street):
    world.offset_m = 5.4
    with pytest.raises(InputError, match="no usable panorama within 5 m"):
        studio.build([item()], street)
    assert not world.billed


def test_an_expired_panorama_is_looked_up_again_and_marked(studio, world):
    world.known = {"alive": (60.0, 25.0), "moved": (60.021, 25.0)}
    built = studio.build([item(n, sv_pano_id=name) for n, name in enumerate(["alive", "expired", "moved"])])
    assert built.sv_replaced.tolist() == [False, True, True]
    assert built.sv_pano_id[0] == "alive"


@pytest.mark.parametrize("street", ["google", "panoramax"])
def test_a_panorama_that_expires_after_its_look_up_is_replaced(studio, world, street):
    first = studio.imagery(street).locate(item(answer_heading=90))["camera"].id
    rows = [item(sv_pano_id=first)]
    m2sv.estimate(studio.write(rows), studio.imagery(street), studio.folder)
    world.generation, world.pictureless = "q", {first}
    built = studio.build(rows, street)
    assert built.sv_replaced[0] and built.sv_pano_id[0].startswith("q")
    requests = len(world.seen)
    assert studio.build(rows, street).equals(built) and len(world.seen) == requests


def test_an_expired_picture_is_listed_and_neither_saved_nor_cached(studio, world, tmp_path):
    """github.com/ProjectSidewalk/SidewalkWebpage/issues/5327"""
    world.pictureless = {"p_60.0000180_25.0000000"}
    assert studio.build([item(0), item(1)]).id.tolist() == ["1"]
    assert all(query["return_error_code"] == "true" for query in asked(world, "streetview"))
    assert "HTTP 404" in studio.problems()["0"]
    assert placeholder(96) not in contents(tmp_path).values()
    assert len(list(studio.folder.rglob("*.jpg"))) == 3 and len(asked(world, "staticmap")) == 1


@pytest.mark.parametrize(
    ("path", "reply", "reason"),
    [
        ("streetview", (200, placeholder(96)), "grey placeholder"),
        ("staticmap", (200, placeholder(536, (250, 240, 200))), "blank or error picture"),
        ("staticmap", (200, photograph(536, 99), {"X-Staticmap-API-Warning": "Bad marker"}), "error bar"),
        ("streetview", (200, photograph(96, 99)[:-900]), "not a whole picture"),
        ("streetview", (400, b"Bad request"), "HTTP 400"),
    ],
    ids=["grey", "error", "warning", "cut short", "bad request"],
)
def test_no_error_picture_becomes_an_item(studio, world, tmp_path, path, reply, reason):
    world.script[path] = lambda query: reply if "60.000" in query.get("pano", query.get("center")) else None
    assert studio.build([item(0), item(1)]).id.tolist() == ["1"]
    assert reason in studio.problems()["0"]
    assert reply[1] not in contents(tmp_path).values()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "reply", "message"),
    [
        ("metadata", (200, {"status": "OVER_QUERY_LIMIT"}), "OVER_QUERY_LIMIT, 6 times"),
        ("staticmap", (403, b""), "EEA"),
        ("staticmap", (200, encoded(texture(100, 100))), "error picture"),
        ("streetview", (403, f"Key {KEY} is invalid".encode()), r"Key \[key\] is invalid"),
        ("streetview", (503, b""), "HTTP 503.*run again later"),
    ],
    ids=["quota", "EEA", "billing", "key", "outage"],
)
def test_a_fault_of_the_whole_service_stops_the_run(studio, world, path, reply, message):
    world.script[path] = lambda query: reply
    with pytest.raises(InputError, match=message):
        studio.build([item(n) for n in range(60)], concurrency=2)
    assert len(asked(world, path)) <= (FAILURES_TO_STOP + 2) * http.ATTEMPTS


def test_too_many_unsigned_requests_are_refused_before_any_is_paid(studio, world, monkeypatch):
    monkeypatch.setattr("mapreason.m2sv.imagery.google.UNSIGNED_PER_DAY", 1)
    rows = [item(0), item(1)]
    m2sv.estimate(studio.write(rows), studio.imagery(), studio.folder)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="must be signed; set GOOGLE_MAPS_SIGNING"):
        patch.delenv("GOOGLE_MAPS_SIGNING_SECRET")
        studio.build(rows)
    assert not world.billed and len(studio.build(rows)) == 2


def test_the_layers_of_one_host_share_its_rate_limit(studio):
    imagery = studio.imagery("google", "xyz", overhead_by_place={"A": studio.at["wms"], "B": studio.at["google"]})
    tiles, wms, google = (imagery.source_of(item(place=place), "overhead").images for place in ("Town", "A", "B"))
    assert tiles is wms and wms is not google


def test_reading_a_profile_imports_no_sources_libraries():
    check = (
        "import sys; from mapreason import m2sv; m2sv.Sources(street='panoramax', overhead='usa'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"rasterio", "osmium", "pyproj", "requests"} & set(loaded)


def test_passing_faults_are_retried_and_a_bad_request_is_not(studio, world):
    statuses = [(200, {"status": status}) for status in ("UNKNOWN_ERROR", "OVER_QUERY_LIMIT")]
    world.script["metadata"] = [(200, {"status": "INVALID_REQUEST"}), *statuses, (429, b""), "hang up"]
    assert studio.build([item(0), item(1)], concurrency=1).id.tolist() == ["1"]
    assert len(asked(world, "metadata")) == 6
    assert len(studio.build([item(0), item(1)])) == 2 and not (studio.folder / "problems.csv").exists()


def test_requests_are_paced_and_retry_after_holds_the_service(world, tmp_path, monkeypatch):
    waits = []
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: 100), "sleep": staticmethod(waits.append)})
    monkeypatch.setattr(http, "time", clock)
    world.script["search"] = [None, None, (429, b"", {"Retry-After": 7})]
    service = Service("Slow", tmp_path, per_second=4)
    for n in (1, 2, 3, 1):
        service.get(f"{world.url}/panoramax/search?bbox=1,1,2,{n}")
    assert waits == [0, 0.25, 0.5, 7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("street", "variable"), [("google", "GOOGLE_MAPS_API_KEY"), ("mapillary", "MAPILLARY_ACCESS_TOKEN")]
)
def test_no_key_is_in_any_file_or_message(studio, world, tmp_path, monkeypatch, capsys, street, variable):
    world.failing = 0.2
    studio.build([item(n) for n in range(4)], street)
    m2sv.export_dataset(studio.blueprint, studio.folder, tmp_path / "export")
    world.failing, wrong = 0, "Wrong|" + "key"
    monkeypatch.setenv(variable, wrong)
    with pytest.raises(InputError, match=f"{variable} is refused") as refused:
        studio.build([item(9)], street)
    text = "".join([*traceback.format_exception(refused.value), *capsys.readouterr()]).encode()
    for key in (KEY, SECRET, TOKEN, wrong):
        assert not any(key.encode() in each for each in [text, *contents(tmp_path).values()])


@pytest.mark.slow
@pytest.mark.parametrize("street", ["panoramax", "mapillary"])
def test_open_panoramas_are_cut_along_the_arm_with_their_credit(studio, street):
    built = studio.build([item(id=letter, answer=letter) for letter in "ABCD"], street, "xyz", rendering={"size": 160})
    for row in built.itertuples():
        assert spot(Image.open(row.image_sv), POLES[row.answer_heading])[0] == pytest.approx(0.5, abs=0.01)
    expected = {"panoramax": ("Camille", "etalab-2.0", "2018-04"), "mapillary": ("ana", "CC-BY-SA-4.0", "2019-07")}
    maker, licence, date = expected[street]
    assert maker in row.credit and (row.sv_licence, row.map_licence, row.sv_date) == (licence, "CC-BY-4.0", date)


def test_panoramax_takes_the_nearest_level_picture_with_a_heading(studio, world):
    unusable = [{"view:azimuth": None}, {"pers:pitch": 25}, {"pers:interior_orientation": None}, {"license": None}]
    unusable += [{"pers:yaw": 120, "view:azimuth": 30}]
    lens = {"field_of_view": 360, "sensor_array_dimensions": [8000, 4000]}
    for cut in ([900, 0, 900, 0], [0, 0, 2000, 0], [0, 0, 0, 1500]):
        unusable.append({"pers:interior_orientation": lens | {"visible_area": cut}})
    features = [world.feature("bad", 60, 25, **each) for each in unusable]
    features += [world.feature("far", 60.00004, 25), world.feature("near", 60.00002, 25, **{"view:azimuth": 0})]
    world.script["search"] = [(200, {"features": features})]
    assert studio.imagery("panoramax").locate(item())["camera"].id == "near"


def test_panoramax_takes_a_yaw_that_repeats_the_azimuth_and_a_band_round_the_horizon(studio, world):
    lens = {"field_of_view": 360, "sensor_array_dimensions": [8000, 4000], "visible_area": [0, 500, 0, 600]}
    about = {"pers:yaw": 341, "view:azimuth": 340, "pers:interior_orientation": lens}
    features = [world.feature("band", 60, 25, **about), world.feature("far", 60.00004, 25)]
    world.script["search"] = [(200, {"features": features})]
    assert studio.imagery("panoramax").locate(item())["camera"].id == "band"


def test_real_replies_are_understood(studio, world, outside_data):
    replies = {path.stem: json.loads(path.read_bytes()) for path in outside_data.glob("api-replies/*.json")}
    world.script["search"] = [(200, replies["panoramax-items"])]
    camera = studio.imagery("panoramax").locate(item(lat=48.86085, lng=2.3255))["camera"]
    assert (camera.id[:8], camera.heading, camera.licence) == ("32314d46", 192, "etalab-2.0")
    assert camera.address.endswith("/sd.jpg") and "geovelo" in camera.credit

    flat = replies["mapillary-image"]
    tilted = flat | {"id": "tilted", "camera_type": "spherical"}
    level = tilted | {"id": "with no reconstruction", "computed_rotation": None, "computed_compass_angle": None}
    world.script["images"] = [(403, replies["mapillary-rate-limit"]), (200, {"data": [flat, tilted, level]})]
    camera = studio.imagery("mapillary").locate(item(lat=39.068355, lng=-108.570816))["camera"]
    assert (camera.id, camera.heading) == ("with no reconstruction", 336.74)


def test_mapillary_splits_a_dense_box_and_renews_an_expired_link(studio, world):
    dense = {"error": {"code": 1, "message": "Please reduce the amount of data you're asking for, then retry"}}
    entity = {"id": "7", "camera_type": "equirectangular", "geometry": {"coordinates": [25, 60]}, "compass_angle": 75}
    world.script = {
        "images": [(500, dense), *[(200, {"data": []})] * 3, (200, {"data": [entity]})],
        "thumb": [(403, b"")],
    }
    assert studio.build([item()], "mapillary").sv_pano_id[0] == "7"
    assert len({query["bbox"] for query in asked(world, "images")}) == 5
    assert [query["n"] for query in asked(world, "thumb")] == ["1", "2"]


@pytest.mark.parametrize("overhead", ["xyz", "tms", "wms", "export"])
@pytest.mark.parametrize(("lat", "lng"), [(60, 25), (-33.9, -70.6)])
def test_orthophotos_are_north_up_and_in_true_metres(studio, world, overhead, lat, lng):
    lng_mark, lat_mark, _ = WGS84.fwd(lng, lat, math.degrees(math.atan2(40, 20)), math.hypot(40, 20))
    world.mark = (lat_mark, lng_mark)
    image = studio.imagery("google", overhead, rendering={"size": 320}).overhead(item(lat=lat, lng=lng))
    assert spot(image, POLES[0]) == pytest.approx((0.75, 0.375), abs=0.006)


def test_a_blank_orthophoto_is_left_out_and_a_wrong_layer_stops_the_run(studio, world):
    half = texture(96, 96).convert("RGBA")
    half.paste((0, 0, 0, 0), (0, 0, 48, 96))
    world.script["wms"] = [(200, encoded(half, "PNG"))]
    assert studio.build([item(0), item(1)], "google", "wms", concurrency=1).id.tolist() == ["1"]
    assert "blank here" in studio.problems()["0"]
    with pytest.raises(InputError, match="LayerNotDefined"):
        studio.build([item()], "google", studio.at["wms"] | {"layer": "other"})


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_give_whole_addresses(studio, preset):
    urls = studio.imagery("google", {"source": preset}).source_of(item(), "overhead").urls(item())
    assert urls and all(url.startswith("https://") and "{" not in url for url in urls)
