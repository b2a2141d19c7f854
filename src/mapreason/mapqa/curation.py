"""The curation loop: people and a judge check a model's proposed questions. docs/studies.md has its stages."""

import logging
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import pandas as pd

from .. import _migrations
from .._io import formats
from .._io.errors import InputError
from .._io.files import fingerprint
from .._io.tables import write_csv
from ..evaluation import Model, judge_name, rule_verdict
from ..study import Item, OpenTask, Pyramids, ReviewTask, editing, get_value, put_value, read_answers, recall, remember
from . import people
from . import proposals as ledger
from .calibration import BY_PEOPLE, OVERALL, Calibration
from .people import ANSWERING, CURATING, FLAGS
from .proposals import (
    ANSWERERS,
    TAKEN,
    advance,
    cull,
    difficulty,
    funnel,
    plainest_first,
    qualifications,
    quiz,
    with_answers,
)
from .questions import COLUMNS, as_table, load_questions, read_questions, records, write_questions
from .results import calibrations_of, read_scores
from .settings import Curating
from .task import ask, guess_rates, judge_replies

EXPORT, STATES = "curation/questions.jsonl", "curation/states.csv"
UNDECIDED = "curation/undecided.parquet"
CURATED, SEED = "human-in-the-loop", "seed"
# The page gives up on a request after 15 seconds, and an answer's reply waits this long for the judge.
PATIENCE_S = 5
FIRST_RETRY_S, LAST_RETRY_S = 2, 60
LONGEST_CAUSE = 300

Grade = Callable[[], tuple[pd.DataFrame, str]]


class Grader:
    """Grades people's tests while the study page is served, so that whoever qualifies goes on at once.

    `grade` runs on a thread, one call at a time, and gives the table of people and any trouble with the judge.
    `status` is by person and map type.
    """

    def __init__(self, grade: Grade) -> None:
        self._grade, self._lock = grade, threading.Lock()
        self._thread: threading.Thread | None = None
        self._delay, self.trouble = FIRST_RETRY_S, ""
        self._take(*grade())

    def grade_now(self) -> None:
        """Wait a little for the result. A slow judge goes on in the background."""
        self._start().join(PATIENCE_S)

    def retry_if_due(self) -> None:
        if self.trouble and time.monotonic() >= self._retry_at and not (self._thread and self._thread.is_alive()):
            self._start()

    def _start(self) -> threading.Thread:
        thread = threading.Thread(target=self._run, name="grader", daemon=True)
        thread.start()
        self._thread = thread
        return thread

    def _run(self) -> None:
        with self._lock:
            try:
                self._take(*self._grade())
            except Exception as error:  # Nobody watches this thread, so whatever stops it goes to the researcher.
                self._note(f"The tests could not be graded, and will be tried again: {error}")

    def _take(self, people: pd.DataFrame, trouble: str) -> None:
        self.status = people.set_index(["person", "topic"])["status"].to_dict()
        self._note(trouble)

    def _note(self, trouble: str) -> None:
        if trouble and not self.trouble and self._thread:  # Whoever starts the page is told of the first call's.
            logging.getLogger(__name__).warning("%s", trouble)
        self._delay = min(2 * self._delay, LAST_RETRY_S) if trouble and self.trouble else FIRST_RETRY_S
        self._retry_at, self.trouble = time.monotonic() + self._delay, trouble


