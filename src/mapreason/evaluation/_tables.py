"""Tables over per-item scores, whatever the benchmark.

Scores have one row for each run and item: dataset, source, run, model, prompt, scoring, id, cluster, chance, status,
pred and correct, and perhaps extracted.
"""

import pandas as pd

from .._core.errors import InputError
from ..stats import _has_few_clusters, accuracy_table

RUN_COLUMNS = ["dataset", "source", "run", "model", "prompt", "scoring"]
MEASURES = ["n", "clusters", "accuracy", "low", "high", "chance", "unparsed", "truncated", "errors"]


def leaderboard(scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each run, by the lower limit of its interval within its data set. Runs without one come last.

    `n` counts the items with a known outcome, however many samples each has, and the faults count replies. Failed
    requests (`errors`) and replies without a verdict (`undecided`) are unknown outcomes, which widen the interval.
    Some columns are there only when a row needs them: `undecided`, `extracted` for the letters that an extractor model
    read, `tool_errors` for the tool calls that could not be carried out, and `note`, which says why a row has
    no interval, and repeats any `note` of the run's scores.
    """
    if "id" in scores and len(twice := scores[scores.filter([*RUN_COLUMNS, "id", "sample"]).duplicated()]):
        raise InputError(f"two runs are called '{twice['run'].iloc[0]}'; give each model a `name` of its own")
    faults = scores[RUN_COLUMNS].assign(
        unparsed=scores["status"].isin(["complete", "refused"]) & scores["pred"].isna(),
        truncated=scores["status"] == "truncated",
        errors=scores["status"] == "error",
        undecided=scores["correct"].isna() & (scores["status"] != "error"),
        extracted=scores["extracted"].astype("boolean").fillna(False).astype(bool) if "extracted" in scores else False,
        tool_errors=scores["tool_errors"].fillna(0).astype(int) if "tool_errors" in scores else 0,
    )
    board = faults.groupby(RUN_COLUMNS, sort=False, as_index=False).sum()
    board = board.merge(accuracy_table(scores, RUN_COLUMNS), on=RUN_COLUMNS, how="left")
    board[["n", "clusters"]] = board[["n", "clusters"]].astype(int)
    board["order"] = pd.factorize(board["dataset"])[0]
    board["note"] = board["interval"].where(_has_few_clusters(board), "")
    if "note" in scores:
        for *run, note in scores[[*RUN_COLUMNS, "note"]].dropna().drop_duplicates().itertuples(index=False):
            own = (board[RUN_COLUMNS] == run).all(axis="columns")
            board.loc[own, "note"] = (board["note"][own] + "; " + note).str.strip("; ")
    ranked = board.sort_values(["order", "low", "accuracy"], ascending=[True, False, False], ignore_index=True)
    needed = [name for name in ("undecided", "extracted", "tool_errors", "note") if any(board[name])]
    return ranked[RUN_COLUMNS + MEASURES + needed]


def on_shared_items(scores: pd.DataFrame, min_items: int = 1) -> pd.DataFrame:
    """Arrange scores so that runs meet only on the same items.

    Each set of at least `min_items` items that some run was asked becomes a `panel`, which holds every run that was
    asked all of them, cut down to them. A run can thus be in several panels. The largest come first.
    Failed requests stay in, as the unknown outcomes that they are.
    """
    parts, titles = [], set()
    for dataset, rows in scores.groupby("dataset", sort=False):
        asked = {run: frozenset(ids) for run, ids in rows.groupby("run", sort=False)["id"]}
        provenance = rows["provenance"].iloc[0] if "provenance" in rows else ""
        for items in sorted(dict.fromkeys(asked.values()), key=len, reverse=True):
            if len(items) < min_items:
                break
            runs = [run for run, ids in asked.items() if ids >= items]
            title = f"{dataset}, {'the same ' if len(runs) > 1 else ''}{len(items):,} items"
            if title in titles:
                title += f" (those of {next(run for run in runs if asked[run] == items)})"
            titles.add(title)
            panel = rows[rows["run"].isin(runs) & rows["id"].isin(items)]
            parts.append(panel.assign(panel=f"{title}\n{provenance}".strip()))
    return pd.concat(parts, ignore_index=True) if parts else scores.iloc[:0].assign(panel="")
