"""Profiles: the papermill parameter files that say what a run does, read and checked."""

import difflib
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

import pandas as pd
import yaml
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ._io.errors import InputError
from ._io.files import atomic_write, find, read_text, refuse_larger, root, shipped
from ._io.settings import InputFile, Settings, listed, parse_shard
from ._migrations import as_built
from .evaluation import AnyModel, ConstantModel, Model, RandomModel, TransformersModel, open_accounts
from .m2sv import (
    Failures,
    Hub,
    Lessons,
    Locating,
    Matching,
    Pairs,
    PredictionsFile,
    Probing,
    Rendering,
    Sampling,
    Skills,
    Sources,
    Traces,
    chosen_models,
    read_variants,
    skill_models,
)
from .mapqa import GPT_4O, Calibrating, Curating, Maps, Sheets, View, Writer, require_writer
from .study import Study
from .tasks import Entries
from .training import Rl, Sft
from .transfer import Transfer

__all__ = ["Run", "load", "published"]

MAX_MEGABYTES = 1
KEPT = "profile.yml"


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would misread unseen: a key given twice, and a number that it takes for base 8 or 60."""

    def construct_scalar(self, node: Any) -> Any:
        if node.tag.endswith(":int") and re.fullmatch(r"[-+]?(0+[1-7][0-7]+|\d+(:\d+)+)", node.value):
            advice = "put it in quotes" if ":" in node.value else f"write {int(node.value)}"
            problem = f"{node.value} would not be read as a decimal number; {advice}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which might hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{origin}: not valid YAML text") from None


def read_profile(path: Path) -> dict[str, Any]:
    """The keys of a profile file, unchecked."""
    refuse_larger(path, MAX_MEGABYTES, "a profile")
    values = _parse(read_text(path), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path}: a profile is a set of `key: value` lines")
    return values


def named_profile(name: str, out: Path | str) -> Path:
    """The profile of this name in params/, or else the settings that its last run kept under `out`."""
    listed = find(f"params/{name}.yml")
    return listed if listed.is_file() else root() / Path(out).expanduser() / "data" / name / KEPT


def no_such_profile(name: str, out: Path | str = ".") -> str:
    """The nearest name of those in params/ and the runs that have kept their settings under `out`, or else them all."""
    listed = {path.stem for base in (root(), shipped()) for path in base.glob("params/*.yml")}
    names = sorted(listed | {path.parent.name for path in (root() / Path(out).expanduser()).glob(f"data/*/{KEPT}")})
    nearest = difflib.get_close_matches(name.lower(), names, n=1) or difflib.get_close_matches(name, names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"the profiles are {', '.join(names)}"


def keep_profile(values: dict[str, Any], path: Path) -> list[str]:
    """Keep a run's settings, and return the keys in which they differ from any that were kept before."""
    kept = {key: value for key, value in values.items() if key not in ("out", "shard")}
    earlier = read_profile(path) if path.is_file() else kept
    atomic_write(path, yaml.safe_dump(kept, sort_keys=False, allow_unicode=True))
    return [key for key in kept | earlier if kept.get(key) != earlier.get(key)]


def apply_change(values: dict[str, Any], change: str) -> None:
    """Apply one `dotted.key=value`. A number picks an entry of a list, and the next number adds one."""
    dotted, equals, text = change.partition("=")
    if not equals:
        raise InputError("--set takes dotted.key=value, as in --set sampling.max_per_place=50")
    *parents, last = dotted.strip().split(".")
    holder: Any = values
    for key, following in zip(parents, [*parents[1:], last], strict=False):
        slot = _slot(holder, key, dotted)
        if holder[slot] is None:
            holder[slot] = [] if following.isdecimal() else {}
        holder = holder[slot]
    holder[_slot(holder, last, dotted)] = _parse(text, f"--set {dotted}")


def _slot(holder: Any, key: str, dotted: str) -> str | int:
    """Where `key` is in a block or list, adding an empty entry if it is new."""
    if isinstance(holder, dict):
        holder.setdefault(key, None)
        return key
    if not isinstance(holder, list):
        raise InputError(f"--set {dotted}: what stands before '{key}' is a single value, with no keys inside it")
    if not key.isdecimal() or int(key) > len(holder):
        raise InputError(f"--set {dotted}: '{key}' must be a place in the list, from 0 to {len(holder)}")
    if int(key) == len(holder):
        holder.append(None)
    return int(key)


