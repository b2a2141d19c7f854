"""What a profile teaches its student: the examples of each stage, their plan for a dry run, and the trained scores."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from .. import evaluation, m2sv, params, tasks, training
from .._io import journal
from .._io.errors import InputError
from .._io.pictures import read_header
from .._io.settings import unknown_key
from ..evaluation import Task, TransformersModel
from ..params import Run


class Lesson(NamedTuple):
    """The `task` that one stage teaches, its examples, and the items behind the validation examples."""

    task: Task
    train: pd.DataFrame
    validation: pd.DataFrame
    train_items: pd.DataFrame
    validation_items: pd.DataFrame


def taught_entry(run: Run) -> tasks.Entry:
    for entry in run.tasks:
        if entry.name == run.lessons.task:
            return entry
    if not run.tasks:
        raise InputError(f"lessons.task: '{run.lessons.task}' is not listed under `tasks`")
    raise InputError(f"lessons.task: {unknown_key(run.lessons.task, [entry.name for entry in run.tasks])}")


def tested_task(run: Run) -> Task:
    """What the trained models are scored on: the profile's own task if that is taught, and otherwise the whole m2sv."""
    if run.lessons.task:
        return tasks.load(taught_entry(run), run.data, run.seed)
    if run.builds_benchmark:
        return m2sv.ArrowTask(m2sv.built_items(run.data, run.seed))
    whole_set = run.hub.model_copy(update={"items": "all"})
    return m2sv.ArrowTask(m2sv.Release(run.release, run.cache).with_images(whole_set, run.data))


def lesson(run: Run, stage: str, model: TransformersModel, items: pd.DataFrame, ladder: m2sv.Ladder | None) -> Lesson:
    """What the `stage`, "sft" or "rl", teaches `model`. `items` are m2sv's, as `m2sv.training_items` gives them."""
    settings, lessons = getattr(run, stage), run.lessons
    if lessons.task:
        task = tested_task(run)
        train, validation = training.splits(task, run.seed)
    else:
        task = _part_of_m2sv(run, stage, items, ladder)
        train, validation = (task.items[task.items["split"] == split] for split in ("train", "validation"))
    validation = validation.iloc[: settings.validation_limit]
    examples, held_out = (training.examples(task, part, model, run.data) for part in (train, validation))
    if settings.curriculum and not lessons.task:
        if "azimuths" in train:
            examples["symmetry"] = list(train["azimuths"].map(m2sv.symmetry))
        examples = m2sv.with_difficulty(examples, settings.curriculum, model, run.data)
    return Lesson(task, examples, held_out, train, validation)


def _part_of_m2sv(run: Run, stage: str, items: pd.DataFrame, ladder: m2sv.Ladder | None) -> Task:
    lessons = run.lessons
    if ladder and getattr(lessons, stage):
        limit = getattr(run, stage).validation_limit
        train, validation = m2sv.Teaching(ladder, lessons).examples(items, getattr(lessons, stage), limit)
        return ladder.task(pd.concat([train, validation]) if len(validation) else train)
    if stage == "sft" and lessons.traces:
        return m2sv.ArrowTask(items.dropna(subset="completion"))
    copies = m2sv.augment(items[items["split"] == "train"], lessons.augment, lessons.copies, run.data, run.seed)
    return m2sv.ArrowTask(pd.concat([copies, items[items["split"] == "validation"]]).drop(columns="completion"))


def score_variants(run: Run, task: Task) -> pd.DataFrame:
    """The scores on `task` of the Base, SFT and SFT+RL models at hand, with their `training`. They are saved too."""
    if not run.lessons.task:
        for notebook in ("06", "07"):
            evaluation.forget_results(run.data, notebook, keep=[task.name] if run.lessons.photographs else [])
        return m2sv.score_variants(run.data, task.items)
    variants = m2sv.read_variants(run.data, named=True)
    scores = {name: tasks.evaluate(model, task, run.data) for name, model in variants.items()}
    for notebook, names in {"06": ["Base", "SFT"], "07": ["SFT+RL"]}.items():
        evaluation.forget_results(run.data, notebook)
        if parts := [scores[name] for name in names if name in scores]:
            evaluation.save_results(task, evaluation.combine(parts), run.data, notebook)
    return pd.concat([part.assign(training=name) for name, part in scores.items()], ignore_index=True)


def without_looking(task: Task, scores: pd.DataFrame, run: Run) -> float:
    """The best score on the items of `scores` that needs no image: chance, or always giving one answer."""
    asked = task.with_items(task.items[task.items["id"].isin(scores["id"])])
    fixed_reply = evaluation.most_common_scores(asked, run.data)["correct"].astype(float).mean()
    commonest = asked.items["answer"].value_counts(normalize=True).max()
    return float(pd.Series([scores["chance"].mean(), fixed_reply, commonest]).max())


def gains_by_seed(run: Run) -> tuple[pd.DataFrame, list[str]]:
    """The saved gains of both stages on their rungs, for this run and its `other_seeds`; and why any is left out."""
    parts, problems, seeds = [], [], set()
    settings = journal.current().settings  # Notebook 07 is not given those of the first stage.
    own = params.load(run.profile, out=run.out, student=settings.get("student"), sft=settings.get("sft"))
    for name in dict.fromkeys([run.profile, *run.lessons.other_seeds]):
        folder, seed = run.out / "figures" / name, run.seed
        files = {"SFT": folder / "06_gains.csv", "SFT+RL": folder / "07_gains.csv"}
        if name != run.profile:
            for path in files.values():
                journal.depend_on(path)
        if not all(path.is_file() for path in files.values()):
            problems.append(f"'{name}' has no results yet.")
            continue
        if name != run.profile:
            other = params.load(name, out=run.out, seed=None, student=None, sft=None, rl=None, lessons=None)
            seed = other.seed
            if seed in seeds or _recipe(other, other) != _recipe(own, run):
                problems.append(f"'{name}' is left out, as it repeats a seed or has other settings.")
                continue
        seeds.add(seed)
        parts += [pd.read_csv(path).assign(seed=seed, training=stage) for stage, path in files.items()]
    return (pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()), problems


