"""Text as the rule judge compares it: words spelt one way, numbers with their units, and marks."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from ...evaluation._replies.cleaning import clean_reply
from ...evaluation._replies.statements import unboxed


class Unit(NamedTuple):
    """What a unit measures, and its size in metres, square metres, or the one unit of its kind."""

    kind: str
    size: float = 1


class Term(NamedTuple):
    """A word, a mark or a number. `named` is for a word with a capital that no sentence's start explains."""

    text: str
    value: Fraction | None = None
    unit: Unit | None = None
    named: bool = False


Terms = tuple[Term, ...]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Longer spellings come first.
UNITS = {
    r"(?:square |sq\.? ?)(?:km|kilomet(?:er|re)s?)|km\^?2": Unit("area", 1e6),
    r"(?:square |sq\.? ?)(?:miles?|mi)|mi\^?2": Unit("area", 2_589_988),
    r"(?:square |sq\.? ?)(?:met(?:er|re)s?|m)|m\^?2": Unit("area"),
    r"(?:square |sq\.? ?)(?:ft|feet|foot)|ft\^?2": Unit("area", 0.092903),
    r"acres?": Unit("area", 4046.86),
    r"hectares?|ha": Unit("area", 1e4),
    r"nautical miles?|nmi?": Unit("length", 1852),
    r"(?:statute )?miles?|mi|sm": Unit("length", 1609.344),
    r"kilomet(?:er|re)s?|kms?": Unit("length", 1000),
    r"centimet(?:er|re)s?|cm": Unit("length", 0.01),
    r"met(?:er|re)s?|m": Unit("length"),
    r"feet|foot|ft": Unit("length", 0.3048),
    r"inch(?:es)?|in(?= ?(?:[.,;)]|$))": Unit("length", 0.0254),
    r"yards?|yds?": Unit("length", 0.9144),
    r"fathoms?": Unit("length", 1.8288),
    r"degrees?|deg": Unit("angle"),
    r"per ?cent": Unit("share"),
    r"mhz|megahertz": Unit("frequency", 1e6),
    r"khz|kilohertz": Unit("frequency", 1e3),
}
UNIT = rf"(?:{'|'.join(UNITS)})\b"
COMPASS = "north nne northeast ene east ese southeast sse south ssw southwest wsw west wnw northwest nnw".split()  # noqa: SIM905
BREAK, STOP = ",", "."

