"""GET requests over connections that stay open.

`requests` works out each host's proxy, certificates and .netrc login. The requests themselves go straight to urllib3,
which takes a third of the time.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

MAX_REDIRECTS = 10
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
    def get(self, url: str, headers: Mapping[str, str], timeout_s: tuple[float, float]) -> Iterator[Any]:
        """The response at the end of any redirects, unread. `timeout_s` is for connecting, and for each read."""
        for _ in range(MAX_REDIRECTS + 1):
            response = self._open(url, headers, urllib3.Timeout(connect=timeout_s[0], read=timeout_s[1]))
            try:
                if not (location := response.get_redirect_location()):
                    yield response
                    return
                response.drain_conn()
            finally:
                response.close()  # This drops the connection only if the reply was not read to its end.
                response.release_conn()
            url, earlier = urljoin(url, location), url
            if urlsplit(url)[:2] != urlsplit(earlier)[:2]:
                headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        raise requests.TooManyRedirects

    def _open(self, url: str, headers: Mapping[str, str], timeout: urllib3.Timeout) -> Any:
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        route = self._routes.get(origin) or self._routes.setdefault(origin, _route(origin))
        target = f"{route.prefix}{parts.path or '/'}{'?' * bool(parts.query)}{parts.query}"
        options = {"retries": _ONCE, "redirect": False, "assert_same_host": False, "preload_content": False}
        return route.pool.urlopen("GET", target, headers={**route.headers, **headers}, timeout=timeout, **options)
