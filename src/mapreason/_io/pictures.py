"""Reading and writing pictures."""

import io
import math
import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

# Writing JPEG. Stored replies are keyed by their images' bytes, so a change here would orphan them.


def jpeg(image: Image.Image, quality: int, **options: Any) -> bytes:
    """By default at full colour resolution: halving it, as is usual, smears thin coloured lines and small print."""
    image.save(encoded := io.BytesIO(), "JPEG", **{"quality": quality, "subsampling": 0, **options})
    return encoded.getvalue()


# Opening anyone's picture as a viewer shows it: upright, in 8-bit RGB, with white behind anything transparent.
#
# A file that cannot be read raises one of UNREADABLE, for the caller to name.

File = Path | IO[bytes]
Tag = ExifTags.Base

UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, struct.error)
BLANK = "it is blank"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HOLDS_TURN = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # An MPO's further frames are previews and depth maps.
_lifting_limit = threading.RLock()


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
        """For the name of anything cut from the picture. Cuts that were stored without it may be blank or sideways."""
        return "-seen" if self.deep or self.frame or (self.turn > 1 and self.format != "JPEG") else ""


def read_header(file: File, page: int = 0) -> Header:
    """The header of a page, counted from 1. With 0 it is the first."""
    with _reading(file) as stream:
        directories = _tiff_directories(stream)
        if directories:
            frames = [frame for frame, tags in enumerate(directories) if _is_page(tags)] or [0]
            tags = directories[frame := _chosen(frames, page)]
            size: Any = tags.get(Tag.ImageWidth), tags.get(Tag.ImageLength)
            if not all(isinstance(side, int) and side > 0 for side in size):
                raise OSError("the TIFF has no size")
            # Only grey and RGB samples are levels of light.
            deep = max(tags.get(Tag.BitsPerSample, [1])) > 8 and tags.get(Tag.PhotometricInterpretation, 1) in (0, 1, 2)
            return Header("TIFF", size, _valid(tags.get(Tag.Orientation)), deep, len(frames), frame)
        with Image.open(stream) as image:
            pages = getattr(image, "n_frames", 1) if image.format in _ANIMATED else 1
            deep = image.mode[0] in "IF" or (image.format == "PNG" and ";16" in str(image.tile[0].args))
            return Header(str(image.format), image.size, _turn(image, stream), deep, pages, _chosen(range(pages), page))


