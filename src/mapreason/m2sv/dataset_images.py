"""Making a data set's images: naming them, fetching what they need, and drawing them on several cores."""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self, cast

from PIL import Image

from .._io.errors import InputError, progress
from .._io.files import atomic_write, fingerprint
from .._io.http import MissingError, Service, UnavailableError, concurrently
from .._io.journal import mark_incomplete
from .._io.own_code import load_function
from .._io.pictures import jpeg
from .dataset_card import StoredImages
from .imagery.arrows import ARROWS_VERSION, add_arrows
from .imagery.base import ORIGINAL_JPEG, Imagery, Item, Source, SourceSettings, View
from .imagery.photographs import Photographs

# Naming an item's image files by what shaped them, and making them.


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


def _save(image: Image.Image, path: Path, quality: int, halve_colour: bool) -> None:
    atomic_write(path, jpeg(image, quality, comment=b"", subsampling=2 if halve_colour else 0))


def make_images(imagery: Imagery, jobs: list[Job]) -> dict[Path, str]:
    """Make the files in order, and return the reason for each that cannot be.

    Imagery that `draws_both` images gets its arrows on a fresh map, which costs less than reading the stored one. Its
    pictures without arrows have no thin coloured line, so they keep colour at half resolution.
    """
    failed: dict[Path, str] = {}
    fresh: dict[Path, Image.Image | None] = {}
    drawn = getattr(imagery, "draws_both", False)
    for job in jobs:
        if job.column == "image_map":
            if job.base in failed:
                failed[job.path] = failed[job.base]
                continue
            image = (fresh.pop(job.base, None) or imagery.overhead(job.item)) if drawn else _stored_base(job.base)
            add_arrows(image, job.item["azimuths"], job.item["labels"], quickly=drawn)
        else:
            try:
                image = imagery.overhead(job.item) if job.column == "image_base" else imagery.street_view(job.item)
            except UnavailableError as error:
                failed[job.path] = str(error)
                continue
            if original := image.info.get(ORIGINAL_JPEG):
                atomic_write(job.path, original)
                continue
        image = image if image.mode == "RGB" else image.convert("RGB")
        _save(image, job.path, imagery.settings.jpeg_quality, drawn and job.column != "image_map")
        if job.column == "image_base":
            fresh = {job.path: image}
    return failed


# Making a data set's images on several cores.

# Starting a worker and loading its scene costs about as much as making this many images.
_IMAGES_PER_WORKER = 24
_USUAL_MOST_WORKERS = 8
_worker_imagery: list[Imagery] = []


def _make_in_worker(jobs: list[Job]) -> dict[Path, str]:
    return make_images(_worker_imagery[0], jobs)


def _start_worker(own_code: list[str], pickled: bytes) -> None:
    """Take the imagery once, and not with each batch: it may list thousands of panoramas."""
    _follow_parent()
    # glibc keeps twice the largest block that it has freed, up to 32 MiB. Otherwise each picture's buffers go back to
    # the system and are faulted in again, which costs more than cutting the picture.
    bytes(30 * 2**20)
    for name in own_code:  # Its classes can be unpickled only once it is loaded.
        load_function(name)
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


def _sources(imagery: Imagery) -> list[SourceSettings]:
    return imagery.sources.used if isinstance(imagery, Photographs) else []


