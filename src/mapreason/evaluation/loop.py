"""The resumable loop: find what is already answered, ask for the rest, and log each reply as it arrives."""

import itertools
import re
import sys
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

import pandas as pd

from .._io.errors import InputError, progress
from .._io.files import fingerprint, lock_folder
from .._io.journal import mark_incomplete
from .backends.python import as_model
from .batches import Batches
from .budget import BYTES_PER_TOKEN, TOKENS_PER_IMAGE, Budget, Ledger, profile_folder
from .images import Images
from .log import LOG, LogWriter, Row, asked, is_billed, logged, read_log, read_manifest, text_key, write_manifest
from .models import Model
from .request import SELDOM_SET, Backend, BilledReply, Reply, Request, keyed, logged_keys
from .scores import EXTRAS, typed
from .time_limit import LimitedBackend

# What a run's replies show about its server, which the user must hear.

# A server may add or drop a folder, a date, a tag or a revision.
_DECORATION = re.compile(r"^.*/|[@:].*$|-(\d{4}-\d\d-\d\d|\d{3,8}|latest)$")


def advice(model: Model, ledger: Ledger) -> list[str]:
    """Whole sentences, about reused replies too, so that they stand beside the score whenever it is shown."""
    return [*_failures(ledger), *_estimates(ledger), *about_server(model, ledger)]


def about_server(model: Model, ledger: Ledger) -> list[str]:
    """An ignored token limit, and replies from another model than was asked for."""
    notes = []
    if ledger.over_limit:
        limit = model.token_limit()
        remedy = (
            "It ignores `max_tokens` too, so set a limit on the server"
            if "max_tokens" in getattr(model, "extra_body", {})
            else f"The older field works there: set `extra_body: {{max_tokens: {limit}}}`, which starts a new run"
        )
        notes.append(
            f"The server ignores `max_completion_tokens`: {ledger.over_limit:,} reply(s) passed the limit of {limit:,} "
            f"tokens, the longest with {ledger.longest:,}. {remedy}."
        )
    asked = model.describe()["model"]
    if len(ledger.served) > 1:
        shares = ", ".join(f"{count:,} from {name}" for name, count in ledger.served.items())
        notes.append(f"The server changed its model part of the way, so the score mixes replies: {shares}.")
    elif other := [name for name in ledger.served if _bare(name) != _bare(asked)]:
        notes.append(f"The server was asked for {asked}, and says that {other[0]} replied. Check that they are one.")
    return notes


def _bare(name: str) -> str:
    return _DECORATION.sub("", name.lower())


def _failures(ledger: Ledger) -> list[str]:
    if not ledger.failures:
        return []
    causes = Counter(row["error"] for rows in ledger.failures.values() for row in rows)
    notes = [f"{causes.total():,} billed attempt(s) gave nothing to score. They are logged, and count as spent."]
    notes += [f"  {count:,} × {cause}." for cause, count in causes.most_common(3)]
    aside = ledger.set_aside()
    if retried := ledger.failures.keys() - ledger.answered() - aside:
        notes.append(f"{len(retried):,} such item(s) are errors, outside n, and the next run buys them again.")
    if aside:
        notes.append(
            f"{len(aside):,} such item(s) are errors, outside n, and are set aside. Once the cause is mended, "
            f"`rebuys: {max(map(ledger.rebuys_needed, aside))}` in the model's settings buys them again."
        )
    return notes


def _estimates(ledger: Ledger) -> list[str]:
    if not ledger.estimated:
        return []
    return [
        f"{ledger.estimated.total():,} of {ledger.purchases:,} billed replies came with no token counts. Their price "
        f"is estimated: a token for {BYTES_PER_TOKEN} bytes of text and {TOKENS_PER_IMAGE:,} for an image, or the "
        "average counted reply if that is more. Hidden reasoning can cost more, so check the provider's bill."
    ]


# Keeping a back end busy, and knowing when to stop sending.

MAX_FAILURES_IN_A_ROW = 10


def dispatch(model: Model, backend: Backend, pending: Mapping[str, Request], ledger: Ledger, log: LogWriter) -> str:
    """Ask `model` each of `pending`, adding its replies to `ledger` and `log`. Returns why any were left unsent."""
    if limit := model.time_limit():
        backend = LimitedBackend(backend, limit)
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


COLUMNS = [
    *("id", *(field.name for field in fields(Reply) if field.name not in SELDOM_SET)),
    *("seconds", "dollars", "reused", "estimated", "served_model"),
]


class NoReplyError(InputError):
    """Every request of a run failed."""


