"""MapQA's blocks of a profile. Every profile imports this, so it stays light."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from .._io.errors import InputError
from .._io.settings import InputFolder, Settings, listed
from ..evaluation import AnyModel, Model

ReleasedFile = Literal["eval_500.jsonl", "open_release.jsonl"]


class Maps(Settings):
    """Which questions are taken, and where their maps come from."""

    file: ReleasedFile = "eval_500.jsonl"
    """The 499 questions of the authors' leaderboard, or all 11,176."""
    limit: PositiveInt | None = None
    """Take only this many questions, spread over the maps, and fetch only their maps."""
    folder: InputFolder | None = None
    """Where you put maps that you fetched by hand. By default, `data/_downloads/maps-by-hand`."""
    download: bool = True
    """If false, only the maps that are already here are used."""
    longest_side: int = Field(6000, ge=100, le=15_000)
    """The most pixels on a side of a map from an IIIF server, a site's page or a PDF. Other files are kept as they
    come."""
    library: str = Field("https://www.loc.gov", pattern=r"^https?://[^/\s]+$")
    """The Library of Congress's site, or a stand-in for it."""

    @property
    def dataset(self) -> str:
        """The name of the released set, when all of it is asked."""
        return "mapqa-open" if self.file == "open_release.jsonl" else "mapqa-eval-500"

    @field_validator("limit", "folder", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return None if given == "" else given


class Sheets(Settings):
    """How many map sheets are drawn from the extracts, and how many questions are asked of each."""

    count: int = Field(default=8, ge=1, le=200)
    """How many sheets to draw, from the extracts in turn. Any two share under 5% of a sheet's ground."""
    questions: int = Field(default=10, ge=1, le=50)
    """How many questions are asked of each sheet."""
    separate_legends: int = Field(default=2, ge=0)
    """How many sheets come as two images, a chart and its legend."""
    hard: int = Field(default=0, ge=0, le=200)
    """How many more sheets to draw at the hard level. The others and their questions stay as they are."""


View = Literal["tiles", "downscaled", "overview", "blind"]
GPT_4O = r"(?i)(openai/)?gpt-4o(-\d{4}-\d\d-\d\d)?"


def require_writer(model: Model) -> Model:
    """Refuse a model that can only pick among options."""
    if model.describe()["scoring"] != "generate":
        raise InputError(
            f"'{model.describe()['run']}' picks among options, and MapQA has none: "
            "use `backend: openai`, or `backend: transformers` with `scoring: generate`"
        )
    return model


Writer = Annotated[AnyModel, AfterValidator(require_writer)]


class Calibrating(Settings):
    """How the judge is measured against people."""

    ratings: int = Field(2000, ge=1, le=20_000)
    """How many replies the study page offers people to rate."""
    min_ratings: int = Field(30, ge=4)
    """With fewer rated replies than this, there is no calibration."""
    min_beta: float = Field(0.5, gt=0, le=1)
    """With a smaller slope than this, the judge follows people too loosely to be corrected."""
    published: bool = False
    """Use the paper's coefficients. They hold only for its judge, `gpt-4o`, and are refused for any other."""


class Curating(Settings):
    """Who proposes questions, who may answer them, and which models cull them."""

    proposer: Writer | None = None
    """The model that writes questions."""
    view: Literal["tiles", "downscaled", "overview"] = "tiles"
    """How the proposer sees a map."""
    per_map: int = Field(30, ge=1, le=200)
    """How many questions it is asked to write on each map."""
    examples: int = Field(50, ge=1, le=500)
    """How many existing questions (seeds) of the same map type it is shown, from other maps where possible."""
    maps: PositiveInt | None = None
    """The most maps to propose on, taken from each map type in turn. By default, all."""
    new_maps: dict[str, InputFolder] = Field(default_factory=dict)
    """Maps that have no seeds, as a folder for each map type: `{Urban: scans/cities}`. They come first."""
    topics: list[str] = Field(default_factory=list)
    """The map types to propose on and to put to people. By default, all."""
    quiz: int = Field(120, ge=1, le=2000)
    """How many seeds of a map type a person answers to qualify, or all of them if there are fewer."""
    min_quiz: int = Field(20, ge=1)
    """A map type with fewer seeds than this qualifies nobody, and fewer timed seeds give no difficulty."""
    pass_mark: float = Field(0.95, ge=0, lt=1)
    """The calibrated accuracy that a person must exceed to qualify."""
    blind: list[Writer] = Field(default_factory=list)
    """Different models that answer without the map. The first culls the questions that it gets right, and a later one
    confirms the rest."""
    judge_timeout_s: float = Field(120, gt=0)
    """How long the judge may take over one answer, with its retries. After that the answer waits for the next try."""

    @field_validator("topics", "blind", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return listed(given)

    @field_validator("proposer", "maps", mode="before")
    @classmethod
    def _blank_is_none(cls, given: Any) -> Any:
        return None if given == "" else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.quiz < self.min_quiz:
            raise ValueError(f"a `quiz` of {self.quiz} is under `min_quiz`, {self.min_quiz}, so nobody could qualify")
        names = [model.describe()["model"] for model in self.blind]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"`blind` has {repeated[0]} twice; asking one model again confirms nothing")
        return self

    def check(self) -> None:
        """Raise InputError now for a key or model that is missing."""
        for model in filter(None, [self.proposer, *self.blind]):
            model.check()
