"""The benchmarks that a profile's `benchmark` key can name. The first takes any notebook that names no other."""

import pkgutil

from .base import TASKS, Benchmark

__all__ = ["NAMES", "TASKS", "is_ours", "named", "of_notebook"]

NAMES = (
    "m2sv",
    "mapqa",
)


def named(name: str) -> Benchmark:
    """Each is the BENCHMARK of the module of its name, which is imported only when it is needed."""
    return pkgutil.resolve_name(f"{__name__}.{name}:BENCHMARK")


def of_notebook(stem: str) -> str:
    """A notebook belongs to the benchmark whose name follows its number, as in 20_mapqa_dataset."""
    return next((name for name in NAMES if stem[2:].startswith(f"_{name}_")), NAMES[0])


def is_ours(stem: str) -> bool:
    """Whether a notebook is a stage of its benchmark, as opposed to a researcher's own."""
    return stem in named(of_notebook(stem)).stages
