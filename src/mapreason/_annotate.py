"""`mapreason annotate`: the study page for a profile's items."""

from . import m2sv, mapqa, params, study
from ._errors import InputError
from .m2sv import _failure_modes, _people
from .study._task import Task


def _m2sv_task(run: params.Run, tag_failures: bool) -> Task:
    items = m2sv.built_items(run.data, run.seed) if run.builds else None
    if not tag_failures:
        if items is None:
            items = m2sv.Release(run.release, run.cache).with_images(run.hub, run.data)
        return m2sv.study_task(items, run.study)
    scores = m2sv.read_scores(run.data)
    if items is None:
        items = m2sv.Release(run.release, run.cache).images_for(m2sv.errors_to_tag(scores, None, 1), run.hub, run.data)
    return m2sv.tagging_task(m2sv.errors_to_tag(scores, items, run.failures.per_run, run.seed))


def _mapqa_study(run: params.Run, name: str) -> tuple[Task, str]:
    from .mapqa._people import ANSWERS, RATINGS, REVIEWS, answering_task

    if name == "answer":
        return answering_task(run.data, mapqa.load_questions(run.data).head(run.study.items)), ANSWERS
    if name == "rate":
        return mapqa.rating_task(mapqa.read_scores(run.data), run.calibration.ratings, run.seed), RATINGS
    curation = mapqa.Curation(run.data, run.curation, run.judge, run.seed)
    return (curation.answering_task(), ANSWERS) if name == "curate" else (curation.review_task(), REVIEWS)


def _study(run: params.Run, tag_failures: bool, name: str) -> tuple[Task, str]:
    """The task, and the name of its database."""
    if run.benchmark == "mapqa":
        if tag_failures:
            raise InputError(f"--tag-failures is for m2sv, and {run.profile} is a MapQA profile; see --task")
        return _mapqa_study(run, name)
    if name != "answer":
        raise InputError(f"--task {name} is for MapQA, and {run.profile} is an m2sv profile")
    return _m2sv_task(run, tag_failures), (_failure_modes if tag_failures else _people).DATABASE


def annotate(run: params.Run, tag_failures: bool = False, name: str = "answer") -> None:
    """Serve the page until Ctrl-C, then export the answers."""
    task, file = _study(run, tag_failures, name)
    database = run.data / file
    with study.serve(task, database, run.study, run.seed) as server:
        print("Give each person one of these links:" if server.links else f"The study page is at {server.url}")
        for person, link in server.links.items():
            print(f"  {person}  {link}")
        print("Each answer is saved as it is given. Press Ctrl-C to stop.", flush=True)
        server.wait()
    m2sv_notebooks = "10" if tag_failures else "03,04,09"
    analysed_by = m2sv_notebooks if run.benchmark == "m2sv" else {"answer": "21,22,23", "rate": "22,23"}.get(name, "24")
    study.export(database, database.with_suffix(".csv"))
    print(f"\nThe answers are in {database.with_suffix('.csv')}.")
    print(f"To analyse them: mapreason run {run.profile} --only {analysed_by}")
