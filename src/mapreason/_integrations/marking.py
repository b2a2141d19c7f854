"""Marking replies for other evaluators. The lmms-eval export copies this file, and all of ours that it imports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ..evaluation.letters import parse_answer
from ..evaluation.rules import final_answer, rule_verdict

# Marking one reply, with only the standard library.


def mark(case: Mapping[str, Any], reply: str) -> tuple[str, bool | None]:
    """The answer that `reply` gives, or "", and whether it is right, or None if the rules cannot tell."""
    if case["n_options"]:  # An open question has none.
        letter = parse_answer(reply, case["n_options"]) or ""
        return letter, letter == case["answer"]
    final = final_answer(reply)
    return final, bool(final) and rule_verdict(case["question"], case["answer"], final)


# What lmms-eval calls. It runs in the exported copy, where the task's folder is two above this file's.

Doc = Mapping[str, Any]
HOME = Path(__file__).parents[2]


def pictures(doc: Doc) -> list[Image.Image]:
    return [Image.open(HOME / name).convert("RGB") for name in doc["images"]]


def text(doc: Doc, *_: object) -> str:
    """Our system prompt is part of the user's turn, since some wrappers put their own in its place."""
    return f"{doc['system']}\n\n{doc['prompt']}".strip()


def messages(doc: Doc, *_: object) -> list[dict[str, Any]]:
    content = [*({"type": "image", "url": each} for each in pictures(doc)), {"type": "text", "text": text(doc)}]
    return [{"role": "user", "content": content}]


def results(doc: Doc, replies: Sequence[str]) -> dict[str, float]:
    """The true accuracy lies between `accuracy` and that plus `undecided`."""
    answer, is_right = mark(doc, replies[0] or "")
    return {"accuracy": float(is_right is True), "undecided": float(is_right is None), "unparsed": float(not answer)}
