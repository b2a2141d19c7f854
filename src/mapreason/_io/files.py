"""Files: where they are, keeping that private, and writing, locking and fingerprinting them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .errors import InputError

# What may stand before a path: not a word, an address's host, an HTML tag or a picture in base64. A colour code may.
_START = r"""(?:(?<![^\s'"`(\[{=:;,>])(?<!base64,)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=;\d\d\dm))"""
_WORD = r"""[^\s/'"`<>\x1b]+"""
_PATH = re.compile(rf"{_START}(?:~|/[\w.][^\s/<>]*)/(?:{_WORD}(?: {_WORD}){{0,5}}/)*(?:{_WORD})?")
# A quick look, which spares most replies the rest.
_ABSOLUTE = re.compile(r"/(?<![^\W\dm]/)(?<!</)[\w.]")
# .xlsx, .ods and .numbers files are zip archives, and .xls is a compound document.
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def root() -> Path:
    """The folder that relative paths start from: the working directory, or its parent inside `notebooks/`."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def shipped() -> Path:
    """The folder with our own `notebooks/`, `params/` and `data/`: inside an installed wheel, or else the checkout."""
    package = Path(__file__).parents[1]
    return package / "_shipped" if (package / "_shipped").is_dir() else package.parents[1]


def find(path: str | Path) -> Path:
    """Resolve an input: the user's own file, from the root or else from beside the notebooks, or else a shipped one."""
    places = [base / Path(path).expanduser() for base in (root(), root() / "notebooks", shipped())]
    return next((place for place in places if place.exists()), places[0])


def notebook_files() -> list[Path]:
    """The project's numbered notebooks in order, or ours if it has none."""
    own, ours = (sorted(base.glob("notebooks/[0-9][0-9]_*.ipynb")) for base in (root(), shipped()))
    return own or ours


def without_paths(value: Any) -> Any:
    """A text, or JSON values, with nothing that tells where things lie on this machine.

    A path inside the project becomes relative to it. Of any other only the end stays, as in "…/weights.txt".
    """
    if isinstance(value, dict):
        # A notebook's pictures are in base64, which has slashes too.
        return {key: each if str(key).startswith("image/") else without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if isinstance(value, Path):
        return without_paths(str(value))
    if not isinstance(value, str) or not _ABSOLUTE.search(value):
        return value
    text = value.replace("file:///", "/")
    for folder, short in ((root(), "."), (Path.home(), "~")):
        if folder.name:
            text = re.sub(rf"{_START}{re.escape(str(folder))}(?![\w-]|\.\w)", short, text)
    return _PATH.sub(_end_of, text)


def _end_of(found: re.Match[str]) -> str:
    words = found[0].split(" ")
    # A space is inside the path if quotes or the disk say so. Otherwise the sentence goes on there.
    is_quoted = found.string.endswith(("'", '"'), 0, found.start())
    inside = 1
    for number, word in enumerate(words):
        folder = " ".join([*words[:number], word.partition("/")[0]])
        if "/" in word and (is_quoted or os.path.isdir(os.path.expanduser(folder))):  # noqa: PTH111, PTH112
            inside = number + 1
    path = " ".join(words[:inside])
    end = path.rpartition("site-packages/")[2] if "site-packages/" in path else Path(path).name
    return f"…/{end}{without_paths(found[0].removeprefix(path))}"


def atomic_write(path: Path, content: bytes | str) -> None:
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
