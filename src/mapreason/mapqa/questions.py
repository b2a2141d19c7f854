"""Question files, and the set of questions that a run asks."""

import ast
import json
import os
import posixpath
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint, read_text
from .._io.http import Service, UnavailableError
from .._io.tables import _column_names, read_table
from .maps import map_version

# The rows of a question file, CSV or JSON, under our column names and with every value as it was typed.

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
    names = _with_image(list(table))
    if "image" not in names:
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
    if is_open:
        start = _skip(text, start + 1)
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
    gap = _BETWEEN_OBJECTS.match(text, start)
    return gap.end() if gap else start


def _named(given: _Pairs, where: str) -> dict[str, Any]:
    names = _with_image(_column_names([key for key, _ in given], ALIASES))
    if len(set(names)) < len(names):
        raise InputError(f"{where}: more than one key means '{max(names, key=names.count)}'")
    return {name: value for name, (_, value) in zip(names, given, strict=True)}


# Question files: the release's JSON Lines, and a user's own CSV or JSON. docs/mapqa.md lists the columns.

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
        first = rows.setdefault(str(row["id"]), row)
        if first is not row:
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
    atomic_write(path, "".join(f"{line}\n" for line in lines))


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
    offered = [name for name in filled if _OPTIONS.fullmatch(name)]
    if "a" in filled and "b" in filled:
        offered.append("b")
    if offered:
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
    return [
        path if ADDRESS.match(path) or sharing[posixpath.basename(path)] > 1 else posixpath.basename(path)
        for path in paths
    ]


def _relative(image: str, folder: Path) -> str:
    return Path(os.path.relpath(image, folder.resolve())).as_posix() if Path(image).is_absolute() else image


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{first['loc'][0]} is {str(first['input'])[:60]!r}, but {first['msg'].lower().removeprefix('input ')}"


# The question files that the MapQA authors released. They state no licence, so none is shipped.

REPOSITORY = "https://raw.githubusercontent.com/Ar-Kareem/mapqa-leaderboard"
COMMITS = {
    "open_release.jsonl": "10e422f74cf8f4bd43f73fec5f0afd21896f64a1",
    "eval_500.jsonl": "649fec32864e9bc59fbcf95b189fb900794ab6ea",
}


def release_file(release: str | Path, name: str, cache: str | Path) -> Path:
    """One released file, from a folder or an address; "" is the authors' repository. It is downloaded once."""
    if name not in COMMITS:
        raise InputError(f"the release has no file '{name}', only {' and '.join(COMMITS)}")
    if release and not ADDRESS.match(str(release)):
        if not Path(release, name).is_file():
            raise InputError(f"{release}: there is no {name} in this folder; `maps.file` says which file is read")
        return Path(release, name)
    url = f"{str(release).rstrip('/') or REPOSITORY}/{COMMITS[name]}/{name}"
    path = Path(cache, "mapqa", "release", fingerprint(url), name)
    if not path.is_file():
        try:
            content = Service("The release", Path(cache), per_second=10).fetch(url)
            with tempfile.TemporaryDirectory() as scratch:  # A login page or half a file must not be kept.
                Path(scratch, name).write_bytes(content)
                read_questions(Path(scratch, name))
        except (UnavailableError, InputError) as error:
            cause = str(error).partition(f"{name}")[2].lstrip(",: ") or error
            advice = "Try again, or save the file yourself and set `release` to its folder."
            raise InputError(f"{url} gave no question file ({cause}). {advice}") from None
        atomic_write(path, content)
    return path


# The set of questions that notebook 20 saves, and that the later notebooks ask.

FILE_NAME = "question_set.json"
ABOUT = ("dataset", "source", "credit")


