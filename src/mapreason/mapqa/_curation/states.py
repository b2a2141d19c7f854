"""The state of each proposed question. It is worked out afresh from what is stored, and is never stored itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ... import stats
from ...evaluation._models import Model
from ...study._tasks.review import ReviewTask
from .._judging.scores import guess_rates
from .proposals import wording
from .qualifying import ANSWERERS

DIFFICULTIES = ["Very Easy", "Easy", "Medium", "Hard", "Very Hard"]
# Each step of the funnel, with the states of the questions that left before it, and of those that wait before it.
STEPS = {
    "proposed": ((), ()),
    "well formed": (("junk",), ()),
    "new": (("duplicate",), ()),
    "answered by two": ((), ("waiting",)),
    "agreed or reviewed": (("rejected",), ("in review",)),
    "not answerable blind": (("culled",), ("untested",)),
    "confirmed": ((), ("unconfirmed",)),
}
REVISED = "revised in review"
ROUNDS = ["model", "n", "accuracy", "low", "high", "chance", "limit", "culled", "confirms", "interval"]


def with_answers(ledger: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """The ledger with the `people`, `answers` and mean `seconds` of each question's first two answers.

    The shorter answer is first, and else the earlier. Reviews are stored under that order, so it can never change.
    """
    pairs = answers[answers["curating"]].groupby("key").head(ANSWERERS)
    pairs = pairs.iloc[pairs["raw"].str.len().argsort(kind="stable")].groupby("key")
    keys = ledger["key"].where(ledger["state"] == "proposed")
    people, responses = (pairs[column].agg(list).to_dict() for column in ("person", "response"))
    return ledger.assign(
        people=pd.Series([people.get(key, []) for key in keys], dtype=object),
        answers=pd.Series([responses.get(key, []) for key in keys], dtype=object),
        seconds=keys.map(pairs["seconds"].mean()).astype(float),
    )


def plainest_first(answers: Sequence[Mapping[str, Any]]) -> list[str]:
    """The answers' texts, in an order that does not depend on who gave which, or when."""
    return sorted((each["answer"] for each in answers), key=lambda text: (len(text), text))


def advance(table: pd.DataFrame, agreed: pd.Series, failed: set[tuple[str, str]], reviews: Mapping) -> pd.DataFrame:
    """Move each proposed question on as far as its answers, the judge and the reviews take it.

    `agreed` is the judge's verdict by row, `failed` holds the pairs of person and map type that did not pass, and
    `reviews` maps a review's fingerprint to its decision.
    """
    verdicts = agreed.dropna().to_dict()
    rows = [
        row | {"answer": "", "reviewed": False} | _settled(row, verdicts.get(place), failed, reviews)
        for place, row in table.to_dict("index").items()
    ]
    types = table.dtypes.to_dict() | {"answer": "str", "reviewed": "bool"}
    table = pd.DataFrame(rows, columns=list(types)).astype(types)
    # A revision may turn one question into another. The one that was proposed in those words stays.
    live = table[table["state"] == "untested"].sort_values("reason", key=lambda why: why == REVISED, kind="stable")
    same = pd.Series([(*row.digests, wording(row.question)) for row in live.itertuples()], index=live.index)
    table.loc[same.index[same.duplicated()], ["state", "reason"]] = ["rejected", "revised into another question"]
    return table


def _settled(row: dict[Any, Any], agreed: bool | None, failed: set[tuple[str, str]], reviews: Mapping) -> dict:
    answers = row["answers"]
    if row["state"] != "proposed":
        return {}
    if len(answers) < ANSWERERS:
        return {"state": "waiting", "reason": "one answer" if answers else "no answer"}
    # A person's decision stands, whatever a later judge makes of the two answers.
    if review := reviews.get(ReviewTask.key(row["digests"], {"question": row["question"], "answers": answers})):
        if review["decision"] == "reject":
            return {"state": "rejected", "reason": "rejected in review", "reviewed": True}
        reason = REVISED if review["decision"] == "revise" else "accepted in review"
        texts = {"question": review["question"], "answer": review["answer"]}
        return {"state": "untested", "reason": reason, "reviewed": True} | texts
    doubts = {
        "flagged": any(answer["flags"] for answer in answers),
        "an answerer no longer qualifies": any((person, row["topic"]) in failed for person in row["people"]),
        "the judge gave no verdict": agreed is None,
        "the answers differ": not agreed,
    }
    if reason := next((reason for reason, holds in doubts.items() if holds), ""):
        return {"state": "in review", "reason": reason}
    return {"state": "untested", "reason": "the answers agree", "answer": plainest_first(answers)[0]}


def cull(
    table: pd.DataFrame, models: Sequence[Model], right: Callable[[Model, pd.DataFrame], pd.Series], limit: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Cull what each model in turn gets `right` blind, until one that has culled nothing scores under `limit`.

    The first model cannot be that one. Returns the table, and a row for each model that was asked.
    """
    table, rounds = table.copy(), []
    left = table[table["state"] == "untested"]
    for place, model in enumerate(models):
        if left.empty:
            break
        name, outcomes = model.describe()["run"], right(model, left)
        accuracy, maps = stats.accuracy(outcomes, left["map"]), left["map"].nunique()
        hits = outcomes.dropna().astype(bool)
        left = left.loc[hits.index]  # What got no reply or no verdict stays untested.
        # A judge that passes no wrong answer has an alpha of 0, which no score is under.
        confirms = place > 0 and (accuracy.value < limit or accuracy.value == 0)
        chance = guess_rates(left.assign(skills=[()] * len(left))).mean()
        culled, treatment = 0 if confirms else int(hits.sum()), stats._treatment(maps, len(outcomes))
        rounds.append([name, len(hits), *accuracy, chance, limit, culled, confirms, treatment])
        if confirms:
            break
        table.loc[hits.index[hits], ["state", "reason"]] = ["culled", f"{name} answered it blind"]
        left = left[~hits]
    if rounds:
        table.loc[left.index, "state"] = "accepted" if confirms else "unconfirmed"
    return table, pd.DataFrame(rounds, columns=ROUNDS)


def difficulty(seconds: pd.Series, cuts: Sequence[float]) -> pd.Series:
    """The fifth that each time falls in. A time on a cut takes the easier one; no time or no cuts give ""."""
    names = [DIFFICULTIES[np.searchsorted(cuts, time)] if cuts and not math.isnan(time) else "" for time in seconds]
    return pd.Series(names, index=seconds.index, dtype="str")


def funnel(table: pd.DataFrame) -> pd.DataFrame:
    """For each step, how many questions `passed` it, were `dropped` at it, and are `waiting` for it."""
    rows, passed = [], len(table)
    for step, states in STEPS.items():
        dropped, waiting = (int(table["state"].isin(each).sum()) for each in states)
        passed -= dropped + waiting
        rows.append({"step": step, "passed": passed, "dropped": dropped, "waiting": waiting})
    return pd.DataFrame(rows).set_index("step")
