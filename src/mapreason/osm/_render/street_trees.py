"""Trees in the street view: flat cut-outs that always face the camera."""

from functools import cache

import numpy as np
from matplotlib.path import Path

from .._scene.shapes import noise
from .._scene.style import LEAF_COLOURS
from .._scene.trees import Trees
from .canvas import polygons_path, rgb
from .raster import Raster
from .street_camera import EYE_M, HAZE, Camera, haze

_BARK = rgb("#5b4a3c")
_VARIETIES = 6
# A cut-out is drawn one high and from -1 to 1 across.
_TRUNK = polygons_path(np.array([[(-0.085, 0), (0.085, 0), (0.06, 0.06), (0.04, 0.6), (-0.04, 0.6), (-0.06, 0.06)]]))


def _clumps(keys: np.ndarray, spread: float, lift: float, radius: float, corners: int) -> Path:
    """Discs of leaves scattered over the crown, which is an ellipse above the trunk."""
    turn = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    # A sunflower's spiral covers a disc evenly.
    angle = np.arange(len(keys)) * 2.39996 + noise(keys, 1) * 0.9 + keys[0]
    reach = spread * np.sqrt((np.arange(len(keys)) + noise(keys, 2)) / len(keys))
    radii = radius * (0.7 + 0.6 * noise(keys, 3))[:, None]
    across = (reach * np.cos(angle))[:, None] + radii * np.cos(turn)
    up = (reach * np.sin(angle) + lift)[:, None] + radii * np.sin(turn)
    return polygons_path(np.stack([across, 0.66 + up * 0.34], axis=2))


def _boughs(width: float) -> Path:
    """The tiers of a conifer."""
    tiers = [(0.16 + 0.13 * tier, width * (1 - 0.14 * tier)) for tier in range(6)]
    return polygons_path(
        np.array([[(-half, base), (0, base - 0.02), (half, base), (0, min(base + 0.3, 1))] for base, half in tiers])
    )


@cache
def _foliage(needles: bool, variety: int, detail: int) -> tuple[Path, ...]:
    """A crown's outlines from shade to light. `detail` is 0 far away, and 2 close by."""
    if needles:
        return (_boughs(1), _boughs(0.55))
    count, radius, corners = ((7, 0.46, 8), (26, 0.27, 10), (90, 0.17, 12))[detail]
    keys = variety * 1000 + np.arange(count)
    return (
        _clumps(keys, 1.05 - radius, 0, radius * 1.15, corners),
        _clumps(keys[: count * 3 // 4] + 300, 0.93 - radius, 0.1, radius * 0.9, corners),
        _clumps(keys[: count // 3] + 600, 0.75 - radius, 0.28, radius * 0.65, corners),
    )[: 2 + (detail > 0)]


def paint_tree(canvas: Raster, camera: Camera, trees: Trees, tree: int, place: np.ndarray) -> None:
    """Paint one of `trees`, which stands at `place` in the camera's frame."""
    scale, variety = camera.focal / place[1], trees.variety[tree]
    radius = trees.radius[tree] * scale
    at = (place[0] * scale, -EYE_M * scale, radius, trees.height[tree] * scale)
    air = haze(np.hypot(*place))
    canvas.fill(_TRUNK, _BARK * (1 - air) + HAZE * air, at)
    colours = LEAF_COLOURS * (0.9 + 0.25 * variety, 0.95 + 0.1 * variety, 1) * (1 - air) + HAZE * air
    crown = _foliage(bool(trees.needles[tree]), int(variety * 97) % _VARIETIES, int(radius > 9) + int(radius > 36))
    for path, colour in zip(crown, colours, strict=False):
        canvas.fill(path, colour, at)
