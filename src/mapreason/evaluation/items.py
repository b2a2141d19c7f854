"""A user's table of questions, checked row by row and put into the one form that a task works with."""

import ast
import hashlib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd
from PIL import Image

from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint
from .._io.pictures import UNREADABLE
from .images import refuse_damaged
from .scores import COLUMNS, TYPES

Row = dict[str, Any]

# These mean something else in scores, requests or the viewer. A user's column of such a name becomes item_NAME.
RESERVED = {
    *COLUMNS,
    *TYPES,
    *("request", "public_id", "version", "answer_unit", "pred_number", "abs_error", "extracted", "estimated"),
    *("person", "verdict", "judge", "judge_raw", "notebook", "panel", "provenance", "arrows", "extent"),
} - {"id", "cluster", "answer"}
_NO_OPTIONS = "it has no options, and other rows have; make a task of each kind of question"


def checked_items(name: str, table: pd.DataFrame, image_folder: Path, first_option: int | None) -> pd.DataFrame:
    """`table` with `id`, `question` and `answer` as text, `images` as lists of paths, `cluster` and `chance`.

    With `options`, each `answer` is a letter. Images that are not files are saved in `image_folder`.
    The index counts the rows from 0, and an error names its row from 1.
    """
    table = _with_free_names(name, table)
    for column in ("id", "options", "cluster", "split"):
        if column in table and all(map(is_blank, table[column])):
            table = table.drop(columns=column)
    if "options" in table:  # Two kinds of question mean splitting the file, which is best heard before any small fault.
        lacking = table.index[table["options"].map(is_blank)]
        if len(lacking):
            raise InputError(f"{name}, row {lacking[0] + 1}: {_NO_OPTIONS}")
    has_images = not all(is_blank(cell) for cell in table["images"])

    rows: dict[int, Row] = {}
    first_use: dict[str, int] = {}
    for place, given in zip(table.index, table.to_dict("records"), strict=True):
        with naming_row(name, place):
            row = _checked_row({"id": place + 1, **given}, image_folder, has_images)
            if first_use.setdefault(row["id"], place) != place:
                raise ValueError(f"the id {row['id']} is used more than once, first in row {first_use[row['id']] + 1}")
            rows[place] = row
    if "options" in table:
        _turn_answers_into_letters(name, rows, first_option)
    _refuse_damaged_images(name, rows)

    checked = pd.DataFrame(list(rows.values()), index=table.index)
    # The user's other columns keep their types.
    others = [column for column in table if column not in ("id", "question", "images", "answer", "options", "cluster")]
    checked[others] = table[others]
    return checked.assign(answer=[as_text(row["answer"]) for row in rows.values()])


@contextmanager
def naming_row(name: str, place: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name}, row {place + 1}: {error}") from None


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (pd.api.types.is_scalar(cell) and bool(pd.isna(cell)))


def as_text(cell: Any) -> str:
    """One blank cell makes pandas hold a column of whole numbers as 1.0, 2.0 and so on."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


def column_key(name: str) -> str:
    """A column's name without the differences of letter case and spacing that a spreadsheet brings."""
    return "_".join(str(name).lower().replace("-", " ").split())


def letters_of(item: Mapping[str, Any]) -> list[str]:
    return list(ascii_uppercase[: len(item["options"])])


def _with_free_names(name: str, table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=str)
    if "images" not in table:
        table = table.rename(columns={"image": "images"})
    if absent := [column for column in ("question", "images", "answer") if column not in table]:
        raise InputError(f"{name}: the items lack the column(s) {', '.join(absent)}; they have {', '.join(table)}")
    if table.columns.has_duplicates:
        raise InputError(f"{name}: more than one column is called '{table.columns[table.columns.duplicated()][0]}'")
    if table.empty:
        raise InputError(f"{name}: there are no items")
    if "choices" in table and "options" not in table and pd.api.types.is_list_like(table["choices"].iloc[0]):
        raise InputError(f"{name}: models would never see the column `choices`; call it `options`")
    for column in sorted(RESERVED.intersection(table)):
        if f"item_{column}" in table:
            raise InputError(f"{name}: the score table has a `{column}` of its own; give that column another name")
        table = table.rename(columns={column: f"item_{column}"})
    return table


def _checked_row(row: Row, image_folder: Path, has_images: bool) -> Row:
    for column in ("id", "question", "answer", "split"):
        if column in row and is_blank(row[column]):
            raise ValueError(f"it has no {column}")
    if has_images and is_blank(row["images"]):
        raise ValueError("it has no image; if it needs none, write []")
    row["id"], row["question"] = as_text(row["id"]), str(row["question"])
    row["images"] = _image_files(row["images"], image_folder)
    if is_blank(row.get("cluster")):
        row["cluster"] = fingerprint(sorted(map(str, row["images"])) or row["id"])
    row["cluster"] = as_text(row["cluster"])
    row["chance"] = float("nan")
    if "options" in row:
        row["options"] = listed_options(row["options"])
        row["chance"] = 1 / len(row["options"])
    return row


# Images


def unpacked(cell: Any) -> Any:
    """A list that was saved in a CSV file, as ['a', 'b'] or as a|b, as a list again. Any other cell is left alone."""
    if not isinstance(cell, str):
        return cell
    if cell.strip().startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            # numpy prints an array with no commas, and Python would join its texts into one.
            if isinstance(found := ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell.strip())), list):
                return found
    return cell.split("|") if "|" in cell else cell


