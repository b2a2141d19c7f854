"""The plan of a profile's training, for a dry run."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import evaluation, m2sv, tasks, training
from .._io.errors import InputError
from .._io.pictures import read_header
from ..evaluation import TransformersModel
from ..lessons import taught_entry
from ..params import Run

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
