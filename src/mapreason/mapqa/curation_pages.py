"""The two study pages of a curation, and the thread that keeps their verdicts up to date without holding them up."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from .._io.files import fingerprint
from ..study import Form, Item, OpenTask, Pyramids, ReviewTask
from .people import ANSWERING, CURATING, FLAGS
from .proposals import ANSWERERS, wording
from .qualifying import FAILED, QUALIFIED, TOO_FEW, UNFINISHED, UNGRADED, Test
from .verdicts import LONGEST_QUOTE, Marker, overrule

# The page gives up on a request after 15 seconds, and an answer's reply waits this long for the judge.
PATIENCE_S = 5
FIRST_RETRY_S, LAST_RETRY_S = 2, 60
# The researcher is told of a judge that has been at work for longer.
SLOW_S = 10
# A round of a large curation takes seconds. A pause of this many times its length keeps the page quick.
PAUSE = 10

QUALIFYING = (
    "You begin with a test on each type of map, which looks like any other question. Once a test is graded and "
    "passed, you are given new questions on maps of that type."
)
REVIEWING = [
    "Two people answered each of these questions. Their answers could not be taken as they are: they differ, one of "
    "them flagged the question, or one of the two no longer qualifies.",
    "Check the map. Accept an answer if it is right and the question is sound. Revise the question or the answer if "
    "that makes it so. Otherwise reject it.",
    "A sound question needs the map, has one clear answer, takes more than reading a label, and needs no count "
    "above 10.",
]


@dataclass(frozen=True)
class Grades:
    """How a curation stands after a round of its `marker`. `judged` has every answer, with what it is `about`."""

    marker: Marker
    judged: pd.DataFrame
    status: Mapping[Test, str]
    due_tests: Collection[Test]  # Those with an answer that the judge has yet to decide.
    disputed: Collection[str]  # The ids of the questions in review.
    due_pairs: Collection[str]  # Those of them that are there only because the judge has yet to compare the answers.


class Grader:
    """Holds the latest `grades`. Only its own thread asks the judge, so a slow one holds up only the new answers.

    `grade` asks the judge if it is given an event, which stops the asking.
    """

    def __init__(self, grade: Callable[[threading.Event | None], Grades]) -> None:
        self._grade, self._lock = grade, threading.Lock()
        self._wanted, self._idle, self._stop = threading.Event(), threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._asking_since: float | None = None
        self._error = self.failure = ""
        self._has_news = False
        self.grades = grade(None)

    def start(self) -> None:
        self._stop = threading.Event()
        self._wanted.clear()
        self._thread = threading.Thread(target=self._run, args=(self._stop,), name="grader", daemon=True)
        self._thread.start()
        try:
            self._wait_for_judge()
        except KeyboardInterrupt:
            self.stop()
            raise

    def stop(self) -> None:
        self._stop.set()
        self._wanted.set()
        if self._thread:
            self._thread.join(PATIENCE_S)

    def grade_later(self) -> None:
        """For an answer whose verdict nobody waits for."""
        self._has_news = True

    def grade_now(self) -> None:
        """Take in what needs no judge, and wait a little for the rest."""
        self.refresh()
        self._wait_for_judge()

    def refresh(self) -> None:
        with self._lock:
            grades = self._grade(None)
            grades.marker.failure = self.failure = self.failure if grades.marker.due else ""
            self.grades = grades

    def trouble(self) -> str:
        since, marker = self._asking_since, self.grades.marker
        notes = [self._error, marker.trouble("on your own page")]
        if since and marker.due and not self.failure and (waited := time.monotonic() - since) > SLOW_S:
            notes.append(f"The judge has not finished with {len(marker.due):,} new answer(s) after {waited:.0f} s.")
        return " ".join(filter(None, notes))

    def _wait_for_judge(self) -> None:
        if self.grades.marker.due:
            self._idle.clear()
            self._wanted.set()
            self._idle.wait(PATIENCE_S)

    def _run(self, stop: threading.Event) -> None:
        delay: float = FIRST_RETRY_S
        while not stop.is_set():
            is_wanted, before = self._wanted.wait(delay), self.trouble()
            # What waits may also be settled in another process, by a notebook or by people's ratings.
            if stop.is_set() or not (is_wanted or self._has_news or before or self.grades.marker.due):
                continue
            self._wanted.clear()
            self._has_news, started = False, time.thread_time()
            self._round(stop)
            if (trouble := self.trouble()) and not before and not stop.is_set():
                logging.getLogger(__name__).warning("%s", trouble)
            delay = min(2 * delay, LAST_RETRY_S) if trouble and before else FIRST_RETRY_S
            delay = max(delay, PAUSE * (time.thread_time() - started))
            if not self._wanted.is_set():
                self._idle.set()

    def _round(self, stop: threading.Event) -> None:
        try:
            self.refresh()
            if self.grades.marker.due:
                self._asking_since = time.monotonic()
                self.failure = self._grade(stop).marker.failure
                self.refresh()
            self._error = ""
        except Exception as error:  # Nobody watches this thread, so whatever stops it goes to the researcher.
            self._error = self.failure = f"The answers could not be graded, and will be tried again: {error}"
        self._asking_since = None


class JudgedForm(Form):
    """A page whose researcher sees the judge's trouble and its verdicts, and can overrule them."""

    has_judge = True
    _grader: Grader
    _data: Path

    def opened(self, database: Path) -> None:
        self._grader.start()

    def closed(self) -> None:
        self._grader.stop()

    def trouble(self) -> str:
        return self._grader.trouble()

    def verdicts(self) -> list[dict[str, Any]]:
        return [
            {"key": row["case"], "about": row["about"], "question": row["question"], "reference": row["answer"]}
            | {"answer": row["raw"][-LONGEST_QUOTE:], "by": row["judge"], "said": row["judge_raw"]}
            | {"right": None if pd.isna(row["correct"]) else bool(row["correct"])}
            for row in self._grader.grades.judged.to_dict("records")
        ]

    def overrule(self, key: str, right: bool) -> None:
        judged = self._grader.grades.judged
        overrule(self._data, judged[judged["case"] == key].iloc[0].to_dict(), right)
        self._grader.refresh()


