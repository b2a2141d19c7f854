"""A model's proposed questions, and the ledger that keeps every one of them, whatever changes later."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from ... import evaluation
from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import fingerprint, locked, write_whole
from ...evaluation._models import Model
from ...evaluation._replies.cleaning import clean_reply
from ...evaluation._replies.statements import unboxed
from .._asking.maps import map_digest
from .._asking.views import prepare
from .._judging.people import digests_of, question_keys
from .._judging.rules import normalised
from .._questions.files import PICTURE_SUFFIXES
from .settings import Curating

LEDGER = "curation/proposals.json"
ABOUT_MAP = ["map", "topic", "category", "description", "location", "urls"]
COLUMNS = ["id", "question", *ABOUT_MAP, "images", "digests", "proposer", "batch", "state", "reason"]
MIN_WORDS, LONGEST_QUESTION = 4, 400

PROMPT = """\
These questions were written for maps of the same type as this one:
{examples}

Write {count} new questions about this map, in their manner.
- Each must need this map, so that nobody could answer it from general knowledge.
- Each must have one clear, short answer that a careful reader can find.
- Each must take some reasoning, and not just the reading of one label.
- None may need a count above 10.
Give only the questions, numbered, one on each line."""

_MARKER = re.compile(r"(?i)^[\s>#•-]*(?:(?:q|question ?)?\d+[.):]\s|(?:q|question):)?\s*")
_ANSWER = re.compile(r"(?i)(?<=\?)[\s(-]*(?:answer|a):.*")
_ORDER = re.compile(r"(?i)(?:name|list|give|count|identify|find|state|estimate)\b.*\.$")


def read_ledger(data: Path) -> pd.DataFrame:
    """Every line ever proposed, with absolute `images`, and the `key` under which people's answers are stored."""
    ledger = pd.DataFrame(_stored(data), columns=COLUMNS)
    images = [[(data / LEDGER).parent / name for name in names] for names in ledger["images"]]
    ledger = ledger.assign(images=pd.Series(images), key=question_keys(ledger["question"], ledger["digests"]))
    return ledger.astype({name: str for name in ledger if name not in ("images", "digests", "urls")})


def _stored(data: Path) -> list[dict[str, Any]]:
    path = data / LEDGER
    if not path.exists():
        return []
    remedy = "restore it from a copy, since people's answers belong to it"
    return list(formats.PROPOSALS.read_json(path, ["proposals"], remedy)["proposals"])


def requests(seeds: pd.DataFrame, settings: Curating, seed: int) -> pd.DataFrame:
    """A row for each map to propose on, from each map type in turn, with its `examples` and `prompt`."""
    types = sorted(set(seeds["topic"]))
    if unknown := [topic for topic in [*settings.topics, *settings.new_maps] if topic not in types]:
        raise InputError(f"curation: no seed question has the map type '{unknown[0]}'; there are {types}")
    seeds = seeds.iloc[seeds["question"].map(lambda text: fingerprint(seed, text)).argsort(kind="stable")]
    by_type = []
    for topic in dict.fromkeys(settings.topics or types):
        ours = seeds[seeds["topic"] == topic]
        # A chart's questions may or may not come with its legend. The proposer gets the fullest set.
        fullest = ours.iloc[(-ours["images"].map(len)).argsort(kind="stable")].drop_duplicates("map")
        known = sorted(
            fullest[[*ABOUT_MAP, "images"]].to_dict("records"), key=lambda row: fingerprint(seed, row["map"])
        )
        by_type.append([*_new_maps(settings, topic), *known])
    maps = [row for turn in zip_longest(*by_type) for row in turn if row][: settings.maps]
    for row in maps:
        ours = seeds[seeds["topic"] == row["topic"]]
        # A map's own seeds come last, since they invite copies that would pass for its questions.
        texts = ours["question"].iloc[(ours["map"] == row["map"]).argsort(kind="stable")]
        row["examples"] = [" ".join(text.split()) for text in texts.drop_duplicates().head(settings.examples)]
        row["prompt"] = PROMPT.format(examples="\n".join(row["examples"]), count=settings.per_map)
    return pd.DataFrame(maps, columns=[*ABOUT_MAP, "images", "examples", "prompt"])


def _new_maps(settings: Curating, topic: str) -> list[dict[Any, Any]]:
    if topic not in settings.new_maps:
        return []
    folder = settings.new_maps[topic]
    files = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in PICTURE_SUFFIXES]
    if not files:
        raise InputError(f"curation.new_maps: {folder} holds no {', '.join(PICTURE_SUFFIXES)} file")
    blank = dict.fromkeys(ABOUT_MAP, "")
    return [blank | {"map": path.name, "topic": topic, "images": [path], "urls": []} for path in files]


