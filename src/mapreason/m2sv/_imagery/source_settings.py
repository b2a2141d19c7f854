"""What the settings of every imagery source have in common. Reading a profile imports them all, so they stay light."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from ..._core.errors import InputError
from ..._core.keys import secret
from ..._core.settings import Settings
from .rendering_settings import Rendering

if TYPE_CHECKING:
    from .settings import Sources
    from .source import Source

_FORBIDDEN = {
    r"tile\.openstreetmap\.org": "OpenStreetMap bans bulk downloads of its tiles; use `overhead: drawn`",
    r"arcgisonline\.com/.*World_Imagery": "Esri's terms are reported to bar storing World Imagery; use an open service",
    r"[?&][\w-]*(key|token)=[^{]|://[^/]*@": "a profile is copied into notebooks, so put {key} here and set `key_env`",
}


def _permitted(url: str) -> str:
    if not re.match("https?://[^/]", url):
        raise ValueError("an address starts with http:// or https://")
    for pattern, reason in _FORBIDDEN.items():
        if re.search(pattern, url, re.IGNORECASE):
            raise ValueError(reason)
    return url


Url = Annotated[str, AfterValidator(_permitted)]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class SourceSettings(Settings):
    """A subclass gives `source` the name that a profile uses, as a Literal, and has an `open`.

    Three further keys mean the same in every source that has them: `key_env` is the variable that must hold its key,
    `requests_per_second` is divided among shards, and `dollars_per_1000` marks it as paid.
    """

    source: str

    def open(self, rendering: Rendering, cache: Path) -> "Source | None":
        """A StreetSource or an OverheadSource, which can be pickled. It sends no request, and downloads to `cache`."""
        raise NotImplementedError

    def check(self, sources: "Sources", rendering: Rendering) -> None:
        """Raise InputError now for what would stop a build later."""
        if (variable := getattr(self, "key_env", None)) and not secret(variable):
            raise InputError(f"the source '{self.source}' needs a key in the environment variable {variable}")
        if variable and not (secret(variable).isascii() and secret(variable).isprintable()):
            raise InputError(f"{variable} holds characters that no key has; copy it again")


class Credited(SourceSettings):
    """A source whose credit and licence a profile may state."""

    credit: str = ""
    licence: str = Field("", description="Without one, the images are not exported")
