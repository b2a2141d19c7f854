"""The specialist for photographs: it makes the view along each arrow, and compares frozen DINOv2 features.

A *strip* is a picture resampled to even steps of bearing, from left to right. Its features are a row of numbers for
each patch, as (row, column, number). Headings are degrees clockwise from north.
"""

import io
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import Field

from .._io.errors import InputError, progress
from .._io.files import atomic_write, file_digest, fingerprint
from .._io.pictures import open_picture
from .._io.settings import InputFile
from ..evaluation import Backend, Item, Reply, Request, cached_folder, weights_folder, weights_version
from .imagery.base import Rendering
from .tasks.arrows import DirectedModel

# Raise the first whenever a picture would get other features, and the second whenever the same features would be
# fitted or compared differently.
FEATURES_VERSION, METHOD_VERSION = 1, 1
PATCH, ROWS, COLUMNS = 14, 10, 20
COMPONENTS = 32
RIDGE, COMPASS_RIDGE = 10, 0.1  # In multiples of the mean variance.
SMOOTHING = 1.0  # In patches.
HEADING_STEP_DEG = 2
# Strips are sampled at twice their size and then halved, so that fine detail is averaged.
_HEIGHT, _WIDTH = 2 * PATCH * ROWS, 2 * PATCH * COLUMNS
_IMAGENET_MEAN, _IMAGENET_SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def view_strip(view: Image.Image, fov: float) -> Image.Image:
    """The band round the horizon of a level, square pinhole view: `fov` degrees wide, and half as many high."""
    bearings, elevations = np.radians(fov) * _steps(_WIDTH), np.radians(fov / 2) * _steps(_HEIGHT)
    right, down = np.broadcast_arrays(np.tan(bearings), np.tan(elevations)[:, None] / np.cos(bearings))
    edge = math.tan(math.radians(fov / 2))
    return _sampled(view, right / edge, down / edge)


def polar_strip(overhead: Image.Image, heading: float, fov: float) -> Image.Image:
    """The wedge of a north-up map that a camera at its centre faces, with the map's edge at the top."""
    bearings, radii = np.radians(heading + fov * _steps(_WIDTH)), 0.5 - _steps(_HEIGHT)[:, None]
    return _sampled(overhead, radii * np.sin(bearings), -radii * np.cos(bearings))


def _steps(count: int) -> np.ndarray:
    """The middles of `count` equal parts of the range from -0.5 to 0.5."""
    return (np.arange(count) + 0.5) / count - 0.5


def _sampled(image: Image.Image, right: np.ndarray, down: np.ndarray) -> Image.Image:
    """`right` and `down` run from -1 to 1 across the image."""
    from scipy.ndimage import map_coordinates

    points = [(down + 1) * image.height / 2 - 0.5, (right + 1) * image.width / 2 - 0.5]
    planes = [map_coordinates(np.asarray(x), points, order=1, mode="nearest") for x in image.convert("RGB").split()]
    return Image.fromarray(np.dstack(planes)).reduce(2)


class _FeatureModel(DirectedModel):
    """A model on the features of the frozen `network`. They are kept in `folder`, as are any `weights` that it fits."""

    _NEUTRAL: ClassVar[set[str]] = DirectedModel._NEUTRAL | {"folder", "network", "weights", "rendering", "extracts"}

    folder: Path
    rendering: Rendering = Rendering()
    network: str = "facebook/dinov2-small"
    weights: InputFile | None = None

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "network": weights_version(_network_folder(self.network)),
            "weights": self.weights and file_digest(self.weights),
            "fov": self.rendering.fov,
            "version": [FEATURES_VERSION, METHOD_VERSION],
        }

    def _fitted(self, items: pd.DataFrame, fit: Callable[[list[Any]], dict[str, Any]]) -> Self:
        """Weights are named by all that shaped them, and any that exist are reused."""
        if len(items) < 2:
            raise InputError(f"fitting needs two items or more, not {len(items)}")
        rows: list[Any] = items.sort_values(["place", "id"]).to_dict("records")
        seen = [(file_digest(x["image_sv"]), x["image_base"].name, x["answer_heading"]) for x in rows]
        unfitted = self.model_copy(update={"weights": None})
        path = self.folder.absolute() / f"weights-{fingerprint(unfitted.identity(), seen)}.npz"
        if not path.exists():
            np.savez(encoded := io.BytesIO(), **fit(rows))
            atomic_write(path, encoded.getvalue())
        return self.model_copy(update={"weights": path})


def _network_folder(network: str) -> Path:
    return cached_folder(network, None) or weights_folder(network)


