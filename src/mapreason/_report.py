"""What a run leaves for its reader: tidy notebooks, their HTML copies, an index and the leaderboard."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import nbformat
import pandas as pd

from . import evaluation, m2sv, mapqa, params
from ._files import write_whole

INDEX = jinja2.Template(
    """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>mapreason: {{ profile }}</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
  table { border-collapse: collapse; font-size: 14px; display: block; overflow-x: auto }
  th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
  li { margin: .4rem 0 } small { color: #555; display: block }
</style>
<h1>mapreason: {{ profile }}</h1>
<h2>Notebooks</h2>
<ul>{% for page in pages %}
  <li><a href="{{ page.name | urlencode }}.html">{{ page.name }}</a>: {{ page.title }}
    <small>{{ page.state }}</small></li>
{%- endfor %}</ul>
{% if rows %}<h2>Leaderboard</h2>
<table><tr>{% for column in columns %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
<p>{{ caveat }}</p>{% endif %}
</html>
""",
    autoescape=True,
)
CAVEAT = "Rows with different n were scored on different items; the notebooks compare runs on the items they share."


@cache
def _exporter() -> Any:
    from nbconvert import HTMLExporter

    # It warns of outputs that it cannot show. `catch_warnings` is not safe beside another thread.
    warnings.filterwarnings("ignore", module="nbconvert|jinja2|.*\\.j2")
    return HTMLExporter(exclude_anchor_links=True)


def _write_html(path: Path) -> None:
    page, _ = _exporter().from_notebook_node(nbformat.read(path, as_version=4), {"metadata": {"name": path.stem}})
    write_whole(path.with_suffix(".html"), page)


@contextmanager
def html_copies() -> Iterator[Callable[[Path], None]]:
    """A function that writes a notebook's HTML copy while the next one runs. All are written when the block ends."""
    _exporter()  # Here, since two threads that import at once can meet a half-made module.
    jobs: list[Future[None]] = []
    with ThreadPoolExecutor(1) as thread:
        yield lambda path: jobs.append(thread.submit(_write_html, path))
    for job in jobs:
        job.result()


def finish_notebook(path: Path) -> str | None:
    """Clear an executed notebook of progress bars.

    Returns the notebook's reason if it ended early by choice, "" if it ran through, and None if it was cut short.
    """
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ending = "" if all(cell.metadata.papermill.status == "completed" for cell in code) else None
    for cell in code:
        cell.outputs = [
            each for each in cell.outputs if not (each.get("name") == "stderr" and each.text.startswith("\r"))
        ]
        if cell.outputs and cell.outputs[-1].get("ename") == "SystemExit":
            cell.outputs.pop()
            ending = cell.outputs[-1].get("data", {}).get("text/plain", "") if cell.outputs else ""
            # What follows would describe results that are not there.
            del notebook.cells[notebook.cells.index(cell) + 1 :]
            # Papermill marks the cell as failed, and would have us think so too.
            cell.metadata.papermill.update(status="completed", exception=False)
            notebook.metadata.papermill.exception = None
            break
    notebook.metadata.mapreason = {"ending": ending}
    write_whole(path, nbformat.writes(notebook) + "\n")
    return ending


def leaderboard(run: params.Run) -> pd.DataFrame:
    """The run's current leaderboard, written out for people."""
    if run.benchmark == "mapqa":
        board = mapqa.leaderboard(mapqa.read_scores(run.data)).replace({"source": {"photographs": "scans"}})
    else:
        board = evaluation.leaderboard(m2sv.read_scores(run.data))
    shown = board[["dataset", "source", "run", "prompt", "scoring", "n"]].assign(
        accuracy=[_percent(row.accuracy) for row in board.itertuples()],
        interval=[_percent(row.low, row.high) for row in board.itertuples()],
        chance=[_percent(row.chance) for row in board.itertuples()],
        notes=[_notes(row, run.benchmark) for row in board.itertuples()],
    )
    return shown.rename(columns={"interval": "95% interval"})


def _percent(*ends: float) -> str:
    """A run with no graded answer has neither accuracy nor chance."""
    return "-" if pd.isna(ends[0]) else " to ".join(f"{end:.1%}" for end in ends)


def _notes(row: Any, benchmark: str) -> str:
    missing = "failed, not sent or ungraded" if benchmark == "mapqa" else "failed or not sent"
    notes = {
        f"INCOMPLETE: {row.errors} {missing}": row.errors,
        "at chance": row.low <= row.chance <= row.high,
        "below chance": row.high < row.chance,
        f"{row.unparsed} unparsed": row.unparsed,
        f"{row.truncated} truncated": row.truncated,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def as_text(board: pd.DataFrame) -> str:
    """The leaderboard for a terminal, one block for each data set."""
    blocks = []
    for (dataset, source), rows in board.groupby(["dataset", "source"], sort=False):
        table = rows.drop(columns=["dataset", "source"]).astype(str)
        lines = [list(table.columns), *table.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = (
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in lines
        )
        blocks.append("\n".join([f"Leaderboard: {dataset} ({source})", *body]))
    return "\n\n".join([*blocks, CAVEAT] if board["n"].nunique() > 1 else blocks)


def write_index(run: params.Run, folder: Path, board: pd.DataFrame) -> Path:
    """Write a page that links to every executed notebook in `folder`."""
    pages = []
    for path in sorted(folder.glob("*.ipynb")):
        if path.with_suffix(".html").exists():
            notebook = nbformat.read(path, as_version=4)
            titles = (
                cell.source.splitlines()[0][2:]
                for cell in notebook.cells
                if cell.cell_type == "markdown" and cell.source.startswith("# ")
            )
            ending = notebook.metadata.get("mapreason", {}).get("ending")
            when = (notebook.metadata.papermill.get("end_time") or "")[:16].replace("T", " ")
            state = f"Did not finish, {when} UTC." if ending is None else f"Ran {when} UTC. {ending}"
            pages.append({"name": path.stem, "title": next(titles, ""), "state": state})
    page = INDEX.render(
        profile=run.profile, pages=pages, columns=board.columns, rows=board.to_numpy().tolist(), caveat=CAVEAT
    )
    write_whole(folder / "index.html", page)
    return folder / "index.html"
