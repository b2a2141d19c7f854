"""Finding the camera. Truths are checked against the pixels of the maps, and against a town's plan in metres."""

import math
import random
from itertools import count

import numpy as np
import pandas as pd
import pytest
from fake_imagery import POLES, addresses, spot, texture
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st
from osm_files import GEOD, Town
from photo_support import world_fixture  # noqa: F401
from PIL import Image

import mapreason
from mapreason import InputError, evaluation, m2sv, params
from mapreason._pipeline.plan import make_plan
from mapreason.m2sv import chosen_models, may_share, read_photographs
from mapreason.m2sv.tasks.locate_answers import border, with_errors, with_grid
from mapreason.m2sv.tasks.locate_items import held_out, square_for, standing
from mapreason.osm.surfaces import SURFACE_COLOURS, Surface
from mapreason.runner import _keys_used

SMALL = m2sv.Rendering(size=64)
SETTINGS = m2sv.Locating(widths_m=[100, 250], cameras=6, metres_per_pixel=0.625)
TOWN = Town(lat=-33.9, lng=151.2).grid(4, 4)
for west in range(15, 300, 100):
    for south in range(15, 300, 100):
        corners = [(west, south), (west + 70, south), (west + 70, south + 70), (west, south + 70), (west, south)]
        TOWN.ways.append(([TOWN.node(corner) for corner in corners], {"building": "yes"}, ""))


@pytest.fixture(scope="module")
def extracts(tmp_path_factory):
    return {"Town": TOWN.save(tmp_path_factory.mktemp("town") / "town.osm")}


@pytest.fixture(scope="module")
def task(extracts, tmp_path_factory):
    return m2sv.Locate(tmp_path_factory.mktemp("run"), extracts, SETTINGS, SMALL)


def in_town(lat, lng):
    azimuth, _, metres = GEOD.inv(TOWN.lng, TOWN.lat, lng, lat)
    return metres * np.array([math.sin(math.radians(azimuth)), math.cos(math.radians(azimuth))])


def ground(item):
    edge = border(item.side)
    return Image.open(item.image_map).crop((edge, edge, edge + item.side, edge + item.side))


def test_each_map_has_the_towns_roads_where_its_truth_says(task):
    assert list(task.items.side) == [160, 400] * 6 and (task.items.groupby("camera").image_sv.nunique() == 1).all()
    assert task.items.cluster.nunique() < len(task.items)
    for item in task.items.itertuples():
        camera, scale = in_town(item.lat, item.lng), item.side / item.width_m
        assert abs((camera + 50) % 100 - 50).min() <= 2.1
        rows, columns = np.nonzero(abs(np.asarray(ground(item)) - 255 * SURFACE_COLOURS[Surface.ROAD]).max(axis=2) < 6)
        road = np.column_stack([columns + 0.5, item.side - rows - 0.5]) / scale - (item.x, item.y) + camera
        assert len(road) > 300 and np.quantile(abs((road + 50) % 100 - 50).min(axis=1), 0.9) < 3.3


def test_grid_lines_lie_at_their_metres(task):
    sheet = np.asarray(with_grid(Image.new("RGB", (400, 400), "white"), 250).convert("L"))
    left, right, bottom, top = task.items.extent[task.items.width_m == 250].iloc[0]
    across, down = (np.flatnonzero(line[42:-42] < 230) + 42.5 for line in (sheet[60], sheet[:, 60]))
    assert left + across * (right - left) / len(sheet) == pytest.approx(range(25, 250, 25), abs=0.4)
    assert top - down * (top - bottom) / len(sheet) == pytest.approx(range(225, 0, -25), abs=0.4)


@given(st.floats(-60, 60), st.floats(-180, 180), st.floats(0, 360), st.integers(60, 2000), st.integers(0, 99))
def test_a_square_shows_its_camera_anywhere_on_earth(lat, lng, heading, width, seed):
    ends = [GEOD.fwd(lng, lat, turn, metres)[:2] for turn, metres in ((45, 3000), (225, 30))]
    camera = standing("", lat, lng, heading)
    square = square_for(camera, width, pd.DataFrame(ends, columns=["lng", "lat"]), random.Random(seed))
    azimuth, _, metres = GEOD.inv(square.lng, square.lat, lng, lat)
    exact = width / 2 + metres * np.array([math.sin(math.radians(azimuth)), math.cos(math.radians(azimuth))])
    assert square.shows(camera) and square.xy(lat, lng) == pytest.approx(exact, abs=0.3)


