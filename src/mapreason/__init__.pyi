from . import evaluation, m2sv, mapqa, notebook, osm, params, plots, stats, study, training, transfer
from ._io.errors import InputError
from .evaluation.asking import evaluate
from .evaluation.task import Task
from .m2sv.predictions import read_predictions

__all__ = [
    "InputError",
    "Task",
    "evaluate",
    "evaluation",
    "m2sv",
    "mapqa",
    "notebook",
    "osm",
    "params",
    "plots",
    "read_predictions",
    "stats",
    "study",
    "training",
    "transfer",
]
