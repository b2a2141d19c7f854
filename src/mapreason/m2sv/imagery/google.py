"""Google Street View Static and Maps Static."""

import base64
import hashlib
import hmac
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
from PIL import ExifTags, Image
from pydantic import Field, PositiveFloat

from ..._io.errors import InputError
from ..._io.http import BusyError, MissingError, Response, Service, ThrottledError, UnavailableError
from ..._io.settings import secret
from .base import (
    ORIGINAL_JPEG,
    Camera,
    Consent,
    Item,
    OverheadSource,
    Pictures,
    Rendering,
    Searches,
    SourceSettings,
    StreetSource,
    Url,
    Variable,
    as_documented,
    flat_colour,
    inspect_picture,
    json_object,
)

# The settings of Google's two sources, and what its terms and limits rule out.

GOOGLE_TERMS = (
    "Google's terms are reported to forbid storing its imagery, and using it to test or train models. Read them "
    "(cloud.google.com/maps-platform/terms, section 3.2.3), and set imagery.accept_google_terms to true only if your "
    "use is permitted. The profile `open` needs neither Google nor a key."
)
MAX_SIDE = 640
MAX_FOV = 120
ZOOM_0_METRES_PER_PIXEL = 156_543.034


class _Google(SourceSettings):
    source: Literal["google"] = "google"
    url: Url = "https://maps.googleapis.com"
    """The address of Google's API."""
    key_env: Variable = "GOOGLE_MAPS_API_KEY"
    """The environment variable that holds your key."""
    secret_env: Variable = "GOOGLE_MAPS_SIGNING_SECRET"
    """The environment variable that holds your secret for signing addresses, if you have one."""
    requests_per_second: PositiveFloat = 400
    """The rate limit, which shards divide."""

    def check(self, sources: Consent, rendering: Rendering) -> None:
        if not sources.accept_google_terms:
            raise InputError(GOOGLE_TERMS)
        try:
            base64.b64decode(secret(self.secret_env), b"-_", validate=True)
        except ValueError:
            raise InputError(f"{self.secret_env} is not a URL signing secret; copy it again, whole") from None
        super().check(sources, rendering)


class GoogleStreet(_Google):
    """Google Street View's outdoor panoramas, of at most 640 pixels and 120°. They are never exported."""

    dollars_per_1000: float = Field(7, ge=0)
    """The price of a thousand images."""
    contributed: bool = True
    """Whether panoramas that users uploaded may be taken."""

    def check(self, sources: Consent, rendering: Rendering) -> None:
        super().check(sources, rendering)
        if rendering.size > MAX_SIDE or rendering.fov > MAX_FOV:
            raise InputError("Google Street View gives at most 640 px and 120°; lower rendering.size or rendering.fov")

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        return StreetViews(self, rendering, cache)


class GoogleOverhead(_Google):
    """Google's satellite maps. They are never exported, and are reported to be refused to projects billed in the
    EEA."""

    dollars_per_1000: float = Field(2, ge=0)
    """The price of a thousand images."""
    zoom: int | None = Field(None, ge=15, le=21)
    """A fixed zoom, in place of a fixed width on the ground. 19 gives the authors' maps, which are 191 m ×
    cos(latitude) wide."""

    def check(self, sources: Consent, rendering: Rendering) -> None:
        super().check(sources, rendering)
        widest = math.floor(MAX_SIDE * ZOOM_0_METRES_PER_PIXEL / 2**self.zoom) if self.zoom else 0
        if widest > rendering.map_width_m:
            raise InputError(
                f"at zoom {self.zoom} a map is up to {widest} m wide; set rendering.map_width_m to that, "
                "so that the maps of two splits cannot overlap"
            )

    def open(self, rendering: Rendering, cache: Path) -> "OverheadSource":
        return StaticMaps(self, rendering, cache)


UNSIGNED_PER_DAY = 25_000
NO_IMAGERY_GREY = (228, 227, 223)


