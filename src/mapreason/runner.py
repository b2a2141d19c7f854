"""Running a profile's notebooks through papermill."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ._core.errors import InputError, NotebookError
from ._core.files import locked
from ._core.journal import Journal
from ._core.paths import root
from ._run import leaderboard, report, status
from ._run.bill import Bill, spent_so_far
from ._run.by_hand import profile_digests
from ._run.checks import check_inputs, prove_models
from ._run.kernels import kernels
from ._run.plan import Plan, make_plan
from ._run.profile_file import KEPT, keep_profile, named_profile
from ._run.record import complete
from ._run.standing import Harm, Standings
from .notebook import count
from .params import Run

__all__ = ["NotebookError", "dry_run", "run"]

# The shards of an array start together, and each holds the profile's lock for a moment.
SHARD_START_WAIT_S = 10


def run(
    profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None, force: bool = False
) -> Path:
    """Check a profile, run its notebooks that are not current, print the leaderboard, and return the HTML index.

    The arguments are those of `mapreason run`; `changes` are its --set values.
    """
    plan = make_plan(profile, only, changes, out)
    standings, force = status.standings_of(plan), force or bool(plan.run.shard)
    try:
        status.refuse_stale_inputs(plan, standings)
    except InputError:
        with suppress(InputError, OSError), _locked(plan.run):  # The report must not go on showing them as current.
            _write_report(plan, standings)
        raise
    due = status.due_steps(plan, standings, force)
    with kernels(root(), import_ahead=len(due) > 1) as manager:
        check_inputs(plan, due)
        prove_models(plan, due, standings)
        (plan.run._records / "notebooks").mkdir(parents=True, exist_ok=True)
        with _locked(plan.run):
            _keep_settings(plan)
            try:
                standings.look_again()  # Another run may have held the lock until now.
                _execute_all(plan, standings, force, manager)
            except BaseException:
                with suppress(Exception):  # Whatever stopped the run may stop this too, and is what the user must see.
                    _write_report(plan, standings)
                raise
            board, index, stale_figures = _write_report(plan, standings)
    if not plan.run.shard:  # A shard scores nothing, so these would be an earlier run's.
        _print_leaderboard(board)
        _print_stale(plan, standings, stale_figures)
    for line in spent_so_far(plan.run):
        print(line)
    print(f"Figures:   {plan.run.figures}\nNotebooks: {index}")
    return index


def dry_run(
    profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None, force: bool = False
) -> str:
    """The bill of `run` with these arguments, as text. It needs no key, and sends and writes nothing."""
    plan = make_plan(profile, only, changes, out)
    standings = status.standings_of(plan)
    due = status.due_steps(plan, standings, force or bool(plan.run.shard))
    outdated = [
        name[:2]
        for name, stage in standings.benchmark.stages.items()
        if standings[name].harm == Harm.WRONG or not all((plan.run.data / each).exists() for each in stage.writes)
    ]
    bill = Bill(plan.run, [path.name[:2] for path in plan.steps], [name[:2] for name in due], outdated)
    if standings.benchmark.bill is None:
        raise InputError(f"the benchmark {standings.benchmark.title} cannot say what it would send")
    standings.benchmark.bill(bill)
    return str(bill)


def _write_report(plan: Plan, standings: Standings) -> tuple[pd.DataFrame, Path, list[str]]:
    """Returns the leaderboard as people read it, the index, and the names of any stale figures."""
    standings.look_again()
    board, stale_figures = leaderboard.current(standings), []
    if not plan.run.shard:
        if leaderboard.save(board, standings):
            print("There are no scores now. leaderboard.csv holds those of an earlier run, marked as stale.")
        stale_figures = report.list_stale_figures(plan, standings)
    shown = leaderboard.for_people(board, standings.benchmark)
    return shown, report.write_index(plan, standings, shown), stale_figures


def _print_stale(plan: Plan, standings: Standings, figures: list[str]) -> None:
    if stale := status.stale(plan, standings):
        print(*(f"{name} is stale: {standings[name].why}" for name in stale), sep="\n")
        print(f"To mend this: {plan.command(stale)}")
    if figures:
        print(f"{report.STALE_FIGURES} names {count(len(figures), 'stale file')} among the figures.")


def _keep_settings(plan: Plan) -> None:
    """A profile that has no file in params/ can be called by its name from now on, in JupyterLab too."""
    kept = plan.run.data / KEPT
    if named_profile(plan.run.profile, plan.run.out) == kept and not plan.run.shard:
        changed = keep_profile(plan.values, kept)
        print(f"The settings of '{plan.run.profile}' are kept in {kept}, so its name alone now runs it.")
        if changed:
            print(f"Changed since its last run: {', '.join(changed)}.")


def _execute_all(plan: Plan, standings: Standings, force: bool, manager: type) -> None:
    earlier, announced, write_html = _leaderboard_saved_at(plan.run), False, None
    with ExitStack() as pages:
        for number, notebook in enumerate(plan.steps, start=1):
            if not force and not status.is_due(notebook.stem, standings):
                print(f"[{number}/{len(plan.steps)}] {notebook.stem} is current", flush=True)
                continue
            from ._run.execute import html_copies

            print(f"[{number}/{len(plan.steps)}] {notebook.stem}", flush=True)
            started, write_html = time.monotonic(), write_html or pages.enter_context(html_copies(plan.run))
            ending = _execute_and_record(plan, standings, notebook, manager, write_html)
            print(f"      {time.monotonic() - started:.0f} s. {ending}".rstrip(), flush=True)
            standings.look_again()
            # A first result should not wait for the slow notebooks that may follow.
            if not announced and number < len(plan.steps) and _leaderboard_saved_at(plan.run) != earlier:
                board = leaderboard.for_people(leaderboard.current(standings), standings.benchmark)
                announced = _print_leaderboard(board)


def _execute_and_record(
    plan: Plan, standings: Standings, notebook: Path, manager: type, write_html: Callable[[Path], None]
) -> str:
    from ._run.execute import execute

    run, name, parameters = plan.run, notebook.stem, plan.steps[notebook]
    record, journal = standings.begin(name, parameters, plan.command)
    record.changes, record.profile = plan.changes, profile_digests(run, record)
    journal.arguments = plan.arguments
    for notice in journal.notices:
        print(f"      {notice}", flush=True)
    if not run.shard and (last := standings[name].record):
        replace(last, undone=["its last run did not finish"]).write(run, name)
    executed, shared = run._records / "notebooks" / notebook.name, run._records / "notebooks" / ".journal.json"
    journal.save(shared)
    try:
        ending = execute(notebook, executed, parameters, manager, write_html, shared)
        if not run.shard:
            complete(record, run, name, Journal.load(shared), standings.digests)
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
        print(f"\n{leaderboard.as_text(board)}\n", flush=True)
    return bool(len(board))
