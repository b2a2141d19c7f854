"""A published benchmark as a task. To ask it, download MapEval-Visual into DIR and add this to a profile:

tasks:
  - {name: MapEval-Visual, function: "examples/mapeval.py:task", settings: {home: DIR}, by: classification}

The prompt is ours, so the score is not the benchmark's official one.
"""

import re
from pathlib import Path

import pandas as pd

import mapreason


def task(home):
    rows = pd.read_json(Path(home, "dataset.json"), dtype=False)
    # Its paths are spelt in another letter case than its files.
    files = {path.name.lower(): path for path in Path(home).glob("*/*")}
    rows["images"] = [files[Path(path).name.lower()] for path in rows.image_path]
    # The options are one text. They count from 1, or from 0 where one is "Unanswerable".
    first = [int(text.strip()[0]) for text in rows.options]
    rows["options"] = [re.split(r"(?m)^\d[.)]", text.strip())[1:] for text in rows.options]
    rows["answer"] = rows.answer.astype(int) - first
    return mapreason.Task("MapEval-Visual", rows, first_option=0, source="screenshots of Google Maps")
