"""Finding the camera on a map that has no arrows."""

import math
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from ..._io import formats
from ..._io.errors import InputError
from ..._io.tables import write_csv
from ...evaluation import Backend, Item, Model, Reply, Request, Task, evaluate_task, save_results
from ..blueprint import read_blueprint
from ..geometry import compass
from ..imagery.base import Rendering
from ..imagery.photographs import Sources
from ..matcher import Matcher
from ..settings import GUESS_RUN, LOCATE_FOLDER, SEARCH_RUN, Locating, chosen_models, why_unfit
from ..shortcuts import DETAILS
from .locate_answers import (
    AGREE_DEG,
    AGREE_M,
    PROMPT,
    Pose,
    chance_of,
    extent,
    median_errors,
    parse_pose,
    prompt,
    turn_between,
    with_errors,
)
from .locate_items import Pictures, choose_cameras, make_items, read_items, road_points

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
        return [Reply(f"Final answer: {self._guess(each)}") for each in requests]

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


# The task.

QUESTION = "Where on the map is the camera, and which way does the middle of the view face?"
INSTRUCTIONS = (
    "You will see an overhead map, with north at the top, and a street view that was taken somewhere on it.",
    "Mark where the camera stands, and which way the middle of the view faces.",
    "The camera stands on or beside a road, and need not look straight along it. Go by lasting things, such as "
    "buildings, trees and the shape of the roads.",
)
_IMAGES = ["image_map", "image_sv"]


