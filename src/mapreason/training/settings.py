"""The `sft` and `rl` blocks of a profile. docs/training.md explains each key."""

from importlib.util import find_spec
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from .._io.errors import InputError
from .._io.settings import Settings, listed

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class Lora(Settings):
    """The shape of a new adapter. `targets` are layers of the language model, never of the vision tower."""

    rank: int = Field(16, ge=1, le=1024)
    alpha: PositiveInt = 32
    dropout: float = Field(0.05, ge=0, lt=1)
    targets: list[str] = PROJECTIONS
    connector: bool = Field(False, description="Adapt the layers between the vision tower and the language model")

    @model_validator(mode="after")
    def _adapts_something(self) -> Self:
        if not (self.targets or self.connector):
            raise ValueError("an adapter needs at least one of `targets`, or `connector: true`")
        return self


class Curriculum(Settings):
    """In what order, or how often, examples are met. Training reads their `difficulty`; `by` says how it is found."""

    by: Literal["rung", "symmetry", "pass_rate"] = "rung"
    prefer: Literal["easy_first", "easy", "middle", "hard"] = "easy_first"
    samples: int = Field(4, ge=2, le=64, description="Replies that measure a pass rate, unless letters are scored")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"by": given} if isinstance(given, str) else given


class Vllm(Settings):
    """vLLM draws GRPO's replies: on the training GPUs, or on the server at `url`."""

    url: str | None = Field(None, pattern=r"^https?://[^\s/@]+/?$")
    gpu_share: float = Field(0.3, gt=0, lt=1, description="Of each training GPU's memory")
    tensor_parallel: PositiveInt = 1
    sleep: bool = Field(False, description="Give the memory back during each optimiser step")


class Stage(Settings):
    """What both kinds of training share. `batch_size` is for one process, and `processes` for one node."""

    # These do not shape the weights, so changing one keeps a finished run.
    _NEUTRAL: ClassVar[set[str]] = {
        *("max_length", "activation_checkpointing", "processes", "nodes", "launcher", "validation_limit", "export"),
        *("report_to", "vllm", "keep_all", "max_hours", "trial"),
    }

    learning_rate: PositiveFloat
    warmup: float = Field(ge=0, lt=1, description="The share of the steps over which the rate rises")
    weight_decay: NonNegativeFloat = 0
    epochs: PositiveFloat
    max_steps: PositiveInt | None = Field(None, description="Takes the place of `epochs`")
    max_hours: PositiveFloat | None = Field(None, description="End at a checkpoint after this much training")
    batch_size: PositiveInt = 4
    accumulation: PositiveInt = 1
    trial: bool | None = Field(None, description="First find a batch size that fits. By default, on a GPU only")
    check_every: PositiveInt = Field(50, description="Steps from one checkpoint to the next")
    validation_limit: PositiveInt | None = None
    max_length: PositiveInt = Field(8192, description="Tokens of images, prompt and reply together")
    lora: Lora = Lora()
    curriculum: Curriculum | None = None
    balance: bool = Field(False, description="Spread each `answer` evenly over the batches")
    report_to: list[Literal["tensorboard", "trackio", "wandb"]] = Field(default_factory=list)
    activation_checkpointing: bool | None = Field(None, description="By default, on a GPU only")
    processes: int = Field(1, ge=1, le=64)
    nodes: int = Field(1, ge=1, le=1024)
    launcher: list[str] = Field(
        ["srun", "--ntasks-per-node=1"], min_length=1, description="Runs a command on each node"
    )

    @property
    def world_size(self) -> int:
        return self.processes * self.nodes

    @property
    def per_step(self) -> int:
        """The examples, or in GRPO the replies, behind one change of the weights."""
        return self.batch_size * self.accumulation * self.world_size

    @property
    def is_scheduled(self) -> bool:
        """Whether we set the order of the examples, and not the trainer."""
        return bool(self.curriculum or self.balance)

    def check_installed(self) -> None:
        for package in self.report_to:
            if not find_spec(package):
                raise InputError(f"report_to needs {package}, which is not installed: pip install {package}")
        if getattr(self, "vllm", None) and not find_spec("vllm"):
            raise InputError(
                "rl.vllm needs vLLM, which would downgrade this environment's packages. Make a second environment "
                'for it, as "Rollouts by vLLM" in docs/training.md shows, and run notebook 07 from there.'
            )

    @field_validator("report_to", mode="before")
    @classmethod
    def _trackers(cls, given: Any) -> Any:
        names = given.replace(",", " ").split() if isinstance(given, str) else listed(given)
        return list(dict.fromkeys(str(name).lower() for name in names if str(name).lower() != "none"))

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
    keep_all: bool = Field(False, description="Keep every checkpoint, and not only the best and the last")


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
    drop_ties: bool = Field(False, description="Leave out a prompt whose replies all earn the same reward")
    vllm: Vllm | None = None
    export: bool = True

    @property
    def replies_at_once(self) -> int:
        return self.generation_batch_size or self.per_step

    @field_validator("vllm", mode="before")
    @classmethod
    def _switch_or_address(cls, given: Any) -> Any:
        if given in (True, "colocate"):
            return {}
        return None if given in (False, "") else {"url": given} if isinstance(given, str) else given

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
        if self.vllm and not self.vllm.url and self.world_size % self.vllm.tensor_parallel:
            raise ValueError(f"vllm.tensor_parallel must divide processes × nodes, which is {self.world_size}")
        return self
