"""The `hub` and `predictions` keys of a profile."""

from typing import Any, Literal

from pydantic import Field, model_validator

from ..._core.settings import InputFile, Settings


class Hub(Settings):
    """Where the images of the authors' items come from, and which of the items to ask."""

    dataset: str = Field("yosubshin/m2sv-20k", description="A name on the Hugging Face hub, or the folder of a copy")
    items: Literal["table1", "all"] = "table1"


class PredictionsFile(Settings):
    """Answers made elsewhere, to be scored beside the rest. A bare path will do."""

    path: InputFile
    name: str = Field("", max_length=80)
    prompt: str = Field("unknown", max_length=80, description="What to show as this run's prompt")
    dataset: str | None = Field(None, description="By default, the data set that holds most of the file's ids")

    @property
    def run(self) -> str:
        return self.name or self.path.stem

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given
