"""What a stage of training will take, worked out before it starts: steps, disk, memory, and the batch that fits.

The estimates need no GPU and no weights. They are derived from the model's shape, and have not been set against a GPU.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._io.errors import InputError
from ..evaluation import TransformersModel, cached_folder
from .job import OutOfMemoryError
from .machine import FOUR_BIT_BYTES, stated_parameters
from .settings import Rl, Sft, Stage

GB = 1e9
# The CUDA context, the libraries' work space, and what the allocator loses to gaps.
OVERHEAD_BYTES = 1.5 * GB
# trl scores this many entries of the vocabulary at a time.
VOCABULARY_CHUNK = 32768
CHARACTERS_PER_TOKEN, TEMPLATE_TOKENS = 4, 20


@dataclass(frozen=True)
class Shape:
    """The sizes of a model. `width` is its hidden size, `inner` its MLP's, and `keys` that of a token's keys."""

    parameters: int
    layers: int
    width: int
    inner: int
    queries: int
    keys: int
    vocabulary: int
    token_side: int = 32  # The pixels along one side of an image's token.
    note: str = ""

    @classmethod
    def of(cls, model: TransformersModel) -> "Shape":
        """From the model's config.json, or else that of a usual model with as many parameters as are stated."""
        with suppress(LookupError, TypeError, ValueError):
            return cls._from_config(_config(model))
        missing = f"The config of {model.model} could not be fetched, or does not give its sizes"
        parameters = stated_parameters(model)
        if not parameters:
            raise InputError(f"{missing}. State its billions of parameters as student.parameters_b.")
        width = round(math.sqrt(parameters / (18 * 36)))
        note = f"{missing}, so it is taken to have {parameters / 1e9:g} billion parameters, in a usual shape."
        return cls(parameters, 36, width, 4 * width, width, min(width, 1024), 152_000, note=note)

    @classmethod
    def _from_config(cls, config: Mapping[str, Any]) -> "Shape":
        text, vision = config.get("text_config", config), config.get("vision_config", {})
        layers, width, inner = text["num_hidden_layers"], text["hidden_size"], text["intermediate_size"]
        heads = text["num_attention_heads"]
        head = text.get("head_dim") or width // heads
        queries, keys = heads * head, text.get("num_key_value_heads", heads) * head
        embeddings = text["vocab_size"] * width * (1 if config.get("tie_word_embeddings") else 2)
        tower = 12 * vision.get("depth", vision.get("num_hidden_layers", 12)) * vision.get("hidden_size", 768) ** 2
        parameters = layers * width * (2 * queries + 2 * keys + 3 * inner) + embeddings + tower
        side = vision.get("patch_size", 16) * vision.get("spatial_merge_size", config.get("scale_factor", 2))
        return cls(parameters, layers, width, inner, queries, keys, text["vocab_size"], side)

    def tokens(self, characters: int, images: int = 0, side: int = 0) -> int:
        """Roughly, of a prompt with so many square `images`."""
        return TEMPLATE_TOKENS + characters // CHARACTERS_PER_TOKEN + images * math.ceil(side / self.token_side) ** 2

    def adapter_parameters(self, settings: Stage) -> int:
        others = {"q_proj": self.queries, "o_proj": self.queries, "k_proj": self.keys, "v_proj": self.keys}
        sides = self.layers * sum(self.width + others.get(name, self.inner) for name in settings.lora.targets)
        if settings.lora.connector:
            sides += 24 * self.width
        return settings.lora.rank * sides


def _config(model: TransformersModel) -> dict[str, Any]:
    """The model's config.json, from this machine or else from the hub. Nothing is saved. Empty if it cannot be had."""
    import httpx2
    import huggingface_hub as hub

    with suppress(OSError, ValueError, RuntimeError, httpx2.HTTPError):
        folder = cached_folder(model.model, model.revision, ["config.json"])
        if folder and (folder / "config.json").exists():
            return dict(json.loads((folder / "config.json").read_bytes()))
        url = hub.hf_hub_url(model.model, "config.json", revision=model.revision)
        reply = hub.get_session().get(url, headers=hub.utils.build_hf_headers(), timeout=10, follow_redirects=True)
        return dict(reply.raise_for_status().json())
    return {}


