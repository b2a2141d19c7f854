"""The cross-view matcher: a small network that is trained to match views to maps."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from PIL import Image

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write, file_digest, fingerprint, read_text
from .._io.settings import InputFile
from .._migrations import matcher_detail_in_name, matcher_training
from ..evaluation import Backend
from ..osm import is_tunnel, read_network
from .blueprint import COLUMNS
from .dataset import build_dataset, read_dataset
from .geometry import WGS84, compass, pairs_within_square
from .imagery.base import Rendering
from .settings import MATCHER_RUN, Matching
from .shortcuts import DETAILS, sampled, view_points, wedge_points
from .sites import MARGIN
from .tasks.arrows import DirectedModel, benchmark_version

# More training items for the matcher, anywhere along the training split's roads.

SPACING_M = 4
MAX_CAMERA_OFFSET_M = 5
CAMERA_SPREAD_DEG = 20


def road_poses(
    dataset: pd.DataFrame, extracts: Mapping[str, str | Path], views: int, map_width_m: float, seed: int
) -> pd.DataFrame:
    """A blueprint of at most `views` items, which look both ways from points on the roads.

    Each point lies within a map's width of a training item, and its map overlaps that of no other split.
    """
    train, held_out = dataset[dataset["split"] == "train"], dataset[dataset["split"] != "train"]
    places = sorted(set(train["place"]))
    if not places or views < 2:
        return pd.DataFrame(columns=COLUMNS)
    if unknown := [place for place in places if place not in extracts]:
        raise InputError(f"no extract for the place '{unknown[0]}' of the data set; run notebooks 01 and 02 again")
    points = pd.concat([_along_roads(Path(extracts[place])).assign(place=place) for place in places], ignore_index=True)
    usable = np.setdiff1d(
        pairs_within_square(points, train, map_width_m)[0],
        pairs_within_square(points, held_out, map_width_m * MARGIN)[0],
    )
    random = np.random.default_rng(seed)
    rows = []
    for point in points.iloc[random.permutation(usable)[: views // 2]].itertuples():
        azimuths = sorted(compass(point.bearing + turn) for turn in (0, 180))
        labels = random.permutation(["A", "B"]).tolist()
        for arm, heading in enumerate(azimuths):
            offset_m = random.uniform(0, MAX_CAMERA_OFFSET_M)
            bearing = random.choice(azimuths) + random.uniform(-CAMERA_SPREAD_DEG, CAMERA_SPREAD_DEG)
            sv_lng, sv_lat, _ = WGS84.fwd(point.lng, point.lat, bearing, offset_m)
            name = f"road{point.Index}"
            rows.append(
                {"id": f"{name}-{arm}", "uid": f"{point.place}|{name}-{arm}", "intersection_id": name, "cluster": name}
                | {"split": "train", "place": point.place, "lat": point.lat, "lng": point.lng}
                | {"azimuths": azimuths, "labels": labels, "answer": labels[arm], "answer_heading": heading}
                | {"sv_lat": sv_lat, "sv_lng": sv_lng, "sv_distance_m": offset_m}
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def _along_roads(extract: Path) -> pd.DataFrame:
    """Points about SPACING_M apart on the roads in the open air, each with its road's `bearing` in degrees."""
    network = read_network(extract)
    ends = [
        (*network.locations[a], *network.locations[b])
        for a, around in network.neighbours.items()
        for b, way in around.items()
        if a < b and a in network.locations and b in network.locations and not is_tunnel(way.tags)
    ]
    segments = np.array(ends).reshape(-1, 4)
    bearing, _, metres = WGS84.inv(*segments.T)
    reached = np.cumsum(metres)
    along = np.arange(SPACING_M / 2, metres.sum(), SPACING_M)
    on = np.searchsorted(reached, along)
    lng, lat, _ = WGS84.fwd(segments[on, 0], segments[on, 1], bearing[on], along - (reached - metres)[on])
    return pd.DataFrame({"lat": lat, "lng": lng, "bearing": bearing[on]})


# The cross-view matcher as a model: its training items, its stored weights, and finding them again.

# Raise this whenever the same items and settings would be trained on differently.
TRAINING_VERSION = 1
FOLDER, CURRENT = "matcher", "current.json"
# The matcher shrinks every image, so extra views need not be drawn large.
EXTRA_VIEW_SIZE = 192
EXTRA_BLUEPRINT = f"{FOLDER}/extra.jsonl"