class Marker:
    """A judge `model`, or with None the rules. `trouble` says when verdicts were last missing, and why."""

    def __init__(self, model: Model | None, data: Path) -> None:
        self._model, self._data, self.trouble = model, data, ""

    def judged(self, replies: pd.DataFrame) -> pd.DataFrame:
        """A judge that is down leaves its verdicts missing, and holds up nothing else."""
        try:
            judged = judge_replies(replies, self._model, self._data)
        except InputError as error:
            warnings.warn(str(error), stacklevel=2)
            unknown = pd.Series(None, replies.index, dtype="boolean")
            judged = replies.assign(correct=unknown, judge_raw=str(error))
        said = judged["judge_raw"][judged["correct"].isna() & (judged.get("status", "") != "error")]
        if len(said) and self._model is None:
            self.trouble = (
                f"The rules cannot decide {len(said):,} of {len(judged):,} answers. A `judge` model can, and so can "
                "people: `mapreason annotate` with `--task rate`. For a person's test, run notebooks 21 and 22 first."
            )
        elif len(said):
            self.trouble = (
                f"The judge gave no verdict on {len(said):,} of {len(judged):,} answers. Failed requests are sent "
                f"again. The first ended with: {said.iloc[0][-LONGEST_CAUSE:]}"
            )
        return judged

    def agreed(self, pairs: pd.DataFrame) -> pd.Series:
        """Whether each of two `answers` passes with the other as reference: a judge takes "North Ogden" for "Ogden".

        The second verdict is not needed where the rules find that the longer answer adds nothing.
        """
        texts = [plainest_first(answers) for answers in pairs["answers"]]
        cases = pairs[["question", "description"]].assign(
            answer=[shorter for shorter, _ in texts], raw=[longer for _, longer in texts]
        )
        if self._model is None:  # What the rules cannot decide goes to a reviewer, which is no trouble.
            return judge_replies(cases, None, None)["correct"]
        agreed = self.judged(cases)["correct"].copy()
        passed = cases[agreed.fillna(False)]
        doubted = passed.loc[[not rule_verdict(*case) for case in passed[["question", "answer", "raw"]].to_numpy()]]
        agreed.loc[doubted.index] = self.judged(doubted.assign(answer=doubted["raw"], raw=doubted["answer"]))["correct"]
        return agreed

    def fit(self, topic: str = OVERALL) -> Calibration | None:
        """Notebook 22's fit of this judge for a map type, or else overall, if it made one."""
        return self._fits.get(topic) or self._fits.get(OVERALL)

    @cached_property
    def _fits(self) -> dict[str, Calibration]:
        return calibrations_of(judge_name(self._model), self._data)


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
UNFINISHED, UNGRADED = "unfinished", "ungraded"


class CurationTask(OpenTask):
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
        self._needed, self._answered, self._grader = tests["topic"].value_counts().to_dict(), answered, grader
        items = items.assign(group=items["map"])
        super().__init__("MapQA", [*ANSWERING, QUALIFYING], items, Pyramids(data / "zoom"), FLAGS)

    def priority(self, person: str, item: Item) -> float | None:
        topic = self._topics[item.fingerprint]
        status = self._status(person, topic)
        if item.fingerprint in self._proposed:
            return -1 if status == "qualified" and item.fingerprint not in self._full else None
        # People begin with different types, so that each type soon has someone who qualifies.
        return int(fingerprint(person, topic), 16) if status == UNFINISHED else None

    def assignments(self, item: Item) -> int | None:
        return ANSWERERS if item.fingerprint in self._proposed else None

    def part(self, item: Item) -> str:
        return CURATING if item.fingerprint in self._proposed else self.name

    def opened(self, database: Path) -> None:
        self._database = database
        self._note_taken()

    def answered(self, person: str, item: Item) -> None:
        if item.fingerprint not in self._proposed:
            topic = self._topics[item.fingerprint]
            self._answered[person, topic] += 1
            if self._status(person, topic) == UNGRADED:
                self._note_taken()
                self._grader.grade_now()

    def waiting(self, person: str) -> str:
        self._grader.retry_if_due()
        if UNGRADED not in (self._status(person, topic) for topic in self._needed):
            return ""
        if self._grader.trouble:
            return "Your test cannot be graded just now, because the judge is not answering. It is being tried again."
        return "Your test is being graded."

    def closing(self, person: str) -> str:
        return "There may be more for you later, once new questions are proposed."

    def standing(self, person: str) -> str:
        found = {topic: self._status(person, topic) for topic in sorted(self._needed)}
        return "; ".join(f"{topic}: {status}" for topic, status in found.items() if status != UNFINISHED)

    def trouble(self) -> str:
        self._grader.retry_if_due()
        return self._grader.trouble

    def _status(self, person: str, topic: str) -> str:
        status = self._grader.status.get((person, topic), UNFINISHED)
        is_whole = topic in self._needed and self._answered[person, topic] >= self._needed[topic]
        return UNGRADED if status == UNFINISHED and is_whole else status

    def _note_taken(self) -> None:
        """Keep who has finished which test, so that a seed that is added later undoes no pass."""
        with editing(self._database) as db:
            whole = [pair for pair in list(self._answered) if self._status(*pair) not in (UNFINISHED, "too few seeds")]
            taken = {*map(tuple, get_value(db, TAKEN, ())), *whole}
            put_value(db, TAKEN, sorted(map(list, taken)))


