"""Opening anyone's picture as a viewer shows it: upright, in 8-bit RGB, with white behind anything transparent.

A file that cannot be read raises one of UNREADABLE, for the caller to name. Stored replies are keyed by their images'
bytes, so a change to the pixels that come out of here, or to how they are written, would orphan them.
"""

import io
import itertools
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

File = Path | IO[bytes]
Tag = ExifTags.Base

UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, struct.error)
BLANK = "it is blank"
USUAL_BITS = (8, 10, 12, 14, 16)
_RARE_TIFF = "not a readable image: a TIFF that is damaged or of a rare kind; save it as 8-bit RGB"
_GDAL_NODATA = 42113
_HOLDS_TURN = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # An MPO's further frames are previews and depth maps.
_lifting_limit = threading.RLock()


class UnusualPictureError(OSError):
    """A sound file, but of a kind that would be shown wrongly."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.strerror = problem


class NoPageError(ValueError):
    """The file has fewer pages than the one asked for."""


class Header(NamedTuple):
    """What is known of one page without decoding it."""

    format: str
    stored_size: tuple[int, int]
    turn: int  # The EXIF orientation; 1 is upright.
    deep: bool  # Over 8 bits a sample.
    pages: int
    frame: int  # Its place in the file from 0, counting overviews and masks.

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        width, height = self.stored_size
        return (height, width) if self.turn >= 5 else (width, height)

    @property
    def edition(self) -> str:
        """Not empty if decoding alone may show another picture. It is part of the stored names of tiles and views."""
        if self.deep or self.frame or (self.turn > 1 and self.format != "JPEG"):
            return "-seen"
        return ""


def read_header(file: File, page: int = 0) -> Header:
    """The header of a page, counted from 1. With 0 it is the first."""
    with _opened(file) as image:
        if image.format == "TIFF":
            frames = _tiff_pages(image)
        else:
            frames = list(range(getattr(image, "n_frames", 1) if image.format in _ANIMATED else 1))
        if page > len(frames):
            raise NoPageError(f"it has no page {page}, only {len(frames)}")
        frame = frames[max(page, 1) - 1]
        if image.format == "TIFF":
            image.seek(frame)
            size = image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]
            # Only grey and RGB samples are levels of light.
            is_light = image.tag_v2.get(Tag.PhotometricInterpretation, 1) in (0, 1, 2)
            deep = is_light and max(image.tag_v2.get(Tag.BitsPerSample, [1])) > 8
        else:
            size = image.size
            deep = image.mode[0] in "IF" or (image.format == "PNG" and ";16" in str(image.tile[0].args))
        return Header(image.format, size, _turn(image), deep, len(frames), frame)


def open_picture(file: File, header: Header | None = None, width_needed: int = 0) -> Image.Image:
    """The page that `header` is of, or the first. With `width_needed`, a much wider JPEG is decoded smaller."""
    header = header or read_header(file)
    with _opened(file) as image:
        image.seek(header.frame or image.tell())
        if width_needed:
            image.draft("RGB", tuple(max(1, width_needed * side // header.size[0]) for side in image.size))
        image.load()  # This turns a TIFF upright.
        is_turned = header.turn > 1 and header.format != "TIFF" and _turn(image) > 1
        for key in _HOLDS_TURN:  # Or another library would turn it again.
            image.info.pop(key, None)
        if is_turned:
            ImageOps.exif_transpose(image, in_place=True)
    if header.deep:
        image = _in_eight_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def jpeg(image: Image.Image, quality: int, **options: Any) -> bytes:
    """By default at full colour resolution: halving it, as is usual, smears thin coloured lines and small print."""
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", **{"quality": quality, "subsampling": 0, **options})
    return encoded.getvalue()


def corrected(data: bytes) -> Image.Image | None:
    """The picture, if a program that only decodes `data` to RGB would see another. It is decoded only if it may be."""
    if is_bare_jpeg(data):
        return None
    file = io.BytesIO(data)
    header = read_header(file)
    with _opened(file) as image:
        if not (header.deep or header.frame or header.turn > 1 or image.has_transparency_data):
            return None
        stored = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    seen = open_picture(file, header)
    return None if stored.size == seen.size and stored.tobytes() == seen.tobytes() else seen


def is_bare_jpeg(data: bytes) -> bool:
    """Whether this starts a JPEG with no tags, as ours do. Pillow takes longer to say so than we take to hash one."""
    return data.startswith(b"\xff\xd8\xff\xe0\x00\x10") and data[20:22] == b"\xff\xdb"


def doubts(header: Header, image: Image.Image | None, page: int = 0) -> list[str]:
    """What the user should hear before this picture is used."""
    found = []
    if header.pages > 1 and not page:
        found.append(f"the first of {header.pages} pages, as none is named")
    if image is not None and _is_blank(image):
        found.append(BLANK)
    return found


@contextmanager
def any_size() -> Iterator[None]:
    """Lift Pillow's pixel limit, which warns of ordinary charts."""
    with _lifting_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _is_blank(image: Image.Image) -> bool:
    """One even white, black, grey or paper tone. A strong colour is a swatch, and no failed scan."""
    counts = image.histogram()  # getextrema would copy each band.
    used = [[level for level in range(256) if counts[band + level]] for band in (0, 256, 512)]
    ranges = [(levels[0], levels[-1]) for levels in used]
    lows, highs = zip(*ranges, strict=True)
    return all(high - low <= 8 for low, high in ranges) and max(highs) - min(lows) <= 48


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that lies on its side.
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        try:
            image = Image.open(stream)
        except Image.UnidentifiedImageError:
            stream.seek(0)
            if stream.read(2) in (b"II", b"MM"):
                raise UnusualPictureError(_RARE_TIFF) from None
            raise
        with image:
            yield image


