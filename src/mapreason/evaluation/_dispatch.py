"""Keeping a back end busy, and knowing when to stop sending."""

import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from .._core.progress import progress
from ._exchange import Backend, BilledReply, Reply, Request
from ._ledger import Ledger
from ._log import LogWriter, Row, asked, logged
from ._models import Model

MAX_FAILURES_IN_A_ROW = 10


def dispatch(model: Model, backend: Backend, pending: Mapping[str, Request], ledger: Ledger, log: LogWriter) -> str:
    """Ask `model` each of `pending`, adding its replies to `ledger` and `log`. Returns why any were left unsent."""
    keys, stopped = list(pending), threading.Event()
    batches = deque(keys[start : start + backend.batch_size] for start in range(0, len(keys), backend.batch_size))

    def ask(batch: list[str]) -> list[Row]:
        if stopped.is_set():
            return []
        started = time.perf_counter()

        def row(key: str, reply: Reply) -> Row:
            seconds = (time.perf_counter() - started) / len(batch)
            return asked(key, pending[key]) | logged(reply, seconds)

        def again(failed: BilledReply) -> bool:
            attempt = row(batch[0], failed)
            if agreed := not stopped.is_set() and ledger.buy_again(attempt):
                log.append([attempt])
            return agreed

        try:
            replies = backend.buy([pending[key] for key in batch], again)
            answered = [row(key, reply) for key, reply in zip(batch, replies, strict=True)]
            for each in answered:
                ledger.buy(each)
            # Logged by the worker, so that a paid reply survives whatever has stopped the main thread.
            log.append(answered)
        except BaseException:
            stopped.set()  # Or this worker would send the next request before the main thread had heard.
            raise
        return answered

    def may_send() -> bool:
        return not stopped.is_set() and failures < MAX_FAILURES_IN_A_ROW and ledger.reserve(batches[0])

    finished: SimpleQueue = SimpleQueue()
    # The first request goes alone: a bad key then costs one request, and the cap learns what a reply costs.
    # So does the first with tools, which a server may refuse.
    # Later a few wait their turn in the pool, so that a free worker need not wait for this thread.
    widest = backend.concurrency + backend.concurrency // 8
    is_proven = ledger.has_sent and not any(each.tools for each in pending.values())
    in_flight, width, failures = 0, widest if is_proven else 1, 0
    pool = ThreadPoolExecutor(backend.concurrency)
    try:
        log.reserve(min(backend.concurrency, len(batches)))
        with progress(description=model.describe()["run"], total=len(keys)) as bar:
            while True:
                while batches and in_flight < width and may_send():
                    pool.submit(ask, batches.popleft()).add_done_callback(finished.put)
                    in_flight += 1
                if not in_flight:
                    break
                arrived = finished.get().result()
                ledger.release(each["key"] for each in arrived)
                for each in arrived:
                    failures = failures + 1 if each["status"] == "error" else 0
                bar.update(len(arrived))
                in_flight, width, ledger.has_sent = in_flight - 1, widest, True
    except BaseException as cause:
        stopped.set()
        if isinstance(cause, KeyboardInterrupt):
            print("Nothing more is sent. Waiting for the replies in flight, to keep them.", file=sys.stderr, flush=True)
        backend.interrupt()
        pool.shutdown(cancel_futures=True)
        backend.close()  # Not reached after a second Ctrl-C, so the workers can finish on their own.
        raise
    pool.shutdown()
    if not batches:
        return ""
    if failures >= MAX_FAILURES_IN_A_ROW:
        return f"{failures} requests in a row failed"
    return ledger.why_capped()
