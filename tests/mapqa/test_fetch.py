"""Getting the release and its maps, from a loopback stand-in for every host."""

import itertools
import json
import struct
import time
import zlib

import numpy as np
import pytest
from fake_archives import CAPTCHA, CAPTURED, archives, json_lines, manifest, pdf, picture, released_row
from picture_files import GREY, tiff_of, turned
from PIL import Image
from requests.adapters import HTTPAdapter

from mapreason import InputError, mapqa
from mapreason._io import http
from mapreason._io.files import fingerprint
from mapreason.mapqa import Maps, fetching

ITEM = "https://www.loc.gov/item/farms/"
VIEWER = "https://www.loc.gov/resource/g1.farms/"
CHART = "https://web.archive.org/web/20241107010203/https://aeronav.faa.gov/visual/Chart.pdf"
DIRECT = "https://maps.example/park.jpg"
SCAN = "https://tile.loc.gov/image-services/iiif/service:gmd:charts-0002/full/full/0/default.jpg"
REAL_PER_MINUTE = dict(fetching.PER_MINUTE)


@pytest.fixture(autouse=True)
def server(monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT_S", 0)
    monkeypatch.setattr(fetching, "PER_MINUTE", dict.fromkeys(REAL_PER_MINUTE, 1e9))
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


@pytest.mark.slow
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
        ("JuneauInset2.jpg", CHART, "an inset"),
        ("juneau_SEC_INSET.jpg", CHART, "an inset"),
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


def test_a_name_that_only_holds_the_letters_of_inset_is_fetched(fetch):
    names = ["Poinsett_County.jpg", "MainSettlement.png", "WINSETT.png", "insets/Juneau.png", "Juneau_with_insets.png"]
    fetched = fetch(*((name, CHART) for name in names), ("Honolulu.png", CHART.replace("aeronav.faa", "hawaii")))
    assert len(fetched.questions) == 6


@pytest.mark.parametrize("block", [(429, b""), (429, CAPTCHA), (403, b"Forbidden"), b"<html>Slow down"])
def test_a_block_by_one_of_the_librarys_hosts_is_waited_out_even_across_restarts(server, fetch, block, monkeypatch):
    maps = [f"{VIEWER}?sp=1", f"{VIEWER}?sp=2", f"{VIEWER}?sp=3", "https://tile.loc.gov/b.jpg", DIRECT]
    server.replies["sp=2"] = block
    fetched = fetch(*maps)
    assert fetched.by_hand.reason.str.match("www.loc.gov: it has blocked this address.*61 minutes").all()
    assert server.asked[2:] == [f"{VIEWER}?fo=json&sp=2", *maps[3:]]

    server.replies.clear()
    assert fetch(*maps).to_retry == fetched.to_retry == ["map1.png", "map2.png"]
    assert fetch(*maps, download=False).to_retry == []
    assert len(server.asked) == 5

    monkeypatch.setattr(fetching, "BLOCK_S", 0)
    assert len(fetch(*maps).questions) == 5
    assert len(server.asked) == 9


@pytest.mark.slow
@pytest.mark.parametrize("site", [VIEWER, DIRECT])
@pytest.mark.parametrize("reply", [(403, CAPTCHA), (503, CAPTCHA), CAPTCHA, (403, b"", {"cf-mitigated": "challenge"})])
def test_a_challenge_is_named_and_holds_up_only_its_own_host_for_this_run(server, fetch, site, reply):
    maps, server.replies[site] = [f"{site}?sp=1", f"{site}?sp=2", SCAN], reply
    fetched = fetch(*maps)
    assert list(fetched.maps.name) == ["map2.png"] and sum(site in url for url in server.asked) == 1
    assert fetched.by_hand.reason.str.contains("challenge.*Cloudflare.*browser.*by hand").tolist() == [True] * 2
    server.replies.clear()
    assert len(fetch(*maps).questions) == 3


@pytest.mark.parametrize(("headers", "attempts"), [({}, http.ATTEMPTS), ({"Retry-After": "1800"}, 1)])
def test_a_throttled_hosts_map_waits_and_the_rest_go_on(server, fetch, headers, attempts):
    server.replies[DIRECT] = (429, b"", headers)
    fetched = fetch(DIRECT, SCAN, ("Honolulu Inset.png", CHART))
    assert (list(fetched.maps.name), fetched.to_retry) == (["map1.png"], ["map0.png"])
    assert "HTTP 429" in fetched.by_hand.reason[0] and "run again" in fetched.by_hand.reason[0]
    assert server.asked.count(DIRECT) == attempts
    server.replies.clear()
    assert len(fetch(DIRECT, SCAN).questions) == 2


@pytest.mark.parametrize(
    ("url", "replies", "last_asked"),
    [
        (SCAN, {}, "400,"),
        (SCAN.replace("full/0", "max/0"), {}, "400,"),
        (SCAN.replace("full/0", "pct:100/0").replace("tile.loc.gov", "iiif.example"), {}, "400,"),
        (SCAN, {"info.json": (404, b""), "!400,400": picture((400, 300), "lime")}, "!400,400"),
        (SCAN, {"/400,/": (400, b"")}, "full"),
        (SCAN.replace("full/0", "700,/0"), {}, "700,"),
    ],
)
def test_the_longest_side_holds_for_the_address_of_a_iiif_image(server, fetch, url, replies, last_asked):
    server.replies = replies
    fetched = fetch(url)
    assert (Image.open(fetched.maps.path[0]).size, colours(fetched)) == ((400, 300), "G")
    assert server.asked[-1].endswith(f"/full/{last_asked}/0/default.jpg")


def test_a_iiif_servers_own_limit_is_kept_and_named(server, fetch):
    server.replies["info.json"] = {"width": 800, "height": 600, "profile": ["level2", {"maxArea": 30_000}]}
    assert fetch(SCAN).maps[["width", "caveat"]].values.tolist() == [[200, "only a reduced copy could be had"]]


def test_earlier_downloads_stay_in_use_and_their_records_are_put_right(server, fetch, tmp_path):
    def kept_earlier(url, page, content):
        key, folder = fingerprint(1, ["file", url, page], 400), tmp_path / "cache/mapqa/maps"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{key}.jpg").write_bytes(content)
        width, height = Image.open(folder / f"{key}.jpg").size
        about = {"format_version": 1, "file": f"{key}.jpg", "width": width, "height": height, "caveat": ""}
        (folder / f"{key}.json").write_text(json.dumps(about | {"bytes": len(content)}))

    kept_earlier(SCAN, 0, picture((800, 600)))
    kept_earlier(DIRECT, 0, turned("MPO", 6))
    kept_earlier("https://maps.example/a.tif", 2, tiff_of((GREY, 0), (GREY[:20], 0)))
    maps = fetch(SCAN, DIRECT, "https://maps.example/a.tif#page=2").maps
    assert maps[["width", "height"]].values.tolist() == [[800, 600], [48, 32], [48, 20]]
    assert maps.path[0].read_bytes() == picture((800, 600)) and server.asked == []


YALE = "https://collections.library.yale.edu/catalog/77"
HARVARD = "https://curiosity.lib.harvard.edu/scanned-maps/catalog/44-99"
PARIS = "https://www.parismuseescollections.paris.fr/es/node/77"
POST = "https://www.reddit.com/r/maps/comments/ab12/a_map/"
LARGE = picture((800, 600), "lime")


def wiki_file(**info):
    return {"query": {"pages": {"-1": {"imageinfo": [{"width": 800, "height": 600} | info]}}}}


def reddit_post(**post):
    return json.dumps([{"data": {"children": [{"data": post}]}}]).encode()


PAGES = {
    f"{YALE}?child_oid=102": {"collections.library.yale.edu/manifests/77": manifest(3, 3)},
    "https://digital.library.yale.edu/catalog/77#page=2": {"digital.library.yale.edu/manifests/77": manifest(3, 3)},
    "https://www.davidrumsey.com/luna/servlet/detail/RUMSEY~8~1~25~55:Title?qvq=x": {
        "iiif/RUMSEY~8~1~25~55/info.json": {"width": 800, "height": 600},
        "iiif/RUMSEY~8~1~25~55/full/400,/": LARGE,
    },
    f"{HARVARD}#page=2": {
        HARVARD: b'<html><script src="recaptcha.js"></script><iframe '
        b'src="https://iiif.lib.harvard.edu/manifests/view/ids:77$1i">',
        "harvard.edu/manifests/ids:77": manifest(2, 2),
    },
    f"{HARVARD}_FHCL:77#page=2": {"nrs.harvard.edu/urn-3:FHCL:77:MANIFEST": manifest(2, 2)},
    "https://iiif.lib.harvard.edu/manifests/view/drs:77$2i": {"harvard.edu/manifests/drs:77": manifest(2, 2)},
    PARIS: {
        PARIS: b'<html><a href="https://apicollections.parismusees.paris.fr/iiif/32/manifest">',
        "/iiif/32/manifest": {
            "sequences": [{"canvases": [{"images": [{"resource": {"@id": "https://p.example/4k"}}]}]}]
        },
        "p.example/4k": LARGE,
    },
    "https://www.nps.gov/media/photo/collection-item.htm?pg=1&cid=aa&id=75fe-88&sid=bb": {
        "npgallery.nps.gov/GetAsset/75fe-88/proxyhires": LARGE
    },
    "https://commons.wikimedia.org/wiki/File:Carte_%C3%A9tat.pdf": {
        "titles=File%3ACarte_%C3%A9tat.pdf": wiki_file(url="https://upload.example/a"),
        "upload.example/a": LARGE,
    },
    "https://en.wikipedia.org/wiki/Ohio#/media/File:Ohio.svg": {
        "titles=File%3AOhio.svg": wiki_file(mime="image/svg+xml", url="x", thumburl="https://thumb.example/a"),
        "thumb.example/a": LARGE,
    },
    POST: {f"{POST}.json": reddit_post(url="https://i.redd.it/a"), "i.redd.it/a": LARGE},
    "https://www.reddit.com/media?url=https%3A%2F%2Fi.redd.it%2Fa": {"i.redd.it/a": LARGE},
    "https://library.example/77/manifest.json#page=2": {"manifest.json": manifest(3, 2)},
}


@pytest.mark.slow
@pytest.mark.parametrize("url", PAGES)
def test_a_page_of_a_known_site_gives_its_map_once(server, fetch, url):
    server.replies = PAGES[url]
    fetched, asked = fetch(url), len(server.asked)
    assert fetched.maps[["width", "height", "caveat"]].values.tolist() == [[400, 300, ""]] and colours(fetched) == "G"
    assert fetch(url).maps.equals(fetched.maps) and len(server.asked) == asked


def test_the_first_of_a_works_sheets_is_named_as_such(server, fetch):
    server.replies["/manifests/"] = manifest(3, 2)
    assert list(fetch(YALE).maps.caveat) == ["the first of 2 sheets, as none is named"]


@pytest.mark.parametrize(
    ("url", "reply", "reason", "saved_as"),
    [
        (YALE, {"items": [{"items": None}]}, "unknown form", "park.jpg"),
        (f"{YALE}?child_oid=9", manifest(3), "no sheet 9", "PARK.png"),
        (PARIS, b"<html>", "links to no IIIF manifest", "park.jpg.webp"),
        (POST, (403, b"<html>Log in"), "HTTP 403", "park.jfif"),
        (POST, reddit_post(is_gallery=True), "not one picture", "park"),
        ("https://commons.wikimedia.org/wiki/File:A.jpg", {"query": {"pages": {"-1": {}}}}, "no such file", "park.tif"),
        ("https://town.example/maps", b"<html>", "a web page", "park.jpg"),
        (f"{VIEWER}?sp=27", (403, CAPTCHA), "challenge", "park.pdf"),
    ],
)
def test_a_page_that_gives_no_map_is_listed_and_the_saved_file_is_used(server, fetch, url, reply, reason, saved_as):
    server.replies[""] = reply
    fetched = fetch(("park.jpg", url))
    assert reason in fetched.by_hand.reason.item() and fetched.by_hand.save_as.item() == "park.jpg"
    (fetched.folder / saved_as).write_bytes(picture(colour="blue", kind="PDF" if "pdf" in saved_as else "PNG"))
    assert colours(fetch(("park.jpg", url))) == "B"


def test_a_page_of_a_users_file_is_chosen_or_named_and_so_is_a_blank(fetch, tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff_of((GREY, 0), (GREY[::2, ::2], 1), (255 - GREY, 0)))
    (tmp_path / "a.pdf").write_bytes(pdf())
    (tmp_path / "white.jpg").write_bytes(picture(colour="white"))
    names = ["../a.tif", "../a.tif#page=1", "../a.tif#page=2, ../a.pdf#page=3", "../white.jpg"]
    maps = fetch(rows=[released_row(n, name, "", multi_map=None) for n, name in enumerate(names)], released=False).maps
    assert list(maps.caveat) == ["the first of 2 pages, as none is named", "", "", "", "it is blank"]
    assert np.array_equal(Image.open(maps.path[2]).convert("L"), 255 - GREY)
    assert Image.open(maps.path[3]).getpixel((5, 5))[2] > 250
    with pytest.raises(InputError, match=r"line 1: .*a\.tif: it has no page 3, only 2"):
        fetch(("../a.tif#page=3", ""), released=False)


def test_the_librarys_rates_hold_across_restarts_and_redirects(server, fetch, monkeypatch):
    class Clock:
        now = time.time()

        def time(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    clock, sent, send = Clock(), [], HTTPAdapter.send
    monkeypatch.setattr(fetching, "time", clock)
    monkeypatch.setattr(fetching, "PER_MINUTE", REAL_PER_MINUTE)
    server.replies["/item/moved/"] = (301, b"", {"Location": "/item/farms/?fo=json"})
    urls = [f"{VIEWER}?sp=1", "https://www.loc.gov/item/moved/", *(f"https://tile.loc.gov/{n}.jpg" for n in "ab")]
    with monkeypatch.context() as patch:
        patch.setattr(HTTPAdapter, "send", lambda *given, **more: sent.append(clock.now) or send(*given, **more))
        for url in urls:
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
