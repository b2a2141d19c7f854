"""Requests and replies, and the key under which each request is logged."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pandas.api.types import is_scalar
from pydantic import Field, TypeAdapter, ValidationError

from .. import _migrations
from .._io.errors import InputError
from .._io.files import fingerprint
from .images import Images

# What passes between the loop and a back end.

Status = Literal["complete", "truncated", "refused", "error"]
STOPPED = "stopped, and its replies so far are kept."
NO_TOOLS = "the server has no tool calls"
IN_REASONING = (
    "the reply is empty, and all its text came as reasoning. The server's reasoning parser does not fit this model: "
    "change or drop it (--reasoning-parser in vLLM), or make `enable_thinking` agree with the chat template"
)


@dataclass(frozen=True)
class Turn:
    """An earlier turn of a conversation. A tool's turn answers the call `call_id`, and may have `failed`.

    `message` is the provider's own form of an assistant's turn, which goes back to it as it came. It is set for you.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: Sequence[Path] = ()
    tool_calls: Sequence[Mapping[str, Any]] = ()
    call_id: str = ""
    failed: bool = False
    message: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Request:
    """One question. A model that scores `options` instead of writing reads `answer_prefix` as its reply's start.

    `given` holds any facts, as JSON values, that a model is told apart from the prompt. `system` is the system prompt.
    `history` has the turns before this one, and `tools` those that may be called, each with a `name`, a `description`
    and a JSON schema of its `parameters`. Requests that differ only in `sample` get independent replies.
    """

    id: str
    prompt: str
    images: Sequence[Path]
    options: Sequence[str] = ()
    answer_prefix: str = ""
    given: Mapping[str, Any] = field(default_factory=dict)
    system: str = ""
    history: Sequence[Turn] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    sample: int = 0

    @property
    def turns(self) -> list[Turn]:
        """The whole conversation, which ends with this request's own prompt and images."""
        return [*self.history, Turn("user", self.prompt, tuple(self.images))]

    @property
    def all_images(self) -> list[Path]:
        return [*(path for turn in self.history for path in turn.images), *self.images]


@dataclass(frozen=True)
class Reply:
    """What came back. Only an "error" is asked again; `error` then says what went wrong.

    Each of `tool_calls` has an `id`, a `name` and its `arguments` as JSON text. `confidence` runs from 0 to 1.
    """

    raw: str = ""
    status: Status = "complete"
    reasoning: str = ""
    error: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    option_probabilities: dict[str, float] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None


@dataclass(frozen=True)
class BilledReply(Reply):
    """A reply that costs money, whatever its status, with the server's whole `body` and its name for the model.

    An error is `lasting` if asking again would most likely buy the same.
    """

    served_model: str = ""
    lasting: bool = False
    body: Any = None


# These are logged and shown only where a reply has them.
SELDOM_SET = ("tool_calls", "confidence")


def messages(request: Request) -> list[Turn]:
    """A request's turns as a chat takes them: a tool's images join the user's next message.

    So does its text, if it answers no call.
    """
    merged: list[Turn] = []
    carried: list[Path] = []
    for turn in request.turns:
        role = "user" if turn.role == "tool" and not turn.call_id else turn.role
        if role == "tool":
            merged.append(replace(turn, images=()))
            carried += turn.images
        elif role == "user":
            earlier = [merged.pop()] if merged and merged[-1].role == "user" else []
            images = [*carried, *(path for each in (*earlier, turn) for path in each.images)]
            merged.append(Turn(role, "\n".join(each.text for each in (*earlier, turn)), images))
            carried = []
        else:
            merged.append(turn)
    return merged


_REPLY = TypeAdapter(Reply)


