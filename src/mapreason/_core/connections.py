"""Single requests over connections that stay open.

`requests` works out each host's proxy, certificates and .netrc login. The requests themselves go straight to urllib3,
which takes a third of the time.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import requests
import urllib3

MAX_CONNECTIONS = 256
_ONCE = urllib3.Retry(total=False)


class _Route(NamedTuple):
    pool: Any
    headers: dict[str, Any]
    prefix: str  # A proxy for plain HTTP is told the whole address.


def _route(origin: str) -> _Route:
    session, adapter = requests.Session(), requests.adapters.HTTPAdapter(pool_maxsize=MAX_CONNECTIONS)
    request = session.prepare_request(requests.Request("GET", origin))
    found = session.merge_environment_settings(origin, {}, None, None, None)
    session.get_adapter(origin)  # Refuses any scheme but http and https.
    pool = adapter.get_connection_with_tls_context(request, found["verify"], found["proxies"], found["cert"])
    adapter.cert_verify(pool, origin, found["verify"], found["cert"])
    headers, prefix = dict(request.headers), adapter.request_url(request, found["proxies"]).removesuffix("/")
    if prefix:
        headers |= adapter.proxy_headers(requests.utils.select_proxy(origin, found["proxies"]) or "")
    return _Route(pool, headers, prefix)


class Connections:
    """For any number of threads. A bad address raises ValueError, and a failed request OSError or urllib3's errors."""

    def __init__(self) -> None:
        self._routes: dict[str, _Route] = {}

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None, timeout_s: tuple[float, float]
    ) -> Iterator[Any]:
        """The response, unread, to a GET, or to the POST of a `form`. No redirect is followed."""
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        route = self._routes.get(origin) or self._routes.setdefault(origin, _route(origin))
        posted = {"Content-Type": "application/x-www-form-urlencoded"} if form else {}
        response = route.pool.urlopen(
            "POST" if form else "GET",
            f"{route.prefix}{parts.path or '/'}{'?' * bool(parts.query)}{parts.query}",
            urlencode(form) if form else None,
            {**route.headers, **posted, **headers},
            timeout=urllib3.Timeout(connect=timeout_s[0], read=timeout_s[1]),
            retries=_ONCE,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        try:
            yield response
        finally:
            response.close()  # This drops the connection only if the reply was not read to its end.
            response.release_conn()
