"""Reading the chosen letter out of a reply."""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import NamedTuple

from .replies import BOX, LESSER, REACH, RETRACTION, clean_reply, is_supposed, sentence_before

_SURELY = r"(?:(?:therefore|thus|then|clearly|definitely|actually|really|indeed|still|probably|(?:most\ )?likely),?\ )?"
# What a reply may call its answer, and how it may say that this is the one.
_THING = r"(?:option|choice|direction|arrow|letter|label|guess|pick|match|fit|prediction|selection)"
_BEST = r"(?:correct|final|best|my|chosen|selected|predicted|most[\ _](?:likely|probable|plausible|consistent))"
_STATEMENT = re.compile(
    rf"""(?imx) \b(?: answer(?:\ to\ (?:the|this|your)\ question)? | final_answer
      | {_BEST}(?:[\ _-](?:matching|fitting|camera|viewing|arrow|option))?[\ _]{_THING} | most\ (?:likely|probable)(?=:)
      | respuesta | resposta | r[eé]ponse | antwort | antwoord | risposta | ответ | jawaban )
      (?:\ (?:final|correct|corrett?)[ea]?)? "?\ ?
      (?: (?: is | es | est | ist | lautet | [éè] | adalah
            | (?:must|has\ to|(?P<soft>would|should|(?:seems|appears)\ to))\ be )\b ,?\ ?{_SURELY}
        | [:=→] | -+>?\  | (?<=final\ answer\ )(?=(?-i:[A-Z])\W{{0,9}}$) )
    | ^\W{{0,3}}(?:final\ |correct\ )?answer\ ?$
    | (?:答案|正解|答え|回答|정답)(?:应该|應該)?\ ?[:是为為は은] | (?:^|我|故|所以)[选選][择擇]?
    | \bI(?:'d|'ll|'m|\ would|\ will|\ am)?\ {_SURELY}
      (?P<mine>go(?:ing)?\ (?:with|for)|choose|pick|select|say|guess)\b
    | (?:^\W{{0,3}}|(?<=[.!]\ )) (?P<heading>conclusion|choice|decision|prediction|result|selection|final)\ ?(?::|$)"""
)
_NOUN = r"(?:(?i:(?:the )?(?:option|arrow|direction|label|letter|choice|opci[oó]n)(?: labell?ed)?:? |la |选项))?"
# Words that are as common on the way to an answer as in it.
_REMARK = re.compile(
    rf"""(?mx) (?i: \b(?:camera|view|photo(?:graph)?|image|picture)\ {_SURELY}(?:(?:is|was|must\ be)\ {_SURELY})?
        (?:taken\ )?(?:fac(?:es|ing)|look(?:s|ing)|point(?:s|ing|ed)|oriented|corresponds\ to|matches|taken)
        (?:\ (?:along|towards?|in|down|to))?(?:\ the\ direction\ of)?
      | \b(?:it|that)(?:'s|\ is|\ (?:must|should|has\ to)\ be)(?=\ ) | \bno(?:\ wait)?[,:]
      | \b(?:so|therefore|thus|hence|leaves|conclusion|i\ meant?|i\ now\ think),?
      | \b(?:actually|correction|make\ that|wait)[,:]? )
      \ {_SURELY}
      (?=(?:\w{{3,9}}\ ){{0,2}}[("']?[A-Z][)"']?\ ?(?:\.(?!\.)|[!(]|$|,?\ ?(?:because|since|instead|not|as|which)\b))
    | (?<![\w'-])(?=[A-Z]\)?\ (?:
        (?:is|(?:seems|appears)(?:\ to\ be)?)\ {_SURELY}
        (?:correct|right(?!\ )|(?:the\ )?{_BEST}|the\ (?:right\ (?:one|answer)|answer|(?:closest|only)\ match))
        |(?:fits|matches)\ (?:the\ (?:\w+\ ){{1,2}})?(?:best|better)|best\ (?:fits|matches))\b)"""
)
# A line or a JSON key that holds nothing but a letter.
_FIELD = re.compile(
    rf"""(?im)(?:^\W{{0,4}}|")(?:\w{{1,12}}[ _])?{_THING}"? ?: ?\W{{0,2}}{_NOUN}([A-Z])\)?(?:"|\W{{0,3}}$)"""
)
_SMALL_LETTER = re.compile(r"(?:(?<=[Oo]ption )|(?<=[Aa]rrow )|(?<=[Cc]hoice ))(?:\([a-h]\)|[b-h]\b)|\([a-h]\)(?= is )")
_LETTER = re.compile(
    rf"""[\s:"{{]*+(?:- )?{_NOUN}[(\[<'"【「]?([A-Za-z])(?![0-9A-Za-zÀ-ɏ_]|[-'.]\w)[)\]>'"】」}}]?(.*)"""
)
_OTHER = r"\(?(?:\\boxed\{)?(?!I[ '])[A-Z](?![A-Za-z0-9'-])"
_ALTERNATIVE = re.compile(
    r"(?: ?\(\d+ ?%\))?[ ,;.(]*+"
    r"(?:(?i:and/or|or|and|vs\.?|o|ou|oder|y|und|et|или|[/&|+、或和]|或者|还是|または|possibly|perhaps|maybe),? ?"
    rf"(?:(?:maybe|possibly|perhaps|else|even|also|is it) )?{_NOUN}{_OTHER}"
    r"|(?<!\. )[A-Z] *(?:[,;.)]|\(\d|or\b|and\b|$))"
)
_IF_FOLLOWS = re.compile(r"(?i)[ ,(]*+(?:is correct )?(?:only )?(?:if|when)\b(?! I (?:had|have) to)")
_WITHDRAWN = re.compile(
    r"(?i) ?\?| (?:is|does|can|could|would) ?(?:not|n?'t)\b|[ ,:(-]*+(?:which )?(?:(?:is|was|seems|would be) )?"
    r"(?:unless|wrong|incorrect|unlikely|impossible|ruled out|eliminated|excluded)\b"
)
_WORD_FOLLOWS = re.compile(r" +(?!(?:because|since|as|is|which|with|based|given)\b)\w")
_GOES_ON = re.compile(r" +(?!(?:because|since|as|which|based|given|not|rather|instead|over)\b)[a-z]")
_MENTION = re.compile(r"(?<![\w'-])(?:[B-H]|(?<=[a-z] )A|A(?! (?!is\b|or\b|and\b|[a-z]+[^su\W]s\b)[a-z]))(?![\w'-])")
_PREFERENCE = re.compile(
    r"(?i)\b(?:better|instead|actually|wait|more likely|equally|just as|should be|prefer|lean\w*)\b"
    r"|\b(?:could|might|may) (?:also |well )?be\b|\balso (?:possible|correct|fits|matches)"
)
# These take an answer back only if another letter follows.
_SECOND_LOOK = re.compile(
    r"(?i)\b(?:(?:look|check|think)\w* (?:again|closer|more)|on closer|let(?: me|'s)"
    r"|re-?(?:check|examin|consider|evaluat))"
)
_NO_ANSWER = re.compile(
    r"(?i)\s*+(?:none|neither|either|both|unknown|unclear|unsure|not (?:sure|certain|[A-Z]\b)"
    r"|(?:i )?(?:don't|do not|cannot|can't))"
)
_BARE_LINE = re.compile(rf"""{_NOUN}[(\[<{{"'【「]?([A-Za-z])[)\]>}}"'】」]?[.!]?[ ✅✓✔]*""")
_OPTION_LINE = re.compile(rf"(?:- )?{_NOUN}\(?([A-Z])(?:[.):]| -|,? because|,? since) (.*)")
_NEGATIVE = re.compile(
    r"(?i)\b(?:no|not|wrong|incorrect|unlikely|cannot|(?:rule|discard|eliminat|exclud|reject)\w*)\b|n't"
)
_LESSER = re.compile(rf"(?i)\b(?:{LESSER}|second|next|(?:an)?other|alternat\w+)(?![a-z])")
_CONCLUDES = re.compile(rf"(?i)\b(?:answer|conclusion|verdict|correction|therefore|so|{_BEST})\b")
# A line with no colon is a heading if it has no full stop and at most this many words.
HEADING_WORDS = 3
_NOT_THAT = re.compile(rf"(?:not|rather than|instead of) {_NOUN}[A-Z]\b")
_UNREAL = re.compile(
    r"(?i)\b(?:had|were|example|instance|e\.g|whether|otherwise)\b|(?:\bif|^ ?with(?:out)?)\b.*\bwould\b"
)
_GUARDED = re.compile(r"(?i)\bassuming\b|\bwould be\b.{0,20}$")
_DENIED = re.compile(r"(?i)(?:\bnot|n't|rather than|instead of)(?: be)? $")
_OFFERS_ANOTHER = re.compile(
    r"(\\boxed\{[^{}]*\}|\b[A-Z])[ ,(]*(?:(?:or|and|/) ?(?:maybe |possibly |perhaps )?|(?<=\}),) ?$"
)
_PLACEHOLDERS = {"", "X", "LETTER", "<LETTER>", "..."}


