"""Back ends that never look at the question."""

import random
from collections.abc import Sequence

from ._exchange import Backend, Reply, Request


class RandomBackend(Backend):
    """Each choice depends on the seed and the item alone, so a resumed run makes the same ones."""

    batch_size = 1000

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(random.Random(f"guess {self._seed} {each.id}").choice(each.options)) for each in requests]


class ConstantBackend(Backend):
    batch_size = 1000

    def __init__(self, letter: str) -> None:
        self._letter = letter

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self._letter) for _ in requests]
