"""Street views cut from 360° panoramas: those of Panoramax and Mapillary, or the user's own."""

import io
import itertools
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import urlencode

import numpy as np
from PIL import ExifTags, Image
from pydantic import Field, PositiveFloat

from ..._io.errors import InputError
from ..._io.files import file_digest
from ..._io.http import BusyError, MissingError, Response, Service, ThrottledError, UnavailableError
from ..._io.pictures import UNREADABLE, Header, doubts, open_picture, read_header
from ..._io.settings import InputFolder, secret
from .base import (
    MAX_PIXELS,
    MAX_TILT_DEG,
    Camera,
    Credited,
    Item,
    Pictures,
    Rendering,
    Searches,
    SourceSettings,
    StreetSource,
    Url,
    Variable,
    as_documented,
    box_around,
    flat_colour,
    json_object,
)

# Cutting a level, rectilinear view out of an equirectangular panorama.


def width_needed(rendering: Rendering) -> int:
    """The width in pixels of a panorama that is as sharp as the middle of the view."""
    return math.ceil(math.pi * rendering.size / math.tan(math.radians(rendering.fov) / 2))


def panorama_header(file: Path | IO[bytes]) -> Header:
    """A tag that would stand a panorama on end tells how the phone was held while it stitched, and is ignored."""
    header = read_header(file)
    return header._replace(turn=1) if header.turn >= 5 and header.size[0] < header.size[1] else header


def cut_view(file: Path | IO[bytes], turn_deg: float, rendering: Rendering, top: float | None = None) -> Image.Image:
    """`cut_panorama` of a file, which is decoded no larger than the view needs."""
    try:
        band = open_picture(file, panorama_header(file), 2 * width_needed(rendering))
    except UNREADABLE:
        raise UnavailableError("the panorama's file is damaged") from None
    return cut_panorama(band, turn_deg, rendering, top)


def cut_panorama(band: Image.Image, turn_deg: float, rendering: Rendering, top: float | None = None) -> Image.Image:
    """The square view `turn_deg` clockwise from the centre column of `band`, which it may shrink.

    The picture spans 360°. If it spans less than 180° upright, `top` is the share of the sphere's height that is cut
    off above it; by default its horizon is in the middle.
    """
    # The view's edges are magnified, so some more than its middle needs is kept.
    most = 2 * width_needed(rendering)
    if band.width < 1.98 * band.height:
        raise UnavailableError(f"a picture of {band.width} x {band.height} is not equirectangular")
    band.thumbnail((most, most), Image.Resampling.LANCZOS)
    view = _project(band, turn_deg, rendering, top)
    if flat_colour(view) is not None:
        raise UnavailableError("the panorama is blank in this direction")
    return view


