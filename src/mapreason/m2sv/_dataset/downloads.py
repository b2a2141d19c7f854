"""Before any photograph is cut: finding each item's panorama, stating the cost, and filling the download cache."""

import shutil
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from ..._core.errors import InputError
from ..._core.http import MissingError, UnavailableError, concurrently
from ..._core.journal import leave_undone
from ..._core.service import Service
from .._imagery.photographs import Photographs
from .._imagery.protocol import Item, View
from .._imagery.source import Source
from .images import image_names
from .stored import StoredImages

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
                gone += [name] * (isinstance(failures[url], MissingError) and url in self._wanted["street"])
        return gone

    def _leave_out(self, name: str, error: Exception | None) -> None:
        self.left_out[name] = str(error)
        if not isinstance(error, MissingError):
            leave_undone("some images could not be downloaded")
