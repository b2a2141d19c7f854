"""The README of a data set, whose header `datasets` and the Hugging Face hub read."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from .._imagery.protocol import DRAWN_CREDIT

_HUB_LICENCES = {"cc-by-4.0", "cc-by-sa-4.0", "cc0-1.0", "etalab-2.0", "mit"}
MAX_CREDITS = 50
LICENCE_COLUMNS = ("sv_licence", "map_licence")
# What people and catalogues write where there is none.
_NO_LICENCE = {"", "none", "no", "n/a", "unknown", "unlicensed", "proprietary", "all rights reserved"}


def _is_drawn(row: Mapping[str, Any]) -> bool:
    return row["source"] == "rendered" and row["credit"] == DRAWN_CREDIT and "sv_licence" not in row


def _licences(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Our own drawings have no columns for it, and are under the ODbL."""
    stated = (row.get(column, "ODbL-1.0" if _is_drawn(row) else "") for row in rows for column in LICENCE_COLUMNS)
    return {(name or "").strip() for name in stated}


def may_share(rows: Iterable[Mapping[str, Any]]) -> bool:
    """Whether every image has a licence."""
    return not any(name.lower() in _NO_LICENCE for name in _licences(rows))


def _plain(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(str(text).split()))


def card(rows: list[dict[str, Any]], files: dict[str, str], note: str = "") -> str:
    """`files` gives the pattern of each split's files. `note` follows the warning for unlicensed images."""
    licences = _licences(rows) | {"ODbL-1.0"}
    known = {"odbl-1.0": "odbl"} | {name: name for name in _HUB_LICENCES}
    header = {
        "pretty_name": "m2sv",
        "task_categories": ["visual-question-answering"],
        "license": sorted({known.get(name.lower(), "other") for name in licences}),
        "configs": [{"config_name": "default", "data_files": [{"split": k, "path": v} for k, v in files.items()]}],
    }
    splits = "".join(f"| {split} | {count:,} |\n" for split, count in Counter(row["split"] for row in rows).items())
    places = ", ".join(f"{_plain(name)} ({n:,})" for name, n in sorted(Counter(row["place"] for row in rows).items()))
    street, overhead = (
        ", ".join(sorted({row.get(column, "drawn" if _is_drawn(row) else "custom source") for row in rows}))
        for column in ("sv_source", "map_source")
    )
    credits = sorted({row["credit"] for row in rows})
    listed = "".join(f"- {_plain(credit)}\n" for credit in credits[:MAX_CREDITS])
    more = f"- and {len(credits) - MAX_CREDITS:,} more\n" if len(credits) > MAX_CREDITS else ""
    warning = (
        "" if may_share(rows) else f"**Some of these images have no licence that lets you share them.** {note}\n\n"
    )
    return (
        f"---\n{yaml.safe_dump(header)}---\n# m2sv\n\n{len(rows)} items ({rows[0]['source']}), built by mapreason. "
        "Each asks along which arrow on a north-up map a street view faces. "
        f"Street views: {street}. Maps: {overhead}.\n\n{warning}"
        f"| Split | Items |\n|---|---|\n{splits}\nPlaces: {places}.\n\n## Use\n\n"
        "Show a model `image_map`, `image_sv` and `question` alone, and compare its letter with `answer`. "
        "`answer_heading`, and the arm's number in an `id`, tell the answer. "
        "Items with the same `cluster` share a junction and are not independent.\n\n"
        f"## Credit\n\nEach item's `credit` must travel with its images.\n\n{listed}{more}"
    )
