"""A folder that lmms-eval takes as `--include_path`. It has its own environment, so our parser goes along as a copy."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from .._io.files import atomic_write
from .cases import Case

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


def write_task(name: str, cases: Sequence[Case], folder: Path) -> None:
    """Images are named from `folder`, and are not copied."""
    package = Path(__file__).parents[1]
    for module in (package / each for each in MODULES):
        atomic_write(folder / COPY / module.relative_to(package), module.read_bytes())
    rows = (case | {"images": [Path(os.path.relpath(x, folder)).as_posix() for x in case["images"]]} for case in cases)
    atomic_write(folder / f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    atomic_write(folder / "utils.py", UTILS)
    atomic_write(folder / f"{name}.yaml", TASK.format(name=name))
