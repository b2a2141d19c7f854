"""The tasks `mapreason/m2sv` and `mapreason/mapqa`, which inspect_ai finds through the package's entry point."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from inspect_ai import Task, task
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

from .marking import mark

if TYPE_CHECKING:
    from .cases import Case


UNFINISHED = ("max_tokens", "model_length", "content_filter")


@task
def m2sv(folder: str, split: str = "test", prompt: str | None = None, seed: int = 0) -> Task:
    """Which arrow does the street view face? `folder` is a run's, such as data/quickstart, or a data set's."""
    from .cases import m2sv_cases

    return _task(m2sv_cases(_found(folder), _found(prompt) if prompt else None, seed, split))


@task
def mapqa(
    folder: str,
    view: str = "tiles",
    tile_size: int | None = None,
    max_images: int = 20,
    prompt: str | None = None,
    judge: str | None = None,
) -> Task:
    """Open questions about large maps. They are marked by rules, or by the inspect model named as `judge`."""
    from .cases import mapqa_cases

    return _task(mapqa_cases(_found(folder), _found(prompt) if prompt else None, view, tile_size, max_images), judge)


def _found(name: str) -> Path:
    from .._io.files import find

    return find(name).absolute()


def _task(cases: "Sequence[Case]", judge: str | None = None) -> Task:
    samples = []
    for case in cases:
        system: list[ChatMessage] = [ChatMessageSystem(content=case["system"])] if case["system"] else []
        known = {name: value for name, value in case.items() if name not in ("system", "prompt")}
        known["images"] = list(map(str, case["images"]))
        asked = [*system, ChatMessageUser(content=case["prompt"])]
        samples.append(Sample(asked, target=case["answer"], id=case["id"], metadata=known))
    return Task(samples, setup=with_images(), solver=generate(), scorer=final_answer(judge))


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
def final_answer(judge: str | None = None) -> Scorer:
    """A reply that is cut off, is refused or gives no answer is wrong. One without a verdict earns nothing."""

    async def score(state: TaskState, target: Target) -> Score:
        case, finished = state.metadata, state.output.stop_reason not in UNFINISHED
        answer, is_right = mark(case, state.output.completion if finished else "")
        if judge and answer:
            from ..mapqa import judge_prompt, parse_verdict

            system, message = judge_prompt(case["question"], case["answer"], answer, case["description"])
            said = await get_model(judge).generate(
                [ChatMessageSystem(content=system), ChatMessageUser(content=message)]
            )
            is_right = parse_verdict(said.completion)
        return Score(value=CORRECT if is_right else INCORRECT, answer=answer, metadata={"undecided": is_right is None})

    return score
