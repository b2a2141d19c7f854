"""Time and peak memory up to 200,000 blueprint rows and 100,000 predictions, each step in a process of its own."""

import argparse
import contextlib
import functools
import io
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import matplotlib
import pandas as pd
from PIL import Image

import mapreason
from mapreason import evaluation, m2sv, plots, stats
from mapreason.evaluation import Backend, Reply

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
ROWS, PREDICTIONS, RUNS = 200_000, 100_000, 5
REASONING = "Along **arrow B** the tall house would be on the left, but the view has it on the right.\n" * 11
SHAPES = ([0, 90, 180], [0, 90, 180, 270], [0, 100, 230], [0, 150])


class StandIn(evaluation.RandomModel):
    """Writes a thousand characters, and then guesses."""

    def open(self):
        backend = Backend()
        backend.batch_size = 1000
        backend.answer = lambda requests: [
            Reply(rf"{REASONING}Final answer: \boxed{{{random.choice(each.options)}}}") for each in requests
        ]
        return backend


def make_blueprint(count):
    """Two items for each junction, in 32 places."""
    rows = []
    for number in range(count):
        junction, arm = divmod(number, 2)
        azimuths = [
            round((each * (1 + junction % 50 / 500) + junction * 0.37) % 360, 6) for each in SHAPES[junction % 4]
        ]
        names = {"id": f"{junction}-{arm}", "intersection_id": str(junction), "cluster": str(junction), "split": "test"}
        where = {"place": f"Town {junction % 32}", "lat": 10 + junction * 1e-4, "lng": 20.5, "azimuths": azimuths}
        asked = {"labels": list("ABCD"[: len(azimuths)]), "answer": "AB"[arm], "answer_heading": azimuths[arm]}
        rows.append(names | where | asked | {"params": {"min_angle_deg": 15, "map_width_m": 160, "seed": 0}})
    return pd.DataFrame(rows)


def make_items(folder, count):
    """They share two images: benchmarks/evaluation.py measures the reading of many."""
    items = make_blueprint(count).drop(columns="params")
    shared = {"dataset": "made up", "source": "rendered", "provenance": "", "question": "", "credit": ""}
    options = items.labels.map(len)
    images = dict.fromkeys(["image_map", "image_sv"], folder / "image.jpg")
    return items.assign(**shared, **images, options=items.labels, n_options=options, chance=1 / options)


def make_files(folder, count):
    Image.new("RGB", (64, 64)).save(folder / "image.jpg")
    items = make_items(folder, count)
    items.to_pickle(folder / "items.pickle")
    with contextlib.redirect_stderr(io.StringIO()):
        replies = evaluation.evaluate(StandIn(), m2sv.Prompt().requests(items), folder / "predictions")
    theirs = replies[["id", "raw"]].assign(pred=replies.raw.str[-2], gold=items.answer)
    (folder / "theirs.json").write_text(json.dumps({"results": theirs.to_dict("records")}))
    replies[["id", "raw"]].to_csv(folder / "mine.csv", index=False)
    scores = evaluation.import_answers(folder / "theirs.json", m2sv.ArrowTask(items), folder)
    # The same number of predictions, as several runs on a share of the items each.
    runs, each = [], count // RUNS
    for run in range(RUNS):
        guesses = scores.pred[:each].sample(frac=1, random_state=run).to_numpy()
        runs.append(scores[:each].assign(run=f"Run {run}", pred=guesses, correct=guesses == scores.answer[:each]))
    m2sv.combine(runs).to_pickle(folder / "scores.pickle")


def run_notebook(name, folder):
    """All of a notebook's cells, with no figure written."""
    cells = json.loads((NOTEBOOKS / f"{name}.ipynb").read_text())["cells"]
    names = {"display": print}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"profile": "size", "out": str(folder.parents[1]), "models": []}


# Each step loads its input, and returns the call to measure.


def write_blueprint(folder, count):
    return functools.partial(m2sv.write_blueprint, make_blueprint(count), folder / "blueprint.jsonl")


def read_blueprint(folder, count):
    return functools.partial(m2sv.read_blueprint, folder / "blueprint.jsonl")


def audit_blueprint(folder, count):
    return functools.partial(m2sv.audit, make_blueprint(count))


def read_log(folder, count):
    return functools.partial(mapreason.read_predictions, next(folder.glob("predictions/*")))


def read_json(folder, count):
    return functools.partial(mapreason.read_predictions, folder / "theirs.json")


def read_csv(folder, count):
    return functools.partial(mapreason.read_predictions, folder / "mine.csv")


def resume_and_score(folder, count):
    return functools.partial(m2sv.evaluate, StandIn(), pd.read_pickle(folder / "items.pickle"), folder)


def save_scores(folder, count):
    # Notebook 04 reads this stage, and does not replace it.
    return functools.partial(m2sv.save_scores, pd.read_pickle(folder / "scores.pickle"), folder, "people")


def read_scores(folder, count):
    return functools.partial(m2sv.read_scores, folder)


def leaderboard(folder, count):
    return functools.partial(evaluation.leaderboard, m2sv.read_scores(folder))


def paired_test(folder, count):
    first, second = ([random.random() < share for _ in range(count)] for share in (0.5, 0.51))
    return functools.partial(stats.paired_test, first, second, [number // 4 for number in range(count)])


def notebook_04(folder, count):
    (folder / "dataset").mkdir()
    mock.patch.object(m2sv, "built_items", return_value=make_items(folder, count // RUNS)).start()
    return functools.partial(run_notebook, "04_zero_shot_eval", folder)


def notebook_09(folder, count):
    return functools.partial(run_notebook, "09_difficulty", folder)


STEPS = {
    **dict.fromkeys([write_blueprint, read_blueprint, audit_blueprint], ROWS),
    **dict.fromkeys([read_log, read_json, read_csv, resume_and_score, save_scores, read_scores], PREDICTIONS),
    **dict.fromkeys([leaderboard, paired_test, notebook_04, notebook_09], PREDICTIONS),
}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(step, folder, count):
    libraries = peak_megabytes()
    call = step(folder, count)
    with contextlib.redirect_stdout(io.StringIO()), mock.patch.object(plots.Figures, "save"):
        started = time.process_time()
        call()
        return time.process_time() - started, peak_megabytes() - libraries


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1], help="of the full sizes")
    options = parser.parse_args()
    matplotlib.use("Agg")
    for name in ("scipy.stats", "statsmodels.api", "mapreason.params", "mapreason.notebook"):
        __import__(name)  # Imports are no part of any step.

    print("CPU seconds, and peak MB above the loaded libraries, with the step's input. Replies have 1,000 characters.")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {share: Path(scratch, str(share), "data", "size") for share in options.shares}
        for share, folder in folders.items():
            folder.mkdir(parents=True)
            apart(make_files, folder, round(PREDICTIONS * share))
        for step, full in STEPS.items():
            print(f"{step.__name__.replace('_', ' '):<17}", end="", flush=True)
            for share, folder in folders.items():
                seconds, megabytes = apart(measure, step, folder, count := round(full * share))
                print(f" | {count:>7,}: {seconds:5.1f} s {megabytes:5,.0f} MB", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
