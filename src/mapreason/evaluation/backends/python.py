"""`backend: python`: a function of the user's, from a request to text or a reply, or a `Backend` class of theirs."""

import asyncio
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from ..._io.errors import InputError
from ..._io.journal import depend_on
from ..._io.own_code import (
    Function,
    being_called,
    check_call,
    describe_error,
    function_name,
    function_version,
    home_of,
    load_function,
    watched,
)
from ..._io.own_files import FILES, WRITTEN, add_to_list, digest_of, inputs, read_list
from ..models import Model, PricedModel
from ..request import Backend, Reply, Request, as_reply


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all requests and runs, since an async client or semaphore works only in the loop that first used it."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # It reaches the request that raised it too.
                loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop


class PythonBackend(Backend):
    def __init__(self, function: Callable | str, settings: dict[str, Any], concurrency: int) -> None:
        self._function, _, self.watch = load_function(function)
        self._settings, self.concurrency = settings, concurrency

    def close(self) -> None:
        self.watch.log = None

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._ask(request) for request in requests]

    def _ask(self, request: Request) -> Reply:
        try:
            with watched(self.watch, request.all_images):
                given = self._function(request, **self._settings)
                if inspect.iscoroutine(given):
                    given = asyncio.run_coroutine_threadsafe(given, _event_loop()).result()
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            return Reply(status="error", error=f"the function raised {describe_error(error)}")
        return as_reply(given, "the function")


class ClassBackend(PythonBackend):
    """A `Backend` of the user's, or a `Model` that opens one. It is made once, and is given whole batches."""

    def __init__(self, function: Callable | str, settings: dict[str, Any], concurrency: int) -> None:
        super().__init__(function, settings, concurrency)
        try:
            with watched(self.watch):
                made = self._function(**settings)
                self._backend: Backend = made.open() if isinstance(made, Model) else made
        except Exception as error:
            raise InputError(f"{function_name(function)} could not be made: {describe_error(error)}") from None
        self.batch_size = self._backend.batch_size
        self.concurrency = max(concurrency, self._backend.concurrency)

    def close(self) -> None:
        self._backend.close()
        super().close()

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        try:
            with watched(self.watch, [path for request in requests for path in request.all_images]):
                replies = list(self._backend.answer(requests))
            if len(replies) != len(requests):
                raise ValueError(f"{len(replies)} replies to {len(requests)} requests")
        except InputError:
            raise
        except Exception as error:
            return [Reply(status="error", error=f"the back end raised {describe_error(error)}")] * len(requests)
        return [as_reply(each, "the back end") for each in replies]


class PythonModel(PricedModel):
    """A function of your own, from a `Request` to text. `backend: "file.py:Class"` names a `Backend` class instead."""

    _NEUTRAL: ClassVar[set[str]] = PricedModel._NEUTRAL | {"function", "concurrency"}

    backend: Literal["python"] = "python"
    function: Function
    """The function, as `file.py:name` or `package.module:name`."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments. If one names a file or folder, a change in that has the function asked afresh."""
    version: str = ""
    """Any text. Change it to have the function asked afresh after a change that we cannot see, such as in a server or
    an installed package."""
    concurrency: int = Field(1, ge=1, le=512)
    """How many threads call it at once."""

    def describe(self) -> dict[str, Any]:
        return self._description(function_name(self.function), "generate", "as stored")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"function": function_version(self.function)}

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        """A log may be named by a version that covers the helpers which the function itself puts on `sys.path`."""
        if not isinstance(self.function, str) or stored | {"function": identity["function"]} != identity:
            return False
        load_function(self.function)
        return stored["function"] == function_version(self.function, once_loaded=True)

    def may_reuse(self, log: Path) -> bool:
        """Only while the files that it depended on are unchanged. A log with no list has none."""
        # A file that it names may prove to be its own output only in another of its runs.
        listed = read_list(log)
        for other in log.parent.glob(f"*-{log.name.split('-')[-2]}-*"):
            listed |= {name: mark for name, mark in read_list(other).items() if mark == WRITTEN}
        return all(digest_of(path) == digest for path, digest in inputs(listed, home_of(self.function)))

    @contextmanager
    def logging_in(self, log: Path, others: Sequence[Path]) -> Iterator[None]:
        for each in (log, *others):
            self._list_files(each)
        # Replies that are taken from the others rest on their files.
        listed = read_list(log)
        for other in others:
            add_to_list(log, dict(read_list(other).items() - listed.items()))
        add_to_list(log, {})
        with being_called(self.function):
            yield
        for path, _ in inputs(read_list(log), home_of(self.function)):
            depend_on(path)

    def _list_files(self, log: Path) -> None:
        """Tie the replies of a log that has no list to the files as they are now."""
        if not (log / FILES).exists() and any(path.stat().st_size for path in log.glob("*.jsonl")):
            add_to_list(log, known := load_function(self.function).watch.known(self.settings, log.absolute()))
            if names := sorted({path.name for path, _ in inputs(known, home_of(self.function))}):
                warnings.warn(
                    f"{log.name} is reused, though it does not say which {', '.join(names[:5])} its replies came from. "
                    "If that has changed since, set the model's `version`. Any change from now on is seen.",
                    stacklevel=2,
                )

    def open_for(self, log: Path) -> Backend:
        backend = self.open()
        assert isinstance(backend, PythonBackend)
        backend.watch.note_in(log, self.settings)
        return backend

    def check(self) -> None:
        self._checked_kind()
        super().check()

    def open(self) -> Backend:
        return self._checked_kind()(self.function, self.settings, self.concurrency)

    def _checked_kind(self) -> type[PythonBackend]:
        loaded = load_function(self.function).function
        if isinstance(loaded, type) and issubclass(loaded, Backend | Model):
            check_call(self.function, [], self.settings)
            return ClassBackend
        check_call(self.function, ["request"], self.settings)
        return PythonBackend


def as_model(given: Model | Callable) -> Model:
    """A model as it is, and a function as a model."""
    if isinstance(given, Model):
        return given
    if callable(given) and not isinstance(given, type):
        return PythonModel(function=given)
    raise InputError(
        f"a model must be a `Model`, such as `OpenAIModel(...)`, or a function, not {type(given).__name__}"
    )
