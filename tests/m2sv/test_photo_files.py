"""The user's own panoramas and GeoTIFFs."""

import io
import math

import numpy as np
import py360convert
import pyproj
import pytest
import rasterio
from fake_imagery import POLES, encoded, panorama, spot, texture
from hypothesis import example, given, settings
from hypothesis import strategies as st
from osm_files import GEOD, Town
from photo_support import item, studio_fixture, world_fixture  # noqa: F401
from PIL import Image

from mapreason import InputError, m2sv
from mapreason.m2sv.imagery.panoramas import cut_view


def save(path, image, lat=60, lng=25, exif_heading=None, north="T", elements=False, **gpano):
    exif = Image.Exif()
    if lat is not None:
        gps = {1: "NS"[lat < 0], 2: (int(abs(lat)), 0, abs(lat) % 1 * 3600), 3: "EW"[lng < 0]}
        gps |= {4: (int(abs(lng)), 0, abs(lng) % 1 * 3600)}
        exif[0x8825] = gps | ({} if exif_heading is None else {16: north, 17: float(exif_heading)})
    attributes = "" if elements else " ".join(f'G:{name}="{value}"' for name, value in gpano.items())
    children = "".join(f"<G:{name}>{value}</G:{name}>" for name, value in gpano.items()) if elements else ""
    description = f"<Description {attributes}>{children}</Description>"
    xmp = f'<meta xmlns:G="http://ns.google.com/photos/1.0/panorama/">{description}</meta>'
    path.parent.mkdir(exist_ok=True)
    image.save(path, "JPEG", exif=exif, xmp=xmp.encode())
    return {"source": "folder", "path": path.parent}


@settings(max_examples=15)
@given(st.floats(0, 360), st.sampled_from(list(POLES)), st.floats(-45, 45))
def test_a_pole_stands_where_a_pinhole_camera_would_see_it(heading, bearing, right):
    file = io.BytesIO(encoded(panorama(heading)))
    x, y = spot(cut_view(file, bearing - right - heading, m2sv.Rendering(size=160)), POLES[bearing])
    assert x == pytest.approx(0.5 + math.tan(math.radians(right)) / math.tan(math.radians(60)) / 2, abs=0.01)
    assert y < 0.5


