"""Getting the release and its maps, from a loopback stand-in for every host."""

import itertools
import struct
import time
import zlib

import pytest
from fake_archives import CAPTCHA, CAPTURED, archives, json_lines, pdf, picture, released_row
from PIL import Image

from mapreason import InputError, _http, mapqa
from mapreason.mapqa import _fetch_hosts
from mapreason.mapqa._fetch_settings import Maps

ITEM = "https://www.loc.gov/item/farms/"
VIEWER = "https://www.loc.gov/resource/g1.farms/"
CHART = "https://web.archive.org/web/20241107010203/https://aeronav.faa.gov/visual/Chart.pdf"
DIRECT = "https://maps.example/park.jpg"
REAL_PER_MINUTE = dict(_fetch_hosts.PER_MINUTE)


@pytest.fixture(autouse=True)
def server(monkeypatch):
    monkeypatch.setattr(_http, "FIRST_WAIT_S", 0)
    monkeypatch.setattr(_fetch_hosts, "PER_MINUTE", dict.fromkeys(REAL_PER_MINUTE, 1e9))
    with archives() as server:
        yield server


@pytest.fixture
def fetch(tmp_path):
    """Fetch maps, given as addresses or as (name, address), for one released question each."""

    def fetch(*maps, rows=(), released=True, announce=lambda text: None, **settings):
        named = [each if isinstance(each, tuple) else (f"map{n}.png", each) for n, each in enumerate(maps)]
        path = tmp_path / "release" / "questions.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json_lines([*(released_row(n, *each) for n, each in enumerate(named)), *rows]))
        given, settings = mapqa.read_questions(path), Maps(**{"longest_side": 400} | settings)
        return mapqa.fetch_maps(given, path, settings, tmp_path / "cache", released=released, announce=announce)

    return fetch


def colours(fetched):
    pixels = [Image.open(path).convert("RGB").getpixel((5, 5)) for path in fetched.maps.path]
    return "".join("RGB"[pixel.index(max(pixel))] for pixel in pixels)


def test_each_kind_of_address_gives_the_right_whole_picture_once(server, fetch):
    server.replies["info.json"] = {"type": "ImageService3", "width": 300, "height": 200}
    maps = [
        f"{ITEM}?sp=3",
        "http://loc.gov/resource/g1.farms?sp=2&st=image&r=-0.2,0.1,1.4,0.6,0",
        f"{CHART}#page=2",
        f"{CHART.replace('203/', '203if_/')}#page=3",
        DIRECT,
        "https://iiif.example/sheet-0002/info.json",
    ]
    said = []
    fetched = fetch(*maps, announce=lambda text: said.append((text, len(server.asked))))
    assert colours(fetched) == "BGGBRG"
    assert fetched.maps[["width", "height"]].values.tolist()[:5] == [[400, 300]] * 2 + [[400, 200]] * 2 + [[40, 30]]
    assert server.asked[-1].endswith("/full/max/0/default.jpg")
    assert fetched.left_out.empty and fetched.by_hand.empty and set(fetched.maps.caveat) == {""}
    assert len(server.asked) == 8
    assert "6 map(s) takes about 8 request(s)" in said[0][0] and said[0][1] == 0

    again = fetch(*maps, announce=said.append)
    assert (len(server.asked), len(said)) == (8, 1)
    assert list(again.questions.images) == list(fetched.questions.images)


def test_questions_about_regions_of_one_sheet_share_it(server, fetch):
    fetched = fetch(("farms.jpg", f"{VIEWER}?r=0.1,0.1,0.2,0.2,0"), ("farms.jpg", f"{VIEWER}?r=0.5,0.5,2,2,0"))
    assert (list(fetched.maps.questions), len(server.asked)) == ([2], 2)


def test_a_real_item_is_fetched_at_the_size_of_its_scan_and_not_of_its_listed_jpegs(server, fetch, outside_data):
    server.replies["/item/"] = (outside_data / "api-replies/loc-item.json").read_bytes()
    server.replies["/iiif/"] = picture()
    fetched = fetch("https://www.loc.gov/item/sanborn03267_001/?sp=2", longest_side=6000)
    assert server.asked[1].endswith("g032671885:03267_1885-0002/full/5058,/0/default.jpg")
    assert list(fetched.maps.caveat) == [""]

    server.replies = {"/item/": server.replies["/item/"], "pct:25": picture(), "tile.loc.gov": (404, b"")}
    fetched = fetch("https://www.loc.gov/item/sanborn03267_001/", longest_side=6000)
    assert [url.rpartition("0001")[2] for url in server.asked[-3:]] == [".jp2", ".tif", "/full/pct:25/0/default.jpg"]
    assert fetched.maps.caveat[0] == "the first of 2 sheets, as none is named; only a reduced copy could be had"


def test_a_tiff_of_unstated_size_is_preferred_to_a_small_jpeg(server, fetch):
    small = {"mimetype": "image/jpeg", "url": "//tile.loc.gov/small.jpg#h=90&w=100", "width": 100, "height": 90}
    server.replies["/resource/"] = {
        "page": [small, {"mimetype": "image/tiff", "url": "//tile.loc.gov/a.tif", "width": 0}]
    }
    server.replies["a.tif"] = picture((500, 450), kind="TIFF")
    assert list(fetch(VIEWER).maps.width) == [500]


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    png = picture(kind="PNG")
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


