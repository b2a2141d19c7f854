from ._backends.baselines import ConstantModel, RandomModel
from ._backends.openai_model import OpenAIModel
from ._backends.transformers_model import TransformersModel
from ._loop import evaluate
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
