"""Whether each notebook of a run is current, whether the runner ran it or a person did."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from .._io import journal as _journal
from .._io.errors import InputError
from .._io.files import fingerprint, notebook_files, root
from .._io.journal import Journal
from ..params import Run, checked_run, named_profile, read_profile
from . import benchmarks
from .benchmarks.base import Stage
from .plan import Plan
from .records import (
    ABSENT,
    LEFT_OUT,
    UNRECORDED_KEYS,
    Digests,
    Record,
    complete,
    differences,
    source_digests,
    with_digests,
)

# Whether each notebook of a run is current: its record set against the profile and the files as they are now.

MAX_REASONS = 3
# How fast, how dear or how drawn: a change to one of these keys makes no stored result wrong.
INCIDENTAL = (
    *("analysis.min_*", "analysis.parameters_b*", "study.*", "open_page", "browse", "*.export"),
    *("*.workers", "*.concurrency", "*.attempts", "*.timeout_s", "*.requests_per_second", "*.device", "*.api_key_env"),
    *("*.max_dollars", "*.max_requests", "*.batch", "*_price", "*.accept_google_terms"),
)


class Severity(IntEnum):
    """What a reason to run a notebook again means for those that read its results."""

    NONE = 0  # Its figures are behind, or it has work left. What it has handed on is sound.
    DOUBT = 1  # Its results may come out the same. They are used, and marked as stale.
    WRONG = 2  # They answer another question than the profile's, and are not used.


Reason = tuple[Severity, str]


@dataclass(frozen=True)
class NotebookStatus:
    """One notebook's record, if it has one, and each reason why it is stale."""

    record: Record | None
    reasons: tuple[Reason, ...]

    @property
    def state(self) -> str:
        return "stale" if self.reasons else "current" if self.record else "not run"

    @property
    def harm(self) -> Severity:
        return max((harm for harm, _ in self.reasons), default=Severity.NONE)

    @property
    def why(self) -> str:
        said = list(dict.fromkeys(text for _, text in sorted(self.reasons, key=lambda reason: -reason[0])))
        more = f"; and {len(said) - MAX_REASONS:,} more" if len(said) > MAX_REASONS else ""
        return "; ".join(said[:MAX_REASONS]) + more


