"""Where an item's two images come from."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from PIL import Image

from .rendering_settings import Rendering

# An image whose `info` has this key is stored as those very bytes, and not compressed a second time.
ORIGINAL_JPEG = "original_jpeg"
DRAWN_CREDIT = "Drawn from data © OpenStreetMap contributors, ODbL 1.0 (openstreetmap.org/copyright)"

Item = Mapping[str, Any]  # A row of a blueprint.
View = Literal["overhead", "street"]


class Imagery(Protocol):
    """A source of images for `build_dataset`, which pickles it for its worker processes.

    Its images are exported only if it also has a `licence`: a name such as "CC-BY-4.0", or a method from an item
    to one.
    """

    source: Literal["rendered", "photographs"]
    settings: Rendering

    def overhead(self, item: Item) -> Image.Image:
        """A square, north-up image centred on the item's `lat` and `lng`, without arrows."""

    def street_view(self, item: Item) -> Image.Image:
        """The view from the item's `sv_lat` and `sv_lng` along `answer_heading`, in degrees clockwise from north."""

    def fingerprint(self, item: Item, view: View) -> str:
        """A digest of everything that shapes one of the two images, found without making it."""

    def credit(self, item: Item) -> str:
        """The attribution and licence that must travel with the item's images."""
