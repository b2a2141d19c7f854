"""What a solver is, and what a benchmark hands it."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

from PIL import Image

from ..._io.errors import InputError
from ..._io.settings import Settings
from ..replies import clean_reply
from ..request import Reply, Request, Turn

# Yields a request or a list of them, perhaps after another model, and is sent the reply or replies.
Solving = Generator[Any, Any, Reply | str]


class AskedModel(Protocol):
    """What a solver needs to know of a model."""

    def describe(self) -> dict[str, Any]: ...

    def identity(self) -> dict[str, Any]: ...

    def has_tools(self) -> bool: ...


class SolverContext:
    """What a solver may know of a benchmark. It never holds the answer to the item that is being asked.

    While a solver runs, `model` is the model that it asks, and `draw(change, path, *details)` gives the path of
    `change(image, *details)`. That file is made before the next request goes out, and is kept.
    """

    model: AskedModel
    draw: Callable[..., Path]

    def read(self, request: Request, text: str) -> Any:
        """The answer that a reply gives, or None."""
        return clean_reply(text) or None

    def agree(self, request: Request, first: Any, second: Any) -> bool:
        """Whether two answers count as one in a vote."""
        return first == second

    def originals(self, request: Request) -> Sequence[Path]:
        """The request's images at their full resolution."""
        return request.images

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        """The turns of `count` other items, each asked and rightly answered, at length if a `worked` file is given."""
        raise InputError("the solver `few_shot` needs worked examples, and these items have none")

    def heading_up(self, request: Request) -> Sequence[Path]:
        """For each of the request's options, the map turned so that it points up."""
        raise InputError("the solver `heading_up` needs a map with an arrow for each option")


class Solver(Settings):
    """The settings of a way of asking. They are the keyword arguments of its function."""

    _function: ClassVar[Callable[..., Solving]]

    # Makes a model of a profile's entry. The back ends set it, since they build on solvers and cannot be imported here.
    make_model: ClassVar[Callable[[Any], Any]]

    name: str

    def starter(self) -> Callable[[Request, SolverContext], Solving]:
        return partial(type(self)._function, **{key: value for key, value in self if key != "name"})

    def label(self) -> str:
        """How a run is told from the same model's others."""
        return self.name

    def identity(self, download: bool = True) -> Any:
        return self.model_dump(mode="json", exclude_defaults=True) | {"name": self.name}

    def other_models(self) -> list[Any]:
        return []

    def draws_samples(self, model: AskedModel) -> bool:
        """Whether it counts on one request getting different replies."""
        return False

    def check(self, model: AskedModel) -> None:
        """Raise InputError now for what would otherwise stop it."""

    def later_requests(self, request: Request, model: AskedModel) -> list[tuple[AskedModel, Request]] | None:
        """For the bill: the most that may follow the first round, or None if nobody can say."""
        return []


def enlarged(image: Image.Image, side: int) -> Image.Image:
    """Scaled, up or down, to `side` pixels along its longer side."""
    size = [max(1, round(each * side / max(image.size))) for each in image.size]
    return image.resize((size[0], size[1]), Image.Resampling.LANCZOS, reducing_gap=3)
