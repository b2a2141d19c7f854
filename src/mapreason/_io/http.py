"""HTTP through `requests` and tenacity, with a pace and limits, and web services whose replies are cached on disk."""

import math
import re
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_plus, urljoin

from .errors import InputError, progress
from .files import atomic_write, fingerprint
from .settings import secret

USER_AGENT = "mapreason (a research tool that builds map-reasoning benchmarks)"
ATTEMPTS = 6
FIRST_WAIT_S = 0.5
MAX_REDIRECTS = 10
MAX_CONNECTIONS = 256
# After this many requests in a row have used up their attempts, a service is taken to be down.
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


class SilentError(BusyError):
    """The server did not answer."""


class UnreachableError(SilentError):
    """It was not merely slow: no connection could be made, or it hung up."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def asked_pause_s(headers: Mapping[str, str]) -> float:
    """What `Retry-After` asks for, whether in seconds or as a date, and 0 without one."""
    asked = headers.get("Retry-After", "").strip()
    try:
        if asked.isdecimal():
            return int(asked)
        return max(0, parsedate_to_datetime(asked).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0


def _wait(seconds: float) -> None:
    """Sleep. A thread of `concurrently` gives up once that is stopped, so that Ctrl-C ends it and no more is paid."""
    if not hasattr(_thread, "stopped"):
        time.sleep(seconds)
    elif _thread.stopped.wait(seconds):
        raise UnavailableError("stopped")


class HttpClient:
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
        """Make what cannot be sent to another process."""
        from http.cookiejar import DefaultCookiePolicy

        import requests  # Not at the top, since reading a profile imports this module and should be quick.

        session = requests.Session()
        session.headers["User-Agent"], session.max_redirects = USER_AGENT, MAX_REDIRECTS
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=MAX_CONNECTIONS))
        self._live: dict[str, Any] = {"pace": threading.Lock(), "session": session}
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

    def accept(self, url: str, reply: Response) -> bytes:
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

    def before_request(self, url: str) -> None:
        """Called before each request, a redirect's too."""

    def download(self, url: str, form: Mapping[str, str] | None = None) -> bytes:
        """The accepted reply to `url`. With a `form`, the request is a POST."""

        def attempt() -> bytes:
            address = self.address(url)
            self.wait_turn()
            return self.judge(url, self.send(address, form))

        return self.with_retries(attempt)

    def with_retries(self, attempt: Callable[[], Made]) -> Made:
        """Make the `attempt` until it raises no BusyError. The last one is passed on."""
        import tenacity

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

    def judge(self, url: str, reply: Response) -> bytes:
        """`accept`, once any pause that the reply asks for has been noted."""
        if reply.status >= 400:
            self.pause(min(asked_pause_s(reply.headers), self.longest_pause_s))
        return self.accept(url, reply)

    def send(self, address: str, form: Mapping[str, str] | None) -> Response:
        """The reply at the end of any redirects. A failure is named by its kind, since its text may hold a key."""
        import requests

        def on_redirect(response: requests.Response, **_: Any) -> None:
            if response.is_redirect:
                response.close()  # Or its body would be read, with no limit.
                target = urljoin(response.url, response.headers["Location"])
                self.check_redirect(address, target)
                self.before_request(target)

        self.before_request(address)
        headers = self.headers()
        try:
            response = self._live["session"].request(
                "POST" if form else "GET",
                address,
                data=form,
                headers=headers,
                # A login in .netrc would otherwise replace the service's token.
                auth=(lambda request: request) if "Authorization" in headers else None,
                timeout=self.timeout_s,
                hooks={"response": on_redirect},
                stream=True,
            )
        except InputError:
            raise
        except ValueError:
            raise UnavailableError("not an http or https address") from None
        except requests.TooManyRedirects:
            raise UnavailableError("too many redirects") from None
        except requests.ReadTimeout as error:
            raise SilentError(type(error).__name__) from None
        except requests.RequestException as error:
            raise UnreachableError(type(error).__name__) from None
        with response:
            return Response(response.status_code, response.headers, self._read(response))

    def _read(self, response: Any) -> bytes:
        import requests

        body, stated = bytearray(), response.raw.length_remaining or 0
        try:
            for chunk in response.iter_content(1 << 18):
                body += chunk
                if max(len(body), stated) > self.max_bytes:
                    raise UnavailableError(f"over the limit of {self.max_bytes / 1e6:g} MB")
        except requests.ConnectionError:  # Its name for a body that stalls.
            raise SilentError("ReadTimeout") from None
        except requests.RequestException as error:
            raise BusyError(type(error).__name__) from None
        return bytes(body)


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
                number = next(queue, None)
            if number is None:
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


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


class Service(HttpClient):
    """A web service whose replies are cached on disk, and whose keys are kept out of every file and message.

    A fault costs one request, with UnavailableError, or stops the run, with InputError, which `accept` may raise.

    A `url` never holds a key: it names the reply in the cache. `key_variables` are the environment variables whose
    values must show nowhere.
    """

    # Whether a checksum is kept beside each cached reply. Without one, `looks_whole` is all that finds damage.
    checksummed = True

    def __init__(self, name: str, cache: Path, per_second: float, key_variables: Sequence[str] = ()) -> None:
        super().__init__(per_second)
        self.name, self.key_variables = name, key_variables
        self.folder = Path(cache).absolute() / name.lower().replace(" ", "-")

    def _reset(self) -> None:
        super()._reset()
        self._live["locks"] = [threading.Lock() for _ in range(1024)]
        self._failures = 0

    def accept(self, url: str, reply: Response) -> bytes:
        if reply.status in (401, 403):
            said = self.redact(reply.body.decode(errors="replace"))[:300]
            raise InputError(f"access is refused (HTTP {reply.status}): {said}")
        return super().accept(url, reply)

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
                atomic_write(path.with_suffix(".missing"), str(error))
                raise
            if self.checksummed:
                atomic_write(path.with_suffix(".crc"), _checksum(body))
            atomic_write(path, body)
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
        try:
            body = self.download(url)
        except BusyError as error:
            self._failures += 1
            problem = self.redact(f"{self.name}: {error}, {self.attempts} times over")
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
                recorded = path.with_suffix(".crc").read_bytes()
                if re.fullmatch(b"[0-9a-f]{8}", recorded):  # A damaged checksum is no reason to pay again.
                    return body if recorded == _checksum(body) else b""
        return body if self.looks_whole(body) else b""
