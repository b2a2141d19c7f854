"""Images as the browser gets them: the pixels, and nothing that might tell the answer."""

import hashlib
import io

from PIL import Image

from ..._core.pictures import corrected, open_picture
from .._tasks.task import Item
from .store import RefusedError

# What Pillow reports of a file that has no EXIF, XMP, comment or text. A photograph's EXIF can hold its heading.
PLAIN = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression", "transparency"}


def for_browser(item: Item, index: int) -> tuple[bytes, str]:
    """The bytes and media type of one of an item's images."""
    if index >= len(item.images):
        raise RefusedError("This item has no such image.")
    try:
        data = item.images[index].read_bytes()
    except OSError:
        data = b""
    if not hashlib.sha256(data).hexdigest().startswith(item.digests[index]):
        raise RefusedError("Its file has changed since the study was started. Please tell the person running it.")
    if (pixels := corrected(data)) is None:
        with Image.open(io.BytesIO(data)) as image:
            if image.format == "PNG":
                image.load()  # text may follow the pixels
            if image.format in ("PNG", "JPEG") and image.info.keys() <= PLAIN:
                return data, Image.MIME[image.format]
        pixels = open_picture(io.BytesIO(data))
    pixels.info.clear()
    pixels.save(lossless := io.BytesIO(), "PNG", compress_level=1)
    return lossless.getvalue(), "image/png"
