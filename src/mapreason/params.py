"""Profiles: the papermill parameter files that say what a run does."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import pandas as pd
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from ._core.errors import InputError
from ._core.paths import find, root, shipped
from ._core.settings import InputFile, Settings, listed
from ._core.shard import parse_shard
from ._migrations import as_built
from ._run import benchmarks
from ._run.profile_file import named_profile, no_such_profile, read_profile
from .evaluation._backends import AnyModel
from .evaluation._backends.baselines import ConstantModel, RandomModel
from .evaluation._backends.python_model import as_model
from .evaluation._backends.transformers_model import TransformersModel
from .evaluation._models import Model, open_accounts
from .m2sv._adapt.trace_settings import Traces
from .m2sv._explain.settings import Failures, Matching, Probing
from .m2sv._imagery.rendering_settings import Rendering
from .m2sv._imagery.settings import Sources
from .m2sv._locate.settings import Locating, chosen_models
from .m2sv._release.settings import Hub, PredictionsFile
from .m2sv._sampling.settings import Sampling
from .m2sv._skills.settings import Lessons, Skills, climbers
from .mapqa._curation.settings import Curating
from .mapqa._fetch.settings import Maps
from .mapqa._judging.settings import GPT_4O, Calibrating, View, Writer
from .mapqa._sheets.settings import Sheets
from .study._settings import Study
from .training._settings import Rl, Sft
from .transfer._settings import Transfer

__all__ = ["Run", "load", "published"]

# Each says what a benchmark is made of, and so belongs to one profile's folder.
_SOURCE_KEYS = {"extracts", "places", "blueprint", "release", "questions"}
if TYPE_CHECKING:
    _BenchmarkName = str
else:
    _BenchmarkName = Literal[*benchmarks.NAMES]


class _Analysis(Settings):
    min_bin: int = Field(10, ge=2, description="Bins with fewer items are listed but not drawn")
    min_items: PositiveInt = Field(20, description="Sets of fewer items are left out of the difficulty analyses")
    expert: str = Field("Expert", description="The person whose times define difficulty")
    parameters_b: dict[str, PositiveFloat] = Field(default_factory=dict, description="Billions, by a model's name")


class Run(Settings):
    """A checked profile, and the folders of its run. docs/profiles.md explains each key."""

    profile: str = "quickstart"
    out: Path = Field(Path(), validate_default=True)
    benchmark: _BenchmarkName = "m2sv"
    notebooks: list[str] = Field(default_factory=list)
    seed: NonNegativeInt = 0
    extracts: list[InputFile] = Field(default_factory=list)
    places: list[str] = Field(default_factory=list)
    sampling: Sampling = Sampling()
    rendering: Rendering = Rendering()
    imagery: Sources = Sources()
    blueprint: dict[Literal["train", "validation", "test", "all"], InputFile] = Field(default_factory=dict)
    shard: str = ""
    release: str = ""
    hub: Hub = Hub()
    prompt: InputFile | None = None
    models: list[AnyModel] = Field(default=[RandomModel(), ConstantModel()])
    experiments: list[AnyModel] = Field(default_factory=list)
    comparisons: list[tuple[str, str]] = Field(default_factory=list)
    predictions: list[PredictionsFile] = Field(default_factory=list)
    extractor: Writer | None = None
    traces: Traces = Traces()
    student: TransformersModel | None = None
    lessons: Lessons = Lessons()
    sft: Sft = Sft()
    rl: Rl | None = None
    transfer: Transfer = Transfer()
    study: Study = Study()
    matcher: Matching = Matching()
    failures: Failures = Failures()
    probes: Probing = Probing()
    locate: Locating | None = None
    skills: Skills | None = None
    analysis: _Analysis = _Analysis()
    questions: InputFile | None = None
    sheets: Sheets = Sheets()
    maps: Maps = Maps()
    views: list[View] = Field(default=["tiles", "blind"], min_length=1)
    judge: Writer | None = None
    calibration: Calibrating = Calibrating()
    curation: Curating = Curating()

    # The keys that a notebook passed to `load`, and whether each had a value of its own.
    _loaded: dict[str, bool] = PrivateAttr(default_factory=dict)

    @property
    def data(self) -> Path:
        """The folder through which this run's notebooks hand work on."""
        return self.out / "data" / self.profile

    @property
    def figures(self) -> Path:
        return self._records / "figures" if self.shard else self.out / "figures" / self.profile

    @property
    def _records(self) -> Path:
        """The folder of this process's lock and executed notebooks. A shard has its own, for its figures too."""
        return self.data / "shards" / self.shard.replace("/", "-of-") if self.shard else self.data

    @property
    def cache(self) -> Path:
        """Downloads, which all profiles share."""
        return self.out / "data" / "_downloads"

    @property
    def builds(self) -> bool:
        """The first name of `builds_benchmark`."""
        return self.builds_benchmark

    @property
    def builds_benchmark(self) -> bool:
        """Whether this profile builds its own benchmark, as opposed to using the authors'."""
        # Only notebook 01 is given `blueprint`. The others know of it by the copy that it leaves.
        copied = not self.release and (self.data / "blueprint.jsonl").is_file()
        return bool(self.extracts or self.places or self.blueprint or copied)

    @field_validator("profile")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"[^\W_][\w .-]{0,79}", name) or name.lower() == "published":
            raise ValueError("a profile's name becomes a folder's: use letters, digits, - and _, and not 'published'")
        return name

    @field_validator("out")
    @classmethod
    def _from_root(cls, out: Path) -> Path:
        return root() / out.expanduser()

    @field_validator("notebooks", mode="before")
    @classmethod
    def _numbers(cls, given: Any) -> Any:
        names = given if isinstance(given, list) else str(given or "").replace(",", " ").split()
        return [str(name).zfill(2) for name in names]

    @field_validator("extracts", "predictions", "views", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return listed(given)

    @field_validator("models", "experiments", mode="before")
    @classmethod
    def _models_or_functions(cls, given: Any) -> Any:
        return [as_model(each) if callable(each) else each for each in listed(given)]

    @field_validator("models", "experiments")
    @classmethod
    def _swept(cls, models: list[Model]) -> list[Model]:
        return [each for model in models for each in model.swept()]

    @field_validator("comparisons", mode="before")
    @classmethod
    def _pairs(cls, given: Any) -> Any:
        pairs = listed(given)
        pairs = [pairs] if pairs and all(isinstance(each, str) for each in pairs) else pairs
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] != pair[1] for pair in pairs):
            raise ValueError("give pairs of two different runs, as in [[first run, second run]]")
        return list({frozenset(map(str, pair)): pair for pair in reversed(pairs)}.values())[::-1]

    @field_validator("places", mode="before")
    @classmethod
    def _names_or_city_list(cls, given: Any) -> Any:
        if isinstance(given, str) and Path(given).suffix.lower() in (".txt", ".csv", ".tsv"):
            from .osm._places import read_places

            return read_places(find(given))
        return listed(given)

    @field_validator("blueprint", mode="before")
    @classmethod
    def _file_or_splits(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"all": given} if given else {}

    @field_validator("shard")
    @classmethod
    def _part_of_whole(cls, given: str) -> str:
        return "{}/{}".format(*parse_shard(given)) if given else ""

    @field_validator("prompt", "student", "rl", "questions", "judge", "extractor", "locate", "skills", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return None if given == "" else given

    @field_validator("release", mode="before")
    @classmethod
    def _url_or_folder(cls, given: Any) -> str:
        if not given or re.match(r"(?i)https?://", str(given)):
            return str(given or "").rstrip("/")
        if not find(str(given)).is_dir():
            raise ValueError(f"{given} is neither a folder nor an http(s) address")
        return str(find(str(given)))

    @model_validator(mode="before")
    @classmethod
    def _benchmarks_defaults(cls, given: Any) -> Any:
        is_named = isinstance(given, dict) and given.get("benchmark") in benchmarks.NAMES
        return {**benchmarks.named(given["benchmark"]).defaults, **given} if is_named else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        benchmarks.named(self.benchmark).check_settings(self)
        if self.calibration.published and not re.fullmatch(GPT_4O, getattr(self.judge, "model", "")):
            raise ValueError("calibration.published: the paper's coefficients hold only for `judge.model: gpt-4o`")
        if self.release and self.builds_benchmark:
            raise ValueError(
                "give `extracts` or `places` to build a benchmark, or `release` to use the authors'; not both"
            )
        if self.sampling.roads_only and self.imagery.draws:
            raise ValueError("sampling.roads_only leaves nothing to draw; unset it, or choose photographs in `imagery`")
        for key, model in _models_in({key: value for key, value in self if key not in ("models", "experiments")}):
            model.require_direct(f"`{key}` is asked directly, once")
        names = Counter([*(model.describe()["run"] for model in self.models), *(each.run for each in self.predictions)])
        names.update(model.describe()["run"] for model in self.experiments)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two runs are called '{repeated[0]}'; give each its own `name`")
        for role, entries in self._models_by_role().items():
            open_accounts(role, entries)
        runs = [model.describe()["run"] for model in self.models]
        if unknown := [name for name in self.probes.models if name not in runs]:
            raise ValueError(f"probes.models: no run in `models` is called '{unknown[0]}'; there are {', '.join(runs)}")
        for model in (model for model in self.models if model.describe()["run"] in self.probes.models):
            model.require_direct("probes.models takes runs that are asked directly, once")
        chosen_models(self.locate, self.models)
        climbers(self.skills, self.models)
        return self

    def _models_by_role(self) -> dict[str, list[Model]]:
        """Every model of the profile, under the dotted key that lists it."""
        by_role: dict[str, list[Model]] = {}
        for key, model in _models_in(dict(self)):
            by_role.setdefault(re.sub(r"\.\d+$", "", key), []).append(model)
        return by_role


def _models_in(block: Any, key: str = "") -> Iterator[tuple[str, Model]]:
    """Each model at any depth of these settings, with its dotted key."""
    if isinstance(block, Model):
        yield key, block
    elif isinstance(block, Settings | dict | list):
        for name, value in enumerate(block) if isinstance(block, list) else dict(block).items():
            yield from _models_in(value, f"{key}.{name}".lstrip("."))


def load(profile: str = "quickstart", **parameters: Any) -> Run:
    """Check a notebook's parameters. One that is None takes its value from params/PROFILE.yml, if that has one.

    A profile with no such file has the settings of its last `mapreason run`.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    _refuse_nameless_profile(profile, parameters, shell.user_ns.get("In", ()) if shell else ())
    path = named_profile(profile, parameters.get("out") or ".")
    is_new = not path.is_file() and not path.parent.is_dir()
    if is_new and None in parameters.values() and all(parameters.get(key) is None for key in _SOURCE_KEYS):
        hint = no_such_profile(profile, parameters.get("out") or ".")
        if shell or hint.endswith("?"):  # A script may start a run from the defaults, under a name of its own.
            raise InputError(f"there is no profile '{profile}', and no run of that name; {hint}")
    stored = read_profile(path) if None in parameters.values() and path.is_file() else {}
    values = {key: stored.get(key) if value is None else value for key, value in parameters.items()}
    run = _checked({"profile": profile, **values}, "the notebook's parameters")
    run._loaded = {key: value is not None for key, value in parameters.items()}
    return run


def _refuse_nameless_profile(profile: str, taken: Mapping[str, Any], cells: Iterable[str]) -> None:
    """Under bare papermill, a file with no `profile` key would write into the folder of the notebook's default one.

    A few plain values, as -p gives them, are taken as changes to that default.
    """
    for cell in cells:
        if cell.startswith("# Parameters\n"):
            lines = [line for line in ast.parse(cell).body if isinstance(line, ast.Assign)]
            given = {ast.unparse(line.targets[0]): line.value for line in lines}
            settings = given.keys() & Run.model_fields.keys()
            if "profile" not in given and any(
                key in _SOURCE_KEYS or key not in taken or isinstance(given[key], ast.Dict | ast.List)
                for key in settings
            ):
                raise InputError(
                    f"these parameters name no `profile`, so they would be mixed with those of '{profile}' and write "
                    "into its folder; add a line such as `profile: mine` to the file"
                )


def published(table: str) -> pd.DataFrame:
    """A table as its paper prints it, such as "m2sv_table1"."""
    return pd.read_csv(shipped() / "data" / "published" / f"{table}.csv")


def _checked(values: Mapping[str, Any], origin: str) -> Run:
    try:
        run = Run.model_validate(
            {key: value for key, value in values.items() if value is not None or key not in Run.model_fields}
        )
    except ValidationError as error:
        raise InputError(f"{origin}: " + "\n  ".join(_problem(each) for each in error.errors())) from None
    kept = {key: as_built(getattr(run, key), key, run.data / "dataset") for key in ("sampling", "rendering")}
    return run.model_copy(update=kept)


def _problem(error: Mapping[str, Any]) -> str:
    location = list(error["loc"])
    if location[:1] in (["models"], ["experiments"]):
        del location[2:3]  # Pydantic puts the back end's name here, which is no key of the user's.
        if location[2:3] == ["solver"]:
            del location[3:4]
    if location[:1] in (["judge"], ["extractor"]):
        del location[1:2]
    if location[:2] == ["failures", "taggers"]:
        del location[3:4]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] in ("union_tag_not_found", "union_tag_invalid", "model_attributes_type"):
        sources = error.get("ctx", {}).get("expected_tags", "those in docs/photographs.md")
        *names, last = (kind.model_fields["backend"].default for kind in get_args(get_args(AnyModel)[0]))
        backend = f"each model needs a `backend`: {', '.join(names)} or {last}"
        message = f"`source` must be one of {sources}" if location[:1] == ["imagery"] else backend
    return f"{'.'.join(map(str, location))}: {message}" if location else message
