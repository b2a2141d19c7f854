"""A new kernel of this very interpreter for each notebook, whatever kernels the user has registered."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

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
