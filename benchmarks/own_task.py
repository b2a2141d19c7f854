"""The time and memory that a user's own task takes at 1,000 and 10,000 items, and what it adds to the disk."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from mapreason import evaluation, tasks


def write_task(folder, count):
    """Each item has a picture of its own, of about 10 kB."""
    noise = np.random.default_rng(0)
    for number in range(count):
        Image.fromarray(noise.integers(0, 255, (128, 128, 3), np.uint8)).save(folder / f"{number}.jpg")
    rows = {"question": "Which?", "image": [f"{number}.jpg" for number in range(count)], "options": "x|y|z"}
    pd.DataFrame(rows).assign(answer=noise.choice(list("ABC"), count)).to_csv(folder / "task.csv", index=False)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(count, folder):
    write_task(folder, count)
    run, model = folder / "run", evaluation.RandomModel()
    before, started = peak_megabytes(), time.process_time()
    task = tasks.load(tasks.Entry(name="made up", path=str(folder / "task.csv")), run)
    loaded = time.process_time()
    evaluation.save_results(task, tasks.evaluate(model, task, run), run, "30")
    ended = time.process_time()
    written = [path for path in run.rglob("*") if path.is_file()]
    print(
        f"{count:,} items: {loaded - started:.1f} s of CPU to load and check, {ended - loaded:.1f} s to ask, score and "
        f"save; {peak_megabytes() - before:.0f} MB more memory; {sum(x.stat().st_size for x in written) / 1e6:.1f} MB "
        f"written, with {sum(path.suffix in ('.jpg', '.jpeg', '.png') for path in written)} images"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, help="one size only")
    if count := parser.parse_args().items:
        with tempfile.TemporaryDirectory() as folder:
            measure(count, Path(folder))
        return
    for count in (1000, 10_000):  # A process for each, so that each has its own peak of memory.
        subprocess.run([sys.executable, __file__, "--items", str(count)], check=True)


if __name__ == "__main__":
    main()
