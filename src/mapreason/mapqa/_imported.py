"""Answers that were made elsewhere."""

from pathlib import Path

import pandas as pd

from .._errors import InputError
from .._tables import read_table

ALIASES = {"uid": "id", "question_id": "id"} | dict.fromkeys(
    ["raw_response", "response", "reply", "prediction", "pred"], "raw"
)


def read_answers(path: Path) -> pd.DataFrame:
    """A CSV file's `id` and `raw` columns, indexed by line."""
    table = read_table(path, ["id", "raw"], ALIASES)[["id", "raw"]]
    if table.empty:
        raise InputError(f"{path}: there are no rows under the header")
    if len(twice := table[table["id"].duplicated()]):
        raise InputError(f"{path}, line {twice.index[0]}: question '{twice['id'].iloc[0]}' is answered twice")
    return table


def import_answers(path: Path | str, questions: pd.DataFrame, run: str) -> pd.DataFrame:
    """A CSV file of `id` and `reply` as the replies of a run of this name. Rows for other questions are left out."""
    replies = questions.merge(read_answers(Path(path)), on="id")
    if replies.empty:
        raise InputError(f"{path}: none of its ids is a question of this run, such as '{questions['id'].iloc[0]}'")
    return replies.assign(run=run, model=run, view="imported", prompt="unknown", status="complete")