def _recipe(first_stage: Run, second_stage: Run) -> list[object]:
    student = first_stage.student and first_stage.student.model_dump(include={"model", "image_size", "load_in_4bit"})
    lessons = second_stage.lessons.model_dump(exclude={"other_seeds", "photographs"})
    return [student, first_stage.sft.identity(), second_stage.rl and second_stage.rl.identity(), lessons]


# The plan of a dry run

# Rough lengths in characters: of a short answer, a scene's trace, a model's trace, and a rung's question.
SHORT_REPLY, SCENE_TRACE, MODEL_TRACE, RUNG_PROMPT = 40, 600, 8000, 150


@dataclass(frozen=True)
class Examples:
    """At most `count` examples, if that is known. Each has so many `images` of `side` pixels, and characters."""

    count: int | None
    images: int
    side: int
    prompt: int
    reply: int


def training_plan(run: Run, notebooks: Collection[str], size: Callable[[], tuple[int | None, int]]) -> Iterator[str]:
    """The lines of the plan for those of `notebooks` that train.

    `size` gives the most training items that m2sv has, and the side of their images.
    """
    stages = {"sft": "06" in notebooks, "rl": "07" in notebooks and run.rl}
    if not (run.student and any(stages.values())):
        return
    try:
        shape, (items, side) = training.Shape.of(run.student), size()
        sizes = {stage: _examples(run, stage, items, side) for stage in stages if stages[stage]}
    except InputError as error:
        yield f"Training cannot be planned: {error}"
        return
    yield f"Training {run.student.model}, whose weights take {2 * shape.parameters / 1e9:.1f} GB of disk."
    if shape.note:
        yield shape.note
    for stage, examples in sizes.items():
        yield from _stage_plan(run.student, getattr(run, stage), shape, examples)
    yield "Memory is derived from the model's shape, and not measured. On a GPU, each stage first tries its batch."


def _stage_plan(
    student: TransformersModel, settings: training.Sft | training.Rl, shape: training.Shape, examples: Examples
) -> Iterator[str]:
    is_rl = isinstance(settings, training.Rl)
    told = ["an unknown number of examples" if examples.count is None else f"up to {examples.count:,} examples"]
    if examples.count or settings.max_steps:
        steps = training.planned_steps(examples.count or 0, settings)
        told.append(f"{steps:,} steps of {settings.per_step:,} {'replies' if is_rl else 'examples'}")
        if is_rl:
            told.append(f"{steps * settings.per_step:,} rollouts")
        told.append(f"{training.disk_gb(shape, settings, steps):.1f} GB of disk")
    if settings.max_hours:
        told.append(f"at most {settings.max_hours:g} hours")
    yield f"{'GRPO' if is_rl else 'SFT'}: {', '.join(told)}."

    prompt = shape.tokens(examples.prompt, examples.images, min(examples.side, student.image_size or examples.side))
    reply = settings.max_tokens if isinstance(settings, training.Rl) else shape.tokens(examples.reply)
    *_, smallest = training.smaller_batches(settings)
    most, least = (training.memory_gb(shape, student, each, prompt, reply) for each in (settings, smallest))
    memory = f"  GPU memory: about {most:.1f} GB with a batch of {settings.batch_size}"
    if smallest != settings:
        memory += f", and {least:.1f} GB with a batch of 1"
    yield f"{memory}, for examples of about {prompt + reply:,} tokens."


def _examples(run: Run, stage: str, items: int | None, side: int) -> Examples:
    lessons = run.lessons
    if lessons.task:
        return _own_examples(run)
    if rungs := getattr(lessons, stage):
        return Examples(lessons.examples * len(rungs), 2, side, RUNG_PROMPT, SHORT_REPLY)
    prompt = len(m2sv.Prompt.read((run.student and run.student.prompt) or run.prompt).text)
    if stage == "sft" and lessons.traces:
        is_scene = run.traces.source_for(run.builds_benchmark) == "scene"
        return Examples(items, 2, side, prompt, SCENE_TRACE if is_scene else MODEL_TRACE)
    if items and lessons.augment:
        items *= 1 + lessons.copies
    return Examples(items, 2, side, prompt, SHORT_REPLY)


def _own_examples(run: Run) -> Examples:
    entry = taught_entry(run)
    task = tasks.preview(entry, run.data, run.seed)
    if task is None:
        return Examples(None, 1, entry.image_size or 1024, 400, SHORT_REPLY)
    train = training.examples(task, training.splits(task, run.seed)[0], evaluation.TransformersModel(), run.data)
    paths = {path for images in train["images"] for path in images}
    side = max((max(read_header(Path(path)).size) for path in paths), default=0)
    prompt, reply, images = (int(train[column].map(len).max()) for column in ("prompt", "completion", "images"))
    return Examples(len(train), images, min(side, entry.image_size or side), prompt, reply)
