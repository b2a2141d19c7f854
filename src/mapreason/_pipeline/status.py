"""Whether each notebook of a run is current, and the one way in which its record begins and ends."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from .._io.errors import InputError
from .._io.journal import KEPT_EARLIER_SCORES, Journal
from ..params import Run
from . import benchmarks
from .plan import Plan, last_plan
from .records import ABSENT, Digests, Record, differences, files_named_in, source_digests, with_digests

MAX_REASONS = 3
# How fast, how dear or how drawn: a change to one of these keys makes no stored result wrong.
INCIDENTAL = (
    *("analysis.min_*", "analysis.parameters_b*", "study.*", "open_page", "browse", "*.export"),
    *("*.workers", "*.concurrency", "*.attempts", "*.timeout_s", "*.requests_per_second", "*.device", "*.api_key_env"),
    *("*.max_dollars", "*.max_requests", "*.batch", "*_price", "*.accept_google_terms"),
)


@dataclass(frozen=True)
class NotebookStatus:
    """A notebook's record, and why it is not current. With only `work_left`, what it has handed on is sound."""

    record: Record | None = None
    changed_inputs: tuple[str, ...] = ()
    work_left: tuple[str, ...] = ()

    @property
    def is_stale(self) -> bool:
        return bool(self.changed_inputs)

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys([*self.changed_inputs, *self.work_left]))

    @property
    def state(self) -> str:
        if self.reasons:
            return "stale"
        return "current" if self.record else "not run"

    @property
    def why(self) -> str:
        said = "; ".join(self.reasons[:MAX_REASONS])
        if len(self.reasons) > MAX_REASONS:
            said += f"; and {len(self.reasons) - MAX_REASONS:,} more"
        return said


