"""Time finding every junction of an extract, and reading and auditing a long blueprint.

python benchmarks/junctions.py [EXTRACT] [--rows 200000]
"""

import argparse
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def timed(step):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"{step}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU, peak {peak_mb:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("extract", nargs="?", type=Path, default=Path(__file__).parent.parent / "data/Helsinki.osm.pbf")
    parser.add_argument("--rows", type=int, default=200_000, help="length of the blueprint")
    arguments = parser.parse_args()

    with timed("junctions, with imports"):
        from mapreason import m2sv

        found = m2sv.junctions(arguments.extract)
    print(f"  {len(found):,} usable junctions in {arguments.extract.name}")
    with timed("sample"):
        blueprint, _ = m2sv.sample({"place": arguments.extract})
    blueprint = blueprint.sample(arguments.rows, replace=True, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        with timed(f"write {arguments.rows:,} rows"):
            m2sv.write_blueprint(blueprint, Path(folder, "blueprint.jsonl"))
        with timed("read them"):
            blueprint = m2sv.read_blueprint(Path(folder, "blueprint.jsonl"))
    with timed("audit them"):
        m2sv.audit(blueprint)


if __name__ == "__main__":
    main()
