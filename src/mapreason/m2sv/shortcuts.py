"""Comparing two images bearing by bearing, the untrained rules that do so, and the items that defeat them."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from .._io.errors import InputError
from .._io.files import fingerprint
from ..evaluation import Backend, Reply, Request
from .imagery.base import Rendering
from .tasks.arrows import DirectedModel

# Where the matcher samples its two images, so that a column of each holds the same bearing from the camera.
#
# Points are (x, y) from -1 to 1 across an image, with y downward.

SIDE = 128
ROWS, COLUMNS = 24, 64
# Far to near, as in a view, and closer together near the camera. 1 is the edge of the map.
_RADII = 0.04 + 0.86 * np.linspace(1, 0, ROWS) ** 1.6


class Detail(NamedTuple):
    """The `side` that images are shrunk to, each view row's degrees above the horizon, and how soft the loss is."""

    side: int
    elevations: tuple[float, ...]
    temperature: float


# Where walls tell no colour, the shape of the road matters. So `fine` gives two rows in three to the ground, from 70 m
# to 5.5 m before a camera 2.5 m up.
_GROUND = -np.degrees(np.arctan(2.5 / np.geomspace(70, 5.5, 16)))
DETAILS = {
    "coarse": (COARSE := Detail(SIDE, tuple(np.linspace(32, -20, ROWS)), 0.07)),
    "fine": Detail(192, (*np.linspace(30, 2, 8), *_GROUND), 0.12),
}


def load_small(path: Path, side: int = SIDE) -> np.ndarray:
    """An image as `side` x `side` x 3 bytes."""
    try:
        with Image.open(path) as image:
            image.draft("RGB", (side, side))
            return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not a readable image'}") from None


def sampled(path: Path, points: np.ndarray, side: int = SIDE) -> Image.Image:
    """The image at `path` as the matcher sees it at a grid of `points`."""
    from scipy.ndimage import map_coordinates

    rows_and_columns = (np.moveaxis(points, -1, 0)[::-1] + 1) * side / 2 - 0.5
    planes = np.moveaxis(load_small(path, side), -1, 0)
    return Image.fromarray(np.dstack([map_coordinates(x, rows_and_columns, order=1, mode="nearest") for x in planes]))


def _bearings(fov: float) -> np.ndarray:
    """Each column's radians to the right of the heading."""
    return np.radians(fov) * ((np.arange(COLUMNS) + 0.5) / COLUMNS - 0.5)


def wedge_points(azimuths: ArrayLike, fov: float) -> np.ndarray:
    """For each azimuth, in degrees clockwise from the top of the map, the ground that a camera at its centre faces."""
    turn = np.radians(np.asarray(azimuths, float))[:, None] + _bearings(fov)
    outward = np.stack([np.sin(turn), -np.cos(turn)], axis=-1).astype(np.float32)
    return outward[:, None] * _RADII[:, None, None].astype(np.float32)


def view_points(fov: float, detail: Detail = COARSE) -> np.ndarray:
    """The band round the horizon of a level pinhole view that spans `fov` degrees, in even steps of bearing."""
    bearings, edge = _bearings(fov), np.tan(np.radians(fov) / 2)
    right, up = np.broadcast_arrays(np.tan(bearings), np.tan(np.radians(detail.elevations))[:, None] / np.cos(bearings))
    return (np.stack([right, -up], axis=-1) / edge).astype(np.float32)


# Two untrained rules that show how much of a benchmark can be had without recognising anything.
#
# Points are those of `strips`: (x, y) from -1 to 1 across an image, with y downward.

# Raise this whenever either rule would answer the same item differently.
RULES_VERSION = 1
Rule = Literal["Colour histogram", "Road shape"]
RULES = list(get_args(Rule))
_SIDE = 320
_SECTORS, _HUES = 4, 12
_EYE_M = 2.5
_GROUND_M = np.geomspace(5, 36, 16)
_ROAD_TOLERANCE = 25  # Of 255, in any of red, green and blue.
_ARROW_HALF_WIDTH = 0.02


class Shortcut(DirectedModel):
    """Picks the arrow along which the map best fits the view, by its `rule` alone."""

    backend: Literal["shortcut"] = "shortcut"
    rule: Rule
    fov: float = 120
    map_width_m: float = 160

    def describe(self) -> dict[str, Any]:
        return self._description(self.rule, "baseline", f"{_SIDE} px")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"version": RULES_VERSION}

    def open(self) -> Backend:
        return _Rule(self)


def shortcut_baselines(rendering: Rendering | None = None) -> list[Shortcut]:
    """The colour histogram and the road-shape rule, for images with the field of view and map width of `rendering`."""
    given = (rendering or Rendering()).model_dump(include={"fov", "map_width_m"})
    return [Shortcut(rule=rule, **given) for rule in RULES]


class _Rule(Backend):
    batch_size = 200

    def __init__(self, model: Shortcut) -> None:
        self._model, self._load = model, lru_cache(maxsize=128)(load_small)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        fit, replies = _colour_fit if self._model.rule == "Colour histogram" else _road_fit, []
        for each in requests:
            overhead, view = (self._load(path, _SIDE) for path in each.images)
            azimuths = np.array([each.given["directions"][letter] for letter in each.options])
            replies.append(Reply(each.options[int(fit(overhead, view, azimuths, self._model).argmax())]))
        return replies


def _at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    column, row = np.moveaxis(((points + 1) * len(image) / 2).astype(int).clip(0, len(image) - 1), -1, 0)
    return image[row, column].astype(float)


def _colour_fit(overhead: np.ndarray, view: np.ndarray, azimuths: np.ndarray, model: Shortcut) -> np.ndarray:
    """How far the colours of each arrow's wedge overlap those of the view, in four sectors from left to right."""
    seen = _histogram(_at(view, view_points(model.fov)))
    return np.array([np.sqrt(_histogram(x) * seen).sum() for x in _at(overhead, wedge_points(azimuths, model.fov))])


