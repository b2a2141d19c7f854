"""From what a model wrote to the text that an answer is read from. It needs only the standard library."""

import html
import re
import unicodedata
from collections.abc import Callable

# Cleaning a reply before anything is read from it. docs/scores.md lists what goes.
#
# A reply may be megabytes of one character, so no pattern here may scan far and then fail.

_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e01ef]"
)
# In short runs, since sorting a long run of accents takes quadratic time.
_BEYOND_ASCII = re.compile(r"[A-Za-z0-9]?[^\x00-\x7f]{1,100}")
# Unicode's own folding would make 11/2 of one and a half, and 103 of ten cubed.
_FRACTION, _POWER = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])"), re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹])")
_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u2032", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u2033«»", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | {"\u2014": " - ", "\u2044": "/", "º": "°", "˚": "°", "。": ". "}
)

_THOUGHT = r"(?:\w{1,12}[:_])?(?:think(?:ing)?|thoughts?)(?:_\w{1,60})?"
_OPENS = re.compile(
    rf"""(?ix) <\|?{_THOUGHT}\|?> | <think(?:ing)?\ [^<>\n]{{1,60}}> | \[think(?:ing)?\] | ◁think▷
    | <\|(?:begin_of_thought|inner_prefix)\|> | <\|channel\|>\ ?(?:analysis|commentary) | <\|channel>(?:thought)?
    | <unused94>(?:thought)? | \A\s*+analysis(?-i:(?=[A-Z]))"""
)
_CLOSES = re.compile(
    rf"""(?ix) <\|?/{_THOUGHT}\|?> | \[/think(?:ing)?\] | ◁/think▷
    | <\|(?:end_of_thought|end_think(?:ing)?|inner_suffix|content)\|> | <\|channel\|>\ ?final(?:\ ?<\|constrain\|>\w+)?
    | <channel\|> | <unused95> | assistantfinal | \[begin\ final\ response\]"""
)
_GRANITE = re.compile(r"(?s)\s*+Here(?: i|')s my thought process:.*?Here(?: i|')s my response:")
# A prompt may ask for these, before the answer or after it.
_ASIDE = re.compile(r"(?i)<(/?)(?:reason(?:ing)?|analysis|reflection|scratchpad)>")
_ROLE = r"(?:<\|(?:im_start|start|begin|start_header_id|start_of_role|header_start|turn)\|?>|<start_of_turn>)"
_ASKER = re.compile(rf"(?i){_ROLE}(?:user|system)|<\|(?:user|system)\|>|\[INST\]")
_ANSWERER = re.compile(rf"(?i){_ROLE}(?:assistant|model)|<\|assistant\|>|\[/INST\]")
_TURN_ENDS = re.compile(
    r"(?i)<\|(?:im_end|eot_id|eot|endoftext|end_of_text|end▁of▁sentence|return)\|>|<end_of_(?:turn|utterance)>|<turn\|>"
)
_CONTROL = re.compile(
    rf"""(?ix) {_ROLE}(?:assistant|model|user|system)? | <\|[\w▁/]{{2,40}}\|?> | <\w{{2,40}}\|> | </?s>
    | <(?:[be]os|pad|unk|seed:[be]os|end_of_turn|end_of_utterance)> | \[(?:/?INST|end\ final\ response|\|endofturn\|)\]
    | </?(?:response|output|solution)>"""
)
_ANSWER_NAME = r"(?:final[_ ]?answer|answer|final|conclusion)"
_ANSWER_OPENS = rf"<{_ANSWER_NAME}>|\[answer\]|<\|(?:begin_of_box|box_start)\|>"
_ANSWER_CLOSES = rf"</{_ANSWER_NAME}>|\[/answer\]|<\|(?:end_of_box|box_end)\|>"
_ANSWER_TAG = re.compile(rf"(?i)({_ANSWER_OPENS})|{_ANSWER_CLOSES}")
_TAGGED = re.compile(rf"(?is)(?:{_ANSWER_OPENS})((?:(?!{_ANSWER_OPENS}|boxed).){{0,400}}?)(?:{_ANSWER_CLOSES})")

