"""Errors in metres and degrees, the chance of a guess coming as near, and the median error with its interval."""

import bisect
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from ...stats import accuracy_table
from .replies import Pose, parse_pose


def turn_between(first: np.ndarray | pd.Series, second: np.ndarray | pd.Series | float) -> np.ndarray:
    """The smaller turn from one heading to another, from 0 to 180 degrees."""
    return np.abs((np.asarray(first) - np.asarray(second) + 180) % 360 - 180)


def with_errors(replies: pd.DataFrame) -> pd.DataFrame:
    """Replies beside their items' `x`, `y` and `heading`, with what they predict, `error_m` and `error_deg`.

    What a reply does not give is infinitely wrong. The error of a request that failed is unknown: NaN.
    """
    nothing, complete = Pose(math.nan, math.nan, math.nan), replies["status"] == "complete"
    poses = [(whole and parse_pose(raw)) or nothing for raw, whole in zip(replies["raw"], complete, strict=True)]
    x, y, heading = np.array(poses, float).reshape(-1, 3).T
    errors = {
        "error_m": np.hypot(x - replies["x"], y - replies["y"]),
        "error_deg": turn_between(heading, replies["heading"]),
    }
    failed = (replies["status"] == "error").to_numpy()
    errors = {name: np.where(failed, np.nan, np.nan_to_num(each, nan=np.inf)) for name, each in errors.items()}
    return replies.assign(pred_x=x, pred_y=y, pred_heading=heading, **errors)


def chance_of(roads: np.ndarray, truth: Pose, metres: float, degrees: float) -> float:
    """Exactly how often a random one of `roads` (x, y, bearing), facing along it either way, is this near."""
    near = np.hypot(roads[:, 0] - truth.x, roads[:, 1] - truth.y) <= metres
    return float(np.mean([near & (turn_between(roads[:, 2] + way, truth.heading) <= degrees) for way in (0, 180)]))


def median_errors(scores: pd.DataFrame, error: str, by: Sequence[str]) -> pd.DataFrame:
    """For each group, n, clusters, and the `median` of the column `error`, from `low` to `high`.

    The interval holds each error whose recall could be a half, going by the 95% interval of `stats.accuracy_table`.
    So it treats clusters, samples and unknown errors as that does. It has no upper end if too few replies give an
    answer.
    """
    groups = scores.groupby(list(by), sort=False)
    rows = [(*keys, *_median(group.filter(["id", "cluster", "sample"]), group[error])) for keys, group in groups]
    return pd.DataFrame(rows, columns=[*by, "n", "clusters", "median", "low", "high", "interval"])


def _median(items: pd.DataFrame, errors: pd.Series) -> tuple[int, int, float, float, float, str]:
    limits = np.unique([0, *errors.dropna()])

    @cache
    def recall(limit: float) -> pd.Series:
        within = (errors <= limit).astype("boolean").mask(errors.isna())
        return accuracy_table(items.assign(correct=within, chance=0, all=0), ["all"]).iloc[0]

    def least(column: str, share: float) -> float:
        """The smallest error at which this column of the recall reaches `share`."""
        if pd.isna(recall(0)[column]):
            return math.nan
        place = bisect.bisect_left(limits, share, key=lambda limit: recall(limit)[column])
        return float(limits[place]) if place < len(limits) else math.inf

    # With an even number of errors these are the middle two.
    median = (least("accuracy", 0.5 - 1e-9) + least("accuracy", 0.5 + 1e-9)) / 2
    return recall(0)["n"], recall(0)["clusters"], median, least("high", 0.5), least("low", 0.5), recall(0)["interval"]
