"""From samples of over 8 bits to 8. Pillow clips grey ones, and keeps only the high byte of colour."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from .pictures import Header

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