def propose(model: Model, wanted: pd.DataFrame, seeds: pd.DataFrame, settings: Curating, data: Path) -> list[str]:
    """Add to the ledger what `model` proposes for each request that is not there yet. Returns the failures."""
    how = [model.identity(), model.tile_size, model.max_images, settings.view]
    wanted = wanted.assign(digests=digests_of(wanted["images"]))
    wanted["batch"] = [fingerprint(how, row.prompt, row.digests) for row in wanted.itertuples()]
    if wanted["batch"].isin({row["batch"] for row in _stored(data)}).all():
        return []
    # Finished requests go along, at no cost, so that one map that always fails is not taken for a dead server.
    wanted = wanted.drop_duplicates("batch")
    shown = prepare([(paths, model, settings.view) for paths in wanted["images"]], data)
    asked = wanted[["prompt"]].assign(
        id=wanted["batch"],
        images=[each.images for each in shown],
        system=[f"You write questions that test the reading of a map. {each.system}" for each in shown],
    )
    replies = evaluation.evaluate(model, asked, data / "curation" / "replies", {"prompt": "proposing"})
    with locked(data / "curation" / ".lock"):
        rows = _stored(data)
        done = {row["batch"] for row in rows}
        seen = _seen(seeds, rows)
        for request, reply in zip(wanted.to_dict("records"), replies.to_dict("records"), strict=True):
            if reply["status"] != "error" and request["batch"] not in done:
                about = {name: request[name] for name in [*ABOUT_MAP, "digests", "batch"]}
                about |= {"images": [_keep(path, data) for path in request["images"]]}
                about |= {"proposer": model.describe()["run"]}
                rows += [about | line for line in _sift(request, reply, seen, settings.per_map)]
        write_whole(data / LEDGER, json.dumps(formats.PROPOSALS.stamp(proposals=rows)))
    return [f"{name}: {error}" for name, error in zip(wanted["map"], replies["error"], strict=True) if error]


def wording(question: str) -> str:
    """A question without what cannot tell it from another: letter case, punctuation and the like."""
    return " ".join(re.findall(r"\w+", normalised(question)))


def _seen(seeds: pd.DataFrame, rows: list[dict[str, Any]]) -> dict[tuple[str, str], str]:
    """Why each wording would be a duplicate, by the digest of the map that it was asked of."""
    earlier = [(row["question"], row["digests"], "proposed before") for row in rows if row["state"] == "proposed"]
    given = zip(seeds["question"], digests_of(seeds["images"]), ["already a seed"] * len(seeds), strict=True)
    return {(fingerprint(sorted(maps)), wording(text)): why for text, maps, why in [*earlier, *given]}


def _sift(request: dict, reply: dict, seen: dict[tuple[str, str], str], limit: int) -> Iterator[dict[str, str]]:
    """Each line of a reply, as "proposed", "duplicate" or "junk". What is proposed joins `seen`."""
    said = unboxed(clean_reply(reply["raw"]))
    lines = [_ANSWER.sub("", _MARKER.sub("", " ".join(line[:2000].split()))).strip('" ') for line in said.split("\n")]
    lines, examples = [line for line in lines if line], set(map(wording, request["examples"]))
    for number, line in enumerate(lines or [""], 1):
        known = (fingerprint(sorted(request["digests"])), wording(line))
        cut_off = reply["status"] == "truncated" and number == len(lines) and not line.endswith("?")
        state, reason = "junk", "cut off" if cut_off else _fault(line)
        if not reason and (known in seen or known[1] in examples):
            state, reason = "duplicate", seen.get(known, "copies an example")
        elif not reason and not limit:
            reason = "more than were asked for"
        elif not reason:
            state, seen[known], limit = "proposed", "proposed before", limit - 1
        name = f"c{fingerprint(request['batch'], number)[:12]}"
        yield {"id": name, "question": line[: LONGEST_QUESTION + 1], "state": state, "reason": reason}


def _fault(line: str) -> str:
    if not line:
        return "no reply"
    if "?" not in line and not _ORDER.match(line):
        return "not a question"
    if len(line) > LONGEST_QUESTION:
        return "too long"
    return "too short" if len(line.split()) < MIN_WORDS else ""


def _keep(path: Path, data: Path) -> str:
    """Copy a map beside the ledger, so that its questions outlive a redrawn sheet or another set of seeds."""
    name = f"maps/{map_digest(path)}/{path.name}"
    write_whole((data / LEDGER).parent / name, path.read_bytes())
    return name
