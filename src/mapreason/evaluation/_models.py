"""The entries of a profile's `models` list. Each knows what shapes its replies, and how to open its back end."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from .._errors import InputError
from .._settings import InputFile, InputFolder, Settings
from ._baselines import ConstantBackend, RandomBackend
from ._exchange import Backend
from ._weights import same_weights, weights_folder, weights_version

OPENAI_URL = "https://api.openai.com/v1"
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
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


class RandomModel(Model):
    """Picks one of the options at random."""

    backend: Literal["random"] = "random"
    seed: NonNegativeInt = 0

    def describe(self) -> dict[str, Any]:
        return self._description("Random", "baseline", "none")

    def open(self) -> Backend:
        return RandomBackend(self.seed)


class ConstantModel(Model):
    """Always gives the same letter."""

    backend: Literal["constant"] = "constant"
    letter: str = Field("A", pattern="^[A-Z]$")

    def describe(self) -> dict[str, Any]:
        return self._description(f"Always {self.letter}", "baseline", "none")

    def open(self) -> Backend:
        return ConstantBackend(self.letter)


class TransformersModel(Model):
    """A model from the Hugging Face hub or a folder, run on this machine."""

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {"batch_size", "device", "model", "revision", "adapter"}

    backend: Literal["transformers"] = "transformers"
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    revision: str | None = None
    adapter: InputFolder | None = None
    scoring: Literal["generate", "letters"] = "generate"
    image_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    max_tokens: PositiveInt = 1024
    temperature: NonNegativeFloat = 0
    repetition_penalty: PositiveFloat = 1
    seed: NonNegativeInt = 0
    load_in_4bit: bool = False
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    batch_size: PositiveInt = 4

    def describe(self) -> dict[str, Any]:
        model = Path(self.model).name + (f" + {self.adapter.name}" if self.adapter else "")
        return self._description(model, self.scoring, f"{self.image_size} px" if self.image_size else "model's own")

    def identity(self) -> dict[str, Any]:
        weights = weights_version(weights_folder(self.model, self.revision), self.revision)
        return super().identity() | {"weights": weights, "adapter": self.adapter and weights_version(self.adapter)}

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        return stored | {"weights": ""} == identity | {"weights": ""} and same_weights(
            str(stored.get("weights")), identity["weights"]
        )

    def cautions(self) -> list[str]:
        greedy = self.scoring == "generate" and not self.temperature
        return [GREEDY_QWEN] if greedy and re.search(QWEN_THINKING, self.model) else []

    def check(self) -> None:
        weights_folder(self.model, self.revision, files=["config.json"])

    def open(self) -> Backend:
        from ._transformers import TransformersBackend

        return TransformersBackend(self)


class OpenAIModel(Model):
    """A model behind an OpenAI-compatible server. Prices are in dollars for a million tokens."""

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {
        *("api_key_env", "concurrency", "attempts", "timeout_s", "input_price", "output_price", "max_dollars"),
        "rebuys",
    }

    backend: Literal["openai"] = "openai"
    model: str
    base_url: str = OPENAI_URL
    api_key_env: str | None = None
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    reasoning_effort: str | None = None
    detail: Literal["auto", "low", "high", "original"] | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)
    concurrency: int = Field(8, ge=1, le=512)
    attempts: int = Field(5, ge=1, le=20)
    timeout_s: PositiveFloat = 600
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    max_dollars: PositiveFloat | None = None
    rebuys: NonNegativeInt = Field(0, description="How often to buy again what was billed, failed and was set aside")

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.username
            or parts.password
            or parts.query
        ):
            raise ValueError("give a plain address such as http://127.0.0.1:8000/v1; a key goes in the environment")
        return url.rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the name of a variable, such as OPENAI_API_KEY, and never the key itself")
        return name

    @model_validator(mode="after")
    def _priced_if_capped(self) -> Self:
        prices = (self.input_price, self.output_price)
        if None in prices and (self.max_dollars or prices != (None, None)):
            raise ValueError("give both input_price and output_price, in dollars for a million tokens")
        return self

    def describe(self) -> dict[str, Any]:
        return self._description(
            self.model, "generate", f"as stored, detail {self.detail}" if self.detail else "as stored"
        )

    def api_key(self) -> str | None:
        """The key from the environment. OpenAI's key goes to another server only if `api_key_env` names it."""
        variable = self.api_key_env or ("OPENAI_API_KEY" if self.base_url == OPENAI_URL else None)
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(f"{self.describe()['run']}: set the environment variable {variable} to your API key")
        return key

    def cautions(self) -> list[str]:
        template = self.extra_body.get("chat_template_kwargs")
        switches = self.extra_body | (template if isinstance(template, dict) else {})
        thinks = "qwen" in self.model.lower() and switches.get("enable_thinking")
        thinks = thinks or (re.search(QWEN_THINKING, self.model) and switches.get("enable_thinking", True))
        return [GREEDY_QWEN] if thinks and self.extra_body.get("temperature", self.temperature) == 0 else []

    def check(self) -> None:
        self.api_key()

    def open(self) -> Backend:
        from ._openai import OpenAIBackend

        return OpenAIBackend(self)

    def dollars(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        if self.input_price is None or self.output_price is None or input_tokens is None or output_tokens is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6

    def budget(self) -> float | None:
        return self.max_dollars

    def token_limit(self) -> int | None:
        sent: dict[str, Any] = {"max_completion_tokens": self.max_tokens} | self.extra_body
        return max((sent[name] for name in TOKEN_LIMITS if isinstance(sent.get(name), int)), default=None)

    def limit_is_known_to_hold(self) -> bool:
        # Servers that ignore the newer name of the field know the older one.
        documented = urlsplit(self.base_url).hostname in ("api.openai.com", "api.anthropic.com")
        return documented or isinstance(self.extra_body.get("max_tokens"), int)


AnyModel = Annotated[RandomModel | ConstantModel | TransformersModel | OpenAIModel, Field(discriminator="backend")]
