"""Writing JPEG. Stored replies are keyed by their images' bytes, so a change here would orphan them."""

import io
from typing import Any

from PIL import Image


def jpeg(image: Image.Image, quality: int, **options: Any) -> bytes:
    """By default at full colour resolution: halving it, as is usual, smears thin coloured lines and small print."""
    image.save(encoded := io.BytesIO(), "JPEG", **{"quality": quality, "subsampling": 0, **options})
    return encoded.getvalue()
