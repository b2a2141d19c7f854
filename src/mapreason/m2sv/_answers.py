"""Reading the chosen letter out of a reply."""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import NamedTuple

from ..evaluation._cleaning import clean_reply
from ..evaluation._statements import BOX, REACH, RETRACTION, is_supposed, sentence_before

_SURELY = r"(?:(?:therefore|thus|then|clearly|definitely|actually|really|indeed|still|probably|(?:most\ )?likely),?\ )?"
_STATEMENT = re.compile(
    rf"""(?imx) \b(?: answer(?:\ to\ (?:the|this|your)\ question)? | final_answer
      | (?:correct|final|best|my)\ (?:option|choice|direction|arrow|letter|guess|pick|match)
      | respuesta | resposta | r[eé]ponse | antwort | antwoord | risposta | ответ | jawaban )
      (?:\ (?:final|correct|corret)[ea]?)? "?\ ?
      (?: (?:is|(?P<would>would)\ be|(?:must|should|has\ to|seems\ to|appears\ to)\ be|es|est|ist|lautet|[éè]|adalah)\b
          ,?\ ?{_SURELY} | [:=→] | -+>?\ | (?<=final\ answer\ )(?=(?-i:[A-Z])\W*$) )
    | ^\W{{0,3}}(?:final\ |correct\ )?answer\ ?$
    | (?:答案|正解|答え|回答|정답)(?:应该|應該)?\ ?[:是为為はは은]
    | \bI(?:'d|'ll|'m|\ would|\ will|\ am)?\ {_SURELY}(?:go(?:ing)?\ (?:with|for)|choose|pick|select|say|guess)\b
    | (?P<heading>(?:^\W{{0,3}}|(?<=[.!]\ ))(?:conclusion|choice|decision|prediction|result|selection|final)\ ?(?::|$))"""
)
_NOUN = r"(?:(?i:(?:the )?(?:option|arrow|direction|label|letter|choice|opci[oó]n)(?: labell?ed)?:? |la |选项))?"
# Words that are as common on the way to an answer as in it.
_REMARK = re.compile(
    rf"""(?mx) (?i: \b(?:camera|view|photo(?:graph)?|image|picture)\ {_SURELY}(?:(?:is|was|must\ be)\ {_SURELY})?
        (?:taken\ )?(?:fac(?:es|ing)|look(?:s|ing)|point(?:s|ing|ed)|oriented|corresponds\ to|matches|taken)
        (?:\ (?:along|towards?|in|down|to))?(?:\ the\ direction\ of)?
      | \b(?:it|that)(?:'s|\ is|\ (?:must|should|has\ to)\ be)(?=\ ) | \b(?:so|therefore|thus|hence|leaves|i\ meant?),?
      | \b(?:actually|correction|make\ that)[,:]? | \bno[,:] )
      \ {_SURELY}(?=(?:\w{{3,9}}\ ){{0,2}}[("']?[A-Z][)"']?\ ?(?:[.!,(]|$|because|since|instead))
    | (?<![\w'-])(?=[A-Z]\)?\ (?:is\ {_SURELY}(?:correct|right\.|the\ (?:correct|right\ (?:one|answer)|best|answer))
        |(?:fits|matches)\ (?:best|better))\b)"""
)
_LETTER = re.compile(
    rf"""[\s:"{{]*+(?:- )?{_NOUN}[(\[<'"【「]?([A-Za-z])(?![0-9A-Za-zÀ-ɏ_]|[-'.]\w)[)\]>'"】」}}]?(.*)"""
)
_OTHER = r"\(?(?:\\boxed\{)?(?!I[ '])[A-Z](?![A-Za-z0-9'-])"
_ALTERNATIVE = re.compile(
    r"[ ,.(]*+(?:(?i:and/or|or|and|vs\.?|o|ou|oder|y|und|et|или|[/&|+、或和]|或者|还是|または|possibly|perhaps|maybe),? ?"
    rf"(?:(?:maybe|possibly|perhaps|else|even|also|is it) )?{_NOUN}{_OTHER}"
    r"|(?<!\. )[A-Z] *(?:[,.)]|or\b|and\b|$))"
)
_WITHDRAWN = re.compile(
    r"(?i) ?\?|[ ,(]*+(?:only )?(?:if|unless)\b(?! I (?:had|have) to)|[ ,:(-]*+(?:which )?"
    r"(?:(?:is|was|seems|would be) )?(?:wrong|incorrect|unlikely|impossible|ruled out|eliminated|excluded)\b"
    r"| (?:is|does|can|could|would) ?(?:not|n?'t)\b"
)
_WORD_FOLLOWS = re.compile(r" +(?!(?:because|since|as|is|which|with|based|given)\b)\w")
_GOES_ON = re.compile(r" +(?!(?:because|since|as|which|based|given|not|rather|instead)\b)[a-z]")
_MENTION = re.compile(r"(?<![\w'-])(?:[B-H]|(?<=[a-z] )A|A(?! (?!is\b|or\b|and\b|[a-z]+[^su\W]s\b)[a-z]))(?![\w'-])")
_PREFERENCE = re.compile(
    r"(?i)\b(?:better|instead|actually|wait|more likely|equally|just as|should be|prefer|lean\w*)\b"
    r"|\b(?:could|might|may) (?:also |well )?be\b|\balso (?:possible|correct|fits|matches)"
)
_NO_ANSWER = re.compile(
    r"(?i)\s*+(?:none|neither|either|both|unknown|unclear|unsure|not (?:sure|certain|[A-Z]\b)"
    r"|(?:i )?(?:don't|do not|cannot|can't))"
)
_BARE_LINE = re.compile(rf"""{_NOUN}[(\[<{{"'【「]?([A-Za-z])[)\]>}}"'】」]?[.!]?[ ✅✓✔]*""")
_OPTION_LINE = re.compile(rf"(?:- )?{_NOUN}\(?([A-Z])(?:[.):]| -|,? because|,? since) (.*)")
_NEGATIVE = re.compile(r"(?i)\b(?:no|not|wrong|incorrect|unlikely|(?:rule|eliminat|exclud|reject)\w*)\b|n't")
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
    text = clean_reply(reply)
    lines = [line for raw in text.split("\n") if (line := raw.strip())]
    letter = _last_line(lines)
    if not letter and lines:
        claim = _last_claim(text) or _first_line(lines)
        letter = _upheld(claim, text) if claim else _remarked(text)
    return letter if letter and letter in ascii_uppercase[:n_options] else None


