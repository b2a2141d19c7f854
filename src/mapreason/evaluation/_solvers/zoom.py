"""The model looks again: it calls tools that crop, enlarge and turn its images."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field, field_validator

from ..._core.errors import InputError
from .._exchange import NO_TOOLS, Reply, Request, Turn
from .solver import Solver, Solving, Task
from .zoom_tools import IN_TEXT, OFFER, TOOLS, as_text, calls_in, carry_out, fault_of, has_unread_call

if TYPE_CHECKING:
    from .._models import Model

GO_ON = "Call a tool for another look, or give your final answer in the form that was asked for."
LAST = "No more tools can be called. Give your final answer in the form that was asked for."
UNREAD_CALL = (
    "the reply holds a tool call that the server left as text. Give the server this model's tool parser "
    "(--tool-call-parser in vLLM), or set `protocol: text`"
)


def zoom(
    request: Request, task: Task, max_calls: int = 4, size: int = 768, protocol: str = "auto", first: str = ""
) -> Solving:
    if not request.images:
        return (yield request)
    offer = OFFER.format(images=len(request.images), calls=max_calls)
    native = replace(request, prompt=f"{offer}\n\n{request.prompt}", tools=TOOLS)
    in_text = replace(request, prompt=f"{offer} {IN_TEXT}\n\n{request.prompt}")
    is_native = protocol == "auto" and task.model.has_tools()
    turns = [carry_out(call, request, task, size) for call in calls_in(Reply(first))]
    prompt, left = GO_ON, max_calls
    while True:
        if is_native:
            reply = yield continued(native, turns, prompt)
            is_native = not reply.error.startswith(NO_TOOLS)
        if not is_native:
            # The turns that are paid for go on in text, whichever of them the server refused.
            reply = yield continued(in_text, [as_text(turn) for turn in turns], prompt)
        calls = calls_in(reply)
        if not calls:
            return replace(reply, status="error", error=UNREAD_CALL) if has_unread_call(reply) else reply
        if left <= 0:
            return replace(reply, status="truncated", error=f"it was still calling tools after {max_calls} calls")
        if turns:
            turns.append(Turn("user", prompt))
        turns.append(Turn("assistant", reply.raw, tool_calls=reply.tool_calls or ()))
        turns += [carry_out(call, request, task, size, allowed=place < left) for place, call in enumerate(calls)]
        left -= len(calls)
        prompt = GO_ON if left > 0 else LAST


def continued(request: Request, turns: list[Turn], prompt: str) -> Request:
    return replace(request, history=[*request.turns, *turns], prompt=prompt, images=[]) if turns else request


class Zoom(Solver):
    _function = zoom

    name: Literal["zoom"] = "zoom"
    max_calls: int = Field(4, ge=1, le=40)
    size: int = Field(768, ge=32, le=8192, description="The longer side of a crop, in pixels")
    protocol: Literal["auto", "text"] = "auto"
    first: str = Field("", description="Calls that are made for the model before it is asked, written as it would")

    @field_validator("first")
    @classmethod
    def _calls(cls, given: str) -> str:
        calls = calls_in(Reply(given))
        if faults := [fault for call in calls if (fault := fault_of(call))] or ["no call"] * bool(given and not calls):
            raise ValueError(f"{faults[0]}; write a call such as crop(image=1, left=0, top=0, right=500, bottom=500)")
        return given

    def check(self, model: "Model") -> None:
        if model.describe()["scoring"] != "generate":
            raise InputError(f"{model.describe()['run']}: `zoom` needs a model that writes; use `scoring: generate`")

    def later_requests(self, request: Request, model: "Model") -> "list[tuple[Model, Request]]":
        # What the model writes is sent back to it. Its length is unknown, and is taken as that of the prompt.
        step = [Turn("assistant", request.prompt), Turn("tool", GO_ON, request.images[:1])]
        last = self.max_calls + bool(self.first)
        return [(model, replace(request, history=step * calls)) for calls in range(1 + bool(self.first), last + 1)]
