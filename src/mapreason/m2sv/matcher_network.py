"""The matcher's two small networks, their training, and the back end that answers with them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from .._io.errors import progress
from ..evaluation import Backend, Reply, Request
from .shortcuts import COARSE, Detail, load_small, view_points, wedge_points

BATCH = 48
LEARNING_RATE = 4e-3
# The camera is seldom at the very centre of the map. In the units of `wedge_points`, and in degrees.
CENTRE_JITTER, HEADING_JITTER = 0.02, 1.5


def _encoder() -> nn.Module:
    """An image to a short description of each of 16 bearings. Columns stay in order, so left is not right."""
    layers: list[nn.Module] = []
    for before, after, stride in ((3, 24, 2), (24, 48, 2), (48, 64, (2, 1))):
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(64, 24, 3, padding=(0, 1)), nn.Flatten())


def _networks() -> nn.ModuleDict:
    return nn.ModuleDict({"wedge": _encoder(), "view": _encoder()}).to(memory_format=torch.channels_last)


def _sample(images: np.ndarray, points: np.ndarray) -> torch.Tensor:
    """Each image at its own `points`, with colours from -1 to 1."""
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).float()
    return (
        functional.grid_sample(pixels, torch.from_numpy(points), padding_mode="border", align_corners=False) / 127.5 - 1
    )


def _band(view: np.ndarray, fov: float, detail: Detail = COARSE) -> torch.Tensor:
    return _sample(np.stack([view]), view_points(fov, detail)[None])[0]


def _encode(network: nn.Module, samples: torch.Tensor) -> torch.Tensor:
    return functional.normalize(network(samples.contiguous(memory_format=torch.channels_last)), dim=1)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums come out differently on more threads, and so would the weights. Threads also stall on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@_one_thread()
def fit(
    items: pd.DataFrame, steps: int, fov: float, seed: int, detail: Detail
) -> tuple[dict[str, np.ndarray], list[float]]:
    """Train on `items`, and return the weights and each step's loss.

    Each view in a batch must pick out its own wedge from those of all the others, and from one wrong arm of each.
    """
    map_of, map_files = pd.factorize(items["image_map"])
    maps = np.stack([load_small(path, detail.side) for path in map_files])
    views = torch.stack([_band(load_small(path, detail.side), fov, detail) for path in items["image_sv"]])
    arms = [dict(zip(row.labels, row.azimuths, strict=True)) for row in items.itertuples()]
    right = np.array([each.pop(answer) for each, answer in zip(arms, items["answer"], strict=True)])
    wrong = [list(each.values()) for each in arms]

    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        networks = _networks()
    optimiser = torch.optim.AdamW(networks.parameters(), LEARNING_RATE, weight_decay=0.05)
    losses = []
    for step in progress(range(steps), description="Training the matcher", unit="step"):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps)
        rows = random.choice(len(items), size := min(BATCH, len(items)), replace=False)
        headings = np.column_stack([right[rows], [wrong[row][random.integers(len(wrong[row]))] for row in rows]])
        points = wedge_points((headings + random.normal(0, HEADING_JITTER, headings.shape)).ravel(), fov)
        # The two wedges of one map are sampled together, one above the other.
        points = points.reshape(size, -1, *points.shape[2:])
        points += random.normal(0, CENTRE_JITTER, (size, 1, 1, 2)).astype(np.float32)
        wedges, seen = _vary(_sample(maps[map_of[rows]], points), views[rows], random)
        similarity = _encode(networks["view"], seen) @ _encode(networks["wedge"], torch.cat(wedges.chunk(2, dim=2))).T
        loss = functional.cross_entropy(similarity / detail.temperature, torch.arange(size))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return {name: value.contiguous().numpy() for name, value in networks.state_dict().items()}, losses


def _vary(wedges: torch.Tensor, views: torch.Tensor, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Mirror half of the pairs, and reorder the colours of half, alike in both images: the pair still matches."""
    size = len(views)
    mirrored = torch.from_numpy(random.random(size) < 0.5)
    channels = np.tile(np.arange(3), (size, 1))
    channels[: size // 2] = random.permuted(channels[: size // 2], axis=1)
    varied = [each[torch.arange(size)[:, None], torch.from_numpy(channels)] for each in (wedges, views)]
    for each in varied:
        each[mirrored] = each[mirrored].flip(-1)
    return varied[0], varied[1]


class MatcherBackend(Backend):
    """The last image is the view. Before it comes one map, or a map for each option."""

    batch_size = 64

    def __init__(self, weights: Mapping[str, np.ndarray], fov: float, detail: Detail) -> None:
        self._networks, self._fov, self._detail = _networks().eval(), fov, detail
        self._networks.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        self._load = lru_cache(maxsize=512)(partial(load_small, side=detail.side))

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        maps: list[Path] = []
        for each in requests:
            maps += list(each.images[:-1]) * (len(each.options) if len(each.images) == 2 else 1)
        points = wedge_points([each.given["directions"][x] for each in requests for x in each.options], self._fov)
        with torch.inference_mode():
            wedges = _encode(self._networks["wedge"], _sample(np.stack([self._load(path) for path in maps]), points))
            bands = torch.stack([_band(self._load(each.images[-1]), self._fov, self._detail) for each in requests])
            views = _encode(self._networks["view"], bands)
        replies = []
        for each, view, own in zip(requests, views, wedges.split([len(x.options) for x in requests]), strict=True):
            shares = (own @ view / self._detail.temperature).softmax(0)
            rounded = {letter: round(share, 5) for letter, share in zip(each.options, shares.tolist(), strict=True)}
            replies.append(Reply(each.options[int(shares.argmax())], option_probabilities=rounded))
        return replies
