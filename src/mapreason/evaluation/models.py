"""An entry of a profile's `models` list: its settings, its identity, and the runs that it expands to."""

import json
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import count, product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from .._io.errors import InputError
from .._io.settings import InputFile, Settings
from .request import Backend
from .solvers import AnySolver
from .time_limit import TimeLimit

# One entry of `models` as many: a run for each combination of some settings, and the run that asks directly.

MAX_RUNS = 200


def _within_limits(sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
    for key, values in sweep.items():
        if key in ("name", "backend", "sweep"):
            raise ValueError(f"`{key}` cannot be swept; list the models one by one")
        if not values:
            raise ValueError(f"`{key}` lists no value")
    if (runs := math.prod(map(len, sweep.values()))) > MAX_RUNS:
        raise ValueError(f"this makes {runs:,} runs, and {MAX_RUNS} is the most")
    return sweep


_Values = Annotated[list[Any], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])]
Sweep = Annotated[dict[str, _Values], AfterValidator(_within_limits)]


def expand(model: Any) -> list[Any]:
    """A key of the sweep may be dotted, as `solver.samples` is."""
    fields, runs = type(model).model_fields, []
    others = {fields[key].alias or key: getattr(model, key) for key in model.model_fields_set - {"sweep"}}
    base = model.direct() if "solver" in model.sweep else model
    for values in product(*model.sweep.values()):
        chosen, settings = dict(zip(model.sweep, values, strict=True)), others
        for key in sorted(chosen):
            settings = _with(settings, key.split("."), chosen[key])
        try:
            run = type(model).model_validate(settings)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = ": ".join([*map(str, fault["loc"][-1:]), fault["msg"].removeprefix("Value error, ")])
            raise InputError(f"the sweep of {base.describe()['run']}: {cause}") from None
        told = [_told(key, value, run) for key, value in chosen.items()]
        # A solver's label holds some of its settings, and must hold this run's.
        name = (base.model_copy(update={"solver": run.solver}) if base.solver else base).describe()["run"]
        runs.append(run.model_copy(update={"name": f"{name} ({', '.join(told)})"[:200]}))
    return runs


def with_direct(models: Sequence["Model"]) -> "list[tuple[Model, Model]]":
    """Each of `models` that has a solver, paired with the same model asked directly, which may be one of them too."""

    def bare(model: "Model") -> "Model":
        return model.direct().model_copy(update={"name": ""})

    twins, pairs = [model for model in models if not model.solver and model.repeats == 1], []
    for model in (model for model in models if model.solver):
        if not (twin := next((each for each in twins if bare(each) == bare(model)), None)):
            taken, name = {each.describe()["run"] for each in (*models, *twins)}, bare(model).describe()["run"]
            names = (f"{name}, direct{f' {number}' * (number > 1)}" for number in count(1))
            twins.append(twin := bare(model).model_copy(update={"name": next(x for x in names if x not in taken)}))
        pairs.append((model, twin))
    return pairs


