"""Place names are fetched from a loopback stand-in for Nominatim and Overpass."""

import itertools
import json
import socket
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlparse

import osmium
import pytest
import shapely
from osm_files import Town

from mapreason import InputError, m2sv, osm
from mapreason._io import http
from mapreason.m2sv import Sampling
from mapreason.osm import places as _download
from mapreason.osm import read_places

TOWN = Town().grid(10, 10)
SCENERY = [
    {"type": "node", "id": 900, "lat": 48.001, "lon": 11.001, "tags": {"natural": "tree"}},
    {"type": "way", "id": 900, "nodes": [2, 3, 15, 2]},
    {
        "type": "relation",
        "id": 900,
        "members": [{"type": "way", "ref": 900, "role": "outer"}],
        "tags": {"type": "multipolygon", "building": "yes", "name": "市役所 <&>"},
    },
]
OUTLINES = {
    "Squareton, Bavaria": shapely.box(*TOWN.degrees(-10, -10), *TOWN.degrees(410, 410)),
    "Longton": shapely.box(*TOWN.degrees(-10, -10), *TOWN.degrees(6000, 410)),
    "Hamlet": shapely.Point(TOWN.degrees(400, 400)),
    "Tokyo": shapely.MultiPolygon([shapely.box(139.6, 35.6, 139.8, 35.8), shapely.box(153.9, 24.2, 154, 24.3)]),
}


