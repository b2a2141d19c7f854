"""The matcher as a search over poses.

Its network is convolutional along the bearings. So one pass over the full circle round a road point scores every
heading there, and serves every view on that map. The best few poses are then refined, wedge by wedge.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from ...evaluation import Backend, Reply, Request
from ..geometry import compass
from ..matcher_network import _encode, _networks, _sample
from ..shortcuts import COARSE, COLUMNS, ROWS, Detail, load_small, view_points, wedge_points
from .locate_answers import Pose, border

CELL_M = 8  # One road point is tried in each cell of this side.
CANDIDATES = 4
# Each round of refinement tries a step either way in x, y and heading: (metres, degrees, poses that it starts from).
ROUNDS = ((3, 4, CANDIDATES), (1.5, 2, 2), (1, 1, 1))
_MOVES = np.array([(0, 0, 0), *(sign * axis for sign, axis in product((1, -1), np.eye(3)))])
_WRAP, _CHUNK = 16, 32


class _Map(NamedTuple):
    """`pixels` at the matcher's scale, the `points` that are tried, and the `circles` of features round each."""

    pixels: torch.Tensor
    width_m: float
    points: np.ndarray
    circles: torch.Tensor


class Searching(Backend):
    batch_size = 8

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        fov: float,
        trained_width_m: float,
        folder: Path,
        detail: Detail = COARSE,
    ) -> None:
        self._detail = detail
        self._networks, self._fov, self._folder = _networks().eval(), fov, folder
        self._networks.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        self._reach_m, self._map = trained_width_m / 2, lru_cache(maxsize=1)(self._survey)
        with torch.inference_mode():
            self._bearings = self._networks["wedge"][:-1](torch.zeros(1, 3, ROWS, COLUMNS)).shape[-1]
        self._turns = round(360 / fov * self._bearings)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        with torch.inference_mode():
            return [Reply(f"Final answer: {self._find(each)}") for each in requests]

    def _find(self, request: Request) -> Pose:
        given = request.given
        ground = self._map(request.images[0], given["side"], given["width_m"], given["roads"])
        view = _encode(self._networks["view"], self._view(request.images[1], given["fov"])[None])[0]
        kernel = view.reshape(1, -1, self._bearings)
        best, turn = torch.cat(
            [functional.conv1d(x, kernel) / _norms(x, kernel) for x in ground.circles.split(2048)]
        ).max(2)
        rows = best[:, 0].topk(min(CANDIDATES, len(best))).indices.numpy()
        poses = np.column_stack([ground.points[rows], turn[rows, 0].numpy() * self._fov / self._bearings])
        for metres, degrees, kept in ROUNDS:
            tried = poses[:kept, None] + _MOVES * (metres, metres, degrees)
            wedges = self._cut(ground, tried.reshape(-1, 3)[:, :2], wedge_points(tried[..., 2].ravel(), self._fov))
            scores = (_encode(self._networks["wedge"], wedges) @ view).reshape(tried.shape[:2]).numpy()
            poses = tried[np.arange(len(tried)), scores.argmax(axis=1)][np.argsort(-scores.max(axis=1))]
        return Pose(poses[0, 0], poses[0, 1], compass(poses[0, 2]))

    def _view(self, path: Path, fov: float | None) -> torch.Tensor:
        """The band that the matcher expects, from a picture of any shape. Past its edges, the edges are repeated."""
        with Image.open(path) as image:
            shape = np.array([1, image.width / image.height])
        zoom = math.tan(math.radians(self._fov) / 2) / math.tan(math.radians(fov or self._fov) / 2)
        points = (view_points(self._fov, self._detail) * zoom * shape).astype(np.float32)
        return _sample(np.stack([load_small(path, self._detail.side)]), points[None])[0]

    def _survey(self, path: Path, side: int, width_m: float, roads: str) -> _Map:
        edge, size = border(side), round(self._detail.side * width_m / (2 * self._reach_m))
        with Image.open(path) as image:
            small = image.crop((edge, edge, edge + side, edge + side)).resize((size, size), Image.Resampling.BILINEAR)
        points = np.load(self._folder / roads)[:, :2]
        points = points[np.unique(points // CELL_M, axis=0, return_index=True)[1]]
        ground = _Map(
            torch.from_numpy(np.array(small)).permute(2, 0, 1)[None] / 127.5 - 1, width_m, points, torch.empty(0)
        )

        stride = COLUMNS // self._bearings
        wedges = wedge_points(np.arange(math.ceil(360 / self._fov) + 1) * self._fov, self._fov)
        columns = np.arange(-_WRAP // 2, self._turns * stride + _WRAP // 2) % (self._turns * stride)
        circle, spare = np.concatenate(wedges, axis=1)[None, :, columns], _WRAP // 2 // stride
        features = []
        for chunk in np.array_split(points, math.ceil(len(points) / _CHUNK)):
            strips = self._cut(ground, chunk, circle).contiguous(memory_format=torch.channels_last)
            features.append(self._networks["wedge"][:-1](strips).flatten(1, 2)[..., spare:-spare])
        return ground._replace(circles=functional.pad(torch.cat(features), (0, self._bearings - 1), "circular"))

    def _cut(self, ground: _Map, cameras: np.ndarray, around: np.ndarray) -> torch.Tensor:
        """The map at the points `around` each of `cameras`, which are x and y in metres."""
        centres = (2 * cameras / ground.width_m - 1) * (1, -1)
        points = centres.astype(np.float32)[:, None, None] + around * np.float32(2 * self._reach_m / ground.width_m)
        pixels = ground.pixels.expand(len(points), -1, -1, -1)
        return functional.grid_sample(pixels, torch.from_numpy(points), padding_mode="border", align_corners=False)


def _norms(circles: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    """The length of each wedge's features, up to a constant."""
    return functional.avg_pool1d(circles.square().sum(1, keepdim=True), kernel.shape[-1], 1).sqrt()