def save_questions(
    questions: pd.DataFrame,
    data: str | Path,
    folder: str | Path = ".",
    *,
    dataset: str = "own",
    source: Literal["rendered", "scans", "supplied"] = "supplied",
    credit: str = "",
    seed: int = 0,
) -> pd.DataFrame:
    """Save `questions` as the set of the run folder `data`, and return them as `load_questions` will.

    Images that are not absolute are looked for in `folder`. Saving no questions removes the saved set.
    """
    data = Path(data).resolve()
    (data / FILE_NAME).unlink(missing_ok=True)
    if questions.empty:
        return load_questions(data)
    rows = records(in_asking_order(questions, seed))
    files = {name: absolute(Path(folder, name)) for row in rows for name in row["images"]}
    if absent := {name for name, file in files.items() if not is_file(file)}:
        problems = [
            f"{where(row)}: there is no image {files[name]}"
            for row in questions.to_dict("records")
            for name in map(str, row["images"])
            if name in absent
        ]
        raise InputError(f"the questions cannot be saved; {first_few(problems)}")
    # What lies under --out moves with it.
    out = data.parents[1] if data.parent.name == "data" else data
    stored = {
        name: Path(os.path.relpath(file, data) if file.is_relative_to(out) else file).as_posix()
        for name, file in files.items()
    }
    saved = formats.QUESTION_SET.stamp(dataset=dataset, source=source, credit=credit)
    rows = [row | {"images": [stored[name] for name in row["images"]]} for row in rows]
    # A blank level is not stored, since saved replies are tied to these bytes.
    rows = [{name: value for name, value in row.items() if value or name != "level"} for row in rows]
    atomic_write(data / FILE_NAME, json.dumps(saved | {"questions": rows}, allow_nan=False))
    return load_questions(data)


def load_questions(data: str | Path) -> pd.DataFrame:
    """The saved set in asking order, with absolute `images` and its `dataset`, `source` and `credit`; or no rows."""
    saved = saved_set(Path(data))
    files, about = _files(saved, Path(data)), {key: saved[key] for key in ABOUT}
    rows = [
        {"level": ""} | row | about | {"images": [files[name] for name in row["images"]]} for row in saved["questions"]
    ]
    return as_table(rows, **dict.fromkeys(ABOUT, str))


def version(data: str | Path) -> str:
    """A fingerprint of the saved set and of its images' bytes, wherever they lie. It is "" if there is no set."""
    saved = saved_set(Path(data))
    digests = {name: map_version(file) for name, file in _files(saved, Path(data)).items()}
    rows = [row | {"images": [digests[name] for name in row["images"]]} for row in saved["questions"]]
    return fingerprint(saved | {"questions": rows}) if rows else ""


def is_outdated(data: Path, questions: pd.DataFrame) -> bool:
    """Whether a set is saved whose questions or answers are not these. One that is a part may lack some of them."""
    saved, texts = saved_set(data), ["id", "question", "answer"]
    ours = {tuple(row[name] for name in texts) for row in saved["questions"]}
    theirs = set(questions[texts].itertuples(index=False, name=None))
    return bool(ours) and not (ours <= theirs if saved["dataset"].endswith("-part") else ours == theirs)


def in_asking_order(questions: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One question from each map in turn, so that the first few cover many maps. The file's order has no say."""
    keys = questions[["id", "map"]].reset_index(drop=True).map(lambda name: fingerprint(seed, name))
    keys["turn"] = keys.sort_values("id").groupby("map").cumcount()
    return questions.iloc[keys.sort_values(["turn", "map"]).index]


def saved_set(data: Path) -> dict[str, Any]:
    path = data / FILE_NAME
    if not path.is_file():
        return {"questions": [], **dict.fromkeys(ABOUT, "")}
    return formats.QUESTION_SET.read_json(path, ["questions", *ABOUT], "run notebook 20 again")


def _files(saved: dict[str, Any], data: Path) -> dict[str, Path]:
    names = dict.fromkeys(name for row in saved["questions"] for name in row["images"])
    files = {name: absolute(data / name) for name in names}
    if gone := [str(file) for file in files.values() if not file.is_file()]:
        raise InputError(f"{data / FILE_NAME}: run notebook 20 again, since these maps are gone: {first_few(gone)}")
    return files


def absolute(file: Path) -> Path:
    """A link keeps its own name, since its target may have no suffix."""
    return file.parent.resolve() / file.name
