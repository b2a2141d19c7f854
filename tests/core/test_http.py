"""The HTTP client's limits, against a loopback server."""

import gzip
import time

import pytest
from fake_servers import serving

from mapreason._io import http


class Small(http.HttpClient):
    attempts, max_bytes, timeout_s = 1, 1000, (5, 0.2)

    def headers(self):
        return {"Authorization": "Bearer hush"}


@pytest.mark.parametrize(
    ("respond", "fault", "words"),
    [
        (lambda: bytes(1001), http.UnavailableError, "over the limit"),
        (lambda: (200, gzip.compress(bytes(9000)), {"Content-Encoding": "gzip"}), http.UnavailableError, "over the"),
        (lambda: (302, b"", {"Location": "/again"}), http.UnavailableError, "too many redirects"),
        (lambda: (200, b"half", {"Content-Length": 8}), http.BusyError, "ChunkedEncodingError"),
        (lambda: time.sleep(0.5) or b"late", http.SilentError, "ReadTimeout"),
    ],
)
def test_a_reply_past_a_limit_is_refused_without_its_address(respond, fault, words):
    with serving(lambda request: respond()) as server, pytest.raises(fault, match=words) as raised:
        Small().download(f"{server.url}/?key=hush")
    assert "hush" not in str(raised.value)


def test_a_token_wins_over_a_login_and_no_cookie_is_kept(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ana password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with serving(lambda request: (200, b"found", {"Set-Cookie": "seen=1"})) as server:
        client = Small()
        assert [client.download(server.url) for _ in range(2)] == [b"found"] * 2
    assert server.seen[1].headers["Authorization"] == "Bearer hush" and "Cookie" not in server.seen[1].headers