class NotebookStatuses:
    """The standing of any notebook of a `run`, by its name without the suffix.

    `notebooks` are the source files. `wanted` gives the keys that a notebook with this name and record would get now.
    """

    def __init__(
        self, run: Run, notebooks: Mapping[str, Path], wanted: Callable[[str, Record], Mapping[str, Any]]
    ) -> None:
        self.run, self.digests, self.benchmark = run, Digests(run), benchmarks.named(run.benchmark)
        self._notebooks, self._wanted = notebooks, wanted
        self._found: dict[str, NotebookStatus] = {}

    def __getitem__(self, name: str) -> NotebookStatus:
        if name not in self._found:
            record = Record.read(self.run, name)
            self._found[name] = NotebookStatus(record, tuple(self._reasons(name, record)))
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

    def begin(self, name: str, keys: Mapping[str, Any], mend: Callable[[list[str]], str]) -> tuple[Record, Journal]:
        """The record of a notebook that is about to run, and a journal that tells it what is stale.

        `mend` gives the command that runs some notebooks.
        """
        stage, journal = self.benchmark.stage(name), Journal(str(self.run.data))
        earlier = {number: self._handed_on(number, stage) for number in (*stage.needs, *stage.shows)}
        journal.left_out = [
            each[:2]
            for each in self.benchmark.stages
            if each != name and each[:2] not in stage.needs and self._is_left_out(each[:2])
        ]
        stale = [self.benchmark.notebook(number) for number in earlier if self.numbered(number).harm]
        for each in stale:
            fate = "Its scores are left out here" if each[:2] in journal.left_out else "What follows rests on it"
            journal.notices.append(f"Notebook {each} is stale: {self[each].why}. {fate}.")
        if stale:
            behind = [each for each in self.before(name) if self[each].harm]
            journal.notices.append(f"To mend this: {mend([*behind, name])}")
        if used := [each[:2] for each in stale if each[:2] not in journal.left_out]:
            journal.caption = f"STALE: made from results of notebook {' and '.join(used)} that are out of date."
            journal.undone.add("it was made from stale results")
        code, text = source_digests(self._notebooks[name]) if name in self._notebooks else ("", "")
        answers = {file: self.digests.of(self.run.data / file) for file in stage.answers}
        return Record(with_digests(keys, self.digests), self.digests.package, code, text, earlier, answers), journal

    def _is_left_out(self, number: str) -> bool:
        optional = self.benchmark.stages[self.benchmark.notebook(number)].optional_scores
        return optional and self.numbered(number).harm == Severity.WRONG

    def _handed_on(self, number: str, reader: Stage) -> str:
        """The digest of what notebook `number` has left for `reader`, less any file that the reader changes."""
        if number in reader.shows and self._is_left_out(number):
            return LEFT_OUT
        written = self.benchmark.stages[self.benchmark.notebook(number)].writes
        found = [self.digests.of(self.run.data / name) for name in written if name not in reader.writes]
        return fingerprint(found) if any(found) else ABSENT

    def _reasons(self, name: str, record: Record | None) -> Iterator[Reason]:
        stage = self.benchmark.stage(name)
        if record:
            yield from self._changed_inputs(name, record, stage)
            yield from self._changed_results(name, record, stage)
            yield from ((Severity.NONE, what) for what in record.undone)
        elif self._has_unrecorded_results(name, stage):
            yield Severity.DOUBT, "there is no record of what it was made from"
        else:
            return
        stale = {}
        for number in (*stage.needs, *stage.shows):
            harm, now = self.numbered(number).harm, self._handed_on(number, stage)
            most = Severity.WRONG if number in stage.needs else Severity.NONE
            if record and record.earlier.get(number, now) != now and now != LEFT_OUT:
                yield most, f"the results of {number} have changed"
            elif harm and not (record and record.earlier.get(number) == now == LEFT_OUT):
                stale[number] = min(harm, most)
        if stale:
            which = "which is" if len(stale) == 1 else "which are"
            yield max(stale.values()), f"it rests on {', '.join(sorted(stale))}, {which} stale"

    def _has_unrecorded_results(self, name: str, stage: Stage) -> bool:
        executed = self.run.data / "notebooks" / f"{name}.ipynb"
        return any((self.run.data / file).exists() for file in stage.writes) or (
            not stage.writes and executed.with_suffix(".html").exists()
        )

    def _changed_inputs(self, name: str, record: Record, stage: Stage) -> Iterator[Reason]:
        new_release = record.package != self.digests.package
        wanted = with_digests(self._wanted(name, record), self.digests)
        shared = [key for key in record.keys if key in wanted]
        then, now = ({key: keys[key] for key in shared} for keys in (record.keys, wanted))
        for key, file in differences(then, now, new_release):
            incidental = any(fnmatchcase(key, pattern) for pattern in (*INCIDENTAL, *stage.incidental))
            yield (
                Severity.NONE if incidental else Severity.WRONG,
                f"{file} (`{key}`) has changed" if file else f"`{key}` has changed",
            )
        for file, digest in record.files.items():
            if (found := self.digests.of(path := self.digests.path(file))) != digest:
                yield Severity.WRONG, f"{path.name} {'is gone' if found == ABSENT else 'has changed'}"
        for file, digest in record.answers.items():
            if self.digests.of(self.run.data / file) != digest:
                people = file.endswith(".sqlite")
                yield Severity.DOUBT, f"{file} has {'new answers' if people else 'changed'}"
        if new_release:
            yield Severity.DOUBT, "the package's code has changed"
        if name in self._notebooks:
            code, text = source_digests(self._notebooks[name])
            if text != record.text:
                # In JupyterLab a notebook is as often saved after it has run as before.
                harmless = code == record.code or record.by_hand
                yield Severity.NONE if harmless else Severity.DOUBT, "the notebook has been edited"

    def _changed_results(self, name: str, record: Record, stage: Stage) -> Iterator[Reason]:
        later = [
            Record.read(self.run, each)
            for each in self.benchmark.stages
            if name[:2] in self.benchmark.stage(each).needs
        ]
        for file, digest in (record.results | record.figures).items():
            found = self.digests.of(path := self.digests.path(file))
            # Notebook 07 adds to the files of 06.
            if found != digest and not any(each and each.results.get(file) == found for each in later):
                harm = Severity.DOUBT if stage.writes and file in record.results and found != ABSENT else Severity.NONE
                yield harm, f"its {path.name} {'is gone' if found == ABSENT else 'was changed after it ran'}"


# Telling the user what is current, and which command mends the rest.


def statuses_of(plan: Plan) -> NotebookStatuses:
    return NotebookStatuses(plan.run, plan.notebooks, lambda name, record: plan.parameters.get(name, plan.given))


def is_due(name: str, standings: NotebookStatuses) -> bool:
    """Whether `mapreason run` executes the notebook: it is not current, or the report has no page of its last run."""
    standing, page = standings[name], standings.run.data / "notebooks" / f"{name}.html"
    return not standing.record or bool(standing.reasons) or standing.record.by_hand or not page.exists()


def due_steps(plan: Plan, standings: NotebookStatuses, force: bool) -> list[str]:
    """The notebooks of `plan` that will be executed, or may be once those before them have been."""
    due: list[str] = []
    for name in (path.stem for path in plan.steps):
        if force or is_due(name, standings) or set(standings.before(name)) & set(due):
            due.append(name)
    return due


def listed(plan: Plan, standings: NotebookStatuses) -> list[str]:
    """The notebooks that the profile runs, and any other of which its folder holds results."""
    own = [name for name in plan.notebooks if not benchmarks.is_ours(name)]
    ran = [name for name in (*standings.benchmark.stages, *own) if standings[name].state != "not run"]
    return sorted({*plan.usual, *(path.stem for path in plan.steps), *ran})