def sign(url: str, signing_secret: str) -> str:
    """`url` with Google's signature of its path and query as the last parameter."""
    parts = urlsplit(url)
    digest = hmac.digest(base64.urlsafe_b64decode(signing_secret), f"{parts.path}?{parts.query}".encode(), hashlib.sha1)
    return f"{url}&signature={base64.urlsafe_b64encode(digest).decode()}"


class _Signed(Service):
    def __init__(self, name: str, cache: Path, settings: GoogleStreet | GoogleOverhead) -> None:
        super().__init__(name, cache, settings.requests_per_second, (settings.key_env, settings.secret_env))

    def address(self, url: str) -> str:
        key, signing_secret = map(secret, self.key_variables)
        keyed = f"{url}&{urlencode({'key': key})}"
        return sign(keyed, signing_secret) if signing_secret else keyed


class _Metadata(_Signed, Searches):
    def accept(self, url: str, reply: Response) -> bytes:
        super().accept(url, reply)
        answer = json_object(reply)
        status = answer.get("status", "a reply with no status")
        if status in ("OK", "ZERO_RESULTS", "NOT_FOUND"):
            return json.dumps({key: answer.get(key) for key in ("pano_id", "location", "date", "copyright")}).encode()
        if status == "REQUEST_DENIED":
            raise InputError(
                f"the key in {self.key_variables[0]} is refused, or the Street View Static API is not enabled for it. "
                f"{answer.get('error_message', '')}"
            )
        raise {"OVER_QUERY_LIMIT": ThrottledError, "INVALID_REQUEST": UnavailableError}.get(status, BusyError)(status)


class _Images(_Signed, Pictures):
    def accept(self, url: str, reply: Response) -> bytes:
        if reply.status == 403 and "maptype=satellite" in url:
            raise InputError(
                "HTTP 403. The key is refused, the Maps Static API is not enabled, or the project is billed in the "
                "EEA, where Google is reported to withhold satellite maps; there, choose another imagery.overhead."
            )
        body = Service.accept(self, url, reply)
        if warning := reply.headers.get("X-Staticmap-API-Warning"):
            raise UnavailableError(f"the map carries an error bar: {warning}")
        query = parse_qs(urlsplit(url).query)
        side = int(query["size"][0].partition("x")[0]) * int(query.get("scale", ["1"])[0])
        size, small = inspect_picture(body)
        colour = flat_colour(small)
        if colour is not None and np.abs(colour - NO_IMAGERY_GREY).max() <= 4:
            raise MissingError("a grey placeholder, for no imagery")
        if size != (side, side):
            raise InputError("it sends an error picture. Check the key's billing and quota, then run again.")
        if colour is not None:
            raise UnavailableError("a blank or error picture")
        return body


def _may_tell_heading(image: Image.Image) -> bool:
    """Whether it has metadata in which a direction could stand. Such a picture is encoded anew, which drops that."""
    exif, tags = image.getexif(), ExifTags.Base
    present = {*exif, *exif.get_ifd(ExifTags.IFD.Exif), *image.info}
    return bool(present & {tags.GPSInfo, tags.ImageDescription, tags.UserComment, "xmp", "comment", "photoshop"})


def _opened(body: bytes, side: int) -> Image.Image:
    image = Image.open(io.BytesIO(body))
    if image.size != (side, side):
        return image.convert("RGB").resize((side, side), Image.Resampling.LANCZOS)
    if image.format == "JPEG" and image.mode == "RGB" and body.endswith(b"\xff\xd9") and not _may_tell_heading(image):
        image.info[ORIGINAL_JPEG] = body
    return image


