"""m2sv: which way does this street view face on this map?"""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ... import evaluation, m2sv, study
from ..._io.errors import InputError
from ..._io.settings import unknown_key
from ...m2sv import FURTHER_FILES, Prompt, may_share, read_blueprint, read_stages, read_worked
from ...training import RESULT, Curriculum, needs
from .base import Benchmark, Stage, StudyTask, check_comparisons, with_dollars

if TYPE_CHECKING:
    from ...params import Run
    from ..bill import Bill


# Where the items come from. Later notebooks take its sources only to know whether they are built here.
_ITEMS, _STREETS = "seed extracts places blueprint release hub", ("extracts*", "places*", "blueprint*")
_SCENES = (*_STREETS, "sampling*", "rendering*")
_ADAPTED = ("variants.json", "scores/adapted.parquet")
STAGES = {
    "01_sampling": Stage(
        "seed extracts places sampling rendering imagery blueprint release",
        writes=("blueprint.jsonl",),
        incidental=(
            "rendering.size",
            "rendering.jpeg_quality",
            "rendering.cues*",
            "imagery.overhead*",
            "release*",
        ),
    ),
    "02_rendering": Stage(
        "extracts places blueprint sampling rendering imagery shard", writes=("dataset",), needs=("01",)
    ),
    "03_annotation_timing": Stage(
        f"{_ITEMS} study analysis",
        writes=("scores/people.parquet",),
        needs=("02",),
        answers=("annotations.sqlite",),
        incidental=_STREETS,
    ),
    "04_zero_shot_eval": Stage(
        f"{_ITEMS} rendering prompt models predictions extractor comparisons analysis shard",
        writes=("scores/zero_shot.parquet",),
        needs=("02",),
        shows=("03",),
        incidental=(*_STREETS, "rendering*", "analysis.*", "comparisons*"),
    ),
    "05_reasoning_traces": Stage(f"{_ITEMS} sampling rendering prompt traces", ("traces.parquet",), needs=("02",)),
    "06_sft": Stage(
        f"{_ITEMS} sampling rendering prompt student lessons sft",
        writes=_ADAPTED,
        needs=("02", "05"),
        incidental=(*_SCENES, "lessons.rl*", "lessons.test_items"),
    ),
    "07_rl": Stage(
        f"{_ITEMS} sampling rendering lessons rl",
        writes=_ADAPTED,
        needs=("02", "05", "06"),
        incidental=(*_SCENES, "lessons.test_items"),
    ),
    "08_cross_view_matcher": Stage(
        "seed extracts places sampling rendering matcher analysis",
        writes=("scores/matcher.parquet", "matcher/current.json"),
        needs=("02",),
        shows=("03", "04", "06", "07"),
        incidental=("analysis.*",),
    ),
    "09_difficulty": Stage("analysis", needs=("04",), shows=("03", "06", "07", "08")),
    "10_failure_modes": Stage(
        f"{_ITEMS} study failures analysis",
        needs=("02", "04"),
        shows=("03", "06", "07", "08"),
        answers=("tags.sqlite",),
    ),
    "11_probes": Stage(
        f"{_ITEMS} sampling rendering prompt models matcher probes analysis",
        needs=("02", "08"),
        shows=("03", "04", "06", "07"),
    ),
    "12_transfer": Stage("seed transfer", needs=("02", "06", "07")),
    "13_ways_of_asking": Stage(f"{_ITEMS} prompt models experiments analysis", needs=("02", "08"), shows=("04",)),
    "14_locate": Stage(
        "seed extracts places sampling rendering imagery models locate analysis",
        writes=("locate/scores.parquet",),
        needs=("01", "08"),
        answers=("studies/locate.sqlite",),
        incidental=("analysis.*", "locate.within_*"),
    ),
    "15_skills": Stage("seed extracts places sampling rendering models lessons skills", needs=("02", "06", "07")),
}


def _leaderboard(run: "Run") -> pd.DataFrame:
    scores = read_stages(run.data)
    makers = scores[["dataset", "run", "notebook"]].drop_duplicates()
    return with_dollars(evaluation.leaderboard(scores), scores).merge(makers, on=["dataset", "run"])


def _bill(bill: "Bill") -> None:
    from ..bill import add_m2sv

    add_m2sv(bill)


def _cases(run: "Run") -> list[dict[str, Any]]:
    from ..._integrations.cases import m2sv_cases

    if not run.builds_benchmark:
        raise InputError("only a benchmark built here can be made a task; this profile uses the authors'")
    return m2sv_cases(run.data, run.prompt, run.seed)


def _answering(run: "Run") -> Any:
    if run.builds_benchmark:
        items = m2sv.built_items(run.data, run.seed)
    else:
        items = m2sv.Release(run.release, run.cache).with_images(run.hub, run.data)
    return study.form_for(m2sv.ArrowTask(items), run.study, run.data)