class _Claim(NamedTuple):
    """A letter, or None for a claim that no one letter is right, and where the claim ends."""

    end: int
    letter: str | None


def parse_answer(reply: str | None, n_options: int) -> str | None:
    r"""The letter that `reply` finally gives, or None. It never guesses.

    The last `\boxed{B}` or statement such as "the answer is B" decides, unless it is only supposed or is taken back.
    Failing those, a letter alone on the last or first line does, or a remark such as "the camera faces B". A letter
    that is not one of the first `n_options`, a choice of two, and unfinished thinking give None.
    """
    text = _SMALL_LETTER.sub(lambda small: small[0].upper(), clean_reply(reply))
    lines = [line for raw in text.split("\n") if (line := raw.strip())]
    if not lines:
        return None
    letter = _last_line(lines)
    if not letter:
        claim = _last_claim(text) or _field(text) or _first_line(lines)
        letter = _upheld(claim, text) if claim else _remarked(text)
    return letter if letter and letter in ascii_uppercase[:n_options] else None


def _last_claim(text: str) -> _Claim | None:
    """The last firm claim. A guarded one, such as "it would be A", stands only where nothing disagrees with it."""
    # Models often repeat the prompt's own \boxed{X}.
    boxes = [box for box in BOX.finditer(text) if box[1].strip().upper() not in _PLACEHOLDERS]
    firm, guarded = None, []
    for box in reversed(boxes):
        before = sentence_before(text, box.start())
        if _DENIED.search(before):
            continue
        if not (is_supposed(text, box.start()) or _GUARDED.search(before)):
            firm = _boxed(text, box)
            break
        if not _UNREAL.search(before):
            guarded.append(_boxed(text, box))
    # Searching is most of the cost of scoring, and what comes before a firm box cannot decide.
    for statement in reversed(list(_STATEMENT.finditer(text, firm.end if firm else 0))):
        if claim := _stated(text, statement):
            if not _GUARDED.search(said := sentence_before(text, statement.end())):
                firm = claim
                break
            if not _UNREAL.search(said):
                guarded.append(claim)
    claims = [claim for claim in (firm, *guarded) if claim and (not firm or claim.end >= firm.end)]
    if len({claim.letter for claim in claims}) > 1:
        return _Claim(len(text), None)
    return max(claims, key=lambda claim: claim.end, default=None)


