"""The source that draws both of an item's images from OpenStreetMap geometry."""

import copy
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from PIL import Image

from ..._io.errors import InputError
from ..._io.files import fingerprint
from ..._migrations import as_built
from ...osm import (
    CuedScene,
    Cues,
    Looks,
    Scene,
    Seen,
    Sight,
    StreetView,
    draw_overhead,
    extract_digest,
    landmarks,
)
from .base import DRAWN_CREDIT, Item, Rendering, View

# Raising either renames every image, and so redraws built data sets: _migrations must first keep their names.
RENDERER_VERSION, CUES_VERSION = 4, 1


@lru_cache(maxsize=1)
def _load_scene(extract: Path, digest: str, with_underground: bool) -> Looks:
    """One scene at a time, so that memory does not grow with the number of places."""
    return Looks(Scene(extract, with_underground))


class RenderedImagery:
    """Maps and street views drawn from OSM files. `extracts` gives the file for each `place` of a blueprint."""

    source: Literal["rendered", "photographs"] = "rendered"
    draws_both = True

    def __init__(self, extracts: Mapping[str, str | Path], settings: Rendering | None = None) -> None:
        self.settings = settings or Rendering()
        self.extracts = {place: Path(path).absolute() for place, path in extracts.items()}
        self._digests = {place: extract_digest(path) for place, path in self.extracts.items()}

    def as_built(self, dataset: Path | str) -> Self:
        """The same, with the defaults that the data set in this folder keeps."""
        return self.with_settings(as_built(self.settings, "rendering", Path(dataset)))

    def with_cues(self, cues: Cues) -> Self:
        """The same places and settings under other `cues`."""
        return self.with_settings(self.settings.model_copy(update={"cues": cues}))

    def with_settings(self, settings: Rendering) -> Self:
        other = copy.copy(self)
        other.settings = settings
        return other

    def overhead(self, item: Item) -> Image.Image:
        """The north-up map centred on the item's `lat` and `lng`, without arrows."""
        scene = self._scene(item, "map")
        return draw_overhead(
            scene, item["lat"], item["lng"], size=self.settings.size, width_m=self.settings.map_width_m
        )

    def street_view(self, item: Item) -> Image.Image:
        """The view from the item's `sv_lat` and `sv_lng` along `answer_heading`, in degrees clockwise from north."""
        return self._view(item).draw()

    def sight(self, item: Item) -> Sight:
        """The buildings, trees and road openings in the item's street view."""
        pose = (item["sv_lat"], item["sv_lng"], item["answer_heading"])
        return Sight(self._scene(item, "view"), *pose, fov=self.settings.fov)

    def in_sight(self, item: Item) -> dict[str, int]:
        """How many `buildings` and `trees` the item's street view shows within half the map's width of the camera."""
        buildings, trees = self._view(item).in_sight(self.settings.map_width_m / 2)
        return {"buildings": buildings, "trees": trees}

    def landmarks(self, item: Item, heading: float) -> tuple[str, str]:
        """What the item's camera would have on its left and right, facing `heading` degrees clockwise from north."""
        pose = (item["sv_lat"], item["sv_lng"], heading)
        return landmarks(
            self._scene(item, "both"), *pose, fov=self.settings.fov, within_m=self.settings.map_width_m / 2
        )

    def nearest_buildings(self, item: Item) -> tuple[float, float]:
        """Metres to the nearest building in the left and in the right half of the item's street view, or infinity."""
        return self.sight(item).nearest_walls()

    def fingerprint(self, item: Item, view: View) -> str:
        """A digest of everything that shapes one of the two images: the extract's bytes, the pose and the settings."""
        if view == "overhead":
            pose = (item["lat"], item["lng"], self.settings.map_width_m)
        else:
            pose = (item["sv_lat"], item["sv_lng"], self.settings.fov)
        heading = item["answer_heading"] % 360 if view == "street" else 0
        numbers = [float(number) for number in (*pose, heading, self.settings.size)]
        cues = self.settings.cues
        look = [CUES_VERSION, cues.look("map" if view == "overhead" else "view")]
        if self.settings.short_fingerprints and cues.look("both") == Cues(wall_colours="matched").look("both"):
            look = []
        return fingerprint(RENDERER_VERSION, self._extract(item)[1], view, numbers, *look)

    def credit(self, item: Item) -> str:
        """The attribution that must travel with the item's images."""
        return DRAWN_CREDIT

    def _extract(self, item: Item) -> tuple[Path, str]:
        if item["place"] not in self.extracts:
            known = ", ".join(f"'{place}'" for place in self.extracts) or "no place"
            raise InputError(
                f"no extract for the place '{item['place']}', only for {known}; "
                "add it to `extracts` or `places`, or sample the blueprint again"
            )
        return self.extracts[item["place"]], self._digests[item["place"]]

    def _scene(self, item: Item, picture: Seen) -> CuedScene:
        """What one `picture` shows of the item's place."""
        extract, digest = self._extract(item)
        looks = _load_scene(extract, digest, self.settings.kept_underground)
        if not looks.scene.covers(item["lat"], item["lng"]):
            raise InputError(f"{extract}: holds nothing at {item['lat']}, {item['lng']}; sample the blueprint again")
        return looks[self.settings.cues.look(picture)]

    def _view(self, item: Item) -> StreetView:
        pose = (item["sv_lat"], item["sv_lng"], item["answer_heading"])
        return StreetView(self._scene(item, "view"), *pose, size=self.settings.size, fov=self.settings.fov)
