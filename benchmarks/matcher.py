"""The matcher's accuracy on a city that it never saw. The target is 90%, with cameras up to 5 m off the junction.

    python benchmarks/matcher.py [UNSEEN_EXTRACT ...] [--steps 500] [--extra-views 600] [--seeds 0] [--keep DIR]

It is trained as in `quickstart`, on the train split of the two shipped extracts, and asked about every arm of up to
200 junctions of each unseen extract. By default that is london.osm.pbf in $MAPREASON_TEST_DATA/osm. With no unseen
extract, only the shipped extracts' test split is scored.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from mapreason import m2sv, params, stats

SHIPPED = {name: Path(__file__).parents[1] / f"data/{name}.osm.pbf" for name in ("Helsinki", "test")}
ALL_TEST = m2sv.Sampling(
    train_share=0, validation_share=0, test_share=1, items_per_junction="every_arm", max_per_place=200
)


@contextmanager
def timed(what: str) -> Iterator[None]:
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    yield
    print(f"{what}: {time.perf_counter() - start:.0f} s, {sum(os.times()[:4]) - cpu:.0f} s of CPU", flush=True)


def build(extracts: dict[str, Path], sampling: m2sv.Sampling, folder: Path) -> pd.DataFrame:
    blueprint = m2sv.sample(extracts, sampling)[0]
    m2sv.write_blueprint(blueprint, folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", m2sv.RenderedImagery(extracts), folder / "dataset")
    return m2sv.built_items(folder, seed=0).merge(blueprint[["id", "sv_distance_m"]])


def report(name: str, scores: pd.DataFrame) -> None:
    value, low, high = stats.accuracy(scores["correct"], scores["cluster"])
    print(f"  {name}: {value:.1%} ({low:.1%} to {high:.1%}) of {len(scores)}; chance {scores['chance'].mean():.1%}")


def main() -> None:
    defaults = params.Run().matcher
    london = Path(os.environ.get("MAPREASON_TEST_DATA", "."), "osm", "london.osm.pbf")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("unseen", nargs="*", type=Path, default=[london] if london.exists() else [])
    parser.add_argument("--steps", type=int, default=defaults.steps)
    parser.add_argument("--extra-views", type=int, default=defaults.extra_views)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep images and weights for the next run")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        home = work / "shipped"
        with timed("Drawing the data sets"):
            asked = {"test split": build(SHIPPED, m2sv.Sampling(), home)}
            asked |= {x.name: build({x.name: x}, ALL_TEST, work / f"unseen-{x.name}") for x in options.unseen}
        with timed("Drawing the extra views"):
            settings = defaults.model_copy(update={"extra_views": options.extra_views})
            training = m2sv.matcher_items(home, SHIPPED, settings, m2sv.Rendering())
        for seed in options.seeds:
            with timed(f"Training on {len(training)} items for {options.steps} steps, seed {seed}"):
                matcher = m2sv.Matcher.train(training, home, options.steps, seed=seed)
            for name, items in asked.items():
                scores = m2sv.evaluate(matcher, items, work)
                report(name, scores)
                report("  camera 4 to 5 m off", scores[items["sv_distance_m"] >= 4])
                shuffled = items.assign(image_sv=items["image_sv"].sample(frac=1, random_state=0).to_numpy())
                report("  views shuffled", m2sv.evaluate(matcher, shuffled, work))


if __name__ == "__main__":
    main()
