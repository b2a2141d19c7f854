"""Building, reading and exporting a data set."""

import io
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, file_digest
from .._io.settings import in_shard
from .._io.tables import write_csv
from .._migrations import read_drawing, write_drawing
from .blueprint import audit, public_ids, read_blueprint, write_blueprint
from .dataset_card import LICENCE_COLUMNS, SPLITS, StoredImages, card, describe, may_share
from .imagery.base import DRAWN_CREDIT

if TYPE_CHECKING:
    from .dataset_images import Estimate, Job, Workers
    from .imagery.base import Imagery, Item
    from .imagery.photographs import Photographs


# The data set: a folder of JPEG files and tables that `datasets.load_dataset` opens as it is.

IMAGE_COLUMNS = ("image_map", "image_sv", "image_base")
QUESTION = (
    "The first image is a north-up map of a junction, with a lettered arrow along each road. "
    "The second is a street view from that junction. Along which arrow does the camera face?"
)
# For items that need not be at a junction. Their blueprint says what they are `at`.
QUESTION_ANYWHERE = (
    "The first image is a north-up overhead view, with lettered arrows from where a camera stands. "
    "The second is the view from that camera. Along which arrow does the camera face?"
)
_TEXT, _NUMBER = pa.string(), pa.float64()
TYPES = {
    **{"id": _TEXT, "image_map": _TEXT, "image_sv": _TEXT, "question": _TEXT, "options": pa.list_(_TEXT)},
    **{"answer": _TEXT, "image_base": _TEXT, "intersection_id": _TEXT, "cluster": _TEXT, "place": _TEXT},
    **{"lat": _NUMBER, "lng": _NUMBER, "azimuths": pa.list_(_NUMBER), "labels": pa.list_(_TEXT)},
    **{"answer_heading": _NUMBER, "source": _TEXT, "credit": _TEXT},
}
# Only a data set with photographs has these. A source of the user's own may give the licences alone.
PHOTO_TYPES = {
    **dict.fromkeys(("sv_source", "map_source", "sv_licence", "map_licence", "sv_pano_id", "sv_date"), _TEXT),
    **{"sv_distance_m": _NUMBER, "sv_replaced": pa.bool_()},
}
# `datasets` turns a column named NAME_file_name into the image column NAME.
_STORED = {column: f"{column}_file_name" if column in IMAGE_COLUMNS else column for column in TYPES | PHOTO_TYPES}
_TABLE, _MANIFEST = "metadata.parquet", "manifest.json"
ROWS_AT_ONCE = 1000


def build_dataset(blueprint: str | Path, imagery: "Imagery", folder: str | Path, shard: str = "") -> pd.DataFrame:
    """Make the images of the blueprint file `blueprint` in `folder`, and return the data set as `read_dataset` does.

    Only missing or damaged images are made, and no other is replaced or removed. The result's `attrs` count the files
    that were `drawn` and `reused`, and the items `left_out`. `folder`/problems.csv lists those, and faulty items that
    were kept. A `shard`, such as "2/8", makes and returns its part alone; a last call without one finishes it all.
    """
    # Reading a data set should not wait for the renderer's libraries.
    from .dataset_images import Workers
    from .pairs import PairImages

    blueprint, folder = Path(blueprint), Path(folder).absolute()
    imagery = _as_built(imagery, folder)
    table, digest = _read_items(blueprint), file_digest(blueprint)
    own, stored = table[in_shard(shard, table["cluster"])], StoredImages(folder, thorough=True)
    # Other imagery takes all items at once, to approve their cost or to go place by place.
    step = ROWS_AT_ONCE if isinstance(imagery, PairImages) else len(table)
    built = _Built([], {}, Counter(drawn=0, reused=0))
    with Workers(imagery) as workers:
        for start in range(0, len(own), step):
            if len(own) > step:
                workers.title = f"Drawing from item {start + 1:,} of {len(own):,}"
            items: list[Any] = own.iloc[start : start + step].to_dict("records")
            _make_items(items, len(items) / len(table), imagery, folder, stored, workers, built)
    rows, left_out, files = built
    if shard:
        dataset = pd.DataFrame([row | {x: folder / row["split"] / row[x] for x in IMAGE_COLUMNS} for row in rows])
    else:
        _write_problems(folder, table, left_out)
        if not rows:
            reason, times = Counter(left_out.values()).most_common(1)[0]
            raise InputError(f"{blueprint}: no item could be made; {times:,} of {len(table):,} fail with: {reason}")
        stored.record({(row["split"], row[column]) for row in rows for column in IMAGE_COLUMNS})
        about = describe(folder, rows, digest, imagery)
        write_drawing(folder, about)
        _write_tables(folder, rows, digest, about)
        del built, rows, stored, table, own  # The table that is read back is as large as these.
        dataset = read_dataset(folder)
    dataset.attrs |= {**files, "left_out": len(left_out)}
    return dataset