BAD_REPLIES = {
    "first megabyte": (CHART, (200, pdf().ljust(1_048_576), CAPTURED)),
    "cut short": (CHART, (200, pdf()[:-200], CAPTURED)),
    "not a PDF": (CHART, (200, b"<html>", CAPTURED)),
    "not an archived file": (CHART, pdf()),
    "is what was archived": (CHART, (503, b"", CAPTURED)),
    "live file may be another edition": (CHART, (302, b"", {"Location": "https://aeronav.faa.gov/visual/Chart.pdf"})),
    "web page": (DIRECT, b"<html>Plan your visit"),
    "not a readable image": (DIRECT, picture((400, 400))[:-900]),
    "20,000 x 20,000 pixels is over the limit": (DIRECT, huge_png()),
    "over the limit of 500 MB": (DIRECT, (200, bytes(2 << 20), {"Content-Length": 600_000_000})),
    "HTTP 403": (DIRECT, (403, b"")),
    "HTTP 404": (ITEM, (404, b"")),
    "HTTP 500": (DIRECT, (500, b"")),
    "not an http or https address": (DIRECT, (302, b"", {"Location": "file:///made-up/map.jpg"})),
    "too many redirects": (DIRECT, (302, b"", {"Location": DIRECT})),
    "not whole JSON": (ITEM, b'{"resources": [{"fi'),
    "lists no files": (ITEM, {"status": "busy"}),
}


@pytest.mark.parametrize("reason", BAD_REPLIES)
def test_a_bad_reply_is_listed_by_name_and_never_kept(server, fetch, reason):
    url, server.replies[""] = BAD_REPLIES[reason]
    fetched = fetch(url)
    assert fetched.by_hand[["name", "address"]].values.tolist() == [["map0.png", url]]
    assert reason in fetched.by_hand.reason[0]
    assert fetched.questions.empty and list(fetched.left_out.reason) == ["no map: map0.png"]
    assert not any(asked.startswith("https://aeronav") for asked in server.asked)
    server.replies.clear()
    assert len(fetch(url).questions) == 1


@pytest.mark.parametrize(
    ("name", "url", "reason"),
    [
        ("a.png", "file:///made-up/map.jpg", "only http and https"),
        ("a.png", "ftp://maps.example/a.jpg", "only http and https"),
        ("a.png", "http://[maps/a.jpg", "cannot be read"),
        ("a.png", "", "no address"),
        ("a.png", "https://aeronav.faa.gov/visual/Chart.pdf", "the FAA replaces its charts"),
        ("a.png", "https://www.loc.gov/collections/sanborn-maps/", "not one item"),
        ("a.png", f"{ITEM}?sp=0", "no page number"),
        ("Honolulu Inset.png", CHART, "an inset"),
        ("Mariana_Islands.png", CHART.replace("Chart", "Hawaiian_Islands"), "an inset"),
    ],
)
def test_what_cannot_be_fetched_costs_no_request(server, fetch, name, url, reason):
    assert reason in fetch((name, url)).by_hand.reason.item()
    assert server.asked == []


def test_a_wrong_page_or_two_addresses_for_one_name_give_no_map(fetch):
    fetched = fetch(f"{CHART}#page=4", f"{ITEM}?sp=4", ("a.png", f"{ITEM}?sp=1"), ("a.png", f"{ITEM}?sp=2"))
    assert list(fetched.by_hand.reason) == [
        "the PDF has no page 4, only 3",
        "the Library lists no sheet 4 of this item",
        "its questions give 2 different addresses for it",
    ]


def test_a_capture_of_another_day_is_used_with_a_warning(server, fetch):
    server.replies["/2023"] = (302, b"", {"Location": CHART.replace("203/", "203id_/")})
    fetched = fetch(CHART.replace("/2024", "/2023") + "#page=1")
    assert list(fetched.maps.caveat) == ["the nearest capture is of 2024-11-07, and may be another edition"]


@pytest.mark.parametrize("block", [(429, b""), (403, CAPTCHA), (503, CAPTCHA), CAPTCHA])
def test_a_block_by_the_library_is_waited_out_even_across_restarts(server, fetch, block, monkeypatch):
    maps = [f"{VIEWER}?sp=1", f"{VIEWER}?sp=2", f"{VIEWER}?sp=3", "https://tile.loc.gov/b.jpg", DIRECT]
    server.replies["sp=2"] = block
    with pytest.raises(InputError, match=r"'map1.png'.*blocked this address.*61 minutes\. 2 of 5 maps are kept"):
        fetch(*maps)
    assert server.asked[2:] == [f"{VIEWER}?fo=json&sp=2", DIRECT]

    server.replies.clear()
    with pytest.raises(InputError, match="blocked this address; run again in 61 minutes"):
        fetch(*maps)
    assert len(fetch(*maps, download=False).questions) == 2
    assert len(server.asked) == 4

    monkeypatch.setattr(_fetch_hosts, "BLOCK_S", 0)
    assert len(fetch(*maps).questions) == 5
    assert len(server.asked) == 9


