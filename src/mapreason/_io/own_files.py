"""Which of the user's files a function of theirs depends on, and whether they are still as a log of replies saw them.

A file counts if the function opens it, imports it or names it, unless the function also writes to it.
"""

import json
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from . import journal
from .files import file_digest, fingerprint, root

FILES = "files.jsonl"
# These stand in place of a digest.
ABSENT, WRITTEN, CHANGING = "", "written", "changed meanwhile"
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/usr/local/lib", "/var/cache", "/System")
_INSTALLED = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
] + [Path(__file__).resolve().parents[1]]
_active: list["Watch"] = []
_in_hook = threading.local()


def is_installed(place: Path | str) -> bool:
    resolved = Path(place).resolve()
    return any(resolved.is_relative_to(folder) for folder in _INSTALLED)


def digest_of(path: Path) -> str:
    """Of a file, or of all in a folder that is not hidden. Each version of a file is read once."""
    try:
        if path.is_dir():
            shown = sorted(each for each in path.iterdir() if _is_shown(each.name))
            return fingerprint([(each.name, digest_of(each)) for each in shown])
        seen = path.stat()
        return _digest(path, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns) if path.is_file() else ABSENT
    except OSError:
        return ABSENT


@cache
def _digest(path: Path, *version: int) -> str:
    return file_digest(path)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in ("__pycache__", "Library")


def _absolute(path: Path | str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  A link is kept, as it may later lead to other weights.


class Watch:
    """What one function has opened in this process. It may keep what it read, so the watch outlives a run.

    `home` is the folder of the function's file. `texts` are the strings in its code, any of which may name a file.
    """

    def __init__(self, home: Path, texts: Iterable[str], sources: Iterable[Path] = ()) -> None:
        self.home, self.texts, self._lock = home, set(texts), threading.RLock()
        self.digests: dict[Path, str] = {}
        # Its own code is in its version, and a request's images are in that request's key.
        self._skipped = set(map(_absolute, sources))
        self._relative: set[Path] = set()
        self._writable: set[Path] = set()
        self._read_in_run: set[Path] = set()
        self.log: Path | None = None

    @contextmanager
    def watching(self, images: Iterable[Path] = ()) -> Iterator[None]:
        """Note what any thread opens within the block."""
        _start_listening()
        self._skipped.update(map(_absolute, images))
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            with self._lock, _unheard():
                for path in self._writable:
                    if self._differs(path):
                        self._note(path, WRITTEN)

    def changed(self) -> set[Path]:
        return set(filter(self._differs, list(self.digests)))

    def _differs(self, path: Path) -> bool:
        return self.digests[path] != WRITTEN and self.digests[path] != digest_of(path)

    def known(self, settings: Any = None, log: Path | None = None) -> dict[str, str]:
        """The digest of each file that it has opened or names, and of each folder that its `settings` name."""
        with self._lock, _unheard():
            files = {_absolute(self.home / text) for text in self.texts if os.path.isfile(self.home / text)}  # noqa: PTH113
            named = [text for text in self.texts if os.path.isfile(root() / text)]  # noqa: PTH113
            named += [text for text in _texts_in(settings) if os.path.exists(root() / text)]  # noqa: PTH110
            for text in named:
                files.add(_absolute(root() / text))
            self._relative |= {_absolute(root() / text) for text in named if not Path(text).is_absolute()}
            # A folder that holds the log itself would never be the same twice.
            files = {path for path in files if self._counts(path) and not (log and log.is_relative_to(path))}
            digests = {path: digest_of(path) for path in files - self.digests.keys()} | self.digests
            return {self._name(path): digest for path, digest in digests.items()}

    def note_in(self, log: Path, settings: Any) -> None:
        """From now on keep the list in the folder `log` up to date, so that it is never behind the replies there."""
        with self._lock:
            self.log = _absolute(log)
            add_to_list(log, self.known(settings, self.log))
            self._read_in_run.clear()

    def opened(self, given: str, reads: bool, writes: bool) -> None:
        path = _absolute(given)
        with self._lock:
            if self.digests.get(path) == WRITTEN or not self._counts(path) or path.is_dir():
                return
            if not Path(given).is_absolute():
                self._relative.add(path)
            if not reads:
                self._note(path, WRITTEN)
                return
            digest = digest_of(path)
            if self.log and path in self._read_in_run and digest != self.digests[path]:
                digest = WRITTEN if path in self._writable else CHANGING
            if writes:
                self._writable.add(path)
            self._read_in_run.add(path)
            self._note(path, digest)
        if path.name.endswith("config.json"):  # `from_pretrained` reads the weights beside it through a C library.
            for weights in Path(given).parent.glob("*.safetensors"):
                self.opened(str(weights), reads=True, writes=False)

    def _note(self, path: Path, digest: str) -> None:
        if self.digests.get(path) != digest:
            self.digests[path] = digest
            if self.log:
                add_to_list(self.log, {self._name(path): digest})

    def _counts(self, path: Path) -> bool:
        is_hidden = not all(map(_is_shown, set(path.parts) - {*root().parts, *self.home.parts}))
        is_system = str(path).startswith(tuple(f"{folder}/" for folder in SYSTEM_FOLDERS))
        is_ours = self.log and path.is_relative_to(self.log)
        is_skipped = path in self._skipped or path.suffix == ".log"
        return not (is_skipped or is_hidden or is_system or is_ours or is_installed(path))

    def _name(self, path: Path) -> str:
        """From the root or from the function's folder, so that a project may move and a model's folder be copied."""
        if path in self._relative:
            return f"root:{os.path.relpath(path, root())}"
        if path.is_relative_to(root()) or path.is_relative_to(self.home):
            return f"home:{os.path.relpath(path, self.home)}"
        return f"root:{path}"


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path) and str(value):
        yield os.path.expanduser(value)  # noqa: PTH111
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def add_to_list(log: Path, digests: Mapping[str, str]) -> None:
    with (log / FILES).open("a", encoding="utf-8") as file:
        if digests:
            file.write(f"\n{json.dumps(digests)}")  # The break comes first, in case the last line was torn.


