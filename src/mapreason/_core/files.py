"""Writing files whole, reading text, locking their folders, and fingerprinting what shaped them."""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .errors import InputError

# .xlsx, .ods and .numbers files are zip archives, and .xls is a compound document.
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def write_whole(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step, so that no reader or crash sees half of it. An unchanged file is left alone."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # A full disk names no file, and other faults name the partial one.
        raise
    finally:
        partial.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """The text of a user's UTF-8 file, or an error that names it."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        if error.object.startswith(WORKBOOK_STARTS):
            raise InputError(f"{path}: this is a workbook, not text; save its sheet as CSV UTF-8") from None
        raise InputError(f"{path}: not UTF-8 text; save it again as UTF-8 (in Excel, as CSV UTF-8)") from None


def refuse_larger(path: Path, megabytes: int, kind: str) -> None:
    """Refuse, unread, a file of over `megabytes`. `kind` says what it is, as in "a blueprint"."""
    if path.is_file() and (size := path.stat().st_size) > megabytes * 1_000_000:
        raise InputError(f"{path}: {kind} may be {megabytes:,} MB at most, and this is {size / 1e6:,.0f} MB")


def locked(
    path: Path, wait_s: float = -1, on_locked: Callable[[int], None] | None = None, refusal: str = ""
) -> AbstractContextManager[Any]:
    """Keep the lock file `path` to this process until the `with` block ends or the process does.

    If another has it, wait `wait_s`, by default for ever, and then raise the `refusal`. `on_locked` is given the lock's
    descriptor: a child that inherits it keeps the lock if this process is killed.
    """
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(path, timeout=wait_s, on_acquired=on_locked).acquire()
    except filelock.Timeout:
        raise InputError(refusal or f"{path.parent} is being written by another process; wait for it to end") from None


def lock_folder(folder: Path, on_locked: Callable[[int], None] | None = None) -> AbstractContextManager[Any]:
    """Make `folder`, and keep it to this process. Refused if it is taken."""
    return locked(folder / ".lock", 0, on_locked)


def fingerprint(*parts: object) -> str:
    """A short, stable digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A short digest of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