def test_a_camera_is_anywhere_on_its_map():
    roads, camera = pd.DataFrame({"lat": [-1, 1], "lng": [-1, 1]}), standing("", 0, 0, 90)
    spots = np.array([square_for(camera, 1000, roads, random.Random(seed)).xy(0, 0) for seed in range(200)])
    assert np.histogram2d(*spots.T, bins=3, range=[(0, 1000)] * 2)[0].min() >= 10


def test_cameras_keep_to_the_test_maps():
    points = pd.DataFrame({"lat": 0.0, "lng": np.arange(0, 500, 50) / 111_320})
    blueprint = points.iloc[[0, 8]].assign(split=["train", "test"])
    assert list(held_out(points, blueprint, 160).index) == [7, 8, 9]
    assert len(held_out(points, blueprint[1:], 160)) == len(held_out(points, None, 160)) == 10


def test_a_vote_is_scored_and_more_cameras_keep_its_replies(task, extracts):
    truth, calls = task.items.set_index("id"), count()

    def answer(request):
        """Of three samples, the first is far off, and the others agree on a spot 5 m from the camera."""
        next(calls)
        item, off = truth.loc[request.id], [60, 0, 1][request.sample]
        assert not request.given and f"{item.width_m} m wide" in request.prompt
        return f"Final answer: x={item.x + 3 + off}, y={item.y - 4}, heading={item.heading - 8}"

    class Scripted(evaluation.Model):
        def open(self):
            backend = evaluation.Backend()
            backend.answer = lambda requests: [evaluation.Reply(answer(each)) for each in requests]
            return backend

    fewer = m2sv.Locate(task._run, extracts, SETTINGS.model_copy(update={"cameras": 3, "widths_m": [250]}), SMALL)
    fewer.ask(model := Scripted(solver={"name": "vote", "samples": 3}, limit=4))
    scores = task.ask(model)
    assert next(calls) == 3 * len(scores) == 24 and scores.reused.sum() == 3
    assert scores[["error_m", "error_deg"]].to_numpy() == pytest.approx(np.array([(5, 8)] * 8))
    limits = [(6, math.inf), (4, math.inf), (6, 10), (6, 5)]
    assert [task.within(scores, *each).correct.mean() for each in limits] == [1, 0, 1, 0]


def test_shards_and_a_file_of_answers_give_the_one_score_table(task, tmp_path):
    truth = task.items.set_index("id")

    def answer(request):
        """Right on small maps. On the others the position is right, and the heading 15° off."""
        item = truth.loc[request.id]
        return f"Final answer: x={item.x + 6}, y={item.y}, heading={item.heading + (0 if item.width_m == 100 else 15)}"

    parts = [mapreason.evaluate(answer, task, tmp_path, shard) for shard in ("1/2", "2/2")]
    scores = mapreason.evaluate(answer, task, tmp_path)
    assert list(map(len, parts)) == [6, 6] and scores.reused.all()
    assert list(scores.correct) == [True, False] * 6
    assert scores[["correct", "chance"]].equals(task.within(scores, 10, 10)[["correct", "chance"]])

    listing = pd.read_csv(evaluation.list_items(task, tmp_path))
    assert list(listing) == ["id", "question", "image_map", "image_sv", "version"]
    assert listing.question.str.contains("m wide").all()
    listing.merge(scores[["id", "raw"]]).to_csv(tmp_path / "answers.csv", index=False)
    imported = evaluation.import_answers(tmp_path / "answers.csv", task, tmp_path)
    assert imported.set_index("id").error_deg.to_dict() == scores.set_index("id").error_deg.to_dict()
    assert list(evaluation.leaderboard(evaluation.combine([scores, imported])).accuracy) == [0.5, 0.5]


def test_the_stored_task_is_the_one_that_was_made(extracts, tmp_path):
    assert m2sv.Locate.stored(tmp_path) is None
    made = m2sv.Locate(tmp_path, {"=1+1": extracts["Town"]}, SETTINGS.model_copy(update={"cameras": 2}), SMALL)
    pd.testing.assert_frame_equal(m2sv.Locate.stored(tmp_path).items, made.items, check_dtype=False)
    assert made.items_for_people()[["camera", "width_m"]].values.tolist() == [["=1+1-1", 100], ["=1+1-2", 250]]


def test_the_random_guess_scores_what_chance_says(task):
    (guess,) = task.models()
    items = task.items.merge(pd.DataFrame({"copy": range(60)}), how="cross")
    given = [{"roads": name} for name in items.roads]
    replies = guess.open().answer([evaluation.Request(str(n), "", [], given=each) for n, each in enumerate(given)])
    marked = task.within(with_errors(items.assign(raw=[each.raw for each in replies], status="complete")), 40, 45)
    assert marked.correct.mean() == pytest.approx(marked.chance.mean(), abs=0.03) and 0.05 < marked.chance.mean() < 0.3


