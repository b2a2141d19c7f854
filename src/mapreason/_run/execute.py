"""Executing one notebook through papermill. This takes seconds to import, which a current run is spared."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME
from nbclient.exceptions import CellExecutionError, DeadKernelError

from .._core.errors import NotebookError
from .._core.files import write_whole
from .._core.paths import root
from ..params import Run
from . import benchmarks, report_pages

LOGGED_PROGRESS_INTERVAL_S = 30
MAX_CAUSE_LINES = 6


class _Relay:
    """Passes on a kernel's progress bars and warnings. A log file gets a bar now and then, on a line of its own."""

    def __init__(self) -> None:
        self._logged_at = time.monotonic()

    def write(self, text: str) -> None:
        if sys.stderr.isatty() or not text.startswith("\r"):
            sys.stderr.write(text)
        elif (bar := text.rpartition("\r")[2].strip()) and (
            text.endswith("\n") or time.monotonic() - self._logged_at > LOGGED_PROGRESS_INTERVAL_S
        ):
            self._logged_at = time.monotonic()
            sys.stderr.write(f"      {bar}\n")

    def flush(self) -> None:
        sys.stderr.flush()


def _is_no_interrupted_cell(record: logging.LogRecord) -> bool:
    """After Ctrl-C nothing awaits the running cell, and asyncio would print its traceback on exit."""
    return not (record.exc_info and isinstance(record.exc_info[1], (CellExecutionError, DeadKernelError)))


def execute(
    notebook: Path,
    executed: Path,
    parameters: dict[str, Any],
    manager: type,
    write_html: Callable[[Path], None],
    journal: Path,
) -> str:
    """Run one notebook, which keeps its `journal`, and write its HTML copy. Returns what it said if it ended early."""
    # In hexadecimal, since Jupyter takes braces in a kernel's arguments for fields.
    keep_journal = f"keep_for_runner(bytes.fromhex('{bytes(journal).hex()}'))"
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
            extra_arguments=[
                "--log-level=CRITICAL",
                f"--IPKernelApp.exec_lines=__import__('mapreason._core.journal')._core.journal.{keep_journal}",
            ],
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
        _finish_notebook(executed)
        write_html(executed)
        raise NotebookError("\n  ".join([*lines, f"Finished work is kept. The whole traceback: {page}"])) from None
    except DeadKernelError:
        raise NotebookError(
            f"{notebook.name}: the kernel died, perhaps out of memory. Finished work is kept."
        ) from None
    ending = _finish_notebook(executed)
    write_html(executed)
    # Papermill answers Ctrl-C by returning as if all were well.
    if ending is None:
        raise KeyboardInterrupt
    return ending


def _finish_notebook(path: Path) -> str | None:
    """Clear an executed notebook of progress bars.

    Returns the notebook's reason if it ended early by choice, "" if it ran through, and None if it was cut short.
    """
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ending = "" if all(cell.metadata.papermill.status == "completed" for cell in code) else None
    for cell in code:
        cell.outputs = [
            each for each in cell.outputs if not (each.get("name") == "stderr" and each.text.startswith("\r"))
        ]
        if cell.outputs and cell.outputs[-1].get("ename") == "SystemExit":
            cell.outputs.pop()
            ending = cell.outputs[-1].get("data", {}).get("text/plain", "") if cell.outputs else ""
            # What follows would describe results that are not there.
            del notebook.cells[notebook.cells.index(cell) + 1 :]
            # Papermill marks the cell as failed, and would have us think so too.
            cell.metadata.papermill.update(status="completed", exception=False)
            notebook.metadata.papermill.exception = None
            break
    notebook.metadata.mapreason = {"ending": ending}
    write_whole(path, nbformat.writes(notebook) + "\n")
    return ending


@contextmanager
def html_copies(run: Run) -> Iterator[Callable[[Path], None]]:
    """A function that writes a notebook's HTML copy while the next one runs. All are written when the block ends."""
    report_pages.exporter()  # Here, since two threads that import at once can meet a half-made module.
    jobs: list[Future[None]] = []

    def write(path: Path) -> None:
        # Asked now, since the next notebook may replace the imagery.
        jobs.append(thread.submit(report_pages.write, path, run, benchmarks.named(run.benchmark).may_share(run.data)))

    with ThreadPoolExecutor(1) as thread:
        yield write
    for job in jobs:
        job.result()
