"""Reading the chosen letter out of a reply."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from string import ascii_uppercase

_BOX = re.compile(r"(?:\\|\x08|\b)b?oxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\[()\[\] ]|</?(?:b|strong|em)>|[*_`$\"“”{}#]")
_STATEMENT = re.compile(
    r"""(?ix) <answer>
    | \b(?:answer|(?:correct|final)\ (?:option|choice|direction|arrow|letter))\b
      [*_"\ ]{0,6} (?: (?:is|would\ be|must\ be|should\ be)\b [*_\ ]{0,4} :? | [:：=] )"""  # noqa: RUF001
)
_SUPPOSITION = re.compile(r"(?i)\b(?:if|whether|suppos\w+|assum\w+|maybe|perhaps|unless|wrong|incorrect)\b[^.!?\n,:]*$")
_NOUN = r"(?:(?i:option|arrow|direction|label|letter|choice) )?"
_LETTER = re.compile(rf"[\s:]*{_NOUN}[(\[']?([A-Za-z])(?![\w-]|['’.]\w)[)\]']?(.*)")
_ALTERNATIVE = re.compile(
    rf"[ ,(]*(?:(?:or|and|/|&) ?(?:maybe |possibly |perhaps )?{_NOUN}\(?(?!I )[A-Z]\b|[A-Z] *(?:[,.)]|or\b|and\b|$))"
)
_WORD_FOLLOWS = re.compile(r" +(?!(?:because|since|as|is|which|with|based|given)\b)\w")
_NO_ANSWER = re.compile(
    r"(?i)\s*(?:none|neither|unknown|unclear|unsure|not (?:sure|certain|[A-Z]\b)|(?:i )?(?:don't|do not|cannot|can't))"
)
_BARE_LINE = re.compile(rf"{_NOUN}[(\[]?([A-Za-z])[)\]]?\.?")
_OPTION_LINE = re.compile(rf"{_NOUN}\(?([A-Z])[.):] .*")
_PLACEHOLDERS = {"", "X", "LETTER", "<LETTER>", "..."}
_STATEMENT_CHARACTERS = 200


def parse_answer(reply: str | None, n_options: int) -> str | None:
    r"""The letter that `reply` finally gives, or None. It never guesses.

    The last `\boxed{B}` or statement such as "the answer is B" decides. Failing those, a letter alone on the last or
    first line does. A letter that is not one of the first `n_options`, a choice of two, and unfinished thinking
    give None.
    """
    if not isinstance(reply, str):
        return None
    text = reply.rpartition("</think>")[2]
    if "<think>" in text:
        return None
    # A letter alone on the last line has the last word.
    letter = _last_line(list(islice(_plain(reversed(text.splitlines())), 2)))
    if not letter:
        # Searching is most of the cost of scoring, and what comes before the last box cannot decide.
        boxes = list(_boxes(text))
        given = [*boxes, *_statements(text, boxes[-1][0] - _STATEMENT_CHARACTERS if boxes else 0)]
        letter = max(given, key=lambda each: each[0])[1] if given else _first_line(list(_plain(text.splitlines())))
    return letter if letter and letter in ascii_uppercase[:n_options] else None


def _plain(lines: Iterable[str]) -> Iterator[str]:
    return (line for raw in lines if (line := _MARKUP.sub("", raw).strip()))


def _boxes(text: str) -> Iterator[tuple[int, str | None]]:
    first = text.find("oxed")
    for box in _BOX.finditer(text, first - 2) if first >= 0 else ():
        content = _MARKUP.sub("", box[1]).strip()
        # Models often repeat the prompt's own \boxed{X}.
        if content.upper() not in _PLACEHOLDERS:
            yield box.end(), _leading_letter(content)


def _statements(text: str, start: int) -> Iterator[tuple[int, str | None]]:
    for statement in _STATEMENT.finditer(text, start):
        if _SUPPOSITION.search(text[max(0, statement.start() - _STATEMENT_CHARACTERS) : statement.start()]):
            continue
        rest = _MARKUP.sub("", text[statement.end() : statement.end() + _STATEMENT_CHARACTERS])
        if _NO_ANSWER.match(rest):
            yield statement.end(), None
        elif (found := _LETTER.match(rest)) and found[1] != "X" and not _is_word(found):
            yield statement.end(), _leading_letter(rest)


def _leading_letter(text: str) -> str | None:
    found = _LETTER.match(text)
    return found[1].upper() if found and not _is_word(found) and not _ALTERNATIVE.match(found[2]) else None


def _is_word(found: re.Match[str]) -> bool:
    """Whether the letter is the start of a phrase, as in "A narrow street" or "I think"."""
    letter, rest = found.groups()
    bracketed = found.end(1) != found.start(2)
    return letter in "aAiI" and not bracketed and bool(_WORD_FOLLOWS.match(rest)) and not _ALTERNATIVE.match(rest)


def _last_line(last_first: list[str]) -> str | None:
    found = _BARE_LINE.fullmatch(last_first[0]) if last_first else None
    # Two such lines together are a list of the options.
    listed = len(last_first) > 1 and _BARE_LINE.fullmatch(last_first[1])
    return found[1].upper() if found and not listed else None


def _first_line(lines: list[str]) -> str | None:
    letters = [
        found[1].upper() if (found := _BARE_LINE.fullmatch(x) or _OPTION_LINE.fullmatch(x)) else None for x in lines
    ]
    return (
        letters[0] if letters and len(set(letters) - {None}) == 1 and not re.search(r"\s[B-G][.)] ", lines[0]) else None
    )
