"""The items of a benchmark built here that models and people are asked."""

from pathlib import Path

import pandas as pd

from .._errors import InputError
from .._files import file_digest, fingerprint
from ._dataset import read_dataset
from ._scores import describe_items


def built_items(folder: Path, seed: int, split: str = "test") -> pd.DataFrame:
    """One split of the data set in a run's `folder`, in the order in which its items are asked.

    The order is a seeded shuffle that visits every junction before it returns to any. The first n items are thus as
    independent as n items can be, and a run with a lower `limit` is always part of one with a higher.
    """
    dataset = read_dataset(folder / "dataset")
    blueprint = folder / "blueprint.jsonl"
    if blueprint.exists() and dataset.attrs["blueprint"] != file_digest(blueprint):
        raise InputError(f"{folder / 'dataset'} was built from an earlier blueprint; run notebook 02 again")
    items = dataset[dataset["split"] == split]
    if items.empty:
        raise InputError(f"the benchmark has no {split} items; raise sampling.{split}_share, or use a larger extract")
    # Junctions are shuffled apart from their arms, or those with more arms would tend to come first.
    items = items.assign(arm_draw=[fingerprint(seed, "item", each) for each in items["id"]]).sort_values("arm_draw")
    order = items.assign(
        visit=items.groupby("cluster").cumcount(), draw=[fingerprint(seed, each) for each in items["cluster"]]
    )
    items = order.sort_values(["visit", "draw"], ignore_index=True).drop(columns=["arm_draw", "visit", "draw"])
    return describe_items(items.assign(dataset=f"{folder.name} {split}{_pairing(dataset)}", provenance=""))


def built_pool(folder: Path, seed: int) -> pd.DataFrame:
    """The train and validation items together, mixed so that the first n hold some of each. There may be none."""
    splits = set(read_dataset(folder / "dataset")["split"])
    parts = [built_items(folder, seed, split) for split in ("train", "validation") if split in splits]
    if "train" not in splits:
        return pd.DataFrame()
    mixed = pd.concat([part.set_axis(part.index / len(part)) for part in parts]).sort_index(kind="stable")
    return mixed.reset_index(drop=True)


def _pairing(dataset: pd.DataFrame) -> str:
    """`source` speaks of the street view. Where the maps are of the other kind, the data set's name says so."""
    if "map_source" not in dataset:
        return ""
    unlike = dataset["map_source"].eq("drawn") != dataset["sv_source"].eq("drawn")
    kind = "aerial" if dataset["sv_source"].iloc[0] == "drawn" else "drawn"
    return f" ({'' if unlike.all() else 'some '}{kind} maps)" if unlike.any() else ""