class _Built(NamedTuple):
    """The data set's `rows` so far, why each id is `left_out`, and how many `files` were drawn and reused."""

    rows: list[dict[str, Any]]
    left_out: dict[str, str]
    files: Counter[str]


def _make_items(
    items: list["Item"],
    share: float,
    imagery: "Imagery",
    folder: Path,
    stored: StoredImages,
    workers: "Workers",
    built: _Built,
) -> None:
    """Make the images of `items`, which are this `share` of the blueprint, and add the outcome to `built`."""
    from .dataset_images import Downloads, image_names
    from .imagery.photographs import Photographs
    from .pairs import PairImages

    def make_now(item: "Item") -> None:
        # Drawn images wait, and go place by place, since a worker holds one scene at a time.
        if not draws:
            for batch in _missing_images([item], [downloads.names[item["id"]]], folder, stored)[0]:
                workers.submit(batch)

    if isinstance(imagery, Photographs):
        downloads, draws = Downloads(items, imagery, folder, stored), imagery.sources.draws
        downloads.approve(share)
        workers.expect(len(downloads.missing_files))
        downloads.fetch(then=make_now)
        items = [downloads.items[item["id"]] for item in items if item["id"] in downloads.items]
        names = [downloads.names[item["id"]] for item in items]
        built.left_out.update(downloads.left_out)
    else:
        names = [image_names(item, imagery) for item in items]
    batches, needed = _missing_images(items, names, folder, stored)
    for batch in batches:
        workers.submit(batch)
    failed, jobs = workers.finish(), sum(map(len, batches))
    built.files.update(drawn=jobs - len(failed), reused=needed - jobs)
    for item, files in zip(items, names, strict=True):
        paths = [folder / item["split"] / name for name in files.values()] if failed else []
        if reasons := [failed[path] for path in paths if path in failed]:
            built.left_out[item["id"]] = reasons[0]
        elif isinstance(imagery, Photographs | PairImages):
            built.rows.append(_row(item, files, imagery, imagery.provenance(item)))
        else:
            built.rows.append(_row(item, files, imagery, _licences(item, imagery)))


def estimate(blueprint: str | Path, imagery: "Photographs", folder: str | Path, shard: str = "") -> "Estimate":
    """The `requests`, `dollars` and `gigabytes` that `build_dataset` still needs. It makes only free requests."""
    from .dataset_images import Downloads

    table = _read_items(Path(blueprint))
    items: list[Any] = table[in_shard(shard, table["cluster"])].to_dict("records")
    folder = Path(folder).absolute()
    return Downloads(items, imagery.as_built(folder), folder, StoredImages(folder, thorough=False)).look_up()


def _as_built(imagery: "Imagery", folder: Path) -> "Imagery":
    """`imagery` with the defaults that the data set in `folder` keeps. A user's own source has none."""
    return imagery.as_built(folder) if hasattr(imagery, "as_built") else imagery


def _read_items(blueprint: Path) -> pd.DataFrame:
    table = read_blueprint(blueprint)
    if (repeated := table["id"][table["id"].duplicated()]).size:
        raise InputError(f"{blueprint}: the id '{repeated.iloc[0]}' is on more than one row")
    return table


def _missing_images(
    items: list["Item"], names: list[dict[str, str]], folder: Path, stored: StoredImages
) -> tuple[list[list["Job"]], int]:
    """The files to make, in a batch for each map, and how many the items need in all."""
    from .dataset_images import Job

    batches: dict[tuple[str, str], list[Job]] = defaultdict(list)
    needed: set[Path] = set()
    for item, files in zip(items, names, strict=True):
        for column, name in files.items():
            path = folder.joinpath(item["split"], name)
            if path not in needed and not stored.has(item["split"], name):
                # Splitting a blueprint anew moves items, and their images need not be made again.
                if other := stored.find(name, item["split"]):
                    atomic_write(path, (folder / other / name).read_bytes())
                else:
                    job = Job(column, path, item, path.with_name(files["image_base"]))
                    batches[item["place"], files["image_base"]].append(job)
            needed.add(path)
    return [batches[key] for key in sorted(batches)], len(needed)


def _write_problems(folder: Path, table: pd.DataFrame, left_out: dict[str, str]) -> None:
    items = table[["id", "intersection_id", "place"]]
    lost = items.assign(outcome="left out", problem=items["id"].map(left_out)).dropna(subset="problem")
    # A profile may allow closer arms than `audit` does by default.
    faulty = items[~items["id"].isin(left_out)].assign(outcome="kept").merge(audit(table, min_angle_deg=0))
    problems = pd.concat([lost, faulty])
    if len(problems):
        write_csv(problems.drop(columns="intersection_id").reset_index(drop=True), folder / "problems.csv")
    else:
        (folder / "problems.csv").unlink(missing_ok=True)


