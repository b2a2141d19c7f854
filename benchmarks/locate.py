"""How well the matcher finds a camera in a city that it never saw, and with the views shuffled.

    python benchmarks/locate.py UNSEEN_EXTRACT [--run data/quickstart] [--cameras 200] [--widths 250 1000]

The matcher is that of a finished run of `quickstart`, whose `rendering` is used too.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mapreason import m2sv, params, stats
from mapreason.m2sv.tasks.locate import PoseSearch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("unseen", type=Path)
    parser.add_argument("--run", type=Path, default=Path("data/quickstart"))
    parser.add_argument("--cameras", type=int, default=200)
    parser.add_argument("--widths", type=int, nargs="+", default=[250, 1000])
    options = parser.parse_args()
    rendering = params.load("quickstart", rendering=None).rendering
    if not (matcher := m2sv.Matcher.latest(options.run)):
        parser.error(f"{options.run} has no matcher; train it with: mapreason run quickstart --only 01,02,08")

    with tempfile.TemporaryDirectory() as work:
        settings = m2sv.Locating(cameras=options.cameras, widths_m=options.widths)
        task = m2sv.Locate(work, {options.unseen.name: options.unseen}, settings, rendering)
        search = PoseSearch(folder=Path(work, "locate/roads"), matcher=matcher, trained_width_m=rendering.map_width_m)
        scores = [task.ask(search).assign(views="own")]
        views = np.roll(task.items["image_sv"], -len(settings.widths_m))
        swapped = task.items.assign(images=[list(pair) for pair in zip(task.items["image_map"], views, strict=True)])
        scores.append(task.with_items(swapped).ask(search).assign(views="the next camera's"))
        recall = stats.accuracy_table(task.within(pd.concat(scores), metres=10), ["views", "width_m"])
    print(recall.rename(columns={"accuracy": "within 10 m"}).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
