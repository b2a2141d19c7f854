"""The settings of fetching places and of drawing them."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from .._io.settings import Settings

# How places that are given by name are fetched.


class Fetching(Settings):
    place_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    """Take a circle of this many metres round each named place's centre, in place of its outline."""
    max_place_km2: float = Field(default=2500, gt=0)
    """A named place whose convex hull has more square kilometres than this is refused."""
    fallback_radius_m: float | None = Field(default=None, ge=100, le=20_000)
    """Take a circle of this many metres, but only for a place that would be refused as a point or as too large."""
    allow_missing_places: bool = False
    """Go on, with a warning, without a place that a server failed on. Each run tries it again."""
    roads_only: bool = False
    """Download no buildings or land cover. Only drawn images need them."""
    nominatim_url: str = Field(default="https://nominatim.openstreetmap.org", pattern="^https?://")
    """The server that looks up the names of places."""
    overpass_url: str = Field(default="https://overpass-api.de/api", pattern="^https?://")
    """The server from which named places are downloaded."""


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
    """What a solver has to go on, and what is there to mislead it."""

    wall_colours: Literal["matched", "unrelated"] = "unrelated"
    """`matched` gives a building's walls the colour of its roof. That lets colour alone solve the task, so the data
    set's name then ends in `(matched walls)`."""
    buildings: _Where = "both"
    """Which image shows buildings. Here and below, `on` means `both` and `off` means `neither`."""
    trees: _Where = "both"
    """Which image shows trees."""
    markings: _Where = "both"
    """Which image shows lane lines and crossings."""
    land_cover: _Where = "both"
    """Which image shows grass, woodland floor, fields, water, sand, pitches, squares and car parks."""
    parked_cars: float = Field(0.0, ge=0, le=1)
    """The share of kerbside places that are taken, on streets of 6 m or more. Each image has its own cars."""
    shadows: bool = False
    """Buildings and trees cast shadows. The sun stands anew for each image and junction, so it tells no direction."""
    changes: float = Field(0.0, ge=0, le=1)
    """The share of buildings and trees that only one image has: half of them the map, and half the view."""

    def look(self, picture: Seen) -> Look:
        """Of "both", it has only what the two pictures have in common."""
        buildings, trees, markings, land_cover = (
            where in ("both", picture) for where in (self.buildings, self.trees, self.markings, self.land_cover)
        )
        unrelated = picture != "map" and self.wall_colours == "unrelated"
        nuisances = (float(self.parked_cars), self.shadows, float(self.changes))
        return Look(picture, unrelated, buildings, trees, markings, land_cover, *nuisances)
