"""Each camera's view and each square's map, from a profile's imagery, as files named by what shaped them."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..._core.errors import InputError
from ..._core.files import file_digest, fingerprint, write_whole
from ..._core.http import MissingError, UnavailableError, concurrently
from ..._core.journal import leave_undone
from ..._core.jpeg import jpeg
from ..._core.pictures import UNREADABLE, open_picture
from ..._core.progress import progress
from ..._migrations import as_built
from ...osm._cues import Seen
from ...osm._scene.cued import CuedScene
from .._dataset.stored import is_whole
from .._imagery.photographs import CUTTING_VERSION, Photographs
from .._imagery.protocol import DRAWN_CREDIT, Item
from .._imagery.rendered import RenderedImagery
from .._imagery.rendering_settings import Rendering
from .._imagery.settings import Sources
from .._imagery.source import OverheadSource, Source
from .._imagery.sources.google_settings import GoogleOverhead
from .cameras import Camera, standing
from .grid import GRID_VERSION, with_grid
from .ground import Square
from .settings import MAX_PHOTOGRAPH_SIDE, Locating

PANORAMA_REACH_M = 10
# Spots in a row that may have no view before a place is given up. A folder of panoramas is searched to the end.
PATIENCE = 300


class Picture(NamedTuple):
    """A file, how to `make` it, and the `urls` that its `source` must fetch first."""

    path: Path
    make: Callable[[], Image.Image]
    credit: str
    source: Source | None = None
    urls: Sequence[str] = ()


class _Anywhere(RenderedImagery):
    """Draws maps with no camera at their centre, which may thus be on a roof or out at sea."""

    def _scene(self, item: Item, picture: Seen) -> CuedScene:
        scene = copy.copy(super()._scene({**item, "lat": item["sv_lat"], "lng": item["sv_lng"]}, picture))
        scene.buildings_over = lambda frame: np.empty(0, int)  # type: ignore[method-assign]
        return scene


class Pictures:
    """Naming a picture costs nothing. `make` writes those that `folder`, which is two below the run's, lacks."""

    def __init__(
        self,
        folder: Path,
        extracts: Mapping[str, Path],
        settings: Locating,
        rendering: Rendering,
        sources: Sources,
        downloads: Path,
    ) -> None:
        rendering = as_built(rendering, "rendering", folder.parents[1] / "dataset")
        self._folder, self._settings, self._rendering, self._sources = folder, settings, rendering, sources
        self._drawn, self._maps = RenderedImagery(extracts, rendering), _Anywhere(extracts, rendering)
        self._photographs = Photographs(sources, downloads, rendering, extracts=extracts)
        self._street, self._overhead = self._photographs.street, cache(self._open_overhead)
        self.source = "photographs" if self._street or settings.photographs else "rendered"
        self.fov = float(rendering.fov)
        self.patience = np.inf if self._street and not self._street.images else PATIENCE

    def side(self, width_m: int) -> int:
        return self._settings.side(width_m, self._rendering.size)

    def settle(self, camera: Camera) -> Camera | None:
        """A drawn camera if it has enough to go by, or the camera moved to the nearest panorama."""
        if not self._street:
            wanted = self._settings.min_buildings if self._rendering.cues.look("view").buildings else 0
            return camera if not wanted or self._drawn.in_sight(camera)["buildings"] >= wanted else None
        try:
            found = self._street.nearest(camera["lat"], camera["lng"], PANORAMA_REACH_M)
        except UnavailableError as error:
            # Going on would give the later cameras other names on another day, and so orphan their replies.
            raise InputError(f"the search for panoramas failed, so run this again later: {error}") from None
        return found and standing(camera["place"], found.lat, found.lng, camera["answer_heading"]) | {"camera": found}

    def view(self, camera: Camera) -> Picture:
        if file := camera.get("file"):
            path = self._path("view", file_digest(file), MAX_PHOTOGRAPH_SIDE)
            return Picture(path, partial(_without_tags, file), "Street view: own photograph.")
        path = self._path("view", self._photographs.fingerprint(camera, "street"))
        make = partial(self._photographs.street_view, camera)
        if not self._street:
            return Picture(path, make, DRAWN_CREDIT)
        credit = _credit("Street view", camera["camera"].credit, camera["camera"].licence)
        return Picture(path, make, credit, self._street, self._street.urls(camera))

    def map(self, square: Square, camera: Camera) -> Picture:
        """`camera` is any that the square shows."""
        item = camera | {"lat": square.lat, "lng": square.lng}
        side, drawn = self.side(square.width_m), copy.copy(self._maps)
        drawn.settings = self._rendering.model_copy(update={"size": side, "map_width_m": square.width_m})
        chosen = self._sources.overhead_by_place.get(camera["place"], self._sources.overhead)
        if source := self._overhead(chosen, drawn.settings):
            path = self._path("map", GRID_VERSION, CUTTING_VERSION, source.identity(item), side, square.width_m)
            about = _credit("Map", source.credit, source.licence), source, source.urls(item)
            return Picture(path, lambda: with_grid(source.image(item), square.width_m), *about)
        path = self._path("map", GRID_VERSION, drawn.fingerprint(item, "overhead"))
        return Picture(path, lambda: with_grid(drawn.overhead(item), square.width_m), DRAWN_CREDIT)

    def approve(self, pictures: Sequence[Picture]) -> None:
        """State what these still cost, and refuse it if it passes a cap."""
        wanted = {
            url: each.source.dollars_each
            for each in _missing(pictures)
            for url in each.urls
            if each.source and each.source.images and not each.source.images.has(url)
        }
        dollars, caps = sum(wanted.values()), self._sources
        cost = f"`locate` needs {len(wanted):,} more image requests, at most ${dollars:,.2f}."
        if dollars > caps.max_dollars + 1e-6:
            raise InputError(f"{cost} That is over imagery.max_dollars ({caps.max_dollars:g}).")
        if caps.max_requests and len(wanted) > caps.max_requests:
            raise InputError(f"{cost} That is over imagery.max_requests ({caps.max_requests:,}).")
        if wanted:
            print(cost, file=sys.stderr, flush=True)

    def make(self, pictures: Sequence[Picture]) -> dict[Path, str]:
        """Returns the reason for each that cannot be had. Downloads come first, and the rest are made in order."""
        missing, failed = _missing(pictures), {}
        fetched = [each for each in missing if each.urls]
        ends = concurrently(_fetch, fetched, self._sources.concurrency, "Fetching images", "image") if fetched else []
        for each, error in zip(fetched, ends, strict=True):
            if error:
                failed[each.path] = str(error)
                if not isinstance(error, MissingError):
                    leave_undone("some images could not be downloaded")
        for each in progress([x for x in missing if x.path not in failed], description="Drawing", unit="image"):
            try:
                write_whole(each.path, jpeg(each.make().convert("RGB"), self._rendering.jpeg_quality, comment=b""))
            except UnavailableError as problem:
                failed[each.path] = str(problem)
        return failed

    def _open_overhead(self, chosen: Any, rendering: Rendering) -> OverheadSource | None:
        if isinstance(chosen, GoogleOverhead):  # A fixed zoom would be a fixed width.
            chosen = chosen.model_copy(update={"zoom": None})
        return chosen.open(rendering, self._photographs.cache)

    def _path(self, kind: str, *shaped_by: object) -> Path:
        return self._folder / f"{kind}-{fingerprint(*shaped_by, self._rendering.jpeg_quality)}.jpg"


def _missing(pictures: Sequence[Picture]) -> list[Picture]:
    return [each for path, each in {each.path: each for each in pictures}.items() if not is_whole(path)]


def _fetch(picture: Picture) -> None:
    if picture.source and picture.source.images:
        for url in picture.urls:
            picture.source.images.get(url)


def _credit(what: str, credit: str, licence: str) -> str:
    return f"{what}: {credit} ({licence or 'not for sharing'})."


def _without_tags(file: Path) -> Image.Image:
    """Upright, and no larger than a model takes. Its tags would tell the answer."""
    try:
        image = open_picture(file, width_needed=MAX_PHOTOGRAPH_SIDE)
    except (*UNREADABLE, Image.DecompressionBombError):
        raise InputError(f"{file}: not a readable picture; save it as a JPEG, or take it off the list") from None
    image.thumbnail((MAX_PHOTOGRAPH_SIDE,) * 2, Image.Resampling.LANCZOS)
    image.info.clear()
    return image
