"""Naming an item's image files by what shaped them, and making them."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from ..._core.http import UnavailableError
from ..._core.jpeg import jpeg
from .._imagery.arrows import ARROWS_VERSION, add_arrows
from .._imagery.protocol import ORIGINAL_JPEG, Imagery, Item


class Job(NamedTuple):
    """One file to make. A map with arrows is drawn over the stored `base`, so it needs no imagery."""

    column: str
    path: Path
    item: Item
    base: Path


def image_names(item: Item, imagery: Imagery) -> dict[str, str]:
    """The file name for each image column. No name tells the answer."""
    quality = imagery.settings.jpeg_quality
    base = fingerprint(imagery.fingerprint(item, "overhead"), quality)
    arrows = fingerprint(base, ARROWS_VERSION, item["azimuths"], item["labels"])
    street = fingerprint(imagery.fingerprint(item, "street"), quality)
    return {"image_base": f"base-{base}.jpg", "image_map": f"map-{arrows}.jpg", "image_sv": f"street-{street}.jpg"}


def _stored_base(path: Path) -> Image.Image:
    try:
        with Image.open(path) as base:
            base.load()
    except OSError:
        raise InputError(f"{path}: not a readable image; delete it, and run notebook 02 to make it again") from None
    return base if base.mode == "RGB" else base.convert("RGB")


def _save(image: Image.Image, path: Path, quality: int, halve_colour: bool) -> None:
    write_whole(path, jpeg(image, quality, comment=b"", subsampling=2 * halve_colour))


def make_images(imagery: Imagery, jobs: list[Job]) -> dict[Path, str]:
    """Make the files in order, and return the reason for each that cannot be.

    Imagery that `draws_both` images gets its arrows on a fresh map, which costs less than reading the stored one. Its
    pictures without arrows have no thin coloured line, so they keep colour at half resolution.
    """
    failed: dict[Path, str] = {}
    fresh: dict[Path, Image.Image | None] = {}
    drawn = getattr(imagery, "draws_both", False)
    for job in jobs:
        if job.column == "image_map":
            if job.base in failed:
                failed[job.path] = failed[job.base]
                continue
            image = (fresh.pop(job.base, None) or imagery.overhead(job.item)) if drawn else _stored_base(job.base)
            add_arrows(image, job.item["azimuths"], job.item["labels"], quickly=drawn)
        else:
            try:
                image = imagery.overhead(job.item) if job.column == "image_base" else imagery.street_view(job.item)
            except UnavailableError as error:
                failed[job.path] = str(error)
                continue
            if original := image.info.get(ORIGINAL_JPEG):
                write_whole(job.path, original)
                continue
        image = image if image.mode == "RGB" else image.convert("RGB")
        _save(image, job.path, imagery.settings.jpeg_quality, drawn and job.column != "image_map")
        if job.column == "image_base":
            fresh = {job.path: image}
    return failed
