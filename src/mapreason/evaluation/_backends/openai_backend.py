"""Models behind OpenAI-compatible servers."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import httpx2
import pydantic_core
import tenacity

from ..._core.errors import InputError
from .._exchange import NO_TOOLS, STOPPED, Backend, BilledReply, Reply, Request, Turn, messages
from .._images import data_url
from .openai_batch import OpenAIBatches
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
        self.settings = settings
        self._key = settings.api_key()
        self._interrupted = threading.Event()
        self._trust = httpx2.create_ssl_context()
        self._clients: dict[int, Client] = {}
        self._tools_refused: Reply | None = None

    @property
    def _client(self) -> Client:
        """This thread's own. Threads that share one spend more time in its pool of connections than in sending."""
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = Client(self.settings.base_url, self._key, self.settings.timeout_s, self._trust)
        return self._clients[thread]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return self.buy(requests, again=lambda failed: False)

    def buy(self, requests: Sequence[Request], again: Callable[[BilledReply], bool]) -> list[Reply]:
        return [self._ask(request, again) for request in requests]

    def batch_api(self) -> OpenAIBatches:
        return OpenAIBatches(self, self._client.library.with_options(max_retries=self.settings.attempts - 1))

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _ask(self, request: Request, again: Callable[[BilledReply], bool]) -> Reply:
        def give_up(attempt: tenacity.RetryCallState) -> bool:
            reply = _outcome(attempt).reply
            return attempt.attempt_number >= self.settings.attempts or (
                isinstance(reply, BilledReply) and not again(reply)
            )

        if request.tools and self._tools_refused:
            return self._tools_refused
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda outcome: outcome.transient),
            stop=give_up,
            wait=_wait,
            sleep=self._sleep,
            retry_error_callback=_outcome,
        )
        try:
            outcome = retrying(self._send, pydantic_core.to_json(self.body(request)), request)
        except InterruptedError:
            return Reply(status="error", error="the run stopped while this request waited to be sent again")
        if outcome.fatal:
            name = self.settings.describe()["run"]
            raise InputError(f"{name} {STOPPED} {outcome.reply.error}")
        if outcome.reply.error.startswith(NO_TOOLS):
            self._tools_refused = outcome.reply
        return outcome.reply

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(seconds):
            raise InterruptedError

    def body(self, request: Request) -> dict[str, Any]:
        settings = self.settings
        system = [{"role": "system", "content": request.system}] if request.system else []
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        optional = {
            "max_completion_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning_effort": settings.reasoning_effort,
        }
        return {
            "model": settings.model,
            "messages": [*system, *map(self._message, messages(request))],
            # Some servers refuse a null where they accept an absent key.
            **{name: value for name, value in optional.items() if value is not None},
            **settings.extra_body,
            **({"tools": [*(settings.extra_body.get("tools") or ()), *tools]} if tools else {}),
        }

    def _message(self, turn: Turn) -> dict[str, Any]:
        if turn.role == "tool":
            return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
        if turn.role == "assistant":
            calls = [_as_sent(call) for call in turn.tool_calls]
            message = {"role": "assistant", "content": turn.text or (None if calls else ""), **(turn.message or {})}
            if calls:
                message["tool_calls"] = calls
            return message
        detail = {"detail": self.settings.detail} if self.settings.detail else {}
        urls = (data_url(path, self.settings.image_size) for path in turn.images)
        images = [{"type": "image_url", "image_url": {"url": url, **detail}} for url in urls]
        return {"role": "user", "content": [*images, {"type": "text", "text": turn.text}]}

    def _send(self, body: bytes, request: Request) -> Outcome:
        try:
            response = self._client.post(body)
        except NoReplyError as error:
            kind = BilledReply if error.billed else Reply
            return Outcome(kind(status="error", error=str(error)), transient=True)
        try:
            said = self.without_key(json.loads(response.content), response.is_success)
        except (ValueError, RecursionError):
            said = self.without_key(response.text, response.is_success)
        return read_response(response.status_code, response.headers, said, self.settings.base_url, request)

    def without_key(self, said: Any, success: bool) -> Any:
        """Some servers quote the key back."""
        if not self._key or (success and len(self._key) < SHORTEST_KEY):
            return said
        if isinstance(said, dict):
            return {name: self.without_key(value, success) for name, value in said.items()}
        if isinstance(said, list):
            return [self.without_key(value, success) for value in said]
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


def _as_sent(call: Mapping[str, Any]) -> dict[str, Any]:
    """Whatever else the server put in a call goes back with it: Gemini refuses one that has lost its signature."""
    rest = {name: value for name, value in call.items() if name not in ("name", "arguments")}
    try:
        arguments = call["arguments"] if isinstance(json.loads(call["arguments"]), dict) else "{}"
    except (ValueError, RecursionError):  # vLLM refuses a conversation that holds arguments which it cannot parse.
        arguments = "{}"
    return {**rest, "type": "function", "function": {"name": call["name"], "arguments": arguments}}
