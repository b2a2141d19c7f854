"""The kinds of model that a profile's `backend` key can name: each one's settings, and how it answers requests."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, SerializeAsAny, TypeAdapter, WrapValidator

from ..models import Model
from ..solvers.base import Solver
from .baselines import ConstantModel, RandomModel
from .openai import OpenAIModel
from .python import PythonModel, as_model
from .transformers import TransformersModel


def _own_or_ours(given: Any, ours: Callable[[Any], Model]) -> Model:
    """A model or a function as it is, and a `backend` such as "mine.py:Name" with the keys that we do not know."""
    if isinstance(given, Model) or callable(given):
        return as_model(given)
    if isinstance(given, dict) and ":" in str(given.get("backend")):
        known = {field.alias or name for name, field in PythonModel.model_fields.items()}
        settings = {key: value for key, value in given.items() if key not in known} | given.get("settings", {})
        common = {key: value for key, value in given.items() if key in known}
        given = common | {"backend": "python", "function": given["backend"], "settings": settings}
    return ours(given)


if TYPE_CHECKING:
    AnyModel = Model
else:
    AnyModel = Annotated[
        TransformersModel | OpenAIModel | PythonModel | RandomModel | ConstantModel,
        Field(discriminator="backend"),
        WrapValidator(_own_or_ours),
        SerializeAsAny(),
    ]

Solver.make_model = staticmethod(lambda given: TypeAdapter(AnyModel).validate_python(given))
