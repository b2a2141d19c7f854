"""What a profile teaches its student, and how the trained models are scored. Notebooks 06, 07 and 12 share these."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from . import evaluation, m2sv, params, stats, tasks, training
from ._io import journal
from ._io.errors import InputError
from ._io.settings import unknown_key
from .evaluation import Task, TransformersModel
from .params import Run

__all__ = [
    "Lesson",
    "cleared_items",
    "gains",
    "lesson",
    "rung_test",
    "score_checkpoints",
    "score_rungs",
    "score_variants",
    "seed_runs",
    "taught_entry",
    "tested_task",
    "without_looking",
]


class Lesson(NamedTuple):
    """The `task` that one stage teaches, its examples, and the items behind them."""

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


def cleared_items(run: Run, stage: str) -> pd.DataFrame:
    """The m2sv items that notebook 05 cleared for training. Empty if the `stage` can learn nothing from them."""
    if run.lessons.task:
        return pd.DataFrame()
    items, problems = m2sv.training_items(run.data, run.seed, None if run.builds_benchmark else run.hub)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    learns_traces = stage == "sft" and run.lessons.traces and not run.lessons.sft
    if learns_traces and len(items) and items.query("split == 'train'")["completion"].isna().all():
        return pd.DataFrame()
    return items


def lesson(run: Run, stage: str, model: TransformersModel, items: pd.DataFrame, ladder: m2sv.Ladder | None) -> Lesson:
    """What the `stage`, "sft" or "rl", teaches `model`. `items` are those of `cleared_items`."""
    settings, lessons = getattr(run, stage), run.lessons
    if lessons.task:
        task = tested_task(run)
        train, validation = training.splits(task, run.seed)
    else:
        if ladder and getattr(lessons, stage):
            task = _rungs(run, stage, items, ladder)
        else:
            task = _whole_task(run, stage, items)
        train, validation = (task.items[task.items["split"] == split] for split in ("train", "validation"))
    validation = validation.iloc[: settings.validation_limit]
    examples, held_out = (training.examples(task, part, model, run.data) for part in (train, validation))
    if settings.curriculum and not lessons.task:
        if "azimuths" in train:
            examples["symmetry"] = list(train["azimuths"].map(m2sv.symmetry))
        examples = m2sv.with_difficulty(examples, settings.curriculum, model, run.data)
    return Lesson(task, examples, held_out, train, validation)


def _rungs(run: Run, stage: str, items: pd.DataFrame, ladder: m2sv.Ladder) -> Task:
    lessons = run.lessons
    rungs, most_held_out = getattr(lessons, stage), getattr(run, stage).validation_limit

    def questions(split: str, limit: int | None) -> pd.DataFrame:
        chosen = items[items["split"] == split]
        return ladder.questions(chosen, rungs, limit, lessons.augment, lessons.copies, doubtful=True)

    train = questions("train", lessons.examples)
    if absent := [rung for rung in rungs if rung not in set(train["rung"])]:
        raise InputError(f"lessons: too few training items have a clear answer on '{absent[0]}'; sample more")
    validation = questions("validation", most_held_out and max(1, most_held_out // len(rungs)))
    return ladder.task(pd.concat([train, validation]) if len(validation) else train)


def _whole_task(run: Run, stage: str, items: pd.DataFrame) -> Task:
    lessons = run.lessons
    if stage == "sft" and lessons.traces:
        return m2sv.ArrowTask(items.dropna(subset="completion"))
    copies = m2sv.augment(items[items["split"] == "train"], lessons.augment, lessons.copies, run.data, run.seed)
    return m2sv.ArrowTask(pd.concat([copies, items[items["split"] == "validation"]]).drop(columns="completion"))


# Scores. Rungs are scored by the likeliest letter, so that learning the form of a reply earns nothing.


def score_checkpoints(run: Run, taught: Lesson, checkpoints: Mapping[int, TransformersModel]) -> pd.DataFrame:
    """The scores on all the lesson's validation items, if it has any, of the model at each `step`."""
    if taught.validation_items.empty:
        return evaluation.combine([]).assign(step=0)
    changes: dict[str, str | None] = {"limit": None}
    if isinstance(taught.task, m2sv.LadderTask):
        changes["scoring"] = "letters"
    held_out = taught.task.with_items(taught.validation_items)
    scores = [
        tasks.evaluate(model.model_copy(update=changes), held_out, run.data).assign(step=step)
        for step, model in sorted(checkpoints.items())
    ]
    return pd.concat(scores, ignore_index=True)


