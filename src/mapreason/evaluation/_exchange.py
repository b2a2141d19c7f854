"""What passes between the loop and a back end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Status = Literal["complete", "truncated", "refused", "error"]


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


class Backend:
    """A model that is ready to answer. It raises InputError when no request could succeed, which stops the run."""

    batch_size = 1
    concurrency = 1

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Give up on whatever is not paid for: retries that are waiting, or a reply being written on this machine."""

    def close(self) -> None:
        """Release connections and memory."""
