"""A benchmark's items as they are put to a model, with all that marking a reply needs."""

from pathlib import Path
from typing import Any

from .. import m2sv, mapqa
from .._io.errors import InputError
from ..evaluation import Model
from ..m2sv import Prompt, public_ids
from ..mapqa import prepared_runs

Case = dict[str, Any]


def m2sv_cases(folder: Path, prompt: Path | None, seed: int = 0, split: str = "test") -> list[Case]:
    """From a run's `folder`, in the order in which we ask them, or from the folder of a data set."""
    if (folder / "dataset").is_dir():
        items = m2sv.built_items(folder, seed, split)
    elif (items := m2sv.read_dataset(folder).loc[lambda rows: rows["split"] == split]).empty:
        raise InputError(f"{folder}: the data set has no split '{split}'")
    asked = Prompt.read(prompt).requests(items)[["id", "prompt", "images"]]
    known = {"answer": list(items["answer"]), "cluster": list(items["cluster"]), "system": "", "question": ""}
    known["id"] = list(public_ids(items))
    return asked.assign(**known, n_options=list(items["options"].map(len))).to_dict("records")


def mapqa_cases(folder: Path, prompt: Path | None, view: str, tile_size: int | None, max_images: int) -> list[Case]:
    """From a run's `folder`, into which any missing tiles are cut."""
    if (questions := mapqa.load_questions(folder)).empty:
        raise InputError(f"{folder}: there are no MapQA questions here; give the folder in which notebook 20 has run")
    model = Model(tile_size=tile_size, max_images=max_images)
    ((_, _, asked, _),) = prepared_runs(model, questions, folder, view, prompt)
    known = asked[["id", "system", "question", "answer", "description"]].assign(cluster=asked["map"], n_options=0)
    return known.assign(prompt=asked["message"], images=asked["sent"]).to_dict("records")