def _project(band: Image.Image, turn_deg: float, rendering: Rendering, top: float | None) -> Image.Image:
    """In a level view each column is one longitude, so columns are picked first, and then each is stretched.

    That is py360convert's `e2p` but for rounding, and many times as fast.
    """
    width, height = band.width, band.width // 2
    longitudes, rows, downward = _rays(rendering.size, rendering.fov, height)
    x = (0.5 + longitudes + math.remainder(turn_deg, 360) / 360) * width - 0.5
    left, first_row = math.floor(x[0]), int(rows.min())
    below = ((height - band.height) // 2 if top is None else round(top * height)) - first_row
    window = Image.new("RGB", (math.floor(x[-1]) - left + 2, int(rows.max()) - first_row + 2))
    for lap in (-width, 0, width):  # The view may span the panorama's seam.
        window.paste(band, (lap - left, below))
    columns, rightward = _split(x - left)
    upright = _blend(_packed(window), columns, 1, np.broadcast_to(rightward, (window.height, rendering.size)))
    places = (rows - first_row) * rendering.size + np.arange(rendering.size)
    return _blend(_packed(upright).ravel(), places, rendering.size, downward).convert("RGB")


@lru_cache(maxsize=8)
def _rays(size: int, fov: float, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's share of a turn to the right of ahead, and each pixel's `_split` row in a sphere this high."""
    plane = np.linspace(-1, 1, size) * math.tan(math.radians(fov) / 2)
    below_horizon = np.arctan2(plane[:, None], np.hypot(plane, 1))
    return np.arctan(plane) / math.tau, *_split((0.5 + below_horizon / math.pi) * height - 0.5)


def _split(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixel at or before each position, and how far it is on to the next, from 0 to 255."""
    whole = np.floor(positions)
    return whole.astype(np.intp), np.round((positions - whole) * 255).astype(np.uint8)


def _packed(image: Image.Image) -> np.ndarray:
    """One number for each pixel, so that its colours are picked in one go."""
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint32).reshape(image.height, image.width)


def _blend(pixels: np.ndarray, places: np.ndarray, step: int, weights: np.ndarray) -> Image.Image:
    """The pixels at `places` along the last axis, mixed by `weights` with those a `step` further on."""
    size = weights.shape[::-1]
    here, beyond = (Image.frombuffer("RGBX", size, pixels.take(places + on, axis=-1)) for on in (0, step))
    return Image.composite(beyond, here, Image.fromarray(weights))


# The settings of Panoramax and Mapillary.


class Panoramax(SourceSettings):
    """360° pictures from Panoramax that have a heading and a licence. It needs no key."""

    source: Literal["panoramax"] = "panoramax"
    url: Url = "https://api.panoramax.xyz/api"
    """The federated catalogue, or one instance's `/api`."""
    requests_per_second: PositiveFloat = 10
    """The rate limit, which shards divide."""

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        return PanoramaxViews(self, rendering, cache)


class Mapillary(SourceSettings):
    """360° pictures from Mapillary, at their reconstructed pose where there is one. They are CC BY-SA 4.0."""

    source: Literal["mapillary"] = "mapillary"
    url: Url = "https://graph.mapillary.com"
    """The address of its API."""
    key_env: Variable = "MAPILLARY_ACCESS_TOKEN"
    """The environment variable that holds your token."""
    requests_per_second: PositiveFloat = 100
    """The rate limit, which shards divide."""

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        return MapillaryViews(self, rendering, cache)


# Open street imagery: 360° pictures from Panoramax and Mapillary.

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
    def accept(self, url: str, reply: Response) -> bytes:
        if reply.status == 404:
            raise InputError("no search at imagery.street.url, which usually ends in /api")
        super().accept(url, reply)
        features = json_object(reply).get("features")
        if not isinstance(features, list):
            raise BusyError("the reply holds no features")
        with as_documented(self.name):
            for feature in features:  # These make up most of a reply.
                feature.pop("links", None)
                feature["properties"].pop("exif", None)
        return json.dumps(features).encode()


class _PanoramaxPictures(Pictures):
    def accept(self, url: str, reply: Response) -> bytes:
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
        from ..geometry import angle_between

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

    def accept(self, url: str, reply: Response) -> bytes:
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

    def accept(self, url: str, reply: Response) -> bytes:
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


# A folder of the user's own geotagged 360° photographs.


class Folder(Credited):
    """Your own equirectangular panoramas, each with a GPS position and a heading in its tags."""

    source: Literal["folder"] = "folder"
    path: InputFolder
    """A folder of JPEG, PNG, WebP or TIFF files. Subfolders are read too."""
    heading_from: Literal["auto", "exif", "xmp"] = "auto"
    """Which tag holds the heading: EXIF's `GPSImgDirection` or XMP's `GPano:PoseHeadingDegrees`. `auto` skips a file if
    they differ by over 10°, and takes exactly 0 for unknown, since cameras write that."""
    declination_deg: float | None = Field(None, ge=-90, le=90)
    """How many degrees magnetic north lies east of true north. Without it, a file with a magnetic heading is
    skipped."""

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        return FolderViews(self, rendering)


SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff")
GPS = ExifTags.GPS


class _UnusableError(Exception):
    """The message says what the photograph lacks."""


class FolderViews(StreetSource):
    def __init__(self, settings: Folder, rendering: Rendering) -> None:
        self._settings, self._rendering = settings, rendering
        self._cameras: list[Camera] = []
        self._tops: dict[str, float | None] = {}
        self._digests: dict[str, str] = {}
        self._editions: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        for path in sorted(settings.path.rglob("*")):
            name = path.relative_to(settings.path).as_posix()
            if any(part.startswith(".") for part in name.split("/")) or (path.is_dir() and not path.is_symlink()):
                continue
            try:
                self._add(path, name)
            except _UnusableError as problem:
                self.skipped[name] = str(problem)
            except Image.DecompressionBombError:
                self.skipped[name] = f"over {MAX_PIXELS / 1e6:g} megapixels; scale it down"
            except (*UNREADABLE, TypeError, ArithmeticError):
                self.skipped[name] = "the picture or its tags cannot be read"
        if not self._cameras:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(self.skipped.items())[:5])
            raise InputError(f"{settings.path}: holds no usable 360° photograph ({', '.join(SUFFIXES)}){reasons}")
        self._points = np.array([(camera.lng, camera.lat) for camera in self._cameras])

    def _add(self, path: Path, name: str) -> None:
        if path.is_dir():
            raise _UnusableError("a link to a folder, which is not followed")
        if path.suffix.lower() not in SUFFIXES:
            raise _UnusableError("not a JPEG, PNG, WebP or TIFF file; if it is a panorama, convert it with its tags")
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            exif, xmp = image.getexif(), dict(_leaves(image.getxmp()))
            gps, header = exif.get_ifd(ExifTags.IFD.GPSInfo), panorama_header(path)
            corrected = header.edition or header.turn > 1 or image.has_transparency_data
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
        top = _top(xmp, *header.size)
        tilt = (math.remainder(float(xmp.get(f"Pose{axis}Degrees", 0)), 360) for axis in ("Pitch", "Roll"))
        if math.hypot(*tilt) > MAX_TILT_DEG:
            raise _UnusableError(f"tilted by over {MAX_TILT_DEG}°; level it first")
        lat, lng = _degrees(gps, GPS.GPSLatitude, "S"), _degrees(gps, GPS.GPSLongitude, "W")
        if not (abs(lat) <= 90 and abs(lng) <= 180 and (lat or lng)):
            raise _UnusableError("no GPS position")
        credit, date = self._settings.credit or "own photographs", str(taken)[:7].replace(":", "-")
        self._cameras.append(Camera(name, lat, lng, credit, self._settings.licence, date, self._heading(gps, xmp)))
        self._tops[name] = top
        self._editions[name] = "-seen" if corrected else ""  # Views cut from its pixels as stored are not reused.
        for doubt in doubts(header, None):
            warnings.warn(f"the panorama {name} is used, but look at it: {doubt}", stacklevel=2)

    def _heading(self, gps: dict[int, Any], xmp: dict[str, str]) -> float:
        """Of the centre column, in degrees clockwise from true north."""
        from ..geometry import angle_between

        given = {"xmp": xmp.get("PoseHeadingDegrees"), "exif": gps.get(GPS.GPSImgDirection)}
        headings = {tag: float(value) for tag, value in given.items() if value is not None}
        choice = self._settings.heading_from
        # Cameras write 0 for unknown, so it counts only from a tag that the user vouches for.
        headings = {
            tag: value
            for tag, value in headings.items()
            if math.isfinite(value) and (tag == choice or (choice == "auto" and value != 0))
        }
        if "exif" in headings and _letter(gps.get(GPS.GPSImgDirectionRef)) == "M":
            if self._settings.declination_deg is not None:
                headings["exif"] += self._settings.declination_deg
            elif "xmp" in headings:
                del headings["exif"]
            else:
                raise _UnusableError("its heading is magnetic; set imagery.street.declination_deg")
        if not headings:
            raise _UnusableError("no heading in EXIF or XMP; if 0 does mean north, set imagery.street.heading_from")
        if len(headings) == 2 and angle_between(headings["xmp"], headings["exif"]) > HEADINGS_AGREE_DEG:
            raise _UnusableError("its EXIF and XMP headings disagree; choose with imagery.street.heading_from")
        return next(iter(headings.values())) % 360

    def listed(self) -> list[Camera]:
        return self._cameras

    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        box = box_around(lat, lng, within_m + 1)
        inside = ((self._points >= box[:2]) & (self._points <= box[2:])).all(axis=1)
        return [self._cameras[number] for number in np.flatnonzero(inside)]

    def identity(self, item: Item) -> object:
        name = item["camera"].id
        if name not in self._digests:
            self._digests[name] = file_digest(self._settings.path / name) + self._editions[name]
        turn = round((item["answer_heading"] - item["camera"].heading) % 360, 3)
        return [self._digests[name], turn, self._rendering.fov]

    def image(self, item: Item) -> Image.Image:
        camera = item["camera"]
        turn = item["answer_heading"] - camera.heading
        return cut_view(self._settings.path / camera.id, turn, self._rendering, self._tops[camera.id])


