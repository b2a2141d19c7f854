"""All that the runner, the report and the study command know of a benchmark."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._io.errors import InputError
from ...evaluation import Model, Reader, Results, Task

if TYPE_CHECKING:
    import pandas as pd

    from ...params import Run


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


# It shows none of a profile's results, and so runs only where it is named.
OVERVIEW = "00_start_here"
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

    One that `is_guest` in the database of another task's first study is always served from that file.
    """

    make: "Callable[[Run], Any]"
    database: str
    analysed_by: str
    is_guest: bool = False


@dataclass(frozen=True)
class Planned:
    """From `least` to `most` items that do not exist yet, whose replies will be logged in the folder `logs`.

    Each has a prompt of so many `characters`, and from the first to the second number of `images`, which are `side`
    pixels square. With `may_reuse`, the replies that are logged there now may be to these items.
    """

    logs: str
    least: int
    most: int | None
    characters: int
    images: tuple[int, int] = (0, 0)
    side: int = 0
    may_reuse: bool = True


@dataclass(frozen=True)
class Ask:
    """For the bill: a notebook puts a `task` to a `model`, which has this `role` unless it is one of `models`.

    A judge or the like has no task, but a function that plans its requests, given the model and the run's folder.
    A picture that is yet to be made is taken as `side` pixels square.
    """

    role: str
    model: Model
    task: Task | Planned | Callable[[Model, Path], list[Reader]]
    side: int = 0
    shard: str = ""


@dataclass(frozen=True)
class Line:
    """Of the bill: from `least` to `most` requests would be sent, for `low` to `high` dollars. None is unknown."""

    title: str
    stored: int
    least: int = 0
    most: int | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""
    entry: tuple[str, str] | None = None  # The role and name of the entry whose max_dollars bounds it.


def least_of(*limits: int | None) -> int | None:
    return min((each for each in limits if each is not None), default=None)


def check_comparisons(run: "Run", known: Sequence[str], open_ended: bool) -> None:
    """Refuse a planned pair with a run that is not `known`. If there may be others, only a name that is nearly one."""
    for name in (name for pair in run.comparisons for name in pair if name not in known):
        if not open_ended or difflib.get_close_matches(name, known, cutoff=0.9):
            raise InputError(f"comparisons: no run is called '{name}'; there are: {'; '.join(known)}")


@dataclass(frozen=True)
class Benchmark:
    """`stages` are its notebooks by name, of which number `scored_by` saves the scores.

    `saved_results` reads a run's folder, from the stages' files and any further `result_files`. What its notebooks
    keep with `evaluation.save_results` is found without it.
    `subsets` gives those of some scores that the leaderboard shows again, under further `dataset` names.
    `check` refuses, before any work, what is wrong with the keys that will be read.
    `asks` lists for the bill what each notebook asks and fetches, given the numbers of those that are out of date.
    `exported` is the task for another evaluator, with the model that its images are cut for.
    `may_share` says whether all the imagery in that folder may be copied into the report.
    """

    title: str
    example_profile: str
    stages: Mapping[str, Stage]
    scored_by: str
    saved_results: Callable[[Path], list[Results]] = lambda folder: []
    subsets: "Callable[[pd.DataFrame], pd.DataFrame]" = lambda scores: scores.iloc[:0]
    result_files: tuple[str, ...] = ()
    tasks: Mapping[str, StudyTask] = field(default_factory=dict)
    check: "Callable[[Run, set[str]], None]" = lambda run, keys: None
    asks: "Mapping[str, Callable[[Run, Collection[str]], Iterable[Ask | Line]]]" = field(default_factory=dict)
    exported: "Callable[[Run], tuple[Task, Model]] | None" = None
    may_share: Callable[[Path], bool] = lambda folder: True

    def notebook(self, number: str) -> str:
        return next(name for name in self.stages if name[:2] == number)

    def stage(self, name: str) -> Stage:
        """A researcher's own notebook may show the results of any of ours that comes before it."""
        earlier = tuple(each[:2] for each, stage in self.stages.items() if stage.writes and each < name)
        return self.stages.get(name) or Stage(shows=earlier)
