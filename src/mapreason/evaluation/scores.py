"""The score table that every benchmark shares, and the tables that are made from it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from .._io.errors import InputError
from .rules import normalised, rule_verdict

# The score table of every benchmark: one row for each run and item, with the same columns meaning the same things.

ITEM_COLUMNS = ["dataset", "source", "id", "cluster", "chance", "answer"]
RUN_ABOUT = ["run", "model", "prompt", "scoring", "image_size"]
REPLY_COLUMNS = [
    *("status", "raw", "reasoning", "error", "pred", "correct"),
    *("seconds", "input_tokens", "output_tokens", "dollars", "reused"),
]
COLUMNS = [*ITEM_COLUMNS, *RUN_ABOUT, *REPLY_COLUMNS]
TYPES = {
    **dict.fromkeys(["dataset", "source", "id", "answer"], "str"),
    **dict.fromkeys(["run", "model", "prompt", "scoring", "image_size", "served_model"], "str"),
    **dict.fromkeys(["status", "raw", "reasoning", "error", "pred"], "str"),
    **dict.fromkeys(["chance", "seconds", "input_tokens", "output_tokens", "dollars"], "float"),
    **dict.fromkeys(["correct", "reused", "is_crowd"], "boolean"),
    **dict.fromkeys(["sample", "confidence", "calls", "tool_errors"], "float"),
    **dict.fromkeys(["transcript", "note", "person"], "str"),
}
# A table has these only if some run of it has repeats, a solver, people, or a `note` of what its server could not do.
EXTRAS = ("sample", "confidence", "calls", "tool_errors", "transcript", "note", "person", "is_crowd")


def as_scores(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with every column of the score table, each of its type, and then any further ones that it has."""
    further = [name for name in table if name not in COLUMNS]
    return typed(table, [*COLUMNS, *further], {}).fillna(dict.fromkeys(["raw", "reasoning", "error"], ""))


