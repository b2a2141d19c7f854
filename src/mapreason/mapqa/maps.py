"""Very large maps, and the images that a model gets of them."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from .._io.errors import InputError, progress
from .._io.files import atomic_write, file_digest, fingerprint
from .._io.pictures import UNREADABLE, Header, NoPageError, any_size, doubts, jpeg, open_picture, read_header
from ..evaluation import Model, OpenAIModel

MAX_PIXELS = 250_000_000


def map_digest(path: Path) -> str:
    """A digest of a map's bytes. A process reads each version of a file once, since a set's maps run to gigabytes."""
    seen = path.stat()
    return _digest(path, seen.st_ino, seen.st_ctime_ns, seen.st_mtime_ns, seen.st_size)


@cache
def _digest(path: Path, *version: int) -> str:
    return file_digest(path)


def map_version(path: Path) -> str:
    """The name for whatever is made from a map's pixels."""
    with suppress(*UNREADABLE), any_size():  # What cannot be read is named when it is opened.
        return map_digest(path) + read_header(path).edition
    return map_digest(path)


def map_header(path: Path, page: int = 0) -> Header:
    """A map of over MAX_PIXELS is refused."""
    with _naming(path):
        header = read_header(path, page)
    width, height = header.size
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path}: {width:,} x {height:,} pixels is over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels; scale it down or crop it"
        )
    return header


def map_size(path: Path) -> tuple[int, int]:
    """A map's upright width and height, from its header alone."""
    return map_header(path).size


def open_map(path: Path, page: int = 0) -> Image.Image:
    """A map as a viewer shows it, in RGB. Pages are counted from 1."""
    header = map_header(path, page)
    with _naming(path):
        return open_picture(path, header)


def remark(path: Path, found: Sequence[str]) -> None:
    """Warn of the `doubts` about a map."""
    if found:
        warnings.warn(f"the map {path.name} is used, but look at it: {'; '.join(found)}", stacklevel=3)


def tiles(image_path: Path | str, size: int) -> Iterator[Image.Image]:
    """A map cut, unscaled, into squares of `size` pixels: row by row from the top left, padded black at the edges."""
    if size < 1:
        raise ValueError(f"a tile must be at least 1 pixel wide, not {size}")
    path = Path(image_path)
    image = open_map(path)
    remark(path, doubts(map_header(path), image))
    return cut(image, size)


def cut(image: Image.Image, size: int) -> Iterator[Image.Image]:
    """`tiles` of an image that is already open."""
    for top in range(0, image.height, size):
        for left in range(0, image.width, size):
            yield image.crop((left, top, left + size, top + size))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with any_size():
            yield
    except NoPageError as error:
        raise InputError(f"{path}: {error}") from None
    except UNREADABLE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', '') or 'not a readable image'}") from None


# How a question's sheets are fitted into a model's image limits, and the words that explain it to the model.

Size = tuple[int, int]


class Cut(NamedTuple):
    """A sheet scaled to `width` by `height` pixels, in squares of side `tile`. One that fits a square goes whole."""

    width: int
    height: int
    tile: int

    @property
    def columns(self) -> int:
        return math.ceil(self.width / self.tile)

    @property
    def rows(self) -> int:
        return math.ceil(self.height / self.tile)

    @property
    def images(self) -> int:
        return self.columns * self.rows


def lay_out(sizes: Sequence[Size], tile: int, max_images: int, view: str) -> list[list[Cut]]:
    """The cuts of each sheet, in the order sent. They make at most `max_images` images, or else one for each sheet."""
    wholes = [_within(size, tile, 1, 1) for size in sizes]
    if view == "downscaled":
        return [[whole] for whole in wholes]
    if view == "overview":
        large = sum(max(size) > tile for size in sizes)
        # With no room for both, the overviews alone are sent.
        tiled = _tiled(sizes, tile, max_images - large)
        return [[whole, cut] if cut.images > 1 else [whole] for whole, cut in zip(wholes, tiled, strict=True)]
    return [[cut] for cut in _tiled(sizes, tile, max_images)]


