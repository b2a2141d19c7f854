"""The verdicts of a curation. Each is stored with the answer that it is about, and stands whatever the judge does next.

Only the researcher's own ruling takes its place.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, fingerprint, locked
from .._io.journal import mark_incomplete
from ..evaluation import Model, TimeLimit, judge_answers, judge_name, logged_verdicts, rule_verdict
from .calibration import BY_PEOPLE, OVERALL, Calibration
from .people import read_ratings
from .results import calibrations_of

# Files in the run's curation/, each of which holds one table by key.
VERDICTS, RULINGS, FITS = "verdicts", "rulings", "fits"
RULES, PEOPLE, RESEARCHER = "rules", "people's ratings", "the researcher"
# How often a judge is asked about one answer, if its replies end with no verdict.
ATTEMPTS = 3
LONGEST_QUOTE = 500


def read_kept(data: Path, name: str) -> dict[str, Any]:
    path = data / "curation" / f"{name}.json"
    return formats.VERDICTS.read_json(path, [name], "restore it from a copy")[name] if path.exists() else {}


@contextmanager
def keeping(data: Path, name: str) -> Iterator[dict[str, Any]]:
    """What `read_kept` gives, to be changed. The page and a notebook may both be at it."""
    with locked(data / "curation" / f".{name}.lock"):
        kept = read_kept(data, name)
        yield kept
        atomic_write(data / "curation" / f"{name}.json", json.dumps(formats.VERDICTS.stamp(**{name: kept}), indent=1))


class Marker:
    """One round of marking by a `judge` model, or with None by the rules.

    The judge is asked only if there is a `limit` on the wait, and no more once it has refused or run out of time.
    `due` gathers the cases that it has yet to decide, `undecided` those that it cannot, and `failure` says why.
    """

    def __init__(self, judge: Model | None, data: Path, limit: TimeLimit | None = None) -> None:
        self._judge, self._data, self._limit = judge, data, limit
        self.due: set[str] = set()
        self.undecided: set[str] = set()
        self.failure = ""

    def judged(self, replies: pd.DataFrame) -> pd.DataFrame:
        """Each `raw` reply with its `case`, whether it is `correct`, by which `judge`, and that one's words."""
        cases = replies.filter(["question", "answer", "raw", "description"]).reset_index(drop=True)
        cases["status"] = replies["status"].to_numpy() if "status" in replies else "complete"
        keys = [fingerprint(*case) for case in cases[["question", "answer", "raw", "status"]].to_numpy()]
        cases["case"] = pd.array(keys, dtype="str")
        rulings, known = read_kept(self._data, RULINGS), read_kept(self._data, VERDICTS)
        if len(new := cases[~cases["case"].isin([*rulings, *known])].drop_duplicates("case")):
            known |= self._decide(new)
        given = pd.DataFrame([rulings.get(key) or known[key] for key in keys], columns=["right", "by", "said"])
        correct = given["right"].astype("boolean")
        if len(rated := cases[given["by"] == PEOPLE]):  # More of them may have rated it since.
            correct.update(read_ratings(self._data, rated))
        texts = {"judge": pd.array(given["by"], "str"), "judge_raw": pd.array(given["said"], "str")}
        return replies.assign(case=cases["case"].array, correct=correct.array, **texts)

    def agreed(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """`judged`, where the `raw` answer is correct only if it would also do as the reference.

        A judge model takes "North Ogden" for "Ogden". It is not asked twice where the rules find that nothing is added.
        """
        undecided, judged = set(self.undecided), self.judged(pairs)
        passed = judged[judged["correct"].fillna(False) & ~judged["judge"].isin([RULES, PEOPLE, RESEARCHER])]
        doubted = passed.loc[[not rule_verdict(*case) for case in passed[["question", "answer", "raw"]].to_numpy()]]
        turned = self.judged(doubted.assign(answer=doubted["raw"], raw=doubted["answer"]))
        for column in ("correct", "judge", "judge_raw"):
            judged.loc[turned.index, column] = turned[column]
        # A pair goes by its first case, which is the one that the researcher rules on.
        self.due |= set(doubted["case"][turned["case"].isin(self.due)])
        self.due -= set(turned["case"])
        if self._judge is None:  # What the rules cannot decide goes to a reviewer, which is no trouble.
            self.undecided = undecided
        return judged

    def trouble(self, where: str) -> str:
        """Why answers have no verdict, if any have none, and `where` the researcher can give one."""
        notes = []
        if self.undecided and self._judge is None:
            notes.append(f"The rules cannot decide {len(self.undecided):,} answer(s). A `judge` model may.")
        elif self.undecided:
            notes.append(f"The judge replied {ATTEMPTS} times with no verdict on {len(self.undecided):,} answer(s).")
        if self.due and self.failure:
            cause = self.failure[-LONGEST_QUOTE:].rstrip(".")
            notes.append(f"{len(self.due):,} new answer(s) wait for the judge, and earlier verdicts stand: {cause}.")
        return " ".join([*notes, f"You can mark them {where}."]) if notes else ""

    def _decide(self, cases: pd.DataFrame) -> dict[str, dict[str, Any]]:
        """A verdict on each case, by its key. Those that say right or wrong are kept."""
        found = self._at_hand(cases)
        is_open = found["correct"].isna() & (cases["status"] != "error")
        for attempt in range(ATTEMPTS if self._judge else 0):
            asked = is_open & (found["attempts"] == attempt)
            if asked.any() and self._ask(cases[asked], attempt):
                found.loc[asked] = self._at_hand(cases[asked])
                is_open &= found["correct"].isna()
        is_due = is_open & (found["attempts"] < (ATTEMPTS if self._judge else 0))
        self.due |= set(cases["case"][is_due])
        self.undecided |= set(cases["case"][is_open & ~is_due])

        rows = cases.join(found).to_dict("records")
        verdicts = {row["case"]: _verdict(row, row["correct"], row["judge"]) for row in rows}
        if given := {key: each for key, each in verdicts.items() if each["right"] is not None}:
            with keeping(self._data, VERDICTS) as kept:
                kept |= given | kept
                verdicts |= {key: kept[key] for key in given}
        return verdicts

    def _at_hand(self, cases: pd.DataFrame) -> pd.DataFrame:
        """The verdicts that cost nothing: a judge's in the logs, or else the rules', or else people's."""
        found, ruled = logged_verdicts(cases, self._judge, self._data), judge_answers(cases, None)
        # Beside a judge model, the rules say only that no answer is a wrong one.
        by_rules = ruled["correct"].where(ruled["pred"].isna()) if self._judge else ruled["correct"]
        for judge, verdicts, said in ((RULES, by_rules, ""), (PEOPLE, read_ratings(self._data, cases), BY_PEOPLE)):
            is_new = found["correct"].isna() & verdicts.notna()
            found["correct"] = found["correct"].mask(is_new, verdicts)
            found.loc[is_new, ["judge", "judge_raw"]] = [judge, said]
        return found

    def _ask(self, cases: pd.DataFrame, attempt: int) -> bool:
        """Whether the judge was asked. Its replies go to its log, even if it fails part of the way."""
        if self._judge is None or self._limit is None:
            return False
        try:
            judged = judge_answers(cases, self._judge.within(self._limit), self._data, attempt)
        except InputError as error:
            self.failure, self._limit = str(error), None
            mark_incomplete("answers wait for the judge of the curation")
        else:
            unanswered = logged_verdicts(cases, self._judge, self._data)["attempts"] <= attempt
            self.failure = next(iter(judged["judge_raw"][unanswered]), self.failure)
        return True


def overrule(data: Path, case: dict[Any, Any], right: bool) -> None:
    """Keep the researcher's own verdict on a row of `Marker.judged`."""
    with keeping(data, RULINGS) as rulings:
        rulings[case["case"]] = _verdict(case, right, RESEARCHER)


def _verdict(case: dict[Any, Any], right: Any, by: str) -> dict[str, Any]:
    texts = {"question": case["question"], "reference": case["answer"], "answer": case["raw"][-LONGEST_QUOTE:]}
    said = case["judge_raw"][-LONGEST_QUOTE:]
    return texts | {"right": None if pd.isna(right) else bool(right), "by": by, "said": said}


class Fits:
    """Notebook 22's fits of the present `judge`, and of the earlier ones whose verdicts still stand."""

    def __init__(self, judge: Model | None, data: Path) -> None:
        self._judge, self._data, self._lock = judge_name(judge), data, threading.Lock()
        self._fits: dict[str, dict[str, Calibration]] = {}

    def of(self, judges: pd.Series | None = None, topic: str = OVERALL) -> Calibration | None:
        """That of whichever of these `judges` gave the most verdicts, for a map type or else overall."""
        others = [] if judges is None else judges[~judges.isin(["", PEOPLE, RESEARCHER])].mode()
        judge = next(iter(others), self._judge)
        with self._lock:
            if judge not in self._fits:
                self._fits[judge] = self._read(judge)
        return self._fits[judge].get(topic) or self._fits[judge].get(OVERALL)

    def _read(self, judge: str) -> dict[str, Calibration]:
        """The notebook saves one judge's fits at a time, so they are copied here."""
        kept = {topic: Calibration(**fit) for topic, fit in read_kept(self._data, FITS).get(judge, {}).items()}
        fits = calibrations_of(judge, self._data)
        if fits is not None and fits != kept:
            with keeping(self._data, FITS) as stored:
                stored[judge] = {topic: asdict(fit) for topic, fit in fits.items()}
        return kept if fits is None else fits
