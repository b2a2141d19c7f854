"""Telling the user what is current, and which command mends the rest."""

import shlex

from .._core.errors import InputError
from . import benchmarks
from .plan import Plan
from .standing import Harm, Standing, Standings


def standings_of(plan: Plan) -> Standings:
    return Standings(plan.run, plan.notebooks, lambda name, record: plan.parameters.get(name, plan.given))


def is_due(name: str, standings: Standings) -> bool:
    """Whether `mapreason run` executes the notebook: it is not current, or the report has no page of its last run."""
    standing, page = standings[name], standings.run.data / "notebooks" / f"{name}.html"
    return not standing.record or bool(standing.reasons) or standing.record.by_hand or not page.exists()


def due_steps(plan: Plan, standings: Standings, force: bool) -> list[str]:
    """The notebooks of `plan` that will be executed, or may be once those before them have been."""
    due: list[str] = []
    for name in (path.stem for path in plan.steps):
        if force or is_due(name, standings) or set(standings.before(name)) & set(due):
            due.append(name)
    return due


def listed(plan: Plan, standings: Standings) -> list[str]:
    """The notebooks that the profile runs, and any other of which its folder holds results."""
    own = [name for name in plan.notebooks if not benchmarks.is_ours(name)]
    ran = [name for name in (*standings.benchmark.stages, *own) if standings[name].state != "not run"]
    return sorted({*plan.usual, *(path.stem for path in plan.steps), *ran})


def stale(plan: Plan, standings: Standings) -> list[str]:
    return [name for name in listed(plan, standings) if standings[name].reasons]


def as_text(plan: Plan, standings: Standings) -> str:
    """A line for each notebook, and the command that runs those that are behind."""
    names = listed(plan, standings)
    lines = [f"{name:{max(map(len, names))}}  {_described(standings[name])}" for name in names]
    behind = [name for name in names if standings[name].state != "current"]
    return "\n".join([*lines, *([f"\nTo bring it up to date: {plan.command(behind)}"] if behind else [])])


def _described(standing: Standing) -> str:
    if standing.reasons:
        return f"stale: {standing.why}"
    by_hand = standing.record and standing.record.by_hand
    return "current (run by hand, so the report does not show it yet)" if by_hand else standing.state


def refuse_stale_inputs(plan: Plan, standings: Standings) -> None:
    """Refuse to spend time or money on top of results that other settings or files made."""
    chosen = [path.stem for path in plan.steps]
    needed = {each for name in chosen for each in standings.before(name, shown_too=False)} - set(chosen)
    if wrong := sorted(name for name in needed if standings[name].harm == Harm.WRONG):
        lines = [f"{name} is stale: {standings[name].why}" for name in wrong]
        first = [name for name in needed if standings[name].harm]
        if plan.run.shard:
            lines.append(f"To mend this, first run: {plan.command(first)}")
        else:
            lines.append(f"To mend this: {plan.command([*first, *chosen])}")
        record = standings[wrong[0]].record
        if record and record.changes and record.changes != plan.changes:
            lines.append(f"Or give the changes that {wrong[0][:2]} ran with: --set {shlex.join(record.changes)}")
        raise InputError("\n  ".join(["nothing was run, as it would rest on stale results.", *lines]))
