"""The kinds of model that a profile's `backend` key can name: each one's settings, and how it answers requests."""

from typing import TYPE_CHECKING

from ..._io.settings import one_of
from ..models import Model

BACKENDS = (
    "transformers:TransformersModel",
    "openai:OpenAIModel",
    "python:PythonModel",
    "baselines:RandomModel",
    "baselines:ConstantModel",
)

if TYPE_CHECKING:
    AnyModel = Model
else:
    AnyModel = one_of("backend", __name__, BACKENDS)
