"""Answers that are numbers: which items have one, in what unit, and the number that a reply gives."""

import math
import re

from .rules import UNIT, Term, terms

_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|\d+\.?\d*(?:e[-+]?\d{1,2})?|\.\d+)"
_WITH_UNIT = re.compile(rf"(?i){_NUMBER} ?(?P<unit>{UNIT}|[%°])?")
# Among numbers and words such as "yes", these were meant as numbers.
_SPOILT = re.compile(r"(?i)(?:about|approx\.?|~)? ?[-+−]?\d[\d.,\uff0e'\s]*|n/a|nan|-?inf|#.+[!?]|#n/a")
# With one of these, the number that is written is not the number that is meant.
_HEDGES = {
    *("not", "no", "never", "cannot", "unless", "if", "or", "than", "least", "most", "over", "under", "up", "between"),
    *("above", "below", "beyond", "within", "minus", "negative", "plus", "times", "<", ">", "≤", "≥", "+", "^", "/"),
    *("half", "quarter", "twice", "dozen", "hundred", "thousand", "million", "billion", "\u0338"),
}
_HARMLESS_AFTER = {"away", "in", "total", "of", "from", "to", "on", "are", "is", "exactly", "about"}
_ROUGHLY = {"about", "around"}


def unit_of(question: str, answer: str, unit: str, is_measured: bool) -> str | None:
    """The unit of an answer that is a number, "" if nothing tells it, or None if the answer is text.

    An answer such as "12 m" counts as a number only if it `is_measured`, that is, if the task has a tolerance or unit.
    """
    found = _WITH_UNIT.fullmatch(answer)
    if not found and (unit or (is_measured and _SPOILT.fullmatch(answer))):
        raise ValueError(f"the answer '{answer}' is no plain number; write it as in 1234.5")
    if not found or (found["unit"] and not is_measured):
        return None
    named = re.search(rf"\b(?:in|many) ({UNIT})", question.lower())
    unit = unit or (named[1] if named else found["unit"] or "")
    if not isinstance(read_number(answer, unit, question), float):
        raise ValueError(f"the answer '{answer}' cannot be given in {unit}")
    return unit


def read_number(text: str, unit: str, question: str) -> float | str | None:
    """The one number that `text` states, in `unit`, or None if it states none, or several, or only a bound.

    Where the number has a unit that cannot be converted, the result is `text` itself, which is neither right nor wrong.
    """
    text = text.replace("−", "-").strip()
    if re.fullmatch(_NUMBER, text, re.IGNORECASE):
        number = float(text.replace(",", ""))
        return number if math.isfinite(number) else None
    said = terms(text)
    last_line = [term for term in terms(text.rpartition("\n")[2]) if term.text not in _ROUGHLY]
    if len(last_line) == 1 and last_line[0].value is not None:
        said = tuple(last_line)
    asked = {term.text for term in terms(f"{question} {unit}")}
    places = [place for place, term in enumerate(said) if term.value is not None]
    if len({said[place].text for place in places}) != 1:
        return None
    # "There are 3 bridges over the river" may repeat the question's "over", but "over 3" is a bound.
    before = {term.text for term in said[max(places[0] - 3, 0) : places[0]]}
    if _HEDGES & (before | ({term.text for term in said} - asked)):
        return None

    given, wanted = said[places[0]], terms(f"1 {unit}")[0]
    assert given.value is not None
    if given.unit and not wanted.unit:
        return text
    if given.unit:
        return float(f"{given.value * given.size / wanted.size:.12g}") if given.unit == wanted.unit else None
    following = said[places[0] + 1 : places[0] + 2]
    if following and _may_be_a_unit(following[0], asked):
        return text
    return given.value


def _may_be_a_unit(term: Term, asked: set[str]) -> bool:
    spellings = {term.text, f"{term.text}s", term.text.removesuffix("s")}
    return term.text.isalpha() and not spellings & (asked | _HARMLESS_AFTER)
