"""Digests of a run's files and folders, each version of a file being read once."""

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from .._core.files import file_digest, fingerprint, write_whole
from .._core.paths import root, shipped
from ..params import Run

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
        write_whole(self._path, json.dumps(self._known))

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
