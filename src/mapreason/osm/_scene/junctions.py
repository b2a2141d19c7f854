"""Where drawn roads meet: the space that markings leave clear, and the rounded corners of the kerbs. In metres."""

import numpy as np

from .shapes import Lines

_CURVE = np.linspace(0, 1, 7)[:, None]
_LOOK_AHEAD_M = 8


class Arms:
    """Each way of leaving each point where three or more meet, one a row, anticlockwise about each point."""

    def __init__(self, lines: Lines) -> None:
        points, line = lines.points, lines.line
        forward = np.flatnonzero(line[:-1] == line[1:])
        vertex, sign = np.concatenate([forward, forward + 1]), np.repeat([1, -1], len(forward))
        place = np.unique(points @ (1, 1j), return_inverse=True)[1][vertex]
        meets = np.bincount(place)[place] > 2
        vertex, sign, place = vertex[meets], sign[meets], place[meets]
        step = lines.at(line[vertex], lines.along[vertex] + sign * _LOOK_AHEAD_M) - points[vertex]
        order = np.lexsort((np.arctan2(step[:, 1], step[:, 0]), place))
        self._place, self._line, self._centre = place[order], line[vertex][order], points[vertex][order]
        self._direction = step[order] / np.maximum(np.linalg.norm(step[order], axis=1, keepdims=True), 1e-9)

    def junctions(self, widths: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each arm where three or more of the `counted` lines meet: the point, and half the arm's width."""
        chosen = counted[self._line]
        chosen &= np.bincount(self._place, weights=chosen)[self._place] > 2
        return self._centre[chosen], widths[self._line[chosen]] / 2

    def corners(self, widths: np.ndarray, margin: float, chosen: np.ndarray) -> np.ndarray:
        """Polygons that round off the corner between neighbouring arms, both `chosen`, `margin` outside the kerb."""
        right = np.arange(len(self._place))
        is_last = np.diff(self._place, append=-1) != 0
        left = np.where(is_last, np.searchsorted(self._place, self._place), right + 1)
        a, b = self._direction[right], self._direction[left]
        sine, cosine = a[:, :1] * b[:, 1:] - a[:, 1:] * b[:, :1], (a * b).sum(axis=1, keepdims=True)
        # The edges of arms that are nearly in line, or nearly side by side, meet far from the junction.
        square = (sine[:, 0] > 0.6) & chosen[self._line[right]] & chosen[self._line[left]]
        a, b, sine, cosine, centre = a[square], b[square], sine[square], cosine[square], self._centre[square]
        half_a, half_b = (widths[self._line[arm[square]], None] / 2 for arm in (right, left))
        corner = centre + (a * (half_b + margin) + b * (half_a + margin)) / sine
        radius = np.maximum(np.minimum(np.minimum(half_a, half_b) * 1.2, 4.5) - margin, 0.3)
        run = radius * np.minimum((1 + cosine) / sine, 1.3)
        curve = corner[:, None] + (a * run)[:, None] * (1 - _CURVE) ** 2 + (b * run)[:, None] * _CURVE**2
        return np.concatenate([centre[:, None], curve], axis=1)