def _tiled(sizes: Sequence[Size], tile: int, max_images: int) -> list[Cut]:
    """The largest common scale, up to 1, at which the sheets fit. Each then grows to fill the tiles that it has."""
    # The number of tiles changes only at a scale where some side is a whole number of them.
    steps = {tile * count / side for size in sizes for side in size for count in range(1, math.ceil(side / tile))}
    for scale in sorted({1.0, *steps}, reverse=True):
        grids = [[math.ceil(side * scale / tile - 1e-9) for side in size] for size in sizes]
        if sum(columns * rows for columns, rows in grids) <= max_images:
            break
    return [_within(size, tile, *grid) for size, grid in zip(sizes, grids, strict=True)]


def _within(size: Size, tile: int, columns: int, rows: int) -> Cut:
    scale = min(1, columns * tile / size[0], rows * tile / size[1])
    return Cut(max(1, round(size[0] * scale)), max(1, round(size[1] * scale)), tile)


def explain(layout: Sequence[Sequence[Cut]]) -> str:
    """Tell a model which image is what."""
    sentences = [f"The map comes as {len(layout)} sheets, such as a chart and its legend."] if len(layout) > 1 else []
    first = 1
    for number, cuts in enumerate(layout, start=1):
        name = f"sheet {number}" if len(layout) > 1 else "the map"
        for cut in cuts:
            if cut.images == 1:
                sentences.append(f"Image {first} shows the whole of {name}.")
            else:
                sentences.append(
                    f"Images {first} to {first + cut.images - 1} are tiles of {name}, "
                    f"{cut.columns} across and {cut.rows} down."
                )
            first += cut.images
    if any(cut.images > 1 for cuts in layout for cut in cuts):
        sentences.append("Tiles go row by row from the top left. Black along the right and bottom edges is padding.")
    return " ".join(sentences)


# The images that a model gets of a map. They are cut once, and kept in the run's folder.

DEFAULT_TILE = 2000
# The side of the largest square that a hosted model is reported to take unshrunk, by the start of its name.
KEPT_SIDES = {r"gpt-5-(mini|nano)": 1248, r"gpt-5\.4": 1600, r"gpt-4o|gpt-5(\.1)?($|-)": 768, "claude": 1568}
LOW_DETAIL_SIDE = 512
DOUBTS = "doubts.txt"  # Beside a map's tiles, so that each later run says them again without decoding it.
NO_MAP = "The map is not available, so give your best guess."
JOINED = "The image shows the map's sheets side by side, such as a chart and its legend."


class Shown(NamedTuple):
    """What a model is sent, and the scale at which it gets the sheet that was shrunk most."""

    images: list[Path]
    system: str
    scale: float


def tile_side(model: Model) -> int:
    return model.tile_size or getattr(model, "image_size", None) or DEFAULT_TILE


def kept_side(model: Model) -> int | None:
    """The side to which the model's provider shrinks a square image, where that is known."""
    if not isinstance(model, OpenAIModel):
        return None
    if model.detail == "low":
        return LOW_DETAIL_SIDE
    name = model.model.rpartition("/")[2]
    return next((side for start, side in KEPT_SIDES.items() if re.match(start, name)), None)


def map_images(paths: Sequence[Path], model: Model, view: str, folder: Path) -> Shown:
    """One question's sheets as `model` gets them in this `view`."""
    return prepare([(tuple(paths), model, view)], folder)[0]