def _leaves(tree: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _leaves(branch, key)
    elif isinstance(tree, list):
        for branch in tree:
            yield from _leaves(branch, name)
    elif tree is not None:
        yield name, tree


def _letter(reference: object) -> str:
    return str(reference or "").strip("\0 ").upper()[:1]


def _degrees(gps: dict[int, Any], tag: int, negative: str) -> float:
    """Signed degrees from a GPS tag, whose hemisphere is in the tag before it."""
    if tag not in gps or not (hemisphere := _letter(gps.get(tag - 1))):
        raise _UnusableError("no GPS position")
    degrees = sum(float(part) / 60**place for place, part in enumerate(gps[tag]))
    return -degrees if hemisphere == negative else degrees


def _top(xmp: dict[str, str], width: int, height: int) -> float | None:
    """The share of the sphere's height that is cut off above the picture, if its tags say."""
    full_width = float(xmp.get("FullPanoWidthPixels", 0))
    if full_width and float(xmp.get("CroppedAreaImageWidthPixels", full_width)) < 0.995 * full_width:
        raise _UnusableError("a partial panorama, of less than 360°")
    if full_width and abs(float(xmp.get("CroppedAreaLeftPixels", 0))) > 0.005 * full_width:
        raise _UnusableError("its GPano tags shift it sideways, so its heading is in doubt")
    tagged_width, tagged_height = (float(xmp.get(f"CroppedAreaImage{side}Pixels", 0)) for side in ("Width", "Height"))
    if tagged_width and tagged_height and not math.isclose(tagged_width / tagged_height, width / height, rel_tol=0.02):
        raise _UnusableError("cropped since its GPano tags were written")
    equirectangular = xmp.get("ProjectionType", "equirectangular").lower() == "equirectangular"
    if not equirectangular or width < 1.98 * height or (not full_width and width > 2.02 * height):
        raise _UnusableError(f"not an equirectangular 360° picture ({width} x {height})")
    return (
        float(xmp["CroppedAreaTopPixels"]) / (full_width / 2) if full_width and "CroppedAreaTopPixels" in xmp else None
    )
