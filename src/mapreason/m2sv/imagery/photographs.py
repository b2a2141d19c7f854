"""Choosing a source for each of an item's two images, and pairing them."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from PIL import Image
from pydantic import Field, PositiveInt, SerializeAsAny, TypeAdapter, WrapValidator

from ..._io.errors import InputError
from ..._io.files import fingerprint
from ..._io.http import Service
from ..._io.own_code import Function, load_function
from ..._io.settings import Settings, parse_shard
from ..._migrations import as_built
from .base import Drawn, Item, OverheadSource, Rendering, Source, SourceSettings, StreetSource, View
from .google import GoogleOverhead, GoogleStreet
from .orthophotos import GeoTiff, Orthophotos
from .panoramas import Folder, Mapillary, Panoramax

_OurStreet = Drawn | GoogleStreet | Panoramax | Mapillary | Folder
_OurOverhead = Drawn | GoogleOverhead | Orthophotos | GeoTiff


def _own_or_ours(given: Any, ours: Callable[[Any], SourceSettings]) -> SourceSettings:
    """An object as it is, or the class that `source` names. `street: NAME` is short for `street: {source: NAME}`."""
    if isinstance(given, SourceSettings):
        return given
    if isinstance(given, str):
        given = {"source": given}
    if not isinstance(given, dict):
        return ours(given)
    name = str(given.get("source"))
    if ":" not in name:
        return ours(given | {"source": name.lower()})
    TypeAdapter(Function).validate_python(name)
    own = load_function(name).function
    if not (isinstance(own, type) and issubclass(own, SourceSettings)):
        raise ValueError(f"{name} must be a subclass of m2sv.SourceSettings or m2sv.Credited")
    return own.model_validate(given)


if TYPE_CHECKING:
    Street = SourceSettings
    Overhead = SourceSettings
else:
    _CHOSEN = (Field(discriminator="source"), WrapValidator(_own_or_ours), SerializeAsAny())
    Street = Annotated[_OurStreet, *_CHOSEN]
    Overhead = Annotated[_OurOverhead, *_CHOSEN]


class Sources(Settings):
    """Where an item's two images come from, and what may be spent on them."""

    street: Street = Drawn()
    """Where street views come from: one of the sources below, or `file.py:Class` for your own."""
    overhead: Overhead = Drawn()
    """Where maps come from, in the same way."""
    overhead_by_place: dict[str, Overhead] = Field(default_factory=dict)
    """Another source of maps for some places, as in `{"Madrid, Spain": spain}`."""
    accept_google_terms: bool = False
    """A Google source runs only if this is true. Its terms are reported to forbid storing its imagery, and training or
    testing models on it."""
    max_dollars: float = Field(0, ge=0)
    """The most that one build may still have to pay for images, at list price and with no free allowance."""
    max_requests: PositiveInt | None = None
    """The most requests for images that one build may send."""
    concurrency: int = Field(32, ge=1, le=256)
    """How many requests are in flight at once."""
    export: bool = False
    """Notebook 02 writes a copy to publish, in `data/PROFILE/export`."""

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
    def used(self) -> list[SourceSettings]:
        return [self.street, self.overhead, *self.overhead_by_place.values()]

    @property
    def photographic(self) -> bool:
        """Whether any image is a photograph."""
        return not all(isinstance(each, Drawn) for each in self.used)

    @property
    def draws(self) -> bool:
        """Whether any image is drawn, and so needs the extracts."""
        return any(isinstance(each, Drawn) for each in self.used)


# Imagery in which at least one of an item's two images is a photograph. Any two sources pair.

# Raise this whenever the same downloads and settings would be cut differently, beyond the rounding of a colour.
CUTTING_VERSION = 1
_DRAWN = ("drawn from data © OpenStreetMap contributors", "ODbL-1.0")
Opened = TypeVar("Opened", bound=Source)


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
        for chosen in sources.used:
            chosen.check(sources, self.settings)
        if sources.draws:  # Otherwise each worker is spared the renderer's libraries.
            from .rendered import RenderedImagery

            self._drawn = RenderedImagery(extracts or {}, self.settings)
        self.street = self._open(sources.street, StreetSource)  # type: ignore[type-abstract]
        self._overheads = self._open_overheads()
        self._code = {chosen.source: chosen.code_version() for chosen in sources.used}
        # The task is to place the street view, so that is the image which names a score.
        self.source: Literal["rendered", "photographs"] = "photographs" if self.street else "rendered"

    def as_built(self, dataset: Path | str) -> Self:
        """The same, with the defaults that the data set in this folder keeps."""
        other = copy.copy(self)
        other.settings = as_built(self.settings, "rendering", Path(dataset))
        if self.sources.draws:
            other._drawn = self._drawn.as_built(dataset)
        return other

    @property
    def skipped(self) -> dict[str, str]:
        """Each file in a folder of panoramas that cannot be used, with the reason."""
        return dict(self.street.skipped) if self.street else {}

    def _open(self, chosen: SourceSettings, kind: type[Opened]) -> Opened | None:
        if isinstance(chosen, Drawn):
            return None
        source = chosen.open(self.settings, self.cache)
        if not isinstance(source, kind):
            raise InputError(f"{chosen.label}: its `open` must return a m2sv.{kind.__name__} here")
        return source

    def _open_overheads(self) -> dict[Overhead, OverheadSource | None]:
        """The layers of one host share its service, and so its rate limit."""
        services: dict[object, Service] = {}
        opened = {}
        for chosen in dict.fromkeys([self.sources.overhead, *self.sources.overhead_by_place.values()]):
            source = opened[chosen] = self._open(chosen, OverheadSource)  # type: ignore[type-abstract]
            if source and source.images:
                own = source.images
                source.images = services.setdefault((type(own), own.name, *own.key_variables), own)
        return opened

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
        source = self.source_of(item, view)
        if not source:
            return self._drawn.fingerprint(item, view)
        code = self._code[self.sources.street.source if view == "street" else self._chosen(item).source]
        return fingerprint(CUTTING_VERSION, source.identity(self.locate(item)), self.settings.size, *code)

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
            "sv_source": self.sources.street.label,
            "map_source": self._chosen(item).label,
            "sv_licence": street_licence,
            "map_licence": map_licence,
            "sv_pano_id": camera.id if camera else None,
            "sv_date": camera.date if camera else None,
            "sv_distance_m": round(camera.metres_from(item["lat"], item["lng"]), 3) if camera else None,
            "sv_replaced": bool(camera and named and isinstance(named, str) and named != camera.id),
        }
