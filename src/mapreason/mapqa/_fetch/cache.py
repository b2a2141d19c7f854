"""The cache of maps. A file in it is named by a fingerprint, never by anything that a question file says."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..._core import formats
from ..._core.errors import InputError
from ..._core.files import file_digest, fingerprint, write_whole
from ..._core.http import UnavailableError
from ..._core.pictures import doubts
from .._asking.maps import map_header, open_map
from .addresses import Source, captured_at, is_library, library_copies
from .hosts import PER_MINUTE, Host, Library, json_object
from .iiif import IMAGE, Copy, image_copies, service_copy
from .pages import Asking, page_copies
from .pictures import checked_picture, is_pdf, pdf_page, pdf_pages
from .settings import Maps


class Picture(NamedTuple):
    path: Path
    width: int
    height: int
    caveat: str


class MapCache:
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
            write_whole(checked, "; ".join(doubts(header, open_map(path), page)))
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
        return self._keep(self._key(source), content, "; ".join(filter(None, caveats)), page, side * copy.shrink)

    def _host(self, url: str) -> Host:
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
        write_whole(path, content)
        about = formats.MAP_CACHE.stamp(file=path.name, width=width, height=height)
        about |= {"bytes": len(content), "caveat": caveat, "as_seen": True}
        write_whole(path.with_suffix(".json"), json.dumps(about))
        return Picture(path, width, height, caveat)

    def _recall(self, key: str, page: int = 0) -> Picture | None:
        try:
            about = json.loads((self._folder / f"{key}.json").read_bytes())
            path = self._folder / about["file"]
            if path.stat().st_size != about["bytes"]:
                return None
            # Without `as_seen`, the record may be of another page, or of the picture on its side.
            if "as_seen" not in about and ((header := map_header(path)).edition or header.pages > 1):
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
