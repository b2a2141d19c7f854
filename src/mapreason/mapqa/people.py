"""MapQA on the study page: people answer its questions, and give their verdicts on models' replies."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from .. import _migrations
from .._io.errors import InputError
from .._io.files import fingerprint
from ..evaluation import final_answer
from ..study import (
    DECLARED,
    Item,
    OpenTask,
    VerdictTask,
    may_be,
    pseudonyms,
    read_answers,
    read_items,
    recall,
)
from .calibration import BY_PEOPLE
from .maps import map_digest

ANSWERS, RATINGS, REVIEWS = "annotations.sqlite", "ratings.sqlite", "reviews.sqlite"
# Stored with each answer to a proposed question, so it can never be renamed.
CURATING = "MapQA curation"

ANSWERING = [
    "Each item is a question about a map. Answer in a few words, from the map itself and not from what you know of "
    "the place. You may look up a term, or search for a landmark to find your bearings.",
    "If the thing asked for is not on the map, the answer is “None”.",
    "Some questions are bad ones. Open “This is a bad question”, tick what is wrong and say why, and still give your "
    "best answer. A long search does not make a question bad.",
    "Your time on each question is recorded, but being right matters more than being quick.",
]
FLAGS = {
    "Vague or ambiguous": "It has more than one right answer, or its meaning is unclear.",
    "Not answerable from the map": "It needs more than this map and ordinary map reading.",
    "Too difficult": "It needs a count above 10, or is still hard once everything is found.",
    "Mere text reading": "Reading off one piece of text answers it, with no reasoning.",
}
RATING = [
    "Each item shows a question about a map, its reference answer, and an answer to grade. Take the reference as true.",
    "An answer is right if it says the same, in whatever words. A distance or area that is measured off the map may be "
    "up to 10% off. Counts, and what the map prints, such as elevations, years and route numbers, must be exact.",
    "It is wrong if it leaves out a part, hedges between answers, or gives none.",
]


def digests_of(images: Iterable[Sequence[Path]]) -> list[list[str]]:
    """The digests of each question's maps."""
    return [[map_digest(Path(path)) for path in each] for each in images]


def question_keys(questions: Iterable[str], digests: Iterable[Sequence[str]]) -> list[str]:
    """What ties an answer to a question: its wording and its maps' bytes, and neither its id nor its reference."""
    return [OpenTask.key(maps, {"question": text}) for text, maps in zip(questions, digests, strict=True)]


def typed_answers(data: Path) -> pd.DataFrame:
    """Every typed answer, oldest first, under its question's `key`. A time that a reload cut short is left out."""
    answers = read_answers(data / ANSWERS, names=True).query(f"kind == {OpenTask.kind!r}")
    answers = answers.sort_values(["answered_at", "person"], ignore_index=True)
    return answers[["person", "response"]].assign(
        key=answers["fingerprint"],
        raw=pd.Series([response["answer"] for response in answers["response"]], dtype="str"),
        seconds=answers["seconds"].mask(answers["reshown"]),
        curating=answers["task"] == CURATING,
    )


def people_answers(data: Path | str, questions: pd.DataFrame) -> pd.DataFrame:
    """`named_answers`, with each `person` under their pseudonym, such as P1."""
    return under_pseudonyms(named_answers(Path(data), questions), Path(data))


def under_pseudonyms(table: pd.DataFrame, data: Path) -> pd.DataFrame:
    return table.assign(person=table["person"].map(pseudonyms(data / ANSWERS)).astype("str"))


def named_answers(data: Path, questions: pd.DataFrame) -> pd.DataFrame:
    """What people answered to `questions` on the study page: `person`, `id`, `raw` and `seconds`.

    Qualifying answers count. Those of the people who curated a question do not, since its reference came from them.
    """
    answers = typed_answers(data)
    if answers.empty:
        return answers.assign(id=answers["key"])[["person", "id", "raw", "seconds"]]
    authors = _authors(data, answers)
    others = answers[[pair not in authors for pair in zip(answers["person"], answers["key"], strict=True)]]
    keys = question_keys(questions["question"], digests_of(questions["images"]))
    return others.merge(questions[["id"]].assign(key=keys).astype(str), on="key")[["person", "id", "raw", "seconds"]]


