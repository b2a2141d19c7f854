"""What a user configures: blocks of settings, API keys and shards."""

import difflib
import operator
import os
import pkgutil
import re
from collections.abc import Hashable, Iterable
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from .errors import InputError
from .files import find

# The base of every block of settings in a profile.


def _existing_file(path: Path) -> Path:
    if not find(path).is_file():
        raise ValueError(f"there is no file {path}")
    return find(path)


def _existing_folder(path: Path) -> Path:
    if not find(path).is_dir():
        raise ValueError(f"there is no folder {path}")
    return find(path)


InputFile = Annotated[Path, AfterValidator(_existing_file)]
InputFolder = Annotated[Path, AfterValidator(_existing_folder)]


def one_of(key: str, package: str, classes: Iterable[str]) -> Any:
    """The type of a block whose `key` says which of these `classes` it is. Each is "module:Class" in `package`."""
    kinds = (pkgutil.resolve_name(f"{package}.{each}") for each in classes)
    return Annotated[reduce(operator.or_, kinds), Field(discriminator=key)]


def listed(given: Any) -> Any:
    """A list as it is, one value as a list of one, and a blank as an empty list."""
    return given if isinstance(given, list | tuple) else [given] if given else []


def unknown_key(key: object, known: Iterable[str]) -> str:
    """Say that `key` is unknown, and name the nearest key that exists."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(str(key).lower(), names, n=1):
        return f"unknown key '{key}'; did you mean '{nearest[0]}'?"
    return f"unknown key '{key}'; the keys here are {', '.join(names)}"


class Settings(BaseModel):
    """Frozen settings that refuse a misspelt key, and never echo a value, which might be a secret."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(given, dict) and (unknown := [key for key in given if key not in known]):
            raise ValueError("; ".join(unknown_key(key, known) for key in unknown))
        return given


# Keys come from the environment, and never from a profile.


def secret(variable: str) -> str:
    """A key from the environment, or "" if it is not set."""
    return os.environ.get(variable, "").strip()


# `i/n`: the part of a job that one of n processes does.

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
