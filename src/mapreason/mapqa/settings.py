"""MapQA's blocks of a profile. Every profile imports this, so it stays light."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from .._io.errors import InputError
from .._io.settings import InputFolder, Settings, listed
from ..evaluation import AnyModel, Model

ReleasedFile = Literal["eval_500.jsonl", "open_release.jsonl"]


class Maps(Settings):
    """Which questions are taken, and where their maps come from."""

    file: ReleasedFile = Field("eval_500.jsonl", description="Which of the release's two files is read")
    limit: PositiveInt | None = Field(None, description="Take only this many questions, spread over the maps")
    folder: InputFolder | None = Field(None, description="Maps fetched by hand; by default, a folder in the cache")
    download: bool = Field(True, description="If false, only the maps that are already here are used")
    longest_side: int = Field(6000, ge=100, le=15_000, description="Pixels, for a scan's copy or a PDF's page")
    library: str = Field("https://www.loc.gov", pattern=r"^https?://[^/\s]+$", description="Or a stand-in for it")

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
    questions: int = Field(default=10, ge=1, le=50)
    separate_legends: int = Field(default=2, ge=0)
    hard: int = Field(default=0, ge=0, le=200, description="Further sheets, at the hard level")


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

    ratings: int = Field(2000, ge=1, le=20_000, description="How many replies the study page offers people to rate")
    min_ratings: int = Field(30, ge=4, description="Fewer rated replies than this give no calibration")
    min_beta: float = Field(0.5, gt=0, le=1, description="A judge with a smaller slope cannot be inverted")
    published: bool = Field(False, description="Use the paper's coefficients, which are for a GPT-4o judge")


class Curating(Settings):
    """Who proposes questions, who may answer them, and which models cull them."""

    proposer: Writer | None = None
    view: Literal["tiles", "downscaled", "overview"] = Field("tiles", description="How the proposer sees a map")
    per_map: int = Field(30, ge=1, le=200, description="How many questions are asked for on each map")
    examples: int = Field(50, ge=1, le=500, description="How many seeds of the map's type the proposer is shown")
    maps: PositiveInt | None = Field(None, description="Propose on no more than this many maps")
    new_maps: dict[str, InputFolder] = Field(default_factory=dict, description="By map type, maps with no seeds")
    topics: list[str] = Field(default_factory=list, description="Propose and serve only these map types")
    quiz: int = Field(120, ge=1, le=2000, description="How many seeds of a map type a person answers to qualify")
    min_quiz: int = Field(20, ge=1, description="Fewer seeds than this qualify nobody, and give no quintiles")
    pass_mark: float = Field(0.95, ge=0, lt=1, description="The calibrated accuracy that a person must exceed")
    blind: list[Writer] = Field(default_factory=list, description="The first model culls, and a later one confirms")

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
