"""Teaching rungs of the ladder: the examples, how hard each is, and what a stage of training gained."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ... import stats
from ..._core.errors import InputError
from ...evaluation._backends.transformers_model import TransformersModel
from ...evaluation._rounds import solve
from ...training._settings import Curriculum
from .._scoring.answers import parse_answer
from .ladder import LOGS, Control, Ladder
from .settings import Lessons

_CONTROLS: tuple[Control, ...] = ("own", "shuffled")


class Teaching:
    """The rungs of a `ladder` that a profile's `lessons` teach. Models are scored by their most probable letter."""

    def __init__(self, ladder: Ladder, lessons: Lessons) -> None:
        self._ladder, self._lessons = ladder, lessons

    def examples(
        self, items: pd.DataFrame, rungs: Sequence[str], validation_limit: int | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Questions about the train `split` of `items`, and at most `validation_limit` about their validation split."""
        lessons, parts = self._lessons, []
        limits = {"train": lessons.examples, "validation": validation_limit and max(1, validation_limit // len(rungs))}
        for split, limit in limits.items():
            chosen = items[items["split"] == split]
            parts.append(self._ladder.questions(chosen, rungs, limit, lessons.augment, lessons.copies, doubtful=True))
        if absent := [rung for rung in rungs if rung not in set(parts[0]["rung"])]:
            raise InputError(f"lessons: too few training items have a clear answer on '{absent[0]}'; sample more")
        return parts[0], parts[1]

    def accuracy(self, model: TransformersModel, questions: pd.DataFrame, images: Control = "own") -> pd.DataFrame:
        """`Ladder.score`, on all the `questions` and by letter, so that the form of a reply earns nothing."""
        by_letter = model.model_copy(update={"scoring": "letters", "limit": None})
        return self._ladder.score(by_letter, questions, images)

    def curve(self, models: Mapping[int, TransformersModel], questions: pd.DataFrame) -> pd.DataFrame:
        """The scores on `questions` of the model at each `step` of a run."""
        scores = [self.accuracy(model, questions).assign(step=step) for step, model in sorted(models.items())]
        return pd.concat(scores, ignore_index=True)

    def test(
        self, variants: Mapping[str, TransformersModel], items: pd.DataFrame, rungs: Sequence[str]
    ) -> pd.DataFrame:
        """The scores of each `training` on `rungs`, with the test `items`' own images and with shuffled ones."""
        questions = self._ladder.questions(items, rungs, self._lessons.test_items, doubtful=True)
        if questions.empty:
            raise InputError("lessons: too few test items have a clear answer on these rungs; sample more")
        scores = [
            self.accuracy(model, questions, images).assign(training=name)
            for name, model in variants.items()
            for images in _CONTROLS
        ]
        return pd.concat(scores, ignore_index=True)

    @staticmethod
    def gains(scores: pd.DataFrame, later: str, earlier: str) -> pd.DataFrame:
        """For each rung and kind of `images` in the scores of `test`, one `training` against another, item by item.

        Holm's correction is over the rungs.
        """
        rows = []
        for (rung, images), part in scores.groupby(["rung", "images"], sort=False):
            after, before = (part[part["training"] == name] for name in (later, earlier))
            levels = {"chance": part["chance"].mean(), "before": before["correct"].astype(float).mean()}
            levels["after"] = after["correct"].astype(float).mean()
            rows.append({"rung": rung, "images": images, **levels, **stats.compare_runs(after, before)})
        return stats.holm(pd.DataFrame(rows), "images")

    def verdicts(self, gains: pd.DataFrame) -> list[str]:
        """What the table of `gains` shows for each rung, in words."""
        own, shuffled = (gains[gains["images"] == images] for images in _CONTROLS)
        return [
            f"{self._ladder.titles[seen.rung]}: from {seen.before:.1%} to {seen.after:.1%} of {seen.n:,} questions, "
            f"where chance is {seen.chance:.1%}. That is {_points(seen)}{_with_p(seen)}. With the images "
            f"shuffled it is {_points(blind)}. {_verdict(seen, blind)}"
            for seen, blind in zip(own.itertuples(), shuffled.itertuples(), strict=True)
        ]


def _points(gain: Any) -> str:
    return f"{100 * gain.lead:+.1f} points ({stats.span(100 * gain.low, 100 * gain.high, '{:+.1f}')})"


def _with_p(gain: Any) -> str:
    return f", with p = {gain.p_holm:.2g}" if pd.notna(gain.p_holm) else ""


def _verdict(seen: Any, blind: Any) -> str:
    if seen.clusters < stats.MIN_CLUSTERS:
        return "So few junctions cannot test that."
    if not seen.p_holm < 0.05:
        return "These questions cannot tell the change from none."
    if seen.lead < 0:
        return "The loss is real."
    return "The gain may not need the image." if blind.low > 0 else "The gain is real, and goes with the image."


def with_difficulty(
    examples: pd.DataFrame, curriculum: Curriculum | None, student: TransformersModel, folder: Path | str
) -> pd.DataFrame:
    """`examples` with the `difficulty`, from 0 to 1, that a `curriculum` needs. With none they are as they were.

    By rung it is the rank of their `level`. By `symmetry` it is highest where that is 1, as at a square crossing.
    By pass rate it is how often the `student` misses their `answer`; its replies are logged in the run's `folder`.
    """
    if curriculum is None:
        return examples
    if curriculum.by == "pass_rate":
        return examples.assign(difficulty=1 - _pass_rates(examples, curriculum.samples, student, Path(folder)))
    column = "level" if curriculum.by == "rung" else "symmetry"
    if column not in examples or examples[column].nunique() < 2:
        raise InputError(f"curriculum: these examples do not differ in {curriculum.by}, so it cannot order them")
    # Symmetry is not a number where two arrows coincide, and nothing is harder.
    ranks = examples[column].rank(ascending=column == "level", na_option="bottom")
    return examples.assign(difficulty=(ranks - ranks.min()) / (ranks.max() - ranks.min()))


def _pass_rates(examples: pd.DataFrame, samples: int, student: TransformersModel, folder: Path) -> pd.Series:
    """A model that is scored by letter tells its chance of the right one in a single pass."""
    drawing = {} if student.scoring == "letters" else {"repeats": samples, "temperature": student.temperature or 1}
    requests = examples[["id", "prompt", "images", "options", "answer_prefix"]]
    replies = solve(student.model_copy(update={"limit": None, **drawing}), requests, folder / LOGS)
    if len(failed := replies[replies["status"] == "error"]):
        raise InputError(f"no pass rate was measured for example {failed['id'].iloc[0]}: {failed['error'].iloc[0]}")
    replies = replies.merge(examples[["id", "options", "answer"]], on="id")
    passed = [
        float(row.status == "complete" and parse_answer(row.raw, len(row.options)) == row.answer)
        if drawing
        else row.option_probabilities[row.answer]
        for row in replies.itertuples()
    ]
    return examples["id"].map(pd.Series(passed).groupby(replies["id"]).mean())
