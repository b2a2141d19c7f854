"""What solvers know of MapQA: its final answers, its maps at full resolution, and questions about other maps."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core.errors import InputError
from ...evaluation._exchange import Request, Turn
from ...evaluation._models import Model
from ...evaluation._solvers.few_shot import FewShot
from ...evaluation._solvers.own import OwnSolver
from ...evaluation._solvers.solver import Task
from .._judging.rules import final_answer, normalised, rule_verdict


class MapTask(Task):
    """`instruction` follows each question. One that serves as an example is shown with its `example_images`."""

    def __init__(self, questions: pd.DataFrame, instruction: str) -> None:
        rows = questions.filter(["id", "map", "images", "question", "answer"]).to_dict("records")
        self._questions = {str(row["id"]): row for row in rows}
        self.instruction, self.example_images = instruction, dict[str, Sequence[Path]]()

    def read(self, request: Request, text: str) -> str | None:
        return normalised(final_answer(text)) or None

    def agree(self, request: Request, first: Any, second: Any) -> bool:
        """The rules get no question, so "about 800 m" and "800" join "800 m", and no other length does."""
        return bool(rule_verdict("", first, second) or rule_verdict("", second, first))

    def originals(self, request: Request) -> Sequence[Path]:
        sheets = self._questions[request.id]["images"]
        return sheets if len(sheets) == len(request.images) else request.images

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        """MapQA has no training split, so these are questions of the set that share no sheet with this one."""
        turns = []
        for row in self._others(request.id, count, seed):
            asked = Turn("user", f"{row['question']}\n{self.instruction}", self.example_images.get(row["id"], ()))
            turns += [asked, Turn("assistant", f"Final answer: {row['answer']}")]
        return turns

    def wanted_as_examples(self, model: Model, asked: Iterable[str]) -> dict[str, Sequence[Path]]:
        """The sheets of each question that `model` may be shown as an example."""
        if isinstance(solver := model.solver, FewShot):
            rows = [row for each in asked for row in self._others(str(each), solver.examples, solver.seed)]
        else:
            rows = list(self._questions.values()) if isinstance(solver, OwnSolver) else []
        return {row["id"]: row["images"] for row in rows}

    def _others(self, question: str, count: int, seed: int) -> list[dict[str, Any]]:
        own = self._questions[question]
        sheets = set(own["images"])
        apart = [
            row for row in self._questions.values() if sheets.isdisjoint(row["images"]) and row["map"] != own["map"]
        ]
        if len(apart) < count:
            raise InputError(f"few_shot: {count} examples are wanted, and other maps have {len(apart)} questions")
        return random.Random(f"examples {seed} {question}").sample(apart, count)
