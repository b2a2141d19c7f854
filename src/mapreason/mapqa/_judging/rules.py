"""Judging an answer by rules, which pass it only if every word of it is accounted for."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ...evaluation._replies.cleaning import clean_reply
from ...evaluation._replies.statements import BOX, REACH, RETRACTION, is_supposed, sentence_before, unboxed
from .rule_matching import states
from .rule_question import FILLERS, MARKS, Question, read_question, stem
from .rule_terms import BREAK, COMPASS, STOP, UNIT, Terms, terms, words

MAX_ANSWER_CHARACTERS = 4000
# Of an answer with more terms than this, only an exact copy of the reference passes.
MAX_TERMS = 100

_FINAL = re.compile(r"(?im)final answer(?:(?: is)? ?:| is\b| ?$)|^ ?(?:- )?(?:answer|答案|respuesta) ?(?::|$)")
_JSON = re.compile(r'(?i)\{\s*"(?:final[_ ])?answer": ?"?([^"{}]{1,400})"?\s*\}')
_CONCLUSION = re.compile(
    r"(?im)(?:^|(?<=[.!] ))"
    r"(?:(?:so|therefore|thus|hence|in total|in conclusion),? (?:the answer is\b)?"
    r"|conclusion:|(?:the )?answer(?: is\b|:))"
)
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
_REASONS = words("because since explanation reason reasoning")
_DOUBTS = words(
    """i but however though although actually wait maybe perhaps possibly probably might may could would if unless
    whether or either sorry sure unsure unclear unknown uncertain unable impossible idea clue tell say know guess
    determine determined information legible illegible unreadable blurry resolution cannot difficult doubt
    wrong incorrect correction instead rather depends depending partly partially yes answer see seen read readable image
    picture confident confidence certain likely assume assuming seems joke kidding comment data available ?"""
)
_DENIALS = words("no not never 0 nothing neither without")
_COLOURS = words("red orange yellow green blue purple magenta pink brown black white gray")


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


def normalised(text: str) -> str:
    """Text with its letter case, accents, numbers, abbreviations and compass points spelt one way."""
    return " ".join(term.text for term in terms(text))


def rule_verdict(question: str, reference: str, candidate: str) -> bool:
    """Whether `candidate` is the reference, with no word beside it that could make it another answer.

    Lengths and areas may be off by a tenth, in any unit. All other numbers must be equal.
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
    if (polarity := _polarity(wanted)) and (_is_echo(asked, wanted[1:]) or not asked.has_more):
        # A reference's own explanation need not be given, but another cannot be checked against it.
        comparable = _is_echo(asked, wanted[1:]) or _is_echo(asked, given[1:])
        return _polarity(given) == polarity and comparable and _bears_out(asked, polarity, given[2:])
    given = _without_reason(asked, wanted, given)
    return any(states(asked, terms(each), given) for each in _alternatives(asked, reference))


def _polarity(said: Terms) -> str:
    alone = len(said) == 1 or said[1].text in MARKS
    return {"yes": "yes", "true": "yes", "no": "no", "nope": "no", "false": "no"}.get(said[0].text, "") if alone else ""


def _is_echo(asked: Question, rest: Terms) -> bool:
    return asked.repeats([term.text for term in rest if term.text not in _DENIALS])


def _bears_out(asked: Question, polarity: str, rest: Terms) -> bool:
    """Whether the one sentence that may follow a yes or a no leaves it standing."""
    said = [term.text for term in rest]
    if (_DOUBTS | {STOP}) & set(said) or ("no", BREAK) in pairwise([*said, BREAK]):
        return False
    # "It is south of it" and "it is unpaved" deny that it is north of it, or paved.
    opposed = any(_is_rival(word, asked.stems) or (word[:2] == "un" and asked.says(word[2:])) for word in said)
    denies = opposed or bool(_DENIALS & set(said))
    if polarity == "yes":
        return not denies
    return not said or denies or (len(said) > 2 and not asked.repeats(said) and asked.last_word not in said)


def _is_rival(word: str, known: set[str]) -> bool:
    """Whether `word` is another direction or colour than those whose stems are `known`."""
    groups = (group for group in (COMPASS, _COLOURS) if word in group and stem(word) not in known)
    return any(stem(other) in known for group in groups for other in group)


def _without_reason(asked: Question, wanted: Terms, given: Terms) -> Terms:
    """Less a closing "because ...", if that brings in no doubt, and no new name, number, direction or colour."""
    place = next((place for place, term in enumerate(given) if term.text in _REASONS), len(given))
    own = {stem(term.text) for term in wanted}
    for term in given[place + 1 :]:
        known = term.text in FILLERS or stem(term.text) in own | asked.stems
        new = (term.named or term.value is not None) and not known
        if new or term.text in _DOUBTS | _DENIALS or _is_rival(term.text, own):
            return given
    return given[:place]


def _alternatives(asked: Question, reference: str) -> Iterator[str]:
    """The reference, and whatever else it says will do."""
    yield reference
    # What a bracket adds may be left out, unless it may be the second thing asked for, or has the only number.
    main = re.fullmatch(r"([^()]+) \(([^()]+)\)\.?", reference)
    if main and not asked.says("and") and (re.search(r"\d", main[1]) or not re.search(r"\d", main[2])):
        yield main[1]
    options = reference.split(" or ")
    plain = not re.search(r"(?i)[,;(]|\b(?:not|no|and|either|more|less|fewer|so|above|below|higher|lower)\b", reference)
    units = {term.unit for option in options for term in terms(option) if term.value is not None}
    if len(options) > 1 and plain and len(units) < 2 and all(len(option.split()) <= 4 for option in options):
        yield from options
    if (way := normalised(reference)) in COMPASS and not asked.wants_origin:
        yield f"{COMPASS[COMPASS.index(way) - 8]} to {way}"
