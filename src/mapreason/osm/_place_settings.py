"""How places that are given by name are fetched."""

from pydantic import Field

from .._core.settings import Settings


class Fetching(Settings):
    place_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    max_place_km2: float = Field(default=2500, gt=0)
    fallback_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    allow_missing_places: bool = False
    roads_only: bool = False
    nominatim_url: str = Field(default="https://nominatim.openstreetmap.org", pattern="^https?://")
    overpass_url: str = Field(default="https://overpass-api.de/api", pattern="^https?://")
