"""The final answer of a reply, and a verdict on it by rules: right, wrong or, where they cannot tell, undecided."""

import re
import unicodedata
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from .replies import BOX, REACH, RETRACTION, clean_reply, is_supposed, sentence_before, unboxed

MAX_ANSWER_CHARACTERS = 4000
# How far off a measurement may be, and a printed value that was converted to another unit.
TOLERANCE, ROUNDING = 0.1, 0.002

# Each unit's spellings, the base unit of its kind, and its size in that. Longer spellings come first.
UNITS = {
    r"(?:square |sq\.? ?)(?:km|kilomet(?:er|re)s?)|km\^?2": ("m2", 1e6),
    r"(?:square |sq\.? ?)(?:miles?|mi)|mi\^?2": ("m2", 2_589_988),
    r"(?:square |sq\.? ?)(?:met(?:er|re)s?|m)|m\^?2": ("m2", 1),
    r"(?:square |sq\.? ?)(?:ft|feet|foot)|ft\^?2": ("m2", 0.092903),
    r"acres?": ("m2", 4046.86),
    r"hectares?|ha": ("m2", 1e4),
    r"nautical miles?|nmi?": ("m", 1852),
    r"(?:statute )?miles?|mi|sm": ("m", 1609.344),
    r"kilomet(?:er|re)s?|kms?": ("m", 1000),
    r"centimet(?:er|re)s?|cm": ("m", 0.01),
    r"met(?:er|re)s?|m": ("m", 1),
    r"feet|foot|ft": ("m", 0.3048),
    r"inch(?:es)?|in(?= ?(?:[.,;)]|$))": ("m", 0.0254),
    r"yards?|yds?": ("m", 0.9144),
    r"fathoms?": ("m", 1.8288),
    r"degrees?|deg": ("deg", 1),
    r"per ?cent": ("percent", 1),
    r"mhz|megahertz": ("khz", 1000),
    r"khz|kilohertz": ("khz", 1),
}
UNIT = rf"(?:{'|'.join(UNITS)})\b"

_FINAL = re.compile(r"(?im)final answer(?:(?: is)? ?:| is\b| ?$)|^ ?(?:- )?(?:answer|答案|respuesta) ?(?::|$)")
_JSON = re.compile(r'(?i)\{\s*"(?:final[_ ])?answer": ?"?([^"{}]{1,400})"?\s*\}')
# Next to a box, these change what is in it.
_BEFORE_BOX = re.compile(
    r"""(?x) (?: (?i: \b(?:not|or|than|least|most|over|under|to|of|from|by|between|maybe|perhaps|possibly|except|near
    |beside|after|before|above|below|minus|north|south|east|west)\b | n't ) (?:\ (?:be|the|about))*
    | (?<=\w\ )[A-Z][a-z]+ | ^(?!Answer|So|The\b)[A-Z][a-z]+ | [<>≤≥-] )\ ?$"""
)
_AFTER_BOX = re.compile(
    rf"(?i)(?: ?(?:{UNIT}|[%°+?]|(?-i:[A-Z]\w*)))*(?:,? ?\(?(?:or|to|and|at (?:least|most)|if|unless|but|\w+illion"
    r"|thousand|hundred|dozen|is (?:not|wrong|incorrect))\b.*)?"
)


def final_answer(reply: str) -> str:
    """What a reply gives as its answer, with any reasoning that it marked as such left out."""
    said = clean_reply(reply)
    if alone := _JSON.fullmatch(said):
        return alone[1].strip()
    marks = (mark for mark in reversed(list(_FINAL.finditer(said))) if not is_supposed(said, mark.start()))
    if mark := next(marks, None):
        said = said[mark.end() :].strip() or said[: mark.start()]
    if boxes := list(BOX.finditer(said)):
        said = _boxed(said, boxes)
    return unboxed(said).strip()[-MAX_ANSWER_CHARACTERS:]


def _boxed(said: str, boxes: list[re.Match[str]]) -> str:
    """The last box, with whatever beside it bears on its meaning."""
    start, end = boxes[-1].span()
    before = sentence_before(said, start)
    # Boxes that differ, with nothing between to say that the last corrects the others, are a list.
    differ = len(boxes) > 1 and boxes[-2][1] != boxes[-1][1]
    if differ and (is_supposed(said, start) or not re.search(r"[^\W\d]", said[boxes[-2].end() : start])):
        start = boxes[0].start()
    elif "\\boxed" in before or is_supposed(said, start) or _BEFORE_BOX.search(before):
        start -= len(before)
    if RETRACTION.search(said, end):
        return said[start:]
    return said[start : more.end() if (more := _AFTER_BOX.match(said, end, end + REACH)) else end]


