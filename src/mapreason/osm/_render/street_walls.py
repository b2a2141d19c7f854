"""The walls that face the camera."""

from typing import NamedTuple

import numpy as np

from .._scene.scene import Frame, Scene
from .street_camera import FAR_M, NEAR_M, Camera


class Walls(NamedTuple):
    """One wall a row, in the camera's frame. Seen from outside it starts on the left."""

    building: np.ndarray
    start: np.ndarray
    direction: np.ndarray
    length: np.ndarray
    span: np.ndarray  # From and to how many metres along it the wall is in view.
    ridge: np.ndarray  # The two ends of the top of the roof above it.

    def ends(self) -> np.ndarray:
        """The left and right ends of the part in view, as (end, wall, xy)."""
        return self.start + self.direction * self.span.T[:, :, None]


def facing_walls(scene: Scene, frame: Frame, camera: Camera) -> Walls:
    """The walls in the field of view whose outsides face the camera. A building that holds the camera is left out."""
    outlines = scene.buildings.shapes.near(frame.region(camera.sector()))
    points = frame.local(outlines.points)
    start, step = points[:-1], np.diff(points, axis=0)
    edge = np.flatnonzero(
        (outlines.ring[:-1] == outlines.ring[1:])
        & (start[:, 0] * step[:, 1] - start[:, 1] * step[:, 0] < -1e-6)
        & (np.linalg.norm(start + step / 2, axis=1) < FAR_M)
        & ~np.isin(outlines.owner[:-1], scene.buildings_over(frame))
    )
    start, step = start[edge], step[edge]
    low, high = np.zeros(len(edge)), np.ones(len(edge))
    wide = 1.02 * camera.size / 2 / camera.focal
    for normal, offset in (((0, 1), NEAR_M), ((1, wide), 0), ((-1, wide), 0)):
        inside, rate = start @ normal - offset, step @ normal
        crossing = -inside / np.where(rate == 0, 1e-12, rate)
        low, high = (
            np.where(rate >= 0, np.maximum(low, crossing), low),
            np.where(rate < 0, np.minimum(high, crossing), high),
        )
    length = np.linalg.norm(step, axis=1)
    ridges = frame.local(outlines.points + scene.buildings.roof_inset[outlines.vertex])
    span, ridge = np.column_stack([low, high]) * length[:, None], np.stack([ridges[edge], ridges[edge + 1]], axis=1)
    columns = (outlines.owner[edge], start, step / length[:, None], length, span, ridge)
    return Walls(*(column[low < high] for column in columns))
