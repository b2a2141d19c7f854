"""Keeping a back end busy, and knowing when to stop sending."""

import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from .._progress import progress
from ._exchange import Backend, Request
from ._log import LogWriter, Row
from ._models import Model

MAX_FAILURES_IN_A_ROW = 10


class _Account:
    """What a run has cost and how it is going."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._spent = self._dearest = 0.0
        self._unpriced = False
        self.failures_in_a_row = 0

    def add(self, row: Row) -> None:
        if row["status"] == "error":
            self.failures_in_a_row += 1
            return
        self.failures_in_a_row = 0
        dollars = self._model.dollars(row["input_tokens"], row["output_tokens"])
        self._unpriced |= dollars is None and row["status"] != "refused"
        self._spent += dollars or 0
        self._dearest = max(self._dearest, dollars or 0)

    def objection(self, in_flight: int) -> str:
        """Why one more request may not go out now, or nothing if it may."""
        if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            return f"{self.failures_in_a_row} requests in a row failed"
        if (budget := self._model.budget()) is None:
            return ""
        if self._unpriced:
            return "the server reports no token counts, so max_dollars cannot be kept"
        if self._spent + (in_flight + 1) * self._dearest > budget or (in_flight and not self._spent):
            return f"the spending cap of ${budget:g} is reached; raise max_dollars to go on"
        return ""


def dispatch(model: Model, pending: Mapping[str, Request], rows: dict[str, Row], log: LogWriter) -> str:
    """Ask `model` each of `pending`, adding its replies to `rows` and `log`. Returns why any were left unsent."""
    account = _Account(model)
    for row in rows.values():
        if row["status"] != "error":
            account.add(row)
    backend, stopped = model.open(), threading.Event()
    keys = list(pending)
    batches = deque(keys[start : start + backend.batch_size] for start in range(0, len(keys), backend.batch_size))

    def ask(batch: list[str]) -> list[Row]:
        if stopped.is_set():
            return []
        try:
            answered = _answer(backend, {key: pending[key] for key in batch})
            # Logged by the worker, so that a paid reply survives whatever has stopped the main thread.
            log.append(answered)
        except BaseException:
            stopped.set()  # Or this worker would send the next request before the main thread had heard.
            raise
        return answered

    finished: SimpleQueue = SimpleQueue()
    # The first request goes alone: a bad key then costs one request, and the cap learns what a reply costs.
    in_flight, width = 0, 1
    pool = ThreadPoolExecutor(backend.concurrency)
    try:
        log.reserve(min(backend.concurrency, len(batches)))
        with progress(description=model.describe()["run"], total=len(keys)) as bar:
            while True:
                while batches and in_flight < width and not stopped.is_set() and not account.objection(in_flight):
                    pool.submit(ask, batches.popleft()).add_done_callback(finished.put)
                    in_flight += 1
                if not in_flight:
                    return account.objection(0) if batches else ""
                arrived = finished.get().result()
                for row in arrived:
                    rows[row["key"]] = row
                    account.add(row)
                bar.update(len(arrived))
                # A few wait their turn in the pool, so that a free worker need not wait for this thread.
                in_flight, width = in_flight - 1, backend.concurrency + backend.concurrency // 8
    except KeyboardInterrupt:
        print("Nothing more is sent. Waiting for the replies in flight, to keep them.", file=sys.stderr, flush=True)
        raise
    finally:
        stopped.set()
        backend.interrupt()
        pool.shutdown(cancel_futures=True)
        backend.close()  # Not reached after a second Ctrl-C, so the workers can finish on their own.


def _answer(backend: Backend, batch: Mapping[str, Request]) -> list[Row]:
    started = time.perf_counter()
    replies = backend.answer(list(batch.values()))
    seconds = round((time.perf_counter() - started) / len(batch), 3)
    return [
        {"id": request.id, "key": key, "options": request.options, **vars(reply), "seconds": seconds}
        for (key, request), reply in zip(batch.items(), replies, strict=True)
    ]
