"""The stored images that requests point to."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import TypeVar

from PIL import Image

from .._errors import InputError
from .._progress import progress

READING_THREADS = 2

Found = TypeVar("Found")


def media_type(data: bytes) -> str:
    """The type of an image, from its header alone."""
    if data.startswith(b"\xff\xd8\xff"):  # Nearly always, and Pillow takes longer to say so than we take to hash it.
        return "image/jpeg"
    return Image.open(io.BytesIO(data)).get_format_mimetype() or ""


def image_digests(paths: Iterable[Path | str]) -> dict[Path | str, str]:
    """The digest of each distinct path's bytes. A file that is missing is refused."""
    return _for_each(lambda path: hashlib.sha256(path.read_bytes()).hexdigest()[:16], paths)


def refuse_damaged(paths: Iterable[Path | str]) -> None:
    """Refuse a file that is no image or is cut short. A server might take it, and bill for a reply to half a map."""
    _for_each(_verify, paths)


def _verify(path: Path) -> None:
    with path.open("rb") as file, Image.open(file) as image:
        if image.format == "PNG":
            return image.verify()
        file.seek(-2, os.SEEK_END)
        # Decoding would take longer than all the rest of a request, and show no more than a JPEG's end mark does.
        if image.format != "JPEG" or file.read() != b"\xff\xd9":
            image.load()


def _for_each(read: Callable[[Path], Found], paths: Iterable[Path | str]) -> dict[Path | str, Found]:
    """`read` each distinct path. Reading and hashing let go of the interpreter, so threads share the work."""
    distinct, stopped = list(dict.fromkeys(paths)), Event()
    found: dict[Path | str, Found] = {}

    def work(share: list[Path | str]) -> None:
        for path in share:
            if stopped.is_set():
                return
            try:
                found[path] = read(Path(path))
            except Image.DecompressionBombError:
                raise InputError(f"{path}: too many pixels to send to a model; shrink it or cut it up") from None
            except (OSError, SyntaxError, ValueError) as error:
                cause = getattr(error, "strerror", None) or "not a readable image, or cut short"
                raise InputError(f"{path}: {cause}") from None
            bar.update()

    bar = progress(description="Reading images", total=len(distinct), unit="image")
    with bar, ThreadPoolExecutor(READING_THREADS) as pool:
        try:
            list(pool.map(work, [distinct[start::READING_THREADS] for start in range(READING_THREADS)]))
        finally:
            stopped.set()
    return found
