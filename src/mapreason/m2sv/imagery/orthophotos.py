"""Orthophotos as the map of an item."""

import io
import itertools
import math
import re
import warnings
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, model_validator

from ..._io.errors import InputError
from ..._io.files import file_digest
from ..._io.http import Response, Service, UnavailableError
from ..._io.pictures import open_picture
from ..._io.settings import InputFile, secret
from ...osm import EQUATOR_RADIUS_M
from .base import Credited, Item, OverheadSource, Pictures, Rendering, Url, Variable, box_around, flat_colour

# The settings of orthophotos, and those of the national services.

# Each is as OpenStreetMap's imagery index or the service's public clients give it.
PRESETS: dict[str, dict[str, Any]] = {
    "usa": {
        "url": "https://imagery.nationalmap.gov/arcgis/rest/services/USGSNAIPImagery/ImageServer/exportImage"
        "?bbox={bbox}&bboxSR=3857&imageSR=3857&size={size},{size}&format=jpg&f=image",
        "credit": "USDA NAIP, through USGS The National Map",
        "licence": "public domain",
    },
    "france": {
        "url": "https://data.geopf.fr/tms/1.0.0/ORTHOIMAGERY.ORTHOPHOTOS/{z}/{x}/{y}.jpeg",
        "credit": "IGN, BD ORTHO",
        "licence": "etalab-2.0",
    },
    "spain": {
        "url": "https://tms-pnoa-ma.idee.es/1.0.0/pnoa-ma/{z}/{x}/{-y}.jpeg",
        "max_zoom": 20,
        "credit": "PNOA, Instituto Geográfico Nacional de España",
        "licence": "CC-BY-4.0",
    },
    "netherlands": {
        "url": "https://service.pdok.nl/hwh/luchtfotorgb/wmts/v1_0/Actueel_orthoHR/EPSG:3857/{z}/{x}/{y}.jpeg",
        "max_zoom": 21,
        "credit": "Beeldmateriaal Nederland, through PDOK",
        "licence": "CC-BY-4.0",
    },
    "switzerland": {
        "url": "https://wms.geo.admin.ch/",
        "layer": "ch.swisstopo.swissimage",
        "credit": "© swisstopo",
        "licence": "swisstopo open government data",
    },
    # No licence: its sources are mixed, and their terms for machine learning unknown.
    "japan": {
        "url": "https://cyberjapandata.gsi.go.jp/xyz/seamlessphoto/{z}/{x}/{y}.jpg",
        "max_zoom": 18,
        "credit": "Geospatial Information Authority of Japan",
    },
}


class GeoTiff(Credited):
    """An orthophoto of your own, which is turned to true north."""

    source: Literal["geotiff"] = "geotiff"
    path: InputFile
    """An 8-bit raster in any projection. Join several with `gdalbuildvrt`."""

    def open(self, rendering: Rendering, cache: Path) -> "OverheadSource":
        return LocalOrthophoto(self, rendering)


class Orthophotos(Credited):
    """Orthophotos from a `tiles` or `wms` (1.3.0, EPSG:3857) server. A country's name fills in the keys of its national
    service. Japan's terms for this use are unknown, so it has no licence until you set one."""

    source: Literal["tiles", "wms", "usa", "france", "spain", "netherlands", "switzerland", "japan"]
    url: Url
    """A WMS address; or Web Mercator tiles, with `{z}`, `{x}` and `{y}` or `{-y}`; or one picture, with `{bbox}` and
    `{size}`. Changing a country's `url` or `layer` drops its licence."""
    layer: str = ""
    """The layer of a WMS."""
    max_zoom: int = Field(19, ge=14, le=23)
    """The server's deepest level of tiles."""
    key_env: Variable | None = None
    """The environment variable whose value replaces `{key}` in `url`."""
    requests_per_second: PositiveFloat = 20
    """The rate limit, which shards divide."""

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        preset = PRESETS.get(given.get("source", ""), {})
        # A preset's licence covers its own pictures, and not those at another address or in another layer.
        is_own = any(key in given and given[key] != preset.get(key, "") for key in ("url", "layer"))
        return preset | ({"licence": ""} if is_own else {}) | given

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        fields = set(re.findall(r"\{(.*?)\}", self.url))
        if ("key" in fields) != bool(self.key_env):
            raise ValueError("{key} in `url` and `key_env` go together")
        if self.source == "wms" and not self.layer:
            raise ValueError("a WMS needs a `layer`")
        shapes = [set()] if self.layer else [{"z", "x", "y"}, {"z", "x", "-y"}, {"bbox", "size"}]
        if fields - {"key"} not in shapes:
            raise ValueError("`url` takes {z}, {x} and {y} or {-y}; or {bbox} and {size}; or none, with a WMS `layer`")
        return self

    def open(self, rendering: Rendering, cache: Path) -> "OverheadSource":
        return ServedOrthophotos(self, rendering, cache)


