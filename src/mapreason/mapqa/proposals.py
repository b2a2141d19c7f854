"""Proposed questions: making them, and the state of each."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import evaluation, stats
from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint, locked
from ..evaluation import Model, clean_reply, normalised, unboxed
from ..study import ReviewTask
from .maps import map_digest, prepare
from .people import digests_of, question_keys
from .questions import PICTURE_SUFFIXES
from .settings import Curating
from .task import guess_rates

# The ledger keeps every line that was ever proposed, whatever changes later.
LEDGER = "curation/proposals.json"
ABOUT_MAP = ["map", "topic", "category", "description", "location", "urls"]
COLUMNS = ["id", "question", *ABOUT_MAP, "images", "digests", "proposer", "batch", "state", "reason"]
MIN_WORDS, LONGEST_QUESTION = 4, 400

PROPOSAL_PROMPT = """\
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
        row["prompt"] = PROPOSAL_PROMPT.format(examples="\n".join(row["examples"]), count=settings.per_map)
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
    model.require_direct("a proposer is asked once for each map")
    replies = evaluation.solve(model, asked, data / "curation" / "replies", {"prompt": "proposing"})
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
        atomic_write(data / LEDGER, json.dumps(formats.PROPOSALS.stamp(proposals=rows)))
    return [f"{name}: {error}" for name, error in zip(wanted["map"], replies["error"], strict=True) if error]


def wording(question: str) -> str:
    """A question without what cannot tell it from another: letter case, punctuation and the like."""
    return " ".join(re.findall(r"\w+", normalised(question)))


def _asked(digests: Any, question: Any) -> tuple[str, str]:
    """What two copies of one question on the same maps share."""
    return fingerprint(sorted(digests)), wording(question)


def _seen(seeds: pd.DataFrame, rows: list[dict[str, Any]]) -> dict[tuple[str, str], str]:
    """Why each wording would be a duplicate, by the digest of the map that it was asked of."""
    earlier = [(row["question"], row["digests"], "proposed before") for row in rows if row["state"] == "proposed"]
    given = zip(seeds["question"], digests_of(seeds["images"]), ["already a seed"] * len(seeds), strict=True)
    return {_asked(maps, text): why for text, maps, why in [*earlier, *given]}


def _sift(request: dict, reply: dict, seen: dict[tuple[str, str], str], limit: int) -> Iterator[dict[str, str]]:
    """Each line of a reply, as "proposed", "duplicate" or "junk". What is proposed joins `seen`."""
    said = unboxed(clean_reply(reply["raw"]))
    lines = [_ANSWER.sub("", _MARKER.sub("", " ".join(line[:2000].split()))).strip('" ') for line in said.split("\n")]
    lines, examples = [line for line in lines if line], set(map(wording, request["examples"]))
    for number, line in enumerate(lines or [""], 1):
        known = _asked(request["digests"], line)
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
    atomic_write((data / LEDGER).parent / name, path.read_bytes())
    return name


# The state of each proposed question. It is worked out afresh from what is stored, and is never stored itself.

ANSWERERS = 2
DIFFICULTIES = ["Very Easy", "Easy", "Medium", "Hard", "Very Hard"]
# Each step of the funnel, with the states of the questions that left before it, and of those that wait before it.
STEPS = {
    "proposed": ((), ()),
    "well formed": (("junk",), ()),
    "new": (("duplicate",), ()),
    "answered by two": ((), ("waiting",)),
    "agreed or reviewed": (("rejected",), ("in review",)),
    "not answerable blind": (("culled",), ("untested",)),
    "confirmed": ((), ("unconfirmed",)),
}
REVISED, NO_VERDICT = "revised in review", "the judge gave no verdict"
# The `origin` of an exported question.
CURATED, SEED = "human-in-the-loop", "seed"
ROUNDS = ["model", "n", "accuracy", "low", "high", "chance", "limit", "culled", "confirms", "interval"]


