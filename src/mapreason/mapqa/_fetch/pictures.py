"""From fetched bytes to a picture that is known to decode."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..._core.errors import InputError
from ..._core.http import UnavailableError
from ..._core.jpeg import jpeg
from ..._core.pictures import doubts
from .._asking.maps import map_header, open_map

TRUNCATED_BYTES = 1_048_576
MAX_DPI = 300
_SUFFIXES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"GIF8": ".gif",
    b"II": ".tif",
    b"MM": ".tif",
    b"RIFF": ".webp",
    b"\x00\x00\x00\x0cjP": ".jp2",
}


class Checked(NamedTuple):
    content: bytes
    suffix: str
    size: tuple[int, int]
    doubts: list[str]


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip().startswith(b"%PDF")


def check_pdf(content: bytes) -> None:
    if not is_pdf(content):
        raise UnavailableError("the reply is not a PDF")
    # The front of a PDF may open and draw part of a page.
    if len(content) == TRUNCATED_BYTES:
        raise UnavailableError("the archive kept only the PDF's first megabyte; find another capture of this edition")
    if b"%%EOF" not in content[-4096:]:
        raise UnavailableError("the PDF is cut short")
    with _document(content):
        pass


def pdf_pages(content: bytes) -> int:
    with _document(content) as document:
        return len(document)


def pdf_page(content: bytes, page: int, longest_side: int) -> tuple[bytes, str]:
    """One page, counted from 1, as a PNG, and a caveat if `page` is 0 and there are several."""
    with _document(content) as document:
        pages = len(document)
        if page > pages:
            raise UnavailableError(f"the PDF has no page {page}, only {pages}")
        sheet = document[max(page, 1) - 1]
        # Just under, since PDFium rounds a size up.
        scale = min(MAX_DPI / 72, (longest_side - 0.01) / max(*sheet.get_size(), 1))
        png = io.BytesIO()
        sheet.render(scale=scale).to_pil().save(png, "PNG", compress_level=3)
    return png.getvalue(), f"the first of {pages} pages, as none is named" if pages > 1 and not page else ""


def checked_picture(content: bytes, page: int = 0, longest_side: int = 0) -> Checked:
    """A picture that decodes to its end and is within the pixel limit.

    It stays as it came, unless it is larger than a `longest_side` that is given, or a `page` after its first is named.
    """
    suffix = next((suffix for start, suffix in _SUFFIXES.items() if content.startswith(start)), "")
    if not suffix:
        raise UnavailableError(
            "the address gives a web page or some other file, not a picture; save the map that it shows"
        )
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "map")
        path.write_bytes(content)
        try:
            header, image = map_header(path, page), open_map(path, page)
        except InputError as error:
            raise UnavailableError(str(error).removeprefix(f"{path}: ")) from None
    if page > 1 or 0 < longest_side < max(image.size):
        image.thumbnail((longest_side or max(image.size),) * 2, Image.Resampling.LANCZOS)
        image.info.clear()
        if suffix == ".jpg":
            content = jpeg(image, 95)
        else:
            image.save(encoded := io.BytesIO(), "PNG", compress_level=3)
            content, suffix = encoded.getvalue(), ".png"
    return Checked(content, suffix, image.size, doubts(header, image, page))


@contextmanager
def _document(content: bytes) -> Iterator[Any]:
    import pypdfium2

    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            yield document
    except pypdfium2.PdfiumError:
        raise UnavailableError("the PDF cannot be read") from None
