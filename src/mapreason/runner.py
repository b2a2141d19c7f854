"""Running a profile's notebooks through papermill."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import papermill
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME
from nbclient.exceptions import CellExecutionError, DeadKernelError

from . import _report
from ._errors import InputError
from ._kernels import kernels
from ._paths import root
from ._plan import Plan, check_inputs, make_plan
from ._profile_file import KEPT, keep_profile, named_profile
from .params import Run

__all__ = ["NotebookError", "run"]

LOGGED_PROGRESS_INTERVAL_S = 30
MAX_CAUSE_LINES = 6
# The shards of an array start together, and each holds the profile's lock for a moment.
SHARD_START_WAIT_S = 10


class NotebookError(RuntimeError):
    """A notebook failed. The message names it, the cell and the cause."""


class _Relay:
    """Passes on a kernel's progress bars and warnings. A log file gets a bar now and then, on a line of its own."""

    def __init__(self) -> None:
        self._logged_at = time.monotonic()

    def write(self, text: str) -> None:
        if sys.stderr.isatty() or not text.startswith("\r"):
            sys.stderr.write(text)
        elif (
            bar := text.rpartition("\r")[2].strip()
        ) and time.monotonic() - self._logged_at > LOGGED_PROGRESS_INTERVAL_S:
            self._logged_at = time.monotonic()
            sys.stderr.write(f"      {bar}\n")

    def flush(self) -> None:
        sys.stderr.flush()


def run(profile: str, only: str | None = None, changes: Sequence[str] = (), out: str | None = None) -> Path:
    """Check a profile, run its notebooks, print the leaderboard, and return the path of the HTML index.

    The arguments are those of `mapreason run`; `changes` are its --set values.
    """
    plan = make_plan(profile, only, changes, out)
    folder = plan.run._records / "notebooks"
    with kernels(root(), import_ahead=len(plan.steps) > 1) as manager:
        check_inputs(plan)
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(plan.run):
            _keep_settings(plan)
            try:
                with _report.html_copies() as write_html:
                    _execute_all(plan, folder, manager, write_html)
            finally:
                leaderboard = _report.leaderboard(plan.run)
                index = _report.write_index(plan.run, folder, leaderboard)
    if not plan.run.shard:  # A shard scores nothing, so these would be an earlier run's.
        _print_leaderboard(leaderboard)
    print(f"Figures:   {plan.run.figures}\nNotebooks: {index}")
    return index


def _keep_settings(plan: Plan) -> None:
    """A profile that has no file in params/ can be called by its name from now on, in JupyterLab too."""
    kept = plan.run.data / KEPT
    if named_profile(plan.run.profile, plan.run.out) == kept and not plan.run.shard:
        changed = keep_profile(plan.values, kept)
        print(f"The settings of '{plan.run.profile}' are kept in {kept}, so its name alone now runs it.")
        if changed:
            print(f"Changed since its last run: {', '.join(changed)}.")


def _execute_all(plan: Plan, folder: Path, manager: type, write_html: Callable[[Path], None]) -> None:
    earlier, announced = _leaderboard_saved_at(plan.run), False
    for number, (notebook, parameters) in enumerate(plan.steps.items(), start=1):
        print(f"[{number}/{len(plan.steps)}] {notebook.stem}", flush=True)
        started = time.monotonic()
        ending = _execute(notebook, folder / notebook.name, parameters, manager, write_html)
        print(f"      {time.monotonic() - started:.0f} s. {ending}".rstrip(), flush=True)
        # A first result should not wait for the slow notebooks that may follow.
        if not announced and number < len(plan.steps) and _leaderboard_saved_at(plan.run) != earlier:
            announced = _print_leaderboard(_report.leaderboard(plan.run))


def _leaderboard_saved_at(run: Run) -> int | None:
    saved = run.figures / "leaderboard.csv"
    return saved.stat().st_mtime_ns if saved.exists() else None


def _locked(run: Run) -> filelock.AcquireReturnProxy:
    """A whole run has the profile's folder to itself. Shards share it, each with a lock of its own."""
    try:
        if run.shard:
            with filelock.FileLock(run.data / ".lock", timeout=SHARD_START_WAIT_S):
                return filelock.FileLock(run._records / ".lock", blocking=False).acquire()
        with filelock.FileLock(run.data / ".lock", blocking=False) as whole:
            for shard in run.data.glob("shards/*/.lock"):
                with filelock.FileLock(shard, blocking=False):
                    pass
            return whole.acquire()
    except filelock.Timeout:
        raise InputError(f"another run of '{run.profile}' is using {run.data}; wait, or give --out") from None


def _print_leaderboard(board: pd.DataFrame) -> bool:
    if len(board):
        print(f"\n{_report.as_text(board)}\n", flush=True)
    return bool(len(board))


def _is_no_interrupted_cell(record: logging.LogRecord) -> bool:
    """After Ctrl-C nothing awaits the running cell, and asyncio would print its traceback on exit."""
    return not (record.exc_info and isinstance(record.exc_info[1], (CellExecutionError, DeadKernelError)))


def _execute(
    notebook: Path, executed: Path, parameters: dict[str, Any], manager: type, write_html: Callable[[Path], None]
) -> str:
    """Run one notebook and write its HTML copy. Returns what it said if it ended early."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_no_interrupted_cell)
    page = executed.with_suffix(".html")
    page.unlink(missing_ok=True)  # If this run dies, the index must not offer the last one's page as its result.
    try:
        papermill.execute_notebook(
            # Papermill treats both paths as format strings.
            *(str(path).replace("{", "{{").replace("}", "}}") for path in (notebook, executed)),
            parameters,
            kernel_name=NATIVE_KERNEL_NAME,
            language="python",
            kernel_manager_class=manager,
            extra_arguments=["--log-level=CRITICAL"],
            cwd=root(),
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=_Relay(),
        )
    except papermill.PapermillExecutionError as error:
        code = next((line for line in error.source.splitlines() if line.strip()), "")
        failed = f"failed in cell [{error.exec_count}], which starts: {code}\n{error.ename}: "
        # Refused input is no fault of the code, so its message comes first.
        heading = f"stopped in cell [{error.exec_count}]: " if error.ename == "InputError" else failed
        lines = f"{notebook.name} {heading}{error.evalue}".splitlines()[: MAX_CAUSE_LINES + 1]
        _report.finish_notebook(executed)
        write_html(executed)
        raise NotebookError("\n  ".join([*lines, f"Finished work is kept. The whole traceback: {page}"])) from None
    except DeadKernelError:
        raise NotebookError(
            f"{notebook.name}: the kernel died, perhaps out of memory. Finished work is kept."
        ) from None
    ending = _report.finish_notebook(executed)
    write_html(executed)
    # Papermill answers Ctrl-C by returning as if all were well.
    if ending is None:
        raise KeyboardInterrupt
    return ending
