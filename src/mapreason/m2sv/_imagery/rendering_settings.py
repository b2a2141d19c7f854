"""The `rendering` block of a profile."""

from typing import Any

from pydantic import Field, field_validator

from ..._core.settings import Settings
from ...osm._cues import Cues


class Rendering(Settings):
    """How the two images of an item are made."""

    size: int = Field(640, ge=64, le=2048, description="Side of both square images, in pixels")
    map_width_m: float = Field(160, ge=40, le=1000, description="Ground that the map covers from side to side")
    fov: float = Field(120, ge=30, le=140, description="The street view's field of view, in degrees")
    jpeg_quality: int = Field(90, ge=30, le=100)
    workers: int | None = Field(None, ge=1, le=256, description="Drawing processes; by default one a core, up to 8")
    cues: Cues = Cues()
    # A data set that is already built sets these two, so that its pictures and their names stay. See _migrations.
    short_fingerprints: bool = False
    kept_underground: bool = False

    @field_validator("cues", mode="before")
    @classmethod
    def _blank_is_default(cls, given: Any) -> Any:
        return given or {}
