"""What passes between the loop and a back end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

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