def stale(plan: Plan, standings: NotebookStatuses) -> list[str]:
    return [name for name in listed(plan, standings) if standings[name].reasons]


def as_text(plan: Plan, standings: NotebookStatuses) -> str:
    """A line for each notebook, and the command that runs those that are behind."""
    names = listed(plan, standings)
    lines = [f"{name:{max(map(len, names))}}  {_described(standings[name])}" for name in names]
    behind = [name for name in names if standings[name].state != "current"]
    return "\n".join([*lines, *([f"\nTo bring it up to date: {plan.command(behind)}"] if behind else [])])


def _described(standing: NotebookStatus) -> str:
    if standing.reasons:
        return f"stale: {standing.why}"
    by_hand = standing.record and standing.record.by_hand
    return "current (run by hand, so the report does not show it yet)" if by_hand else standing.state


def refuse_stale_inputs(plan: Plan, standings: NotebookStatuses) -> None:
    """Refuse to spend time or money on top of results that other settings or files made."""
    chosen = [path.stem for path in plan.steps]
    needed = {each for name in chosen for each in standings.before(name, shown_too=False)} - set(chosen)
    if wrong := sorted(name for name in needed if standings[name].harm == Severity.WRONG):
        lines = [f"{name} is stale: {standings[name].why}" for name in wrong]
        first = [name for name in needed if standings[name].harm]
        if plan.run.shard:
            lines.append(f"To mend this, first run: {plan.command(first)}")
        else:
            lines.append(f"To mend this: {plan.command([*first, *chosen])}")
        record = standings[wrong[0]].record
        if record and record.changes and record.changes != plan.changes:
            lines.append(f"Or give the changes that {wrong[0][:2]} ran with: --set {shlex.join(record.changes)}")
        raise InputError("\n  ".join(["nothing was run, as it would rest on stale results.", *lines]))


# Records of notebooks that run in JupyterLab or under bare papermill, where no runner keeps them.


def begin_interactive(run: Run, name: str, given: Mapping[str, Any]) -> Callable[[], None]:
    """Open the journal of the notebook of this `name`, which was `given` these keys. The result stores its record."""
    arguments = _arguments(run, given)

    def mend(names: list[str]) -> str:
        only = ",".join(each[:2] for each in names)
        return shlex.join(["mapreason", "run", arguments[0], "--only", only, *arguments[1:]])

    standings, ours = interactive_statuses(run), run.model_dump(mode="json")
    record, journal = standings.begin(name, {key: ours[key] for key in run._loaded}, mend)
    record.by_hand, record.profile = True, profile_digests(run, record)
    journal.arguments = arguments
    _journal.keep(journal)
    return lambda: complete(record, run, name, journal, standings.digests)


def interactive_statuses(run: Run) -> NotebookStatuses:
    """Where there is no command line to say what is wanted."""
    notebooks = {path.stem: path for path in notebook_files()}
    ours, profiles = run.model_dump(mode="json"), _profile_values(run)
    digests = {key: fingerprint(value) for key, value in profiles.items()}

    def wanted(_: str, record: Record) -> dict[str, Any]:
        """What was set for one notebook alone stands, until this one or the profile says otherwise."""
        edited = {key: profiles[key] for key, was in record.profile.items() if digests.get(key, was) != was}
        return record.keys | edited | {key: ours[key] for key, is_given in run._loaded.items() if is_given}

    return NotebookStatuses(run, notebooks, wanted)


def _arguments(run: Run, given: Mapping[str, Any]) -> list[str]:
    """The profile, --out and --set with which a command has this notebook's settings.

    A profile that has only been named in a notebook is unknown to the command, so the benchmark's example is changed.
    """
    is_known = named_profile(run.profile, run.out).is_file()
    base = run.profile if is_known else benchmarks.named(run.benchmark).example_profile
    ours, theirs = run.model_dump(mode="json"), _profile_values(run.model_copy(update={"profile": base}))
    keys = [key for key in given if key not in UNRECORDED_KEYS and (given[key] is not None or not is_known)]
    changes = [f"{key}={to_json(given[key], fallback=str).decode()}" for key in keys if ours[key] != theirs.get(key)]
    changes = changes if is_known else [f"profile={run.profile}", *changes]
    return [base, *(["--out", str(run.out)] if run.out != root() else []), *(["--set", *changes] if changes else [])]


def profile_digests(run: Run, record: Record) -> dict[str, str]:
    """What the profile's file says of each of the record's keys, whatever this run was given in its place."""
    return {key: fingerprint(value) for key, value in _profile_values(run).items() if key in record.keys}


def _profile_values(run: Run) -> dict[str, Any]:
    """Empty if the profile has no file, or one that cannot be used as it stands."""
    with suppress(InputError):
        given = read_profile(named_profile(run.profile, run.out)) | {"profile": run.profile, "out": run.out}
        return checked_run({key: given[key] for key in given if key in Run.model_fields}, "").model_dump(mode="json")
    return {}
