"""The servers that hold maps, each asked no faster than it allows, even by a run that has just been restarted."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

from ..._core.errors import InputError
from ..._core.files import fingerprint, locked, write_whole
from ..._core.http import ATTEMPTS, MissingError, Reply, SilentError, UnavailableError, asked_pause_s
from ..._core.service import Service
from .addresses import captured_at
from .pictures import check_pdf, is_pdf

# Requests a minute. The Library's limits are 20 pages and 150 files.
PER_MINUTE = {"library pages": 18, "library files": 120, "other": 60}
BLOCK_S = 3660
ARCHIVE_PAUSE_S = 60
SILENCES_TO_STOP = 2 * ATTEMPTS
LONGEST_PAUSE_S = 10  # A host that asks for more is left until the next run, since all the others would wait too.
_CHALLENGE_TITLE = re.compile(rb"(?i)<title>\s*(just a moment|attention required|[^<]{0,40}captcha)")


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

    def accept(self, url: str, reply: Reply) -> bytes:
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
            raise UnavailableError(f"HTTP {reply.status}{' is what was archived' if capture else ''}")
        body = super().accept(url, reply)
        if captured_at(url) and not capture:
            raise UnavailableError("the reply is not an archived file")
        if is_pdf(body) or urlsplit(url).path.lower().endswith(".pdf"):
            check_pdf(body)
        if captured_at(url):
            write_whole(self._path(url, "captured"), capture)
        return body

    def other_capture(self, url: str) -> str:
        """A warning if the archive answered `url` with a capture of another day than the one that it names."""
        try:
            day = parsedate_to_datetime(self._path(url, "captured").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return ""
        same = f"{day:%Y%m%d}".startswith(captured_at(url)[:8])
        return "" if same else f"the nearest capture is of {day:%Y-%m-%d}, and may be another edition"

    def _is_challenge(self, url: str, reply: Reply) -> bool:
        marked = reply.headers.get("cf-mitigated") == "challenge" or "x-amzn-waf-action" in reply.headers
        return marked or (_is_web_page(reply) and bool(_CHALLENGE_TITLE.search(reply.body)))

    def check_redirect(self, address: str, target: str) -> None:
        if captured_at(address) and not captured_at(target):
            raise UnavailableError("the archive has no copy, and the live file may be another edition")

    def judge(self, url: str, reply: Reply) -> bytes:
        if reply.status == 429 and captured_at(url):
            reply = reply._replace(headers={"Retry-After": reply.headers.get("Retry-After", str(ARCHIVE_PAUSE_S))})
        return super().judge(url, reply)

    def _request(self, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None) -> Reply:
        """The pace is kept here, so that a redirect counts against it too."""
        self._keep_pace(self.budget(url))
        silences, self._silences = self._silences, 0
        try:
            return super()._request(url, headers, form)
        except SilentError:
            self._silences = silences + 1
            raise

    def _keep_pace(self, budget: str) -> None:
        """The time of the last request is kept in a file, which other processes see too."""
        last, gap_s = self.folder / f"last {budget}", 60 / PER_MINUTE[budget]
        with locked(Path(f"{last}.lock")):
            time.sleep(min(gap_s, max(0, _time_in(last) + gap_s - time.time())))
            write_whole(last, repr(time.time()))


class Library(Host):
    """One host of the Library of Congress. It blocks an address for an hour, and each request starts the hour again.

    The hosts share a folder, and so their pace, but one that has blocked us says nothing about another.
    """

    def __init__(self, name: str, cache: Path, is_site: bool) -> None:
        super().__init__("Library of Congress", cache)
        self.name, self._blocked = name, self.folder / ("blocked" if is_site else f"blocked {fingerprint(name)}")

    def budget(self, url: str) -> str:
        return "library files" if re.search(r"(\.(jpe?g|jp2|tiff?|gif|png|pdf)|/info\.json)$", url) else "library pages"

    def accept(self, url: str, reply: Reply) -> bytes:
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

    def _is_challenge(self, url: str, reply: Reply) -> bool:
        unwanted = _is_web_page(reply) and (
            reply.status in (403, 503) or (reply.status == 200 and self._wants_data(url))
        )
        return super()._is_challenge(url, reply) or (unwanted and b"captcha" in reply.body.lower())

    def _keep_pace(self, budget: str) -> None:
        super()._keep_pace(budget)
        if (left_s := _time_in(self._blocked) + BLOCK_S - time.time()) > 0:
            raise InputError(f"it has blocked this address; run again in {math.ceil(left_s / 60)} minutes")

    def _block(self, sign: str) -> InputError:
        write_whole(self._blocked, repr(time.time()))
        return InputError(f"it has blocked this address ({sign}); run again in {BLOCK_S // 60} minutes")


def json_object(body: bytes) -> dict:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise UnavailableError("the reply is not whole JSON")
    return given


def _is_web_page(reply: Reply) -> bool:
    return reply.body[:1024].lstrip().startswith(b"<")


def _time_in(path: Path) -> float:
    try:
        return float(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return 0
