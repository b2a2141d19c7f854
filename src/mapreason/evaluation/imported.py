"""Answers made elsewhere: listing a task's items for them, and scoring them on the very items that were asked.

An id outlives its item, as when a new seed deals the letters again. So a list gives each item's version, and a run
remembers every version that it has listed. An answer that names none is taken only if its id has had just one.
"""

import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint
from .._io.tables import write_csv
from .answer_files import read_answer_file
from .asking import score_replies
from .letters import parse_answer
from .log import read_manifest
from .models import Model
from .task import Task

HISTORY, LISTING = "item_versions.json", "test_items.csv"
MAX_PROMPT_NAME = 80


def list_items(task: Task, folder: Path | str) -> Path:
    """List a task's items in `folder`, with their images and versions but no answers. Returns the path.

    A list to which somebody has added a column is left alone.
    """
    folder, items = Path(folder), task.items
    listing = pd.DataFrame({"id": _public_ids(items), "question": items.get("wording", items["question"])})
    if task.kind == "choice" and any(len(option) > 1 for options in items["options"] for option in options):
        listing["options"] = items["options"].map(_lettered)
    if task.kind == "position":  # Its question alone does not say how to answer.
        listing["question"] = list(task.requests(items, Model(), folder, dry_run=True)["prompt"])
    for column in task.image_columns:
        listing[column] = [_relative(path, folder) for path in items[column]]
    if not task.image_columns:
        listing["images"] = ["|".join(_relative(path, folder) for path in paths) for paths in items["images"]]
    versions = _versions(task)
    _history(folder, versions)
    listing["version"] = list(versions)
    listing = listing.sort_values("version")  # The items' own order may tell their answers.

    headers = {",".join(columns).encode() for columns in (listing, listing.drop(columns="version"))}
    for path in (folder / LISTING, folder / f"test_items-{fingerprint(sorted(versions))[:6]}.csv"):
        content = path.read_bytes() if path.exists() else None
        if content is None or headers & set(content.splitlines()[:1]):
            write_csv(listing, path)
            break
        if all(version.encode() in content for version in listing["version"][:20]):
            break
    return path


def import_answers(
    path: Path | str,
    task: Task,
    folder: Path | str,
    run: str = "",
    prompt: str = "unknown",
    dataset: str | None = None,
    listed_in: Path | str | None = None,
) -> pd.DataFrame:
    """The scores of a file of answers to `task`, as the run of this name, in the profile's `folder`.

    Rows that cannot be scored are left out with a warning, and answers to other versions of the items are refused.
    `listed_in` is the folder that `list_items` was given, if it was another. Where the task's items are of several data
    sets, `dataset` picks one; by default it is the one with most of the file's ids.
    """
    path = Path(path)
    replies = with_own_ids(read_answer_file(path, set(task.items["id"])), task.items)
    task = task.with_items(_of_dataset(task.items, replies["id"], dataset, path))
    if task.kind == "choice":
        refuse_numbers(replies, task.items, path)
    else:
        replies = replies.assign(raw=replies.get("pred", replies["raw"]).fillna("").astype(str))
        replies = replies.drop(columns=["pred", "gold"], errors="ignore")
    refuse_other_items(path, replies, task, Path(listed_in or folder))
    items = task.items.set_index("id", drop=False)
    replies, problems = on_known_items(
        replies, task.items, str(path), lambda key, text: task.read(items.loc[key], text)
    )
    for problem in problems:
        warnings.warn(f"{path.name}: {problem}", stacklevel=2)

    stated = set(replies.get("prompt", ())) - {""}
    if prompt == "unknown" and len(stated) == 1:
        prompt = " ".join(str(stated.pop()).split())[:MAX_PROMPT_NAME]
    replies = replies.filter(["id", "raw", "pred", "status", "reasoning", "seconds", "input_tokens", "output_tokens"])
    replies["error"] = replies["status"].map({"error": "the file says that this request failed"})
    about = {"run": run or path.stem, "model": run or path.stem, "prompt": prompt, "image_size": "unknown"}
    return score_replies(replies, task, folder, scoring="imported", **about)


