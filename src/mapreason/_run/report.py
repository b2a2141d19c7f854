"""What a run leaves for its reader: tidy notebooks, their HTML copies, an index, and word of what is stale."""

import html
import json
import re
from pathlib import Path

import jinja2
import pandas as pd

from .._core.files import write_whole
from . import status
from .leaderboard import CAVEAT
from .plan import Plan
from .standing import Standings

INDEX = jinja2.Template(
    """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>mapreason: {{ profile }}</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
  table { border-collapse: collapse; font-size: 14px; display: block; overflow-x: auto }
  th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
  li { margin: .4rem 0 } small { color: #555; display: block } small.stale { color: #a11; font-weight: 600 }
</style>
<h1>mapreason: {{ profile }}</h1>
<h2>Notebooks</h2>
<ul>{% for page in pages %}
  <li><a href="{{ page.name | urlencode }}.html">{{ page.name }}</a>: {{ page.title }}
    <small>{{ page.state }}</small>{% if page.warning %}<small class="stale">{{ page.warning }}</small>{% endif %}</li>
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
BANNER = (
    '<p id="stale" class="tex2jax_ignore" '
    'style="position: sticky; top: 0; z-index: 9; margin: 0; padding: .6em 1em; background: #fff3cd">{}</p>'
)
STALE_FIGURES = "STALE.txt"
STALE_HEADING = "These figures and tables are stale. `mapreason status` gives the command that mends them."


def write_index(plan: Plan, standings: Standings, board: pd.DataFrame) -> Path:
    """Write a page that links to every executed notebook, and put a warning on each page that is not current."""
    folder, pages = plan.run._records / "notebooks", []
    behind = status.stale(plan, standings)
    for path in sorted(folder.glob("*.ipynb")):
        if path.with_suffix(".html").exists():
            notebook = json.loads(path.read_bytes())
            texts = ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "markdown")
            title = next((text.splitlines()[0][2:] for text in texts if text.startswith("# ")), "")
            ending = notebook["metadata"].get("mapreason", {}).get("ending")
            when = (notebook["metadata"]["papermill"].get("end_time") or "")[:16].replace("T", " ")
            state = f"Did not finish, {when} UTC." if ending is None else f"Ran {when} UTC. {ending}"
            warning = "" if plan.run.shard else _warning(path.stem, standings, plan.command([*behind, path.stem]))
            _put_banner(path.with_suffix(".html"), warning)
            pages.append({"name": path.stem, "title": title, "state": state, "warning": warning})
    page = INDEX.render(
        profile=plan.run.profile, pages=pages, columns=board.columns, rows=board.to_numpy().tolist(), caveat=CAVEAT
    )
    write_whole(folder / "index.html", page)
    return folder / "index.html"


def _warning(name: str, standings: Standings, command: str) -> str:
    standing = standings[name]
    why = standing.why or ("it has since been run by hand" if standing.record and standing.record.by_hand else "")
    return f"Stale: {why}. To mend this: {command}" if why else ""


def _put_banner(page: Path, warning: str) -> None:
    banner = BANNER.format(html.escape(warning)) if warning else ""
    text = page.read_text(encoding="utf-8")
    write_whole(page, re.sub(r'(<body[^>]*>)(<p id="stale".*?</p>)?', lambda found: found[1] + banner, text, count=1))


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
