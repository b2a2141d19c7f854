"""Back ends that never look at the question."""

import random
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from ..models import Model
from ..request import Backend, Reply, Request


class RandomBackend(Backend):
    """Each choice depends on the seed, the item and the sample alone, so a resumed run makes the same ones."""

    batch_size = 1000

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        seeds = (f"guess {self._seed} {each.id}{f' sample {each.sample}' * bool(each.sample)}" for each in requests)
        return [Reply(random.Random(seed).choice(each.options)) for seed, each in zip(seeds, requests, strict=True)]


class ConstantBackend(Backend):
    batch_size = 1000

    def __init__(self, letter: str) -> None:
        self._letter = letter

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self._letter) for _ in requests]


class RandomModel(Model):
    """Picks one of the options at random."""

    backend: Literal["random"] = "random"
    seed: NonNegativeInt = 0
    """Decides its picks."""

    def describe(self) -> dict[str, Any]:
        return self._description("Random", "baseline", "none")

    def open(self) -> Backend:
        return RandomBackend(self.seed)


class ConstantModel(Model):
    """Always gives the same letter."""

    backend: Literal["constant"] = "constant"
    letter: str = Field("A", pattern="^[A-Z]$")
    """The letter that it gives."""

    def describe(self) -> dict[str, Any]:
        return self._description(f"Always {self.letter}", "baseline", "none")

    def open(self) -> Backend:
        return ConstantBackend(self.letter)
