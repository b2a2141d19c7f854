"""Fetching from web services: paced, retried, cached on disk, and with keys kept out of every file and message."""

import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_plus

import tenacity
import urllib3

from .connections import Connections
from .errors import InputError
from .files import fingerprint, write_whole
from .progress import progress

USER_AGENT = "mapreason (a research tool that builds map-reasoning benchmarks)"
ATTEMPTS = 6
FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 120
TIMEOUT_S = (10, 60)
MAX_REPLY_BYTES = 100_000_000
# After this many requests in a row have used up their attempts, the service is taken to be down.
FAILURES_TO_STOP = 20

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


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def secret(variable: str) -> str:
    """A key from the environment, or "" if it is not set."""
    return os.environ.get(variable, "").strip()


def _wait(seconds: float) -> None:
    """Sleep. A thread of `concurrently` gives up once that is stopped, so that Ctrl-C ends it and no more is paid."""
    if not hasattr(_thread, "stopped"):
        time.sleep(seconds)
    elif _thread.stopped.wait(seconds) if seconds else _thread.stopped.is_set():
        raise UnavailableError("stopped")


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


class Service:
    """One web service, for any number of threads. A subclass states its contract in `address`, `headers` and `accept`.

    A `url` never holds a key: it names the reply in the cache. `key_variables` are the environment variables whose
    values must show nowhere.
    """

    # Whether a checksum is kept beside each cached reply. Without one, `looks_whole` is all that finds damage.
    checksummed = True

    def __init__(self, name: str, cache: Path, per_second: float, key_variables: Sequence[str] = ()) -> None:
        self.name, self.per_second, self.key_variables = name, per_second, key_variables
        self.folder = Path(cache).absolute() / name.lower().replace(" ", "-")
        self._reset()

    def _reset(self) -> None:
        self._live: dict[str, Any] = {
            "pace": threading.Lock(),
            "connections": Connections(),
            "locks": [threading.Lock() for _ in range(1024)],
        }
        self._next_at, self._failures = 0.0, 0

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
        """The bytes to keep of a good reply. Any other raises one of this module's errors, or InputError to stop."""
        if reply.status == 200:
            return reply.body
        problem = f"HTTP {reply.status}"
        if reply.status in (401, 403):
            raise InputError(f"access is refused ({problem}): {self.redact(reply.body.decode(errors='replace'))[:300]}")
        if reply.status == 429:
            raise ThrottledError(problem)
        if reply.status == 408 or reply.status >= 500:
            raise BusyError(problem)
        raise (MissingError if reply.status in (204, 404, 410) else UnavailableError)(problem)

    def looks_whole(self, body: bytes) -> bool:
        """Whether a cached reply that has no checksum may be used."""
        return True

    def get(self, url: str, variant: object = None) -> bytes:
        """The accepted reply to `url`, from the cache if it is there. Another `variant` asks the service again."""
        path = self._path(url, variant)
        # Two threads that want the same thing pay for it once.
        with self._live["locks"][int(path.name, 16) % len(self._live["locks"])]:
            if body := self._cached(path):
                return body
            if reason := self.missing(url, variant):
                raise MissingError(reason)
            try:
                body = self.fetch(url)
            except MissingError as error:
                write_whole(path.with_suffix(".missing"), str(error))
                raise
            if self.checksummed:
                write_whole(path.with_suffix(".crc"), _checksum(body))
            write_whole(path, body)
            return body

    def has(self, url: str, variant: object = None) -> bool:
        """Whether `get` would need no request."""
        return bool(self._cached(self._path(url, variant)) or self.missing(url, variant))

    def missing(self, url: str, variant: object = None) -> str:
        """Why the service has nothing at `url`, if it has said so."""
        note = self._path(url, variant).with_suffix(".missing")
        return note.read_text(encoding="utf-8", errors="replace") if note.is_file() else ""

    def fetch(self, url: str) -> bytes:
        """The accepted reply to `url`, past the cache."""
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(BusyError),
            wait=tenacity.wait_exponential(FIRST_WAIT_S) + tenacity.wait_random(0, FIRST_WAIT_S),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            sleep=lambda seconds: _wait(seconds) if seconds else None,
            reraise=True,
        )
        try:
            body = patiently(self._attempt, url)
        except BusyError as error:
            self._failures += 1
            problem = self.redact(f"{self.name}: {error}, {ATTEMPTS} times over")
            if isinstance(error, ThrottledError) or self._failures >= FAILURES_TO_STOP:
                raise InputError(f"{problem}. What was fetched is kept; run again later.") from None
            raise UnavailableError(problem) from None
        except (InputError, UnavailableError) as error:
            raise type(error)(self.redact(f"{self.name}: {str(error).removeprefix(f'{self.name}: ')}")) from None
        self._failures = 0
        return body

    def redact(self, text: str) -> str:
        for key in filter(None, map(secret, self.key_variables)):
            text = text.replace(key, "[key]").replace(quote_plus(key), "[key]")
        return text

    def _path(self, url: str, variant: object) -> Path:
        name = fingerprint(url, variant)
        return self.folder.joinpath(name[:2], name)

    def _cached(self, path: Path) -> bytes:
        """Empty if the reply is not there, or is damaged."""
        try:
            body = path.read_bytes()
        except FileNotFoundError:
            return b""
        if self.checksummed:
            with suppress(FileNotFoundError):
                # A damaged checksum is no reason to pay again.
                if re.fullmatch(b"[0-9a-f]{8}", recorded := path.with_suffix(".crc").read_bytes()):
                    return body if recorded == _checksum(body) else b""
        return body if self.looks_whole(body) else b""

    def _attempt(self, url: str) -> bytes:
        address = self.address(url)
        with self._live["pace"]:
            turn = max(self._next_at, time.monotonic())
            self._next_at = turn + 1 / self.per_second
        _wait(max(0, turn - time.monotonic()))
        reply = self._send(address)
        if (asked := reply.headers.get("Retry-After", "")).isdecimal() and reply.status >= 400:
            with self._live["pace"]:  # The pause is for the whole service, not for this thread alone.
                self._next_at = max(self._next_at, time.monotonic() + min(int(asked), LONGEST_WAIT_S))
        return self.accept(url, reply)

    def _send(self, address: str) -> Reply:
        try:
            with self._live["connections"].get(address, {"User-Agent": USER_AGENT, **self.headers()}, TIMEOUT_S) as got:
                body = bytearray()
                for chunk in got.stream(1 << 18, decode_content=True):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise UnavailableError(f"a reply of over {MAX_REPLY_BYTES / 1e6:g} MB")
                return Reply(got.status, got.headers, bytes(body))
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # The text of such an error holds the address, and so the key.
            raise (UnavailableError if isinstance(error, ValueError) else BusyError)(type(error).__name__) from None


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
