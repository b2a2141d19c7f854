"""The `zoom` solver: the model calls tools that crop, enlarge and turn its images."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Self

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from ..._io.errors import InputError
from ..replies import clean_reply
from ..request import NO_TOOLS, Reply, Request, Turn
from .base import AskedModel, Solver, SolverContext, Solving, enlarged

# The tools of the `zoom` solver: how they are offered, how a call is read, and what it does.
#
# A box is in thousandths of the image's width and height, from its top left. Degrees are clockwise.

OFFER = (
    "Before you answer, you may look closer at any of the {images} image(s), which are numbered from 1, with up to "
    "{calls} tool calls. `crop` shows a part enlarged, from the full resolution; its edges run from 0 at the left or "
    "top to 1000 at the right or bottom. `turn` shows an image turned clockwise."
)
IN_TEXT = (
    "To call one, end your reply with a line such as\ncrop(image=1, left=300, top=300, right=700, bottom=700)\nor\n"
    "turn(image=1, degrees=90)\nand wait for the picture."
)
MAX_CALLS_IN_A_REPLY = 40
_CALL = re.compile(r"(?i)\b(crop|turn)\(([^()]{0,300})\)")
_ENDS_IN_CALLS = re.compile(rf"(?:{_CALL.pattern.removeprefix('(?i)')}\W*+(?:(?:and|or|then)\s++)?)++\Z", re.IGNORECASE)
_CALL_MARK = re.compile(
    r"(?i)(?:</\w*(?:tool|function)_?(?:calls?)?>|tool.calls?.(?:section.)?end.?>)\W*\Z|\[TOOL_CALLS\]|<tool_call>(?![^\0]*</tool_call>)"
)


class _Turning(BaseModel):
    """Show one of the question's images turned clockwise."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    image: int = Field(ge=1)
    degrees: float = Field(ge=-360, le=360)


class _Cropping(BaseModel):
    """Show a part of one of the question's images, enlarged. Edges run from 0 to 1000."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    image: int = Field(ge=1)
    left: float = Field(ge=0, le=1000)
    top: float = Field(ge=0, le=1000)
    right: float = Field(ge=0, le=1000)
    bottom: float = Field(ge=0, le=1000)
    degrees: float = Field(0, ge=-360, le=360, description="Also turn the part clockwise")

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        if min(self.right - self.left, self.bottom - self.top) < 1:
            raise ValueError("right must be at least 1 more than left, and bottom than top, on a scale of 0 to 1000")
        return self


_ARGUMENTS: dict[str, type[BaseModel]] = {"crop": _Cropping, "turn": _Turning}


def _schema(arguments: type[BaseModel]) -> dict[str, Any]:
    """Only what every provider takes."""
    whole = arguments.model_json_schema()
    kinds = {name: {"type": each["type"]} for name, each in whole["properties"].items()}
    return {"type": "object", "properties": kinds, "required": whole["required"]}


TOOLS = [{"name": name, "description": each.__doc__, "parameters": _schema(each)} for name, each in _ARGUMENTS.items()]


def calls_in(reply: Reply) -> list[Mapping[str, Any]]:
    """A reply's native calls, or those that its text ends in. A call that is only mentioned on the way is none."""
    if reply.status != "complete":
        return []
    if reply.tool_calls:
        return list(reply.tool_calls)
    text = clean_reply(reply.raw, keep_markup=True)[-4000:]
    if ending := _ENDS_IN_CALLS.search(text):
        found = _CALL.findall(ending[0])[:MAX_CALLS_IN_A_REPLY]
        return [{"name": name.lower(), "arguments": json.dumps(_given(name.lower(), given))} for name, given in found]
    return _json_calls(text)[:MAX_CALLS_IN_A_REPLY]


def _json_calls(text: str) -> list[Mapping[str, Any]]:
    """The calls that `text` ends in, as a chat template has a model write them, if no server has parsed them."""
    calls: list[Mapping[str, Any]] = []
    end = 0
    for start in re.finditer(r'\{\s*"(?:name|arguments|parameters)"', text):
        with suppress(ValueError, LookupError, RecursionError):
            call, after = json.JSONDecoder().raw_decode(text, start.start())
            given = call.get("arguments", call.get("parameters", {}))
            calls.append(
                {"name": str(call["name"]), "arguments": given if isinstance(given, str) else json.dumps(given)}
            )
            end = after
    words_after = re.sub(r"<[^<>]*>|\W", "", text[end:])
    return [] if words_after or not any(call["name"] in _ARGUMENTS for call in calls) else calls


def has_unread_call(reply: Reply) -> bool:
    """Whether a reply ends in a chat template's mark of a call, which `calls_in` could not read."""
    return reply.status == "complete" and bool(_CALL_MARK.search(reply.raw[-4000:]))


def as_text(turn: Turn) -> Turn:
    """A turn of a conversation with native calls, as it would be with calls in text."""
    calls = [f"{call['name']}({call['arguments']})" for call in turn.tool_calls]
    return replace(turn, text="\n".join(filter(None, [turn.text, *calls])), tool_calls=(), call_id="")