def test_the_librarys_rates_hold_across_restarts_and_redirects(server, fetch, monkeypatch):
    class Clock:
        now = time.time()

        def time(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    clock, sent, request = Clock(), [], _fetch_hosts.Host._request
    monkeypatch.setattr(_fetch_hosts, "time", clock)
    monkeypatch.setattr(_fetch_hosts, "PER_MINUTE", REAL_PER_MINUTE)
    monkeypatch.setattr(_fetch_hosts.Host, "_request", lambda *given: sent.append(clock.now) or request(*given))
    server.replies["/item/moved/"] = (301, b"", {"Location": "/item/farms/?fo=json"})
    for url in (f"{VIEWER}?sp=1", "https://www.loc.gov/item/moved/", *(f"https://tile.loc.gov/{n}.jpg" for n in "ab")):
        fetch(url)
    for host, count, limit in (("www.loc.gov", 3, 20), ("tile.loc.gov", 4, 150)):
        times = [when for when, url in zip(sent, server.asked, strict=True) if host in url]
        assert len(times) == count
        assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 60 / limit


def test_a_damaged_file_in_the_cache_is_fetched_again(fetch):
    path = fetch(DIRECT).maps.path[0]
    path.write_bytes(b"")
    assert colours(fetch(DIRECT)) == "R"


def test_maps_fetched_by_hand_complete_the_set_and_win_over_the_cache(server, fetch):
    pair = released_row(9, "Honolulu Inset.png, legend.png", f"{CHART}, {DIRECT}", multi_map=True)
    fetched = fetch(("legend.png", DIRECT), rows=[pair])
    assert (list(fetched.left_out.line), list(fetched.by_hand.save_as)) == ([2], ["Honolulu Inset.png"])

    (fetched.folder / "honolulu inset.JPG").write_bytes(picture(colour="blue"))
    (fetched.folder / "legend.pdf").write_bytes(pdf())
    fetched = fetch(("legend.png", DIRECT), rows=[pair])
    assert fetched.maps[["width", "height"]].values.tolist() == [[400, 200], [40, 30]]
    assert (colours(fetched), len(fetched.questions), len(server.asked)) == ("RB", 2, 1)


def test_released_names_stay_inside_their_folders(fetch, tmp_path):
    (tmp_path / "private.jpg").write_bytes(picture(colour="blue"))
    names = ["../private.jpg", "..\\private.jpg", str(tmp_path / "private.jpg"), "../../out.jpg", "..", "x" * 999]
    fetched = fetch(*((name, DIRECT) for name in names))
    assert colours(fetched) == "R" * 6
    assert {path.parent for path in fetched.maps.path} == {tmp_path / "cache/mapqa/maps"}
    by_hand = fetch(*((name, "") for name in names)).by_hand
    assert by_hand.save_as.nunique() == 6 and not by_hand.save_as.str.contains(r"[/\\]|^\.").any()
    assert colours(fetch(("../private.jpg", ""), released=False)) == "B"


def test_a_users_missing_or_broken_images_are_named_by_line_before_any_request(server, fetch, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(picture((400, 400))[:-900])
    with pytest.raises(InputError, match=r"line 2: there is no image .*typo.png\n.*line 3: .*broken.jpg: not a read"):
        fetch(DIRECT, ("typo.png", ""), ("../broken.jpg", ""), released=False)
    assert server.asked == []


def test_a_limit_fetches_only_the_maps_that_it_needs(server, fetch):
    fetched = fetch(*[(f"{name}.jpg", f"https://maps.example/{name}.jpg") for name in "aabbcc"], limit=2)
    assert (fetched.questions["map"].nunique(), len(server.asked)) == (2, 2)
    assert list(fetched.left_out.reason) == ["past maps.limit"] * 4


def test_the_release_is_downloaded_once_and_only_if_it_is_whole(server, tmp_path):
    rows = json_lines(released_row(number, "a.png", DIRECT) for number in range(3)).encode()
    for reply, cause in [(rows[:-30], "line 3"), (b"<html>Sign in", "line 1"), ((404, b""), "HTTP 404")]:
        server.replies[""] = reply
        with pytest.raises(InputError, match=f"eval_500.jsonl gave no question file .*{cause}"):
            mapqa.release_file("", "eval_500.jsonl", tmp_path)
    server.replies[""] = rows
    (path,) = {mapqa.release_file("", "eval_500.jsonl", tmp_path) for _ in range(2)}
    assert path.read_bytes() == rows
    assert server.asked[3:] == [
        "https://raw.githubusercontent.com/Ar-Kareem/mapqa-leaderboard/649fec32864e9bc59fbcf95b189fb900794ab6ea/eval_500.jsonl"
    ]
    assert mapqa.release_file(path.parent, "eval_500.jsonl", tmp_path) == path
    with pytest.raises(InputError, match=r"no open_release\.jsonl in this folder"):
        mapqa.release_file(path.parent, "open_release.jsonl", tmp_path)
