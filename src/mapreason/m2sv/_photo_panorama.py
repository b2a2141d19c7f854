"""Cutting a level, rectilinear view out of an equirectangular panorama."""

import math
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from .._http import UnavailableError
from ._photo_sources import flat_colour
from ._rendering_settings import Rendering


def width_needed(rendering: Rendering) -> int:
    """The width in pixels of a panorama that is as sharp as the middle of the view."""
    return math.ceil(math.pi * rendering.size / math.tan(math.radians(rendering.fov) / 2))


def cut_view(file: Path | IO[bytes], turn_deg: float, rendering: Rendering, top: float | None = None) -> Image.Image:
    """The square view `turn_deg` clockwise from the panorama's centre column.

    The picture spans 360°. If it spans less than 180° upright, `top` is the share of the sphere's height that is cut
    off above it; by default its horizon is in the middle.
    """
    import py360convert

    # The view's edges are magnified, so some more than its middle needs is kept.
    most = 2 * width_needed(rendering)
    try:
        with Image.open(file) as opened:
            opened.draft("RGB", (most, most * opened.height // opened.width))
            band = opened.convert("RGB")
    except OSError:
        raise UnavailableError("the panorama's file is damaged") from None
    if band.width < 1.98 * band.height:
        raise UnavailableError(f"a picture of {band.width} x {band.height} is not equirectangular")
    band.thumbnail((most, most), Image.Resampling.LANCZOS)
    sphere = Image.new("RGB", (band.width, band.width // 2))
    sphere.paste(band, (0, (sphere.height - band.height) // 2 if top is None else round(top * sphere.height)))
    turn, shape = math.remainder(turn_deg, 360), (rendering.size, rendering.size)
    view = Image.fromarray(py360convert.e2p(np.asarray(sphere), rendering.fov, turn, 0, shape))
    if flat_colour(view) is not None:
        raise UnavailableError("the panorama is blank in this direction")
    return view