def _boxed(text: str, box: re.Match[str]) -> _Claim:
    rival, after = _OFFERS_ANOTHER.search(sentence_before(text, box.start())), text[box.end() : box.end() + REACH]
    if (rival and rival[1] != box[0]) or _is_shaken(after):
        return _Claim(box.end(), None)
    # Some models box a whole sentence.
    return _Claim(box.end(), _leading_letter(box[1]) or parse_answer(box[1], len(ascii_uppercase)))


def _is_shaken(rest: str) -> bool:
    """Whether the words right after a letter offer another, or withdraw it."""
    return any(pattern.match(rest) for pattern in (_ALTERNATIVE, _WITHDRAWN, _IF_FOLLOWS))


def _stated(text: str, statement: re.Match[str]) -> _Claim | None:
    rest = text[statement.end() : statement.end() + REACH]
    found, declined = _LETTER.match(rest), _NO_ANSWER.match(rest)
    if not (declined or found) or is_supposed(text, statement.start()):
        return None
    if declined or not found:
        return None if statement["heading"] else _Claim(statement.end(), None)
    discussed = (statement["heading"] or statement["mine"]) and _is_discussed(found[2])
    if found[1] == "X" or _is_word(found) or discussed or _IF_FOLLOWS.match(found[2]):
        return None
    end = statement.end() + found.end(1)
    # "It should be A" may be a step in reasoning that goes on to other letters.
    passing = statement["soft"] and _names_another(_NOT_THAT.sub("", text[end : end + 20 * REACH]), found[1].upper())
    listed = [line for line in map(str.strip, rest.split("\n")) if line][:2]
    is_list = len(listed) == 2 and any(all(map(form.fullmatch, listed)) for form in (_OPTION_LINE, _BARE_LINE))
    return _Claim(end, None if passing or is_list else _leading_letter(rest))


def _leading_letter(text: str) -> str | None:
    found = _LETTER.match(text[:REACH])
    if not found or _is_word(found) or _is_shaken(found[2]):
        return None
    # In "A points north while C fits", the first letter is only the first to be discussed.
    sentence = re.split(r"[.!?] ", found[2])[0]
    return None if _GOES_ON.match(sentence) and _names_another(sentence, found[1].upper()) else found[1].upper()


def _is_discussed(rest: str) -> bool:
    """Whether what follows a letter makes it the subject of a sentence, or only the first to be looked at."""
    return bool(_GOES_ON.match(rest) or re.match(r" as (?:the|a) (?:first|start)", rest))


def _is_word(found: re.Match[str]) -> bool:
    """Whether the letter is the start of a phrase, as in "A narrow street" or "I think"."""
    letter, rest = found.groups()
    marked = found.end(1) != found.start(2) or (
        letter.isupper() and found.string[: found.start(1)].strip(" \n:")[-1:].isalpha()
    )
    return (
        (letter in "AI" or letter.islower())
        and not marked
        and bool(_WORD_FOLLOWS.match(rest))
        and not _ALTERNATIVE.match(rest)
    )


