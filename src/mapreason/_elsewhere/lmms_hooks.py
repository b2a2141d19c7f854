"""What lmms-eval calls. It runs in the exported copy, where the task's folder is two above this file's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from .marking import mark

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
