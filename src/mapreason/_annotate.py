"""`mapreason annotate`: the study page for a profile's items."""

from . import m2sv, params, study
from .m2sv._people import DATABASE


def annotate(run: params.Run) -> None:
    """Serve the page until Ctrl-C, then export the answers."""
    if run.builds:
        items = m2sv.built_items(run.data, run.seed)
    else:
        items = m2sv.Release(run.release, run.cache).with_images(run.hub, run.data)
    database = run.data / DATABASE
    with study.serve(m2sv.study_task(items, run.study), database, run.study, run.seed) as server:
        print("Give each person one of these links:" if server.links else f"The study page is at {server.url}")
        for person, link in server.links.items():
            print(f"  {person}  {link}")
        print("Each answer is saved as it is given. Press Ctrl-C to stop.", flush=True)
        server.wait()
    study.export(database, database.with_suffix(".csv"))
    print(f"\nThe answers are in {database.with_suffix('.csv')}. To analyse them, run the profile again.")
