"""IIIF, through which most libraries serve their scans: images at a chosen size, and the manifests that list them."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._core.http import UnavailableError

REDUCED = "only a reduced copy could be had"
# The service, region, size and the rest, of an address that asks for an image.
IMAGE = re.compile(
    r"(.+)/(full|square|(?:pct:)?[\d.,]+)/([^/]+)/(!?\d+/(?:default|native|color|gray|bitonal)\.\w{3,4}(?:\?.*)?)"
)
_WHOLE_SIZES = ("full", "max", "pct:100")

GetJson = Callable[[str], dict[str, Any]]


class Copy(NamedTuple):
    url: str
    caveat: str = ""
    shrink: bool = False  # Whether we scale it to `longest_side`, should it come larger.


def iiif_image(info_url: str, width: int, height: int, longest_side: int, whole: str = "full") -> str:
    """The whole of an IIIF image, scaled down by the server if it is larger than `longest_side`."""
    size = f"{max(1, width * longest_side // max(width, height))}," if max(width, height) > longest_side else whole
    return f"{info_url.removesuffix('/info.json')}/full/{size}/0/default.jpg"


def service_copy(info_url: str, get: GetJson, longest_side: int) -> Copy:
    """The largest copy up to `longest_side` that an image service allows."""
    info = get(info_url)
    width, height = info.get("width"), info.get("height")
    if not (isinstance(width, int) and isinstance(height, int) and min(width, height) > 0):
        raise UnavailableError("info.json does not give the picture's size")
    # Version 2 states its limits in its profile.
    stated = [
        each for part in (info, *_as_list(info.get("profile"))) if isinstance(part, dict) for each in part.items()
    ]
    most = {key: value for key, value in stated if key.startswith("max") and isinstance(value, int) and value > 0}
    scale = min(
        most.get("maxWidth", width) / width,
        most.get("maxHeight", most.get("maxWidth", height)) / height,
        math.sqrt(most.get("maxArea", width * height) / (width * height)),
    )
    allowed = math.floor(scale * max(width, height)) if scale < 1 else longest_side
    whole = "max" if info.get("type") == "ImageService3" else "full"
    url = iiif_image(info_url, width, height, min(longest_side, allowed), whole)
    return Copy(url, REDUCED if allowed < longest_side else "", shrink=True)


def image_copies(url: str, get: GetJson, longest_side: int) -> Iterator[Copy]:
    """For the address of an image. One that asks for all of a scan, at its full size, is first asked smaller."""
    service, region, size, rest = IMAGE.fullmatch(url).groups()  # type: ignore[union-attr]
    if region == "full" and size in _WHOLE_SIZES:
        try:
            copy = service_copy(f"{service}/info.json", get, longest_side)
            yield copy._replace(url=copy.url.removesuffix("0/default.jpg") + rest)
        except UnavailableError:
            yield Copy(f"{service}/full/!{longest_side},{longest_side}/{rest}", shrink=True)
    yield Copy(url, shrink=True)


def manifest_copies(url: str, get: GetJson, longest_side: int, page: int = 0, canvas: str = "") -> Iterator[Copy]:
    """For one sheet of a manifest of version 2 or 3: the `page` from 1, or the one whose id ends in `canvas`."""
    manifest = get(url)
    sheets = manifest["sequences"][0]["canvases"] if "sequences" in manifest else manifest["items"]
    if canvas:
        sheets = [sheet for sheet in sheets if _id(sheet).endswith(f"/{canvas}")]
    if max(page, 1) > len(sheets):
        raise UnavailableError(f"its manifest lists no sheet {canvas or max(page, 1)}")
    caveat = f"the first of {len(sheets)} sheets, as none is named" if len(sheets) > 1 and not page else ""
    sheet = sheets[max(page, 1) - 1]
    image = sheet["images"][0]["resource"] if "images" in sheet else sheet["items"][0]["items"][0]["body"]
    services = _as_list(image.get("service"))
    for service in services[:1]:
        try:
            copy = service_copy(f"{_id(service).removesuffix('/info.json').rstrip('/')}/info.json", get, longest_side)
            yield copy._replace(caveat="; ".join(filter(None, [caveat, copy.caveat])))
        except UnavailableError:
            if not IMAGE.fullmatch(_id(image)) or IMAGE.sub(r"\3", _id(image)) not in _WHOLE_SIZES:
                raise  # What the manifest names may be a thumbnail, which would then be kept for good.
    if not services or IMAGE.sub(r"\3", _id(image)) in _WHOLE_SIZES:
        yield Copy(_id(image), caveat, shrink=True)


def _id(thing: dict[str, Any]) -> str:
    return str(thing.get("id") or thing["@id"])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