def open_picture(file: File, header: Header | None = None, width_needed: int = 0) -> Image.Image:
    """The page that `header` is of, or the first. With `width_needed`, a much wider JPEG is decoded smaller."""
    header = header or read_header(file)
    with _reading(file) as stream:
        if header.deep:
            image = in_eight_bits(file if isinstance(file, Path) else stream, header)
        else:
            with Image.open(stream) as image:
                image.seek(header.frame or image.tell())
                if width_needed:
                    needed = [max(1, width_needed * side // header.size[0]) for side in image.size]
                    image.draft("RGB", (needed[0], needed[1]))
                image.load()
    if header.turn > 1 and (header.deep or header.format != "TIFF"):  # Pillow turns a TIFF as it loads it.
        image = image.transpose(_TURNS[header.turn])
    for key in _HOLDS_TURN:  # Or another library would turn it again.
        image.info.pop(key, None)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode != "RGBA":
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def corrected(data: bytes) -> Image.Image | None:
    """The picture, if a program that only decodes `data` to RGB would see another. It is decoded only if it may be."""
    if is_bare_jpeg(data):
        return None
    header = read_header(file := io.BytesIO(data))
    stored = None
    with suppress(*UNREADABLE), Image.open(file) as image:
        if not (header.deep or header.frame or header.turn > 1 or image.has_transparency_data):
            return None
        stored = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    seen = open_picture(file, header)
    return None if stored and stored.size == seen.size and stored.tobytes() == seen.tobytes() else seen


def is_bare_jpeg(data: bytes) -> bool:
    """Whether this starts a JPEG with no tags, as ours do. Pillow takes longer to say so than we take to hash one."""
    return data.startswith(b"\xff\xd8\xff\xe0\x00\x10") and data[20:22] == b"\xff\xdb"


def doubts(header: Header, image: Image.Image | None, page: int = 0) -> list[str]:
    """What the user should hear before this picture is used."""
    several = header.pages > 1 and not page
    return [f"the first of {header.pages} pages, as none is named"] * several + [BLANK] * _is_blank(image)


@contextmanager
def any_size() -> Iterator[None]:
    """Lift Pillow's pixel limit, which warns of ordinary charts."""
    with _lifting_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _is_blank(image: Image.Image | None) -> bool:
    """One even white, black, grey or paper tone. A strong colour is a swatch, and no failed scan."""
    if image is None:
        return False
    counts = image.histogram()  # getextrema would copy each band.
    used = [[level for level in range(256) if counts[band + level]] for band in (0, 256, 512)]
    ranges = [(levels[0], levels[-1]) for levels in used]
    lows, highs = zip(*ranges, strict=True)
    return all(high - low <= 8 for low, high in ranges) and max(highs) - min(lows) <= 48


@contextmanager
def _reading(file: File) -> Iterator[IO[bytes]]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that lies on its side.
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        stream.seek(0)
        yield stream


def _chosen(frames: Any, page: int) -> int:
    if page > len(frames):
        raise NoPageError(f"it has no page {page}, only {len(frames)}")
    return frames[max(page, 1) - 1]


def _tiff_directories(stream: IO[bytes]) -> list[TiffImagePlugin.ImageFileDirectory_v2]:
    """The tags of each frame, or none if this is no TIFF. Pillow will not seek to a frame that it cannot decode."""
    start = stream.read(16)
    if not start.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return []
    start = start if 43 in start[2:4] else start[:8]  # 43 marks a BigTIFF.
    found, place = {}, TiffImagePlugin.ImageFileDirectory_v2(start).next
    end = stream.seek(0, os.SEEK_END)
    while 0 < place < end and place not in found:
        found[place] = tags = TiffImagePlugin.ImageFileDirectory_v2(start)
        stream.seek(place)
        tags.load(stream)
        place = tags.next
    return list(found.values())


def _is_page(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    overview_or_mask = tags.get(Tag.NewSubfileType, 0) & 0b101 or tags.get(Tag.SubfileType) == 2
    return Tag.ImageWidth in tags and not overview_or_mask


def _turn(image: Image.Image, stream: IO[bytes]) -> int:
    if image.format == "PNG" and "exif" not in image.info and _has_late_tags(image, stream):
        image.load()
    try:
        # A PNG's own getexif always decodes it.
        return _valid(Image.Image.getexif(image).get(Tag.Orientation))
    except UNREADABLE:  # A viewer shows a picture whose tags are damaged.
        return 1


def _has_late_tags(image: Any, stream: IO[bytes]) -> bool:
    """Whether a chunk that can hold the turn follows a PNG's pixels."""
    stream.seek(image.tile[0].offset - 8)
    while len(chunk := stream.read(32)) == 32:
        if chunk[4:8] == b"eXIf" or chunk[8:].startswith((b"XML:com.adobe.xmp", b"Raw profile type exif")):
            return True
        stream.seek(int.from_bytes(chunk[:4]) + 12 - 32, os.SEEK_CUR)
    return False


def _valid(turn: Any) -> int:
    return turn if turn in _TURNS else 1


# From samples of over 8 bits to 8. Pillow clips grey ones, and keeps only the high byte of colour.

STRIP_PIXELS = 1 << 20
USUAL_BITS = (8, 10, 12, 14, 16)


class _Samples(NamedTuple):
    rows: Callable[[int, int], np.ndarray]  # From a top to a bottom row, as bands, rows and columns.
    mode: str  # L, LA, RGB or RGBA, with a small a where the colours are already multiplied by it.
    nodata: Any = None
    white_is_zero: bool = False


def in_eight_bits(file: Path | IO[bytes], header: Header) -> Image.Image:
    """The stored picture, not yet turned. It is read twice, in strips, so that only the result takes memory."""
    width, height = header.stored_size
    if Image.MAX_IMAGE_PIXELS and width * height > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"{width * height} pixels")
    with ExitStack() as stack:
        stored: Any = None
        with suppress(Image.UnidentifiedImageError):
            stored = stack.enter_context(Image.open(file))
        if header.format in ("TIFF", "PNG"):
            premultiplied = getattr(stored, "tag_v2", {}).get(ExifTags.Base.ExtraSamples) == (1,)
            samples = _from_gdal(file, header, premultiplied, stack)
        else:
            samples = _from_pillow(stored)

        def strips() -> Iterator[tuple[int, np.ndarray]]:
            for top in range(0, height, step := max(1, STRIP_PIXELS // width)):
                yield top, samples.rows(top, min(top + step, height))

        colours = 1 if samples.mode[0] == "L" else 3
        low, high, opaque, whole = math.inf, -math.inf, 0.0, True
        for _, strip in strips():
            light, whole = strip[:colours], strip.dtype.kind != "f"
            if (known := light[np.isfinite(light) & (light != samples.nodata)]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
            opaque = max(opaque, float(strip[colours:].max(initial=0)))

        scales = [_scale(low, high, whole, samples.mode == "L")] * colours + [_scale(0, opaque, whole, False)]
        image = Image.new(samples.mode, header.stored_size)
        for top, strip in strips():
            levels = np.stack([band * gain + shift for band, (gain, shift) in zip(strip, scales, strict=False)])
            if header.format == "PNG":  # Its transparent colour. A GeoTIFF's is often black, which ink is too.
                levels[:, (strip == samples.nodata).all(axis=0)] = 255
            pixels = np.moveaxis(np.nan_to_num(levels, nan=255).clip(0, 255).astype(np.uint8), 0, -1)
            if samples.white_is_zero:
                pixels[..., 0] = 255 - pixels[..., 0]
            image.paste(Image.frombytes(samples.mode, (width, len(pixels)), pixels.tobytes()), (0, top))
    if stored and "comment" in stored.info:  # It goes into a JPEG made from this, whose bytes name paid replies.
        image.info["comment"] = stored.info["comment"]
    return image


def _scale(low: float, high: float, whole: bool, grey: bool) -> tuple[np.float64, float]:
    """The gain and shift that take samples from `low` to `high` to levels, which are then rounded down.

    A file does not say how many of its bits a scanner used, so white is the top of the fewest that hold `high`.
    Fractions run to 1 or to 255. Anything else, such as heights, is stretched from its lowest to its highest.
    """
    if low >= 0 and whole and high < 2**16:
        bits = next(bits for bits in USUAL_BITS if high < 2**bits)
        return np.float64(1 / 257 if grey and bits == 16 else 2.0 ** (8 - bits)), 0
    if low >= 0 and high <= 1:
        return np.float64(255), 0.5
    if (low >= 0 and 32 <= high < 256) or low == high:
        return np.float64(1), 0
    return np.float64(255 / (high - low)), 0.5 - 255 * low / (high - low)


def _from_pillow(image: Image.Image) -> _Samples:
    return _Samples(lambda top, bottom: np.asarray(image.crop((0, top, image.width, bottom)))[None], "L")


def _from_gdal(file: Path | IO[bytes], header: Header, premultiplied: bool, stack: ExitStack) -> _Samples:
    import rasterio

    stack.enter_context(rasterio.Env(GDAL_CACHEMAX=64_000_000, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"))
    if isinstance(file, Path):
        name = str(file.absolute())
    else:
        file.seek(0)
        name = stack.enter_context(rasterio.MemoryFile(file.read())).name
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        raster = stack.enter_context(rasterio.open(f"GTIFF_DIR:{header.frame + 1}:{name}" if header.frame else name))
    if "complex" in raster.dtypes[0]:
        raise ValueError("complex samples")
    kinds, structure = [kind.name for kind in raster.colorinterp], raster.tags(ns="IMAGE_STRUCTURE")
    colours = [band for band, kind in enumerate(kinds, start=1) if kind != "alpha"]
    bands = colours[:3] if len(colours) >= 3 else colours[:1]
    mode = "RGB" if len(bands) == 3 else "L"
    if "alpha" in kinds:
        bands.append(kinds.index("alpha") + 1)
        mode += "a" if premultiplied else "A"

    def rows(top: int, bottom: int) -> np.ndarray:
        return raster.read(bands, window=((top, bottom), (0, raster.width)))

    return _Samples(rows, mode, raster.nodata, structure.get("MINISWHITE") == "YES")
