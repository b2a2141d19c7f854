"""MapQA: open questions about large maps."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import evaluation, mapqa, study
from ..._io.errors import InputError
from ...evaluation import read_answer_file
from ...mapqa import may_share
from .base import TASKS, TASKS_STAGE, Ask, Benchmark, Planned, Stage, StudyTask, check_comparisons, least_of

if TYPE_CHECKING:
    from ...params import Run


ANSWERS, RATINGS, REVIEWS = "annotations.sqlite", "ratings.sqlite", "reviews.sqlite"
RULINGS = "curation/rulings.json"
STAGES = {
    "20_mapqa_dataset": Stage("seed questions extracts sheets release maps", writes=("question_set.json",)),
    "21_mapqa_eval": Stage(
        "models views prompt predictions shard", ("mapqa/replies.parquet",), needs=("20",), answers=(ANSWERS,)
    ),
    "22_mapqa_judging": Stage("seed judge calibration", ("mapqa/scores.parquet",), needs=("21",), answers=(RATINGS,)),
    "23_mapqa_analysis": Stage("analysis comparisons", needs=("22",)),
    # The judge's calibration in the scores comes from people's ratings.
    "24_mapqa_curation": Stage(
        "seed curation judge study", needs=("20",), answers=(ANSWERS, RATINGS, REVIEWS, RULINGS, "mapqa/scores.parquet")
    ),
    TASKS: TASKS_STAGE,
}


def _answering(run: "Run") -> Any:
    questions = mapqa.load_questions(run.data)
    if questions.empty:
        raise InputError(f"{run.data} has no questions yet; run notebook 20 of this profile first")
    return study.form_for(mapqa.MapTask(questions), run.study.model_copy(update={"practice": 0}), run.data)


def _rating(run: "Run") -> Any:
    limit = run.study.items if "items" in run.study.model_fields_set else run.calibration.ratings
    return mapqa.rating_task(mapqa.replies_to_rate(run.data), limit, run.seed, run.calibration.min_ratings)


def _curation(run: "Run") -> "mapqa.Curation":
    return mapqa.Curation(run.data, run.curation, run.judge, run.seed)


def _check(run: "Run", used: set[str]) -> None:
    from ...mapqa import is_outdated, read_questions, runs_of

    if run.questions:
        given = read_questions(run.questions)
        if "questions" not in used and is_outdated(run.data, given):
            raise InputError(f"{run.questions} has changed since notebook 20 read it; run that notebook too")
    if "models" in used:
        for model, task in runs_of(run.models, None, run.views, run.prompt):
            task.wording(model)
        for model in run.models:
            model.check()
        for each in run.predictions:
            read_answer_file(each.path)
    if "comparisons" in used:
        known = [task.describe(model)["run"] for model, task in runs_of(run.models, None, run.views)]
        check_comparisons(run, [*known, *(each.run for each in run.predictions), "People"], open_ended=False)
    if "judge" in used and run.judge:
        run.judge.check()
    if "curation" in used:
        run.curation.check()


def _exported(run: "Run") -> tuple[evaluation.Task, evaluation.Model]:
    """In the profile's first view, cut for its first model."""
    questions = mapqa.load_questions(run.data)
    if questions.empty:
        raise InputError(f"{run.data}: there are no MapQA questions here; run notebook 20")
    first = run.models[0] if run.models else evaluation.Model()
    cut_for = evaluation.Model(tile_size=mapqa.tile_side(first), max_images=first.max_images)
    return mapqa.MapTask(questions, run.views[0], first.prompt or run.prompt), cut_for


# What each notebook would ask, for the bill

# Roughly, in characters: a question with its instruction, and a case before the judge.
QUESTION, CASE = 300, 600
EVAL_500_QUESTIONS = 499


def _models(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    questions = None if "20" in outdated else mapqa.load_questions(run.data)
    planned = _question_count(run, outdated)
    for model, task in mapqa.runs_of(run.models, questions, run.views, run.prompt):
        if questions is not None:
            yield Ask("", model, task, mapqa.tile_side(model), run.shard)
        else:
            about, most = task.describe(model), least_of(planned, model.limit)
            named = model.model_copy(update={"name": about["run"]}).paid_by(model.account())
            yield Ask("", named, _about_maps("predictions", most or 0, most, QUESTION, model, about["view"]))


def _judge(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    if not run.judge:
        return
    replies = mapqa.read_replies(run.data)
    if len(replies):
        yield Ask("judge", run.judge, partial(evaluation.plan_judging, replies))
    most = _question_count(run, outdated)
    if most:
        asked = [model for model, _ in mapqa.runs_of(run.models, None, run.views)]
        most = most * len(run.predictions) + sum(min(most, x.limit or most) * x.repeats for x in asked)
        if "21" not in outdated:
            most -= int(((replies["status"] != "error") & (replies["model"] != "person")).sum())
    if most is None or most > 0:
        to_come = Planned("verdicts", 0, most, len(evaluation.JUDGE_SYSTEM) + CASE, may_reuse=False)
        yield Ask("judge, of replies to come:", run.judge, to_come)


def _curators(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    settings = run.curation
    if settings.proposer:
        maps = settings.maps or None
        if not (maps or settings.new_maps or "20" in outdated):
            maps = mapqa.load_questions(run.data)["map"].nunique()
        characters = len(mapqa.PROPOSAL_PROMPT) + QUESTION * settings.examples
        planned = _about_maps("curation/replies", 0, maps, characters, settings.proposer, settings.view)
        yield Ask("proposer", settings.proposer, planned)
    for model in settings.blind:
        # A question is culled only once people have answered it.
        yield Ask("blind", model, Planned("curation/predictions", 0, len(mapqa.read_ledger(run.data)), CASE))


def _about_maps(
    logs: str, least: int, most: int | None, characters: int, model: evaluation.Model, view: str
) -> Planned:
    """A request has at most a chart and its legend, or every tile that the model has room for."""
    images = min(model.max_images, {"blind": 0, "downscaled": 2, "zoom": 2}.get(view, model.max_images))
    return Planned(logs, least, most, characters, (min(1, images), images), mapqa.tile_side(model))


def _question_count(run: "Run", outdated: Collection[str]) -> int | None:
    """How many there are, or how many notebook 20 would gather if all their maps can be had."""
    if "20" not in outdated:
        return len(mapqa.load_questions(run.data))
    if run.questions:
        return least_of(len(mapqa.read_questions(run.questions)), run.maps.limit)
    if run.release:
        return least_of(EVAL_500_QUESTIONS if run.maps.file == "eval_500.jsonl" else None, run.maps.limit)
    return least_of(run.sheets.count * run.sheets.questions, run.maps.limit)


BENCHMARK = Benchmark(
    title="MapQA",
    example_profile="mapqa-quickstart",
    stages=STAGES,
    scored_by="22",
    tasks={
        "answer": StudyTask(_answering, ANSWERS, analysed_by="21,22,23"),
        "rate": StudyTask(_rating, RATINGS, analysed_by="22,23,24"),
        "curate": StudyTask(lambda run: _curation(run).answering_task(), ANSWERS, analysed_by="24", is_guest=True),
        "review": StudyTask(lambda run: _curation(run).review_task(), REVIEWS, analysed_by="24"),
    },
    check=_check,
    saved_results=mapqa.saved_results,
    may_share=may_share,
    asks={"21": _models, "22": _judge, "24": _curators},
    exported=_exported,
)
