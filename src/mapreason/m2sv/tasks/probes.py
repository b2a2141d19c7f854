"""Probes: changed copies of items, as a task."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from ..._io.errors import InputError
from ..._io.files import fingerprint
from ..._io.own_code import describe_error, load_function
from ...evaluation import Drawings, Model
from ...osm import Cues
from ..blueprint import read_blueprint
from ..dataset_card import is_whole
from ..dataset_images import Job, Workers, image_names
from ..imagery.arrows import ARROWS_VERSION
from ..imagery.base import Item
from ..imagery.rendered import RenderedImagery
from ..matcher import EXTRA_BLUEPRINT, for_extra_views
from ..settings import OwnProbe, Probing
from .arrows import ArrowTask, Prompt, unseen
from .probe_kinds import CUE_CHANGES, PROBES, Context, idle_probes

# The items of a drawn benchmark, drawn again with a cue changed and all else held.

IMAGES = Path("probes", "images")
# Fewer are drawn sooner than other processes could start.
_FEWEST_FOR_WORKERS = 500


def redraw(items: pd.DataFrame, imagery: RenderedImagery, folder: Path | str, **cues: Any) -> pd.DataFrame:
    """`items` of the run in `folder`, with the images that they have under other `cues`, such as `trees="map"`.

    `imagery` is what drew them, and its other cues stay. They are rows of `built_items` or `matcher_items`.
    Each image is drawn once, and one that the change leaves alone is the item's own file.
    """
    redrawing = Redrawing(imagery, Path(folder))
    if reason := redrawing.obstacle(items):
        raise InputError(f"these items cannot be drawn again: {reason}")
    images = [redrawing.add(row, cues, bare_map=True) for row in items.to_dict("records")]
    redrawing.make()
    return items.assign(**pd.DataFrame(images, items.index))


class Redrawing:
    """Collects the images that are wanted, so that `make` loads each place once."""

    def __init__(self, imagery: RenderedImagery, folder: Path) -> None:
        self._imagery, self._folder = imagery.as_built(folder / "dataset"), folder.absolute()
        self._cues = self._imagery.settings.cues
        self._jobs: dict[Path, Job] = {}

    @cached_property
    def _poses(self) -> dict[str, Any]:
        paths = [self._folder / name for name in (EXTRA_BLUEPRINT, "blueprint.jsonl")]
        return {row["id"]: row for path in paths if path.exists() for row in read_blueprint(path).to_dict("records")}

    def obstacle(self, items: pd.DataFrame) -> str:
        """Why the cues of these items cannot be changed, or nothing if they can."""
        if (items["source"] != "rendered").any() or (items.filter(["map_source"]) != "drawn").any(axis=None):
            return "only drawings have cues to change, and this data set holds photographs"
        for row in items.to_dict("records"):
            pose = self._poses.get(row["id"])
            if not pose or image_names(pose, self._drew(row))["image_sv"] != Path(row["image_sv"]).name:
                return "the data set was drawn from other `rendering` settings or extracts; run notebook 02 again"
        return ""

    def add(self, row: Item, changes: Mapping[str, Any], bare_map: bool = False) -> dict[str, Any]:
        """The path of each of an item's images under the `changes` of cues. Its `image_base` is made if `bare_map`."""
        imagery = self._drew(row).with_cues(Cues.model_validate(self._cues.model_dump() | dict(changes)))
        item = {**self._poses[row["id"]], "imagery": imagery}
        names = image_names(item, imagery)
        paths = {x: row[x] if name == Path(row[x]).name else self._folder / IMAGES / name for x, name in names.items()}
        base = paths["image_base"] if bare_map else paths.pop("image_base")
        self._jobs |= {path: Job(column, path, item, base) for column, path in paths.items()}
        return {"image_base": None} | paths

    def make(self) -> None:
        missing = [job for job in self._jobs.values() if not is_whole(job.path)]
        alone = {"workers": 1} if len(missing) < _FEWEST_FOR_WORKERS else {}
        with Workers(_EachItemsOwn(self._imagery.settings.model_copy(update=alone))) as workers:  # type: ignore[arg-type]
            for _, batch in groupby(sorted(missing, key=_place_and_map), _place_and_map):
                workers.submit(list(batch))
            workers.finish()

    def _drew(self, row: Item) -> RenderedImagery:
        if row.get("extra"):
            return self._imagery.with_settings(for_extra_views(self._imagery.settings))
        return self._imagery


def _place_and_map(job: Job) -> tuple[str, Path]:
    return job.item["place"], job.base


