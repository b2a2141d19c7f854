"""From a map's address to the copies of its picture, best first.

It knows the Library of Congress, web archives, IIIF (through which most libraries serve their scans) and the sites
that have a way for programs to ask. What must be looked up is asked through functions that the caller gives.

The addresses made for Yale, Rumsey, Harvard, Paris Musées, NPGallery and Reddit are unconfirmed: they follow those
that other programs are seen to use.
"""

import html
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from pydantic import BaseModel, ValidationError

from .._io.http import UnavailableError
from .maps import MAX_PIXELS

REDUCED = "only a reduced copy could be had"
# The service, region, size and the rest, of an address that asks for an image.
IMAGE = re.compile(
    r"(.+)/(full|square|(?:pct:)?[\d.,]+)/([^/]+)/(!?\d+/(?:default|native|color|gray|bitonal)\.\w{3,4}(?:\?.*)?)"
)
_WHOLE_SIZES = ("full", "max", "pct:100")
WIKI_THUMBNAIL = 3840  # The widest that Wikimedia draws.
_MANIFEST_LINK = re.compile(
    r"(?i)https?://(?:iiif\.lib\.harvard\.edu/manifests/(?:view/)?(?:ids|drs):\d+"
    r"|nrs\.(?:lib\.)?harvard\.edu/urn-3:[\w.]+:\d+:MANIFEST(?::\d)?"
    r"|apicollections\.parismusees\.paris\.fr/iiif/\d+/manifest)"
)
_CAPTURE = re.compile(r"(?i)(https?://[^/]+/web/)(\d{1,14})(?:[a-z]{2}_)?/(.+)")
_LIBRARY_PAGE = re.compile(r"/(item|resource)/[^/]")
_EDITION = re.compile(r"\d\d-\d\d-\d{4}|\d{4}-?\d\d-?\d\d")
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_HAWAIIAN_INSET = re.compile(r"(?i)honolulu|mariana|guam|samoa")

GetJson = Callable[[str], dict[str, Any]]


class Copy(NamedTuple):
    url: str
    caveat: str = ""
    shrink: bool = False  # Whether we scale it to `longest_side`, should it come larger.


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


def iiif_image(info_url: str, width: int, height: int, longest_side: int, whole: str = "full") -> str:
    """The whole of an IIIF image, scaled down by the server if it is larger than `longest_side`."""
    size = f"{max(1, width * longest_side // max(width, height))}," if max(width, height) > longest_side else whole
    return f"{info_url.removesuffix('/info.json')}/full/{size}/0/default.jpg"


def service_copy(info_url: str, get: GetJson, longest_side: int) -> Copy:
    """The largest copy up to `longest_side` that an image service allows."""
    info = get(info_url)
    width, height = info.get("width"), info.get("height")
    if not (isinstance(width, int) and isinstance(height, int) and min(width, height) > 0):
        raise UnavailableError("info.json does not give the picture's size")
    # Version 2 states its limits in its profile.
    stated = [
        each for part in (info, *_as_list(info.get("profile"))) if isinstance(part, dict) for each in part.items()
    ]
    most = {key: value for key, value in stated if key.startswith("max") and isinstance(value, int) and value > 0}
    scale = min(
        most.get("maxWidth", width) / width,
        most.get("maxHeight", most.get("maxWidth", height)) / height,
        math.sqrt(most.get("maxArea", width * height) / (width * height)),
    )
    allowed = math.floor(scale * max(width, height)) if scale < 1 else longest_side
    whole = "max" if info.get("type") == "ImageService3" else "full"
    url = iiif_image(info_url, width, height, min(longest_side, allowed), whole)
    return Copy(url, REDUCED if allowed < longest_side else "", shrink=True)


def image_copies(url: str, get: GetJson, longest_side: int) -> Iterator[Copy]:
    """For the address of an image. One that asks for all of a scan, at its full size, is first asked smaller."""
    service, region, size, rest = IMAGE.fullmatch(url).groups()  # type: ignore[union-attr]
    if region == "full" and size in _WHOLE_SIZES:
        try:
            copy = service_copy(f"{service}/info.json", get, longest_side)
            yield copy._replace(url=copy.url.removesuffix("0/default.jpg") + rest)
        except UnavailableError:
            yield Copy(f"{service}/full/!{longest_side},{longest_side}/{rest}", shrink=True)
    yield Copy(url, shrink=True)


