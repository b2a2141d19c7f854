"""What every source of photographs has in common, and the checks that keep error pictures out of a data set."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..._core.http import BusyError, MissingError, Reply, UnavailableError
from ..._core.service import Service
from ...osm._sphere import metres_per_degree
from .._geometry import WGS84
from .protocol import Item

# A blueprint made elsewhere may have measured its distances on a sphere.
DISTANCE_SLACK_M = 0.1
MAX_REPLACEMENTS = 3
MAX_TILT_DEG = 10
MAX_PIXELS = 170_000_000
# Even with a line of text and a logo, a placeholder is flatter than this. No street or junction is.
PLACEHOLDER_FLAT_SHARE = 0.85


class Camera(NamedTuple):
    """Where a panorama was taken. `heading` is that of its centre column, in degrees clockwise from true north."""

    id: str
    lat: float
    lng: float
    credit: str
    licence: str
    date: str = ""
    heading: float = 0
    address: str = ""

    def metres_from(self, lat: float, lng: float) -> float:
        return WGS84.inv(lng, lat, self.lng, self.lat)[2]


class Source(ABC):
    """One kind of image. `images` is the service that sends its files, if any does."""

    images: Service | None = None
    dollars_each = 0.0
    kilobytes_each = 100

    def urls(self, item: Item) -> list[str]:
        """What must be downloaded to make the item's image."""
        return []

    def objection(self, requests: float) -> str:
        """Why one build may not ask for this many images, if it may not."""
        return ""

    @abstractmethod
    def image(self, item: Item) -> Image.Image:
        """A square of `rendering.size` pixels. UnavailableError leaves the item out, with that reason."""

    @abstractmethod
    def identity(self, item: Item) -> object:
        """Everything that shapes the image, as JSON-like values."""


class OverheadSource(Source):
    """North-up maps, `rendering.map_width_m` wide. With an empty `licence` they are not exported."""

    credit: str
    licence: str


class StreetSource(Source):
    """Its `urls`, `image` and `identity` take an item that has been given its `camera`, with a credit and licence."""

    skipped: Mapping[str, str] = {}  # The reason for each of the user's files that cannot be used.

    @abstractmethod
    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        """Usable panoramas around a point. A reply that was cached before those in `gone` went is not reused."""

    def nearest(self, lat: float, lng: float, within_m: float, gone: Sequence[str] = ()) -> Camera | None:
        """The nearest panorama within reach by our own measure, since services round, or ignore, a radius."""
        found = [(each.metres_from(lat, lng), each) for each in self.near(lat, lng, within_m, gone)]
        reachable = [(metres, each) for metres, each in found if metres <= within_m and each.id not in gone]
        return min(reachable)[1] if reachable else None

    def named(self, name: str, item: Item, within_m: float) -> Camera | None:
        return next((each for each in self.near(item["lat"], item["lng"], within_m, ()) if each.id == name), None)

    def camera(self, item: Item, within_m: float) -> Camera:
        """The panorama that the item names, or else the nearest whose picture is not known to be missing."""
        lat, lng, name = item["lat"], item["lng"], item.get("sv_pano_id")
        gone, found, why = [], None, ""
        if name and isinstance(name, str):
            found = self.named(name, item, within_m)
            if not found or found.metres_from(lat, lng) > within_m + DISTANCE_SLACK_M:
                gone, found, why = [name], None, "the panorama that it names is not to be found there, and there is "
        while len(gone) <= MAX_REPLACEMENTS and (found := found or self.nearest(lat, lng, within_m, gone)):
            missing = self.images and self.images.missing(self.urls({**item, "camera": found})[0])
            if not missing:
                return found
            gone, found, why = [*gone, found.id], None, f"its picture is missing ({missing}), and there is "
        raise MissingError(f"{why}no usable panorama within {within_m:g} m")


def box_around(lat: float, lng: float, metres: float) -> tuple[float, float, float, float]:
    """West, south, east and north, in degrees, of the square that reaches `metres` each way."""
    across, up = (metres / float(scale) for scale in metres_per_degree(lat))
    return lng - across, lat - up, lng + across, lat + up


def json_object(reply: Reply) -> dict[str, Any]:
    """The reply's JSON object, or an empty one if it is anything else."""
    try:
        parsed = json.loads(reply.body)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


@contextmanager
def as_documented(service: str) -> Iterator[None]:
    """A reply of another shape than its contract's costs one junction, and not the run."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise UnavailableError(f"{service}: a reply of an unknown shape ({type(error).__name__})") from None


def inspect_picture(body: bytes) -> tuple[tuple[int, int], Image.Image]:
    """The size of a downloaded picture, and a small copy. All of it is read, so that one cut short is asked again."""
    try:
        with Image.open(io.BytesIO(body), formats=["JPEG", "PNG", "WEBP"]) as image:
            size = image.size
            if size[0] * size[1] > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft("RGB", (64, 64))
            return size, image.convert("RGB").resize((64, 64), Image.Resampling.NEAREST)
    except Image.DecompressionBombError:
        raise UnavailableError(f"a picture of over {MAX_PIXELS / 1e6:g} megapixels") from None
    except (OSError, SyntaxError):
        raise BusyError("the reply is not a whole picture") from None


def flat_colour(image: Image.Image) -> np.ndarray | None:
    """The colour that fills nearly all of a placeholder, or None for a photograph."""
    pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST), np.int16).reshape(-1, 3)
    colour = np.median(pixels, axis=0)
    return colour if (np.abs(pixels - colour).max(axis=1) <= 3).mean() > PLACEHOLDER_FLAT_SHARE else None


class Searches(Service):
    """A service whose replies are free, and are kept as JSON."""

    checksummed = False

    def looks_whole(self, body: bytes) -> bool:
        try:
            return isinstance(json.loads(body), dict | list)
        except ValueError:
            return False


class Pictures(Service):
    """A service whose every good reply is a picture."""

    def looks_whole(self, body: bytes) -> bool:
        try:
            return bool(inspect_picture(body))
        except (BusyError, UnavailableError):
            return False

    def accept(self, url: str, reply: Reply) -> bytes:
        inspect_picture(super().accept(url, reply))
        return reply.body
