"""What a question asks for, and so which words may stand around its answer without changing it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile, pairwise, takewhile

from .rule_terms import BREAK, COMPASS, STOP, UNIT, Term, terms, unit_of, words

MARKS = {BREAK, STOP}
COPULAS = words("is are was were be")
ROUGHLY = words("about approximately approx roughly around")
PREPOSITIONS = words("of to in on at by from with for towards toward than")
# These say nothing of their own, wherever they stand.
FILLERS = COPULAS | MARKS | words(
    """it its they there this that which i we you can see count counted think believe find found appears appear seems
    has have had does do did answer final correct so therefore thus map chart sheet image legend based according shown
    shows show marked labeled labelled named called name located situated lies lie total number exactly due drawn
    depicted visible indicates indicated represents represent means provided given here looking clearly"""
)  # fmt: skip
# These deny, bound or hedge. They may only be quoted from the question.
QUALIFIERS = words(
    """not no never neither nor or either but except unless if whether maybe perhaps possibly probably might may could
    more less fewer least most over under above below after before near nearly almost beyond within up and both also
    what who where when why how ?"""
)
# "Ohio" is the "Ohio River" to one who was asked for a river. "Kansas" is never "Kansas City".
KINDS = words(
    """river lake creek st ave rd island county class rte hwy runway exit gate mt mtn peak pass airport trail ft bay
    sea ocean park station line ward section sq cell block district zone airway pier bridge canal rr sheet page"""
)
_SIDES = words("side direction part end edge bank shore corner quadrant")
_OPENERS = words("based according looking going moving heading")
_PLACES = words("town city village state county total")
_EXTENTS = words("long high tall wide deep away apart msl")
_MEASURES = "distance|length|width|height|depth|elevation|altitude|area|diameter|radius|perimeter"
# Whichever of the two kinds a question names first decides whether a bare number is a measurement.
_ASKS = re.compile(
    rf"\b(?:(?P<measure>how many {UNIT}|how (?:far|long|wide|high|deep|tall)\b|"
    rf"(?:what(?:'s| is| was| are)?|estimate|give|measure|find|calculate|its)(?: the)?(?: [\w-]+){{0,2}}?"
    rf" (?:{_MEASURES})\b(?! code| and))|"
    r"(?:how many|year|when|which|number|frequency|what (?!is|was|are))\b)"
)
# The other kinds of unit that may follow a number which the reference leaves bare.
_CUES = {"angle": "bearing|heading|degree|angle", "share": "percent", "frequency": "frequenc|ctaf|atis|unicom"}
_SEVERAL = re.compile(
    r"\b(?:which|what|name|list|identify)(?: (?:are|were|all|of|the))*"
    r" (?:two|three|four|five|\d|(?:\w+ ){0,2}?\w{2,}[^\Wsui]s)\b"
)
_ORDER = re.compile(
    r"""(?x) \b(?: from | first | last | then | next | going | moving | heading | along | through | turn | top | left
    | (?:order|sequen|rank|sort|arrang|start|begin|travel|walk|driv|fly|sail|follow|pass|cross|visit|encounter|reach
        |ascend|descend|increas|decreas|chronolog|alphabet|respectiv|successi|coordinate)\w*
    | \w*(?:clockwise|stream|wards?|bound|most) | \w{3,}est | to\ (?:north|south|east|west)
    | and\ (?:what|which|how|where|who|its|their) )\b"""
)


def stem(word: str) -> str:
    """Enough of a word to know it in another number or tense."""
    return re.sub(r"(?<=\w{3})(?:ies|ied|ing|est|er|ed|es|e|y|(?<!s)s)$", "", word)


def _clauses(said: list[str]) -> list[list[str]]:
    ends = [-1, *(place for place, word in enumerate(said) if word in MARKS), len(said)]
    return [said[start + 1 : end] for start, end in pairwise(ends)]


class Question:
    """A question, read once for all the answers that are judged against it."""

    def __init__(self, text: str) -> None:
        lower, self._words = " ".join(text.lower().split()), [term.text for term in terms(text)]
        asks, unit = _ASKS.search(lower), re.search(rf"\b(?:in|many) ({UNIT})", lower)
        self.measures = bool(asks and asks["measure"])
        self.unit_kinds = {kind for kind, cue in _CUES.items() if re.search(cue, lower)}
        if self.measures:
            self.unit_kinds.add(
                "area" if re.search(r"\barea\b|square|acres|hectares", asks[0] if asks else "") else "length"
            )
        self.unit = unit_of(unit[1]) if unit else None
        self.counts = bool(re.search(r"\b(?:how many|count|number of)\b", lower)) and not self.measures
        self.any_order = bool(_SEVERAL.search(lower)) and not _ORDER.search(lower)
        self.wants_a_kind = (
            bool(re.search(r"\b(?:what (?:do|does|kind|type|sort)|legend|symbol\w*)\b", lower)) and "name" not in lower
        )
        self.stems = {stem(word) for word in self._words}
        self.kinds = KINDS & {word.removesuffix(end) for word in self._sought() for end in ("", "s")}
        self.counted = {stem(word) for word in self._after("many", "count") + self._after_number_of()}
        self.last_word = next((word for word in reversed(self._words) if word != "?"), "")
        self.has_more = bool(re.search(r"\b(?:and|if so|if not|how|wh(?:at|ich|ere|en|o|y))\b", lower))
        self.wants_origin = bool(re.search(r"\bfrom (?:which|what|where)\b|\bfrom\W*$", lower))
        self._twists = set(re.findall(r"\b(?:not(?! counting| including)|never|without|\dth)\b", " ".join(self._words)))
        self._pairs = set(pairwise(self._words))

    def _after(self, *openers: str) -> list[str]:
        """The nouns that follow each of `openers`."""
        phrases = (self._words[place + 1 : place + 4] for place, word in enumerate(self._words) if word in openers)
        ends = FILLERS | PREPOSITIONS | QUALIFIERS
        found = []
        for phrase in phrases:
            for word in takewhile(lambda word: word not in ends, phrase):
                found.append(word)
                if word.endswith("s"):
                    break
        return found

    def _sought(self) -> list[str]:
        """The words for what is asked for: "river" in "Which river is by the lake?", and not "lake"."""
        rest = dropwhile(lambda word: word not in ("which", "what", "name"), self._words)
        rest = dropwhile(lambda word: word in COPULAS or word in ("which", "what", "name", "of"), rest)
        phrase = list(takewhile(lambda word: word not in FILLERS | PREPOSITIONS | QUALIFIERS, rest))[:3]
        verb = next((place for place, word in enumerate(phrase) if word.endswith(("s", "ed"))), len(phrase))
        return next(([word] for word in phrase[: verb + 1] if {word, word.removesuffix("s")} & KINDS), [])

    def _after_number_of(self) -> list[str]:
        return self._after("of") if "number" in self._words else []

    def says(self, word: str) -> bool:
        return stem(word) in self.stems

    def frames(self, before: Sequence[Term], answer: Sequence[Term], after: Sequence[Term]) -> bool:
        """Whether the words around an `answer` only repeat the question, and leave the answer as it is."""
        left, right = [term.text for term in before], [term.text for term in after]
        number, way = answer[0].value is not None, len(answer) == 1 and answer[0].text in COMPASS
        if number and left and left[-1] in ROUGHLY and (self.measures or answer[0].unit or len(answer) > 1):
            left.pop()
        if right and (
            (way and right[0] in _SIDES) or (answer[-1].value is not None and not self.counts and right[0] in _EXTENTS)
        ):
            right.pop(0)
        if "or" in self._words and all(self.says(term.text) for term in answer) and not way:
            return self._chooses(left, right)
        if not (self.repeats(left) and self.repeats(right)):
            return False
        # "Elk is the largest" does not say that it is the second largest.
        if not {*left, *right} <= FILLERS | PREPOSITIONS | self.kinds and not self._twists <= {*left, *right}:
            return False
        (*earlier, left), (right, *later) = _clauses(left), _clauses(right)
        named = bool(left) and before[len(before) - 1].named
        return (
            all(map(self._is_aside, [*earlier, *later]))
            and self._leads_to(left, named, answer, way)
            and self._follows(right, answer, way)
        )

    def _is_aside(self, clause: list[str]) -> bool:
        """Whether a clause makes no claim of its own, as "on the map" does not, and "Provo" or "it is Provo" does."""
        if set(clause) <= FILLERS | PREPOSITIONS | _SIDES or re.fullmatch(_MEASURES, " ".join(clause)):
            return True
        return clause[0] in PREPOSITIONS | _OPENERS or clause[:2] in (["not", "counting"], ["not", "including"])

    def repeats(self, said: Sequence[str]) -> bool:
        """Whether `said` has only fillers and the question's own words, each in the part that it plays there."""
        for word, following in pairwise([*said, ""]):
            if word in QUALIFIERS or word == "than":
                if (word, following) not in self._pairs or word in ("or", "what", "who", "how", "?"):
                    return False
            elif not (word in FILLERS or word in PREPOSITIONS or self.says(word)):
                return False
        return True

    def _chooses(self, left: list[str], right: list[str]) -> bool:
        """Where the question names the rivals too, the answer must be what the sentence is about."""
        if not (self.repeats(left) and self.repeats([word for word in right if word != "than"])):
            return False
        right = list(takewhile(lambda word: word != "than", right))
        rivals = {word for pair in self._pairs if "or" in pair for word in pair} - {"or"} - KINDS
        return (
            not rivals & {*left, *right}
            and (not left or left[-1] in COPULAS or set(left) <= FILLERS | PREPOSITIONS)
            and (not right or (right[0] in COPULAS | {"has", "lies"} and not MARKS & set(right)))
            and (not right or any(self.says(word) for word in set(right) - FILLERS - PREPOSITIONS))
        )

    def _leads_to(self, left: list[str], named: bool, answer: Sequence[Term], way: bool) -> bool:
        if not left:
            return True
        last, prior = left[-1], "".join(left[-2:-1])
        if last in FILLERS or last in ("in", "on", "at"):
            return last not in ("that", "this", "map", "sheet", "chart", "image") and (
                last != "number" or not self.counts
            )
        if last in ("to", "towards", "toward") and way:
            return prior not in COMPASS and not self.wants_origin
        if last == "from":
            return self.wants_origin or "to" in [term.text for term in answer]
        if last in PREPOSITIONS:
            stranded = {(last, "?"), (last, "which"), (last, "what")} & self._pairs
            return bool(stranded) or (last == "of" and (prior in _PLACES or bool(re.fullmatch(_MEASURES, prior))))
        if last in self.kinds or (last in ("rte", "number") and answer[0].value is not None):
            return not (self.counts or self.measures) and (last, answer[0].text) not in self._pairs
        # Any other word next to a name may be part of a longer name, unless it is the verb of a sentence.
        # It must also be the verb's object that was asked for, as in "Which river does the road cross?".
        is_object = bool({"do", "does", "did"} & set(self._words)) or answer[0].value is not None or way
        is_verb = (last.endswith(("s", "ed")) and is_object) or (way and prior in FILLERS and last not in COMPASS)
        return len(left) > 1 and is_verb and not named and last not in QUALIFIERS

    def _follows(self, right: list[str], answer: Sequence[Term], way: bool) -> bool:
        if not right:
            return True
        first, rest = right[0], right[1:]
        if way and first in ("of", "from"):
            # The mill is north of the ford only if it is the ford that the question looks from.
            origins = self._after("from", "of") + (self._after("to") if "relative" in self._words else [])
            return bool(rest) and rest[0] in origins[:3] + self._after("from")
        if way and first == "to":
            return False
        if answer[-1].value is not None and not answer[-1].unit and self.counts:
            return stem(first) in self.counted or first in FILLERS or first in ("in", "on")
        if answer[-1].value is not None and first in PREPOSITIONS:
            return True
        if first in self.kinds:
            return self._follows(rest, answer, way) and answer[-1].text not in KINDS
        # What is said of the answer must be what was asked: "York is the nearest", and not "York is a town".
        points = {word for word in self._words if word in COMPASS or word.endswith(("est", "most"))}
        is_verb = first in FILLERS or (first.endswith(("s", "ed")) and first not in QUALIFIERS)
        return "answer" in rest or (is_verb and points <= set(rest) and not set(rest) <= FILLERS | PREPOSITIONS)


read_question = lru_cache(maxsize=1 << 14)(Question)