def manifest_copies(url: str, get: GetJson, longest_side: int, page: int = 0, canvas: str = "") -> Iterator[Copy]:
    """For one sheet of a manifest of version 2 or 3: the `page` from 1, or the one whose id ends in `canvas`."""
    manifest = get(url)
    sheets = manifest["sequences"][0]["canvases"] if "sequences" in manifest else manifest["items"]
    if canvas:
        sheets = [sheet for sheet in sheets if _id(sheet).endswith(f"/{canvas}")]
    if max(page, 1) > len(sheets):
        raise UnavailableError(f"its manifest lists no sheet {canvas or max(page, 1)}")
    caveat = f"the first of {len(sheets)} sheets, as none is named" if len(sheets) > 1 and not page else ""
    sheet = sheets[max(page, 1) - 1]
    image = sheet["images"][0]["resource"] if "images" in sheet else sheet["items"][0]["items"][0]["body"]
    services = _as_list(image.get("service"))
    for service in services[:1]:
        try:
            copy = service_copy(f"{_id(service).removesuffix('/info.json').rstrip('/')}/info.json", get, longest_side)
            yield copy._replace(caveat="; ".join(filter(None, [caveat, copy.caveat])))
        except UnavailableError:
            if not IMAGE.fullmatch(_id(image)) or IMAGE.sub(r"\3", _id(image)) not in _WHOLE_SIZES:
                raise  # What the manifest names may be a thumbnail, which would then be kept for good.
    if not services or IMAGE.sub(r"\3", _id(image)) in _WHOLE_SIZES:
        yield Copy(_id(image), caveat, shrink=True)


def _id(thing: dict[str, Any]) -> str:
    return str(thing.get("id") or thing["@id"])


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


class Asking(NamedTuple):
    text: Callable[[str], str]
    json: GetJson
    longest_side: int
    page: int  # From 1; 0 where the address names none.


