"""The solvers `vote`, `few_shot`, `heading_up` and `escalate`, and the one that calls a user's function."""

import inspect
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from PIL import Image, ImageEnhance
from pydantic import Field, NonNegativeInt, field_validator

from ..._io.own_code import (
    Function,
    check_call,
    function_name,
    function_version,
    load_function,
    outside_event_loop,
    watched,
)
from ..._io.own_files import Watch
from ..._io.settings import InputFile
from ..request import Reply, Request
from .base import AskedModel, Solver, SolverContext, Solving

# Several samples and their majority.


def vote(request: Request, task: SolverContext, samples: int = 5, jitter: float = 0) -> Solving:
    replies = yield [sample(request, task, number, jitter) for number in range(samples)]
    return majority(request, task, replies)


def sample(request: Request, task: SolverContext, number: int, jitter: float) -> Request:
    """Number 0 is the request itself, so a reply that is already paid for is one of the votes."""
    images = list(request.images)
    if jitter and number and images:
        images[-1] = task.draw(jittered, images[-1], jitter, f"{request.id} {request.sample + number}")
    return replace(request, images=images, sample=request.sample + number)


def majority(request: Request, task: SolverContext, replies: Sequence[Reply]) -> Reply:
    """The first reply that most agree with. Its confidence is their share of all, unreadable ones included."""
    answers = [task.read(request, reply.raw) if reply.status == "complete" else None for reply in replies]
    given = [each for each in answers if each is not None]
    support = [0 if one is None else sum(task.agree(request, one, other) for other in given) for one in answers]
    return replace(replies[support.index(max(support))], confidence=max(support) / len(replies))


def jittered(image: Image.Image, amount: float, seed: str) -> Image.Image:
    """Up to `amount` of the side is cut off at each edge, and the brightness changes by up to as much."""
    chance, (width, height) = random.Random(seed), image.size
    left, top, right, bottom = (chance.uniform(0, amount) for _ in range(4))
    box = (left * width, top * height, (1 - right) * width, (1 - bottom) * height)
    cut = image.resize(image.size, Image.Resampling.BILINEAR, box)
    return ImageEnhance.Brightness(cut).enhance(1 + chance.uniform(-amount, amount))


class Vote(Solver):
    """Takes the majority of several replies, with the share that agrees as its confidence. A tie goes to the
    earliest."""

    _function = vote

    name: Literal["vote"] = "vote"
    samples: int = Field(5, ge=1, le=256)
    """How many replies vote."""
    jitter: float = Field(0, ge=0, le=0.3)
    """For a model that always says the same: the largest share that is cut off each edge of the last image, and by
    which its brightness changes."""

    def label(self) -> str:
        return f"vote of {self.samples}{' jittered' * bool(self.jitter)}"

    def draws_samples(self, model: AskedModel) -> bool:
        return self.samples > 1 and not self.jitter


# Worked examples before the question.


def few_shot(
    request: Request, task: SolverContext, examples: int = 3, seed: int = 0, worked: Path | None = None
) -> Solving:
    return (yield replace(request, history=task.examples(request, examples, seed, worked)))


class FewShot(Solver):
    """Shows answered items first. They come from the train split, and in MapQA from other maps."""

    _function = few_shot

    name: Literal["few_shot"] = "few_shot"
    examples: int = Field(3, ge=1, le=100)
    """How many items are shown."""
    seed: NonNegativeInt = 0
    """Decides which."""
    worked: InputFile | None = None
    """For m2sv, a file of whole replies to show in place of bare answers, such as notebook 05's `traces.parquet`."""

    def label(self) -> str:
        return f"{self.examples}-shot"


# The turning of the map done for the model.

NOTE = (
    "After the first two images come {count} more, for {options} in that order. Each is the same map, turned so that "
    "this arrow points up: what a camera looking along it has on its left is then on the left of the map.\n\n"
)


def heading_up(request: Request, task: SolverContext) -> Solving:
    turned = task.heading_up(request)
    note = NOTE.format(count=len(turned), options=", ".join(request.options))
    return (yield replace(request, prompt=note + request.prompt, images=[*request.images, *turned]))


