"""MapQA on the study page: people answer its questions, and give their verdicts on models' replies."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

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
    studies_of,
    uncounted,
)
from .calibration import BY_PEOPLE, MIN_OF_EACH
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


def typed_answers(data: Path, file: str = ANSWERS) -> pd.DataFrame:
    """Every typed answer, oldest first, under its question's `key`. A time that a reload cut short is left out."""
    answers = read_answers(data / file, names=True).query(f"kind == {OpenTask.kind!r}")
    answers = answers.sort_values(["answered_at", "person"], ignore_index=True)
    return answers[["person", "response"]].assign(
        key=answers["fingerprint"],
        raw=pd.Series([response["answer"] for response in answers["response"]], dtype="str"),
        seconds=answers["seconds"].mask(answers["reshown"]),
        curating=answers["task"] == CURATING,
        answered_at=_moments(answers),
        attention=answers["attention"],
    )


def _moments(answers: pd.DataFrame) -> pd.Series:
    """When each was given, as text that sorts by time."""
    return answers["answered_at"].dt.strftime("%Y-%m-%dT%H:%M:%S.%f").astype("str")


def people_answers(data: Path | str, questions: pd.DataFrame) -> pd.DataFrame:
    """People's answers in every study: `person`, under their pseudonym such as P1, `id`, `raw` and `seconds`.

    They are the blind ones of `named_answers`, without attention items, whoever failed those, and whoever of a crowd
    did not finish. If any are a crowd's, `is_crowd` marks them.
    """
    data, parts = Path(data), []
    for database in studies_of(data / ANSWERS).values() or [data / ANSWERS]:
        answers, (left_out, is_crowd) = named_answers(data, questions, database.name), uncounted(database)
        counts = answers["blind"] & ~answers["attention"] & ~answers["person"].isin(left_out)
        answers = answers.loc[counts, ["person", "id", "raw", "seconds"]].assign(is_crowd=is_crowd)
        parts.append(under_pseudonyms(answers, data, database.name))
    answers = pd.concat(parts, ignore_index=True)
    return answers if answers["is_crowd"].any() else answers.drop(columns="is_crowd")


def under_pseudonyms(table: pd.DataFrame, data: Path, file: str = ANSWERS) -> pd.DataFrame:
    return table.assign(person=table["person"].map(pseudonyms(data / file)).astype("str"))


def named_answers(
    data: Path, questions: pd.DataFrame, file: str = ANSWERS, typed: pd.DataFrame | None = None
) -> pd.DataFrame:
    """What people answered to `questions` on the study page: `person`, `id`, `raw`, `seconds` and `answered_at`.

    Qualifying answers count. Those of the people who curated a question do not, since its reference came from them.
    An answer is not `blind` if its person had rated a reply to the question before, and so had seen its reference.
    `typed` is `typed_answers` of that `file`, if the caller has read it.
    """
    answers = typed_answers(data, file) if typed is None else typed
    columns = ["person", "id", "raw", "seconds", "answered_at", "attention", "blind"]
    if answers.empty:
        return answers.assign(id=answers["key"], blind=True)[columns]
    authors = _authors(data, answers if file == ANSWERS else typed_answers(data))
    others = answers[[pair not in authors for pair in zip(answers["person"], answers["key"], strict=True)]]
    keys = question_keys(questions["question"], digests_of(questions["images"]))
    others = others.merge(questions[["id", "question", "answer"]].assign(key=keys).astype(str), on="key")
    return others.assign(blind=~_had_seen_reference(data, others))[columns]


def _had_seen_reference(data: Path, answers: pd.DataFrame) -> pd.Series:
    """Several maps may be asked the same question, so a rating must also have its reference or its id."""
    ratings = read_answers(data / RATINGS, names=True)
    items, declared = read_items(data / RATINGS), recall(data / RATINGS, DECLARED, {})
    by_question = defaultdict(list)
    for rating in ratings.assign(answered_at=_moments(ratings)).to_dict("records"):
        content = items[rating["fingerprint"]][1]
        by_question[content["question"]].append(rating | content)

    def had_seen(answer: dict[Any, Any]) -> bool:
        return any(
            rating["answered_at"] < answer["answered_at"]
            and (rating["reference"] == answer["answer"] or rating["id"].rpartition("-")[0] == answer["id"])
            and may_be(rating["person"], declared.get(rating["person"], ()), answer["person"])
            for rating in by_question[answer["question"]]
        )

    return pd.Series(map(had_seen, answers.to_dict("records")), answers.index, dtype=bool)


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
    no_fit = ""

    def trouble(self) -> str:
        return self.no_fit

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


def rating_task(scores: pd.DataFrame, limit: int, seed: int = 0, min_ratings: int = 0) -> VerdictTask:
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
    task.no_fit = why_no_fit(sample, min_ratings)
    return task


def why_no_fit(scores: pd.DataFrame, min_ratings: int = 0) -> str:
    """Why the judge could not be calibrated even if people rated all these replies, or "" if it might be."""
    cases = _cases(scores).drop_duplicates("key")
    verdicts = cases["correct"][(cases["candidate"] != "") & (cases.get("judge_raw", "") != BY_PEOPLE)].dropna()
    right = int(verdicts.sum())
    if len(verdicts) < min_ratings:
        return (
            f"Rating these replies cannot calibrate the judge: it decided {len(verdicts):,} different ones, and a fit "
            f"needs {min_ratings:,} (calibration.min_ratings)."
        )
    if min(right, len(verdicts) - right) < MIN_OF_EACH:
        remedy = "a stronger" if right < MIN_OF_EACH else "a weaker"
        return (
            f"Rating these replies cannot calibrate the judge, unless people overturn its verdicts: it called "
            f"{right:,} of {len(verdicts):,} different ones right, and a fit needs {MIN_OF_EACH} right and "
            f"{MIN_OF_EACH} wrong. Add {remedy} model, or more questions."
        )
    return ""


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
