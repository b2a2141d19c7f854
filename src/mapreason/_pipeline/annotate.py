"""The commands of a human study: `mapreason annotate` and `mapreason export`."""

import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from .. import study
from .._io.errors import InputError
from ..notebook import count
from ..study import SERVED, editing, is_loopback, recall, remember, renumber, write_answers
from . import benchmarks
from .benchmarks.base import StudyTask
from .plan import Plan, annotate_command, make_plan, task_option
from .records import Record

# `mapreason export`: every task's CSV, from its database.


def export(plan: Plan) -> None:
    """Write the CSV beside each database that there is. One that cannot be read holds up no other."""
    tasks = {plan.run.data / task.database: task for task in benchmarks.named(plan.run.benchmark).tasks.values()}
    found, problems = [database for database in tasks if database.exists()], []
    for database in found:
        try:
            rows = write_answers(database, database.with_suffix(".csv"), present_ids(tasks[database], database))
        except (InputError, OSError) as error:
            problems.append(str(error))
        else:
            people = len({row["person"] for row in rows})
            who = "1 person" if people == 1 else f"{people:,} people"
            print(f"{database.with_suffix('.csv')}: {count(len(rows), 'answer')} from {who}")
    if problems:
        raise InputError("\n  ".join(problems))
    if not found:
        start = annotate_command(plan, "answer", plan.changes)
        print(f"There is no study in {plan.run.data}. To start one: {start}")


def present_ids(task: StudyTask, database: Path) -> Mapping[str, str]:
    """People's answers must come out even if the items that they belong to cannot be read."""
    try:
        return task.ids(database)
    except InputError as error:
        warnings.warn(f"the items of {database.name} keep the ids that they were served with: {error}", stacklevel=2)
        return {}


# `mapreason annotate`: the study page for a profile's items.

CHANGES = "changes"
# These say where the database is, so it cannot remember them.
PLACING = ("profile", "out", "benchmark")
# No notebook needs these, and a run would keep them in its profile, past any --forget.
SERVING = ("study.host", "study.port", "study.people", "study.public_url")


def annotate(profile: str, task_name: str, changes: Sequence[str], out: str | None, forget: bool = False) -> None:
    """Serve the page until Ctrl-C, with the `changes` of the study's earlier starts too, unless told to `forget`."""
    placing = [change for change in changes if _key(change) in PLACING]
    try:
        plan = make_plan(profile, changes=changes, out=out)
    except InputError:  # They may be valid only with those that are remembered.
        plan = make_plan(profile, changes=placing, out=out)
    task = _task(plan, task_name)
    database = plan.run.data / task.database
    recalled = [] if forget else _still_standing(recall(database, CHANGES, []), changes)
    reminder = f"Remembered from its last start: --set {shlex.join(recalled)}. Add --forget to drop that."
    try:
        plan = make_plan(profile, changes=[*recalled, *changes], out=out)
        made = task.make(plan.run)
        _renumber(task, database)
        before = recall(database, SERVED, {}).get(made.name)
        server = study.serve(made, database, plan.run.study, plan.run.seed)
    except InputError as error:
        raise InputError(f"{error}\n  {reminder}" if recalled else str(error)) from None
    with server:
        remember(database, CHANGES, [change for change in plan.changes if change not in placing])
        _print_links(server, plan, task_name, database)
        _print_items(recall(database, SERVED)[made.name], before)
        if recalled:
            print(reminder)
        if trouble := made.trouble():
            print(trouble)
        print(f"Each answer is saved as it is given, in {database.with_suffix('.csv')} too.")
        print("Press Ctrl-C to stop.", flush=True)
        server.wait()
    study.export(database, database.with_suffix(".csv"))
    print(f"\nThe answers are in {database.with_suffix('.csv')}.")
    print(f"To analyse them: {_for_analysis(plan).command(task.analysed_by.split(','))}")


def _for_analysis(plan: Plan) -> Plan:
    """With the --set values of the profile's last run too, or its models and items would give way to the file's."""
    records = filter(None, (Record.read(plan.run, name) for name in plan.notebooks))
    last = max(records, key=lambda record: record.started, default=None)
    changes = [*_still_standing(last.changes if last else [], plan.changes), *plan.changes]
    return replace(plan, changes=[change for change in changes if _key(change) not in SERVING])


def _task(plan: Plan, name: str) -> StudyTask:
    benchmark = benchmarks.named(plan.run.benchmark)
    if name not in benchmark.tasks:
        owners = [each.title for each in map(benchmarks.named, benchmarks.NAMES) if name in each.tasks]
        raise InputError(
            f"{task_option(name)} is for {' and '.join(owners) or 'no benchmark'}; "
            f"the tasks of {plan.run.profile}, which is of {benchmark.title}, are {', '.join(benchmark.tasks)}"
        )
    return benchmark.tasks[name]


def _key(change: str) -> str:
    return change.partition("=")[0].strip()


def _still_standing(earlier: Sequence[str], changes: Sequence[str]) -> list[str]:
    """The `earlier` changes whose key, or the block that holds it, is not set again."""
    again = tuple(f"{_key(change)}." for change in changes)
    return [change for change in earlier if not f"{_key(change)}.".startswith(again)]


def _renumber(task: StudyTask, database: Path) -> None:
    """The page does this for its own items, but its CSV holds the others too."""
    if database.exists() and (ids := present_ids(task, database)):
        with editing(database) as db:
            renumber(db, ids)


def _print_items(served: Sequence[str], before: Sequence[str] | None) -> None:
    print(f"The study has {count(len(served), 'scored item')}.")
    if before and len(before) != len(served):
        print(f"Its last start had {len(before):,}. Who has finished is now judged by the new number.")


def _print_links(server: study.Server, plan: Plan, task_name: str, database: Path) -> None:
    answers = study.read_answers(database, names=True)["person"].value_counts()
    print("Give each person one of these links:" if plan.run.study.shared else f"The study page is at {server.url}")
    for person, link in server.links.items():
        print(f"  {person}  {link}{'  (in use)' * (person in answers)}")
    if plan.run.study.shared and (left_out := answers.index.difference(list(server.links))).size:
        print(f"Your own page can give a link to {count(left_out.size, 'earlier volunteer')} with none.")
    print(server.reach)
    if is_loopback(urlsplit(server.url).hostname or "") and not plan.run.study.public_url:
        opened = ["study.host=0.0.0.0"]
        changes = [*_still_standing(plan.changes, opened), *opened]
        print(f"  For example: {annotate_command(plan, task_name, changes)}")
    print(f"Your own page, with everyone's progress. Keep it to yourself: {server.researcher_link}")
