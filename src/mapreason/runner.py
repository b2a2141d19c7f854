"""Running a profile's notebooks through papermill, after checking all that can be checked."""

import shlex
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from . import tasks
from ._io.errors import InputError, NotebookError
from ._io.files import locked, root
from ._io.journal import Journal
from ._pipeline import benchmarks, report, status
from ._pipeline.execute import kernels
from ._pipeline.plan import Plan, make_plan
from ._pipeline.results import as_text, current_leaderboard, for_people, save_leaderboard
from ._pipeline.status import NotebookStatuses
from .evaluation import Model, OpenAIModel, prove, read_answer_file
from .notebook import count
from .params import KEPT, Run, keep_profile, named_profile

__all__ = ["NotebookError", "dry_run", "run"]

RENDERING = "02_rendering"
# The shards of an array start together, and each holds the profile's lock for a moment.
SHARD_START_WAIT_S = 10


def check_inputs(plan: Plan, due: Collection[str] | None = None) -> None:
    """Refuse a missing key or model, a bad prompt or unreadable predictions now, and not hours into the run.

    With `due`, only for the notebooks of these names.
    """
    run, names = plan.run, [path.stem for path in plan.steps if due is None or path.stem in due]
    if others := [name for name in names if name != benchmarks.TASKS]:
        benchmarks.named(run.benchmark).check(run, _keys_used(plan, others))
    if benchmarks.TASKS in names:
        for entry in run.tasks:
            entry.check()
            if entry.path:  # A function may need what earlier notebooks have yet to build.
                tasks.load(entry, run.data, run.seed)
        if not all(entry.models for entry in run.tasks):
            for model in run.models:
                model.check()
        for each in run.predictions:
            read_answer_file(each.path)


def prove_models(plan: Plan, due: Collection[str], statuses: NotebookStatuses) -> None:
    """Put one cheap request to each hosted model that the `due` notebooks would ask.

    Before imagery is bought, those of the profile's later notebooks are proven too, if their keys are at hand.
    """
    run, used = plan.run, _keys_used(plan, due)
    is_paid = any(hasattr(each, "dollars_per_1000") for each in run.imagery.used)
    buying = is_paid and RENDERING in due
    buying = buying and (statuses.is_of_other_inputs(RENDERING) or not (run.data / "dataset/manifest.json").exists())
    if buying:
        used |= {key for name in plan.usual for key in plan.parameters.get(name, ())}
    seeing: dict[str, list[Any]] = {
        "models": _with_their_others(run.models),
        "experiments": _with_their_others(run.experiments),
        "failures": run.failures.taggers,
        "curation": [run.curation.proposer],
        "tasks": [model for entry in run.tasks for model in entry.models],
    }
    reading: dict[str, list[Any]] = {
        "judge": [run.judge],
        "tasks": [entry.judge for entry in run.tasks],
        "extractor": [run.extractor],
    }
    if run.traces.source_for(run.builds_benchmark) == "teacher":
        seeing["traces"] = [run.traces.teacher]
    if (run.data / "curation").exists():
        reading["curation"] = run.curation.blind
    models = [model for key in seeing if key in used for model in seeing[key] if _is_hosted_with_key(model)]
    readers = [model for key in reading if key in used for model in reading[key] if _is_hosted_with_key(model)]
    # A thousand shards would each prove them again.
    prove(models, run.data, buying and not run.shard, readers)


def _with_their_others(models: list[Model]) -> list[Model]:
    return [each for model in models for each in (model, *(model.solver.other_models() if model.solver else ()))]


def _is_hosted_with_key(model: object) -> bool:
    if isinstance(model, OpenAIModel):
        with suppress(InputError):
            model.check()
            return True
    return False


def _keys_used(plan: Plan, due: Collection[str]) -> set[str]:
    # Without its block, notebook 14 asks no model and fetches nothing, so none is checked or proven for it.
    steps = {path.stem: keys for path, keys in plan.steps.items() if plan.run.locate or path.stem != "14_locate"}
    return {key for name, keys in steps.items() if name in due for key in keys}


def run(
    profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None, force: bool = False
) -> Path:
    """Check a profile, run its notebooks that are not current, print the leaderboard, and return the HTML index.

    The arguments are those of `mapreason run`; `changes` are its --set values.
    """
    from ._pipeline.bill import spent_so_far

    plan = make_plan(profile, only, changes, out)
    statuses, force = status.statuses_of(plan), force or bool(plan.run.shard)
    try:
        status.refuse_stale_inputs(plan, statuses)
    except InputError:
        with suppress(InputError, OSError), _locked(plan.run):  # The report must not go on showing them as current.
            _write_report(plan, statuses)
        raise
    due = status.due_steps(plan, statuses, force)
    with kernels(root(), import_ahead=len(due) > 1) as manager:
        check_inputs(plan, due)
        prove_models(plan, due, statuses)
        (plan.run._records / "notebooks").mkdir(parents=True, exist_ok=True)
        with _locked(plan.run):
            _keep_settings(plan)
            if due and plan.dropped and not plan.run.shard:
                print(_dropped(plan))
            try:
                statuses.look_again()  # Another run may have held the lock until now.
                _execute_all(plan, statuses, force, manager)
            except BaseException:
                with suppress(Exception):  # Whatever stopped the run may stop this too, and is what the user must see.
                    _write_report(plan, statuses)
                raise
            board, index, stale_figures = _write_report(plan, statuses)
    if not plan.run.shard:  # A shard scores nothing, so these would be an earlier run's.
        _print_leaderboard(board)
        _print_stale(plan, statuses, stale_figures)
    for line in spent_so_far(plan.run):
        print(line)
    print(f"Figures:   {plan.run.figures}\nNotebooks: {index}")
    return index


