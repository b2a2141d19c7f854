"""Tables over per-item scores, whatever the benchmark.

Scores have one row for each run and item: dataset, source, run, model, prompt, scoring, id, cluster, chance, status,
pred and correct.
"""

import pandas as pd

from ..stats import accuracy_table

RUN_COLUMNS = ["dataset", "source", "run", "model", "prompt", "scoring"]
MEASURES = ["n", "clusters", "accuracy", "low", "high", "chance", "unparsed", "truncated", "errors"]


def leaderboard(scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each run, best first within its data set. Failed requests are counted apart and are not in `n`."""
    faults = scores[RUN_COLUMNS].assign(
        unparsed=scores["status"].isin(["complete", "refused"]) & scores["pred"].isna(),
        truncated=scores["status"] == "truncated",
        errors=scores["status"] == "error",
    )
    board = faults.groupby(RUN_COLUMNS, sort=False, as_index=False).sum()
    board = board.merge(accuracy_table(scores, RUN_COLUMNS), on=RUN_COLUMNS, how="left")
    board[["n", "clusters"]] = board[["n", "clusters"]].fillna(0).astype(int)
    board["order"] = pd.factorize(board["dataset"])[0]
    ranked = board.sort_values(["order", "accuracy"], ascending=[True, False], ignore_index=True)
    return ranked[RUN_COLUMNS + MEASURES]


def on_shared_items(scores: pd.DataFrame, min_items: int = 1) -> pd.DataFrame:
    """Arrange scores so that runs meet only on the same items.

    Each set of at least `min_items` items that some run answered becomes a `panel`, which holds every run that
    answered all of them, cut down to them. A run can thus be in several panels. The largest come first.
    """
    parts, titles = [], set()
    for dataset, rows in scores[scores["status"] != "error"].groupby("dataset", sort=False):
        answered = {run: frozenset(ids) for run, ids in rows.groupby("run", sort=False)["id"]}
        provenance = rows["provenance"].iloc[0] if "provenance" in rows else ""
        for items in sorted(dict.fromkeys(answered.values()), key=len, reverse=True):
            if len(items) < min_items:
                continue
            runs = [run for run, ids in answered.items() if ids >= items]
            title = f"{dataset}, {'the same ' if len(runs) > 1 else ''}{len(items):,} items"
            if title in titles:
                title += f" (those of {next(run for run in runs if answered[run] == items)})"
            titles.add(title)
            panel = rows[rows["run"].isin(runs) & rows["id"].isin(items)]
            parts.append(panel.assign(panel=f"{title}\n{provenance}".strip()))
    return pd.concat(parts, ignore_index=True) if parts else scores.iloc[:0].assign(panel="")
