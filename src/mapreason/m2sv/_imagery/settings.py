"""The `imagery` block of a profile: where street views and maps come from."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from ..._core.settings import InputFile, InputFolder, Settings
from ..._core.shard import parse_shard

GOOGLE_TERMS = (
    "Google's terms are reported to forbid storing its imagery, and using it to test or train models. Read them "
    "(cloud.google.com/maps-platform/terms, section 3.2.3), and set imagery.accept_google_terms to true only if your "
    "use is permitted. The profile `open` needs neither Google nor a key."
)
_FORBIDDEN = {
    r"tile\.openstreetmap\.org": "OpenStreetMap bans bulk downloads of its tiles; use `overhead: drawn`",
    r"arcgisonline\.com/.*World_Imagery": "Esri's terms are reported to bar storing World Imagery; use an open service",
    r"[?&][\w-]*(key|token)=[^{]|://[^/]*@": "a profile is copied into notebooks, so put {key} here and set `key_env`",
}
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


def _permitted(url: str) -> str:
    if not re.match("https?://[^/]", url):
        raise ValueError("an address starts with http:// or https://")
    for pattern, reason in _FORBIDDEN.items():
        if re.search(pattern, url, re.IGNORECASE):
            raise ValueError(reason)
    return url


Url = Annotated[str, AfterValidator(_permitted)]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Drawn(Settings):
    source: Literal["drawn"] = "drawn"


class _Google(Settings):
    source: Literal["google"] = "google"
    url: Url = "https://maps.googleapis.com"
    key_env: Variable = "GOOGLE_MAPS_API_KEY"
    secret_env: Variable = "GOOGLE_MAPS_SIGNING_SECRET"
    requests_per_second: PositiveFloat = 400


class GoogleStreet(_Google):
    dollars_per_1000: float = Field(7, ge=0)
    contributed: bool = Field(True, description="Whether panoramas that users uploaded may be taken")


class GoogleOverhead(_Google):
    dollars_per_1000: float = Field(2, ge=0)
    zoom: int | None = Field(None, ge=15, le=21, description="A fixed zoom, in place of a fixed width on the ground")


class Panoramax(Settings):
    source: Literal["panoramax"] = "panoramax"
    url: Url = "https://api.panoramax.xyz/api"
    requests_per_second: PositiveFloat = 10


class Mapillary(Settings):
    source: Literal["mapillary"] = "mapillary"
    url: Url = "https://graph.mapillary.com"
    key_env: Variable = "MAPILLARY_ACCESS_TOKEN"
    requests_per_second: PositiveFloat = 100


class _Credited(Settings):
    credit: str = ""
    licence: str = Field("", description="Without one, the images are not exported")


class Folder(_Credited):
    source: Literal["folder"] = "folder"
    path: InputFolder
    heading_from: Literal["auto", "exif", "xmp"] = "auto"
    declination_deg: float | None = Field(None, ge=-90, le=90, description="Magnetic north, east of true north")


class GeoTiff(_Credited):
    source: Literal["geotiff"] = "geotiff"
    path: InputFile


class Orthophotos(_Credited):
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


def _named(given: Any) -> Any:
    """`street: panoramax` is short for `street: {source: panoramax}`."""
    given = {"source": given} if isinstance(given, str) else given
    return given | {"source": str(given.get("source")).lower()} if isinstance(given, dict) else given


_BY_SOURCE = Field(discriminator="source")
Street = Annotated[Drawn | GoogleStreet | Panoramax | Mapillary | Folder, _BY_SOURCE, BeforeValidator(_named)]
Overhead = Annotated[Drawn | GoogleOverhead | Orthophotos | GeoTiff, _BY_SOURCE, BeforeValidator(_named)]


class Sources(Settings):
    """Where an item's two images come from, and what may be spent on them. docs/photographs.md explains each key."""

    street: Street = Drawn()
    overhead: Overhead = Drawn()
    overhead_by_place: dict[str, Overhead] = Field(default_factory=dict)
    accept_google_terms: bool = False
    max_dollars: float = Field(0, ge=0)
    max_requests: PositiveInt | None = None
    concurrency: int = Field(32, ge=1, le=256)
    export: bool = False

    def for_shard(self, shard: str) -> Self:
        """The same sources with each rate limit divided, so that n shards together keep to it."""

        def slowed(source: Any) -> Any:
            if not hasattr(source, "requests_per_second"):
                return source
            return source.model_copy(update={"requests_per_second": source.requests_per_second / parse_shard(shard)[1]})

        by_place = {place: slowed(source) for place, source in self.overhead_by_place.items()}
        changes = {"street": slowed(self.street), "overhead": slowed(self.overhead), "overhead_by_place": by_place}
        return self.model_copy(update=changes)

    @property
    def used(self) -> list[Street | Overhead]:
        return [self.street, self.overhead, *self.overhead_by_place.values()]

    @property
    def photographic(self) -> bool:
        """Whether any image is a photograph."""
        return not all(isinstance(each, Drawn) for each in self.used)

    @property
    def draws(self) -> bool:
        """Whether any image is drawn, and so needs the extracts."""
        return any(isinstance(each, Drawn) for each in self.used)
