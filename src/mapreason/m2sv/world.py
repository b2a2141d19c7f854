"""What the drawn street views of a run show: for new questions with exact answers, and as counts for every view."""

import json
import os
import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write
from .._io.tables import write_csv
from ..osm import Sight
from .blueprint import read_blueprint
from .dataset import read_dataset
from .dataset_images import image_names
from .imagery.base import Item, Rendering
from .imagery.rendered import RenderedImagery

SCENES = "scenes.json"


class DrawnWorld:
    """The scenes that notebook 02 drew the street views of the run in `folder` from.

    `items` are those of its data set that have a drawn view, each with its camera's `sv_lat` and `sv_lng`. They come
    place by place, because one place's scene is in memory at a time.
    """

    def __init__(self, folder: Path | str) -> None:
        folder, remedy = Path(folder).resolve(), "run notebook 02 with --force"
        if not (folder / SCENES).is_file():
            raise InputError(f"{folder} has no drawn street views; in a profile that draws them, {remedy}")
        stored = formats.DATASET.read_json(folder / SCENES, ["extracts", "rendering"], remedy)
        extracts = {place: folder / path for place, path in stored["extracts"].items()}
        for path in extracts.values():
            if not path.is_file():
                raise InputError(f"{path.resolve()}, which the views were drawn from, is gone; {remedy}")
        self._imagery = RenderedImagery(extracts, Rendering(**stored["rendering"]))

        dataset = read_dataset(folder / "dataset")
        cameras = read_blueprint(folder / "blueprint.jsonl")[["id", "sv_lat", "sv_lng"]]
        items = dataset[dataset["source"] == "rendered"].merge(cameras, on="id", how="left")
        self.items = items.sort_values("place", kind="stable", ignore_index=True)
        for item in self.items.to_dict("records"):
            if image_names(item, self._imagery)["image_sv"] != item["image_sv"].name:
                raise InputError(f"the extract or the blueprint has changed since {item['id']} was drawn; {remedy}")

    def sight(self, item: Item) -> Sight:
        """What the street view of a row of `items` shows."""
        return self._imagery.sight(item)


# The counts are not in the data set's tables, whose bytes tell stored scores and adapters which benchmark is theirs.
FILE = "in_sight.csv"
COLUMNS = ["id", "place", "view", "within_m", "buildings", "trees"]
MOST_EMPTY_SHARE, FEWEST_TO_JUDGE = 0.25, 10


def record_sights(dataset: pd.DataFrame, imagery: RenderedImagery, folder: Path | str) -> pd.DataFrame:
    """The `buildings` and `trees` in each drawn view of the run in `folder`, `within_m` of the camera.

    The table is kept there as in_sight.csv, beside what `DrawnWorld` needs. It warns of each place where over a quarter
    of the views have no building.
    """
    folder = Path(folder)
    drawn, within_m = dataset[dataset["source"] == "rendered"], imagery.settings.map_width_m / 2
    table = drawn[["id", "place"]].assign(view=[path.name for path in drawn["image_sv"]], within_m=within_m)
    counts = _recorded(folder / FILE, within_m)
    new = table[~table["view"].isin(counts)].sort_values("place", kind="stable")  # One scene at a time.
    if len(new):
        poses = {row["id"]: row for row in read_blueprint(folder / "blueprint.jsonl").to_dict("records")}
        for item, view in progress(new[["id", "view"]].to_numpy(), description="Counting what views show"):
            counts[view] = tuple(imagery.in_sight(poses[item]).values())
    table = table.join(pd.DataFrame([counts[view] for view in table["view"]], table.index, COLUMNS[-2:]))
    if table.empty:
        (folder / FILE).unlink(missing_ok=True)
        (folder / SCENES).unlink(missing_ok=True)
        return table
    table = table.reset_index(drop=True)
    write_csv(table, folder / FILE)
    _record_scenes(imagery.as_built(folder / "dataset"), folder.resolve())
    if imagery.settings.cues.look("view").buildings:
        _warn_of_empty_views(table)
    return table


def _record_scenes(imagery: RenderedImagery, folder: Path) -> None:
    """The paths start from the run's folder, so that the project can be moved."""
    extracts = {place: Path(os.path.relpath(path, folder)).as_posix() for place, path in imagery.extracts.items()}
    rendering = imagery.settings.model_dump(mode="json", exclude={"workers"})
    content = formats.DATASET.stamp(extracts=extracts, rendering=rendering)
    atomic_write(folder / SCENES, json.dumps(content, indent=1) + "\n")


def _recorded(path: Path, within_m: float) -> dict[str, tuple[int, ...]]:
    """A view's file is named by all that shaped it, so its counts hold as long as its name does."""
    with suppress(OSError, ValueError, KeyError):
        stored = pd.read_csv(path, dtype={"buildings": int, "trees": int})
        same = stored[(stored["within_m"].astype(float) - within_m).abs() < 1e-6]
        return {view: tuple(seen) for view, *seen in same[["view", "buildings", "trees"]].itertuples(index=False)}
    return {}


def _warn_of_empty_views(table: pd.DataFrame) -> None:
    places = table["buildings"].eq(0).groupby(table["place"]).agg(empty="sum", views="size")
    bare = places[(places["empty"] > MOST_EMPTY_SHARE * places["views"]) & (places["views"] >= FEWEST_TO_JUDGE)]
    if len(bare):
        listed = "; ".join(f"{empty:,} of {views:,} in {place}" for place, empty, views in bare.itertuples())
        warnings.warn(
            f"Many street views show no building within {table['within_m'].iloc[0]:g} m: {listed}. Such items can "
            "be unanswerable. To keep only junctions with a building along every arm, pass "
            "--set sampling.min_building_share=1; or use an extract whose buildings are mapped.",
            stacklevel=3,
        )
