"""Seconds in a step of `learning`'s SFT on a CPU, as plain trl takes it and with only the replies scored.

python benchmarks/training.py [--steps 10]
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path
from unittest import mock

import transformers
from _lessons import learning

from mapreason.training import job as _job
from mapreason.training import trainers


def seconds_a_step(job: _job.Job) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        trainer, started = trainers.build_trainer(job), time.perf_counter()
        trainer.train()
    return (time.perf_counter() - started) / job.settings.max_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=10)
    steps = parser.parse_args().steps
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        run, _, train = learning(folder, ["road"])
        rows = train.to_dict("records")
        settings = run.sft.model_copy(update={"max_steps": steps})
        job = _job.Job(run.student, settings, rows, [], None, 0, Path(folder), False, 0)
        # Plain comes first, as the saving lasts for the rest of the process.
        with mock.patch.object(trainers, "_score_replies_only"):
            print(f"Every token scored: {seconds_a_step(job):.2f} s")
        print(f"Only the replies scored: {seconds_a_step(job):.2f} s")


if __name__ == "__main__":
    main()
