"""A rehearsal, for the bill: the usual calls read the logs, but send, download, draw and write nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_readers: ContextVar[list[Any] | None] = ContextVar("readers", default=None)


@contextmanager
def dry_run() -> Iterator[list[Any]]:
    """Gives a list that gains the `Reader` of each run asked within. A reply that is not stored is an error."""
    token = _readers.set(readers := list[Any]())
    try:
        yield readers
    finally:
        _readers.reset(token)


def is_dry_run() -> bool:
    return _readers.get() is not None


def take_part(reader: Any) -> None:
    if (readers := _readers.get()) is not None:
        readers.append(reader)