def combine(runs: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Several runs' scores as one table, which has its columns and their types even when it is empty."""
    table = as_scores(pd.concat([run for run in runs if len(run)] or [pd.DataFrame()], ignore_index=True))
    twice = table[table.filter(["dataset", "run", "id", "sample", "person"]).duplicated()]
    if len(twice):
        dataset, run = twice[["dataset", "run"]].iloc[0]
        raise InputError(f"two runs on {dataset} are called '{run}'; give yours another `name`")
    return table


def pool_people(answers: pd.DataFrame, run: str, is_crowd: bool = False) -> pd.DataFrame:
    """Several people's `answers`, each with its `person` and `id`, as one `run`. Those to an item are its samples.

    A crowd stands for people in general, so its intervals allow for who happened to take part. Five or more people
    are always taken as one. The intervals of a few colleagues speak of them alone.
    """
    from ..stats import MIN_CLUSTERS

    is_crowd = is_crowd or answers["person"].nunique() >= MIN_CLUSTERS
    return answers.assign(run=run, sample=answers.groupby("id").cumcount().astype(float), is_crowd=is_crowd)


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


# Tables over per-item scores, whatever the benchmark.
#
# Scores have one row for each run and item: dataset, source, run, model, prompt, scoring, id, cluster, chance, status,
# pred and correct, and perhaps extracted.

RUN_COLUMNS = ["dataset", "source", "run", "model", "prompt", "scoring"]
MEASURES = ["n", "clusters", "accuracy", "low", "high", "chance", "unparsed", "truncated", "errors"]
CONSTANT_ANSWERS_TRIED = 5


def leaderboard(scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each run, by the lower limit of its interval within its data set. Runs without one come last.

    `n` counts the items with a known outcome, however many samples each has, and the faults count replies. Failed
    requests (`errors`) and replies without a verdict (`undecided`) are unknown outcomes, which widen the interval.
    Some columns are there only when a row needs them: `undecided`, `extracted` for the letters that an extractor model
    read, `tool_errors` for the tool calls that could not be carried out, and `note`, which says why a row has
    no interval, repeats any `note` of the run's scores, and counts pooled people. Where answers are numbers,
    `mean_error` and `median_error` are over the replies from which one was read. Judged answers in free text get
    `most_common`.
    """
    from ..stats import accuracy_table, has_few_clusters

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
    board["note"] = board["interval"].where(has_few_clusters(board), "")
    for *run, note in _notes(scores):
        own = (board[RUN_COLUMNS] == run).all(axis="columns")
        board.loc[own, "note"] = (board["note"][own] + "; " + note).str.strip("; ")
    errors = []
    if "abs_error" in scores and scores["abs_error"].notna().any():
        errors = ["mean_error", "median_error"]
        sizes = scores.groupby(RUN_COLUMNS)["abs_error"].agg(mean_error="mean", median_error="median")
        board = board.join(sizes, on=RUN_COLUMNS)
    ranked = board.sort_values(["order", "low", "accuracy"], ascending=[True, False, False], ignore_index=True)
    needed = [name for name in ("undecided", "extracted", "tool_errors", "note") if any(board[name])]
    ranked = ranked[RUN_COLUMNS + MEASURES + errors + needed]
    if "verdict" in scores:
        baselines = {keys: most_common(rows) for keys, rows in scores.groupby(["dataset", "run"])}
        beside = [baselines[keys] for keys in zip(ranked["dataset"], ranked["run"], strict=True)]
        ranked.insert(list(ranked).index("chance") + 1, "most_common", pd.Series(beside, dtype=float))
    return ranked


def _notes(scores: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Each thing that a leaderboard says of a run, after that run's RUN_COLUMNS."""
    if "person" in scores and "sample" in scores:
        pooled = scores.dropna(subset=["person", "sample"]).groupby(RUN_COLUMNS, as_index=False)["person"].nunique()
        for *run, people in pooled.itertuples(index=False):
            yield *run, "1 person" if people == 1 else f"{people:,} people"
    if "note" in scores:
        yield from scores[[*RUN_COLUMNS, "note"]].dropna().drop_duplicates().itertuples(index=False)


def most_common(scores: pd.DataFrame) -> float:
    """The baseline for one run's rows: the best score on its items of giving one answer to all of them.

    The commonest references are tried: as they are among options, and otherwise under the rules. So is each answer of
    the run itself, under its own verdicts, so that a run which always says the same is never above this.
    """
    if "answer" not in scores or scores.empty:
        return float("nan")
    items = scores.drop_duplicates("id")
    right = scores[scores["correct"].fillna(False)].drop_duplicates(["id", "pred"])
    hits = [*items["answer"].value_counts().head(1), *right["pred"].value_counts().head(1)]
    if "question" in items and "options" not in items:
        same = items["answer"].groupby(items["answer"].map(normalised)).agg(["first", "size"])
        cases = items[["question", "answer"]].to_numpy()
        for constant in same.nlargest(CONSTANT_ANSWERS_TRIED, "size")["first"]:
            hits.append(sum(_passes(question, reference, constant) for question, reference in cases))
    return max(hits, default=0) / len(items)


@lru_cache(maxsize=1 << 18)
def _passes(question: str, reference: str, candidate: str) -> bool:
    return bool(rule_verdict(question, reference, candidate))


def on_shared_items(scores: pd.DataFrame, min_items: int = 1) -> pd.DataFrame:
    """Arrange scores so that runs meet only on the same items.

    Each set of at least `min_items` items that some run was asked becomes a `panel`, which holds every run that was
    asked all of them, cut down to them. A run can thus be in several panels. The largest come first.
    Failed requests stay in, as the unknown outcomes that they are.
    """
    parts, titles = [], set()
    for dataset, rows in scores.groupby("dataset", sort=False):
        asked = {run: frozenset(ids) for run, ids in rows.groupby("run", sort=False)["id"]}
        for items in sorted(dict.fromkeys(asked.values()), key=len, reverse=True):
            if len(items) < min_items:
                break
            runs = [run for run, ids in asked.items() if ids >= items]
            title = f"{dataset}, {'the same ' if len(runs) > 1 else ''}{len(items):,} items"
            if title in titles:
                title += f" (those of {next(run for run in runs if asked[run] == items)})"
            titles.add(title)
            panel = rows[rows["run"].isin(runs) & rows["id"].isin(items)]
            provenance = ". ".join(panel["provenance"].dropna().unique()) if "provenance" in panel else ""
            parts.append(panel.assign(panel=f"{title}\n{provenance}".strip()))
    return pd.concat(parts, ignore_index=True) if parts else scores.iloc[:0].assign(panel="")
