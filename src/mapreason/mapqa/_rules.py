"""Judging an answer by rules: normalised words, and numbers with their units."""

import math
import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

TOLERANCE = 0.1
MAX_EXTRA_WORDS = 12
MAX_ANSWER_CHARACTERS = 4000

# Each unit's spellings, what it measures, and its size in metres or square metres. Longer spellings come first.
UNITS = {
    r"(?:square |sq\.? ?)(?:km|kilomet(?:er|re)s?)|km2": ("area", 1e6),
    r"(?:square |sq\.? ?)(?:mi|miles?)|mi2": ("area", 2_589_988),
    r"(?:square |sq\.? ?)(?:m|met(?:er|re)s?)|m2": ("area", 1),
    r"(?:square |sq\.? ?)(?:ft|feet|foot)|ft2": ("area", 0.092903),
    r"acres?": ("area", 4046.86),
    r"hectares?|ha": ("area", 1e4),
    r"nautical miles?|nmi?": ("length", 1852),
    r"(?:statute )?miles?|mi|sm": ("length", 1609.344),
    r"kilomet(?:er|re)s?|km": ("length", 1000),
    r"met(?:er|re)s?|m": ("length", 1),
    r"feet|foot|ft": ("length", 0.3048),
    r"yards?|yds?": ("length", 0.9144),
    r"fathoms?": ("length", 1.8288),
}
_UNIT = f"(?:{'|'.join(UNITS)})\\b"
_NUMBER = r"(?:(?<!\S)-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\w)(?=\.\d))(?:\.\d+)?"
_QUANTITY = re.compile(rf"({_NUMBER})(?:st\b|nd\b|rd\b|th\b)?(?:[ -]?({_UNIT}))?")
_RANGE = re.compile(rf"{_NUMBER}(?: ?{_UNIT})? ?(?:-|to) ?\d|between {_NUMBER}(?: ?{_UNIT})? and \d")
# Whichever of the two kinds a question names first decides whether a bare number is a measurement.
_ASKS = re.compile(
    rf"\b(?:(?P<measure>how many {_UNIT}|how (?:far|long|wide|high|deep|tall)\b|"
    r"(?:distance|length|width|height|depth|elevation|altitude|area of)\b)|"
    r"(?:how many|year|when|route|highway|number|frequency)\b)"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SPELLINGS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS)} | {
    **{"none": "0", "grey": "gray", "ne": "northeast", "nw": "northwest", "se": "southeast", "sw": "southwest"},
    **{"st": "street", "rd": "road", "ave": "avenue", "mt": "mount", "hwy": "highway"},
}
_POINTS = {"n": "north", "e": "east", "s": "south", "w": "west"}
_FILLERS = {
    *("a", "an", "the", "is", "are", "it", "its", "there", "of", "to", "in", "on", "at", "and", "by", "between"),
    *("about", "approximately", "approx", "roughly", "around"),
}
# An answer that names a second member of one of these is hedging.
_RIVALS = (
    {"north", "northeast", "east", "southeast", "south", "southwest", "west", "northwest"},
    {"red", "orange", "yellow", "green", "blue", "purple", "magenta", "pink", "brown", "black", "white", "gray"},
    {"yes", "no"},
)
_HEDGES = {"or", "not", "neither", "cannot", "isn"}


class _Quantity(NamedTuple):
    value: float
    unit: tuple[str, float] | None


def final_answer(reply: str) -> str:
    """What a reply gives as its answer, with any reasoning that it marked as such left out."""
    said = re.split(r"(?i)<think(?:ing)?>", re.split(r"(?i)</think(?:ing)?>", reply)[-1])[0]
    said = re.split(r"(?im)(?:final answer(?: is)?[*_ ]*:|final answer is|^[*_# ]*answer[*_ ]*:)", said)[-1]
    if boxed := re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", said):
        said = re.sub(r"\\text\{([^{}]*)\}", r"\1", boxed[-1])
    return said.strip("*_` \t\r\n")[-MAX_ANSWER_CHARACTERS:]


