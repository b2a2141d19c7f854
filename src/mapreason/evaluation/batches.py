"""Jobs at a provider's batch API. Each is noted on disk before it is started, so that none is bought twice."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Protocol, cast

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, locked
from .budget import Ledger
from .log import LogWriter, asked, logged
from .models import Model
from .request import Backend, Reply, Request

FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 60


class BatchApi(Protocol):
    """The two steps of a batch API. Uploading is apart from starting, since only starting costs money."""

    def upload(self, requests: Mapping[str, Request]) -> Iterator[tuple[str, list[str]]]:
        """Upload as many files as the provider's limits need, giving the id of each and its keys."""

    def submit(self, file: str, maybe_again: bool) -> str:
        """The id of the job for this file. If it may have been started before, that job is looked for first."""

    def collect(self, job: str, requests: Mapping[str, Request]) -> dict[str, Reply] | None:
        """A reply or an error for each of these, or None while the job runs."""


class Batches:
    """One model's jobs, noted in `folder`. All its runs share them, so a new name or `limit` finds them too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._largest_job: int | None = None  # Once the provider's queue has proved too small for more.

    def waiting(self) -> dict[Path, dict[str, Any]]:
        """The note of each job that has replies still to be fetched."""
        remedy = "look for its job on the provider's site, and delete the file to send those requests again"
        notes = sorted(self._folder.glob("*.json"))
        return {note: formats.BATCH.read_json(note, ["file", "job", "keys"], remedy) for note in notes}

    def ask(
        self, model: Model, backend: Backend, pending: Mapping[str, Request], ledger: Ledger, log: LogWriter
    ) -> dict[str, Request]:
        """Wait for the jobs that hold any of `pending`, starting more for a batch model. Returns the rest."""
        api, left, wait_s = cast(BatchApi, cast(Any, backend).batch_api()), dict(pending), FIRST_WAIT_S
        with progress(description=f"{model.describe()['run']}, in batches", total=len(left)) as bar:
            while True:
                with locked(self._folder / ".lock"):
                    jobs = self._resume(api, left, ledger)
                    if model.in_batches() and not (jobs and self._largest_job):
                        started = {key for _, keys in jobs.values() for key in keys}
                        waiting = islice((key for key in left if key not in started), self._largest_job)
                        fit = list(takewhile(lambda key: ledger.reserve([key]), waiting))
                        try:
                            jobs |= self._start(api, {key: left[key] for key in fit})
                        except QueueFullError as error:
                            self._make_smaller(fit, ledger, error)
                            continue
                if not jobs:
                    return left
                for note, (job, keys) in jobs.items():
                    try:
                        replies = self._collect(api, note, job, {key: left[key] for key in keys})
                    except QueueFullError as error:
                        note.unlink(missing_ok=True)
                        self._make_smaller(keys, ledger, error, was_alone=len(jobs) == 1)
                        continue
                    if replies is None:
                        continue
                    about = {"batch": job}
                    if self._largest_job:
                        about["note"] = "sent in smaller batch jobs, as the provider's queue was full"
                    rows = [asked(key, left.pop(key)) | logged(replies[key], None) | about for key in keys]
                    for row in rows:
                        ledger.buy(row)
                    log.append(rows)
                    ledger.release(keys)
                    self._strike(note, keys)
                    bar.update(len(keys))
                    wait_s = 0
                time.sleep(wait_s)
                wait_s = min(LONGEST_WAIT_S, max(FIRST_WAIT_S, 1.5 * wait_s))

    def _make_smaller(self, keys: Sequence[str], ledger: Ledger, error: InputError, was_alone: bool = True) -> None:
        """From now on jobs go in turn, each half the size of the one that was turned away."""
        ledger.release(keys)
        if len(keys) == 1 and was_alone:
            raise InputError(f"{error} It has no room for even one request; wait for your other jobs, and run again.")
        self._largest_job = max(1, len(keys) // 2)

    def _resume(self, api: BatchApi, left: Mapping[str, Request], ledger: Ledger) -> dict[Path, tuple[str, list[str]]]:
        """Each noted job that holds any of the requests that are `left`, with their keys."""
        jobs = {}
        for note, stored in self.waiting().items():
            if keys := [key for key in stored["keys"] if key in left]:
                jobs[note] = stored["job"] or self._submit(api, note, stored, maybe_again=True), keys
                ledger.hold(keys)
        return jobs

    def _start(self, api: BatchApi, requests: Mapping[str, Request]) -> dict[Path, tuple[str, list[str]]]:
        jobs = {}
        for file, keys in api.upload(requests):
            note, stored = self._folder / f"{keys[0]}.json", formats.BATCH.stamp(file=file, job="", keys=keys)
            atomic_write(note, json.dumps(stored))
            jobs[note] = self._submit(api, note, stored, maybe_again=False), keys
        return jobs

    def _submit(self, api: BatchApi, note: Path, stored: dict[str, Any], maybe_again: bool) -> str:
        try:
            job = api.submit(stored["file"], maybe_again)
        except NotStartedError:
            note.unlink()
            raise
        atomic_write(note, json.dumps(stored | {"job": job}))
        return job

    def _collect(self, api: BatchApi, note: Path, job: str, requests: dict[str, Request]) -> dict[str, Reply] | None:
        try:
            return api.collect(job, requests)
        except QueueFullError:
            raise
        except InputError as error:
            raise InputError(f"{error} The job is kept. To give it up and buy those again, delete {note}") from None

    def _strike(self, note: Path, keys: Sequence[str]) -> None:
        with locked(self._folder / ".lock"):
            stored, done = self.waiting().get(note, {"keys": []}), set(keys)
            if rest := [key for key in stored["keys"] if key not in done]:
                atomic_write(note, json.dumps(stored | {"keys": rest}))
            else:
                note.unlink(missing_ok=True)


class NotStartedError(InputError):
    """The provider has said no to a job, so nothing was bought."""


class QueueFullError(NotStartedError):
    """The job was too large for the provider's queue."""