_STROKES = str.maketrans("łŁøØđĐ", "lLoOdD")
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_RANKS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"""
_TENS = dict(
    zip(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], range(20, 100, 10), strict=True)
)
_CARDINALS = {word: number for number, word in enumerate(_SMALL.split())} | _TENS
_ORDINALS = {word: number for number, word in enumerate(_RANKS.split())}
_ORDINALS |= {f"{word[:-1]}ieth": number for word, number in _TENS.items()}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS)})[ -](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_CARDINALS)})\b"
_UNDER_1000 = rf"(?:(?:{_UNDER_100}|a)[ -]hundred\b(?:(?: and)?[ -]{_UNDER_100})?|{_UNDER_100})"
_SPELT = rf"\b(?:(?:{_UNDER_1000}|a) thousand\b(?:(?: and)? {_UNDER_1000})?|{_UNDER_1000})"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = rf"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)}|sept)\b"
_SHORT = """st:saint,street rd:road ave:avenue,av blvd:boulevard dr:drive ln:lane hwy:highway rte:route,rt pkwy:parkway
mt:mount mtn:mountain ft:fort pt:point sq:square co:county,company jct:junction intl:international natl:national
rr:railroad gen:general"""
_SPELLINGS = {long: pair.split(":")[0] for pair in _SHORT.split() for long in pair.split(":")[1].split(",")}
_ABBREVIATIONS = "|".join([*dict.fromkeys(_SPELLINGS.values()), "approx", "av", "rt", "mi"])
_SPELLINGS |= {"grey": "gray", "harbour": "harbor", "centre": "center", "colour": "color", "theatre": "theater"}
_SPELLINGS |= dict(zip(["n", "ne", "e", "se", "s", "sw", "w", "nw"], COMPASS[::2], strict=True))
_SPELLINGS |= {"&": "and", "→": "then", "≈": "about", "~": "about", "celsius": "c", "fahrenheit": "f"}
_SPELLINGS |= dict.fromkeys([*";:()[]-", "•"], BREAK) | dict.fromkeys("!\n", STOP)


def _spelt(found: re.Match[str]) -> str:
    total = 0
    for word in re.split("[ -]", found[0].lower()):
        if word == "hundred":
            total += total % 1000 * 99
        elif word == "thousand":
            total *= 1000
        elif word != "and":
            total += _CARDINALS.get(word, 1)
    return str(total)


def _point(found: re.Match[str]) -> str:
    """North-north-east as NNE, and north-east as NE."""
    initials = "".join(word[0] for word in re.findall("north|south|east|west", found[0].lower()))
    return initials if _SPELLINGS.get(initials, initials) in COMPASS else found[0]


def _rank(found: re.Match[str]) -> str:
    return f"{_TENS.get((found[1] or '').lower(), 0) + _ORDINALS[found[2].lower()]}th"


def _arc(found: re.Match[str]) -> str:
    """Minutes and seconds of arc, so that their marks are not read as feet and inches."""
    return f"° {found[1]} arcmin " + (f"{found[2]} arcsec " if found[2] else "")


_WAY = "(?:north|south|east|west)"
# In order. Each spells one way what can be written in several.
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\A- (?=\d[^\n]*\Z)", "-"),
    (r"(?m)^ ?[-•] |[✅✓✔]", ""),
    (r"(?<![\w'\"])(['\"])([^'\"\n]{1,200})\1(?!\w)", r"\2"),
    (r"(?<=\d)(?: ?°| deg(?:rees?)?) ?([\d.]{1,9}) ?'(?: ?([\d.]{1,9}) ?(?:\"|''))?", _arc),
    (r"(?<=\d)(?:\"|'')", " inches "),
    (r"(?<=\d)'(?!s)", " feet "),
    (r" ?°", " degrees "),
    (r" ?%", " percent "),
    (r"\b(it|there|that)'s\b", r"\1 is"),
    (r"n't\b", " not"),
    (r"(?<![\w'])([a-z])'(?!\w)", r"\1 prime"),
    (r"\b([a-z])-\Z", r"\1 minus"),
    (r"(?<=\d)(?::| : )(?=\d)", " colon "),
    (r"['\"]", ""),
    (r"\b(?:[a-z]\.){1,3}[a-z]\b\.?", lambda initials: initials[0].replace(".", "")),
    (rf"\b({_ABBREVIATIONS}|[nsew])\.(?! (?:or|no|it|the|actually)\b)", r"\1"),
    (r"\bno\. ?(?=\d)|#(?=\d)", "number "),
    (rf"\b(?:{_WAY}[ -]?){{0,2}}{_WAY}(?:wards?|bound|ern(?= (?:side|part|end|edge|bank|shore|corner)\b))?\b", _point),
    (r"\babove (?:the )?ground(?: level)?\b", "agl"),
    (r"\b(?:above (?:mean )?sea level|amsl|asl)\b", "msl"),
    (r"\bi[ -]?(?=\d)", "interstate "),
    (r"\bus (?:route|highway|hwy) (?=\d)", "us "),
    (rf"\b(?:({'|'.join(_TENS)})[ -])?({'|'.join(_ORDINALS)})\b", _rank),
    (r"(?<=\d)(?:st|nd|rd)\b", "th"),
    (r" and a half\b", " 1/2"),
    (rf"\b(?:(?:a|one)[ -])?half(?: of)?(?: an?)?[ -](?={UNIT})", "1/2 "),
    (rf"\b(?:(?:a|one|(three))[ -])?quarters?(?: of)?(?: an?)?[ -](?={UNIT})", lambda at: "3/4 " if at[1] else "1/4 "),
    (_SPELT, _spelt),
    (r"\b(?:minus|negative) (?=\d)", "-"),
    (rf"\b(\d\d?)(?:th)? (?:of )?({_MONTH})", r"\2 \1"),
    (rf"\b({_MONTH})\.? (\d\d?)(?:th)?\b,?", lambda at: f"{at[1][:3]} {at[2]}"),
    (r"-+>", "→"),
    (r"(?<![\w/])(\d{1,9})-(?=\d/\d)", r"\1 "),
    (rf"\bbetween ([\d.,]{{1,20}}(?: ?{UNIT})?) and (?=\d)", r"\1 to "),
    (r"(?<=\d) ?- ?(?=\d)", " to "),
    (r"(?<=\w)-(?=\w)", " "),
]
_COMPILED = [(re.compile(pattern, re.IGNORECASE | re.ASCII), replacement) for pattern, replacement in _REWRITES]
# Only the fractions that measures come in, since 16/34 is a runway.
_PART = r"(?:1/2|[12]/3|[13]/4|[1-4]/5|[1357]/8|[1379]/10|\d?[13579]/16)(?![\d/])"
_TERM = re.compile(
    rf"""(?P<sign>(?<![\w)])-)?
    (?: (?:(?P<whole>\d{{1,9}})\ +)?(?<!/)(?P<part>{_PART})
      | (?P<grouped>[1-9]\d{{0,2}}(?P<gap>[,\ ])\d{{3}}(?:(?P=gap)\d{{3}}){{0,5}}(?:\.\d{{1,30}})?)(?!\d)
      | (?P<plain>(?<!\d,)\d{{1,30}},\d{{1,3}}(?!,?\d)|\d{{1,30}}(?:\.\d{{1,30}})?|(?<![\w.])\.\d{{1,30}}) )
    (?:\ (?P<scale>{"|".join(_SCALES)})\b)? (?:\ *(?P<unit>{UNIT.replace(" ", "[ ]")})|(?![^\W_]|\.\d))
    | [^\W\d]+ | \w+ | \S | \n""",
    re.IGNORECASE | re.VERBOSE,
)


@lru_cache(maxsize=1 << 15)
def terms(text: str) -> Terms:
    """The terms of `text`, less its articles and the punctuation at its ends."""
    text = unboxed(clean_reply(text))
    if not text.isascii():
        # U+0338 stays, since it is the stroke of "not equal".
        text = re.sub("[\u0300-\u0337]", "", unicodedata.normalize("NFD", text)).translate(_STROKES)
    text = re.sub(r"[ \t]+", " ", text)
    if re.match(r"1[.)] .*\n+ ?2[.)] ", text):
        text = re.sub(r"(?m)^ ?\d\d?[.)] ", "", text)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    found: list[Term] = []
    for each in _TERM.finditer(text):
        term = _term(each, first=not found or found[-1].text == STOP)
        if term and term.text in (BREAK, STOP) and (not found or found[-1].text in (BREAK, STOP)):
            found[-1:] = [term if term.text == STOP else last for last in found[-1:]]
        elif term:
            found.append(term)
    return tuple(found[:-1] if found and found[-1].text in (BREAK, STOP) else found)


def _term(found: re.Match[str], first: bool) -> Term | None:
    if (
        digits := found["part"]
        or re.sub("[, ]", "", found["grouped"] or "")
        or (found["plain"] or "").replace(",", ".")
    ):
        value = (Fraction(digits) + int(found["whole"] or 0)) * _SCALES.get((found["scale"] or "").lower(), 1)
        value, unit = -value if found["sign"] else value, unit_of(found["unit"] or "")
        return Term(f"{value} {unit.kind} {unit.size}" if unit else str(value), value, unit)
    word = found[0].casefold()
    if word == "none":
        return Term("0", Fraction(0))
    if word == "a":
        # The A of "Gate A" or "A4" is no article.
        before_a_word = re.match(
            r" (?!(?:is|and|or|to|then|st|street|ave|avenue)\b)[^\W\d]", found.string[found.end() :][:12], re.I
        )
        return None if before_a_word and (first or found[0] == "a") else Term("a", named=True)
    return (
        None if word in ("the", "an") else Term(_SPELLINGS.get(word, word), named=found[0][0].isupper() and not first)
    )


def unit_of(spelling: str) -> Unit | None:
    return (
        next((unit for pattern, unit in UNITS.items() if re.fullmatch(pattern, spelling, re.IGNORECASE)), None)
        if spelling
        else None
    )
