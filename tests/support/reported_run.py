"""A small run with awkward names and replies, made in this process as notebooks would make it, and its report."""

import base64
import json
from contextlib import chdir, contextmanager
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import nbformat
import pandas as pd
from fake_servers import completion, serving
from PIL import Image
from toy_town import ToyImagery, junction

from mapreason import evaluation, m2sv, notebook, plots, runner
from mapreason._io import journal
from mapreason._pipeline import pages as report_pages
from mapreason._pipeline import status
from mapreason._pipeline.plan import make_plan

ITEMS, TALKER, LOOKER = 12, "_talker & <b>co</b>", "Looker"
MARKUP = "</script><img src=x onerror=alert(1)> $1 \\input{x} \u2028 通"
SWAP = "Egocentric–allocentric inversion"


def talk(request):
    """Always A, at length. It gives no letter for item 1, and fails on item 2."""
    number = int(request.id[1:].split("-")[0])
    if number == 2:
        raise RuntimeError("the model is down")
    ending = "Hard to say." if number == 1 else "Final answer: A"
    return evaluation.Reply(f"{MARKUP} {'Then left. ' * 200}landmark{number} {ending}", reasoning=f"Musing on {number}")


def look(request):
    looked = len(request.body["messages"]) > 1
    said = "Final answer: B" if looked else "crop(image=1, left=100, top=200, right=600, bottom=700)"
    return completion(said) | {"model": "looker-2026-05-01"}


@contextmanager
def by_hand(name, folder):
    try:
        yield notebook.begin(name, {"profile": "mine", "out": folder})
        notebook.finish()
    finally:
        journal.keep(None)


def scored(folder, licence="CC0-1.0", answers="ABC", solvers=True):
    """The run "mine" under `folder`, whose right letters go round `answers`."""
    (folder / "params").mkdir(parents=True, exist_ok=True)
    (folder / "params/mine.yml").write_text("notebooks: [1, 2, 4]\n")
    rows = [junction(n, [0, 90, 200], list("ABC"), answers[n % len(answers)]) for n in range(ITEMS)]
    rows = [row | {"id": f"j{n}-0", "place": "North" if n < 4 else "South"} for n, row in enumerate(rows)]
    imagery = ToyImagery()
    imagery.licence = licence
    with chdir(folder):
        with by_hand("01_sampling", folder) as (run, _):
            m2sv.write_blueprint(pd.DataFrame(rows), run.data / "blueprint.jsonl")
        with by_hand("02_rendering", folder):
            m2sv.build_dataset(run.data / "blueprint.jsonl", imagery, run.data / "dataset")
        items = m2sv.built_items(run.data, 0)
        with serving(look) as server:
            models = [evaluation.ConstantModel(), evaluation.PythonModel(function=talk, name=TALKER)]
            hosted = {"model": "looker", "base_url": server.url, "name": LOOKER, "limit": 3, "temperature": 0.7}
            models += [evaluation.OpenAIModel(**hosted, solver="zoom", samples=2)] * solvers
            scores = m2sv.combine(m2sv.evaluate(model, items, run.data) for model in models)
        with by_hand("04_zero_shot_eval", folder):
            m2sv.save_scores(scores, run.data, "zero_shot")
    return run, items, scores


def with_page(folder, run, items, scores):
    """Give notebook 04 a chart, a picture of an item, a table and a page, as if the runner had executed it."""
    with chdir(folder), by_hand("04_zero_shot_eval", folder) as (_, figures):
        board = evaluation.leaderboard(scores)
        figures.save(plots.accuracies(board.assign(panel=""), "run", plots.colours(scores)), "figure9_all", board, [])
        figures.picture(Image.open(items["image_sv"][0]), "first_item", items[["id", "credit"]][:1])
        figures.table(board[["run", "n"]], "table1_counts")
    shown = [
        nbformat.v4.new_output(
            "display_data",
            {"image/png": base64.b64encode((run.figures / f"{name}.png").read_bytes()).decode()},
            metadata={"image/png": {"alt": name}, "mapreason": {"figure": name, "shows": shows}},
        )
        for name, shows in {"04_figure9_all": "chart", "04_first_item": "imagery"}.items()
    ]
    links = "[self](04_zero_shot_eval.ipynb) [later](09_difficulty.ipynb) [one](../figures/other/04_first_item.png)"
    cells = [
        nbformat.v4.new_markdown_cell(f"# How well?\n{links} [manual](../docs/running.md)"),
        nbformat.v4.new_markdown_cell("From the `released` profile.", metadata={"tags": ["provenance"]}),
        nbformat.v4.new_code_cell("figures", outputs=shown),
    ]
    path = run.data / "notebooks/04_zero_shot_eval.ipynb"
    path.parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"papermill": {}, "mapreason": {"ending": ""}}), path)
    report_pages.write_page(path, run)
    record = run.data / "records/04_zero_shot_eval.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"by_hand": False, "keys": {"seed": 0}}))


def write_report(folder, *changes):
    with chdir(folder):
        plan = make_plan("mine", changes=changes)
        return runner._write_report(plan, status.statuses_of(plan))[1].parent


class Page(HTMLParser):
    """`targets` are the files that a page links or loads, and `remote` what it would load from a network."""

    def __init__(self, path):
        super().__init__()
        self.path, self.targets, self.remote, self.alts, self.ids = path, [], [], [], set()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.ids.add(given.get("id"))
        if tag == "img":
            self.alts.append(given.get("alt"))
        if address := given.get("src") or given.get("href"):
            parts = urlsplit(address)
            if parts.netloc and tag != "a":
                self.remote.append(address)
            elif not parts.scheme:
                target = (self.path.parent / unquote(parts.path)).resolve() if parts.path else self.path
                self.targets.append((target, unquote(parts.fragment)))


def faults(report):
    """All that would be broken in a copy of the folder `report`, opened with no network."""
    pages = {path.resolve(): Page(path.resolve()) for path in report.glob("*.html")}
    found = []
    for page in pages.values():
        found += [*page.remote, *(f"no alt in {page.path.name}" for alt in page.alts if not alt or "No descr" in alt)]
        for target, anchor in page.targets:
            is_there = target.is_file() and target.is_relative_to(report.resolve())
            if not is_there or (anchor and target.name != "items.html" and anchor not in pages[target].ids):
                found.append(f"{target.name}#{anchor}".rstrip("#"))
    return found