def evaluate(
    model: Model | Callable, requests: pd.DataFrame, folder: Path | str, about: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Put each request to `model`, and return one row for each: the reply, its status, tokens, seconds and dollars.

    `model` may be a function from a `Request` to text or a `Reply`. `requests` has `id`, `prompt` and `images` (a list
    of paths), and any other fields of `Request`.
    Replies are logged in a folder of their own under `folder`, whose manifest also records `about`.
    A reply logged anywhere under `folder` for the same model and request is `reused`. Status "error" means that the
    request failed or was never sent: call again to retry just those, less any that a warning says are set aside.
    `dollars` is for all of an item's billed attempts, and is `estimated` where the server counted no tokens.
    """
    model = as_model(model)
    model.require_direct("`evaluate` asks each request once; call `solve`")
    if not len(requests):
        return as_table([])
    wanted = keyed(requests, images := Images())
    about = {"items": len(wanted), **(about or {})}
    with (
        open_budget(model, Path(folder)) as budget,
        Asker(model, Path(folder), sorted(wanted), images, budget, about) as asker,
    ):
        asker.ask(wanted)
    asker.conclude()
    numbered = "sample" in requests
    return as_table([asker.row(key) | {"sample": each.sample if numbered else None} for key, each in wanted.items()])


@contextmanager
def open_budget(model: Model, logs: Path, dry_run: bool = False) -> Iterator[Budget]:
    """The budget of the model's entry. Without a cap, what it has spent before need not be read."""
    budget = Budget(model, profile_folder(logs.absolute()))
    others = model.solver.other_models() if model.solver else []
    with nullcontext() if dry_run else budget.lock():
        if any(each.budget() for each in (model, *others)):
            budget.read()
        yield budget


def model_key(identity: Mapping[str, Any]) -> str:
    """The part of a log's folder name that all runs of one model share."""
    return fingerprint(identity)[:12]


def as_table(rows: list[Row]) -> pd.DataFrame:
    further = [name for name in ("tool_calls", *EXTRAS) if any(row.get(name) is not None for row in rows)]
    columns = [*COLUMNS, *further]
    return typed(pd.DataFrame(rows, columns=columns), columns, {"reused": "bool", "estimated": "bool"})


class Reader:
    """What the logs under `folder` hold for one run of a model. `work` tells that run from the model's others."""

    def __init__(
        self, model: Model, folder: Path, work: object, images: Images, budget: Budget, about: Mapping[str, Any]
    ) -> None:
        self._about = about
        self.model, self.requests, self._images = model, dict[str, Request](), images
        self.identity, self.title = self._identify(), model.describe()["run"]
        name = re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")[:40] or "run"
        # A function has a further log for each state of the files that it opens.
        marks = (fingerprint(work, number) if number else fingerprint(work) for number in itertools.count())
        logs = (folder / f"{name}-{model_key(self.identity)}-{mark[:12]}" for mark in marks)
        self.folder = next(filter(model.may_reuse, logs))
        self.ledger = Ledger(model, self.requests, budget)
        self.batches = Batches(folder / "batches" / model_key(self.identity))
        self._reused: set[str] = set()
        self._unsent, self._has_read = "", False
        self.redrawn: set[str] = set()  # Requests that were paid for when their images had other bytes.
        self._paid_texts: set[str] = set()
        # In a plan: the most that could follow the requests which are not stored, or None if nobody can say.
        self.later: list[Request] | None = []

    def _identify(self) -> dict[str, Any]:
        return self.model.local_identity()

    def ask(self, wanted: Mapping[str, Request]) -> None:
        """Get what can be had for each of these keys. `row` then gives it."""
        new = {key: each for key, each in wanted.items() if key not in self.requests}
        self.requests |= new
        self.read()
        if (missing := new.keys() - self.ledger.answered()) and (others := self._other_logs()):
            former = logged_keys({key: new[key] for key in missing}, self._images)
            for path in others:
                self._keep(self._borrowed(path, former))
        self._reused |= new.keys() & (self.ledger.answered() | self.ledger.set_aside())
        # Requests that have failed before go last, so that they cannot hold up the rest.
        order = sorted(new, key=self.ledger.rows.__contains__)
        if pending := {key: new[key] for key in order if key not in self._reused}:
            if self.model.is_hosted() or self.model.is_priced():
                self.redrawn |= {key for key, each in pending.items() if self._was_paid_for(each)}
            self._send(pending)

    def read(self) -> None:
        """Take in the run's own log, of all rounds, so that what it has cost is known before more is bought."""
        if not self._has_read and (self.folder / LOG).exists():
            for row in read_log(self.folder / LOG):
                self.ledger.add(row)
                self._note_paid(row)
        self._has_read = True

    def row(self, key: str) -> Row:
        logged = self.ledger.rows.get(key) or asdict(Reply(status="error", error=f"not sent: {self._unsent}"))
        known = {"id": self.requests[key].id, "reused": key in self._reused, "dollars": self.ledger.dollars.get(key)}
        return {"served_model": "", **logged, **known, "estimated": key in self.ledger.estimated}

    def is_capped(self, key: str) -> bool:
        """Whether the spending cap kept this request from ever being sent."""
        return key not in self.ledger.rows and self._unsent == self.ledger.why_capped()

    def unanswered(self) -> set[str]:
        """The keys asked so far that another run would send."""
        return self.requests.keys() - self.ledger.answered() - self.ledger.set_aside()

    def _note_paid(self, row: Row, is_same_wording: bool = False) -> None:
        """A row with no `text_key` goes by its id, if its run was asked in this one's words."""
        if row["status"] == "error":
            return
        if "text_key" in row:
            self._paid_texts.add(row["text_key"])
        elif is_same_wording and not row.get("sample"):
            self._paid_texts.add(row["id"])

    def _was_paid_for(self, request: Request) -> bool:
        is_first_turn = not (request.history or request.sample)
        return text_key(request) in self._paid_texts or (is_first_turn and request.id in self._paid_texts)

    def _keep(self, rows: Iterable[Row]) -> None:
        list(rows)

    def _send(self, pending: Mapping[str, Request]) -> None:
        pass

    def _other_logs(self) -> list[Path]:
        known = {model_key(self.identity): True}

        def is_ours(other: Path) -> bool:
            key = "".join(other.name.split("-")[-2:-1])
            if key not in known and isinstance(stored := read_manifest(other).get("settings"), dict):
                known[key] = self.model.same_as(self.identity, stored)
            return known.get(key, False)

        logs = sorted(self.folder.parent.glob(f"*/{LOG}"))
        ours = [log for log in logs if log.parent != self.folder and is_ours(log.parent)]
        return [log for log in ours if self.model.may_reuse(log.parent)]

    def _borrowed(self, log: Path, wanted: Mapping[str, str]) -> Iterator[Row]:
        """From another `log` an answer to each request, and its billed failures, which a new name does not undo."""
        manifest = read_manifest(log.parent)
        is_same_wording = all(manifest.get(name) == self._about.get(name) for name in ("prompt_text", "view", "solver"))
        for row in read_log(log):
            self._note_paid(row, is_same_wording)
            if row["key"] in wanted:
                row["key"] = wanted[row["key"]]
                if self.ledger.lacks(row) and (row["status"] != "error" or is_billed(row)):
                    self.ledger.add(row)
                    yield row


class Asker(Reader):
    """A `Reader` that sends what is missing. Its lock, its log and its back end stay open from round to round."""

    _backend: Backend | None = None

    def _identify(self) -> dict[str, Any]:
        return self.model.identity()

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.enter_context(lock_folder(self.folder))
            held.enter_context(self.model.logging_in(self.folder, [log.parent for log in self._other_logs()]))
            self._log = held.enter_context(closing(LogWriter(self.folder / LOG)))
            held.callback(lambda: self._backend.close() if self._backend else None)
            write_manifest(self.folder, {**self.model.describe(), "settings": self.identity, **self._about})
            for caution in self.model.cautions():
                warnings.warn(f"{self.title}: {caution}.", stacklevel=3)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def conclude(self, must_succeed: bool = True) -> None:
        """Tell the user what is left and what the replies show, and refuse a run in which nothing succeeded."""
        is_capped = any(map(self.is_capped, self.requests))
        if left := len(self.unanswered()):
            cause = "wait for a higher max_dollars" if is_capped else "failed or went unsent"
            mark_incomplete(f"{left:,} {'request' if left == 1 else 'requests'} to {self.title} {cause}")
        if notes := advice(self.model, self.ledger):
            warnings.warn(f"{self.title}: " + "\n".join(notes), stacklevel=3)
        if is_capped:
            warnings.warn(f"{self.title}: {self._unsent}.", stacklevel=3)
        rows = [self.row(key) for key in self.requests if not self.is_capped(key)]
        # What was bought is shown with its price, even if none of it can be scored.
        has_any = any(row["status"] != "error" or row.get("lasting") or row["input_tokens"] for row in rows)
        if must_succeed and rows and not has_any:
            rest = f" (the rest were not sent: {self._unsent})" if self._unsent else ""
            raise NoReplyError(f"{self.title}: no request succeeded. {rows[0]['error']}{rest}")

    def _keep(self, rows: Iterable[Row]) -> None:
        self._log.append(rows)

    def _send(self, pending: Mapping[str, Request]) -> None:
        self._images.refuse_damaged(path for each in pending.values() for path in each.all_images)
        if count := len(self.redrawn & pending.keys()):
            warnings.warn(
                f"{self.title}: {count:,} replies are about to be bought again, because their images have changed. "
                "If you deleted or drew again dataset/, tiles/ or drawings/ by mistake, stop now and restore it.",
                stacklevel=4,
            )
        # `dispatch` closes the back end itself if it is cut short.
        backend, self._backend = self._backend or self.model.open_for(self.folder), None
        if self.model.in_batches() or self.batches.waiting():
            self._backend = backend
            pending = self.batches.ask(self.model, backend, pending, self.ledger, self._log)
            self._unsent, self._backend = self.ledger.why_capped() if pending else "", None
        if not self.model.in_batches():
            self._unsent = dispatch(self.model, backend, pending, self.ledger, self._log)
        self._backend = backend