class StreetViews(StreetSource):
    """Panoramas are found through the free metadata, and only then paid for, by their id."""

    images: Service

    def __init__(self, settings: GoogleStreet, rendering: Rendering, cache: Path) -> None:
        self._settings, self._rendering = settings, rendering
        self._url = f"{settings.url.rstrip('/')}/maps/api/streetview"
        self._metadata = _Metadata("Google Street View metadata", cache, settings)
        self.images = _Images("Google Street View", cache, settings)
        self.dollars_each = settings.dollars_per_1000 / 1000

    def objection(self, requests: float) -> str:
        if requests <= UNSIGNED_PER_DAY or secret(self._settings.secret_env):
            return ""
        return f"Over {UNSIGNED_PER_DAY:,} a day must be signed; set {self._settings.secret_env}."

    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        return self._ask(self._search(lat, lng, within_m), list(gone))

    def named(self, name: str, item: Item, within_m: float) -> Camera | None:
        by_id, by_place = (
            f"{self._url}/metadata?{urlencode({'pano': name})}",
            self._search(item["lat"], item["lng"], within_m),
        )
        # Sampling has usually just found it. Should it have expired since, its picture is missing, which is free too.
        if not self._metadata.has(by_id, []) and self._metadata.has(by_place, []):
            for camera in self._ask(by_place, []):
                if camera.id == name:
                    return camera
        return next(iter(self._ask(by_id, [])), None)

    def _search(self, lat: float, lng: float, within_m: float) -> str:
        query = {"location": f"{lat:.7f},{lng:.7f}", "radius": max(1, math.ceil(within_m)), "source": "outdoor"}
        return f"{self._url}/metadata?{urlencode(query)}"

    def _ask(self, url: str, gone: list[str]) -> list[Camera]:
        answer = json.loads(self._metadata.get(url, gone))
        owner = answer["copyright"] or "© Google"
        if not (answer["pano_id"] and answer["location"] and (self._settings.contributed or "Google" in owner)):
            return []
        with as_documented(self._metadata.name):
            lat, lng = answer["location"]["lat"], answer["location"]["lng"]
            return [Camera(answer["pano_id"], lat, lng, f"{owner}, Google Street View", "", answer["date"] or "")]

    def urls(self, item: Item) -> list[str]:
        query = {
            "pano": item["camera"].id,
            "size": f"{self._rendering.size}x{self._rendering.size}",
            "heading": f"{item['answer_heading'] % 360:.2f}",
            "fov": f"{self._rendering.fov:g}",
            "pitch": 0,
            # Without it, no imagery is a grey picture with HTTP 200.
            "return_error_code": "true",
        }
        return [f"{self._url}?{urlencode(query)}"]

    def identity(self, item: Item) -> object:
        return self.urls(item)

    def image(self, item: Item) -> Image.Image:
        return _opened(self.images.get(self.urls(item)[0]), self._rendering.size)


class StaticMaps(OverheadSource):
    """Satellite maps. They are never cropped, since Google's credit is in the corners."""

    images: Service
    credit, licence, kilobytes_each = "© Google and its imagery providers", "", 150

    def __init__(self, settings: GoogleOverhead, rendering: Rendering, cache: Path) -> None:
        self._settings, self._rendering = settings, rendering
        self.images = _Images("Google Maps Static", cache, settings)
        self.dollars_each = settings.dollars_per_1000 / 1000

    def urls(self, item: Item) -> list[str]:
        zoom, side = self._settings.zoom, MAX_SIDE
        if zoom is None:
            zoom_0_pixels = self._rendering.map_width_m / ZOOM_0_METRES_PER_PIXEL / math.cos(math.radians(item["lat"]))
            zoom = min(20, math.floor(math.log2(MAX_SIDE / zoom_0_pixels)))
            side = round(zoom_0_pixels * 2**zoom)
        query = {
            "center": f"{item['lat']:.7f},{item['lng']:.7f}",
            "zoom": zoom,
            "size": f"{side}x{side}",
            "scale": 1 if side >= self._rendering.size else 2,
            "maptype": "satellite",
            "format": "jpg",
        }
        return [f"{self._settings.url.rstrip('/')}/maps/api/staticmap?{urlencode(query)}"]

    def identity(self, item: Item) -> object:
        return self.urls(item)

    def image(self, item: Item) -> Image.Image:
        return _opened(self.images.get(self.urls(item)[0]), self._rendering.size)
