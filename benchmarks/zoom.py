"""What a large map costs the study page's server: cutting it once, with several people waiting, and each tile after."""

import argparse
import resource
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _chart import made_chart

from mapreason._io.files import file_digest
from mapreason.study.images import TILE, Pyramids, image_size


def measure(paths, people, folder):
    maps, digests = Pyramids(folder), {path: file_digest(path) for path in paths}
    started = time.process_time()
    with ThreadPoolExecutor(people * len(paths)) as pool:
        list(pool.map(lambda path: maps.read(path, digests[path], None), paths * people))
    cutting, reads = time.process_time() - started, []
    for path, digest in digests.items():
        for column in range(image_size(path)[0] // TILE):
            started = time.process_time()
            maps.read(path, digest, (0, column, 0))
            reads.append(time.process_time() - started)
    stored = sum(file.stat().st_size for file in maps.folder.iterdir())
    print(f"cutting: {cutting:.1f} s of CPU, into {stored / 1e6:.0f} MB")
    print(f"a tile: {statistics.median(reads) * 1000:.1f} ms of CPU")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path, nargs="*", help="scans of over 2,048 pixels a side; else one is made")
    parser.add_argument("--people", type=int, default=8, help="how many ask for each map at once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(options.maps or [made_chart(folder)], options.people, Path(folder))


if __name__ == "__main__":
    main()
