"""The places, student and settings of the `learning` profile."""

import contextlib
import io
import json

from mapreason import m2sv, params, runner
from mapreason.lessons import cleared_items, lesson
from mapreason.notebook import scenes


def built(folder, only, **changes):
    """Run these notebooks of it under `folder`, with some keys changed. Returns the run and its ladder."""
    with contextlib.redirect_stdout(io.StringIO()):
        given = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
        runner.run("learning", only=only, out=str(folder), changes=given)
    keys = dict.fromkeys(["seed", "extracts", "sampling", "rendering", "student", "lessons", "sft", "rl"])
    run = params.load("learning", out=str(folder), **keys | changes)
    return run, m2sv.Ladder(run.data, run.seed, scenes(run))


def learning(folder, rungs):
    """Build its benchmark under `folder`. Returns the run, its ladder, and SFT's examples on these rungs."""
    run, ladder = built(folder, "01,02,05")
    run = run.model_copy(update={"lessons": run.lessons.model_copy(update={"sft": rungs})})
    return run, ladder, lesson(run, "sft", run.student, cleared_items(run, "sft"), ladder).train
