"""From a command line to a checked run: everything that can be refused before any work."""

import ast
import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat

from . import params
from ._errors import InputError
from ._files import read_text
from ._paths import root, shipped
from ._profile_file import apply_change, named_profile, read_profile
from ._settings import unknown_key
from .m2sv._blueprint import read_blueprint
from .m2sv._predictions import read_replies
from .m2sv._prompt import Prompt
from .training._job import RESULT
from .training._machine import needs

NOTEBOOK_PATTERN = "[0-9][0-9]_*.ipynb"


@dataclass(frozen=True)
class Plan:
    """A checked profile, and the notebooks to run in order, each with its parameters. `values` is what was given."""

    run: params.Run
    steps: dict[Path, dict[str, Any]]
    values: dict[str, Any]


def make_plan(profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None) -> Plan:
    """Read the profile of this name or in this file, apply the --set `changes`, and check it against the notebooks."""
    path = _profile_path(profile, out)
    origin = f"{path} with --set" if changes else str(path)
    values = {"profile": path.stem, **read_profile(path)}
    for change in changes:
        apply_change(values, change)
    if out:
        values["out"] = Path(out).expanduser().absolute()

    notebooks = sorted((root() / "notebooks").glob(NOTEBOOK_PATTERN)) or sorted(
        (shipped() / "notebooks").glob(NOTEBOOK_PATTERN)
    )
    declared = {notebook: _declared_parameters(notebook) for notebook in notebooks}
    # A researcher's own notebook may declare parameters that we know nothing of.
    known = set(params.Run.model_fields).union(*(names or () for names in declared.values()))
    if unknown := [key for key in values if key not in known]:
        if untagged := [notebook for notebook, names in declared.items() if names is None]:
            raise InputError(f"{origin}: {unknown_key(unknown[0], known)}\n  {_untagged(untagged[0])}")
        raise InputError(f"{origin}: " + "\n  ".join(unknown_key(key, known) for key in unknown))
    run = params._checked({key: value for key, value in values.items() if key in params.Run.model_fields}, origin)

    # Every key is spelt out, and none as None, so that no notebook falls back on another profile's value.
    given = values | {key: "" if value is None else value for key, value in run.model_dump(mode="json").items()}
    steps = {}
    for notebook in _choose(notebooks, params.Run._numbers(only) or run.notebooks, run.benchmark):
        if (names := declared[notebook]) is None:
            raise InputError(_untagged(notebook))
        steps[notebook] = {name: given[name] for name in names if name in given}
    if run.shard and not (len(steps) == 1 and all("shard" in parameters for parameters in steps.values())):
        able = " or ".join(f"--only {each.name[:2]}" for each, names in declared.items() if "shard" in (names or ()))
        raise InputError(f"shards share the work of one notebook: add {able}. Afterwards, run once with no shard.")
    return Plan(run, steps, values)


def check_inputs(plan: Plan) -> None:
    """Refuse a missing key or model, a bad prompt or unreadable predictions now, and not hours into the run."""
    run, used = plan.run, set().union(*plan.steps.values())
    if run.benchmark == "mapqa":
        return _check_mapqa(run, used)
    if "imagery" in used:
        _check_imagery(run)
    _check_adaptation(run, used)
    if "failures" in used:
        for tagger in run.failures.taggers:
            tagger.check()
    if "models" in used:
        Prompt.read(run.prompt)
        for model in run.models:
            Prompt.read(model.prompt)
            model.check()
        for each in run.predictions:
            read_replies(each.path)


def _check_mapqa(run: params.Run, used: set[str]) -> None:
    from .mapqa._asking import instruction
    from .mapqa._imported import read_answers
    from .mapqa._question_set import is_outdated
    from .mapqa._questions import read_questions

    if run.questions:
        given = read_questions(run.questions)
        if "questions" not in used and is_outdated(run.data, given):
            raise InputError(f"{run.questions} has changed since notebook 20 read it; run that notebook too")
    if "models" in used:
        for model in run.models:
            instruction(model.prompt or run.prompt)
            model.check()
        for each in run.predictions:
            read_answers(each.path)
    if "judge" in used and run.judge:
        run.judge.check()
    if "curation" in used:
        run.curation.check()


def _check_adaptation(run: params.Run, used: set[str]) -> None:
    if run.student:
        # A run that has trained elsewhere can be looked at on any machine. Training checks again before it starts.
        for key, stage in {"sft": run.sft, "rl": run.rl}.items():
            if stage and key in used and not any(run.data.glob(f"training/{key}-*/{RESULT}")):
                Prompt.read(run.student.prompt)
                needs(run.student, stage).check()
    if "traces" in used and run.traces.teacher and run.traces.source_for(run.builds) == "teacher":
        run.traces.teacher.check()
    if "transfer" in used and run.transfer.lmms_eval and not any(run.data.glob("transfer/lmms-eval-*")):
        run.transfer.lmms_eval.interpreter()


def _check_imagery(run: params.Run) -> None:
    for path in run.blueprint.values():
        read_blueprint(path)
    if run.places and not (run.extracts or run.blueprint):
        for place in run.imagery.overhead_by_place.keys() - run.places:
            raise InputError(f"imagery.overhead_by_place: {unknown_key(place, run.places)}")
    if run.imagery.photographic:
        from .m2sv._photographs import Photographs

        Photographs(run.imagery, run.cache, run.rendering)


def _profile_path(profile: str, out: str | None) -> Path:
    for path in (Path(profile).expanduser(), named_profile(profile, Path(out).expanduser().absolute() if out else ".")):
        if path.is_file():
            return path
    names = sorted({path.stem for base in (root(), shipped()) for path in base.glob("params/*.yml")})
    nearest = difflib.get_close_matches(profile, names, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the profiles are {', '.join(names)}"
    raise InputError(f"'{profile}' is neither a profile nor a file; {hint}")


def _declared_parameters(path: Path) -> list[str] | None:
    """The names that a notebook's parameters cell assigns, or None if it has no such cell."""
    try:
        cells = nbformat.reads(read_text(path), as_version=4).cells
        tagged = [ast.parse(cell.source) for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    except (ValueError, SyntaxError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path}: cannot read the notebook's parameters: {error}") from None
    if not tagged:
        return None
    return [node.id for node in ast.walk(tagged[0]) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _untagged(notebook: Path) -> str:
    return f"{notebook.name} has no cell tagged 'parameters', so a profile cannot reach it; tag the cell that sets them"


def _choose(notebooks: list[Path], wanted: list[str], benchmark: str) -> list[Path]:
    names = {notebook: {notebook.name[:2], notebook.stem, notebook.name} for notebook in notebooks}
    if unknown := [name for name in wanted if not any(name in each for each in names.values())]:
        raise InputError(f"there is no notebook {unknown[0]}; choose from {', '.join(each.stem for each in notebooks)}")
    for_mapqa = [notebook for notebook in notebooks if notebook.name[2:].startswith("_mapqa_")]
    if not wanted:
        return [notebook for notebook in notebooks if (notebook in for_mapqa) == (benchmark == "mapqa")]
    chosen = [notebook for notebook in notebooks if names[notebook] & set(wanted)]
    for notebook in chosen:
        # A researcher's own notebook may be named in a profile of either benchmark.
        if (notebook in for_mapqa) != (benchmark == "mapqa") and (shipped() / "notebooks" / notebook.name).exists():
            other = "quickstart" if benchmark == "mapqa" else "mapqa-quickstart"
            raise InputError(f"{notebook.stem} is not for this profile's `benchmark`, {benchmark}; try {other}")
    return chosen
