"""The score table of every benchmark: one row for each run and item, with the same columns meaning the same things."""

from collections.abc import Iterable, Mapping

import pandas as pd

TYPES = {
    **dict.fromkeys(["dataset", "source", "id", "answer"], "str"),
    **dict.fromkeys(["run", "model", "prompt", "scoring", "image_size", "served_model"], "str"),
    **dict.fromkeys(["status", "raw", "reasoning", "error", "pred"], "str"),
    **dict.fromkeys(["chance", "seconds", "input_tokens", "output_tokens", "dollars"], "float"),
    **dict.fromkeys(["correct", "reused"], "boolean"),
    **dict.fromkeys(["sample", "confidence", "calls", "tool_errors"], "float"),
    **dict.fromkeys(["transcript", "note"], "str"),
}
# A table has these only if some run of it has repeats, a solver, or a `note` of what its server could not do.
EXTRAS = ("sample", "confidence", "calls", "tool_errors", "transcript", "note")


def with_extras(columns: Iterable[str], table: pd.DataFrame) -> list[str]:
    return [*columns, *(name for name in EXTRAS if name in table)]


def first_samples(scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each run and item."""
    return scores[~(scores["sample"].astype(float) > 0)].reset_index(drop=True) if "sample" in scores else scores


def typed(table: pd.DataFrame, columns: Iterable[str], own_types: Mapping[str, str]) -> pd.DataFrame:
    """Just these `columns` of `table`, each of its type even if it is absent or there are no rows.

    `own_types` are those of the columns that only one benchmark has.
    """
    types, chosen = TYPES | dict(own_types), table.reindex(columns=list(columns)).reset_index(drop=True)
    chosen.attrs = {}  # Or pandas would copy them at every step.
    return chosen.astype({name: types[name] for name in chosen if name in types})


def verdicts(is_right: Iterable[bool], status: pd.Series) -> pd.Series:
    """The `correct` column. A failed request is neither right nor wrong."""
    return pd.Series(list(is_right), status.index, "boolean").mask(status == "error")
