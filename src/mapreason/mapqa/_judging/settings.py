"""The `views` and `calibration` keys of a profile, and what a model must be to take open questions."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..._core.errors import InputError
from ..._core.settings import Settings
from ...evaluation._backends import AnyModel
from ...evaluation._models import Model

View = Literal["tiles", "downscaled", "overview", "blind"]
GPT_4O = r"(?i)(openai/)?gpt-4o(-\d{4}-\d\d-\d\d)?"


def require_writer(model: Model) -> Model:
    """Refuse a model that can only pick among options."""
    if model.describe()["scoring"] != "generate":
        raise InputError(
            f"'{model.describe()['run']}' picks among options, and MapQA has none: "
            "use `backend: openai`, or `backend: transformers` with `scoring: generate`"
        )
    return model


Writer = Annotated[AnyModel, AfterValidator(require_writer)]


class Calibrating(Settings):
    """How the judge is measured against people."""

    ratings: int = Field(2000, ge=1, le=20_000, description="How many replies the study page offers people to rate")
    min_ratings: int = Field(30, ge=4, description="Fewer rated replies than this give no calibration")
    min_beta: float = Field(0.5, gt=0, le=1, description="A judge with a smaller slope cannot be inverted")
    published: bool = Field(False, description="Use the paper's coefficients, which are for a GPT-4o judge")
