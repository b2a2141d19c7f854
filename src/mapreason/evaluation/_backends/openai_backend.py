"""Models behind OpenAI-compatible servers."""

import base64
import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import httpx2
import pydantic_core
import tenacity

from ..._core.errors import InputError
from .._exchange import STOPPED, Backend, BilledReply, Reply, Request
from .._images import for_server, media_type
from .openai_client import Client, NoReplyError
from .openai_model import OpenAIModel
from .openai_replies import Outcome, read_response

MAX_WAIT_S = 120
# Anything shorter is a placeholder for a server that wants no key, and may be an ordinary word of a reply.
SHORTEST_KEY = 8


class OpenAIBackend(Backend):
    def __init__(self, settings: OpenAIModel) -> None:
        if problem := _unscorable(settings.extra_body):
            raise InputError(f"{settings.describe()['run']}: remove {problem}. Nothing was sent.")
        self.concurrency = settings.concurrency
        self._settings = settings
        self._key = settings.api_key()
        self._interrupted = threading.Event()
        self._trust = httpx2.create_ssl_context()
        self._clients: dict[int, Client] = {}

    @property
    def _client(self) -> Client:
        """This thread's own. Threads that share one spend more time in its pool of connections than in sending."""
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = Client(self._settings.base_url, self._key, self._settings.timeout_s, self._trust)
        return self._clients[thread]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return self.buy(requests, again=lambda failed: False)

    def buy(self, requests: Sequence[Request], again: Callable[[BilledReply], bool]) -> list[Reply]:
        return [self._ask(pydantic_core.to_json(self._body(request)), again) for request in requests]

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _ask(self, body: bytes, again: Callable[[BilledReply], bool]) -> Reply:
        def give_up(attempt: tenacity.RetryCallState) -> bool:
            reply = _outcome(attempt).reply
            return attempt.attempt_number >= self._settings.attempts or (
                isinstance(reply, BilledReply) and not again(reply)
            )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda outcome: outcome.transient),
            stop=give_up,
            wait=_wait,
            sleep=self._sleep,
            retry_error_callback=_outcome,
        )
        try:
            outcome = retrying(self._send, body)
        except InterruptedError:
            return Reply(status="error", error="the run stopped while this request waited to be sent again")
        if outcome.fatal:
            name = self._settings.describe()["run"]
            raise InputError(f"{name} {STOPPED} {outcome.reply.error}")
        return outcome.reply

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(seconds):
            raise InterruptedError

    def _body(self, request: Request) -> dict[str, Any]:
        settings = self._settings
        detail = {"detail": settings.detail} if settings.detail else {}
        images = [{"type": "image_url", "image_url": {"url": _data_url(path), **detail}} for path in request.images]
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

    def _send(self, body: bytes) -> Outcome:
        try:
            response = self._client.post(body)
        except NoReplyError as error:
            kind = BilledReply if error.billed else Reply
            return Outcome(kind(status="error", error=str(error)), transient=True)
        try:
            said = self._without_key(json.loads(response.content), response.is_success)
        except (ValueError, RecursionError):
            said = self._without_key(response.text, response.is_success)
        return read_response(response.status_code, response.headers, said, self._settings.base_url)

    def _without_key(self, said: Any, success: bool) -> Any:
        """Some servers quote the key back."""
        if not self._key or (success and len(self._key) < SHORTEST_KEY):
            return said
        if isinstance(said, dict):
            return {name: self._without_key(value, success) for name, value in said.items()}
        if isinstance(said, list):
            return [self._without_key(value, success) for value in said]
        return said.replace(self._key, "[key]") if isinstance(said, str) else said


def _unscorable(extra: dict[str, Any]) -> str:
    """Which of a request's further fields would buy output that cannot be scored, if any."""
    if extra.get("n") not in (None, 1):
        return "extra_body.n: each reply would be billed, and only one can be scored"
    if extra.get("stream"):
        return "extra_body.stream: a streamed reply would be billed, and cannot be read"
    if "messages" in extra:
        return "extra_body.messages: it would take the place of every question"
    # Other tools, such as a search, are run by the provider, and end in text.
    ours = any(
        isinstance(tool, dict) and tool.get("type") in ("function", "custom") for tool in extra.get("tools") or ()
    )
    if ours and extra.get("tool_choice") != "none":
        return "extra_body.tools: a reply made of tool calls would be billed, and cannot be scored"
    if extra.get("functions") and extra.get("function_call") != "none":
        return "extra_body.functions: a reply made of function calls would be billed, and cannot be scored"
    return ""


def _outcome(attempt: tenacity.RetryCallState) -> Outcome:
    assert attempt.outcome
    return attempt.outcome.result()


def _wait(attempt: tenacity.RetryCallState) -> float:
    outcome = _outcome(attempt)
    # Most rate limits count by the minute, which five attempts must outlast.
    backing_off = tenacity.wait_exponential_jitter(max=60, exp_base=4 if outcome.throttled else 2)
    return min(MAX_WAIT_S, backing_off(attempt) if outcome.wait_s is None else outcome.wait_s)


def _data_url(path: Path) -> str:
    # Most go out as stored: encoding them again would cost more than all the rest of a request.
    data = for_server(path)
    return f"data:{media_type(data)};base64,{base64.b64encode(data).decode()}"
