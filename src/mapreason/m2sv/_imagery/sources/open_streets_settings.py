"""The settings of Panoramax and Mapillary."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveFloat

from ..rendering_settings import Rendering
from ..source_settings import SourceSettings, Url, Variable

if TYPE_CHECKING:
    from ..source import StreetSource


class Panoramax(SourceSettings):
    source: Literal["panoramax"] = "panoramax"
    url: Url = "https://api.panoramax.xyz/api"
    requests_per_second: PositiveFloat = 10

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        from .open_streets import PanoramaxViews

        return PanoramaxViews(self, rendering, cache)


class Mapillary(SourceSettings):
    source: Literal["mapillary"] = "mapillary"
    url: Url = "https://graph.mapillary.com"
    key_env: Variable = "MAPILLARY_ACCESS_TOKEN"
    requests_per_second: PositiveFloat = 100

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        from .open_streets import MapillaryViews

        return MapillaryViews(self, rendering, cache)
