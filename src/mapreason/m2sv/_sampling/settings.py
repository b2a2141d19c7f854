"""The `sampling` block of a profile."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from ...osm._place_settings import Fetching


class Sampling(Fetching):
    """Which junctions become items, and how they are split. docs/sampling.md explains each key."""

    min_arms: int = Field(default=2, ge=2, le=26)
    max_arms: int = Field(default=7, ge=2, le=26)
    min_angle_deg: float = Field(default=15, gt=0, le=180)
    round_to_deg: int | None = Field(default=None, ge=1, le=90)
    max_camera_offset_m: float = Field(default=5, ge=0, le=20)
    min_spacing_m: float = Field(default=20, ge=0, le=2000)
    min_building_share: float | None = Field(
        default=None, ge=0, le=1, description="Of a junction's arms, with a building in view; all if views are drawn"
    )
    max_per_place: int | None = Field(default=625, ge=1)
    total: int | None = Field(default=None, ge=1)
    items_per_junction: Literal["auto", "one", "every_arm"] = "auto"
    numbered_arms: bool = Field(default=False, description="Ids that tell the answer, to repeat a finished experiment")

    split_by: Literal["auto", "place", "strips"] = "auto"
    train_share: float = Field(default=0.5, ge=0, le=1)
    validation_share: float = Field(default=0.1, ge=0, le=1)
    test_share: float = Field(default=0.4, ge=0, le=1)

    @property
    def shares(self) -> dict[str, float]:
        """The share of each split that is wanted at all."""
        shares = {"train": self.train_share, "validation": self.validation_share, "test": self.test_share}
        return {split: share for split, share in shares.items() if share > 0}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.min_arms > self.max_arms:
            raise ValueError("min_arms is above max_arms")
        if self.round_to_deg and 360 % self.round_to_deg:
            raise ValueError("round_to_deg must divide 360, as 30 does")
        if self.min_building_share and self.roads_only:
            raise ValueError("min_building_share needs the buildings that roads_only leaves out")
        if not math.isclose(total := sum(self.shares.values()), 1, abs_tol=0.011):
            raise ValueError(f"train_share, validation_share and test_share add up to {total:g}, not 1")
        return self
