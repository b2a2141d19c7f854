"""The images that a model gets of a map. They are cut once, and kept in the run's folder."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from ..._core.files import fingerprint, write_whole
from ..._core.jpeg import jpeg
from ..._core.pictures import doubts
from ..._core.progress import progress
from ...evaluation import OpenAIModel
from ...evaluation._models import Model
from ...evaluation._rehearsal import is_rehearsal
from .layout import Cut, explain, lay_out
from .maps import map_header, map_size, map_version, open_map, remark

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


def prepare(wanted: Iterable[tuple[Sequence[Path], Model, str]], folder: Path) -> list[Shown]:
    """`map_images` for many at once, so that each map is decoded once at most, and one at a time.

    A rehearsal only names the images.
    """
    wanted = [(() if view == "blind" else tuple(map(Path, paths)), model, view) for paths, model, view in wanted]
    # Every header is read first, so that a map past the limit is refused before any is decoded.
    sizes = {path: map_size(path) for path in dict.fromkeys(path for paths, _, _ in wanted for path in paths)}
    homes = {path: Path(folder) / "tiles" / map_version(path) for path in sizes}
    keys = [(paths, tile_side(model), model.max_images, view) for paths, model, view in wanted]
    layouts = {key: lay_out([sizes[path] for path in key[0]], *key[1:]) for key in dict.fromkeys(keys)}

    if not is_rehearsal():
        _cut_missing([pair for (paths, *_), each in layouts.items() for pair in zip(paths, each, strict=True)], homes)

    def shown(paths: tuple[Path, ...], tile: int, max_images: int, view: str) -> Shown:
        if not paths:
            return Shown([], NO_MAP, float("nan"))
        sheets = list(zip(paths, layouts[paths, tile, max_images, view], strict=True))
        images = [file for path, cuts in sheets for each in cuts for file in _files(homes[path], each)]
        scale = min(cuts[-1].width / sizes[path][0] for path, cuts in sheets)
        if len(images) > max_images:
            if is_rehearsal() and not all(file.exists() for file in (*images, _joined_file(images))):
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
    write_whole(home / DOUBTS, "\n".join(doubts(map_header(path), sheet)))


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
    write_whole(file, jpeg(image, 85))
