"""The examples of docs/extending.md, each applied to a copy of the package and then run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mapreason

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.mark.slow
@pytest.mark.parametrize("title", ["A model back end", "An imagery source", "A probe", "A benchmark"])
def test_one_new_file_and_one_line_are_enough(title, tmp_path):
    example, package = EXAMPLES[title], shutil.copytree(Path(mapreason.__file__).parent, tmp_path / "src/mapreason")
    new_file, line, proof = re.findall(r"(?s)```(?:python|text)\n(.*?)```", example)
    (package / re.search(r"New file `(.*?)`", example)[1]).write_text(new_file, encoding="utf-8")
    listing, anchor = re.search(r"In `(.*?)`, after `(.*?)`", example).groups()
    before = (package / listing).read_text(encoding="utf-8")
    assert before.count(f"{anchor}\n") == 1 and line.count("\n") == 1
    (package / listing).write_text(before.replace(f"{anchor}\n", f"{anchor}\n    {line}"), encoding="utf-8")

    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    done = subprocess.run([sys.executable, "-c", proof], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
