"""How soon the item viewer opens, filters and searches in Chromium, from disk. The replies are filler."""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import sync_playwright

from mapreason import m2sv, notebook, runner
from mapreason._pipeline import status
from mapreason._pipeline.plan import make_plan

PICTURES, OPENINGS = 100, 5
SHOWN = "document.querySelector('.run') && [...document.images].every((image) => image.naturalWidth)"


def make_run(data, items, runs, characters):
    chance, ids = np.random.default_rng(0), [f"{number}-0" for number in range(items)]
    (split := data / "dataset/test").mkdir(parents=True)
    for number in range(PICTURES):
        Image.effect_noise((640, 640), 10).save(split / f"{number}.jpg")
    files = [f"{number % PICTURES}.jpg" for number in range(items)]
    known = {"id": ids, "answer": "A", "place": [f"City {n % 32}" for n in range(items)], "source": "photographs"}
    pictured = {"image_map_file_name": files, "image_sv_file_name": files[::-1], "credit": "Noise"}
    licences = {"sv_licence": "CC0-1.0", "map_licence": "CC0-1.0"}
    pd.DataFrame(known | pictured | licences).to_parquet(split / "metadata.parquet")
    arrows = {
        "azimuths": [[0.0, 90.0, 200.0]] * items,
        "labels": [list("ABC")] * items,
        "n_options": 3,
        "chance": 1 / 3,
    }
    alike = {"dataset": "large", "provenance": "", "cluster": ids, "prompt": "default", "scoring": "generate"}
    filler, tables = "lorem ipsum " * (characters // 12), []
    for run in range(runs):
        letters = chance.choice(list("ABC"), items)
        replies = {"raw": [f"{filler}word{run}x{n}." for n in range(items)], "pred": letters, "correct": letters == "A"}
        rest = {"run": f"Run {run}", "model": f"Run {run}", "status": "complete", "reasoning": "", "dollars": np.nan}
        tables.append(pd.DataFrame(known | arrows | alike | replies | rest))
    m2sv.save_scores(m2sv.combine(tables), data, "zero_shot")


def timed(label, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(f"{label}: {time.perf_counter() - wall:.2f} s, with {time.process_time() - cpu:.2f} s of Python's CPU")
    return result


def in_browser(page_file, items):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        openings = []
        for _ in range(OPENINGS):
            for context in browser.contexts:
                context.close()
            page = browser.new_context(offline=True, viewport={"width": 1440, "height": 900}).new_page()
            page.goto(f"{page_file.as_uri()}#item={items - 1}-0", wait_until="commit")
            page.wait_for_function(SHOWN)
            openings.append(page.evaluate("performance.now()") / 1000)
        print(f"open the last item, with its images: {statistics.median(openings):.2f} s (most {max(openings):.2f})")

        def until(field, value, test):
            control = page.get_by_label(field, exact=True)
            control.fill(value) if "Search" in field else control.select_option(value)
            page.wait_for_function(f"/{test}/.test(document.querySelector('.bar output').textContent)", timeout=0)

        timed("search every reply", lambda: until("Search replies", f"word0x{items - 1}.", "^1 of 1$"))
        until("Search replies", "", "of \\d+,?\\d{2,}$")
        timed("filter", lambda: until("Place", "City 0", f"of {len(range(0, items, 32)):,}$"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--characters", type=int, default=1_500, help="in each reply")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("large.yml").write_text("profile: large\n")
        make_run(Path("data/large").absolute(), options.items, options.runs, options.characters)
        plan = make_plan("large.yml")
        for label in ("write the report", "write it again, unchanged"):
            index = timed(label, lambda: runner._write_report(plan, status.statuses_of(plan))[1])
        print(
            f"the viewer's files: {sum(path.stat().st_size for path in index.parent.glob('items/*.js')) / 1e6:.0f} MB"
        )
        timed("in JupyterLab, read the run and list its items", lambda: notebook.viewer("large")._pack.index())
        in_browser(index.with_name("items.html"), options.items)


if __name__ == "__main__":
    main()
