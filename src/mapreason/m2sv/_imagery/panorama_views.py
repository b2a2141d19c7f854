"""Cutting a level, rectilinear view out of an equirectangular panorama."""

import math
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from ..._core.http import UnavailableError
from ..._core.pictures import UNREADABLE, Header, open_picture, read_header
from .rendering_settings import Rendering
from .source import flat_colour


def width_needed(rendering: Rendering) -> int:
    """The width in pixels of a panorama that is as sharp as the middle of the view."""
    return math.ceil(math.pi * rendering.size / math.tan(math.radians(rendering.fov) / 2))


def panorama_header(file: Path | IO[bytes]) -> Header:
    """A tag that would stand a panorama on end tells how the phone was held while it stitched, and is ignored."""
    header = read_header(file)
    return header._replace(turn=1) if header.turn >= 5 and header.size[0] < header.size[1] else header


def cut_view(file: Path | IO[bytes], turn_deg: float, rendering: Rendering, top: float | None = None) -> Image.Image:
    """The square view `turn_deg` clockwise from the panorama's centre column.

    The picture spans 360°. If it spans less than 180° upright, `top` is the share of the sphere's height that is cut
    off above it; by default its horizon is in the middle.
    """
    # The view's edges are magnified, so some more than its middle needs is kept.
    most = 2 * width_needed(rendering)
    try:
        band = open_picture(file, panorama_header(file), most)
    except UNREADABLE:
        raise UnavailableError("the panorama's file is damaged") from None
    if band.width < 1.98 * band.height:
        raise UnavailableError(f"a picture of {band.width} x {band.height} is not equirectangular")
    band.thumbnail((most, most), Image.Resampling.LANCZOS)
    view = _project(band, turn_deg, rendering, top)
    if flat_colour(view) is not None:
        raise UnavailableError("the panorama is blank in this direction")
    return view


def _project(band: Image.Image, turn_deg: float, rendering: Rendering, top: float | None) -> Image.Image:
    """In a level view each column is one longitude, so columns are picked first, and then each is stretched.

    That is py360convert's `e2p` but for rounding, and many times as fast.
    """
    width, height = band.width, band.width // 2
    longitudes, rows, downward = _rays(rendering.size, rendering.fov, height)
    x = (0.5 + longitudes + math.remainder(turn_deg, 360) / 360) * width - 0.5
    left, first_row = math.floor(x[0]), int(rows.min())
    below = ((height - band.height) // 2 if top is None else round(top * height)) - first_row
    window = Image.new("RGB", (math.floor(x[-1]) - left + 2, int(rows.max()) - first_row + 2))
    for lap in (-width, 0, width):  # The view may span the panorama's seam.
        window.paste(band, (lap - left, below))
    columns, rightward = _split(x - left)
    upright = _blend(_packed(window), columns, 1, np.broadcast_to(rightward, (window.height, rendering.size)))
    places = (rows - first_row) * rendering.size + np.arange(rendering.size)
    return _blend(_packed(upright).ravel(), places, rendering.size, downward).convert("RGB")


@lru_cache(maxsize=8)
def _rays(size: int, fov: float, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's share of a turn to the right of ahead, and each pixel's `_split` row in a sphere this high."""
    plane = np.linspace(-1, 1, size) * math.tan(math.radians(fov) / 2)
    below_horizon = np.arctan2(plane[:, None], np.hypot(plane, 1))
    return np.arctan(plane) / math.tau, *_split((0.5 + below_horizon / math.pi) * height - 0.5)


def _split(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixel at or before each position, and how far it is on to the next, from 0 to 255."""
    whole = np.floor(positions)
    return whole.astype(np.intp), np.round((positions - whole) * 255).astype(np.uint8)


def _packed(image: Image.Image) -> np.ndarray:
    """One number for each pixel, so that its colours are picked in one go."""
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint32).reshape(image.height, image.width)


def _blend(pixels: np.ndarray, places: np.ndarray, step: int, weights: np.ndarray) -> Image.Image:
    """The pixels at `places` along the last axis, mixed by `weights` with those a `step` further on."""
    size = weights.shape[::-1]
    here, beyond = (Image.frombuffer("RGBX", size, pixels.take(places + on, axis=-1)) for on in (0, step))
    return Image.composite(beyond, here, Image.fromarray(weights))