# Orthophotos, from a tile or WMS service or a local GeoTIFF, cut north-up and in true metres.

TILE_SIDE = 256
WORLD_M = 2 * math.pi * EQUATOR_RADIUS_M
# Past the edge of their imagery, services and files are filled with pure white or black.
MAX_VOID_SHARE = 0.2


def _covered(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))
    void = (pixels.min(axis=2) >= 254) | (pixels.max(axis=2) <= 1)
    if void.mean() > MAX_VOID_SHARE or flat_colour(image) is not None:
        raise UnavailableError("the orthophoto is blank here, or ends within the map")
    return image


def _mercator(lng: float, lat: float) -> tuple[float, float]:
    """Web Mercator metres east and north."""
    return lng / 360 * WORLD_M, EQUATOR_RADIUS_M * math.asinh(math.tan(math.radians(lat)))


class _Server(Pictures):
    def address(self, url: str) -> str:
        return url.replace("{key}", quote_plus(secret(self.key_variables[0]))) if self.key_variables else url

    def accept(self, url: str, reply: Response) -> bytes:
        # A WMS reports its faults as XML with HTTP 200.
        if b"ServiceException" in reply.body[:500]:
            text = " ".join(self.redact(reply.body.decode(errors="replace")).split())[-300:]
            lasting = any(code in text for code in ("LayerNotDefined", "InvalidCRS", "InvalidFormat"))
            if lasting:
                raise InputError(f"check imagery.overhead. The service says: {text}")
        return super().accept(url, reply)


class ServedOrthophotos(OverheadSource):
    """Web Mercator keeps angles and has north up, so only its scale needs correcting."""

    images: Service

    def __init__(self, settings: Orthophotos, rendering: Rendering, cache: Path) -> None:
        self._settings, self._rendering = settings, rendering
        self.credit = settings.credit or str(urlsplit(settings.url).hostname)
        self.licence, self._template = settings.licence, _wms(settings) if settings.layer else settings.url
        self._tiled = "{z}" in self._template
        self.kilobytes_each = 25 if self._tiled else 150
        keys = [settings.key_env] if settings.key_env else []
        self.images = _Server(str(urlsplit(settings.url).hostname), cache, settings.requests_per_second, keys)

    def _box(self, item: Item) -> tuple[float, float, float, float]:
        west, south, east, north = box_around(item["lat"], item["lng"], self._rendering.map_width_m / 2)
        return (*_mercator(west, south), *_mercator(east, north))

    def _window(self, item: Item) -> tuple[int, list[float], range, range]:
        """The zoom; the map's left, top, right and bottom, in tiles from the north-west corner; and its tiles."""
        west, south, east, north = self._box(item)
        sharp = math.log2(self._rendering.size / TILE_SIDE * WORLD_M / (east - west))
        # The next zoom costs four times the requests, which a magnification of a quarter does not justify.
        zoom = min(self._settings.max_zoom, math.ceil(sharp - math.log2(1.25)))
        edges = [(0.5 + metres / WORLD_M) * 2**zoom for metres in (west, -north, east, -south)]
        columns, rows = (range(math.floor(low), math.ceil(high)) for low, high in (edges[::2], edges[1::2]))
        return zoom, edges, columns, rows

    def urls(self, item: Item) -> list[str]:
        if not self._tiled:
            bbox = ",".join(f"{edge:.2f}" for edge in self._box(item))
            return [self._template.format(bbox=bbox, size=self._rendering.size, key="{key}")]
        zoom, _, columns, rows = self._window(item)
        return [
            self._template.format_map({"z": zoom, "x": x % 2**zoom, "y": y, "-y": 2**zoom - 1 - y, "key": "{key}"})
            for x, y in itertools.product(columns, rows)
        ]

    def identity(self, item: Item) -> object:
        return [self.urls(item), item["lat"], item["lng"], self._rendering.map_width_m]

    def image(self, item: Item) -> Image.Image:
        pieces = [open_picture(io.BytesIO(self.images.get(url))) for url in self.urls(item)]
        size = (self._rendering.size,) * 2
        if not self._tiled:
            if pieces[0].size != size:
                raise UnavailableError(f"{self.images.name}: sent a picture of another size than was asked for")
            return _covered(pieces[0])
        _, (left, top, right, bottom), columns, rows = self._window(item)
        side = pieces[0].width
        mosaic = Image.new("RGB", (side * len(columns), side * len(rows)))
        for piece, (x, y) in zip(pieces, itertools.product(range(len(columns)), range(len(rows))), strict=True):
            mosaic.paste(piece.resize((side, side)), (x * side, y * side))
        x, y = columns[0], rows[0]
        box = (side * (left - x), side * (top - y), side * (right - x), side * (bottom - y))
        return _covered(mosaic.resize(size, Image.Resampling.LANCZOS, box))


