"""Lettered arrows, drawn over any north-up overhead image."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...osm import Canvas, polygons_path, rgb

# Raise this whenever the same arrows would be drawn differently.
ARROWS_VERSION = 2

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with the ink that reads best on it.
_COLOURS = (
    *(("#E69F00", "black"), ("#56B4E9", "black"), ("#F0E442", "black"), ("#CC79A7", "black")),
    *(("#009E73", "white"), ("#0072B2", "white"), ("#D55E00", "white")),
)
_OUTLINE = rgb("#14161a")
# Lengths are shares of the image's side.
_BADGE, _USUAL_REACH, _LONGEST_REACH = 0.037, 0.25, 0.45
_TURN = np.linspace(0, 2 * np.pi, 65)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])

# A transparent picture, and the pixel of the map at which its top left corner lies.
_Patch = tuple[Image.Image, tuple[int, int]]


@cache
def _font(pixels: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf"), pixels)


def badge_reach(azimuths: Sequence[float]) -> float:
    """How far from the centre the letters stand, as a share of the image's side: farther where two arms are close."""
    ordered = np.sort(np.mod(azimuths, 360))
    gap = min(np.diff(ordered, append=ordered[0] + 360).min(), 180)
    needed = 1.15 * _BADGE / max(math.sin(math.radians(gap) / 2), 1e-9)
    return min(max(_USUAL_REACH, needed), _LONGEST_REACH)


def _arrow(tip: float) -> np.ndarray:
    """An arrow along +y. It tapers towards the centre, where the arrows crowd and the street corners matter most."""
    neck = tip - 0.04
    side = np.array([(0.0006, 0.026), (0.0052, 0.085), (0.0052, neck), (0.017, neck)])
    return np.vstack([side, (0, tip), side[::-1] * (-1, 1), side[0]])


def draw_arrows(base: Image.Image, azimuths: Sequence[float], labels: Sequence[str]) -> Image.Image:
    """A copy of the square image `base` with an arrow from its centre along each azimuth.

    Azimuths are degrees clockwise from the top of the image. `labels[i]` names `azimuths[i]`, and sets its colour.
    """
    image = base.convert("RGB")
    add_arrows(image, azimuths, labels)
    return image


def add_arrows(image: Image.Image, azimuths: Sequence[float], labels: Sequence[str], quickly: bool = False) -> None:
    """As `draw_arrows`, but on the RGB `image` itself. Drawn `quickly`, letters move to the nearest pixel."""
    size, reach, patches = image.width, badge_reach(azimuths), list[_Patch]()
    for azimuth, label in zip(azimuths, labels, strict=True):
        patches += _stamped(size, reach, azimuth, label) if quickly else [_lettered(size, reach, azimuth, label)]
    for patch, corner in [*patches, _centre_dot(size)]:
        image.paste(patch, corner, patch)


@lru_cache(maxsize=256)  # Where azimuths are rounded, as in the paper, the same few arrows serve every map.
def _lettered(size: int, reach: float, azimuth: float, label: str) -> _Patch:
    arrow, east, north = _turned_arrow(reach, azimuth)
    return _with_badge(size, [arrow], east, north, label)


def _stamped(size: int, reach: float, azimuth: float, label: str) -> list[_Patch]:
    (arrow, east, north), (badge, (left, top)) = _turned_arrow(reach, azimuth), _central_badge(size, label)
    return [
        _painted(size, [arrow], _colours(label)[0]),
        (badge, (left + round(east * size), top - round(north * size))),
    ]


@cache
def _central_badge(size: int, label: str) -> _Patch:
    return _with_badge(size, [], 0, 0, label)


def _colours(label: str) -> tuple[str, str]:
    return _COLOURS[(ord(label[0]) - ord("A")) % len(_COLOURS)]


def _turned_arrow(reach: float, azimuth: float) -> tuple[np.ndarray, float, float]:
    """Its outline, and how far east and north of the centre its letter stands."""
    east, north = math.sin(math.radians(azimuth)), math.cos(math.radians(azimuth))
    return _arrow(reach - _BADGE - 0.008) @ np.array([(north, -east), (east, north)]), east * reach, north * reach


def _with_badge(size: int, outlines: list[np.ndarray], east: float, north: float, label: str) -> _Patch:
    colour, ink = _colours(label)
    patch, (left, top) = _painted(size, [*outlines, _CIRCLE * _BADGE + (east, north)], colour)
    centre = (size * (0.5 + east) - left, size * (0.5 - north) - top)
    ImageDraw.Draw(patch).text(centre, label, ink, _font(size * _BADGE * 1.42), anchor="mm")
    return patch, (left, top)


@cache
def _centre_dot(size: int) -> _Patch:
    return _painted(size, [_CIRCLE * 0.007], "white")


def _painted(size: int, outlines: list[np.ndarray], colour: str) -> _Patch:
    points, margin = (np.vstack(outlines) * (1, -1) + 0.5) * size, 2 + size * 0.005
    box = np.append(points.min(axis=0) - margin, points.max(axis=0) + margin).clip(0, size).astype(int).tolist()
    canvas = Canvas(size, box=box)
    for outline in outlines:
        path = polygons_path(outline[None] * size)
        canvas.stroke(path, _OUTLINE, size * 0.0048)
        canvas.fill(path, rgb(colour))
    return canvas.image("RGBA"), (box[0], box[1])