def _with(settings: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    block = {"name": settings} if isinstance(settings, str) else dict(settings or {})
    return block | {path[0]: _with(block.get(path[0]), path[1:], value)}


def _told(key: str, value: Any, run: Any) -> str:
    if key == "solver":
        return run.solver.label() if run.solver else "direct"
    return f"{key} {value if isinstance(value, str) else json.dumps(value, default=str)}"


# An entry of a profile's `models` list, which knows what shapes its replies, and how to open its back end.

QWEN_THINKING = r"(?i)qwen.*think|qwq|qvq|qwen3\.\d"
GREEDY_QWEN = (
    "Qwen's model cards ask for sampling: at temperature 0 a thinking model can repeat itself until its tokens run "
    "out. Set the card's `temperature` (1.0 for Qwen3-VL Thinking), which starts a new run"
)


@dataclass(frozen=True, eq=False)
class Account:
    """The entry of a profile that pays for a request: the key that lists it as its `role`, its `name` and its `model`.

    `others` are the names of the other entries under that key.
    """

    role: str
    name: str
    model: str
    shard: str = ""
    others: frozenset[str] = frozenset()

    def pays_for(self, buyer: "Account") -> bool:
        """All that was spent under its name or on its model, unless by another entry. So no edit renews a budget."""
        if buyer.name in self.others or (self.role and buyer.role and self.role != buyer.role):
            return False
        return buyer.name == self.name or buyer.model == self.model

    def as_logged(self) -> list[str]:
        return [self.role, self.name, self.model, self.shard]


class Model(Settings):
    """What every model has: a `name` for its run, a `limit` on its items, and a `prompt` file of its own.

    A large map reaches it as at most `max_images` tiles of `tile_size` pixels a side. It is asked in the way of its
    `solver`, `samples` times for each item, and once more for each combination of the settings in `sweep`.
    A kind of your own needs `open`. Its settings are its identity: when one changes, it is asked afresh.
    """

    model_config = ConfigDict(serialize_by_alias=True)
    # Changing one of these keeps the replies that are already logged. Prompts and tiles are part of each request.
    _NEUTRAL: ClassVar[set[str]] = {"name", "limit", "prompt", "tile_size", "max_images", "solver", "repeats", "sweep"}

    name: str = Field("", max_length=200)
    """The run's name, which must be unique in the profile. By default it is made from the model's."""
    limit: PositiveInt | None = None
    """Ask only this many items. They are part of any larger number, so raising it pays only for the new ones."""
    prompt: InputFile | None = None
    """A text file that replaces the profile's `prompt` for this model."""
    tile_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    """For MapQA, the side of a tile in pixels. By default it is `image_size`, or else the largest that the provider is
    reported to keep, or else 2000."""
    max_images: int = Field(20, ge=1, le=3600)
    """For MapQA, the most images of a map in one request. A map that needs more is scaled down."""
    solver: AnySolver | None = None
    """A way of asking other than once and directly. `solver: vote` is short for `solver: {name: vote}`."""
    repeats: int = Field(1, ge=1, le=256, alias="samples")  # The matcher has a method called `samples`.
    """How many times each item is asked. An item still counts once, with its share of right replies."""
    sweep: Sweep = Field(default_factory=dict)
    """Lists of values by key, as in `{image_size: [256, 512]}`. Each combination is a run, up to 200, and they share
    `max_dollars`. A key may be dotted, as `solver.samples` is."""

    _account: Account | None = PrivateAttr(None)
    _time_limit: TimeLimit | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        """By the settings alone, whichever entry pays."""
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        """Pydantic's own would fail on `sweep`, which is a dict."""
        return hash((type(self), self.name, self.limit))

    def describe(self) -> dict[str, Any]:
        """The run's name, and the model, scoring mode and image size to show beside its score."""
        return self._description(type(self).__name__, "generate", "as stored")

    def swept(self) -> list[Self]:
        """A model for each combination of the settings in `sweep`, named for them."""
        if not self.sweep:
            return [self]
        return [each.paid_by(self.account()) for each in expand(self)]

    def direct(self, keep_name: bool = False) -> Self:
        """The same model with no solver and no repeats."""
        name = self.describe()["run"] if keep_name else self.name
        return self.model_copy(update={"name": name, "solver": None, "repeats": 1}).paid_by(self.account())

    def account(self) -> Account:
        """The entry that pays for its requests. The runs of a sweep, and a solver's direct twin, have their entry's."""
        described = self.describe()
        return self._account or Account("", described["run"], described["model"])

    def paid_by(self, account: Account) -> Self:
        copy = self.model_copy()
        copy._account = account
        return copy

    def within(self, limit: TimeLimit) -> Self:
        """The same model, for a caller that must not hang on it."""
        copy = self.model_copy()
        copy._time_limit = limit
        return copy

    def time_limit(self) -> TimeLimit | None:
        return self._time_limit

    def in_shard(self, shard: str) -> Self:
        """For one of several processes that divide the items, and so the money."""
        return self.paid_by(replace(self.account(), shard=shard))

    def require_direct(self, why: str) -> None:
        """Refuse a solver, repeats or a sweep where they would be ignored."""
        if given := ["solver"] * bool(self.solver) + ["samples"] * (self.repeats > 1) + ["sweep"] * bool(self.sweep):
            raise InputError(f"{self.describe()['run']} cannot have `{given[0]}` here: {why}")

    def identity(self) -> dict[str, Any]:
        """All that shapes this model's replies. Defaults are left out, so that a new setting spoils no old log."""
        settings = self.model_dump(mode="json", exclude=self._NEUTRAL, exclude_defaults=True)
        return settings | {"backend": getattr(self, "backend", type(self).__name__)}

    def local_identity(self) -> dict[str, Any]:
        """`identity`, as far as it can be told without a download."""
        return self.identity()

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        """Whether a `stored` identity names the same model as this one's `identity`, though the two differ."""
        return False

    def may_reuse(self, log: Path) -> bool:
        """Whether the replies in the folder `log` still hold, given that they are this model's."""
        return True

    def logging_in(self, log: Path, others: Sequence[Path]) -> AbstractContextManager[None]:
        """A block in which the folder `log` gains this model's replies, some perhaps from the folders of `others`."""
        return nullcontext()

    def open_for(self, log: Path) -> Backend:
        """As `open`, for replies that go to the folder `log`."""
        return self.open()

    def cautions(self) -> list[str]:
        """Settings that work, but give a score that misleads."""
        return []

    def check(self) -> None:
        """Raise InputError now for what would otherwise stop the run when this model's turn came."""
        if self.solver:
            self.solver.check(self)
            for other in self.solver.other_models():
                other.check()

    def copies_caution(self) -> str:
        """A warning if several samples are wanted of a model that gives the same reply each time."""
        wanted = self.repeats > 1 or (self.solver and self.solver.draws_samples(self))
        cause = self._why_samples_are_copies() if wanted else ""
        return cause and f"its samples of an item will be copies of one reply, as {cause}"

    def has_tools(self) -> bool:
        """Whether its back end may make native tool calls."""
        return False

    def is_hosted(self) -> bool:
        """Whether a reply may cost money even though no price is given."""
        return False

    def in_batches(self) -> bool:
        return False

    def open(self) -> Backend:
        """Load or connect. The loop calls this only when there is something to ask."""
        raise NotImplementedError

    def dollars(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        """What a reply cost, if prices and token counts are known."""
        return None

    def is_priced(self) -> bool:
        return self.dollars(0, 0) is not None

    def budget(self) -> float | None:
        """The most that this entry may ever spend in a profile, in dollars."""
        return None

    def token_limit(self) -> int | None:
        """The most output tokens that a server is asked to bill for one reply."""
        return None

    def limit_is_known_to_hold(self) -> bool:
        """Whether `token_limit` can be relied on before any reply has been cut off by it."""
        return False

    def _why_samples_are_copies(self) -> str:
        return ""

    def _description(self, model: str, scoring: str, image_size: str, name: str = "") -> dict[str, Any]:
        ways = [*([self.solver.label()] if self.solver else []), *[f"{self.repeats} samples"] * (self.repeats > 1)]
        run = self.name or ", ".join([name or model, *ways])
        return {"run": run, "model": model, "scoring": scoring, "image_size": image_size}


def open_accounts(role: str, entries: list[Model]) -> None:
    """Give each of the `entries` that a profile lists under one key a budget of its own."""
    names = [entry.account().name for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        entry._account = Account(role, name, entry.account().model, others=frozenset(names) - {name})


class PricedModel(Model):
    """A model that may cost money. Prices are in dollars for a million tokens."""

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {"input_price", "output_price", "max_dollars"}

    input_price: NonNegativeFloat | None = None
    """Dollars for a million input tokens."""
    output_price: NonNegativeFloat | None = None
    """Dollars for a million output tokens."""
    max_dollars: PositiveFloat | None = None
    """The most that this entry may ever spend in the profile, over all notebooks and reruns. It needs both prices."""

    @model_validator(mode="after")
    def _priced_if_capped(self) -> Self:
        prices = (self.input_price, self.output_price)
        if None in prices and (self.max_dollars or prices != (None, None)):
            raise ValueError("give both input_price and output_price, in dollars for a million tokens")
        for other in self.solver.other_models() if self.solver and self.max_dollars else ():
            if other.is_hosted() and not other.is_priced():
                raise ValueError("max_dollars covers solver.model too, so give that its input_price and output_price")
        return self

    def dollars(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        if self.input_price is None or self.output_price is None or input_tokens is None or output_tokens is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6

    def budget(self) -> float | None:
        return self.max_dollars