def as_reply(given: object, source: str) -> Reply:
    """Text or a reply from the user's code, as a log can keep it. Anything else is an error that names the `source`."""
    if not isinstance(given, str | Reply):
        return Reply(status="error", error=f"{source} must return text or a Reply, not {type(given).__name__}")
    # Half a character, as in a cut emoji, cannot be stored in a table.
    stated = {"raw": given} if isinstance(given, str) else vars(given)
    stated = {name: x.encode(errors="replace").decode() if isinstance(x, str) else x for name, x in stated.items()}
    try:
        return _REPLY.validate_python(stated)
    except ValidationError as error:
        fault = error.errors()[0]
        return Reply(status="error", error=f"{source} returned a Reply with a bad {fault['loc'][0]}: {fault['msg']}")


class Backend:
    """A model that is ready to answer. It raises InputError when no request could succeed, which stops the run."""

    batch_size = 1
    concurrency = 1

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order."""
        raise NotImplementedError

    def buy(self, requests: Sequence[Request], again: Callable[[BilledReply], bool]) -> list[Reply]:
        """As `answer`, but a billed failure is retried only if `again` agrees, and thereby takes it for keeping."""
        return self.answer(requests)

    def interrupt(self) -> None:
        """Give up on whatever is not paid for: retries that are waiting, or a reply being written on this machine."""

    def close(self) -> None:
        """Release connections and memory."""


# Requests as a table gives them, and the key that stands for all that a model sees of each.


def read_requests(table: pd.DataFrame) -> list[Request]:
    """Check the table's columns and ids, and make a request of each row."""
    if absent := [name for name in ("id", "prompt", "images") if name not in table]:
        raise InputError(f"the requests lack the column(s) {', '.join(absent)}")
    if len(repeated := table["id"][table.filter(["id", "sample"]).astype(str).duplicated().to_numpy()]):
        raise InputError(f"request id {repeated.iloc[0]} is used more than once")
    # Many requests may share a few thousand tiles, so each file gets one Path.
    files: dict[str, Path] = {}
    requests = []
    for row in table.filter([each.name for each in fields(Request)]).to_dict("records"):
        images = [files.setdefault(os.fspath(x), x if isinstance(x, Path) else Path(x)) for x in row.pop("images")]
        # Joining tables leaves a gap where only some had an optional column.
        stated = {name: value for name, value in row.items() if not (is_scalar(value) and pd.isna(value))}
        if not isinstance(stated.get("prompt"), str):
            raise InputError(f"request {row['id']} has no prompt")
        stated |= {"id": str(row["id"]), "options": list(stated.get("options", ())), "images": images}
        stated["sample"] = int(stated.get("sample", 0))
        requests.append(Request(**stated))
    return requests


def keys_of(requests: Iterable[Request], images: Images) -> list[str]:
    """A fingerprint for each request. `images` reads those that it has not seen."""
    requests = list(requests)
    images.read(path for each in requests for path in each.all_images)
    return [_key(each, images, each.answer_prefix) for each in requests]


def keyed(table: pd.DataFrame, images: Images | None = None) -> dict[str, Request]:
    """Each of the table's requests under its key."""
    requests = read_requests(table)
    return dict(zip(keys_of(requests, images or Images()), requests, strict=True))


def logged_keys(wanted: Mapping[str, Request], images: Images) -> dict[str, str]:
    """For each key under which a log may hold one of the `wanted` requests, its key in `wanted`."""
    found = {key: key for key in wanted}
    for key, request in wanted.items():
        for prefix in _migrations.former_prefixes(request.answer_prefix):
            found[_key(request, images, prefix)] = key
    return found


def _key(request: Request, images: Images, prefix: object) -> str:
    history = [vars(turn) | {"images": [images.digests[path] for path in turn.images]} for turn in request.history]
    for turn in history:
        del turn["message"]  # It follows from the turns before it.
    further = {"history": history, "tools": request.tools, "sample": request.sample}
    # What a request lacks is left out, so that a new field changes no key.
    extras = (request.given, request.system, [pair for pair in further.items() if pair[1]])
    digests = [images.digests[path] for path in request.images]
    return fingerprint(request.id, request.prompt, digests, request.options, prefix, *filter(None, extras))
