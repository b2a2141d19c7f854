"""One small grey drawing, saved in the ways that scanners, phones and GIS programs save pictures."""

import io
import struct
import warnings
import zlib

import numpy as np
import rasterio
from PIL import Image, TiffImagePlugin

GREY = np.linspace(0, 255, 48 * 32).round().reshape(32, 48).astype(np.uint8)
GREY[4:12, 4:20] = 255
SEEN = np.dstack([GREY] * 3)
WIDE = GREY.astype(np.int64)
# How the pixels lie in a file with each orientation tag.
STORED = {2: np.fliplr, 3: lambda a: np.rot90(a, 2), 4: np.flipud, 5: np.transpose, 6: np.rot90}
STORED |= {7: lambda a: np.rot90(a, 2).T, 8: lambda a: np.rot90(a, -1)}


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def raster(bands, dtype, driver="GTiff", **options):
    bands = np.array(bands, dtype)
    with warnings.catch_warnings(action="ignore"), rasterio.MemoryFile() as file:
        with file.open(driver, *bands.shape[:0:-1], len(bands), dtype=dtype, **options) as out:
            out.write(bands)
        return file.read()


def turned(kind, turn, pixels=GREY, **options):
    exif, image = Image.Exif(), Image.fromarray(np.ascontiguousarray(STORED[turn](pixels)))
    exif[0x0112] = turn
    more = {"save_all": True, "append_images": [image]} if kind == "MPO" else {}
    return saved(image, kind, exif=exif, **more, **options, **({} if kind == "TIFF" else {"quality": 100}))


def png_with_late_turn():
    exif = Image.Exif()
    exif[0x0112] = 6
    png, chunk = saved(Image.fromarray(np.rot90(GREY)), "PNG"), b"eXIf" + exif.tobytes()[6:]
    return png[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[-12:]


def tiff_of(*frames):
    """Each frame is its pixels and its NewSubfileType, in which 1 marks an overview."""
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for pixels, kind in frames:
            Image.fromarray(pixels).save(writer, "TIFF", tiffinfo={254: kind})
            writer.newFrame()
    return file.getvalue()


def holed(values, hole):
    return np.where(GREY == 255, hole, values)


# A plain decoding shows these white, black or on their side.
MISREAD = {
    "big-endian.tif": lambda: raster([WIDE * 257], "uint16", ENDIANNESS="BIG"),
    "big-endian-lzw.tif": lambda: raster([WIDE * 257], "uint16", ENDIANNESS="BIG", compress="lzw"),
    "8-in-16.png": lambda: raster([WIDE], "uint16", "PNG"),
    "10-in-16.tif": lambda: raster([WIDE * 4], "uint16"),
    "12-in-16.tif": lambda: raster([WIDE * 4095 // 255], "uint16"),
    "12-in-16.png": lambda: raster([WIDE * 16], "uint16", "PNG"),
    "12-in-16.jp2": lambda: saved(Image.fromarray((WIDE * 16).astype(np.uint16)), "JPEG2000"),
    "12-packed.tif": lambda: raster([WIDE * 16], "uint16", nbits=12),
    "12-in-16-nodata.tif": lambda: raster([holed(WIDE * 16, 65535)], "uint16", nodata=65535),
    "14-in-16-bigtiff.tif": lambda: raster([WIDE * 64], "uint16", bigtiff="yes", tiled=True),
    "white-is-zero.tif": lambda: raster([65535 - WIDE * 257], "uint16", photometric="miniswhite"),
    "16.pgm": lambda: b"P5 48 32 65535 " + (WIDE * 257).astype(">u2").tobytes(),
    "float.tif": lambda: raster([holed(WIDE / 255, np.nan)], "float32", compress="deflate"),
    "turned-16.tif": lambda: turned("TIFF", 6, (WIDE * 16).astype(np.uint16)),
    "turned.tif": lambda: turned("TIFF", 6),
    "turned-mpo.jpg": lambda: turned("MPO", 6),
    "upside-down.png": lambda: turned("PNG", 3),
    "turned.webp": lambda: turned("WEBP", 8),
    "late-turn.png": png_with_late_turn,
    "preview-first.tif": lambda: tiff_of((GREY[::2, ::2], 1), (GREY, 0)),
}
# As maps, these have always been read rightly.
SOUND = {
    "8.png": lambda: saved(Image.fromarray(SEEN), "PNG"),
    "opaque.png": lambda: saved(Image.fromarray(SEEN).convert("RGBA"), "PNG"),
    "clear.png": lambda: saved(Image.fromarray(np.dstack([holed(GREY, 0), holed(255, 0)]).astype(np.uint8)), "PNG"),
    "cmyk.jpg": lambda: saved(Image.fromarray(SEEN).convert("CMYK"), "JPEG", quality=100),
    "turned.jpg": lambda: turned("JPEG", 6),
    "turned-lzw.tif": lambda: turned("TIFF", 8, compression="tiff_lzw"),
    "16.tif": lambda: raster([np.minimum(WIDE * 257 + WIDE % 7 * 40, 65535)], "uint16"),
    "16.png": lambda: raster([WIDE * 257], "uint16", "PNG"),
    "16.jp2": lambda: saved(Image.fromarray((WIDE * 257).astype(np.uint16)), "JPEG2000"),
    "16-colour.tif": lambda: raster([WIDE * 256 + 200] * 3, "uint16", photometric="rgb"),
    "16-alpha.png": lambda: raster([WIDE * 256, holed(65535, 0)], "uint16", "PNG"),
    "float-255.tif": lambda: raster([WIDE * 0.999], "float32"),
    "8-in-32.tif": lambda: raster([WIDE], "int32"),
    "overviews.tif": lambda: tiff_of((GREY, 0), (GREY[::2, ::2], 1)),
}
# Pillow would show these wrongly, or not at all.
RARE = {
    "12-in-16-colour.tif": lambda: raster([WIDE * 16] * 3, "uint16", photometric="rgb"),
    "12-in-16-colour.png": lambda: raster([WIDE * 16] * 3, "uint16", "PNG"),
    "12-in-16-alpha.png": lambda: raster([holed(WIDE * 16, 0)] * 3 + [holed(65535, 0)], "uint16", "PNG"),
    "signed.tif": lambda: raster([WIDE * 257 - 32768], "int16"),
    "32.tif": lambda: raster([WIDE * 16843009], "uint32"),
    "float-big-endian.tif": lambda: raster(
        [holed(WIDE / 255, np.nan)], "float32", ENDIANNESS="BIG", compress="deflate"
    ),
    "float-colour.tif": lambda: raster([WIDE / 255] * 3, "float32", photometric="rgb"),
    "heights.tif": lambda: raster([1500 + WIDE / 3], "float64"),
    "planar.tif": lambda: raster([WIDE * 256] * 3, "uint16", photometric="rgb", interleave="band"),
}
