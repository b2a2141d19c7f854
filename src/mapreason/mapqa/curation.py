"""The curation loop: people and a judge check a model's proposed questions. docs/mapqa.md has its stages."""

import threading
from collections import Counter
from functools import cached_property
from pathlib import Path

import pandas as pd

from .._io import formats
from .._io.errors import InputError
from .._io.tables import write_csv
from ..evaluation import Model, TimeLimit
from ..study import read_answers
from . import people
from . import proposals as ledger
from .calibration import Calibration
from .curation_pages import CurationTask, DisputeTask, Grader, Grades
from .proposals import (
    ANSWERERS,
    CURATED,
    NO_VERDICT,
    SEED,
    advance,
    cull,
    difficulty,
    funnel,
    plainest_first,
    review_key,
    with_answers,
)
from .qualifying import FAILED, Tests, quiz
from .questions import COLUMNS, as_table, load_questions, read_questions, records, write_questions
from .results import read_scores
from .settings import Curating
from .task import ask
from .verdicts import PEOPLE, Fits, Marker

EXPORT, STATES, BLIND = "curation/questions.jsonl", "curation/states.csv", "curation/blind.parquet"
BLIND_COLUMNS = ["id", "run", "topic", "description", "question", "answer", "raw", "status"]


class Curation:
    """The curation of the run folder `data`, whose saved questions are the `seeds`.

    A stage can be called again at any time: it takes in the latest answers, and asks no model the same thing twice.
    A verdict that was once given stands, so the `judge` is asked only about new answers.
    """

    def __init__(
        self, data: Path | str, settings: Curating | None = None, judge: Model | None = None, seed: int = 0
    ) -> None:
        self._data, self._settings, self._seed = Path(data).resolve(), settings or Curating(), seed
        self.seeds, self._judge, self._fits = load_questions(self._data), judge, Fits(judge, self._data)
        self._last_round = Marker(judge, self._data)

    @property
    def calibration(self) -> Calibration | None:
        """Notebook 22's overall fit of this judge, if it made one."""
        return self._fits.of()

    @property
    def trouble(self) -> str:
        """Why verdicts are missing, if any are from the last `qualify`, `compare` or `cull`."""
        return self._last_round.trouble("on your own page of `mapreason annotate` with `--task curate`")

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
        self._last_round = self._marker(threading.Event())
        tests, _ = self._read()
        table, _ = tests.grade(self._last_round, self._fits)
        return people.under_pseudonyms(table, self._data)

    def compare(self) -> pd.DataFrame:
        """The table of states, once the judge has compared each question's two answers and reviews are taken in."""
        self._last_round = self._marker(threading.Event())
        tests, table = self._read()
        results, _ = tests.grade(self._last_round, self._fits, finished_only=True)
        return self._compare(table, self._last_round, results)[0]

    def cull(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`compare`'s table once the `blind` models have tried its settled questions, and each model's round.

        The replies are kept, so that people can rate them and the researcher can overrule their verdicts.
        """
        marker = self._last_round = self._marker(threading.Event())
        rounds: list[pd.DataFrame] = []

        def try_blind(model: Model, questions: pd.DataFrame) -> tuple[pd.Series, float]:
            asked = questions[["id", "question", "answer", "images", "map", "topic", "description"]]
            replies = ask(model.model_copy(update={"limit": None}), asked, self._data / "curation", "blind")
            judged = marker.judged(replies[BLIND_COLUMNS]).set_axis(questions.index)
            rounds.append(judged.drop(columns="case"))
            fit = self._fits.of(judged["judge"]) or Calibration.published()
            return self._or_as_exported(judged["correct"], questions, False), fit.alpha

        culled = cull(table, self._settings.blind, try_blind)
        if rounds:
            formats.SCORES.write_table(pd.concat(rounds), self._data / BLIND)
        else:
            (self._data / BLIND).unlink(missing_ok=True)
        return culled

    def seed_times(self) -> pd.Series:
        """The median seconds that people took over each seed that has been timed, by id."""
        return self._seed_answers().query("blind").groupby("id")["seconds"].median().dropna()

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
        table, tests = self._answered(), self._served(self.quiz())
        if tests.empty:
            raise InputError(
                f"nobody can qualify, since no map type to be served has {self._settings.min_quiz} seed questions; "
                "run notebook 20 with more of them, or change curation.topics or curation.min_quiz"
            )
        answers = self._seed_answers().merge(self._own_seeds[["id", "topic"]], on="id")
        answered = Counter(zip(answers["person"], answers["topic"], strict=True))
        proposed = self._served(table[table["state"] == "proposed"])
        return CurationTask(self._data, tests, proposed, answered, Grader(self._grades))

    def review_task(self) -> DisputeTask:
        """The study page on which flagged and disputed questions are accepted, revised or rejected."""
        grader, table = Grader(self._grades), self._answered()
        is_reviewed = pd.Series(map(review_key, table.to_dict("records")), dtype="str").isin(self._reviews())
        questions = self._served(table[table["id"].isin(grader.grades.disputed) | is_reviewed])
        if questions.empty:
            raise InputError("no question is waiting for review")
        return DisputeTask(self._data, questions, self._own_seeds, grader)

    def _marker(self, stop: threading.Event | None) -> Marker:
        """One that asks the judge until `stop` is set, or with None one that does not ask."""
        limit = TimeLimit(self._settings.judge_timeout_s, "curation.judge_timeout_s", stop) if stop else None
        return Marker(self._judge, self._data, limit)

    def _answered(self) -> pd.DataFrame:
        return with_answers(self.proposals(), people.typed_answers(self._data))

    def _reviews(self) -> dict[str, dict[str, str]]:
        reviews = read_answers(self._data / people.REVIEWS).sort_values("answered_at").drop_duplicates("fingerprint")
        return dict(zip(reviews["fingerprint"], reviews["response"], strict=True))

    def _read(self) -> tuple[Tests, pd.DataFrame]:
        """People's tests, and the proposals with their answers, from one reading of the database."""
        proposals, typed = self.proposals(), people.typed_answers(self._data)
        return Tests(self._data, self._settings, self._own_seeds, proposals, typed), with_answers(proposals, typed)

    def _compare(self, table: pd.DataFrame, marker: Marker, results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table of states, and the judged pairs of answers. A pair that was reviewed needs no verdict."""
        reviews, rows = self._reviews(), table[["digests", "question", "answers"]].to_dict("records")
        pairs = table.loc[[len(row["answers"]) == ANSWERERS and review_key(row) not in reviews for row in rows]]
        texts = pd.DataFrame(map(plainest_first, pairs["answers"]), pairs.index, ["answer", "raw"], dtype="str")
        judged = marker.agreed(pairs.join(texts))
        failed = results[results["status"] == FAILED]
        agreed = self._or_as_exported(judged["correct"], pairs, True)
        unqualified = set(zip(failed["person"], failed["topic"], strict=True))
        return advance(table, agreed, unqualified, reviews, self._own_seeds), judged

    def _grades(self, stop: threading.Event | None) -> Grades:
        """All that the pages follow. The judge is asked only if there is an event to `stop` that."""
        marker = self._marker(stop)
        tests, table = self._read()
        results, answers = tests.grade(marker, self._fits, finished_only=True)
        table, pairs = self._compare(table, marker, results)
        blind = marker.judged(_blind_replies(self._data))
        parts = [
            answers.assign(about=[f"{row.person}, {row.topic} test" for row in answers.itertuples()]),
            pairs.assign(about=[f"Do {' and '.join(names)} agree?" for names in pairs["people"]]),
            blind.assign(about=blind["run"]),
        ]
        columns = ["case", "about", "question", "answer", "raw", "correct", "judge", "judge_raw"]
        due = answers[answers["case"].isin(marker.due)]
        disputed = table[table["state"] == "in review"]
        unjudged = set(disputed["id"][disputed["reason"] == NO_VERDICT])
        return Grades(
            marker,
            pd.concat([part[columns] for part in parts], ignore_index=True),
            status={(str(row.person), str(row.topic)): str(row.status) for row in results.itertuples()},
            due_tests=set(zip(due["person"], due["topic"], strict=True)),
            disputed=set(disputed["id"]),
            due_pairs=unjudged & set(pairs["id"][pairs["case"].isin(marker.due)]),
        )

    def _or_as_exported(self, verdicts: pd.Series, questions: pd.DataFrame, passing: bool) -> pd.Series:
        """Only a verdict takes a question out of the export. While one is missing, it counts as `passing`."""
        path = self._data / EXPORT
        if verdicts.notna().all() or not path.exists() or not path.stat().st_size:
            return verdicts
        is_exported = questions["id"].isin(read_questions(path)["id"])
        return verdicts.mask(verdicts.isna() & is_exported, passing)

    @cached_property
    def _own_seeds(self) -> pd.DataFrame:
        """The seeds, each once, without those that were curated here and came back in an export."""
        digests = pd.Series(people.digests_of(self.seeds["images"]), dtype=object)
        keys = pd.Series(people.question_keys(self.seeds["question"], digests), dtype="str")
        seeds = self.seeds.assign(digests=digests, key=keys).drop_duplicates("key")
        return seeds[~seeds["id"].isin(self.proposals()["id"])]

    def _seed_answers(self) -> pd.DataFrame:
        return people.named_answers(self._data, self._own_seeds)

    def _served(self, questions: pd.DataFrame) -> pd.DataFrame:
        return questions[questions["topic"].isin(self._settings.topics)] if self._settings.topics else questions


def replies_to_rate(data: Path | str) -> pd.DataFrame:
    """The judged replies of notebook 22, and the blind replies on which curation has no verdict."""
    scores, blind = read_scores(data), _blind_replies(Path(data))
    if "correct" not in blind:
        return scores
    # Those that people have settled stay too, so that others can rate them.
    blind = blind[blind["correct"].isna() | (blind["judge"] == PEOPLE)]
    return pd.concat([scores[list(blind)], blind], ignore_index=True)


def _blind_replies(data: Path) -> pd.DataFrame:
    """Those of the last `cull`, with their verdicts as they were then."""
    if not (data / BLIND).exists():
        return pd.DataFrame(columns=BLIND_COLUMNS, dtype="str")
    return formats.SCORES.read_table(data / BLIND, "run notebook 24 again")
