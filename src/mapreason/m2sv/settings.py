"""m2sv's blocks of a profile. Those of its images are in `imagery`. Every profile imports this, so it stays light."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from .._io.files import find
from .._io.own_code import Function, function_name
from .._io.settings import InputFile, Settings, listed, unknown_key
from ..evaluation import AnyModel, Model, TransformersModel
from ..osm import Fetching
from .tasks.probe_kinds import PROBES, Expectation

# The `sampling` block of a profile.


class Sampling(Fetching):
    """Which junctions become items, and how they are split."""

    at: Literal["junctions", "cameras"] = "junctions"
    """Where items are made. `cameras` takes every panorama on a road, and changes three defaults: `max_camera_offset_m`
    to 10, `min_spacing_m` to 1 and `items_per_junction` to `every_arm`."""
    min_arms: int = Field(default=2, ge=2, le=26)
    """The fewest roads that may leave a junction. Each is an option."""
    max_arms: int = Field(default=7, ge=2, le=26)
    """The most roads that may leave a junction."""
    min_angle_deg: float = Field(default=15, gt=0, le=180)
    """The smallest angle between two arms, in degrees."""
    round_to_deg: int | None = Field(default=None, ge=1, le=90)
    """Round the arms' directions to a multiple of this, which must divide 360. The authors used 30. A junction whose
    arms then coincide is left out."""
    max_camera_offset_m: float = Field(default=5, ge=0, le=20)
    """How many metres the camera may stand from the junction."""
    min_spacing_m: float = Field(default=20, ge=0, le=2000)
    """The fewest metres between two junctions. Of two that are nearer, the one with more arms stays."""
    min_building_share: float | None = Field(default=None, ge=0, le=1)
    """The share of a junction's arms along which a building must be in view, within half the map's width. It judges the
    whole junction, so it cannot hint at the answer. By default it is 1 for drawn views and 0 for photographs."""
    max_per_place: int | None = Field(default=625, ge=1)
    """The most junctions to take from one place. `null` takes them all."""
    total: int | None = Field(default=None, ge=1)
    """The most junctions in all, in equal shares. What one place lacks is taken from the others."""
    items_per_junction: Literal["auto", "one", "every_arm"] = "auto"
    """Whether a junction gives one item, or one for each arm. `auto` takes every arm if there are under 300 usable
    junctions in all."""
    numbered_arms: bool = False
    """End each id with the right arm's number, which gives the answer away. It is only for repeating an experiment
    whose items were fixed that way."""

    split_by: Literal["auto", "place", "strips"] = "auto"
    """`place` puts whole places in each split, and `strips` cuts each place. `auto` prefers `place` from 8 places up;
    if neither way fills every split, it puts all items in test and says so."""
    train_share: float = Field(default=0.5, ge=0, le=1)
    """The share of junctions for training. The three shares add up to 1, and any may be 0."""
    validation_share: float = Field(default=0.1, ge=0, le=1)
    """The share for choosing among checkpoints."""
    test_share: float = Field(default=0.4, ge=0, le=1)
    """The share on which models are scored."""

    @property
    def shares(self) -> dict[str, float]:
        """The share of each split that is wanted at all."""
        shares = {"train": self.train_share, "validation": self.validation_share, "test": self.test_share}
        return {split: share for split, share in shares.items() if share > 0}

    @model_validator(mode="before")
    @classmethod
    def _defaults_at_cameras(cls, given: Any) -> Any:
        """Every panorama is wanted, and a car drives metres from the mapped middle of its road."""
        if isinstance(given, dict) and given.get("at") == "cameras":
            return {"min_spacing_m": 1, "max_camera_offset_m": 10, "items_per_junction": "every_arm"} | given
        return given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.min_arms > self.max_arms:
            raise ValueError("min_arms is above max_arms")
        if self.round_to_deg and 360 % self.round_to_deg:
            raise ValueError("round_to_deg must divide 360, as 30 does")
        if self.min_building_share and self.roads_only:
            raise ValueError("min_building_share needs the buildings that roads_only leaves out")
        if not math.isclose(total := sum(self.shares.values()), 1, abs_tol=0.011):
            raise ValueError(f"train_share, validation_share and test_share add up to {total:g}, not 1")
        return self


# The `pairs` key of a profile.


class Pairs(Settings):
    """Ground and overhead images on disk. A bare path is a CSV file."""

    layout: Literal["csv", "cvusa", "cvact", "vigor"] = "csv"
    """A CSV file of your own, or the folder of one of these data sets."""
    path: Path
    """The file or folder."""
    arrows: int = Field(4, ge=2, le=12)
    """How many arrows an item has. No road is known, so they are evenly spread from a random start."""
    credit: str = ""
    """Who made the images."""
    licence: str = ""
    """The images' licence. Without one, they reach no export, report or executed notebook."""

    @property
    def folder(self) -> Path:
        """Where the images' paths start from."""
        return self.path.parent if self.layout == "csv" else self.path

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | Path) else given

    @field_validator("layout", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> str:
        return str(given).lower()

    @field_validator("path")
    @classmethod
    def _on_disk(cls, path: Path, others: ValidationInfo) -> Path:
        if others.data.get("layout") == "csv" and not find(path).is_file():
            raise ValueError(f"there is no file {path}; a folder needs `layout`: cvusa, cvact or vigor")
        if others.data.get("layout", "csv") != "csv" and not find(path).is_dir():
            raise ValueError(f"there is no folder {path}")
        return find(path)


# The `hub` and `predictions` keys of a profile.


class Hub(Settings):
    """Where the images of the authors' items come from, and which of the items to ask."""

    dataset: str = "yosubshin/m2sv-20k"
    """A name on the Hugging Face hub, or the folder of a copy. Items that it lacks, or gives another answer, are left
    out; over 5% of them stops the run."""
    items: Literal["table1", "all"] = "table1"
    """The 1,000 items of the paper's Table 1, or all 10,000 validation items."""


class PredictionsFile(Settings):
    """Answers made elsewhere, to be scored beside the rest. A bare path will do."""

    path: InputFile
    """A CSV, JSON or JSON Lines file of ids and answers."""
    name: str = Field("", max_length=80)
    """The run's name. By default, the file's."""
    prompt: str = Field("unknown", max_length=80)
    """What tables show as this run's prompt."""
    dataset: str | None = None
    """The data set or task that it answers. By default, the one that holds most of the file's ids."""

    @property
    def run(self) -> str:
        return self.name or self.path.stem

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


# The `traces` block of a profile.


class Traces(Settings):
    """Where reasoning traces come from, and which are kept."""

    source: Literal["auto", "scene", "teacher", "file", "release", "hub"] = "auto"
    """`scene` writes traces from what the drawings show; `release` and `hub` take the authors'. `auto` is `teacher` or
    `file` if one is given, else `scene`, or `release` in a profile that has one."""
    teacher: AnyModel | None = None
    """The model that writes the traces. Its `limit` caps the items that it is asked."""
    file: InputFile | None = None
    """A CSV or JSON file of ids and whole replies, in the form of `predictions`."""
    dataset: str = "yosubshin/m2sv-sft-11k"
    """For `source: hub`, a name there or a folder, with the columns `id`, `trace` and `answer`. All its splits are
    read."""
    brief: bool = False
    """Scene traces give only the view and the conclusion, in under half the tokens."""
    keep: Literal["correct", "all"] = "correct"
    """`all` also keeps traces that end in a wrong letter. One that is cut off or gives no letter is never kept."""
    validation_share: float = Field(0.1, gt=0, lt=1)
    """The share of junctions that is held out, where the items have no validation split."""
    avoid: list[str] = Field(default_factory=list)
    """More evaluation sets whose junctions must not be trained on: blueprint files, or releases by folder or
    address."""

    def source_for(self, builds: bool) -> str:
        """The source, with 'auto' settled for a profile that `builds` its benchmark or else uses the authors'."""
        if self.source != "auto":
            return self.source
        return "teacher" if self.teacher else "file" if self.file else "scene" if builds else "release"

    @field_validator("avoid", mode="before")
    @classmethod
    def _at_hand(cls, given: list[str] | str) -> list[str]:
        names = [str(name) for name in (given if isinstance(given, list) else [given])]
        if lost := [name for name in names if not (re.match(r"(?i)https?://", name) or find(name).exists())]:
            raise ValueError(f"{lost[0]} is neither a file, a folder nor an http(s) address")
        return names

    @model_validator(mode="after")
    def _source_is_given(self) -> Self:
        if self.source in ("teacher", "file") and not getattr(self, self.source):
            raise ValueError(f"the source is '{self.source}', so give traces.{self.source} too")
        if self.source == "auto" and self.teacher and self.file:
            raise ValueError("there is both a `teacher` and a `file`; say which in `source`")
        return self


# The `matcher`, `failures` and `probes` blocks of a profile.

MATCHER_RUN = "Cross-view matcher"


class Matching(Settings):
    """How the cross-view matcher is trained."""

    steps: int = Field(500, ge=0, le=1_000_000)
    """How many batches of 48 to train on. 0 leaves the matcher out."""
    extra_views: int = Field(600, ge=0, le=100_000)
    """How many more views to draw along the training roads. Photographs get none."""
    detail: Literal["coarse", "fine"] = "coarse"
    """`coarse` shrinks the images to 128 pixels. `fine` keeps 192, and sees more of the road's shape."""


class Failures(Settings):
    """Which errors are tagged with failure modes, and by which models."""

    per_run: int = Field(100, ge=1, le=20_000)
    """The most errors of one run to tag. Raising it keeps those already chosen."""
    taggers: Annotated[list[AnyModel], BeforeValidator(listed)] = Field(default_factory=list)
    """The models that tag errors. Each must write its reply, and takes no `prompt`."""

    @model_validator(mode="after")
    def _check_taggers(self) -> Self:
        for tagger in self.taggers:
            if tagger.describe()["scoring"] != "generate":
                raise ValueError("a tagger must write its reply: use `backend: openai`, or `scoring: generate`")
            if tagger.prompt:
                raise ValueError("a tagger takes no `prompt`, since its reply is read in one fixed format")
        names = Counter(tagger.describe()["run"] for tagger in self.taggers)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two taggers are called '{repeated[0]}'; give each its own `name`")
        return self


class OwnProbe(Settings):
    """A user's `function(items, context)`, which returns changed items, and what that should do to the answer."""

    function: Function
    """`file.py:name` of a function that takes `items` and `context`, and returns the items changed."""
    expectation: Expectation = "no change"
    """The group of probes in which it is shown, by what it should do to the answer."""

    @model_validator(mode="before")
    @classmethod
    def _function_alone(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) or callable(given) else given

    @property
    def name(self) -> str:
        return function_name(self.function).rpartition(":")[2]


class Probing(Settings):
    """Which models are asked changed copies of which items. The matcher is, whenever it has been trained."""

    items: int = Field(200, ge=1, le=20_000)
    """How many items to probe. A model's own `limit` holds if it is lower."""
    models: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    """The names of the runs in `models` to probe. The matcher is probed whenever it has been trained."""
    only: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    """Which of our probes to run, by name. By default, all. Those in `own` always run."""
    own: Annotated[list[OwnProbe], BeforeValidator(listed)] = Field(default_factory=list)
    """Probes of your own. `file.py:name` alone will do."""
    twin_steps: int | None = Field(None, ge=0, le=1_000_000)
    """Train the second matcher, which sees the other wall colours, for just this many steps and with no extra views. 0
    leaves it out. By default it is trained like the first."""
    photographs: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    """The names of the runs in `models` that notebook 16 also asks about each photograph's drawn twin and two controls,
    which is three more requests an item. Baselines, and `transformers` models without a solver, need no naming."""

    def for_photographs(self, models: Sequence[Model]) -> list[Model]:
        """Those of `models` that get twins and controls. A function or a solver may spend money that we cannot see."""

        def is_free(model: Model) -> bool:
            is_local = isinstance(model, TransformersModel) or model.describe()["scoring"] == "baseline"
            return is_local and not model.solver

        return [model for model in models if is_free(model) or model.describe()["run"] in self.photographs]

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        names = [*PROBES, *(probe.name for probe in self.own)]
        for name, times in Counter(["plain", "vote", *names]).items():
            if times > 1:
                raise ValueError(f"own: there is already a probe called '{name}'; give your function another name")
        for name in self.only:
            if name not in names:
                raise ValueError(f"only: {unknown_key(name, names)}")
        return self


# The `locate` block of a profile, and whom it has asked.

LOCATE_FOLDER = "locate"
MAX_SIDE, MAX_PHOTOGRAPH_SIDE = 7000, 1600
GUESS_RUN, SEARCH_RUN = "Random road position", "Cross-view matcher"
_NEED_ARROWS = ("few_shot", "heading_up")


class Locating(Settings):
    """Which cameras are to be found, on which maps, and by whom."""

    widths_m: list[Annotated[int, Field(ge=60, le=5000)]] = Field(default=[100, 250, 500, 1000, 2000], min_length=1)
    """The widths of the maps, in metres."""
    cameras: int = Field(50, ge=1, le=20_000)
    """How many cameras to find. Each is asked about at every width that fits."""
    metres_per_pixel: PositiveFloat = 0.625
    """The scale of a map. A map has at least `rendering.size` pixels a side, and at most 7,000."""
    max_turn_deg: float = Field(45, ge=0, le=90)
    """How many degrees a camera may face away from the line of its road. 90 allows any heading."""
    min_buildings: int = Field(2, ge=0, le=20)
    """The fewest buildings that a drawn view must show within half of `rendering.map_width_m`."""
    within_m: list[PositiveFloat] = Field(default=[1, 3, 5, 10, 20], min_length=1)
    """The distances, in metres, at which recall is measured. Figures and `correct` use the one nearest to 10."""
    within_deg: list[Annotated[float, Field(gt=0, le=180)]] = Field(default=[1, 3, 5, 10, 20], min_length=1)
    """The same for the heading, in degrees."""
    models: list[str] | None = None
    """The names of the runs in `models` to ask. By default, all that can write a position; `[]` asks none."""
    photographs: InputFile | None = None
    """A CSV file of your own photographs, with `image`, `lat`, `lng`, `heading` and perhaps `fov`."""
    predictions: Annotated[list[PredictionsFile], BeforeValidator(listed)] = Field(default_factory=list)
    """Files of answers that were made elsewhere."""

    @field_validator("widths_m", "within_m", "within_deg", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else listed(given)

    @field_validator("widths_m", "within_m", "within_deg")
    @classmethod
    def _rising(cls, given: list[float]) -> list[float]:
        return sorted(set(given))

    @field_validator("models", mode="before")
    @classmethod
    def _names(cls, given: Any) -> Any:
        return None if given is None else listed(given)

    @field_validator("photographs", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return given or None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (side := self.side(widest := max(self.widths_m), 0)) > MAX_SIDE:
            raise ValueError(
                f"a map of {widest:,} m would be {side:,} px wide, and {MAX_SIDE:,} is the most; raise metres_per_pixel"
            )
        return self

    def side(self, width_m: int, least: int) -> int:
        """The pixels across the ground of a map."""
        return max(least, round(width_m / self.metres_per_pixel))


def why_unfit(model: Model) -> str:
    """Why a model cannot be asked for a position, or "" if it can."""
    if model.describe()["scoring"] != "generate":
        return "it only picks a letter"
    return f"`{model.solver.name}` is for arrows" if model.solver and model.solver.name in _NEED_ARROWS else ""


def chosen_models(settings: Locating | None, models: Sequence[Model]) -> list[Model]:
    """Those of a profile's `models` that are asked. A profile with no `locate` block has not agreed to pay for any."""
    if settings is None:
        return []
    by_name = {model.describe()["run"]: model for model in models}
    names = [name for name in by_name if not why_unfit(by_name[name])] if settings.models is None else settings.models
    for name in names:
        if name not in by_name:
            raise ValueError(f"locate.models: no run in `models` is called '{name}'; there are {', '.join(by_name)}")
        if cause := "a baseline has that name" if name in (GUESS_RUN, SEARCH_RUN) else why_unfit(by_name[name]):
            raise ValueError(f"locate.models: '{name}' cannot be asked for a position, as {cause}")
    return [by_name[name] for name in dict.fromkeys(names)]


# The `skills` and `lessons` blocks of a profile.

SKILLS_FOLDER = "skills"
RungName = Literal["count", "compass", "left_of", "road", "building", "opposite", "task"]
Change = Literal["turn", "mirror", "letters"]
LADDER: tuple[RungName, ...] = get_args(RungName)
_NEED_THE_TASK = ("few_shot", "heading_up")


def _names(given: Any) -> Any:
    names = given.replace(",", " ").split() if isinstance(given, str) else listed(given)
    return list(dict.fromkeys(str(name).lower() for name in names))


class Skills(Settings):
    """Who climbs which rungs in notebook 15."""

    rungs: list[RungName] = Field(default=list(LADDER), min_length=1)
    """Which of the ladder's questions to ask."""
    items: int = Field(100, ge=4, le=20_000)
    """The most questions on a rung. A model's own `limit` holds on each rung too."""
    models: list[str] | None = None
    """The names of the runs in `models` to ask. By default, all that can be asked."""
    variants: bool = False
    """Ask the Base, SFT and SFT+RL models every rung, and not only those that they were taught."""

    _rung_names = field_validator("rungs", mode="before")(_names)

    @field_validator("models", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return None if given is None else listed(given)


class Lessons(Settings):
    """What notebooks 06 and 07 teach, and where else they test it."""

    task: str = ""
    """The name of one of the profile's `tasks`, to be taught in place of m2sv."""
    traces: bool = True
    """If false, and `sft` names no rung, SFT learns the right letter alone in place of traces."""
    photographs: str = ""
    """The authors' release, by address or folder. Notebook 07 then tests on its photographs too. Name it in
    `traces.avoid` as well."""
    other_seeds: list[str] = Field(default_factory=list)
    """Profiles that are this one with another seed. Notebook 07 sets their gains beside its own, and leaves out any
    with other settings."""
    sft: list[RungName] = Field(default_factory=list)
    """The rungs that SFT teaches. With none, it teaches traces."""
    rl: list[RungName] = Field(default_factory=list)
    """The rungs that GRPO teaches. With none, it teaches the whole task."""
    examples: int = Field(1000, ge=4, le=200_000)
    """The most training questions on a rung."""
    test_items: int = Field(100, ge=4, le=20_000)
    """The most test questions on a rung."""
    augment: list[Change] = Field(default_factory=list)
    """How training items are changed to make more: `turn` the map by quarter turns, `mirror` both images, or deal the
    `letters` again. Traces and test items are never changed."""
    copies: int = Field(4, ge=1, le=64)
    """How many changed copies of each training item `augment` adds."""

    _lists = field_validator("sft", "rl", "augment", mode="before")(_names)

    @field_validator("photographs")
    @classmethod
    def _url_or_folder(cls, given: str) -> str:
        if not given or re.match(r"(?i)https?://", given):
            return given.rstrip("/")
        if not find(given).is_dir():
            raise ValueError(f"{given} is neither a folder nor an http(s) address")
        return str(find(given))

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if self.task and (self.sft or self.rl or self.augment or self.photographs):
            raise ValueError("`task` is taught in place of m2sv, so leave out `sft`, `rl`, `augment` and `photographs`")
        return self

    @property
    def taught(self) -> list[RungName]:
        return [rung for rung in LADDER if rung in (*self.sft, *self.rl)]


def skill_models(settings: Skills | None, models: Sequence[Model]) -> list[Model]:
    """Those of a profile's `models` that are asked. Without a `skills` block it has agreed to pay for none."""
    by_name = {model.describe()["run"]: model for model in models}
    unfit = {name: x.solver.name for name, x in by_name.items() if x.solver and x.solver.name in _NEED_THE_TASK}
    if settings is None:
        return [model for model in models if model.describe()["scoring"] == "baseline" and not model.solver]
    names = [name for name in by_name if name not in unfit] if settings.models is None else settings.models
    for name in names:
        if name not in by_name:
            raise ValueError(f"skills.models: no run in `models` is called '{name}'; there are {', '.join(by_name)}")
        if name in unfit:
            raise ValueError(
                f"skills.models: '{name}' cannot climb the ladder, as `{unfit[name]}` needs the whole task"
            )
    return [by_name[name] for name in dict.fromkeys(names)]
