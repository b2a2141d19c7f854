"""What notebook 14 would ask, from the settings alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...evaluation._models import Model
from .._imagery.rendering_settings import Rendering
from .cameras import read_photographs
from .grid import border
from .replies import prompt
from .settings import FOLDER, MAX_PHOTOGRAPH_SIDE, Locating, chosen_models


class Planned(NamedTuple):
    """The items of one map width. Each has this `prompt`, and a map and a view of these (width, height) in pixels."""

    model: Model
    width_m: int
    items: int
    prompt: str
    image_sizes: tuple[tuple[int, int], tuple[int, int]]
    logs: Path


def planned_requests(
    settings: Locating | None, models: Sequence[Model], rendering: Rendering, data: Path
) -> list[Planned]:
    """The most that is asked of each model at each width, before its `samples` and `solver`. It writes nothing.

    `logs` is the folder that `solve` is given.
    """
    if settings is None:
        return []
    cameras, view = settings.cameras, (rendering.size,) * 2
    if settings.photographs:
        cameras, view = min(cameras, len(read_photographs(settings.photographs))), (MAX_PHOTOGRAPH_SIDE,) * 2
    sides = {width: settings.side(width, rendering.size) for width in settings.widths_m}
    return [
        Planned(
            model,
            width,
            min(cameras, model.limit or cameras),
            prompt(width, rendering.fov),
            ((side + 2 * border(side),) * 2, view),
            data / FOLDER / "predictions",
        )
        for model in chosen_models(settings, models)
        for width, side in sides.items()
    ]
