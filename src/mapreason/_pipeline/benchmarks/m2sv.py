"""m2sv: which way does this street view face on this map?"""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ... import evaluation, m2sv, osm, study
from ..._io.errors import InputError
from ..._io.settings import unknown_key
from ...lessons import taught_entry
from ...m2sv import FURTHER_FILES, Prompt, may_share, read_blueprint, read_worked
from ...training import RESULT, Curriculum, needs
from .base import (
    OVERVIEW,
    TASKS,
    TASKS_STAGE,
    Ask,
    Benchmark,
    Line,
    Planned,
    Stage,
    StudyTask,
    check_comparisons,
    least_of,
)

if TYPE_CHECKING:
    from ...params import Run


# Where the items come from. Later notebooks take its sources only to know whether they are built here.
_ITEMS = "seed extracts places pairs blueprint release hub"
_STREETS = ("extracts*", "places*", "pairs*", "blueprint*")
_SCENES = (*_STREETS, "sampling*", "rendering*")
_ADAPTED = ("variants.json", "scores/adapted.parquet")
_NO_RESULT = ("lessons.other_seeds*", "student.parameters_b", "*.trial")
STAGES = {
    OVERVIEW: Stage("seed"),
    "01_sampling": Stage(
        "seed extracts places pairs sampling rendering imagery blueprint release",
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
        "extracts places pairs blueprint sampling rendering imagery shard", writes=("dataset",), needs=("01",)
    ),
    "03_annotation_timing": Stage(
        f"{_ITEMS} study analysis",
        writes=("scores/people.parquet", "scores/left_out.csv"),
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
        f"{_ITEMS} sampling rendering prompt student lessons sft tasks",
        writes=(*_ADAPTED, "results/06"),
        needs=("02", "05"),
        incidental=(*_SCENES, "lessons.rl*", "lessons.test_items", "lessons.photographs*", *_NO_RESULT),
    ),
    "07_rl": Stage(
        f"{_ITEMS} sampling rendering lessons rl tasks",
        writes=(*_ADAPTED, "results/07"),
        needs=("02", "05", "06"),
        incidental=(*_SCENES, "lessons.test_items", *_NO_RESULT),
    ),
    "08_cross_view_matcher": Stage(
        "seed extracts places sampling rendering matcher",
        writes=("scores/matcher.parquet", "matcher/current.json"),
        needs=("02",),
        shows=("03", "04", "06", "07"),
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
        writes=("results/11",),
        needs=("02", "08"),
        shows=("03", "04", "06", "07"),
    ),
    "12_transfer": Stage(
        "seed extracts places sampling rendering transfer",
        writes=("results/12",),
        needs=("02", "06", "07"),
        incidental=_SCENES,
    ),
    "13_ways_of_asking": Stage(f"{_ITEMS} prompt models experiments matcher analysis", needs=("02", "08")),
    "14_locate": Stage(
        "seed extracts places sampling rendering imagery models locate analysis shard",
        writes=("locate/scores.parquet",),
        needs=("01", "08"),
        answers=("studies/locate.sqlite",),
        incidental=("analysis.*",),
    ),
    "15_skills": Stage(
        "seed extracts places sampling rendering models lessons skills",
        writes=("results/15",),
        incidental=("lessons.photographs*", *_NO_RESULT),
        needs=("02", "06", "07"),
    ),
    "16_photographs": Stage(
        f"{_ITEMS} sampling rendering imagery prompt models matcher probes", writes=("results/16",), needs=("02",)
    ),
    TASKS: TASKS_STAGE,
}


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
    if "locate" in used and run.locate:
        for each in run.locate.predictions:
            evaluation.read_answer_file(each.path)
        if run.locate.photographs:
            m2sv.read_photographs(run.locate.photographs)
    if "comparisons" in used:
        known = [*(model.describe()["run"] for model in run.models), *(each.run for each in run.predictions)]
        known += [rule.describe()["run"] for rule in m2sv.shortcut_baselines()]
        check_comparisons(run, known, open_ended=bool(run.release) or (run.data / "annotations.sqlite").exists())