def _histogram(strip: np.ndarray) -> np.ndarray:
    """By the shares of red and of blue, which shade leaves as they are, and by dark or light."""
    total = strip.sum(axis=-1) + 1
    red, blue = (((strip[..., part] / total - 1 / 3) * 36 + _HUES / 2).round().clip(0, _HUES - 1) for part in (0, 2))
    bins = ((np.arange(COLUMNS) * _SECTORS // COLUMNS * _HUES + red) * _HUES + blue) * 2 + (total > 384)
    return np.bincount(bins.astype(int).ravel(), minlength=2 * _SECTORS * _HUES**2)


def _road_fit(overhead: np.ndarray, view: np.ndarray, azimuths: np.ndarray, model: Shortcut) -> np.ndarray:
    """How well the road along each arrow fits the road in the view, once that is laid flat on level ground.

    In each image, road is what has the colour of the ground by the camera. No colour is compared between the two.
    """
    bearings = np.radians(model.fov) * np.linspace(-0.49, 0.49, COLUMNS)
    right, down = np.broadcast_arrays(np.tan(bearings), _EYE_M / np.outer(_GROUND_M, np.cos(bearings)))
    points = np.stack([right, down], axis=-1) / np.tan(np.radians(model.fov / 2))
    ground = _at(view, points)
    seen = _like(ground, ground[:4, COLUMNS // 4 : -COLUMNS // 4])

    arms, metre = _outward(np.radians(azimuths)), 2 / model.map_width_m
    across = arms[:, ::-1] * (-1, 1)
    beside = [arms * along * metre + across * aside * metre for along in range(3, 12) for aside in (-2, 2)]
    cameras = np.vstack([(0, 0), arms * 3 * metre])  # The camera may stand a little way along any arm.
    wedges = _outward(np.radians(azimuths)[:, None, None] + bearings) * _GROUND_M[:, None, None] * metre
    places = cameras[:, None, None, None] + wedges
    under_arrow = ((abs(places @ across.T) < _ARROW_HALF_WIDTH) & (places @ arms.T > 0)).any(axis=-1)
    road = _like(_at(overhead, places), _at(overhead, np.array(beside))) | under_arrow
    return (road == seen)[..., points[..., 1] < 1].sum(axis=-1).max(axis=0)


def _outward(radians: np.ndarray) -> np.ndarray:
    """A unit step on the map, clockwise from its top."""
    return np.stack([np.sin(radians), -np.cos(radians)], axis=-1)


def _like(colours: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return abs(colours - np.median(samples.reshape(-1, 3), axis=0)).max(axis=-1) < _ROAD_TOLERANCE


# The largest subset of a data set on which both rules are at chance.

NO_SHORTCUTS = " (no shortcuts)"
# How far the number of right answers may be from what guessing would get. A rule's is the nearest whole number.
_RULE_SLACK, _LETTER_SLACK = 0.499, 1


def without_shortcuts(scores: pd.DataFrame) -> pd.DataFrame:
    """Every run's `scores` on the largest subset of each data set on which both rules are at chance.

    Their `dataset` ends in "(no shortcuts)", and their `note` gives the subset's size. A data set that the rules have
    not answered has no such subset. Nothing is asked, and no other run has a say in the choice.
    """
    parts = []
    for dataset, rows in scores.groupby("dataset", sort=False):
        ruled = rows[rows["run"].isin(RULES) & (rows["scoring"] == "baseline")].drop_duplicates(["run", "id"])
        if ruled["run"].nunique() < len(RULES) or "n_options" not in ruled:
            continue
        right = ruled.pivot(index="id", columns="run", values="correct")
        items = ruled.drop_duplicates("id").set_index("id")[["n_options", "answer"]].join(right).dropna()
        chosen = _at_chance(items.astype({"n_options": int} | dict.fromkeys(RULES, bool)))
        note = f"subset: {len(chosen):,} of {len(items):,} items"
        subset = rows[rows["id"].isin(chosen)].assign(dataset=f"{dataset}{NO_SHORTCUTS}")
        if "note" in subset:
            note = (note + "; " + subset["note"].fillna("").astype(str)).str.strip("; ")
        parts.append(subset.assign(note=note))
    return pd.concat(parts, ignore_index=True) if parts else scores.iloc[:0]


def _at_chance(items: pd.DataFrame) -> pd.Index:
    """The ids of the most `items` on which each rule, and always giving any one letter, scores what guessing would.

    Keeping only what the rules get wrong would put them below chance, and with them any model that sees what they see.
    Items that are alike in every column are interchangeable, so an integer program counts how many of each kind stay,
    and a lot picks them.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    if items.empty:
        return items.index
    items = items.loc[sorted(items.index, key=fingerprint)]
    alike = items.groupby(["n_options", "answer", *RULES])
    kinds = alike.size().reset_index(name="items")
    chance = 1 / kinds["n_options"]
    limits = [LinearConstraint(kinds[rule] - chance, -_RULE_SLACK, _RULE_SLACK) for rule in RULES]
    for place, letter in enumerate(ascii_uppercase[: kinds["n_options"].max()]):
        surplus = (kinds["answer"] == letter) - chance * (place < kinds["n_options"])
        limits.append(LinearConstraint(surplus, -_LETTER_SLACK, _LETTER_SLACK))
    each = np.ones(len(kinds))
    best = milp(
        -each, integrality=each, bounds=Bounds(0, kinds["items"]), constraints=limits, options={"mip_rel_gap": 0}
    )
    return items.index[alike.cumcount() < best.x.round()[alike.ngroup()]]