def with_answers(ledger: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """The ledger with the `people`, `answers` and mean `seconds` of each question's first two answers.

    The shorter answer is first, and else the earlier. Reviews are stored under that order, so it can never change.
    """
    pairs = answers[answers["curating"]].groupby("key").head(ANSWERERS)
    pairs = pairs.iloc[pairs["raw"].str.len().argsort(kind="stable")].groupby("key")
    keys = ledger["key"].where(ledger["state"] == "proposed")
    people, responses = (pairs[column].agg(list).to_dict() for column in ("person", "response"))
    return ledger.assign(
        people=pd.Series([people.get(key, []) for key in keys], dtype=object),
        answers=pd.Series([responses.get(key, []) for key in keys], dtype=object),
        seconds=keys.map(pairs["seconds"].mean()).astype(float),
    )


def plainest_first(answers: Sequence[Mapping[str, Any]]) -> list[str]:
    """The answers' texts, in an order that does not depend on who gave which, or when."""
    return sorted((each["answer"] for each in answers), key=lambda text: (len(text), text))


def review_key(row: Mapping[Any, Any]) -> str:
    """The fingerprint under which a decision on a row of `with_answers` is stored."""
    return ReviewTask.key(row["digests"], {"question": row["question"], "answers": row["answers"]})


def advance(
    table: pd.DataFrame, agreed: pd.Series, failed: set[tuple[str, str]], reviews: Mapping, seeds: pd.DataFrame
) -> pd.DataFrame:
    """Move each proposed question on as far as its answers, the judge and the reviews take it.

    `agreed` is the judge's verdict by row, `failed` holds the pairs of person and map type that did not pass, and
    `reviews` maps a review's fingerprint to its decision. No question takes the place of one of the `seeds`.
    """
    verdicts = agreed.dropna().to_dict()
    rows = [
        row | {"answer": "", "reviewed": False} | _settled(row, verdicts.get(place), failed, reviews)
        for place, row in table.to_dict("index").items()
    ]
    types = table.dtypes.to_dict() | {"answer": "str", "reviewed": "bool"}
    table = pd.DataFrame(rows, columns=list(types)).astype(types)
    # A revision may turn one question into another. The one that was proposed in those words stays.
    live = table[table["state"] == "untested"].sort_values("reason", key=lambda why: why == REVISED, kind="stable")
    same = pd.Series([(*row.digests, wording(row.question)) for row in live.itertuples()], index=live.index)
    table.loc[same.index[same.duplicated()], ["state", "reason"]] = ["rejected", "revised into another question"]
    # A seed that was curated and has the same answer is this very question, come back in an export.
    given = {_asked(seed.digests, seed.question): seed for seed in seeds.itertuples()}
    for place, row in table[table["state"] == "untested"].iterrows():
        seed = given.get(_asked(row["digests"], row["question"]))
        if seed and (seed.origin, seed.answer) != (CURATED, row["answer"]):
            table.loc[place, ["state", "reason"]] = ["duplicate", "already a seed"]
    return table


def _settled(row: dict[Any, Any], agreed: bool | None, failed: set[tuple[str, str]], reviews: Mapping) -> dict:
    answers = row["answers"]
    if row["state"] != "proposed":
        return {}
    if len(answers) < ANSWERERS:
        return {"state": "waiting", "reason": "one answer" if answers else "no answer"}
    # A person's decision stands, whatever a later judge makes of the two answers.
    if review := reviews.get(review_key(row)):
        if review["decision"] == "reject":
            return {"state": "rejected", "reason": "rejected in review", "reviewed": True}
        reason = REVISED if review["decision"] == "revise" else "accepted in review"
        texts = {"question": review["question"], "answer": review["answer"]}
        return {"state": "untested", "reason": reason, "reviewed": True} | texts
    doubts = {
        "flagged": any(answer["flags"] for answer in answers),
        "an answerer no longer qualifies": any((person, row["topic"]) in failed for person in row["people"]),
        NO_VERDICT: agreed is None,
        "the answers differ": not agreed,
    }
    if reason := next((reason for reason, holds in doubts.items() if holds), ""):
        return {"state": "in review", "reason": reason}
    return {"state": "untested", "reason": "the answers agree", "answer": plainest_first(answers)[0]}


def cull(
    table: pd.DataFrame, models: Sequence[Model], try_blind: Callable[[Model, pd.DataFrame], tuple[pd.Series, float]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Cull what each model in turn gets right blind, until one that has culled nothing scores under the limit.

    The first model cannot be that one. `try_blind` gives a model's outcomes and that limit, which is how often their
    judge passes a wrong answer. Returns the table, and a row for each model that was asked.
    """
    table, rounds = table.copy(), []
    left = table[table["state"] == "untested"]
    for place, model in enumerate(models):
        if left.empty:
            break
        name = model.describe()["run"]
        outcomes, limit = try_blind(model, left)
        accuracy, maps = stats.accuracy(outcomes, left["map"]), left["map"].nunique()
        hits = outcomes.dropna().astype(bool)
        left = left.loc[hits.index]  # What got no reply or no verdict stays untested.
        # A judge that passes no wrong answer has an alpha of 0, which no score is under.
        confirms = place > 0 and (accuracy.value < limit or accuracy.value == 0)
        chance = guess_rates(left.assign(skills=[()] * len(left))).mean()
        culled = 0 if confirms else int(hits.sum())
        treatment = stats.interval_kind(maps, len(outcomes))
        rounds.append([name, len(hits), *accuracy, chance, limit, culled, confirms, treatment])
        if confirms:
            break
        table.loc[hits.index[hits], ["state", "reason"]] = ["culled", f"{name} answered it blind"]
        left = left[~hits]
    if rounds:
        table.loc[left.index, "state"] = "accepted" if confirms else "unconfirmed"
    return table, pd.DataFrame(rounds, columns=ROUNDS)


def difficulty(seconds: pd.Series, cuts: Sequence[float]) -> pd.Series:
    """The fifth that each time falls in. A time on a cut takes the easier one; no time or no cuts give ""."""
    names = [DIFFICULTIES[np.searchsorted(cuts, time)] if cuts and not math.isnan(time) else "" for time in seconds]
    return pd.Series(names, index=seconds.index, dtype="str")


def funnel(table: pd.DataFrame) -> pd.DataFrame:
    """For each step, how many questions `passed` it, were `dropped` at it, and are `waiting` for it."""
    rows, passed = [], len(table)
    for step, states in STEPS.items():
        dropped, waiting = (int(table["state"].isin(each).sum()) for each in states)
        passed -= dropped + waiting
        rows.append({"step": step, "passed": passed, "dropped": dropped, "waiting": waiting})
    return pd.DataFrame(rows).set_index("step")
