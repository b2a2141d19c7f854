"""The stored images that requests point to."""

import hashlib
import io
from pathlib import Path

from PIL import Image

from .._errors import InputError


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
