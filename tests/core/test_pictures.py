"""Whoever is shown a user's picture, a model or a person, sees what a viewer shows."""

import hashlib
import io
import warnings

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from picture_files import GREY, MISREAD, RARE, SEEN, SOUND, STORED, raster, saved, tiff_of, turned
from PIL import Image

from mapreason import InputError, mapqa
from mapreason._io.files import file_digest
from mapreason._io.pictures import open_picture, read_header
from mapreason.evaluation import OpenAIModel, image_digests, refuse_damaged
from mapreason.evaluation.images import for_server, media_type
from mapreason.mapqa.maps import map_images, map_size
from mapreason.study.images import Pyramids, whole_image

FILES = MISREAD | SOUND
MODEL = OpenAIModel(model="m")
BLACK = saved(Image.new("RGB", (48, 32)), "JPEG")


def written(folder, name, content=None):
    (folder / name).write_bytes(content or FILES[name]())
    return folder / name


def is_the_drawing(picture, within=3):
    """Bytes are decoded as a server would, with no regard for tags or depth."""
    pixels = np.asarray(Image.open(io.BytesIO(picture)).convert("RGB") if isinstance(picture, bytes) else picture, int)
    return pixels.shape == SEEN.shape and np.abs(pixels - SEEN).mean() < within


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_everyone_gets_the_picture_that_a_viewer_shows(tmp_path, name):
    path = written(tmp_path, name)
    (tile,) = mapqa.tiles(path, 48)
    assert map_size(path) == (48, 32) and np.abs(np.asarray(tile, int)[:32] - SEEN).max() <= 3
    refuse_damaged([path])
    assert is_the_drawing(sent := for_server(path)) and media_type(sent) in ("image/jpeg", "image/png")
    assert is_the_drawing(whole_image(path, file_digest(path))[0])
    assert is_the_drawing(Pyramids(tmp_path / "zoom").read(path, file_digest(path), None))


@pytest.mark.parametrize("name", RARE)
def test_a_picture_that_would_be_shown_wrongly_is_refused_with_the_cure(tmp_path, name):
    path = written(tmp_path, name, RARE[name]())
    for use in (lambda: mapqa.tiles(path, 48), lambda: refuse_damaged([path])):
        with pytest.raises(InputError, match=f"(?s){name}.*save it (with 8 bits|as 8-bit RGB)"):
            use()


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "TIFF", "WEBP", "AVIF"])
def test_every_turn_is_undone_once_in_every_format(tmp_path, kind):
    for turn in STORED:
        path = written(tmp_path, "a", turned(kind, turn))
        assert is_the_drawing(picture := open_picture(path)) and read_header(path).size == (48, 32)
        assert picture.getexif().get(0x0112, 1) == 1


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from(["BIG", "LITTLE"]), st.data())
def test_levels_of_grey_survive_any_usual_depth(bits, order, data):
    levels = np.array([[255, *data.draw(st.lists(st.integers(0, 255), max_size=9))]])
    samples = np.ceil(levels * (2**bits - 1) / 255)
    picture = open_picture(io.BytesIO(raster([samples], "uint16", ENDIANNESS=order)))
    assert np.abs(np.asarray(picture)[..., 0] - levels).max() <= 1


@pytest.mark.parametrize(
    ("name", "reused"),
    [("12-in-16.tif", False), ("upside-down.png", False), ("turned-mpo.jpg", False), ("turned.jpg", True)],
)
def test_tiles_stored_earlier_are_used_only_if_they_were_right(tmp_path, name, reused):
    path = written(tmp_path, name)
    (home := tmp_path / "tiles" / file_digest(path)).mkdir(parents=True)
    (home / "48x32-2000-0000.jpg").write_bytes(BLACK)
    (tile,) = map_images([path], MODEL, "tiles", tmp_path).images
    assert tile.read_bytes() == BLACK if reused else is_the_drawing(tile.read_bytes())


def test_sixteen_bits_give_the_levels_that_paid_replies_were_given():
    samples = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    grey, colour = raster([samples], "uint16"), raster([samples] * 3, "uint16", "PNG")
    before = Image.fromarray(samples).point(lambda level: level / 257).convert("RGB")
    assert open_picture(io.BytesIO(grey)).tobytes() == before.tobytes()
    assert open_picture(io.BytesIO(colour)).tobytes() == Image.open(io.BytesIO(colour)).tobytes()


@pytest.mark.parametrize(
    ("name", "kept"),
    [("8.png", True), ("opaque.png", True), ("cmyk.jpg", True), ("16-colour.tif", True)]
    + [(name, False) for name in ("clear.png", "turned.jpg", "16.png", "float.tif")],
)
def test_a_request_keeps_its_key_unless_the_model_saw_another_picture(tmp_path, name, kept):
    path = written(tmp_path, name)
    assert (image_digests([path])[path] == hashlib.sha256(path.read_bytes()).hexdigest()[:16]) == kept
    assert (for_server(path) == path.read_bytes()) == (name in ("8.png", "opaque.png"))


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        (saved(Image.new("L", (40, 30), 255), "PNG"), "it is blank"),
        (saved(Image.fromarray(np.dstack([GREY, GREY * 0])), "PNG"), "it is blank"),
        (raster([np.full((4, 4), np.nan)], "float32"), "it is blank"),
        (tiff_of((GREY, 0), (GREY[::2, ::2], 1), (GREY.T, 2)), "the first of 2 pages"),
        (saved(Image.fromarray(GREY), "GIF", save_all=True, append_images=[Image.fromarray(255 - GREY)]), "2 pages"),
    ],
    ids=["white", "transparent", "no data", "pages", "frames"],
)
def test_a_blank_or_one_page_of_several_is_remarked_on_each_time(tmp_path, content, doubt):
    path = written(tmp_path, "scan", content)
    cut = [lambda: map_images([path], MODEL, "tiles", tmp_path)] * 2
    for use in (*cut, lambda: mapqa.tiles(path, 9), lambda: refuse_damaged([path])):
        with pytest.warns(UserWarning, match=f"scan.*{doubt}"):
            use()


def test_a_geotiffs_overviews_and_mask_are_not_pages(tmp_path):
    path = written(tmp_path, "a.tif", raster([GREY], "uint8"))
    with warnings.catch_warnings(action="ignore"), rasterio.open(path, "r+") as file:
        file.write_mask(GREY * 0 + 255)
        file.build_overviews([2, 4])
    assert read_header(path).pages == 1 and is_the_drawing(open_picture(path))


@pytest.mark.parametrize("name", ["big-endian.tif", "12-in-16.png", "turned-lzw.tif"])
@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_short_anywhere_is_refused_by_name(tmp_path, name):
    for length in (3, 9, 40, 100):
        with pytest.raises(InputError, match="torn: not a readable image"):
            mapqa.tiles(written(tmp_path, "torn", FILES[name]()[:length]), 9)