def _given(tool: str, text: str) -> Any:
    """`1, 20`, `image=1, degrees=20` and `{"image": 1, "degrees": 20}` alike."""
    names = [*_ARGUMENTS[tool].model_fields, "more"]
    parts = [re.split("[=:]", part, maxsplit=1) for part in text.strip(" \n{}").split(",") if part.strip()]
    return {
        (part[0] if len(part) > 1 else names[min(place, len(names) - 1)]).strip(" \n\"'").lower(): part[-1].strip()
        for place, part in enumerate(parts)
    }


def fault_of(call: Mapping[str, Any]) -> str:
    """Why a call makes no sense, or ""."""
    if call["name"] not in _ARGUMENTS:
        return f"the only tools are {' and '.join(_ARGUMENTS)}"
    try:
        _ARGUMENTS[call["name"]].model_validate_json(call["arguments"])
    except ValidationError as error:
        return "; ".join(": ".join([*map(str, each["loc"]), each["msg"]])[:200] for each in error.errors()[:5])
    return ""


def carry_out(call: Mapping[str, Any], request: Request, task: SolverContext, size: int, allowed: bool = True) -> Turn:
    """The tool's turn: the picture, or what was wrong with the call, which the model is told."""
    name, sheets = call["name"], task.originals(request)

    def failed(cause: str) -> Turn:
        return Turn("tool", f"Error: {cause}.", call_id=call.get("id", ""), failed=True)

    if not allowed:
        return failed("no tool calls are left")
    if fault := fault_of(call):
        return failed(fault)
    given = _ARGUMENTS[name].model_validate_json(call["arguments"]).model_dump()
    if given["image"] > len(sheets):
        return failed(f"image must be from 1 to {len(sheets)}")
    box = [given.get(edge, whole) for edge, whole in {"left": 0, "top": 0, "right": 1000, "bottom": 1000}.items()]
    picture = task.draw(look, sheets[given["image"] - 1], box, given["degrees"], size)
    done = ", ".join(f"{key}={value:g}" for key, value in given.items() if value or key != "degrees")
    return Turn("tool", f"The result of {name}({done}).", [picture], call_id=call.get("id", ""))


def look(image: Image.Image, box: list[float], degrees: float, size: int) -> Image.Image:
    """The part of `image` in `box`, turned, with `size` pixels along its longer side."""
    left, top, right, bottom = (edge * side / 1000 for edge, side in zip(box, image.size * 2, strict=True))
    scale = size / max(right - left, bottom - top)
    shape = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    part = image.resize(shape, Image.Resampling.LANCZOS, (left, top, right, bottom), reducing_gap=3)
    return enlarged(part.rotate(-degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="grey"), size)


# The model looks again: it calls tools that crop, enlarge and turn its images.

GO_ON = "Call a tool for another look, or give your final answer in the form that was asked for."
LAST = "No more tools can be called. Give your final answer in the form that was asked for."
UNREAD_CALL = (
    "the reply holds a tool call that the server left as text. Give the server this model's tool parser "
    "(--tool-call-parser in vLLM), or set `protocol: text`"
)


def zoom(
    request: Request, task: SolverContext, max_calls: int = 4, size: int = 768, protocol: str = "auto", first: str = ""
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
    """Lets the model call `crop` and `turn` on any image. In MapQA it starts from downscaled sheets, and crops the
    originals."""

    _function = zoom

    name: Literal["zoom"] = "zoom"
    max_calls: int = Field(4, ge=1, le=40)
    """The most calls on one item. A model that still calls after that is cut off, and so wrong."""
    size: int = Field(768, ge=32, le=8192)
    """The longer side of a crop, in pixels."""
    protocol: Literal["auto", "text"] = "auto"
    """`auto` offers the tools natively to a hosted model, and goes on in text if the server refuses them. In `text` the
    model ends its reply with a call."""
    first: str = ""
    """Calls to make before the model is asked, as in `crop(image=1, left=300, top=300, right=700, bottom=700)`. Edges
    run from 0 to 1000."""

    @field_validator("first")
    @classmethod
    def _calls(cls, given: str) -> str:
        calls = calls_in(Reply(given))
        if faults := [fault for call in calls if (fault := fault_of(call))] or ["no call"] * bool(given and not calls):
            raise ValueError(f"{faults[0]}; write a call such as crop(image=1, left=0, top=0, right=500, bottom=500)")
        return given

    def check(self, model: AskedModel) -> None:
        if model.describe()["scoring"] != "generate":
            raise InputError(f"{model.describe()['run']}: `zoom` needs a model that writes; use `scoring: generate`")

    def later_requests(self, request: Request, model: AskedModel) -> list[tuple[AskedModel, Request]]:
        # What the model writes is sent back to it. Its length is unknown, and is taken as that of the prompt.
        step = [Turn("assistant", request.prompt), Turn("tool", GO_ON, request.images[:1])]
        last = self.max_calls + bool(self.first)
        return [(model, replace(request, history=step * calls)) for calls in range(1 + bool(self.first), last + 1)]
