"""Getting each question's maps: from the user's folders, from the cache, or from their addresses.

Each server is asked no faster than it allows, and what it sends is decoded to its end before it is kept.
"""

import io
import json
import math
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pandas as pd
from PIL import Image

from .. import _migrations
from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, file_digest, fingerprint, locked
from .._io.http import ATTEMPTS, MissingError, Response, Service, SilentError, UnavailableError, asked_pause_s
from .._io.journal import depend_on, mark_incomplete
from .._io.pictures import doubts, jpeg
from .addresses import (
    IMAGE,
    Asking,
    Copy,
    Source,
    captured_at,
    image_copies,
    is_library,
    library_copies,
    page_copies,
    service_copy,
    source_of,
)
from .maps import map_header, open_map
from .questions import ADDRESS, PAGE, PICTURE_SUFFIXES, absolute, as_read, first_few, in_asking_order, is_file, where
from .settings import Maps

TRUNCATED_BYTES = 1_048_576
MAX_DPI = 300
_SUFFIXES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"GIF8": ".gif",
    b"II": ".tif",
    b"MM": ".tif",
    b"RIFF": ".webp",
    b"\x00\x00\x00\x0cjP": ".jp2",
}
SUFFIXES = (*PICTURE_SUFFIXES, ".pdf")
_FURTHER_SUFFIXES = (".jfif", ".avif", ".mpo")  # What a browser or a phone may save a map as.

# Requests a minute. The Library's limits are 20 pages and 150 files.
PER_MINUTE = {"library pages": 18, "library files": 120, "other": 60}
BLOCK_S = 3660
ARCHIVE_PAUSE_S = 60
SILENCES_TO_STOP = 2 * ATTEMPTS
LONGEST_PAUSE_S = 10  # A host that asks for more is left until the next run, since all the others would wait too.
_CHALLENGE_TITLE = re.compile(rb"(?i)<title>\s*(just a moment|attention required|[^<]{0,40}captcha)")


class Picture(NamedTuple):
    path: Path
    width: int
    height: int
    caveat: str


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
        mark_incomplete(f"{len(waiting):,} of its maps could not be downloaded")
    for file in found.values():
        depend_on(Path(file))
    if released or any(each.urls for each in maps):
        depend_on(folder)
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
            if url and url not in each.urls:
                each.urls.append(url)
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


def _look_locally(maps: list[_Map], path: Path, folder: Path, store: "MapCache", released: bool) -> None:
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


def _download(maps: list[_Map], store: "MapCache", allowed: bool, announce: Callable[[str], None]) -> None:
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