def _locating(run: "Run") -> Any:
    task = m2sv.Locate.stored(run.data, run.locate)
    if task is None:
        raise InputError(f"{run.data} has no cameras to find yet; run notebook 14 of this profile first")
    return study.form_for(task, run.study, run.data)


def _tagging(run: "Run") -> Any:
    scores = m2sv.read_scores(run.data, repeats=False)
    if run.builds_benchmark:
        items = m2sv.built_items(run.data, run.seed)
    else:
        items = m2sv.Release(run.release, run.cache).images_for(m2sv.errors_to_tag(scores, None, 1), run.hub, run.data)
    return m2sv.tagging_task(m2sv.errors_to_tag(scores, items, run.failures.per_run, run.seed))


def _check(run: "Run", used: set[str]) -> None:
    if "imagery" in used:
        _check_imagery(run)
    _check_adaptation(run, used)
    if "failures" in used:
        for tagger in run.failures.taggers:
            tagger.check()
    if "extractor" in used and run.extractor:
        run.extractor.check()
    for model in [*run.models * ("models" in used), *run.experiments * ("experiments" in used)]:
        Prompt.read(model.prompt or run.prompt)
        model.check()
        _check_solver(run, model)
    if "models" in used:
        Prompt.read(run.prompt)
        for each in run.predictions:
            evaluation.read_answer_file(each.path)
    if "locate" in used and run.locate and run.locate.photographs:
        from ...m2sv import read_photographs

        read_photographs(run.locate.photographs)
    if "comparisons" in used:
        known = [*(model.describe()["run"] for model in run.models), *(each.run for each in run.predictions)]
        known += [rule.describe()["run"] for rule in m2sv.shortcut_baselines()]
        check_comparisons(run, known, open_ended=bool(run.release) or (run.data / "annotations.sqlite").exists())


def _check_solver(run: "Run", model: evaluation.Model) -> None:
    name, title = model.solver and model.solver.name, model.describe()["run"]
    if name in ("few_shot", "heading_up") and run.release:
        raise InputError(f"{title}: `{name}` needs a benchmark built here, with its train split and its bare maps")
    if name == "few_shot" and not (run.sampling.train_share or run.blueprint):
        raise InputError(f"{title}: `few_shot` takes its examples from the train split; raise sampling.train_share")
    if worked := getattr(model.solver, "worked", None):
        read_worked(worked)


def _check_adaptation(run: "Run", used: set[str]) -> None:
    if run.student:
        # A run that has trained elsewhere can be looked at on any machine. Training checks again before it starts.
        for key, stage in {"sft": run.sft, "rl": run.rl}.items():
            if stage and key in used and not any(run.data.glob(f"training/{key}-*/{RESULT}")):
                Prompt.read(run.student.prompt)
                needs(run.student, stage).check()
                stage.check_installed()
                _check_lessons(run, key, stage.curriculum)
    if "traces" in used and run.traces.teacher and run.traces.source_for(run.builds_benchmark) == "teacher":
        run.traces.teacher.check()
    if "transfer" in used and run.transfer.lmms_eval and not any(run.data.glob("transfer/lmms-eval-*/results.json")):
        run.transfer.lmms_eval.check()


def _check_lessons(run: "Run", stage: str, curriculum: Curriculum | None) -> None:
    rungs = getattr(run.lessons, stage)
    if run.release and (rungs or run.lessons.augment):
        raise InputError("`lessons` needs a benchmark built here, as the authors' maps have their arrows burnt in")
    if curriculum and curriculum.by == "rung" and len(rungs) < 2:
        raise InputError(f"{stage}.curriculum goes by rung, so name two or more in lessons.{stage}")


def _check_imagery(run: "Run") -> None:
    for path in run.blueprint.values():
        read_blueprint(path)
    if run.places and not (run.extracts or run.blueprint):
        for place in run.imagery.overhead_by_place.keys() - run.places:
            raise InputError(f"imagery.overhead_by_place: {unknown_key(place, run.places)}")
    if run.imagery.photographic:
        from ...m2sv import Photographs

        Photographs(run.imagery, run.cache, run.rendering)


BENCHMARK = Benchmark(
    title="m2sv",
    example_profile="quickstart",
    stages=STAGES,
    scored_by="04",
    leaderboard=_leaderboard,
    tasks={
        "answer": StudyTask(_answering, "annotations.sqlite", analysed_by="03,04,09"),
        "locate": StudyTask(_locating, "studies/locate.sqlite", analysed_by="14"),
        "tag": StudyTask(_tagging, "tags.sqlite", analysed_by="10"),
    },
    check=_check,
    reviewed=FURTHER_FILES,
    may_share=may_share,
    bill=_bill,
    cases=_cases,
)
