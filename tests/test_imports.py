"""Imports point one way, go through public names, and close no circle, even if deferred or only for types."""

import ast
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import networkx

import mapreason

SOURCE = Path(mapreason.__file__).parent
BASE = {"_io", "_migrations"}
SHARED = {"evaluation", "osm", "plots", "stats", "study", "tasks", "training", "transfer"}
BENCHMARKS = {"m2sv", "mapqa"}
FRONT_DOOR = {"", "__main__", "cli", "lessons", "notebook", "params", "runner", "_integrations", "_pipeline"}
LAYERS = [BASE, SHARED, BENCHMARKS, FRONT_DOOR]
# lmms-eval runs a copy of this module and of those that it names, without their packages.
COPIED_OUT = "_integrations.marking"

TORCH = {"torch", "torchvision", "transformers", "peft", "trl", "bitsandbytes", "accelerate"}
RUN_A_MODEL = {
    "evaluation.backends.local",
    "m2sv.matcher_network",
    "m2sv.tasks.locate_search",
    "training.trainers",
    "evaluation.backends.cpu",
}
# These import it inside the functions that train, merge or read features.
START_A_MODEL = {"m2sv.specialist", "training.runs", "training.worker"}


class Import(NamedTuple):
    """`from source import name` in the module `user`. Our modules are named from below `mapreason`."""

    user: str
    source: str
    name: str
    is_ours: bool
    is_deferred: bool


def module_name(path):
    return ".".join(part for part in path.relative_to(SOURCE).with_suffix("").parts if part != "__init__")


def package_of(module):
    return module.partition(".")[0]


MODULES = {module_name(path) for path in SOURCE.rglob("*.py")}


@cache
def imports(pattern="*.py"):
    found = []
    for path in SOURCE.rglob(pattern):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        deferred = {inner for node in functions for inner in ast.walk(node)}
        package = ".".join(path.parent.relative_to(SOURCE.parent).parts)
        for node in ast.walk(tree):
            pairs = []
            if isinstance(node, ast.Import):
                pairs = [(alias.name, "") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                pairs = [(source, alias.name) for alias in node.names]
            for source, name in pairs:
                is_ours = package_of(source) == "mapreason"
                if is_ours:
                    source = source.partition(".")[2]
                if is_ours and (inner := f"{source}.{name}".strip(".")) in MODULES:
                    source, name = inner, ""
                found.append(Import(module_name(path), source, name, is_ours, node in deferred))
    return found


def our_imports():
    return [each for each in imports() if each.is_ours]


def module_graph():
    """A name that comes through a package's stub is an import of the module that holds it."""
    homes = {(each.user, each.name): each.source for each in imports("*.pyi")}
    return networkx.DiGraph(
        (each.user, homes.get((each.source, each.name), each.source) if each.name else each.source)
        for each in our_imports()
    )


def circles(graph):
    return sorted(sorted(group) for group in networkx.strongly_connected_components(graph) if len(group) > 1)


def test_no_modules_import_each_other_in_a_circle():
    graph = module_graph()
    assert graph.has_edge("m2sv.tasks.arrows", "evaluation.models")
    assert circles(graph) == []


def test_imports_point_down_the_layers_and_neither_benchmark_imports_the_other():
    layer = {package: number for number, packages in enumerate(LAYERS) for package in packages}
    edges = {(package_of(each.user), package_of(each.source)) for each in our_imports()}
    assert {("params", "m2sv"), ("params", "mapqa"), ("m2sv", "evaluation"), ("mapqa", "evaluation")} <= edges
    assert {(user, used) for user, used in edges if layer[used] > layer[user]} == set()
    assert edges & {("m2sv", "mapqa"), ("mapqa", "m2sv")} == set()
    assert circles(networkx.DiGraph(edges).subgraph(BASE | SHARED)) == []


def test_a_package_uses_another_through_its_public_names():
    bypasses = []
    for each in our_imports():
        package = package_of(each.source)
        if package in SHARED | BENCHMARKS and package != package_of(each.user) and each.user != COPIED_OUT:
            public = import_module(f"mapreason.{package}").__all__
            if each.source != package or each.name not in ["", *public]:
                bypasses.append(f"{each.user}: from {each.source} import {each.name}")
    assert bypasses == []


def test_torch_is_imported_only_where_a_model_runs():
    with_torch = [each for each in imports() if not each.is_ours and package_of(each.source) in TORCH]
    assert {each.user for each in with_torch} <= RUN_A_MODEL | START_A_MODEL
    heavy = with_torch + [each for each in our_imports() if each.source in RUN_A_MODEL]
    assert {each.user for each in heavy if not each.is_deferred} <= RUN_A_MODEL
