"""Builds a benchmark from tiny made-up pairs, and reports the time and the most memory that it took.

python benchmarks/pairs.py 1000
python benchmarks/pairs.py 50000
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from mapreason import m2sv


def write_pairs(folder, count):
    """Every picture differs, and the cameras stand 30 m apart on a grid."""
    random = np.random.default_rng(0)
    with (folder / "pairs.csv").open("w") as listing:
        listing.write("ground,overhead,heading,fov,lat,lng\n")
        for number in range(count):
            for name, shape in {"ground": (32, 64, 3), "overhead": (32, 32, 3)}.items():
                Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(folder / f"{name}{number}.jpg")
            row, column = divmod(number, 20)
            listing.write(f"ground{number}.jpg,overhead{number}.jpg,0,360,{row * 27e-5:.6f},{column * 27e-5:.6f}\n")
    return m2sv.Pairs(path=folder / "pairs.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=int)
    parser.add_argument("--size", type=int, default=64, help="side of an item's images, in pixels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pairs, plan = write_pairs(folder, options.pairs), folder / "blueprint.jsonl"

        def build():
            imagery = m2sv.PairImages(pairs, m2sv.Rendering(size=options.size, workers=1))
            return f"{m2sv.build_dataset(plan, imagery, folder / 'dataset').attrs['drawn']:,} images"

        def sample():
            blueprint = m2sv.sample_pairs(pairs)
            m2sv.write_blueprint(blueprint, plan)
            return f"{len(blueprint):,} items"

        for name, step in [("sample", sample), ("build", build), ("build again", build)]:
            started = time.process_time()
            made = step()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{name}: {made} in {time.process_time() - started:.1f} s of CPU; at most {peak:.0f} MB so far")


if __name__ == "__main__":
    main()
