"""The `traces` block of a profile."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ..._core.paths import find
from ..._core.settings import InputFile, Settings
from ...evaluation._backends import AnyModel


class Traces(Settings):
    """Where reasoning traces come from, and which are kept. docs/training.md explains each key."""

    source: Literal["auto", "scene", "teacher", "file", "release", "hub"] = "auto"
    teacher: AnyModel | None = None
    file: InputFile | None = None
    dataset: str = Field("yosubshin/m2sv-sft-11k", description="For the source 'hub': a name there, or a folder")
    brief: bool = Field(False, description="Scene traces give only the view and the conclusion")
    keep: Literal["correct", "all"] = "correct"
    validation_share: float = Field(0.1, gt=0, lt=1, description="Held out where the items have no validation split")
    avoid: list[str] = Field(default_factory=list, description="More evaluation sets: releases, or blueprint files")

    def source_for(self, builds: bool) -> str:
        """The source, with 'auto' settled for a profile that `builds` its benchmark or else uses the authors'."""
        if self.source != "auto":
            return self.source
        return "teacher" if self.teacher else "file" if self.file else "scene" if builds else "release"

    @field_validator("avoid", mode="before")
    @classmethod
    def _at_hand(cls, given: list[str] | str) -> list[str]:
        names = [str(name) for name in (given if isinstance(given, list) else [given])]
        if lost := [name for name in names if not (re.match(r"(?i)https?://", name) or find(name).exists())]:
            raise ValueError(f"{lost[0]} is neither a file, a folder nor an http(s) address")
        return names

    @model_validator(mode="after")
    def _source_is_given(self) -> Self:
        if self.source in ("teacher", "file") and not getattr(self, self.source):
            raise ValueError(f"the source is '{self.source}', so give traces.{self.source} too")
        if self.source == "auto" and self.teacher and self.file:
            raise ValueError("there is both a `teacher` and a `file`; say which in `source`")
        return self
