"""Answers made elsewhere: listing the items for them, and scoring them against the very items that were asked."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ..._core import formats
from ..._core.errors import InputError
from ...evaluation._images import image_digests
from ...evaluation._imported import (
    item_version,
    refuse_other_items,
    refuse_other_versions,
    refuse_repeated,
    stated_versions,
    tie,
    write_listing,
)
from ...evaluation._keys import keyed
from ...evaluation._log import LOG, MANIFEST
from .._blueprint import public_ids
from .._dataset.asking import MATCHED_WALLS
from .._release.settings import PredictionsFile
from .predictions import on_known_items, read_replies, with_own_ids
from .prompt import Prompt
from .scores import FIRST_STAGE, DirectedModel, requests_for, score

IMAGES = ["image_map", "image_sv"]


def list_items(items: pd.DataFrame, folder: Path | str) -> Path:
    """List the `items` of the run in `folder` with their images and versions, but no answers. Returns the path."""
    folder = Path(folder)
    images = items[IMAGES].map(lambda path: Path(path).relative_to(folder).as_posix())
    listing = items[["id", "question"]].join(images).assign(version=_versions(items).to_numpy())
    return write_listing(listing, folder, folder / "blueprint.jsonl", public_ids(items))


def score_file(file: PredictionsFile, items: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Score answers made elsewhere, and say what was wrong with any rows that were left out.

    Answers to another version of an item built here, as after a new seed has dealt the letters again, are refused.
    """
    replies = with_own_ids(read_replies(file.path), items)
    overlap = items["id"].isin(replies["id"]).groupby(items["dataset"], sort=False).sum()
    if file.dataset:
        overlap = overlap[overlap.index.isin([file.dataset, file.dataset + MATCHED_WALLS])]
    if overlap.empty:
        raise InputError(f"{file.path}: cannot be scored, as this run has no items of {file.dataset or 'any data set'}")
    items = items[items["dataset"] == overlap.idxmax()]
    check_versions(file.path, replies, items)
    usable, problems = on_known_items(replies, items, str(file.path))
    about = {"run": file.run, "model": file.run, "prompt": file.prompt, "scoring": "imported", "image_size": "unknown"}
    return score(usable, items, **about), [f"{file.path.name}: {problem}" for problem in problems]


def check_versions(path: Path, replies: pd.DataFrame, items: pd.DataFrame, remember: bool = True) -> None:
    """Refuse `replies` to other versions of `items`. The authors' items never change, and are not checked.

    Rows that do not say what they were asked are tied to these items, if we are to `remember` them.
    """
    if "image_map" not in items or not (manifest := Path(items["image_map"].iloc[0]).parents[1] / MANIFEST).is_file():
        return
    folder = manifest.parents[1]
    replies = replies[replies["id"].isin(items["id"])].drop_duplicates("id", keep="last").set_index("id")
    asked = items.set_index("id", drop=False).loc[replies.index].rename_axis(None)
    if asked.empty:
        return
    if "key" in replies and (prompts := list(_prompts(path, folder, replies))):
        now = {key for prompt in prompts for key in _keys(prompt, asked)}
        return refuse_other_items(path, replies.index[~replies["key"].isin(now)], "the log's keys say so")
    given = replies.reindex(columns=IMAGES).astype("str").fillna("")
    stated, versions = stated_versions(replies), _versions(items)
    for column in IMAGES:  # Our images are named for all that shaped them.
        names = given[column].str.extract(r"((?:map|street)-[0-9a-f]{16}\.jpg)$")[0].dropna()
        other = names.index[names != asked.loc[names.index, column].map(lambda image: Path(image).name)]
        refuse_other_items(path, other, f"its `{column}` column names other files")
        stated = stated.mask((stated == "") & stated.index.isin(names.index), versions)
    refuse_other_versions(path, stated, versions)
    if remember:
        _refuse_if_scored_on_other_letters(path, replies["raw"][stated == ""], asked, folder)
        answers = replies.get("pred", replies["raw"]).fillna("").astype(str).str.upper()
        tie(path, answers, stated, versions, folder, folder / "blueprint.jsonl")


def _refuse_if_scored_on_other_letters(path: Path, raw: pd.Series, items: pd.DataFrame, folder: Path) -> None:
    """The first release kept no versions, but its last scores still tell what a file was scored against."""
    if (stored := folder / "scores" / f"{FIRST_STAGE}.parquet").exists() and len(raw):
        last = formats.SCORES.read_table(stored, "delete it").query("scoring == 'imported'")
        for _, rows in last[last["id"].isin(raw.index)].groupby("run"):
            changed = rows["id"][rows["answer"] != rows["id"].map(items["answer"])]
            refuse_repeated(path, raw.to_dict(), rows.set_index("id")["raw"].to_dict(), changed)


def _versions(items: pd.DataFrame) -> pd.Series:
    digests = image_digests([*items["image_map"], *items["image_sv"]])
    rows = items[["id", *IMAGES]].itertuples(index=False)
    return pd.Series({key: item_version(key, *(digests[each] for each in images)) for key, *images in rows})


def _prompts(path: Path, folder: Path, replies: pd.DataFrame) -> Iterator[Prompt]:
    """The prompt of our own log at `path`: by its manifest or, for a copy, by that of this run's log with its keys."""
    beside, key = (path if path.is_dir() else path.parent) / MANIFEST, str(replies["key"].iloc[0]).encode()
    logs = (log for log in folder.glob(f"predictions/*/{LOG}") if key in log.read_bytes())
    for manifest in [beside] if beside.is_file() else (log.with_name(MANIFEST) for log in logs):
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield Prompt(text=json.loads(manifest.read_bytes())["prompt_text"])


def _keys(prompt: Prompt, items: pd.DataFrame) -> set[str]:
    requests = prompt.requests(items)
    return {*keyed(requests), *keyed(requests_for(DirectedModel(), requests, items))}
