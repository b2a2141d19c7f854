"""Opening large maps, tiling them, and what a model is sent."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mapreason import InputError, mapqa
from mapreason.evaluation import OpenAIModel, RandomModel
from mapreason.mapqa import maps as _maps
from mapreason.mapqa import maps as views
from mapreason.mapqa.maps import Cut, lay_out

SIZES = st.tuples(st.integers(1, 12_000), st.integers(1, 12_000))


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(1, 256, (height, width, 3), np.uint8))


def questions_about(*images):
    ids = [f"q{number}" for number in range(len(images))]
    asked = [f"What is at {each}?" for each in ids]
    return pd.DataFrame({"id": ids, "question": asked, "answer": "a mill", "images": images, "map": ids})


def sent_images(request):
    urls = [part["image_url"]["url"] for part in request.body["messages"][-1]["content"][:-1]]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@pytest.fixture
def server():
    with serving(lambda request: completion("Final answer: a mill")) as server:
        server.model = lambda **settings: OpenAIModel(**{"model": "m", "base_url": server.url, **settings})
        yield server


@given(st.integers(1, 40), st.integers(1, 40), st.integers(3, 50))
def test_tiles_laid_row_by_row_give_back_the_map_on_black(tmp_path_factory, width, height, size):
    path = tmp_path_factory.getbasetemp() / "noise.png"
    noise(width, height).save(path)
    columns, rows = -(-width // size), -(-height // size)
    grid = np.array([np.asarray(tile) for tile in mapqa.tiles(str(path), size)]).reshape(rows, columns, size, size, 3)
    whole = grid.swapaxes(1, 2).reshape(rows * size, columns * size, 3)
    assert (whole[:height, :width] == np.asarray(noise(width, height))).all()
    assert not whole[height:].any() and not whole[:, width:].any()


@pytest.mark.filterwarnings("ignore:.*it is blank")
@pytest.mark.parametrize(
    ("mode", "colour", "seen"),
    [
        ("RGBA", (9, 9, 9, 0), 255),
        ("LA", (90, 255), 90),
        ("1", 1, 255),
        ("CMYK", (0, 0, 0, 0), 255),
        ("I;16", 25_700, 100),
    ],
)
def test_any_kind_of_pixel_is_seen_as_on_paper_and_padded_black(tmp_path, mode, colour, seen):
    Image.new(mode, (3, 3), colour).save(tmp_path / "map.tif")
    (tile,) = mapqa.tiles(tmp_path / "map.tif", 4)
    assert (tile.getpixel((0, 0)), tile.getpixel((3, 3))) == ((seen,) * 3, (0, 0, 0))


def test_padding_is_black_whatever_a_palette_starts_with(tmp_path):
    image = Image.new("P", (3, 3))
    image.putpalette([255, 0, 0])
    image.save(tmp_path / "map.png")
    (tile,) = mapqa.tiles(tmp_path / "map.png", 4)
    assert (tile.getpixel((0, 0)), tile.getpixel((3, 3))) == ((255, 0, 0), (0, 0, 0))


@pytest.mark.parametrize("name", ["phone.jpg", "scan.tif"])
def test_a_map_stored_on_its_side_is_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 10)).save(tmp_path / name, exif=exif)
    assert _maps.map_size(tmp_path / name) == _maps.open_map(tmp_path / name).size == (10, 30)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*it is blank")
def test_a_map_past_pillows_own_limit_loads_and_one_past_ours_is_refused_by_name(tmp_path):
    usual = Image.MAX_IMAGE_PIXELS
    Image.new("1", (14_000, 14_000), 1).save(tmp_path / "large.png")
    Image.new("1", (16_000, 16_000), 1).save(tmp_path / "too large.png")
    assert next(iter(mapqa.tiles(tmp_path / "large.png", 100))).getcolors() == [(10_000, (255, 255, 255))]
    with pytest.raises(InputError, match=r"too large\.png: 16,000 x 16,000 pixels is over the limit of 250 megapixels"):
        mapqa.tiles(tmp_path / "too large.png", 100)
    assert usual == Image.MAX_IMAGE_PIXELS


@given(
    st.lists(SIZES, min_size=1, max_size=3),
    st.integers(200, 2500),
    st.integers(1, 30),
    st.sampled_from(["tiles", "overview"]),
)
def test_a_layout_keeps_to_the_limit_and_the_shape_and_shrinks_only_if_it_must(sizes, tile, max_images, view):
    layout = lay_out(sizes, tile, max_images, view)
    assert sum(cut.images for cuts in layout for cut in cuts) <= max(max_images, len(sizes))
    for (width, height), cuts in zip(sizes, layout, strict=True):
        for cut in cuts:
            assert cut.width <= width and cut.height <= height
            assert abs(cut.width * height - cut.height * width) <= width + height
    if sum(Cut(*size, tile).images + (view == "overview") for size in sizes) <= max_images:
        assert [cuts[-1][:2] for cuts in layout] == sizes


def test_a_map_is_shrunk_no_further_than_needed_and_a_small_legend_not_at_all():
    assert lay_out([(6000, 5000)], 2000, 9, "tiles") == [[Cut(6000, 5000, 2000)]]
    assert lay_out([(6000, 5000)], 2000, 4, "tiles") == [[Cut(4000, 3333, 2000)]]
    assert lay_out([(6000, 5000), (900, 1500)], 2000, 5, "tiles") == [[Cut(4000, 3333, 2000)], [Cut(900, 1500, 2000)]]
    assert lay_out([(6000, 5000)], 2000, 5, "overview") == [[Cut(2000, 1667, 2000), Cut(4000, 3333, 2000)]]


def test_scaled_tiles_meet_without_a_seam():
    sheet, cut = noise(90, 70), Cut(60, 47, 32)
    expected = _maps.cut(sheet.resize((60, 47), Image.Resampling.LANCZOS), 32)
    for ours, whole in zip(views.pieces(sheet, cut), expected, strict=True):
        assert np.abs(np.asarray(ours, int) - np.asarray(whole, int)).max() <= 1


def test_a_model_gets_the_tiles_in_order_and_is_told_how_they_lie(tmp_path, server):
    chart = Image.new("RGB", (100, 100), "red")
    for corner, colour in {(64, 0): "lime", (0, 64): "blue", (64, 64): "white"}.items():
        chart.paste(colour, (*corner, corner[0] + 64, corner[1] + 64))
    chart.save(tmp_path / "chart.png")
    Image.new("RGB", (20, 30), "yellow").save(tmp_path / "legend.png")
    pair = questions_about([tmp_path / "chart.png", tmp_path / "legend.png"])
    replies = mapqa.ask(server.model(tile_size=64), pair, tmp_path, ["tiles", "blind"])

    sighted, blind = server.seen
    images = sent_images(sighted)
    expected = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (255, 255, 0)]
    assert np.allclose([image.getpixel((5, 5)) for image in images], expected, atol=4)
    assert [image.size for image in images] == [(64, 64)] * 4 + [(20, 30)]
    assert max(images[3].getpixel((60, 60))) < 4
    told = sighted.body["messages"][0]
    assert told["role"] == "system" and "row by row from the top left" in told["content"]
    assert (
        "Images 1 to 4 are tiles of sheet 1, 2 across and 2 down. Image 5 shows the whole of sheet 2."
        in told["content"]
    )
    assert (sent_images(blind), blind.prompt) == ([], sighted.prompt) and blind.prompt.startswith("What is at q0?\n")
    assert replies[["run", "n_images"]].to_numpy().tolist() == [["m, tiles", 5], ["m, blind", 0]]


def test_scaling_down_is_recorded_and_one_image_can_hold_a_pair(tmp_path, server):
    noise(256, 128).save(tmp_path / "chart.png")
    questions = questions_about([tmp_path / "chart.png"], [tmp_path / "chart.png"] * 2)
    models = [server.model(name=f"takes {limit}", tile_size=64, max_images=limit) for limit in (16, 2, 1)]
    replies = mapqa.ask(models, questions, tmp_path)
    assert replies.n_images.tolist() == [8, 16, 2, 2, 1, 1]
    assert replies.scale.tolist() == [1, 1, 0.5, 0.25, 0.25, 0.125]


@pytest.mark.slow
def test_each_map_is_decoded_once_and_a_changed_map_or_prompt_is_asked_again(tmp_path, server, monkeypatch):
    decoded, open_map = [], views.open_map
    monkeypatch.setattr(views, "open_map", lambda path: decoded.append(path.name) or open_map(path))
    first, second = tmp_path / "a.png", tmp_path / "b.png"
    noise(150, 100).save(first)
    noise(100, 150).save(second)
    questions = questions_about([first], [second], [first, second], [first])
    models = [server.model(name=f"{side}", tile_size=side) for side in (64, 48)]

    def ask(**options):
        return mapqa.ask(models, questions, tmp_path, ["tiles", "downscaled", "overview"], **options)

    assert not ask().reused.any() and decoded == ["a.png", "b.png"]
    assert ask().reused.all() and len(decoded) == 2
    noise(101, 150).save(second)
    assert set(ask().query("not reused").id) == {"q1", "q2"} and decoded[2:] == ["b.png"]
    (tmp_path / "terse.txt").write_text("One word.")
    again = ask(prompt=tmp_path / "terse.txt")
    assert not again.reused.any() and set(again.prompt) == {"terse"}


def test_a_damaged_map_or_a_model_that_cannot_write_is_refused_before_anything_is_sent(tmp_path, server):
    noise(80, 80).save(tmp_path / "good.png")
    (tmp_path / "torn.png").write_bytes((tmp_path / "good.png").read_bytes()[:9000])
    questions = questions_about([tmp_path / "good.png"], [tmp_path / "torn.png"])
    with pytest.raises(InputError, match=r"torn\.png: not a readable image"):
        mapqa.ask(server.model(), questions, tmp_path, ["blind", "tiles"])
    with pytest.raises(InputError, match="'Random' picks among options"):
        mapqa.ask([server.model(), RandomModel()], questions[:1], tmp_path)
    assert not server.seen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("noaa-san-francisco.png", 30),
        ("sanborn-new-iberia-1885.jpg", 16),
        ("faa-salt-lake.jpg", 2),
        ("usgs-woodbury.tif", 2),
    ],
)
def test_real_scans_tile_without_a_warning(outside_data, name, count):
    assert [(tile.mode, tile.size) for tile in mapqa.tiles(outside_data / "maps" / name, 2000)] == [
        ("RGB", (2000, 2000))
    ] * count
