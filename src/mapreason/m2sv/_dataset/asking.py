"""How a built data set's items are put to models and people: in which order, and under which name."""

from pathlib import Path

import pandas as pd

from ..._core.files import fingerprint
from ..._migrations import keeps_first_order, read_drawing
from .card import read_about

MATCHED_WALLS = " (matched walls)"


def dataset_name(dataset: Path, split: str, items: pd.DataFrame) -> str:
    """The name that tables give a split of the folder `dataset`. It tells what sets its scores apart from others."""
    name = f"{dataset.absolute().parent.name} {split}"
    if read_drawing(dataset)["matched_walls"]:
        return name + MATCHED_WALLS
    if "map_source" not in items:
        return name
    # `source` speaks of the street view alone.
    unlike = items["map_source"].eq("drawn") != items["sv_source"].eq("drawn")
    if not unlike.any():
        return name
    kind = "aerial" if items["sv_source"].iloc[0] == "drawn" else "drawn"
    return f"{name} ({kind} maps)" if unlike.all() else f"{name} (some {kind} maps)"


def as_asked(items: pd.DataFrame, spread: bool) -> pd.DataFrame:
    """Rows of `read_dataset` with their `dataset` name. If `spread`, in the order that their profile asks them."""
    homes = items["image_map"].map(lambda path: Path(path).absolute().parent)
    names = {home: dataset_name(home.parent, home.name, items) for home in homes.unique()}
    items = items.assign(dataset=homes.map(names))
    if not spread or items.empty:
        return items
    dataset = homes.iloc[0].parent
    seed = read_about(dataset, [])["settings"].get("seed", 0)
    return in_asking_order(items, seed, dataset)


def in_asking_order(items: pd.DataFrame, seed: int, dataset: Path) -> pd.DataFrame:
    """A shuffle that visits every junction before it returns to any, and spreads each answer evenly.

    Left to luck, one letter can be right for half of a short run, and a model that always says it looks skilled.
    """
    items = items.reset_index(drop=True)
    keys = items[["cluster", "answer"]].assign(
        draw=[fingerprint(seed, each) for each in items["cluster"]], options=items["options"].map(len)
    )
    # Each junction starts one letter further on than the last.
    turn = keys.groupby("options")["draw"].rank(method="dense")
    steps = (keys["answer"].map(ord) - turn) % keys["options"]
    offset = pd.Series(0.5, keys.index)
    if not keeps_first_order(dataset, items["id"]):
        # Without these lots the answers would run A, B, C, A, ..., both down the rows and within a junction.
        steps = _lots(items, seed, "visit").where(steps > 0, -1)
        keys["draw"], offset = _lots(items, seed, "rank"), _lots(items, seed, "offset")
    keys["visit"] = steps.groupby(keys["cluster"]).rank(method="first")
    # Within a round of visits, each kind of answer is spread evenly from start to end.
    kinds = keys.groupby(["visit", "options", "answer"])["draw"]
    keys["place"] = (kinds.rank(method="first") - offset) / kinds.transform("size")
    return items.loc[keys.sort_values(["visit", "place", "draw"]).index].reset_index(drop=True)


def _lots(items: pd.DataFrame, seed: int, purpose: str) -> pd.Series:
    """A number from 0 to 1 for each item."""
    return items["id"].map(lambda item: int(fingerprint(seed, purpose, item)[:12], 16) / 16**12)