def _check_solver(run: "Run", model: evaluation.Model) -> None:
    name, title = model.solver and model.solver.name, model.describe()["run"]
    if name in ("few_shot", "heading_up") and run.release:
        raise InputError(f"{title}: `{name}` needs a benchmark built here, with its train split and its bare maps")
    if name == "few_shot" and not (run.sampling.train_share or run.blueprint or run.pairs):
        raise InputError(f"{title}: `few_shot` takes its examples from the train split; raise sampling.train_share")
    if worked := getattr(model.solver, "worked", None):
        read_worked(worked)


def _check_adaptation(run: "Run", used: set[str]) -> None:
    if run.student:
        # A run that has trained elsewhere can be looked at on any machine. Training checks again before it starts.
        for key, stage in {"sft": run.sft, "rl": run.rl}.items():
            if stage and key in used and not any(run.data.glob(f"training/{key}-*/{RESULT}")):
                run.student.require_trained()
                if not run.lessons.task:
                    Prompt.read(run.student.prompt)
                needs(run.student, stage).check()
                stage.check_installed()
                _check_lessons(run, key, stage.curriculum)
    if "traces" in used and run.traces.teacher and run.traces.source_for(run.builds_benchmark) == "teacher":
        run.traces.teacher.check()
    if "transfer" in used and run.transfer.lmms_eval and not any(run.data.glob("transfer/lmms-eval-*/results.json")):
        run.transfer.lmms_eval.check()


def _check_lessons(run: "Run", stage: str, curriculum: Curriculum | None) -> None:
    if run.lessons.task:
        entry = taught_entry(run)
        entry.check()
        if stage == "rl" and entry.judge:
            raise InputError(f"{entry.name}: a `judge` cannot reward GRPO's replies; leave out `rl`, or the judge")
        return
    rungs = getattr(run.lessons, stage)
    if run.release and (rungs or run.lessons.augment):
        raise InputError("`lessons` needs a benchmark built here, as the authors' maps have their arrows burnt in")
    if curriculum and curriculum.by == "rung" and len(rungs) < 2:
        raise InputError(f"{stage}.curriculum goes by rung, so name two or more in lessons.{stage}")


def _check_imagery(run: "Run") -> None:
    if run.sampling.at == "cameras" and isinstance(run.imagery.street, m2sv.Drawn) and not run.blueprint:
        raise InputError("sampling.at is 'cameras', so name a source of panoramas in imagery.street")
    if run.pairs:
        m2sv.read_pairs(run.pairs)
    for path in run.blueprint.values():
        read_blueprint(path)
    if run.places and not (run.extracts or run.blueprint):
        for place in run.imagery.overhead_by_place.keys() - run.places:
            raise InputError(f"imagery.overhead_by_place: {unknown_key(place, run.places)}")
    if run.imagery.photographic:
        from ...m2sv import Photographs

        Photographs(run.imagery, run.cache, run.rendering)


def _exported(run: "Run") -> tuple[evaluation.Task, evaluation.Model]:
    if not run.builds_benchmark:
        raise InputError("only a benchmark built here can be made a task; this profile uses the authors'")
    return m2sv.ArrowTask(m2sv.built_items(run.data, run.seed), run.prompt), evaluation.Model()


# What each notebook would ask and fetch, for the bill

# The authors' Table 1 and their training split, and the side of their images in pixels.
RELEASED_ITEMS, RELEASED_SIDE = {"test": 1000, "train": 10_000}, 640
# Rough lengths in characters.
TRACE, LOCATE_PROMPT, SKILLS_PROMPT = 4000, 1200, 150
# The control without images asks each wording of a rung once, and no rung has more: 4 points for 2 to 7 arrows.
MOST_WORDINGS = 24


def _imagery(run: "Run", outdated: Collection[str]) -> Iterator[Line]:
    if not (run.builds_benchmark and run.imagery.photographic):
        return
    blueprint = _blueprint(run, outdated)
    views = _count(run, blueprint, "")
    maps = views if blueprint is None else (blueprint["intersection_id"].nunique(),) * 2
    overheads = dict.fromkeys([run.imagery.overhead, *run.imagery.overhead_by_place.values()])
    wanted = [("street views", "image_sv", run.imagery.street, *views)]
    wanted += [("maps", "image_base", each, maps[0] if len(overheads) == 1 else 0, maps[1]) for each in overheads]
    for role, column, source, least, most in wanted:
        if isinstance(source, m2sv.Drawn):
            continue
        price = getattr(source, "dollars_per_1000", 0) / 1000
        if "02" in outdated:
            service = getattr(source.open(run.rendering, run.cache), "images", None) if price else None
            stored = sum(not path.suffix for path in service.folder.glob("*/*")) if service else 0
            least = max(0, least - stored)
        else:  # Notebook 02 would only retry those that it had to leave out.
            stored = m2sv.read_dataset(run.data / "dataset")[column].nunique()
            least, most = 0, max(0, (most or 0) - stored)
        high = None if most is None and price else (most or 0) * price
        note = "imagery.max_dollars may refuse it" if high is None or high > run.imagery.max_dollars else ""
        yield Line(f"{role} from {source.source}", stored, least, most, least * price, high, note)


