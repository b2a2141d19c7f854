"""Opening very large maps, and cutting them into tiles."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from .._errors import InputError
from .._files import file_digest

MAX_PIXELS = 250_000_000
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations

_lifting_limit = threading.RLock()


def map_digest(path: Path) -> str:
    """A digest of a map's bytes. A process reads each version of a file once, since a set's maps run to gigabytes."""
    seen = path.stat()
    return _digest(path, seen.st_ino, seen.st_ctime_ns, seen.st_mtime_ns, seen.st_size)


@cache
def _digest(path: Path, *version: int) -> str:
    return file_digest(path)


def map_size(path: Path) -> tuple[int, int]:
    """A map's upright width and height, from its header alone. One of over MAX_PIXELS is refused."""
    with _opened(path) as image:
        # Asking a PNG for its EXIF would decode it, and Pillow has already turned a TIFF's size.
        sideways = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (image.height, image.width) if sideways else image.size


def open_map(path: Path) -> Image.Image:
    """A map's pixels in RGB, upright, with white behind anything transparent."""
    with _opened(path) as image:
        image.load()
        if image.format == "JPEG":
            ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Converting would clip these to white.
        image = image.point(lambda level: level / 257)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    ink = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", ink.size, "white")
    paper.paste(ink, mask=ink)
    return paper


def tiles(image_path: Path | str, size: int) -> Iterator[Image.Image]:
    """A map cut, unscaled, into squares of `size` pixels: row by row from the top left, padded black at the edges."""
    if size < 1:
        raise ValueError(f"a tile must be at least 1 pixel wide, not {size}")
    return cut(open_map(Path(image_path)), size)


def cut(image: Image.Image, size: int) -> Iterator[Image.Image]:
    """`tiles` of an image that is already open."""
    for top in range(0, image.height, size):
        for left in range(0, image.width, size):
            yield image.crop((left, top, left + size, top + size))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open a map under our pixel limit in place of Pillow's, which warns of ordinary charts."""
    with _lifting_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise InputError(
                        f"{path}: {image.width:,} x {image.height:,} pixels is over the limit of "
                        f"{MAX_PIXELS // 10**6} megapixels; scale it down or crop it"
                    )
                yield image
        except InputError:
            raise
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', '') or 'not a readable image'}") from None
        finally:
            Image.MAX_IMAGE_PIXELS = usual
