"""Images as the browser gets them: the pixels, and nothing that might tell the answer.

A small image is sent whole. A large one is an overview, and tiles at each halving of the scale between that and its own
resolution. It is decoded once, when it is first asked for, into one archive, from which a request reads a single tile.
"""

import hashlib
import io
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from PIL import Image

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write
from .._io.pictures import UNREADABLE, any_size, corrected, jpeg, open_picture, read_header

# What Pillow reports of a file that has no EXIF, XMP, comment or text. A photograph's EXIF can hold its heading.
PLAIN = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression", "transparency"}
TILE = 512
OVERVIEW = 2048  # its longest side, at most

# One thread cuts every map, so that memory holds one of them however many people are online.
_cutter = ThreadPoolExecutor(1, "map cutter")


class StoredImage(NamedTuple):
    """An image in a study's database, which is read as a file is."""

    read_bytes: Callable[[], bytes]


def checked_bytes(path: Path | StoredImage, digest: str) -> bytes:
    data = path.read_bytes()
    if not hashlib.sha256(data).hexdigest().startswith(digest):
        raise InputError(f"{path} has changed since the study was started; start it again")
    return data


def image_size(path: Path) -> tuple[int, int]:
    """An image's upright width and height, from its header alone."""
    try:
        with any_size():
            return read_header(path).size
    except UNREADABLE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', '') or 'not an image'}") from None


def whole_image(path: Path | StoredImage, digest: str) -> tuple[bytes, str]:
    """The bytes and media type of a small image."""
    data = checked_bytes(path, digest)
    if (pixels := corrected(data)) is None:
        with Image.open(io.BytesIO(data)) as image:
            if image.format == "PNG":
                image.load()  # text may follow the pixels
            if image.format in ("PNG", "JPEG") and image.info.keys() <= PLAIN:
                return data, Image.MIME[image.format]
        pixels = open_picture(io.BytesIO(data))
    pixels.info.clear()
    pixels.save(lossless := io.BytesIO(), "PNG", compress_level=1)
    return lossless.getvalue(), "image/png"


class Pyramids:
    """The tiles of large images, kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, path: Path | StoredImage, digest: str, place: tuple[int, int, int] | None) -> bytes:
        """The JPEG at a level, column and row, or with None the overview. Level 0 is the map's own resolution."""
        archive = self.folder / f"{digest}-v{formats.ZOOM_CACHE.version}.zip"
        if not archive.exists():
            _cutter.submit(_cut, path, digest, archive).result()
        with ZipFile(archive) as tiles:
            return tiles.read("overview" if place is None else "{}/{}/{}".format(*place))


def _cut(path: Path | StoredImage, digest: str, archive: Path) -> None:
    if archive.exists():
        return
    file = io.BytesIO(checked_bytes(path, digest))
    try:
        with any_size():
            image, level = open_picture(file), 0
    except UNREADABLE:
        raise InputError(f"{path}: not a readable image") from None
    with ZipFile(whole := io.BytesIO(), "w") as tiles:
        while max(image.size) > OVERVIEW:
            for left, top in itertools.product(range(0, image.width, TILE), range(0, image.height, TILE)):
                tile = image.crop((left, top, min(left + TILE, image.width), min(top + TILE, image.height)))
                tiles.writestr(f"{level}/{left // TILE}/{top // TILE}", _jpeg(tile))
            image, level = image.reduce(2), level + 1
        tiles.writestr("overview", _jpeg(image))
    atomic_write(archive, whole.getvalue())


def _jpeg(image: Image.Image) -> bytes:
    image.info.clear()
    return jpeg(image, 90)
