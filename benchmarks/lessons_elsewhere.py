"""What the two stages of `learning` gained, in a further city. It takes a few minutes.

    python benchmarks/lessons_elsewhere.py UNSEEN_EXTRACT [--run data/learning] [--junctions 600] [--questions 600]

Nothing is trained: the three models are those of a finished run of `learning`.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from _lessons import built

from mapreason import m2sv
from mapreason.lessons import gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("unseen", type=Path)
    parser.add_argument("--run", type=Path, default=Path("data/learning"))
    parser.add_argument("--junctions", type=int, default=600)
    parser.add_argument("--questions", type=int, default=600)
    options = parser.parse_args()
    if "SFT+RL" not in (variants := m2sv.read_variants(options.run, named=True)):
        parser.error(f"{options.run} has no trained models; make them with: mapreason run learning")

    sampling = {"total": options.junctions, "train_share": 0, "validation_share": 0, "test_share": 1}
    with tempfile.TemporaryDirectory() as folder:
        run, ladder = built(folder, "01,02", extracts=[str(options.unseen.absolute())], sampling=sampling)
        items = m2sv.built_items(run.data, run.seed)
        questions = ladder.questions(items, run.lessons.taught, options.questions, doubtful=True)
        scores = pd.concat(
            ladder.score(model.model_copy(update={"limit": None}), questions, images).assign(training=name)
            for name, model in variants.items()
            for images in ("own", "shuffled")
        )
    columns = ["rung", "images", "first", "second", "n", "chance", "before", "after", "lead", "low", "high", "p"]
    print(gains(scores, ["rung", "images"])[columns].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
