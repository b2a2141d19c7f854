"""Any task as one of inspect_ai, which finds `mapreason/m2sv`, `mapreason/mapqa` and `mapreason/task` here.

Every start of inspect_ai imports this file, so the rest of the package is imported only when a task is made.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ChatMessageSystem, ChatMessageUser, ContentImage, ContentText, get_model
from inspect_ai.scorer import (
    CORRECT,
    INCORRECT,
    Metric,
    SampleScore,
    Score,
    Scorer,
    Target,
    accuracy,
    metric,
    scorer,
    stderr,
)
from inspect_ai.solver import Generate, Solver, TaskState, generate, solver

from .._io.errors import InputError
from .._io.files import find

if TYPE_CHECKING:
    from ..evaluation import Model, Task

UNFINISHED = ("max_tokens", "model_length", "content_filter")


@inspect_ai.task
def m2sv(folder: str, split: str = "test", prompt: str | None = None, seed: int = 0) -> inspect_ai.Task:
    """Which arrow does the street view face? `folder` is a run's, such as data/quickstart, or a data set's."""
    from ..m2sv import ArrowTask, built_items, read_dataset

    home = find(folder).absolute()
    if (home / "dataset").is_dir():
        items = built_items(home, seed, split)
    else:
        items = read_dataset(home)
        items = items[items["split"] == split]
    if items.empty:
        raise InputError(f"{home}: the data set has no split '{split}'")
    return inspect_task(ArrowTask(items, find(prompt) if prompt else None), home)


@inspect_ai.task
def mapqa(
    folder: str,
    view: str = "tiles",
    tile_size: int | None = None,
    max_images: int = 20,
    prompt: str | None = None,
    judge: str | None = None,
) -> inspect_ai.Task:
    """Open questions about large maps. They are marked by rules, or by the inspect model named as `judge`."""
    from ..evaluation import Model
    from ..mapqa import MapTask, load_questions

    home = find(folder).absolute()
    questions = load_questions(home)
    if questions.empty:
        raise InputError(f"{home}: there are no MapQA questions here; give the folder in which notebook 20 has run")
    asked = MapTask(questions, view, find(prompt) if prompt else None)
    return _converted(asked, Model(tile_size=tile_size, max_images=max_images), home, judge)


@inspect_ai.task
def task(profile: str, name: str = "", out: str | None = None, judge: str | None = None) -> inspect_ai.Task:
    """The one of a profile's `tasks` that has this `name`. `out` is the folder that holds the profile's data/."""
    from .._pipeline.plan import make_plan
    from .exports import own_task

    run = make_plan(str(profile), out=out).run
    return inspect_task(own_task(run, str(name)), run.data, judge)


def inspect_task(task: "Task", folder: Path | str = "data", judge: str | None = None) -> inspect_ai.Task:
    """`task` for `inspect_ai.eval`, with its own prompt, `read` and `score`. Missing pictures are made under `folder`.

    `judge` names an inspect model, which then marks written answers with our judge's prompt.
    """
    from ..evaluation import Model

    return _converted(task, Model(), Path(folder).absolute(), judge)


def _converted(task: "Task", model: "Model", folder: Path, judge: str | None) -> inspect_ai.Task:
    from .exports import cases, mark

    if judge and task.kind != "text":
        raise InputError(f"a judge marks written answers, and {task.name} has none")
    if task.judge and not judge:
        raise InputError(f"{task.name} is marked by a judge model; name an inspect model as `judge`")
    asked, samples = cases(task, model, folder), []
    for key, (item, sent) in asked.items():
        system: list[ChatMessage] = [ChatMessageSystem(content=sent["system"])] if sent["system"] else []
        known: dict[str, object] = {name: str(item.get(name, "")) for name in ("question", "cluster", "description")}
        known["images"] = list(map(str, sent["images"]))
        turns = [*system, ChatMessageUser(content=sent["prompt"])]
        samples.append(Sample(turns, target=str(item["answer"]), id=key, metadata=known))
    marking = final_answer(lambda key, reply: mark(task, asked[key][0], reply), judge)
    return inspect_ai.Task(samples, setup=with_images(), solver=generate(), scorer=marking)


@solver
def with_images() -> Solver:
    """Put a sample's images before its question, as we send them. They are read only when its turn comes."""
    from ..evaluation import data_url

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        images = [ContentImage(image=data_url(Path(name))) for name in state.metadata["images"]]
        state.user_prompt.content = [*images, ContentText(text=state.user_prompt.text)]
        return state

    return solve


@metric
def undecided() -> Metric:
    """The share of replies without a verdict. The true accuracy lies between `accuracy` and that plus this."""

    def share(scores: list[SampleScore]) -> float:
        return sum(bool((each.score.metadata or {}).get("undecided")) for each in scores) / max(len(scores), 1)

    return share


@scorer(metrics=[accuracy(), stderr(cluster="cluster"), undecided()])
def final_answer(mark: Callable[[str, str], tuple[str, bool | None]], judge: str | None = None) -> Scorer:
    """A reply that is cut off, is refused or gives no answer is wrong. One without a verdict earns nothing."""

    async def score(state: TaskState, target: Target) -> Score:
        if state.output.stop_reason in UNFINISHED:
            return Score(value=INCORRECT, answer="", metadata={"undecided": False})
        answer, is_right = mark(str(state.sample_id), state.output.completion)
        if judge and answer:
            from ..evaluation import judge_prompt, parse_verdict

            case = state.metadata
            system, message = judge_prompt(case["question"], target.text, answer, case["description"])
            said = await get_model(judge).generate(
                [ChatMessageSystem(content=system), ChatMessageUser(content=message)]
            )
            is_right = parse_verdict(said.completion)
        return Score(value=CORRECT if is_right else INCORRECT, answer=answer, metadata={"undecided": is_right is None})

    return score
