"""From the web page that shows a map to its picture, for the sites that have a way for programs to ask."""

import html
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from ..._core.http import UnavailableError
from .._asking.maps import MAX_PIXELS
from .iiif import REDUCED, Copy, GetJson, manifest_copies, service_copy

WIKI_THUMBNAIL = 3840  # The widest that Wikimedia draws.
_MANIFEST_LINK = re.compile(
    r"(?i)https?://(?:iiif\.lib\.harvard\.edu/manifests/(?:view/)?(?:ids|drs):\d+"
    r"|nrs\.(?:lib\.)?harvard\.edu/urn-3:[\w.]+:\d+:MANIFEST(?::\d)?"
    r"|apicollections\.parismusees\.paris\.fr/iiif/\d+/manifest)"
)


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