def _image_files(cell: Any, folder: Path) -> list[Path]:
    cell = unpacked(cell)
    if is_blank(cell):
        return []
    if isinstance(cell, str | os.PathLike):
        return [_existing(Path(os.fspath(cell).strip()).expanduser())]
    if isinstance(cell, Mapping) and {"bytes", "path"} & cell.keys():  # As the hub's data sets hold an image.
        return _image_files(cell.get("bytes") or cell.get("path"), folder)
    if isinstance(cell, Image.Image | bytes):
        return [_saved(cell, folder)]
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", None) == 1:
        return [path for each in cell for path in _image_files(each, folder)]
    raise ValueError(f"an image must be a path or a PIL image, and this is of type {type(cell).__name__}")


def _existing(path: Path) -> Path:
    if os.path.isfile(path):  # noqa: PTH113  Path.is_file raises an error for a name that is too long.
        return Path(os.path.abspath(path))  # noqa: PTH100  A link keeps its name.
    raise ValueError(f"there is no image {str(path)[:300]}; check the path, and its upper and lower case")


def _saved(image: Image.Image | bytes, folder: Path) -> Path:
    """The file is named for its content, so that an image is saved once and its name tells nothing."""
    try:
        if isinstance(image, Image.Image):
            if image.mode in ("CMYK", "YCbCr", "HSV"):
                image = image.convert("RGB")
            image.save(encoded := io.BytesIO(), "PNG", exif=image.getexif(), compress_level=3)
            image = encoded.getvalue()
        suffix = str(Image.open(io.BytesIO(image)).format).lower()
    except (*UNREADABLE, Image.DecompressionBombError):
        raise ValueError("its image cannot be read") from None
    path = folder.absolute() / f"{hashlib.sha256(image).hexdigest()[:16]}.{suffix}"
    atomic_write(path, image)
    return path


def _refuse_damaged_images(name: str, rows: Mapping[int, Row]) -> None:
    try:
        # A blank image is warned of when it is sent.
        refuse_damaged((path for row in rows.values() for path in row["images"]), quiet=True)
    except InputError as error:
        for place, row in rows.items():
            if any(str(error).startswith(f"{path}: ") for path in row["images"]):
                raise InputError(f"{name}, row {place + 1}: {error}") from None
        raise


# Options, and which of them is right


def listed_options(cell: Any) -> list[str]:
    """The options in a cell. Blanks at the end are columns that this row does not use."""
    if is_blank(cell):
        raise ValueError(_NO_OPTIONS)
    cell = unpacked(cell)
    if isinstance(cell, Mapping) and "".join(map(str, cell)).upper() == ascii_uppercase[: len(cell)]:
        cell = list(cell.values())
    options = list(cell) if isinstance(cell, list | tuple) or getattr(cell, "ndim", None) == 1 else []
    while options and is_blank(options[-1]):
        options.pop()
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise ValueError("its options must be a list of 2 to 26 texts, or one text with | between them")
    if any(map(is_blank, options)):
        raise ValueError("one of its options is blank")
    return [as_text(option) for option in options]


def _turn_answers_into_letters(name: str, rows: Mapping[int, Row], first_option: int | None) -> None:
    numbered = {place: row for place, row in rows.items() if re.fullmatch(r"\d{1,9}", as_text(row["answer"]))}
    if first_option is None:
        first_option = _only_way_to_count(name, numbered)
    for place, row in rows.items():
        with naming_row(name, place):
            row["answer"] = _right_letter(row, first_option if place in numbered else None)


def _only_way_to_count(name: str, numbered: Mapping[int, Row]) -> int | None:
    """Whether whole-number answers count from 0 or from 1, or None if they are options' texts. It is never guessed."""
    if all(as_text(row["answer"]) in row["options"] for row in numbered.values()):
        ways: list[int | None] = [None]
        if not any(isinstance(row["answer"], Real) for row in numbered.values()):
            return None
    else:
        ways = []
    ways += [first for first in (0, 1) if all(_numbered_letter(row, first) for row in numbered.values())]
    if not ways:
        # Counting is no help, so the row to blame is the first whose answer is no option's text.
        return None
    for place, row in numbered.items():
        with naming_row(name, place):
            if len({_right_letter(row, way) for way in ways}) > 1:
                raise ValueError(
                    f"the answer {as_text(row['answer'])} could mean more than one of its options. If answers count "
                    "the options, set `first_option` to 0 or 1; if not, give them as letters or as text"
                )
    return ways[0]


def _numbered_letter(row: Row, first: int) -> str | None:
    place = int(as_text(row["answer"])) - first
    return ascii_uppercase[place] if 0 <= place < len(row["options"]) else None


def _right_letter(row: Row, first_option: int | None) -> str:
    answer, letters = as_text(row["answer"]), letters_of(row)
    if first_option is not None:
        if letter := _numbered_letter(row, first_option):
            return letter
        raise ValueError(f"the answer {answer} is none of its {len(letters)} options, counted from {first_option}")
    meanings = _letters_with_text(answer, row["options"]) | ({answer.strip("().").upper()} & set(letters))
    if len(meanings) > 1:
        raise ValueError(
            f"the answer '{answer}' could mean more than one of its options; give its number, and set `first_option`"
        )
    if not meanings:
        remedy = "or set `first_option` to 0 or 1" if answer.isdecimal() else "exactly"
        raise ValueError(f"the answer '{answer}' is none of its options; give its letter or its text, {remedy}")
    return meanings.pop()


def _letters_with_text(answer: str, options: Sequence[str]) -> set[str]:
    exact = {ascii_uppercase[place] for place, option in enumerate(options) if option == answer}
    return exact or {ascii_uppercase[place] for place, option in enumerate(options) if option.lower() == answer.lower()}