@settings(max_examples=30)
@given(st.floats(-720, 720), st.integers(64, 130), st.floats(30, 140), st.integers(40, 74))
@example(180, 64, 140, 60)
def test_a_cut_is_that_of_py360convert(turn, size, fov, height):
    pixels = np.random.default_rng(0).integers(0, 256, (height, 2 * height, 3), np.uint8)
    view = cut_view(io.BytesIO(encoded(Image.fromarray(pixels), "PNG")), turn, m2sv.Rendering(size=size, fov=fov))
    expected = py360convert.e2p(pixels, fov, math.remainder(turn, 360), 0, (size, size))
    assert np.abs(np.asarray(view, int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("tags", "keys"),
    [
        ({"exif_heading": 250}, {}),
        ({"PoseHeadingDegrees": 250}, {}),
        ({"PoseHeadingDegrees": 250, "elements": True}, {}),
        ({"exif_heading": 250, "PoseHeadingDegrees": 0.0}, {}),
        ({"exif_heading": 235, "north": "M"}, {"declination_deg": 15}),
        ({"exif_heading": 250, "PoseHeadingDegrees": 30}, {"heading_from": "exif"}),
    ],
)
def test_the_heading_comes_from_exif_or_xmp(studio, tmp_path, tags, keys):
    folder = save(tmp_path / "photos" / "A.JPG", panorama(250), -33.9, -70.6, **tags)
    view = studio.imagery(folder | keys, rendering={"size": 160}).street_view(
        item(lat=-33.9, lng=-70.6, answer_heading=45)
    )
    assert spot(view, POLES[0])[0] == pytest.approx(0.211, abs=0.01)
    assert spot(view, POLES[90])[0] == pytest.approx(0.789, abs=0.01)


def test_a_panorama_cropped_above_keeps_its_horizon(studio, tmp_path):
    whole = panorama(90)
    save(tmp_path / "a" / "a.jpg", whole, exif_heading=90)
    save(
        tmp_path / "b" / "b.jpg",
        whole.crop((0, 64, 1024, 512)),
        exif_heading=90,
        FullPanoWidthPixels=4096,
        CroppedAreaTopPixels=256,
    )
    views = [
        studio.imagery({"source": "folder", "path": tmp_path / x}).street_view(item(answer_heading=90)) for x in "ab"
    ]
    assert spot(views[1], POLES[90]) == pytest.approx(spot(views[0], POLES[90]), abs=0.01)


@pytest.mark.parametrize(("turn", "stored"), [(3, 180), (6, 90), (6, 0)])
def test_a_panorama_is_turned_upright_unless_that_would_stand_it_on_end(studio, tmp_path, turn, stored):
    folder = save(tmp_path / "photos" / "a.jpg", panorama(90), exif_heading=90)
    before = studio.imagery(folder)
    expected = spot(before.street_view(item(answer_heading=70)), POLES[90])
    exif = Image.open(tmp_path / "photos" / "a.jpg").getexif()
    exif[0x0112] = turn
    panorama(90).rotate(stored, expand=True).save(tmp_path / "photos" / "a.jpg", exif=exif)
    view = studio.imagery(folder).street_view(item(answer_heading=70))
    assert spot(view, POLES[90]) == pytest.approx(expected, abs=0.01)


def test_each_unusable_file_is_named_with_its_reason(studio, tmp_path):
    small, photos = texture(64, 32), tmp_path / "photos"
    cases = {
        "GPS": {"lat": None},
        "no heading": {"exif_heading": 0},
        "magnetic": {"exif_heading": 5, "north": "M"},
        "disagree": {"exif_heading": 5, "PoseHeadingDegrees": 50},
        "tilted": {"exif_heading": 5, "PosePitchDegrees": 30},
        "partial": {"exif_heading": 5, "FullPanoWidthPixels": 128, "CroppedAreaImageWidthPixels": 64},
        "sideways": {"exif_heading": 5, "FullPanoWidthPixels": 64, "CroppedAreaLeftPixels": 16},
        "cropped since": {"exif_heading": 5, "CroppedAreaImageWidthPixels": 64, "CroppedAreaImageHeightPixels": 24},
    }
    for reason, tags in cases.items():
        folder = save(photos / f"{reason}.jpg", small, **tags)
    save(photos / "equirectangular.jpg", texture(64, 48), exif_heading=5)
    for name in ("cannot be read.jpg", "._hidden.jpg", "convert.HEIC", "not a JPEG.insp"):
        (photos / name).write_text("text")
    (photos / "link").symlink_to(tmp_path)
    with pytest.raises(InputError, match=r"no usable 360° photograph(.|\n)*GPS.jpg: no GPS position"):
        studio.imagery(folder)
    save(photos / "good.jpg", small, exif_heading=5)
    skipped = studio.imagery(folder).skipped
    assert len(skipped) == 13 and all(name.partition(".")[0] in reason for name, reason in skipped.items())


@pytest.mark.slow
def test_a_folder_is_sampled_paired_with_a_drawn_map_and_followed_when_it_changes(studio, tmp_path):
    town = Town().grid(5, 5)
    extracts = {"Town": town.save(tmp_path / "town.osm")}
    for n, (east, north) in enumerate([(101, 102), (200, 297), (306, 300)]):
        lng, lat = town.degrees(east, north)
        folder = save(tmp_path / "photos" / f"{n}.jpg", panorama(40), lat, lng, exif_heading=40)
    imagery = studio.imagery(folder, "drawn", extracts)
    only_test = m2sv.Sampling(train_share=0, validation_share=0, test_share=1)
    blueprint, funnel = m2sv.sample(extracts, only_test, photographs=imagery)
    assert set(blueprint.sv_pano_id) == {"0.jpg", "1.jpg"} and funnel.no_panorama[0] == 23
    m2sv.write_blueprint(blueprint, studio.blueprint)
    m2sv.build_dataset(studio.blueprint, imagery, studio.folder)
    items = m2sv.built_items(tmp_path, 0)
    assert set(items.source) == {"photographs"} and items.dataset[0].endswith("test (drawn maps)")
    save(tmp_path / "photos" / "0.jpg", panorama(70), *town.degrees(101, 102)[::-1], exif_heading=70)
    assert (
        m2sv.build_dataset(studio.blueprint, studio.imagery(folder, "drawn", extracts), studio.folder).attrs["drawn"]
        == 4
    )

    m2sv.build_dataset(studio.blueprint, studio.imagery("drawn", "xyz", extracts), studio.folder)
    items = m2sv.built_items(tmp_path, 0)
    assert set(items.source) == {"rendered"} and items.dataset[0].endswith("test (aerial maps)")


def test_real_panoramas_have_their_documented_poses(studio, outside_data):
    imagery = studio.imagery({"source": "folder", "path": outside_data / "panoramas"})
    station, forest = (
        imagery.locate(item(lat=a, lng=b))["camera"] for a, b in [(49.00689, 1.919185), (50.870708, -1.526092)]
    )
    assert (station.id, round(station.heading, 2), station.date) == ("station-1.jpg", 349.06, "2021-07")
    assert (forest.id, forest.heading) == ("forest-track.jpg", 67) and list(imagery.skipped) == ["LICENSE.txt"]


def write_geotiff(path, crs, lat, lng, step, dtype="uint8"):
    """400 pixels a side round a point, with a red dot 40 m east and 20 m north of it, and a fourth band of zeros."""
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = project(lng, lat)
    dot = project(*GEOD.fwd(lng, lat, math.degrees(math.atan2(40, 20)), math.hypot(40, 20))[:2])
    column, row = round(200 + (dot[0] - x) / step), round(200 - (dot[1] - y) / step)
    pixels = np.dstack([np.asarray(texture(400, 400)), np.zeros((400, 400))]).astype(dtype)
    pixels[row - 4 : row + 4, column - 4 : column + 4, :3] = POLES[0]
    grid = rasterio.Affine(step, 0, x - 200 * step, 0, -step, y + 200 * step)
    with rasterio.open(path, "w", "GTiff", 400, 400, 4, crs, grid, dtype) as raster:
        raster.write(np.moveaxis(pixels, -1, 0))
    return {"source": "geotiff", "path": path}


# Here the polar grid's north is 70° off true north, and that of the next UTM zone 3.5°.
@pytest.mark.parametrize(("crs", "step"), [("EPSG:3413", 0.7), ("EPSG:32634", 0.7), ("EPSG:4326", 1e-5)])
def test_a_geotiff_in_any_projection_is_turned_to_true_north(studio, tmp_path, crs, step):
    built = studio.build(
        [item(0), item(1)], "google", write_geotiff(tmp_path / "a.tif", crs, 60, 25, step), rendering={"size": 320}
    )
    assert spot(Image.open(built.image_base[0]), POLES[0]) == pytest.approx((0.75, 0.375), abs=0.006)
    assert "does not cover" in studio.problems()["1"]


def test_an_unusable_geotiff_is_refused_at_once(studio, tmp_path):
    texture(8, 8).save(tmp_path / "plain.tif")
    (tmp_path / "text.tif").write_text("text")
    write_geotiff(tmp_path / "deep.tif", "EPSG:32635", 60, 25, 1, "uint16")
    for name, problem in {"plain": "no coordinate system", "text": "not a GeoTIFF", "deep": "not 8-bit"}.items():
        with pytest.raises(InputError, match=f"{name}.tif: .*{problem}"):
            studio.imagery("google", {"source": "geotiff", "path": tmp_path / f"{name}.tif"})


OWN_SOURCE = """
from PIL import Image
from mapreason import m2sv

class Plain(m2sv.Credited):
    colour: list[int]

    def open(self, rendering, cache):
        return Maps(tuple(self.colour), rendering.size)

class Maps(m2sv.OverheadSource):
    credit, licence = "Me", "CC0-1.0"

    def __init__(self, colour, size):
        self.colour, self.size = colour, size

    def identity(self, item):
        return [self.colour, item["intersection_id"]]

    def image(self, item):
        return Image.new("RGB", (self.size, self.size), self.colour)
"""


def test_a_source_from_ones_own_file_is_checked_and_its_edits_are_seen(tmp_path):
    (own := tmp_path / "mine.py").write_text(OWN_SOURCE)
    named = {"source": f"{own}:Plain", "colour": [9, 9, 9]}
    place = item(intersection_id="1")

    def imagery():
        return m2sv.Photographs(m2sv.Sources(overhead=named), tmp_path)

    before = imagery().fingerprint(place, "overhead")
    assert imagery().fingerprint(place, "overhead") == before
    assert imagery().provenance(place)["map_source"] == "mine.py:Plain"
    assert m2sv.Sources(**imagery().sources.model_dump()) == imagery().sources
    own.write_text(OWN_SOURCE.replace("self.size), self.colour)", "self.size), 'white')"))
    assert imagery().fingerprint(place, "overhead") != before
    faults = {"did you mean 'colour'": {"color": 1}, "no file": {"source": "absent.py:Plain"}}
    for cause, change in (faults | {"must be a subclass": {"source": f"{own}:Maps"}}).items():
        with pytest.raises(ValueError, match=cause):
            m2sv.Sources(overhead=named | change)
    with pytest.raises(InputError, match=r"must return a m2sv\.StreetSource"):
        m2sv.Photographs(m2sv.Sources(street=named), tmp_path)