def _words(text: str) -> list[str]:
    return text.split()


_NUMBERS = {
    word: number
    for number, word in enumerate(
        _words("""zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
        seventeen eighteen nineteen""")
    )
}
_TENS = dict(zip(_words("twenty thirty forty fifty sixty seventy eighty ninety"), range(20, 100, 10), strict=True))
_RANKS = _words("first second third fourth fifth sixth seventh eighth ninth tenth")
COMPASS = _words("n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw")
_SHORT = dict(
    pair.split(":")
    for pair in _words("""street:st saint:st road:rd avenue:ave boulevard:blvd drive:dr lane:ln highway:hwy route:rte
    mount:mt mountain:mtn fort:ft grey:gray harbour:harbor centre:center true:yes false:no approximately:about
    approx:about roughly:about ~:about ≈:about &:, and:, then:, →:, ;:,""")
)
# In order. Each spells one way what can be written in several.
_REWRITES = [
    (
        r"\b(?:based on|according to) the (?:map|chart|image|legend)s?,?|\b(?:on the map|i think|total of)\b|[✅✓✔]",
        " ",
    ),
    (r"\b(it|there|that)'s\b", r"\1 is"),
    (r"n't\b", " not"),
    (r"(?<![\w'\"])(['\"])([^'\"\n]{1,200})\1(?!\w)", r"\2"),
    (r"(° ?[\d.]{1,9}) ?'", r"\1 arcmin "),
    (r"(?<=\d)'(?!s)", " feet "),
    ("°", " degrees "),
    ("%", " percent "),
    (r"\bno\. ?(?=\d)|#(?=\d)", ""),
    (r"\b(?:[a-z]\.){1,3}[a-z]\b\.?", lambda initials: initials[0].replace(".", "")),
    (r"\b(st|rd|ave|mt|ft|mi|approx|[nsew])\.", r"\1"),
    (
        r"\b(?:(?:north|south|east|west)[ -]?){0,2}(?:north|south|east|west)(?:wards?|bound)?\b",
        lambda point: "".join(word[0] for word in re.findall("north|south|east|west", point[0])),
    ),
    (rf"\b(?:{'|'.join(_NUMBERS)})\b", lambda word: str(_NUMBERS[word[0]])),
    (rf"\b(?:{'|'.join(_RANKS)})\b", lambda word: f"{_RANKS.index(word[0]) + 1}th"),
    (rf"\b({'|'.join(_TENS)})(?:[ -]([1-9]))?(?=th\b|\b)", lambda at: str(_TENS[at[1]] + int(at[2] or 0))),
    (r"(?<=\d)(?:st|nd|rd)\b", "th"),
    (r"\bnone\b", "0"),
    # Only the fractions that measures come in, since 16/34 is a runway.
    (
        r"(?<![\d/.])(?:(\d{1,9})[ -]+)?([1-7])/([2348])(?![\d/])",
        lambda at: str(int(at[1] or 0) + int(at[2]) / int(at[3])) if at[2] < at[3] else at[0],
    ),
    (r"(?<![\d,])[1-9]\d{0,2}([, ])\d{3}(?:\1\d{3}){0,5}(?!\d)", lambda number: re.sub("[, ]", "", number[0])),
    (r"(?<![\d,])(\d{1,9}),(\d\d?)(?![\d,])(?= ?" + UNIT + ")", r"\1.\2"),
    (r"(?<=\d) ?- ?(?=\d)", " to "),
    (r"-+>", "→"),
    (r"(?<=\w)-(?=\w)", " "),
]
_TERM = re.compile(rf"(-?(?:\d{{1,30}}(?:\.\d{{1,30}})?|(?<![\w.])\.\d{{1,30}}))(?: ?({UNIT}))?|[^\W\d]+|\S|\n")

