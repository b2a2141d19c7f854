"""Finding the camera on a map that has no arrows."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..._io import formats
from ..._io.errors import InputError
from ..._io.journal import write_headline
from ..._io.tables import write_csv
from ...evaluation import Backend, Model, Reply, Request, as_model, solve
from ..blueprint import read_blueprint
from ..geometry import compass
from ..imagery.base import Rendering
from ..imagery.photographs import Sources
from ..matcher import Matcher
from ..settings import GUESS_RUN, LOCATE_FOLDER, MAX_PHOTOGRAPH_SIDE, SEARCH_RUN, Locating, chosen_models, why_unfit
from ..shortcuts import DETAILS
from .locate_answers import PROMPT, Pose, PoseTask, border, chance_of, median_errors, prompt, with_errors
from .locate_items import Pictures, choose_cameras, make_items, read_photographs, road_points

# What notebook 14 would ask, from the settings alone.


class Planned(NamedTuple):
    """The items of one map width. Each has this `prompt`, and a map and a view of these (width, height) in pixels."""

    model: Model
    width_m: int
    items: int
    prompt: str
    image_sizes: tuple[tuple[int, int], tuple[int, int]]
    logs: Path


def planned_requests(
    settings: Locating | None, models: Sequence[Model], rendering: Rendering, data: Path
) -> list[Planned]:
    """The most that is asked of each model at each width, before its `samples` and `solver`. It writes nothing.

    `logs` is the folder that `solve` is given.
    """
    if settings is None:
        return []
    cameras, view = settings.cameras, (rendering.size,) * 2
    if settings.photographs:
        cameras, view = min(cameras, len(read_photographs(settings.photographs))), (MAX_PHOTOGRAPH_SIDE,) * 2
    sides = {width: settings.side(width, rendering.size) for width in settings.widths_m}
    return [
        Planned(
            model,
            width,
            min(cameras, model.limit or cameras),
            prompt(width, rendering.fov),
            ((side + 2 * border(side),) * 2, view),
            data / LOCATE_FOLDER / "predictions",
        )
        for model in chosen_models(settings, models)
        for width, side in sides.items()
    ]


# The two runs that need no key. Neither reads the prompt, and both are told where the roads are.

SEARCH_VERSION = 1  # Raise it with any change to the search.


class Baseline(Model):
    """A request's `given` has the map's `width_m` and `side` in pixels, the view's `fov`, and the name of its `roads`.

    That is a file in `folder`, with the x, y and bearing of each road point on the map.
    """

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {"folder", "matcher"}

    folder: Path


class RoadGuess(Baseline):
    """A road point at random, facing along that road either way."""

    seed: int

    def describe(self) -> dict[str, Any]:
        return self._description(GUESS_RUN, "baseline", "none")

    def open(self) -> Backend:
        return _Guessing(self.folder, self.seed)


class _Guessing(Backend):
    batch_size = 1000

    def __init__(self, folder: Path, seed: int) -> None:
        self._roads, self._seed = lru_cache(maxsize=1)(lambda name: np.load(folder / name)), seed

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(str(self._guess(each))) for each in requests]

    def _guess(self, request: Request) -> Pose:
        chance = random.Random(f"guess {self._seed} {request.id}")
        roads = self._roads(request.given["roads"])
        x, y, bearing = roads[chance.randrange(len(roads))]
        return Pose(x, y, compass(bearing + chance.choice((0, 180))))


class PoseSearch(Baseline):
    """A `matcher` that was trained on maps `trained_width_m` wide, tried at every road point and heading."""

    matcher: Matcher
    trained_width_m: float

    def describe(self) -> dict[str, Any]:
        side = DETAILS[self.matcher._read()[0]["detail"]].side
        return self._description(SEARCH_RUN, "specialist", f"{self.trained_width_m / side:.3g} m a pixel")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"matcher": self.matcher.identity(), "search": SEARCH_VERSION}

    def open(self) -> Backend:
        from .locate_search import Searching

        about, weights = self.matcher._read()
        return Searching(weights, about["fov"], self.trained_width_m, self.folder, DETAILS[about["detail"]])


# What notebook 14 works with: the items, asking a model about them, and scoring its answers.


class Locate:
    """Cameras to be found on maps with no arrows, for the run in `folder`. Making one makes any missing pictures.

    `items` has a row for each camera and width. Its `x` and `y` are metres east and north of the map's south-west
    corner, and its `heading` is degrees clockwise from north. `extracts` gives each place's OSM file, and `imagery`
    any sources of photographs, whose downloads are kept in `cache`.
    """

    def __init__(
        self,
        folder: Path | str,
        extracts: Mapping[str, str | Path],
        settings: Locating | None = None,
        rendering: Rendering | None = None,
        imagery: Sources | None = None,
        cache: Path | str | None = None,
        seed: int = 0,
    ) -> None:
        if settings is None and imagery and imagery.photographic:
            raise InputError("photographs can cost money, so they are fetched only for a profile with a `locate` block")
        self._run, self._given, self._seed = Path(folder).absolute(), settings, seed
        self._folder, self._rendering = self._run / LOCATE_FOLDER, rendering or Rendering()
        self.settings = settings = settings or Locating()
        files, downloads = {place: Path(path) for place, path in extracts.items()}, Path(cache or self._folder)
        pictures = Pictures(self._folder / "images", files, settings, self._rendering, imagery or Sources(), downloads)
        blueprint = read_blueprint(path) if (path := self._run / "blueprint.jsonl").exists() else None
        roads = {place: road_points(path) for place, path in files.items()}
        cameras = choose_cameras(roads, blueprint, self._rendering.map_width_m, settings, pictures, seed)
        self.items = make_items(cameras, roads, settings, pictures, self._folder / "roads", seed)
        relative = {name: self.items[name].map(lambda x: f"images/{x.name}") for name in ("image_map", "image_sv")}
        write_csv(self.items.assign(**relative), self._folder / "items.csv")

    def models(self, listed: Sequence[Model] = ()) -> list[Model]:
        """The random guess, the run's matcher if it has one, and those of a profile's models that `locate` asks."""
        roads = self._folder / "roads"
        found: list[Model] = [RoadGuess(folder=roads, seed=self._seed)]
        if matcher := Matcher.latest(self._run):
            found.append(PoseSearch(folder=roads, matcher=matcher, trained_width_m=self._rendering.map_width_m))
        return found + chosen_models(self._given, listed)

    def prompt(self, item: Mapping[str, Any]) -> str:
        return prompt(item["width_m"], item["fov"])

    def extent(self, item: Mapping[str, Any]) -> tuple[float, float, float, float]:
        """The left, right, bottom and top of an item's map with its margins, in metres, as `imshow` takes them."""
        margin = item["width_m"] * border(item["side"]) / item["side"]
        return (-margin, item["width_m"] + margin) * 2

    def ask(self, model: Model | Callable) -> pd.DataFrame:
        """Ask `model` about its first `limit` cameras at every width. No request is paid for twice.

        Each reply's row has its item, the pose that it gives as `pred_x`, `pred_y` and `pred_heading`, and `error_m`
        and `error_deg`. Those are infinite where a reply gives no answer, and NaN where a request failed.
        """
        model = as_model(model)
        if not isinstance(model, Baseline) and (cause := why_unfit(model)):
            raise InputError(f"{model.describe()['run']} cannot be asked for a position, as {cause}")
        asked = self.items[self.items["camera"].isin(self.items["camera"].unique()[: model.limit])]
        if isinstance(model, Baseline):  # They study a map once, for all its cameras.
            asked = asked.sort_values("cluster", kind="stable")
        requests = pd.DataFrame([self._request(item, model) for item in asked.to_dict("records")])
        runs = [
            solve(each, requests, self._folder / "predictions", {"prompt_text": PROMPT}, PoseTask()).assign(
                **each.describe()
            )
            for each in model.swept()
        ]
        items = self.items.drop(columns=["image_map", "image_sv"])
        return with_errors(
            items.merge(pd.concat(runs), on="id").sort_values("width_m", kind="stable", ignore_index=True)
        )

    def within(self, scores: pd.DataFrame, metres: float = math.inf, degrees: float = math.inf) -> pd.DataFrame:
        """`scores` as `stats` takes them: `correct` within both limits, and the `chance` of a random road position."""
        roads = cache(lambda name: np.load(self._folder / "roads" / name))
        chances = {
            item.id: chance_of(roads(item.roads), Pose(item.x, item.y, item.heading), metres, degrees)
            for item in scores.drop_duplicates("id").itertuples()
        }
        near = (scores["error_m"] <= metres) & (scores["error_deg"] <= degrees)
        return scores.assign(
            correct=near.astype("boolean").mask(scores["error_m"].isna()), chance=scores["id"].map(chances)
        )

    def median_errors(self, scores: pd.DataFrame, error: str) -> pd.DataFrame:
        """For each run and width, the `median` of `error_m` or `error_deg`, with a 95% interval."""
        return median_errors(scores, error, ["run", "width_m"])

    def save(self, scores: pd.DataFrame, recall: pd.DataFrame, figures: Path | str) -> None:
        """Keep `scores` in the run's folder, and the table of `recall` as locate.csv among its `figures`."""
        formats.SCORES.write_table(scores, self._folder / "scores.parquet")
        write_headline(recall, Path(figures) / "locate.csv")

    def _request(self, item: dict[str, Any], model: Model) -> dict[str, Any]:
        request = {"id": item["id"], "prompt": self.prompt(item), "images": [item["image_map"], item["image_sv"]]}
        if not isinstance(model, Baseline):
            return request
        given = {name: None if pd.isna(item[name]) else item[name] for name in ("width_m", "side", "fov", "roads")}
        return request | {"prompt": "", "given": given}