class HeadingUp(Solver):
    """Adds the map once for each arrow, turned so that this arrow points up. It needs an m2sv benchmark built here."""

    _function = heading_up

    name: Literal["heading_up"] = "heading_up"

    def label(self) -> str:
        return "heading up"


# A cheap try first, and more effort only where it is unsure.


def escalate(
    request: Request,
    task: SolverContext,
    threshold: float = 0.9,
    tries: int = 2,
    samples: int = 7,
    jitter: float = 0,
    model: AskedModel | None = None,
) -> Solving:
    replies = [(yield request)]
    answer = replace(replies[0], confidence=own_confidence(replies[0]))
    if answer.confidence is None:
        replies += yield [sample(request, task, number, jitter) for number in range(1, tries)]
        answer = majority(request, task, replies)
    if (answer.confidence or 0) >= threshold:
        return answer
    if model:
        second = yield model, request
        return replace(second, confidence=own_confidence(second))
    replies += yield [sample(request, task, number, jitter) for number in range(len(replies), samples)]
    return majority(request, task, replies)


def own_confidence(reply: Reply) -> float | None:
    """What the model says itself, if it does."""
    if reply.confidence is None and reply.option_probabilities:
        return max(reply.option_probabilities.values())
    return reply.confidence


class Escalate(Solver):
    """Keeps the first reply if it is sure, and otherwise votes or asks a stronger model."""

    _function = escalate

    name: Literal["escalate"] = "escalate"
    threshold: float = Field(0.9, gt=0, le=1)
    """The confidence at which a reply is sure."""
    tries: int = Field(2, ge=1, le=256)
    """For a model that states no confidence, how many replies are drawn. Their agreement is its confidence."""
    samples: int = Field(7, ge=2, le=256)
    """How many replies vote, in all, on an item that is in doubt."""
    jitter: float = Field(0, ge=0, le=0.3)
    """As for `vote`."""
    model: Any = None
    """A stronger model to ask in place of voting, written like an entry of `models`."""

    @field_validator("model")
    @classmethod
    def _a_model(cls, given: Any) -> Any:
        if given in (None, ""):
            return None
        model = Solver.make_model(given)
        model.require_direct("the stronger model is asked once")
        return model

    def label(self) -> str:
        return f"escalate to {self.model.describe()['run'] if self.model else self.samples}"

    def identity(self, download: bool = True) -> Any:
        stronger = None
        if self.model:
            stronger = self.model.identity() if download else self.model.local_identity()
        return super().identity() | {"model": stronger}

    def other_models(self) -> list[Any]:
        return [self.model] if self.model else []

    def draws_samples(self, model: AskedModel) -> bool:
        needs_tries = self.tries > 1 and model.describe()["scoring"] != "letters"
        return not self.jitter and (needs_tries or not self.model)

    def later_requests(self, request: Request, model: AskedModel) -> list[tuple[AskedModel, Request]]:
        own = self.tries if self.model else max(self.tries, self.samples)
        return [(model, request)] * (own - 1) + [(other, request) for other in self.other_models()]


# A solver of the user's.


def _watched_steps(solving: Any, watch: Watch, request: Request) -> Solving:
    """The solver's own steps, with what they open noted, so that its file is loaded again when any of that changes."""
    replies = None
    while True:
        try:
            with watched(watch, request.all_images):
                wanted = outside_event_loop(solving.send, replies)
        except StopIteration as end:
            return end.value
        replies = yield wanted


class OwnSolver(Solver):
    """A solver of your own. `solver: file.py:name` is short for it."""

    name: Literal["python"] = "python"
    function: Function
    """`file.py:name` of a generator function, which is called with a request and a task."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments."""

    def starter(self) -> Any:
        function, _, watch = load_function(self.function)

        def start(request: Request, task: SolverContext) -> Any:
            solving = function(request, task, **self.settings)
            return _watched_steps(solving, watch, request) if inspect.isgenerator(solving) else solving

        return start

    def label(self) -> str:
        return function_name(self.function)

    def identity(self, download: bool = True) -> Any:
        return super().identity() | {"function": function_version(self.function)}

    def check(self, model: AskedModel) -> None:
        check_call(self.function, ["request", "task"], self.settings)

    def later_requests(self, request: Request, model: AskedModel) -> None:
        return None
