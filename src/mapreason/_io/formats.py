"""The version of every stored format, and the one way to stamp and check it. docs/file-formats.md describes each."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .files import atomic_write

if TYPE_CHECKING:
    import pandas as pd


KEY = "format_version"


@dataclass(frozen=True)
class Format:
    """A release opens every `version` up to its own, and refuses a later one."""

    version: int = 1

    def stamp(self, **content: Any) -> dict[str, Any]:
        return {KEY: self.version, **content}

    def check(self, path: Path | str, found: object) -> None:
        """Refuse `path` if the version `found` in it is not one that we know."""
        if not isinstance(found, int) or found > self.version:
            raise InputError(f"{path} was written by a newer mapreason, in format {found}; upgrade mapreason")

    def read_json(self, path: Path, keys: Iterable[str], remedy: str) -> dict[str, Any]:
        """A JSON object that has these `keys`. If it is damaged, the error says `remedy`."""
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            stored = None
        if isinstance(stored, dict) and KEY in stored:
            self.check(path, stored[KEY])
            if stored.keys() >= set(keys):
                return stored
        raise InputError(f"{path} is damaged; {remedy}")

    def write_table(self, table: "pd.DataFrame", path: Path, **about: str) -> None:
        """Write `table` whole as Parquet, without its index. `read_table` gives `about` back in `attrs`."""
        stored, encoded = table.reset_index(drop=True), io.BytesIO()
        stored.attrs = self.stamp(**about)
        stored.to_parquet(encoded, write_page_checksum=True)
        atomic_write(path, encoded.getvalue())

    def read_table(self, path: Path, remedy: str) -> "pd.DataFrame":
        """If the table is damaged, the error says `remedy`."""
        import pandas as pd

        with path.open("rb") as file:
            try:
                table = pd.read_parquet(file, page_checksum_verification=True)
            except (OSError, ValueError, KeyError):
                raise InputError(f"{path} is damaged; {remedy}") from None
        self.check(path, table.attrs.get(KEY, 0))
        return table


BLUEPRINT = Format()
DEAL = Format()
DATASET = Format()
PREDICTIONS = Format()
BATCH = Format()
ITEM_VERSIONS = Format()
SCORES = Format()
MAPQA_SCORES = Format(2)
TRACES = Format()
TRAINING = Format()
VARIANTS = Format()
MATCHER = Format()
STUDY = Format(3)
QUESTION_SET = Format()
SHEETS = Format()
PROPOSALS = Format()
VERDICTS = Format()
RECORD = Format()
# Caches, whose version is in their files' names: a later one starts them afresh.
PLACE_CACHE = Format()
MAP_CACHE = Format()
ZOOM_CACHE = Format(2)
