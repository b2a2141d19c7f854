"""What is left of a path in a text that will be published."""

import nbformat
import pytest

from mapreason._io.files import without_paths


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in ("Ann's work", "My Drive/ann"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "Ann's work")
    monkeypatch.setenv("HOME", "/home/ann lee")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('out = "TMP/Ann\'s work"', 'out = "."'),
        ("TMP/Ann's work/data/x.csv: no such row", "./data/x.csv: no such row"),
        ("No such file: '/scratch/ann/old runs/weights.txt'", "No such file: '…/weights.txt'"),
        ("TMP/My Drive/ann/a.txt and /srv/ann/b.txt are left/right", "…/a.txt and …/b.txt are left/right"),
        ("/srv/ann/a.txt is not in data/x", "…/a.txt is not in data/x"),
        ("in /home/ann lee. See /home/ann lee/models/f.py:3", "in ~. See …/f.py:3"),
        ("File \x1b[32m~/secret/f.py:3\x1b[39m", "File \x1b[32m…/f.py:3\x1b[39m"),
        ("\x1b[0;32m/opt/venv/lib/python3.12/site-packages/pandas/io.py", "\x1b[0;32m…/pandas/io.py"),
        ("<td>/srv/ann/a.png</td> file:///srv/ann/a.png --out=/srv/ann/b/", "<td>…/a.png</td> …/a.png --out=…/b"),
        ("&#x27;/srv/ann/a&#x27;", "&#x27;…/a&#x27;"),
    ],
)
def test_a_path_is_made_relative_or_cut_to_its_end(text, shown, tmp_path):
    assert without_paths(text.replace("TMP", str(tmp_path))) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/a/b?c=1 http://127.0.0.1:8000/v1/chat",
        "left/right/ahead, 1/2/2026, 3 / 4 / 5, 20 km/h, ../figures/a.png",
        '<b>a</b><br/><img src="data:image/jpeg;base64,/9j/4AAQ+/ab/c">',
    ],
)
def test_other_slashes_stay(text):
    assert without_paths(text) == text


def test_our_notebooks_pass_unchanged(repository):
    for path in repository.glob("notebooks/*.ipynb"):
        notebook = nbformat.read(path, 4)
        assert without_paths(notebook) == notebook, path.name
