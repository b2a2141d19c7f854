"""The question files that the MapQA authors released. They state no licence, so none is shipped."""

import tempfile
from pathlib import Path

from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from ..._core.http import UnavailableError
from ..._core.service import Service
from .files import ADDRESS, read_questions

REPOSITORY = "https://raw.githubusercontent.com/Ar-Kareem/mapqa-leaderboard"
COMMITS = {
    "open_release.jsonl": "10e422f74cf8f4bd43f73fec5f0afd21896f64a1",
    "eval_500.jsonl": "649fec32864e9bc59fbcf95b189fb900794ab6ea",
}


def release_file(release: str | Path, name: str, cache: str | Path) -> Path:
    """One released file, from a folder or an address; "" is the authors' repository. It is downloaded once."""
    if name not in COMMITS:
        raise InputError(f"the release has no file '{name}', only {' and '.join(COMMITS)}")
    if release and not ADDRESS.match(str(release)):
        if not Path(release, name).is_file():
            raise InputError(f"{release}: there is no {name} in this folder; `maps.file` says which file is read")
        return Path(release, name)
    url = f"{str(release).rstrip('/') or REPOSITORY}/{COMMITS[name]}/{name}"
    path = Path(cache, "mapqa", "release", fingerprint(url), name)
    if not path.is_file():
        try:
            content = Service("The release", Path(cache), per_second=10).fetch(url)
            with tempfile.TemporaryDirectory() as scratch:  # A login page or half a file must not be kept.
                Path(scratch, name).write_bytes(content)
                read_questions(Path(scratch, name))
        except (UnavailableError, InputError) as error:
            cause = str(error).partition(f"{name}")[2].lstrip(",: ") or error
            advice = "Try again, or save the file yourself and set `release` to its folder."
            raise InputError(f"{url} gave no question file ({cause}). {advice}") from None
        write_whole(path, content)
    return path
