"""The cache of maps. A file in it is named by a fingerprint, never by anything that a question file says."""

import json
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from .._errors import InputError
from .._files import file_digest, fingerprint, write_whole
from .._http import UnavailableError
from ._fetch_addresses import Copy, Source, iiif_image, is_library, library_copies
from ._fetch_hosts import PER_MINUTE, Host, Library, json_object
from ._fetch_pictures import checked_picture, is_pdf, pdf_page
from ._fetch_settings import Maps
from ._maps import open_map

FORMAT_VERSION = 1


class Picture(NamedTuple):
    path: Path
    width: int
    height: int
    caveat: str


class MapCache:
    def __init__(self, cache: Path, settings: Maps) -> None:
        self._folder, self._settings = (cache / "mapqa" / "maps").resolve(), settings
        self._hosts: dict[str, Host] = {}

    @property
    def stopped(self) -> list[str]:
        """What each server that is to be asked no more has said."""
        return [host.stopped for host in self._hosts.values() if host.stopped]

    def kept(self, source: Source) -> Picture | None:
        return self._recall(self._key(source))

    def cost(self, sources: list[Source]) -> tuple[int, float]:
        """The fewest requests that fetch `sources`, and the seconds that the rate limits make them take."""
        requests, seconds = 0, dict.fromkeys(PER_MINUTE, 0.0)
        for url in {source.url for source in sources if not self._host(source.url).has(source.url)}:
            budget = self._host(url).budget(url)
            requests, seconds[budget] = requests + 1, seconds[budget] + 60 / PER_MINUTE[budget]
        # A page's picture is fetched during the wait for the next page.
        return requests + len({source for source in sources if source.kind != "file"}), sum(seconds.values())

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

    def local(self, path: Path, page: int) -> Picture:
        """A user's own file, decoded once to check it. A PDF is drawn."""
        drawn = [page, self._settings.longest_side] if path.suffix.lower() == ".pdf" else []
        try:
            key = fingerprint(file_digest(path), drawn)
            if drawn:
                return self._recall(key) or self._keep(key, *pdf_page(path.read_bytes(), *drawn))
        except (UnavailableError, OSError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
        checked = self._folder / "checked" / f"{key}.json"
        if not checked.is_file():
            write_whole(checked, json.dumps(open_map(path).size))
        width, height = json.loads(checked.read_bytes())
        return Picture(path, width, height, "")

    def _copies(self, source: Source) -> list[Copy]:
        host, side = self._host(source.url), self._settings.longest_side
        if source.kind == "file":
            return [Copy(source.url)]
        if source.kind == "library page":
            return library_copies(json_object(host.get(source.url)), source, side)
        info = json_object(host.fetch(source.url))
        if not all(isinstance(info.get(key), int) and info[key] > 0 for key in ("width", "height")):
            raise UnavailableError("info.json does not give the picture's size")
        whole = "max" if info.get("type") == "ImageService3" else "full"
        return [Copy(iiif_image(source.url, info["width"], info["height"], side, whole))]

    def _fetch_copy(self, source: Source, copy: Copy) -> Picture:
        host = self._host(copy.url)
        # A PDF is kept, since it may hold several maps.
        content = host.get(copy.url) if source.is_pdf else host.fetch(copy.url)
        caveats = [copy.caveat, host.other_capture(copy.url)]
        if is_pdf(content):
            content, caveat = pdf_page(content, source.page, self._settings.longest_side)
            caveats.append(caveat)
        return self._keep(self._key(source), content, "; ".join(filter(None, caveats)))

    def _host(self, url: str) -> Host:
        name = "" if is_library(url, self._settings.library) else urlsplit(url).netloc.rpartition("@")[2] or "no host"
        if name not in self._hosts:
            self._hosts[name] = Host(name, self._folder / "hosts") if name else Library(self._folder / "hosts")
        return self._hosts[name]

    def _key(self, source: Source) -> str:
        return fingerprint(FORMAT_VERSION, source, self._settings.longest_side)

    def _keep(self, key: str, content: bytes, caveat: str) -> Picture:
        suffix, (width, height) = checked_picture(content)
        path = self._folder / f"{key}{suffix}"
        write_whole(path, content)
        about = {"format_version": FORMAT_VERSION, "file": path.name, "width": width, "height": height}
        write_whole(path.with_suffix(".json"), json.dumps(about | {"bytes": len(content), "caveat": caveat}))
        return Picture(path, width, height, caveat)

    def _recall(self, key: str) -> Picture | None:
        try:
            about = json.loads((self._folder / f"{key}.json").read_bytes())
            path = self._folder / about["file"]
            whole = path.stat().st_size == about["bytes"]
        except (OSError, ValueError):
            return None
        return Picture(path, about["width"], about["height"], about["caveat"]) if whole else None
