"""Making a data set's images on several cores."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Self

from ..._core.progress import progress
from .._imagery.protocol import Imagery
from .images import Job, make_images

# Starting a worker and loading its scene costs about as much as making this many images.
_IMAGES_PER_WORKER = 24
_USUAL_MOST_WORKERS = 8
_worker_imagery: list[Imagery] = []


def _make_in_worker(jobs: list[Job]) -> dict[Path, str]:
    return make_images(_worker_imagery[0], jobs)


def _start_worker(pickled: bytes) -> None:
    """Take the imagery once, and not with each batch: it may list thousands of panoramas."""
    _follow_parent()
    # glibc keeps twice the largest block that it has freed, up to 32 MiB. Otherwise each picture's buffers go back to
    # the system and are faulted in again, which costs more than cutting the picture.
    bytes(30 * 2**20)
    _worker_imagery.append(pickle.loads(pickled))


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep new workers from running the caller's script again, so that it needs no `__main__` guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """New workers inherit this, so Ctrl-C does not make those that are still importing print a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _worker_count(imagery: Imagery, images: int) -> int:
    if type(imagery).__module__ == "__main__":  # No other process could import a class from a notebook.
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(imagery.settings.workers or min(cores, _USUAL_MOST_WORKERS), images // _IMAGES_PER_WORKER)


class Workers:
    """Takes batches of files from any thread. Other processes make them if they repay their start, or else this one."""

    def __init__(self, imagery: Imagery) -> None:
        self._imagery, self._lock = imagery, threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._batches: list[list[Job]] = []
        self._running: list[Future[dict[Path, str]]] = []
        self._taken: set[Path] = set()

    def expect(self, images: int) -> None:
        """Start the processes for about this many images, so that work begins before `finish`."""
        if self._pool or (count := _worker_count(self._imagery, images)) < 2:
            return
        # Spawned, because forking a Jupyter kernel, with its threads and sockets, can hang.
        context, imagery = multiprocessing.get_context("spawn"), pickle.dumps(self._imagery)
        self._pool = ProcessPoolExecutor(count, context, _start_worker, (imagery,))
        with _main_hidden(), _interrupts_held():
            for _ in range(count):  # A pool starts a process for each task that finds none idle.
                self._pool.submit(int)
        self._running = [self._pool.submit(_make_in_worker, batch) for batch in self._batches]

    def submit(self, batch: list[Job]) -> None:
        """Have the files made that no earlier batch had."""
        with self._lock:
            # Another worker may not have finished a base that an earlier batch had, so a new map makes it again.
            bases = {job.base for job in batch if job.column == "image_map" and job.path not in self._taken}
            if jobs := [job for job in batch if job.path not in self._taken or job.path in bases]:
                self._taken.update(job.path for job in jobs)
                self._batches.append(jobs)
                if self._pool:
                    self._running.append(self._pool.submit(_make_in_worker, jobs))

    def finish(self) -> dict[Path, str]:
        """Wait for every batch, and return the reason for each file that could not be made."""
        failed: dict[Path, str] = {}
        total = sum(map(len, self._batches))
        self.expect(total)
        with progress(description="Drawing", total=total, unit="image") as bar:
            for number, batch in enumerate(self._batches):
                failed |= self._running[number].result() if self._pool else make_images(self._imagery, batch)
                bar.update(len(batch))
        return failed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenProcessPool):
            raise BrokenProcessPool(
                "a process that makes images has died, perhaps out of memory; lower rendering.workers and run again"
            ) from error
