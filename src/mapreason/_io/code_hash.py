"""A digest of a function in memory and of the values that it uses, which is the same in every process.

The pickler behind the fingerprints of `datasets` does the work. It takes what can be imported by its name alone, so
here it is told to look inside the user's own modules too.
"""

import dis
import hashlib
import sys
from functools import cached_property
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from datasets.utils._dill import Pickler
from dill.detect import nestedglobals

from .own_files import is_installed

# Of a larger tensor, this many evenly spaced numbers count.
TENSOR_SAMPLE = 4096


class CodeHash(Pickler):
    """`digest` is that of `function`. It reaches these `functions` and `modules` of the user's, and these `texts`."""

    def __init__(self, function: Any) -> None:
        hasher = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hasher.update), protocol=4, recurse=True)
        self.functions: list[FunctionType] = []
        self.modules: list[ModuleType] = []
        self.imported: set[str] = set()  # The files of modules that are loaded, and imported inside a function.
        self.texts: set[str] = set()
        self.dump(function)
        self.digest = hasher.hexdigest()[:16]

    def memoize(self, value: Any) -> None:
        """Whether equal constants are also the same object differs from one kernel to the next."""
        if not isinstance(value, tuple | bytes | frozenset | CodeType):
            super().memoize(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, str | PurePath) and "." in str(value):
            self.texts.add(str(value))
        parts = self._parts(value)
        # As the state of an empty object, the parts may refer back to the value.
        return NotImplemented if parts is None else (object, (), parts)

    def _parts(self, value: Any) -> Any:
        """What counts of a value, or None to leave it to the library."""
        if isinstance(value, CodeType):  # Without its file and line numbers.
            names = (step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME")
            self.imported.update(filter(None, (getattr(sys.modules.get(name), "__file__", "") for name in names)))
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, FunctionType) and _is_own(value.__globals__):
            self.functions.append(value)
            return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), _enclosed(value), used(value)
        if isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):  # A library's decorator.
            return value.__code__.co_qualname, _enclosed(value)
        if isinstance(value, ModuleType) and _is_own(vars(value)):
            self.modules.append(value)
            return _members(value)
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            is_own = _is_own(getattr(sys.modules.get(value.__module__), "__dict__", {}))
            return (value.__qualname__, value.__bases__, _members(value)) if is_own else None
        if isinstance(value, frozenset):
            return [set(value)]
        if isinstance(value, MethodType | BuiltinMethodType):
            # `random.choice` is a method of a hidden object, which each kernel seeds differently.
            library, name = type(value.__self__).__module__, value.__name__
            if "random" in library and value is getattr(sys.modules[library], name, None):
                return library, name
        if isinstance(value, cached_property):
            return [value.func]
        if hasattr(type(value), "cache_info"):
            return [value.__wrapped__]
        if isinstance(getattr(type(value), "base_url", None), property):  # A client, which holds a key and sockets.
            return type(value), str(value.base_url)
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            step = value.numel() // TENSOR_SAMPLE + 1
            return list(value.shape), "" if value.is_meta else str(value.flatten()[::step].tolist())
        return None


def used(function: FunctionType) -> dict[str, Any]:
    """The globals that a function uses."""
    names = sorted(nestedglobals(function.__code__))
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _enclosed(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _members(holder: type | ModuleType) -> list[tuple[str, Any]]:
    members = sorted(vars(holder).items())
    return [(name, x) for name, x in members if isinstance(x, FunctionType) or not name.startswith(("__", "_abc_"))]


def _is_own(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a notebook, or of a file that is not installed."""
    place = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    return namespace.get("__name__", "__main__") == "__main__" or bool(place and not is_installed(place))
