"""The `sft` and `rl` blocks of a profile."""

from importlib.util import find_spec
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from .._io.errors import InputError
from .._io.settings import Settings, listed

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class Lora(Settings):
    """The shape of a new adapter. `targets` are layers of the language model, never of the vision tower."""

    rank: int = Field(16, ge=1, le=1024)
    """The adapter's rank."""
    alpha: PositiveInt = 32
    """Its scale is this divided by the rank."""
    dropout: float = Field(0.05, ge=0, lt=1)
    """The share of its inputs that is dropped in SFT."""
    targets: list[str] = PROJECTIONS
    """The layers of the language model to adapt. The vision tower is always frozen."""
    connector: bool = False
    """Also adapt the layers between the vision tower and the language model. With `targets: []`, only those."""

    @model_validator(mode="after")
    def _adapts_something(self) -> Self:
        if not (self.targets or self.connector):
            raise ValueError("an adapter needs at least one of `targets`, or `connector: true`")
        return self


class Curriculum(Settings):
    """In what order, or how often, examples are met. Training reads their `difficulty`; `by` says how it is found."""

    by: Literal["rung", "symmetry", "pass_rate"] = "rung"
    """What makes an example hard: a higher `rung`, of two or more in `lessons`; more evenly spread arms (`symmetry`);
    or a lower `pass_rate` of the starting model, which is asked every example first."""
    prefer: Literal["easy_first", "easy", "middle", "hard"] = "easy_first"
    """`easy_first` orders the examples from easy to hard. The others draw those examples up to ten times as often."""
    samples: int = Field(4, ge=2, le=64)
    """How many replies measure a pass rate. A model that is scored by letters gives a probability instead."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"by": given} if isinstance(given, str) else given


class Vllm(Settings):
    """vLLM draws GRPO's replies: on the training GPUs, or on the server at `url`."""

    url: str | None = Field(None, pattern=r"^https?://[^\s/@]+/?$")
    """A vLLM server with GPUs of its own. Without one, vLLM runs on the training GPUs."""
    gpu_share: float = Field(0.3, gt=0, lt=1)
    """The share of each training GPU's memory that vLLM takes. It must hold a second copy of the weights."""
    tensor_parallel: PositiveInt = 1
    """Over how many GPUs vLLM splits the model. It must divide `processes` × `nodes`."""
    sleep: bool = False
    """Give that memory back during each optimiser step."""


class Stage(Settings):
    """What both kinds of training share. `batch_size` is for one process, and `processes` for one node."""

    # These do not shape the weights, so changing one keeps a finished run.
    _NEUTRAL: ClassVar[set[str]] = {
        *("max_length", "activation_checkpointing", "processes", "nodes", "launcher", "validation_limit", "export"),
        *("report_to", "vllm", "keep_all", "max_hours", "trial"),
    }

    learning_rate: PositiveFloat
    """The peak of a cosine schedule."""
    warmup: float = Field(ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    weight_decay: NonNegativeFloat = 0
    """The optimiser's weight decay."""
    epochs: PositiveFloat
    """How many times to pass over the examples."""
    max_steps: PositiveInt | None = None
    """A number of steps, in place of `epochs`."""
    max_hours: PositiveFloat | None = None
    """End at a checkpoint after this many hours of training, over all attempts. Raise it, and training goes on from
    there."""
    batch_size: PositiveInt = 4
    """How many examples, or in GRPO replies, one process takes in one pass."""
    accumulation: PositiveInt = 1
    """How many passes make one step."""
    trial: bool | None = None
    """First try two steps on the longest example, and lower `batch_size` until they fit in memory. By default, only on
    a GPU."""
    check_every: PositiveInt = 50
    """The steps from one checkpoint to the next."""
    validation_limit: PositiveInt | None = None
    """The most validation items to use at each checkpoint. By default, all."""
    max_length: PositiveInt = 8192
    """The most tokens of images, prompt and reply together. A longer example is refused by name, never cut."""
    lora: Lora = Lora()
    """The shape of a new adapter. GRPO trains a copy of SFT's adapter, so it reads this only after `method: full`."""
    curriculum: Curriculum | None = None
    """The order in which examples are met. `curriculum: rung` is short for `{by: rung}`."""
    balance: bool = False
    """Spread each answer evenly over the batches. A small batch that leans to one answer mostly teaches that letter."""
    report_to: list[Literal["tensorboard", "trackio", "wandb"]] = Field(default_factory=list)
    """The trackers to report to. You install them yourself."""
    activation_checkpointing: bool | None = None
    """Save memory at the cost of time. By default, only on a GPU."""
    processes: int = Field(1, ge=1, le=64)
    """How many processes train on each node, one for each GPU. Each holds a whole copy of the model."""
    nodes: int = Field(1, ge=1, le=1024)
    """How many machines train. They need the same paths to the project, the run and the Hugging Face cache."""
    launcher: list[str] = Field(["srun", "--ntasks-per-node=1"], min_length=1)
    """The command that starts a program on each node."""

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
    """`full` trains the whole language model. Give the student `dtype: float32` for that if memory allows, since small
    updates are lost in bfloat16."""
    learning_rate: PositiveFloat = 2e-4
    warmup: float = Field(0.03, ge=0, lt=1)
    epochs: PositiveFloat = 4
    patience: PositiveInt | None = 3
    """Stop after this many checks without a lower validation loss. `null` never stops early."""
    keep_all: bool = False
    """Keep every checkpoint, for a learning curve, and not only the best and the last."""


class Rl(Stage):
    """GRPO. `batch_size` and `generation_batch_size` count replies, of which each prompt gets `generations`."""

    learning_rate: PositiveFloat = 2e-5
    warmup: float = Field(0.02, ge=0, lt=1)
    epochs: PositiveFloat = 1
    generations: int = Field(4, ge=2)
    """How many replies are drawn for each prompt."""
    generation_batch_size: PositiveInt | None = None
    """How many replies are drawn at once; by default, those of one step. Both `generations` and `batch_size` ×
    `processes` × `nodes` must divide it."""
    beta: NonNegativeFloat = 0.03
    """The weight of the KL term, which keeps the model near the one that SFT made."""
    loss: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    """The `loss_type` that trl uses."""
    max_tokens: PositiveInt = 2048
    """The longest reply. One that is cut off earns 0."""
    temperature: PositiveFloat = 0.7
    """The temperature at which replies are drawn."""
    top_p: float = Field(0.8, gt=0, le=1)
    """Replies are drawn from the likeliest tokens that hold this share of the probability."""
    repetition_penalty: PositiveFloat = 1
    """Above 1, replies repeat themselves less."""
    drop_ties: bool = False
    """Leave out of the loss a prompt whose replies all earn the same reward. No other is drawn in its place."""
    vllm: Vllm | None = None
    """Have vLLM draw the replies: `true` on the training GPUs, or a server's address. It needs an environment of its
    own."""
    export: bool = True
    """Write a merged copy of the chosen checkpoint."""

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
