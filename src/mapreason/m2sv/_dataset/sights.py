"""What each drawn street view shows, and a warning where many show little."""

import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ..._core.progress import progress
from ..._core.tables import write_csv
from .._blueprint import read_blueprint
from .._imagery.rendered import RenderedImagery

# Not in the data set's tables, whose bytes tell stored scores and adapters which benchmark they belong to.
FILE = "in_sight.csv"
COLUMNS = ["id", "place", "view", "within_m", "buildings", "trees"]
MOST_EMPTY_SHARE, FEWEST_TO_JUDGE = 0.25, 10


def record_sights(dataset: pd.DataFrame, imagery: RenderedImagery, folder: Path | str) -> pd.DataFrame:
    """The `buildings` and `trees` in each drawn view of the run in `folder`, `within_m` of the camera.

    The table is kept there as in_sight.csv. It warns of each place where over a quarter of the views have no building.
    """
    folder = Path(folder)
    drawn, within_m = dataset[dataset["source"] == "rendered"], imagery.settings.map_width_m / 2
    table = drawn[["id", "place"]].assign(view=[path.name for path in drawn["image_sv"]], within_m=within_m)
    counts = _recorded(folder / FILE, within_m)
    if len(new := table[~table["view"].isin(counts)].sort_values("place", kind="stable")):  # One scene at a time.
        poses = {row["id"]: row for row in read_blueprint(folder / "blueprint.jsonl").to_dict("records")}
        for item, view in progress(new[["id", "view"]].to_numpy(), description="Counting what views show"):
            counts[view] = tuple(imagery.in_sight(poses[item]).values())
    table = table.join(pd.DataFrame([counts[view] for view in table["view"]], table.index, COLUMNS[-2:]))
    if table.empty:
        (folder / FILE).unlink(missing_ok=True)
        return table
    write_csv(table := table.reset_index(drop=True), folder / FILE)
    if imagery.settings.cues.look("view").buildings:
        _warn_of_empty_views(table)
    return table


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
