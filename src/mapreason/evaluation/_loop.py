"""The resumable loop: find what is already answered, ask for the rest, and log each reply as it arrives."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from .._errors import InputError
from .._files import fingerprint
from ._dispatch import dispatch
from ._exchange import Reply, Request
from ._images import image_digests
from ._log import LOG, LogWriter, Row, read_log, settle, write_manifest
from ._models import Model

COLUMNS = ["id", *(field.name for field in fields(Reply)), "seconds", "dollars", "reused"]


def evaluate(
    model: Model, requests: pd.DataFrame, folder: Path | str, about: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Put each request to `model`, and return one row for each: the reply, its status, tokens, seconds and dollars.

    `requests` has `id`, `prompt` and `images` (a list of paths), perhaps a `system` prompt, and for multiple choice
    `options` and `answer_prefix`.
    Replies are logged in a folder of their own under `folder`, whose manifest also records `about`.
    A reply logged anywhere under `folder` for the same model and request is `reused`. Status "error" means that the
    request failed or was never sent: call again to retry just those.
    """
    keyed = _keyed(requests)
    identity = model.identity()
    model_key = fingerprint(identity)[:12]
    name = re.sub(r"[^a-z0-9]+", "-", model.describe()["run"].lower()).strip("-")[:40] or "run"
    run = Path(folder) / f"{name}-{model_key}-{fingerprint(sorted(keyed))[:12]}"
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"{run} is being written by another process; wait for it to end") from None

    with lock, closing(LogWriter(run / LOG)) as log:
        write_manifest(run, {**model.describe(), "settings": identity, "items": len(keyed), **(about or {})})
        rows = settle(read_log(run / LOG), by="key")
        if missing := keyed.keys() - _answered(rows):
            borrowed = _from_other_runs(run.parent, model_key, missing)
            log.append(borrowed.values())
            rows |= borrowed
        reused = _answered(rows)
        # Requests that have failed before go last, so that they cannot hold up the rest.
        pending = {key: keyed[key] for key in sorted(keyed, key=rows.__contains__) if key not in reused}
        unsent = dispatch(model, pending, rows, log) if pending else ""

    if keyed and not _answered(rows):
        raise InputError(f"{model.describe()['run']}: no request succeeded. {next(iter(rows.values()))['error']}")
    not_sent = asdict(Reply(status="error", error=f"not sent: {unsent}"))
    table = [{"id": each.id, **rows.get(key, not_sent), "reused": key in reused} for key, each in keyed.items()]
    for row in table:
        row["dollars"] = model.dollars(row["input_tokens"], row["output_tokens"])
    numbers = dict.fromkeys(["input_tokens", "output_tokens", "seconds", "dollars"], float)
    return pd.DataFrame(table, columns=COLUMNS).astype(numbers)


def _keyed(requests: pd.DataFrame) -> dict[str, Request]:
    """Each request under a fingerprint of all that the model sees of it."""
    if len(repeated := requests["id"][requests["id"].duplicated()]):
        raise InputError(f"request id {repeated.iloc[0]} is used more than once")
    digests = image_digests(path for paths in requests["images"] for path in paths)
    keyed = {}
    for row in requests.to_dict("records"):
        images = [Path(path) for path in row["images"]]
        options, prefix, given = list(row.get("options", ())), row.get("answer_prefix", ""), row.get("given", {})
        each = Request(str(row["id"]), row["prompt"], images, options, prefix, given, row.get("system", ""))
        seen = [each.id, each.prompt, [digests[path] for path in row["images"]], options, prefix]
        # What a request lacks is left out, so that logs from before that field existed still match.
        keyed[fingerprint(*seen, *(extra for extra in (given, each.system) if extra))] = each
    return keyed


def _answered(rows: Mapping[str, Row]) -> set[str]:
    return {key for key, row in rows.items() if row["status"] != "error"}


def _from_other_runs(folder: Path, model_key: str, wanted: set[str]) -> dict[str, Row]:
    logs = sorted(folder.glob(f"*-{model_key}-*/{LOG}"))
    return settle(
        (row for log in logs for row in read_log(log) if row["key"] in wanted and row["status"] != "error"), "key"
    )