def planned_steps(examples: int, settings: Stage) -> int:
    each = settings.generations if isinstance(settings, Rl) else 1
    return settings.max_steps or math.ceil(settings.epochs * math.ceil(examples * each / settings.per_step))


def memory_gb(shape: Shape, model: TransformersModel, settings: Stage, prompt: int, reply: int) -> float:
    """The peak on one GPU, for examples of so many tokens of `prompt` and `reply`. vLLM's share is not counted."""
    number = 4 if model.dtype == "float32" else 2
    weights: float = shape.parameters * number
    if model.load_in_4bit:  # The embeddings are not quantised.
        weights = shape.parameters * FOUR_BIT_BYTES + shape.vocabulary * shape.width * number
    # Gradients and Adam's two moments. An adapter and its reference copy come on top of those, all in float32.
    trained = 3 * weights if _is_full(settings) else 5 * 4 * shape.adapter_parameters(settings)

    # For each token. An adapter works in float32.
    one_layer = 4 * (6 * shape.width + 2 * shape.queries + 4 * shape.inner)
    kept = shape.layers * one_layer
    if settings.activation_checkpointing is not False:
        kept = shape.layers * shape.width * number + 2 * one_layer
    logits = 3 * 4 * min(shape.vocabulary, VOCABULARY_CHUNK)
    passing = settings.batch_size * ((prompt + reply) * kept + reply * logits)

    drawing = 0
    if isinstance(settings, Rl) and not settings.vllm:
        cache = 2 * shape.layers * shape.keys * number
        drawing = settings.replies_at_once // settings.world_size * ((prompt + reply) * cache + prompt * one_layer)
    return (weights + trained + max(passing, drawing) + OVERHEAD_BYTES) / GB


def disk_gb(shape: Shape, settings: Stage, steps: int) -> float:
    """The most that a stage's checkpoints take, with their optimiser states, and any merged model."""
    checkpoints = math.ceil(steps / settings.check_every)
    if isinstance(settings, Sft) and not settings.keep_all:
        checkpoints = min(checkpoints, 3)
    each = 3 * 2 * shape.parameters if _is_full(settings) else 4 * 4 * shape.adapter_parameters(settings)
    merged = 2 * shape.parameters if isinstance(settings, Rl) and settings.export else 0
    return (checkpoints * each + merged) / GB


def _is_full(settings: Stage) -> bool:
    return isinstance(settings, Sft) and settings.method == "full"


def smaller_batches(settings: Stage) -> Iterator[Stage]:
    """`settings`, and then the same with ever smaller batches and more passes, so that a step has as many examples."""
    yield settings
    in_a_step = settings.batch_size * settings.accumulation
    while settings.batch_size > 1:
        size = max(each for each in range(1, settings.batch_size) if settings.batch_size % each == 0)
        changes = {"batch_size": size, "accumulation": in_a_step // size}
        if isinstance(settings, Rl):
            fewer = settings.replies_at_once * size // settings.batch_size
            # Within one step the weights do not change, so its replies may be drawn in several parts.
            if settings.per_step % settings.replies_at_once == 0 and fewer % settings.generations == 0:
                changes["generation_batch_size"] = fewer
        settings = settings.model_copy(update=changes)
        yield settings


def fit_batch(settings: Stage, attempt: Callable[[Stage], float]) -> tuple[Stage, float]:
    """The first of `smaller_batches` for which `attempt` does not run out of memory, and what it returned."""
    for smaller in smaller_batches(settings):
        with suppress(OutOfMemoryError):
            return smaller, attempt(smaller)
    remedies = "Lower the student's image_size, or set its `load_in_4bit: true`"
    if isinstance(settings, Rl):
        remedies += ", or lower rl.max_tokens or rl.generations"
    raise InputError(f"the longest example does not fit in this GPU's memory, even in a batch of one. {remedies}.")