def _authors(data: Path, answers: pd.DataFrame) -> set[tuple[str, str]]:
    """Each person and question key where the person had a hand in the reference, under its revised wording too."""
    curators = answers[answers["curating"]].groupby("key")["person"].agg(list).to_dict()
    authors = {(person, str(key)) for key, people in curators.items() for person in people}
    items, declared = read_items(data / REVIEWS), recall(data / REVIEWS, DECLARED, {})
    everyone = set(answers["person"])
    for review in read_answers(data / REVIEWS, names=True).to_dict("records"):
        digests, content = items[review["fingerprint"]]
        before, after = question_keys([content["question"], review["response"]["question"]], [digests] * 2)
        reviewer = [each for each in everyone if may_be(review["person"], declared.get(review["person"], ()), each)]
        authors |= {(person, after) for person in [*curators.get(before, []), *reviewer]}
    return authors


def _cases(scores: pd.DataFrame) -> pd.DataFrame:
    """The three texts that are graded of each reply, and their `key`. As for the judge, a cut-off reply is blank."""
    if "status" not in scores:
        scores = scores.assign(status="complete")
    finals = [final_answer(row.raw) if row.status == "complete" else "" for row in scores.itertuples()]
    keys = map(VerdictTask.key, scores["question"], scores["answer"], finals)
    return scores.assign(reference=scores["answer"], candidate=finals, key=list(keys))


class RatingTask(VerdictTask):
    """Verdicts on replies, among which may be what people typed. Nobody is given their own."""

    undecided: frozenset[str] = frozenset()

    def priority(self, person: str, item: Item) -> float:
        return 0 if item.fingerprint in self.undecided else 1

    def opened(self, database: Path) -> None:
        items, typists = read_items(database.with_name(ANSWERS)), defaultdict(set)
        for row in typed_answers(database.parent).to_dict("records"):
            typists[items[row["key"]][1]["question"], final_answer(row["raw"])].add(row["person"])
        self.authors = {
            key: typists[item.content["question"], item.content["candidate"]]
            for key, item in self.by_fingerprint.items()
        }


def rating_task(scores: pd.DataFrame, limit: int, seed: int = 0) -> VerdictTask:
    """The study in which people grade up to `limit` replies: first those that the judge left undecided.

    The others are taken from each map type and run in turn, whether the judge called them right or wrong, so that they
    measure it fairly. Replies with no final answer are left out. Serve it from `ratings.sqlite` in the run's folder.
    """
    cases = _cases(scores)
    cases = cases[cases["candidate"] != ""]
    if cases.empty:
        raise InputError("there are no judged replies to rate yet; run notebooks 20 to 22 of this profile first")
    cases = cases.assign(draw=[fingerprint(seed, key) for key in cases["key"]]).sort_values(["draw", "run"])
    cases["decided"] = cases["correct"].notna() & (cases.get("judge_raw", "") != BY_PEOPLE)
    cases["turn"] = cases.groupby(["decided", "topic", "run"]).cumcount()
    sample = cases.sort_values(["decided", "turn", "draw"]).drop_duplicates("key").head(limit)
    items = sample[["question", "reference", "candidate"]].assign(
        id=sample["id"] + "-" + sample["key"], group=sample["id"], images=[[]] * len(sample)
    )
    task = RatingTask("MapQA verdicts", RATING, items)
    task.undecided = frozenset(sample["key"][~sample["decided"]])
    return task


def read_ratings(data: Path | str, scores: pd.DataFrame) -> pd.Series:
    """People's majority verdict on each row's question, reference and final answer; missing if unrated or tied."""
    ratings = read_answers(Path(data) / RATINGS)
    lead = ratings["response"].map({"right": 1, "wrong": -1}).groupby(ratings["fingerprint"]).sum()
    cases = _cases(scores)
    keys = cases["key"]
    if len(lead):
        carried = _migrations.carried_ratings(Path(data), cases, set(lead.index))
        keys = keys.map(lambda key: carried.get(key, key))
    votes = keys.map(lead).astype("Float64")
    return (votes > 0).mask(votes.eq(0).fillna(False) | (cases["status"] == "error")).rename("human")
