"""Whose answers to a task count, and the runs that they make on a leaderboard."""

from pathlib import Path

import pandas as pd

from ..evaluation import Task
from .results import progress, scores
from .settings import Study


def counted_scores(task: Task, folder: Path | str) -> pd.DataFrame:
    """The scores of the people who finished the study of `task`. Each is a run."""
    everyone, done = scores(task, folder), progress(task, Study(), folder)
    finished = done.index[done["answered"] >= done["total"]]
    return everyone[everyone["run"].isin(finished)].reset_index(drop=True)