def _names_another(text: str, letter: str | None) -> bool:
    return any(mention[0] != letter for mention in _MENTION.finditer(text))


def _upheld(claim: _Claim, text: str) -> str | None:
    """The claim's letter, or the one that replaces it, or None if what follows leaves it in doubt."""
    after = text[claim.end :]
    retractions = list(RETRACTION.finditer(after))
    if not retractions and (look := _SECOND_LOOK.search(after)) and _names_another(after[look.end() :], claim.letter):
        retractions = [look]
    if retractions:
        last = after[retractions[-1].start() :]
        if letter := _remarked(last):
            return letter
        confirmed = re.search(r"(?i)\b(?:yes|confirm\w*|still|stands|holds)\b", last) and not _NEGATIVE.search(last)
        return claim.letter if confirmed and not _names_another(after, claim.letter) else None
    doubts = (each for each in re.split(r"[.!?]\s|\n", after) if _PREFERENCE.search(each))
    if any(_names_another(each, claim.letter) for each in doubts):
        return None
    return claim.letter if all(remark.letter == claim.letter for remark in _remarks(after)) else None


def _remarks(text: str) -> Iterator[_Claim]:
    for remark in _REMARK.finditer(text):
        rest = text[remark.end() : remark.end() + REACH]
        found = _LETTER.match(rest)
        if found and not _IF_FOLLOWS.match(found[2]) and not is_supposed(text, remark.start()):
            before = sentence_before(text, remark.start())
            rival = re.search(r"(?i)\b(?:or|and|nor|neither) (?:\w+ )?\(?$|\b[B-H], $", before) and not remark[0]
            denied = re.search(r"(?i)(?:\bnot|n't|\bno)\b[^,;:]*$", before) and not re.search(r"\b(?:but|so) $", before)
            yield _Claim(remark.end() + found.end(1), None if rival or denied else _leading_letter(rest))


def _remarked(text: str) -> str | None:
    """The letter on which all remarks since the last retraction agree, if no other is named afterwards."""
    if retractions := list(RETRACTION.finditer(text)):
        text = text[retractions[-1].start() :]
    remarks = list(_remarks(text))
    if len({remark.letter for remark in remarks}) != 1:
        return None
    end, letter = remarks[-1]
    after = _NOT_THAT.sub("", text[end:])
    return None if _names_another(after, letter) or re.search(r"(?i)\b(?:but|however|let me)\b", after) else letter


def _field(text: str) -> _Claim | None:
    """The letter in fields such as "Direction: C", unless they list several."""
    fields = [each for each in _FIELD.finditer(text) if not (_NEGATIVE.search(each[0]) or _LESSER.search(each[0]))]
    letters = {each[1].upper() for each in fields}
    if len(letters) != 1 or letters == {"X"}:
        return None
    return _Claim(fields[-1].end(1), letters.pop())


def _last_line(lines: list[str]) -> str | None:
    """A letter alone on the last line has the last word, unless it ends a list or its heading calls it no answer."""
    found = _BARE_LINE.fullmatch(lines[-1].removeprefix("- ") if len(lines) == 1 else lines[-1])
    before = "".join(lines[-2:-1])
    if not found or _BARE_LINE.fullmatch(before) or before.lower() in ("or", "and"):
        return None
    heading = re.split(r"[.,;!?]", before)[-1]
    if before.endswith(":") or len(heading.split()) <= HEADING_WORDS:
        if _NEGATIVE.search(heading) or _LESSER.search(heading):
            return None
        # Any other heading may mean anything, so it is trusted only where no other letter has been put forward.
        if heading and not _CONCLUDES.search(heading) and _is_rivalled("\n".join(lines[:-1]), found[1].upper()):
            return None
    return found[1].upper()


def _is_rivalled(text: str, letter: str) -> bool:
    claim = _last_claim(text)
    headed = re.findall(r"(?m):\s{1,3}\(?([A-Z])\)?\.?$", text)
    return bool(set(headed) - {letter}) or bool(claim and claim.letter != letter)


def _first_line(lines: list[str]) -> _Claim | None:
    bare, option = _BARE_LINE.fullmatch(lines[0]), _OPTION_LINE.fullmatch(lines[0])
    letters = {found[1].upper() for x in lines if (found := _BARE_LINE.fullmatch(x) or _OPTION_LINE.fullmatch(x))}
    if not (found := bare or option) or len(letters) != 1:
        return None
    # "A. The park is not there" starts a review of the options.
    if not bare and (_NEGATIVE.search(found[2]) or re.search(LESSER, found[2])):
        return None
    if not bare and (_names_another(found[2], found[1]) or not _leading_letter(lines[0])):
        return None
    return _Claim(found.end(1), found[1].upper())
