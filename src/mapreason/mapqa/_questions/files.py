"""Question files: the release's JSON Lines, and a user's own CSV or JSON. docs/mapqa-questions.md lists the columns."""

import ast
import json
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from .rows import RELEASED, read_rows

TOPICS = ("Aviation", "Natural World", "Urban", "Military")
COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("id", "question", "answer"), str),
    **dict.fromkeys(("images", "urls"), object),
    **dict.fromkeys(("map", "topic", "category", "description", "location", "expression", "origin", "difficulty"), str),
    **dict.fromkeys(("skills", "failure_modes"), object),
    **dict.fromkeys(("multi_map", "multi_part"), bool),
    **dict.fromkeys(("complexity", "seconds"), float),
    "level": str,
}
PROBLEMS_SHOWN = 10
ADDRESS = re.compile(r"(?i)https?://")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".gif", ".bmp", ".jp2")
PAGE = re.compile(r"#page=([1-9][0-9]{0,5})$")
_PICTURE_END = "(?:{}|#page=[0-9]+)".format("|".join(map(re.escape, PICTURE_SUFFIXES)))
_OPTIONS = re.compile(
    r"(?:(?:answer|multiple|mcq?|possible)_?)?(?:choice|option|candidate|alternative|distractor)s?(?:_?(?:[a-z]|\d+|list))?"
    r"|answer_[a-h]|possible_answers"
)
_LEGEND = re.compile("(?i:legends?)(?![a-z])")

# An answer of true is text like any other.
Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, bool) else value)]


def _typed_amount(value: Any) -> Any:
    """12,5 can only be 12.5. 1,250 could be either of two numbers, and is left to be refused."""
    text = str(value).strip()
    return None if text.lower() in ("nan", "na", "n/a") else re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", text)


Amount = Annotated[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None, BeforeValidator(_typed_amount)]


class _Row(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    id: str = ""
    question: str
    answer: Text
    image: str | list[str]
    url: str | list[str] = ""
    cluster: str = ""
    topic: str = ""
    category: str = ""
    description: str = ""
    location: str = ""
    expression: str = ""
    origin: str = ""
    difficulty: str = ""
    level: Annotated[str, BeforeValidator(str)] = ""
    skills: str | list[str] = ""
    failure_modes: str | list[str] = ""
    multi_map: bool | None = None
    multi_part: bool = False
    complexity: Amount = None
    seconds: Amount = None


def read_questions(path: str | Path) -> pd.DataFrame:
    """Load a question file, with the `line` of each row. `images` are as given: relative to the file, and unchecked.

    Answers lose the spaces around them and nothing else. A row with no id gets one from its question and images.
    """
    path = Path(path)
    rows: dict[str, dict[str, Any]] = {}
    problems = []
    for line, given in read_rows(path):
        try:
            row = _question(given, path.parent) | {"line": line}
        except ValueError as error:
            problems.append(f"line {line}: {_explain(error)}")
            continue
        if (first := rows.setdefault(str(row["id"]), row)) is not row:
            same = "question about the same image" if first["question"] == row["question"] else f"id, '{row['id']}',"
            problems.append(f"line {line}: the same {same} as on line {first['line']}")
    if problems:
        raise InputError(f"{path}, {first_few(problems)}")
    if not rows:
        raise InputError(f"{path}: there are no questions in it")
    maps = _map_names(row["images"] for row in rows.values())
    return as_table(
        [row | {"map": row["map"] or name} for row, name in zip(rows.values(), maps, strict=True)], line=int
    )


def write_questions(questions: pd.DataFrame, path: str | Path) -> None:
    """Save questions whole, in the released format, with `origin`, `difficulty`, `seconds` and `level` where known.

    Only `id`, `question`, `answer` and `images` are needed. Absolute images are written relative to the file.
    """
    path = Path(path)
    rows = records(questions)
    images = [[_relative(image, path.parent) for image in row["images"]] for row in rows]
    lines = []
    for row, names, usual_map in zip(rows, images, _map_names(images), strict=True):
        several, urls = len(names) > 1, row["urls"]
        values = row | {
            # Where the release's way of joining would read back as something else, a list is written.
            "image": _joined(names, ", ", _images(", ".join(names), several, path.parent)),
            "url": _joined(urls, ", ", _urls(", ".join(urls).strip(), len(names))),
            **{key: _joined(row[key], "; ", _tags("; ".join(row[key]))) for key in ("skills", "failure_modes")},
            "complexity": "" if row["complexity"] is None else str(row["complexity"]).removesuffix(".0"),
            "multi_map": several,
            "cluster": "" if row["map"] == usual_map else row["map"],
        }
        ours = {key: values[key] for key in ("origin", "difficulty", "seconds", "cluster", "level")}
        known = {key: value for key, value in ours.items() if value not in ("", None)}
        lines.append(json.dumps({field: values[key] for field, key in RELEASED.items()} | known, allow_nan=False))
    write_whole(path, "".join(f"{line}\n" for line in lines))


def as_table(rows: Sequence[Mapping[str, Any]], **further: Any) -> pd.DataFrame:
    """Rows as a table of questions, with `further` columns of the given types."""
    types = COLUMNS | further
    return pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in types.items()})


