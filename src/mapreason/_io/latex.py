"""Tables as LaTeX that any engine compiles with booktabs alone, laid out to fit a page."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise, product
from numbers import Integral, Real
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import pandas as pd

from .files import atomic_write, without_paths
from .tables import read_leaderboard

# TeX cannot make a box much taller or wider than this many rows or characters.
MAX_LATEX_ROWS, MAX_LATEX_CELL = 500, 400
NOTE_CHARACTERS = 70
# The line of a plain article, and a page with margins of an inch.
WIDTHS_PT = (345, 469)
# From large to small: the command, the em of a 10 pt document's font at that size, and the gap between columns.
SIZES_PT = ((r"\normalsize", 10, 12), (r"\small", 9.25, 8), (r"\footnotesize", 8.5, 6), (r"\scriptsize", 8, 5))
WRAPS_CHARACTERS = (40, 28, 20, 15)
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
    if list(flat).count("unknown") == 1 and (flat["unknown"] == 0).all():
        flat = flat.drop(columns="unknown")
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
    alignment = alignment or "".join("r" if pd.api.types.is_numeric_dtype(each) else "l" for each in columns)
    texts = [[str(column.name), *_texts(column)] for column in columns]
    size, gap, wrapped = _layout(texts)

    names = [_stacked(column[0], "b", side) for column, side in zip(wrapped, alignment, strict=True)]
    cells = {place: [_stacked(cell, "t", alignment[place]) for cell in each[1:]] for place, each in enumerate(wrapped)}
    styled = pd.DataFrame(cells, dtype=object).style.hide().format_index(names.__getitem__, axis="columns")
    lines = styled.to_latex(hrules=True, column_format=alignment).splitlines(keepends=True)

    def across(text: str, shape: str = "{}") -> str:
        parts = [shape.format(escape(each)) for each in textwrap.wrap(text[:MAX_LATEX_CELL], NOTE_CHARACTERS)]
        return "".join(f"\\multicolumn{{{len(columns)}}}{{l}}{{{each}}} \\\\\n" for each in parts)

    first = lines.index("\\midrule\n") + 1
    for line, (before, heading) in enumerate(pairwise(["", *headings[:MAX_LATEX_ROWS]]), start=first):
        if heading != before:
            lines[line] = across(heading.replace("\n", ". "), r"\textit{{{}}}") + lines[line]
    latex = "".join([*lines[:-1], *map(across, notes), lines[-1]])
    if size != SIZES_PT[0][0]:
        latex = f"{{{size}\\setlength{{\\tabcolsep}}{{{gap / 2:g}pt}}%\n{latex.rstrip()}}}\n"
    return standalone(latex)


def _layout(columns: list[list[str]]) -> tuple[str, int, list[list[list[str]]]]:
    """The font size and gap with which `columns` fit the narrowest page that they can, and each cell as its lines."""
    wrappings = [[_wrapped(column, characters) for column in columns] for characters in WRAPS_CHARACTERS]
    ems = [sum(max(_ems(line) for cell in column for line in cell) for column in each) for each in wrappings]
    # Smaller type is easier to read than names broken over many lines, but the smallest is a last resort.
    wraps = range(len(wrappings))
    choices = [*product(wraps, SIZES_PT[:-1]), *product(wraps, SIZES_PT[-1:])]
    for width, (wrap, (size, em, gap)) in product(WIDTHS_PT, choices):
        if ems[wrap] * em + gap * len(columns) <= width:
            return size, gap, wrappings[wrap]
    size, _, gap = SIZES_PT[-1]
    return size, gap, wrappings[1]


def _wrapped(column: list[str], characters: int) -> list[list[str]]:
    """Each cell as lines of at most so many `characters`. The first is the name, which is no wider than it must be."""
    name, *cells = column
    lines = [textwrap.wrap(cell, characters) or [""] for cell in cells]
    widest = max((len(line) for cell in lines for line in cell), default=characters)
    return [textwrap.wrap(name, max(widest, 8), break_long_words=False) or [""], *lines]


def _ems(text: str) -> float:
    """A little more than the width of `text` in Computer Modern."""
    narrow = sum(mark in " .,:;'()-filjtr" for mark in text)
    wide = sum(mark.isupper() or mark in "mw%+−&" for mark in text)
    return 0.52 * len(text) - 0.17 * narrow + 0.27 * wide


def _stacked(lines: list[str], anchor: str, side: str) -> str:
    if len(lines) == 1:
        return escape(lines[0])
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}" + r"\\".join(map(escape, lines)) + r"\end{tabular}"


def _texts(column: pd.Series) -> list[str]:
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():  # Counts, some of them missing.
        return [_text(int(value) if pd.notna(value) else None) for value in column]
    return [_text(value) for value in column]


def _text(value: object) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        text = without_paths(", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
        return text if len(text) <= MAX_LATEX_CELL else f"{text[:MAX_LATEX_CELL]}…"
    number = float(value)
    if isinstance(value, Integral):
        text = str(value)
    elif 0 < abs(number) < 0.0005:
        text = f"{number:.1e}"
    elif 0 < abs(number) < 0.01:
        text = f"{number:.4f}"
    else:
        text = f"{number:.3f}" if abs(number) < 1000 else f"{number:.0f}"
    return text.replace("-", "−")
