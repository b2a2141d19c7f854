"""The rows of a question file, CSV or JSON, under our column names and with every value as it was typed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.errors import InputError
from ..._core.files import read_text
from ..._core.tables import _column_names, read_table

MAX_FILE_BYTES = 200_000_000
# The release's fields, in its order.
RELEASED = {
    "uid": "id",
    "Question": "question",
    "Label": "answer",
    "Question Skill": "skills",
    "Quasi Logical Expression": "expression",
    "Expression Complexity": "complexity",
    "Map URL": "url",
    "Map": "image",
    "Map Category": "category",
    "Map Description": "description",
    "Map Location": "location",
    "Topic": "topic",
    "potential_failure_modes": "failure_modes",
    "multi_map": "multi_map",
    "Multi-Part / Chained": "multi_part",
}
ALIASES = {
    **dict(zip(_column_names(list(RELEASED), {}), RELEASED.values(), strict=True)),
    **dict.fromkeys(("images", "image_path", "image_file", "file_name", "filename", "image_1", "image1"), "image"),
    **dict.fromkeys(("urls", "image_url"), "url"),
    **{"question_id": "id", "questions": "question", "answers": "answer", "skill": "skills", "map_type": "topic"},
}
del ALIASES["map"]  # It names the image only where no other column does.
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*(?:```\w*\s*)*")


def read_rows(path: Path) -> list[tuple[int, dict[str, Any]]]:
    """Each row, with the line on which it starts."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise InputError(f"{path}: save it as CSV (UTF-8) or JSON Lines")
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES // 10**6} MB for a question file")
    text = "" if suffix in (".csv", ".tsv") else read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "[")):
        return [(line, _named(given, f"{path}, line {line}")) for line, given in _objects(text, path) if given]
    table = read_table(path, ("question", "answer"), ALIASES)
    if "image" not in (names := _with_image(list(table))):
        raise InputError(f"{path}: there is no column 'image', only {', '.join(names)}")
    return [(line, dict(zip(names, cells, strict=True))) for line, *cells in table.itertuples(name=None)]


def _with_image(names: list[str]) -> list[str]:
    return names if "image" in names else ["image" if name == "map" else name for name in names]


class _Pairs(list[tuple[str, Any]]):
    """A JSON object that still shows a key given twice."""


def _objects(text: str, path: Path) -> Iterator[tuple[int, _Pairs]]:
    # Numbers stay text, so that 3.50 is not 3.5. NaN is how Python writes a missing value.
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=str, parse_int=str, parse_constant=lambda _: None)
    line, counted, start = 1, 0, _skip(text, 0)
    is_open = text.startswith("[", start)
    start = _skip(text, start + is_open)
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        if is_open and text[start] == "]":
            is_open, start = False, _skip(text, start + 1)
            continue
        try:
            given, end = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply").removesuffix(" at").lower()
            raise InputError(f"{path}, line {line}: not a whole JSON object ({cause})") from None
        if not isinstance(given, _Pairs):
            raise InputError(f"{path}, line {line}: each question must be a JSON object")
        yield line, given
        start = _skip(text, end)
    if is_open:
        raise InputError(f"{path}, line {line}: the list is never closed; was the file cut short?")


def _skip(text: str, start: int) -> int:
    return gap.end() if (gap := _BETWEEN_OBJECTS.match(text, start)) else start


def _named(given: _Pairs, where: str) -> dict[str, Any]:
    names = _with_image(_column_names([key for key, _ in given], ALIASES))
    if len(set(names)) < len(names):
        raise InputError(f"{where}: more than one key means '{max(names, key=names.count)}'")
    return {name: value for name, (_, value) in zip(names, given, strict=True)}
