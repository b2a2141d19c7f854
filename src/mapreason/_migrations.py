"""What earlier releases stored, and how it is opened. No other module knows an earlier layout.

Paid replies, trained adapters and people's answers are tied to a data set's ids, order and image bytes. So a data set
that was built before the present defaults keeps its own, for every key that its user does not set. They are read from
its card, and the next build writes them to `drawing.json`. Its tables and images are left as they are.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel

from ._io import formats
from ._io.files import atomic_write

DRAWING = "drawing.json"
NUMBERED_ID = re.compile(r"-?\d+(?:_[0-9a-f]{6})?-\d{1,2}")

Block = TypeVar("Block", bound=BaseModel)


def read_drawing(dataset: Path) -> dict[str, Any]:
    """Whether the data set in this folder has `matched_walls`, and the `defaults` that it keeps, by block and key."""
    if (dataset / DRAWING).is_file():
        remedy = "restore it from a copy, or build the data set in a new folder"
        return formats.DATASET.read_json(dataset / DRAWING, ["matched_walls", "defaults"], remedy)
    if not (dataset / "manifest.json").is_file():
        return {"matched_walls": False, "defaults": {}}
    card = ""
    with suppress(OSError):
        card = (dataset / "README.md").read_text(encoding="utf-8", errors="replace")
    cues = _cues_on_card(card)
    walls = cues.get("wall_colours", "matched")
    defaults = {
        "sampling": {"min_building_share": 0.0, "numbered_arms": True},
        "rendering": {"cues": {"wall_colours": walls}, "short_fingerprints": not cues, "kept_underground": True},
    }
    is_drawn = "items (rendered)" in card and not re.search(r"Maps: (?!drawn)", card)
    return {"matched_walls": is_drawn and walls == "matched", "defaults": defaults}


def write_drawing(dataset: Path, matched_walls: bool) -> None:
    """Call this before a build writes its card and manifest, from which an earlier data set is known."""
    content = formats.DATASET.stamp(matched_walls=matched_walls, defaults=read_drawing(dataset)["defaults"])
    atomic_write(dataset / DRAWING, json.dumps(content, indent=1) + "\n")


def as_built(settings: Block, block: str, dataset: Path) -> Block:
    """The `settings` of "sampling" or "rendering", with the defaults that the data set in this folder keeps."""
    return _with_defaults(settings, read_drawing(dataset)["defaults"].get(block, {}))


def keeps_first_order(dataset: Path, ids: Iterable[str]) -> bool:
    """Whether these items are asked in the order, and their skills questions under the ids, of the first releases."""
    return bool(read_drawing(dataset)["defaults"]) or any(NUMBERED_ID.fullmatch(each) for each in ids)


def _with_defaults(settings: Block, defaults: dict[str, Any]) -> Block:
    changes = {}
    for key, default in defaults.items():
        if isinstance(default, dict):
            changes[key] = _with_defaults(getattr(settings, key), default)
        elif key not in settings.model_fields_set:
            changes[key] = default
    return settings.model_copy(update=changes)


def _cues_on_card(card: str) -> dict[str, Any]:
    """A card names no cues if its data set was drawn without them, and the first release's names no settings."""
    with suppress(KeyError, TypeError, ValueError, yaml.YAMLError):
        if found := re.search(r"(?ms)^## Settings$.*?^(    .*?)^## ", card):
            return dict(yaml.safe_load(found[1])["rendering"]["cues"])
    return {}


# The text under which earlier releases stored a judge's verdict on a reply, and people's ratings of it.


def former_candidate(reply: str) -> str:
    """Part of a stored key, so it can never change. Nothing new is judged or rated under it."""
    said = re.split(r"(?i)<think(?:ing)?>", re.split(r"(?i)</think(?:ing)?>", reply)[-1])[0]
    said = re.split(r"(?im)(?:final answer(?: is)?[*_ ]*:|final answer is|^[*_# ]*answer[*_ ]*:)", said)[-1]
    if boxed := re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", said):
        said = re.sub(r"\\text\{([^{}]*)\}", r"\1", boxed[-1])
    return said.strip("*_` \t\r\n")[-4000:]


# Logs of replies. They only grow and may have been paid for, so their rows are converted as they are read.


def reply_row(row: dict[str, Any]) -> dict[str, Any]:
    """Rows with no date are the first release's, which took two faults of servers for a model's wrong answers."""
    if "date" in row:
        return row
    if row["status"] == "complete" and row.get("reasoning") and not str(row.get("raw") or "").strip():
        error = "the reply is empty, and all its text came as reasoning: the server's reasoning parser does not fit"
        return row | {"status": "error", "error": error, "billed": True, "lasting": True}
    if row["status"] == "refused" and str(row.get("error")).startswith("HTTP 403: Provider returned error"):
        return row | {"status": "error"}
    return row


def former_prefixes(answer_prefix: str) -> list[float | None]:
    """The first release hashed a gap in this column as it found it. A reply found so is copied under today's key."""
    return [] if answer_prefix else [None, float("nan")]
