from . import evaluation, m2sv, mapqa, notebook, osm, params, plots, stats, study, tasks, training, transfer
from ._io.errors import InputError
from .evaluation.task import Task
from .m2sv.predictions import read_predictions
from .tasks import evaluate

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
    "tasks",
    "training",
    "transfer",
]