class _Features:
    """Each strip's features are worked out once, and the network is loaded only if some are missing."""

    def __init__(self, model: _FeatureModel) -> None:
        self._folder, self._fov = model.folder / "features", model.rendering.fov
        self._network_folder = _network_folder(model.network)
        self._version = fingerprint(FEATURES_VERSION, weights_version(self._network_folder), self._fov)

    def of_view(self, path: Path) -> np.ndarray:
        return self.of(file_digest(path), lambda: view_strip(open_picture(path), self._fov))

    def of(self, name: object, strip: Callable[[], Image.Image]) -> np.ndarray:
        """`name` is all that shapes the `strip`."""
        path = self._folder / f"{fingerprint(self._version, name)}.npy"
        if not path.exists():
            np.save(encoded := io.BytesIO(), self._encode(strip()).astype(np.float16))
            atomic_write(path, encoded.getvalue())
        return np.load(path).astype(np.float32)

    def _encode(self, strip: Image.Image) -> np.ndarray:
        import torch

        pixels = (np.asarray(strip) / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD
        batch = torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32, device=self._network.device)
        with torch.inference_mode():
            tokens = self._network(pixel_values=batch).last_hidden_state[0]
        return tokens[-ROWS * COLUMNS :].reshape(ROWS, COLUMNS, -1).cpu().numpy()

    @cached_property
    def _network(self) -> Any:
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        network = transformers.AutoModel.from_pretrained(self._network_folder, dtype=torch.float32)
        if getattr(network.config, "patch_size", None) != PATCH:
            raise InputError(f"{self._network_folder}: the specialist needs a DINOv2 model, with {PATCH} px patches")
        return network.to("cuda" if torch.cuda.is_available() else "cpu").eval()


class Specialist(_FeatureModel):
    """Picks the arrow whose expected view is most like the street view, or with no arrows gives the best heading.

    Where `extracts` has an item's place, it is told the map's latitude and longitude, and draws the expected views
    from there. Elsewhere it unrolls the map without its arrows. It is told each arrow's direction, and reads no words.
    """

    extracts: dict[str, Path] = Field(default_factory=dict)

    def fitted(self, items: pd.DataFrame) -> Self:
        """The same with a linear map between street views and expected views, fitted on `items` and their answers."""

        def fit(rows: list[Item]) -> dict[str, np.ndarray]:
            comparing, views, expected = _Comparing(self), [], []
            for item in progress(rows, description="Fitting the specialist"):
                request = Request(item["id"], "", **self.request(item))
                views.append(comparing.features.of_view(item["image_sv"]))
                expected.append(comparing.expected(request, item["answer_heading"]))
            return fit_maps(np.array(views), np.array(expected))

        return self._fitted(items, fit)

    def request(self, item: Item) -> dict[str, Any]:
        given = {"directions": item.get("arrows", {})}
        if item["place"] in self.extracts:
            given["centre"] = {"place": item["place"], "lat": item["lat"], "lng": item["lng"]}
        return {"images": [item["image_base"], item["image_sv"]], "given": given}

    def describe(self) -> dict[str, Any]:
        run = "Specialist, fitted" if self.weights else "Specialist, untrained"
        return self._description(Path(self.network).name, "specialist", f"{PATCH * COLUMNS} px", run)

    def identity(self) -> dict[str, Any]:
        from ..osm import extract_digest
        from .imagery.rendered import CUES_VERSION, RENDERER_VERSION

        extracts = {place: extract_digest(path) for place, path in self.extracts.items()}
        drawing = [RENDERER_VERSION, CUES_VERSION, self.rendering.size, self.rendering.cues.look("view")]
        return super().identity() | {"scenes": fingerprint(extracts, drawing)}

    def open(self) -> Backend:
        return _Comparing(self)


def fit_maps(views: np.ndarray, expected: np.ndarray) -> dict[str, np.ndarray]:
    """Canonical correlation analysis of the patches that face the same way in two stacks of features.

    Each side gets its `mean` at every patch, and the `map` into the few directions in which the two agree best.
    """
    means = [side.mean(axis=0) for side in (views, expected)]
    first, second = (
        _smoothed(side - mean).reshape(-1, side.shape[-1]) for side, mean in zip((views, expected), means, strict=True)
    )
    whiten_first, whiten_second = _whitening(first), _whitening(second)
    left, _, right = np.linalg.svd(whiten_first @ (first.T @ second) @ whiten_second)
    return {
        "view_mean": means[0],
        "view_map": whiten_first @ left[:, :COMPONENTS],
        "expected_mean": means[1],
        "expected_map": whiten_second @ right[:COMPONENTS].T,
    }