def _yale(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    sheet = _query(found, "child_oid")
    url = f"https://{found['host']}/manifests/{found['id']}"
    return manifest_copies(url, ask.json, ask.longest_side, ask.page, sheet)


def _rumsey(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    url = f"https://www.davidrumsey.com/luna/servlet/iiif/{unquote(found['id'])}/info.json"
    yield service_copy(url, ask.json, ask.longest_side)


def _harvard_viewer(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    url = f"https://iiif.lib.harvard.edu/manifests/{found['id']}"
    return manifest_copies(url, ask.json, ask.longest_side, int(found["sheet"] or ask.page))


def _linked_manifest(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    """The manifest's number is not the page's, so it is read from the page."""
    if not (link := _MANIFEST_LINK.search(unquote(html.unescape(ask.text(found.string))))):
        raise UnavailableError("its page links to no IIIF manifest; save the map that it shows")
    return manifest_copies(link[0].replace("/view/", "/"), ask.json, ask.longest_side, ask.page)


def _harvard_sheet(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    """One sheet of a work, whose lasting name ends the address."""
    url = f"https://nrs.harvard.edu/urn-3:{unquote(found['id'])}:MANIFEST"
    try:
        return iter(list(manifest_copies(url, ask.json, ask.longest_side, ask.page)))
    except UnavailableError:
        return _linked_manifest(found, ask)


def _park_service(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    # The release's maps bear the name of this copy. The original is often a drawing program's file.
    yield Copy(f"https://npgallery.nps.gov/GetAsset/{found['id']}/proxyhires", shrink=True)


def _wiki(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    query = {"action": "query", "format": "json", "redirects": 1, "titles": f"File:{unquote(found['id'])}"}
    query |= {"prop": "imageinfo", "iiprop": "url|size|mime", "iiurlwidth": WIKI_THUMBNAIL}
    pages = ask.json(f"https://{found['host']}/w/api.php?{urlencode(query)}")["query"]["pages"]
    (page,) = pages.values() if isinstance(pages, dict) else pages
    if "imageinfo" not in page:
        raise UnavailableError("the wiki has no such file")
    info = page["imageinfo"][0]
    drawing = "svg" in info.get("mime", "")
    if not drawing and info.get("width", 0) * info.get("height", 0) <= MAX_PIXELS:
        yield Copy(info["url"], shrink=True)
    else:
        yield Copy(info["thumburl"], "" if drawing else REDUCED, shrink=True)


def _reddit_picture(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    yield Copy(_query(found, "url"), shrink=True)


def _reddit_post(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    listings = json.loads(ask.text(f"https://www.reddit.com{found['id'].rstrip('/')}/.json?raw_json=1"))
    post: dict[str, Any] = listings[0]["data"]["children"][0]["data"]
    if post.get("is_gallery") or post.get("is_self"):
        raise UnavailableError("the post is not one picture; save the map that it shows")
    yield Copy(post["url"], shrink=True)


def _manifest(found: re.Match[str], ask: Asking) -> Iterator[Copy]:
    return manifest_copies(found.string, ask.json, ask.longest_side, ask.page)


# The first whose pattern starts an address, after its scheme, resolves it.
_SITES: dict[str, Callable[[re.Match[str], Asking], Iterator[Copy]]] = {
    r"(?P<host>(?:collections|digital)\.library\.yale\.edu)/catalog/(?P<id>\d+)": _yale,
    r"(?:www\.)?davidrumsey\.com/luna/servlet/detail/(?P<id>\w+(?:(?:~|%7E)\d+){4})": _rumsey,
    r"iiif\.lib\.harvard\.edu/manifests/view/(?P<id>\w+:\d+)(?:(?:\$|%24)(?P<sheet>\d{1,6}))?": _harvard_viewer,
    r"curiosity\.lib\.harvard\.edu/[^?]+/catalog/[\d-]+_(?P<id>[\w.]+(?::|%3A)\d+)": _harvard_sheet,
    r"(?:curiosity\.lib|digitalcollections\.library)\.harvard\.edu/(?:[^?]+/)?catalog/\w": _linked_manifest,
    r"(?:www\.)?parismuseescollections\.paris\.fr/(?:\w\w/)?(?:node|[^/]+/oeuvres)/\w": _linked_manifest,
    r"(?:www\.)?nps\.gov/media/photo/(?:\w+-item|view)\.htm\?(?:.*&)?id=(?P<id>[\w-]+)": _park_service,
    r"npgallery\.nps\.gov/(?:\w+/)?AssetDetail/(?P<id>[\w-]+)": _park_service,
    r"(?P<host>[\w.-]+\.wiki[mp]edia\.org)/(?:wiki/|w/index\.php\?title=)[^/:?&]+?(?::|%3A)(?P<id>[^?&]+\.\w{3,4})"
    r"(?:$|[?&])": _wiki,
    r"(?:\w+\.)?reddit\.com/media\?": _reddit_picture,
    r"(?:\w+\.)?reddit\.com(?P<id>(?:/r/\w+)?/comments/\w+[^?]*)": _reddit_post,
    r"[^?]+/manifest(?:\.json|s/[^?.]+)?/?(?:$|\?)": _manifest,
}


def is_known_page(url: str) -> bool:
    return any(_match(pattern, url) for pattern in _SITES)


def page_copies(url: str, ask: Asking) -> list[Copy]:
    """The copies of the map that a known page shows, best first."""
    found, resolve = next((found, resolve) for pattern, resolve in _SITES.items() if (found := _match(pattern, url)))
    try:
        return list(resolve(found, ask))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise UnavailableError("its site answers in an unknown form; save the map that its page shows") from None


def _match(pattern: str, url: str) -> re.Match[str] | None:
    return re.match(f"(?i)https?://{pattern}", url)


def _query(found: re.Match[str], key: str) -> str:
    return parse_qs(urlsplit(found.string).query).get(key, [""])[0]
