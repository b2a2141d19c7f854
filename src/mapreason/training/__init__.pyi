from .job import RESULT, Trained
from .machine import needs
from .planning import Shape, disk_gb, memory_gb, planned_steps, smaller_batches
from .runs import grpo, merge, sft
from .settings import Curriculum, Rl, Sft
from .teaching import examples, splits, teach

__all__ = [
    "RESULT",
    "Curriculum",
    "Rl",
    "Sft",
    "Shape",
    "Trained",
    "disk_gb",
    "examples",
    "grpo",
    "memory_gb",
    "merge",
    "needs",
    "planned_steps",
    "sft",
    "smaller_batches",
    "splits",
    "teach",
]
