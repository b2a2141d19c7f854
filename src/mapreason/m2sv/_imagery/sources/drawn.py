"""The default source, which takes no photograph."""

from pathlib import Path
from typing import Literal

from ..rendering_settings import Rendering
from ..source_settings import SourceSettings


class Drawn(SourceSettings):
    """The image is drawn from the extracts."""

    source: Literal["drawn"] = "drawn"

    def open(self, rendering: Rendering, cache: Path) -> None:
        return None