def prepare(wanted: Iterable[tuple[Sequence[Path], Model, str]], folder: Path, dry_run: bool = False) -> list[Shown]:
    """Each question's sheets as a model gets them in a view. Each map is decoded once at most, and one at a time.

    A `dry_run` only names the images.
    """
    wanted = [(() if view == "blind" else tuple(map(Path, paths)), model, view) for paths, model, view in wanted]
    # Every header is read first, so that a map past the limit is refused before any is decoded.
    sizes = {path: map_size(path) for path in dict.fromkeys(path for paths, _, _ in wanted for path in paths)}
    homes = {path: Path(folder) / "tiles" / map_version(path) for path in sizes}
    keys = [(paths, tile_side(model), model.max_images, view) for paths, model, view in wanted]
    layouts = {key: lay_out([sizes[path] for path in key[0]], *key[1:]) for key in dict.fromkeys(keys)}

    if not dry_run:
        _cut_missing([pair for (paths, *_), each in layouts.items() for pair in zip(paths, each, strict=True)], homes)

    def shown(paths: tuple[Path, ...], tile: int, max_images: int, view: str) -> Shown:
        if not paths:
            return Shown([], NO_MAP, float("nan"))
        sheets = list(zip(paths, layouts[paths, tile, max_images, view], strict=True))
        images = [file for path, cuts in sheets for each in cuts for file in _files(homes[path], each)]
        scale = min(cuts[-1].width / sizes[path][0] for path, cuts in sheets)
        if len(images) > max_images:
            if dry_run and not all(file.exists() for file in (*images, _joined_file(images))):
                return Shown([_joined_file(images)], JOINED, scale)
            joined, shrunk = _joined(images, tile)
            return Shown([joined], JOINED, scale * shrunk)
        return Shown(images, explain([cuts for _, cuts in sheets]), scale)

    found = {key: shown(*key) for key in layouts}
    return [found[key] for key in keys]


def _cut_missing(wanted: Iterable[tuple[Path, Sequence[Cut]]], homes: dict[Path, Path]) -> None:
    missing: dict[Path, set[Cut]] = {path: set() for path in homes if not (homes[path] / DOUBTS).exists()}
    for path, cuts in wanted:
        for cut in cuts:
            if not all(file.exists() for file in _files(homes[path], cut)):
                missing.setdefault(path, set()).add(cut)
    for path in progress(missing, description="cutting maps", unit="map"):
        _write_cuts(path, missing[path], homes[path])
    for path, home in homes.items():
        remark(path, (home / DOUBTS).read_text(encoding="utf-8").splitlines())


def _files(home: Path, cut: Cut) -> list[Path]:
    return [home / f"{cut.width}x{cut.height}-{cut.tile}-{number:04}.jpg" for number in range(cut.images)]


def _write_cuts(path: Path, cuts: Iterable[Cut], home: Path) -> None:
    sheet = open_map(path)
    for cut in cuts:
        for file, piece in zip(_files(home, cut), pieces(sheet, cut), strict=True):
            _write(piece, file)
    atomic_write(home / DOUBTS, "\n".join(doubts(map_header(path), sheet)))


def pieces(sheet: Image.Image, cut: Cut) -> Iterator[Image.Image]:
    """Each piece is scaled straight from the sheet, since a scaled copy of the whole could double the memory."""
    for top in range(0, cut.height, cut.tile):
        for left in range(0, cut.width, cut.tile):
            right, bottom = min(left + cut.tile, cut.width), min(top + cut.tile, cut.height)
            box = (
                left * sheet.width / cut.width,
                top * sheet.height / cut.height,
                right * sheet.width / cut.width,
                bottom * sheet.height / cut.height,
            )
            piece = sheet.resize((right - left, bottom - top), Image.Resampling.LANCZOS, box, reducing_gap=3)
            yield piece if cut.images == 1 else piece.crop((0, 0, cut.tile, cut.tile))


def _joined_file(images: Sequence[Path]) -> Path:
    return images[0].parents[1] / f"{fingerprint([[path.parent.name, path.name] for path in images])}.jpg"


def _joined(images: Sequence[Path], tile: int) -> tuple[Path, float]:
    """Whole sheets in one row, for a model that takes fewer images than there are sheets, and by how much it shrank."""
    widths, heights = zip(*map(map_size, images), strict=True)
    file = _joined_file(images)
    if not file.exists():
        row = Image.new("RGB", (sum(widths), max(heights)), "white")
        for place, path in enumerate(images):
            row.paste(open_map(path), (sum(widths[:place]), 0))
        _write(ImageOps.contain(row, (tile, tile), Image.Resampling.LANCZOS) if row.width > tile else row, file)
    return file, min(1, tile / sum(widths))


def _write(image: Image.Image, file: Path) -> None:
    atomic_write(file, jpeg(image, 85))
