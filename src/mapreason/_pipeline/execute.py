"""Executing one notebook through papermill, in a new kernel."""

import json
import logging
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

from .._io.errors import NotebookError
from .._io.files import atomic_write, root
from ..params import Run
from .pages import exporter, write_page

# A new kernel of this very interpreter for each notebook, whatever kernels the user has registered.

# Windows cannot fork, and on macOS the system's libraries do not survive it.
FORKS = sys.platform == "linux"
# As long as a request may take by default. A reasoning model needs minutes, and is paid for either way.
IN_FLIGHT_WAIT_S = 600
# Not torch or the hub's libraries: they read settings on import, which a notebook may wish to choose first.
COMMON_MODULES = (
    *("mapreason.params", "mapreason.plots", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"),
    *("fontTools.subset", "pyarrow.dataset", "pyarrow.parquet", "scipy.ndimage", "statsmodels.api", "geopandas"),
    *("osmium", "filelock", "httpx2", "requests", "tenacity", "ipykernel.debugger"),
)


class _OwnKernel(AsyncKernelManager):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        if isinstance(sys.exception(), KeyboardInterrupt):
            print("Keeping any replies in flight. Press Ctrl-C again to give them up.", file=sys.stderr, flush=True)
            self.shutdown_wait_time = 2 * IN_FLIGHT_WAIT_S  # Jupyter ends a kernel after half of this.
        await super().shutdown_kernel(now, restart)


class _Forked(psutil.Process):
    """As much of `subprocess.Popen` as Jupyter asks of a kernel, for one that is another process's child."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        try:
            return None if self.is_running() and self.status() != psutil.STATUS_ZOMBIE else 0
        except psutil.NoSuchProcess:
            return 0

    def wait(self, timeout: float | None = None) -> int | None:
        return self.poll()


@contextmanager
def kernels(folder: Path, import_ahead: bool) -> Iterator[type[AsyncKernelManager]]:
    """A kernel manager for notebooks that run in `folder`. No kernel of it outlives the block, or this process.

    With `import_ahead` the libraries that notebooks share are imported once for them all, starting now.
    """
    if not FORKS:
        yield _OwnKernel
        return
    ours, theirs = socket.socketpair()
    script = Path(__file__).with_name("kernel_parent.py")
    with theirs:
        parent = subprocess.Popen(
            [sys.executable, script, str(theirs.fileno()), *COMMON_MODULES * import_ahead],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the runner, which passes it on.
        )
    ready = False

    class Provisioner(LocalProvisioner):
        async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
            ours.sendall(json.dumps(cmd[cmd.index("-f") :]).encode() + b"\n")
            self.pid = self.pgid = int(answers.readline())
            self.process = _Forked(self.pid)
            return self.connection_info

    class Manager(_OwnKernel):
        def __init__(self, **options: Any) -> None:
            nonlocal ready
            super().__init__(**options)
            ready = ready or bool(answers.readline())
            if ready and parent.poll() is None:  # Should it have been killed, a kernel starts in the usual way.
                self.provisioner = Provisioner(kernel_spec=self.kernel_spec, parent=self)

    try:
        with ours, ours.makefile() as answers:
            yield Manager
    finally:
        if not ready:
            parent.kill()
        parent.wait()


# Running a notebook. papermill takes seconds to import, which a current run is spared.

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
    from nbclient.exceptions import CellExecutionError, DeadKernelError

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
    import papermill
    from nbclient.exceptions import DeadKernelError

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
                f"--IPKernelApp.exec_lines=__import__('mapreason._io.journal')._io.journal.{keep_journal}",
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
    import nbformat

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
    atomic_write(path, nbformat.writes(notebook) + "\n")
    return ending


@contextmanager
def html_copies(run: Run) -> Iterator[Callable[[Path], None]]:
    """A function that writes a notebook's HTML copy while the next one runs. All are written when the block ends."""
    exporter()  # Here, since two threads that import at once can meet a half-made module.
    jobs: list[Future[None]] = []

    def write(path: Path) -> None:
        # Asked now, since the next notebook may replace the imagery.
        jobs.append(thread.submit(write_page, path, run))

    with ThreadPoolExecutor(1) as thread:
        yield write
    for job in jobs:
        job.result()
