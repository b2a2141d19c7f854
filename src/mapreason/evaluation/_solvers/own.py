"""A solver of the user's."""

import inspect
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ..._core.own_code import (
    Function,
    check_call,
    function_name,
    function_version,
    load_function,
    outside_event_loop,
    watched,
)
from ..._core.own_files import Watch
from .._exchange import Request
from .solver import Solver, Solving, Task

if TYPE_CHECKING:
    from .._models import Model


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
    """A generator `function`, which is called with a request, a task and the `settings`."""

    name: Literal["python"] = "python"
    function: Function
    settings: dict[str, Any] = Field(default_factory=dict)

    def starter(self) -> Any:
        function, _, watch = load_function(self.function)

        def start(request: Request, task: Task) -> Any:
            solving = function(request, task, **self.settings)
            return _watched_steps(solving, watch, request) if inspect.isgenerator(solving) else solving

        return start

    def label(self) -> str:
        return function_name(self.function)

    def identity(self) -> Any:
        return super().identity() | {"function": function_version(self.function)}

    def check(self, model: "Model") -> None:
        check_call(self.function, ["request", "task"], self.settings)

    def later_requests(self, request: Request, model: "Model") -> None:
        return None
