from ._loop import evaluate
from ._models import ConstantModel, OpenAIModel, RandomModel, TransformersModel
from ._tables import leaderboard, on_shared_items

__all__ = [
    "ConstantModel",
    "OpenAIModel",
    "RandomModel",
    "TransformersModel",
    "evaluate",
    "leaderboard",
    "on_shared_items",
]
