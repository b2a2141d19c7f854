"""How a notebook begins, states a computed finding, and ends."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from IPython.display import display

from ._io import journal
from ._io.display import say, show_text
from ._io.errors import InputError, show_warnings_plainly

if TYPE_CHECKING:
    from ._pipeline.records import Record
    from ._pipeline.status import NotebookStatuses
    from .m2sv import RenderedImagery
    from .params import Run
    from .plots import Figures


__all__ = ["begin", "command", "count", "finish", "quote", "save_leaderboard", "say", "scenes", "stop", "viewer"]

# The notebook that is being run by hand. Under `mapreason run` the runner holds these, so as to outlive the kernel.
_begun: "tuple[NotebookStatuses, str, Record] | None" = None


def begin(name: str, parameters: Mapping[str, Any]) -> "tuple[Run, Figures]":
    """Begin the notebook of this `name`: check its settings, and say which of its inputs are stale.

    `parameters` are the notebook's variables, as `globals()` gives them. A key that is None or absent there takes its
    value from the profile, as it was last run. Returns the checked settings, and the place for the notebook's figures.
    """
    from . import params
    from ._pipeline.plan import given_to, keys_of, notebook_plan
    from ._pipeline.status import NotebookStatuses
    from .plots import Figures

    global _begun
    show_warnings_plainly()
    try:
        if not journal.kept_by_runner:
            _begun = None
            statuses = NotebookStatuses(notebook_plan(name, parameters))
            record, opened = statuses.begin(name)
            journal.keep(opened)
            _begun = statuses, name, record
            if statuses.plan.reminder:
                say(statuses.plan.reminder)
            for key in statuses.plan.unsaved:
                say(
                    f"`{key}` holds an object of this notebook's. `mapreason run` will use the profile's value instead."
                )
        settings = {key: journal.current().settings[key] for key in keys_of(name)}
        run = params.load(**settings | given_to(name, parameters))
    except InputError as error:
        sentence = [f"InputError: {error}"]
        error._render_traceback_ = lambda: sentence  # type: ignore[attr-defined]  # IPython shows just this.
        raise
    for notice in journal.current().notices:
        show_text(notice, "font-size: 14px; background: #fff3cd; color: #222; padding: .4em .8em")
    return run, Figures(run.figures, name[:2])


def finish() -> None:
    """End a notebook: record what it was made from, which `mapreason status` sets against how things are now."""
    global _begun
    if _begun is None:
        return
    from ._pipeline.results import current_leaderboard, save_leaderboard

    statuses, name, record = _begun
    _begun = None
    statuses.finish(name, record, journal.current())
    if (statuses.run.figures / "leaderboard.csv").exists() and not statuses.run.shard:
        save_leaderboard(current_leaderboard(statuses), statuses)  # With each stale row marked, as the runner saves it.


def command(run: "Run", only: str = "", verb: str = "run") -> str:
    """The command line that runs the notebooks numbered `only`, as in "05", after all those that they need or show.

    It has the profile, the folder and any changed settings of the notebook that began with `run`. With another `verb`,
    such as "annotate", it is that command.
    """
    from ._pipeline import benchmarks

    benchmark = benchmarks.named(run.benchmark)
    needed = set(filter(None, only.split(",")))
    for name, stage in sorted(benchmark.stages.items(), reverse=True):
        if name[:2] in needed:
            needed.update(stage.needs, stage.shows)
    numbers = ["--only", ",".join(sorted(needed))] if needed else []
    profile, *options = journal.current().arguments or [run.profile, "--out", str(run.out)]
    return shlex.join(["mapreason", verb, profile, *numbers, *options])


def save_leaderboard(run: "Run", figures: "Figures") -> None:
    """Bring the profile's one leaderboard up to date, with the saved scores of every notebook and task."""
    from ._pipeline.results import leaderboard_of

    figures.leaderboard(leaderboard_of(run).drop(columns=["notebook", "dollars", "answer_unit"], errors="ignore"))


def viewer(results: "Run | Path | str", out: Path | str = ".", **filters: str) -> Any:
    """The report's item viewer, for JupyterLab. `results` is the run that `begin` gave, or a profile's name or folder.

    `out` is where a named profile's data/ is. `filters` are those of the viewer's links, such as `item` and `outcome`.
    """
    from ._pipeline.results import SavedRun
    from ._pipeline.widget import Viewer

    return Viewer(SavedRun.find(results if isinstance(results, str | Path) else results.data, out), filters)


def scenes(run: "Run") -> "RenderedImagery | None":
    """What drew the street views of the benchmark that `run` has built, or None if it has none that were drawn."""
    from . import m2sv, osm

    if not (run.extracts or run.places) or (m2sv.read_dataset(run.data / "dataset")["source"] != "rendered").any():
        return None
    sampled = set(m2sv.read_blueprint(run.data / "blueprint.jsonl")["place"])
    places = [place for place in run.places if place in sampled]
    return m2sv.RenderedImagery(osm.gather_extracts(run.extracts, places, run.cache, run.sampling), run.rendering)


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 item" and "2,000 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quote(text: str) -> None:
    """Show a prompt or a reply exactly as written."""
    show_text(text, "white-space: pre-wrap; font-family: monospace; border-left: 3px solid #bbb; padding-left: 1em")


def stop(reason: str) -> NoReturn:
    """End the notebook here without failing it: `reason` says what is missing and how to get it."""
    say(reason)
    if not journal.kept_by_runner:
        # Run All has scrolled to the last cell, which may be far below the reason.
        scroll = "setTimeout(() => element.scrollIntoView({block: `center`}), 1000)"
        display({"application/javascript": scroll, "text/plain": ""}, raw=True)
    finish()
    # Papermill takes an error named SystemExit as a clean end, but the real one makes IPython print a warning.
    raise type("SystemExit", (Exception,), {"_render_traceback_": lambda self: ["The notebook ends here."]})()