_CONCLUSION = re.compile(r"(?im)(?:^|(?<=[.!] ))(?:(?:so|therefore|thus|hence),|(?:so |the |so the )answer is\b:?)")
_MEASURED = re.compile(
    rf"\bhow (?:far|long|wide|many {UNIT})|"
    r"\b(?:what(?:'s| is| was)?|estimate|measure|calculate|give)(?: [\w'-]+){0,4}?"
    r" (?:distance|length|width|area|diameter|radius|perimeter)\b(?! code| number)"
)
_PRINTED = re.compile(
    r"\b(?:elevation|altitude|height|depth|how (?:high|tall|deep)|contour|sounding|sea level|runway|printed|listed)"
)
_LINKS = {"is", "are", "was", "were", "has", "have", ":"}
_FILLERS = _LINKS | {"it", "there", "they", "that", "answer", "total", "number", "of", "located", ","}
_DOUBTS = set(_words("or if maybe perhaps ? what which how least most more less fewer over under nearly almost"))
# An answer that repeats its question must repeat these too. "th" ends every rank.
_TWISTS = {"not", "never", "without", "th"}
# A name may be given without these.
_KINDS = set(_words("st rd ave blvd dr ln hwy rte mt mtn river lake creek island county park area of in to ,"))
# Words that may say a number which the rules cannot work out.
_AMOUNTS = set(_words("half quarter third dozen hundred thousand million single once twice both pair couple"))


class Term(NamedTuple):
    """A word, a mark or a number. A number's `value` is as written, and `size` turns it into the base `unit`."""

    text: str
    value: float | None = None
    unit: str = ""
    size: float = 1


Terms = tuple[Term, ...]


@lru_cache(maxsize=1 << 15)
def terms(text: str) -> Terms:
    """The terms of `text`, less its articles and the punctuation at its ends."""
    text = unicodedata.normalize("NFD", unboxed(clean_reply(text)))
    # U+0338 stays, since it is the stroke of "not equal".
    text = re.sub(r"[ \t]+", " ", re.sub("[\u0300-\u0337]", "", text))
    text = re.sub(r"(?:\ba|^A) (?=[a-z]{3})(?!and\b|then\b)", "", text).casefold()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    found: list[Term] = []
    for each in _TERM.finditer(text.strip().rstrip(" \n.!")):
        word = _SHORT.get(each[0], each[0])
        if each[1]:
            unit, size = _unit(each[2] or "")
            found.append(Term(f"{float(each[1]) * size:.15g} {unit}".strip(), float(each[1]), unit, size))
        elif word not in ("the", "an") and not (word == "," and found[-1:] == [Term(",")]):
            found.append(Term(word))
    return tuple(found)


def _unit(spelling: str) -> tuple[str, float]:
    return next((unit for pattern, unit in UNITS.items() if re.fullmatch(pattern, spelling)), ("", 1))


def normalised(text: str) -> str:
    """Text with its letter case, accents, numbers, units, abbreviations and compass points spelt one way."""
    return " ".join(_texts(terms(text)))


def _texts(said: Terms) -> list[str]:
    return [term.text for term in said]


def rule_verdict(question: str, reference: str, candidate: str) -> bool | None:
    """True if `candidate` states the reference and nothing else, False if it lacks it, and otherwise None."""
    if question.strip():
        candidate = candidate.rpartition(question.strip())[2] or candidate  # A reply may begin by repeating it.
    wanted, given = terms(reference), terms(candidate)
    if not (wanted and given):
        return bool(reference.strip()) and reference.strip() == candidate.strip()
    question = " ".join(question.lower().split())
    *earlier, conclusion = _CONCLUSION.split(candidate)
    is_concluded = earlier and not is_supposed(candidate, len(candidate) - len(conclusion))
    if _states(question, wanted, terms(conclusion) if is_concluded else given):
        return True
    if wanted[0].text in ("yes", "no") and _texts(wanted[1:2]) in ([], [","], ["."]):
        is_opposite = given[0].text in ("yes", "no") and wanted[0] not in given
        return False if is_opposite or not {*_texts(given)} & {"yes", "no", "not", *_LINKS} else None
    # What a reference adds in brackets may be left out, and any of its alternatives may do.
    options = re.split(r" or |[()]", reference)
    return None if any(_may_hold(question, terms(each), given) for each in options if terms(each)) else False


def _states(question: str, wanted: Terms, given: Terms) -> bool:
    """Whether `given` has the reference whole, and around it only words that repeat the question."""
    for start in range(len(given) - len(wanted) + 1):
        end = start + len(wanted)
        pairs = zip(wanted, given[start:end], strict=True)
        is_same = all(_same(question, ours, theirs, alone=len(wanted) == 1) for ours, theirs in pairs)
        if is_same and _frames(question, _texts(given[:start]), given[start:end], _texts(given[end:])):
            return True
    return False


