"""The record of what each notebook was made from: its settings, and the digests of its inputs and results."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, file_digest, find, fingerprint, read_text, root, shipped
from .._io.own_code import function_version
from ..params import Run
from ..study import read_answers

ABSENT = ""
# These say where a run is kept, and not what it does.
PLACING_KEYS = ("profile", "out", "shard", "benchmark")
# Text under one of these keys may name a folder. Elsewhere it is a folder's name only by accident.
FOLDER_KEYS = ("release", "dataset", "model", "path", "folder", "adapter", "include_path")


@dataclass
class Record:
    """What went into one notebook and what came out. Files are given by their digests."""

    keys: dict[str, Any]  # The checked settings that it reads, with the files that they name.
    package: str
    code: str  # Its code cells.
    text: str  # All of its cells.
    earlier: dict[str, str]  # Other notebooks' results, by number.
    answers: dict[str, str]  # People's.
    changes: list[str] = field(default_factory=list)  # How the run differed from the profile's file, as --set values.
    replaced: dict[str, str] = field(default_factory=dict)  # What that file said of each changed key.
    set_in: dict[str, str] = field(default_factory=dict)  # The notebook in whose cell a key was changed.
    by_hand: bool = False
    started: float = field(default_factory=time.time)
    files: dict[str, str] = field(default_factory=dict)  # The user's files that no setting names.
    results: dict[str, str] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    earlier_figures: list[str] = field(default_factory=list)  # Those that only a former run of it made.
    undone: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, run: Run, name: str) -> "Record | None":
        """None if there is none, or it is damaged, which only means that the notebook runs again."""
        return cls._read(run.data / "records" / f"{name}.json")

    @classmethod
    def latest(cls, folder: Path) -> "Record | None":
        """That of the last notebook to have run in a run's `folder`."""
        records = [record for record in map(cls._read, folder.glob("records/[0-9]*.json")) if record]
        return max(records, key=lambda record: record.started, default=None)

    @classmethod
    def _read(cls, path: Path) -> "Record | None":
        try:
            stored = json.loads(path.read_bytes())
            version = stored[formats.KEY]
            record = cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        except (OSError, ValueError, KeyError, TypeError):
            return None
        formats.RECORD.check(path, version)
        return record

    def write(self, run: Run, name: str) -> None:
        text = json.dumps(formats.RECORD.stamp(**asdict(self)), indent=1)
        atomic_write(run.data / "records" / f"{name}.json", text + "\n")


class Digests:
    """Extracts, images and weights run to gigabytes, so a digest is kept beside its file's size and times."""

    def __init__(self, run: Run) -> None:
        self._run, self._path = run, run.data / "records" / "digests.json"
        self._data = f"{run.data}{os.sep}"
        self._bases = {"out:": run.out, "root:": root()}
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

    def of_matching(self, pattern: str) -> str:
        """The digest of what `pattern` matches in the run's folder, and of any studies begun beside those."""
        patterns = {pattern, pattern.replace(".sqlite", ".study-*.sqlite")}
        paths = sorted({path for each in patterns for path in self._run.data.glob(each)})
        found = [digest for path in paths if (digest := self.of(path))]
        return fingerprint(found) if found else ABSENT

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
        if name.startswith("root:"):  # A shipped file is found from any root.
            return find(name.removeprefix("root:"))
        return self._run.out / name.removeprefix("out:")

    def save(self) -> None:
        atomic_write(self._path, json.dumps(self._known))

    def _of_file(self, name: str) -> str:
        try:
            seen = os.stat(name)  # noqa: PTH116
            version = [seen.st_mtime_ns, seen.st_ctime_ns, seen.st_size]
            if self._known.get(name, [])[:-1] != version:
                digest = _content_digest if name.startswith(self._data) else file_digest
                self._known[name] = [*version, digest(Path(name))]
        except OSError:
            return ABSENT
        return self._known[name][-1]