_SYMBOLS = {"circ": "°", "degree": "°", "approx": "≈", "sim": "~", "to": "→", "rightarrow": "→", "quad": " "}
_STYLED = (r"\\(?:text|math|bold|emph|underline|mbox|operatorname)[a-z]*+ ?\{([^{}]{0,400}+)\}", r"\1")
# What a text must hold for the step to be tried, its pattern, and the replacement. The order matters.
_STEPS: list[tuple[str, str, str | Callable[[re.Match[str]], str]]] = [
    (">", r"(?m)^[ \t]*+(?:> ?)++(?![ =]*+[-.$]?\d)", ""),  # Before a number, it may mean "more than".
    ("~~", r"~~[^~\n]{1,200}+~~", ""),
    ("<del>", r"<del>[^<\n]{1,200}+</del>", ""),
    ("<", r"<br ?/?>|</?(?:p|div|li|ul|ol|h[1-6])>", "\n"),
    ("<", r"</?(?:b|i|u|strong|em|code|pre|mark|span|font)(?: [a-z]+=[^<>\n]{1,100}+)?>", ""),
    ("&", r"&#?\w{2,8};", lambda entity: html.unescape(entity[0]).replace("\xa0", " ")),
    ("](", r"\[([^\[\]\n]{1,200}+)\]\(http[^()\s]{1,400}+\)", r"\1"),
    ("```", r"(?m)^ *+```[a-z]++ *+$", ""),
    ("#", r"(?m)^[ \t]*+#{1,6} ", ""),
    ("*", r"(?m)^[ \t]*+\* ", "- "),
    ("*", r"\*(?:(?<!\d\*)\**+|\*++|(?!\d))", ""),
    ("`", "`", ""),
    ("_", r"_(?:(?<!\w_)_*+|(?<!__)_*+(?!\w))", ""),
    ("{", r"\{([,.:])\}", r"\1"),
    *[("\\", *_STYLED)] * 2,
    ("frac", r"\\[dt]?frac\{([\w.]{1,20})\}\{([\w.]{1,20})\}", r" \1/\2"),
    ("^", r"\^\{?(\\circ|\d)\}?", lambda power: "°" if power[1] == r"\circ" else f"^{power[1]}"),
    ("\\", rf"\\({'|'.join(_SYMBOLS)})(?![a-z])", lambda symbol: _SYMBOLS[symbol[1]]),
    ("\\", r"\\(?:[()\[\]!]|displaystyle|(?:left|right|large|Large|bf|rm)\b|(?=[%&#$]))", ""),
    ("\\", r"\\[,;: ]", " "),
    ("box", r"\\(?:\\?boxed|fbox|framebox) ?\{", r"\\boxed{"),
    ("oxed", r"(?:boxed(?<![\\\w]boxed)|oxed(?<!\woxed)) ?\{", r"\\boxed{"),
    ("$", r"\$\$|\$([^$\n]{1,400}+)\$", r"\1"),
]
_MARKUP = [(needs, re.compile(pattern), replacement) for needs, pattern, replacement in _STEPS]


def clean_reply(reply: object, *, keep_thinking: bool = False, keep_markup: bool = False) -> str:
    r"""What a model says in `reply`, as plain text. It is empty if the model never finished thinking.

    Thinking, control tokens, invisible characters and markup go, and Unicode forms are folded. However an answer was
    tagged or boxed, it comes out as `\boxed{...}`. With `keep_markup`, what is left stays as it was written.
    """
    if not isinstance(reply, str):
        return ""
    # A JSON reader takes the \b of an unescaped \boxed for a backspace.
    text = reply.replace("\x08oxed", r"\boxed").replace("\r\n", "\n")
    text = _INVISIBLE.sub("", re.sub("[\r\x85\u2028\u2029]", "\n", text))
    if not text.isascii():
        text = _folded(text.encode(errors="replace").decode(), keep_markup)
    if any(sign in text for sign in ("<", "[", "◁", "analysis", "assistantfinal", "my response:")):
        text = _without_tokens(text, keep_thinking, keep_markup)
    for needs, pattern, replacement in () if keep_markup else _MARKUP:
        if needs in text:
            text = pattern.sub(replacement, text)
    return text.strip()


def _folded(text: str, gently: bool) -> str:
    if gently:
        text = re.sub("<\uff5c([\\w▁]{2,40})\uff5c>", r"<|\1|>", text)
        return _BEYOND_ASCII.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)
    return _BEYOND_ASCII.sub(
        lambda run: unicodedata.normalize("NFKC", _POWER.sub("^", _FRACTION.sub(" ", run[0])).translate(_MARKS)), text
    ).replace("\u2044", "/")


