"""From a command line to a checked run, and back to commands that can be printed."""

import ast
import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from .. import params
from .._io.errors import InputError
from .._io.files import notebook_files, read_text
from .._io.settings import unknown_key
from ..params import apply_change, named_profile, no_such_profile, read_profile
from . import benchmarks

# From a command line to a checked run: everything that can be refused before any work.


@dataclass(frozen=True)
class Plan:
    """A checked profile, and the notebooks to run in order, each with its parameters.

    `values` is what was asked for, and `given` has every key spelt out. `notebooks` and `parameters` are by name, for
    all of the project's notebooks; `usual` are those that the profile runs without --only.
    """

    run: params.Run
    steps: dict[Path, dict[str, Any]]
    values: dict[str, Any]
    given: dict[str, Any]
    notebooks: dict[str, Path]
    parameters: dict[str, dict[str, Any]]
    usual: list[str]
    profile: str
    changes: list[str]
    out: str | None

    def command(self, names: Iterable[str]) -> str:
        """The command line that runs these notebooks with this plan's settings, and with no shard."""
        numbers = sorted({name[:2] for name in names})
        only = [] if numbers == sorted({name[:2] for name in self.usual}) else ["--only", ",".join(numbers)]
        return shlex.join(["mapreason", "run", self.profile, *only, *self.arguments[1:]])

    @property
    def arguments(self) -> list[str]:
        """The profile with its --out and --set, as a command takes them, and with no shard."""
        changes = [change for change in self.changes if not change.startswith("shard=")]
        return [self.profile, *(["--out", self.out] if self.out else []), *(["--set", *changes] if changes else [])]


def make_plan(profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None) -> Plan:
    """Read the profile of this name or in this file, apply the --set `changes`, and check it against the notebooks."""
    path = _profile_path(profile, out)
    origin = f"{path} with --set" if changes else str(path)
    values = {"profile": path.stem, **read_profile(path)}
    for change in changes:
        apply_change(values, change)
    if out:
        values["out"] = Path(out).expanduser().absolute()

    notebooks, declared, unusable = notebook_files(), {}, {}
    for notebook in notebooks:
        try:
            stage = benchmarks.named(benchmarks.of_notebook(notebook.stem)).stage(notebook.stem)
            declared[notebook] = list(dict.fromkeys([*_declared_parameters(notebook), *stage.keys.split()]))
        except InputError as error:  # It is in the way only of a run that needs it.
            unusable[notebook] = str(error)
    # A researcher's own notebook may declare parameters that we know nothing of.
    known = set(params.Run.model_fields).union(*declared.values())
    if unknown := [key for key in values if key not in known]:
        raise InputError(
            f"{origin}: " + "\n  ".join([*(unknown_key(key, known) for key in unknown), *unusable.values()])
        )
    run = params.checked_run({key: value for key, value in values.items() if key in params.Run.model_fields}, origin)

    # Every key is spelt out, and none as None, so that no notebook falls back on another profile's value.
    given = values | {key: "" if value is None else value for key, value in run.model_dump(mode="json").items()}
    parameters = {each.stem: {name: given[name] for name in names if name in given} for each, names in declared.items()}
    usual, steps = _choose(notebooks, run.notebooks, run.benchmark), {}
    for notebook in _choose(notebooks, params.Run._numbers(only) or run.notebooks, run.benchmark):
        if notebook in unusable:
            raise InputError(unusable[notebook])
        steps[notebook] = parameters[notebook.stem]
    if run.shard and not (len(steps) == 1 and all("shard" in keys for keys in steps.values())):
        able = " or ".join(f"--only {each.name[:2]}" for each, names in declared.items() if "shard" in names)
        raise InputError(f"shards share the work of one notebook: add {able}. Afterwards, run once with no shard.")
    sources = {notebook.stem: notebook for notebook in declared}
    names = [notebook.stem for notebook in usual]
    return Plan(run, steps, values, given, sources, parameters, names, profile, list(changes), out)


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


def _choose(notebooks: list[Path], wanted: list[str], benchmark: str) -> list[Path]:
    names = {notebook: {notebook.name[:2], notebook.stem, notebook.name} for notebook in notebooks}
    if unknown := [name for name in wanted if not any(name in each for each in names.values())]:
        raise InputError(f"there is no notebook {unknown[0]}; choose from {', '.join(each.stem for each in notebooks)}")
    if not wanted:
        return [notebook for notebook in notebooks if benchmarks.of_notebook(notebook.stem) == benchmark]
    chosen = [notebook for notebook in notebooks if names[notebook] & set(wanted)]
    for stem in (notebook.stem for notebook in chosen):
        # A researcher's own notebook may be named in a profile of any benchmark.
        if (owner := benchmarks.of_notebook(stem)) != benchmark and benchmarks.is_ours(stem):
            other = benchmarks.named(owner).example_profile
            raise InputError(f"{stem} is not for this profile's `benchmark`, {benchmark}; try {other}")
    return chosen


# Commands to print, each with the --out and --set that make it work as printed.


def annotate_command(plan: Plan, task_name: str, changes: Sequence[str]) -> str:
    """The command line that serves this task of the plan's run, with `changes` as its --set values."""
    task = [] if task_name == "answer" else task_option(task_name).split()
    options = [*task, *(["--out", plan.out] if plan.out else []), *(["--set", *changes] if changes else [])]
    return shlex.join(["mapreason", "annotate", plan.profile, *options])


def task_option(task_name: str) -> str:
    return "--tag-failures" if task_name == "tag" else f"--task {task_name}"
