"""How a question's sheets are fitted into a model's image limits, and the words that explain it to the model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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
