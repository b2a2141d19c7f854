"""Which of a data set's image files are there and undamaged."""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..._core import formats
from ..._core.files import write_whole

SPLITS = ("train", "validation", "test")
# Not in the manifest, whose bytes tell stored scores and adapters which benchmark they belong to.
_CHECKSUMS = "checksums.json"


def is_whole(path: Path) -> bool:
    """Whether `path` exists, and starts and ends as a JPEG does."""
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(2)
            file.seek(-2, os.SEEK_END)
            return start + file.read() == b"\xff\xd8\xff\xd9"
    except OSError:
        return False


class StoredImages:
    """The images that `folder` holds now. Unless `thorough`, only those changed since the last build are read whole."""

    def __init__(self, folder: Path, thorough: bool) -> None:
        self._folder = folder
        self._listed = {split: {path.name for path in (folder / split).glob("*.jpg")} for split in SPLITS}
        self._sound: dict[tuple[str, str], bool] = {}
        self._checksums: dict[str, tuple[int, int]] = {}
        self._read_from_ns = 0
        # Without this file, as in a build that was killed, an image is judged by its two ends.
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            recorded = json.loads((folder / _CHECKSUMS).read_bytes())
            if recorded["format_version"] == formats.DATASET.version:
                self._checksums = {name: (size, crc) for name, (size, crc) in recorded["size_and_crc32"].items()}
                self._read_from_ns = 0 if thorough else (folder / _CHECKSUMS).stat().st_mtime_ns

    def has(self, split: str, name: str) -> bool:
        if (split, name) not in self._sound:
            self._sound[split, name] = name in self._listed[split] and self._check(self._folder.joinpath(split, name))
        return self._sound[split, name]

    def find(self, name: str, split: str) -> str | None:
        """A split that has the image, and `split` itself if that does."""
        return next((each for each in (split, *SPLITS) if self.has(each, name)), None)

    def record(self, images: Iterable[tuple[str, str]]) -> None:
        """Keep the checksum of each (split, name), now that the missing ones have been made."""
        for split, name in images:
            if name not in self._checksums or not self.has(split, name):
                data = self._folder.joinpath(split, name).read_bytes()
                self._checksums[name] = (len(data), zlib.crc32(data))
        content = formats.DATASET.stamp(size_and_crc32=self._checksums)
        write_whole(self._folder / _CHECKSUMS, json.dumps(content, sort_keys=True) + "\n")

    def _check(self, path: Path) -> bool:
        with suppress(OSError, KeyError):
            (size, crc), now = self._checksums[path.name], path.stat()
            # A whole JPEG of another size was put there on purpose, and is not ours to replace.
            if now.st_size == size and now.st_mtime_ns >= self._read_from_ns:
                return zlib.crc32(path.read_bytes()) == crc
        return is_whole(path)