def _last_claim(text: str) -> _Claim | None:
    boxed = _last_box(text)
    # Searching is most of the cost of scoring, and what comes before the last box cannot decide.
    for statement in reversed(list(_STATEMENT.finditer(text, max(0, boxed.end - REACH) if boxed else 0))):
        if boxed and statement.end() < boxed.end:
            break
        claim = _stated(text, statement)
        # "Would be" gives an answer where there is no other, and otherwise tells what might have been.
        if claim and not (statement["would"] and (boxed or _stated_before(text, statement.start()))):
            return claim
        if claim:
            return boxed or _stated_before(text, statement.start())
    return boxed


def _stated_before(text: str, end: int) -> _Claim | None:
    earlier = (found for found in reversed(list(_STATEMENT.finditer(text, 0, end))) if not found["would"])
    return next(filter(None, (_stated(text, found) for found in earlier)), None)


def _last_box(text: str) -> _Claim | None:
    # Models often repeat the prompt's own \boxed{X}.
    boxes = [box for box in BOX.finditer(text) if box[1].strip().upper() not in _PLACEHOLDERS]
    if not boxes:
        return None
    box = next((box for box in reversed(boxes) if not is_supposed(text, box.start())), None)
    if box is None:
        if len({each[1] for each in boxes}) > 1 or re.search(r"(?i)\b(?:had|were|example|format)\b", text[-REACH:]):
            return None
        box = boxes[-1]
    before, after = sentence_before(text, box.start()), text[box.end() : box.end() + REACH].partition("\n")[0]
    if re.search(r"(?i)(?:\bnot|n't|rather than|instead of)(?: be)? $", before):
        return _last_box_but(text, box, boxes)
    rival = re.search(
        r"(\\boxed\{[^{}]*\}|\b[A-Z])[ ,(]*(?:(?:or|and|/) ?(?:maybe |possibly |perhaps )?|(?<=\}),) ?$", before
    )
    if (rival and rival[1] != box[0]) or _ALTERNATIVE.match(after) or _WITHDRAWN.match(after):
        return _Claim(box.end(), None)
    return _Claim(box.end(), _leading_letter(box[1]) or parse_answer(box[1].replace("\\boxed", ""), 26))