class Locate(Task):
    """Cameras to be found on maps with no arrows, for the run in `folder`. Making one makes any missing pictures.

    `items` has a row for each camera and width. Its `x` and `y` are metres east and north of the map's south-west
    corner, and its `heading` is degrees clockwise from north. Its `extent` is the left, right, bottom and top of the
    map with its margins, in those metres. `extracts` gives each place's OSM file, and `imagery` any sources of
    photographs, whose downloads are kept in `cache`.

    An answer is `correct` within both `metres` and `degrees`, which are those of the settings' limits nearest to 10.
    """

    logs = f"{LOCATE_FOLDER}/predictions"
    image_columns = ("image_map", "image_sv")
    captions = ("Map", "Street view")
    is_ordered = True  # The places take turns.
    facets: Mapping[str, str] = {"Map width": "width", "Place": "place"}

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
        self._configure(folder, settings, rendering, seed)
        files = {place: Path(path) for place, path in extracts.items()}
        downloads, sources = Path(cache or self._folder), imagery or Sources()
        pictures = Pictures(self._folder / "images", files, self.settings, self._rendering, sources, downloads)
        plan = self._run / "blueprint.jsonl"
        blueprint = read_blueprint(plan) if plan.exists() else None
        roads = {place: road_points(path) for place, path in files.items()}
        cameras = choose_cameras(roads, blueprint, self._rendering.map_width_m, self.settings, pictures, seed)
        items = make_items(cameras, roads, self.settings, pictures, self._folder / "roads", seed)
        for column in _IMAGES:
            items[column] = [f"images/{path.name}" for path in items[column]]
        write_csv(items, self._folder / "items.csv")
        self._take(items)

    @classmethod
    def stored(cls, folder: Path | str, settings: Locating | None = None) -> Self | None:
        """The task as it was last made for the run in `folder`, if it was. Nothing is drawn, fetched or written."""
        task = cls.__new__(cls)
        task._configure(folder, settings, None, 0)
        listing = task._folder / "items.csv"
        if not listing.is_file():
            return None
        task._take(read_items(listing))
        return task

    def _configure(self, folder: Path | str, settings: Locating | None, rendering: Rendering | None, seed: int) -> None:
        self._run, self._given, self._seed = Path(folder).absolute(), settings, seed
        self._folder, self._rendering = self._run / LOCATE_FOLDER, rendering or Rendering()
        self.settings = settings or Locating()
        self.metres = min(self.settings.within_m, key=lambda limit: abs(limit - 10))
        self.degrees = min(self.settings.within_deg, key=lambda limit: abs(limit - 10))
        self.summary = (
            "Each item is a street view and a north-up map with a labelled grid and no arrows. The answer is the "
            f"camera's position and heading, and is right within both {self.metres:g} m and {self.degrees:g} degrees."
        )

    def _take(self, items: pd.DataFrame) -> None:
        super().__init__("locate", items, instructions=INSTRUCTIONS)

    @property
    def kind(self) -> Literal["position"]:
        return "position"

    def models(self, listed: Sequence[Model] = ()) -> list[Model]:
        """The random guess, the run's matcher if it has one, and those of a profile's models that `locate` asks."""
        roads = self._folder / "roads"
        found: list[Model] = [RoadGuess(folder=roads, seed=self._seed)]
        if matcher := Matcher.latest(self._run):
            found.append(PoseSearch(folder=roads, matcher=matcher, trained_width_m=self._rendering.map_width_m))
        return found + chosen_models(self._given, listed)

    def ask(self, model: Model | Callable) -> pd.DataFrame:
        """The scores of `model`, with its replies logged in the run's own folder."""
        return evaluate_task(model, self, self._run)

    # From items to requests

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        items = items.assign(**{column: [self._folder / name for name in items[column]] for column in _IMAGES})
        return items.assign(
            question=[prompt(item.width_m, item.fov) for item in items.itertuples()],
            width=[f"{width_m:,} m" for width_m in items["width_m"]],
            images=items[_IMAGES].to_numpy().tolist(),
            extent=[extent(item.width_m, item.side) for item in items.itertuples()],
            answer=[str(Pose(item.x, item.y, item.heading)) for item in items.itertuples()],
            chance=self._chances(items, self.metres, self.degrees),
        )

    def items_for(self, model: Model) -> pd.DataFrame:
        """Its first `limit` cameras, at every width."""
        cameras = self.items["camera"].unique()[: model.limit]
        items = self.items[self.items["camera"].isin(cameras)]
        if isinstance(model, Baseline):  # They study a map once, for all its cameras.
            return items.sort_values("cluster", kind="stable")
        if cause := why_unfit(model):
            raise InputError(f"{model.describe()['run']} cannot be asked for a position, as {cause}")
        return items

    def items_for_people(self) -> pd.DataFrame:
        """Each camera at one width, since a second map would give it away. The widths take turns, in each place too."""
        in_place, in_all, chosen = Counter[tuple[str, int]](), Counter[int](), []
        for _, items in self.items.groupby("camera", sort=False):
            item = min(items.itertuples(), key=lambda x: (in_place[x.place, x.width_m], in_all[x.width_m]))
            in_place[item.place, item.width_m] += 1
            in_all[item.width_m] += 1
            chosen.append(item.Index)
        return self.items.loc[chosen].assign(question=QUESTION).reset_index(drop=True)

    def wording(self, model: Model) -> tuple[str, str]:
        """A model's own `prompt` file is about arrows, so it is not used."""
        return "default", PROMPT

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        requests = pd.DataFrame({"images": list(items["images"])})
        if not isinstance(model, Baseline):
            return requests.assign(prompt=list(items["question"]))
        known = ("width_m", "side", "fov", "roads")
        given = [
            {name: None if pd.isna(item[name]) else item[name] for name in known} for item in items.to_dict("records")
        ]
        return requests.assign(prompt="", given=given)

    # From replies to scores

    def read(self, item: Item, text: str) -> Pose | None:
        return parse_pose(text)

    def score(self, item: Item, answer: Pose) -> bool:
        metres = np.hypot(answer.x - item["x"], answer.y - item["y"])
        return bool(metres <= self.metres and turn_between(answer.heading, item["heading"]) <= self.degrees)

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """Scores also have a reply's `pred_x`, `pred_y` and `pred_heading`, and its `error_m` and `error_deg`."""
        return with_errors(super().grade(replies, folder))

    def left_out_of_scores(self) -> list[str]:
        return [*super().left_out_of_scores(), *_IMAGES, "question", "extent", "width"]

    def agree(self, item: Item, first: Pose, second: Pose) -> bool:
        """An answer without a heading agrees by its position alone."""
        turned = turn_between(first.heading, second.heading) > AGREE_DEG
        return math.dist(first[:2], second[:2]) <= AGREE_M and not turned

    # Scores at other limits

    def within(self, scores: pd.DataFrame, metres: float = math.inf, degrees: float = math.inf) -> pd.DataFrame:
        """`scores` with the `correct` and the `chance` of these limits."""
        items = scores.drop_duplicates("id")
        chances = dict(zip(items["id"], self._chances(items, metres, degrees), strict=True))
        near = (scores["error_m"] <= metres) & (scores["error_deg"] <= degrees)
        correct = near.astype("boolean").mask(scores["error_m"].isna())
        return scores.assign(correct=correct, chance=scores["id"].map(chances))

    def median_errors(self, scores: pd.DataFrame, error: str) -> pd.DataFrame:
        """For each run and width, the `median` of `error_m` or `error_deg`, with a 95% interval."""
        return median_errors(scores, error, ["run", "width_m"])

    def save(self, scores: pd.DataFrame) -> None:
        """Keep `scores` in the run's folder: as locate/scores.parquet, and for the item viewer."""
        formats.SCORES.write_table(scores, self._folder / "scores.parquet")
        # A score that pools the widths would say little, so the leaderboard has none.
        save_results(self, scores, self._run, "14", on_leaderboard=False)

    def _chances(self, items: pd.DataFrame, metres: float, degrees: float) -> list[float]:
        """How often a random road position on each item's map is within both limits."""
        roads = cache(lambda name: np.load(self._folder / "roads" / name))
        return [
            chance_of(roads(item.roads), Pose(item.x, item.y, item.heading), metres, degrees)
            for item in items.itertuples()
        ]
