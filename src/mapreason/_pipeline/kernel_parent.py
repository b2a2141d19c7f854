"""A script that imports the slow libraries once, and then forks a new kernel for each notebook of a run.

It runs no notebook's code, so every kernel starts from the same state. When the runner ends, however it does, so does
the kernel with all that it started.

Its arguments are the descriptor of a socket to the runner, and the modules to import. It answers with an empty line
when it is ready, and with a process id for each line that gives a kernel's arguments as JSON.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import warnings
from contextlib import suppress


def _prepare(modules: list[str]) -> None:
    # A kernel sets the first before matplotlib reads it, and ends when the second does.
    os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or "module://matplotlib_inline.backend_inline"
    os.environ["JPY_PARENT_PID"] = str(os.getpid())
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")  # Or the debugger, which no run uses, gives advice.
    for name in ["ipykernel.kernelapp", *modules]:
        with suppress(Exception):  # The notebook that needs it will fail with the cause.
            importlib.import_module(name)
    if pandas := sys.modules.get("pandas"):
        pandas.set_option("display.max_columns", 20)  # Its default, had it been imported in a kernel.
    gc.freeze()  # Or each kernel would search all this for garbage, and copy the memory in doing so.


def _serve(descriptor: int) -> list[str] | None:
    """Returns a kernel's arguments in each child, and None in the parent when the runner has gone."""
    kernel = 0
    with suppress(ConnectionError), socket.socket(fileno=descriptor) as runner, runner.makefile() as requests:
        runner.sendall(b"\n")
        for request in requests:
            # The idle threads of numpy and pyarrow are made to survive a fork.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                kernel = os.fork()
            if not kernel:
                os.setpgid(0, 0)
                return json.loads(request)
            os.setpgid(kernel, kernel)
            runner.sendall(b"%d\n" % kernel)
    # No kernel is ever waited for, so that its id cannot have passed to another process.
    if kernel:
        os.killpg(kernel, signal.SIGTERM)
        os.kill(kernel, signal.SIGKILL)
    return None


def main() -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # This script's folder, whose modules would pass for top-level ones.
    descriptor, *modules = sys.argv[1:]
    _prepare(modules)
    if (arguments := _serve(int(descriptor))) is None:
        os._exit(0)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Unlike Python's own generator, it would repeat itself in every kernel.
    sys.argv[1:] = arguments
    sys.modules["ipykernel.kernelapp"].launch_new_instance()


if __name__ == "__main__":
    main()
