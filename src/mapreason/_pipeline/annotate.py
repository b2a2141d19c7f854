"""The commands of a human study: `mapreason annotate` and `mapreason export`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import study, tasks
from .._io.errors import InputError
from ..notebook import count
from ..params import Run
from ..study import CHANGES, LAST_SERVED, is_loopback, recall, remember
from . import benchmarks
from .benchmarks.base import StudyTask
from .plan import Plan, annotate_command, key_of, make_plan, still_standing, task_option
from .records import Record

# These say where the database is, so it cannot remember them.
PLACING = ("profile", "out", "benchmark")
# No notebook needs these, and a run would keep them in its profile, past any --forget.
NOT_FOR_ANALYSIS = ("host", "port", "people", "public_url", "crowd")


def annotate(
    profile: str, task_name: str, changes: Sequence[str], out: str | None, forget: bool = False, new: bool = False
) -> None:
    """Serve the latest study, or a `new` one, until Ctrl-C. Unless told to `forget`, earlier `changes` apply too."""
    placing = [change for change in changes if key_of(change) in PLACING]
    try:
        plan = make_plan(profile, changes=changes, out=out)
    except InputError:  # They may be valid only with those that are remembered.
        plan = make_plan(profile, changes=placing, out=out)
    task_name = _chosen(plan, task_name)
    task = _studies(plan)[task_name]
    first = plan.run.data / task.database
    latest = first if task.is_guest else [first, *study.studies_of(first).values()][-1]
    recalled = [] if forget else recall(latest, CHANGES, [])
    standing = still_standing(recalled, changes)
    reminder = f"Remembered from its last start: --set {shlex.join(standing)}. Add --forget to drop that."
    try:
        plan = make_plan(profile, changes=[*standing, *changes], out=out)
        form = _form(task, plan.run, may_lack=study.has_begun(latest) and not (new or task.is_guest))
        if not new:
            _drop_serving(latest, forget, changes)
        server = study.serve(form, first, plan.run.study, plan.run.seed, new)
    except InputError as error:
        raise InputError(f"{error}\n  {reminder}" if standing else str(error)) from None
    with server:
        applied = [each for each in changes if each not in placing and not _sets(each, server.unapplied)]
        remember(server.database, CHANGES, [*still_standing(recalled, applied), *applied])
        _print_links(server, plan, task_name)
        _print_study(server, is_new=new and latest.exists() and latest != server.database)
        if standing:
            print(reminder)
        _print_unset(server, plan.run)
        if server.unapplied:
            keys = ", ".join(f"study.{key}" for key in server.unapplied)
            print(f"Not applied: {keys}. For a new study: {annotate_command(plan, task_name, changes)} --new")
        if trouble := server.form.trouble():
            print(trouble)
        print(f"Each answer is saved as it is given, in {server.database.with_suffix('.csv')} too.")
        print("Press Ctrl-C to stop.", flush=True)
        server.wait()
    print()
    try:
        _export(server.database)
    except (InputError, OSError) as error:
        print(f"Every answer is safe in {server.database}, but: {error}")
    analysis = _for_analysis(
        replace(plan, changes=[each for each in plan.changes if not _sets(each, server.unapplied)])
    )
    print(f"To analyse them: {analysis.command(task.analysed_by.split(','))}")


def export(plan: Plan) -> None:
    """Write the CSV beside each database that there is. One that cannot be read holds up no other."""
    firsts = [plan.run.data / task.database for task in benchmarks.named(plan.run.benchmark).tasks.values()]
    found = [path for first in firsts for path in study.studies_of(first).values()]
    found += sorted(plan.run.data.glob("studies/*.sqlite"))  # A task that has left the profile still has its answers.
    problems = []
    for database in dict.fromkeys(found):
        try:
            _export(database)
        except (InputError, OSError) as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n  ".join(problems))
    if not found:
        start = annotate_command(plan, "answer", plan.changes)
        print(f"There is no study in {plan.run.data}. To start one: {start}")


def _export(database: Path) -> None:
    if people_file := study.export_crowd(database):
        print(f"{people_file}: who finished and who passed, for paying them")
    rows = study.export_beside(database)
    people, unscored = len({row["person"] for row in rows}), sum(row["practice"] or row["attention"] for row in rows)
    who = "1 person" if people == 1 else f"{people:,} people"
    apart = f", {unscored:,} of them to practice or attention items" if unscored else ""
    print(f"{database.with_suffix('.csv')}: {count(len(rows), 'answer')} from {who}{apart}")


def _form(task: StudyTask, run: Run, may_lack: bool) -> study.Form | None:
    """A study that has begun has its own items, so it can go on when the benchmark is gone."""
    try:
        return task.make(run)
    except (InputError, OSError):
        if may_lack:
            return None
        raise


def _drop_serving(database: Path, forget: bool, changes: Sequence[str]) -> None:
    """A study keeps where it was served, and the `people` that --set gave it, unless it is told to here."""
    if last := recall(database, LAST_SERVED):
        if "study.people" in map(key_of, changes):
            last.pop("people", None)
        remember(database, LAST_SERVED, {} if forget else last)


def _sets(change: str, keys: Sequence[str]) -> bool:
    """Whether a --set value is for one of these `keys` of the study, or for a part of one."""
    return f"{key_of(change)}.".startswith(tuple(f"study.{key}." for key in keys))


def _for_analysis(plan: Plan) -> Plan:
    """With the --set values of the profile's last run too, or its models and items would give way to the file's."""
    records = filter(None, (Record.read(plan.run, name) for name in plan.notebooks))
    last = max(records, key=lambda record: record.started, default=None)
    changes = [*still_standing(last.changes if last else [], plan.changes), *plan.changes]
    return replace(plan, changes=[change for change in changes if not _sets(change, NOT_FOR_ANALYSIS)])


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


def _print_study(server: study.Server, is_new: bool) -> None:
    if is_new:
        print(f"This is a new study, in {server.database.name}. The earlier answers are kept, and still analysed.")
    places, scored = server.places, len(server.form.scored)
    share = f", of which each person gets {places.per_person:,}" if places.per_person < scored else ""
    print(f"The study has {count(scored, 'scored item')}{share}.")
    if needed := server.settings.answers_per_item:
        interval = " and an interval" if server.settings.is_crowd(scored) else ""
        print(f"For {count(needed, 'answer')} to each{interval}, at least {places.people_needed:,} people must finish.")
    if server.crowd_link:
        print(f"It has {count(places.count, 'place')}, which study.people can raise.")


def _print_unset(server: study.Server, run: Run) -> None:
    """A key that was taken out of the profile, or that a notebook gave, may be keeping the page open to others."""
    keys = sorted(recall(server.database, LAST_SERVED, {}).keys() - run.study.model_fields_set)
    if kept := [f"study.{key}={getattr(server.settings, key)}" for key in keys]:
        print(f"As it was last served: {shlex.join(kept)}. Add --forget to drop that.")


def _print_links(server: study.Server, plan: Plan, task_name: str) -> None:
    answers = study.read_answers(server.database, names=True)["person"].value_counts()
    has_links = server.settings.shared and not server.crowd_link
    if server.crowd_link:
        print(f"Give the recruiting platform this link, with its own placeholder for the id: {server.crowd_link}")
    else:
        print("Give each person one of these links:" if has_links else f"The study page is at {server.url}")
    for person, link in server.links.items():
        in_use = "  (in use)" if person in answers else ""
        print(f"  {person}  {link}{in_use}")
    if has_links and (left_out := answers.index.difference(list(server.links))).size:
        print(f"Your own page can give a link to {count(left_out.size, 'earlier volunteer')} with none.")
    print(server.reach)
    if is_loopback(urlsplit(server.url).hostname or "") and not server.settings.public_url:
        opened = ["study.host=0.0.0.0"]
        changes = [*still_standing(plan.changes, opened), *opened]
        print(f"  For example: {annotate_command(plan, task_name, changes)}")
    print(f"Your own page, with everyone's progress. Keep it to yourself: {server.researcher_link}")
