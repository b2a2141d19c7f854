"""The data set: a folder of JPEG files and tables that `datasets.load_dataset` opens as it is."""

import io
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from .._errors import InputError
from .._files import file_digest, write_whole
from ._blueprint import read_blueprint

if TYPE_CHECKING:
    from ._imagery import Imagery, Item

FORMAT_VERSION = 1
SPLITS = ("train", "validation", "test")
IMAGE_COLUMNS = ("image_map", "image_sv", "image_base")
QUESTION = (
    "The first image is a north-up map of a junction, with a lettered arrow along each road. "
    "The second is a street view from that junction. Along which arrow does the camera face?"
)
_TEXT, _NUMBER = pa.string(), pa.float64()
_TYPES = {
    **{"id": _TEXT, "image_map": _TEXT, "image_sv": _TEXT, "question": _TEXT, "options": pa.list_(_TEXT)},
    **{"answer": _TEXT, "image_base": _TEXT, "intersection_id": _TEXT, "cluster": _TEXT, "place": _TEXT},
    **{"lat": _NUMBER, "lng": _NUMBER, "azimuths": pa.list_(_NUMBER), "labels": pa.list_(_TEXT)},
    **{"answer_heading": _NUMBER, "source": _TEXT, "credit": _TEXT},
}
# `datasets` turns a column named NAME_file_name into the image column NAME.
_STORED = {column: f"{column}_file_name" if column in IMAGE_COLUMNS else column for column in _TYPES}
_TABLE, _MANIFEST = "metadata.parquet", "manifest.json"


def build_dataset(blueprint: str | Path, imagery: "Imagery", folder: str | Path) -> pd.DataFrame:
    """Make the images of the blueprint file `blueprint` in `folder`, and return the data set as `read_dataset` does.

    Only missing images are made, and none is ever replaced or removed. The result's `attrs` count the image files that
    were `drawn` and `reused`.
    """
    # Reading a data set should not wait for the renderer's libraries.
    from ._dataset_images import Job, image_names, make_images

    blueprint, folder = Path(blueprint), Path(folder).absolute()
    table, digest = read_blueprint(blueprint), file_digest(blueprint)
    if (repeated := table["id"][table["id"].duplicated()]).size:
        raise InputError(f"{blueprint}: the id '{repeated.iloc[0]}' is on more than one row")
    items: list[Any] = table.to_dict("records")
    names = [image_names(item, imagery) for item in items]
    batches: dict[tuple[str, str], list[Job]] = defaultdict(list)
    needed: set[Path] = set()
    for item, files in zip(items, names, strict=True):
        for column, name in files.items():
            path = folder / item["split"] / name
            if path not in needed and not _is_whole(path):
                # Splitting a blueprint anew moves items, and their images need not be made again.
                if made := next(filter(_is_whole, (folder / split / name for split in SPLITS)), None):
                    write_whole(path, made.read_bytes())
                else:
                    job = Job(column, path, item, path.with_name(files["image_base"]))
                    batches[item["place"], files["image_base"]].append(job)
            needed.add(path)
    make_images(imagery, [batches[key] for key in sorted(batches)])
    rows = [_row(item, files, imagery) for item, files in zip(items, names, strict=True)]
    _write_tables(folder, rows, digest)
    dataset, drawn = read_dataset(folder), sum(map(len, batches.values()))
    dataset.attrs |= {"drawn": drawn, "reused": len(needed) - drawn}
    return dataset


def _is_whole(path: Path) -> bool:
    """Whether `path` exists and ends as a JPEG does."""
    try:
        with path.open("rb") as file:
            file.seek(-2, os.SEEK_END)
            return file.read() == b"\xff\xd9"
    except OSError:
        return False


def _row(item: "Item", files: dict[str, str], imagery: "Imagery") -> dict[str, Any]:
    options = sorted(item["labels"])
    asked = {"question": "\n".join([QUESTION, *options]), "options": options}
    return {**item, **files, **asked, "source": imagery.source, "credit": imagery.credit(item)}


def _write_tables(folder: Path, rows: list[dict[str, Any]], blueprint_digest: str) -> None:
    schema = pa.schema({_STORED[column]: kind for column, kind in _TYPES.items()})
    digests = {}
    for split in SPLITS:
        path = folder / split / _TABLE
        if part := [{stored: row[name] for name, stored in _STORED.items()} for row in rows if row["split"] == split]:
            encoded = io.BytesIO()
            pq.write_table(pa.Table.from_pylist(part, schema), encoded)
            write_whole(path, encoded.getvalue())
            digests[split] = file_digest(path)
        else:
            path.unlink(missing_ok=True)
    write_whole(folder / "README.md", _card(list(digests), rows))
    # Written last: the folder is whole only while its tables are the ones listed here.
    manifest = {"format_version": FORMAT_VERSION, "blueprint": blueprint_digest, "tables": digests}
    write_whole(folder / _MANIFEST, json.dumps(manifest | {"order": [row["id"] for row in rows]}, indent=1) + "\n")


def _card(splits: list[str], rows: list[dict[str, Any]]) -> str:
    """The README, whose header tells `datasets` which folders are splits."""
    files = [{"split": split, "path": f"{split}/*"} for split in splits]
    header = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    credits = "".join(f"- {credit}\n" for credit in sorted({row["credit"] for row in rows}))
    return (
        f"---\n{header}---\n# m2sv\n\n{len(rows)} items ({rows[0]['source']}), built by mapreason. "
        f"Each asks along which arrow on a north-up map a street view faces.\n\n## Credit\n\n{credits}"
    )


def read_dataset(folder: str | Path) -> pd.DataFrame:
    """The items of a built data set in the blueprint's order, with their `split`, and each image as an absolute path.

    `attrs["blueprint"]` is the digest of the blueprint file that it was built from.
    """
    folder = Path(folder).absolute()
    unfinished = f"{folder}: not a finished data set; run notebook 02 to build it"
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        version = manifest["format_version"]
        whole = version != FORMAT_VERSION or all(
            file_digest(folder / split / _TABLE) == digest for split, digest in manifest["tables"].items()
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(unfinished) from None
    if version != FORMAT_VERSION:
        raise InputError(f"{folder}: format_version {version!r} is unknown to this release; upgrade mapreason")
    if not whole:
        raise InputError(unfinished)
    rows = {}
    for split in manifest["tables"]:
        for stored in pq.ParquetFile(folder / split / _TABLE).read().to_pylist():
            row = {name: stored[column] for name, column in _STORED.items()} | {"split": split}
            for column in IMAGE_COLUMNS:
                row[column] = folder / split / row[column]
                if not _is_whole(row[column]):
                    raise InputError(f"{row[column]}: missing or cut short; run notebook 02 to make it again")
            rows[row["id"]] = row
    dataset = pd.DataFrame([rows[item] for item in manifest["order"]])
    dataset.attrs["blueprint"] = manifest["blueprint"]
    return dataset
