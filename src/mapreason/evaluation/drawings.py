"""The pictures that solvers make of other pictures."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from .._io.errors import InputError, progress
from .._io.files import atomic_write, file_digest, fingerprint
from .._io.own_code import describe_error, function_name
from .._io.pictures import any_size, jpeg, open_picture

# Raise this whenever one of our own changes would draw another picture.
VERSION = 1
QUALITY = 90


class Drawings:
    """Each is named by all that shapes it. They are made together, so that a large map is decoded once a round.

    What shapes a change that is the user's `own` cannot be known, so it is drawn at once and named by its bytes.
    """

    # Small pictures are made four at a time. A map sheet may fill the memory, and pass Pillow's limit on size.
    are_small = False

    def __init__(self, folder: Path, own: bool, dry_run: bool = False) -> None:
        self._folder, self._own, self._dry_run = folder, own, dry_run
        self._digest, self._open = cache(file_digest), lru_cache(maxsize=1)(open_picture)
        self.wanted: dict[Path, tuple[Path, Callable[..., Image.Image], tuple[Any, ...]]] = {}

    def add(self, change: Callable[..., Image.Image], source: Path, *details: Any) -> Path:
        source = Path(source)
        is_to_come = self._dry_run and not source.exists()
        if self._own and not is_to_come:
            with any_size():
                content = _changed(change, self._open(source).copy(), source, details)
            path = self._folder / f"{hashlib.sha256(content).hexdigest()[:16]}.jpg"
            if not self._dry_run:
                atomic_write(path, content)
            return path
        made_of = source.name if source.parent == self._folder or is_to_come else self._digest(source)
        path = self._folder / f"{fingerprint(VERSION, function_name(change), [], made_of, details)}.jpg"
        if not path.exists():
            self.wanted[path] = source, change, details
        return path

    def make(self) -> None:
        with progress(description="Drawing", total=len(self.wanted), unit="image") as bar:
            pool = ThreadPoolExecutor(4 if self.are_small else 1)
            try:
                while self.wanted:
                    by_source = defaultdict(list)
                    for path, (source, _, _) in self.wanted.items():
                        if source not in self.wanted:
                            by_source[source].append(path)
                    for made in pool.map(self._make, by_source, by_source.values()):
                        bar.update(made)
            finally:
                pool.shutdown(cancel_futures=True)

    def _make(self, source: Path, paths: list[Path]) -> int:
        with nullcontext() if self.are_small else any_size():
            image = open_picture(source)
            for path in paths:
                _, change, details = self.wanted.pop(path)
                atomic_write(path, _changed(change, image, source, details))
        return len(paths)


def _changed(change: Callable[..., Image.Image], image: Image.Image, source: Path, details: tuple[Any, ...]) -> bytes:
    try:
        return jpeg(change(image, *details).convert("RGB"), QUALITY)
    except Exception as error:
        raise InputError(f"{function_name(change)} failed on {source}: {describe_error(error)}") from None
