"""Where a run's files and the shipped files are, wherever the code was started from, and keeping that private."""

import os
import re
from pathlib import Path
from typing import Any

# What may stand before a path: not a word, an address's host, an HTML tag or a picture in base64. A colour code may.
_START = r"""(?:(?<![^\s'"`(\[{=:;,>])(?<!base64,)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=;\d\d\dm))"""
_WORD = r"""[^\s/'"`<>\x1b]+"""
_PATH = re.compile(rf"{_START}(?:~|/[\w.][^\s/<>]*)/(?:{_WORD}(?: {_WORD}){{0,5}}/)*(?:{_WORD})?")
# A quick look, which spares most replies the rest.
_ABSOLUTE = re.compile(r"/(?<![^\W\dm]/)(?<!</)[\w.]")


def root() -> Path:
    """The folder that relative paths start from: the working directory, or its parent inside `notebooks/`."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def shipped() -> Path:
    """The folder with our own `notebooks/`, `params/` and `data/`: inside an installed wheel, or else the checkout."""
    package = Path(__file__).parents[1]
    return package / "_shipped" if (package / "_shipped").is_dir() else package.parents[1]


def find(path: str | Path) -> Path:
    """Resolve an input: the user's own file, from the root or else from beside the notebooks, or else a shipped one."""
    places = [base / Path(path).expanduser() for base in (root(), root() / "notebooks", shipped())]
    return next((place for place in places if place.exists()), places[0])


def notebook_files() -> list[Path]:
    """The project's numbered notebooks in order, or ours if it has none."""
    own, ours = (sorted(base.glob("notebooks/[0-9][0-9]_*.ipynb")) for base in (root(), shipped()))
    return own or ours


def without_paths(value: Any) -> Any:
    """A text, or JSON values, with nothing that tells where things lie on this machine.

    A path inside the project becomes relative to it. Of any other only the end stays, as in "…/weights.txt".
    """
    if isinstance(value, dict):
        # A notebook's pictures are in base64, which has slashes too.
        return {key: each if str(key).startswith("image/") else without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if isinstance(value, Path):
        return without_paths(str(value))
    if not isinstance(value, str) or not _ABSOLUTE.search(value):
        return value
    text = value.replace("file:///", "/")
    for folder, short in ((root(), "."), (Path.home(), "~")):
        if folder.name:
            text = re.sub(rf"{_START}{re.escape(str(folder))}(?![\w-]|\.\w)", short, text)
    return _PATH.sub(_end_of, text)


def _end_of(found: re.Match[str]) -> str:
    words = found[0].split(" ")
    # A space is inside the path if quotes or the disk say so. Otherwise the sentence goes on there.
    is_quoted = found.string.endswith(("'", '"'), 0, found.start())
    inside = 1
    for number, word in enumerate(words):
        folder = " ".join([*words[:number], word.partition("/")[0]])
        if "/" in word and (is_quoted or os.path.isdir(os.path.expanduser(folder))):  # noqa: PTH111, PTH112
            inside = number + 1
    path = " ".join(words[:inside])
    end = path.rpartition("site-packages/")[2] if "site-packages/" in path else Path(path).name
    return f"…/{end}{without_paths(found[0].removeprefix(path))}"
