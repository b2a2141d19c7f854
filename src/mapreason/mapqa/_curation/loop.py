"""The curation loop, one stage at a time. docs/curation.md describes the stages and what is stored."""

from collections import Counter
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..._core.errors import InputError
from ..._core.tables import write_csv
from ...evaluation._models import Model
from ...study._answers import read_answers
from ...study._server import memory
from ...study._tasks.review import ReviewTask
from .._asking.ask import ask
from .._judging import people
from .._judging.calibration import Calibration
from .._judging.scores import guess_rates
from .._questions.files import COLUMNS, as_table, records, write_questions
from .._questions.saved_set import load_questions
from . import proposals as ledger
from . import qualifying, states
from .grading import Grader
from .marking import Marker
from .page import REVIEWING, CurationTask
from .settings import Curating

EXPORT, STATES = "curation/questions.jsonl", "curation/states.csv"
CURATED, SEED = "human-in-the-loop", "seed"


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
        return qualifying.quiz(self._own_seeds, self._settings, self._seed)

    def qualify(self) -> pd.DataFrame:
        """Judge people's answers to seeds: a row for each person and map type, with its `status`.

        `accuracy`, `low` and `high` are corrected for the judge's errors where `calibrated` is true, and else are raw.
        """
        return people.under_pseudonyms(self._qualify(finished_only=False), self._data)

    def compare(self) -> pd.DataFrame:
        """The table of states, once the judge has compared each question's two answers and reviews are taken in."""
        table = states.with_answers(self.proposals(), people.typed_answers(self._data))
        pairs = table[table["answers"].map(len) == qualifying.ANSWERERS]
        failed = self._qualify(finished_only=False).query("status == 'failed'")
        reviews = read_answers(self._data / people.REVIEWS).sort_values("answered_at").drop_duplicates("fingerprint")
        return states.advance(
            table,
            self._marker.agreed(pairs),
            set(zip(failed["person"], failed["topic"], strict=True)),
            dict(zip(reviews["fingerprint"], reviews["response"], strict=True)),
        )

    def cull(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`compare`'s table once the `blind` models have tried its settled questions, and each model's round."""

        def right(model: Model, questions: pd.DataFrame) -> pd.Series:
            replies = ask(model.model_copy(update={"limit": None}), questions, self._data / "curation", "blind")
            return self._marker.judged(replies)["correct"].set_axis(questions.index)

        self._marker.trouble = ""
        limit = (self.calibration or Calibration.published()).alpha
        return states.cull(table, self._settings.blind, right, limit)

    def seed_times(self) -> pd.Series:
        """The median seconds that people took over each seed that has been timed, by id."""
        return self._seed_answers().groupby("id")["seconds"].median().dropna()

    def quintiles(self) -> list[float]:
        """The four times that cut the timed seeds into fifths, or none while they are fewer than `min_quiz`."""
        times = self.seed_times()
        return times.quantile([0.2, 0.4, 0.6, 0.8]).tolist() if len(times) >= self._settings.min_quiz else []

    def grade(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with each question's `difficulty`: the seeds' fifth in which its `seconds` fall, or ""."""
        return table.assign(difficulty=states.difficulty(table["seconds"], self.quintiles()))

    funnel = staticmethod(states.funnel)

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
        levels = states.difficulty(timed, self.quintiles())
        seeds = seeds.assign(
            origin=seeds["origin"].replace("", SEED),
            seconds=timed.fillna(seeds["seconds"]),
            difficulty=levels.where(levels != "", seeds["difficulty"]),
        )
        accepted["multi_map"] = accepted["images"].map(len) > 1
        write_questions(questions := as_table(records(seeds) + records(accepted)), self._data / EXPORT)
        return questions[list(COLUMNS)] if len(accepted) else as_table([])

    def answering_task(self) -> CurationTask:
        """The study page on which people qualify, and then answer the proposed questions that wait for them."""
        table = states.with_answers(self.proposals(), people.typed_answers(self._data))
        if (tests := self._served(self.quiz())).empty:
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
        if (disputed := self._served(self.compare().query("state == 'in review'"))).empty:
            raise InputError("no question is waiting for review")
        return ReviewTask("MapQA review", REVIEWING, disputed, people.pyramids(self._data), self.trouble)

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
        return qualifying.qualifications(judged, needed, self._marker.fit, self._settings.pass_mark, taken)

    def _tests_taken(self) -> set[tuple[str, str]]:
        """Earlier releases kept no note of this, but whoever answered a proposed question had passed its test."""
        curated = people.typed_answers(self._data).query("curating").merge(self.proposals()[["key", "topic"]], on="key")
        noted = memory.recall(self._data / people.ANSWERS, qualifying.TAKEN, ())
        return {*map(tuple, noted), *zip(curated["person"], curated["topic"], strict=True)}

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