class NotebookStatuses:
    """The status of any notebook, by its name without the suffix, under the settings of a `plan`."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.run = plan, plan.run
        self.digests, self.benchmark = Digests(plan.run), benchmarks.named(plan.run.benchmark)
        self._found: dict[str, NotebookStatus] = {}

    def __getitem__(self, name: str) -> NotebookStatus:
        if name not in self._found:
            self._found[name] = self._judge(name)
        return self._found[name]

    def look_again(self) -> None:
        self._found.clear()

    def numbered(self, number: str) -> NotebookStatus:
        return self[self.benchmark.notebook(number)]

    def before(self, name: str, shown_too: bool = True) -> list[str]:
        """The notebooks whose results this one rests on, at any remove, in order."""
        stage = self.benchmark.stage(name)
        direct = [self.benchmark.notebook(number) for number in (*stage.needs, *(stage.shows if shown_too else ()))]
        return sorted({*direct, *(each for near in direct for each in self.before(near, shown_too=False))})

    def begin(self, name: str) -> tuple[Record, Journal]:
        """The record of a notebook that is about to run, and a journal with its settings and what is stale."""
        plan, record = self.plan, self._inputs(name)
        record.by_hand, record.set_in = plan.by_hand, plan.set_in
        record.changes, record.replaced = plan.lasting_changes, plan.replaced
        journal = Journal(settings=plan.given, arguments=plan.arguments)
        if stale := [self.benchmark.notebook(number) for number in record.earlier if self.numbered(number).is_stale]:
            behind = [each for each in self.before(name) if self[each].is_stale]
            journal.notices = [f"Notebook {each} is stale: {self[each].why}." for each in stale]
            journal.notices.append(f"To mend this: {plan.command([*behind, name])}")
            numbers = " and ".join(each[:2] for each in stale)
            journal.caption = f"STALE: made from results of notebook {numbers} that are out of date."
            journal.undone.add("it was made from stale results")
        if not self.run.shard and (last := Record.read(self.run, name)):
            replace(last, undone=sorted({*last.undone, "its last run did not finish"})).write(self.run, name)
        return record, journal

    def finish(self, name: str, record: Record, journal: Journal) -> None:
        """Add to the `record` what the notebook used, saved and left undone, and store it. A shard has none."""
        if self.run.shard:
            return
        files = [Path(path) for path in journal.files]
        if not benchmarks.is_ours(name) and name in self.plan.notebooks:
            files += files_named_in(self.plan.notebooks[name])
        record.files = self._digests_of(files)
        record.results = self._digests_of([self.run.data / file for file in self.benchmark.stage(name).writes])
        record.figures = self._digests_of([Path(path) for path in journal.figures])
        record.undone = sorted(journal.undone)
        if last := Record.read(self.run, name):
            former = {*last.earlier_figures, *last.figures} - record.figures.keys()
            record.earlier_figures = sorted(figure for figure in former if self.digests.path(figure).exists())
        record.write(self.run, name)
        self.digests.save()
        self.look_again()

    def is_of_other_inputs(self, name: str) -> bool:
        """Whether a notebook ran with other settings, files or earlier results, and not merely with other code."""
        record, now = self[name].record, self._inputs(name)
        if record is None:
            return False
        moved = any(record.earlier.get(each) != now.earlier[each] for each in self.benchmark.stage(name).needs)
        return (moved and record.package == now.package) or any(self._changed_settings(name, record))

    def _changed_settings(self, name: str, record: Record, incidental: bool = False) -> Iterator[str]:
        """How a notebook's settings and files differ from its record: those that shape its results, or the others."""
        new_release = record.package != self.digests.package
        wanted = with_digests(record.keys | self.plan.settings_of(name), self.digests)
        patterns = (*INCIDENTAL, *self.benchmark.stage(name).incidental)
        for key, file in differences(record.keys, {key: wanted[key] for key in record.keys}, new_release):
            if any(fnmatchcase(key, pattern) for pattern in patterns) == incidental:
                yield f"{file} (`{key}`) has changed" if file else f"`{key}` has changed"
        for file, digest in record.files.items():
            if not incidental and (found := self.digests.of(self.digests.path(file))) != digest:
                yield f"{self.digests.path(file).name} {'is gone' if found == ABSENT else 'has changed'}"

    def _inputs(self, name: str) -> Record:
        """The declared inputs of a notebook, as they are now."""
        stage, code, text = self.benchmark.stage(name), "", ""
        if name in self.plan.notebooks:
            # The parameters cell of ours holds only settings, and people change it to choose a profile.
            code, text = source_digests(self.plan.notebooks[name], with_parameters=not benchmarks.is_ours(name))
        earlier = {}
        for number in (*stage.needs, *stage.shows):
            written = self.benchmark.stages[self.benchmark.notebook(number)].writes
            earlier[number] = "".join(self.digests.of_matching(file) for file in written if file not in stage.writes)
        answers = {pattern: self.digests.of_matching(pattern) for pattern in stage.answers}
        settings = self.plan.settings_of(name)
        keys = with_digests({key: settings[key] for key in settings if key not in self.plan.unsaved}, self.digests)
        return Record(keys, self.digests.package, code, text, earlier, answers)

    def _digests_of(self, paths: list[Path]) -> dict[str, str]:
        return {self.digests.name(path): self.digests.of(path) for path in sorted(paths)}

    def _judge(self, name: str) -> NotebookStatus:
        stage, record = self.benchmark.stage(name), Record.read(self.run, name)
        if record is None:
            left = [self.run.data / file for file in stage.writes] or [self.run.data / "notebooks" / f"{name}.html"]
            if any(path.exists() for path in left):
                return NotebookStatus(None, ("there is no record of what it was made from",))
            return NotebookStatus()
        needed = [each for each in map(self.benchmark.notebook, stage.needs) if each in self.plan.usual]
        made = record.figures or record.earlier_figures or any(record.results.values())
        if not made and any(self[each].state == "not run" for each in needed):
            return NotebookStatus()  # It ended at once, for want of its input.

        now = self._inputs(name)
        changed = list(self._changed_settings(name, record))
        work = list(self._changed_settings(name, record, incidental=True))
        if record.package != now.package:  # The rest of the record may then have been reckoned in another way.
            return NotebookStatus(record, (*changed, "the package's code has changed"))
        for pattern, digest in now.answers.items():
            if record.answers.get(pattern) != digest:
                changed.append(f"{pattern} has {'new answers' if pattern.endswith('.sqlite') else 'changed'}")
        if now.text and record.text != now.text:
            # In JupyterLab a notebook is as often saved after it has run as before.
            (work if record.code == now.code or record.by_hand else changed).append("the notebook has been edited")
        for what in record.undone:
            (changed if what == KEPT_EARLIER_SCORES else work).append(what)
        changed += self._altered(name, record.results)
        work += self._altered(name, record.figures)
        # What a notebook only shows reaches its figures, and not the results that it hands on.
        for numbers, reasons in ((stage.needs, changed), (stage.shows, work)):
            for number in numbers:
                if record.earlier.get(number) != now.earlier[number]:
                    reasons.append(f"the results of {number} have changed")
                elif self.numbered(number).is_stale:
                    reasons.append(f"it rests on {number}, which is stale")
        return NotebookStatus(record, tuple(changed), tuple(work))

    def _altered(self, name: str, saved: dict[str, str]) -> Iterator[str]:
        """Those of a notebook's `saved` files that are no longer as it, or one that adds to them, left them."""
        later = [each for each, stage in self.benchmark.stages.items() if name[:2] in stage.needs]
        for file, digest in saved.items():
            found = self.digests.of(path := self.digests.path(file))
            records = (Record.read(self.run, each) for each in later)
            if found != digest and not any(each and each.results.get(file) == found for each in records):
                yield f"its {path.name} {'is gone' if found == ABSENT else 'was changed after it ran'}"


