"""The `transfer` block of a profile. docs/training.md explains each key."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from .._core.errors import InputError
from .._core.paths import find
from .._core.settings import InputFile, InputFolder, Settings
from ._lmms_token import KNOWN_TO_NEED_ONE, refuse_without_token


class LmmsEval(Settings):
    """How to run lmms-eval, which lives in an environment of its own."""

    python: str = Field(description="That environment's interpreter")
    tasks: list[str] = Field(["mmmu_val", "mme", "mmstar", "mindcube_full"], min_length=1)
    wrapper: str = Field("qwen3_vl", description="lmms-eval's name for the kind of model")
    model_args: dict[str, str | int | float | bool] = Field(default_factory=dict)
    include_path: InputFolder | None = Field(None, description="A folder of your own task files")
    limit: PositiveInt | None = None
    batch_size: PositiveInt = 1

    def interpreter(self) -> Path:
        """The file that `python` names. It need exist only when there is something to run."""
        if not find(self.python).is_file():
            raise InputError(f"transfer.lmms_eval.python: there is no {self.python}; see docs/training.md to make it")
        return find(self.python)

    def check(self) -> None:
        """Raise InputError now for what would stop lmms-eval after hours of training: no interpreter, or no token."""
        refuse_without_token(self.tasks, self.interpreter(), self.include_path, KNOWN_TO_NEED_ONE)


class QuestionSet(Settings):
    """An image-question data set, by the names of its columns."""

    name: str = Field(min_length=1, max_length=80)
    path: str = Field(description="A name on the hub, a data set's folder, or a CSV, JSON Lines or Parquet file")
    subset: str | None = None
    split: str | None = None
    images: list[str] = Field(["image"], min_length=1)
    question: str = "question"
    answer: str = "answer"
    options: str | None = Field(None, description="The column that lists each question's choices")
    n_options: int | None = Field(None, ge=2, le=26, description="Where neither a column nor the text lists them")
    cluster: str | None = Field(None, description="By default, questions on the same images form a cluster")
    prompt: InputFile | None = Field(None, description="Text in which {COLUMN} stands for a row's value")
    match: Literal["auto", "letter", "text"] = "auto"
    tolerance: NonNegativeFloat = Field(0, description="The share by which a number may be off")
    scoring: Literal["generate", "letters"] = "generate"
    max_tokens: PositiveInt | None = None
    image_size: int | None = Field(None, ge=32, le=8192)
    limit: PositiveInt | None = None

    @field_validator("images", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class Transfer(Settings):
    """The other benchmarks on which the base and adapted models are scored."""

    lmms_eval: LmmsEval | None = None
    datasets: list[QuestionSet] = Field(default_factory=list)
    arrow_counts: NonNegativeInt = Field(0, description="How many test maps to ask how many arrows they have")

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len({each.name for each in self.datasets}) < len(self.datasets):
            raise ValueError("give each of `datasets` a `name` of its own")
        return self