def _licences(item: "Item", imagery: "Imagery") -> dict[str, str]:
    """The licence columns of any source but `Photographs`. They are left out where the credit tells the same."""
    from .imagery.rendered import RenderedImagery

    if (stated := getattr(imagery, "licence", None)) is None:
        draws = all(getattr(type(imagery), x, None) is getattr(RenderedImagery, x) for x in ("overhead", "street_view"))
        if draws or imagery.credit(item) != DRAWN_CREDIT:
            return {}
    return dict.fromkeys(LICENCE_COLUMNS, (stated(item) if callable(stated) else stated) or "")


def _row(item: "Item", files: dict[str, str], imagery: "Imagery", further: dict[str, Any]) -> dict[str, Any]:
    options = sorted(item["labels"])
    question = QUESTION_ANYWHERE if item.get("at") in ("cameras", "pairs") else QUESTION
    asked = {"question": "\n".join([question, *options]), "options": options}
    row = {**item, **files, **asked, "source": imagery.source, "credit": imagery.credit(item)}
    return {name: row[name] for name in (*TYPES, "split")} | further


def _write_tables(folder: Path, rows: list[dict[str, Any]], blueprint_digest: str, about: dict[str, Any]) -> None:
    schema = pa.schema({_STORED[column]: kind for column, kind in (TYPES | PHOTO_TYPES).items() if column in rows[0]})
    digests = {}
    for split in SPLITS:
        path = folder / split / _TABLE
        if part := [{_STORED.get(name, name): row[name] for name in row} for row in rows if row["split"] == split]:
            encoded = io.BytesIO()
            pq.write_table(pa.Table.from_pylist(part, schema), encoded)
            atomic_write(path, encoded.getvalue())
            digests[split] = file_digest(path)
        else:
            path.unlink(missing_ok=True)
    atomic_write(folder / "README.md", card(rows, {split: f"{split}/*" for split in digests}, about))
    # Written last: the folder is whole only while its tables are the ones listed here.
    manifest = formats.DATASET.stamp(blueprint=blueprint_digest, tables=digests)
    atomic_write(folder / _MANIFEST, json.dumps(manifest | {"order": [row["id"] for row in rows]}, indent=1) + "\n")


def read_dataset(folder: str | Path) -> pd.DataFrame:
    """The items of a built data set in the blueprint's order, with their `split`, and each image as an absolute path.

    `attrs["blueprint"]` is the digest of the blueprint file that it was built from.
    """
    folder = Path(folder).absolute()
    unfinished = f"{folder}: not a finished data set; run notebook 02 to build it"
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        version = manifest["format_version"]
        whole = version != formats.DATASET.version or all(
            file_digest(folder / split / _TABLE) == digest for split, digest in manifest["tables"].items()
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(unfinished) from None
    formats.DATASET.check(folder, version)
    if not whole:
        raise InputError(unfinished)
    rows, images = {}, StoredImages(folder, thorough=False)
    for split in manifest["tables"]:
        batches = pq.ParquetFile(folder / split / _TABLE).iter_batches(ROWS_AT_ONCE)
        for stored in (each for batch in batches for each in batch.to_pylist()):
            row = {name: stored[column] for name, column in _STORED.items() if column in stored} | {"split": split}
            for column in IMAGE_COLUMNS:
                name, row[column] = row[column], folder.joinpath(split, row[column])
                if not images.has(split, name):
                    raise InputError(
                        f"{row[column]}: missing or cut short, or damaged; run notebook 02 to make it again"
                    )
            rows[row["id"]] = row
    dataset = pd.DataFrame([rows[item] for item in manifest["order"]])
    dataset.attrs["blueprint"] = manifest["blueprint"]
    return dataset


# A copy of a data set to publish: typed Parquet files with the images inside, or else the blueprint alone.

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
    about = read_drawing(Path(dataset))
    if shared:
        text = card(rows, {split: f"data/{split}-*" for split in splits}, about)
    else:
        note = (
            "So this holds only `blueprint.jsonl`, from which mapreason builds the items again: set `blueprint` to it."
        )
        if rows[0].get("sv_source") == "pairs":
            note += " Set `pairs` to your own copy of the images."
        text = card(
            rows,
            {"train": "blueprint.jsonl"},
            about,
            f"{note} Its `split` column gives each item's split.",
        )
    atomic_write(folder / "README.md", text)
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
            atomic_write(path, encoded.getvalue())
            written.add(path)
    return written
