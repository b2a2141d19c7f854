"""The ways of asking that a model's `solver` key can name."""

from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import BeforeValidator

from ..._io.settings import one_of, unknown_key
from .base import Solver

SOLVERS = (
    "builtin:Vote",
    "builtin:FewShot",
    "builtin:HeadingUp",
    "zoom:Zoom",
    "builtin:Escalate",
    "builtin:OwnSolver",
)
_KINDS = one_of("name", __name__, SOLVERS)
_NAMES = [kind.model_fields["name"].default for kind in get_args(get_args(_KINDS)[0])]


def _spelt_out(given: Any) -> Any:
    """`solver: vote` is short for `{name: vote}`, and `solver: mine.py:solve` for `{function: mine.py:solve}`."""
    given = {"name": given} if isinstance(given, str) or callable(given) else given
    if not isinstance(given, dict):
        return given
    name = given.get("name", "python" if "function" in given else "")
    if callable(name) or ":" in str(name):
        return given | {"name": "python", "function": name}
    if name not in _NAMES:
        raise ValueError(unknown_key(name, _NAMES).replace("key", "solver"))
    return given | {"name": name}


if TYPE_CHECKING:
    AnySolver = Solver
else:
    AnySolver = Annotated[_KINDS, BeforeValidator(_spelt_out)]
