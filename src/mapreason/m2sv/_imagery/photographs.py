"""Imagery in which at least one of an item's two images is a photograph. Any two sources pair."""

import base64
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from ..._core.errors import InputError
from ..._core.files import fingerprint
from ..._core.keys import secret
from ..._core.service import Service
from . import google
from .open_streets import MapillaryViews, PanoramaxViews
from .orthophotos import LocalOrthophoto, ServedOrthophotos
from .own_panoramas import FolderViews
from .protocol import Item, View
from .rendering_settings import Rendering
from .settings import (
    GOOGLE_TERMS,
    Folder,
    GeoTiff,
    GoogleOverhead,
    GoogleStreet,
    Mapillary,
    Orthophotos,
    Overhead,
    Panoramax,
    Sources,
)
from .source import OverheadSource, Source, StreetSource

# Raise this whenever the same downloads and settings would be cut differently, beyond the rounding of a colour.
CUTTING_VERSION = 1
_DRAWN = ("drawn from data © OpenStreetMap contributors", "ODbL-1.0")


class Photographs:
    """Street views and maps from `sources`, for `sample` and `build_dataset`. Downloads are kept in `cache`.

    A camera stands at most `within_m` from its junction. `extracts` are needed only for an image that is drawn.
    Making one sends no request, and refuses a missing key, unaccepted terms and unusable files.
    """

    def __init__(
        self,
        sources: Sources,
        cache: str | Path,
        settings: Rendering | None = None,
        within_m: float = 5,
        extracts: Mapping[str, str | Path] | None = None,
    ) -> None:
        self.sources, self.settings, self.within_m = sources, settings or Rendering(), within_m
        self.cache = Path(cache).absolute() / "imagery"
        _check_access(sources, self.settings)
        if sources.draws:  # Otherwise each worker is spared the renderer's libraries.
            from .rendered import RenderedImagery

            self._drawn = RenderedImagery(extracts or {}, self.settings)
        self.street = self._street()
        services: dict[str, Service] = {}
        made = {
            each: self._overhead(each, services) for each in {sources.overhead, *sources.overhead_by_place.values()}
        }
        self._overheads: dict[Overhead, OverheadSource | None] = made
        # The task is to place the street view, so that is the image which names a score.
        self.source: Literal["rendered", "photographs"] = "photographs" if self.street else "rendered"

    @property
    def skipped(self) -> dict[str, str]:
        """Each file in a folder of panoramas that cannot be used, with the reason."""
        return self.street.skipped if isinstance(self.street, FolderViews) else {}

    def _street(self) -> StreetSource | None:
        match chosen := self.sources.street:
            case GoogleStreet():
                return google.StreetViews(chosen, self.settings, self.cache)
            case Panoramax():
                return PanoramaxViews(chosen, self.settings, self.cache)
            case Mapillary():
                return MapillaryViews(chosen, self.settings, self.cache)
            case Folder():
                return FolderViews(chosen, self.settings)
        return None

    def _overhead(self, chosen: Overhead, services: dict[str, Service]) -> OverheadSource | None:
        match chosen:
            case GoogleOverhead():
                return google.StaticMaps(chosen, self.settings, self.cache)
            case Orthophotos():
                return ServedOrthophotos(chosen, self.settings, self.cache, services)
            case GeoTiff():
                return LocalOrthophoto(chosen, self.settings)
        return None

    def _chosen(self, item: Item) -> Overhead:
        return self.sources.overhead_by_place.get(item.get("place", ""), self.sources.overhead)

    def source_of(self, item: Item, view: View) -> Source | None:
        """None for an image that is drawn."""
        return self.street if view == "street" else self._overheads[self._chosen(item)]

    def locate(self, item: Item) -> Item:
        """The item with its `camera`, which may take a free request or two."""
        if not self.street or "camera" in item:
            return item
        return {**item, "camera": self.street.camera(item, self.within_m)}

    def overhead(self, item: Item) -> Image.Image:
        """The north-up map centred on the item's `lat` and `lng`, without arrows."""
        source = self.source_of(item, "overhead")
        return source.image(item) if source else self._drawn.overhead(item)

    def street_view(self, item: Item) -> Image.Image:
        """The view from the item's panorama along `answer_heading`, in degrees clockwise from north."""
        return self.street.image(self.locate(item)) if self.street else self._drawn.street_view(item)

    def fingerprint(self, item: Item, view: View) -> str:
        """A digest of everything that shapes one of the two images."""
        if source := self.source_of(item, view):
            return fingerprint(CUTTING_VERSION, source.identity(self.locate(item)), self.settings.size)
        return self._drawn.fingerprint(item, view)

    def _terms(self, item: Item) -> dict[str, tuple[str, str]]:
        camera, overhead = self.locate(item).get("camera"), self._overheads[self._chosen(item)]
        return {
            "Street view": (camera.credit, camera.licence) if camera else _DRAWN,
            "Map": (overhead.credit, overhead.licence) if overhead else _DRAWN,
        }

    def credit(self, item: Item) -> str:
        """The attribution and licences that must travel with the item's images."""
        terms = self._terms(item).items()
        parts = [f"{name}: {credit} ({licence or 'not for sharing'})." for name, (credit, licence) in terms]
        return " ".join([*parts, "Junctions: © OpenStreetMap contributors (ODbL-1.0)."])

    def provenance(self, item: Item) -> dict[str, Any]:
        """The further columns of a data set with photographs. An empty licence forbids sharing."""
        (_, street_licence), (_, map_licence) = self._terms(item).values()
        camera, named = self.locate(item).get("camera"), item.get("sv_pano_id")
        return {
            "sv_source": self.sources.street.source,
            "map_source": self._chosen(item).source,
            "sv_licence": street_licence,
            "map_licence": map_licence,
            "sv_pano_id": camera.id if camera else None,
            "sv_date": camera.date if camera else None,
            "sv_distance_m": round(camera.metres_from(item["lat"], item["lng"]), 3) if camera else None,
            "sv_replaced": bool(camera and named and isinstance(named, str) and named != camera.id),
        }


def _check_access(sources: Sources, rendering: Rendering) -> None:
    for chosen in sources.used:
        if isinstance(chosen, GoogleStreet | GoogleOverhead):
            if not sources.accept_google_terms:
                raise InputError(GOOGLE_TERMS)
            try:
                base64.b64decode(secret(chosen.secret_env), b"-_", validate=True)
            except ValueError:
                raise InputError(f"{chosen.secret_env} is not a URL signing secret; copy it again, whole") from None
        if (variable := getattr(chosen, "key_env", None)) and not secret(variable):
            raise InputError(f"the source '{chosen.source}' needs a key in the environment variable {variable}")
        if variable and not (secret(variable).isascii() and secret(variable).isprintable()):
            raise InputError(f"{variable} holds characters that no key has; copy it again")
        if isinstance(chosen, GoogleStreet) and (rendering.size > google.MAX_SIDE or rendering.fov > google.MAX_FOV):
            raise InputError("Google Street View gives at most 640 px and 120°; lower rendering.size or rendering.fov")
        if isinstance(chosen, GoogleOverhead) and chosen.zoom:
            widest = math.floor(google.MAX_SIDE * google.ZOOM_0_METRES_PER_PIXEL / 2**chosen.zoom)
            if widest > rendering.map_width_m:
                raise InputError(
                    f"at zoom {chosen.zoom} a map is up to {widest} m wide; set rendering.map_width_m to that, "
                    "so that the maps of two splits cannot overlap"
                )
