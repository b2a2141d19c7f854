"""MapQA: open questions about large maps."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ... import mapqa, study
from ..._io.errors import InputError
from ...evaluation import Model, read_answer_file
from ...mapqa import may_share, question_ids, rating_ids, require_writer, review
from .base import Benchmark, Stage, StudyTask, check_comparisons, with_dollars

if TYPE_CHECKING:
    from ...params import Run
    from ..bill import Bill


ANSWERS, RATINGS, REVIEWS = "annotations.sqlite", "ratings.sqlite", "reviews.sqlite"
STAGES = {
    "20_mapqa_dataset": Stage("seed questions extracts sheets release maps", writes=("question_set.json",)),
    "21_mapqa_eval": Stage(
        "models views prompt predictions shard", ("mapqa/replies.parquet",), needs=("20",), answers=(ANSWERS,)
    ),
    "22_mapqa_judging": Stage("seed judge calibration", ("mapqa/scores.parquet",), needs=("21",), answers=(RATINGS,)),
    "23_mapqa_analysis": Stage("analysis comparisons", needs=("22",)),
    # The judge's calibration in the scores comes from people's ratings.
    "24_mapqa_curation": Stage(
        "seed curation judge study", needs=("20",), answers=(ANSWERS, RATINGS, REVIEWS, "mapqa/scores.parquet")
    ),
}


def _leaderboard(run: "Run") -> pd.DataFrame:
    scores = mapqa.read_scores(run.data)
    return with_dollars(mapqa.leaderboard(scores), scores).assign(notebook="22")


def _bill(bill: "Bill") -> None:
    from ..bill import add_mapqa

    add_mapqa(bill)


def _cases(run: "Run") -> list[dict[str, Any]]:
    """In the profile's first view, cut for its first model."""
    from ..._integrations.cases import mapqa_cases
    from ...mapqa import tile_side

    model = run.models[0] if run.models else Model()
    return mapqa_cases(run.data, model.prompt or run.prompt, run.views[0], tile_side(model), model.max_images)


def _answering(run: "Run") -> Any:
    questions = mapqa.load_questions(run.data)
    if questions.empty:
        raise InputError(f"{run.data} has no questions yet; run notebook 20 of this profile first")
    return study.form_for(mapqa.MapTask(questions), run.study.model_copy(update={"practice": 0}), run.data)


def _rating(run: "Run") -> Any:
    return mapqa.rating_task(mapqa.replies_to_rate(run.data), run.calibration.ratings, run.seed)


def _curation(run: "Run") -> "mapqa.Curation":
    return mapqa.Curation(run.data, run.curation, run.judge, run.seed)


def _check_settings(run: "Run") -> None:
    for model in run.models:
        require_writer(model)
        if model.solver and (model.solver.name == "heading_up" or getattr(model.solver, "worked", None)):
            raise ValueError(f"{model.describe()['run']}: MapQA has no arrows to turn up, and no `worked` examples")
    if run.experiments:
        raise ValueError("`experiments` is for notebook 13 of m2sv; list these under `models`")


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


BENCHMARK = Benchmark(
    title="MapQA",
    example_profile="mapqa-quickstart",
    stages=STAGES,
    scored_by="22",
    leaderboard=_leaderboard,
    tasks={
        "answer": StudyTask(_answering, ANSWERS, analysed_by="21,22,23", ids=question_ids),
        "rate": StudyTask(_rating, RATINGS, analysed_by="22,23,24", ids=rating_ids),
        "curate": StudyTask(lambda run: _curation(run).answering_task(), ANSWERS, analysed_by="24", ids=question_ids),
        "review": StudyTask(lambda run: _curation(run).review_task(), REVIEWS, analysed_by="24"),
    },
    check=_check,
    review=review,
    may_share=may_share,
    bill=_bill,
    cases=_cases,
    defaults={"models": []},  # The baselines pick among options, and it has none.
    check_settings=_check_settings,
)