class _EachItemsOwn:
    """Draws each item with the imagery that it carries."""

    draws_both = True

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def overhead(self, item: Item) -> Image.Image:
        return item["imagery"].overhead(item)

    def street_view(self, item: Item) -> Image.Image:
        return item["imagery"].street_view(item)


# Changed copies of items, each with the images, arrows and right answer that follow from its probe.

# Raise this whenever the same probe of the same item would be drawn differently.
PROBES_VERSION = 1
_AID_PROMPT = r"""The last image is a street view from a road junction. Before it come overhead maps of that junction, one for each of the options {options}, in that order. Each has one lettered arrow, which runs from its centre along a road. ORIENTATION

The camera stands at the centre of the maps and looks along one of the arrows. The lettered circles only name the arrows; they are not camera positions.

Compare lasting things, such as buildings, trees, open ground and the shape of the road, and note what lies to the left and right along each arrow. Ignore things that come and go, such as vehicles, people, shadows and weather.

Along which arrow does the camera look: {options}? Reason step by step, then end with "Final answer: \boxed{X}", where X is the arrow's letter."""  # noqa: E501
AID_PROMPTS = {
    "north_up": Prompt("north_up", _AID_PROMPT.replace("ORIENTATION", "Each map has north at the top.")),
    "heading_up": Prompt(
        "heading_up", _AID_PROMPT.replace("ORIENTATION", "Each map is turned so its arrow points up.")
    ),
}


class MapDrawings(Drawings):
    """The pictures of the probes and the ladder. Their names also follow the way in which arrows are drawn."""

    are_small = True

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, own=False)

    def add(self, change: Callable[..., Image.Image], source: Path, *details: Any) -> Path:
        name = fingerprint(PROBES_VERSION, ARROWS_VERSION, f"_{change.__name__}", self._digest(source), details)
        path = self._folder / f"{name}.jpg"
        if path not in self.wanted and not is_whole(path):
            self.wanted[path] = Path(source), change, details
        return path


class ProbeTask(ArrowTask):
    """The changed `copies` of the items of a `plain` task. Each has its `probe`, and its original's id as `item`.

    Scores also have `choice`: the chosen road, by the letter that it has in the original.
    """

    logs = "probes/predictions"
    summary = "Each probe asks m2sv items [@shin2026m2sv] again with one thing changed, such as a mirrored view."
    captions = ()  # Two probes show a map for each option.

    def __init__(self, copies: pd.DataFrame, plain: ArrowTask) -> None:
        super().__init__(copies.assign(dataset=copies["dataset"] + ", probes"), plain._prompt_file)
        self.name, self._first_map = "m2sv probes", plain._first_map
        self.facets = {"Probe": "probe", "Place": "place"}

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        """A copy keeps its own `images`, which may be more than two."""
        return super().prepare(items).assign(images=items["images"])

    def items_for(self, model: Model) -> pd.DataFrame:
        """A `limit` counts the originals."""
        if model.solver and model.solver.name == "heading_up":
            raise InputError(f"{model.describe()['run']}: `heading_up` shows the unchanged map, and so undoes a probe")
        copies = unseen(model, self.items)
        return copies[copies["item"].isin(copies["item"].unique()[: model.limit])]

    def _prompts(self, items: pd.DataFrame, model: Model) -> list[str]:
        """Worked examples come through here too, and have no probe."""
        usual = Prompt(*self.wording(model))
        rows = items.reindex(columns=["probe", "wording", "options"]).itertuples()
        return [AID_PROMPTS.get(row.probe, usual).fill(row.wording, row.options) for row in rows]

    def manifest(self, model: Model) -> dict[str, Any]:
        return super().manifest(model) | {"probes": list(self.items["probe"].unique())}

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        graded = super().grade(replies, folder)
        choices = list(map(_road, graded["pred"], graded["labels"], graded["plain_labels"]))
        return graded.assign(choice=pd.array(choices, dtype="str"))

    def left_out_of_scores(self) -> list[str]:
        return [column for column in super().left_out_of_scores() if column not in ("probe", "item")]


def _road(letter: Any, labels: Any, plain_labels: Any) -> Any:
    """The letter that the chosen arrow has in the plain item."""
    if pd.isna(letter) or not pd.api.types.is_list_like(labels):
        return letter
    return dict(zip(labels, plain_labels, strict=False)).get(letter)


