"""Proving each hosted model's name, key and settings before any real money is spent."""

from collections.abc import Iterable
from pathlib import Path

from ._models import Model


def prove(models: Iterable[Model], folder: Path, buying_imagery: bool = False, text_only: Iterable[Model] = ()) -> None:
    """Send one cheap request to each distinct hosted model, and raise InputError naming all that fail.

    `folder` is the run's data folder. Those of `models` that are also in `text_only`, such as judges, get no image.
    """
    raise NotImplementedError
