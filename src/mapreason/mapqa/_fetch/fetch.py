"""Finding each question's maps: in the user's folders, in the cache, or at their addresses."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import fingerprint
from ..._core.http import UnavailableError
from ..._core.journal import depend_on, leave_undone
from ..._core.progress import progress
from .._questions.files import ADDRESS, PAGE, PICTURE_SUFFIXES, as_read, first_few, is_file, where
from .._questions.saved_set import absolute, in_asking_order
from .addresses import Source, source_of
from .cache import MapCache, Picture
from .settings import Maps

SUFFIXES = (*PICTURE_SUFFIXES, ".pdf")
_FURTHER_SUFFIXES = (".jfif", ".avif", ".mpo")  # What a browser or a phone may save a map as.


class Fetched(NamedTuple):
    questions: pd.DataFrame  # Those that have all their maps, with `images` as absolute paths.
    left_out: pd.DataFrame  # The others, with a `reason`.
    maps: pd.DataFrame  # name, address, questions, path, width, height, caveat
    by_hand: pd.DataFrame  # name, address, questions, reason, save_as
    folder: Path  # Where those go.

    @property
    def to_retry(self) -> list[str]:
        """The names of the maps whose download failed or had to wait. The next run asks for them again."""
        return self.by_hand.attrs.get("to_retry", [])


@dataclass
class _Map:
    name: str
    first_used: str
    urls: list[str] = field(default_factory=list)
    questions: int = 0
    save_as: str = ""
    source: Source | None = None
    picture: Picture | None = None
    reason: str = ""


def fetch_maps(
    questions: pd.DataFrame,
    path: str | Path,
    settings: Maps,
    cache: str | Path,
    *,
    seed: int = 0,
    released: bool = False,
    announce: Callable[[str], None] = print,
) -> Fetched:
    """Get the maps of `questions`, which were read from the file `path`. What has been fetched is never fetched again.

    A map is looked for beside that file, then among those fetched by hand, and then at its address. One that cannot
    be fetched is listed, and its questions are left out; no server stops the others. One of the user's own that is
    missing or unreadable is an error. The names in a `released` file cannot lead out of its folder. `announce` is
    told the cost beforehand.
    """
    store, folder = MapCache(Path(cache), settings), settings.folder or Path(cache).absolute() / "maps-by-hand"
    taken = questions["id"].isin(in_asking_order(questions, seed)["id"][: settings.limit])
    names = {name for images in questions.loc[taken, "images"] for name in map(str, images)}
    maps = [each for each in _listed(questions) if each.name in names]
    for each in maps:
        _read_addresses(each, settings.library)
    _look_locally(maps, Path(path), folder, store, released)
    _download([each for each in maps if not each.picture and each.source], store, settings.download, announce)

    found = {each.name: each.picture.path for each in maps if each.picture}
    lacking = questions["images"].map(lambda images: [str(name) for name in images if str(name) not in found])
    reasons = lacking.map(lambda names: f"no map: {names[0]}" if names else "").where(taken, "past maps.limit")
    kept = questions[reasons == ""]
    about = [(each, [each.name, each.urls[0] if each.urls else "", each.questions]) for each in maps]
    columns = ["name", "address", "questions"]
    if len(found) < len(maps):
        folder.mkdir(parents=True, exist_ok=True)
    by_hand = pd.DataFrame(
        [[*row, each.reason, each.save_as] for each, row in about if not each.picture],
        columns=[*columns, "reason", "save_as"],
    )
    by_hand.attrs["to_retry"] = [each.name for each in maps if settings.download and each.source and not each.picture]
    if waiting := by_hand.attrs["to_retry"]:
        leave_undone(f"{len(waiting):,} of its maps could not be downloaded")
    for file in (*found.values(), *([folder] if released or any(each.urls for each in maps) else [])):
        depend_on(Path(file))
    return Fetched(
        kept.assign(images=kept["images"].map(lambda images: [found[str(name)] for name in images])),
        questions.assign(reason=reasons)[reasons != ""],
        pd.DataFrame(
            [[*row, *each.picture] for each, row in about if each.picture],
            columns=[*columns, "path", "width", "height", "caveat"],
        ),
        by_hand,
        folder,
    )


def _listed(questions: pd.DataFrame) -> list[_Map]:
    maps: dict[str, _Map] = {}
    for row in questions.to_dict("records"):
        for name, url in zip(map(str, row["images"]), row["urls"] or [""] * len(row["images"]), strict=True):
            each = maps.setdefault(name, _Map(name, where(row)))
            each.questions += 1
            each.urls += [url] if url and url not in each.urls else []
    plain = {name: re.sub(r'[<>:"|?*\x00-\x1f]', "_", _as_path(name).name)[-100:].lstrip(". ") for name in maps}
    sharing = Counter(_stem(name) for name in plain.values())
    for name, each in maps.items():
        apart = _stem(plain[name]) and sharing[_stem(plain[name])] == 1
        each.save_as = plain[name] if apart else f"{fingerprint(name)[:8]}-{plain[name]}"
    return list(maps.values())


def _read_addresses(each: _Map, library: str) -> None:
    sources, each.reason = set(), "no address is given"
    for url in each.urls:
        try:
            sources.add(source_of(url, each.name, library))
        except UnavailableError as error:
            each.reason = str(error)
    if len(sources) > 1:
        each.reason = f"its questions give {len(sources)} different addresses for it"
    elif sources:
        each.source = sources.pop()


def _look_locally(maps: list[_Map], path: Path, folder: Path, store: MapCache, released: bool) -> None:
    by_hand = defaultdict(list)
    for file in sorted(folder.glob("*")):
        if file.is_file() and file.suffix.lower() in (*SUFFIXES, *_FURTHER_SUFFIXES, ""):
            # A browser adds its own suffix to the name that is typed, as in park.jpg.webp.
            for stem in {_stem(file.name), _stem(file.stem)}:
                by_hand[stem].append(file)
    problems = []
    for each in progress(maps, description="Checking maps", unit="map"):
        paged = None if is_file(path.parent / each.name) else PAGE.search(each.name)
        name = each.name[: paged.start()] if paged else each.name
        named = _as_path(name)
        allowed = not (
            ADDRESS.match(each.name) or (released and (named.anchor or ":" in each.name or ".." in named.parts))
        )
        beside = [path.parent / name, path.parent / named] if allowed else []
        saved = sorted(by_hand[_stem(each.save_as)], key=lambda file: file.name != each.save_as)
        page = int(paged[1]) if paged else each.source.page if each.source else 0
        try:
            if found := next(filter(is_file, [*beside, *saved]), None):
                each.picture = store.local(absolute(found), page, of_source=not (paged and found in beside))
            elif not (each.urls or released):
                raise InputError(f"there is no image {path.parent / named}")
        except InputError as error:
            problems.append(f"{each.first_used}: {error}")
    if problems:
        raise InputError(f"{path}, {first_few(problems)}")


def _download(maps: list[_Map], store: MapCache, allowed: bool, announce: Callable[[str], None]) -> None:
    wanted: dict[Source, list[_Map]] = defaultdict(list)
    for each in maps:
        if each.source:
            each.picture, each.reason = store.kept(each.source), "not fetched, since maps.download is false"
            wanted[each.source].append(each)
    wanted = {source: sharing for source, sharing in wanted.items() if not sharing[0].picture}
    if not (wanted and allowed):
        return
    requests, seconds = store.cost(list(wanted))
    announce(
        f"Fetching {len(wanted):,} map(s) takes about {requests:,} request(s) and, at the rates that the servers "
        f"allow, {math.ceil(seconds / 60)} minute(s) plus the transfers. It can be stopped and resumed."
    )
    for source, sharing in progress(wanted.items(), description="Fetching maps", unit="map"):
        picture, reason = None, ""
        try:
            picture = store.fetch(source)
        except UnavailableError as error:
            reason = str(error)
        for each in sharing:
            each.picture, each.reason = picture, reason


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _stem(name: str) -> str:
    """A file's name as it is compared: a map may be saved in another format, or another letter case."""
    has_suffix = name.lower().endswith((*SUFFIXES, *_FURTHER_SUFFIXES))
    return as_read(name.rpartition(".")[0] if has_suffix else name).casefold()