def rung_test(run: Run, ladder: m2sv.Ladder, rungs: Sequence[str]) -> pd.DataFrame:
    """The questions about the test split by which lessons on `rungs` are judged."""
    questions = ladder.questions(m2sv.built_items(run.data, run.seed), rungs, run.lessons.test_items, doubtful=True)
    if questions.empty:
        raise InputError("lessons: too few test items have a clear answer on these rungs; sample more")
    return questions


def score_rungs(run: Run, ladder: m2sv.Ladder, questions: pd.DataFrame, variants: Sequence[str]) -> pd.DataFrame:
    """The scores of these `variants`, as their `training`, with the questions' own `images` and with shuffled ones."""
    models, scores = m2sv.read_variants(run.data, named=True), []
    for name in variants:
        model = models[name].model_copy(update={"scoring": "letters", "limit": None})
        scores.append(ladder.score(model, questions).assign(training=name))
        scores.append(ladder.score(model, questions, "shuffled").assign(training=name))
    return pd.concat(scores, ignore_index=True)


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


def gains(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """In each group of `scores`, every later `training` (`first`) against every earlier one (`second`), item by item.

    A row has the accuracy `before` and `after`, the `chance` level, and the columns of `stats.compare_runs`.
    """
    rows = []
    for keys, group in scores.groupby(by, sort=False):
        runs = dict(list(group.groupby("training", sort=False)))
        accuracy = {name: part["correct"].astype(float).mean() for name, part in runs.items()}
        for earlier, later in combinations(runs, 2):
            pair = {**dict(zip(by, keys, strict=True)), "first": later, "second": earlier}
            levels = {"chance": group["chance"].mean(), "before": accuracy[earlier], "after": accuracy[later]}
            rows.append(pair | levels | stats.compare_runs(runs[later], runs[earlier]))
    return pd.DataFrame(rows)


def without_looking(task: Task, scores: pd.DataFrame, run: Run) -> float:
    """The best score on the items of `scores` that needs no image: chance, or always giving one answer."""
    asked = task.with_items(task.items[task.items["id"].isin(scores["id"])])
    fixed_reply = evaluation.most_common_scores(asked, run.data)["correct"].astype(float).mean()
    commonest = asked.items["answer"].value_counts(normalize=True).max()
    return float(pd.Series([scores["chance"].mean(), fixed_reply, commonest]).max())


def seed_runs(run: Run) -> dict[int, Path]:
    """By seed, the folder of figures of this run and of each of its `other_seeds` that has saved both stages' gains.

    One that repeats a seed, or was trained with other settings, is left out with a warning.
    """
    settings = journal.current().settings  # Notebook 07 is not given those of the first stage.
    own = params.load(run.profile, out=run.out, student=settings.get("student"), sft=settings.get("sft"))
    folders: dict[int, Path] = {}
    for name in dict.fromkeys([run.profile, *run.lessons.other_seeds]):
        folder = run.out / "figures" / name
        files = [folder / "06_gains.csv", folder / "07_gains.csv"]
        if name != run.profile:
            for path in files:
                journal.depend_on(path)
        if not all(path.is_file() for path in files):
            continue
        if name == run.profile:
            folders[run.seed] = folder
            continue
        other = params.load(name, out=run.out, seed=None, student=None, sft=None, rl=None, lessons=None)
        if other.seed in folders or _recipe(other, other) != _recipe(own, run):
            warnings.warn(f"'{name}' is left out, as it repeats a seed or has other settings", stacklevel=2)
        else:
            folders[other.seed] = folder
    return folders


def _recipe(first_stage: Run, second_stage: Run) -> list[object]:
    student = first_stage.student and first_stage.student.model_dump(include={"model", "image_size", "load_in_4bit"})
    lessons = second_stage.lessons.model_dump(exclude={"other_seeds", "photographs"})
    return [student, first_stage.sft.identity(), second_stage.rl and second_stage.rl.identity(), lessons]