def _tiff_pages(image: Any) -> list[int]:
    """The frames that are neither overviews nor masks."""
    pages = []
    for frame in itertools.count():
        try:
            image.seek(frame)
        except SyntaxError:  # Pillow cannot decode a mask, but has read its tags.
            pass
        except (EOFError, TypeError):
            break
        if not (image.tag_v2.get(Tag.NewSubfileType, 0) & 0b101 or image.tag_v2.get(Tag.SubfileType) == 2):
            pages.append(frame)
    return pages or [0]


def _turn(image: Any) -> int:
    if image.format == "PNG" and image.tile and "exif" not in image.info and _has_late_tags(image):
        image.load()
    try:
        turn = Image.Image.getexif(image).get(Tag.Orientation, 1)  # A PNG's own getexif always decodes it.
    except UNREADABLE:  # A viewer shows a picture whose tags are damaged.
        return 1
    return turn if turn in range(2, 9) else 1


def _has_late_tags(png: Any) -> bool:
    """Whether a chunk that can hold the turn follows the pixels."""
    png.fp.seek(png.tile[0].offset - 8)
    while len(chunk := png.fp.read(32)) == 32:
        if chunk[4:8] == b"eXIf" or chunk[8:].startswith((b"XML:com.adobe.xmp", b"Raw profile type exif")):
            return True
        png.fp.seek(int.from_bytes(chunk[:4]) + 12 - 32, os.SEEK_CUR)
    return False


def _in_eight_bits(image: Any) -> Image.Image:
    """Pillow keeps the high byte of deep colour, but would clip deep grey.

    A file does not say how many of its bits a scanner used, so white is the top of the fewest that hold its brightest.
    """
    tags = getattr(image, "tag_v2", {})
    if tags and _is_garbled(image):
        raise UnusualPictureError(_RARE_TIFF)
    if image.mode[0] not in "IF":
        if max(high for _, high in image.getextrema()[:3]) < 64:
            raise UnusualPictureError("its colours use few of their 16 bits, and would look black; save it with 8 bits")
        return image
    samples = np.asarray(image)
    known = np.isfinite(samples) & (samples != float(tags.get(_GDAL_NODATA, "nan")))
    low, high = samples.min(where=known, initial=0), samples.max(where=known, initial=0)
    if low < 0 or high >= (256 if image.mode == "F" else 2**16) or (image.mode == "F" and 1 < high < 32):
        raise UnusualPictureError("it holds measurements, such as heights, and no levels of grey; save it with 8 bits")
    if image.mode == "F":
        levels = samples * np.float64(255) + 0.5 if high <= 1 else samples
        levels = np.nan_to_num(levels, nan=255).clip(0, 255).astype(np.uint8)
    else:
        bits = next(bits for bits in USUAL_BITS if high < 2**bits)
        gain = 1 / 257 if bits == 16 else 2.0 ** (8 - bits)
        levels = (np.arange(2**16) * gain).clip(0, 255).astype(np.uint8)[samples.astype(np.uint16, copy=False)]
    if "transparency" in image.info:
        levels[samples == image.info["transparency"]] = 255
    if tags.get(Tag.PhotometricInterpretation) == 0:  # White is zero.
        levels = 255 - levels
    grey = Image.fromarray(levels)
    if "comment" in image.info:  # It goes into a JPEG made from this.
        grey.info["comment"] = image.info["comment"]
    return grey


def _is_garbled(tiff: Any) -> bool:
    """Whether this is one of the two kinds of deep TIFF that Pillow decodes wrongly, and without an error."""
    if tiff.tag_v2.get(Tag.Compression, 1) == 1:
        return tiff.mode[0] not in "IF" and tiff.tag_v2.get(Tag.PlanarConfiguration) == 2
    return tiff.mode in ("I", "F") and tiff.tag_v2.prefix == b"MM"
