"""Time and memory to cut a very large map for two models in three views.

python benchmarks/maps.py [MAP]

With no MAP, it makes a palette image of the size of a real nautical chart, 107 megapixels.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

from _chart import made_chart

from mapreason.evaluation import OpenAIModel
from mapreason.mapqa.maps import prepare

QUESTIONS = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("map", nargs="?", type=Path)
    path = parser.parse_args().map
    models = [OpenAIModel(model="takes 20"), OpenAIModel(model="takes 100", max_images=100)]
    with tempfile.TemporaryDirectory() as folder:
        path = path or made_chart(folder)
        wanted = [([path], model, view) for model in models for view in ("tiles", "downscaled", "overview")]
        for step in ("first run", "second run"):
            started = time.perf_counter()
            shown = prepare(wanted * QUESTIONS, Path(folder))
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            print(f"{step}: {time.perf_counter() - started:.1f} s, peak {peak_mb:.0f} MB")
        for (_, model, view), each in zip(wanted, shown, strict=False):
            megabytes = sum(image.stat().st_size for image in each.images) / 1e6
            print(f"  {model.model}, {view}: {len(each.images)} images, {megabytes:.1f} MB, scale {each.scale:.2f}")


if __name__ == "__main__":
    main()
