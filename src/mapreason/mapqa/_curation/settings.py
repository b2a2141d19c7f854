"""The `curation` block of a profile."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from ..._core.settings import InputFolder, Settings, listed
from .._judging.settings import Writer


class Curating(Settings):
    """Who proposes questions, who may answer them, and which models cull them."""

    proposer: Writer | None = None
    view: Literal["tiles", "downscaled", "overview"] = Field("tiles", description="How the proposer sees a map")
    per_map: int = Field(30, ge=1, le=200, description="How many questions are asked for on each map")
    examples: int = Field(50, ge=1, le=500, description="How many seeds of the map's type the proposer is shown")
    maps: PositiveInt | None = Field(None, description="Propose on no more than this many maps")
    new_maps: dict[str, InputFolder] = Field(default_factory=dict, description="By map type, maps with no seeds")
    topics: list[str] = Field(default_factory=list, description="Propose and serve only these map types")
    quiz: int = Field(120, ge=1, le=2000, description="How many seeds of a map type a person answers to qualify")
    min_quiz: int = Field(20, ge=1, description="Fewer seeds than this qualify nobody, and give no quintiles")
    pass_mark: float = Field(0.95, ge=0, lt=1, description="The calibrated accuracy that a person must exceed")
    blind: list[Writer] = Field(default_factory=list, description="The first model culls, and a later one confirms")

    @field_validator("topics", "blind", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return listed(given)

    @field_validator("proposer", "maps", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return None if given == "" else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.quiz < self.min_quiz:
            raise ValueError(f"a `quiz` of {self.quiz} is under `min_quiz`, {self.min_quiz}, so nobody could qualify")
        names = [model.describe()["model"] for model in self.blind]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"`blind` has {repeated[0]} twice; asking one model again confirms nothing")
        return self

    def check(self) -> None:
        """Raise InputError now for a key or model that is missing."""
        for model in filter(None, [self.proposer, *self.blind]):
            model.check()
