"""The items of a benchmark built here that models and people are asked."""

from pathlib import Path

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import file_digest
from .._scoring.scores import describe_items
from .asking import dataset_name, in_asking_order
from .build import read_dataset


def built_items(folder: Path | str, seed: int, split: str = "test") -> pd.DataFrame:
    """One split of the data set in a run's `folder`, in the order in which its items are asked.

    The order is a seeded shuffle that visits every junction before it returns to any. The first n items are thus as
    independent as n items can be, their answers are nearly balanced, and a lower `limit` is always part of a higher.
    """
    folder = Path(folder)
    dataset = read_dataset(folder / "dataset")
    blueprint = folder / "blueprint.jsonl"
    if blueprint.exists() and dataset.attrs["blueprint"] != file_digest(blueprint):
        raise InputError(f"{folder / 'dataset'} was built from an earlier blueprint; run notebook 02 again")
    items = dataset[dataset["split"] == split]
    if items.empty:
        raise InputError(f"the benchmark has no {split} items; raise sampling.{split}_share, or use a larger extract")
    name = dataset_name(folder / "dataset", split, dataset)
    return describe_items(in_asking_order(items, seed, folder / "dataset").assign(dataset=name, provenance=""))


def built_pool(folder: Path, seed: int) -> pd.DataFrame:
    """The train and validation items together, mixed so that the first n hold some of each. There may be none."""
    splits = set(read_dataset(folder / "dataset")["split"])
    parts = [built_items(folder, seed, split) for split in ("train", "validation") if split in splits]
    if "train" not in splits:
        return pd.DataFrame()
    mixed = pd.concat([part.set_axis(part.index / len(part)) for part in parts]).sort_index(kind="stable")
    return mixed.reset_index(drop=True)
