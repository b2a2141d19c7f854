"""Blueprints: reading, writing and auditing the JSON Lines that say what each item shows."""

import io
import json
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator, model_validator

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint, read_text, refuse_larger
from .._migrations import NUMBERED_ID
from .geometry import angle_between, gaps

# Blueprints: JSON Lines that say what each item shows, without its images. The authors' files load as ours do.

MAX_ROWS, MAX_MEGABYTES = 1_000_000, 1000
_ROWS_AT_ONCE = 10_000
COLUMNS = [
    *("id", "uid", "intersection_id", "cluster", "split", "place", "lat", "lng"),
    *("azimuths", "labels", "answer", "answer_heading", "sv_pano_id", "sv_lat", "sv_lng", "sv_distance_m", "params"),
]
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    "test": "test",
}

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Letter = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Azimuth = Annotated[float, Field(ge=-360, le=360)]


class _Row(BaseModel):
    """What makes a row unusable is refused here. What makes it a bad question is left for `audit` to report."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)

    id: Name | None = None
    uid: str | None = None
    intersection_id: Name
    cluster: Name | None = None
    split: Literal["train", "validation", "test"] | None = None
    place: str | None = None
    lat: Latitude | None = None
    lng: Longitude | None = None
    azimuths: list[Azimuth] = Field(min_length=2, max_length=26)
    labels: list[Letter]
    answer: Letter
    answer_heading: Azimuth | None = None
    sv_pano_id: str | None = None
    sv_lat: Latitude | None = None
    sv_lng: Longitude | None = None
    sv_distance_m: float | None = Field(default=None, ge=0)
    params: dict[str, Any] | None = None

    @field_validator("id", "intersection_id", "cluster", mode="before")
    @classmethod
    def _whole_number(cls, value: Any) -> Any:
        # A table with a gap in this column saves node 42 as 42.0, which would join nothing.
        return int(value) if isinstance(value, float) and value.is_integer() else value

    @field_validator("split", mode="before")
    @classmethod
    def _usual_name(cls, value: Any) -> Any:
        return SPLIT_WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        letters = string.ascii_uppercase[: len(self.azimuths)]
        if sorted(self.labels) != list(letters):
            raise ValueError(f"labels must be the letters A to {letters[-1]} in any order, one for each azimuth")
        if self.answer not in self.labels:
            raise ValueError(f"answer must be one of the labels A to {letters[-1]}")
        # A pair of images is all that its item needs.
        if (self.lat is None or self.lng is None) and getattr(self, "at", None) != "pairs":
            raise ValueError(f"{'lat' if self.lat is None else 'lng'}: field required")
        if (self.sv_lat is None) != (self.sv_lng is None):
            raise ValueError("sv_lat and sv_lng must be given together")
        return self


def read_blueprint(path: str | Path) -> pd.DataFrame:
    """Load a blueprint, ours or the authors'.

    Where a row lacks them, `id` and `cluster` are its `intersection_id`, the camera stands on the junction, and
    `split` is the one in the file's name, or else test. Unknown keys are kept as further columns.
    """
    path = Path(path)
    named = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in SPLIT_WORDS}
    split = named.pop() if len(named) == 1 else "test"
    refuse_larger(path, MAX_MEGABYTES, "a blueprint")
    # Not splitlines, which also breaks at characters that a place name may hold.
    lines, rows = read_text(path).split("\n"), []
    _refuse_too_many(path, sum(bool(line.strip()) for line in lines))
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                rows.append(_completed(_parse(line), split))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {_explain(error)}") from None
    if not rows:
        raise InputError(f"{path}: the blueprint has no rows")
    del lines
    return pd.DataFrame(rows).astype(dict.fromkeys(("lat", "lng", "sv_lat", "sv_lng", "sv_distance_m"), float))


def write_blueprint(blueprint: pd.DataFrame, path: str | Path) -> None:
    """Save a blueprint whole. The same table always gives the same bytes."""
    _refuse_too_many(Path(path), len(blueprint))
    encode = json.JSONEncoder(allow_nan=False, default=lambda array: array.tolist()).encode
    content = io.BytesIO()
    for start in range(0, len(blueprint), _ROWS_AT_ONCE):
        part = blueprint.iloc[start : start + _ROWS_AT_ONCE]
        for row in part.astype(object).where(part.notna(), None).to_dict("records"):
            content.write(f"{encode(row | formats.BLUEPRINT.stamp())}\n".encode())
    atomic_write(Path(path), content.getvalue())


def arm_id(junction: str, azimuth: float) -> str:
    """The id of the item that faces along one arm. It tells neither the arm's direction nor its place among them."""
    return f"{junction}-{fingerprint(junction, float(azimuth))[:8]}"


def public_ids(items: pd.DataFrame) -> pd.Series:
    """The ids under which `items` are handed out: their own, unless those number the right arm."""
    if not {"intersection_id", "answer_heading"} <= set(items):
        return items["id"]
    rows = items[["id", "intersection_id", "answer_heading"]].itertuples(index=False)
    ids = [arm_id(junction, heading) if NUMBERED_ID.fullmatch(item) else item for item, junction, heading in rows]
    return pd.Series(ids, items.index, items["id"].dtype, "id")


def _refuse_too_many(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path}: a blueprint may have {MAX_ROWS:,} rows at most, and this has {rows:,}")


def _parse(line: str) -> _Row:
    try:
        given = json.loads(line)
    except (json.JSONDecodeError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise ValueError("not a whole JSON object; a blueprint is JSON Lines, with one object on each line")
    if (version := given.pop("format_version", None)) not in (
        None,
        formats.BLUEPRINT.version,
        str(formats.BLUEPRINT.version),
    ):
        raise ValueError(f"format_version {version!r} is unknown to this release; upgrade mapreason")
    # Python writes a missing value as NaN.
    return _Row.model_validate({key: value for key, value in given.items() if value == value})


def _completed(parsed: _Row, split: str) -> dict[str, Any]:
    row = parsed.model_dump()
    defaults = {
        "id": parsed.intersection_id,
        "uid": f"{parsed.place or ''}|{parsed.id or parsed.intersection_id}",
        "cluster": parsed.intersection_id,
        "split": split,
        "place": "",
        "answer_heading": parsed.azimuths[parsed.labels.index(parsed.answer)],
        "sv_lat": parsed.lat,
        "sv_lng": parsed.lng,
        "params": {},
    }
    return row | {key: value for key, value in defaults.items() if row[key] is None}


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = (
        f"{problem['loc'][0]}: {problem['msg'].lower()}" if problem["loc"] else str(problem["ctx"]["error"])
        for problem in error.errors()
    )
    return "; ".join(dict.fromkeys(problems))


# Faults that make a blueprint's item unfair or count it twice.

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
        if pd.notna(row.get("lat")):
            first = junction_at.setdefault((row["lat"], row["lng"]), junction)
            if first != junction:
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
