"""What lmms-eval calls. It runs in the export's copy of this file and of all of ours that it imports."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from ..evaluation.letters import parse_answer
from ..evaluation.rules import final_answer, rule_verdict

Doc = Mapping[str, Any]
HOME = Path(__file__).parents[2]  # The exported folder.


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
    answer, is_right = _mark(doc, replies[0] or "")
    return {"accuracy": float(is_right is True), "undecided": float(is_right is None), "unparsed": float(not answer)}


def _mark(doc: Doc, reply: str) -> tuple[str, bool | None]:
    """The answer that `reply` gives, or "", and whether it is right, or None if that cannot be told."""
    if doc.get("marker"):
        marker = _marker(doc["marker"])
        print(json.dumps([doc["id"], reply]), file=marker.stdin, flush=True)
        said = marker.stdout.readline()
        if not said:
            raise RuntimeError("mapreason could not score a reply; its error is above")
        return tuple(json.loads(said))
    if doc["n_options"]:  # An open question has none.
        letter = parse_answer(reply, doc["n_options"]) or ""
        return letter, letter == doc["answer"]
    final = final_answer(reply)
    return final, bool(final) and rule_verdict(doc["question"], doc["answer"], final)


@cache
def _marker(name: str) -> Any:
    """A process in mapreason's own environment, which scores by a user's task. It ends when this one does."""
    start = json.loads((HOME / name).read_bytes())
    return subprocess.Popen(start["args"], cwd=start["cwd"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
