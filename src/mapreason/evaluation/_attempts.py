"""One item's way through a solver: what it waits for, what has been said, and how it ends."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._core.errors import InputError
from .._core.own_code import describe_error
from ._exchange import Reply, Request, Turn, as_reply
from ._log import Row, workaround
from ._models import Model
from ._solvers.solver import Solving, Task

MAX_ROUNDS, MAX_REQUESTS = 50, 1000
_REPLY_FIELDS = [field.name for field in fields(Reply)]


class Attempt:
    """It waits for `model` to answer `waiting` until it has an `outcome`. A solver's fault is this item's error."""

    def __init__(self, start: Callable[[Request, Task], Solving], request: Request, task: Task, repeat: int) -> None:
        self.request, self.repeat, self.model, self._task = request, repeat, task.model, task
        self.waiting: list[Request] = []
        self.outcome: Reply | None = None
        self.solver_failed, self.rounds = False, 0
        self._rows: dict[tuple[int, str], Row] = {}
        self._said: list[tuple[Turn, str]] = []
        self._conversation: list[Turn] = []
        self._messages: dict[tuple[int, str], Any] = {}
        self._solving = _steps(start, request, task)
        self._resume(None)

    def receive(self, keys: Sequence[str], rows: Sequence[Row]) -> None:
        """Take the round's replies. If any request failed, so does the item, until another run has retried it."""
        replies = [Reply(**{name: row[name] for name in _REPLY_FIELDS if name in row}) for row in rows]
        for request, key, row, reply in zip(self.waiting, keys, rows, replies, strict=True):
            if (id(self.model), key) not in self._rows:
                self._rows[id(self.model), key] = row
                self._note(request, reply)
            if "message" in row:
                self._messages[id(self.model), _gist(request.turns, reply.raw, reply.tool_calls)] = row["message"]
        if failed := [reply for reply in replies if reply.status == "error"]:
            self.give_up(failed[0].error)
        else:
            self._resume(replies if self._is_list else replies[0])

    def give_up(self, cause: str) -> None:
        self._end(Reply(status="error", error=cause))

    def total(self, name: str) -> float | None:
        """The sum of a column over its requests."""
        return (
            sum(given) if (given := [row[name] for row in self._rows.values() if row.get(name) is not None]) else None
        )

    def row(self, home: Path) -> Row:
        """The outcome, with the totals of all its requests. The transcript names images from the folder `home`."""
        rows = list(self._rows.values())
        return {
            **vars(self.outcome),
            **{name: self.total(name) for name in ("input_tokens", "output_tokens", "seconds", "dollars")},
            **{"id": self.request.id, "tool_calls": None, "calls": len(rows)},
            "reused": bool(rows) and all(row["reused"] for row in rows),
            "estimated": any(row["estimated"] for row in rows),
            "served_model": "; ".join(dict.fromkeys(filter(None, (row["served_model"] for row in rows)))),
            "note": next(filter(None, map(workaround, rows)), None),
            "tool_errors": sum(turn.failed for turn, _ in self._said),
            "transcript": json.dumps([_plain(turn, reasoning, home) for turn, reasoning in self._said]),
        }

    def _resume(self, replies: Any) -> None:
        try:
            self._wait_for(self._solving.send(replies))
        except StopIteration as end:
            self._end(outcome := as_reply(end.value, "the solver"))
            self.solver_failed = outcome.status == "error"
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, _MisuseError) else f"raised {describe_error(error)}"
            self.give_up(f"the solver {cause}")
            self.solver_failed = True

    def _wait_for(self, wanted: Any) -> None:
        is_addressed = isinstance(wanted, tuple) and len(wanted) == 2 and isinstance(wanted[0], Model)
        self.model, wanted = wanted if is_addressed else (self._task.model, wanted)
        self._is_list, self.rounds = isinstance(wanted, list | tuple), self.rounds + 1
        requests = wanted if self._is_list else [wanted]
        if others := [each for each in requests if not (isinstance(each, Request) and isinstance(each.prompt, str))]:
            raise _MisuseError(f"must yield a Request with a prompt, or a list of them, not {type(others[0]).__name__}")
        if self.rounds > MAX_ROUNDS or len(self._rows) + len(requests) > MAX_REQUESTS:
            raise _MisuseError(f"had no answer within {MAX_ROUNDS} rounds and {MAX_REQUESTS:,} requests")
        self.waiting = [self._with_messages(_tidied(each)) for each in requests]

    def _with_messages(self, request: Request) -> Request:
        """A turn that repeats one of this model's replies gets its message, with any reasoning and signatures."""
        history = list(request.history)
        for place, turn in enumerate(history):
            if turn.role == "assistant":
                message = self._messages.get((id(self.model), _gist(history[:place], turn.text, turn.tool_calls)))
                history[place] = replace(turn, message=message)
        return replace(request, history=history)

    def _end(self, outcome: Reply) -> None:
        self.outcome, self.waiting, self._conversation = outcome, [], []
        self._messages.clear()

    def _note(self, request: Request, reply: Reply) -> None:
        """Add to the transcript what this request does not share with the last conversation, and its reply."""
        said = Turn("assistant", reply.raw or reply.error, tool_calls=reply.tool_calls or ())
        pairs = zip(request.turns, self._conversation, strict=False)
        shared = len(list(takewhile(lambda pair: _is_same(*pair), pairs)))
        self._said += [*((turn, "") for turn in request.turns[shared:]), (said, reply.reasoning)]
        self._conversation = [*request.turns, said]


class _MisuseError(Exception):
    pass


def _steps(start: Callable[[Request, Task], Solving], request: Request, task: Task) -> Solving:
    if not inspect.isgenerator(solving := start(request, task)):
        raise _MisuseError("must `yield` its requests, as in `reply = yield request`")
    return (yield from solving)


def _tidied(request: Request) -> Request:
    """With paths for its images. What cannot be keyed fails here, where it costs one item and not the round."""
    history = [replace(turn, images=tuple(map(Path, turn.images))) for turn in request.history]
    tidy = replace(request, images=[x if isinstance(x, Path) else Path(x) for x in request.images], history=history)
    json.dumps([vars(each) | {"images": 0, "history": 0} for each in (tidy, *history)], sort_keys=True)
    return tidy


def _gist(before: Sequence[Turn], text: str, tool_calls: Any) -> str:
    """What tells one reply from the others of a conversation."""
    return json.dumps([len(before), text, list(tool_calls or ())])


def _is_same(one: Turn, other: Turn) -> bool:
    return (one.role, one.text, tuple(one.images)) == (other.role, other.text, tuple(other.images))


def _plain(turn: Turn, reasoning: str, home: Path) -> dict[str, Any]:
    images = [path.as_posix().removeprefix(f"{home.as_posix()}/") for path in map(Path.absolute, turn.images)]
    calls = [{"name": call["name"], "arguments": call["arguments"]} for call in turn.tool_calls]
    parts = {"role": turn.role, "text": turn.text, "reasoning": reasoning, "images": images, "tool_calls": calls}
    return {name: value for name, value in parts.items() if value}