def _worker_count(imagery: Imagery, images: int) -> int:
    # No other process could import a class from a notebook.
    if any(type(each).__module__ == "__main__" for each in (imagery, *_sources(imagery))):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(imagery.settings.workers or min(cores, _USUAL_MOST_WORKERS), images // _IMAGES_PER_WORKER)


class Workers:
    """Takes batches of files from any thread. Other processes make them if they repay their start, or else this one."""

    def __init__(self, imagery: Imagery) -> None:
        self._imagery, self._lock = imagery, threading.Lock()
        self.title = "Drawing"
        self._pool: ProcessPoolExecutor | None = None
        self._batches: list[list[Job]] = []
        self._running: list[Future[dict[Path, str]]] = []
        self._taken: set[Path] = set()

    def expect(self, images: int) -> None:
        """Start the processes for about this many images, so that work begins before `finish`."""
        count = _worker_count(self._imagery, images)
        if self._pool or count < 2:
            return
        # Spawned, because forking a Jupyter kernel, with its threads and sockets, can hang.
        context, imagery = multiprocessing.get_context("spawn"), pickle.dumps(self._imagery)
        own_code = [each.source for each in _sources(self._imagery) if each.is_from_file]
        self._pool = ProcessPoolExecutor(count, context, _start_worker, (own_code, imagery))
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
        with progress(description=self.title, total=total, unit="image") as bar:
            for number, batch in enumerate(self._batches):
                failed |= self._running[number].result() if self._pool else make_images(self._imagery, batch)
                bar.update(len(batch))
        self._batches, self._running, self._taken = [], [], set()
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


# Before any photograph is cut: finding each item's panorama, stating the cost, and filling the download cache.

BYTES_PER_PIXEL = 0.4
_VIEWS: dict[str, View] = {"image_sv": "street", "image_base": "overhead"}


class Estimate(NamedTuple):
    """What a build has still to fetch. Dollars are at list price, with no free allowance, and the disk is rough."""

    items: int
    requests: int
    dollars: float
    gigabytes: float

    def __str__(self) -> str:
        return (
            f"{self.items:,} items need {self.requests:,} more image requests, "
            f"at most ${self.dollars:,.2f}, and about {max(self.gigabytes, 0.01):,.2f} GB of disk."
        )


class Downloads:
    """The downloads that `items` need for the data set in `folder`. `left_out` gives the reason for each failed id."""

    def __init__(self, items: Sequence[Item], imagery: Photographs, folder: Path, stored: StoredImages) -> None:
        self._imagery, self._folder, self._stored = imagery, folder, stored
        self.left_out: dict[str, str] = {}
        self.items: dict[str, Item] = {}
        self.names: dict[str, dict[str, str]] = {}
        self._wanted: dict[View, dict[str, tuple[Source, list[str]]]] = {}
        self._given = {item["id"]: item for item in items}
        self.missing_files: set[str] = set()
        self._download_bytes = 0

    def look_up(self, ids: Sequence[str] | None = None) -> Estimate:
        """Find the items' cameras, which is free, and list what is neither in the data set nor in the cache."""
        ids = list(self._given) if ids is None else ids
        located = concurrently(self._locate, ids, self._imagery.sources.concurrency, "Finding panoramas", "item")
        self._wanted = {view: {} for view in _VIEWS.values()}
        for name, item in zip(ids, located, strict=True):
            if isinstance(item, UnavailableError):
                self._leave_out(name, item)
                self.items.pop(name, None)
            else:
                self.left_out.pop(name, None)
                self.items[name] = item
                self._want(item)
        sources = [source for wanted in self._wanted.values() for source, _ in wanted.values()]
        self._download_bytes = 1000 * sum(source.kilobytes_each for source in sources)
        disk = len(self.missing_files) * self._imagery.settings.size**2 * BYTES_PER_PIXEL + self._download_bytes
        return Estimate(len(self.items), len(sources), round(sum(each.dollars_each for each in sources), 6), disk / 1e9)

    def _locate(self, name: str) -> Item:
        return self._imagery.locate(self._given[name])

    def _want(self, item: Item) -> None:
        self.names[item["id"]] = image_names(item, self._imagery)
        for column, name in self.names[item["id"]].items():
            if self._stored.find(name, item["split"]):
                continue
            self.missing_files.add(name)
            source = self._imagery.source_of(item, _VIEWS[column]) if column in _VIEWS else None
            for url in source.urls(item) if source else ():
                if source and source.images and not source.images.has(url):
                    self._wanted[_VIEWS[column]].setdefault(url, (source, []))[1].append(item["id"])

    def approve(self, share: float) -> None:
        """State the cost, and refuse one that passes this `share` of a cap."""
        estimate = self.look_up()
        self._check(estimate, share)
        if estimate.requests:
            print(estimate, file=sys.stderr, flush=True)
            self._folder.mkdir(parents=True, exist_ok=True)  # This tells sampling that the blueprint has cost money.

    def fetch(self, then: Callable[[Item], None]) -> None:
        """Download what was approved. `then` is called, in any thread, as each item's downloads end."""
        while gone := self._fetch(then):  # It ends, because an item is given only so many other panoramas.
            self.look_up(gone)

    def _check(self, estimate: Estimate, share: float) -> None:
        sources, part = self._imagery.sources, "" if share == 1 else "this shard's part of "
        if estimate.dollars > sources.max_dollars * share + 1e-6:
            raise InputError(f"{estimate} That is over {part}imagery.max_dollars ({sources.max_dollars:g}).")
        if sources.max_requests and estimate.requests > sources.max_requests * share:
            raise InputError(f"{estimate} That is over {part}imagery.max_requests ({sources.max_requests:,}).")
        for folder, needed in [(self._folder, estimate.gigabytes * 1e9), (self._imagery.cache, self._download_bytes)]:
            free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
            if needed > free:
                raise InputError(f"{estimate} Only {free / 1e9:,.2f} GB is free; make room, or give another --out.")
        for source, requests in Counter(each for view in self._wanted.values() for each, _ in view.values()).items():
            if objection := source.objection(requests / share):
                raise InputError(f"{estimate} {objection}")

    def _fetch(self, then: Callable[[Item], None]) -> list[str]:
        """Returns the items whose street view is gone, for which another panorama may do."""
        needs: dict[str, list[tuple[str, Service]]] = defaultdict(list)
        # The street view goes first, so that no map is paid for whose street view cannot be had.
        for url, (source, ids) in (*self._wanted["street"].items(), *self._wanted["overhead"].items()):
            for name in ids if source.images else ():
                needs[name].append((url, cast(Service, source.images)))
        locks = {url: threading.Lock() for wanted in self._wanted.values() for url in wanted}
        failures: dict[str, UnavailableError | None] = {}

        def fetch(name: str) -> str:
            """The address that failed, if one did. Items share addresses, and each is asked once."""
            for url, service in needs[name]:
                with locks[url]:
                    if url not in failures:
                        try:
                            service.get(url)
                            failures[url] = None
                        except UnavailableError as error:
                            failures[url] = error
                if failures[url]:
                    return url
            then(self.items[name])
            return ""

        names, gone = list(needs), []
        ended = concurrently(fetch, names, self._imagery.sources.concurrency, "Fetching images", "item")
        for name, url in zip(names, map(str, ended), strict=True):
            if url:
                del self.items[name]
                self._leave_out(name, failures[url])
                if isinstance(failures[url], MissingError) and url in self._wanted["street"]:
                    gone.append(name)
        return gone

    def _leave_out(self, name: str, error: Exception | None) -> None:
        self.left_out[name] = str(error)
        if not isinstance(error, MissingError):
            mark_incomplete("some images could not be downloaded")
