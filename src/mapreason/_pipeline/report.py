"""A run's report: a folder with its results, figures, items and notebooks."""

import csv
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from PIL import Image

from .._io.display import read_about, title_and_number
from .._io.errors import InputError
from .._io.files import atomic_write
from .._io.latex import write_leaderboard_latex
from .._io.pictures import UNREADABLE
from .._io.tables import as_typed, read_leaderboard
from . import status
from .pages import NOT_COPIED, TEMPLATES, refresh_page, tidy_notebook, without_names
from .plan import Plan
from .results import CAVEAT, by_dataset, for_people, may_share_tasks
from .status import NotebookStatuses
from .viewer import write_viewer

FOLDER, VIEWER = "figures", "items.html"
LINKS = {".pdf": "PDF", ".png": "PNG", ".csv": "CSV", ".tex": "LaTeX", ".txt": "Caption"}
SHOWN_ROWS = 30
STALE_FIGURES = "STALE.txt"
STALE_HEADING = "These figures and tables are stale. `mapreason status` gives the command that mends them."


@dataclass
class Entry:
    """A figure if it has an `image`, and otherwise a table. `rows` are the first of its numbers."""

    name: str
    title: str
    paper: str
    links: dict[str, str] = field(default_factory=dict)
    image: str = ""
    size: tuple[int, int] = (0, 0)
    alt: str = ""
    caption: str = ""
    is_withheld: bool = False
    rows: list[list[str]] = field(default_factory=list)
    has_more: bool = False