class Curation:
    """The curation of the run folder `data`, whose saved questions are the `seeds`.

    A stage can be called again at any time: it takes in the latest answers, and asks no model the same thing twice.
    """

    def __init__(
        self, data: Path | str, settings: Curating | None = None, judge: Model | None = None, seed: int = 0
    ) -> None:
        self._data, self._settings, self._seed = Path(data).resolve(), settings or Curating(), seed
        self.seeds, self._marker = load_questions(self._data), Marker(judge, self._data)

    @property
    def calibration(self) -> Calibration | None:
        """Notebook 22's overall fit of this judge, if it made one."""
        return self._marker.fit()

    @property
    def trouble(self) -> str:
        """Why verdicts are missing, if any are from the last `qualify`, `compare` or `cull`."""
        return self._marker.trouble

    def requests(self) -> pd.DataFrame:
        """The maps that get proposals, each with its `examples` and the `prompt` that holds them."""
        return ledger.requests(self.seeds, self._settings, self._seed)

    def propose(self) -> list[str]:
        """Have the proposer, if there is one, write questions. Returns the failures, which are tried again later."""
        if self._settings.proposer is None or self.seeds.empty:
            return []
        proposer = self._settings.proposer
        return ledger.propose(proposer, self.requests(), self.seeds, self._settings, self._data)

    def proposals(self) -> pd.DataFrame:
        """Every line ever proposed here, in the `state` "proposed", "duplicate" or "junk", with the `reason`."""
        return ledger.read_ledger(self._data)

    def quiz(self) -> pd.DataFrame:
        """The seeds that people answer to qualify."""
        return quiz(self._own_seeds, self._settings, self._seed)

    def qualify(self) -> pd.DataFrame:
        """Judge people's answers to seeds: a row for each person and map type, with its `status`.

        `accuracy`, `low` and `high` are corrected for the judge's errors where `calibrated` is true, and else are raw.
        """
        return people.under_pseudonyms(self._qualify(finished_only=False), self._data)

    def compare(self) -> pd.DataFrame:
        """The table of states, once the judge has compared each question's two answers and reviews are taken in."""
        table = with_answers(self.proposals(), people.typed_answers(self._data))
        pairs = table[table["answers"].map(len) == ANSWERERS]
        failed = self._qualify(finished_only=False).query("status == 'failed'")
        reviews = read_answers(self._data / people.REVIEWS).sort_values("answered_at").drop_duplicates("fingerprint")
        return advance(
            table,
            self._or_as_exported(self._marker.agreed(pairs), pairs, True),
            set(zip(failed["person"], failed["topic"], strict=True)),
            dict(zip(reviews["fingerprint"], reviews["response"], strict=True)),
        )

    def cull(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`compare`'s table once the `blind` models have tried its settled questions, and each model's round.

        Replies that the judge leaves undecided are kept for people to rate.
        """
        judged: list[pd.DataFrame] = []

        def right(model: Model, questions: pd.DataFrame) -> pd.Series:
            asked = questions[["id", "question", "answer", "images", "map", "topic", "description"]]
            replies = ask(model.model_copy(update={"limit": None}), asked, self._data / "curation", "blind")
            judged.append(self._marker.judged(replies))
            return self._or_as_exported(judged[-1]["correct"].set_axis(questions.index), questions, False)

        self._marker.trouble = ""
        limit = (self.calibration or Calibration.published()).alpha
        culled = cull(table, self._settings.blind, right, limit)
        self._keep_for_rating(judged)
        return culled

    def seed_times(self) -> pd.Series:
        """The median seconds that people took over each seed that has been timed, by id."""
        return self._seed_answers().groupby("id")["seconds"].median().dropna()

    def quintiles(self) -> list[float]:
        """The four times that cut the timed seeds into fifths, or none while they are fewer than `min_quiz`."""
        times = self.seed_times()
        return times.quantile([0.2, 0.4, 0.6, 0.8]).tolist() if len(times) >= self._settings.min_quiz else []

    def grade(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with each question's `difficulty`: the seeds' fifth in which its `seconds` fall, or ""."""
        return table.assign(difficulty=difficulty(table["seconds"], self.quintiles()))

    funnel = staticmethod(funnel)

    def export(self, table: pd.DataFrame) -> pd.DataFrame:
        """Save the table as `curation/states.csv`, and return the accepted questions after the seeds.

        Those go to `curation/questions.jsonl`, in the released format. With none accepted, there are no rows, and
        that file, if there is one, keeps the seeds alone.
        """
        table = self.grade(table)
        shown = ["id", "map", "topic", "proposer", "question", "answer", "state", "reason", "seconds", "difficulty"]
        write_csv(table[shown], self._data / STATES)
        accepted = table[table["state"] == "accepted"].assign(origin=CURATED)
        if accepted.empty and not (self._data / EXPORT).exists():
            return as_table([])
        # An earlier export may be the seeds by now, under any ids.
        seeds, dropped = self._own_seeds, table[table["state"].isin(["culled", "rejected"])]
        is_accepted, is_dropped = (
            seeds["key"].isin(people.question_keys(rows["question"], rows["digests"])) for rows in (accepted, dropped)
        )
        # A true seed stays, even if a proposal was revised into its words and then dropped.
        seeds = seeds[~(is_accepted | (is_dropped & (seeds["origin"] == CURATED)))]
        timed = seeds["id"].map(self.seed_times()).astype(float)
        levels = difficulty(timed, self.quintiles())
        seeds = seeds.assign(
            origin=seeds["origin"].replace("", SEED),
            seconds=timed.fillna(seeds["seconds"]),
            difficulty=levels.where(levels != "", seeds["difficulty"]),
        )
        accepted["multi_map"] = accepted["images"].map(len) > 1
        questions = as_table(records(seeds) + records(accepted))
        write_questions(questions, self._data / EXPORT)
        return questions[list(COLUMNS)] if len(accepted) else as_table([])

    def answering_task(self) -> CurationTask:
        """The study page on which people qualify, and then answer the proposed questions that wait for them."""
        table = with_answers(self.proposals(), people.typed_answers(self._data))
        tests = self._served(self.quiz())
        if tests.empty:
            raise InputError(
                f"nobody can qualify, since no map type to be served has {self._settings.min_quiz} seed questions; "
                "run notebook 20 with more of them, or change curation.topics or curation.min_quiz"
            )
        answers = self._seed_answers().merge(self._own_seeds[["id", "topic"]], on="id")
        answered = Counter(zip(answers["person"], answers["topic"], strict=True))
        proposed = self._served(table[table["state"] == "proposed"])
        grader = Grader(lambda: (self._qualify(finished_only=True), self.trouble))
        return CurationTask(self._data, tests, proposed, answered, grader)

    def review_task(self) -> ReviewTask:
        """The study page on which flagged and disputed questions are accepted, revised or rejected."""
        disputed = self._served(self.compare().query("state == 'in review'"))
        if disputed.empty:
            raise InputError("no question is waiting for review")
        return ReviewTask("MapQA review", REVIEWING, disputed, Pyramids(self._data / "zoom"), self.trouble)

    def _qualify(self, finished_only: bool) -> pd.DataFrame:
        answers, needed = self._seed_answers().drop(columns="seconds"), self.quiz()["topic"].value_counts()
        seeds = self._own_seeds.assign(chance=guess_rates(self._own_seeds) if len(answers) else 0.0)
        answers = answers.merge(seeds, on="id")
        tests = list(zip(answers["person"], answers["topic"], strict=True))
        counts = Counter(tests)
        taken = {test for test in self._tests_taken() if counts[test] >= self._settings.min_quiz}
        if finished_only:
            answers = answers.loc[[test in taken or counts[test] >= needed.get(test[1], 0) > 0 for test in tests]]
        self._marker.trouble = ""
        judged = self._marker.judged(answers)
        return qualifications(judged, needed, self._marker.fit, self._settings.pass_mark, taken)

    def _tests_taken(self) -> set[tuple[str, str]]:
        database = self._data / people.ANSWERS
        if recall(database, TAKEN, None) is None:
            answers = people.typed_answers(self._data).query("curating").merge(self.proposals(), on="key")
            curators = zip(answers["person"], answers["topic"], strict=True)
            _migrations.convert_tests_taken(database, curators, lambda taken: remember(database, TAKEN, taken))
        return set(map(tuple, recall(database, TAKEN, ())))

    def _or_as_exported(self, verdicts: pd.Series, questions: pd.DataFrame, passing: bool) -> pd.Series:
        """Only a verdict takes a question out of the export. While one is missing, it counts as `passing`."""
        path = self._data / EXPORT
        if verdicts.notna().all() or not path.exists() or not path.stat().st_size:
            return verdicts
        is_exported = questions["id"].isin(read_questions(path)["id"])
        return verdicts.mask(verdicts.isna() & is_exported, passing)

    def _keep_for_rating(self, judged: list[pd.DataFrame]) -> None:
        """Those that people have settled stay too, so that others can rate them."""
        columns = ["id", "run", "topic", "question", "answer", "raw", "status", "correct", "judge_raw"]
        undecided = [each[each["correct"].isna() | (each["judge_raw"] == BY_PEOPLE)] for each in judged]
        if any(map(len, undecided)):
            formats.SCORES.write_table(pd.concat(undecided)[columns], self._data / UNDECIDED)
        else:
            (self._data / UNDECIDED).unlink(missing_ok=True)

    @cached_property
    def _own_seeds(self) -> pd.DataFrame:
        """The seeds, each once, without those that were curated here and came back in an export."""
        keys = people.question_keys(self.seeds["question"], people.digests_of(self.seeds["images"]))
        seeds = self.seeds.assign(key=pd.Series(keys, dtype="str")).drop_duplicates("key")
        return seeds[~seeds["id"].isin(self.proposals()["id"])]

    def _seed_answers(self) -> pd.DataFrame:
        return people.named_answers(self._data, self._own_seeds)

    def _served(self, questions: pd.DataFrame) -> pd.DataFrame:
        return questions[questions["topic"].isin(self._settings.topics)] if self._settings.topics else questions


def replies_to_rate(data: Path | str) -> pd.DataFrame:
    """The judged replies of notebook 22, and the blind replies on which curation has no verdict."""
    scores, path = read_scores(data), Path(data) / UNDECIDED
    if not path.exists():
        return scores
    blind = formats.SCORES.read_table(path, "run notebook 24 again")
    return pd.concat([scores[list(blind)], blind], ignore_index=True)