@pytest.mark.slow
def test_one_cap_spans_all_widths(task):
    with serving(lambda request: completion("Final answer: x=1, y=2, heading=3")) as server:
        prices = {"input_price": 1000, "output_price": 0, "concurrency": 1}
        model = evaluation.OpenAIModel(model="any", base_url=server.url, limit=2, **prices)
        capped = task.ask(model.model_copy(update={"max_dollars": 2.5}))
        assert 1 <= capped.error_m.count() <= 3 and "max_dollars" in capped.error.iloc[-1]
        task.ask(model)
    assert sorted(each.prompt for each in server.seen) == sorted(task.items.question[:4])


def test_a_profile_without_the_block_asks_and_buys_nothing(extracts, tmp_path):
    writer = {"backend": "openai", "model": "any"}
    models = [{"backend": "random"}, writer, writer | {"name": "turned", "solver": "heading_up"}]

    def asked(**keys):
        run = params.load(profile="mine", out=tmp_path, models=models, **keys)
        return [each.describe()["run"] for each in chosen_models(run.locate, run.models)]

    assert asked() == asked(locate="") == asked(locate={"models": []}) == []
    assert asked(locate={"widths_m": "250, 100 250"}) == ["any"]
    causes = {"no run in": {"models": "other"}, "letter": {"models": "Random"}, "arrows": {"models": "turned"}}
    for cause, block in (causes | {"px wide": {"metres_per_pixel": 0.1}}).items():
        with pytest.raises(InputError, match=cause):
            asked(locate=block)
    with pytest.raises(InputError, match="only for a profile with a `locate` block"):
        m2sv.Locate(tmp_path, extracts, imagery=m2sv.Sources(street="panoramax"))
    assert not list(tmp_path.iterdir())
    # Nor is a trial request sent, or a key demanded, on its account.
    plans = (make_plan("quickstart", "14", changes) for changes in (["locate="], ["locate={}"]))
    assert ["models" in _keys_used(plan, ["14_locate"]) for plan in plans] == [False, True]


def test_a_town_with_nothing_to_see_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mapreason.m2sv.tasks.locate_items.PATIENCE", 5)
    with pytest.raises(InputError, match=r"0 of 6 cameras.*locate\.min_buildings"):
        m2sv.Locate(tmp_path, bare := {"Bare": Town().grid(2, 2).save(tmp_path / "bare.osm")}, SETTINGS, SMALL)
    roads_alone = m2sv.Rendering(**SMALL.model_dump() | {"cues": {"buildings": "off"}})
    assert len(m2sv.Locate(tmp_path, bare, FEW, roads_alone).items) == 3


FEW = m2sv.Locating(widths_m=[100], cameras=3)


def test_panoramas_and_orthophotos_agree_with_the_truth(world, extracts, tmp_path):
    at = addresses(world.url)
    sources = m2sv.Sources(street=at["panoramax"], overhead=at["wms"])
    first = m2sv.Locate(tmp_path / "a", extracts, FEW, SMALL, sources).items.iloc[0]
    world.mark = (first.lat, first.lng)
    items = m2sv.Locate(tmp_path / "b", extracts, FEW, m2sv.Rendering(size=160), sources).items
    assert spot(ground(items.iloc[0]), POLES[0]) == pytest.approx((first.x / 100, 1 - first.y / 100), abs=0.015)
    for item in items.itertuples():
        pole = round(item.heading / 90) * 90
        right = math.tan(math.radians(pole - item.heading)) / math.tan(math.radians(60))
        assert spot(Image.open(item.image_sv), POLES[pole % 360])[0] == pytest.approx(0.5 + right / 2, abs=0.02)
        assert item.source == "photographs" and "Camille" in item.credit and "Survey" in item.credit


def test_paid_imagery_is_capped_first_and_bought_once(world, extracts, tmp_path):
    google = addresses(world.url)["google"]

    def make(dollars):
        sources = m2sv.Sources(
            street=google, overhead=google | {"zoom": 21}, accept_google_terms=True, max_dollars=dollars
        )
        return m2sv.Locate(tmp_path, extracts, FEW, SMALL, sources).items

    with pytest.raises(InputError, match=r"over imagery\.max_dollars"):
        make(0.02)
    assert not world.billed
    assert make(0.03).equals(items := make(0)) and world.billed.total() == 3 + items.cluster.nunique()
    assert {query["zoom"] for name, query in world.seen if name == "staticmap"} == {"19"}


