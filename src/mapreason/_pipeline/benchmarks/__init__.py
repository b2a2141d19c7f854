"""The two benchmarks that a profile's `benchmark` key can name, and the notebooks of each."""

from . import m2sv, mapqa
from .base import OVERVIEW, TASKS, Benchmark

__all__ = ["NAMES", "OVERVIEW", "TASKS", "is_ours", "named", "of_notebook"]

_BENCHMARKS = {"m2sv": m2sv.BENCHMARK, "mapqa": mapqa.BENCHMARK}
NAMES = tuple(_BENCHMARKS)


def named(name: str) -> Benchmark:
    return _BENCHMARKS[name]


def of_notebook(stem: str) -> str:
    """A notebook is MapQA's if that name follows its number, as in 20_mapqa_dataset."""
    return "mapqa" if stem[2:].startswith("_mapqa_") else "m2sv"


def is_ours(stem: str) -> bool:
    """Whether a notebook is a stage of its benchmark, as opposed to a researcher's own."""
    return stem in named(of_notebook(stem)).stages