def _whitening(patches: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh((patches.T @ patches).astype(float) / len(patches))
    # The last term keeps a stack of identical pictures from dividing by zero.
    return (axes / np.sqrt(variances.clip(0) + RIDGE * variances.mean() + 1e-9)) @ axes.T


def _smoothed(features: np.ndarray) -> np.ndarray:
    """A camera's position and a building's height are both rough, so a patch may match its neighbour."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(features, SMOOTHING, mode="nearest", axes=(-3, -2))


class _Comparing(Backend):
    batch_size = 100

    def __init__(self, model: Specialist) -> None:
        from .imagery.rendered import RenderedImagery

        self.features, self._fov = _Features(model), model.rendering.fov
        self._scenes = RenderedImagery(model.extracts, model.rendering)
        self._weights = dict(np.load(model.weights)) if model.weights else {}

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        # One place's scene is in memory at a time.
        by_place = sorted(requests, key=lambda each: each.given.get("centre", {}).get("place", ""))
        replies = {each.id: self._arrow(each) if each.options else self._heading(each) for each in by_place}
        return [Reply(replies[each.id]) for each in requests]

    def expected(self, request: Request, heading: float) -> np.ndarray:
        """The features of what a camera at the centre of the map should see along `heading`."""
        if centre := request.given.get("centre"):
            pose = {**centre, "sv_lat": centre["lat"], "sv_lng": centre["lng"], "answer_heading": heading}
            name = self._scenes.fingerprint(pose, "street")
            return self.features.of(name, lambda: view_strip(self._scenes.street_view(pose), self._fov))
        path = request.images[0]
        name = fingerprint(file_digest(path), float(heading))
        return self.features.of(name, lambda: polar_strip(open_picture(path), heading, self._fov))

    def _arrow(self, request: Request) -> str:
        view, fits = self._directions(self.features.of_view(request.images[1]), "view"), {}
        for letter in request.options:
            expected = self.expected(request, request.given["directions"][letter])
            fits[letter] = (view * self._directions(expected, "expected")).sum()
        return max(fits, key=fits.__getitem__)

    def _heading(self, request: Request) -> str:
        """Slide the view round a ring of expected views, column against column."""
        view = self._directions(self.features.of_view(request.images[1]), "view")
        centres = np.linspace(0, 360, math.ceil(360 / self._fov), endpoint=False)
        ring = np.hstack([self._directions(self.expected(request, each), "expected") for each in centres])
        offsets, headings = self._fov * _steps(COLUMNS), np.arange(0, 360, HEADING_STEP_DEG)
        bearings, fits = (centres[:, None] + offsets).ravel(), np.zeros(len(headings))
        for offset, cosines in zip(offsets, np.einsum("rvn,ren->ve", view, ring), strict=True):
            fits += np.interp(headings + offset, bearings, cosines, period=360)
        return f"Final answer: {headings[fits.argmax()]}"

    def _directions(self, features: np.ndarray, side: str) -> np.ndarray:
        """A unit vector for each patch, so that a product of two is a cosine."""
        if self._weights:
            features = _smoothed((features - self._weights[f"{side}_mean"]) @ self._weights[f"{side}_map"])
        else:  # What all of a picture's patches share mostly tells a photograph from a drawing.
            features = features - features.mean(axis=(0, 1))
        return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-9)


class Compass(_FeatureModel):
    """A control that never sees the map. It tells the heading from the view alone, and picks the nearest arrow.

    It beats chance only if the sun, a seam or a logo gives the heading away. It must be `fitted` first.
    """

    def fitted(self, items: pd.DataFrame) -> Self:
        """A ridge regression from all of a view's features to how far east and north it faces."""

        def fit(rows: list[Item]) -> dict[str, np.ndarray]:
            features, reading = _Features(self), progress(rows, description="Fitting the compass")
            views = np.array([features.of_view(item["image_sv"]).ravel() for item in reading])
            mean, facing = views.mean(axis=0), _east_and_north([item["answer_heading"] for item in rows])
            views -= mean
            products = views @ views.T
            penalty = (COMPASS_RIDGE * products.diagonal().mean() + 1e-9) * np.eye(len(rows))
            return {"mean": mean, "map": views.T @ np.linalg.solve(products + penalty, facing).astype(np.float32)}

        return self._fitted(items, fit)

    def request(self, item: Item) -> dict[str, Any]:
        return {"images": [item["image_sv"]], "given": {"directions": item.get("arrows", {})}}

    def describe(self) -> dict[str, Any]:
        return self._description(Path(self.network).name, "specialist", f"{PATCH * COLUMNS} px", "Compass")

    def open(self) -> Backend:
        if not self.weights:
            raise InputError("a Compass knows nothing until it is fitted; ask `compass.fitted(items)`")
        return _Pointing(_Features(self), dict(np.load(self.weights)))


def _east_and_north(headings: Sequence[float]) -> np.ndarray:
    return np.column_stack([np.sin(np.radians(headings)), np.cos(np.radians(headings))])


class _Pointing(Backend):
    batch_size = 100

    def __init__(self, features: _Features, weights: dict[str, np.ndarray]) -> None:
        self._features, self._weights = features, weights

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self._reply(each)) for each in requests]

    def _reply(self, request: Request) -> str:
        facing = (self._features.of_view(request.images[0]).ravel() - self._weights["mean"]) @ self._weights["map"]
        if not request.options:
            return f"Final answer: {math.degrees(math.atan2(*facing)) % 360:.0f}"
        arrows = _east_and_north([request.given["directions"][letter] for letter in request.options])
        return request.options[int((arrows @ facing).argmax())]
