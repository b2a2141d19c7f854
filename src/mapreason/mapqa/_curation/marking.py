"""The judge as curation uses it: its verdicts, its calibration, and whether two answers agree."""

import json
import warnings
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ...evaluation._models import Model
from .._judging.calibration import OVERALL, Calibration
from .._judging.judge import judge, judge_name
from .._judging.rules import rule_verdict
from .._judging.scores import SCORES
from .states import plainest_first

LONGEST_CAUSE = 300


class Marker:
    """A judge `model`, or with None the rules. `trouble` says when verdicts were last missing, and why."""

    def __init__(self, model: Model | None, data: Path) -> None:
        self._model, self._data, self.trouble = model, data, ""

    def judged(self, replies: pd.DataFrame) -> pd.DataFrame:
        """A judge that is down leaves its verdicts missing, and holds up nothing else."""
        try:
            judged = judge(replies, self._model, self._data)
        except InputError as error:
            warnings.warn(str(error), stacklevel=2)
            unknown = pd.Series(None, replies.index, dtype="boolean")
            judged = replies.assign(correct=unknown, ungraded=True, judge_raw=str(error))
        said = judged["judge_raw"][judged["ungraded"]]
        if len(said) and self._model is None:
            self.trouble = (
                f"The rules cannot decide {len(said):,} of {len(judged):,} answers. A `judge` model can. To settle a "
                "person's test by hand, run notebooks 21 and 22, and then `mapreason annotate` with `--task rate`."
            )
        elif len(said):
            self.trouble = (
                f"The judge gave no verdict on {len(said):,} of {len(judged):,} answers. Failed requests are sent "
                f"again. The first ended with: {said.iloc[0][-LONGEST_CAUSE:]}"
            )
        return judged

    def agreed(self, pairs: pd.DataFrame) -> pd.Series:
        """Whether each of two `answers` passes with the other as reference: a judge takes "North Ogden" for "Ogden".

        The second verdict is not needed where the rules find that the longer answer adds nothing.
        """
        texts = [plainest_first(answers) for answers in pairs["answers"]]
        cases = pairs[["question", "description"]].assign(
            answer=[shorter for shorter, _ in texts], raw=[longer for _, longer in texts]
        )
        if self._model is None:  # What the rules cannot decide goes to a reviewer, which is no trouble.
            return judge(cases, None)["correct"]
        agreed = self.judged(cases)["correct"].copy()
        passed = cases[agreed.fillna(False)]
        doubted = passed.loc[[not rule_verdict(*case) for case in passed[["question", "answer", "raw"]].to_numpy()]]
        agreed.loc[doubted.index] = self.judged(doubted.assign(answer=doubted["raw"], raw=doubted["answer"]))["correct"]
        return agreed

    def fit(self, topic: str = OVERALL) -> Calibration | None:
        """Notebook 22's fit of this judge for a map type, or else overall, if it made one."""
        return self._fits.get(topic) or self._fits.get(OVERALL)

    @cached_property
    def _fits(self) -> dict[str, Calibration]:
        """A fit describes the judge, so it outlives the scores that it was saved with, as when a seed is added."""
        if not (path := self._data / SCORES).exists():
            return {}
        scores = formats.SCORES.read_table(path, "run notebooks 21 and 22 again")
        fits = json.loads(scores.attrs["calibrations"]) if judge_name(self._model) in set(scores["judge"]) else {}
        return {topic: Calibration(**fit) for topic, fit in fits.items()}
