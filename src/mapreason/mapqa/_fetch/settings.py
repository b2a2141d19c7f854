"""The `maps` block of a profile."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from ..._core.settings import InputFolder, Settings

ReleasedFile = Literal["eval_500.jsonl", "open_release.jsonl"]


class Maps(Settings):
    """Which questions are taken, and where their maps come from."""

    file: ReleasedFile = Field("eval_500.jsonl", description="Which of the release's two files is read")
    limit: PositiveInt | None = Field(None, description="Take only this many questions, spread over the maps")
    folder: InputFolder | None = Field(None, description="Maps fetched by hand; by default, a folder in the cache")
    download: bool = Field(True, description="If false, only the maps that are already here are used")
    longest_side: int = Field(6000, ge=100, le=15_000, description="Pixels, for a scan's copy or a PDF's page")
    library: str = Field("https://www.loc.gov", pattern=r"^https?://[^/\s]+$", description="Or a stand-in for it")

    @property
    def dataset(self) -> str:
        """The name of the released set, when all of it is asked."""
        return "mapqa-open" if self.file == "open_release.jsonl" else "mapqa-eval-500"

    @field_validator("limit", "folder", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return None if given == "" else given
