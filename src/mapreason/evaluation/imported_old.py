"""Answers made elsewhere: cleaning their ids and statuses, and tying them to the items as those were asked."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint
from .._io.tables import write_csv

HISTORY, LISTING = "item_versions.json", "test_items.csv"
# Two files that agree on this share of their answers are one file, perhaps edited.
SAME_FILE_SHARE = 0.8
_FAILED_REPLY = r"(?is)\W*(?:(?:api|request|http)[ _]?)?error(?:\W*|\s*[:\]].*| code\b.*)"
_STATUSES = {
    "error": r"(?i).*(?:error|fail|time[d _-]*out|exception|cancel|expired|abort).*|[45]\d\d(?:\.0)?",
    "truncated": r"(?i)truncated|length|max_tokens",
    "refused": r"(?i)refus(?:ed|al)|content_filter|blocked",
}


def clean_ids(ids: pd.Series, path: Path, known: Any = ()) -> pd.Series:
    """Ids as they were before a spreadsheet took them for numbers, if that can be told. A `known` id stays as it is."""
    given = ids.fillna("").astype(str).str.strip()
    ids = given.where(given.isin(known), given.str.replace(r"^(\d+)[.,]0{1,2}$", r"\1", regex=True))
    if len(spoilt := ids[ids.str.fullmatch(r"|\d(?:[.,]\d+)?[eE]\+\d+") & ~ids.isin(known)]):
        cause = f"was rounded by a spreadsheet, to {spoilt.iloc[0]}; format that column as text"
        raise InputError(f"{path}, row {spoilt.index[0]}: the id {cause if spoilt.iloc[0] else 'is missing'}")
    return ids


def statuses(table: pd.DataFrame, answers: pd.Series) -> pd.Series:
    """What happened to each row's request: by its `status`, by an `error` in place of an answer, or by the answer."""
    said, cause, answers = (
        column.fillna("").astype(str).str.strip()
        for column in (*(table.get(name, pd.Series("", table.index)) for name in ("status", "error")), answers)
    )
    status = pd.Series("complete", table.index, dtype="str")
    for name, pattern in _STATUSES.items():
        status = status.mask(said.str.fullmatch(pattern), name)
    explained = (answers == "") & ~cause.str.fullmatch(r"(?i)|0|false|no|none|null") & (status == "complete")
    # A model may begin a real reply with that word, so a file that says "complete" is believed.
    return status.mask(explained | (answers.str.fullmatch(_FAILED_REPLY) & (said != "complete")), "error")


def write_listing(
    listing: pd.DataFrame, folder: Path, made: Path | None = None, shown_ids: pd.Series | None = None
) -> Path:
    """List the items, each with its `id` and `version`, for answering elsewhere. A list with answers is left alone.

    `made` is a file that was written when the items were, so that no older answers can be to them.
    With `shown_ids` the rows have those in place of their own, and are sorted by `version`, which tells nothing.
    """
    _history(folder, listing.set_index("id")["version"], made)
    if shown_ids is not None:
        listing = listing.assign(id=shown_ids).sort_values("version", ignore_index=True)
    headers = {",".join(columns).encode() for columns in (listing, listing.drop(columns="version"))}
    for path in (folder / LISTING, folder / f"test_items-{fingerprint(sorted(listing['version']))[:6]}.csv"):
        content = path.read_bytes() if path.exists() else None
        if content is None or headers & set(content.splitlines()[:1]):
            write_csv(listing, path)
            break
        if all(version.encode() in content for version in listing["version"][:20]):
            break
    return path


def stated_versions(table: pd.DataFrame) -> pd.Series:
    """Each row's item version, or "". A `version` column may as well hold that of the model."""
    given = table.get("version", pd.Series("", table.index)).fillna("").astype(str).str.strip().str.lower()
    return given.where(given.str.fullmatch("v[0-9a-f]{10}"), "")


def refuse_other_items(path: Path, ids: pd.Series | pd.Index, evidence: str) -> None:
    """Refuse the file at `path` if there are any `ids`, which it answers in another version."""
    if len(ids):
        raise InputError(
            f"{path}: these answers were given to other items. {len(ids):,} of its ids, such as {next(iter(ids))}, "
            f"now stand for other images or questions: {evidence}. Answer the items as {LISTING} lists them now and "
            "keep its `version` column, or delete those rows, or go back to the settings that they were asked with."
        )


def refuse_other_versions(path: Path, stated: pd.Series, versions: pd.Series) -> None:
    """Refuse a file that has `stated` other than the present `versions` of its items. Both are by id."""
    other = (stated != "") & (stated != versions[stated.index])
    refuse_other_items(path, stated.index[other], "its `version` column says so")


def bind_versions(
    path: Path, answers: pd.Series, stated: pd.Series, versions: pd.Series, folder: Path, made: Path | None = None
) -> None:
    """Tie `answers` to the `versions` of the items on which they are first scored, and refuse them on any other.

    Those whose version the file has `stated` need no tying. All three series are by id.
    """
    history = _history(folder, versions, made)
    digests, now = answers.map(lambda answer: fingerprint(answer)[:8]), history["sets"][-1]
    scored = {"set": fingerprint(now["versions"]), "answers": digests.to_dict()}
    ours = digests[stated == ""].to_dict()
    if scored in history["files"]:
        return
    saved_under = [each for each in history["sets"] if each["since"] <= path.stat().st_mtime][-1:]
    if any(_is_same_file(ours, each["answers"]) for each in history["files"] if each["set"] == scored["set"]):
        saved_under = []
    for earlier in history["sets"][:-1]:
        changed = [key for key in ours if earlier["versions"].get(key, versions[key]) != versions[key]]
        for file in (each["answers"] for each in history["files"] if each["set"] == fingerprint(earlier["versions"])):
            refuse_repeated(path, ours, file, changed)
        if [earlier] == saved_under:
            refuse_other_items(path, pd.Index(changed), "the file is older than that change")
    history["files"].append(scored)
    atomic_write(folder / HISTORY, json.dumps(history))


def refuse_repeated(path: Path, answers: Mapping[str, str], before: Mapping[str, str], changed: Iterable[str]) -> None:
    """If `answers` are much the same as those scored `before`, refuse any that stayed while their item `changed`."""
    if _is_same_file(answers, before):
        kept = pd.Index([key for key in changed if key in before and answers.get(key) == before[key]])
        refuse_other_items(path, kept, "the same answers were scored before they changed")


def _is_same_file(answers: Mapping[str, str], before: Mapping[str, str]) -> bool:
    same = [answers[key] == before[key] for key in answers if key in before]
    return bool(same) and sum(same) >= SAME_FILE_SHARE * len(same)


def _history(folder: Path, versions: pd.Series, made: Path | None) -> dict[str, Any]:
    """Each set of items that this run has had, with the present one last, and the files that were scored on each."""
    path = folder / HISTORY
    empty: dict[str, Any] = formats.ITEM_VERSIONS.stamp(sets=[], files=[])
    remedy = "delete it, and make sure that your files of answers are for the present items"
    history = formats.ITEM_VERSIONS.read_json(path, empty, remedy) if path.exists() else empty
    if [each["versions"] for each in history["sets"][-1:]] != [versions.to_dict()]:
        since = made.stat().st_mtime if made and made.exists() else 0
        history["sets"].append({"versions": versions.to_dict(), "since": since})
        atomic_write(path, json.dumps(history))
    return history
