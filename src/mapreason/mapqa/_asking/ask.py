"""Putting open questions to models, with their maps and without."""

from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path

import pandas as pd
from PIL import Image

from ... import evaluation
from ..._core.errors import InputError
from ..._core.files import read_text
from ..._core.settings import listed
from ...evaluation._models import Model
from .._judging.settings import require_writer
from .maps import open_map
from .views import Shown, prepare, tile_side

OPENING = "You answer a question about a map."
INSTRUCTION = 'Be brief. If you need to reason, do that first, and end with "Final answer:" and the answer alone.'


def ask(
    models: Model | Sequence[Model],
    questions: pd.DataFrame,
    folder: Path | str,
    views: str | Sequence[str] = "tiles",
    prompt: Path | None = None,
) -> pd.DataFrame:
    """Ask each model its first `limit` questions in each view: "tiles", "downscaled", "overview" or "blind".

    Returns a row for each run and question, with the question's columns, the reply, the `system` prompt and `message`,
    the images that were `sent`, and their `scale`, where 1 is the map's own resolution. The text of the model's own
    prompt file, or else of `prompt`, replaces our instruction after the question. No reply is asked for twice.
    """
    runs = list(product(map(require_writer, listed(models)), dict.fromkeys(listed(views))))
    instructions = [instruction(model.prompt or prompt) for model, _ in runs]
    wanted = [(paths, model, view) for model, view in runs for paths in questions["images"].iloc[: model.limit]]
    prepared, tables = iter(prepare(wanted, Path(folder))), []
    for (model, view), (wording, text) in zip(runs, instructions, strict=True):
        asked = questions.iloc[: model.limit].reset_index(drop=True)
        shown = pd.DataFrame(islice(prepared, len(asked)), columns=Shown._fields)
        system, message = [f"{OPENING} {each}" for each in shown["system"]], asked["question"] + f"\n{text}"
        requests = asked[["id"]].assign(prompt=message, images=shown["images"], system=system)
        name = model.describe()["run"]
        about = {"run": f"{name}, {view}", "model": name, "view": view, "prompt": wording}
        replies = evaluation.evaluate(model, requests, Path(folder) / "predictions", about | {"prompt_text": text})
        # A local model shrinks each image once more if its `image_size` is less than a tile.
        scale = shown["scale"] * min(1, (getattr(model, "image_size", None) or float("inf")) / tile_side(model))
        how = {"system": system, "message": message, "sent": shown["images"], "scale": scale}
        # `seconds` stays the time that people need for the question.
        reply = replies.drop(columns=["id", "option_probabilities"]).rename(columns={"seconds": "reply_seconds"})
        tables.append(asked.assign(**about, **how, n_images=shown["images"].map(len)).join(reply))
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else questions.iloc[:0].assign(run="", model="", status="", reused=False)
    )


def instruction(prompt: Path | None) -> tuple[str, str]:
    """The name and text of the instruction on how to answer."""
    if prompt is None:
        return "default", INSTRUCTION
    if not (text := read_text(prompt).strip()):
        raise InputError(f"{prompt}: the prompt file is empty")
    return prompt.stem, text


def show_map(path: Path | str, width: int = 1000) -> Image.Image:
    """A map of any size, scaled down to at most `width` pixels a side."""
    image = open_map(Path(path))
    image.thumbnail((width, width), Image.Resampling.LANCZOS)
    return image