def with_own_ids(replies: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """`replies` under the ids that `items` have here, where they give those that were handed out."""
    own = dict(zip(_public_ids(items), items["id"], strict=True))
    return replies.assign(id=replies["id"].map(own).fillna(replies["id"]).astype("str"))


def refuse_numbers(replies: pd.DataFrame, items: pd.DataFrame, path: Path) -> None:
    """Refuse a choice that is given as a number and is no option's text, since it might count from 0 or from 1."""
    texts = {option for options in items.get("options", ()) for option in options}
    given = replies.get("pred", pd.Series(dtype="str")).astype("str")
    numbers = given[given.str.fullmatch(r"\d+(\.0)?") & ~given.isin(texts)]
    if len(numbers):
        raise InputError(f"{path}, line {numbers.index[0]}: the prediction is {numbers.iloc[0]}; give its letter")


def _any_letter(key: str, text: str) -> str | None:
    return parse_answer(text, len(ascii_uppercase))


def on_known_items(
    replies: pd.DataFrame, items: pd.DataFrame, name: str, read: Callable[[str, str], Any] = _any_letter
) -> tuple[pd.DataFrame, list[str]]:
    """The replies that can be scored against `items`, one for each id, and what was wrong with the others.

    `read(id, text)` gives a reply's answer, by which two replies to one item are compared.
    """
    twice = items["id"][items["id"].duplicated()]
    if len(twice):
        raise InputError(f"{name}: cannot be scored, as its blueprint repeats the id {twice.iloc[0]}")
    is_known = replies["id"].isin(items["id"])
    unknown = replies["id"][~is_known].drop_duplicates()
    replies, problems = without_repeats(replies[is_known], read)
    if len(unknown):
        problems.append(f"{_some(unknown)} unknown, and left out")
    answers = replies["id"].map(items.set_index("id")["answer"])
    gold = replies.get("gold", answers).fillna("").astype(str).str.strip().str.upper()
    other_answer = (gold != "") & (gold != answers.astype(str).str.strip().str.upper())
    if other_answer.any():
        problems.append(f"{_some(replies['id'][other_answer])} left out, as the file gives another right answer")
    if other_answer.all():
        raise InputError(f"{name}: no row can be scored: {'; '.join(problems)}")
    return replies[~other_answer], problems


def without_repeats(
    replies: pd.DataFrame, read: Callable[[str, str], Any] = _any_letter
) -> tuple[pd.DataFrame, list[str]]:
    """One row for each id, and what had to be done for that. An answer replaces an error; two that differ cancel."""
    repeated = replies["id"][replies["id"].duplicated()].drop_duplicates()
    if repeated.empty:
        return replies, []
    answered = replies["status"] != "error"
    replies = replies[answered | ~replies["id"].isin(replies["id"][answered])]
    again = replies[replies["id"].isin(repeated)]
    texts = again.get("pred", again["raw"]).fillna("").where(again["status"] == "complete", "")
    answers = pd.Series([str(read(key, text)) for key, text in zip(again["id"], texts, strict=True)], again["id"])
    counts = answers.groupby(level=0).nunique()
    torn = counts.index[counts > 1]
    problems = [f"{_some(repeated)} repeated"]
    if len(torn):
        problems.append(f"{_some(torn)} left out, as the repeats disagree")
    return replies[~replies["id"].isin(torn)].drop_duplicates("id"), problems


def refuse_other_items(path: Path, replies: pd.DataFrame, task: Task, folder: Path, remember: bool = True) -> None:
    """Refuse `replies` that were, or may have been, given to other versions of the task's items.

    If we are to `remember` it, a file that passes is noted in `folder`, and passes on these items from then on.
    """
    versions = _versions(task)
    replies = replies[replies["id"].isin(versions.index[versions != ""])]
    replies = replies.drop_duplicates("id", keep="last").set_index("id")
    if replies.empty:
        return
    is_stated = pd.Series(False, replies.index)
    for evidence, agrees in _evidence(path, replies, task, versions):
        _refuse(path, agrees.index[~agrees], f"now stand for other images or questions, by {evidence}")
        is_stated[agrees.index] = True
    if not remember:
        return

    history = _history(folder, versions)
    texts = replies.get("pred", replies["raw"]).fillna("").astype(str)
    if task.kind == "choice":
        texts = texts.str.upper()
    scored = {"set": fingerprint(versions.to_dict()), "answers": {key: fingerprint(x)[:8] for key, x in texts.items()}}
    if scored in history["files"]:
        return
    earlier = [each["versions"] for each in history["sets"]]
    unstated = replies.index[~is_stated]
    changed = [key for key in unstated if any(each.get(key, versions[key]) != versions[key] for each in earlier)]
    _refuse(path, pd.Index(changed), "have stood for several items in this run, and the file does not say for which")
    history["files"].append(scored)
    atomic_write(folder / HISTORY, json.dumps(history))


def _evidence(path: Path, replies: pd.DataFrame, task: Task, versions: pd.Series) -> list[tuple[str, pd.Series]]:
    """Each way in which some rows say what they were asked, and for each of those rows whether it is today's item."""
    items = task.items.set_index("id", drop=False).loc[replies.index].rename_axis(None)
    given = replies.reindex(columns=["version", *task.image_columns]).astype("str").fillna("")
    stated = given["version"].str.strip().str.lower()
    stated = stated[stated.str.fullmatch("v[0-9a-f]{10}")]  # That column may as well hold the model's version.
    found = [("its `version` column", stated == versions[stated.index])]
    for column in task.image_columns:
        names = given[column].str.extract(r"(\w+-[0-9a-f]{16}\.jpg)$")[0].dropna()
        found.append((f"its `{column}` column", names == items.loc[names.index, column].map(lambda x: Path(x).name)))
    manifest = read_manifest(path if path.is_dir() else path.parent)
    if "key" in replies and "prompt_text" in manifest and (keys := task.keys_under(manifest["prompt_text"], items)):
        found.append(("the log's keys", replies["key"].isin(keys)))
    return found


def _refuse(path: Path, ids: pd.Index, why: str) -> None:
    if len(ids):
        raise InputError(
            f"{path}: these answers may have been given to other items. {len(ids):,} of its ids, such as {ids[0]}, "
            f"{why}. Answer the items as {LISTING} lists them now and keep its `version` column, or delete those "
            "rows, or go back to the settings that they were asked with."
        )


def _history(folder: Path, versions: pd.Series) -> dict[str, Any]:
    """Each set of items that has been listed in `folder`, these among them, and the files that were scored on each."""
    path = folder / HISTORY
    history: dict[str, Any] = formats.ITEM_VERSIONS.stamp(sets=[], files=[])
    if path.exists():
        remedy = "delete it, and make sure that your files of answers are for the present items"
        history = formats.ITEM_VERSIONS.read_json(path, history, remedy)
    if versions.to_dict() not in [each["versions"] for each in history["sets"]]:
        history["sets"].append({"versions": versions.to_dict()})
        atomic_write(path, json.dumps(history))
    return history


def _of_dataset(items: pd.DataFrame, ids: pd.Series, dataset: str | None, path: Path) -> pd.DataFrame:
    overlap = items["id"].isin(ids).groupby(items["dataset"], sort=False).sum()
    if dataset in overlap:
        overlap = overlap[[dataset]]
    elif dataset:  # A data set's name may have gained a remark, such as that its walls match.
        overlap = overlap[overlap.index.str.startswith(f"{dataset} (")]
    if overlap.empty:
        raise InputError(f"{path}: cannot be scored, as this run has no items of {dataset or 'any data set'}")
    return items[items["dataset"] == overlap.idxmax()]


def _versions(task: Task) -> pd.Series:
    return pd.Series(task.versions(task.items), list(task.items["id"]), "str")


def _public_ids(items: pd.DataFrame) -> pd.Series:
    return items.get("public_id", items["id"]).fillna(items["id"])


def _lettered(options: list[str]) -> str:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False))


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _some(ids: pd.Series | pd.Index) -> str:
    examples = ", ".join(list(ids)[:3])
    if len(ids) > 3:
        examples += ", ..."
    return f"{len(ids):,} {'id' if len(ids) == 1 else 'ids'} ({examples})"
