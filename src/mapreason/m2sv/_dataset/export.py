"""A copy of a data set to publish: typed Parquet files with the images inside, or else the blueprint alone."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..._core.errors import InputError
from ..._core.files import file_digest, write_whole
from ..._migrations import read_drawing
from .._blueprint import public_ids, read_blueprint, write_blueprint
from .build import IMAGE_COLUMNS, PHOTO_TYPES, TYPES, read_dataset
from .card import card, may_share, read_about
from .stored import SPLITS

ITEMS_PER_FILE = 250
# The hub's viewer reads a group of rows whole.
ITEMS_PER_GROUP = 50


def export_dataset(blueprint: str | Path, dataset: str | Path, folder: str | Path) -> bool:
    """Write `folder` for upload to the Hugging Face hub, and return whether it holds the images.

    It always has a data card and the blueprint of the items. If any image lacks a licence, as all of Google's do, and
    all from a source of your own that has no `licence`, it has nothing else.
    """
    folder, built = Path(folder), read_dataset(dataset)
    if built.attrs["blueprint"] != file_digest(Path(blueprint)):
        raise InputError(f"{dataset} was not built from {blueprint} as it is now; build it again")
    if (folder / "manifest.json").exists() or (folder / "blueprint.jsonl").resolve() == Path(blueprint).resolve():
        raise InputError(f"{folder}: holds the data set or its blueprint; export to a folder of its own")
    plan = read_blueprint(blueprint).set_index("id", drop=False).loc[built["id"]].reset_index(drop=True)
    ids = public_ids(built)
    if not ids.equals(built["id"]):
        built = built.assign(id=ids).sort_values(["cluster", "id"])
        plan = plan.assign(id=ids, uid=plan["place"] + "|" + ids).loc[built.index]
    rows: list[Any] = built.astype(object).where(built.notna(), None).to_dict("records")
    if "sv_source" in built and rows[0]["sv_source"] != "drawn":
        # These name the panorama that was used. Its position is not ours to pass on, and is looked up again anyway.
        plan = plan.drop(columns=["sv_lat", "sv_lng"]).assign(**built[["sv_pano_id", "sv_distance_m"]])
    write_blueprint(plan, folder / "blueprint.jsonl")

    shared, splits = may_share(rows), [split for split in SPLITS if split in set(built["split"])]
    written = _write_parquet(rows, splits, folder / "data") if shared else set()
    for earlier in {path for split in SPLITS for path in folder.glob(f"data/{split}-?????-of-?????.parquet")} - written:
        earlier.unlink()
    about = read_about(Path(dataset).absolute(), rows)
    matched_walls = read_drawing(Path(dataset))["matched_walls"]
    if shared:
        text = card(rows, {split: f"data/{split}-*" for split in splits}, about, matched_walls)
    else:
        note = (
            "So this holds only `blueprint.jsonl`, from which mapreason builds the items again: set `blueprint` to it."
        )
        text = card(
            rows,
            {"train": "blueprint.jsonl"},
            about,
            matched_walls,
            f"{note} Its `split` column gives each item's split.",
        )
    write_whole(folder / "README.md", text)
    return shared


def _write_parquet(rows: list[dict[str, Any]], splits: list[str], folder: Path) -> set[Path]:
    import datasets

    types = {name: kind for name, kind in (TYPES | PHOTO_TYPES).items() if name in rows[0]}
    features = datasets.Features.from_arrow_schema(pa.schema(types))
    features.update({column: datasets.Image() for column in IMAGE_COLUMNS})
    written = set()
    for split in splits:
        part = [row for row in rows if row["split"] == split]
        starts = range(0, len(part), ITEMS_PER_FILE)
        for number, start in enumerate(starts):
            chunk = [
                row | {column: {"bytes": row[column].read_bytes(), "path": None} for column in IMAGE_COLUMNS}
                for row in part[start : start + ITEMS_PER_FILE]
            ]
            encoded, path = io.BytesIO(), folder / f"{split}-{number:05}-of-{len(starts):05}.parquet"
            pq.write_table(pa.Table.from_pylist(chunk, features.arrow_schema), encoded, row_group_size=ITEMS_PER_GROUP)
            write_whole(path, encoded.getvalue())
            written.add(path)
    return written
