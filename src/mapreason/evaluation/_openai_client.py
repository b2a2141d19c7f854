"""One thread's `openai` client, with a time limit on the whole of each request."""

import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

import httpx2
import openai

CONNECT_TIMEOUT_S = 10


class NoReplyError(Exception):
    """No whole reply came. It is taken as `billed` if the server had the request and had not turned it down."""

    def __init__(self, message: str, billed: bool) -> None:
        super().__init__(message)
        self.billed = billed


class Client:
    """The library's timeout is for each read, so it never ends a reply that trickles. A timer here cuts the socket."""

    def __init__(self, base_url: str, key: str | None, timeout_s: float, trust: ssl.SSLContext) -> None:
        self._base_url, self._timeout_s = base_url, timeout_s
        self._sockets: list[socket.socket] = []
        self._sent, self._status, self._late = False, 0, threading.Event()
        hooks: Any = {"request": [self._before], "response": [self._on_headers]}
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=key or "unused",
            max_retries=0,
            timeout=openai.Timeout(timeout_s, connect=min(CONNECT_TIMEOUT_S, timeout_s)),
            http_client=openai.DefaultHttpxClient(verify=trust, event_hooks=hooks),
        )

    def post(self, body: list[bytes]) -> httpx2.Response:
        """The whole response to a chat request, whatever its status."""
        self._sent, self._status, self._late = False, 0, threading.Event()
        timer = threading.Timer(self._timeout_s, self._cut, [self._late])
        timer.daemon = True
        timer.start()
        length: openai.RequestOptions = {"headers": {"Content-Length": str(sum(map(len, body)))}}
        try:
            # The typed chat.completions.create copies and encodes the images slowly, and checks nothing in the reply.
            response = self._client.post("/chat/completions", content=body, cast_to=httpx2.Response, options=length)
        except openai.APIStatusError as error:
            return error.response
        except (openai.APIConnectionError, httpx2.HTTPError, ValueError) as error:
            raise self._failure(error) from None
        finally:
            timer.cancel()
        # A body with no stated length seems whole when its socket is cut.
        if self._late.is_set() and not response.content.rstrip().endswith(b"}"):
            raise self._failure(TimeoutError())
        return response

    def close(self) -> None:
        self._client.close()

    def _failure(self, error: Exception) -> NoReplyError:
        if self._sent and (self._late.is_set() or isinstance(error, openai.APITimeoutError)):
            message = f"timed out: no whole reply from {self._base_url} within `timeout_s`, {self._timeout_s:g} s"
            return NoReplyError(message, billed=self._status in (0, 200))
        return NoReplyError(f"no usable reply from {self._base_url}: {type(error).__name__}", self._status == 200)

    def _before(self, request: httpx2.Request) -> None:
        request.extensions["trace"] = self._trace

    def _on_headers(self, response: httpx2.Response) -> None:
        self._status = response.status_code

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            still_open = (each for each in self._sockets if each.fileno() >= 0)
            self._sockets = [*still_open, details["return_value"].get_extra_info("socket")]
            if self._late.is_set():
                self._cut(self._late)
        elif event.endswith("send_request_body.started"):
            self._sent = details["request"].method == b"POST"  # A proxy is first sent a CONNECT.

    def _cut(self, late: threading.Event) -> None:
        late.set()
        for each in self._sockets if late is self._late else ():
            with suppress(OSError):
                # A TLS socket's own shutdown would take its state away from the thread that is reading.
                socket.socket.shutdown(each, socket.SHUT_RDWR)
