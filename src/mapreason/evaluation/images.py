"""The stored images that requests point to."""

import base64
import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TypeVar

from PIL import Image

from .._io.errors import InputError, progress
from .._io.pictures import UNREADABLE, corrected, doubts, is_bare_jpeg, jpeg, open_picture, read_header

READING_THREADS = 2
_END_OF_JPEG = b"\xff\xd9"
_TAIL_BYTES = 256  # A few bytes may follow that mark.
# A larger file may hold more pixels than can be sent.
MAX_UNSEEN_BYTES = 500_000
SERVED_FORMATS = ("JPEG", "MPO", "PNG", "WEBP")

Found = TypeVar("Found")
Name = TypeVar("Name", bound=Path | str)


def media_type(data: bytes) -> str:
    """The type of an image, from its header alone."""
    if data.startswith(b"\xff\xd8\xff"):  # Nearly always, and Pillow takes longer to say so than we take to hash it.
        return "image/jpeg"
    return Image.open(io.BytesIO(data)).get_format_mimetype() or ""


def for_server(path: Path, size: int | None = None) -> bytes:
    """The stored bytes, unless a server might refuse them or see another picture in them than a viewer does.

    A picture with a side of over `size` pixels is shrunk to that.
    """
    if size and max(read_header(path).size) > size:
        (image := open_picture(path)).thumbnail((size, size), Image.Resampling.LANCZOS)
        image.info.clear()
        return jpeg(image, 90)
    data = path.read_bytes()
    if is_bare_jpeg(data):
        return data
    if (seen := corrected(data)) is None:
        with Image.open(io.BytesIO(data)) as image:
            if image.format in SERVED_FORMATS and image.mode != "CMYK" and not _is_animation(image):
                return data
        seen = open_picture(path)
    seen.info.clear()
    if data.startswith(b"\xff\xd8\xff"):  # As a PNG, a photograph could pass a server's size limit.
        return jpeg(seen, 95)
    seen.save(encoded := io.BytesIO(), "PNG", compress_level=3)
    return encoded.getvalue()


def data_url(path: Path, size: int | None = None) -> str:
    # Most go out as stored: encoding them again would cost more than all the rest of a request.
    data = for_server(path, size)
    return f"data:{media_type(data)};base64,{base64.b64encode(data).decode()}"


def _is_animation(image: Image.Image) -> bool:
    return image.format != "MPO" and getattr(image, "is_animated", False)


class Images:
    """The digests of a run's images. Each file is read once, however many rounds and requests show it."""

    def __init__(self, dry_run: bool = False) -> None:
        self._dry_run = dry_run
        self.digests: dict[Path, str] = {}
        self._sound: set[Path] = set()

    def read(self, paths: Iterable[Path]) -> None:
        new = [path for path in paths if path not in self.digests]
        if self._dry_run:  # No reply can be stored to an image that is yet to be made.
            self.digests |= {path: str(path) for path in new if not path.exists()}
        if new := [path for path in new if path not in self.digests]:
            for path, (digest, is_sound) in _for_each(_look, new).items():
                self.digests[path] = digest
                if is_sound:
                    self._sound.add(path)

    def refuse_damaged(self, paths: Iterable[Path]) -> None:
        refuse_damaged(doubtful := [path for path in paths if path not in self._sound])
        self._sound.update(doubtful)


def image_digests(paths: Iterable[Path | str]) -> dict[Path | str, str]:
    """A digest for each distinct path, of its bytes and of any correction to them. A missing file is refused."""
    return _for_each(lambda path: _look(path)[0], paths)


def _look(path: Path) -> tuple[str, bool]:
    """Its digest, and whether it is plainly a whole JPEG, which needs no second look before it is sent."""
    digest = hashlib.sha256(data := path.read_bytes())
    # A reply to the uncorrected picture, white or on its side, is no reply to this one.
    with suppress(*UNREADABLE):  # `refuse_damaged` names it, if it is to be sent.
        if corrected(data):
            digest.update(b"as seen")
    return digest.hexdigest()[:16], is_bare_jpeg(data) and _END_OF_JPEG in data[-_TAIL_BYTES:] and len(
        data
    ) < MAX_UNSEEN_BYTES


_warned_of: set[tuple[Path, str]] = set()


def refuse_damaged(paths: Iterable[Path | str], quiet: bool = False) -> None:
    """Refuse a file that is no image or is cut short. A server might take it, and bill for a reply to half a map.

    One that is blank, or has several pages, gets a warning, once, unless this is `quiet`.
    """
    doubtful = {(Path(path), "; ".join(said)) for path, said in _for_each(_verify, paths).items() if said}
    found = sorted(f"{path.name} ({said})" for path, said in doubtful - _warned_of)
    if found and not quiet:
        _warned_of.update(doubtful)
        more = f" and {len(found) - 5:,} more" * (len(found) > 5)
        warnings.warn(f"these images are used, but look at them: {', '.join(found[:5])}{more}", stacklevel=3)


def _verify(path: Path) -> list[str]:
    with path.open("rb") as file:
        bare, header = is_bare_jpeg(file.read(22)), read_header(file)
        if header.format == "TIFF":
            return doubts(header, open_picture(file, header))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        # Decoding would take longer than all the rest of a request, and show no more than a JPEG's end mark does.
        whole = header.format == "JPEG" and _END_OF_JPEG in file.read()
        if whole and bare:  # So are our own tiles and probes, some of which are rightly blank.
            return []
        with Image.open(file) as image:
            transparent = image.has_transparency_data
            if header.format == "PNG":
                image.verify()
                whole = True
        # What compresses badly cannot be blank.
        detailed = size > 5000 + header.size[0] * header.size[1] / 16 and not (header.deep or transparent)
        return doubts(header, None if whole and detailed else open_picture(file, header))


def _for_each(read: Callable[[Path], Found], paths: Iterable[Name]) -> dict[Name, Found]:
    """`read` each distinct path. Reading and hashing let go of the interpreter, so threads share the work."""
    distinct, stopped = list(dict.fromkeys(paths)), Event()
    found: dict[Name, Found] = {}

    def work(share: list[Name]) -> None:
        for path in share:
            if stopped.is_set():
                return
            try:
                found[path] = read(path if isinstance(path, Path) else Path(path))
            except Image.DecompressionBombError:
                raise InputError(f"{path}: too many pixels to send to a model; shrink it or cut it up") from None
            except UNREADABLE as error:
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
