"""Replies and their verdicts, as notebooks hand them on."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ... import evaluation
from ..._core import formats
from ..._core.files import file_digest
from ...evaluation._scores import typed, with_extras
from .._questions.saved_set import version
from .calibration import Calibration, most_common
from .rules import normalised

REPLIES, SCORES = "mapqa/replies.parquet", "mapqa/scores.parquet"
_TEXT = [
    *("dataset", "source", "id", "question", "answer", "map", "topic", "category", "description", "origin"),
    *("difficulty", "run", "model", "view", "prompt", "status", "raw", "reasoning", "error"),
]
_NUMBERS = ["seconds", "n_images", "scale", "input_tokens", "output_tokens", "dollars", "reply_seconds", "chance"]
_REPLY_COLUMNS = [*_TEXT, *_NUMBERS, "skills", "multi_map"]
_SCORE_COLUMNS = [*_REPLY_COLUMNS, "pred", "judge", "judge_raw", "correct", "ungraded"]
_OWN_TYPES = {
    **dict.fromkeys([*_TEXT, "judge", "judge_raw"], "str"),
    **dict.fromkeys(_NUMBERS, "float"),
    **{"skills": "object", "multi_map": "bool", "ungraded": "bool"},
}


def guess_rates(questions: pd.DataFrame) -> pd.Series:
    """Each question's chance level: how often the answer to another question of the same skills is its answer too."""
    kinds = questions["skills"].map(lambda skills: "; ".join(sorted(skills)))
    alike = questions.groupby([kinds, questions["answer"].map(normalised)])["id"].transform("size")
    return ((alike - 1) / (kinds.map(kinds.value_counts()) - 1)).fillna(0).astype(float)


def save_replies(replies: pd.DataFrame, questions: pd.DataFrame, folder: Path | str) -> None:
    """Keep every run's replies to `questions` in the run's `folder`, in place of those saved before."""
    folder = Path(folder)
    table = _typed(replies.assign(chance=_chances(replies, questions)), _REPLY_COLUMNS)
    formats.SCORES.write_table(table.fillna(dict.fromkeys(_TEXT, "")), folder / REPLIES, made_from=version(folder))


def read_replies(folder: Path | str) -> pd.DataFrame:
    """The saved replies, a row for each run and question. There are none if the questions have changed since."""
    return _typed(_read(Path(folder) / REPLIES, version(Path(folder))), _REPLY_COLUMNS)


def save_scores(scores: pd.DataFrame, folder: Path | str, calibrations: Mapping[str, Calibration]) -> None:
    """Keep the judged replies, with the judge's `calibrations` by map type."""
    folder = Path(folder)
    fits = json.dumps({topic: asdict(fit) for topic, fit in calibrations.items()})
    formats.SCORES.write_table(
        _typed(scores, _SCORE_COLUMNS),
        folder / SCORES,
        made_from=_replies_version(folder),
        calibrations=fits,
    )


def read_scores(folder: Path | str) -> pd.DataFrame:
    """The judged replies, as `stats` and `evaluation` take them. There are none if the replies have changed since."""
    return as_scores(_typed(_read(Path(folder) / SCORES, _replies_version(Path(folder))), _SCORE_COLUMNS))


def as_scores(judged: pd.DataFrame, questions: pd.DataFrame | None = None) -> pd.DataFrame:
    """With the further columns that `stats` and `evaluation` need. People's answers to one question are its samples.

    Chance is that of the whole set of `questions`, if it holds all that were asked.
    """
    if questions is None or not judged["id"].isin(questions["id"]).all():
        questions = judged.drop_duplicates("id")
    is_person = judged["model"] == "person"
    scoring = ("judged by " + judged["judge"]).mask(is_person, "person")
    chance = judged["chance"] if "chance" in judged else _chances(judged, questions)
    origin = {name: judged.get(name, "") for name in ("dataset", "source")}
    if (turn := judged.groupby([is_person.to_numpy(), "id"]).cumcount().where(is_person)).max() > 0:
        judged = judged.assign(sample=turn.fillna(judged["sample"]) if "sample" in judged else turn)
    return with_verdicts(judged).assign(**origin, cluster=judged["map"], scoring=scoring, chance=chance)


def with_verdicts(judged: pd.DataFrame) -> pd.DataFrame:
    words = judged["correct"].map({True: "right", False: "wrong"})
    return judged.assign(verdict=words.fillna("undecided").astype("str"))


def _chances(replies: pd.DataFrame, questions: pd.DataFrame) -> pd.Series | None:
    return replies["id"].map(guess_rates(questions).set_axis(questions["id"])) if len(replies) else None


def read_calibrations(folder: Path | str, judge: str | None = None) -> dict[str, Calibration]:
    """The calibrations saved with the scores, by map type, and overall under "". With `judge`, only if they are its."""
    scores = _read(Path(folder) / SCORES, _replies_version(Path(folder)))
    if scores.empty or judge not in (None, scores["judge"].iloc[0]):
        return {}
    fits = json.loads(scores.attrs["calibrations"])
    return {topic: Calibration(**fit) for topic, fit in fits.items()}


def leaderboard(scores: pd.DataFrame) -> pd.DataFrame:
    """`evaluation.leaderboard` of the judge's raw verdicts, with each run's `most_common` baseline after its chance."""
    board = evaluation.leaderboard(scores)
    baselines = {keys: most_common(rows) for keys, rows in scores.groupby(["dataset", "run"])}
    beside = [baselines[keys] for keys in zip(board["dataset"], board["run"], strict=True)]
    board.insert(list(board).index("chance") + 1, "most_common", pd.Series(beside, dtype=float))
    return board


def _typed(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return typed(table, with_extras(columns, table), _OWN_TYPES)


def _replies_version(folder: Path) -> str:
    return version(folder) + (file_digest(folder / REPLIES) if (folder / REPLIES).exists() else "")


def _read(path: Path, made_from: str) -> pd.DataFrame:
    """The stored table with its `attrs`, or an empty one if it was made from something else."""
    table = formats.SCORES.read_table(path, "run notebooks 21 and 22 again") if path.exists() else pd.DataFrame()
    return table if table.attrs.get("made_from") == made_from else pd.DataFrame()
