"""What a map's address is, and what to ask for to get its picture. Nothing here makes a request."""

import re
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, ValidationError

from ..._core.http import UnavailableError
from .iiif import REDUCED, Copy, iiif_image
from .pages import is_known_page

_CAPTURE = re.compile(r"(?i)(https?://[^/]+/web/)(\d{1,14})(?:[a-z]{2}_)?/(.+)")
_LIBRARY_PAGE = re.compile(r"/(item|resource)/[^/]")
_EDITION = re.compile(r"\d\d-\d\d-\d{4}|\d{4}-?\d\d-?\d\d")
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_HAWAIIAN_INSET = re.compile(r"(?i)honolulu|mariana|guam|samoa")


class Source(NamedTuple):
    """One picture's place. Addresses that differ only in the region that they point at are the same source."""

    kind: Literal["library page", "other page", "iiif", "file"]
    url: str
    page: int = 0  # From 1; 0 where the address names none.

    @property
    def is_pdf(self) -> bool:
        return self.kind == "file" and urlsplit(self.url).path.lower().endswith(".pdf")


def source_of(url: str, name: str, library: str) -> Source:
    """Where the map called `name` can be fetched, or UnavailableError with why it must be fetched by hand."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UnavailableError("its address cannot be read") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UnavailableError("only http and https addresses are fetched")
    if is_library(url, library) and _LIBRARY_PAGE.match(parts.path):
        # `r` is the region that a question is about, and the map is still the whole sheet.
        sheet = _number(parts.query, "sp")
        query = f"fo=json&sp={sheet}" if sheet else "fo=json"
        return Source("library page", f"{library}{parts.path.rstrip('/')}/?{query}", sheet)
    if parts.fragment.startswith("/media/") and _under(parts.hostname, "wikipedia.org"):  # An article's viewer.
        parts = parts._replace(path=f"/wiki/{parts.fragment.removeprefix('/media/')}", query="")
    url = parts._replace(fragment="").geturl()
    if found := _CAPTURE.fullmatch(url):
        url = f"{found[1]}{found[2]}id_/{found[3]}"  # Without id_, the archive sends its viewer.
    elif _under(parts.hostname or "", "faa.gov") and not _EDITION.search(parts.path):
        raise UnavailableError("the FAA replaces its charts, and today's may contradict the answers; find the edition")
    elif is_library(url, library) and parts.hostname != "tile.loc.gov" and not re.search(r"\.\w{3,4}$", parts.path):
        raise UnavailableError("a page of the Library that is not one item")
    elif is_known_page(url):
        return Source("other page", url, _number(parts.fragment, "page"))
    source = Source("iiif" if parts.path.endswith("/info.json") else "file", url, _number(parts.fragment, "page"))
    if source.is_pdf and _is_inset(name, parts.path):
        raise UnavailableError("an inset, to be cut out of this chart; its corners are not given")
    return source


def _is_inset(name: str, chart: str) -> bool:
    """By a word of the file's own name, as in Juneau_inset2.jpg or HonoluluInset.jpg but not Poinsett.jpg."""
    name = re.split(r"[/\\]", name)[-1]
    if name == chart.rpartition("/")[2] and name.lower().endswith(".pdf"):
        return False  # It is the whole of that file.
    hawaiian = "hawaiian" in chart.rpartition("/")[2].lower() and _HAWAIIAN_INSET.search(name)
    return bool(hawaiian) or "inset" in map(str.lower, _WORD_BREAK.split(name))


def is_library(url: str, library: str) -> bool:
    parts = urlsplit(url)
    return _under(parts.hostname or "", "loc.gov") or parts.netloc == urlsplit(library).netloc


def captured_at(url: str) -> str:
    """The time stamp in the address of an archived file, or "" for any other address."""
    return found[2] if (found := _CAPTURE.match(url)) else ""


class _Variant(BaseModel):
    url: str | None = None
    info: str | None = None
    mimetype: str | None = None
    width: int | None = None
    height: int | None = None

    @property
    def side(self) -> int:
        return max(self.width or 0, self.height or 0)


def library_copies(reply: dict[str, Any], source: Source, longest_side: int) -> list[Copy]:
    """The copies of the sheet that a Library page shows, best first.

    The JPEGs that a page lists often stop at a quarter of the scan's width, too small to read a label in.
    """
    variants, caveat = _sheet(reply, source)
    largest = max((each.side for each in variants), default=0)
    urls = [
        iiif_image(each.info, each.width, each.height, longest_side)
        for each in variants
        if each.info and each.width and each.height
    ]
    scans = [each for kind in ("image/jp2", "image/tiff") for each in variants if each.mimetype == kind and each.url]
    jpegs = [each for each in variants if each.mimetype in ("image/jpeg", "image/jpg") and each.url]
    jpeg = max(jpegs, key=lambda each: each.side, default=None)
    # A TIFF's size is often not stated, and it is then the largest.
    reduced = jpeg and jpeg.side < longest_side and (jpeg.side < largest or (scans and not any(s.side for s in scans)))
    urls += [str(each.url) for each in [*([jpeg] if jpeg and not reduced else []), *scans]]
    copies = [Copy(url, caveat) for url in urls]
    if jpeg and reduced:
        copies.append(Copy(str(jpeg.url), "; ".join(filter(None, [caveat, REDUCED]))))
    if not copies:
        raise UnavailableError("the Library lists no picture of this sheet")
    return [copy._replace(url=re.sub("^//", "https://", copy.url).partition("#")[0]) for copy in copies]


def _sheet(reply: dict[str, Any], source: Source) -> tuple[list[_Variant], str]:
    try:
        if "/resource/" in source.url and reply.get("page"):
            return [_Variant.model_validate(each) for each in reply["page"]], ""
        resources = reply.get("resources") or []
        if "/resource/" in source.url:
            own = unquote(urlsplit(source.url).path)
            resources = [each for each in resources if f"{each.get('url', '').rstrip('/')}/".endswith(own)]
        sheets = [sheet for each in resources if isinstance(each.get("files"), list) for sheet in each["files"]]
        if max(source.page, 1) > len(sheets):
            raise UnavailableError(f"the Library lists no sheet {max(source.page, 1)} of this item")
        caveat = f"the first of {len(sheets)} sheets, as none is named" if len(sheets) > 1 and not source.page else ""
        return [_Variant.model_validate(each) for each in sheets[max(source.page, 1) - 1]], caveat
    except (ValidationError, AttributeError, TypeError):
        raise UnavailableError("the Library's list of files is in an unknown form") from None


def _number(query: str, key: str) -> int:
    value = parse_qs(query).get(key, [None])[0]
    if value is not None and not re.fullmatch("[1-9][0-9]{0,5}", value):
        raise UnavailableError(f"{key}={value[:20]} in its address is no page number")
    return int(value or 0)


def _under(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")