def dry_run(
    profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None, force: bool = False
) -> str:
    """The bill of `run` with these arguments, as text. It needs no key, and sends and writes nothing."""
    from ._pipeline.bill import bill

    plan = make_plan(profile, only, changes, out)
    statuses = status.statuses_of(plan)
    due = status.due_steps(plan, statuses, force or bool(plan.run.shard))
    outdated = [
        name[:2]
        for name, stage in statuses.benchmark.stages.items()
        if statuses.is_of_other_inputs(name) or not all((plan.run.data / each).exists() for each in stage.writes)
    ]
    text = bill(plan.run, [path.name[:2] for path in plan.steps], [name[:2] for name in due], outdated)
    if plan.dropped:
        text += f"\n{_dropped(plan)}"
    return text


def _dropped(plan: Plan) -> str:
    return f"Its last run also had --set {shlex.join(plan.dropped)}. This one does not."


def _write_report(plan: Plan, statuses: NotebookStatuses) -> tuple[pd.DataFrame, Path, list[str]]:
    """Returns the leaderboard as people read it, the index, and the names of any stale figures."""
    statuses.look_again()
    board, stale_figures = current_leaderboard(statuses), []
    if not plan.run.shard:
        if save_leaderboard(board, statuses):
            print("There are no scores now. leaderboard.csv holds those of an earlier run, marked as stale.")
        stale_figures = report.list_stale_figures(plan, statuses)
    shown = for_people(board)
    return shown, report.write_index(plan, statuses, shown), stale_figures


def _print_stale(plan: Plan, statuses: NotebookStatuses, figures: list[str]) -> None:
    if stale := status.stale(plan, statuses):
        print(*(f"{name} is stale: {statuses[name].why}" for name in stale), sep="\n")
        print(f"To mend this: {plan.command(stale)}")
    if figures:
        print(f"{report.STALE_FIGURES} names {count(len(figures), 'stale file')} among the figures.")


def _keep_settings(plan: Plan) -> None:
    """A profile that has no file in params/ can be called by its name from now on, in JupyterLab too."""
    kept = plan.run.data / KEPT
    if named_profile(plan.run.profile, plan.run.out) == kept and not plan.run.shard:
        if not kept.exists():
            print(f"The settings of '{plan.run.profile}' are kept in {kept}, so its name alone now runs it.")
        if changed := keep_profile(plan.values, kept):
            print(f"Changed since its last run: {', '.join(changed)}.")


def _execute_all(plan: Plan, statuses: NotebookStatuses, force: bool, manager: type) -> None:
    earlier, announced, write_html = _leaderboard_saved_at(plan.run), False, None
    with ExitStack() as pages:
        for number, notebook in enumerate(plan.steps, start=1):
            if not force and not status.is_due(notebook.stem, statuses):
                print(f"[{number}/{len(plan.steps)}] {notebook.stem} is current", flush=True)
                continue
            from ._pipeline.execute import html_copies

            print(f"[{number}/{len(plan.steps)}] {notebook.stem}", flush=True)
            started, write_html = time.monotonic(), write_html or pages.enter_context(html_copies(plan.run))
            ending = _execute_and_record(plan, statuses, notebook, manager, write_html)
            print(f"      {time.monotonic() - started:.0f} s. {ending}".rstrip(), flush=True)
            # A first result should not wait for the slow notebooks that may follow.
            if not announced and number < len(plan.steps) and _leaderboard_saved_at(plan.run) != earlier:
                board = for_people(current_leaderboard(statuses))
                announced = _print_leaderboard(board)


def _execute_and_record(
    plan: Plan, statuses: NotebookStatuses, notebook: Path, manager: type, write_html: Callable[[Path], None]
) -> str:
    from ._pipeline.execute import execute

    run, name, parameters = plan.run, notebook.stem, plan.steps[notebook]
    record, journal = statuses.begin(name)
    for notice in journal.notices:
        print(f"      {notice}", flush=True)
    executed, shared = run._records / "notebooks" / notebook.name, run._records / "notebooks" / ".journal.json"
    journal.save(shared)
    try:
        ending = execute(notebook, executed, parameters, manager, write_html, shared)
        statuses.finish(name, record, Journal.load(shared))
    finally:
        shared.unlink(missing_ok=True)
    return ending


def _leaderboard_saved_at(run: Run) -> int | None:
    saved = run.figures / "leaderboard.csv"
    return saved.stat().st_mtime_ns if saved.exists() else None


def _locked(run: Run) -> ExitStack:
    """A whole run has the profile's folder to itself. Shards share it, each with a lock of its own."""
    refusal = f"another run of '{run.profile}' is using {run.data}; wait, or give --out"
    with ExitStack() as held:
        if run.shard:
            with locked(run.data / ".lock", SHARD_START_WAIT_S, refusal=refusal):
                held.enter_context(locked(run._records / ".lock", 0, refusal=refusal))
        else:
            held.enter_context(locked(run.data / ".lock", 0, refusal=refusal))
            for shard in run.data.glob("shards/*/.lock"):
                with locked(shard, 0, refusal=refusal):
                    pass
        return held.pop_all()


def _print_leaderboard(board: pd.DataFrame) -> bool:
    if len(board):
        print(f"\n{as_text(board)}\n", flush=True)
    return bool(len(board))
