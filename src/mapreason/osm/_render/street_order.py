"""Which walls and trees the camera can see, and the order to paint them in."""

from typing import NamedTuple

import numpy as np

from .._scene.shapes import runs
from .street_camera import EYE_M, Camera

_COLUMNS = 640


class Uprights(NamedTuple):
    """Vertical panels, one a row, from (x, y) on the left to (x, y) on the right, wholly ahead of the camera."""

    left: np.ndarray
    right: np.ndarray
    top: np.ndarray  # Metres to the highest point.
    solid_top: np.ndarray  # Metres to the top of the part that hides what is behind; 0 for a tree.


def painting_order(camera: Camera, uprights: Uprights) -> np.ndarray:
    """The rows of `uprights` that show, each after all that it covers."""
    half = camera.size / 2 / camera.focal
    # Across the picture, in columns, the reciprocal of a flat panel's depth is a straight line.
    start, end = ((side[:, 0] / side[:, 1] / half + 1) * _COLUMNS / 2 for side in (uprights.left, uprights.right))
    slope = (1 / uprights.right[:, 1] - 1 / uprights.left[:, 1]) / np.maximum(end - start, 1e-9)
    intercept = 1 / uprights.left[:, 1] - slope * start
    shown = _showing(uprights, start, end, slope, intercept)
    start, end, slope, intercept = (values[shown].astype(np.float32) for values in (start, end, slope, intercept))
    start, end = np.clip(start, 0, _COLUMNS), np.clip(end, 0, _COLUMNS)
    low, high = np.maximum.outer(start, start), np.minimum.outer(end, end)
    nearness = intercept[:, None] + slope[:, None] * (low + high) / 2
    covers = (high - low > 0.01) & (nearness > nearness.T)
    far_first = np.argsort(nearness.diagonal(), kind="stable")
    covered_by = np.ascontiguousarray(covers[np.ix_(far_first, far_first)].T)
    waiting = covered_by.sum(axis=0).astype(float)
    order = np.empty(len(shown), int)
    for turn in range(len(shown)):
        # Usually one waits for nothing; walls that cross each other form a cycle, which this breaks.
        order[turn] = row = waiting.argmin()
        waiting -= covered_by[row]
        waiting[row] = np.inf
    return shown[far_first[order]]


def _showing(
    uprights: Uprights, start: np.ndarray, end: np.ndarray, slope: np.ndarray, intercept: np.ndarray
) -> np.ndarray:
    """The rows that, in some column of the picture, rise above every solid thing in front of them."""
    first = np.clip(np.floor(start), 0, _COLUMNS).astype(int)
    counts = np.maximum(np.clip(np.ceil(end), 0, _COLUMNS).astype(int) - first, 0)
    row, column = np.repeat(np.arange(len(start)), counts), runs(first, counts)
    nearness = intercept[row] + slope[row] * np.clip(column + 0.5, start[row], end[row])
    by_depth = np.argsort(column - nearness / 4, kind="stable")
    row, column, nearness = row[by_depth], column[by_depth], nearness[by_depth]
    # Each column gets a range of its own, so that one running maximum serves them all.
    rise = column * 4 + np.arctan((uprights.top[row] - EYE_M) * nearness)
    fills_column = (start[row] <= column) & (column + 1 <= end[row])
    blocked = column * 4 + np.arctan((uprights.solid_top[row] * fills_column - EYE_M) * nearness)
    return np.unique(row[rise > np.append(-np.inf, np.maximum.accumulate(blocked))[:-1]])
