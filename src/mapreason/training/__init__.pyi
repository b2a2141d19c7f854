from .job import RESULT, Trained
from .runs import grpo, merge, needs, sft
from .settings import Curriculum, Rl, Sft

__all__ = ["RESULT", "Curriculum", "Rl", "Sft", "Trained", "grpo", "merge", "needs", "sft"]
