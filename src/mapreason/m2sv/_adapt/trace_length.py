"""Measuring a model's written reasoning."""

from ...evaluation._replies.cleaning import clean_reply


class _Kinds(dict[int, str]):
    """For `str.translate`: "w" for a character of a word, a space for any blank, and "." for a mark."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        self[code] = "w" if character.isalnum() or character == "_" else " " if character.isspace() else "."
        return self[code]


_KINDS = _Kinds()


def trace_length(text: str) -> int:
    """The authors' stand-in for a token count, the same for every model: words plus punctuation marks.

    Thinking counts, finished or not, and so does markup, as in the paper. Control tokens do not, since whether they
    are in the text is the server's choice.
    """
    # Several times faster than finding each with a pattern, which was most of the time of notebook 09.
    kinds = f" {clean_reply(text, keep_thinking=True, keep_markup=True).translate(_KINDS)}"
    return kinds.count(".") + kinds.count(" w") + kinds.count(".w")
