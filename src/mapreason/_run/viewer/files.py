"""The viewer's files in a report. They are scripts, since a page that is opened from disk may fetch nothing else."""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from ..._core.files import fingerprint, write_whole
from ..._core.paths import without_paths
from ..._core.pictures import UNREADABLE
from ..report_pages import WITHHELD
from ..standing import Standings
from .pack import Pack, for_browsers, suffix_for_browsers

FOLDER, _STAMP = "items", "made-from.json"


def write(report: Path, standings: Standings, has_scores: bool) -> list[str]:
    """Bring the viewer's files in the folder `report` up to date. Returns the numbers of the notebooks it draws on."""
    benchmark, data, folder = standings.benchmark, standings.run.data, report / FOLDER
    if not (has_scores and benchmark.review):
        _remove_others(folder, set())
        return []
    inputs = sorted({*(file for stage in benchmark.stages.values() for file in stage.writes), *benchmark.reviewed})
    shares = benchmark.may_share(data)
    stamp = fingerprint(standings.digests.package, shares, [standings.digests.of(data / file) for file in inputs])
    with suppress(OSError, ValueError, TypeError):
        made_from, files, notebooks = json.loads((folder / _STAMP).read_bytes())
        if made_from == stamp and files == len(list(folder.iterdir())):
            return notebooks
    kept: set[Path] = set()

    @cache
    def address(path: Path, is_ours: bool) -> str:
        """Imagery with no licence stays outside the report, where only this machine finds it."""
        try:
            suffix, may_copy = suffix_for_browsers(path), shares and is_ours
            if may_copy or not suffix or not path.is_relative_to(standings.run.out):
                name = standings.digests.of(path) + (suffix or ".jpg")
                if not (copy := (folder if may_copy else data / WITHHELD / FOLDER) / name).exists():
                    write_whole(copy, for_browsers(path))
                kept.add(path := copy)
        except UNREADABLE:
            return ""
        return quote(os.fsencode(Path(os.path.relpath(path, report)).as_posix()))

    def store(name: str, content: object) -> None:
        kept.add(path := folder / f"{name}.js")
        # A browser reads JSON several times faster than the same as a script.
        text = json.dumps(without_paths(content), separators=(",", ":"))
        write_whole(path, f'receive("{name}", JSON.parse({json.dumps(text)}));\n')

    (folder / _STAMP).unlink(missing_ok=True)
    pack = Pack(review := benchmark.review(data), data, address)
    for number in range(pack.parts):
        store(str(number), pack.part(number))
    store("index", pack.index())
    for each in (folder, data / WITHHELD / FOLDER):
        _remove_others(each, kept)
    notebooks = sorted(review.scores["notebook"].unique())
    write_whole(folder / _STAMP, json.dumps([stamp, len(list(folder.iterdir())) + 1, notebooks]))
    return notebooks


def _remove_others(folder: Path, kept: set[Path]) -> None:
    for path in set(folder.glob("*")) - kept:
        if path.is_file():
            path.unlink()
