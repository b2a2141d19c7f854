"""Opening very large maps, and cutting them into tiles."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from PIL import Image

from ..._core.errors import InputError
from ..._core.files import file_digest
from ..._core.pictures import UNREADABLE, Header, NoPageError, any_size, doubts, open_picture, read_header

MAX_PIXELS = 250_000_000


def map_digest(path: Path) -> str:
    """A digest of a map's bytes. A process reads each version of a file once, since a set's maps run to gigabytes."""
    seen = path.stat()
    return _digest(path, seen.st_ino, seen.st_ctime_ns, seen.st_mtime_ns, seen.st_size)


@cache
def _digest(path: Path, *version: int) -> str:
    return file_digest(path)


def map_version(path: Path) -> str:
    """The name for whatever is made from a map's pixels."""
    with suppress(*UNREADABLE), any_size():  # What cannot be read is named when it is opened.
        return map_digest(path) + read_header(path).edition
    return map_digest(path)


def map_header(path: Path, page: int = 0) -> Header:
    """A map of over MAX_PIXELS is refused."""
    with _naming(path):
        header = read_header(path, page)
    width, height = header.size
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path}: {width:,} x {height:,} pixels is over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels; scale it down or crop it"
        )
    return header


def map_size(path: Path) -> tuple[int, int]:
    """A map's upright width and height, from its header alone."""
    return map_header(path).size


def open_map(path: Path, page: int = 0) -> Image.Image:
    """A map as a viewer shows it, in RGB. Pages are counted from 1."""
    header = map_header(path, page)
    with _naming(path):
        return open_picture(path, header)


def remark(path: Path, found: Sequence[str]) -> None:
    """Warn of the `doubts` about a map."""
    if found:
        warnings.warn(f"the map {path.name} is used, but look at it: {'; '.join(found)}", stacklevel=3)


def tiles(image_path: Path | str, size: int) -> Iterator[Image.Image]:
    """A map cut, unscaled, into squares of `size` pixels: row by row from the top left, padded black at the edges."""
    if size < 1:
        raise ValueError(f"a tile must be at least 1 pixel wide, not {size}")
    image = open_map(path := Path(image_path))
    remark(path, doubts(map_header(path), image))
    return cut(image, size)


def cut(image: Image.Image, size: int) -> Iterator[Image.Image]:
    """`tiles` of an image that is already open."""
    for top in range(0, image.height, size):
        for left in range(0, image.width, size):
            yield image.crop((left, top, left + size, top + size))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with any_size():
            yield
    except NoPageError as error:
        raise InputError(f"{path}: {error}") from None
    except UNREADABLE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', '') or 'not a readable image'}") from None
