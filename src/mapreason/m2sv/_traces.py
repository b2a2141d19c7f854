"""Measuring a model's written reasoning."""

import re

_PIECE = re.compile(r"\w+|[^\w\s]")


def trace_length(text: str) -> int:
    """The authors' stand-in for a token count, the same for every model: words plus punctuation marks."""
    return len(_PIECE.findall(text))
