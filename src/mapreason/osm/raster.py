"""A compiled rasteriser that fills as `Canvas` does, several times faster, for opaque pictures.

Each edge adds to the pixels that it crosses how much it changes their cover, and one sweep along each row sums those
changes. Cover is counted in whole numbers, so a shape leaves no trace outside itself.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.path import Path
from numba import njit
from numba.core import cgutils
from numba.extending import intrinsic
from PIL import Image

from .canvas import Colour, Marks, Veil
from .shapes import compiled

_STEPS = 256  # Heights are rounded to this many parts of a pixel, and a wholly covered pixel counts its square.
_IN_PLACE = (0.0, 0.0, 1.0, 1.0)
_RED_AND_BLUE, _GREEN = 0xFF00FF, 0xFF00
# An unsigned index needs no check for being negative, which lets the loops over pixels use vector instructions.
_index = np.uint64


@lru_cache(maxsize=4)
def _workspace(size: int, thread: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's change of cover, and a bit for each that has one. Every fill leaves both blank."""
    return np.zeros((size, size + 1), np.int32), np.zeros((size, size // 64 + 1), np.int64)


class Raster:
    """A square picture. Coordinates are pixels from its centre, x to the right and y up."""

    def __init__(self, size: int, background: Colour) -> None:
        red, green, blue = (round(255 * part) for part in background)
        self._pixels = np.full((size, size), red | green << 8 | blue << 16, np.uint32)
        self._changes, self._marks = _workspace(size, threading.get_ident())

    def fill(self, path: Path, colour: Colour, at: tuple[float, float, float, float] | None = None) -> None:
        """As `Canvas.fill`."""
        points, starts = np.ascontiguousarray(path.vertices), np.asarray(path.codes)
        self.fill_layers(points, starts, np.array([len(points)]), np.array([colour], float), at)

    def fill_layers(
        self, points: np.ndarray, starts: np.ndarray, ends: np.ndarray, colours: np.ndarray, at: Any = None
    ) -> None:
        """Fill the rings before each of `ends` with the next of `colours`. `starts` is 1 at a ring's first point."""
        _fill(self._pixels, self._changes, self._marks, points, starts, ends, colours, at or _IN_PLACE)

    def stroke(self, path: Path, colour: Colour, width: float) -> None:
        """As `Canvas.stroke`, but an open line's ends are cut square."""
        points, starts, _ = _widened(path, width)
        self.fill_layers(points, starts, np.array([len(points)]), np.array([colour], float))

    def draw_layers(self, marks: Sequence[Marks], colours: np.ndarray) -> None:
        """Draw the layers from the lowest up, each in its row of `colours`. A layer's vertices are all together."""
        parts = []
        for path, layer, width in marks:
            points, starts, source = _widened(path, width) if width else (path.vertices, path.codes, slice(None))
            parts.append((points, starts, layer[source]))
        points, starts, layer = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(layer, kind="stable")
        self.fill_layers(points.take(order, axis=0), starts[order], np.cumsum(np.bincount(layer)), colours)

    def veil(self, air: Veil) -> None:
        _veil(self._pixels.reshape(-1), *air.packed)

    def image(self) -> Image.Image:
        image = Image.new("RGB", self._pixels.shape, None)
        image.frombytes(self._pixels.data, "raw", "RGBX")
        return image


def _widened(path: Path, width: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rings that a pen covers: their points, where each ring starts, and the vertex that each point is beside."""
    most = 6 * len(path)
    points, starts, source = np.empty((most, 2)), np.zeros(most, np.uint8), np.empty(most, np.int64)
    count = _widen(np.ascontiguousarray(path.vertices), path.codes, width / 2, points, starts, source)
    return points[:count], starts[:count], source[:count]


@compiled
def _fill(
    pixels: np.ndarray,
    changes: np.ndarray,
    marks: np.ndarray,
    points: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    colours: np.ndarray,
    at: tuple[float, float, float, float],
) -> None:
    begin = np.int64(0)
    for layer in range(len(ends)):
        if ends[layer] > begin:
            top, bottom = _trace(changes, marks, points, starts, begin, ends[layer], at)
            _sweep(pixels, changes, marks, top, bottom, colours[layer])
            begin = ends[layer]


@njit(error_model="numpy")
def _trace(
    changes: np.ndarray,
    marks: np.ndarray,
    points: np.ndarray,
    starts: np.ndarray,
    begin: Any,
    end: int,
    at: tuple[float, float, float, float],
) -> tuple[int, int]:
    """Add every edge of some rings to `changes`. Returns the first row that they touch, and the one after the last."""
    size, first = len(changes), begin
    x, y, across, up = size / 2 + at[0], (size / 2 - at[1]) * _STEPS, at[2], at[3] * _STEPS
    highest, lowest = size * _STEPS, 0
    for point in range(begin, end):
        if starts[_index(point)] == 1:
            first = point
        here, after = _index(point), _index(first if point + 1 == end or starts[_index(point + 1)] == 1 else point + 1)
        x0, y0, x1, y1 = (
            x + points[here, 0] * across,
            y - points[here, 1] * up,
            x + points[after, 0] * across,
            y - points[after, 1] * up,
        )
        sign = _STEPS
        if y0 > y1:
            x0, y0, x1, y1, sign = x1, y1, x0, y0, -_STEPS
        if not (y1 > 0 and y0 < size * _STEPS):
            continue
        level, last = int(max(y0, 0.0) + 0.5), int(min(y1, float(size * _STEPS)) + 0.5)
        least, most = min(x0, x1), max(x0, x1)
        if level >= last or not least < size:
            continue
        highest, lowest, slope = min(highest, level), max(lowest, last), (x1 - x0) / (y1 - y0)
        leaves = min(max(x0 + (level - y0) * slope, least), most)
        while level < last:
            row, below = _index(level >> 8), min((level | 255) + 1, last)
            enters, leaves = leaves, min(max(x0 + (below - y0) * slope, least), most)
            left, right, whole = min(enters, leaves), max(enters, leaves), (below - level) * sign
            level, done, reached, rate = below, 0, left, 0.0
            while reached < size:
                # All that lies left of the picture falls on its first column.
                column = int(max(reached, 0.0))
                stop, part = min(right, column + 1.0 if reached >= 0 else 0.0), whole - done
                if stop < right:
                    rate = rate or whole / (right - left)
                    part = int(rate * (stop - left)) - done
                spill = int(part * max((reached + stop) * 0.5 - column, 0.0))
                changes[row, _index(column)] += part - spill
                changes[row, _index(column + 1)] += spill
                marks[row, _index(column >> 6)] |= 3 << (column & 63)
                if column & 63 == 63:
                    marks[row, _index((column >> 6) + 1)] |= 1
                if stop >= right:
                    break
                done, reached = done + part, stop
    return highest >> 8, (lowest + 255) >> 8


@intrinsic
def _lowest_bit(context: Any, bits: Any) -> Any:
    """The place of an integer's lowest 1, in one instruction."""
    return bits(bits), lambda context, builder, signature, given: builder.cttz(given[0], cgutils.false_bit)


@njit
def _mixed(old: int, red_and_blue: int, green: int, share: int) -> Any:
    """A packed pixel with `share` 256ths of another colour."""
    kept = np.uint32(256 - share)
    outer = np.uint32(np.uint32(old & _RED_AND_BLUE) * kept + red_and_blue * share + 0x800080) & (_RED_AND_BLUE << 8)
    return np.uint32(outer | np.uint32(np.uint32(old & _GREEN) * kept + green * share + 0x8000) & (_GREEN << 8)) >> 8


@njit
def _sweep(
    pixels: np.ndarray, changes: np.ndarray, marks: np.ndarray, top: int, bottom: int, colour: np.ndarray
) -> None:
    """Paint what `changes` holds in a colour, whose fourth part is its opacity if it has one, and clear `changes`."""
    size, words = len(pixels), marks.shape[1]
    red_and_blue = min(int(colour[0] * 255 + 0.5), 255) | min(int(colour[2] * 255 + 0.5), 255) << 16
    green = min(int(colour[1] * 255 + 0.5), 255) << 8
    opacity = int(colour[3] * 256 + 0.5) if len(colour) > 3 else 256
    for row in range(_index(top), _index(bottom)):
        cover = share = start = 0
        for word in range(words):
            bits, marks[row, _index(word)] = marks[row, _index(word)], 0
            if word == words - 1:
                bits |= 1 << (size & 63)  # A shape may run on past the right edge.
            while bits:
                stop = word * 64 + _lowest_bit(bits)  # type: ignore[call-arg]
                if share == 256:
                    for column in range(_index(start), _index(stop)):
                        pixels[row, column] = red_and_blue | green
                elif share and start < stop:
                    for column in range(_index(start), _index(stop)):
                        pixels[row, column] = _mixed(pixels[row, column], red_and_blue, green, share)
                here, start, bits = _index(stop), stop + 1, bits & (bits - 1)
                cover += changes[row, here]
                changes[row, here] = 0
                share = (min(abs(cover), _STEPS * _STEPS) * opacity + 0x8000) >> 16
                if stop < size:
                    pixels[row, here] = _mixed(pixels[row, here], red_and_blue, green, share)


@compiled
def _widen(
    line: np.ndarray, moves: np.ndarray, reach: float, points: np.ndarray, starts: np.ndarray, source: np.ndarray
) -> int:
    """Fill `points` with a ring round each line, out along its right side and back along its left, and count them."""
    count = first = 0
    for last in range(len(line)):
        if last + 1 < len(line) and moves[last + 1] != 1:
            continue
        closed, begun = line[first, 0] == line[last, 0] and line[first, 1] == line[last, 1], count
        for begin, end, step in ((first, last, 1), (last, first, -1)):
            before_x = before_y = 0.0
            # A closed line's last edge comes first too, to give the corner before the first edge.
            for turn in range(-1 if closed and first < last else 0, last - first):
                at = begin + step * turn if turn >= 0 else end - step
                x, y, next_x, next_y = line[at, 0], line[at, 1], line[at + step, 0], line[at + step, 1]
                length = math.sqrt((next_x - x) ** 2 + (next_y - y) ** 2)
                if length == 0:
                    continue
                right_x, right_y = (next_y - y) * reach / length, (x - next_x) * reach / length
                if turn >= 0:
                    # The outside of a corner is rounded off. The inside goes by way of the corner itself.
                    mid_x, mid_y = before_x + right_x, before_y + right_y
                    out = (
                        reach / math.sqrt(mid_x**2 + mid_y**2)
                        if before_x * right_y - before_y * right_x > 1e-9
                        else 0.0
                    )
                    for point in (
                        (x + mid_x * out, y + mid_y * out),
                        (x + right_x, y + right_y),
                        (next_x + right_x, next_y + right_y),
                    ):
                        points[count, 0], points[count, 1] = point
                        starts[count], source[count] = count == begun, at
                        count += 1
                before_x, before_y = right_x, right_y
            begun = count if closed else begun
        first = last + 1
    return count


@compiled
def _veil(pixels: np.ndarray, kept: np.ndarray, added: np.ndarray) -> None:
    for at in range(len(pixels)):
        old, share = pixels[at], np.uint32(kept[at])
        dimmed = np.uint32(np.uint32(old & _RED_AND_BLUE) * share) & (_RED_AND_BLUE << 8)
        pixels[at] = (np.uint32(dimmed | np.uint32(np.uint32(old & _GREEN) * share) & (_GREEN << 8)) >> 8) + added[at]