def read_list(log: Path) -> dict[str, str]:
    """The files behind the replies in the folder `log`. A later digest replaces an earlier, but not a mark."""
    digests: dict[str, str] = {}
    with suppress(FileNotFoundError):
        for line in (log / FILES).read_bytes().splitlines():
            with suppress(ValueError):
                noted = json.loads(line)
                digests |= {name: x for name, x in noted.items() if digests.get(name) not in (WRITTEN, CHANGING)}
    return digests


def inputs(digests: Mapping[str, str], home: Path) -> list[tuple[Path, str]]:
    """Each path of a list with its digest, less the files that the function wrote and the folders that hold those."""
    found = []
    for name, digest in digests.items():
        base, _, rest = name.partition(":")
        found.append((_absolute((home if base == "home" else root()) / rest), digest))
    outputs = {each for path, digest in found if digest == WRITTEN for each in (path, *path.parents)}
    return [(path, digest) for path, digest in found if path not in outputs]


@contextmanager
def _unheard() -> Iterator[None]:
    """Taking a file's digest opens it too."""
    before, _in_hook.is_busy = getattr(_in_hook, "is_busy", False), True
    try:
        yield
    finally:
        _in_hook.is_busy = before


@cache
def _start_listening() -> None:
    sys.addaudithook(_listen)


def _listen(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "sqlite3.connect") or not _active or getattr(_in_hook, "is_busy", False):
        return
    given = arguments[1] if event == "os.rename" else arguments[0]
    if not isinstance(given, str | bytes | os.PathLike):
        return
    path = os.fsdecode(given)
    if event == "open":
        reads, writes = not arguments[2] & (os.O_WRONLY | os.O_CREAT), bool(arguments[2] & os.O_RDWR)
    elif event == "sqlite3.connect":
        path, reads, writes = path.removeprefix("file:").partition("?")[0], True, True
    else:
        reads, writes = False, True
    if not reads and ".pyc" in Path(path).suffixes:
        return
    with _unheard():
        for watch in set(_active):
            watch.opened(journal.source_of(path), reads, writes)
