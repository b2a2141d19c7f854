"""All that the runner, the report and the study command know of a benchmark."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..._io.errors import InputError
from ...evaluation import Review

if TYPE_CHECKING:
    from ...params import Run
    from ..bill import Bill


@dataclass(frozen=True)
class Stage:
    """One notebook: the profile `keys` that it reads, and its place among the others, which are given by number.

    What it `writes` under data/PROFILE is made from the files of those that it `needs`, and from the `answers` that
    people add to. The results of those that it `shows` reach only its figures, as do its `incidental` keys.
    """

    keys: str = ""
    writes: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    shows: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ()


# The notebook of users' own tasks, which is a stage of every benchmark.
TASKS = "30_tasks"
TASKS_STAGE = Stage(
    "seed tasks models predictions comparisons study analysis",
    writes=("results/30",),
    answers=("studies/*.sqlite",),
    incidental=("analysis.*", "comparisons*"),
)


@dataclass(frozen=True)
class StudyTask:
    """What `make` puts on the study page, the `database` of its answers, and the notebooks that analyse them.

    If its items keep their answers when they are renumbered, `ids` gives a database's present ids by fingerprint.
    """

    make: "Callable[[Run], Any]"
    database: str
    analysed_by: str
    ids: Callable[[Path], Mapping[str, str]] = lambda database: {}


def with_dollars(board: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """A leaderboard with what each run's replies have cost."""
    return board.join(scores.groupby(["dataset", "run"])["dollars"].sum(min_count=1), on=["dataset", "run"])


def check_comparisons(run: "Run", known: Sequence[str], open_ended: bool) -> None:
    """Refuse a planned pair with a run that is not `known`. If there may be others, only a name that is nearly one."""
    for name in (name for pair in run.comparisons for name in pair if name not in known):
        if not open_ended or difflib.get_close_matches(name, known, cutoff=0.9):
            raise InputError(f"comparisons: no run is called '{name}'; there are: {'; '.join(known)}")


@dataclass(frozen=True)
class Benchmark:
    """`stages` are its notebooks by name, of which number `scored_by` saves the scores.

    `leaderboard` gives `evaluation.leaderboard` of a run, with the number of the `notebook` that made each row, and
    perhaps its `dollars`.
    `check` refuses, before any work, what is wrong with the keys that will be read. `defaults` replace those of a
    profile's keys, and `check_settings` raises ValueError for keys that cannot go together. `bill` adds the lines
    of a dry run, and `cases` gives the items for another evaluator.
    `review` reads a run's folder for the viewer, `compare` and `methods`, from the stages' files and any `reviewed`.
    `may_share` says whether all the imagery in that folder may be copied into the report.
    """

    title: str
    example_profile: str
    stages: Mapping[str, Stage]
    scored_by: str
    leaderboard: "Callable[[Run], pd.DataFrame]"
    tasks: Mapping[str, StudyTask] = field(default_factory=dict)
    check: "Callable[[Run, set[str]], None]" = lambda run, keys: None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    check_settings: "Callable[[Run], None]" = lambda run: None
    bill: "Callable[[Bill], None] | None" = None
    cases: "Callable[[Run], list[dict[str, Any]]] | None" = None
    review: Callable[[Path], Review] | None = None
    reviewed: tuple[str, ...] = ()
    may_share: Callable[[Path], bool] = lambda folder: True
    # For people: what it calls real images, and an item with no score.
    photographs: str = "photographs"
    unscored: str = "failed or not sent"

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", {**self.stages, TASKS: TASKS_STAGE})

    def notebook(self, number: str) -> str:
        return next(name for name in self.stages if name[:2] == number)

    def stage(self, name: str) -> Stage:
        """A researcher's own notebook may show the results of any of ours that comes before it."""
        earlier = tuple(each[:2] for each, stage in self.stages.items() if stage.writes and each < name)
        return self.stages.get(name) or Stage(shows=earlier)