def _without_tokens(text: str, keep_thinking: bool, keep_markup: bool) -> str:
    text = _own_turn(text)
    if keep_thinking:
        text = _ASIDE.sub(" ", _OPENS.sub(" ", _CLOSES.sub(" ", text)))
    else:
        # Some templates open the thought themselves, so only its end need be there.
        text = _CLOSES.split(text[granite.end() :] if (granite := _GRANITE.match(text)) else text)[-1]
        text = "" if _OPENS.search(text) else _without_asides(text)
    if not keep_markup:
        text = _TAGGED.sub(lambda tagged: rf"\boxed{{{tagged[1].strip()}}}", text)
    text = _ANSWER_TAG.sub(lambda tag: "\nAnswer: " if tag[1] and not keep_markup else " ", text)
    return _CONTROL.sub(" ", text)


def _own_turn(text: str) -> str:
    """Without an echo of the prompt before it, or the turns that a model makes up when nothing stops it."""
    if (asker := _ASKER.search(text)) and not _CONTROL.sub("", text[: asker.start()]).strip():
        text = _ANSWERER.split(text, maxsplit=1)[-1]
    return _ASKER.split(_TURN_ENDS.split(text, maxsplit=1)[0], maxsplit=1)[0]


def _without_asides(text: str) -> str:
    first, *rest = _ASIDE.split(text)
    if rest and not rest[-2]:
        return ""
    outside = [after for closed, after in zip(rest[::2], rest[1::2], strict=True) if closed]
    return "\n".join(outside if rest and rest[0] else [first, *outside])


# How a cleaned reply marks its answer, only supposes one, or takes one back. Both benchmarks read these alike.

# How far from an answer the words that bear on it are looked for, in characters.
REACH = 200
BOX = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
RETRACTION = re.compile(
    r"""(?ix) \b(?: (?:(?<![a-z]\ )|(?:but|oh|no|wait|actually)\ )
        (?:no|nope|wait|actually|sorry|oops|hmm+|correction|rather)\s?[,.!:-]
    | (?:actually|wait)\ no | or\ rather | on\ (?:second\ thoughts?|reflection) | (?:scratch|strike|disregard)\ that
    | i\ (?:was|am)\ (?:wrong|mistaken) | my\ (?:mistake|bad|error) | make\ that | just\ kidding
    | i\ (?:meant?|misread|retract|take\ (?:that|it)\ back|made\ an?\ (?:mistake|error))
    | (?:that|this)(?:'s|\ is|\ was|\ can)
        (?:\ wrong|\ incorrect|\ a\ mistake|\ ?(?:not|n?'t)\ (?:be\ )?(?:right|correct))
    | (?:chang|revis|correct|updat|switch)(?:e|ing)?\ (?:my|that)\b )"""
)
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s|\n|(?i:final answer):")
_CONDITION = re.compile(
    r"""(?ix) \b(?: if(?!\ (?:i|we|you)\ (?:had\ to|have\ to|must|look|compare|consider|examine)\b|\ forced)
    | whether | suppos\w+ | unless | otherwise | in\ (?:that|which)\ case | hypothetical\w*
    | for\ (?:example|instance) | e\.g | wenn | если
    | (?:at\ first|initially|previously|earlier)(?!.*\b(?:but|now)\b) )\b
    | (?:^|[:;,(]|\bbut)\s*+(?:had|were|si|se|should(?=\ (?:i\b|the|$)))\b | 如果 | 假如 | 若 | [a-z]\ "$"""
)
# Words for a candidate that is not the answer.
LESSER = r"(?<!at\ )least|less\ likely|worst|weakest|runner[\ _-]up|backup|fallback|distractor"
_DISTANCE = re.compile(
    rf"""(?ix) \b(?: maybe | perhaps | possibl[ey] | wrong | incorrect | doubt\w* | tempt\w+ | might | could | thought
    | said | says | claims? | assum\w+ | unlikely | alternative | {LESSER}
    | (?:second|next)[ -](?:best|most)
    | (?:(?:an)?other|second|third|next)(?=[\ -]$) | (?:not|cannot|never|\w+n't)\ (?:\w+\ )?
      (?:think|believe|sure|certain|say|mean|tell|conclude|confirm|true|clear) )\b
    (?:(?!\b(?:but|so)\b)[^,;:])*+$"""
)


def sentence_before(text: str, place: int) -> str:
    """The part of its sentence that comes before `place`."""
    return _SENTENCE_END.split(text[max(0, place - REACH) : place])[-1]


def is_supposed(text: str, place: int) -> bool:
    """Whether what starts at `place` is under an "if", in doubt, or someone else's view."""
    before = sentence_before(text, place)
    return bool(_CONDITION.search(before) or _DISTANCE.search(before))


def unboxed(text: str) -> str:
    return BOX.sub(r"\1", text)
