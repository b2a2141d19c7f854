"""The settings of Google's two sources, and what its terms and limits rule out."""

import base64
import math
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, PositiveFloat

from ...._core.errors import InputError
from ...._core.keys import secret
from ..rendering_settings import Rendering
from ..source_settings import SourceSettings, Url, Variable

if TYPE_CHECKING:
    from ..settings import Sources
    from ..source import OverheadSource, StreetSource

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
    key_env: Variable = "GOOGLE_MAPS_API_KEY"
    secret_env: Variable = "GOOGLE_MAPS_SIGNING_SECRET"
    requests_per_second: PositiveFloat = 400

    def check(self, sources: "Sources", rendering: Rendering) -> None:
        if not sources.accept_google_terms:
            raise InputError(GOOGLE_TERMS)
        try:
            base64.b64decode(secret(self.secret_env), b"-_", validate=True)
        except ValueError:
            raise InputError(f"{self.secret_env} is not a URL signing secret; copy it again, whole") from None
        super().check(sources, rendering)


class GoogleStreet(_Google):
    dollars_per_1000: float = Field(7, ge=0)
    contributed: bool = Field(True, description="Whether panoramas that users uploaded may be taken")

    def check(self, sources: "Sources", rendering: Rendering) -> None:
        super().check(sources, rendering)
        if rendering.size > MAX_SIDE or rendering.fov > MAX_FOV:
            raise InputError("Google Street View gives at most 640 px and 120°; lower rendering.size or rendering.fov")

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        from .google import StreetViews

        return StreetViews(self, rendering, cache)


class GoogleOverhead(_Google):
    dollars_per_1000: float = Field(2, ge=0)
    zoom: int | None = Field(None, ge=15, le=21, description="A fixed zoom, in place of a fixed width on the ground")

    def check(self, sources: "Sources", rendering: Rendering) -> None:
        super().check(sources, rendering)
        widest = math.floor(MAX_SIDE * ZOOM_0_METRES_PER_PIXEL / 2**self.zoom) if self.zoom else 0
        if widest > rendering.map_width_m:
            raise InputError(
                f"at zoom {self.zoom} a map is up to {widest} m wide; set rendering.map_width_m to that, "
                "so that the maps of two splits cannot overlap"
            )

    def open(self, rendering: Rendering, cache: Path) -> "OverheadSource":
        from .google import StaticMaps

        return StaticMaps(self, rendering, cache)
