"""A web service whose replies are cached on disk, and whose keys are kept out of every file and message."""

import re
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_plus

from .errors import InputError
from .files import fingerprint, write_whole
from .http import BusyError, Client, MissingError, Reply, ThrottledError, UnavailableError
from .keys import secret

# After this many requests in a row have used up their attempts, the service is taken to be down.
FAILURES_TO_STOP = 20


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


class Service(Client):
    """A fault costs one request, with UnavailableError, or stops the run, with InputError, which `accept` may raise.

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
        self._live["locks"], self._failures = [threading.Lock() for _ in range(1024)], 0

    def accept(self, url: str, reply: Reply) -> bytes:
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
                # A damaged checksum is no reason to pay again.
                if re.fullmatch(b"[0-9a-f]{8}", recorded := path.with_suffix(".crc").read_bytes()):
                    return body if recorded == _checksum(body) else b""
        return body if self.looks_whole(body) else b""
