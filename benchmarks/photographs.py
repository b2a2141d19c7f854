"""Samples and builds a benchmark of photographs against a loopback stand-in for Google, and reports speed and memory.

python benchmarks/photographs.py --items 1000
python benchmarks/photographs.py --items 20000 --failing 0.05
python benchmarks/photographs.py --street panoramax
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import fake_imagery
from osm_files import Town

from mapreason import m2sv

PLACES = 32


def serve(pipe, options):
    world = fake_imagery.World(options.delay_ms / 1000, options.failing, options.coverage)
    for seed in range(fake_imagery.PHOTOGRAPHS):  # A real service does not spend our cores on making its pictures.
        for side in {options.size, 640}:
            fake_imagery.photograph(side, seed)
    world.panorama_width = 2048  # That of the open services' standard copy.
    fake_imagery.panorama_file(200, world.panorama_width)
    with fake_imagery.serving(world):
        pipe.send(world.url)
        pipe.recv()
        pipe.send((len(world.seen), world.billed.total(), len(world.billed)))


@contextmanager
def measured(step, items, server):
    """The CPU time and memory are those of this process, its workers and the stand-in together."""
    me, stand_in, peak, done = psutil.Process(), psutil.Process(server.pid), [0], threading.Event()

    def watch():
        while not done.wait(0.25):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in (me, *me.children())))

    def cpu_ms():
        return 1000 * sum(os.times()[:4]) / items, 1000 * sum(stand_in.cpu_times()[:2]) / items

    threading.Thread(target=watch, daemon=True).start()
    before, started = cpu_ms(), time.monotonic()
    yield
    done.set()
    wall = time.monotonic() - started
    ours, theirs = (now - then for now, then in zip(cpu_ms(), before, strict=True))
    rates = f"{items / wall:7.1f} items/s, {ours + theirs:5.1f} ms of CPU an item ({theirs:.1f} the stand-in's)"
    print(f"{step:12} {wall:6.1f} s, {rates}, peak {peak[0] / 1e6:,.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, default=1000)
    parser.add_argument("--size", type=int, default=640, help="side of the images, in pixels")
    parser.add_argument("--delay-ms", type=float, default=50)
    parser.add_argument("--failing", type=float, default=0, help="share of requests that fail")
    parser.add_argument("--coverage", type=float, default=0.8, help="share of junctions that have a panorama")
    parser.add_argument("--street", choices=["google", "panoramax"], default="google")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--unrounded", action="store_true", help="no two arrows alike, so that none can be reused")
    options = parser.parse_args()
    os.environ.update(fake_imagery.ENVIRONMENT)
    pipe, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs, options), daemon=True)
    server.start()
    at = fake_imagery.addresses(pipe.recv())
    google = at["google"] | {"requests_per_second": 400}
    street = google if options.street == "google" else at[options.street]
    sources = m2sv.Sources(street=street, overhead=google | {"zoom": 19}, accept_google_terms=True, max_dollars=1e6)
    rendering = m2sv.Rendering(size=options.size, map_width_m=192, workers=options.workers)
    sampling = m2sv.Sampling(total=options.items, max_per_place=None, items_per_junction="one")

    with tempfile.TemporaryDirectory() as scratch:
        folder, side = Path(scratch), math.ceil(math.sqrt(1.3 * options.items / options.coverage / PLACES)) + 2
        towns = {f"Town {n}": Town(lat=n, first_id=n * 10**6 + 1).grid(side, side) for n in range(PLACES)}
        extracts = {name: town.save(folder / f"{name}.osm") for name, town in towns.items()}
        del towns
        imagery = m2sv.Photographs(sources, folder / "cache", rendering)
        sample = m2sv.sample  # Imports are not timed.
        with measured("sample", options.items, server):
            blueprint, _ = sample(extracts, sampling, 0, rendering.map_width_m, imagery)
            if options.unrounded:
                turns = [(number + 1) / (options.items + 1) for number in range(len(blueprint))]
                blueprint["azimuths"] = [
                    [each + turn for each in arms] for arms, turn in zip(blueprint["azimuths"], turns, strict=True)
                ]
                blueprint["answer_heading"] += turns
            m2sv.write_blueprint(blueprint, folder / "blueprint.jsonl")
        for step in ("build", "build again"):
            with measured(step, options.items, server):
                dataset = m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    pipe.send("stop")
    requests, billed, distinct = pipe.recv()
    print(f"{len(dataset):,} of {options.items:,} items, {requests:,} requests, {billed:,} billed, ", end="")
    print(f"{billed - distinct:,} of them twice")


if __name__ == "__main__":
    main()