def statuses_of(plan: Plan) -> NotebookStatuses:
    return NotebookStatuses(plan)


def interactive_statuses(run: Run) -> NotebookStatuses:
    """For a run that is known only by its folder. If its profile cannot be used here, its records stand for that."""
    try:
        plan = last_plan(run.profile, [f"profile='{run.profile}'", f"benchmark={run.benchmark}"], str(run.out))
    except InputError:
        plan = Plan(run)
    return NotebookStatuses(plan)


def is_due(name: str, statuses: NotebookStatuses) -> bool:
    """Whether `mapreason run` executes the notebook: it is not current, or the report has no page of its last run."""
    status, page = statuses[name], statuses.run.data / "notebooks" / f"{name}.html"
    return not status.record or bool(status.reasons) or status.record.by_hand or not page.exists()


def due_steps(plan: Plan, statuses: NotebookStatuses, force: bool) -> list[str]:
    """The notebooks of `plan` that will be executed, or may be once those before them have been."""
    due: list[str] = []
    for name in (path.stem for path in plan.steps):
        if force or is_due(name, statuses) or set(statuses.before(name)) & set(due):
            due.append(name)
    return due


def listed(plan: Plan, statuses: NotebookStatuses) -> list[str]:
    """The notebooks that the profile runs, and any other of which its folder holds results."""
    own = [name for name in plan.notebooks if not benchmarks.is_ours(name)]
    ran = [name for name in (*statuses.benchmark.stages, *own) if statuses[name].state != "not run"]
    return sorted({*plan.usual, *(path.stem for path in plan.steps), *ran})


def stale(plan: Plan, statuses: NotebookStatuses) -> list[str]:
    return [name for name in listed(plan, statuses) if statuses[name].reasons]


def as_text(plan: Plan) -> str:
    """A line for each notebook, and the command that runs those that are behind."""
    statuses = NotebookStatuses(plan)
    names = listed(plan, statuses)
    lines = [plan.reminder, ""] if plan.reminder else []
    behind = []
    for name in names:
        status = statuses[name]
        state = f"stale: {status.why}" if status.reasons else status.state
        if state == "current" and status.record and status.record.by_hand:
            state += " (run by hand, so the report does not show it yet)"
        if state != "current":
            behind.append(name)
        lines.append(f"{name:{max(map(len, names))}}  {state}")
    if behind:
        lines.append(f"\nTo bring it up to date: {plan.command(behind)}")
    return "\n".join(lines)


def refuse_stale_inputs(plan: Plan, statuses: NotebookStatuses) -> None:
    """Refuse to spend time or money on top of results that other settings or files made."""
    chosen = [path.stem for path in plan.steps]
    needed = sorted({each for name in chosen for each in statuses.before(name, shown_too=False)} - set(chosen))
    stale = [name for name in needed if statuses[name].is_stale]
    lines = [f"{name} is stale: {statuses[name].why}" for name in stale]
    if not any(statuses.is_of_other_inputs(name) for name in stale):
        return
    if plan.run.shard:
        lines.append(f"To mend this, first run: {plan.command(stale)}")
    else:
        lines.append(f"To mend this: {plan.command([*stale, *chosen])}")
    if plan.dropped:
        kept = replace(plan, changes=[*plan.dropped, *plan.changes])
        lines.append(f"Or keep the changes that it last ran with: {kept.command(chosen)}")
    raise InputError("\n  ".join(["nothing was run, as it would rest on stale results.", *lines]))
