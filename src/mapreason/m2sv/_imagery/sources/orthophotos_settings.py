"""The settings of orthophotos, and those of the national services."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from ...._core.settings import InputFile
from ..rendering_settings import Rendering
from ..source_settings import Credited, Url, Variable

if TYPE_CHECKING:
    from ..source import OverheadSource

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
    source: Literal["geotiff"] = "geotiff"
    path: InputFile

    def open(self, rendering: Rendering, cache: Path) -> "OverheadSource":
        from .orthophotos import LocalOrthophoto

        return LocalOrthophoto(self, rendering)


class Orthophotos(Credited):
    source: Literal["tiles", "wms", "usa", "france", "spain", "netherlands", "switzerland", "japan"]
    url: Url
    layer: str = ""
    max_zoom: int = Field(19, ge=14, le=23)
    key_env: Variable | None = None
    requests_per_second: PositiveFloat = 20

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
        from .orthophotos import ServedOrthophotos

        return ServedOrthophotos(self, rendering, cache)
