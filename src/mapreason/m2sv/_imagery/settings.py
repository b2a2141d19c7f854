"""The `imagery` block of a profile: where street views and maps come from."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt

from ..._core.settings import Settings, one_of
from ..._core.shard import parse_shard
from . import sources
from .source_settings import SourceSettings
from .sources.drawn import Drawn


def _named(given: Any) -> Any:
    """`street: panoramax` is short for `street: {source: panoramax}`."""
    given = {"source": given} if isinstance(given, str) else given
    return given | {"source": str(given.get("source")).lower()} if isinstance(given, dict) else given


if TYPE_CHECKING:
    Street = SourceSettings
    Overhead = SourceSettings
else:
    Street = Annotated[one_of("source", sources.__name__, sources.STREETS), BeforeValidator(_named)]
    Overhead = Annotated[one_of("source", sources.__name__, sources.OVERHEADS), BeforeValidator(_named)]


class Sources(Settings):
    """Where an item's two images come from, and what may be spent on them. docs/photographs.md explains each key."""

    street: Street = Drawn()
    overhead: Overhead = Drawn()
    overhead_by_place: dict[str, Overhead] = Field(default_factory=dict)
    accept_google_terms: bool = False
    max_dollars: float = Field(0, ge=0)
    max_requests: PositiveInt | None = None
    concurrency: int = Field(32, ge=1, le=256)
    export: bool = False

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