def _last_box_but(text: str, denied: re.Match[str], boxes: list[re.Match[str]]) -> _Claim:
    """In "B, not A", the box that is left."""
    others = [box for box in boxes if box[1] != denied[1]]
    only = len(others) == 1 and not RETRACTION.search(text, others[0].end())
    return _Claim(denied.end(), _leading_letter(others[0][1]) if only else None)


def _stated(text: str, statement: re.Match[str]) -> _Claim | None:
    rest = text[statement.end() : statement.end() + REACH]
    found, declined = _LETTER.match(rest), _NO_ANSWER.match(rest)
    if not (declined or found) or is_supposed(text, statement.start()):
        return None
    if declined or not found:
        return None if statement["heading"] else _Claim(statement.end(), None)
    if found[1] == "X" or _is_word(found) or (statement["heading"] and _GOES_ON.match(found[2])):
        return None
    if re.match(r"(?i)[ ,(]*+(?:only )?if\b(?! I (?:had|have) to)", found[2]):
        return None
    listed = [line for line in map(str.strip, rest.split("\n")) if line][:2]
    is_list = len(listed) == 2 and any(all(map(form.fullmatch, listed)) for form in (_OPTION_LINE, _BARE_LINE))
    return _Claim(statement.end() + found.end(1), None if is_list else _leading_letter(rest))


def _leading_letter(text: str) -> str | None:
    found = _LETTER.match(text[:REACH])
    if not found or _is_word(found) or _ALTERNATIVE.match(found[2]) or _WITHDRAWN.match(found[2]):
        return None
    # In "A points north while C fits", the first letter is only the first to be discussed.
    sentence = re.split(r"[.!?] ", found[2])[0]
    return None if _GOES_ON.match(sentence) and _names_another(sentence, found[1].upper()) else found[1].upper()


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
    if retractions := list(RETRACTION.finditer(after)):
        last = after[retractions[-1].start() :]
        if letter := _remarked(last, retracted=True):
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
        if (found := _LETTER.match(rest)) and not is_supposed(text, remark.start()):
            before = sentence_before(text, remark.start())
            rival = re.search(r"(?i)\b(?:or|and|nor|neither) (?:\w+ )?\(?$|\b[B-H], $", before) and not remark[0]
            denied = re.search(r"(?i)(?:\bnot|n't|\bno)\b[^,;:]*$", before) and not re.search(r"\b(?:but|so) $", before)
            yield _Claim(remark.end() + found.end(1), None if rival or denied else _leading_letter(rest))


def _remarked(text: str, retracted: bool = False) -> str | None:
    """The letter on which all remarks since the last retraction agree, if no other is named afterwards."""
    if not retracted and (retractions := list(RETRACTION.finditer(text))):
        text = text[retractions[-1].start() :]
    remarks = list(_remarks(text))
    if len({remark.letter for remark in remarks}) != 1:
        return None
    end, letter = remarks[-1]
    after = re.sub(rf"(?:not|rather than|instead of) {_NOUN}[A-Z]\b", "", text[end:])
    return None if _names_another(after, letter) or re.search(r"(?i)\b(?:but|however|let me)\b", after) else letter


def _last_line(lines: list[str]) -> str | None:
    """A letter alone on the last line has the last word, unless it ends a list."""
    found, before = _BARE_LINE.fullmatch(lines[-1]) if lines else None, "".join(lines[-2:-1])
    listed = _BARE_LINE.fullmatch(before) or before.lower() in ("or", "and")
    ruled_out = before.endswith(":") and _NEGATIVE.search(re.split(r"[.,;]", before)[-1])
    return found[1].upper() if found and not listed and not ruled_out else None


def _first_line(lines: list[str]) -> _Claim | None:
    bare, option = _BARE_LINE.fullmatch(lines[0]), _OPTION_LINE.fullmatch(lines[0])
    letters = {found[1].upper() for x in lines if (found := _BARE_LINE.fullmatch(x) or _OPTION_LINE.fullmatch(x))}
    if not (found := bare or option) or len(letters) != 1:
        return None
    # "A. The park is not there" starts a review of the options.
    if not bare and (_NEGATIVE.search(found[2]) or _names_another(found[2], found[1]) or not _leading_letter(lines[0])):
        return None
    return _Claim(found.end(1), found[1].upper())
