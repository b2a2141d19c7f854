"""What a source of images is: its settings, its interface, and the checks on what it returns."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image
from pydantic import AfterValidator, Field, field_validator

from ..._io.errors import InputError
from ..._io.http import BusyError, MissingError, Response, Service, UnavailableError
from ..._io.own_code import function_version
from ..._io.settings import Settings, secret
from ...osm import Cues, metres_per_degree

# The `rendering` block of a profile.


class Rendering(Settings):
    """How the two images of an item are made."""

    size: int = Field(640, ge=64, le=2048)
    """The side of both square images, in pixels."""
    map_width_m: float = Field(160, ge=40, le=1000)
    """The metres of ground that the map covers from side to side. Sampling uses it too."""
    fov: float = Field(120, ge=30, le=140)
    """The street view's field of view, in degrees."""
    jpeg_quality: int = Field(90, ge=30, le=100)
    """The quality at which images are saved."""
    workers: int | None = Field(None, ge=1, le=256)
    """How many processes draw. By default one for each core, up to 8. The images do not depend on it."""
    cues: Cues = Cues()
    """What each drawn image shows. Changing one cue leaves all else in the picture as it was."""
    short_fingerprints: bool = False
    """Leave this out. A data set that is already built sets it, so that its files keep their names."""
    kept_underground: bool = False
    """Leave this out. A data set that is already built sets it, so that its pictures stay the same."""

    @field_validator("cues", mode="before")
    @classmethod
    def _blank_is_default(cls, given: Any) -> Any:
        return given or {}


# Where an item's two images come from.

# An image whose `info` has this key is stored as those very bytes, and not compressed a second time.
ORIGINAL_JPEG = "original_jpeg"
DRAWN_CREDIT = "Drawn from data © OpenStreetMap contributors, ODbL 1.0 (openstreetmap.org/copyright)"

Item = Mapping[str, Any]  # A row of a blueprint.
View = Literal["overhead", "street"]


class Imagery(Protocol):
    """A source of images for `build_dataset`, which pickles it for its worker processes.

    Its images are exported only if it also has a `licence`: a name such as "CC-BY-4.0", or a method from an item
    to one.
    """

    source: Literal["rendered", "photographs"]
    settings: Rendering

    def overhead(self, item: Item) -> Image.Image:
        """A square, north-up image centred on the item's `lat` and `lng`, without arrows."""

    def street_view(self, item: Item) -> Image.Image:
        """The view from the item's `sv_lat` and `sv_lng` along `answer_heading`, in degrees clockwise from north."""

    def fingerprint(self, item: Item, view: View) -> str:
        """A digest of everything that shapes one of the two images, found without making it."""

    def credit(self, item: Item) -> str:
        """The attribution and licence that must travel with the item's images."""


# What every source of photographs has in common, and the checks that keep error pictures out of a data set.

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
        from ..geometry import WGS84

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

    def listed(self) -> list[Camera] | None:
        """Every panorama that it has, or None if they can only be searched for."""
        return None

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
        while len(gone) <= MAX_REPLACEMENTS:
            found = found or self.nearest(lat, lng, within_m, gone)
            if not found:
                break
            missing = self.images and self.images.missing(self.urls({**item, "camera": found})[0])
            if not missing:
                return found
            gone, found, why = [*gone, found.id], None, f"its picture is missing ({missing}), and there is "
        raise MissingError(f"{why}no usable panorama within {within_m:g} m")


def box_around(lat: float, lng: float, metres: float) -> tuple[float, float, float, float]:
    """West, south, east and north, in degrees, of the square that reaches `metres` each way."""
    across, up = (metres / float(scale) for scale in metres_per_degree(lat))
    return lng - across, lat - up, lng + across, lat + up


def json_object(reply: Response) -> dict[str, Any]:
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

    def accept(self, url: str, reply: Response) -> bytes:
        inspect_picture(super().accept(url, reply))
        return reply.body


# What the settings of every source have in common.

_FORBIDDEN = {
    r"tile\.openstreetmap\.org": "OpenStreetMap bans bulk downloads of its tiles; use `overhead: drawn`",
    r"arcgisonline\.com/.*World_Imagery": "Esri's terms are reported to bar storing World Imagery; use an open service",
    r"[?&][\w-]*(key|token)=[^{]|://[^/]*@": "a profile is copied into notebooks, so put {key} here and set `key_env`",
}


def _permitted(url: str) -> str:
    if not re.match("https?://[^/]", url):
        raise ValueError("an address starts with http:// or https://")
    for pattern, reason in _FORBIDDEN.items():
        if re.search(pattern, url, re.IGNORECASE):
            raise ValueError(reason)
    return url


Url = Annotated[str, AfterValidator(_permitted)]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Consent(Protocol):
    """What a source's check reads of the `imagery` block."""

    @property
    def accept_google_terms(self) -> bool: ...


class SourceSettings(Settings):
    """The keys of a source. A subclass adds its own, and has an `open`. `source` is the name that a profile gives it.

    Three further keys mean the same in every source that has them: `key_env` is the variable that must hold its key,
    `requests_per_second` is divided among shards, and `dollars_per_1000` marks it as paid.
    """

    source: str = ""

    def __hash__(self) -> int:
        """Pydantic's own would fail on a key that holds a list."""
        return hash((type(self), self.source))

    @property
    def label(self) -> str:
        """Its name in a data set, with no folder."""
        return Path(self.source).name or type(self).__name__

    @property
    def is_from_file(self) -> bool:
        """Whether it was named from the user's own code, as in "my_maps.py:CutMaps"."""
        return ":" in self.source

    def code_version(self) -> list[str]:
        """What names its images besides their `identity`: the user's code, so that an edit makes them again."""
        return [function_version(self.source)] if self.is_from_file else []

    def open(self, rendering: Rendering, cache: Path) -> "Source | None":
        """A StreetSource or an OverheadSource, which can be pickled. It sends no request, and downloads to `cache`."""
        raise NotImplementedError

    def check(self, sources: Consent, rendering: Rendering) -> None:
        """Raise InputError now for what would stop a build later."""
        if (variable := getattr(self, "key_env", None)) and not secret(variable):
            raise InputError(f"the source '{self.source}' needs a key in the environment variable {variable}")
        if variable and not (secret(variable).isascii() and secret(variable).isprintable()):
            raise InputError(f"{variable} holds characters that no key has; copy it again")


class Credited(SourceSettings):
    """A source whose credit and licence a profile may state."""

    credit: str = ""
    """Who made the images."""
    licence: str = ""
    """The images' licence. Without one, they reach no export or report."""


# The default source, which takes no photograph.


class Drawn(SourceSettings):
    """The image is drawn from the extracts."""

    source: Literal["drawn"] = "drawn"

    def open(self, rendering: Rendering, cache: Path) -> None:
        return None