def records(questions: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as plain values under our columns. What it lacks is empty, false or None."""
    given = questions.reindex(columns=list(COLUMNS)).astype(object)
    return [
        {name: _plain(row[name], kind) for name, kind in COLUMNS.items()}
        for row in given.where(given.notna(), None).to_dict("records")
    ]


def first_few(problems: Sequence[str]) -> str:
    more = [f"and {len(problems) - PROBLEMS_SHOWN:,} more"] if len(problems) > PROBLEMS_SHOWN else []
    return "\n  ".join([*problems[:PROBLEMS_SHOWN], *more])


def where(row: Mapping[Any, Any]) -> str:
    return f"line {row['line']}" if "line" in row else f"question {row['id']}"


def as_read(text: str) -> str:
    """Text without the differences that a reader cannot see: in spaces, and in how an accent is stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_file(path: Path) -> bool:
    with suppress(OSError):  # A name may be too long to ask about.
        return path.is_file()
    return False


def _plain(value: Any, kind: Any) -> Any:
    if kind is object:
        return [] if value is None else [str(each) for each in value]
    return (None if kind is float else kind()) if value is None else kind(value)


def _question(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    filled = {key: value for key, value in given.items() if value not in (None, []) and str(value).strip()}
    if blank := [name for name in ("question", "answer", "image") if name not in filled]:
        raise ValueError(f"there is no {' and no '.join(blank)}")
    if offered := [name for name in filled if _OPTIONS.fullmatch(name)] or sorted({"a", "b"} & set(filled))[1:]:
        raise ValueError(
            f"the column '{offered[0]}' holds options, and MapQA's questions are open; write the options into the "
            "question and give the right one's text as the answer, or remove the column"
        )
    row = _Row.model_validate({"cluster": filled.get("map", "")} | filled)
    further = [str(filled[key]).strip() for key in sorted(filled) if re.fullmatch(r"image_?[2-9]", key)]
    images = _images(row.image, row.multi_map and not further, folder) + further
    if not (images and all(images)):
        raise ValueError("an image's name is blank")
    if row.multi_map and len(images) == 1:
        raise ValueError("multi_map is true, but one image is named; put a comma and a space between two")
    urls = _urls(row.url, len(images))
    if urls and len(urls) != len(images):
        raise ValueError(f"{len(images)} image(s) but {len(urls)} address(es); give one for each, or none")
    if not urls and any(map(ADDRESS.match, images)):
        urls = [image if ADDRESS.match(image) else "" for image in images]
    return row.model_dump() | {
        "id": row.id or f"q{fingerprint(as_read(row.question), list(map(as_read, images)))[:12]}",
        "images": images,
        "urls": urls,
        "map": row.cluster,
        "topic": row.topic.title() if row.topic.title() in TOPICS else row.topic,
        "skills": _tags(row.skills),
        "failure_modes": _tags(row.failure_modes),
        "multi_map": len(images) > 1,
    }


def _as_list(value: str | list[str]) -> list[str] | None:
    """The value, if it is a list or the way that pandas prints one in a CSV file."""
    if isinstance(value, list):
        return value
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if re.match(r"""\[['"\]]""", value) and all(isinstance(item, str) for item in ast.literal_eval(value)):
            return list(ast.literal_eval(value))
    return None


def _images(value: str | list[str], several: bool | None, folder: Path) -> list[str]:
    """A name may itself hold a comma, so a value is split only after a picture's suffix, or if the row says to."""
    if (given := _as_list(value)) is not None:
        return given
    text = str(value)
    parts = [part.strip() for part in re.sub(f"({_PICTURE_END})(?:, | ?[;|\n])", "\\1\0", text, flags=re.I).split("\0")]
    if several:
        return parts if len(parts) > 1 else [part.strip() for part in text.split(", ")]
    plainly_several = several is None and len(parts) > 1 and re.search(f"(?i){_PICTURE_END}$", parts[-1])
    return parts if plainly_several and not is_file(folder / text) else [text]


def _urls(value: str | list[str], images: int) -> list[str]:
    if (given := _as_list(value)) is not None:
        return given
    text = str(value)
    parts = re.split(r"(?i)(?:, |; |\n)\s*(?=https?://)", text) if images > 1 else [text]
    return [part.strip() for part in (parts if len(parts) == images else text.split(", "))] if text else []


def _tags(value: str | list[str]) -> list[str]:
    given = _as_list(value)
    return [tag.strip() for tag in (str(value).split(";") if given is None else given) if tag.strip()]


def _joined(items: list[str], separator: str, read_back: list[str]) -> str | list[str]:
    return separator.join(items) if items == read_back else items


def _map_names(images: Iterable[list[str]]) -> list[str]:
    """Each question's main image, which is not its legend: by file name, or by path where two share a name."""
    mains = [min(names, key=lambda name: bool(_LEGEND.search(posixpath.basename(name)))) for names in images]
    paths = [name if ADDRESS.match(name) else posixpath.normpath(name.replace("\\", "/")) for name in mains]
    sharing = Counter(posixpath.basename(path) for path in set(paths))
    return [path if ADDRESS.match(path) or sharing[name := posixpath.basename(path)] > 1 else name for path in paths]


def _relative(image: str, folder: Path) -> str:
    return Path(os.path.relpath(image, folder.resolve())).as_posix() if Path(image).is_absolute() else image


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{first['loc'][0]} is {str(first['input'])[:60]!r}, but {first['msg'].lower().removeprefix('input ')}"
