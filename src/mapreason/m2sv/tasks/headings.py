"""The free heading: which way does the view face, on a map with no arrows to choose from?"""

import random
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ...evaluation import Item, Model, Task, final_answer, read_number
from ..copies import with_new_images
from ..geometry import angle_between
from .arrows import DirectedModel

if TYPE_CHECKING:
    from ..imagery.base import Imagery

QUESTION = (
    "The first image is an overhead map, with north at the top. The second is the view from a camera at its centre, "
    "which need not look along a road. Which way does the middle of the view face, in degrees clockwise from north?"
)


def turned(items: pd.DataFrame, imagery: "Imagery", folder: Path | str, seed: int = 0) -> pd.DataFrame:
    """One of `items` for each camera, with its view made again by `imagery`, along an `answer_heading` drawn by lot.

    Views along a road would not do, since the road's line alone tells half of their headings. `items` are rows of
    `built_items` for the run in `folder`, and their arrows no longer have an answer.
    """
    cameras = items.drop_duplicates("intersection_id")
    headings = [random.Random(f"turn {seed} {name}").uniform(0, 360) for name in cameras["intersection_id"]]
    cameras = cameras.assign(answer_heading=[round(each, 1) % 360 for each in headings])
    return with_new_images(cameras, imagery, Path(folder), ["image_sv"])


class HeadingTask(Task):
    """The `answer_heading` of each of `items`, in degrees clockwise from north. An answer is right `within_deg` of it.

    Scores also have each answer's `error_deg`, from 0 to 180.
    """

    captions = ("Map, north at the top", "Street view")

    def __init__(self, items: pd.DataFrame, within_deg: float = 15) -> None:
        self.within_deg = within_deg
        self.summary = (
            "Each item is a north-up map with no arrows, and a view from its centre. The answer is the view's "
            f"heading, and is right within {within_deg:g} degrees."
        )
        super().__init__("free heading", items, unit="degrees")

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        kept = items.filter(["id", "cluster", "source", "credit", "place", "lat", "lng", "image_base", "image_sv"])
        return kept.assign(
            question=QUESTION,
            images=items[["image_base", "image_sv"]].to_numpy().tolist(),
            answer=items["answer_heading"].map("{:g}".format),
            chance=self.within_deg / 180,
        )

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        if isinstance(model, DirectedModel):
            return model.requests(items)
        return super().requests(items, model, folder, dry_run)

    def describe(self, model: Model) -> dict[str, str]:
        return model.describe() | {"prompt": "none"} if isinstance(model, DirectedModel) else super().describe(model)

    def read(self, item: Item, text: str) -> float | None:
        number = read_number(final_answer(text), "degrees", QUESTION)
        return number % 360 if isinstance(number, float) else None

    def score(self, item: Item, answer: float) -> bool:
        return angle_between(answer, float(item["answer"])) <= self.within_deg

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        graded = super().grade(replies, folder)
        return graded.assign(error_deg=angle_between(graded["pred"].astype(float), graded["answer"].astype(float)))

    def left_out_of_scores(self) -> list[str]:
        return [*super().left_out_of_scores(), "question", "image_base", "image_sv", "lat", "lng"]
