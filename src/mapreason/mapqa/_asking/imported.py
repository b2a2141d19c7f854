"""Answers that were made elsewhere."""

import os
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import refuse_larger
from ..._core.tables import read_table
from ...evaluation._imported import (
    clean_ids,
    item_version,
    refuse_other_versions,
    stated_versions,
    statuses,
    tie,
    write_listing,
)
from .maps import map_digest

ALIASES = {"uid": "id", "question_id": "id"} | dict.fromkeys(
    ["raw_response", "response", "reply", "prediction", "pred"], "raw"
)
MAX_PROMPT_NAME = 80
# Reading takes about twelve times a file's size in memory.
MAX_MEGABYTES = 200


def list_questions(questions: pd.DataFrame, folder: Path | str) -> Path:
    """List the `questions` of the run in `folder` with their maps and versions, but no answers. Returns the path."""
    folder = Path(folder)
    images = questions["images"].map(lambda paths: "|".join(os.path.relpath(path, folder) for path in paths))
    listing = questions[["id", "question"]].assign(images=images, version=_versions(questions).to_numpy())
    return write_listing(listing, folder)


def read_answers(path: Path, known_ids: Any = ()) -> pd.DataFrame:
    """A CSV file's rows, indexed by line, each with at least `id`, `raw` and `status`."""
    refuse_larger(path, MAX_MEGABYTES, "a file of answers")
    table = read_table(path, ["id"], ALIASES)
    if "raw" not in table:
        raise InputError(
            f"{path}: it needs a column `reply`, which may also be called `raw`, `response`, `raw_response`, `pred` or "
            "`prediction`. `answer` is the right answer, and is never taken for a prediction."
        )
    if table.empty:
        raise InputError(f"{path}: there are no rows under the header")
    table = table.assign(id=clean_ids(table["id"], path, known_ids), status=statuses(table, table["raw"]))
    # A request that failed may have been sent again.
    failed = table["status"] == "error"
    table = table[~failed | ~(table["id"].isin(table["id"][~failed]) | table["id"].duplicated())]
    if len(twice := table[table["id"].duplicated()]):
        raise InputError(f"{path}, line {twice.index[0]}: question '{twice['id'].iloc[0]}' is answered twice")
    return table


def import_answers(
    path: Path | str, questions: pd.DataFrame, run: str, prompt: str = "unknown", folder: Path | str | None = None
) -> pd.DataFrame:
    """A CSV file of `id` and `reply` as the replies of a run of this name.

    Rows for other questions are left out, with a warning. Answers to an earlier version of a question or its maps are
    refused: by the file's `version` column, and, given the run's `folder`, by what they were first scored on.
    """
    path = Path(path)
    given = read_answers(path, questions["id"])
    known = given["id"].isin(questions["id"])
    if not known.any():
        raise InputError(f"{path}: none of its ids is a question of this run, such as '{questions['id'].iloc[0]}'")
    if len(unknown := given["id"][~known]):
        first = f"the first is '{unknown.iloc[0]}', on line {unknown.index[0]}"
        warnings.warn(f"{path.name}: {len(unknown):,} of {len(given):,} rows match no question; {first}", stacklevel=2)
    answers = given[known].set_index("id")
    stated, versions = stated_versions(answers), _versions(questions)
    refuse_other_versions(path, stated, versions)
    if folder:
        tie(path, answers["raw"], stated, versions, Path(folder))
    named = set(answers.get("prompt", ())) - {""}
    if prompt == "unknown" and len(named) == 1:
        prompt = " ".join(named.pop().split())[:MAX_PROMPT_NAME]
    replies = questions.merge(answers[["raw", "status"]].reset_index(), on="id")
    cause = replies["status"].map({"error": "the file says that this request failed"}).fillna("")
    return replies.assign(run=run, model=run, view="imported", prompt=prompt, error=cause)


def _versions(questions: pd.DataFrame) -> pd.Series:
    rows = questions[["id", "question", "images"]].itertuples(index=False)
    return pd.Series(
        {key: item_version(key, text, [map_digest(Path(each)) for each in maps]) for key, text, maps in rows}
    )