class Matcher(DirectedModel):
    """A trained cross-view matcher. It sees the two images and the arrows' directions, and no words."""

    _NEUTRAL: ClassVar[set[str]] = DirectedModel._NEUTRAL | {"weights"}

    backend: Literal["matcher"] = "matcher"
    weights: InputFile

    @classmethod
    def train(
        cls,
        items: pd.DataFrame,
        folder: Path | str,
        steps: int,
        fov: float = 120,
        seed: int = 0,
        detail: str = "coarse",
    ) -> "Matcher":
        """The matcher trained on `items`, whose views span `fov` degrees, for the run in `folder`.

        `detail` is as in a profile's `matcher` block.
        Weights are named by all that shaped them. Any that exist are reused, and none are overwritten.
        """
        folder = Path(folder)
        if len(items) < 2 or steps < 1:
            raise InputError(f"the matcher needs two training items and one step, not {len(items)} and {steps}")
        if detail not in DETAILS:
            raise InputError(f"the matcher's detail is {' or '.join(DETAILS)}, not '{detail}'")
        digests = {path: file_digest(path) for path in {*items["image_map"], *items["image_sv"]}}
        seen = [
            (digests[row.image_map], digests[row.image_sv], list(row.azimuths), list(row.labels), row.answer)
            for row in items.itertuples()
        ]
        name = fingerprint(TRAINING_VERSION, seen, steps, float(fov), seed, *matcher_detail_in_name(detail))
        path = folder / FOLDER / f"weights-{name}.npz"
        if not path.exists():
            from .matcher_network import fit

            weights, losses = fit(items, steps, fov, seed, DETAILS[detail])
            about = formats.MATCHER.stamp(items=len(items), fov=fov, seed=seed, losses=losses, detail=detail)
            stored: dict[str, Any] = {"about": json.dumps(about), **weights}
            np.savez(encoded := io.BytesIO(), **stored)
            atomic_write(path, encoded.getvalue())
        current = formats.MATCHER.stamp(weights=path.name, benchmark=benchmark_version(folder))
        atomic_write(folder / FOLDER / CURRENT, json.dumps(current) + "\n")
        return cls(weights=path.absolute())

    @classmethod
    def latest(cls, folder: Path | str) -> "Matcher | None":
        """The matcher last trained for the benchmark that is now in a run's `folder`, if there is one."""
        folder = Path(folder)
        if not (pointer := folder / FOLDER / CURRENT).exists():
            return None
        current = json.loads(read_text(pointer))
        path = pointer.with_name(current["weights"]).absolute()
        return cls(weights=path) if path.exists() and current["benchmark"] == benchmark_version(folder) else None

    def training(self) -> dict[str, Any]:
        """Its training: the number of `items`, `fov`, `seed`, `detail`, each step's `losses`, and `parameters`."""
        about, weights = self._read()
        learnt = [value for name, value in weights.items() if name.endswith(("weight", "bias"))]
        return about | {"parameters": sum(value.size for value in learnt)}

    def samples(
        self, image_map: Path | str, image_sv: Path | str, azimuths: Sequence[float]
    ) -> tuple[Image.Image, list[Image.Image]]:
        """What its networks are shown of an item: the band of the view, and the map's wedge along each azimuth."""
        about = self._read()[0]
        fov, detail = about["fov"], DETAILS[about["detail"]]
        wedges = [sampled(Path(image_map), each, detail.side) for each in wedge_points(azimuths, fov)]
        return sampled(Path(image_sv), view_points(fov, detail), detail.side), wedges

    def describe(self) -> dict[str, Any]:
        return self._description(MATCHER_RUN, "specialist", f"{DETAILS[self._read()[0]['detail']].side} px")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"weights": file_digest(self.weights)}

    def open(self) -> Backend:
        about, weights = self._read()
        from .matcher_network import MatcherBackend

        return MatcherBackend(weights, about["fov"], DETAILS[about["detail"]])

    def _read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            weights = dict(np.load(io.BytesIO(self.weights.read_bytes())))
            about = json.loads(weights.pop("about").item())
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
            raise InputError(f"{self.weights}: not a matcher's weights; remove the file to train it again") from None
        formats.MATCHER.check(self.weights, about["format_version"])
        return matcher_training(about), weights


def for_extra_views(rendering: Rendering) -> Rendering:
    return rendering.model_copy(update={"size": min(rendering.size, EXTRA_VIEW_SIZE)})


def matcher_items(
    folder: Path | str, extracts: Mapping[str, str | Path], settings: Matching, rendering: Rendering, seed: int = 0
) -> pd.DataFrame:
    """What the matcher of the run in `folder` may learn from: the train split, and views drawn along its roads.

    The column `extra` marks the latter. There are none where the data set holds photographs.
    """
    folder = Path(folder)
    dataset = read_dataset(folder / "dataset")
    train = dataset[dataset["split"] == "train"].assign(extra=False).reset_index(drop=True)
    if train.empty or (dataset["source"] != "rendered").any():
        return train
    return pd.concat([train, extra_views(dataset, folder, extracts, settings, rendering, seed)], ignore_index=True)


def extra_views(
    dataset: pd.DataFrame,
    folder: Path,
    extracts: Mapping[str, str | Path],
    settings: Matching,
    rendering: Rendering,
    seed: int = 0,
) -> pd.DataFrame:
    """Items drawn along the roads of `dataset`'s train split, away from its other splits, and kept under `folder`."""
    # Loading a matcher should not wait for the renderer's libraries.
    from .blueprint import write_blueprint
    from .imagery.rendered import RenderedImagery

    poses = road_poses(dataset, extracts, settings.extra_views, rendering.map_width_m, seed)
    if poses.empty:
        return pd.DataFrame()
    write_blueprint(poses, blueprint := folder / EXTRA_BLUEPRINT)
    extra = build_dataset(blueprint, RenderedImagery(extracts, for_extra_views(rendering)), folder / FOLDER / "extra")
    return extra.assign(extra=True)
