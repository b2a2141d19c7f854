from typing import Literal

from mapreason.evaluation import Model


class StandIn(Model):
    """The scripted model whose replies are stored. It cannot be opened, so any new request fails the test."""

    backend: Literal["stand-in"] = "stand-in"
    model: str

    def describe(self):
        return self._description(self.model, "generate", "as stored")
