"""`backend: openai`: models behind OpenAI-compatible servers. Every profile imports this, so slow imports wait."""

import json
import os
import re
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

import pydantic_core
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from ..._io.errors import InputError
from ..batches import NotStartedError, QueueFullError
from ..images import data_url
from ..models import GREEDY_QWEN, QWEN_THINKING, PricedModel
from ..request import NO_TOOLS, STOPPED, Backend, BilledReply, Reply, Request, Turn, messages
from .openai_replies import OPENAI_URL, Outcome, read_response, short

if TYPE_CHECKING:
    import httpx2
    import openai
    import tenacity


# The settings of `backend: openai`.

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


class OpenAIModel(PricedModel):
    """A model behind any OpenAI-compatible server. A setting that you leave out is not sent."""

    _NEUTRAL: ClassVar[set[str]] = PricedModel._NEUTRAL | {
        *("api_key_env", "concurrency", "attempts", "timeout_s", "rebuys", "batch")
    }

    backend: Literal["openai"] = "openai"
    model: str
    """The server's name for the model. Pin a dated name, since replies are reused by this name alone."""
    base_url: str = OPENAI_URL
    """The server's address."""
    api_key_env: str | None = None
    """The environment variable that holds the key. By default it is `OPENAI_API_KEY` for OpenAI, and other servers get
    no key."""
    max_tokens: PositiveInt | None = None
    """The longest reply, hidden reasoning included, so be generous. It is sent as `max_completion_tokens`; for a server
    that knows only the older field, set `extra_body: {max_tokens: N}`."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature."""
    reasoning_effort: str | None = None
    """How long a reasoning model thinks, such as `low`, `medium` or `high`."""
    detail: Literal["auto", "low", "high", "original"] | None = None
    """How closely the server looks at an image."""
    image_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    """A larger image is shrunk to this many pixels on its longer side before it is sent."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for the request, such as `{seed: 1}`. `stream`, `messages`, function tools and an `n` above 1 are
    refused, since their output cannot be scored."""
    concurrency: int = Field(8, ge=1, le=512)
    """How many requests are in flight at once."""
    attempts: int = Field(5, ge=1, le=20)
    """How often a request is tried. A wait that the server asks for is kept, up to 120 seconds."""
    timeout_s: PositiveFloat = 600
    """The seconds that one attempt may take in all."""
    batch: bool = False
    """Ask through OpenAI's batch API, at half of the prices given. Under `max_dollars` give `max_tokens` too, or the
    jobs will be small and many."""
    rebuys: NonNegativeInt = 0
    """How many more times to buy an item that was set aside because its replies were billed but unusable."""

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.username
            or parts.password
            or parts.query
        ):
            raise ValueError("give a plain address such as http://127.0.0.1:8000/v1; a key goes in the environment")
        return url.rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the name of a variable, such as OPENAI_API_KEY, and never the key itself")
        return name

    def describe(self) -> dict[str, Any]:
        size = f"{self.image_size} px" if self.image_size else "as stored"
        return self._description(self.model, "generate", f"{size}, detail {self.detail}" if self.detail else size)

    def api_key(self) -> str | None:
        """The key from the environment. OpenAI's key goes to another server only if `api_key_env` names it."""
        variable = self.api_key_env or ("OPENAI_API_KEY" if self.base_url == OPENAI_URL else None)
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(f"{self.describe()['run']}: set the environment variable {variable} to your API key")
        return key

    def cautions(self) -> list[str]:
        template = self.extra_body.get("chat_template_kwargs")
        switches = self.extra_body | (template if isinstance(template, dict) else {})
        thinks = "qwen" in self.model.lower() and switches.get("enable_thinking")
        thinks = thinks or (re.search(QWEN_THINKING, self.model) and switches.get("enable_thinking", True))
        return [GREEDY_QWEN] if thinks and self.extra_body.get("temperature", self.temperature) == 0 else []

    def check(self) -> None:
        self.api_key()
        super().check()

    def has_tools(self) -> bool:
        return True

    def is_hosted(self) -> bool:
        return True

    def in_batches(self) -> bool:
        return self.batch

    def open(self) -> Backend:
        return OpenAIBackend(self)

    def _why_samples_are_copies(self) -> str:
        if self.extra_body.get("temperature", self.temperature) == 0:
            return "its `temperature` is 0"
        return "extra_body.seed is the same for each" * ("seed" in self.extra_body)

    def token_limit(self) -> int | None:
        sent: dict[str, Any] = {"max_completion_tokens": self.max_tokens} | self.extra_body
        return max((sent[name] for name in TOKEN_LIMITS if isinstance(sent.get(name), int)), default=None)

    def limit_is_known_to_hold(self) -> bool:
        # Servers that ignore the newer name of the field know the older one.
        documented = urlsplit(self.base_url).hostname in ("api.openai.com", "api.anthropic.com")
        return documented or isinstance(self.extra_body.get("max_tokens"), int)


