"""What the kinds of task that show a zoomable map have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core.files import file_digest, fingerprint
from .._server.pyramids import OVERVIEW, TILE, Pyramids
from .task import Content, Item, Task

LONGEST_TEXT = 1000


class MapTask(Task):
    """A task whose images are maps of any size. Its items are known by what they show, whatever their ids."""

    def __init__(self, name: str, instructions: Sequence[str], items: pd.DataFrame, maps: Pyramids) -> None:
        self.maps = maps
        self._sizes: dict[Path, tuple[int, int]] = {}
        self._digests: dict[Path, str] = {}
        super().__init__(name, instructions, items)

    @classmethod
    def key(cls, digests: Sequence[str], content: Content) -> str:
        """The fingerprint of an item with these maps and this content."""
        return fingerprint(cls.kind, digests, content)

    def identify(self, name: str, digests: Sequence[str], content: Content) -> str:
        return self.key(digests, content)

    def digest(self, path: Path) -> str:
        if path not in self._digests:
            self._sizes[path], self._digests[path] = self.maps.size(path), file_digest(path)
        return self._digests[path]

    def present(self, item: Item) -> Content:
        sizes = [self._sizes[path] for path in item.images]
        maps = [{"width": width, "height": height, "tile": TILE, "overview": OVERVIEW} for width, height in sizes]
        return self.view(item.content) | {"maps": maps, "longest": LONGEST_TEXT}

    def feedback(self, content: Content) -> Content:
        return {}


def require_text(value: Any, what: str, needed: bool = True) -> None:
    """Raise ValueError unless `value` is text that a person could have typed in a field."""
    if not isinstance(value, str) or len(value) > LONGEST_TEXT or value != value.encode(errors="replace").decode():
        raise ValueError(f"{what} must be text of at most {LONGEST_TEXT:,} characters")
    if needed and not value.strip():
        raise ValueError(f"{what} is empty")
