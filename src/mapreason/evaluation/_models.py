"""An entry of a profile's `models` list, which knows what shapes its replies, and how to open its back end."""

from typing import Annotated, Any, ClassVar

from pydantic import (
    Field,
    PositiveInt,
)

from .._core.settings import InputFile, Settings
from ._exchange import Backend

QWEN_THINKING = r"(?i)qwen.*think|qwq|qvq|qwen3\.\d"
GREEDY_QWEN = (
    "Qwen's model cards ask for sampling: at temperature 0 a thinking model can repeat itself until its tokens run "
    "out. Set the card's `temperature` (1.0 for Qwen3-VL Thinking), which starts a new run"
)


class Model(Settings):
    """What every model has: a `name` for its run, a `limit` on its items, and a `prompt` file of its own.

    A large map reaches it as at most `max_images` tiles of `tile_size` pixels a side.
    """

    # Changing one of these keeps the replies that are already logged. Prompts and tiles are part of each request.
    _NEUTRAL: ClassVar[set[str]] = {"name", "limit", "prompt", "tile_size", "max_images"}

    name: str = Field("", max_length=80)
    limit: PositiveInt | None = None
    prompt: InputFile | None = None
    tile_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    max_images: int = Field(20, ge=1, le=3600)

    def describe(self) -> dict[str, Any]:
        """The run's name, and the model, scoring mode and image size to show beside its score."""
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """All that shapes this model's replies. Defaults are left out, so that a new setting spoils no old log."""
        settings = self.model_dump(mode="json", exclude=self._NEUTRAL, exclude_defaults=True)
        return settings | {"backend": getattr(self, "backend", type(self).__name__)}

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        """Whether a `stored` identity names the same model as this one's `identity`, though the two differ."""
        return False

    def cautions(self) -> list[str]:
        """Settings that work, but give a score that misleads."""
        return []

    def check(self) -> None:
        """Raise InputError now for what would otherwise stop the run when this model's turn came."""

    def open(self) -> Backend:
        """Load or connect. The loop calls this only when there is something to ask."""
        raise NotImplementedError

    def dollars(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        """What a reply cost, if prices and token counts are known."""
        return None

    def budget(self) -> float | None:
        """The most that one run may cost, in dollars."""
        return None

    def token_limit(self) -> int | None:
        """The most output tokens that a server is asked to bill for one reply."""
        return None

    def limit_is_known_to_hold(self) -> bool:
        """Whether `token_limit` can be relied on before any reply has been cut off by it."""
        return False

    def _description(self, model: str, scoring: str, image_size: str, name: str = "") -> dict[str, Any]:
        return {"run": self.name or name or model, "model": model, "scoring": scoring, "image_size": image_size}