# One thread's `openai` client, with a time limit on the whole of each request.

CONNECT_TIMEOUT_S = 10


class TransportError(Exception):
    """No whole reply came. It is taken as `billed` if the server had the request and had not turned it down."""

    def __init__(self, message: str, billed: bool) -> None:
        super().__init__(message)
        self.billed = billed


class OpenAIClient:
    """The library's timeout is for each read, so it never ends a reply that trickles. A watcher cuts the socket."""

    def __init__(self, base_url: str, key: str | None, timeout_s: float, trust: ssl.SSLContext) -> None:
        import openai

        self._base_url, self._timeout_s = base_url, timeout_s
        self._sockets: list[socket.socket] = []
        self._sent, self._status, self._late = False, 0, False
        self._deadline: float | None = None
        self._lock, self._closed = threading.RLock(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        hooks: Any = {"request": [self._before], "response": [self._on_headers]}
        self.library = openai.OpenAI(
            base_url=base_url,
            api_key=key or "unused",
            max_retries=0,
            timeout=openai.Timeout(timeout_s, connect=min(CONNECT_TIMEOUT_S, timeout_s)),
            http_client=openai.DefaultHttpxClient(verify=trust, event_hooks=hooks),
        )

    def post(self, body: bytes) -> "httpx2.Response":
        """The whole response to a chat request, whatever its status."""
        import httpx2
        import openai

        with self._lock:
            self._sent, self._status, self._late = False, 0, False
            self._deadline = time.monotonic() + self._timeout_s
        try:
            # The typed chat.completions.create copies and encodes the images slowly, and checks nothing in the reply.
            response = self.library.post("/chat/completions", content=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            return error.response
        except (openai.APIConnectionError, httpx2.HTTPError, ValueError) as error:
            raise self._failure(error) from None
        finally:
            with self._lock:
                self._deadline = None
        # A body with no stated length seems whole when its socket is cut.
        if self._late and not response.content.rstrip().endswith(b"}"):
            raise self._failure(TimeoutError())
        return response

    def close(self) -> None:
        self._closed.set()
        self.library.close()

    def _failure(self, error: Exception) -> TransportError:
        import openai

        if self._sent and (self._late or isinstance(error, openai.APITimeoutError)):
            message = f"timed out: no whole reply from {self._base_url} within `timeout_s`, {self._timeout_s:g} s"
            return TransportError(message, billed=self._status in (0, 200))
        return TransportError(f"no usable reply from {self._base_url}: {type(error).__name__}", self._status == 200)

    def _before(self, request: "httpx2.Request") -> None:
        request.extensions["trace"] = self._trace

    def _on_headers(self, response: "httpx2.Response") -> None:
        self._status = response.status_code

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            still_open = (each for each in self._sockets if each.fileno() >= 0)
            self._sockets = [*still_open, details["return_value"].get_extra_info("socket")]
            if self._late:
                self._cut()
        elif event.endswith("send_request_body.started"):
            self._sent = details["request"].method == b"POST"  # A proxy is first sent a CONNECT.

    def _watch(self) -> None:
        # No request that starts during a wait is due before its end, so none has to wake this thread.
        wait_s = self._timeout_s
        while not self._closed.wait(min(wait_s, threading.TIMEOUT_MAX)):
            with self._lock:
                wait_s = self._timeout_s if self._deadline is None else self._deadline - time.monotonic()
                if wait_s <= 0:
                    self._cut()
                    self._deadline, wait_s = None, self._timeout_s

    def _cut(self) -> None:
        self._late = True
        for each in self._sockets:
            with suppress(OSError):
                # A TLS socket's own shutdown would take its state away from the thread that is reading.
                socket.socket.shutdown(each, socket.SHUT_RDWR)


# OpenAI's batch API: a file of chat requests, answered within a day at half the price.

MAX_REQUESTS, MAX_BYTES = 50_000, 190_000_000
ENDPOINT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_FULL = re.compile(r"(?i)(token|request)_limit_exceeded|enqueued")


class OpenAIBatches:
    def __init__(self, chat: "OpenAIBackend", client: "openai.OpenAI") -> None:
        self._chat, self._client = chat, client

    def upload(self, requests: Mapping[str, Request]) -> Iterator[tuple[str, list[str]]]:
        keys: list[str] = []
        with tempfile.TemporaryFile() as file:
            for key, request in requests.items():
                row = {"custom_id": key, "method": "POST", "url": ENDPOINT, "body": self._chat.body(request)}
                line = f"{json.dumps(row)}\n".encode()
                if keys and (len(keys) == MAX_REQUESTS or file.tell() + len(line) > MAX_BYTES):
                    yield self._send(file), keys
                    keys = []
                file.write(line)
                keys.append(key)
            if keys:
                yield self._send(file), keys

    def submit(self, file: str, maybe_again: bool) -> str:
        with self._naming("starting a batch job"):
            for job in self._client.batches.list(limit=100) if maybe_again else ():
                if job.input_file_id == file:
                    return job.id
        # A request that got no answer may still have started a job, so the client must not repeat it.
        batches: Any = self._client.with_options(max_retries=0).batches
        with self._naming("starting a batch job", refusal=NotStartedError):
            return batches.create(input_file_id=file, endpoint=ENDPOINT, completion_window="24h").id

    def collect(self, job: str, requests: Mapping[str, Request]) -> dict[str, Reply] | None:
        with self._naming(f"fetching the batch job {job}"):
            state = self._client.batches.retrieve(job)
            if state.status not in ENDED:
                return None
            files = filter(None, [state.error_file_id, state.output_file_id])
            lines = [line for each in files for line in self._client.files.content(each).content.splitlines()]
        causes = "".join(f": {each.message}" for each in ((state.errors and state.errors.data) or [])[:1])
        absent = short(self._chat.without_key(f"the batch job is {state.status}, with no reply to this{causes}", False))
        if not lines and _QUEUE_FULL.search(str(state.errors)):
            raise QueueFullError(f"{self._chat.settings.describe()['run']}: the provider's batch queue is full.")
        replies = dict.fromkeys(requests, Reply(status="error", error=absent))
        for line in lines:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                row = self._chat.without_key(json.loads(line), True)
                replies[row["custom_id"]] = self._reply(row, requests[row["custom_id"]])
        return replies

    def _reply(self, row: dict[str, Any], request: Request) -> Reply:
        if not (response := row.get("response")):
            return Reply(status="error", error=short(f"{row['error'].get('code')}: {row['error'].get('message')}"))
        url = self._chat.settings.base_url
        return read_response(response["status_code"], {}, response["body"], url, request).reply

    def _send(self, file: IO[bytes]) -> str:
        """Upload the file, and empty it."""
        file.seek(0)
        with self._naming("uploading a batch"):
            sent = self._client.files.create(file=("requests.jsonl", file.read()), purpose="batch")
        file.seek(0)
        file.truncate()
        return sent.id

    @contextmanager
    def _naming(self, step: str, refusal: Callable[[str], InputError] = InputError) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.APIError as error:
            kind = refusal if isinstance(error, openai.APIStatusError) and error.status_code < 500 else InputError
            if kind is NotStartedError and _QUEUE_FULL.search(error.message):
                kind = QueueFullError
            said, name = short(self._chat.without_key(error.message, False)), self._chat.settings.describe()["run"]
            raise kind(f"{name}: {step} failed: {said.rstrip('.')}. Run again to go on.") from None


# Models behind OpenAI-compatible servers.

MAX_WAIT_S = 120
# Anything shorter is a placeholder for a server that wants no key, and may be an ordinary word of a reply.
SHORTEST_KEY = 8


class OpenAIBackend(Backend):
    def __init__(self, settings: OpenAIModel) -> None:
        import httpx2

        if problem := _unscorable(settings.extra_body):
            raise InputError(f"{settings.describe()['run']}: remove {problem}. Nothing was sent.")
        self.concurrency = settings.concurrency
        self.settings = settings
        self._key = settings.api_key()
        self._interrupted = threading.Event()
        self._trust = httpx2.create_ssl_context()
        self._clients: dict[int, OpenAIClient] = {}
        self._tools_refused: Reply | None = None

    @property
    def _client(self) -> OpenAIClient:
        """This thread's own. Threads that share one spend more time in its pool of connections than in sending."""
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = OpenAIClient(
                self.settings.base_url, self._key, self.settings.timeout_s, self._trust
            )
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
        import tenacity

        def give_up(attempt: "tenacity.RetryCallState") -> bool:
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
        except TransportError as error:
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


def _outcome(attempt: "tenacity.RetryCallState") -> Outcome:
    assert attempt.outcome
    return attempt.outcome.result()


def _wait(attempt: "tenacity.RetryCallState") -> float:
    import tenacity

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
