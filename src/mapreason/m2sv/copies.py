"""Copies of items that are photographs: their drawn twins, and two controls. Each function goes from items to items.

The items are rows of `built_items`, and keep their ids, letters and answers, so that scores can be paired.
"""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._io.errors import InputError
from ..evaluation import Drawings
from .blueprint import read_blueprint
from .dataset_card import LICENCE_COLUMNS
from .geometry import angle_between
from .imagery.base import DRAWN_CREDIT
from .tasks.probe_kinds import arrows_alone

if TYPE_CHECKING:
    from .imagery.base import Imagery
    from .imagery.rendered import RenderedImagery

FOLDER = "photographs"
ALIKE_DEG = 30
MOST_PHOTOGRAPHS = 1000  # The test items that notebook 16 asks about, and that its bill counts.


def twins(items: pd.DataFrame, scenes: "RenderedImagery", folder: Path | str, dry_run: bool = False) -> pd.DataFrame:
    """`items` of the run in `folder`, drawn from where each camera stood. Those that no extract covers are left out.

    A map that was drawn already is kept, so that only the view differs. A `dry_run` names the pictures and draws none.
    """
    by_place: list[Any] = items.sort_values("place", kind="stable").to_dict("records")
    covered = items[items["id"].isin([item["id"] for item in by_place if _is_covered(item, scenes)])]
    if covered.empty:
        return covered
    has_drawn_maps = "map_source" in covered and (covered["map_source"] == "drawn").all()
    columns = ["image_sv"] if has_drawn_maps else ["image_base", "image_map", "image_sv"]
    drawn = with_new_images(covered, scenes, Path(folder), columns, dry_run)
    drawn = drawn.assign(source="rendered", credit=DRAWN_CREDIT, sv_source="drawn", map_source="drawn")
    return _renamed(drawn.assign(**dict.fromkeys(LICENCE_COLUMNS, "ODbL-1.0")), "twins")


def _is_covered(item: dict[str, Any], scenes: "RenderedImagery") -> bool:
    try:
        scenes.sight(item | {"sv_lat": item["lat"], "sv_lng": item["lng"]})
    except InputError:
        return False
    return True


def with_new_images(
    items: pd.DataFrame, imagery: "Imagery", folder: Path, columns: list[str], dry_run: bool = False
) -> pd.DataFrame:
    """`items` with the image `columns` made by `imagery`, from each one's camera along its `answer_heading`.

    An item whose pictures cannot be had is left out.
    """
    from .dataset_images import Job, Workers, image_names

    blueprint: list[Any] = read_blueprint(folder / "blueprint.jsonl").to_dict("records")
    planned, home = {row["id"]: row for row in blueprint}, folder.absolute() / FOLDER / "images"
    poses = [planned[row.id] | {"answer_heading": row.answer_heading} for row in items.itertuples()]
    paths = [{column: home / name for column, name in image_names(pose, imagery).items()} for pose in poses]
    made = items.assign(**{column: [each[column] for each in paths] for column in columns})
    if dry_run:
        return made.reset_index(drop=True)
    with Workers(imagery) as workers:
        for pose, own in sorted(zip(poses, paths, strict=True), key=lambda pair: pair[0]["place"]):
            workers.submit([Job(x, own[x], pose, own["image_base"]) for x in columns if not own[x].exists()])
        failed = workers.finish()
    return made[~made[columns].isin(list(failed)).any(axis="columns")].reset_index(drop=True)


def view_only(items: pd.DataFrame, folder: Path | str, dry_run: bool = False) -> pd.DataFrame:
    """`items` with their arrows on plain grey in place of the map. The pictures are kept in the run's `folder`."""
    drawings = Drawings(Path(folder).absolute() / FOLDER / "images", own=False, dry_run=dry_run)
    maps = [
        drawings.add(arrows_alone, item.image_map, [float(each) for each in item.azimuths], list(item.labels))
        for item in items.itertuples()
    ]
    if not dry_run:
        drawings.make()
    return _renamed(items.assign(image_map=maps), "view only")


def shuffled(items: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """`items`, each with the view of another cluster, drawn by lot from those that face within 30° of its own.

    The view then fits nothing on the map, and keeps whatever tells its heading, such as the sun. Where no view faces
    so nearly the same way, the nearest is taken. Items that are all of one cluster give none.
    """
    if items["cluster"].nunique() < 2:
        return _renamed(items.iloc[:0], "shuffled")
    views = []
    for item in items.itertuples():
        others = items[items["cluster"] != item.cluster]
        turns = angle_between(others["answer_heading"], item.answer_heading)
        alike = others["image_sv"][turns <= max(ALIKE_DEG, min(turns))]  # type: ignore[call-overload]
        views.append(random.Random(f"shuffle {seed} {item.id}").choice(list(alike)))
    return _renamed(items.assign(image_sv=views), "shuffled")


def _renamed(items: pd.DataFrame, kind: str) -> pd.DataFrame:
    """A copy is asked under another id. In a log it would otherwise look like its original, drawn again by mistake."""
    return items.assign(dataset=items["dataset"] + f", {kind}", request=items["id"] + f" {kind}")
