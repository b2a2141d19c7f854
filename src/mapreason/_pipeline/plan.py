"""From a command line, or a notebook's parameters, to a checked run, and back to commands that can be printed."""

import ast
import copy
import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import ismodule
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager
from pydantic_core import to_jsonable_python

from .. import params
from .._io.errors import InputError
from .._io.files import fingerprint, notebook_files, read_text, root
from .._io.settings import unknown_key
from ..params import SOURCE_KEYS, Run, apply_change, named_profile, no_such_profile, read_profile
from . import benchmarks
from .records import PLACING_KEYS, Record

TRAINING = {"06_sft", "07_rl"}


@dataclass(frozen=True)
class Plan:
    """A checked profile, and the notebooks to run in order, each with its parameters."""

    run: Run
    steps: dict[Path, dict[str, Any]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # As they were asked for.
    given: dict[str, Any] = field(default_factory=dict)  # The same, checked, with every key spelt out.
    notebooks: dict[str, Path] = field(default_factory=dict)  # All of the project's, by name.
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    usual: list[str] = field(default_factory=list)  # The notebooks that the profile runs without --only.
    profile: str = ""
    changes: list[str] = field(default_factory=list)
    out: str | None = None
    in_file: dict[str, Any] = field(default_factory=dict)  # The profile's own values.
    remembered: list[str] = field(default_factory=list)  # The `changes` that come from an earlier run.
    dropped: list[str] = field(default_factory=list)  # Those of the last run that this one lacks.
    by_hand: bool = False
    set_in: dict[str, str] = field(default_factory=dict)  # The notebook in whose cell a key is changed.
    unsaved: list[str] = field(default_factory=list)  # Keys that hold an object of a notebook's, such as a function.

    def settings_of(self, name: str) -> dict[str, Any]:
        """The settings that a notebook reads. One of the user's own may read any."""
        if not benchmarks.is_ours(name):
            return self.given
        keys = benchmarks.named(self.run.benchmark).stage(name).keys.split()
        return self.parameters.get(name) or {key: self.given[key] for key in keys if key in self.given}

    def command(self, names: Iterable[str]) -> str:
        """The command line that runs these notebooks with this plan's settings, and with no shard."""
        numbers = sorted({name[:2] for name in names})
        only = [] if numbers == sorted({name[:2] for name in self.usual}) else ["--only", ",".join(numbers)]
        return shlex.join(["mapreason", "run", self.profile, *only, *self.arguments[1:]])

    @property
    def arguments(self) -> list[str]:
        """The profile with its --out and --set, as a command takes them, and with no shard."""
        changes = [change for change in self.changes if key_of(change) != "shard"]
        return [self.profile, *(["--out", self.out] if self.out else []), *(["--set", *changes] if changes else [])]

    @property
    def lasting_changes(self) -> list[str]:
        return [change for change in self.changes if key_of(change) not in PLACING_KEYS]

    @property
    def replaced(self) -> dict[str, str]:
        """A digest of what the profile's file says of each key that is changed."""
        return {_block(change): fingerprint(self.in_file.get(_block(change))) for change in self.lasting_changes}

    @property
    def reminder(self) -> str:
        return _reminder(self.remembered) if self.remembered else ""


def make_plan(profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None) -> Plan:
    """Read the profile of this name or in this file, apply the --set `changes`, and check it against the notebooks."""
    return _with_steps(_settings_plan(profile, changes, out), only)


def _settings_plan(profile: str, changes: Sequence[str], out: str | None) -> Plan:
    """A plan with no steps yet. A notebook that cannot be read is in the way only of a run that needs it."""
    path = _profile_path(profile, out)
    origin = f"{path} with --set" if changes else str(path)
    in_file = {"profile": path.stem, **read_profile(path)}
    values = _changed(in_file, changes)
    if out:
        values["out"] = Path(out).expanduser().absolute()

    notebooks, declared, unusable = notebook_files(), {}, {}
    for notebook in notebooks:
        try:
            stage = benchmarks.named(benchmarks.of_notebook(notebook.stem)).stage(notebook.stem)
            declared[notebook] = list(dict.fromkeys([*_declared_parameters(notebook), *stage.keys.split()]))
        except InputError as error:
            unusable[notebook] = str(error)
    # A researcher's own notebook may declare parameters that we know nothing of.
    known = set(Run.model_fields).union(*declared.values())
    if unknown := [key for key in values if key not in known]:
        raise InputError(
            f"{origin}: " + "\n  ".join([*(unknown_key(key, known) for key in unknown), *unusable.values()])
        )
    run = _checked(values, origin)

    # Every key is spelt out, and none as None, so that no notebook falls back on another profile's value.
    spelt_out = run.model_dump(mode="json")
    given = values | {key: "" if value is None else value for key, value in spelt_out.items()}
    parameters = {each.stem: {name: given[name] for name in names if name in given} for each, names in declared.items()}
    for name in parameters.keys() & TRAINING:  # No other task has a say in their results.
        parameters[name]["tasks"] = [entry for entry in spelt_out["tasks"] if entry["name"] == run.lessons.task]
    return Plan(
        run,
        values=values,
        given=given,
        notebooks={notebook.stem: notebook for notebook in declared},
        parameters=parameters,
        profile=profile,
        changes=list(changes),
        out=out,
        in_file=in_file,
        dropped=still_standing(_last_changes(run.data, in_file)[0], changes),
    )


def _with_steps(plan: Plan, only: str | None = None) -> Plan:
    notebooks, run = notebook_files(), plan.run
    usual, steps = _usual(notebooks, run), {}
    for notebook in _numbered(notebooks, Run._numbers(only), run.benchmark) or usual:
        if notebook.stem not in plan.parameters:
            _declared_parameters(notebook)  # Raises what is wrong with it.
        steps[notebook] = plan.parameters[notebook.stem]
    if run.shard and not (len(steps) == 1 and all("shard" in keys for keys in steps.values())):
        able = " or ".join(f"--only {name[:2]}" for name, keys in plan.parameters.items() if "shard" in keys)
        raise InputError(f"shards share the work of one notebook: add {able}. Afterwards, run once with no shard.")
    return replace(plan, steps=steps, usual=[notebook.stem for notebook in usual])


def last_plan(profile: str, changes: Sequence[str] = (), out: str | None = None) -> Plan:
    """As `make_plan`, but starting from the changes that the run was last given, by a command or in a notebook."""
    path = _profile_path(profile, out)
    in_file = {"profile": path.stem, **read_profile(path)}
    placed = _changed(in_file, [change for change in changes if key_of(change) in PLACING_KEYS])
    base = Path(out).expanduser().absolute() if out else root() / Path(str(placed.get("out") or ".")).expanduser()
    remembered, _ = _last_changes(base / "data" / str(placed["profile"]), in_file)
    return _with_steps(_plan_with(still_standing(remembered, changes), profile, changes, out))


def notebook_plan(name: str, variables: Mapping[str, Any]) -> Plan:
    """The plan of a notebook that is run by hand: as `last_plan`, changed by the settings in its `variables`."""
    given = given_to(name, variables)
    profile, out = given.get("profile", "quickstart"), root() / Path(given.get("out", ".")).expanduser()
    path = named_profile(profile, out)
    if not path.is_file():  # From now on commands know it by its name.
        values: dict[str, Any] = dict.fromkeys(keys_of(name)) | given | {"profile": profile}
        run = params.load(**values)
        params.keep_profile({"profile": profile, "benchmark": run.benchmark}, path)
    in_file = {"profile": path.stem, **read_profile(path)}
    _refuse_nameless_file(variables, in_file)

    remembered, set_in = _last_changes(out / "data" / profile, in_file)
    remembered = [change for change in remembered if set_in.get(_block(change)) != name]
    set_in = {key: each for key, each in set_in.items() if each != name}
    values = _changed({"benchmark": "m2sv", **in_file}, remembered)
    changes, unsaved = [], []
    for key, value in given.items():
        plain = to_jsonable_python(value, fallback=str)
        if key == "out" or plain == values.get(key):
            continue
        if plain == value or _means_the_same(key, plain, values | given):
            changes.append(f"{key}={json.dumps(plain, ensure_ascii=False)}")
            set_in[key] = name
        else:
            unsaved.append(key)
    elsewhere = str(out) if out != root() or "out" in in_file else None
    plan = _plan_with(still_standing(remembered, changes), profile, changes, elsewhere)
    with suppress(InputError):  # The profile's other notebooks need not be at hand, or fit to run.
        plan = replace(plan, usual=[each.stem for each in _usual(notebook_files(), plan.run)])
    return replace(plan, by_hand=True, set_in=set_in, unsaved=unsaved)


def keys_of(name: str) -> list[str]:
    """The keys that the notebook of this `name` takes."""
    if not benchmarks.is_ours(name):
        return list(Run.model_fields)
    return ["profile", "out", "benchmark", *benchmarks.named(benchmarks.of_notebook(name)).stage(name).keys.split()]


def given_to(name: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a value among a notebook's `variables`."""
    found = {key: variables.get(key) for key in keys_of(name)}
    if benchmarks.is_ours(name):
        found["benchmark"] = None if name == benchmarks.TASKS else benchmarks.of_notebook(name)
    # A module may go by a key's name, as `study` and `transfer` do.
    return {key: value for key, value in found.items() if value is not None and not ismodule(value)}


def _refuse_nameless_file(variables: Mapping[str, Any], in_file: dict) -> None:
    """Under bare papermill, a file with no `profile` key would write into the folder of the notebook's default one.

    A few plain values, as -p gives them, are taken as changes to that profile.
    """
    injected = [cell for cell in variables.get("In", ()) if cell.startswith("# Parameters\n")]
    if not injected or "\nprofile = " in injected[0]:
        return
    blocks = [key for key in Run.model_fields if isinstance(variables.get(key), list | dict)]
    if any(f"\n{key} = " in injected[0] for key in (*SOURCE_KEYS, *blocks)):
        raise InputError(
            f"these parameters name no `profile` of their own, so they would be mixed with those of "
            f"'{in_file['profile']}' and write into its folder; add a line such as `profile: mine` to the file"
        )


def _means_the_same(key: str, plain: Any, values: Mapping[str, Any]) -> bool:
    """Whether `plain`, as a command would give it, stands for the Python object that `values` has under this key."""
    wanted = getattr(_checked(values, "the notebook's parameters"), key)
    with suppress(InputError):
        return bool(getattr(_checked({**values, key: plain}, ""), key) == wanted)
    return False


def _last_changes(folder: Path, in_file: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """The changes of the last run in a `folder`, less any whose key the file has since changed; and `Plan.set_in`."""
    last = Record.latest(folder)
    if last is None:
        return [], {}
    changes: list[str] = []
    for change in last.changes:
        now = fingerprint(in_file.get(_block(change)))
        if key_of(change) not in PLACING_KEYS and last.replaced.get(_block(change), now) == now:
            with suppress(InputError):
                if _changed(in_file, [*changes, change]) != _changed(in_file, changes):
                    changes.append(change)
    return changes, last.set_in


def _plan_with(remembered: list[str], profile: str, changes: Sequence[str], out: str | None) -> Plan:
    try:
        return replace(_settings_plan(profile, [*remembered, *changes], out), remembered=remembered)
    except InputError as error:
        raise InputError(f"{error}\n  {_reminder(remembered)}" if remembered else str(error)) from None


def _reminder(changes: list[str]) -> str:
    return f"As in its last run: --set {shlex.join(changes)}. `mapreason run` without that goes back to the profile."


def still_standing(earlier: Sequence[str], changes: Sequence[str]) -> list[str]:
    """The `earlier` changes whose key, or the block that holds it, is not set again."""
    again = tuple(f"{key_of(change)}." for change in changes)
    return [change for change in earlier if not f"{key_of(change)}.".startswith(again)]


def key_of(change: str) -> str:
    return change.partition("=")[0].strip()


def _block(change: str) -> str:
    return key_of(change).partition(".")[0]


def _changed(values: dict[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    values = copy.deepcopy(values)
    for change in changes:
        apply_change(values, change)
    return values


def _checked(values: Mapping[str, Any], origin: str) -> Run:
    return params.checked_run({key: value for key, value in values.items() if key in Run.model_fields}, origin)


def _profile_path(profile: str, out: str | None) -> Path:
    for path in (Path(profile).expanduser(), named_profile(profile, Path(out).expanduser().absolute() if out else ".")):
        if path.is_file():
            return path
    raise InputError(f"'{profile}' is neither a profile nor a file; {no_such_profile(profile, out or '.')}")


def _declared_parameters(path: Path) -> list[str]:
    """The names that a notebook's parameters cell assigns."""
    try:
        cells = json.loads(read_text(path))["cells"]
        tagged = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
        trees = [ast.parse(TransformerManager().transform_cell(source)) for source in tagged[:1]]
    except (ValueError, SyntaxError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: cannot read the notebook's parameters: {error}") from None
    if not trees:
        raise InputError(
            f"{path.name} has no cell tagged 'parameters', so a profile cannot reach it; tag the cell that sets them"
        )
    return [node.id for node in ast.walk(trees[0]) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _usual(notebooks: list[Path], run: Run) -> list[Path]:
    """The notebooks that a profile runs without --only."""
    chosen = _numbered(notebooks, run.notebooks, run.benchmark)
    if not chosen:
        chosen = [each for each in notebooks if benchmarks.of_notebook(each.stem) == run.benchmark]
        chosen = [each for each in chosen if each.stem not in (benchmarks.OVERVIEW, benchmarks.TASKS)]
        if run.tasks and not (run.builds_benchmark or run.release or run.questions):
            teaching = TRAINING if run.lessons.task else set()
            chosen = [each for each in chosen if each.stem in teaching or not benchmarks.is_ours(each.stem)]
    chosen += [each for each in notebooks if run.tasks and each.stem == benchmarks.TASKS]
    if not run.notebooks:
        waiting = [each for each in _numbered(notebooks, run.on_request, run.benchmark) if not _has_run(each, run)]
        chosen = [each for each in chosen if each not in waiting]
    return [each for each in notebooks if each in chosen]


def _has_run(notebook: Path, run: Run) -> bool:
    """In JupyterLab it leaves only a record, and a folder that is older than records has only its page."""
    return any(run.data.glob(f"records/{notebook.stem}.json")) or any(run.data.glob(f"notebooks/{notebook.stem}.html"))


def _numbered(notebooks: list[Path], wanted: list[str], benchmark: str) -> list[Path]:
    names = {notebook: {notebook.name[:2], notebook.stem, notebook.name} for notebook in notebooks}
    if unknown := [name for name in wanted if not any(name in each for each in names.values())]:
        raise InputError(f"there is no notebook {unknown[0]}; choose from {', '.join(each.stem for each in notebooks)}")
    chosen = [notebook for notebook in notebooks if names[notebook] & set(wanted)]
    for stem in (notebook.stem for notebook in chosen):
        # A researcher's own notebook may be named in a profile of any benchmark.
        if benchmarks.is_ours(stem) and stem not in benchmarks.named(benchmark).stages:
            other = benchmarks.named(benchmarks.of_notebook(stem)).example_profile
            raise InputError(f"{stem} is not for this profile's `benchmark`, {benchmark}; try {other}")
    return chosen


def annotate_command(plan: Plan, task_name: str, changes: Sequence[str]) -> str:
    """The command line that serves this task of the plan's run, with `changes` as its --set values."""
    task = [] if task_name == "answer" else task_option(task_name).split()
    options = [*task, *(["--out", plan.out] if plan.out else []), *(["--set", *changes] if changes else [])]
    return shlex.join(["mapreason", "annotate", plan.profile, *options])


def task_option(task_name: str) -> str:
    return "--tag-failures" if task_name == "tag" else f"--task {task_name}"