# Each says what a benchmark is made of, and so belongs to one profile's folder.
SOURCE_KEYS = {"extracts", "places", "pairs", "blueprint", "release", "questions", "tasks"}


class _Analysis(Settings):
    min_bin: int = Field(10, ge=2)
    """A bin with fewer junctions, or MapQA questions, is listed in the CSV file but not drawn."""
    min_items: PositiveInt = 20
    """A set of fewer items is left out of notebook 09."""
    expert: str = "Expert"
    """The person, by name or pseudonym, whose times define difficulty. Without them, the group's median does."""
    parameters_b: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Each model's billions of parameters, by its name, for MapQA's Figure 6."""


class Run(Settings):
    """A checked profile, and the folders of its run."""

    profile: str = "quickstart"
    """Names the run's folders, `data/PROFILE` and `figures/PROFILE`. Left out, it is the file's name."""
    out: Path = Field(Path(), validate_default=True)
    """The folder under which `data/` and `figures/` are written."""
    benchmark: Literal["m2sv", "mapqa"] = "m2sv"
    """Which benchmark's notebooks are run."""
    notebooks: list[str] = Field(default_factory=list)
    """The notebooks to run, by number. By default, all of the benchmark's but 00."""
    on_request: list[str] = Field(default_factory=list)
    """Notebooks that are left out until `--only` or `notebooks` names them. Once one has run, it is kept current."""
    seed: NonNegativeInt = 0
    """Decides the sampling, the order of the items, and each volunteer's order."""
    extracts: list[InputFile] = Field(default_factory=list)
    """OpenStreetMap files to build a benchmark from. Each is a place, named after its file."""
    places: list[str] = Field(default_factory=list)
    """Names of places to download from OpenStreetMap, or a file of up to 1,000: a `.txt` file with one on each line, or
    a CSV file with a `city` or `place` column and perhaps `state` and `country`."""
    pairs: Pairs | None = None
    """Ground and overhead images that you already have, in place of `extracts` and `imagery`. A bare path is a CSV
    file."""
    sampling: Sampling = Sampling()
    """Which junctions become items, how they are split, and how named `places` are downloaded."""
    rendering: Rendering = Rendering()
    """The size and content of an item's two images."""
    imagery: Sources = Sources()
    """Photographs in place of either drawn image, and what may be spent on them. `street: panoramax` is short for
    `street: {source: panoramax}`."""
    blueprint: dict[Literal["train", "validation", "test", "all"], InputFile] = Field(default_factory=dict)
    """A file of items to build, in place of sampling; or a file for each split, as in
    `{train: a.jsonl, test: b.jsonl}`."""
    shard: str = ""
    """`i/n` makes this process do the i-th of n parts of notebook 02, 04, 14 or 21, counting from 1."""
    release: str = ""
    """The authors' files, as an address or a folder laid out like their repository. It cannot be combined with
    `extracts` or `places`."""
    hub: Hub = Hub()
    """The images of the m2sv authors' items, for asking your own models in a profile that has a `release`."""
    prompt: InputFile | None = None
    """A text file that replaces our prompt. In m2sv, `{options}` becomes "A, B or C" and `{question}` the item's
    question. In MapQA it replaces the instruction after the question."""
    models: list[AnyModel] = Field(default=[RandomModel(), ConstantModel()])
    """The models to ask. Each entry is one run on the leaderboard. By default m2sv has the `random` and `constant`
    baselines, and MapQA has none."""
    experiments: list[AnyModel] = Field(default_factory=list)
    """More models, which only notebook 13 asks. They stay off the leaderboard."""
    comparisons: list[tuple[str, str]] = Field(default_factory=list)
    """The pairs of runs that notebooks 04 and 23 test, as in `[[first run, second run]]`. The correction for several
    tests then covers just these."""
    predictions: list[PredictionsFile] = Field(default_factory=list)
    """Files of answers that were made elsewhere, to be scored beside the models. A bare path will do."""
    extractor: Writer | None = None
    """A model that reads the letter in replies that our parser could not."""
    traces: Traces = Traces()
    """The written reasoning that the student learns from, which notebook 05 gathers."""
    student: TransformersModel | None = None
    """The `transformers` model that notebooks 06 and 07 train. Its `scoring`, `max_tokens`, `batch_size` and `limit`
    only say how it is evaluated; its other keys hold for training too."""
    lessons: Lessons = Lessons()
    """What notebooks 06 and 07 teach, and where else they test it."""
    sft: Sft = Sft()
    """Supervised fine-tuning, in notebook 06. The defaults are the m2sv paper's, where it gives them."""
    rl: Rl | None = None
    """Reinforcement learning by GRPO, in notebook 07. Leave it out to stop after SFT."""
    transfer: Transfer = Transfer()
    """Other benchmarks on which notebook 12 scores the student before and after training."""
    tasks: Entries = Field(default_factory=list)
    """Your own tasks, for notebook 30. Each has a `path` or a `function`. The keys from `subset` on are for a `path`,
    since a function sets them in the Task that it returns."""
    study: Study = Study()
    """The page on which people answer items."""
    matcher: Matching = Matching()
    """The small network that notebook 08 trains to match street views to maps."""
    failures: Failures = Failures()
    """How notebook 10 tags errors with the paper's failure modes."""
    probes: Probing = Probing()
    """The changed copies of items that notebook 11 asks about."""
    locate: Locating | None = None
    """Finding the camera, in notebook 14. Without this block no model is asked and no photograph is fetched;
    `locate: {}` turns it on."""
    skills: Skills | None = None
    """The ladder of simpler questions, in notebook 15. Without this block only the baselines are asked; `skills: {}`
    asks every model."""
    analysis: _Analysis = _Analysis()
    """What the analyses of difficulty and of model size take in."""
    questions: InputFile | None = None
    """A file of your own MapQA questions. Without one, sheets are drawn from `extracts`, or else the `release` is
    read."""
    sheets: Sheets = Sheets()
    """The MapQA sheets that are drawn from `extracts`."""
    maps: Maps = Maps()
    """Which of MapQA's released questions are taken, and where their maps come from."""
    views: list[View] = Field(default=["tiles", "blind"], min_length=1)
    """The ways in which each model is shown a MapQA map: cut into `tiles`, `downscaled` to one tile, both (`overview`),
    or not at all (`blind`)."""
    judge: Writer | None = None
    """The model that judges MapQA's answers. By default, rules do."""
    calibration: Calibrating = Calibrating()
    """How MapQA's judge is measured against people."""
    curation: Curating = Curating()
    """Making new MapQA questions, in notebook 24."""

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
    def builds_benchmark(self) -> bool:
        """Whether this profile builds its own benchmark, as opposed to using the authors'."""
        # A script may have written one without naming it in the profile.
        copied = not self.release and (self.data / "blueprint.jsonl").is_file()
        return bool(self.extracts or self.places or self.pairs or self.blueprint or copied)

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

    @field_validator("notebooks", "on_request", mode="before")
    @classmethod
    def _numbers(cls, given: Any) -> Any:
        names = given if isinstance(given, list) else str(given or "").replace(",", " ").split()
        return [str(name).zfill(2) for name in names]

    @field_validator("extracts", "predictions", "views", "models", "experiments", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return listed(given)

    @field_validator("models", "experiments")
    @classmethod
    def _swept(cls, models: list[Model]) -> list[Model]:
        return [each for model in models for each in model.swept()]

    @field_validator("models", "experiments", "student")
    @classmethod
    def _trained_by_name(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, list):
            return [_as_trained(model, info.data) for model in given]
        return _as_trained(given, info.data)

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
            from .osm import read_places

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

    @field_validator(
        "pairs", "prompt", "student", "rl", "questions", "judge", "extractor", "locate", "skills", mode="before"
    )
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
    def _no_baselines_for_mapqa(cls, given: Any) -> Any:
        """The baselines pick among options, and its questions have none."""
        if isinstance(given, dict) and given.get("benchmark") == "mapqa":
            return {"models": [], **given}
        return given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.benchmark == "mapqa":
            self._check_for_mapqa()
        if self.calibration.published and not re.fullmatch(GPT_4O, getattr(self.judge, "model", "")):
            raise ValueError("calibration.published: the paper's coefficients hold only for `judge.model: gpt-4o`")
        if self.pairs and (self.extracts or self.places or self.release or self.imagery.photographic):
            raise ValueError("`pairs` brings its own images, so unset `extracts`, `places`, `release` and `imagery`")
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
        for key, named in {"probes.models": self.probes.models, "probes.photographs": self.probes.photographs}.items():
            if unknown := [name for name in named if name not in runs]:
                raise ValueError(f"{key}: no run in `models` is called '{unknown[0]}'; there are {', '.join(runs)}")
        for model in (model for model in self.models if model.describe()["run"] in self.probes.models):
            if model.solver and model.solver.name == "heading_up":
                raise ValueError("probes.models: `heading_up` shows the unchanged map, and so undoes a probe")
        chosen_models(self.locate, self.models)
        skill_models(self.skills, self.models)
        return self

    def _check_for_mapqa(self) -> None:
        for model in self.models:
            require_writer(model)
            if model.solver and (model.solver.name == "heading_up" or getattr(model.solver, "worked", None)):
                raise ValueError(f"{model.describe()['run']}: MapQA has no arrows to turn up, and no `worked` examples")
        if self.experiments:
            raise ValueError("`experiments` is for notebook 13 of m2sv; list these under `models`")

    def _models_by_role(self) -> dict[str, list[Model]]:
        """Every model of the profile, under the dotted key that lists it."""
        by_role: dict[str, list[Model]] = {}
        for key, model in _models_in(dict(self)):
            by_role.setdefault(re.sub(r"\.\d+$", "", key), []).append(model)
        return by_role


def _as_trained(model: Any, run: Mapping[str, Any]) -> Any:
    """An entry with `trained` gets those weights. It is asked as their student is, where it does not say otherwise."""
    if not (isinstance(model, TransformersModel) and model.trained and "out" in run):
        return model
    profile, stage = model.trained.split(":")
    found = read_variants(run["out"] / "data" / profile).get({"base": "Base", "sft": "SFT", "rl": "SFT+RL"}[stage])
    why_not, path = "", named_profile(profile, run["out"])
    if not found:
        values = read_profile(path) if path.is_file() else {}
        why_not = f"train it first, with: mapreason run {profile}"
        if values.get("on_request"):
            why_not += " --only 01,02,05,06,07"
        if profile == run.get("profile"):
            why_not += " --set models=[] experiments=[]"
        elif not path.is_file():
            why_not = f"no profile of that name has run; {no_such_profile(profile, run['out'])}"
        student = values.get("student")
        found = TransformersModel.model_validate(student or {})
        if student and stage == "base" and not found.trained:
            why_not = ""
    inherited = {"prompt", "image_size", "max_tokens", "repetition_penalty", "load_in_4bit", "dtype", "batch_size"}
    if run.get("benchmark") != "mapqa":  # Its answers are written.
        inherited.add("scoring")
    keys = (inherited - model.model_fields_set) | {"model", "revision", "adapter"}
    settings = {key: getattr(found, key) for key in keys}
    return model.with_trained(settings | {"name": model.name or model.trained}, why_not)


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
    path = named_profile(profile, parameters.get("out") or ".")
    is_new = not path.is_file() and not path.parent.is_dir()
    if is_new and None in parameters.values() and all(parameters.get(key) is None for key in SOURCE_KEYS):
        hint = no_such_profile(profile, parameters.get("out") or ".")
        if shell or hint.endswith("?"):  # A script may start a run from the defaults, under a name of its own.
            raise InputError(f"there is no profile '{profile}', and no run of that name; {hint}")
    stored = read_profile(path) if None in parameters.values() and path.is_file() else {}
    values = {key: stored.get(key) if value is None else value for key, value in parameters.items()}
    return checked_run({"profile": profile, **values}, "the notebook's parameters")


def published(table: str) -> pd.DataFrame:
    """A table as its paper prints it, such as "m2sv_table1"."""
    return pd.read_csv(shipped() / "data" / "published" / f"{table}.csv")


def checked_run(values: Mapping[str, Any], origin: str) -> Run:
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
