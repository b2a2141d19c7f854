from . import evaluation, m2sv, mapqa, notebook, osm, params, plots, stats, study, tasks, training, transfer
from ._integrations.inspect_tasks import inspect_task
from ._io.errors import InputError
from ._io.http import Service, UnavailableError
from ._io.settings import InputFolder
from .evaluation.task import Task
from .m2sv.predictions import read_predictions
from .tasks import evaluate

__all__ = [
    "InputError",
    "InputFolder",
    "Service",
    "Task",
    "UnavailableError",
    "evaluate",
    "evaluation",
    "inspect_task",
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
