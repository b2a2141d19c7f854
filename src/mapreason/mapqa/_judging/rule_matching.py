"""Finding each part of a reference among an answer's terms."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import dropwhile, groupby, pairwise

from .rule_question import KINDS, MARKS, QUALIFIERS, ROUGHLY, Question, stem
from .rule_terms import BREAK, COMPASS, Term, Terms, words

TOLERANCE = Fraction(1, 10)

_JOINS = {*MARKS, "and", "then"}
_LEADS = words("it is are there they in on at to")
# What may stand between a thing and its measure.
_LINKS = ROUGHLY | words("at with is of elevation height depth length distance frequency")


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


def states(asked: Question, wanted: Terms, given: Terms) -> bool:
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
    joined = between <= (_JOINS if names else _JOINS | _LINKS)
    return joined and asked.frames(given[:start], given[start:end], given[end:])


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
            return 3 * all(_fits(asked, one, end, end, alone) for one, end in zip(span, ends, strict=True))
        return int(_fits(asked, given[0], *ends, alone))
    bare = alone and all(term.text in ("msl", "agl") for term in part[1:])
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
    slack = TOLERANCE if (own.kind in ("length", "area") if own else measured) else 0
    return low.value <= value <= top or any(abs(value - end) <= slack * abs(end) for end in (low.value, top))
