"""A task's items as other evaluators ask and mark them, and the folder that lmms-eval takes as `--include_path`."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from .. import tasks
from .._io.errors import InputError
from .._io.files import atomic_write, root
from .._pipeline import benchmarks
from .._pipeline.plan import make_plan
from ..evaluation import Item, Model, Task
from ..params import Run

# lmms-eval has its own environment, so the benchmarks' parser goes along as a copy.
COPY = "mapreason_copy"
MODULES = ("_integrations/marking.py", "evaluation/letters.py", "evaluation/replies.py", "evaluation/rules.py")
UTILS = f"""\
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from {COPY}._integrations.marking import messages, pictures, results, text
"""
TASK = """\
task: {name}
dataset_path: json
dataset_kwargs:
  data_files: {{test: {name}.jsonl}}
test_split: test
output_type: generate_until
doc_to_visual: !function utils.pictures
doc_to_text: !function utils.text
doc_to_messages: !function utils.messages
doc_to_target: answer
process_results: !function utils.results
generation_kwargs: {{max_new_tokens: 4096, temperature: 0, until: []}}
metric_list:
  - {{metric: accuracy, aggregation: mean, higher_is_better: true}}
  - {{metric: undecided, aggregation: mean, higher_is_better: false}}
  - {{metric: unparsed, aggregation: mean, higher_is_better: false}}
metadata: {{version: 2}}
"""


def cases(task: Task, model: Model, folder: Path) -> dict[str, tuple[Item, dict[str, Any]]]:
    """Each item that `model` would be asked, with its request's `system`, `prompt` and `images`, under its public id.

    Any missing pictures are made under `folder`.
    """
    items = task.items_for(model).reset_index(drop=True)
    if items.empty:
        raise InputError(f"{task.name} has no items")
    requests = task.requests(items, model, folder)
    found = {}
    for item, request in zip(items.to_dict("records"), requests.to_dict("records"), strict=True):
        sent = {"system": request.get("system", ""), "prompt": request["prompt"], "images": list(request["images"])}
        found[str(item.get("public_id", item["id"]))] = item, sent
    return found


def mark(task: Task, item: Item, reply: str) -> tuple[str, bool | None]:
    """The answer that `reply` gives, or "", and whether it is right, or None if the task cannot tell."""
    answer = task.read(item, reply)
    if answer is None:
        return "", False
    is_right = task.score(item, answer)
    return str(answer), None if is_right is None else bool(is_right)


def own_task(run: Run, name: str = "") -> Task:
    """The one of a profile's `tasks` that has this `name`, which may be left out if there is just one."""
    entries = [entry for entry in run.tasks if name in ("", entry.name)]
    if len(entries) != 1:
        known = ", ".join(entry.name for entry in run.tasks) or "none"
        raise InputError(f"name one of the `tasks` of the profile '{run.profile}'; it has {known}")
    return tasks.load(entries[0], run.data, run.seed)


def write_lmms_task(profile: str, name: str, changes: Sequence[str], out: str | None) -> tuple[Path, str]:
    """Export a profile's task of this `name`, or else its benchmark. Returns the folder and lmms-eval's name for it.

    Images are named from that folder, and are not copied.
    """
    plan = make_plan(profile, changes=changes, out=out)
    run, exported = plan.run, benchmarks.named(plan.run.benchmark).exported
    folder, about = run.data / "lmms-eval", {}
    if name or exported is None or all(path.name.startswith("30") for path in plan.steps):
        task, model = own_task(run, name), Model()
        if task.judge:
            raise InputError(f"{task.name} is marked by a judge model, which lmms-eval cannot call; use inspect_ai")
        title = "mapreason_task_" + re.sub(r"\W+", "_", task.name, flags=re.ASCII).lower()
        # Its reading and scoring may be any code of the user's, so they run in this environment.
        command = [sys.executable, "-m", __name__, profile, task.name, str(run.out), *changes]
        about["marker"] = f"{title}.marker.json"
        atomic_write(folder / about["marker"], json.dumps({"args": command, "cwd": str(root())}))
    else:
        (task, model), title = exported(run), f"mapreason_{run.benchmark}"
    lines = []
    for key, (item, sent) in cases(task, model, run.data).items():
        known = {"id": key, "question": item["question"], "answer": item["answer"], "cluster": str(item["cluster"])}
        known["n_options"] = len(item["options"]) if task.kind == "choice" else 0
        images = [Path(os.path.relpath(path, folder)).as_posix() for path in sent["images"]]
        lines.append(json.dumps(known | sent | about | {"images": images}) + "\n")
    package = Path(__file__).parents[1]
    for module in MODULES:
        atomic_write(folder / COPY / module, (package / module).read_bytes())
    atomic_write(folder / f"{title}.jsonl", "".join(lines))
    atomic_write(folder / "utils.py", UTILS)
    atomic_write(folder / f"{title}.yaml", TASK.format(name=title))
    return folder, title


def _serve_marks(profile: str, name: str, out: str, *changes: str) -> None:
    """For each line of input with an item's id and a reply, print a line with what `mark` gives."""
    marks = sys.stdout
    with redirect_stdout(sys.stderr):  # A user's code may print.
        task = own_task(make_plan(profile, changes=changes, out=out).run, name)
        items = {str(item.get("public_id", item["id"])): item for item in task.items.to_dict("records")}
        for line in sys.stdin:
            key, reply = json.loads(line)
            print(json.dumps(mark(task, items[key], reply)), file=marks, flush=True)


if __name__ == "__main__":
    _serve_marks(*sys.argv[1:])
