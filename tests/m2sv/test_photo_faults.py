"""Damaged files, a full disk, Ctrl-C, a place that recovers, and the ways by which a request travels."""

import base64
import errno
import gzip
import io
import itertools
import signal
import threading

import fake_servers
import numpy as np
import pytest
from fake_imagery import encoded, photograph, placeholder, texture
from hypothesis import given
from hypothesis import strategies as st
from osm_files import Town
from photo_support import contents, item, studio_fixture, world_fixture  # noqa: F401
from PIL import ExifTags, Image

from mapreason import InputError, m2sv
from mapreason._io import http
from mapreason._io.files import atomic_write
from mapreason._io.http import Service
from mapreason.m2sv.imagery.base import flat_colour, inspect_picture
from mapreason.m2sv.sampling import assign_answers

ROWS = [item(n) for n in range(3)]
DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "another file": lambda data: b"\xe9 not a picture",
    "a hole": lambda data: data[:-90] + bytes(40) + data[-50:],
}


def cached(tmp_path, service):
    return sorted(path for path in tmp_path.glob(f"cache/imagery/{service}/*/*") if not path.suffix)


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_files_are_made_again_and_paid_for_only_if_no_copy_is_left(studio, world, tmp_path, damage):
    built = studio.build(ROWS)
    before = contents(studio.folder)
    for path in [built.image_sv[0], built.image_base[1], built.image_map[1]]:
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"street-\w+.jpg: .*run notebook 02"):
        m2sv.read_dataset(studio.folder)
    assert studio.build(ROWS, max_dollars=0).attrs["drawn"] == 3

    for path in [cached(tmp_path, f"google-{name}")[0] for name in ("street-view", "street-view-metadata")]:
        path.write_bytes(damage(path.read_bytes()))
    assert studio.build(ROWS, max_dollars=0).attrs["drawn"] == 0
    with pytest.raises(InputError, match="need 1 more image requests"):
        studio.build(ROWS, folder="second", max_dollars=0)
    studio.build(ROWS, folder="second")
    assert world.billed.total() == 7 and contents(studio.folder) == contents(tmp_path / "second") == before


def test_files_stored_without_checksums_are_reused_unless_cut_short(studio, world, tmp_path):
    studio.build(ROWS)
    before = contents(studio.folder)
    for path in [*tmp_path.rglob("*.crc"), studio.folder / "checksums.json"]:
        path.unlink()
    assert len(m2sv.read_dataset(studio.folder)) == 3 and studio.build(ROWS).attrs["drawn"] == 0
    (cut := cached(tmp_path, "google-maps-static")[0]).write_bytes(cut.read_bytes()[:-900])
    studio.build(ROWS, folder="second")
    assert world.billed.total() == 7 and contents(studio.folder) == contents(tmp_path / "second") == before


def test_an_image_that_was_edited_is_kept(studio):
    path = studio.build(ROWS).image_sv[0]
    path.write_bytes(blurred := encoded(Image.open(path).resize((9, 9)).resize((96, 96))))
    assert studio.build(ROWS).attrs["drawn"] == 0 and path.read_bytes() == blurred


def test_a_full_disk_stops_the_paying_at_once(studio, world, monkeypatch):
    rows = [item(n) for n in range(12)]

    def filling(path, content):
        if world.billed.total() > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        atomic_write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr("mapreason._io.http.atomic_write", filling)
        studio.build(rows, concurrency=2)
    assert world.billed.total() <= 6
    assert len(studio.build(rows)) == 12 and world.billed.total() <= 26


def test_ctrl_c_waits_for_no_pause_and_pays_nothing_twice(studio, world):
    rows, turns = [item(n) for n in range(12)], itertools.count()

    def interrupt(query):
        if next(turns) == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return 429, b"", {"Retry-After": 100}

    world.script["streetview"], world.delay_s = interrupt, 0.02
    with pytest.raises(KeyboardInterrupt):
        studio.build(rows, concurrency=2)
    # Had the pause been sat out, the refused request would have been sent again.
    asked = [query["pano"] for path, query in world.seen if path == "streetview"]
    assert len(asked) == len(set(asked)) < 12
    assert len(studio.build(rows)) == 12 and world.billed.total() == 24


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Short of")
@pytest.mark.parametrize("split_by", ["strips", "place"])
def test_a_place_that_recovers_leaves_the_others_paid_items_alone(studio, world, tmp_path, split_by):
    towns = {f"Town {n}": Town(48 + n, first_id=n * 1000 + 1).grid(4, 9).save(tmp_path / f"{n}.osm") for n in range(4)}
    others = dict(list(towns.items())[1:])
    settings = m2sv.Sampling(max_per_place=10, items_per_junction="one", split_by=split_by)

    def sample(extracts, seed=0, folder=tmp_path):
        return m2sv.sample(extracts, settings, seed, photographs=studio.imagery(), folder=folder)[0]

    first, fresh = sample(others), sample(towns, folder=None)
    assert sample(towns).equals(fresh), "nothing has been paid for, so nothing is kept"
    m2sv.write_blueprint(sample(others), studio.blueprint)
    m2sv.build_dataset(studio.blueprint, studio.imagery(), studio.folder)
    with pytest.warns(UserWarning, match="earlier junctions keep their answers"):
        recovered, again = sample(towns), sample(towns)
    assert recovered.equals(again) and recovered[10:].reset_index(drop=True).equals(first)
    counts = recovered.groupby("split")["answer"].value_counts().groupby("split")
    assert (counts.max() - counts.min()).max() <= 1
    m2sv.write_blueprint(recovered, studio.blueprint)
    assert m2sv.estimate(studio.blueprint, studio.imagery(), studio.folder).requests == 20

    assert sample(towns, seed=1).equals(sample(towns, seed=1, folder=None))
    Town(49, first_id=1001).grid(5, 9).save(towns["Town 1"])
    assert sample(towns).equals(sample(towns, folder=None))


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=6), st.integers(0, 99))
def test_a_deal_is_even_and_no_even_deal_changes_fewer(earlier, seed):
    def even(answers):
        return np.ptp(np.bincount(answers, minlength=3)) <= 1

    dealt = assign_answers(np.array(earlier), 3, np.random.default_rng(seed))
    best = max(np.equal(each, earlier).sum() for each in itertools.product(range(3), repeat=len(earlier)) if even(each))
    assert even(dealt) and (dealt == earlier).sum() == best