def _wms(settings: Orthophotos) -> str:
    """A GetMap template. EPSG:3857 is easting first in every version of WMS, which EPSG:4326 is not."""
    ours = {"SERVICE": "WMS", "VERSION": "1.3.0", "REQUEST": "GetMap", "LAYERS": settings.layer, "STYLES": ""}
    ours |= {"CRS": "EPSG:3857", "BBOX": "{bbox}", "WIDTH": "{size}", "HEIGHT": "{size}", "FORMAT": "image/jpeg"}
    address, _, query = settings.url.partition("?")
    theirs = {name: value for name, value in parse_qsl(query) if name.upper() not in ours}
    return f"{address}?{urlencode(theirs | ours, safe='{}')}"


class LocalOrthophoto(OverheadSource):
    """A raster in any projection. Grid north can be degrees off true north, so each map is projected afresh."""

    def __init__(self, settings: GeoTiff, rendering: Rendering) -> None:
        import rasterio

        self._path, self._rendering = settings.path, rendering
        self.credit, self.licence = settings.credit or "own orthophoto", settings.licence
        self._digests: list[str] = []
        try:
            with warnings.catch_warnings(action="ignore"), rasterio.open(self._path) as raster:
                placed, kinds = raster.crs and not raster.transform.is_identity, set(raster.dtypes)
                colours, self._files = [each.name for each in raster.colorinterp], raster.files
                pages = len(raster.subdatasets)
        except rasterio.errors.RasterioIOError:
            raise InputError(f"{self._path}: not a GeoTIFF, or another raster that GDAL reads") from None
        if not placed:
            raise InputError(f"{self._path}: has no coordinate system or position; add them with gdal_translate")
        if kinds != {"uint8"} or "palette" in colours:
            raise InputError(f"{self._path}: not 8-bit colour; use gdal_translate with -ot Byte -scale, or -expand rgb")
        if pages > 1:
            warnings.warn(f"{self._path.name} has {pages} pages, and the first is used", stacklevel=2)
        # A fourth band is often near-infrared, whatever it is tagged as, so it is never read.
        self._bands = [1, 2, 3] if len(colours) >= 3 else [1]
        if {"red", "green", "blue"} <= set(colours):
            self._bands = [colours.index(name) + 1 for name in ("red", "green", "blue")]

    def identity(self, item: Item) -> object:
        self._digests = self._digests or [file_digest(Path(name)) for name in self._files]
        return [self._digests, item["lat"], item["lng"], self._rendering.map_width_m]

    def image(self, item: Item) -> Image.Image:
        import rasterio
        from rasterio.warp import Resampling, reproject, transform

        size, half = self._rendering.size, self._rendering.map_width_m / 2
        local = f"+proj=aeqd +lat_0={item['lat']} +lon_0={item['lng']} +datum=WGS84"
        pixels = np.zeros((len(self._bands), size, size), np.uint8)
        with rasterio.open(self._path) as raster:
            corners = transform(local, raster.crs, [-half, half, half, -half], [half, half, -half, -half])
            rows, columns = np.array(rasterio.transform.rowcol(raster.transform, *corners, op=float))
            if not ((rows >= 0) & (rows <= raster.height) & (columns >= 0) & (columns <= raster.width)).all():
                raise UnavailableError(f"{self._path.name} does not cover the whole map")
            grid = rasterio.Affine(2 * half / size, 0, -half, 0, -2 * half / size, half)
            bands = rasterio.band(raster, self._bands)
            reproject(bands, pixels, dst_transform=grid, dst_crs=local, resampling=Resampling.cubic)
        return _covered(Image.fromarray(np.moveaxis(pixels, 0, -1).squeeze()).convert("RGB"))
