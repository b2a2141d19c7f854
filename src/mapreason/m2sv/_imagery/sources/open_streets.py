"""Open street imagery: 360° pictures from Panoramax and Mapillary."""

import io
import itertools
import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from PIL import Image

from ...._core.errors import InputError
from ...._core.http import BusyError, MissingError, Reply, ThrottledError, UnavailableError
from ...._core.keys import secret
from ...._core.service import Service
from ..._geometry import angle_between
from ..panorama_views import cut_view, panorama_header, width_needed
from ..protocol import Item
from ..rendering_settings import Rendering
from ..source import MAX_TILT_DEG, Camera, Pictures, Searches, StreetSource, as_documented, box_around, json_object
from .open_streets_settings import Mapillary, Panoramax

# Both services keep a copy of this width beside the original.
STANDARD_WIDTH = 2048
# Far more than stand within a few metres of one point. Neither search has a next page.
SEARCH_LIMIT = 1000
# Mapillary searches by the camera's own position, which its reconstruction may have moved this far.
RECONSTRUCTION_SHIFT_M = 10
MAX_BOX_SPLITS = 2
HEADINGS_AGREE_DEG = 10
_MAPILLARY_FIELDS = (
    "id,camera_type,geometry,computed_geometry,compass_angle,computed_compass_angle,computed_rotation,"
    "captured_at,creator"
)


def _bbox(box: Sequence[float]) -> str:
    return ",".join(f"{edge:.7f}" for edge in box)


class _Panoramas(StreetSource):
    images: Service

    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering
        self._original = width_needed(rendering) > STANDARD_WIDTH
        self.kilobytes_each = 4000 if self._original else 500

    def urls(self, item: Item) -> list[str]:
        return [item["camera"].address]

    def identity(self, item: Item) -> object:
        return [self.urls(item), round((item["answer_heading"] - item["camera"].heading) % 360, 3), self._rendering.fov]

    def image(self, item: Item) -> Image.Image:
        panorama = io.BytesIO(self.images.get(item["camera"].address))
        return cut_view(panorama, item["answer_heading"] - item["camera"].heading, self._rendering)


class _PanoramaxSearch(Searches):
    def accept(self, url: str, reply: Reply) -> bytes:
        if reply.status == 404:
            raise InputError("no search at imagery.street.url, which usually ends in /api")
        super().accept(url, reply)
        if not isinstance(features := json_object(reply).get("features"), list):
            raise BusyError("the reply holds no features")
        with as_documented(self.name):
            for feature in features:  # These make up most of a reply.
                feature.pop("links", None)
                feature["properties"].pop("exif", None)
        return json.dumps(features).encode()


class _PanoramaxPictures(Pictures):
    def accept(self, url: str, reply: Reply) -> bytes:
        # Pictures lie on many servers, and one that refuses is no reason to stop.
        if reply.status in (401, 403):
            raise UnavailableError(f"HTTP {reply.status}")
        return super().accept(url, reply)


class PanoramaxViews(_Panoramas):
    def __init__(self, settings: Panoramax, rendering: Rendering, cache: Path) -> None:
        super().__init__(rendering)
        self._url = f"{settings.url.rstrip('/').removesuffix('/search')}/search"
        self._search = _PanoramaxSearch("Panoramax search", cache, settings.requests_per_second)
        self.images = _PanoramaxPictures("Panoramax", cache, settings.requests_per_second)

    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        # A box, because `place_position` skips the nearest pictures; and no filter, which instances refuse.
        query = urlencode({"bbox": _bbox(box_around(lat, lng, within_m)), "limit": SEARCH_LIMIT})
        features = json.loads(self._search.get(f"{self._url}?{query}", list(gone)))
        with as_documented(self._search.name):
            return [camera for feature in features if (camera := self._camera(feature))]

    def _camera(self, feature: dict[str, Any]) -> Camera | None:
        about, assets = feature["properties"], feature.get("assets") or {}
        asset = assets.get("hd" if self._original else "sd") or assets.get("hd")
        yaw, pitch, roll = (math.remainder(about.get(f"pers:{angle}") or 0, 360) for angle in ("yaw", "pitch", "roll"))
        whole = _is_whole(about.get("pers:interior_orientation") or {})
        # With both a pitch and a roll, Panoramax's viewer also applies the yaw, and the heading is in doubt.
        level = math.hypot(pitch, roll) <= MAX_TILT_DEG and not (pitch and roll and yaw)
        if not (asset and whole and level and about.get("license")) or about.get("view:azimuth") is None:
            return None
        # The yaw is the picture's own heading tag. Unless it is unset or repeats the azimuth, one of them is wrong.
        if min(angle_between(yaw, 0), angle_between(yaw, about["view:azimuth"])) > HEADINGS_AGREE_DEG:
            return None
        lng, lat = feature["geometry"]["coordinates"][:2]
        makers = ", ".join(each["name"] for each in feature.get("providers") or []) or about.get("geovisio:producer")
        credit, date = f"{makers or 'unnamed contributor'}, Panoramax", (about.get("datetime") or "")[:7]
        return Camera(feature["id"], lat, lng, credit, about["license"], date, about["view:azimuth"], asset["href"])