@pytest.mark.parametrize("side", [333, 640])
def test_a_placeholder_is_known_even_under_a_banner(side):
    assert flat_colour(inspect_picture(photograph(side, 0))[1]) is None
    banner = Image.open(io.BytesIO(placeholder(side)))
    banner.paste(texture(side, side // 9))
    assert flat_colour(inspect_picture(encoded(banner))[1]) is not None


@pytest.mark.parametrize("kind", ["exif", "xmp", "comment"])
def test_no_metadata_that_tells_the_heading_reaches_an_item(studio, world, kind):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSImgDirection: 90.0}
    tagged = encoded(texture(96, 96), **{kind: exif if kind == "exif" else b"heading 90"})
    world.script["streetview"] = [(200, tagged)]
    assert kind in Image.open(io.BytesIO(tagged)).info
    with Image.open(studio.build([item()]).image_sv[0]) as stored:
        assert [name for name, _ in stored.applist] == ["APP0"]


def test_a_redirect_is_followed_and_takes_no_token_to_another_host(world, tmp_path):
    service = type("Keyed", (Service,), {"headers": lambda self: {"Authorization": "hush"}})("K", tmp_path, 1000)
    with fake_servers.serving(lambda request: (200, gzip.compress(b"found"), {"Content-Encoding": "gzip"})) as other:
        world.script["a"] = [(302, b"moved", {"Location": "/b"})]
        world.script["b"] = [(307, b"", {"Location": f"{other.url}/caf%C3%A9?q=1"})]
        assert service.fetch(f"{world.url}/a") == b"found"
    assert other.seen[0].path == "/caf%C3%A9?q=1" and "Authorization" not in other.seen[0].headers
    for location in ["file:///nowhere", "http://127.0.0.1:port/"]:
        world.script["a"] = [(302, b"", {"Location": location})]
        with pytest.raises(http.UnavailableError, match="K: not an http or https address"):
            service.fetch(f"{world.url}/a")


def test_the_environments_proxy_and_login_are_used(world, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ana password secret")
    with fake_servers.serving(lambda request: b"relayed") as proxy:
        for name, value in {
            "http_proxy": proxy.url,
            "no_proxy": "",
            "NO_PROXY": "",
            "NETRC": tmp_path / "netrc",
        }.items():
            monkeypatch.setenv(name, str(value))
        assert Service("WMS", tmp_path, 1000).fetch(f"{world.url}/wms?a=1") == b"relayed"
    assert proxy.seen[0].path == f"{world.url}/wms?a=1" and not world.seen
    assert proxy.seen[0].headers["Authorization"] == f"Basic {base64.b64encode(b'ana:secret').decode()}"


def test_a_place_whose_look_ups_all_fail_stops_before_anything_is_bought(studio, world, tmp_path):
    towns = {f"Town {n}": Town(48 + n, first_id=n * 1000 + 1).grid(2, 2).save(tmp_path / f"{n}.osm") for n in range(2)}
    world.script["metadata"] = lambda query: (500, b"") if query["location"].startswith("49") else None
    settings = m2sv.Sampling(train_share=0, validation_share=0, test_share=1)
    with pytest.warns(UserWarning, match="look-ups failed"):
        with pytest.raises(InputError, match=r"(?s)no item for Town 1.*allow_missing_places"):
            m2sv.sample(towns, settings, photographs=studio.imagery())
        settings = settings.model_copy(update={"allow_missing_places": True})
        assert set(m2sv.sample(towns, settings, photographs=studio.imagery())[0].place) == {"Town 0"}