def _zero_shot(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    yield from _arrows(run, outdated, "", run.models, "test")
    if not run.extractor:
        return
    scores = m2sv.read_scores(run.data, ["zero_shot"]) if _is_built(run, outdated) else m2sv.combine([])
    yield Ask("extractor", run.extractor, partial(m2sv.plan_extraction, scores))
    most = _count(run, _blueprint(run, outdated), "test")[1]
    if most:
        writers = [model for model in run.models if model.describe()["scoring"] == "generate"]
        most = most * len(run.predictions) + sum(min(most, x.limit or most) * x.repeats for x in writers)
        if "04" not in outdated:
            most -= len(scores.query("status != 'error' and scoring in ('generate', 'imported')"))
    if most is None or most > 0:
        characters, most = len(m2sv.EXTRACTOR_SYSTEM) + TRACE, least_of(most, run.extractor.limit)
        to_come = Planned("extractions", 0, most, characters, may_reuse=scores.empty)
        yield Ask("extractor, of replies to come:", run.extractor, to_come)


def _experiments(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    twins = [twin for _, twin in evaluation.with_direct([*run.models, *run.experiments])]
    further = {model.describe()["run"]: model for model in (*run.experiments, *twins) if model not in run.models}
    return _arrows(run, outdated, "", list(further.values()), "test")


def _teacher(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    if run.traces.teacher and run.traces.source_for(run.builds_benchmark) == "teacher":
        yield from _arrows(run, outdated, "teacher", [run.traces.teacher], "train")


def _arrows(
    run: "Run", outdated: Collection[str], role: str, models: list[evaluation.Model], split: str
) -> Iterator[Ask]:
    if not models:
        return
    if _is_built(run, outdated):
        items = m2sv.built_items(run.data, run.seed) if split == "test" else m2sv.built_pool(run.data, run.seed)
        for model in models if len(items) else ():
            yield Ask(role, model, m2sv.ArrowTask(items, run.prompt), _side(run), run.shard if split == "test" else "")
        return
    least, most = _count(run, _blueprint(run, outdated), split)
    for model in models:
        limited = min(least, model.limit or least), least_of(most, model.limit)
        yield Ask(role, model, Planned("predictions", *limited, _prompt_length(run, model), (2, 2), _side(run)))


def _taggers(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    # Three adapted models are tagged too. So are the authors' runs, whose number is in their files.
    runs = len(run.models) + len(run.predictions) + (3 if run.student else 0)
    for model in run.failures.taggers:
        most = least_of(None if run.release else run.failures.per_run * runs, model.limit)
        yield Ask("tagger", model, Planned("tagging", 0, most, len(m2sv.TAGGER_PROMPT) + TRACE, (2, 2), _side(run)))


def _probes(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    settings = run.probes
    for model in run.models:
        if model.describe()["run"] not in settings.models:
            continue
        count = min(settings.items, model.limit or settings.items)
        if _has_scenes_at_hand(run, outdated) and not settings.own:  # A user's own probe draws as it goes.
            probes = m2sv.Probes(m2sv.built_items(run.data, run.seed), run.data, settings, run.seed, _scenes(run))
            yield Ask("probes of", model, probes.task(count, run.prompt, dry_run=True), _side(run))
        else:
            most = count * len(settings.only or [*m2sv.PROBES, *settings.own])
            planned = Planned("probes/predictions", 0, most, _prompt_length(run, model), (2, 2), _side(run))
            yield Ask("probes of", model, planned)


def _locate(run: "Run", outdated: Collection[str]) -> Iterator[Ask | Line]:
    settings = run.locate
    if not (settings and (run.extracts or run.places)):
        return
    task, cameras, widths = _stored_cameras(run, outdated), settings.cameras, settings.widths_m
    if settings.photographs:
        cameras = min(cameras, len(m2sv.read_photographs(settings.photographs)))
    side = max(settings.side(width, run.rendering.size) for width in widths)
    for model in m2sv.chosen_models(settings, run.models):
        items = min(cameras, model.limit or cameras) * len(widths)
        yield Ask("", model, task or Planned(m2sv.Locate.logs, items, items, LOCATE_PROMPT, (2, 2), side))
    wanted = [("maps", source, cameras * len(widths)) for source in dict.fromkeys(run.imagery.used[1:])]
    if not settings.photographs:
        wanted.insert(0, ("street views", run.imagery.street, cameras))
    for role, source, most in wanted:
        if not isinstance(source, m2sv.Drawn):
            high = most * getattr(source, "dollars_per_1000", 0) / 1000
            yield Line(f"{role} from {source.source}", 0, 0, most, 0, high, "less any stored")


def _stored_cameras(run: "Run", outdated: Collection[str]) -> evaluation.Task | None:
    """The items that notebook 14 last made, if it would make them again, as it does when only `models` has changed."""
    settings, task = run.locate, m2sv.Locate.stored(run.data, run.locate)
    if not (settings and task) or "14" not in outdated:
        return task
    sides = {width: settings.side(width, run.rendering.size) for width in settings.widths_m}
    is_alike = dict(zip(task.items["width_m"], task.items["side"], strict=True)) == sides
    is_alike = is_alike and task.items["camera"].nunique() == settings.cameras
    return task if is_alike and _is_built(run, outdated) and not settings.photographs else None


def _skills(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    settings = run.skills
    models = m2sv.skill_models(settings, run.models) if run.builds_benchmark else []
    if not (settings and models):
        return
    if not _has_scenes_at_hand(run, outdated):
        for model in models:
            most = len(settings.rungs) * (min(settings.items, model.limit or settings.items) + MOST_WORDINGS)
            yield Ask("", model, Planned(m2sv.LadderTask.logs, 0, most, SKILLS_PROMPT, (2, 2), _side(run)))
        return
    items, ladder = m2sv.built_items(run.data, run.seed), m2sv.Ladder(run.data, run.seed, _scenes(run))
    rungs = [rung for rung in ladder.titles if rung in settings.rungs and not ladder.obstacle(rung, items)]
    questions = ladder.questions(items, rungs, settings.items, dry_run=True)
    for model in models if len(questions) else ():
        task = ladder.task(questions)
        yield Ask("", model, task, _side(run))
        blind = task.with_items(evaluation.without_images(task.items_for(model)))
        yield Ask("with no image:", model.direct(keep_name=True), blind)


def _photographs(run: "Run", outdated: Collection[str]) -> Iterator[Ask]:
    if not run.builds_benchmark:
        return
    agreed = run.probes.for_photographs(run.models)
    if not _is_built(run, outdated) or run.places:  # Finding a named place may take the network.
        if isinstance(run.imagery.street, m2sv.Drawn) and not run.pairs:
            return
        most = _count(run, _blueprint(run, outdated), "test")[1]
        for model in agreed:
            count = min(most or m2sv.MOST_PHOTOGRAPHS, model.limit or m2sv.MOST_PHOTOGRAPHS, m2sv.MOST_PHOTOGRAPHS)
            copies, characters = 1 if model.solver else 3, _prompt_length(run, model)
            planned = Planned("predictions", 0, count * copies, characters, (2, 2), _side(run), may_reuse=False)
            yield Ask("twins and controls of", model, planned)
        return
    items = m2sv.built_items(run.data, run.seed).head(m2sv.MOST_PHOTOGRAPHS)
    if (items["source"] != "photographs").any():
        return
    files = osm.gather_extracts([] if run.sampling.roads_only else run.extracts, [], run.cache, run.sampling)
    twins = m2sv.twins(items, m2sv.RenderedImagery(files, run.rendering), run.data, dry_run=True)
    controls = {
        "view only:": m2sv.view_only(items, run.data, dry_run=True),
        "shuffled:": m2sv.shuffled(items, run.seed),
    }
    examples = m2sv.built_pool(run.data, run.seed)
    for model in run.models:
        sets = {"": items}
        if model in agreed:
            sets |= {"twins:": twins} | ({} if model.solver else controls)
        for role, asked in sets.items():
            yield Ask(role, model, m2sv.ArrowTask(asked, run.prompt, examples), _side(run))


def training_size(run: "Run", outdated: Collection[str]) -> tuple[int | None, int]:
    """The most items that may be trained on, and the side of their images in pixels."""
    blueprint = _blueprint(run, outdated)
    if blueprint is None:
        return _count(run, None, "train")[1], _side(run)
    return int((blueprint["split"] == "train").sum()), _side(run)


def _is_built(run: "Run", outdated: Collection[str]) -> bool:
    return run.builds_benchmark and "02" not in outdated


def _has_scenes_at_hand(run: "Run", outdated: Collection[str]) -> bool:
    """Finding a named place may take the network."""
    return _is_built(run, outdated) and (run.imagery.photographic or not run.places)


def _scenes(run: "Run") -> "m2sv.RenderedImagery | None":
    if run.imagery.photographic or not run.extracts:
        return None
    return m2sv.RenderedImagery(osm.gather_extracts(run.extracts, [], run.cache, run.sampling), run.rendering)


def _side(run: "Run") -> int:
    return run.rendering.size if run.builds_benchmark else RELEASED_SIDE


def _prompt_length(run: "Run", model: evaluation.Model) -> int:
    return len(Prompt.read(model.prompt or run.prompt).text)


def _blueprint(run: "Run", outdated: Collection[str]) -> pd.DataFrame | None:
    """As it is stored or given, or as it would be sampled. Finding a named place would take the network."""
    if not run.builds_benchmark:
        return None
    if "01" not in outdated:
        return read_blueprint(run.data / "blueprint.jsonl")
    if run.blueprint:
        parts = {split: read_blueprint(path) for split, path in run.blueprint.items()}
        return pd.concat([rows if split == "all" else rows.assign(split=split) for split, rows in parts.items()])
    if run.pairs:
        return m2sv.sample_pairs(run.pairs, run.sampling, run.seed, run.rendering.map_width_m)
    if run.places or run.sampling.at == "cameras":
        return None
    files = osm.gather_extracts(run.extracts, [], run.cache, run.sampling)
    return m2sv.sample(files, run.sampling, run.seed, run.rendering.map_width_m)[0]


def _count(run: "Run", blueprint: pd.DataFrame | None, split: str) -> tuple[int, int | None]:
    """The least and most items that are planned: in all, for "test", or for "train" with validation."""
    if not run.builds_benchmark:
        return RELEASED_ITEMS[split], RELEASED_ITEMS[split]
    if blueprint is not None:
        tested = int((blueprint["split"] == "test").sum())
        count = {"": len(blueprint), "test": tested, "train": len(blueprint) - tested}[split]
        return count, count
    sampling, places = run.sampling, len(run.places) + len(run.extracts)
    junctions = least_of(sampling.total, sampling.max_per_place and sampling.max_per_place * places)
    if not junctions:
        return 0, None
    share = {"": 1, "test": sampling.test_share, "train": 1 - sampling.test_share}[split]
    least = math.floor(junctions * share) if junctions == sampling.total else 0
    is_many = junctions >= m2sv.FEW_JUNCTIONS * sampling.max_arms
    is_one_each = sampling.items_per_junction == "one" or (sampling.items_per_junction == "auto" and is_many)
    return least, math.ceil(junctions * share * (1 if is_one_each else sampling.max_arms))


BENCHMARK = Benchmark(
    title="m2sv",
    example_profile="quickstart",
    stages=STAGES,
    scored_by="04",
    tasks={
        "answer": StudyTask(_answering, "annotations.sqlite", analysed_by="03,04,09"),
        "locate": StudyTask(_locating, "studies/locate.sqlite", analysed_by="14"),
        "tag": StudyTask(_tagging, "tags.sqlite", analysed_by="10"),
    },
    check=_check,
    saved_results=m2sv.saved_results,
    subsets=m2sv.without_shortcuts,
    result_files=FURTHER_FILES,
    may_share=may_share,
    asks={
        "02": _imagery,
        "04": _zero_shot,
        "05": _teacher,
        "10": _taggers,
        "11": _probes,
        "13": _experiments,
        "14": _locate,
        "15": _skills,
        "16": _photographs,
    },
    exported=_exported,
)
