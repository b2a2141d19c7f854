"""Naming an item's image files by what shaped them, and making those that are missing, on several cores."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

from PIL import Image

from .._errors import InputError
from .._files import fingerprint, write_whole
from .._http import UnavailableError
from .._progress import progress
from ._arrows import ARROWS_VERSION, add_arrows
from ._imagery import ORIGINAL_JPEG, Imagery, Item

# Starting a worker and loading its scene costs about as much as making this many images.
_IMAGES_PER_WORKER = 24
_USUAL_MOST_WORKERS = 8
_worker_imagery: list[Imagery] = []


class Job(NamedTuple):
    """One file to make. A map with arrows is drawn over the stored `base`, so it needs no imagery."""

    column: str
    path: Path
    item: Item
    base: Path


def image_names(item: Item, imagery: Imagery) -> dict[str, str]:
    """The file name for each image column. No name tells the answer."""
    quality = imagery.settings.jpeg_quality
    base = fingerprint(imagery.fingerprint(item, "overhead"), quality)
    arrows = fingerprint(base, ARROWS_VERSION, item["azimuths"], item["labels"])
    street = fingerprint(imagery.fingerprint(item, "street"), quality)
    return {"image_base": f"base-{base}.jpg", "image_map": f"map-{arrows}.jpg", "image_sv": f"street-{street}.jpg"}


def _stored_base(path: Path) -> Image.Image:
    try:
        with Image.open(path) as base:
            base.load()
    except OSError:
        raise InputError(f"{path}: not a readable image; delete it, and run notebook 02 to make it again") from None
    return base if base.mode == "RGB" else base.convert("RGB")


def _save(image: Image.Image, path: Path, quality: int) -> None:
    # Full-resolution colour keeps thin arrows and window frames crisp.
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality, subsampling=0, comment=b"")
    write_whole(path, encoded.getvalue())


def _make(imagery: Imagery, jobs: list[Job]) -> dict[Path, str]:
    """Make the files in order, and return the reason for each that cannot be."""
    failed: dict[Path, str] = {}
    for job in jobs:
        if job.column == "image_map":
            if job.base in failed:
                failed[job.path] = failed[job.base]
                continue
            image = _stored_base(job.base)
            add_arrows(image, job.item["azimuths"], job.item["labels"])
        else:
            try:
                image = imagery.overhead(job.item) if job.column == "image_base" else imagery.street_view(job.item)
            except UnavailableError as error:
                failed[job.path] = str(error)
                continue
            if original := image.info.get(ORIGINAL_JPEG):
                write_whole(job.path, original)
                continue
        _save(image if image.mode == "RGB" else image.convert("RGB"), job.path, imagery.settings.jpeg_quality)
    return failed


def _make_in_worker(jobs: list[Job]) -> dict[Path, str]:
    return _make(_worker_imagery[0], jobs)


def _start_worker(pickled: bytes) -> None:
    """Take the imagery once, and not with each batch: it may list thousands of panoramas."""
    _follow_parent()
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
    """Processes for about this many `images`. They start with the first batch, which any thread may submit."""

    def __init__(self, imagery: Imagery, images: int) -> None:
        self._imagery, self.count = imagery, _worker_count(imagery, images)
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()
        self._running: list[tuple[Future[dict[Path, str]], int]] = []
        self.submitted: set[Path] = set()

    def submit(self, batch: list[Job]) -> None:
        """Have the files made that no earlier batch had."""
        with self._lock, _main_hidden(), _interrupts_held():
            if jobs := [job for job in batch if job.path not in self.submitted]:
                # Spawned, because forking a Jupyter kernel, with its threads and sockets, can hang.
                self._pool = self._pool or ProcessPoolExecutor(
                    self.count, multiprocessing.get_context("spawn"), _start_worker, (pickle.dumps(self._imagery),)
                )
                self.submitted.update(job.path for job in jobs)
                self._running.append((self._pool.submit(_make_in_worker, jobs), len(jobs)))

    def failures(self) -> dict[Path, str]:
        """Wait for every batch, and return the reason for each file that could not be made."""
        failed: dict[Path, str] = {}
        with progress(description="Drawing", total=len(self.submitted), unit="image") as bar:
            for future, images in self._running:
                failed |= future.result()
                bar.update(images)
        return failed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def make_images(imagery: Imagery, batches: list[list[Job]]) -> dict[Path, str]:
    """Make every file, and return the reason for each that cannot be. One worker does a batch, in order."""
    total = sum(map(len, batches))
    with Workers(imagery, total) as pool:
        if pool.count > 1:
            for batch in batches:
                pool.submit(batch)
            return pool.failures()
    failed: dict[Path, str] = {}
    with progress(description="Drawing", total=total, unit="image") as bar:
        for batch in batches:
            failed |= _make(imagery, batch)
            bar.update(len(batch))
    return failed
