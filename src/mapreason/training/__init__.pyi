from .job import RESULT, Trained
from .machine import needs
from .runs import grpo, merge, sft
from .settings import Curriculum, Rl, Sft

__all__ = ["RESULT", "Curriculum", "Rl", "Sft", "Trained", "grpo", "merge", "needs", "sft"]
