"""Models behind OpenAI-compatible servers."""

import base64
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx2
import openai
import pydantic_core
import tenacity

from .._errors import InputError
from ._exchange import Backend, Reply, Request, Status
from ._images import media_type
from ._models import OpenAIModel

MAX_WAIT_S = 120
MAX_ERROR_CHARACTERS = 300
FINISHES: dict[Any, Status] = {"length": "truncated", "content_filter": "refused"}
# No item can succeed after one of these.
FATAL_CODES = {"insufficient_quota", "credit_balance_exhausted", "unsupported_parameter", "unsupported_value"}
# Gemini and Anthropic report a bad key and an empty account as plain 400s.
FATAL_PHRASES = ("api key", "credit balance")


class _FailedError(Exception):
    """This request failed. It may be worth sending again, after `wait_s` if the server said how long."""

    def __init__(self, message: str, transient: bool, wait_s: float | None = None) -> None:
        super().__init__(message)
        self.transient, self.wait_s = transient, wait_s


class OpenAIBackend(Backend):
    def __init__(self, settings: OpenAIModel) -> None:
        self.concurrency = settings.concurrency
        self._settings = settings
        self._key = settings.api_key()
        self._interrupted = threading.Event()
        self._trust = httpx2.create_ssl_context()
        self._clients: dict[int, openai.OpenAI] = {}

    @property
    def _client(self) -> openai.OpenAI:
        """This thread's own. Threads that share one spend more time in its pool of connections than in sending."""
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = openai.OpenAI(
                base_url=self._settings.base_url,
                api_key=self._key or "unused",
                max_retries=0,
                timeout=openai.Timeout(self._settings.timeout_s, connect=10),
                http_client=openai.DefaultHttpxClient(verify=self._trust),
            )
        return self._clients[thread]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._ask(request) for request in requests]

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _ask(self, request: Request) -> Reply:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, _FailedError) and error.transient),
            stop=tenacity.stop_after_attempt(self._settings.attempts),
            wait=_wait,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(self._send, self._encoded(request))
        except _FailedError as error:
            return Reply(status="error", error=str(error))

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(seconds):
            raise _FailedError("the run stopped while this request waited to be sent again", transient=False)

    def _encoded(self, request: Request) -> list[bytes]:
        """The body in pieces, an image in each. Joined, twenty large tiles would be copied over and over."""
        mark = uuid.uuid4().hex
        *before_images, rest = pydantic_core.to_json(self._body(request, mark)).split(mark.encode())
        return [*map(_with_data_url, before_images, request.images), rest]

    def _body(self, request: Request, image_url: str) -> dict[str, Any]:
        settings = self._settings
        detail = {"detail": settings.detail} if settings.detail else {}
        images = [{"type": "image_url", "image_url": {"url": image_url, **detail}} for _ in request.images]
        system = [{"role": "system", "content": request.system}] if request.system else []
        optional = {
            "max_completion_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning_effort": settings.reasoning_effort,
        }
        return {
            "model": settings.model,
            "messages": [*system, {"role": "user", "content": [*images, {"type": "text", "text": request.prompt}]}],
            # Some servers refuse a null where they accept an absent key.
            **{name: value for name, value in optional.items() if value is not None},
            **settings.extra_body,
        }

    def _send(self, body: list[bytes]) -> Reply:
        length: openai.RequestOptions = {"headers": {"Content-Length": str(sum(map(len, body)))}}
        try:
            # The typed chat.completions.create copies and encodes the images slowly, and checks nothing in the reply.
            answer = self._client.post("/chat/completions", content=body, cast_to=object, options=length)
        except openai.APIStatusError as error:
            return self._failure(error.status_code, error.body, error.response.headers)
        except (openai.APIConnectionError, ValueError) as error:
            raise _FailedError(
                f"no usable reply from {self._settings.base_url}: {type(error).__name__}", True
            ) from None
        if isinstance(answer, dict) and answer.get("error"):
            code = answer["error"].get("code") if isinstance(answer["error"], dict) else None
            return self._failure(code if isinstance(code, int) else 502, answer, {})
        try:
            return _read_completion(answer)
        except (LookupError, TypeError, AttributeError):
            raise _FailedError(f"the reply is not a chat completion: {self._safe(answer)}", True) from None

    def _failure(self, status: int, body: Any, headers: Mapping[str, str]) -> Reply:
        """Stop the run, fail the request, or return a refusal, by what the server said."""
        fault = body[0] if isinstance(body, list) and body else body
        fault = fault.get("error", fault) if isinstance(fault, dict) else fault
        fault = fault if isinstance(fault, dict) else {"message": fault}
        message = f"HTTP {status}: {self._safe(fault.get('message', fault))}"
        wait = headers.get("retry-after", "")
        wait_s = float(wait) if wait.replace(".", "", 1).isdecimal() else None

        if status == 403 and ("metadata" in fault or "moderation" in message.lower()):
            return Reply(status="refused", error=message)
        if (
            status in (401, 403, 404)
            or (status == 402 and not wait)
            or FATAL_CODES & {str(fault.get("type")), str(fault.get("code"))}
            or (status == 400 and any(phrase in message.lower() for phrase in FATAL_PHRASES))
        ):
            raise InputError(f"{self._settings.describe()['run']} stopped, and its replies so far are kept. {message}")
        raise _FailedError(message, status in (402, 408, 409, 429) or status >= 500, wait_s)

    def _safe(self, said: object) -> str:
        """A server's words, short and without the key, which some servers quote back."""
        text = str(said).replace(self._key, "[key]") if self._key else str(said)
        return _text(" ".join(text.split())[:MAX_ERROR_CHARACTERS])


def _wait(attempt: tenacity.RetryCallState) -> float:
    asked = getattr(attempt.outcome and attempt.outcome.exception(), "wait_s", None)
    return min(MAX_WAIT_S, tenacity.wait_exponential_jitter(max=60)(attempt) if asked is None else asked)


def _with_data_url(before: bytes, path: Path) -> bytes:
    # The stored bytes go out as they are: encoding them again would cost more than all the rest of a request.
    data = path.read_bytes()
    return b"".join([before, f"data:{media_type(data)};base64,".encode(), base64.b64encode(data)])


def _read_completion(answer: Any) -> Reply:
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    message = choice["message"]
    if choice.get("finish_reason") == "error" or choice.get("error"):
        raise _FailedError("the provider failed part of the way through the reply", transient=True)
    input_tokens, output_tokens, total = (
        _count(usage.get(f"{kind}_tokens")) for kind in ("prompt", "completion", "total")
    )
    if input_tokens is not None and total:
        # Hidden reasoning is billed as output, but some servers count it only in the total.
        output_tokens = max(output_tokens or 0, total - input_tokens)
    return Reply(
        _text(message.get("content") or message.get("refusal")),
        status="refused" if message.get("refusal") else FINISHES.get(choice.get("finish_reason"), "complete"),
        reasoning=_text(message.get("reasoning") or message.get("reasoning_content")),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def _count(given: Any) -> int | None:
    """Anything but a count would be logged with a paid reply, and then fail each attempt to price it."""
    try:
        return int(given)
    except (TypeError, ValueError, OverflowError):
        return None


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    # A reply cut inside an emoji ends in half a character, which no table can store.
    return (content or "").encode(errors="replace").decode()
