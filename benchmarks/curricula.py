"""Whether a curriculum beats uniform sampling on the same budget. It takes about half an hour on two cores.

    python benchmarks/curricula.py [--rungs road building] [--by rung] [--prefer easy_first] [--steps 128] [--seeds 3]

SFT teaches the rungs with the settings of `learning`, once each way for every seed. The last weights are scored on the
test place. Seeds differ far more than items do, so the interval of the difference is over the seeds.
"""

import argparse
import tempfile

import pandas as pd
from _lessons import learning
from scipy.stats import ttest_rel

from mapreason import m2sv, stats, training
from mapreason.lessons import rung_test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rungs", nargs="+", default=["road", "building"])
    parser.add_argument("--by", default="rung")
    parser.add_argument("--prefer", default="easy_first")
    parser.add_argument("--steps", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        run, ladder, train = learning(folder, options.rungs)
        questions, scores = rung_test(run, ladder, options.rungs), []
        budget = run.sft.model_dump() | {"max_steps": options.steps, "check_every": options.steps}
        for way, curriculum in {"uniform": None, "curriculum": {"by": options.by, "prefer": options.prefer}}.items():
            settings = training.Sft(**budget | {"curriculum": curriculum})
            examples = m2sv.with_difficulty(train, settings.curriculum, run.student, run.data)
            for seed in range(options.seeds):
                trained = training.sft(run.student, examples, examples[:0], settings, run.data / "training", seed)
                model = trained.checkpoints[trained.steps].model_copy(update={"limit": None})
                scores.append(ladder.score(model, questions).assign(way=way, seed=seed))

    table = stats.accuracy_table(pd.concat(scores), ["rung", "way", "seed"]).sort_values("rung", kind="stable")
    print(table[["rung", "way", "seed", "n", "accuracy", "low", "high", "chance"]].round(3).to_string(index=False))
    for rung, rows in table.groupby("rung"):
        ours, uniform = (100 * rows[rows.way == way].accuracy.to_numpy() for way in ("curriculum", "uniform"))
        low, high = ttest_rel(ours, uniform).confidence_interval()
        print(f"{rung}: the curriculum leads by {(ours - uniform).mean():+.1f} points ({low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    main()
