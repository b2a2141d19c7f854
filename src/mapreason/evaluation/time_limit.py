"""A back end that is waited for only so long, whatever kind it is."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

from .._io.errors import InputError
from .request import Backend, BilledReply, Reply, Request

# After a stop, replies that are about to come are still taken.
GRACE_S = 2


class TimeLimit(NamedTuple):
    """The `seconds` that one request may take, as set by the profile's `key`. Setting `stop` ends all waiting."""

    seconds: float
    key: str
    stop: threading.Event


class LimitedBackend(Backend):
    """Each call runs on a daemon thread, so that one which never returns holds up neither the caller nor the exit.

    A request that is given up is logged as billed, since it may be, and nothing more is sent after it.
    """

    def __init__(self, backend: Backend, limit: TimeLimit) -> None:
        self.batch_size, self.concurrency = backend.batch_size, backend.concurrency
        self._backend, self._limit, self._interrupted, self._failure = backend, limit, False, ""

    def buy(self, requests: Sequence[Request], again: Callable[[BilledReply], bool]) -> list[Reply]:
        if self._failure or self._limit.stop.is_set():
            raise InputError(self._failure or "the asking was stopped")
        replies: Future[list[Reply]] = Future()

        def call() -> None:
            try:
                replies.set_result(self._backend.buy(requests, lambda failed: not self._failure and again(failed)))
            except BaseException as error:
                replies.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        deadline = time.monotonic() + self._limit.seconds * len(requests)
        failure = f"no reply came within {self._limit.seconds:g} s ({self._limit.key})"
        while time.monotonic() < deadline:
            if wait([replies], 0.1).done:
                return replies.result()
            if self._interrupted or self._limit.stop.is_set():
                deadline, failure = min(deadline, time.monotonic() + GRACE_S), "the asking stopped before a reply came"
        self._failure = self._failure or failure
        self._backend.interrupt()
        return [BilledReply(status="error", error=failure)] * len(requests)

    def interrupt(self) -> None:
        self._interrupted = True
        self._backend.interrupt()

    def close(self) -> None:
        self._backend.close()
