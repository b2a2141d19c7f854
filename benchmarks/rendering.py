"""Image pairs a second, and memory.

    python benchmarks/rendering.py [EXTRACT ...] [--pairs 600] [--workers 2]

No two items share a map here, so every pair costs a base map, its arrows and a street view. The time includes starting
the workers and loading the scenes and the compiled code, but not compiling it, which an installation does once.
"""

import argparse
import contextlib
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from mapreason import m2sv
from mapreason.m2sv.dataset_images import Job, image_names, make_images


def megabytes() -> float:
    """The memory of this process and its workers."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children()):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("extracts", nargs="*", type=Path, default=[Path(__file__).parents[1] / "data/Helsinki.osm.pbf"])
    parser.add_argument("--pairs", type=int, default=600)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    extracts = {str(path): path for path in options.extracts}
    items = m2sv.sample(extracts)[0].sample(options.pairs, replace=True, random_state=0, ignore_index=True)
    items["id"] = items.index.astype(str)
    for column in ("lat", "sv_lat"):  # A tenth of a millimetre apart, so that no file is shared.
        items[column] += items.index * 1e-9
    imagery = m2sv.RenderedImagery(extracts, m2sv.Rendering(workers=options.workers))
    with ProcessPoolExecutor(1) as other:  # Leaves this process without a scene that the workers lack.
        for draw in (imagery.overhead, imagery.street_view):
            other.submit(draw, items.iloc[0].to_dict()).result()
    measure(items, imagery)
    print(f"Once started, a pair takes {once_started(items.head(60), imagery):.0f} ms of CPU")


def once_started(items: pd.DataFrame, imagery: m2sv.RenderedImagery) -> float:
    """The CPU milliseconds of a pair, in this process."""
    bytes(30 * 2**20)  # As in a worker, so that glibc keeps the pictures' buffers.
    seconds = []
    with tempfile.TemporaryDirectory() as temporary:
        for item in items.sort_values("place").to_dict("records"):
            paths = {kind: Path(temporary, name) for kind, name in image_names(item, imagery).items()}
            start = time.process_time()
            make_images(imagery, [Job(kind, path, item, paths["image_base"]) for kind, path in paths.items()])
            seconds.append(time.process_time() - start)
    return float(np.mean(seconds[1:])) * 1000


def measure(items: pd.DataFrame, imagery: m2sv.RenderedImagery) -> None:
    """Report on one build."""
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(1) as thread:
        folder, memory = Path(temporary), []
        m2sv.write_blueprint(items, folder / "blueprint.jsonl")
        start, cpu = time.perf_counter(), sum(os.times()[:4])
        build = thread.submit(m2sv.build_dataset, folder / "blueprint.jsonl", imagery, folder / "dataset")
        while not build.done():
            memory.append(megabytes())
            time.sleep(0.25)
        seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
        assert build.result().attrs["drawn"] == 3 * len(items)
        disk = sum(path.stat().st_size for path in folder.rglob("*.jpg"))
        start = time.perf_counter()
        assert m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset").attrs["drawn"] == 0
        again = time.perf_counter() - start

    quarters = ", ".join(f"{quarter.max():.0f}" for quarter in np.array_split(memory, 4) if quarter.size)
    print(f"{len(items)} pairs in {seconds:.1f} s, or {len(items) / seconds:.1f} pairs/s")
    print(f"  CPU: {cpu / len(items) * 1000:.0f} ms a pair; disk: {disk / len(items) / 1000:.0f} kB a pair")
    print(f"  Peak memory of all processes in each quarter of the run: {quarters} MB")
    print(f"  A second build: {again:.2f} s")


if __name__ == "__main__":
    main()
