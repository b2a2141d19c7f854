"""The settings of fetching places and of drawing them."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from .._io.settings import Settings

# How places that are given by name are fetched.


class Fetching(Settings):
    place_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    max_place_km2: float = Field(default=2500, gt=0)
    fallback_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    allow_missing_places: bool = False
    roads_only: bool = False
    nominatim_url: str = Field(default="https://nominatim.openstreetmap.org", pattern="^https?://")
    overpass_url: str = Field(default="https://overpass-api.de/api", pattern="^https?://")


# The `rendering.cues` block of a profile: what each of a place's two pictures shows.

Seen = Literal["map", "view", "both"]


def _switched(given: Any) -> Any:
    """YAML reads `on` and `off` as true and false, unless they are quoted."""
    return "both" if given in (True, "on") else "neither" if given in (False, "off") else given


_Where = Annotated[Literal["both", "map", "view", "neither"], BeforeValidator(_switched)]


class Look(NamedTuple):
    """The cues as they bear on one picture. Two pictures of one pose with equal looks are the same."""

    picture: Seen
    unrelated_walls: bool
    buildings: bool
    trees: bool
    markings: bool
    land_cover: bool
    parked_cars: float
    shadows: bool
    changes: float


class Cues(Settings):
    """What a solver has to go on, and what is there to mislead it. docs/streets.md explains each key."""

    wall_colours: Literal["matched", "unrelated"] = "unrelated"
    buildings: _Where = "both"
    trees: _Where = "both"
    markings: _Where = "both"
    land_cover: _Where = "both"
    parked_cars: float = Field(0.0, ge=0, le=1, description="The share of kerbside places that are taken")
    shadows: bool = False
    changes: float = Field(0.0, ge=0, le=1, description="The share of buildings and trees that one picture lacks")

    def look(self, picture: Seen) -> Look:
        """Of "both", it has only what the two pictures have in common."""
        buildings, trees, markings, land_cover = (
            where in ("both", picture) for where in (self.buildings, self.trees, self.markings, self.land_cover)
        )
        unrelated = picture != "map" and self.wall_colours == "unrelated"
        nuisances = (float(self.parked_cars), self.shadows, float(self.changes))
        return Look(picture, unrelated, buildings, trees, markings, land_cover, *nuisances)
