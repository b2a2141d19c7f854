"""Judging an answer by rules, which pass it only if every word of it is accounted for."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import dropwhile, groupby, pairwise

from ..evaluation._cleaning import clean_reply
from ..evaluation._statements import BOX, REACH, RETRACTION, is_supposed, sentence_before, unboxed
from ._rule_question import KINDS, MARKS, QUALIFIERS, ROUGHLY, Question, read_question, stem
from ._rule_terms import BREAK, COMPASS, STOP, UNIT, Term, terms, words

TOLERANCE = 0.1
MAX_ANSWER_CHARACTERS = 4000
# Of an answer with more terms than this, only an exact copy of the reference passes.
MAX_TERMS = 100

_FINAL = re.compile(r"(?im)final answer(?:(?: is)? ?:| is\b| ?$)|^ ?(?:- )?answer ?(?::|$)")
_CONCLUSION = re.compile(
    r"(?im)(?:^|(?<=[.!] ))(?:(?:so|therefore|thus|hence|in total|in conclusion)\b,?|conclusion:|(?=(?:the )?answer(?: is\b|:)))"
)
# Next to a box, these change what is in it.
_BEFORE_BOX = re.compile(
    r"(?:(?i:\b(?:not|or|than|least|most|over|under|up to|between|maybe|perhaps|possibly|except|near|after|before|minus"
    r"|north|south|east|west)\b|n't)(?: (?:be|of|the|about))*|(?<=\w )[A-Z][a-z]+|[<>≤≥-]) ?$"
)
_AFTER_BOX = re.compile(
    rf"(?i) ?(?:{UNIT}|[%°+?]|,? ?\(?(?:or|to|and|at (?:least|most)|if|unless|but|\w+illion|thousand|hundred)\b.*|(?-i:[A-Z]\w*))"
)
_REASONS = words("because since explanation reason reasoning")
_DOUBTS = words(
    """i but however though although actually wait maybe perhaps possibly probably might may could would if unless
    whether or either sorry sure unsure unclear unknown uncertain unable impossible idea clue tell say know guess
    determine determined information legible illegible unreadable blurry resolution cannot difficult doubt
    wrong incorrect correction instead rather depends depending partly partially yes answer see seen read readable image
    picture confident confidence certain likely assume assuming seems joke kidding comment ?"""
)
_DENIALS = words("no not never 0 nothing neither without")
_COLOURS = words("red orange yellow green blue purple magenta pink brown black white gray")
_JOINS = {*MARKS, "and", "then"}
_LEADS = words("it is are there they in on at to")
# What may stand between a thing and its measure.
_LINKS = ROUGHLY | words("at with is of to elevation height depth length distance frequency")

Terms = tuple[Term, ...]


def final_answer(reply: str) -> str:
    """What a reply gives as its answer, with any reasoning that it marked as such left out."""
    said = clean_reply(reply)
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
    if "\\boxed" in before or is_supposed(said, start):
        start = 0 if is_supposed(said, start) and len(boxes) > 1 else start - len(before)
    elif qualifier := _BEFORE_BOX.search(before):
        start -= len(qualifier[0])
    if RETRACTION.search(said, end):
        return said[start:]
    return said[start : more.end() if (more := _AFTER_BOX.match(said, end, end + REACH)) else end]


def normalised(text: str) -> str:
    """Text with its letter case, accents, numbers, abbreviations and compass points spelt one way."""
    return " ".join(term.text for term in terms(text))


def rule_verdict(question: str, reference: str, candidate: str) -> bool:
    """Whether `candidate` is the reference, with no word beside it that could make it another answer.

    Lengths and areas may be off by TOLERANCE, in any unit. All other numbers must be equal.
    """
    wanted, given = terms(reference), terms(candidate)
    if not (wanted and given):
        return bool(reference.strip()) and reference.strip().casefold() == candidate.strip().casefold()
    if [term.text for term in wanted] == [term.text for term in given]:
        return True
    asked = read_question(question)
    *earlier, conclusion = _CONCLUSION.split(candidate)
    if earlier and not is_supposed(candidate, len(candidate) - len(conclusion)):
        given = terms(conclusion)
    if not given or max(len(wanted), len(given)) > MAX_TERMS:
        return False
    if polarity := _polarity(wanted):
        return _polarity(given) == polarity and _bears_out(asked, polarity, given[1:])
    given = _without_reason(asked, wanted, given)
    return any(_states(asked, terms(each), given) for each in _alternatives(reference))


def _polarity(said: Terms) -> str:
    alone = len(said) == 1 or said[1].text in MARKS
    return {"yes": "yes", "true": "yes", "no": "no", "false": "no"}.get(said[0].text, "") if alone else ""


def _bears_out(asked: Question, polarity: str, rest: Terms) -> bool:
    """Whether what follows a yes or a no leaves it standing."""
    said = [term.text for term in rest]
    if _DOUBTS & set(said) or any(pair[0] == "no" and pair[1] in MARKS for pair in pairwise([*said, STOP])):
        return False
    if polarity == "yes":
        # "Yes, it is south of it" does not say that it is north of it.
        return not _DENIALS & set(said) and not any(_is_rival(word, asked.stems) for word in said)
    return not said or bool(_DENIALS & set(said)) or (len(said) > 3 and not asked.repeats(said))


def _is_rival(word: str, known: set[str]) -> bool:
    """Whether `word` is another direction or colour than those whose stems are `known`."""
    groups = (group for group in (COMPASS, _COLOURS) if word in group and stem(word) not in known)
    return any(stem(other) in known for group in groups for other in group)


def _without_reason(asked: Question, wanted: Terms, given: Terms) -> Terms:
    """Less a closing "because ...", if that brings in no doubt, and no new name, number, direction or colour."""
    place = next((place for place, term in enumerate(given) if term.text in _REASONS), len(given))
    own = {stem(term.text) for term in wanted}
    for term in given[place + 1 :]:
        new = (term.named or term.value is not None) and stem(term.text) not in own | asked.stems
        if new or term.text in _DOUBTS | _DENIALS or _is_rival(term.text, own):
            return given
    return given[: place - (place < len(given) and given[place - 1].text in MARKS)] if place else given


def _alternatives(reference: str) -> Iterator[str]:
    """The reference, and whatever else it says will do."""
    yield reference
    # What a bracket adds may be left out, unless it holds a number that the rest does not.
    if (main := re.fullmatch(r"([^()]+) \(([^()]+)\)\.?", reference)) and (
        re.search(r"\d", main[1]) or not re.search(r"\d", main[2])
    ):
        yield main[1]
    options = reference.split(" or ")
    plain = not re.search(r"(?i)[,;(]|\b(?:not|no|and|either|more|less|fewer|so|above|below|higher|lower)\b", reference)
    units = {term.unit for option in options for term in terms(option) if term.value is not None}
    if len(options) > 1 and plain and len(units) < 2 and all(len(option.split()) <= 4 for option in options):
        yield from options
    if (way := normalised(reference)) in COMPASS:
        yield f"{COMPASS[COMPASS.index(way) - 8]} to {way}"


def _parts(asked: Question, wanted: Terms) -> list[Terms]:
    """Each thing that the reference names, less the fillers that lead up to it."""
    parts = [tuple(part) for is_join, part in groupby(wanted, lambda term: term.text in _JOINS) if not is_join]
    for place, part in enumerate(parts):
        while len(part) > 1 and (part[0].text in _LEADS or (part[0].text in ROUGHLY and part[1].value is not None)):
            part = part[1:]
        # The "bridges" of "3 bridges" may be left out, when the question has it too.
        if len(parts) == 1 and part[0].value is not None and all(stem(term.text) in asked.counted for term in part[1:]):
            part = part[:1]
        parts[place] = part
    return parts


def _states(asked: Question, wanted: Terms, given: Terms) -> bool:
    """Whether `given` has each part, in order if order may matter, and around them nothing of its own."""
    parts = _parts(asked, wanted)
    if len(parts) == 1:
        spans = _spans(asked, parts[0], given, alone=True)
        return any(asked.frames(given[:start], given[start:end], given[end:]) for start, end in spans)
    found: list[tuple[int, int]] = []
    for part in parts:
        free = (span for span in _spans(asked, part, given, alone=False) if _stands_apart(span, found, given))
        if (span := next(free, None)) is None:
            return False
        found.append(span)
    counted = all(len(part) > 1 and part[0].value is not None and stem(part[1].text) in asked.counted for part in parts)
    names = all(part[0].value is None for part in parts)
    is_set = asked.any_order and names and all(term.text != "then" for term in wanted)
    if not found or (found != sorted(found) and not (counted or is_set)):
        return False
    found.sort()
    between = {term.text for (_, end), (start, _) in pairwise(found) for term in given[end:start]}
    start, end = found[0][0], found[-1][1]
    return between <= (_JOINS if names else _JOINS | _LINKS) and asked.frames(
        given[:start], given[start:end], given[end:]
    )


def _stands_apart(span: tuple[int, int], taken: list[tuple[int, int]], given: Terms) -> bool:
    """Whether a part is not inside another, as "Virginia" is in "West Virginia"."""
    start, end = span
    in_a_name = (
        start > 0 and given[start].value is None and (given[start - 1].named or given[start - 1].text in COMPASS)
    )
    return not in_a_name and all(end <= first or last <= start for first, last in taken)


def _spans(asked: Question, part: Terms, given: Terms, alone: bool) -> Iterator[tuple[int, int]]:
    """Where `given` has `part`, taking in any restatement, as in "2 miles (3.2 km)"."""
    for start in range(len(given)):
        if length := _length(asked, part, given[start:], alone):
            end = start + length
            rest = tuple(dropwhile(lambda term: term.text in ROUGHLY, given[end + 1 :]))
            again = alone and rest and given[end].text == BREAK and _length(asked, part, rest, alone)
            if again and (given[start].text == rest[0].text or given[start].unit != rest[0].unit):
                yield start, len(given) - len(rest) + again
            yield start, end


def _length(asked: Question, part: Terms, given: Terms, alone: bool) -> int:
    """How many terms at the start of `given` say `part`, or 0 if they do not."""
    if not given:
        return 0
    if (ends := _range(part)) and (ends[0].unit or asked.measures):
        if span := _range(given[:3]):
            return 3 * (
                len(part) == 3 and all(_fits(asked, one, end, end, alone) for one, end in zip(span, ends, strict=True))
            )
        return int(len(part) == 3 and _fits(asked, given[0], *ends, alone))
    bare = alone and part[0].value is not None
    if len(given) >= len(part) and all(_same(asked, *pair, bare) for pair in zip(part, given, strict=False)):
        return len(part)
    if alone and part[0].text == "0" and given[0].text == "no" and given[1:] and stem(given[1].text) in asked.counted:
        return 2
    name = [term for term in part if term.text not in asked.kinds]
    if len(name) == len(part) - 1 > 0 and [term.text for term in given[: len(name)]] == [term.text for term in name]:
        rest = [term.text for term in given[len(name) : len(name) + 1]]
        return len(name) * (not KINDS.intersection(rest) and name[0].text not in (*COMPASS, *QUALIFIERS))
    # "Drug store" and "drugstore".
    joined = "".join(term.text for term in part)
    fits = (count for count in (1, 2) if count != len(part) and "".join(term.text for term in given[:count]) == joined)
    return next(fits, 0) if joined.isalpha() and len(joined) > 6 and joined not in COMPASS else 0


def _range(said: Sequence[Term]) -> tuple[Term, Term] | None:
    if len(said) != 3 or said[0].value is None or said[1].text != "to" or said[2].value is None:
        return None
    return said[0]._replace(unit=said[0].unit or said[2].unit), said[2]


def _same(asked: Question, wanted: Term, given: Term, bare: bool) -> bool:
    if wanted.value is not None:
        return _fits(asked, given, wanted, wanted, bare)
    return wanted.text == given.text or (
        asked.wants_a_kind and given.text in (f"{wanted.text}s", wanted.text.removesuffix("s"))
    )


def _fits(asked: Question, given: Term, low: Term, high: Term, bare: bool) -> bool:
    """Whether a number is from `low` to `high`, or near enough. Only a `bare` one is what the question measures."""
    if given.value is None or low.value is None or high.value is None:
        return False
    measured = bare and asked.measures
    own = low.unit or (asked.unit if bare else None)
    unit = given.unit or (asked.unit if bare and asked.unit and own and asked.unit.kind == own.kind else own)
    if unit and not own and unit.kind not in asked.unit_kinds:
        return False
    if unit and own and unit.kind != own.kind:
        return False
    value = given.value * (Fraction(unit.size) / Fraction(own.size) if unit and own else 1)
    top = high.value * (Fraction(high.unit.size) / Fraction(own.size) if high.unit and own else 1)
    slack = Fraction(str(TOLERANCE)) if (own.kind in ("length", "area") if own else measured) else 0
    return low.value <= value <= top or any(abs(value - end) <= slack * abs(end) for end in (low.value, top))