class MapCache:
    """A file in it is named by a fingerprint, never by anything that a question file says."""

    def __init__(self, cache: Path, settings: Maps) -> None:
        self._folder, self._settings = (cache / "mapqa" / "maps").resolve(), settings
        self._hosts: dict[str, Host] = {}

    def kept(self, source: Source) -> Picture | None:
        return self._recall(self._key(source), _page_in_file(source))

    def cost(self, sources: list[Source]) -> tuple[int, float]:
        """The fewest requests that fetch `sources`, and the seconds that the rate limits make them take."""
        requests, seconds = 0, dict.fromkeys(PER_MINUTE, 0.0)
        for url in {source.url for source in sources if not self._host(source.url).has(source.url)}:
            budget = self._host(url).budget(url)
            requests, seconds[budget] = requests + 1, seconds[budget] + 60 / PER_MINUTE[budget]
        # A page's picture is fetched during the wait for the next page.
        further = {source for source in sources if source.kind != "file" or _is_iiif_image(source)}
        return requests + len(further), sum(seconds.values())

    def fetch(self, source: Source) -> Picture:
        """The best copy that can be had, or UnavailableError with what was wrong with the last that was tried."""
        if picture := self.kept(source):
            return picture
        *better, last = self._copies(source)
        for copy in better:
            try:
                return self._fetch_copy(source, copy)
            except UnavailableError:
                continue
        return self._fetch_copy(source, last)

    def local(self, path: Path, page: int, of_source: bool = False) -> Picture:
        """A user's own file, decoded once to check it. A PDF is drawn, and a later page of a picture is taken out.

        A `page` `of_source` is that of the map's address. A file of one page is then taken to be that page.
        """
        try:
            if path.suffix.lower() == ".pdf":
                return self._drawn(path, page, of_source)
            page = 0 if of_source and map_header(path).pages == 1 else page
            header, key = map_header(path, page), fingerprint(file_digest(path), "page", page)
            if page > 1:
                return self._recall(key) or self._keep(key, path.read_bytes(), "", page)
        except (UnavailableError, OSError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
        checked = self._folder / "checked" / f"{key}.txt"
        if not checked.is_file():
            atomic_write(checked, "; ".join(doubts(header, open_map(path), page)))
        return Picture(path, *header.size, checked.read_text(encoding="utf-8"))

    def _drawn(self, path: Path, page: int, of_source: bool) -> Picture:
        content, side = path.read_bytes(), self._settings.longest_side
        page = min(page, 1) if of_source and pdf_pages(content) == 1 else page
        key = fingerprint(file_digest(path), [page, side])
        return self._recall(key) or self._keep(key, *pdf_page(content, page, side))

    def _copies(self, source: Source) -> list[Copy]:
        side = self._settings.longest_side
        if source.kind == "library page":
            return library_copies(json_object(self._host(source.url).get(source.url)), source, side)
        if source.kind == "other page":
            return page_copies(source.url, Asking(self._text, self._json, side, source.page))
        if source.kind == "iiif":
            return [service_copy(source.url, self._json, side)]
        return list(image_copies(source.url, self._json, side)) if _is_iiif_image(source) else [Copy(source.url)]

    def _text(self, url: str) -> str:
        return self._host(url).fetch(url).decode(errors="replace")

    def _json(self, url: str) -> dict[str, Any]:
        return json_object(self._host(url).fetch(url))

    def _fetch_copy(self, source: Source, copy: Copy) -> Picture:
        host, side = self._host(copy.url), self._settings.longest_side
        # A PDF is kept, since it may hold several maps.
        content = host.get(copy.url) if source.is_pdf else host.fetch(copy.url)
        caveats, page = [copy.caveat, host.other_capture(copy.url)], _page_in_file(source)
        if is_pdf(content):
            content, caveat = pdf_page(content, source.page, side)
            caveats, page = [*caveats, caveat], 0
        return self._keep(
            self._key(source), content, "; ".join(filter(None, caveats)), page, side if copy.shrink else 0
        )

    def _host(self, url: str) -> "Host":
        try:
            name = urlsplit(url).netloc.rpartition("@")[2] or "no host"
        except ValueError:
            raise UnavailableError("its site names an address that cannot be read") from None
        if name not in self._hosts:
            folder, library = self._folder / "hosts", self._settings.library
            is_site = name == urlsplit(library).netloc
            self._hosts[name] = Library(name, folder, is_site) if is_library(url, library) else Host(name, folder)
        return self._hosts[name]

    def _key(self, source: Source) -> str:
        return fingerprint(formats.MAP_CACHE.version, source, self._settings.longest_side)

    def _keep(self, key: str, content: bytes, caveat: str, page: int = 0, longest_side: int = 0) -> Picture:
        content, suffix, (width, height), found = checked_picture(content, page, longest_side)
        path, caveat = self._folder / f"{key}{suffix}", "; ".join(filter(None, [caveat, *found]))
        atomic_write(path, content)
        about = formats.MAP_CACHE.stamp(file=path.name, width=width, height=height)
        about |= {"bytes": len(content), "caveat": caveat, "as_seen": True}
        atomic_write(path.with_suffix(".json"), json.dumps(about))
        return Picture(path, width, height, caveat)

    def _recall(self, key: str, page: int = 0) -> Picture | None:
        try:
            about = json.loads((self._folder / f"{key}.json").read_bytes())
            path = self._folder / about["file"]
            if path.stat().st_size != about["bytes"]:
                return None
            if _migrations.map_may_be_misread(about, lambda: map_header(path)):
                return self._keep(key, path.read_bytes(), about["caveat"], page)
        except (OSError, ValueError, UnavailableError):
            return None
        return Picture(path, about["width"], about["height"], about["caveat"])


def _page_in_file(source: Source) -> int:
    """A page number in any other address counts the sheets of a work, each of which is a file."""
    return source.page if source.kind == "file" else 0


def _is_iiif_image(source: Source) -> bool:
    # An archive holds only the size that it captured.
    return source.kind == "file" and not captured_at(source.url) and bool(IMAGE.fullmatch(source.url))


class Host(Service):
    """Any server, a web archive included. Once it has told us to stop, `stopped` says so and it is asked no more."""

    max_bytes = 500_000_000  # For a sectional chart's PDF.

    def __init__(self, name: str, cache: Path) -> None:
        super().__init__(re.sub(r"[^\w -]", "_", name)[:100], cache, per_second=math.inf)
        self.name, self.stopped, self._silences = name, "", 0

    def budget(self, url: str) -> str:
        return "other"

    def fetch(self, url: str) -> bytes:
        if self.stopped or self._silences >= SILENCES_TO_STOP:
            raise UnavailableError(self.stopped or f"{self.name}: it cannot be reached")
        try:
            return super().fetch(url)
        except InputError as error:
            self.stopped = str(error)
            raise UnavailableError(self.stopped) from None
        except MissingError as error:  # Not remembered: archives lose files and find them again.
            raise UnavailableError(str(error)) from None

    def accept(self, url: str, reply: Response) -> bytes:
        capture = reply.headers.get("Memento-Datetime", "")
        if not capture and self._is_challenge(url, reply):
            raise InputError(
                "it sends a challenge (Cloudflare's, or a CAPTCHA) that only a person can pass; "
                "open the address in a browser and save the map by hand"
            )
        pause = asked_pause_s(reply.headers)
        if reply.status in (429, 503) and pause > LONGEST_PAUSE_S and not captured_at(url):
            raise InputError(f"HTTP {reply.status}; run again in {math.ceil(pause / 60)} minute(s), as it asks")
        if reply.status in (401, 403) or (capture and reply.status != 200):
            archived = " is what was archived" if capture else ""
            raise UnavailableError(f"HTTP {reply.status}{archived}")
        body = super().accept(url, reply)
        if captured_at(url) and not capture:
            raise UnavailableError("the reply is not an archived file")
        if is_pdf(body) or urlsplit(url).path.lower().endswith(".pdf"):
            check_pdf(body)
        if captured_at(url):
            atomic_write(self._path(url, "captured"), capture)
        return body

    def other_capture(self, url: str) -> str:
        """A warning if the archive answered `url` with a capture of another day than the one that it names."""
        try:
            day = parsedate_to_datetime(self._path(url, "captured").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return ""
        same = f"{day:%Y%m%d}".startswith(captured_at(url)[:8])
        return "" if same else f"the nearest capture is of {day:%Y-%m-%d}, and may be another edition"

    def _is_challenge(self, url: str, reply: Response) -> bool:
        marked = reply.headers.get("cf-mitigated") == "challenge" or "x-amzn-waf-action" in reply.headers
        return marked or (_is_web_page(reply) and bool(_CHALLENGE_TITLE.search(reply.body)))

    def check_redirect(self, address: str, target: str) -> None:
        if captured_at(address) and not captured_at(target):
            raise UnavailableError("the archive has no copy, and the live file may be another edition")

    def judge(self, url: str, reply: Response) -> bytes:
        if reply.status == 429 and captured_at(url):
            reply = reply._replace(headers={"Retry-After": reply.headers.get("Retry-After", str(ARCHIVE_PAUSE_S))})
        return super().judge(url, reply)

    def send(self, address: str, form: Mapping[str, str] | None) -> Response:
        silences, self._silences = self._silences, 0
        try:
            return super().send(address, form)
        except SilentError:
            self._silences = silences + 1
            raise

    def before_request(self, url: str) -> None:
        """Keep the pace. The time of the last request is kept in a file, which a restarted run sees too."""
        budget = self.budget(url)
        last, gap_s = self.folder / f"last {budget}", 60 / PER_MINUTE[budget]
        with locked(Path(f"{last}.lock")):
            time.sleep(min(gap_s, max(0, _time_in(last) + gap_s - time.time())))
            atomic_write(last, repr(time.time()))


class Library(Host):
    """One host of the Library of Congress. It blocks an address for an hour, and each request starts the hour again.

    The hosts share a folder, and so their pace, but one that has blocked us says nothing about another.
    """

    def __init__(self, name: str, cache: Path, is_site: bool) -> None:
        super().__init__("Library of Congress", cache)
        self.name, self._blocked = name, self.folder / ("blocked" if is_site else f"blocked {fingerprint(name)}")

    def budget(self, url: str) -> str:
        return "library files" if re.search(r"(\.(jpe?g|jp2|tiff?|gif|png|pdf)|/info\.json)$", url) else "library pages"

    def accept(self, url: str, reply: Response) -> bytes:
        # Cloudflare challenges a first request too, so a challenge is no sign of having asked too often.
        refused = reply.status == 403 or (reply.status == 200 and self._wants_data(url) and _is_web_page(reply))
        if reply.status == 429 or (refused and not self._is_challenge(url, reply)):
            raise self._block(f"HTTP {reply.status}")
        body = super().accept(url, reply)
        if "fo=json" in url and not {"page", "resources"} & json_object(body).keys():
            raise UnavailableError("it lists no files")
        return body

    def _wants_data(self, url: str) -> bool:
        return "fo=json" in url or self.budget(url) == "library files"

    def _is_challenge(self, url: str, reply: Response) -> bool:
        unwanted = _is_web_page(reply) and (
            reply.status in (403, 503) or (reply.status == 200 and self._wants_data(url))
        )
        return super()._is_challenge(url, reply) or (unwanted and b"captcha" in reply.body.lower())

    def before_request(self, url: str) -> None:
        super().before_request(url)
        left_s = _time_in(self._blocked) + BLOCK_S - time.time()
        if left_s > 0:
            raise InputError(f"it has blocked this address; run again in {math.ceil(left_s / 60)} minutes")

    def _block(self, sign: str) -> InputError:
        atomic_write(self._blocked, repr(time.time()))
        return InputError(f"it has blocked this address ({sign}); run again in {BLOCK_S // 60} minutes")


def json_object(body: bytes) -> dict:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise UnavailableError("the reply is not whole JSON")
    return given


def _is_web_page(reply: Response) -> bool:
    return reply.body[:1024].lstrip().startswith(b"<")


def _time_in(path: Path) -> float:
    try:
        return float(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return 0


class Checked(NamedTuple):
    content: bytes
    suffix: str
    size: tuple[int, int]
    doubts: list[str]


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip().startswith(b"%PDF")


def check_pdf(content: bytes) -> None:
    if not is_pdf(content):
        raise UnavailableError("the reply is not a PDF")
    # The front of a PDF may open and draw part of a page.
    if len(content) == TRUNCATED_BYTES:
        raise UnavailableError("the archive kept only the PDF's first megabyte; find another capture of this edition")
    if b"%%EOF" not in content[-4096:]:
        raise UnavailableError("the PDF is cut short")
    with _document(content):
        pass


def pdf_pages(content: bytes) -> int:
    with _document(content) as document:
        return len(document)


def pdf_page(content: bytes, page: int, longest_side: int) -> tuple[bytes, str]:
    """One page, counted from 1, as a PNG, and a caveat if `page` is 0 and there are several."""
    with _document(content) as document:
        pages = len(document)
        if page > pages:
            raise UnavailableError(f"the PDF has no page {page}, only {pages}")
        sheet = document[max(page, 1) - 1]
        # Just under, since PDFium rounds a size up.
        scale = min(MAX_DPI / 72, (longest_side - 0.01) / max(*sheet.get_size(), 1))
        png = io.BytesIO()
        sheet.render(scale=scale).to_pil().save(png, "PNG", compress_level=3)
    return png.getvalue(), f"the first of {pages} pages, as none is named" if pages > 1 and not page else ""


def checked_picture(content: bytes, page: int = 0, longest_side: int = 0) -> Checked:
    """A picture that decodes to its end and is within the pixel limit.

    It stays as it came, unless it is larger than a `longest_side` that is given, or a `page` after its first is named.
    """
    suffix = next((suffix for start, suffix in _SUFFIXES.items() if content.startswith(start)), "")
    if not suffix:
        raise UnavailableError(
            "the address gives a web page or some other file, not a picture; save the map that it shows"
        )
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "map")
        path.write_bytes(content)
        try:
            header, image = map_header(path, page), open_map(path, page)
        except InputError as error:
            raise UnavailableError(str(error).removeprefix(f"{path}: ")) from None
    if page > 1 or 0 < longest_side < max(image.size):
        image.thumbnail((longest_side or max(image.size),) * 2, Image.Resampling.LANCZOS)
        image.info.clear()
        if suffix == ".jpg":
            content = jpeg(image, 95)
        else:
            image.save(encoded := io.BytesIO(), "PNG", compress_level=3)
            content, suffix = encoded.getvalue(), ".png"
    return Checked(content, suffix, image.size, doubts(header, image, page))


@contextmanager
def _document(content: bytes) -> Iterator[Any]:
    import pypdfium2

    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            yield document
    except pypdfium2.PdfiumError:
        raise UnavailableError("the PDF cannot be read") from None
