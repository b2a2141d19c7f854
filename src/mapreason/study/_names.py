"""People's names, and when a name in one database means the same person as a name in another."""

import re
import unicodedata
from collections.abc import Collection

LONGEST_NAME = 40
LINK = re.compile(r"link-\d+")
# Each database hands out its own labels, so link-01 of one is not link-01 of another.
_LABEL = re.compile(r"(?:link|guest)-\d+")


def tidied(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def folded(name: str) -> str:
    return tidied(name).casefold()


def stem(name: str) -> str:
    """What namesakes share: the second Ann is "Ann (2)"."""
    return re.sub(r" \(\d+\)$", "", name).casefold()


def numbered(name: str, number: int) -> str:
    return f"{name} ({number})"


def may_be(person: str, declared: Collection[str], other: str) -> bool:
    """Whether `person` may be `other` of another database: by the same name, or by one that they have `declared`."""
    return other.casefold() in declared or (not _LABEL.fullmatch(stem(person)) and stem(person) == stem(other))
