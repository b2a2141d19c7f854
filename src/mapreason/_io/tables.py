"""Tables: CSV as people save it and as spreadsheets open it, and LaTeX that any engine compiles with booktabs."""

import csv
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from numbers import Integral, Real
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import pandas as pd

from .errors import InputError
from .files import atomic_write, read_text, without_paths

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
MAX_CELL_CHARACTERS = 10_000_000
FORMULA_START = re.compile(r"\s*[=@]|[\t\r\n]|[+-](?![\d.]*$)")

# TeX cannot make a box much taller or wider than this many rows or characters.
MAX_LATEX_ROWS, MAX_LATEX_CELL = 500, 400
WRAPPED_FROM, LINE_CHARACTERS = 60, 80
# pandas escapes only the first ten of these, and leaves the rest to be misprinted or to stop pdfTeX.
_COMMANDS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    # After the end of a row, these would be read as its options.
    **{mark: f"{{{mark}}}" for mark in "[*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r'\texttt{"}', "`": r"\textasciigrave{}"},
    **{"−": "$-$", "≈": r"$\approx$", "≤": r"$\leq$", "≥": r"$\geq$", "→": r"$\rightarrow$"},
}
_KNOWN_TO_PDFTEX = "ßæÆøØłŁœŒ×±°©²³§·–—’“”…"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0303\u0306-\u0308\u030a-\u030c\u0327]")
# pdfTeX stops at a letter that it has no font for. XeTeX and LuaTeX, which define \Umathchar, take any.
_ANY_SCRIPT = r"\providecommand{\anyscript}[2]{\ifdefined\Umathchar#1\else{[U+#2]}\fi}"

csv.field_size_limit(MAX_CELL_CHARACTERS)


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
    lacking = list(required)
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:MAX_CELL_CHARACTERS]], delimiter=separator, skipinitialspace=True))
            header = _column_names(cells, aliases)
            if set(required) <= set(header):
                if repeated := sorted({name for name in header if name and header.count(name) > 1}):
                    raise InputError(f"{path}, line {number + 1}: more than one column means '{repeated[0]}'")
                return number, separator, header
            lacking = min(lacking, [name for name in required if name not in header], key=len)
    nearest = f"; the nearest lacks {', '.join(lacking)}" if len(lacking) < len(required) else ""
    raise InputError(f"{path}: found no header line with the column(s) {', '.join(required)}{nearest}")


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


def escape(text: str) -> str:
    """`text` on one line, with every character standing for itself. See `standalone`."""
    plain = " ".join(unicodedata.normalize("NFC", without_paths(text)).split())
    return re.sub("-(?=-)", "-{}", "".join(map(_character, plain)))


def _character(mark: str) -> str:
    if mark in _COMMANDS:
        return _COMMANDS[mark]
    if not mark.isprintable():
        return ""
    is_accented = mark <= "ž" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", mark))
    if mark.isascii() or is_accented or mark in _KNOWN_TO_PDFTEX:
        return mark
    return rf"\anyscript{{{mark}}}{{{ord(mark):04X}}}"


def standalone(latex: str) -> str:
    """`latex` after the one definition that `escape` may have relied on."""
    return f"{_ANY_SCRIPT}%\n{latex}" if r"\anyscript" in latex else latex