def test_a_list_of_photographs_as_people_save_it(extracts, tmp_path):
    exif = Image.Exif()
    exif[0x8825], exif[0x0112] = {17: 270.0}, 6
    texture(80, 60).save(tmp_path / "a b.jpg", exif=exif)
    lng, lat = TOWN.degrees(100, 130)
    lines = [
        "\ufeffSourceFile;GPSLatitude;Longitude;Direction",
        f"a b.jpg;{-lat} S;{lng};-90°".replace(f"{lng}", f"{lng}".replace(".", ",")),
    ]
    (listed := tmp_path / "list.csv").write_text("\r\n".join(lines))
    task = m2sv.Locate(tmp_path, extracts, FEW.model_copy(update={"photographs": listed}), SMALL)
    (item,) = task.items.itertuples()
    assert (item.lat, item.lng, item.heading, item.source) == (lat, lng, 270, "photographs")
    assert Image.open(item.image_sv).size == (60, 80) and not Image.open(item.image_sv).getexif()
    assert "spans" not in item.question and not may_share(tmp_path)
    m2sv.Locate(tmp_path, extracts, FEW, SMALL)
    assert may_share(tmp_path)

    listed.write_text("image,lat,lng,heading\na b.jpg,10,20,0")
    with pytest.raises(InputError, match="line 2: no road lies within"):
        m2sv.Locate(tmp_path, extracts, task.settings, SMALL)
    rows = {"lat must": "a b.jpg,151,-33,0", "heading must": "a b.jpg,1,2,", "no file": "c.jpg,1,2,3"}
    for cause, row in (rows | {"lng must": "a b.jpg,1,2 N,3", "twice": "a b.jpg,1,2,3\n" * 2}).items():
        listed.write_text(f"image,lat,lng,heading\n{row}")
        with pytest.raises(InputError, match=rf"line \d: .*{cause}"):
            read_photographs(listed)


@pytest.mark.parametrize(("written", "lng"), [("-5e-05", -5e-5), ("5,2E-05", 5.2e-5), ("12E", 12), ("0E07", None)])
def test_a_longitude_by_greenwich_is_read_as_pandas_and_excel_write_it(tmp_path, written, lng):
    (tmp_path / "a.jpg").touch()
    (listed := tmp_path / "list.csv").write_text(f"image;lat;lng;heading\na.jpg;51.5;{written};0")
    if lng is None:
        with pytest.raises(InputError, match="lng must be decimal degrees"):
            read_photographs(listed)
    else:
        assert read_photographs(listed)[0]["lng"] == lng


@pytest.mark.slow
@pytest.mark.parametrize("fov", [120, 70])
def test_the_search_finds_a_view_that_is_the_maps_own_wedge(tmp_path, fov):
    """With the same weights in both networks it needs no training, and so tests the geometry alone."""
    import torch
    from scipy.spatial import KDTree

    from mapreason.m2sv.matcher_network import _networks
    from mapreason.m2sv.shortcuts import COLUMNS, ROWS, view_points, wedge_points
    from mapreason.m2sv.tasks.locate_search import Searching

    torch.manual_seed(0)
    (networks := _networks())["view"].load_state_dict(networks["wedge"].state_dict())
    chance = np.random.default_rng(0)
    land = Image.fromarray(chance.integers(0, 256, (20, 20, 3), np.uint8)).resize((400, 400), Image.Resampling.BICUBIC)
    with_grid(land, 250).save(tmp_path / "map.png")
    np.save(
        tmp_path / "roads.npy", [(at, 90, 90) for at in range(0, 250, 4)] + [(170, at, 0) for at in range(0, 250, 4)]
    )
    search = Searching({name: x.numpy() for name, x in networks.state_dict().items()}, fov, 160, tmp_path)
    pixels = np.stack(np.meshgrid(*[np.linspace(-1, 1, 128)] * 2), axis=-1)
    nearest = KDTree(view_points(fov).reshape(-1, 2)).query(pixels)[1]
    for x, y, heading in [(61, 91, 70), (171, 203, 200), (169, 42, 358)]:
        east, south = (wedge_points([heading], fov).reshape(ROWS * COLUMNS, 2) * 80 + (x, 250 - y)).T * 1.6
        wedge = np.asarray(land)[south.astype(int).clip(0, 399), east.astype(int).clip(0, 399)]
        Image.fromarray(wedge[nearest]).save(tmp_path / "view.png")
        known = {"side": 400, "width_m": 250, "roads": "roads.npy", "fov": fov}
        (reply,) = search.answer(
            [evaluation.Request("", "", [tmp_path / "map.png", tmp_path / "view.png"], given=known)]
        )
        found = m2sv.parse_pose(reply.raw)
        assert math.dist(found[:2], (x, y)) < 3 and abs(math.remainder(found.heading - heading, 360)) < 4
