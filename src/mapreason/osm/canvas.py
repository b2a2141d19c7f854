"""Anti-aliased filling of polygons, straight onto matplotlib's rasteriser."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image

Colour = Sequence[float] | np.ndarray


def rgb(code: str) -> np.ndarray:
    """The red, green and blue of a colour such as "#336699", each from 0 to 1."""
    return np.array(to_rgb(code))


def rings_path(points: np.ndarray, ring: np.ndarray) -> Path:
    """One path through `points`, which starts afresh wherever the ring number changes."""
    codes = np.full(len(points), Path.LINETO)
    codes[1:][ring[1:] != ring[:-1]] = Path.MOVETO
    codes[:1] = Path.MOVETO
    return Path(points, codes)


def polygons_path(corners: np.ndarray) -> Path:
    """One path round polygons that have equally many corners, given as (polygon, corner, xy)."""
    codes = np.empty(corners.shape[:2], np.uint8)
    codes[:, 0], codes[:, 1:] = Path.MOVETO, Path.LINETO
    return Path(corners.reshape(-1, 2), codes.ravel())


@dataclass(frozen=True)
class Veil:
    """For each byte of an RGBA picture, in 256ths: how much of it is `kept`, and the light that is `added`."""

    kept: np.ndarray
    added: np.ndarray

    @cached_property
    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The same in a byte and a word for each pixel, of a veil that dims all colours alike."""
        kept = np.minimum(self.kept[..., 0], 255).astype(np.uint8)
        added = np.minimum((self.added + 128) >> 8, 255 - kept[..., None]).astype(np.uint8)
        return kept.ravel(), added.view(np.uint32).ravel()


class Marks(NamedTuple):
    """Rings to fill or, with a pen's `width`, lines to draw. `layer` is that of each of the path's vertices."""

    path: Path
    layer: np.ndarray
    width: float = 0


class Canvas:
    """A square picture. Coordinates are pixels from its centre, x to the right and y up.

    With a `box`, which is (left, top, right, bottom) from its top left corner, only that part is kept.
    """

    def __init__(self, size: int, background: Colour | None = None, box: Sequence[int] | None = None) -> None:
        left, top, right, bottom = box or (0, 0, size, size)
        self._renderer = RendererAgg(right - left, bottom - top, 72)  # At 72 dpi, line widths are in pixels.
        self._pen = self._renderer.new_gc()
        self._pen.set_snap(False)
        self._pen.set_joinstyle("round")
        self._pen.set_capstyle("round")
        self._centre = (size / 2 - left, bottom - size / 2)
        self._centred = Affine2D().translate(*self._centre)
        self.pixels = np.asarray(self._renderer.buffer_rgba())
        if background is not None:
            self.pixels.view(np.uint32)[:] = np.round(np.append(background, 1) * 255).astype(np.uint8).view(np.uint32)

    def fill(self, path: Path, colour: Colour, at: tuple[float, float, float, float] | None = None) -> None:
        """Fill `path`. Rings that run the same way merge without a seam; one that runs the other way is a hole.

        `at` is (x, y, x scale, y scale), for a path drawn about its own origin.
        """
        transform = self._centred
        if at is not None:
            x, y, across, up = at
            transform = Affine2D(np.array([[across, 0, x + self._centre[0]], [0, up, y + self._centre[1]], [0, 0, 1]]))
        self._pen.set_linewidth(0)
        self._renderer.draw_path(self._pen, path, transform, tuple(colour))

    def stroke(self, path: Path, colour: Colour, width: float) -> None:
        """Draw along `path` with a pen `width` pixels wide."""
        self._pen.set_linewidth(width)
        self._pen.set_foreground(tuple(colour))  # type: ignore[arg-type]
        self._renderer.draw_path(self._pen, path, self._centred)

    def image(self, mode: str = "RGB") -> Image.Image:
        return Image.fromarray(self.pixels).convert(mode)