class CurationTask(JudgedForm, OpenTask):
    """Each person's tests, one map type at a time, and before those the proposed questions that they qualify for.

    `answered` counts each person's answers to seeds so far, by map type.
    """

    def __init__(
        self, data: Path, tests: pd.DataFrame, proposed: pd.DataFrame, answered: Counter, grader: Grader
    ) -> None:
        # Those with both answers are dealt no more. They stay, for people's progress and the researcher's page.
        full = proposed["answers"].map(len) == ANSWERERS
        self._full, proposed = set(proposed["key"][full]), proposed[~(full & proposed["key"].isin(tests["key"]))]
        items = pd.concat([tests[~tests["key"].isin(proposed["key"])], proposed], ignore_index=True)
        self._proposed = set(proposed["key"])
        self._topics = dict(zip(items["key"], items["topic"], strict=True))
        self._needed, self._answered = tests["topic"].value_counts().to_dict(), answered
        self._data, self._grader = data, grader
        items = items.assign(group=items["map"])
        super().__init__("MapQA", [*ANSWERING, QUALIFYING], items, Pyramids(data / "zoom"), FLAGS)

    def priority(self, person: str, item: Item) -> float | None:
        topic = self._topics[item.fingerprint]
        status = self._status(person, topic)
        if item.fingerprint in self._proposed:
            return -1 if status == QUALIFIED and item.fingerprint not in self._full else None
        # People begin with different types, so that each type soon has someone who qualifies.
        return int(fingerprint(person, topic), 16) if status == UNFINISHED else None

    def assignments(self, item: Item) -> int | None:
        return ANSWERERS if item.fingerprint in self._proposed else None

    def part(self, item: Item) -> str:
        return CURATING if item.fingerprint in self._proposed else self.name

    def answered(self, person: str, item: Item) -> None:
        topic = self._topics[item.fingerprint]
        if item.fingerprint in self._proposed:
            self._grader.grade_later()
            return
        self._answered[person, topic] += 1
        if self._status(person, topic) == UNGRADED:
            self._grader.grade_now()

    def waiting(self, person: str) -> str:
        grades = self._grader.grades
        ungraded = [(person, topic) for topic in self._needed if self._status(person, topic) == UNGRADED]
        if not ungraded:
            return ""
        if all(grades.status.get(test) == UNGRADED and test not in grades.due_tests for test in ungraded):
            return "Some answers of your test must be marked by the person running the study, whose page lists them."
        if self._grader.failure:
            return (
                "Your test cannot be graded just now, because the program that marks it is unavailable. The page of "
                "the person running the study says so, and they can mark it themselves."
            )
        return "Your test is being graded."

    def closing(self, person: str) -> str:
        statuses = {self._status(person, topic) for topic in self._needed}
        if QUALIFIED in statuses:
            return "There may be more for you later, once new questions are proposed."
        if FAILED in statuses:
            return "You did not reach the pass mark on any type of map, so there are no new questions for you."
        if TOO_FEW in statuses:
            return "Your test does not count, because you had seen too many of its right answers while rating."
        return ""

    def standing(self, person: str) -> str:
        found = {topic: self._status(person, topic) for topic in sorted(self._needed)}
        return "; ".join(f"{topic}: {status}" for topic, status in found.items() if status != UNFINISHED)

    def _status(self, person: str, topic: str) -> str:
        status = self._grader.grades.status.get((person, topic), UNFINISHED)
        is_whole = topic in self._needed and self._answered[person, topic] >= self._needed[topic]
        return UNGRADED if status == UNFINISHED and is_whole else status


class DisputeTask(JudgedForm, ReviewTask):
    """The `questions` that are in review, and those that were. None may be revised into one of the `seeds`."""

    def __init__(self, data: Path, questions: pd.DataFrame, seeds: pd.DataFrame, grader: Grader) -> None:
        self._data, self._grader = data, grader
        super().__init__("MapQA review", REVIEWING, questions, Pyramids(data / "zoom"))
        self._seeds: dict[frozenset[str], set[str]] = defaultdict(set)
        for digests, question in zip(seeds["digests"], seeds["question"], strict=True):
            self._seeds[frozenset(digests)].add(wording(question))

    def priority(self, person: str, item: Item) -> float | None:
        """Two answers that the judge has yet to compare go to a reviewer only while it fails."""
        grades = self._grader.grades
        is_with_judge = item.id in grades.due_pairs and not self._grader.failure
        return 0 if item.id in grades.disputed and not is_with_judge else None

    def mark(self, content: dict[str, Any], response: Any) -> None:
        super().mark(content, response)
        words = wording(response["question"])
        if response["decision"] == "revise" and words != wording(content["question"]):
            maps = [frozenset(item.digests) for item in self.entries if item.content == content]
            if any(words in self._seeds.get(each, ()) for each in maps):
                raise ValueError("this map already has that question; word it otherwise, or reject this one")

    def waiting(self, person: str) -> str:
        is_comparing = any(item.id in self._grader.grades.due_pairs for item in self.entries)
        return "More answers are being compared." if is_comparing and not self._grader.failure else ""

    def closing(self, person: str) -> str:
        return "Nothing else waits for review: the other questions are settled, or are with another reviewer."
