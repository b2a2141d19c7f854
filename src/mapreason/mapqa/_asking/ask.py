"""Putting open questions to models, with their maps and without."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from ... import evaluation
from ..._core.errors import InputError
from ..._core.files import read_text
from ..._core.settings import listed
from ...evaluation._backends.python_model import as_model
from ...evaluation._log import read_manifest
from ...evaluation._models import Model
from ...evaluation._rehearsal import is_rehearsal
from .._judging.judge import logs_of
from .._judging.settings import require_writer
from .maps import map_size, open_map
from .task import MapTask
from .views import Shown, kept_side, prepare, tile_side

ZOOM = "zoom"
OPENING = "You answer a question about a map."
INSTRUCTION = 'Be brief. If you need to reason, do that first, and end with "Final answer:" and the answer alone.'


def ask(
    models: Model | Callable | Sequence[Model | Callable],
    questions: pd.DataFrame,
    folder: Path | str,
    views: str | Sequence[str] = "tiles",
    prompt: Path | str | None = None,
) -> pd.DataFrame:
    """Ask each model its first `limit` questions in each view: "tiles", "downscaled", "overview" or "blind".

    Returns a row for each run and question, with the question's columns, the reply, the `system` prompt and `message`,
    the images that were `sent`, and their `scale`, where 1 is the map's own resolution. The text of the model's own
    prompt file, or else of `prompt`, replaces our instruction after the question. No reply is asked for twice.
    A model whose solver is `zoom` has the one view "zoom": it starts from downscaled sheets, and crops the originals.
    """
    tables = []
    for model, about, asked, task in prepared_runs(
        models, questions, Path(folder), views, Path(prompt) if prompt else None
    ):
        recorded = about | {"prompt_text": task.instruction, "tile_size": tile_side(model)}
        requests = asked[["id", "system"]].assign(prompt=asked["message"], images=asked["sent"])
        named = model.model_copy(update={"name": about["run"]}) if is_rehearsal() else model
        replies = evaluation.solve(named, requests, Path(folder) / "predictions", recorded, task)
        # `seconds` stays the time that people need for the question.
        reply = replies.drop(columns=["id", "option_probabilities"]).rename(columns={"seconds": "reply_seconds"})
        rows = asked.loc[asked.index.repeat(model.repeats)].reset_index(drop=True)
        tables.append(rows.assign(**about).join(reply))
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else questions.iloc[:0].assign(run="", model="", status="", reused=False)
    )


def runs_of(models: Any, views: str | Sequence[str]) -> list[tuple[Model, dict[str, str]]]:
    """Each model in each of its views, with that run's `run`, `model` and `view`."""
    swept = [require_writer(each) for model in listed(models) for each in as_model(model).swept()]
    runs = []
    for model in swept:
        name = model.describe()["run"]
        if model.solver and model.solver.name == ZOOM:
            # It is one more view of the same model asked directly, if that is listed.
            plain = {"name": "", "limit": None, "repeats": 1, "max_images": 1, "max_dollars": None}
            twins = (x for x in swept if dict(x) | plain == dict(model.direct()) | plain)
            runs.append((model, {"run": name, "model": next(twins, model).describe()["run"], "view": ZOOM}))
        else:
            runs += [(model, {"run": f"{name}, {x}", "model": name, "view": x}) for x in dict.fromkeys(listed(views))]
    return runs


def prepared_runs(
    models: Any,
    questions: pd.DataFrame,
    folder: Path,
    views: str | Sequence[str],
    prompt: Path | None,
) -> list[tuple[Model, dict[str, str], pd.DataFrame, MapTask]]:
    """Each run with its questions as they are put."""
    runs = [(_with_kept_tiles(model, folder), about) for model, about in runs_of(models, views)]
    wanted, plans = [], []
    for model, about in runs:
        wording, text = instruction(model.prompt or prompt)
        asked, task = questions.iloc[: model.limit].reset_index(drop=True), MapTask(questions, text)
        view = "downscaled" if about["view"] == ZOOM else about["view"]
        examples = task.wanted_as_examples(model, asked["id"])
        wanted += [(paths, model, view) for paths in asked["images"]]
        wanted += [(paths, model, "blind" if view == "blind" else "downscaled") for paths in examples.values()]
        about |= {"prompt": wording + (f" + {model.solver.label()}" if model.solver else "")}
        plans.append((asked, task, examples))
    prepared, ready = iter(prepare(wanted, folder)), []
    for (model, about), (asked, task, examples) in zip(runs, plans, strict=True):
        shown = pd.DataFrame(islice(prepared, len(asked)), columns=Shown._fields)
        task.example_images = {question: next(prepared).images for question in examples}
        how = {
            "system": [f"{OPENING} {each}" for each in shown["system"]],
            "message": asked["question"] + f"\n{task.instruction}",
            "sent": shown["images"],
            "scale": shown["scale"] * [_further_scale(model, images) for images in shown["images"]],
            "n_images": shown["images"].map(len),
        }
        ready.append((model, about, asked.assign(**how), task))
    return ready


def _with_kept_tiles(model: Model, folder: Path) -> Model:
    """Unless a size is set, tiles are as large as the provider keeps them.

    A log that does not record its tile size was paid for at the common default, so that model keeps it in this folder.
    """
    side = kept_side(model)
    if side is None or model.tile_size or getattr(model, "image_size", None):
        return model
    manifests = [read_manifest(log.parent) for log in logs_of(model, folder / "predictions")]
    if any(manifest and "tile_size" not in manifest for manifest in manifests):
        return model
    return model.model_copy(update={"tile_size": side})


def _further_scale(model: Model, images: Sequence[Path]) -> float:
    """How much the last of `images` shrinks once it is cut: to the model's `image_size`, or at its provider."""
    own, kept = getattr(model, "image_size", None), kept_side(model)
    if not images or not (own or kept) or is_rehearsal():
        return 1
    size = map_size(images[-1])
    return min(1, own / max(size) if own else 1, kept / min(size) if kept else 1)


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