def normalised(text: str) -> str:
    """Text with its letter case, accents, small number words and compass points spelt one way."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    plain = " ".join(re.sub("[–—−]", "-", plain).casefold().split()).strip(" .!")
    plain = re.sub(r"\b(north|south)[ -]?(east|west)(?:wards?)?\b", r"\1\2", _POINTS.get(plain, plain))
    return re.sub(r"\b[^\W\d]+", lambda word: _SPELLINGS.get(word[0], word[0]), plain)


def rule_verdict(question: str, reference: str, candidate: str) -> bool:
    """Whether `candidate` has the reference's words and numbers, and offers no rival to them.

    Lengths and areas may be off by TOLERANCE, in any unit. All other numbers must be equal.
    """
    question, reference, candidate = map(normalised, (question, reference, candidate))
    if reference == candidate:
        return bool(candidate)
    if not re.search(r"\bthan\b", reference):  # In "B is nearer than A", A is not the answer.
        candidate = re.split(r"\bthan\b", candidate)[0]
    return _numbers_agree(question, reference, candidate) and _words_agree(question, reference, candidate)


def _words_agree(question: str, reference: str, candidate: str) -> bool:
    asked, wanted, given = map(_words, (question, reference, candidate))
    # The "bridges" of "3 bridges" may be left out, when the question has it too.
    needed = set(wanted) - set(asked) - _FILLERS if _quantities(reference) else set(wanted) - _FILLERS or set(wanted)
    if not (needed or _quantities(reference)) or not needed <= set(given):
        return False
    quoted = {word for pair in set(pairwise(given)) & set(pairwise(asked)) if not _FILLERS & set(pair) for word in pair}
    extra = set(given) - set(wanted)
    return not (
        extra & _HEDGES
        or any(rivals & set(wanted) and rivals & extra - quoted for rivals in _RIVALS)
        or len(extra - set(asked) - _FILLERS) > MAX_EXTRA_WORDS
        # One remark may follow the answer, unless the question offered it as one of several to choose from.
        or _parts(candidate) > _parts(reference) + (not ("or" in asked and needed and needed <= set(asked)))
    )


def _numbers_agree(question: str, reference: str, candidate: str) -> bool:
    wanted, given = _quantities(reference), _quantities(candidate)
    if not wanted:
        return True
    asks, named = _ASKS.search(question), re.search(rf"\b(?:in|many) ({_UNIT})", question)
    measures = bool(asks and asks["measure"])
    implied = wanted[-1].unit if _RANGE.search(reference) else None
    wanted = [
        _Quantity(value, unit or implied or (_unit(named[1]) if named and measures else None)) for value, unit in wanted
    ]
    spans = [(each, each) for each in wanted]
    if len(wanted) == 2 and _RANGE.search(reference) and (measures or implied):
        spans = [(wanted[0], wanted[1])]
    if given and _RANGE.search(candidate):
        given = [_Quantity(value, unit or given[-1].unit) for value, unit in given]
    fits = [[_fits(each, *span, measures) for span in spans] for each in given]
    repeated = _quantities(question)
    return all(any(row[place] for row in fits) for place in range(len(spans))) and all(
        any(row) or each in repeated for each, row in zip(given, fits, strict=True)
    )


def _fits(given: _Quantity, low: _Quantity, high: _Quantity, measures: bool) -> bool:
    value = given.value
    if given.unit and low.unit:
        if given.unit[0] != low.unit[0]:
            return False
        value *= given.unit[1] / low.unit[1]
    if low.value < value < high.value:
        return True
    slack = TOLERANCE if low.unit or measures else 0
    return any(
        math.isfinite(value) and abs(value - end.value) <= (slack + 1e-12) * abs(end.value) for end in (low, high)
    )


def _quantities(text: str) -> list[_Quantity]:
    return [_Quantity(float(number.replace(",", "")), _unit(unit)) for number, unit in _QUANTITY.findall(text)]


def _unit(spelling: str) -> tuple[str, float] | None:
    return next((unit for pattern, unit in UNITS.items() if re.fullmatch(pattern, spelling)), None)


def _words(text: str) -> list[str]:
    named = re.sub(r"\ba\b(?! (?!is\b|and\b|or\b)\w)", "letter_a", text)  # The A of "Gate A" is no article.
    return re.findall(r"\w+", _QUANTITY.sub(" ", named))


def _parts(text: str) -> int:
    return len(re.split(r"[;,] (?:and )?| and ", text))
