"""The resumable loop: find what is already answered, ask for the rest, and log each reply as it arrives."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, fields
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from .._core.errors import InputError
from .._core.files import fingerprint, lock_folder
from .._core.journal import leave_undone
from ._advice import advice
from ._dispatch import dispatch
from ._exchange import Reply, Request
from ._images import image_digests, refuse_damaged
from ._ledger import Ledger
from ._log import LOG, LogWriter, Row, is_billed, read_log, read_manifest, write_manifest
from ._models import Model
from ._scores import typed

COLUMNS = ["id", *(field.name for field in fields(Reply)), "seconds", "dollars", "reused", "estimated", "served_model"]
Digests = Mapping[Path | str, str]


def evaluate(
    model: Model, requests: pd.DataFrame, folder: Path | str, about: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Put each request to `model`, and return one row for each: the reply, its status, tokens, seconds and dollars.

    `requests` has `id`, `prompt` and `images` (a list of paths), perhaps a `system` prompt, and for multiple choice
    `options` and `answer_prefix`.
    Replies are logged in a folder of their own under `folder`, whose manifest also records `about`.
    A reply logged anywhere under `folder` for the same model and request is `reused`. Status "error" means that the
    request failed or was never sent: call again to retry just those, less any that a warning says are set aside.
    `dollars` is for all of an item's billed attempts, and is `estimated` where the server counted no tokens.
    """
    if not len(requests):
        return _table([])
    digests = _digests(requests)
    keyed = _keyed(requests, digests)
    identity, title = model.identity(), model.describe()["run"]
    name = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:40] or "run"
    run = Path(folder) / f"{name}-{model_key(identity)}-{fingerprint(sorted(keyed))[:12]}"

    ledger = Ledger(model, keyed)
    with lock_folder(run), closing(LogWriter(run / LOG)) as log:
        write_manifest(run, {**model.describe(), "settings": identity, "items": len(keyed), **(about or {})})
        for row in read_log(run / LOG):
            ledger.add(row)
        if (missing := keyed.keys() - ledger.answered()) and (others := _other_logs(run, model, identity)):
            _borrow(others, _with_former_keys({key: keyed[key] for key in missing}, digests), ledger, log)
        reused = ledger.answered() | ledger.set_aside()
        # Requests that have failed before go last, so that they cannot hold up the rest.
        pending = {key: keyed[key] for key in sorted(keyed, key=ledger.rows.__contains__) if key not in reused}
        refuse_damaged(path for each in pending.values() for path in each.images)
        for caution in model.cautions():
            warnings.warn(f"{title}: {caution}.", stacklevel=2)
        unsent = dispatch(model, pending, ledger, log) if pending else ""

    if left := len(keyed.keys() - ledger.answered() - ledger.set_aside()):
        leave_undone(f"{left:,} request{'s' * (left != 1)} to {title} failed or went unsent")
    if notes := advice(model, ledger):
        warnings.warn(f"{title}: " + "\n".join(notes), stacklevel=2)
    # What was bought is shown with its price, even if none of it can be scored.
    if not ledger.answered() and not any(row.get("lasting") or row["input_tokens"] for row in ledger.rows.values()):
        rest = f" (the rest were not sent: {unsent})" if unsent else ""
        raise InputError(f"{title}: no request succeeded. {next(iter(ledger.rows.values()))['error']}{rest}")
    not_sent = asdict(Reply(status="error", error=f"not sent: {unsent}"))
    return _table(
        [
            {"served_model": "", **ledger.rows.get(key, not_sent), "id": each.id, "reused": key in reused}
            | {"dollars": ledger.dollars.get(key), "estimated": key in ledger.estimated}
            for key, each in keyed.items()
        ]
    )


def model_key(identity: Mapping[str, Any]) -> str:
    """The part of a log's folder name that all runs of one model share."""
    return fingerprint(identity)[:12]


def _table(rows: list[Row]) -> pd.DataFrame:
    return typed(pd.DataFrame(rows, columns=COLUMNS), COLUMNS, {"reused": "bool", "estimated": "bool"})


def _digests(requests: pd.DataFrame) -> Digests:
    """Check the requests' columns and ids, and read each of their images once."""
    if absent := [name for name in ("id", "prompt", "images") if name not in requests]:
        raise InputError(f"the requests lack the column(s) {', '.join(absent)}")
    if len(repeated := requests["id"][requests["id"].astype(str).duplicated()]):
        raise InputError(f"request id {repeated.iloc[0]} is used more than once")
    return image_digests(os.fspath(path) for paths in requests["images"] for path in paths)


def _keyed(requests: pd.DataFrame, digests: Digests | None = None) -> dict[str, Request]:
    """Each request under a fingerprint of all that the model sees of it."""
    digests = _digests(requests) if digests is None else digests
    # Many requests may share a few thousand tiles, so each file gets one Path.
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
        keyed[_key(each, [digests[name] for name in names], each.answer_prefix)] = each
    return keyed


def _key(request: Request, images: list[str], prefix: object) -> str:
    # What a request lacks is left out, so that logs from before that field existed still match.
    extras = (extra for extra in (request.given, request.system) if extra)
    return fingerprint(request.id, request.prompt, images, request.options, prefix, *extras)


def _with_former_keys(wanted: Mapping[str, Request], digests: Digests) -> dict[str, str]:
    """Today's key for each that a log may hold: the first release hashed a gap in `answer_prefix` as it found it."""
    by_path = {Path(name): digest for name, digest in digests.items()}
    return {key: key for key in wanted} | {
        _key(each, [by_path[path] for path in each.images], gap): key
        for key, each in wanted.items()
        if not each.answer_prefix
        for gap in (None, nan)
    }


def _other_logs(run: Path, model: Model, identity: dict[str, Any]) -> list[Path]:
    known = {model_key(identity): True}

    def is_ours(other: Path) -> bool:
        key = "".join(other.name.split("-")[-2:-1])
        if key not in known and isinstance(stored := read_manifest(other).get("settings"), dict):
            known[key] = model.same_as(identity, stored)
        return known.get(key, False)

    return [log for log in sorted(run.parent.glob(f"*/{LOG}")) if log.parent != run and is_ours(log.parent)]


def _borrow(logs: list[Path], wanted: Mapping[str, str], ledger: Ledger, log: LogWriter) -> None:
    """Copy from other `logs` an answer to each request, and its billed failures, which a new name does not undo."""

    def found(path: Path) -> Iterator[Row]:
        for row in read_log(path):
            if row["key"] in wanted:
                row["key"] = wanted[row["key"]]
                if ledger.lacks(row) and (row["status"] != "error" or is_billed(row)):
                    ledger.add(row)
                    yield row

    for path in logs:
        log.append(found(path))
