"""The record of what each notebook was made from."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, file_digest, find, fingerprint, read_text, root, shipped
from .._io.journal import Journal
from .._io.own_code import function_version
from .._io.own_files import CHANGING, SYSTEM_FOLDERS
from ..params import Run
from . import benchmarks

# Digests of a run's files and folders, each version of a file being read once.

ABSENT = ""


class Digests:
    """Extracts, images and weights run to gigabytes, so a digest is kept beside its file's size and times."""

    def __init__(self, run: Run) -> None:
        self._run, self._path = run, run.data / "records" / "digests.json"
        self._known: dict[str, list] = {}
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes()))

    def of(self, path: Path) -> str:
        """The digest of a file, or of all in a folder that is not hidden. ABSENT if there is neither."""
        if not path.is_dir():
            return self._of_file(str(path))
        found, runs = [], (str(self._run.out / "data"), str(self._run.out / "figures"))
        for folder, inner, names in os.walk(path):
            inner[:] = [name for name in inner if _is_content(name) and f"{folder}{os.sep}{name}" not in runs]
            place = folder.removeprefix(str(path))
            found += [(place, name, self._of_file(f"{folder}{os.sep}{name}")) for name in names if _is_content(name)]
        return fingerprint(sorted(found)) if found else ABSENT

    @cached_property
    def package(self) -> str:
        """The digest of mapreason's own code, and of the published tables that come with it."""
        return fingerprint(self.of(Path(__file__).parents[1]), self.of(shipped() / "data" / "published"))

    def name(self, path: Path) -> str:
        """How a record spells `path`: from the run's `out` or the project's root if it can, so that both may move."""
        for mark, base in self._bases.items():
            if path.is_relative_to(base):
                return f"{mark}{path.relative_to(base).as_posix()}"
        return str(path)

    def path(self, name: str) -> Path:
        mark = next((mark for mark in self._bases if name.startswith(mark)), "")
        return self._bases[mark] / name.removeprefix(mark) if mark else Path(name)

    def save(self) -> None:
        atomic_write(self._path, json.dumps(self._known))

    @cached_property
    def _bases(self) -> dict[str, Path]:
        return {"out:": self._run.out, "root:": root()}

    def _of_file(self, name: str) -> str:
        try:
            seen = os.stat(name)  # noqa: PTH116
            version = [seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns]
            if self._known.get(name, [])[:-1] != version:
                self._known[name] = [*version, file_digest(Path(name))]
        except OSError:
            return ABSENT
        return self._known[name][-1]


def _is_content(name: str) -> bool:
    # An installed package holds copies of the notebooks and extracts, which have digests of their own.
    return not name.startswith(".") and name not in ("__pycache__", "_shipped")


# The record of what one notebook was made from: its keys, its input files, its source and the package's.

# These say where a run is kept, and not what it does.
UNRECORDED_KEYS = ("profile", "out", "shard", "benchmark")
# Text under one of these keys may name a folder. Elsewhere it is a folder's name only by accident.
FOLDER_KEYS = ("release", "dataset", "model", "path", "folder", "adapter", "include_path")
LEFT_OUT = "left out"


@dataclass
class Record:
    """Digests of all that went into a notebook, and of all that came out.

    `earlier` has those of other notebooks' results by number, and `files` those of what else it read. `earlier_figures`
    are those of its former runs that it has not replaced. `profile` is the profile's own value of each key.
    """

    keys: dict[str, Any]
    package: str
    code: str
    text: str
    earlier: dict[str, str]
    answers: dict[str, str]
    profile: dict[str, str] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    by_hand: bool = False
    started: float = field(default_factory=time.time)
    files: dict[str, str] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    earlier_figures: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, run: Run, name: str) -> "Record | None":
        """None if there is none, or it is damaged, which only means that the notebook runs again."""
        path = _path(run, name)
        try:
            stored = json.loads(path.read_bytes())
            version = stored["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            return None
        formats.RECORD.check(path, version)
        names = [each.name for each in fields(cls)]
        return cls(**{name: stored[name] for name in names}) if stored.keys() >= set(names) else None

    def write(self, run: Run, name: str) -> None:
        atomic_write(_path(run, name), json.dumps(formats.RECORD.stamp(**asdict(self)), indent=1) + "\n")


def _path(run: Run, name: str) -> Path:
    return run.data / "records" / f"{name}.json"


def source_digests(notebook: Path) -> tuple[str, str]:
    """Of a notebook's code, and of all its cells. Stored outputs have no part in either."""
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(read_text(notebook))["cells"]]
    return fingerprint([text for kind, text in cells if kind == "code" and text.strip()]), fingerprint(cells)


