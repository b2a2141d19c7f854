"""Requests as a table gives them, and the key that stands for all that a model sees of each."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from math import nan
from pathlib import Path

import pandas as pd
from pandas.api.types import is_scalar

from .._core.errors import InputError
from .._core.files import fingerprint
from ._exchange import Request
from ._images import Images


def read_requests(table: pd.DataFrame) -> list[Request]:
    """Check the table's columns and ids, and make a request of each row."""
    if absent := [name for name in ("id", "prompt", "images") if name not in table]:
        raise InputError(f"the requests lack the column(s) {', '.join(absent)}")
    if len(repeated := table["id"][table.filter(["id", "sample"]).astype(str).duplicated().to_numpy()]):
        raise InputError(f"request id {repeated.iloc[0]} is used more than once")
    # Many requests may share a few thousand tiles, so each file gets one Path.
    files: dict[str, Path] = {}
    requests = []
    for row in table.filter([field.name for field in fields(Request)]).to_dict("records"):
        images = [files.setdefault(os.fspath(x), x if isinstance(x, Path) else Path(x)) for x in row.pop("images")]
        # Joining tables leaves a gap where only some had an optional column.
        stated = {name: value for name, value in row.items() if not (is_scalar(value) and pd.isna(value))}
        if not isinstance(stated.get("prompt"), str):
            raise InputError(f"request {row['id']} has no prompt")
        stated |= {"id": str(row["id"]), "options": list(stated.get("options", ())), "images": images}
        stated["sample"] = int(stated.get("sample", 0))
        requests.append(Request(**stated))
    return requests


def keys_of(requests: Iterable[Request], images: Images) -> list[str]:
    """A fingerprint for each request. `images` reads those that it has not seen."""
    requests = list(requests)
    images.read(path for each in requests for path in each.all_images)
    return [_key(each, images, each.answer_prefix) for each in requests]


def keyed(table: pd.DataFrame, images: Images | None = None) -> dict[str, Request]:
    """Each of the table's requests under its key."""
    requests = read_requests(table)
    return dict(zip(keys_of(requests, images or Images()), requests, strict=True))


def with_former_keys(wanted: Mapping[str, Request], images: Images) -> dict[str, str]:
    """Today's key for each that a log may hold: the first release hashed a gap in `answer_prefix` as it found it."""
    return {key: key for key in wanted} | {
        _key(each, images, gap): key for key, each in wanted.items() if not each.answer_prefix for gap in (None, nan)
    }


def _key(request: Request, images: Images, prefix: object) -> str:
    history = [vars(turn) | {"images": [images.digests[path] for path in turn.images]} for turn in request.history]
    for turn in history:
        del turn["message"]  # It follows from the turns before it.
    further = {"history": history, "tools": request.tools, "sample": request.sample}
    # What a request lacks is left out, so that logs from before that field existed still match.
    extras = (request.given, request.system, [pair for pair in further.items() if pair[1]])
    digests = [images.digests[path] for path in request.images]
    return fingerprint(request.id, request.prompt, digests, request.options, prefix, *filter(None, extras))
