"""Faults that make a blueprint's item unfair or count it twice."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from .._geometry import angle_between, gaps

SAME_DEG = 1e-6
# A heading saved with fewer digits than its azimuth is still the same heading.
HEADING_TOLERANCE_DEG = 0.5
_USED = ("id", "intersection_id", "split", "lat", "lng", "azimuths", "labels", "answer", "answer_heading")


def audit(blueprint: pd.DataFrame, min_angle_deg: float = 15) -> pd.DataFrame:
    """One row, `intersection_id` and `problem`, for each fault found. A sound blueprint gives none.

    It finds duplicate or too-close arms, an answer that disagrees with its heading, and repeats. Items that ask
    about different arms of one junction, under their own ids and in one split, are not repeats.
    """
    problems = []
    ids, views = set(), set()
    split_of: dict[str, Any] = {}
    junction_at: dict[tuple[float, float], str] = {}
    for row in blueprint.filter(_USED).to_dict("records"):
        junction = str(row["intersection_id"])
        found = list(_geometry_problems(row, min_angle_deg))
        item, view = row.get("id", junction), (junction, round(row["answer_heading"]) % 360)
        if item in ids or view in views:
            found.append("repeated item")
        if split_of.setdefault(junction, row.get("split")) != row.get("split"):
            found.append("repeated in another split")
        if "lat" in row and (first := junction_at.setdefault((row["lat"], row["lng"]), junction)) != junction:
            found.append(f"repeats the position of junction {first}")
        ids.add(item)
        views.add(view)
        problems += [(junction, problem) for problem in found]
    return pd.DataFrame(problems, columns=["intersection_id", "problem"], dtype=str).drop_duplicates(ignore_index=True)


def _geometry_problems(row: dict[str, Any], min_angle_deg: float) -> Iterator[str]:
    narrowest = min(gaps(row["azimuths"]), default=360)
    if narrowest < SAME_DEG:
        yield "duplicate arms: one direction is listed twice"
    elif narrowest < min_angle_deg - SAME_DEG:
        yield f"arms too close: {narrowest:.1f}° apart"
    arm = dict(zip(row["labels"], row["azimuths"], strict=False)).get(row["answer"])
    if arm is None:
        yield f"answer {row['answer']} labels no arm"
    elif angle_between(arm, row["answer_heading"]) > HEADING_TOLERANCE_DEG:
        yield f"answer {row['answer']} points to {arm:g}°, but its heading is {row['answer_heading']:g}°"