class Copies:
    """The folder of figures inside a `report`, with a copy of each file that may be shared."""

    def __init__(self, report: Path) -> None:
        self._report, self._kept = report, set[Path]()

    def entries(self, files: list[Path], shares: bool) -> list[Entry]:
        stems = dict.fromkeys(file.with_suffix("") for file in files if file.suffix in LINKS and file.is_file())
        return [self._entry(stem, set(files), shares) for stem in stems]

    def links(self, files: list[Path]) -> dict[str, str]:
        return {LINKS[file.suffix]: self._copy(file) for file in files if file.is_file()}

    def remove_others(self) -> None:
        for path in set((self._report / FOLDER).glob("*.*")) - self._kept:
            path.unlink()

    def _entry(self, stem: Path, saved: set[Path], shares: bool) -> Entry:
        files = {end: file for end in LINKS if (file := Path(f"{stem}{end}")) in saved and file.is_file()}
        entry = Entry(stem.name, *title_and_number(re.sub(r"^\d+_", "", stem.name)))
        if png := files.get(".png"):
            about = read_about(png)
            entry.alt, entry.paper = about.alt or entry.title, about.paper or entry.paper
            entry.is_withheld = not shares and about.shows != "chart"
            entry.caption = files[".txt"].read_text("utf-8", "replace") if ".txt" in files else f"{entry.title}."
            with suppress(*UNREADABLE), Image.open(png) as image:
                # The index has the caption as text. A chart has 150 dots to the inch, and a screen 100.
                width, height = image.width, int(about.caption_at or image.height)
                entry.size = (width * 2 // 3, height * 2 // 3) if ".pdf" in files else (width, height)
        if ".csv" in files:
            with suppress(csv.Error), files[".csv"].open(encoding="utf-8", errors="replace", newline="") as lines:
                rows = list(islice(csv.reader(lines), SHOWN_ROWS + 2))
                entry.rows = [list(map(_rounded, row)) for row in rows[: SHOWN_ROWS + 1]]
                entry.has_more = len(rows) > len(entry.rows)
        for end, file in files.items():
            stays = entry.is_withheld and end in (".png", ".pdf")
            entry.links[LINKS[end]] = self._address(file) if stays else self._copy(file)
        entry.image = entry.links.get("PNG", "")
        return entry

    def _copy(self, file: Path) -> str:
        self._kept.add(copy := self._report / FOLDER / file.name)
        atomic_write(copy, file.read_bytes())
        return self._address(copy)

    def _address(self, file: Path) -> str:
        return quote(Path(os.path.relpath(file, self._report)).as_posix())


def _rounded(cell: str) -> str:
    with suppress(ValueError):
        if len(cell.partition(".")[2]) > 3 and "_" not in cell:
            return f"{float(cell):.3f}" if abs(float(cell)) >= 0.001 else f"{float(cell):.1e}"
    return as_typed(cell)


def write_index(plan: Plan, statuses: NotebookStatuses, board: pd.DataFrame) -> Path:
    """Write the index and the item viewer, and put a warning on each page that is not current."""
    run, folder = plan.run, plan.run._records / "notebooks"
    copies, may_share = Copies(folder), statuses.benchmark.may_share(run.data)
    ran = [] if run.shard else [name for name in status.listed(plan, statuses) if statuses[name].record]
    executed = [path.stem for path in folder.glob("*.ipynb") if path.with_suffix(".html").exists()]
    for path in folder.glob("*.ipynb"):
        if path.stem not in executed:  # Its kernel died, perhaps with imagery on show.
            with suppress(ValueError):
                tidy_notebook(path, run)
    sections = [_section(name, plan, statuses, copies, may_share) for name in sorted({*ran, *executed})]
    saved = run.figures / "leaderboard.csv"
    write_leaderboard_latex(saved)
    links = copies.links([saved, saved.with_suffix(".tex")])
    copies.remove_others()

    try:
        viewed, no_viewer = write_viewer(folder, statuses, len(board) > 0 and not run.shard), ""
    except InputError as error:
        viewed, no_viewer = [], f"The items cannot be shown: {error}"
    shared = {"profile": run.profile, "has_viewer": bool(viewed), "not_copied": NOT_COPIED}
    header = TEMPLATES.get_template("header.html")
    for section in sections:
        if section["page"]:
            told = header.render(shared, warning=section["warning"], name=section["name"])
            refresh_page(folder / section["page"], told)
    if viewed:
        doubts = [f"Notebook {x['name']}. {x['warning']}" for x in sections if x["name"][:2] in viewed and x["stale"]]
        atomic_write(folder / VIEWER, TEMPLATES.get_template(VIEWER).render(shared, warning=" ".join(doubts[:1])))
    else:
        (folder / VIEWER).unlink(missing_ok=True)
    page = TEMPLATES.get_template("index.html").render(
        shared,
        sections=sections,
        boards=[*_boards(board, is_current=True), *_boards(_earlier_rows(saved), is_current=False)],
        links=links,
        caveat=CAVEAT,
        no_viewer=no_viewer,
    )
    atomic_write(folder / "index.html", page)
    return folder / "index.html"


def _section(name: str, plan: Plan, statuses: NotebookStatuses, copies: Copies, may_share: bool) -> dict[str, Any]:
    executed, found = plan.run._records / "notebooks" / f"{name}.ipynb", statuses[name]
    page, cells, state = executed.with_suffix(".html"), [], "Run by hand."
    if has_page := page.exists() and executed.exists():
        notebook = json.loads(executed.read_bytes())
        cells, ending = notebook["cells"], notebook["metadata"].get("mapreason", {}).get("ending")
        when = (notebook["metadata"]["papermill"].get("end_time") or "")[:16].replace("T", " ")
        state = f"Did not finish, {when} UTC." if ending is None else f"Ran {when} UTC. {ending}"
    elif found.record and not found.record.by_hand:
        state = "Did not finish."
    texts = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    shown_in = {
        output.get("metadata", {}).get("mapreason", {}).get("figure"): cell.get("id", "")
        for cell in cells
        for output in cell.get("outputs", ())
    }
    made = found.record.figures if found.record and not plan.run.shard else ()
    # A stale figure may show other imagery than the run now has.
    is_sound = not found.is_stale and not state.startswith("Did not finish")
    shares = may_share and may_share_tasks(plan.run, name, is_sound) and not statuses.is_of_other_inputs(name)
    entries = copies.entries(list(map(statuses.digests.path, made)), shares)
    order = {figure: place for place, figure in enumerate(shown_in)}
    mend = without_names(plan.command([*status.stale(plan, statuses), name]), plan.run)
    return {
        "name": name,
        "title": next((text.splitlines()[0][2:] for text in texts if text.startswith("# ")), ""),
        "page": page.name if has_page else "",
        "state": state,
        "stale": found.is_stale,
        "warning": "" if plan.run.shard else _warning(name, statuses, mend, has_page),
        "entries": sorted(entries, key=lambda entry: order.get(entry.name, len(order))),
        "cells": shown_in,
    }


def _warning(name: str, statuses: NotebookStatuses, command: str, has_page: bool) -> str:
    found = statuses[name]
    is_overtaken = has_page and found.record and found.record.by_hand
    why = found.why or ("it has since been run by hand" if is_overtaken else "")
    return f"Stale: {why}. To mend this: {command}" if why else ""


def _earlier_rows(saved: Path) -> pd.DataFrame:
    """The rows of leaderboard.csv that have stayed for want of a successor."""
    with suppress(OSError, ValueError, KeyError, AttributeError):
        last = read_leaderboard(saved)
        if len(earlier := last[last["note"].str.startswith("STALE: from an earlier run")]):
            return for_people(earlier)
    return pd.DataFrame()


def _boards(board: pd.DataFrame, is_current: bool) -> Iterator[dict[str, Any]]:
    for title, rows in by_dataset(board).items() if len(board) else ():
        shown = rows.drop(columns="dataset").to_dict("records")
        yield {"title": title, "dataset": rows["dataset"].iloc[0], "is_current": is_current, "rows": shown}


def list_stale_figures(plan: Plan, statuses: NotebookStatuses) -> list[str]:
    """Name, in a file beside them, the figures that no current notebook made. They stay until they have successors."""
    stale, lines = [], []
    records = [statuses[name].record for name in status.listed(plan, statuses)]
    claimed = {file for record in records if record for file in record.figures}
    for name in status.listed(plan, statuses):
        found = statuses[name]
        made = found.record.figures if found.record else {}
        files = {*made, *found.record.earlier_figures} if found.record else set()
        if found.reasons and not found.record:
            files = set(map(statuses.digests.name, plan.run.figures.glob(f"{name[:2]}_*"))) - claimed
        paths = [statuses.digests.path(file) for file in sorted(files) if found.reasons or file not in made]
        if names := [path.name for path in paths if path.exists()]:
            why = found.why or "its last run did not make these; delete them if you no longer need them"
            lines += [f"\n{name}: {why}", *(f"  {each}" for each in names)]
            stale += names
    listing = plan.run.figures / STALE_FIGURES
    if stale:
        atomic_write(listing, "\n".join([STALE_HEADING, *lines, ""]))
    elif listing.is_file() and listing.read_bytes().startswith(STALE_HEADING.encode()):
        listing.unlink()
    return stale
