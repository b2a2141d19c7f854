"""Each executed notebook as a page that needs no network, and no file outside the report."""

import base64
import html
import json
import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import jinja2

from .._io.files import atomic_write, without_paths
from ..params import Run
from ..study import pseudonym_of
from .results import may_share

STATIC = Path(__file__).with_name("static")
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STATIC),
    autoescape=True,
    trim_blocks=True,
    finalize=lambda value: value if hasattr(value, "__html__") else without_paths(value),
)
# Beside the report's folder, so that a copy of the report takes none of it along.
WITHHELD = "withheld"
NOT_COPIED = "This imagery is not known to be free to share, so a copy of the report lacks it."
_PICTURES = {"image/png": "png", "image/jpeg": "jpg"}
_HEADER = re.compile(r'<header id="standing">.*?</header>', re.DOTALL)
_LOCAL_LINK = re.compile(r'<a data-to="([^"]*)"(?: href="[^"]*")?')


def static(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


@cache
def exporter() -> Any:
    from nbconvert import HTMLExporter

    # It warns of outputs that it cannot show. `catch_warnings` is not safe beside another thread.
    warnings.filterwarnings("ignore", module="nbconvert|jinja2|.*\\.j2")
    return HTMLExporter(template_name="basic", exclude_anchor_links=True)


def without_names(value: Any, run: Run) -> Any:
    """A text, or JSON values, less the people whom the profile names. Its settings reach notebooks and commands."""
    expert, names = run.analysis.expert, {"contact": (run.study.contact, "withheld")}
    if run.study.crowd:  # Whoever knows it can claim to have finished.
        names["completion_url"] = (run.study.crowd.completion_url, "withheld")
    if expert != type(run.analysis)().expert:
        names["expert"] = (expert, pseudonym_of(run.data / "annotations.sqlite", expert) or "withheld")

    def hidden(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: hidden(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [hidden(each) for each in value]
        for setting, (name, shown) in names.items():
            if isinstance(value, str) and name:
                found = rf"({setting}(?:&\w+;|&#x27;|[\s\"':=\\])+)(?:{_spellings(name)})(?!\w)"
                value = shown if (key, value) == (setting, name) else re.sub(found, rf"\g<1>{shown}", value)
        return value

    return hidden(value)


def _spellings(name: str) -> str:
    """A pattern for `name` as Python, JSON, a shell and HTML write it."""
    plain = {name, name.encode("unicode_escape").decode().replace('"', '\\"'), json.dumps(name)[1:-1]}
    plain |= {each.replace("'", "'\"'\"'") for each in plain}
    return "|".join(map(re.escape, plain | set(map(html.escape, plain))))


def tidy_notebook(path: Path, run: Run) -> Any:
    """Have the executed notebook at `path` name its profile, and hold no name, path or unlicensed imagery."""
    import nbformat

    notebook = nbformat.from_dict(without_paths(without_names(nbformat.read(path, as_version=4), run)))
    for cell in notebook.cells:
        if "provenance" in cell.metadata.get("tags", ()):
            cell.source = f"*These outputs are from the `{run.profile}` profile.*"
    shares = may_share(run, path.stem, is_finished=notebook.metadata.get("mapreason", {}).get("ending") is not None)
    for number, output in enumerate(_shown(notebook)):
        if not shares and output.metadata.get("mapreason", {}).get("shows") != "chart":
            _withhold(output, path.parent, f"{path.stem}-{number}")
    atomic_write(path, nbformat.v4.writes(notebook) + "\n")
    return notebook


def _shown(notebook: Any) -> list[Any]:
    return [output for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]


def write_page(path: Path, run: Run) -> None:
    """Tidy the executed notebook at `path`, and write its page."""
    notebook = tidy_notebook(path, run)
    for output in _shown(notebook):  # A widget is nothing without its kernel.
        if output.data.pop("application/vnd.jupyter.widget-view+json", None):
            output.data["text/plain"] = "This part is interactive, and needs JupyterLab."
    body, _ = exporter().from_notebook_node(notebook, {"metadata": {"name": path.stem}})
    body = re.sub(r'<a href="([^"]*)"', _link, body)
    page = TEMPLATES.get_template("notebook.html").render(profile=run.profile, name=path.stem, body=body)
    atomic_write(path.with_suffix(".html"), page)


def _withhold(output: Any, report: Path, name: str) -> None:
    for kind in [kind for kind in _PICTURES if kind in output.data]:
        file = f"{WITHHELD}/{name}.{_PICTURES[kind]}"
        atomic_write(report.parent / file, base64.b64decode(output.data.pop(kind)))
        alt = html.escape(output.metadata.get(kind, {}).get("alt", "A picture"))
        output.data["text/html"] = f'<img src="../{quote(file)}" alt="{alt}"><p><small>{NOT_COPIED}</small></p>'


def _link(found: re.Match[str]) -> str:
    """A link to another notebook or to a figure becomes one that `refresh_page` makes work, if the report has that."""
    address = urlsplit(html.unescape(found[1])) if "[" not in found[1] else urlsplit("")
    if address.scheme or address.netloc or not address.path:
        return found[0]
    target = Path(unquote(address.path))
    folder = "figures/" if "figures" in target.parts else ""
    return f'<a data-to="{folder}{quote(re.sub(r"[.]ipynb$", ".html", target.name))}"'


def refresh_page(page: Path, header: str) -> None:
    """Give a page its `header`, and the links whose targets the report now has."""

    def link(found: re.Match[str]) -> str:
        if (page.parent / unquote(found[1])).is_file():
            return f'<a data-to="{found[1]}" href="{found[1]}"'
        return f'<a data-to="{found[1]}"'

    text = _HEADER.sub(lambda _: header, page.read_text(encoding="utf-8"), count=1)
    atomic_write(page, _LOCAL_LINK.sub(link, text))