def with_digests(keys: Mapping[str, Any], digests: Digests) -> dict[str, Any]:
    """`keys` as JSON values, in which each name of a file or folder has become that name with its digest."""

    def described(value: Any, key: str, ours: bool) -> Any:
        if ours and key == "function" and ":" in str(name := value.get("name") if isinstance(value, dict) else value):
            with suppress(InputError):
                return {"name": name, "code": function_version(str(name))}
        if _is_file(value):
            # A shipped file is found from any folder, and so from another root than the record's.
            name = value["file"]
            path = find(name.removeprefix("root:")) if name.startswith("root:") else digests.path(name)
            return {"file": name, "digest": digests.of(path)}
        if isinstance(value, dict):
            return {name: described(each, name, ours) for name, each in value.items()}
        if isinstance(value, list):
            return [described(each, key, ours) for each in value]
        with suppress(OSError, ValueError, RuntimeError):  # Most text is no path at all.
            if isinstance(value, str) and value:
                path = find(value)
                if path.is_file() or (ours and key in FOLDER_KEYS and path.is_dir()):
                    return {"file": digests.name(path), "digest": digests.of(path)}
        return value

    plain = json.loads(json.dumps({key: keys[key] for key in keys if key not in UNRECORDED_KEYS}, default=str))
    return {key: described(value, key, key in Run.model_fields) for key, value in plain.items()}


def differences(then: Any, now: Any, new_release: bool, key: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key whose value differs, with the name of the file if only that file's content does.

    A `new_release` may have added settings, so then one that only one side knows is no difference.
    """
    if _is_file(then) and _is_file(now):
        # An extract's name is its place's, and a prompt's is shown, but where either lies does not matter.
        was, name = (Path(each["file"].partition(":")[2] or each["file"]).name for each in (then, now))
        if (was, then["digest"]) != (name, now["digest"]):
            yield key, name if was == name else ""
    elif isinstance(then, dict) and isinstance(now, dict):
        for name in then | now:
            if not new_release or (name in then and name in now):
                yield from differences(then.get(name), now.get(name), new_release, f"{key}.{name}".lstrip("."))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for place, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, new_release, f"{key}.{place}")
    elif then != now:
        yield key, ""


def complete(record: Record, run: Run, name: str, journal: Journal, digests: Digests) -> None:
    """Add to `record` what the `journal` saw, and store it."""
    stages = benchmarks.named(run.benchmark).stages
    own = name not in stages
    read = _users_files(journal.read - journal.written - journal.figures, run, own)
    named = [digests.path(file) for file in _files_in(record.keys)]
    read = [path for path in read if not any(map(path.is_relative_to, named))]
    written = _users_files(journal.written - journal.figures, run, own) if own else []
    record.files = {digests.name(Path(path)): digests.of(Path(path)) for path in sorted(journal.maps)}
    record.files |= {digests.name(path): _as_read(path, record.started, digests) for path in read}
    results = written if own else [run.data / each for each in stages[name].writes]
    record.results = {digests.name(path): digests.of(path) for path in results}
    record.figures = {digests.name(Path(path)): digests.of(Path(path)) for path in sorted(journal.figures)}
    record.undone = sorted(journal.undone)

    if last := Record.read(run, name):
        former = {*last.earlier_figures, *last.figures} - record.figures.keys()
        record.earlier_figures = sorted(figure for figure in former if digests.path(figure).exists())
    record.write(run, name)
    digests.save()


def _files_in(value: Any) -> Iterator[str]:
    if _is_file(value):
        yield value["file"]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files_in(each)


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"file", "digest"}


def _as_read(path: Path, started: float, digests: Digests) -> str:
    """A file that was saved while the notebook ran may have been read as it was before."""
    return CHANGING if started < path.stat().st_mtime <= time.time() else digests.of(path)


def _users_files(opened: set[str], run: Run, runs_too: bool) -> list[Path]:
    """Of the files that a kernel `opened`, those that are neither libraries nor caches, nor the run's own."""
    libraries = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
    runs = [run.data / "records", run.data / "notebooks"] if runs_too else [run.data, run.cache, run.figures]
    others = [*SYSTEM_FOLDERS, *libraries, Path(__file__).parents[1], shipped() / "data" / "published", *runs]
    starts = tuple(f"{folder}{os.sep}" for folder in others)
    paths = (Path(name) for name in opened if not name.startswith(starts) and "site-packages" not in name)
    projects = {*root().parts, *run.out.parts}
    return sorted(
        path
        for path in paths
        if not any(part.startswith(".") or part == "Library" for part in set(path.parts) - projects) and path.is_file()
    )
