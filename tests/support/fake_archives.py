"""The Library of Congress, a web archive and plain file hosts on one loopback server, and made-up released rows."""

import io
import json
import re
from contextlib import contextmanager
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from fake_servers import serving
from PIL import Image
from requests.adapters import HTTPAdapter

SCAN = (800, 600)
COLOURS = ("red", "lime", "blue")  # Of sheets, and of a PDF's pages, from the first.
CAPTURED = {"Memento-Datetime": "Thu, 07 Nov 2024 01:02:03 GMT"}
CAPTCHA = b"<!DOCTYPE html><title>Just a moment...</title>"


def picture(size=(40, 30), colour="red", kind="JPEG"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind)
    return file.getvalue()


def pdf():
    file, pages = io.BytesIO(), [Image.new("RGB", (144, 72), colour) for colour in COLOURS]
    pages[0].save(file, "PDF", save_all=True, append_images=pages[1:])
    return file.getvalue()


def released_row(number, image, url, **changes):
    return {
        "uid": f"made-up-{number}",
        "Question": f"How many wells lie north of farm {number}?",
        "Label": str(number),
        "Question Skill": "Counting; Direction",
        "Quasi Logical Expression": "count(wells, north_of(farm))",
        "Expression Complexity": "4",
        "Map URL": url,
        "Map": image,
        "Map Category": "Topographic",
        "Map Description": "A made-up sheet.",
        "Map Location": "Nowhere, Ohio",
        "Topic": "Natural World",
        "potential_failure_modes": "Small text",
        "multi_map": False,
        "Multi-Part / Chained": False,
    } | changes


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def variants(item, sheet):
    iiif = f"https://tile.loc.gov/image-services/iiif/service:gmd:{item}-{sheet:04}"
    return [
        {"mimetype": "image/jpeg", "url": f"{iiif}/full/pct:25/0/default.jpg", "width": 200, "height": 150},
        {"mimetype": "image/jp2", "info": f"{iiif}/info.json", "width": SCAN[0], "height": SCAN[1]},
        {"mimetype": "image/tiff", "width": None, "height": None},
    ]


def manifest(version, sheets=1):
    """A IIIF manifest of version 2 or 3, whose canvases end in 101, 102 and so on."""
    services = [f"https://iiif.example/sheet-{sheet:04}" for sheet in range(1, sheets + 1)]
    if version == 2:
        images = [{"@id": f"{each}/full/200,/0/default.jpg", "service": {"@id": each}} for each in services]
        return {"sequences": [{"canvases": [{"images": [{"resource": image}]} for image in images]}]}
    images = [{"id": f"{each}/full/full/0/default.jpg", "service": [{"@id": each}]} for each in services]
    pages = [[{"items": [{"body": image}]}] for image in images]
    return {"items": [{"id": f"https://iiif.example/canvas/{101 + n}", "items": page} for n, page in enumerate(pages)]}


def by_contract(url):
    """Every item has three sheets, every capture is a PDF, and every other .jpg exists."""
    parts = urlsplit(url)
    query = parse_qs(parts.query)
    if found := re.fullmatch(r"https://www.loc.gov/(item|resource)/([^/]+)/(\?.*)?", url):
        if query.get("fo") != ["json"]:
            return b"<html>An item's page"
        if found[1] == "resource":
            return {"page": variants(found[2], int(query.get("sp", [1])[0]))}
        return {"resources": [{"files": [variants(found[2], sheet) for sheet in (1, 2, 3)]}]}
    if re.search(r"-\d{4}/info.json$", url):
        return {"width": SCAN[0], "height": SCAN[1]}
    if found := re.search(r"-(\d{4})/full/(full|max|pct:25|\d+,)/0/default.jpg$", url):
        width = {"full": SCAN[0], "max": SCAN[0], "pct:25": SCAN[0] // 4}.get(found[2]) or int(found[2][:-1])
        return picture((width, width * 3 // 4), COLOURS[int(found[1]) - 1])
    if parts.netloc == "web.archive.org":
        return (200, pdf(), CAPTURED) if "id_/" in url else b"<html>The archive's viewer"
    return picture() if parts.path.endswith(".jpg") else (404, b"")


@contextmanager
def archives():
    """Whatever host is asked for, the loopback server answers: from `.replies`, else by the contract.

    `.replies` maps a piece of an address to a reply. `.asked` lists the addresses.
    """

    def respond(request):
        url = request.headers["X-Meant-For"]
        server.asked.append(url)
        if "mapreason" not in request.headers["User-Agent"]:
            return 403, b""
        return next((reply for piece, reply in server.replies.items() if piece in url), None) or by_contract(url)

    def send_here(adapter, request, **options):
        local = request.copy()
        local.url, local.headers["X-Meant-For"] = server.url, request.url
        response = send(adapter, local, **options | {"proxies": {}})
        response.url, response.request = request.url, request
        return response

    send = HTTPAdapter.send
    with serving(respond) as server, mock.patch.object(HTTPAdapter, "send", send_here):
        server.replies, server.asked = {}, []
        yield server
