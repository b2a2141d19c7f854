"""Large maps as the browser gets them: an overview, and tiles at each halving of the scale between it and the whole.

A map is decoded once, when it is first asked for, into one archive. From then on a request reads a single tile.
"""

import io
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

from PIL import Image

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import file_digest, write_whole
from ..._core.jpeg import jpeg
from ..._core.pictures import UNREADABLE, any_size, read_header

TILE = 512
OVERVIEW = 2048  # its longest side, at most

# One thread cuts every map, so that memory holds one of them however many people are online.
_cutter = ThreadPoolExecutor(1, "map cutter")


@dataclass(frozen=True)
class Pyramids:
    """The tiles kept in `folder`. `pixels` opens a map in RGB, and `size` gives its width and height without that."""

    folder: Path
    pixels: Callable[[Path], Image.Image]
    size: Callable[[Path], tuple[int, int]]
    _archives: dict[str, Path] = field(default_factory=dict, init=False, repr=False, compare=False)

    def read(self, path: Path, digest: str, place: tuple[int, int, int] | None) -> bytes:
        """The JPEG at a level, column and row, or with None the overview. Level 0 is the map's own resolution."""
        archive = self._archive(path, digest)
        if not archive.exists():
            _cutter.submit(self._cut, path, digest, archive).result()
        with ZipFile(archive) as tiles:
            return tiles.read("overview" if place is None else "{}/{}/{}".format(*place))

    def _archive(self, path: Path, digest: str) -> Path:
        if digest not in self._archives:
            try:
                with any_size():
                    edition = read_header(path).edition
            except UNREADABLE:
                raise InputError(f"{path} has changed since the study was started; start it again") from None
            self._archives[digest] = self.folder / f"{digest}{edition}-v{formats.ZOOM_CACHE.version}.zip"
        return self._archives[digest]

    def _cut(self, path: Path, digest: str, archive: Path) -> None:
        if archive.exists():
            return
        if file_digest(path) != digest:
            raise InputError(f"{path} has changed since the study was started; start it again")
        image, level = self.pixels(path), 0
        with ZipFile(whole := io.BytesIO(), "w") as tiles:
            while max(image.size) > OVERVIEW:
                for left, top in itertools.product(range(0, image.width, TILE), range(0, image.height, TILE)):
                    tile = image.crop((left, top, min(left + TILE, image.width), min(top + TILE, image.height)))
                    tiles.writestr(f"{level}/{left // TILE}/{top // TILE}", _jpeg(tile))
                image, level = image.reduce(2), level + 1
            tiles.writestr("overview", _jpeg(image))
        write_whole(archive, whole.getvalue())


def _jpeg(image: Image.Image) -> bytes:
    image.info.clear()
    return jpeg(image, 90)
