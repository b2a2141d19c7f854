"""The rule judge against the verdicts that FRIEDA's authors recorded for real models' replies.

    python benchmarks/rule_judge.py replies.jsonl seen|unseen

Each line has `question`, `answer`, `raw`, `type` and `correct`. The rules were written on the seen questions alone.
"""

import hashlib
import sys

import pandas as pd

from mapreason import mapqa, stats


def is_unseen(question: str) -> bool:
    return int(hashlib.sha256(question.encode()).hexdigest(), 16) % 3 == 0


def measure(path: str, part: str) -> pd.DataFrame:
    """Three rates with 95% intervals, in which the replies to one question are a cluster."""
    replies = pd.read_json(path, lines=True, dtype=False).rename(columns={"correct": "recorded"})
    replies = replies[replies["question"].map(is_unseen) == {"seen": False, "unseen": True}[part]]
    judged = mapqa.judge(replies, None)
    rates = {
        "wrong replies passed": (judged[~judged["recorded"]], "right"),
        "right textual replies called wrong": (judged[judged["recorded"] & (judged["type"] == "textual")], "wrong"),
        "replies undecided": (judged, "undecided"),
    }
    rows = []
    for name, (among, verdict) in rates.items():
        hits = among["verdict"] == verdict
        rows.append([name, hits.sum(), len(hits), *stats.accuracy(hits, among["question"])])
    return pd.DataFrame(rows, columns=["rate", "count", "n", "share", "low", "high"])


if __name__ == "__main__":
    print(measure(*sys.argv[1:]).round(3).to_string(index=False))