def _is_content(name: str) -> bool:
    # An installed package holds copies of the notebooks and extracts, which have digests of their own.
    return not name.startswith(".") and name not in ("__pycache__", "_shipped")


def _content_digest(path: Path) -> str:
    """A study counts by its answers alone, and scores are the same whether or not their replies were reused."""
    with suppress(OSError, ValueError, OverflowError):
        if path.suffix == ".sqlite":
            answers = read_answers(path)
            return fingerprint(answers.to_csv()) if len(answers) else ABSENT
        if path.suffix == ".parquet" and "reused" in (table := pd.read_parquet(path)):
            return fingerprint(table.drop(columns="reused").to_json(default_handler=str))
    return file_digest(path)


def source_digests(notebook: Path, with_parameters: bool) -> tuple[str, str]:
    """Of a notebook's code, and of all its cells. Stored outputs have no part in either."""
    cells = [
        (cell["cell_type"], "".join(cell["source"]))
        for cell in json.loads(read_text(notebook))["cells"]
        if with_parameters or "parameters" not in cell["metadata"].get("tags", [])
    ]
    return fingerprint([text for kind, text in cells if kind == "code" and text.strip()]), fingerprint(cells)


def files_named_in(notebook: Path) -> Iterator[Path]:
    """The files that a notebook's code names in quotes, and the user's modules that it imports."""
    cells = json.loads(read_text(notebook))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    modules = re.findall(r"\b(?:import|from) +([\w.]+)", code)
    quoted = [text for _, text in re.findall(r"""(["'])(.*?)\1""", code)]
    for name in [*quoted, *(f"{module.replace('.', '/')}.py" for module in modules)]:
        with suppress(OSError, ValueError, RuntimeError):  # Most text is no path at all.
            if find(name).is_file():
                yield find(name)


def with_digests(keys: Mapping[str, Any], digests: Digests) -> dict[str, Any]:
    """`keys` as JSON values, in which each name of a file, folder or function has become that name with its digest."""

    def described(value: Any, key: str) -> Any:
        if _is_file(value):
            return {"file": value["file"], "digest": digests.of(digests.path(value["file"]))}
        if isinstance(value, dict) and key == "function" and value.keys() == {"name", "code"}:
            return described(value["name"], key)
        if isinstance(value, dict):
            return {name: described(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [described(each, key) for each in value]
        if isinstance(value, str) and value:
            with suppress(InputError, OSError, ValueError, RuntimeError):  # Most text is no path at all.
                if ".py:" in value or (key == "function" and ":" in value):
                    return {"name": value, "code": function_version(value)}
                path = find(value)
                if path.is_file() or (key in FOLDER_KEYS and path.is_dir()):
                    return {"file": digests.name(path), "digest": digests.of(path)}
        return value

    plain = json.loads(json.dumps(dict(keys), default=str))
    return {key: described(value, key) for key, value in plain.items() if key not in PLACING_KEYS}


def differences(then: Any, now: Any, new_release: bool, key: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key whose value differs, with the name of the file if only that file's content does.

    A `new_release` may have added settings, so then one that only one side knows is no difference.
    """
    if _is_file(then) and _is_file(now):
        # An extract's name is its place's, and a prompt's is shown, but where either lies does not matter.
        was, name = (Path(re.sub("^(out|root):", "", each["file"])).name for each in (then, now))
        if (was, then["digest"]) != (name, now["digest"]):
            yield key, name if was == name else ""
    elif isinstance(then, dict) and isinstance(now, dict):
        for name in then | now:
            if not new_release or (name in then and name in now):
                yield from differences(then.get(name), now.get(name), new_release, f"{key}.{name}".lstrip("."))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for place, (old, new) in enumerate(zip(then, now, strict=True)):
            yield from differences(old, new, new_release, f"{key}.{place}")
    elif then != now:
        yield key, ""


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"file", "digest"}
