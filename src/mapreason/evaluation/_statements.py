"""How a cleaned reply marks its answer, only supposes one, or takes one back. Both benchmarks read these alike."""

import re

# How far from an answer the words that bear on it are looked for, in characters.
REACH = 200
BOX = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
RETRACTION = re.compile(
    r"""(?ix) \b(?: (?:no|nope|wait|actually|sorry|oops|hmm+|correction|rather)\s?[,.!:-] | (?:actually|wait)\ no
    | or\ rather | on\ (?:second\ thoughts?|reflection|closer\ \w+) | (?:scratch|strike|ignore|disregard)\ that
    | (?:looking|checking)\ (?:again|closer|more) | i\ (?:was|am)\ (?:wrong|mistaken) | my\ (?:mistake|bad|error)
    | i\ (?:meant?|misread|retract|take\ (?:that|it)\ back|made\ an?\ (?:mistake|error)) | make\ that | reconsider\w*
    | (?:that|this|which)(?:'s|\ is|\ was|\ can)(?:\ wrong|\ incorrect|\ ?(?:not|n?'t)\ (?:be\ )?(?:right|correct))
    | (?:chang|revis|correct|updat|switch)\w*\ (?:my|that|it|to)\b )"""
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n|(?i:final answer):")
_CONDITION = re.compile(
    r"""(?ix) \b(?: if(?!\ (?:i|we|you)\ (?:had\ to|have\ to|must|look|compare|consider|examine)\b|\ forced)
    | whether | suppos\w+ | assum(?:e|ing) | unless | otherwise | in\ (?:that|which)\ case | hypothetical\w*
    | for\ (?:example|instance) | e\.g | format | at\ first | initially | previously | earlier )\b
    | (?:^|[:;,(]|\bbut)\s*+(?:had|were)\b"""
)
_DISTANCE = re.compile(
    r"""(?ix) (?: \b(?:maybe|perhaps|possibl[ey]|wrong|incorrect|doubt\w*|tempt\w+|might|could|thought|said|says|claims?
    |unlikely|alternative|(?:second|next)[ -](?:best|most)) | (?:not|n't|never)\ (?:\w+\ )?(?:think|believe|sure|certain
    |say|mean|tell|conclude|confirm|true|clear) | \b(?:an)?other(?=\ $) )\b (?:(?!\b(?:but|so)\b)[^,;:])*+$"""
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
