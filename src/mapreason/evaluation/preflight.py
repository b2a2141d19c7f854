"""Proving each hosted model's name, key and settings before any real money is spent."""

import json
import tempfile
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image

from .._io.errors import InputError
from .backends.openai import OpenAIModel
from .budget import PROOFS, Budget, Ledger
from .log import LOG, LogWriter, logged, read_log
from .loop import about_server, model_key
from .models import Model
from .request import STOPPED, Backend, BilledReply, Reply, Request

PROMPT = "Reply with the one word OK."
MAX_ATTEMPTS = 3
PROOF_LASTS = timedelta(days=1)


def prove(models: Iterable[Model], folder: Path, buying_imagery: bool = False, text_only: Iterable[Model] = ()) -> None:
    """Send one cheap request to each distinct hosted model, and raise InputError naming all that fail.

    `folder` is the run's data folder. Those in `text_only` read other models' replies, as judges do, and get no image.
    A model that has replies in `folder` may need no more, and may be gone, so it is passed over, unless there will be
    new work for it: new imagery or, for a judge, a new model.
    """
    readers = _hosted(text_only)
    hosted = _hosted(models) | readers
    if not buying_imagery:
        new = {key for key in hosted if not _has_replies(folder, key[0])}
        if {key[0] for key in new} <= _lately_proven(folder):
            return
        hosted = {
            key: model for key, model in hosted.items() if key in new or (key in readers and new - readers.keys())
        }
    hosted = {
        key: model for key, model in hosted.items() if not model.budget() or Budget(model, folder).read().left() > 0
    }
    if not hosted:
        return

    folder.mkdir(parents=True, exist_ok=True)
    backends: list[Backend] = []
    with tempfile.TemporaryDirectory() as scratch, closing(LogWriter(folder / PROOFS)) as log:
        Image.new("RGB", (64, 64), "grey").save(image := Path(scratch, "proof.jpg"))
        with ThreadPoolExecutor(len(hosted)) as pool:
            try:
                asked = [
                    pool.submit(_ask, model, Request("proof", PROMPT, [] if key in readers else [image]), log, backends)
                    for key, model in hosted.items()
                ]
                results = [each.result() for each in asked]
            finally:
                for backend in backends:
                    backend.interrupt()
    failures = []
    for model, (problem, notes) in zip(hosted.values(), results, strict=True):
        name = model.describe()["run"]
        if problem:
            hint = " (has its provider retired it?)" if "model" in problem.lower() else ""
            failures.append(f"  {name} ({model.model} at {model.base_url}): {problem}{hint}")
        elif notes:
            warnings.warn(f"{name}: " + "\n".join(notes), stacklevel=2)
    if failures:
        raise InputError(
            f"{len(failures)} hosted model(s) failed a trial request, so the run has not started. "
            "Mend or remove each:\n" + "\n".join(failures)
        )


def _hosted(models: Iterable[Model]) -> dict[tuple[str, str | None], OpenAIModel]:
    return {(model_key(each.identity()), each.api_key_env): each for each in models if isinstance(each, OpenAIModel)}


def _has_replies(folder: Path, key: str) -> bool:
    logs = (log for depth in ("*", "*/*") for log in folder.glob(f"{depth}/*-{key}-*/{LOG}"))
    return any(row["status"] != "error" or row.get("lasting") for log in logs for row in read_log(log))


def _lately_proven(folder: Path) -> set[str]:
    """A model that is seldom needed, such as an extractor, would otherwise be paid for on every run."""
    passed = {}
    with suppress(FileNotFoundError), (folder / PROOFS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                row = json.loads(line)
                recent = datetime.now(UTC) - datetime.fromisoformat(row["date"]) < PROOF_LASTS
                passed[row["proof_of"]] = recent and row["status"] != "error"
    return {key for key, holds in passed.items() if holds}


def _ask(model: OpenAIModel, request: Request, log: LogWriter, backends: list[Backend]) -> tuple[str, list[str]]:
    """Why the model failed, if it did, and any advice."""
    ledger, started = Ledger(model, {"": request}, Budget(model, Path())), time.perf_counter()

    def keep(reply: Reply) -> None:
        row = logged(reply, time.perf_counter() - started) | {"key": ""}
        ledger.buy(row)
        del row["key"]  # With neither key nor id, nothing takes it for a row of a run.
        about = {"proof_of": model_key(model.identity()), "model": model.model, "base_url": model.base_url}
        log.append([about | {"dollars": None} | row])

    def again(failed: BilledReply) -> bool:
        keep(failed)
        return True

    try:
        with closing(model.model_copy(update={"attempts": min(model.attempts, MAX_ATTEMPTS)}).open()) as backend:
            backends.append(backend)
            (reply,) = backend.buy([request], again)
    except InputError as error:
        cause = str(error).removeprefix(model.describe()["run"])
        reply = Reply(status="error", error=cause.removeprefix(": ").removeprefix(f" {STOPPED} "))
    keep(reply)
    notes = [*about_server(model, ledger), *(f"{caution}." for caution in model.cautions())]
    return reply.error if reply.status == "error" else "", notes
