"""Marking one reply. This and all that it imports need only the standard library, so that they can be copied out."""

from collections.abc import Mapping
from typing import Any

from ..m2sv._scoring.answers import parse_answer
from ..mapqa._judging.rules import final_answer, rule_verdict


def mark(case: Mapping[str, Any], reply: str) -> tuple[str, bool | None]:
    """The answer that `reply` gives, or "", and whether it is right, or None if the rules cannot tell."""
    if case["n_options"]:  # An open question has none.
        letter = parse_answer(reply, case["n_options"]) or ""
        return letter, letter == case["answer"]
    final = final_answer(reply)
    return final, bool(final) and rule_verdict(case["question"], case["answer"], final)
