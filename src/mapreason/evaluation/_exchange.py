"""What passes between the loop and a back end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Status = Literal["complete", "truncated", "refused", "error"]
STOPPED = "stopped, and its replies so far are kept."
IN_REASONING = (
    "the reply is empty, and all its text came as reasoning. The server's reasoning parser does not fit this model: "
    "change or drop it (--reasoning-parser in vLLM), or make `enable_thinking` agree with the chat template"
)


@dataclass(frozen=True)
class Request:
    """One question. A model that scores `options` instead of writing reads `answer_prefix` as its reply's start.

    `given` holds any facts, as JSON values, that a model is told apart from the prompt. `system` is the system prompt.
    """

    id: str
    prompt: str
    images: Sequence[Path]
    options: Sequence[str] = ()
    answer_prefix: str = ""
    given: Mapping[str, Any] = field(default_factory=dict)
    system: str = ""


@dataclass(frozen=True)
class Reply:
    """What came back. Only an "error" is asked again; `error` then says what went wrong."""

    raw: str = ""
    status: Status = "complete"
    reasoning: str = ""
    error: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    option_probabilities: dict[str, float] | None = None


@dataclass(frozen=True)
class BilledReply(Reply):
    """A reply that costs money, whatever its status, with the server's whole `body` and its name for the model.

    An error is `lasting` if asking again would most likely buy the same.
    """

    served_model: str = ""
    lasting: bool = False
    body: Any = None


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
