"""What a run leaves for its reader: a folder with its results, items and notebooks, and word of what is stale."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from .._core.errors import InputError
from .._core.files import write_whole
from .._core.last_leaderboard import read_leaderboard
from .._core.latex import write_leaderboard_latex
from . import leaderboard, report_pages, status
from .plan import Plan
from .report_figures import Copies
from .report_pages import NOT_COPIED, TEMPLATES
from .standing import Harm, Standings
from .viewer import files as viewer_files

VIEWER = "items.html"
STALE_FIGURES = "STALE.txt"
STALE_HEADING = "These figures and tables are stale. `mapreason status` gives the command that mends them."


def write_index(plan: Plan, standings: Standings, board: pd.DataFrame) -> Path:
    """Write the index and the item viewer, and put a warning on each page that is not current."""
    run, folder = plan.run, plan.run._records / "notebooks"
    copies, may_share = Copies(folder), standings.benchmark.may_share(run.data)
    ran = [] if run.shard else [name for name in status.listed(plan, standings) if standings[name].record]
    executed = [path.stem for path in folder.glob("*.ipynb") if path.with_suffix(".html").exists()]
    for path in folder.glob("*.ipynb"):
        if path.stem not in executed:  # Its kernel died, perhaps with imagery on show.
            with suppress(ValueError):
                report_pages.tidy(path, run, may_share)
    sections = [_section(name, plan, standings, copies, may_share) for name in sorted({*ran, *executed})]
    saved = run.figures / "leaderboard.csv"
    write_leaderboard_latex(saved)
    links = copies.links([saved, saved.with_suffix(".tex")])
    copies.remove_others()

    try:
        viewed, no_viewer = viewer_files.write(folder, standings, len(board) > 0 and not run.shard), ""
    except InputError as error:
        viewed, no_viewer = [], f"The items cannot be shown: {error}"
    shared = {"profile": run.profile, "has_viewer": bool(viewed), "not_copied": NOT_COPIED}
    header = TEMPLATES.get_template("header.html")
    for section in sections:
        if section["page"]:
            told = header.render(shared, warning=section["warning"], name=section["name"])
            report_pages.refresh(folder / section["page"], told)
    if viewed:
        doubts = [f"Notebook {x['name']}. {x['warning']}" for x in sections if x["name"][:2] in viewed and x["harm"]]
        write_whole(folder / VIEWER, TEMPLATES.get_template(VIEWER).render(shared, warning=" ".join(doubts[:1])))
    else:
        (folder / VIEWER).unlink(missing_ok=True)
    page = TEMPLATES.get_template("index.html").render(
        shared,
        title=standings.benchmark.title,
        sections=sections,
        boards=[*_by_dataset(board, is_current=True), *_by_dataset(_earlier_rows(saved, standings), is_current=False)],
        links=links,
        caveat=leaderboard.CAVEAT,
        no_viewer=no_viewer,
    )
    write_whole(folder / "index.html", page)
    return folder / "index.html"


def _section(name: str, plan: Plan, standings: Standings, copies: Copies, may_share: bool) -> dict[str, Any]:
    executed, standing = plan.run._records / "notebooks" / f"{name}.ipynb", standings[name]
    page, cells, state = executed.with_suffix(".html"), [], "Run by hand."
    if has_page := page.exists() and executed.exists():
        if not report_pages.is_ours(page):
            report_pages.write(executed, plan.run, may_share)
        notebook = json.loads(executed.read_bytes())
        cells, ending = notebook["cells"], notebook["metadata"].get("mapreason", {}).get("ending")
        when = (notebook["metadata"]["papermill"].get("end_time") or "")[:16].replace("T", " ")
        state = f"Did not finish, {when} UTC." if ending is None else f"Ran {when} UTC. {ending}"
    elif standing.record and not standing.record.by_hand:
        state = "Did not finish."
    texts = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    shown_in = {
        output.get("metadata", {}).get("mapreason", {}).get("figure"): cell.get("id", "")
        for cell in cells
        for output in cell.get("outputs", ())
    }
    made = standing.record.figures if standing.record and not plan.run.shard else ()
    # A stale figure may show other imagery than the run now has.
    entries = copies.entries(list(map(standings.digests.path, made)), may_share and standing.harm < Harm.WRONG)
    order = {figure: place for place, figure in enumerate(shown_in)}
    mend = report_pages.without_names(plan.command([*status.stale(plan, standings), name]), plan.run)
    return {
        "name": name,
        "title": next((text.splitlines()[0][2:] for text in texts if text.startswith("# ")), ""),
        "page": page.name if has_page else "",
        "state": state,
        "harm": standing.harm,
        "warning": "" if plan.run.shard else _warning(name, standings, mend, has_page),
        "entries": sorted(entries, key=lambda entry: order.get(entry.name, len(order))),
        "cells": shown_in,
    }


def _warning(name: str, standings: Standings, command: str, has_page: bool) -> str:
    standing = standings[name]
    is_overtaken = has_page and standing.record and standing.record.by_hand
    why = standing.why or ("it has since been run by hand" if is_overtaken else "")
    return f"Stale: {why}. To mend this: {command}" if why else ""


def _earlier_rows(saved: Path, standings: Standings) -> pd.DataFrame:
    """The rows of leaderboard.csv that have stayed for want of a successor."""
    with suppress(OSError, ValueError, KeyError, AttributeError):
        last = read_leaderboard(saved)
        if len(earlier := last[last["note"].str.startswith("STALE: from an earlier run")]):
            return leaderboard.for_people(earlier.assign(harm=Harm.NONE), standings.benchmark)
    return pd.DataFrame()


def _by_dataset(board: pd.DataFrame, is_current: bool) -> list[dict[str, Any]]:
    groups = board.groupby(["dataset", "source"], sort=False) if "dataset" in board else ()
    return [
        {"dataset": name, "source": source, "is_current": is_current}
        | {"rows": rows.drop(columns=["dataset", "source"]).to_dict("records")}
        for (name, source), rows in groups
    ]


def list_stale_figures(plan: Plan, standings: Standings) -> list[str]:
    """Name, in a file beside them, the figures that no current notebook made. They stay until they have successors."""
    found, lines = [], []
    records = [standings[name].record for name in status.listed(plan, standings)]
    claimed = {file for record in records if record for file in record.figures}
    for name in status.listed(plan, standings):
        standing = standings[name]
        made = standing.record.figures if standing.record else {}
        files = {*made, *standing.record.earlier_figures} if standing.record else set()
        if standing.reasons and not standing.record:
            files = set(map(standings.digests.name, plan.run.figures.glob(f"{name[:2]}_*"))) - claimed
        paths = [standings.digests.path(file) for file in sorted(files) if standing.reasons or file not in made]
        if names := [path.name for path in paths if path.exists()]:
            why = standing.why or "its last run did not make these; delete them if you no longer need them"
            lines += [f"\n{name}: {why}", *(f"  {each}" for each in names)]
            found += names
    listing = plan.run.figures / STALE_FIGURES
    if found:
        write_whole(listing, "\n".join([STALE_HEADING, *lines, ""]))
    elif listing.is_file() and listing.read_bytes().startswith(STALE_HEADING.encode()):
        listing.unlink()
    return found
