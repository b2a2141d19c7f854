"""Dealing answers evenly, and keeping an earlier deal when a place that had failed joins the others."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ..._core import formats
from ..._core.files import fingerprint, write_whole
from ...osm._extract import extract_digest
from ...osm._place_settings import Fetching
from .settings import Sampling


def deal(earlier: np.ndarray, options: int, random: np.random.Generator) -> np.ndarray:
    """Answers from 0 to `options` - 1 whose counts differ by one at most. As many as can be are those in `earlier`.

    `earlier` has -1 for a junction that had none.
    """
    letters = random.permutation(options)
    if (earlier < 0).all():
        return random.permutation(np.resize(letters, len(earlier)))
    had = np.bincount(earlier[earlier >= 0], minlength=options)
    # If the count does not divide, the letters that were commonest get the extra turns.
    room = np.bincount(np.resize(letters[np.argsort(-had[letters], kind="stable")], len(earlier)), minlength=options)
    answers = np.full(len(earlier), -1)
    for row in random.permutation(len(earlier)):
        if earlier[row] >= 0 and room[earlier[row]]:
            answers[row] = earlier[row]
            room[earlier[row]] -= 1
    answers[answers < 0] = random.permutation(np.repeat(np.arange(options), room))
    return answers


def positions(junctions: pd.DataFrame) -> list[str]:
    """A name for each junction that does not depend on the other places, as its id can."""
    return [f"{lat!r},{lng!r}" for lat, lng in junctions[["lat", "lng"]].to_numpy(float).tolist()]


class LastDealtAnswers:
    """The `answers` by position, and the `splits` of whole places, that the run in `folder` last sampled.

    Both are empty unless a data set has been started, the settings and whatever else is in `shaped_by` are the same,
    and every extract of that time is among `extracts`, unchanged.
    """

    def __init__(self, folder: Path | None, extracts: Mapping[str, str | Path], settings: Sampling, *shaped_by: object):
        self.answers: dict[str, int] = {}
        self.splits: dict[str, str] = {}
        # How a place was fetched shows in its file. A share of 0 is no filter.
        neutral = {*Fetching.model_fields, "numbered_arms"}
        if not settings.min_building_share:
            neutral.add("min_building_share")
        key = fingerprint(settings.model_dump(mode="json", exclude=neutral), *map(str, shaped_by))
        self.path = folder and folder / "deals" / f"{key}.json"
        self._extracts = {place: extract_digest(Path(path)) for place, path in extracts.items()} if folder else {}
        if not (folder and self.path and self.path.is_file() and (folder / "dataset").is_dir()):
            return
        stored = formats.DEAL.read_json(self.path, ["extracts", "answers", "splits"], "delete it to deal afresh")
        if stored["extracts"].items() <= self._extracts.items():
            self.answers, self.splits = stored["answers"], stored["splits"]

    def save(self, found: pd.DataFrame, answers: pd.Series) -> None:
        """`found` has every junction that was given a `split`, and `answers` those of its rows that are kept."""
        if self.path:
            splits = found.groupby("place")["split"].unique()
            content = formats.DEAL.stamp(
                extracts=self._extracts,
                splits={place: names[0] for place, names in splits.items() if len(names) == 1},
                answers=dict(zip(positions(found.loc[answers.index]), answers.tolist(), strict=True)),
            )
            write_whole(self.path, json.dumps(content, sort_keys=True) + "\n")
