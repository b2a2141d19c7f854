"""What can be refused before any notebook runs, and so before any time or money is spent."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from .. import params
from .._errors import InputError
from .._plan import Plan
from .._settings import unknown_key
from ..evaluation._models import OpenAIModel
from ..evaluation._preflight import prove
from ..m2sv._blueprint import read_blueprint
from ..m2sv._predictions import read_replies
from ..m2sv._prompt import Prompt
from ..training._job import RESULT
from ..training._machine import needs
from .stages import BY_NUMBER
from .standing import Harm, Standings


def check_inputs(plan: Plan, due: Collection[str] | None = None) -> None:
    """Refuse a missing key or model, a bad prompt or unreadable predictions now, and not hours into the run.

    With `due`, only for the notebooks of these names.
    """
    run, used = plan.run, _keys_used(plan, due)
    if run.benchmark == "mapqa":
        return _check_mapqa(run, used)
    if "imagery" in used:
        _check_imagery(run)
    _check_adaptation(run, used)
    if "failures" in used:
        for tagger in run.failures.taggers:
            tagger.check()
    if "extractor" in used and run.extractor:
        run.extractor.check()
    if "models" in used:
        Prompt.read(run.prompt)
        for model in run.models:
            Prompt.read(model.prompt)
            model.check()
        for each in run.predictions:
            read_replies(each.path)


def prove_models(plan: Plan, due: Collection[str], standings: Standings) -> None:
    """Put one cheap request to each hosted model that the `due` notebooks would ask.

    Before imagery is bought, those of the profile's later notebooks are proven too, if their keys are at hand.
    """
    run, used = plan.run, _keys_used(plan, due)
    rendering, is_paid = standings[BY_NUMBER["02"]], any(hasattr(each, "dollars_per_1000") for each in run.imagery.used)
    is_new = rendering.harm == Harm.WRONG or not (run.data / "dataset" / "manifest.json").exists()
    buying = is_paid and is_new and BY_NUMBER["02"] in due
    if buying:
        used |= {key for name in plan.usual for key in plan.parameters.get(name, ())}
    teaches = run.traces.source_for(run.builds) == "teacher"
    has_proposals = (run.data / "curation").exists()
    seeing: dict[str, list[Any]] = {
        "models": run.models,
        "failures": run.failures.taggers,
        "curation": [run.curation.proposer],
    }
    seeing["traces"] = [run.traces.teacher] * teaches
    reading: dict[str, list[Any]] = {
        "judge": [run.judge],
        "extractor": [run.extractor],
        "curation": run.curation.blind * has_proposals,
    }
    models, readers = (
        [model for key in each if key in used for model in each[key] if _is_hosted_with_key(model)]
        for each in (seeing, reading)
    )
    # A thousand shards would each prove them again.
    prove(models, run.data, buying and not run.shard, readers)


def _is_hosted_with_key(model: object) -> bool:
    if isinstance(model, OpenAIModel):
        with suppress(InputError):
            model.check()
            return True
    return False


def _keys_used(plan: Plan, due: Collection[str] | None) -> set[str]:
    return {key for path, keys in plan.steps.items() if due is None or path.stem in due for key in keys}


def _check_mapqa(run: params.Run, used: set[str]) -> None:
    from ..mapqa._asking import instruction
    from ..mapqa._imported import read_answers
    from ..mapqa._question_set import is_outdated
    from ..mapqa._questions import read_questions

    if run.questions:
        given = read_questions(run.questions)
        if "questions" not in used and is_outdated(run.data, given):
            raise InputError(f"{run.questions} has changed since notebook 20 read it; run that notebook too")
    if "models" in used:
        for model in run.models:
            instruction(model.prompt or run.prompt)
            model.check()
        for each in run.predictions:
            read_answers(each.path)
    if "judge" in used and run.judge:
        run.judge.check()
    if "curation" in used:
        run.curation.check()


def _check_adaptation(run: params.Run, used: set[str]) -> None:
    if run.student:
        # A run that has trained elsewhere can be looked at on any machine. Training checks again before it starts.
        for key, stage in {"sft": run.sft, "rl": run.rl}.items():
            if stage and key in used and not any(run.data.glob(f"training/{key}-*/{RESULT}")):
                Prompt.read(run.student.prompt)
                needs(run.student, stage).check()
    if "traces" in used and run.traces.teacher and run.traces.source_for(run.builds) == "teacher":
        run.traces.teacher.check()
    if "transfer" in used and run.transfer.lmms_eval and not any(run.data.glob("transfer/lmms-eval-*/results.json")):
        run.transfer.lmms_eval.check()


def _check_imagery(run: params.Run) -> None:
    for path in run.blueprint.values():
        read_blueprint(path)
    if run.places and not (run.extracts or run.blueprint):
        for place in run.imagery.overhead_by_place.keys() - run.places:
            raise InputError(f"imagery.overhead_by_place: {unknown_key(place, run.places)}")
    if run.imagery.photographic:
        from ..m2sv._photographs import Photographs

        Photographs(run.imagery, run.cache, run.rendering)
