"""The stored images that requests point to."""

import hashlib
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from .._errors import InputError

HASHING_THREADS = 2


def media_type(data: bytes) -> str:
    """The type of an image, from its header alone."""
    if data.startswith(b"\xff\xd8\xff"):  # Nearly always, and Pillow takes longer to say so than we take to hash it.
        return "image/jpeg"
    return Image.open(io.BytesIO(data)).get_format_mimetype() or ""


def image_digest(path: Path) -> str:
    """A digest of an image's bytes. A file that is missing or is no image is refused here, before anything is sent."""
    try:
        data = path.read_bytes()
        media_type(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not a readable image'}") from None
    return hashlib.sha256(data).hexdigest()[:16]


def image_digests(paths: Iterable[Path | str]) -> dict[Path | str, str]:
    """The digest of each distinct path. Reading and hashing let go of the interpreter, so threads share the work."""
    distinct = list(dict.fromkeys(paths))
    shares = [distinct[start::HASHING_THREADS] for start in range(HASHING_THREADS)]
    with ThreadPoolExecutor(HASHING_THREADS) as pool:
        done = pool.map(lambda share: {path: image_digest(Path(path)) for path in share}, shares)
        return {path: digest for share in done for path, digest in share.items()}
