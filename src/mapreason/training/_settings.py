"""The `sft` and `rl` blocks of a profile. docs/training.md explains each key."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from .._core.settings import Settings

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class Lora(Settings):
    """The shape of a new adapter. `targets` are layers of the language model, never of the vision tower."""

    rank: int = Field(16, ge=1, le=1024)
    alpha: PositiveInt = 32
    dropout: float = Field(0.05, ge=0, lt=1)
    targets: list[str] = Field(PROJECTIONS, min_length=1)


class Stage(Settings):
    """What both kinds of training share. `batch_size` is for one process, and `processes` for one node."""

    # These do not shape the weights, so changing one keeps a finished run.
    _NEUTRAL: ClassVar[set[str]] = {
        *("max_length", "activation_checkpointing", "processes", "nodes", "launcher", "validation_limit", "export")
    }

    learning_rate: PositiveFloat
    warmup: float = Field(ge=0, lt=1, description="The share of the steps over which the rate rises")
    weight_decay: NonNegativeFloat = 0
    epochs: PositiveFloat
    max_steps: PositiveInt | None = Field(None, description="Takes the place of `epochs`")
    batch_size: PositiveInt = 4
    accumulation: PositiveInt = 1
    check_every: PositiveInt = Field(50, description="Steps from one checkpoint to the next")
    validation_limit: PositiveInt | None = None
    max_length: PositiveInt = Field(8192, description="Tokens of images, prompt and reply together")
    lora: Lora = Lora()
    activation_checkpointing: bool | None = Field(None, description="By default, on a GPU only")
    processes: int = Field(1, ge=1, le=64)
    nodes: int = Field(1, ge=1, le=1024)
    launcher: list[str] = Field(
        ["srun", "--ntasks-per-node=1"], min_length=1, description="Runs a command on each node"
    )

    @property
    def world_size(self) -> int:
        return self.processes * self.nodes

    def identity(self) -> dict[str, Any]:
        """All that shapes the weights. Defaults are left out, so that a new setting spoils no finished run."""
        settings = self.model_dump(mode="json", exclude=self._NEUTRAL, exclude_defaults=True)
        return settings | {"world_size": self.world_size}


class Sft(Stage):
    """Supervised fine-tuning. The defaults are the m2sv paper's, where it gives them."""

    method: Literal["lora", "full"] = "lora"
    learning_rate: PositiveFloat = 2e-4
    warmup: float = Field(0.03, ge=0, lt=1)
    epochs: PositiveFloat = 4
    patience: PositiveInt | None = Field(3, description="Stop after this many checks without a lower validation loss")


class Rl(Stage):
    """GRPO. `batch_size` and `generation_batch_size` count replies, of which each prompt gets `generations`."""

    learning_rate: PositiveFloat = 2e-5
    warmup: float = Field(0.02, ge=0, lt=1)
    epochs: PositiveFloat = 1
    generations: int = Field(4, ge=2)
    generation_batch_size: PositiveInt | None = Field(None, description="By default, the replies of one step")
    beta: NonNegativeFloat = Field(0.03, description="The weight of the KL term")
    loss: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    max_tokens: PositiveInt = 2048
    temperature: PositiveFloat = 0.7
    top_p: float = Field(0.8, gt=0, le=1)
    repetition_penalty: PositiveFloat = 1
    export: bool = True

    @property
    def replies_at_once(self) -> int:
        return self.generation_batch_size or self.batch_size * self.world_size * self.accumulation

    @model_validator(mode="after")
    def _batches_divide(self) -> Self:
        divisors = {
            "generations": self.generations,
            "batch_size × processes × nodes": self.batch_size * self.world_size,
        }
        for name, divisor in divisors.items():
            if self.replies_at_once % divisor:
                raise ValueError(
                    f"{self.replies_at_once} replies are drawn at once, which {name} ({divisor}) must divide; "
                    "change it, or set generation_batch_size"
                )
        return self