def write_latex(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as a `tabular` for \\input. Its `panel` heads the rows, and text common to all stands below."""
    flat = (table.reset_index() if any(table.index.names) else table).infer_objects()
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in flat.columns]
    flat = flat.set_axis([name.replace("_", " ") for name in names], axis="columns")
    headings = []
    if names.count("panel") == 1 and len(names) > 1:
        headings = [str(each) for each in flat.pop("panel")]
    notes = []
    shared = [all(isinstance(x, str) for x in column) and column.nunique() == 1 for _, column in flat.items()]
    if len(flat) > 1 and not all(shared):
        first_row = flat.loc[:, shared].iloc[0]
        notes.append("; ".join(f"{name}: {text}" for name, text in first_row.items() if text))
        flat = flat.loc[:, [not each for each in shared]]
    if list(flat).count("interval") == 1 and len(flat) > 1 and pd.api.types.is_string_dtype(flat["interval"]):
        marks = _marks(flat["interval"].dropna())
        flat = flat.assign(interval=flat["interval"].map(marks))
        notes += [f"{mark} {note}" for note, mark in marks.items()]
    atomic_write(path, _tabular(flat, headings, notes))


def write_leaderboard_latex(saved: Path) -> None:
    """The leaderboard that is `saved` as CSV, so that the two cannot disagree, in percent and with fewer columns."""
    with suppress(FileNotFoundError, KeyError, ValueError):
        board = read_leaderboard(saved)
        notes = [_leaderboard_note(row) for row in board.to_dict("records")]
        marks = _marks(notes)
        shown = board[["run", "prompt", "scoring", "n"]].copy()
        shown["run"] = [f"{run} {marks.get(note, '')}" for run, note in zip(board["run"], notes, strict=True)]
        shown["accuracy"] = _percent(board["accuracy"])
        shown["95% interval"] = _percent(board["low"]).str.rstrip("%") + "–" + _percent(board["high"]).str.rstrip("%")
        shown["chance"] = _percent(board["chance"])
        if "most_common" in board:
            shown["most common answer"] = _percent(board["most_common"])
        headings = [f"{row.dataset} ({row.source})" if row.source else row.dataset for row in board.itertuples()]
        below = [f"{mark} {note}" for note, mark in marks.items()]
        atomic_write(saved.with_suffix(".tex"), _tabular(shown, headings, below, "lll".ljust(shown.shape[1], "r")))


def _percent(shares: pd.Series) -> pd.Series:
    return shares.map("{:.1%}".format, na_action="ignore").astype("str")


def _leaderboard_note(row: Mapping[str, Any]) -> str:
    parts = [row["note"]] if row["note"] else []
    if row["errors"]:
        parts.append(f"incomplete: {row['errors']:,} failed or not sent")
    if row.get("undecided", 0) > 0:
        parts.append(f"{row['undecided']:,.0f} undecided")
    return "; ".join(parts)


def _marks(notes: Iterable[str]) -> dict[str, str]:
    """A letter to stand for each different note: (a) to (z), then (aa) and so on."""
    distinct = enumerate(dict.fromkeys(filter(None, notes)))
    return {note: f"({ascii_lowercase[place % 26] * (1 + place // 26)})" for place, note in distinct}


def _tabular(table: pd.DataFrame, headings: list[str], notes: list[str], alignment: str = "") -> str:
    """pandas' `tabular`, with each row's heading above the first of a run of rows that have it, and `notes` below."""
    if len(table) > MAX_LATEX_ROWS:
        notes = [f"and {len(table) - MAX_LATEX_ROWS:,} more rows, in the CSV", *notes]
    columns = [column for _, column in table.iloc[:MAX_LATEX_ROWS].items()] or [pd.Series(name="")]
    cells = pd.DataFrame({place: _cells(column) for place, column in enumerate(columns)}, dtype=object)
    styled = cells.style.hide().format_index(lambda place: escape(columns[place].name), axis="columns")
    latex = styled.to_latex(hrules=True, column_format=alignment or "".join(map(_alignment, columns)))
    lines = latex.splitlines(keepends=True)

    def across(text: str, shape: str = "{}") -> str:
        parts = [shape.format(escape(each)) for each in textwrap.wrap(text[:MAX_LATEX_CELL], LINE_CHARACTERS)]
        return "".join(f"\\multicolumn{{{len(columns)}}}{{l}}{{{each}}} \\\\\n" for each in parts)

    first = lines.index("\\midrule\n") + 1
    for line, (before, heading) in enumerate(pairwise(["", *headings[:MAX_LATEX_ROWS]]), start=first):
        if heading != before:
            lines[line] = across(heading.replace("\n", ". "), r"\textit{{{}}}") + lines[line]
    return standalone("".join([*lines[:-1], *map(across, notes), lines[-1]]))


def _cells(column: pd.Series) -> list[str]:
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():  # Counts, some of them missing.
        return [_cell(int(value) if pd.notna(value) else None) for value in column]
    return [_cell(value) for value in column]


def _cell(value: object) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "--"
    if isinstance(value, bool) or not isinstance(value, Real):
        text = without_paths(", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
        return escape(text if len(text) <= MAX_LATEX_CELL else f"{text[:MAX_LATEX_CELL]}…")
    number = float(value)
    if isinstance(value, Integral):
        text = str(value)
    elif 0 < abs(number) < 0.0005:
        mantissa, power = f"{number:.1e}".split("e")
        return rf"${mantissa}\times10^{{{int(power)}}}$"
    elif 0 < abs(number) < 0.01:
        text = f"{number:.4f}"
    else:
        text = f"{number:.3f}" if abs(number) < 1000 else f"{number:.0f}"
    return text.replace("-", "$-$")


def _alignment(column: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return "r"
    return "p{6cm}" if any(len(str(value)) > WRAPPED_FROM for value in column) else "l"
