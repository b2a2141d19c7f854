"""A function of the user's, given as itself or by name: finding it, and telling one version of it from the next."""

import ast
import asyncio
import importlib
import inspect
import os
import re
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, PlainSerializer

from .errors import InputError
from .files import file_digest, find, fingerprint, root
from .own_files import Watch, is_installed

MAX_ERROR_CHARACTERS = 300


class Loaded(NamedTuple):
    function: Callable
    version: str
    watch: Watch


# By the name of a named function, and by the version of one that is given as itself.
_loaded: dict[str, Loaded] = {}
_watches: dict[str, Watch] = {}
# The version of each function that is being called, by id; and the version that a state left by its calls counts as.
_in_use: dict[int, str] = {}
_left_by_calls: dict[str, str] = {}
# What the user's functions have put on `sys.path`.
_added_folders: set[str] = set()


def _named_well(given: Any) -> Any:
    if callable(given):
        return given
    place, _, name = str(given).rpartition(":")
    is_module = all(part.isidentifier() for part in place.split("."))
    if not (place.endswith(".py") or is_module) or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("give a file or a module and then a name, as in my_model.py:answer or package.module:answer")
    if place.endswith(".py") and not find(place).is_file():
        raise ValueError(f"there is no file {place}")
    return given


def function_name(function: Callable | str) -> str:
    """As in "my_model.py:answer", with no folder, or the name of a function that was given as itself."""
    if isinstance(function, str):
        return Path(function).name
    return getattr(function, "__name__", type(function).__name__)


def _as_text(function: Callable | str) -> str:
    return function if isinstance(function, str) else function_name(function)


Function = Annotated[Any, AfterValidator(_named_well), PlainSerializer(_as_text, when_used="json")]


def function_version(function: Callable | str, once_loaded: bool = False) -> str:
    """A digest of a named function's file and of the user's files that it imports, or of a given function's code.

    It is found without running anything. So it covers what the function adds to `sys.path` only `once_loaded`.
    """
    if isinstance(function, str):
        return fingerprint(function.rpartition(":")[2], sorted(map(file_digest, _sources(function, once_loaded))))
    if id(function) in _in_use:
        return _in_use[id(function)]
    digest, texts, imported = _hashed(function)
    version = _left_by_calls.get(digest, digest)
    watch = _watches.setdefault(version, Watch(root(), texts))
    for file in imported - set(map(str, watch.digests)):
        watch.opened(file, reads=True, writes=False)
    return version


def _hashed(function: Callable) -> tuple[str, set[str], set[str]]:
    from .code_hash import CodeHash

    try:
        hashed = CodeHash(function)
    except Exception as error:  # Each value that cannot be pickled refuses in its own way.
        warnings.warn(
            f"{function_name(function)} uses a value that cannot be compared from run to run ({error}), so nothing "
            "that it gave is reused. Make that value in a function under `@functools.cache`.",
            stacklevel=1,
        )
        return uuid.uuid4().hex, set(), set()
    return hashed.digest, hashed.texts, hashed.imported


@contextmanager
def being_called(function: Callable | str) -> Iterator[None]:
    """A block within which a function may change its own values, such as a cache, and keep its `function_version`."""
    if isinstance(function, str) or id(function) in _in_use:
        yield
        return
    _in_use[id(function)] = function_version(function)
    try:
        yield
    finally:
        version = _in_use.pop(id(function))
        _left_by_calls[_hashed(function)[0]] = version


def home_of(function: Callable | str) -> Path:
    """The folder of the file that a function is named by, or else the project's."""
    place = function.rpartition(":")[0] if isinstance(function, str) else ""
    return find(place).parent if place.endswith(".py") else root()


def load_function(function: Callable | str) -> Loaded:
    """The function as its files are now. They are run again only once they, or what they opened, have changed."""
    version = function_version(function)
    if not isinstance(function, str):
        _forget_modules(_watches[version].changed())
        return Loaded(function, version, _watches[version])
    key, (place, _, name) = f"{home_of(function)}:{function}", function.rpartition(":")
    last = _loaded.get(key)
    if last and last.version == version and not last.watch.changed():
        return last
    sources = _sources(function, once_loaded=True)
    watch = Watch(home_of(function), (), _sources(function))
    try:
        with watched(watch):
            module = outside_event_loop(_import_afresh, place, sources)
    except (Exception, SystemExit) as error:
        raise InputError(f"{function} cannot be loaded: {describe_error(error)}") from None
    for path in _sources(function, once_loaded=True):
        watch.opened(str(path), reads=True, writes=False)
        watch.texts |= {x.value for x in _nodes(path) if isinstance(x, ast.Constant) and isinstance(x.value, str)}
    try:
        _loaded[key] = Loaded(attrgetter(name)(module), version, watch)
    except AttributeError:
        raise InputError(f"{place} has no function '{name}'") from None
    return _loaded[key]


