"""The commands of a human study: `mapreason annotate` and `mapreason export`."""

import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import study, tasks
from .._io.errors import InputError
from ..notebook import count
from ..params import Run
from ..study import SERVED, editing, is_loopback, recall, remember, renumber, write_answers
from . import benchmarks
from .benchmarks.base import StudyTask
from .plan import Plan, annotate_command, key_of, make_plan, still_standing, task_option
from .records import Record

CHANGES = "changes"
# These say where the database is, so it cannot remember them.
PLACING = ("profile", "out", "benchmark")
# No notebook needs these, and a run would keep them in its profile, past any --forget.
SERVING = ("study.host", "study.port", "study.people", "study.public_url")


def annotate(profile: str, task_name: str, changes: Sequence[str], out: str | None, forget: bool = False) -> None:
    """Serve the page until Ctrl-C, with the `changes` of the study's earlier starts too, unless told to `forget`."""
    placing = [change for change in changes if key_of(change) in PLACING]
    try:
        plan = make_plan(profile, changes=changes, out=out)
    except InputError:  # They may be valid only with those that are remembered.
        plan = make_plan(profile, changes=placing, out=out)
    task_name = _chosen(plan, task_name)
    task = _studies(plan)[task_name]
    database = plan.run.data / task.database
    recalled = [] if forget else still_standing(recall(database, CHANGES, []), changes)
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


def export(plan: Plan) -> None:
    """Write the CSV beside each database that there is. One that cannot be read holds up no other."""
    studies = {plan.run.data / task.database: task for task in benchmarks.named(plan.run.benchmark).tasks.values()}
    # A task that has since left the profile still has its answers.
    databases = dict.fromkeys([*studies, *sorted(plan.run.data.glob("studies/*.sqlite"))])
    found, problems = [database for database in databases if database.exists()], []
    for database in found:
        try:
            ids = _present_ids(studies[database], database) if database in studies else {}
            rows = write_answers(database, database.with_suffix(".csv"), ids)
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


def _present_ids(task: StudyTask, database: Path) -> Mapping[str, str]:
    """People's answers must come out even if the items that they belong to cannot be read."""
    try:
        return task.ids(database)
    except InputError as error:
        warnings.warn(f"the items of {database.name} keep the ids that they were served with: {error}", stacklevel=2)
        return {}


def _for_analysis(plan: Plan) -> Plan:
    """With the --set values of the profile's last run too, or its models and items would give way to the file's."""
    records = filter(None, (Record.read(plan.run, name) for name in plan.notebooks))
    last = max(records, key=lambda record: record.started, default=None)
    changes = [*still_standing(last.changes if last else [], plan.changes), *plan.changes]
    return replace(plan, changes=[change for change in changes if key_of(change) not in SERVING])


def _studies(plan: Plan) -> dict[str, StudyTask]:
    """What people can be asked under this profile, by the name that --task takes."""
    run = plan.run
    studies: dict[str, Any] = {}
    if not run.tasks or run.builds_benchmark or run.release or run.questions:
        studies |= benchmarks.named(run.benchmark).tasks
    for entry in run.tasks:
        database = str(study.database_named(entry.name, ""))
        studies[entry.name] = StudyTask(partial(_own_form, entry), database, analysed_by=benchmarks.TASKS[:2])
    return studies


def _own_form(entry: tasks.Entry, run: Run) -> study.Form:
    task = tasks.load(entry, run.data, run.seed)
    if task.study_file:
        raise InputError(
            f"{entry.name}: this task keeps people's answers in {task.study_file}, which is a benchmark's own study; "
            'set its `study_file` to "" to give it one of its own'
        )
    return study.form_for(task, run.study, run.data)


def _chosen(plan: Plan, name: str) -> str:
    """The study of that name. The default, "answer", is also the only task of a profile that has nothing else."""
    names = list(_studies(plan))
    if name in names:
        return name
    listed = f"the tasks of {plan.run.profile} are {', '.join(names)}"
    if name == "answer":
        if len(names) == 1:
            return names[0]
        raise InputError(f"{listed}; choose one with --task")
    owners = [each.title for each in map(benchmarks.named, benchmarks.NAMES) if name in each.tasks]
    if owners:
        raise InputError(f"{task_option(name)} is for {' and '.join(owners)}; {listed}")
    raise InputError(f"there is no task '{name}'; {listed}")


def _renumber(task: StudyTask, database: Path) -> None:
    """The page does this for its own items, but its CSV holds the others too."""
    if database.exists() and (ids := _present_ids(task, database)):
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
        in_use = "  (in use)" if person in answers else ""
        print(f"  {person}  {link}{in_use}")
    if plan.run.study.shared and (left_out := answers.index.difference(list(server.links))).size:
        print(f"Your own page can give a link to {count(left_out.size, 'earlier volunteer')} with none.")
    print(server.reach)
    if is_loopback(urlsplit(server.url).hostname or "") and not plan.run.study.public_url:
        opened = ["study.host=0.0.0.0"]
        changes = [*still_standing(plan.changes, opened), *opened]
        print(f"  For example: {annotate_command(plan, task_name, changes)}")
    print(f"Your own page, with everyone's progress. Keep it to yourself: {server.researcher_link}")
