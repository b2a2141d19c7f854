"""A run's append-only log of replies, and the manifest beside it."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._files import read_text, write_whole

FORMAT_VERSION = 1
LOG, MANIFEST = "predictions.jsonl", "manifest.json"
LIBRARIES = ("mapreason", "openai", "torch", "transformers", "peft", "bitsandbytes", "pillow")

Row = dict[str, Any]


def write_manifest(folder: Path, about: dict[str, Any]) -> None:
    """Describe the run in `folder`. The first description stays, since it goes with the first replies."""
    if not (folder / MANIFEST).exists():
        manifest = {"format_version": FORMAT_VERSION, **about, "libraries": {name: version(name) for name in LIBRARIES}}
        write_whole(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")


def read_log(path: Path) -> Iterator[Row]:
    """The rows of a log, oldest first. A line torn by a crash is passed over, so its item is asked again."""
    manifest = path.with_name(MANIFEST)
    if manifest.exists() and json.loads(read_text(manifest)).get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer mapreason; upgrade to read it")
    with path.open("rb") as lines:
        for line in lines:
            try:
                yield json.loads(line)
            except ValueError:
                continue


def settle(rows: Iterable[Row], by: str) -> dict[str, Row]:
    """The row that stands for each value of `by`: the first answer, or else the latest error."""
    settled: dict[str, Row] = {}
    for row in rows:
        if row[by] not in settled or settled[row[by]]["status"] == "error":
            settled[row[by]] = row
    return settled


class LogWriter:
    """Appends rows from any thread. A row is with the operating system before `append` returns."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b")
        self._lock = threading.Lock()
        if self._file.tell():
            self._file.seek(-1, os.SEEK_END)
            if self._file.read(1) != b"\n":
                self._file.write(b"\n")

    def append(self, rows: Iterable[Row]) -> None:
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        with self._lock:
            self._file.write(lines)
            self._file.flush()

    def close(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()
