from ._export import merge
from ._machine import needs
from ._runs import grpo, sft
from ._settings import Rl, Sft
from ._trained import Trained

__all__ = ["Rl", "Sft", "Trained", "grpo", "merge", "needs", "sft"]
