"""The one HTTP client: paced, retried, and with limits on redirects and on a reply's size."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

import tenacity
import urllib3

from .connections import Connections
from .progress import progress

USER_AGENT = "mapreason (a research tool that builds map-reasoning benchmarks)"
ATTEMPTS = 6
FIRST_WAIT_S = 0.5
MAX_REDIRECTS = 10

Given = TypeVar("Given")
Made = TypeVar("Made")
_thread = threading.local()


class UnavailableError(Exception):
    """This one thing cannot be had now. The message says why, and the run goes on."""


class MissingError(UnavailableError):
    """The service says that it has no such thing. That is remembered, so that it is not paid for again."""


class BusyError(Exception):
    """The same request may well succeed later."""


class ThrottledError(BusyError):
    """Too many requests. If waiting does not help, a quota is spent and the run stops."""


class SilentError(BusyError):
    """The server did not answer."""


class UnreachableError(SilentError):
    """It was not merely slow: no connection could be made, or it hung up."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def asked_pause_s(headers: Mapping[str, str]) -> float:
    """What `Retry-After` asks for, whether in seconds or as a date, and 0 without one."""
    asked = headers.get("Retry-After", "").strip()
    try:
        return int(asked) if asked.isdecimal() else max(0, parsedate_to_datetime(asked).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0


def _wait(seconds: float) -> None:
    """Sleep. A thread of `concurrently` gives up once that is stopped, so that Ctrl-C ends it and no more is paid."""
    if not hasattr(_thread, "stopped"):
        time.sleep(seconds)
    elif _thread.stopped.wait(seconds) if seconds else _thread.stopped.is_set():
        raise UnavailableError("stopped")


class Client:
    """One server, for any number of threads. A subclass states its contract in `address`, `headers` and `accept`."""

    attempts = ATTEMPTS
    first_wait_s = 0.0  # By default FIRST_WAIT_S. It doubles with each attempt.
    longest_pause_s: float = 120  # Of those that the server asks for.
    not_retried: tuple[type[BusyError], ...] = ()
    timeout_s: tuple[float, float] = (10, 60)  # For connecting, and for each read.
    max_bytes: float = 100_000_000

    def __init__(self, per_second: float = math.inf) -> None:
        self.per_second = per_second
        self._reset()

    def _reset(self) -> None:
        self._live: dict[str, Any] = {"pace": threading.Lock(), "connections": Connections()}
        self._next_at = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_live": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def address(self, url: str) -> str:
        """What is sent for `url`, keys and all. It is asked anew for each attempt."""
        return url

    def headers(self) -> dict[str, str]:
        return {}

    def accept(self, url: str, reply: Reply) -> bytes:
        """The bytes to keep of a good reply. Any other raises one of this module's errors."""
        if reply.status == 200:
            return reply.body
        problem = f"HTTP {reply.status}"
        if reply.status == 429:
            raise ThrottledError(problem)
        if reply.status == 408 or reply.status >= 500:
            raise BusyError(problem)
        raise (MissingError if reply.status in (204, 404, 410) else UnavailableError)(problem)

    def check_redirect(self, address: str, target: str) -> None:
        """Raise UnavailableError if a request for `address` must not be led on to `target`."""

    def download(self, url: str, form: Mapping[str, str] | None = None) -> bytes:
        """The accepted reply to `url`. With a `form`, the request is a POST."""

        def attempt() -> bytes:
            address = self.address(url)
            self.wait_turn()
            return self.judge(url, self._send(address, form))

        return self.patiently(attempt)

    def patiently(self, attempt: Callable[[], Made]) -> Made:
        """Make the `attempt` until it raises no BusyError. The last one is passed on."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(BusyError) & tenacity.retry_if_not_exception_type(self.not_retried),
            wait=tenacity.wait_exponential(self.first_wait_s or FIRST_WAIT_S) + tenacity.wait_random(0, FIRST_WAIT_S),
            stop=tenacity.stop_after_attempt(self.attempts),
            sleep=lambda seconds: _wait(seconds) if seconds else None,
            reraise=True,
        )(attempt)

    def wait_turn(self) -> None:
        with self._live["pace"]:
            turn = max(self._next_at, time.monotonic())
            self._next_at = turn + 1 / self.per_second
        _wait(max(0, turn - time.monotonic()))

    def pause(self, seconds: float) -> None:
        """Give no thread a turn for this long."""
        with self._live["pace"]:
            self._next_at = max(self._next_at, time.monotonic() + seconds)

    def judge(self, url: str, reply: Reply) -> bytes:
        """`accept`, once any pause that the reply asks for has been noted."""
        if reply.status >= 400:
            self.pause(min(asked_pause_s(reply.headers), self.longest_pause_s))
        return self.accept(url, reply)

    def _send(self, address: str, form: Mapping[str, str] | None) -> Reply:
        """The reply at the end of any redirects."""
        url, headers = address, {"User-Agent": USER_AGENT, **self.headers()}
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._request(url, headers, form)
            if not (300 <= reply.status < 400 and "Location" in reply.headers):
                return reply
            try:
                url, earlier = urljoin(url, reply.headers["Location"]), url
            except ValueError:
                raise UnavailableError("a redirect to an address that cannot be read") from None
            self.check_redirect(address, url)
            if urlsplit(url)[:2] != urlsplit(earlier)[:2]:
                headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
            form = form if reply.status in (307, 308) else None
        raise UnavailableError("too many redirects")

    def _request(self, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None) -> Reply:
        """A failure is named by its kind alone, since its text holds the address, and so any key."""
        got, body = None, bytearray()
        try:
            with self._live["connections"].open(url, headers, form, self.timeout_s) as got:
                stated = got.length_remaining or 0
                for chunk in got.stream(1 << 18, decode_content=True):
                    body += chunk
                    if max(len(body), stated) > self.max_bytes:
                        raise UnavailableError(f"over the limit of {self.max_bytes / 1e6:g} MB")
                return Reply(got.status, got.headers, bytes(body))
        except ValueError:
            raise UnavailableError("not an http or https address") from None
        except urllib3.exceptions.ReadTimeoutError as error:
            raise SilentError(type(error).__name__) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise (UnreachableError if got is None else BusyError)(type(error).__name__) from None


def concurrently(
    work: Callable[[Given], Made], inputs: Sequence[Given], threads: int, description: str, unit: str = "request"
) -> list[Made | UnavailableError]:
    """`work` on each input, in the inputs' order whatever that of the replies. Any other error stops it all."""
    results: list[Any] = [None] * len(inputs)
    queue, lock, stopped = iter(range(len(inputs))), threading.Lock(), threading.Event()

    def drain() -> None:
        _thread.stopped = stopped
        while not stopped.is_set():
            with lock:
                if (number := next(queue, None)) is None:
                    return
            try:
                results[number] = work(inputs[number])
            except UnavailableError as error:
                results[number] = type(error)(str(error))  # Without its traceback, which holds the reply.
            with lock:
                bar.update()

    with progress(description=description, total=len(inputs), unit=unit) as bar, ThreadPoolExecutor(threads) as pool:
        try:
            for future in as_completed([pool.submit(drain) for _ in range(min(threads, len(inputs)))]):
                future.result()
        finally:
            stopped.set()
    return results