def _frames(question: str, before: list[str], answer: Terms, after: list[str]) -> bool:
    """Whether the words around an answer make a plain sentence such as "The nearest town is York"."""
    asked = _texts(terms(question))
    is_number, is_direction = answer[-1].value is not None, answer[-1].text in COMPASS
    if _texts(answer) == ["yes"]:
        return {*before, *after} <= _FILLERS and not (before and after)  # "Yes, it is."
    # "Route 9" says no more than "9" to one who was asked which route.
    leads = {following for word, following in pairwise(asked) if word in ("which", "what")} - _LINKS | {"number"}
    if answer[0].unit or _MEASURED.search(question):
        leads.add("about")
    if is_direction:
        leads.add("to")
    if before and before[-1] in leads:
        before = before[:-1]
    if before and before[-1] not in _LINKS:
        return False
    if is_direction:
        # Of a question that starts from Ely, "north of Ely" is an answer, and "Ely is north" is the opposite one.
        starts = f" {' '.join(asked)} ".replace(" of ", " from ")
        if len(before) > 1 and f" from {' '.join(before[:-1])} " in starts:
            return False
        if after and (after[0] not in ("of", "from") or f" from {' '.join(after[1:])} " not in starts):
            return False
    elif after and is_number:
        if not after[0].isalpha() or after[0] in ("to", "of"):
            return False
    elif after and (before or after[0] not in _LINKS):
        return False
    echo = {*before, *after} - _FILLERS
    # "Elk is the largest" does not say that it is the second largest.
    if echo and _TWISTS.intersection(asked) != _TWISTS & echo:
        return False
    return not echo & _DOUBTS and all(word in asked or f"{word}s" in asked for word in echo)


def _same(question: str, wanted: Term, given: Term, alone: bool = True) -> bool | None:
    """Whether two terms say the same, or None if that depends on how a number was meant."""
    if wanted.value is None or given.value is None:
        return wanted.text == given.text
    is_measured, is_printed = bool(_MEASURED.search(question)), bool(_PRINTED.search(question))
    named = re.search(rf"\b(?:in|many) ({UNIT})", question) if alone else None
    usual = _unit(named[1]) if named else wanted[2:] if wanted.unit else given[2:]
    (unit, size), (other_unit, other_size) = (term[2:] if term.unit else usual for term in (wanted, given))
    if unit != other_unit:
        return False
    ours, theirs = wanted.value * size, given.value * other_size
    error = round(abs(theirs - ours) / (abs(ours) or 1e-9), 12)
    is_extent = unit in ("m", "m2")
    if error <= (ROUNDING if size != other_size else 0):
        # "3 km" is no plain answer to "How many bridges?".
        is_expected = wanted.unit or named or not given.unit or (unit == "m" and (is_measured or is_printed))
        return True if is_expected else None
    if error > TOLERANCE or not (is_extent or (is_measured and alone and not unit)):
        return False
    if is_measured and not is_printed:
        is_a_length = re.search(r"\b(?:far|wide|distance|width)\b", question) and "which" not in question
        return True if wanted.unit or (alone and (named or is_a_length)) else None
    is_exact = is_printed and not is_measured and size == other_size
    return False if is_exact and not re.search(r"approximat|estimat|roughly", question) else None


def _is_near(word: str, said: set[str]) -> bool:
    """Whether it is there misspelt, or with another ending."""
    return any(other.startswith(word) for other in said) or bool(get_close_matches(word, said, 1, 0.8))


def _may_hold(question: str, wanted: Terms, given: Terms) -> bool:
    """Whether `given` has the reference's numbers and most of its words, in any order and however hedged."""
    said, asked = set(_texts(given)), set(_texts(terms(question)))
    numbers = [term for term in wanted if term.value is not None]
    if len(numbers) == 2 and Term("to") in wanted:
        low, high = (float(term.value or 0) * numbers[1].size for term in numbers)
        sizes = ((term.value, term.size if term.unit else numbers[1].size) for term in given)
        if any(value is not None and low <= value * size <= high for value, size in sizes):
            return True
    if numbers:
        is_zero = numbers[0].value == 0 and said & {"no", "not", "nothing", "neither"}
        found = all(any(_same(question, number, term) is not False for term in given) for number in numbers)
        return bool(found or is_zero or (said - asked) & _AMOUNTS)
    if "".join(_texts(wanted)) in "".join(_texts(given)) and len("".join(_texts(wanted))) > 6:
        return True  # "Drug store" and "drugstore".
    words = {word for word in _texts(wanted) if word.isalnum()}
    spelt = {word for word in words if word in said or (len(word) > 3 and _is_near(word, said))}
    is_shortened = bool(spelt - _KINDS) and len(given) < len(wanted) and len(spelt) == len(given)
    telling = words - _KINDS - asked or words - _KINDS or words
    return is_shortened or 2 * len(spelt & telling) > len(telling)
