"""`mapreason annotate`: the study page for a profile's items."""

from .. import study
from .._core.errors import InputError
from . import benchmarks
from .plan import Plan


def annotate(plan: Plan, task_name: str) -> None:
    """Serve the page until Ctrl-C, then export the answers."""
    run, benchmark = plan.run, benchmarks.named(plan.run.benchmark)
    if task_name not in benchmark.tasks:
        owners = [each.title for each in map(benchmarks.named, benchmarks.NAMES) if task_name in each.tasks]
        option = "--tag-failures" if task_name == "tag" else f"--task {task_name}"
        raise InputError(
            f"{option} is for {' and '.join(owners) or 'no benchmark'}; "
            f"the tasks of {run.profile}, which is of {benchmark.title}, are {', '.join(benchmark.tasks)}"
        )
    task = benchmark.tasks[task_name]
    database = run.data / task.database
    with study.serve(task.make(run), database, run.study, run.seed) as server:
        print("Give each person one of these links:" if server.links else f"The study page is at {server.url}")
        for person, link in server.links.items():
            print(f"  {person}  {link}")
        print("Each answer is saved as it is given. Press Ctrl-C to stop.", flush=True)
        server.wait()
    study.export(database, database.with_suffix(".csv"))
    print(f"\nThe answers are in {database.with_suffix('.csv')}.")
    print(f"To analyse them: {plan.command(task.analysed_by.split(','))}")