class Probes:
    """The probes of `items`, with their images kept in a run's `folder`. `task()` is what a model is asked.

    `names` are those that can be made, and `skipped` says why each of the others cannot. `expectations` says of each
    what it should do to the answer. With the `imagery` that drew the items, there is also a probe for each change of
    one cue. No probe reaches the leaderboard.
    """

    def __init__(
        self,
        items: pd.DataFrame,
        folder: Path | str,
        settings: Probing | None = None,
        seed: int = 0,
        imagery: RenderedImagery | None = None,
    ) -> None:
        settings = settings or Probing()
        self._items = ArrowTask(items).items.drop(columns=["images", "arrows", "public_id"])
        self._folder, self._seed, self._count = Path(folder).absolute(), seed, settings.items
        self._own = {probe.name: probe for probe in settings.own}
        self._redrawing = None
        known = PROBES | self._own
        wanted = [name for name in known if name in (settings.only or known) or name in self._own]
        self.skipped = {name: reason for name in wanted if (reason := _obstacle(name, self._items))}

        cues = [name for name in wanted if name in CUE_CHANGES]
        idle = dict.fromkeys(cues, "it needs the imagery that drew the items")
        if imagery and cues:
            imagery = imagery.as_built(self._folder / "dataset")
            self._redrawing = Redrawing(imagery, self._folder)
            idle = {name: "it would change nothing" for name in cues if name in idle_probes(imagery.settings.cues)}
            if reason := self._redrawing.obstacle(self._items.iloc[: self._count]):
                self.skipped |= {name: reason for name in cues if name not in idle}
        self.names = [name for name in wanted if name not in self.skipped | idle]
        if settings.only:
            self.skipped |= idle
        self.expectations = {name: known[name].expectation for name in self.names}

    def variants(self, count: int, dry_run: bool = False) -> pd.DataFrame:
        """The changed copies of the first `count` items: `item`, `probe`, `images`, `azimuths`, `labels`, `answer`.

        A `dry_run` only names the pictures that are not there yet.
        """
        originals, others = self._items.iloc[:count], self._items.to_dict("records")
        ours, theirs = MapDrawings(self._folder / IMAGES), Drawings(self._folder / IMAGES, own=True, dry_run=dry_run)
        parts = []
        for name in self.names:
            if name in self._own:
                copies = _changed_by(self._own[name], originals, Context(theirs.add, self._seed, others))
            else:
                copies = PROBES[name].change(originals, Context(ours.add, self._seed, others, self._redrawing))
            if "images" not in copies:
                copies["images"] = [list(pair) for pair in zip(copies["image_map"], copies["image_sv"], strict=True)]
            copies = copies.assign(item=copies["id"], probe=name, plain_labels=originals["labels"])
            parts.append(copies.assign(id=copies["id"] + f"/{name}"))
        if not parts:
            return originals.iloc[:0].assign(images=None, item="", probe="", plain_labels=None)
        if not dry_run:
            ours.make()
            if self._redrawing:
                self._redrawing.make()
        # An item's copies stay together, so that a run which is cut short has whole items.
        return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)

    def task(self, count: int | None = None, prompt: Path | str | None = None, dry_run: bool = False) -> ProbeTask:
        """The `variants` of the first `count` items, or else of as many as the settings say, as a task."""
        return ProbeTask(self.variants(count or self._count, dry_run), ArrowTask(self._items, prompt))


def _obstacle(name: str, items: pd.DataFrame) -> str:
    """Why a probe cannot be made of these items, or nothing if it can."""
    needs = PROBES[name].needs if name in PROBES else ""
    if needs == "map" and ("image_base" not in items or items["image_base"].isna().any()):
        return "it needs the map without arrows, and this data set has its arrows burnt in"
    if needs in ("map", "directions") and items["azimuths"].isna().any():
        return "it needs the arrows' directions, and some items have none"
    if needs == "another junction" and items["cluster"].nunique() < 2:
        return "it needs a second junction"
    return ""


def _changed_by(probe: OwnProbe, originals: pd.DataFrame, context: Context) -> pd.DataFrame:
    """What a user's probe makes of `originals`, which is checked before anything is asked."""
    change = load_function(probe.function).function
    try:
        # Lists within the table are copied too, so that a probe cannot change the plain items.
        copies = change(originals.map(deepcopy).astype(originals.dtypes), context)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the probe {probe.name} failed: {describe_error(error)}") from None
    if not isinstance(copies, pd.DataFrame) or not set(originals) <= set(copies):
        raise InputError(f"the probe {probe.name} must return its items as a table, with all their columns")
    if list(copies["id"]) != list(originals["id"]):
        raise InputError(f"the probe {probe.name} must keep its items' ids and their order")
    for row in copies.itertuples():
        if row.answer not in row.options:
            raise InputError(f"the probe {probe.name} gives item {row.id} an answer that is none of its options")
    return copies.set_axis(originals.index)
