"""CSV as people save it, and as spreadsheets open it."""

import csv
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from .errors import InputError
from .files import atomic_write, read_text, without_paths

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
MAX_CELL_CHARACTERS = 10_000_000
FORMULA_START = re.compile(r"\s*[=@]|[\t\r\n]|[+-](?![\d.]*$)")

csv.field_size_limit(MAX_CELL_CHARACTERS)


class NoHeaderError(InputError):
    """No line has every required column. `columns` are those of the nearest line, as they are written."""

    columns: Sequence[str] = ()


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Read a CSV file as strings, indexed by line number.

    The header is the first line that holds every `required` column, whatever its separator and letter case.
    `aliases` maps other names for a column to ours. Empty rows, repeats of the header and a Markdown fence are
    passed over.
    """
    lines = [f"{line}\n" for line in read_text(path).split("\n")]
    start, separator, header = _find_header(path, lines, required, aliases or {})
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    rows, line, longest_header = {}, start + 2, 2 * len(lines[start]) + 200
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns; "
                    f"put quotes around text that holds {separator!r}"
                )
            text = "".join(cells)
            is_header = len(text) < longest_header and _column_names(cells, aliases or {}) == header
            if text not in ("", "```") and not is_header:
                rows[line] = (cells + [""] * len(header))[: len(header)]
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; check the quotes in this row") from None
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype=str)
    return table[[name for name in header if name]]


def _column_names(cells: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
    return [name if aliases.get(name) in names else aliases.get(name, name) for name in names]


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    lacking, columns = list(required), list[str]()
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:MAX_CELL_CHARACTERS]], delimiter=separator, skipinitialspace=True))
            header = _column_names(cells, aliases)
            if set(required) <= set(header):
                if repeated := sorted({name for name in header if name and header.count(name) > 1}):
                    raise InputError(f"{path}, line {number + 1}: more than one column means '{repeated[0]}'")
                return number, separator, header
            absent, named = [name for name in required if name not in header], list(filter(None, map(str.strip, cells)))
            if len(absent) < len(lacking) or (len(named) > 1 and not columns):
                lacking, columns = min(lacking, absent, key=len), named
    nearest = f"; the nearest lacks {', '.join(lacking)}" if len(lacking) < len(required) else ""
    error = NoHeaderError(f"{path}: found no header line with the column(s) {', '.join(required)}{nearest}")
    error.columns = columns
    raise error


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` whole. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    What goes among the figures is for publishing, and so gets no path of this machine.
    """
    flat = table.reset_index() if any(table.index.names) else table
    if "figures" in path.parts[-3:-1]:
        flat = flat.map(without_paths)
    inert = flat.map(_inert).rename(columns=_inert)
    atomic_write(path, inert.to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    # The csv module puts no quotes round a lone carriage return, so what follows it would start a row of its own.
    text = re.sub("\r(?!\n)", "\n", value)
    return f"'{text}" if FORMULA_START.match(text) else text


def read_leaderboard(path: Path) -> pd.DataFrame:
    """leaderboard.csv as it was before it was saved, and always with a `note`."""
    texts = ["dataset", "source", "run", "model", "prompt", "scoring", "note"]
    board = pd.read_csv(path, dtype=dict.fromkeys(texts, str), keep_default_na=False, na_values=[""])
    return board.assign(
        **{name: board.get(name, pd.Series("", board.index)).fillna("").map(as_typed).astype(str) for name in texts}
    )


def as_typed(cell: str) -> str:
    """Text that a spreadsheet would run was saved behind an apostrophe."""
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell[1:]) else cell
