"""A loopback stand-in for Google, Panoramax, Mapillary and orthophoto services, with their documented faults."""

import base64
import hmac
import io
import json
import math
import random
import re
import threading
import time
import zlib
from collections import Counter
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from PIL import Image, ImageDraw

KEY, TOKEN = "AIzaFakeKey0123456789", "MLY|4242|fakeToken"
SECRET = base64.urlsafe_b64encode(b"a fake signing secret").decode()
ENVIRONMENT = {
    "GOOGLE_MAPS_API_KEY": KEY,
    "GOOGLE_MAPS_SIGNING_SECRET": SECRET,
    "MAPILLARY_ACCESS_TOKEN": TOKEN,
    "no_proxy": "127.0.0.1",
}
# The colour of the pole that stands at each bearing from every camera.
POLES = {0: (255, 0, 0), 90: (0, 255, 0), 180: (0, 0, 255), 270: (255, 255, 0)}
PHOTOGRAPHS = 16
WORLD_M = 2 * math.pi * 6378137


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def texture(width, height, seed=0):
    """Grey blotches, which compress about as a photograph does."""
    grain = np.random.default_rng(seed).integers(60, 190, (height // 4 + 1, width // 4 + 1), np.uint8)
    return Image.fromarray(grain).resize((width, height), Image.Resampling.BICUBIC).convert("RGB")


@cache
def _scenery():
    channels = [np.asarray(texture(700, 700, seed), np.float32)[..., :1] for seed in range(4)]
    grain = np.random.default_rng(0).normal(0, 4, (700, 700, 1))
    return (0.7 * channels[3] + 0.3 * np.concatenate(channels[:3], axis=2) + grain).astype(np.uint8)


@cache
def photograph(side, seed):
    """In colour and with fine grain, so that it is as large as a real one: 110 kB at 640 px."""
    pixels = _scenery() if side <= 640 else np.tile(_scenery(), (2, 2, 1))
    return encoded(Image.fromarray(pixels[seed % 60 :][:side, :side]), quality=85)


def placeholder(side, colour=(228, 227, 223)):
    image = Image.new("RGB", (side, side), colour)
    ImageDraw.Draw(image).text((side / 2, side / 2), "Sorry, we have no imagery here.", "grey", anchor="mm")
    return encoded(image)


def panorama(heading, width=1024):
    """The poles, seen with `heading` at the centre column. They rise from the horizon."""
    image = texture(width, width // 2)
    for bearing, colour in POLES.items():
        x = width * ((0.5 + (bearing - heading) / 360) % 1)
        for left in (x - width, x, x + width):
            ImageDraw.Draw(image).rectangle((left - width / 120, width / 6, left + width / 120, width / 4), colour)
    return image


def spot(image, colour):
    """Where a colour is in an image, as shares of its width and height, or None."""
    rows, columns = np.nonzero(np.abs(np.asarray(image.convert("RGB"), int) - colour).max(axis=2) < 60)
    return ((columns.mean() + 0.5) / image.width, (rows.mean() + 0.5) / image.height) if len(rows) else None


class World:
    """What the services hold. By default a panorama stands 2 m north of wherever one is looked for."""

    def __init__(self, delay_s=0, failing=0, coverage=1):
        self.delay_s, self.failing, self.coverage = delay_s, failing, coverage
        self.offset_m, self.generation, self.dead, self.pictureless = 2, "p", set(), set()
        self.known = {}  # Panoramas whose ids do not spell their position.
        self.mark = None  # Where the orthophotos have a red dot, as (lat, lng).
        self.panorama_width = 1024
        self.script = {}  # For a path's last part, what to answer in place of the truth.
        self.seen, self.billed, self.links = [], Counter(), 0
        self._random, self._lock = random.Random(0), threading.Lock()

    def answer(self, address, headers):
        parts = urlsplit(address)
        query, path = dict(parse_qsl(parts.query)), parts.path.strip("/").split("/")
        with self._lock:
            self.seen.append((path[-1], query))
            fault = self._random.randrange(4) if self._random.random() < self.failing else None
        time.sleep(self.delay_s)
        script = self.script.get(path[-1])
        if script and (scripted := script(query) if callable(script) else script.pop(0)) is not None:
            return scripted
        if fault is not None:
            return [(500, b""), (503, b""), "hang up", (200, b"<html>Bad gateway</html>")][fault]
        if path[0] == "maps":
            unsigned, _, signature = address.partition("&signature=")
            digest = hmac.digest(base64.urlsafe_b64decode(SECRET), unsigned.encode(), "sha1")
            if query.get("key") != KEY or signature != base64.urlsafe_b64encode(digest).decode():
                refusal = f"The provided API key {query.get('key')} is invalid."
                denied = {"status": "REQUEST_DENIED", "error_message": refusal}
                return (200, denied) if path[-1] == "metadata" else (403, refusal.encode())
            return getattr(self, path[-1])(query)
        return getattr(self, path[0])(path[1:], query, headers)

    def _near(self, lat, lng):
        name = f"{self.generation}_{lat + self.offset_m / 111_200:.7f}_{lng:.7f}"
        covered = zlib.crc32(f"{lat:.5f}{lng:.5f}".encode()) % 1000 < 1000 * self.coverage
        return name if covered and name not in self.dead else None

    def _position(self, name):
        if name in self.dead or (name not in self.known and not re.fullmatch(r"._[-.\d]+_[-.\d]+", name)):
            return None
        return self.known.get(name) or tuple(map(float, name.split("_")[1:]))

    def metadata(self, query):
        name = query.get("pano") or self._near(*map(float, query["location"].split(",")))
        if not (name and (at := self._position(name))):
            return 200, {"status": "ZERO_RESULTS"}
        location = {"lat": at[0], "lng": at[1]}
        return 200, {"status": "OK", "pano_id": name, "location": location, "date": "2021-07", "copyright": "© Google"}

    def _bill(self, query, side):
        what = json.dumps({name: value for name, value in query.items() if name not in ("key", "signature")})
        with self._lock:
            self.billed[what] += 1
        return 200, photograph(side, zlib.crc32(what.encode()) % PHOTOGRAPHS)

    def streetview(self, query):
        side = min(640, int(query["size"].partition("x")[0]))
        if not self._position(query["pano"]) or query["pano"] in self.pictureless:
            return (404, b"") if query.get("return_error_code") == "true" else (200, placeholder(side))
        return self._bill(query, side)

    def staticmap(self, query):
        return self._bill(query, min(640, int(query["size"].partition("x")[0])) * int(query["scale"]))

    def _centre(self, query):
        west, south, east, north = map(float, query["bbox"].split(","))
        name = self._near(round((south + north) / 2, 7), round((west + east) / 2, 7))
        return name, name and self._position(name)

    def feature(self, name, lat, lng, **properties):
        about = {"view:azimuth": 200, "license": "etalab-2.0", "datetime": "2018-04-01T16:11:28+00:00"}
        return {
            "id": name,
            "geometry": {"type": "Point", "coordinates": [lng, lat]},
            "providers": [{"name": "Camille"}],
            "assets": {size: {"href": f"{self.url}/pictures/200/{name}/{size}.jpg"} for size in ("sd", "hd")},
            "properties": about | {"pers:interior_orientation": {"field_of_view": 360}} | properties,
        }

    def panoramax(self, path, query, headers):
        if "filter" in query:
            return 400, {"message": "Unsupported filter", "status_code": 400}
        name, at = self._centre(query)
        if not name:
            return 200, {"features": []}
        flat = self.feature("flat", at[0] - 1e-5, at[1], **{"pers:interior_orientation": {"field_of_view": 70}})
        return 200, {"type": "FeatureCollection", "features": [flat, self.feature(name, *at)]}

    def mapillary(self, path, query, headers):
        if headers.get("Authorization") != f"OAuth {TOKEN}":
            message = f"Invalid token {headers.get('Authorization')}"
            return 500, {"error": {"message": message, "type": "MLYApiException", "code": 190}}
        if path != ["images"]:
            self.links += 1
            return 200, {"id": path[0], query["fields"]: f"{self.url}/pictures/75/{path[0]}/thumb?n={self.links}"}
        name, at = self._centre(query)
        if not name:
            return 200, {"data": []}
        entity = {"id": name, "camera_type": "spherical", "captured_at": 1563721072184, "creator": {"username": "ana"}}
        entity |= {"geometry": {"coordinates": [at[1], at[0] + 1e-4]}, "compass_angle": 10}
        entity |= {"computed_geometry": {"coordinates": at[::-1]}, "computed_compass_angle": 75}
        entity |= {"computed_rotation": [math.pi / 2, 0, 0]}
        asked = {field: entity[field] for field in query["fields"].split(",") if field in entity}
        return 200, {"data": [asked], "paging": {"next": f"{self.url}/mapillary/images?access_token={TOKEN}"}}

    def pictures(self, path, query, headers):
        assert "Authorization" not in headers
        return (404, b"") if path[1] in self.pictureless else (200, panorama_file(int(path[0]), self.panorama_width))

    def _ground(self, west, south, east, north, side):
        image = texture(side, side)
        if self.mark:
            lat, lng = self.mark
            x = (lng / 360 * WORLD_M - west) / (east - west) * side
            y = (north - 6378137 * math.log(math.tan(math.radians(45 + lat / 2)))) / (north - south) * side
            radius = 8 / (east - west) * side
            ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), POLES[0])
        return 200, encoded(image)

    def xyz(self, path, query, headers, flipped=False):
        zoom, x, y = map(int, path)
        step = WORLD_M / 2**zoom
        west, south = x * step - WORLD_M / 2, y * step - WORLD_M / 2 if flipped else WORLD_M / 2 - (y + 1) * step
        return self._ground(west, south, west + step, south + step, 256)

    def tms(self, path, query, headers):
        return self.xyz(path, query, headers, flipped=True)

    def wms(self, path, query, headers):
        if query["LAYERS"] != "ortho" or query["CRS"] != "EPSG:3857":
            return 200, b'<ServiceExceptionReport><ServiceException code="LayerNotDefined"/></ServiceExceptionReport>'
        return self._ground(*map(float, query["BBOX"].split(",")), int(query["WIDTH"]))

    def export(self, path, query, headers):
        return self._ground(*map(float, query["bbox"].split(",")), int(query["size"].split(",")[0]))


@cache
def panorama_file(heading, width):
    return encoded(panorama(heading, width))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """A client that is killed drops its connections."""


@contextmanager
def serving(world):
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            if (answer := world.answer(self.path, self.headers)) == "hang up":
                self.close_connection = True
                return
            status, body, headers = (*answer, {})[:3]
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        world.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield world
        finally:
            server.shutdown()


def addresses(url):
    """The settings of each source, aimed at the stand-in at `url`."""
    fast = {"requests_per_second": 2000}
    open_data = {"credit": "Survey", "licence": "CC-BY-4.0", **fast}
    return {
        "drawn": {"source": "drawn"},
        "google": {"source": "google", "url": url, **fast},
        "panoramax": {"source": "panoramax", "url": f"{url}/panoramax", **fast},
        "mapillary": {"source": "mapillary", "url": f"{url}/mapillary", **fast},
        "xyz": {"source": "tiles", "url": url + "/xyz/{z}/{x}/{y}", **open_data},
        "tms": {"source": "tiles", "url": url + "/tms/{z}/{x}/{-y}", **open_data},
        "wms": {"source": "wms", "url": f"{url}/wms?request=GetCapabilities", "layer": "ortho", **open_data},
        "export": {"source": "usa", "url": url + "/export?bbox={bbox}&size={size},{size}", **fast},
    }
