"""Write docs/keys.md, the reference of profile keys, from the docstring under each field of the settings classes."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mapreason import evaluation, params

PAGE = Path(__file__).parents[1] / "docs/keys.md"
OPENING = """\
# Profile keys

Every key that a [profile](running.md) can have. A dotted key lies inside a block, so `sampling.total` is written
`sampling: {total: 50}` in a profile and `--set sampling.total=50` on the command line. A misspelt key is refused, with
the nearest one that exists. API keys come from the environment, and never from a profile.

`python tools/keys.py` writes this page from the settings classes. To change a meaning, edit the docstring under its
field."""
HEAD = "| Key | Default | Allowed | Meaning |\n|---|---|---|---|"
PLAIN = {bool: "true or false", int: "whole number", float: "number", str: "text", Path: "path"}
LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}

Block = type[BaseModel]


@cache
def own_docstrings(block: type) -> dict[str, str]:
    """The text under each field that this class declares. Pydantic could read it, but would at every import."""
    found = {}
    for field, below in pairwise(ast.parse(inspect.getsource(block)).body[0].body):
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
            found[field.target.id] = " ".join(ast.literal_eval(below.value).split())
    return found


def meaning(block: Block, name: str) -> str:
    """A field that only changes a default has the meaning that it inherits."""
    for each in block.__mro__[: block.__mro__.index(BaseModel)]:
        if name in own_docstrings(each):
            return own_docstrings(each)[name]
    return ""


def parts(annotation: Any) -> Iterator[Any]:
    """A type, and all the types, values and constraints inside it."""
    yield annotation
    inner = annotation.metadata if isinstance(annotation, FieldInfo) else get_args(annotation)
    for each in inner:
        yield from parts(each)


def blocks_in(field: FieldInfo) -> list[Block]:
    return [each for each in parts(field.annotation) if isinstance(each, type) and issubclass(each, BaseModel)]


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}) or blocks_in(field):
        return ""
    if isinstance(value, str | Path):
        return f"`{value}`"
    return f"`{yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]}`"


def allowed(field: FieldInfo) -> str:
    """The values that a plain field takes, or else their type and range."""
    inside = [*parts(field.annotation), *field.metadata]
    if any(get_origin(each) is dict for each in inside):
        return "names and values"
    values = [f"`{value}`" for each in inside if get_origin(each) is Literal for value in get_args(each)]
    limits = {key: getattr(each, key) for each in inside for key in LIMITS if hasattr(each, key)}
    words = ", ".join(values) or next((PLAIN[each] for each in inside if isinstance(each, type) and each in PLAIN), "")
    if limits.keys() == {"ge", "le"}:
        words = f"{limits['ge']:,} to {limits['le']:,}"
    elif limits:
        words = ", ".join(f"{LIMITS[key]} {limit}" for key, limit in limits.items())
    return f"list: {words}" if is_list(field) else words


def is_list(field: FieldInfo) -> bool:
    return any(get_origin(each) is list for each in parts(field.annotation))


def section_of(block: Block) -> str:
    """The section that describes a block which several keys take, or "" for any other."""
    shared = {evaluation.Model: "models"}
    for key in ("tasks", "predictions"):
        shared[blocks_in(params.Run.model_fields[key])[0]] = key
    return next((key for kind, key in shared.items() if issubclass(block, kind)), "")


def rows(block: Block, names: list[str], prefix: str = "") -> Iterator[str]:
    """A row for each of these fields, and for the fields of each block inside them."""
    for name in names:
        field = block.model_fields[name]
        key, inner = prefix + (field.alias or name), blocks_in(field)
        is_nested = len(inner) == 1 and not section_of(inner[0])
        if not inner:
            takes = allowed(field)
        elif section := section_of(inner[0]):
            takes = f"{'list, ' if is_list(field) else ''}as in [{section}](#{section})"
        else:
            takes = "see below"
        text = meaning(block, name).replace("|", r"\|")
        yield f"| `{key}` | {default(field)} | {takes} | {text} |"
        if is_nested:
            yield from rows(inner[0], list(inner[0].model_fields), f"{key}.")


def table(block: Block, names: list[str]) -> str:
    return "\n".join([HEAD, *rows(block, names)]) if names else ""


def kinds(title: str, field: FieldInfo, chosen_by: str, common: Block = BaseModel) -> Iterator[str]:
    """A subsection for each kind of block that `field` takes, with the keys that it adds to the `common` ones."""
    for kind in blocks_in(field):
        yield f"### {title}: {', '.join(get_args(kind.model_fields[chosen_by].annotation))}"
        yield " ".join(inspect.getdoc(kind).split("\n\n")[0].split())
        inherited = () if common is BaseModel else common.model_fields
        yield table(kind, [name for name in kind.model_fields if name != chosen_by and name not in inherited])


def section(key: str, field: FieldInfo) -> Iterator[str]:
    yield f"## {key}"
    yield meaning(params.Run, key)
    block = evaluation.Model if key == "models" else blocks_in(field)[0]
    yield table(block, list(block.model_fields))
    if key == "models":
        yield "Each entry also has a `backend`, which adds the keys below."
        yield from kinds("backend", field, "backend", common=block)
        yield from kinds("solver", block.model_fields["solver"], "name")
    if key == "imagery":
        yield from kinds("street", block.model_fields["street"], "source")
        yield from kinds("overhead", block.model_fields["overhead"], "source")


def page() -> str:
    fields = params.Run.model_fields
    blocks = [key for key in fields if blocks_in(fields[key]) and section_of(blocks_in(fields[key])[0]) in ("", key)]
    pieces = [OPENING, "Blocks: " + ", ".join(f"[{key}](#{key})" for key in blocks) + "."]
    pieces += ["## Top level", table(params.Run, [key for key in fields if key not in blocks])]
    for key in blocks:
        pieces += section(key, fields[key])
    return "\n\n".join(filter(None, pieces)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
