"""`mapreason annotate`: the study page for a profile's items."""

from . import m2sv, params, study
from .m2sv import _failure_modes, _people
from .study._task import Task


def _task(run: params.Run, tag_failures: bool) -> Task:
    items = m2sv.built_items(run.data, run.seed) if run.builds else None
    if not tag_failures:
        if items is None:
            items = m2sv.Release(run.release, run.cache).with_images(run.hub, run.data)
        return m2sv.study_task(items, run.study)
    scores = m2sv.read_scores(run.data)
    if items is None:
        items = m2sv.Release(run.release, run.cache).images_for(m2sv.errors_to_tag(scores, None, 1), run.hub, run.data)
    return m2sv.tagging_task(m2sv.errors_to_tag(scores, items, run.failures.per_run, run.seed))


def annotate(run: params.Run, tag_failures: bool = False) -> None:
    """Serve the page until Ctrl-C, then export the answers."""
    database = run.data / (_failure_modes if tag_failures else _people).DATABASE
    with study.serve(_task(run, tag_failures), database, run.study, run.seed) as server:
        print("Give each person one of these links:" if server.links else f"The study page is at {server.url}")
        for person, link in server.links.items():
            print(f"  {person}  {link}")
        print("Each answer is saved as it is given. Press Ctrl-C to stop.", flush=True)
        server.wait()
    study.export(database, database.with_suffix(".csv"))
    print(f"\nThe answers are in {database.with_suffix('.csv')}. To analyse them, run the profile again.")
