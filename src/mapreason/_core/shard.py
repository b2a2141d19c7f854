"""`i/n`: the part of a job that one of n processes does."""

import re
from collections.abc import Hashable, Iterable

from .errors import InputError

MAX_SHARDS = 1000


def parse_shard(shard: str) -> tuple[int, int]:
    """The shard's number, from 1, and how many there are. "" is the whole job."""
    match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", shard or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise InputError(f"a shard is i/n, as in 3/8, where i counts from 1 to n and n is at most {MAX_SHARDS}")
    return int(match[1]), int(match[2])


def in_shard(shard: str, groups: Iterable[Hashable]) -> list[bool]:
    """Which rows are this shard's. Groups are dealt in turn, and the rows of one stay together."""
    number, count = parse_shard(shard)
    turns: dict[Hashable, int] = {}
    return [turns.setdefault(group, len(turns)) % count == number - 1 for group in groups]
