"""What requests that have not been sent may cost."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

from .._io.pictures import read_header
from .budget import BATCH_SHARE, MOST_TOKENS_PER_IMAGE, is_counted, text_bytes
from .log import Row
from .models import Model
from .request import Request

# Each pair is a low and a high assumption. Providers charge an image by its pixels, or a flat count.
BYTES_PER_TOKEN, PIXELS_PER_TOKEN, FLAT_IMAGE_TOKENS, OUTPUT_TOKENS = (5, 3), (1400, 750), (258, 1120), (5, 8000)
MIN_LOGGED, SPREAD = 10, 1.5
ASSUMPTIONS = (
    f"Assumed tokens: {BYTES_PER_TOKEN[1]} to {BYTES_PER_TOKEN[0]} bytes of text each; an image from "
    f"{FLAT_IMAGE_TOKENS[0]} or fewer to {FLAT_IMAGE_TOKENS[1]:,} or more, by its pixels; a reply from "
    f"{OUTPUT_TOKENS[0]} to `max_tokens`, or to {OUTPUT_TOKENS[1]:,}. Once a run has logged {MIN_LOGGED} replies, "
    f"their counts are used, with the length of a reply within a factor of {SPREAD:g} of their mean."
)


class Rates:
    """A model's tokens, learnt from its `logged` rows if they are enough. `asked` has the requests of some of them.

    An image that is yet to be made is taken as one of its tiles, or else as `side` pixels square.
    """

    def __init__(self, model: Model, logged: Sequence[Row], asked: dict[str, Request], side: int) -> None:
        self._model, self._side, self._pixels = model, model.tile_size or side, cache(self._pixels_of)
        counted = [row for row in logged if row["status"] != "error" and is_counted(row)]
        self.is_learnt = len(counted) >= MIN_LOGGED
        limit = model.token_limit()
        self._output: Sequence[float] = (min(OUTPUT_TOKENS[0], limit or 5), limit or OUTPUT_TOKENS[1])
        self._input_ratios: list[float] = []
        if self.is_learnt:
            mean = fmean(row["output_tokens"] for row in counted)
            self._output = (mean / SPREAD, min(mean * SPREAD, max(mean, limit or mean * SPREAD)))
            known = (row for row in counted[:1000] if row["key"] in asked)
            self._input_ratios = [row["input_tokens"] / self._assumed(asked[row["key"]], True) for row in known]

    def dollars(self, requests: Sequence[Request], high: bool) -> float | None:
        """The low or the `high` end, or None for a model with no prices."""
        if self._input_ratios:
            ratio = (max if high else min)(self._input_ratios)
            sent = ratio * sum(self._assumed(each, True) for each in requests)
        else:
            sent = sum(self._assumed(each, high) for each in requests)
        price = self._model.dollars(round(sent), round(self._output[high] * len(requests)))
        return price and price * (BATCH_SHARE if self._model.in_batches() else 1)

    def _assumed(self, request: Request, high: bool) -> float:
        if getattr(self._model, "detail", None) == "low" and not high:
            images: float = 85 * len(request.all_images)
        else:
            by_pixels = (self._pixels(path) / PIXELS_PER_TOKEN[high] for path in request.all_images)
            each = ((max if high else min)(tokens, FLAT_IMAGE_TOKENS[high]) for tokens in by_pixels)
            images = sum(min(tokens, MOST_TOKENS_PER_IMAGE) for tokens in each)
        return 1 + text_bytes(request) / BYTES_PER_TOKEN[high] + images

    def _pixels_of(self, path: Path) -> float:
        width, height = read_header(path).size if path.exists() else (self._side, self._side)
        shrunk = min(1, (getattr(self._model, "image_size", None) or max(width, height)) / max(width, height))
        return width * height * shrunk**2
