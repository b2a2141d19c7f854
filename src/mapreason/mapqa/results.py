"""The replies and scores that notebooks 21 and 22 hand on. Each is ignored once what it was made from changes."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from .. import _migrations
from .._io import formats
from .._io.errors import InputError
from .._io.files import file_digest
from ..evaluation import Results, as_scores, typed, with_extras
from .calibration import Calibration
from .questions import load_questions, saved_set, version
from .task import MapTask

REPLIES, SCORES = "mapqa/replies.parquet", "mapqa/scores.parquet"
_TEXT = [
    *("dataset", "source", "id", "question", "answer", "map", "cluster", "topic", "category", "description", "origin"),
    *("difficulty", "run", "model", "view", "prompt", "image_size", "status", "raw", "reasoning", "error"),
]
# `seconds` is the reply's time, and `item_seconds` the time that people need, as the question file gives it.
_NUMBERS = ["item_seconds", "n_images", "scale", "input_tokens", "output_tokens", "dollars", "seconds", "chance"]
_VERDICTS = ["scoring", "pred", "judge", "judge_raw", "verdict"]
_REPLY_COLUMNS = [*_TEXT, *_NUMBERS, "skills", "multi_map"]
_SCORE_COLUMNS = [*_REPLY_COLUMNS, *_VERDICTS, "correct"]
_OWN_TYPES = {
    **dict.fromkeys([*_TEXT, *_VERDICTS], "str"),
    **dict.fromkeys(_NUMBERS, "float"),
    **{"skills": "object", "multi_map": "bool"},
}


def save_replies(replies: pd.DataFrame, folder: Path | str) -> None:
    """Keep every run's replies, without their verdicts, in the run's `folder`, in place of those saved before."""
    folder = Path(folder)
    _migrations.convert_mapqa_tables(folder)
    table = _typed(replies, _REPLY_COLUMNS).fillna(dict.fromkeys(_TEXT, ""))
    formats.MAPQA_SCORES.write_table(table, folder / REPLIES, made_from=version(folder))


def read_replies(folder: Path | str) -> pd.DataFrame:
    """The saved replies, a row for each run and question. There are none if the questions have changed since."""
    replies = _stored(Path(folder), REPLIES)
    is_current = replies.attrs.get("made_from") == version(folder)
    return _typed(replies if is_current else pd.DataFrame(), _REPLY_COLUMNS)


def save_scores(scores: pd.DataFrame, folder: Path | str, calibrations: Mapping[str, Calibration]) -> None:
    """Keep the judged replies, with the judge's `calibrations` by map type."""
    folder = Path(folder)
    _migrations.convert_mapqa_tables(folder)
    fits = json.dumps({topic: asdict(fit) for topic, fit in calibrations.items()})
    table = _typed(scores, _SCORE_COLUMNS)
    formats.MAPQA_SCORES.write_table(table, folder / SCORES, made_from=_replies_version(folder), calibrations=fits)


def read_scores(folder: Path | str) -> pd.DataFrame:
    """The judged replies, as the score table. There are none if the replies have changed since."""
    return as_scores(_typed(_current_scores(Path(folder)), _SCORE_COLUMNS))


def read_calibrations(folder: Path | str) -> dict[str, Calibration]:
    """The calibrations that were saved with the scores, by map type, and overall under ""."""
    return _calibrations(_current_scores(Path(folder)))


def calibrations_of(judge: str, folder: Path) -> dict[str, Calibration] | None:
    """None if the scores are another judge's. A fit outlives its scores, as when a question is added."""
    scores = _stored(folder, SCORES)
    return _calibrations(scores) if judge in set(scores.get("judge", ())) else None


def saved_results(folder: Path | str) -> list[Results]:
    """The saved scores with their task, for the leaderboard, the item viewer and the other readers of results."""
    scores = read_scores(folder)
    if scores.empty:
        return []
    return [Results(MapTask(load_questions(folder)), scores, "22")]


def may_share(folder: Path) -> bool:
    """Only the sheets that we draw are known to have a licence."""
    try:
        return saved_set(folder)["source"] in ("rendered", "")
    except InputError:
        return False


def _calibrations(scores: pd.DataFrame) -> dict[str, Calibration]:
    fits = json.loads(scores.attrs.get("calibrations", "{}"))
    return {topic: Calibration(**fit) for topic, fit in fits.items()}


def _typed(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return typed(table, with_extras(columns, table), _OWN_TYPES)


def _replies_version(folder: Path) -> str:
    return version(folder) + (file_digest(folder / REPLIES) if (folder / REPLIES).exists() else "")


def _current_scores(folder: Path) -> pd.DataFrame:
    scores = _stored(folder, SCORES)
    return scores if scores.attrs.get("made_from") == _replies_version(folder) else pd.DataFrame()


def _stored(folder: Path, name: str) -> pd.DataFrame:
    _migrations.convert_mapqa_tables(folder)
    if not (folder / name).exists():
        return pd.DataFrame()
    return formats.MAPQA_SCORES.read_table(folder / name, "run notebooks 21 and 22 again")