def _is_whole(lens: dict[str, Any]) -> bool:
    """Whether a picture goes all the way round, with its horizon near the middle.

    `visible_area` has the pixels that are cut from the left, top, right and bottom of the sensor's full size.
    """
    left, top, right, bottom = lens.get("visible_area") or (0, 0, 0, 0)
    _, height = lens.get("sensor_array_dimensions") or (0, math.inf)
    is_centred = abs(top - bottom) / 2 <= height * MAX_TILT_DEG / 180
    return lens.get("field_of_view") == 360 and not (left or right) and is_centred


class _Graph(Searches):
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"OAuth {secret(self.key_variables[0])}"}

    def accept(self, url: str, reply: Reply) -> bytes:
        # Lasting faults come as HTTP 500 and throttling as 403, so the body decides.
        answer = json_object(reply)
        error = answer["error"] if isinstance(answer.get("error"), dict) else {}
        code, message = error.get("code"), str(error.get("message", ""))
        if code == 190:
            raise InputError(f"the token in {self.key_variables[0]} is refused. {message}")
        if code == 4:
            raise ThrottledError(message)
        if "reduce the amount of data" in message.lower():
            return b'{"too_much": true}'
        if code == 100:
            raise MissingError(message)
        super().accept(url, reply)
        if error or not answer:
            raise BusyError(message or "the reply is not JSON")
        answer.pop("paging", None)  # Its links may hold the token.
        return json.dumps(answer).encode()


class _Thumbnails(Pictures):
    """Links to pictures expire. So a picture is cached under its entity's address, and each attempt gets a new link."""

    def __init__(self, graph: _Graph, cache: Path) -> None:
        super().__init__("Mapillary", cache, graph.per_second, graph.key_variables)
        self._graph = graph

    def address(self, url: str) -> str:
        if link := json.loads(self._graph.fetch(url)).get(url.rpartition("=")[2]):
            return link
        raise MissingError("the picture has no link")

    def accept(self, url: str, reply: Reply) -> bytes:
        if reply.status in (401, 403, 404, 410):
            raise BusyError(f"the link has expired (HTTP {reply.status})")
        return super().accept(url, reply)


class MapillaryViews(_Panoramas):
    def __init__(self, settings: Mapillary, rendering: Rendering, cache: Path) -> None:
        super().__init__(rendering)
        self._url = settings.url.rstrip("/")
        self._graph = _Graph("Mapillary search", cache, settings.requests_per_second, [settings.key_env])
        self.images = _Thumbnails(self._graph, cache)

    def image(self, item: Item) -> Image.Image:
        view = super().image(item)
        # Mapillary does not say which part of the sphere a cropped picture shows.
        width, height = panorama_header(io.BytesIO(self.images.get(item["camera"].address))).size
        if width > 2.02 * height:
            raise UnavailableError(f"a picture of {width} x {height} is a cropped panorama")
        return view

    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        with as_documented(self._graph.name):
            entities = self._search(box_around(lat, lng, within_m + RECONSTRUCTION_SHIFT_M), list(gone))
            return [camera for entity in entities if (camera := self._camera(entity))]

    def _search(self, box: Sequence[float], gone: list[str], splits: int = 0) -> list[dict[str, Any]]:
        query = urlencode({"bbox": _bbox(box), "is_pano": "true", "limit": SEARCH_LIMIT, "fields": _MAPILLARY_FIELDS})
        answer = json.loads(self._graph.get(f"{self._url}/images?{query}", gone))
        if not answer.get("too_much") and (len(answer["data"]) < SEARCH_LIMIT or splits == MAX_BOX_SPLITS):
            return answer["data"]
        if splits == MAX_BOX_SPLITS:
            raise UnavailableError(f"{self._graph.name}: too many pictures, even in a box of a few metres")
        halves = (itertools.pairwise((low, (low + high) / 2, high)) for low, high in (box[::2], box[1::2]))
        quarters = [(west, south, east, north) for (west, east), (south, north) in itertools.product(*halves)]
        return [entity for quarter in quarters for entity in self._search(quarter, gone, splits + 1)]

    def _camera(self, entity: dict[str, Any]) -> Camera | None:
        from scipy.spatial.transform import Rotation

        point = entity.get("computed_geometry") or entity.get("geometry")
        heading = entity.get("computed_compass_angle")
        if heading is None:
            heading = entity.get("compass_angle") or None  # A camera with no compass writes 0.
        if entity.get("camera_type") not in ("spherical", "equirectangular") or not point or heading is None:
            return None
        # The rotation takes east, north and up to the camera's right, down and forward.
        rotation = entity.get("computed_rotation")
        if rotation and -Rotation.from_rotvec(rotation).as_matrix()[1, 2] < math.cos(math.radians(MAX_TILT_DEG)):
            return None
        lng, lat = point["coordinates"][:2]
        credit = f"{(entity.get('creator') or {}).get('username', 'unnamed contributor')}, Mapillary"
        taken = entity.get("captured_at")
        date = f"{datetime.fromtimestamp(taken / 1000, UTC):%Y-%m}" if taken else ""
        address = f"{self._url}/{entity['id']}?fields=thumb_{'original' if self._original else STANDARD_WIDTH}_url"
        return Camera(str(entity["id"]), lat, lng, credit, "CC-BY-SA-4.0", date, heading, address)