@contextmanager
def watched(watch: Watch, images: Sequence[Path] = ()) -> Iterator[None]:
    """A block in which the user's code runs, perhaps on a request's `images`."""
    folders = set(sys.path)
    try:
        with watch.watching(images):
            yield
    finally:
        _added_folders.update(set(sys.path) - folders)


def outside_event_loop(function: Callable, *arguments: Any) -> Any:
    """Call it where `asyncio.run` works, which it does not in the thread that runs a notebook's cells."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        pool = ThreadPoolExecutor(1)
        called = pool.submit(function, *arguments)
        pool.shutdown(wait=False)
        return called.result()
    return function(*arguments)


def check_call(function: Callable | str, arguments: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Refuse a function that cannot be called with these positional `arguments` and keyword `settings`."""
    loaded = load_function(function).function if isinstance(function, str) else function
    try:
        with suppress(ValueError):  # A compiled function may not tell what it takes.
            inspect.signature(loaded).bind(*arguments, **settings)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{key}=..." for key in settings)])
        raise InputError(f"{_as_text(function)} cannot be called with ({call}): {error}") from None


def describe_error(error: BaseException) -> str:
    """One line, with the place in the user's own code and without any key that the environment holds."""
    said = " ".join(f"{type(error).__name__}: {error}".split())
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            said = said.replace(value, "[key]")
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not is_installed(each.filename) and not each.filename.startswith("<frozen")]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return said[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode().rstrip(": ") + where


def _forget_modules(files: set[Path]) -> None:
    """Have these files of the user's run again when they are next imported."""
    own = {os.path.normpath(path) for path in files if path.suffix == ".py" and not is_installed(path)}
    stems = {Path(path).stem for path in own}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not file or name == "__main__":
            continue
        # Another model's folder may have a file of the same name.
        if os.path.normpath(file) in own or (name in stems and not is_installed(file)):
            del sys.modules[name]
    for path in own:  # Bytecode is matched by the second and the size, which a quick edit may leave alone.
        with suppress(OSError):
            Path(cache_from_source(path)).unlink()


def _import_afresh(place: str, sources: set[Path]) -> Any:
    _forget_modules(sources.union(*(each.watch.digests for each in _loaded.values())))
    folder = str(find(place).parent if place.endswith(".py") else root())
    sys.path[:] = dict.fromkeys([folder, *sys.path])
    importlib.invalidate_caches()
    if not place.endswith(".py"):
        return importlib.import_module(place)
    spec: Any = spec_from_file_location(f"_own_{fingerprint(str(find(place)))}", find(place))
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _sources(function: str, once_loaded: bool = False) -> set[Path]:
    """The file that holds a named function, and all that it imports of the user's, found without running any."""
    place = function.rpartition(":")[0]
    folders = [str(home_of(function)), *(each for each in sys.path if once_loaded or each not in _added_folders)]
    waiting = [find(place)] if place.endswith(".py") else list(_files_of(place, folders))
    if not waiting:
        raise InputError(
            f"{function}: there is no module {place}; install it, or give its file, as in my_model.py:name"
        )
    found: set[Path] = set()
    while waiting:
        found.add(path := waiting.pop())
        waiting += [each for each in _imported_by(path, folders) if each not in found and not is_installed(each)]
    return found


def _nodes(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # Loading it will say so.
        return []


def _imported_by(path: Path, folders: list[str]) -> Iterator[Path]:
    for node in _nodes(path):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, parent = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                name = f"{parent}.{alias.name}" if parent else alias.name
                yield from _files_of(name, [str(path.parents[level - 1])] if level else folders)


def _files_of(module: str, folders: list[str]) -> Iterator[Path]:
    """The files of a module and of the packages that hold it."""
    for depth, part in enumerate(module.split(".")):
        spec = PathFinder.find_spec(part, folders)
        if spec is None and not depth:
            # An editable install may have a finder of its own.
            finders = (each for each in sys.meta_path if each is not PathFinder)
            spec = next(filter(None, (each.find_spec(part, None) for each in finders)), None)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            yield Path(spec.origin)
        # A namespace package's own list needs its parent to have been imported.
        is_namespace = not spec.has_location
        beneath = (str(Path(each, part)) for each in folders) if is_namespace else spec.submodule_search_locations
        folders = list(beneath or ())
