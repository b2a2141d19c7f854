"""Whose answers to a task count, and the runs that they make on a leaderboard."""

from pathlib import Path

import pandas as pd

from ..evaluation import Task, combine, pool_people
from .results import participants, scores
from .settings import Study


def counted_scores(
    task: Task, folder: Path | str, settings: Study | None = None, earlier: bool = False
) -> pd.DataFrame:
    """People's scores that can stand beside a model's: all but what `left_out` lists.

    Each colleague is a run. A crowd, or a study that gives each person only some of its items, is one run, "Crowd".
    With `earlier`, a study stays whole even if the task no longer has its items. It is then a `dataset` of its own, as
    in `scores`, so match items by `dataset` as well as `id`. `settings` are as in `participants`.
    """
    people, answers = participants(task, folder, settings), scores(task, folder)
    answers = answers[answers["run"].isin(people.index[people["left_out"] == ""])]
    if len(answers) and not earlier:
        answers = answers[~answers["earlier"]]
        answers["dataset"] = answers["id"].map(task.items.set_index("id")["dataset"])
    runs = []
    for number, rows in answers.drop(columns=["earlier", "study"]).groupby(answers["study"]):
        own = people[people["study"] == number]
        if (own["crowd"] | own["few_each"]).any():
            rows = pool_people(rows, "Crowd" if number == 1 else f"Crowd S{number}", is_crowd=True)
            if dropped := (own["left_out"] != "").sum():
                rows["note"] = f"{dropped:,} of {len(own):,} people left out"
        runs.append(rows)
    return combine(runs)


def left_out(task: Task, folder: Path | str, settings: Study | None = None, earlier: bool = False) -> pd.DataFrame:
    """By each person's run, how many of their `answers` are not in `counted_scores`, and the `reason`."""
    people = participants(task, folder, settings)
    is_whole = people["left_out"] != ""
    table = pd.DataFrame({"answers": people["answered"].where(is_whole, people["earlier"])})
    table["reason"] = people["left_out"].where(is_whole, "answered earlier images")
    return table[is_whole] if earlier else table[is_whole | (people["earlier"] > 0)]
