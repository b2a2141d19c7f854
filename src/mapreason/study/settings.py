"""The `study` block of a profile."""

import ipaddress
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from .._io.settings import Settings


def is_loopback(host: str) -> bool:
    """Whether `host` can only mean this computer. Names are never looked up, since their owner can repoint them."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Study(Settings):
    """How many items people answer, and who can reach the page."""

    items: int = Field(default=200, ge=1, le=20_000)
    practice: int = Field(default=3, ge=0, le=100)
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8765, ge=0, le=65_535, description="0 takes any free port")
    people: int | None = Field(default=None, ge=1, le=1000, description="how many personal links to make")
    public_url: str | None = Field(default=None, description="where a tunnel or proxy shows the page")
    contact: str = Field(default="", max_length=200, description="whom people ask when a link does not work")

    @field_validator("public_url")
    @classmethod
    def _is_a_web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or set(url) & set("?# "):
            raise ValueError("give an address like https://study.example.org, with no ? or # part")
        # The page's own addresses are relative, so a path must end in a slash.
        return url.rstrip("/") + "/"

    @property
    def shared(self) -> bool:
        """Whether people come by personal links, in place of signing up on the page."""
        return self.people is not None or self.public_url is not None or not is_loopback(self.host)
