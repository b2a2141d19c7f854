"""The examples of docs/models.md, each run from a user's own folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/models.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:] if "Your file" in section)


@pytest.mark.slow
@pytest.mark.parametrize("title", SECTIONS)
def test_a_file_of_ones_own_is_enough(title, tmp_path):
    own_file, *proof = re.findall(r"(?s)```python\n(.*?)```", SECTIONS[title])
    (tmp_path / re.search(r"Your file `(.*?)`", SECTIONS[title])[1]).write_text(own_file, encoding="utf-8")
    assert "assert" in "".join(proof)
    done = subprocess.run([sys.executable, "-c", "\n".join(proof)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
