"""The resumable loop: find what is already answered, ask for the rest, and log each reply as it arrives."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from .._errors import InputError
from .._files import fingerprint, lock_folder
from ._dispatch import dispatch
from ._exchange import Reply, Request
from ._images import image_digests, refuse_damaged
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
    if not len(requests):
        return _table([])
    keyed = _keyed(requests)
    identity = model.identity()
    model_key = fingerprint(identity)[:12]
    name = re.sub(r"[^a-z0-9]+", "-", model.describe()["run"].lower()).strip("-")[:40] or "run"
    run = Path(folder) / f"{name}-{model_key}-{fingerprint(sorted(keyed))[:12]}"

    with lock_folder(run), closing(LogWriter(run / LOG)) as log:
        write_manifest(run, {**model.describe(), "settings": identity, "items": len(keyed), **(about or {})})
        rows = settle(read_log(run / LOG), by="key")
        if missing := keyed.keys() - _answered(rows):
            borrowed = _from_other_runs(run, model_key, missing)
            log.append(borrowed.values())
            rows |= borrowed
        reused = _answered(rows)
        # Requests that have failed before go last, so that they cannot hold up the rest.
        pending = {key: keyed[key] for key in sorted(keyed, key=rows.__contains__) if key not in reused}
        refuse_damaged(path for each in pending.values() for path in each.images)
        unsent = dispatch(model, pending, rows, log) if pending else ""

    if not _answered(rows):
        raise InputError(f"{model.describe()['run']}: no request succeeded. {next(iter(rows.values()))['error']}")
    not_sent = asdict(Reply(status="error", error=f"not sent: {unsent}"))
    table = [{"id": each.id, **rows.get(key, not_sent), "reused": key in reused} for key, each in keyed.items()]
    for row in table:
        row["dollars"] = model.dollars(row["input_tokens"], row["output_tokens"])
    return _table(table)


def _table(rows: list[Row]) -> pd.DataFrame:
    numbers = dict.fromkeys(["input_tokens", "output_tokens", "seconds", "dollars"], float)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"id": "str", "raw": "str", "reused": bool, **numbers})


def _keyed(requests: pd.DataFrame) -> dict[str, Request]:
    """Each request under a fingerprint of all that the model sees of it."""
    if absent := [name for name in ("id", "prompt", "images") if name not in requests]:
        raise InputError(f"the requests lack the column(s) {', '.join(absent)}")
    if len(repeated := requests["id"][requests["id"].astype(str).duplicated()]):
        raise InputError(f"request id {repeated.iloc[0]} is used more than once")
    # Many requests may share a few thousand tiles, so each file gets one digest and one Path.
    digests = image_digests(os.fspath(path) for paths in requests["images"] for path in paths)
    files = {name: Path(name) for name in digests}
    keyed = {}
    for row in requests.filter([field.name for field in fields(Request)]).to_dict("records"):
        names = [os.fspath(path) for path in row.pop("images")]
        # Joining tables leaves a gap where only some had an optional column.
        stated = {name: value for name, value in row.items() if not (is_scalar(value) and pd.isna(value))}
        if not isinstance(stated.get("prompt"), str):
            raise InputError(f"request {row['id']} has no prompt")
        stated |= {"id": str(row["id"]), "options": list(stated.get("options", ()))}
        each = Request(**stated, images=[files[name] for name in names])
        seen = [each.id, each.prompt, [digests[name] for name in names], each.options, row.get("answer_prefix", "")]
        # What a request lacks is left out, so that logs from before that field existed still match.
        keyed[fingerprint(*seen, *(extra for extra in (each.given, each.system) if extra))] = each
    return keyed


def _answered(rows: Mapping[str, Row]) -> set[str]:
    return {key for key, row in rows.items() if row["status"] != "error"}


def _from_other_runs(run: Path, model_key: str, wanted: set[str]) -> dict[str, Row]:
    logs = sorted(log for log in run.parent.glob(f"*-{model_key}-*/{LOG}") if log.parent != run)
    return settle(
        (row for log in logs for row in read_log(log) if row["key"] in wanted and row["status"] != "error"), "key"
    )
