"""How a cleaned reply marks its answer, only supposes one, or takes one back. Both benchmarks read these alike."""

import re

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
