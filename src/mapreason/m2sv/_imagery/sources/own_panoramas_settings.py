"""The settings of a folder of panoramas."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from ...._core.settings import InputFolder
from ..rendering_settings import Rendering
from ..source_settings import Credited

if TYPE_CHECKING:
    from ..source import StreetSource


class Folder(Credited):
    source: Literal["folder"] = "folder"
    path: InputFolder
    heading_from: Literal["auto", "exif", "xmp"] = "auto"
    declination_deg: float | None = Field(None, ge=-90, le=90, description="Magnetic north, east of true north")

    def open(self, rendering: Rendering, cache: Path) -> "StreetSource":
        from .own_panoramas import FolderViews

        return FolderViews(self, rendering)
