"""A run's append-only log of replies, and the manifest beside it."""

import json
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, get_args

from .. import _migrations
from .._io import formats
from .._io.files import atomic_write, fingerprint
from .request import NO_TOOLS, SELDOM_SET, BilledReply, Reply, Request, Status

LOG, MANIFEST, ANSWERS = "predictions.jsonl", "manifest.json", "answers.jsonl"
LIBRARIES = ("mapreason", "openai", "torch", "transformers", "peft", "bitsandbytes", "pillow")
RESERVED_BYTES_PER_REPLY = 96_000
_STATUSES = get_args(Status)
_BLANK = {name: value for name, value in asdict(Reply()).items() if name not in SELDOM_SET}

Row = dict[str, Any]


def write_manifest(folder: Path, about: dict[str, Any]) -> None:
    """Describe the run in `folder`. The first description stays, since it goes with the first replies."""
    if not read_manifest(folder):
        manifest = formats.PREDICTIONS.stamp() | {**about, "libraries": {name: version(name) for name in LIBRARIES}}
        atomic_write(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if it is lost or damaged, which costs no reply: each is known by its own `key`."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) and "format_version" in manifest else {}


def logged(reply: Reply, seconds: float | None) -> Row:
    """What a log keeps of a reply that has just come."""
    row = {name: value for name, value in vars(reply).items() if value is not None or name not in SELDOM_SET}
    row |= {"seconds": seconds and round(seconds, 3), "date": datetime.now(UTC).isoformat(timespec="milliseconds")}
    return row | {"billed": True} if isinstance(reply, BilledReply) else row


def asked(key: str, request: Request) -> Row:
    """What a log keeps of the request."""
    row: Row = {"id": request.id, "key": key, "text_key": text_key(request), "options": request.options}
    if request.sample:
        row["sample"] = request.sample
    return row


def text_key(request: Request) -> str:
    """A fingerprint of a request without its images, by which a change in them alone is noticed."""
    turns = [(turn.text, len(turn.images)) for turn in request.turns]
    return fingerprint(request.id, request.system, turns, request.sample)


def is_billed(row: Row) -> bool:
    """Whether a provider would charge for it. A function's rows have no mark, and show it by what they hold."""
    if row.get("billed") is False:  # A copy of a reply that is counted in another log.
        return False
    return bool(row.get("billed") or row["status"] in ("complete", "truncated") or row["raw"] or row["input_tokens"])


def workaround(row: Row) -> str | None:
    """What the server could not do for this request, and what was done in its place."""
    if row["error"].startswith(NO_TOOLS):
        return "tools were called in text, as the server refused them"
    return row.get("note")


def without_body(row: Row) -> Row:
    """Bodies would more than double the memory that a run takes. Only a `message` with more than text is kept."""
    if "body" not in row:
        return row
    kept = {name: value for name, value in row.items() if name != "body"}
    with suppress(LookupError, TypeError, AttributeError):
        message = row["body"]["choices"][0]["message"]
        if any(value and value != row["raw"] for name, value in message.items() if name != "role"):
            kept["message"] = message
    return kept


def read_log(path: Path) -> Iterator[Row]:
    """The rows of a log, oldest first. A line that is torn or is no row is passed over, so its item is asked again."""
    formats.PREDICTIONS.check(path, read_manifest(path.parent).get("format_version", 0))
    with path.open("rb") as lines:
        for line in lines:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if _is_row(row):
                # The columns keep their order, and all rows share one copy of each name.
                yield _migrations.reply_row({"id": "", "key": "", "options": (), **_BLANK, "seconds": None} | row)


def _is_row(value: object) -> bool:
    return (
        isinstance(value, dict)
        and value.get("status") in _STATUSES
        and all(isinstance(value.get(name), str) for name in ("id", "key", "raw"))
    )


def standing_rows(rows: Iterable[Row], by: str) -> dict[str, Row]:
    """The row that stands for each value of `by`: the first answer, or else the latest error."""
    settled: dict[str, Row] = {}
    for row in map(_migrations.reply_row, rows):
        if row[by] not in settled or settled[row[by]]["status"] == "error":
            settled[row[by]] = without_body(row)
    return settled


class LogWriter:
    """Appends rows from any thread. A row is with the operating system before `append` returns.

    If the disk fills, `append` raises, and the reserve is given up so that the replies in flight still fit.
    What does not fit even then is tried again with each later row, and on closing.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._reserve: IO[bytes] | None = None
        with path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            self._unwritten = bytearray(b"" if file.read(1) in (b"", b"\n") else b"\n")

    def reserve(self, replies: int) -> None:
        """Set room aside for this many, in a file with no name, which even a killed run does not leave behind."""
        if self._reserve or not hasattr(os, "posix_fallocate"):
            return
        try:
            self._reserve = tempfile.TemporaryFile(dir=self._path.parent)  # noqa: SIM115
            os.posix_fallocate(self._reserve.fileno(), 0, max(1, replies) * RESERVED_BYTES_PER_REPLY)
        except OSError as error:
            raise self._failure(error) from None

    def append(self, rows: Iterable[Row]) -> None:
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        with self._lock:
            self._unwritten += lines
            try:
                self._write()
            except OSError as error:
                self._release()
                with suppress(OSError):
                    self._write()
                raise self._failure(error) from None

    def close(self) -> None:
        with self._lock:
            self._release()
            try:
                self._write(sync=True)
            except OSError as error:
                raise self._failure(error, lost=self._unwritten.count(b"}\n")) from None

    def _write(self, sync: bool = False) -> None:
        # Opened each time, so that a reply which outlives an interrupted call is still kept.
        with self._path.open("ab", buffering=0) as file:
            while self._unwritten:
                del self._unwritten[: file.write(self._unwritten)]
            if sync:
                os.fsync(file.fileno())

    def _release(self) -> None:
        if self._reserve:
            with suppress(OSError):
                self._reserve.close()

    def _failure(self, error: OSError, lost: int = 0) -> OSError:
        kept = f"All but the last {lost:,} of its replies are" if lost else "Its replies so far are"
        advice = f"The run has stopped. {kept} kept: make room and run again"
        return OSError(error.errno, f"{error.strerror}. {advice}", str(self._path))
