"""The `study` block of a profile."""

import ipaddress
import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from .._io.settings import Settings

# These say where and to how many a study is served, and may change. The other keys define it.
SERVING = ("host", "port", "people", "public_url", "contact", "idle_minutes")


def is_loopback(host: str) -> bool:
    """Whether `host` can only mean this computer. Names are never looked up, since their owner can repoint them."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_web_address(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not re.search(r"\s", url)


class Crowd(Settings):
    """One link for everybody, as a recruiting platform such as Prolific needs."""

    id_parameter: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,60}$")
    """The part of the address in which the platform puts each visitor's id, such as `PROLIFIC_PID`."""
    completion_url: str = Field(max_length=2000)
    """Where people go to be paid. A browser is told it only when its person has finished. It can be corrected later."""
    consent: str = Field(default="", max_length=20_000)
    """What people agree to before they begin, as plain text. The page adds a sentence on what it records."""

    @field_validator("completion_url")
    @classmethod
    def _leads_to_a_page(cls, url: str) -> str:
        if not _is_web_address(url):
            raise ValueError("give the whole address, like https://app.prolific.com/submissions/complete?cc=CODE")
        return url

    @field_validator("consent")
    @classmethod
    def _is_no_file_name(cls, text: str) -> str:
        if re.fullmatch(r"\S+\.(txt|md|html?|pdf|docx?)", text.strip()) and "://" not in text:
            raise ValueError("give the text itself, and not the name of a file")
        return text


class Attention(Settings):
    """Easy items that show who is not looking. Everyone gets them among their others, and they count in no score."""

    ids: tuple[str, ...] = ()
    """The items, by id. A plain list in place of this block means the same."""
    where: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """In place of `ids`, the values that easy items have in their columns, such as `{n_options: 2}`."""
    count: int = Field(default=2, ge=1, le=100)
    """How many of the items that `where` matches are used."""
    may_miss: int = Field(default=0, ge=0)
    """How many of them a person can get wrong and still count."""

    @model_validator(mode="after")
    def _names_its_items(self) -> Self:
        if bool(self.ids) == bool(self.where):
            raise ValueError("give either `ids` or `where`")
        if self.may_miss >= (len(set(self.ids)) or self.count):
            raise ValueError("`may_miss` must be less than the number of items, or nobody could fail")
        return self


class Study(Settings):
    """What people are asked, and who can reach the page."""

    items: int = Field(default=200, ge=1, le=20_000)
    """The most scored items that the study has, drawn as a model's `limit` draws them.

    m2sv gives it each junction, or each camera to find, at most once.
    """
    practice: int = Field(default=3, ge=0, le=100)
    """Items with feedback that come first. Their clusters are left out of the scored items."""
    per_person: int | None = Field(default=None, ge=1)
    """How many of the scored items one person gets: those with the fewest answers so far. By default, all."""
    answers_per_item: int | None = Field(default=None, ge=1, le=1000)
    """The study takes nobody new once each item has this many answers from people who finished and paid attention.

    A crowd also waits for five such people, since fewer give no interval.
    """
    attention: Attention | None = None
    """Easy items that check attention."""
    crowd: Crowd | None = None
    """One link for everybody, in place of sign-up or personal links."""
    people: int | None = Field(default=None, ge=1, le=1000)
    """How many personal links to make (30 if the page is shared), or how many places a crowd has.

    By default a crowd has 30, or a quarter more than `answers_per_item` needs if that is more.
    """
    idle_minutes: float = Field(default=30, gt=0)
    """After this long away, a person's place and items are given out again. They can still come back and finish."""
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on. `0.0.0.0` opens the page to your network."""
    port: int = Field(default=8765, ge=0, le=65_535)
    """The port to listen on. 0 takes any free one, and the same one at the next start if it can."""
    public_url: str | None = None
    """Where a tunnel or proxy shows the page. A proxy may strip its path or pass it on."""
    contact: str = Field(default="", max_length=200)
    """Whom a page tells people to ask when their link does not work."""

    @field_validator("attention", mode="before")
    @classmethod
    def _takes_a_list_of_ids(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"ids": given} if given else None
        return given

    @field_validator("public_url")
    @classmethod
    def _is_a_web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not _is_web_address(url) or set(url) & set("?#"):
            raise ValueError("give an address like https://study.example.org, with no ? or # part")
        # The page's own addresses are relative, so a path must end in a slash.
        return url.rstrip("/") + "/"

    @property
    def shared(self) -> bool:
        """Whether people come by a link, in place of signing up on the page."""
        return bool(self.people or self.public_url or self.crowd) or not is_loopback(self.host)

    @property
    def spreads_items(self) -> bool:
        """Whether the items that a person gets depend on what others have answered."""
        return bool(self.per_person or self.answers_per_item)

    def gives_few_of(self, items: int) -> bool:
        """Whether a person gets only some of so many scored `items`."""
        return self.per_person is not None and self.per_person < items

    def is_crowd(self, items: int) -> bool:
        """Whether the people of a study of so many scored `items` are scored as one run."""
        return self.crowd is not None or self.gives_few_of(items)