class Services(BaseHTTPRequestHandler):
    def do_GET(self):
        name = parse_qs(urlparse(self.path).query)["q"][0]
        matches = []
        if shape := OUTLINES.get(name):
            west, south, east, north = map(str, shape.bounds)
            centre = {"lat": str(shape.centroid.y), "lon": str(shape.centroid.x)}
            geojson = shape.__geo_interface__
            matches.append({"importance": 0.7, "geojson": geojson, "boundingbox": [south, north, west, east]} | centre)
        self.answer("search", matches)

    def do_POST(self):
        self.server.queries.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"][0])
        self.answer("interpreter", {"elements": SCENERY + TOWN.elements()})

    def answer(self, service, body):
        self.server.calls.append(service)
        self.server.times.append(http.time.monotonic())
        self.server.agents.add(self.headers["User-Agent"])
        script = self.server.scripts[service]
        status, body = (script.pop(0) if script else None) or (200, body)
        self.send_response(status)
        if status == 307:
            self.send_header("Location", "/moved/interpreter")
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=lambda: sum(slept))
    monkeypatch.setattr(http, "time", clock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Services) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.calls, server.queries, server.agents, server.retry_after = [], [], set(), ""
        server.scripts, server.times, server.url = {"search": [], "interpreter": []}, [], url
        server.gather = lambda *places, extracts=(), **keys: osm.gather_extracts(
            extracts, places, tmp_path / "cache", Sampling(nominatim_url=url, overpass_url=url, **keys)
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_place_becomes_an_ordinary_extract_and_is_fetched_once(server):
    gathered = server.gather("Squareton, Bavaria")
    assert server.gather("Squareton,  Bavaria ", "squareton, bavaria") == gathered
    assert server.calls == ["search", "interpreter"]
    assert all(agent.startswith("mapreason") for agent in server.agents)
    path = gathered["Squareton, Bavaria"]
    # Of the hundred crossings that were sent, those within the place's border.
    assert len(m2sv.junctions(path)) == 25
    scenery = {each.type_str(): dict(each.tags) for each in osmium.FileProcessor(path) if each.id == 900}
    assert scenery == {"n": SCENERY[0]["tags"], "w": {}, "r": SCENERY[2]["tags"]}


def test_points_vast_areas_and_unknown_names_are_all_named_before_any_download(server):
    with pytest.raises(InputError, match=r"(?s)'Hamlet'.*point.*'Tokyo'.*km².*'Nowhere'.*no such place"):
        server.gather("Squareton, Bavaria", "Hamlet", "Tokyo", "Nowhere")
    assert "interpreter" not in server.calls


def test_a_radius_takes_the_streets_around_a_point(server):
    assert len(m2sv.junctions(server.gather("Hamlet", place_radius_m=170)["Hamlet"])) == 9
    assert len(m2sv.junctions(server.gather("Hamlet", place_radius_m=2000)["Hamlet"])) == 100


def test_a_fallback_radius_stands_in_for_a_point_or_a_vast_area_only(server):
    for _ in range(2):
        with pytest.warns(UserWarning, match="within 170 m") as notes:
            files = server.gather("Squareton, Bavaria", "Hamlet", "Tokyo", fallback_radius_m=170, roads_only=True)
        assert [str(note.message).split("'")[1] for note in notes] == ["Hamlet", "Tokyo"]
    assert [len(m2sv.junctions(files[place])) for place in ("Squareton, Bavaria", "Hamlet")] == [25, 9]
    assert len(server.queries) == 3 and not any("building" in query for query in server.queries)


@pytest.mark.parametrize("service", ["search", "interpreter"])
def test_a_failed_place_stops_the_run_unless_it_may_be_left_out(server, service):
    server.scripts[service] = [(400, "no")]
    with pytest.raises(InputError, match=r"(?s)'Longton'.*HTTP 400.*sampling\.allow_missing_places=true"):
        server.gather("Longton", "Squareton, Bavaria")
    server.calls.clear()
    server.scripts[service] = [(400, "no")]
    with pytest.warns(UserWarning, match="Left out: place 'Longton'.*HTTP 400"):
        assert list(server.gather("Longton", "Squareton, Bavaria", allow_missing_places=True)) == ["Squareton, Bavaria"]
    assert server.calls == [service]
    assert len(server.gather("Longton", "Squareton, Bavaria")) == 2


@pytest.mark.parametrize("service", ["search", "interpreter"])
@pytest.mark.parametrize(
    ("asked", "waits"),
    [
        ("", [30, 60, 120, 30]),
        ("1", [30, 60, 120, 30]),
        ("90", [90, 90, 120, 90]),
        ("9000", [600] * 4),
        (formatdate(100, usegmt=True), [100, 60, 120, 30]),
    ],
)
def test_a_throttled_server_is_left_alone_even_between_places(server, service, asked, waits):
    server.scripts[service], server.retry_after = [(429, "wait")] * 4, asked
    with pytest.raises(InputError, match="HTTP 429"):
        server.gather("Longton", "Squareton, Bavaria")
    times = [when for when, call in zip(server.times, server.calls, strict=True) if call == service]
    assert [later - earlier for earlier, later in itertools.pairwise(times)] == pytest.approx(waits, abs=0.5)


def test_a_query_follows_a_redirect_and_a_tag_named_remark_is_no_fault(server):
    noted = SCENERY[0] | {"tags": {"natural": "tree", "remark": "old"}}
    server.scripts["interpreter"] = [(307, ""), (200, {"elements": [noted, *TOWN.elements()]})]
    assert server.gather("Squareton, Bavaria")["Squareton, Bavaria"].is_file()
    assert server.queries == [server.queries[0]] * 2


def test_a_server_that_cannot_be_reached_is_not_waited_for(server, tmp_path):
    with socket.socket() as unheard, pytest.raises(InputError, match=r"overpass_url.*ConnectionError"):
        unheard.bind(("127.0.0.1", 0))
        settings = Sampling(nominatim_url=server.url, overpass_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        osm.gather_extracts([], ["Longton", "Squareton, Bavaria"], tmp_path, settings)
    assert http.time.monotonic() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("service", "reply", "cause", "attempts"),
    [
        ("search", (429, "slow down"), "nominatim_url.*HTTP 429", 4),
        ("search", (403, "blocked"), "nominatim_url.*HTTP 403", 1),
        ("search", (200, "<html>Sign in</html>"), "nominatim_url", 1),
        ("interpreter", (504, "busy"), "overpass_url.*HTTP 504", 4),
        ("interpreter", (200, {"elements": [], "remark": "runtime error: Query timed out"}), "timed out", 4),
        ("interpreter", (200, "<html>Sign in</html>"), "overpass_url", 1),
        ("interpreter", (200, {"elements": [{"type": "node", "id": 1}]}), "overpass_url", 1),
        ("interpreter", (200, {"elements": []}), "no road there", 1),
    ],
)
def test_a_failure_ends_soon_and_is_not_cached(server, service, reply, cause, attempts):
    server.scripts[service] = [reply] * attempts
    with pytest.raises(InputError, match=f"Squareton.*{cause}"):
        server.gather("Squareton, Bavaria")
    assert server.calls.count(service) == attempts
    assert len(m2sv.junctions(server.gather("Squareton, Bavaria")["Squareton, Bavaria"])) == 25


def test_an_interrupted_download_carries_on_and_its_tiles_merge(server):
    server.scripts["interpreter"] = [(429, "wait"), None, (400, "no")]
    with pytest.raises(InputError):
        server.gather("Longton")
    path = server.gather("Longton")["Longton"]
    first, again, second, resumed = server.queries
    assert first == again != second == resumed
    assert server.calls.count("search") == 1
    assert len(osm.read_roads(path)) == 20


def test_files_of_one_name_are_told_apart(server, tmp_path):
    names = ["a/city.osm", "b/city.osm", "b/St. Ives.osm", "Longton.osm"]
    files = [Town().save(tmp_path / name) for name in names]
    gathered = server.gather("Longton", extracts=[*files, tmp_path / "a/../a/city.osm"])
    assert list(gathered) == ["Longton", "Longton.osm", "St. Ives", "a/city.osm", "b/city.osm"]
    assert gathered == server.gather("Longton", extracts=files[::-1])


def test_a_missing_file_is_refused_before_any_request(server, tmp_path):
    with pytest.raises(InputError, match=r"gone\.osm\.pbf: no such file"):
        server.gather("Longton", extracts=[tmp_path / "gone.osm.pbf"])
    assert server.calls == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cities.txt", "São Paulo, Brazil\nPortland, Maine, USA"),
        (
            "cities.txt",
            '\ufeffCity\r\n# South\r\n---\r\n"São Paulo, Brazil"\r\n\r\n Portland,\xa0Maine, USA # small\r\n',
        ),
        ("cities.csv", 'place\n"São Paulo, Brazil"\n"Portland, Maine, USA"\n"são paulo, brazil"\n'),
        ("cities.CSV", "Our cities\n\nCountry;City;State;People\nBrazil;São Paulo;;12\n;;;\nUSA;Portland;Maine;1\n"),
    ],
)
def test_city_lists_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_places(tmp_path / name) == ["São Paulo, Brazil", "Portland, Maine, USA"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "# none\n", "lists 0 places"),
        ("a.txt", "".join(f"Town {n}\n" for n in range(1001)), "lists 1001 places"),
        ("a.txt", "Oslo\n" + "Bergen, " * 50, "line 2"),
        ("a.csv", "city,country\n,Norway\n", "line 2"),
        ("a.txt", "\x1b[32mOslo", "line 1: holds control"),
        ("a.csv", "lat,lng\n1,2\n", "place"),
    ],
    ids=range(6),
)
def test_an_unusable_city_list_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_places(tmp_path / name)


def test_a_full_disk_is_said_before_osmium_meets_it(server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(_download, "SPARE_BYTES", 10**18)
        server.gather("Squareton, Bavaria")
    assert server.gather("Squareton, Bavaria")["Squareton, Bavaria"].is_file()
