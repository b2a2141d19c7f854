"""Changed copies of items, each with the images, arrows and right answer that follow from its change.

Azimuths are degrees clockwise from the top of the map. In every copy `azimuths[i]` and `labels[i]` still describe the
item's arm i, so a choice can be traced back to its road.
"""

import io
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image, ImageDraw, ImageOps

from .._files import file_digest, fingerprint, write_whole
from .._progress import progress
from ._arrows import ARROWS_VERSION, draw_arrows
from ._dataset_stored import is_whole
from ._geometry import compass

# Raise this whenever the same probe of the same item would be drawn differently.
PROBES_VERSION = 1
TURNS = {"turn_90": 90, "turn_180": 180, "turn_270": 270}
AIDS = ("north_up", "heading_up")
NEED_BASE = ("letters", *TURNS, "both_mirrored", *AIDS)
GREY = (128, 128, 128)
JPEG_QUALITY = 90

Row = dict[str, Any]


def obstacle(probe: str, items: pd.DataFrame) -> str:
    """Why `probe` cannot be made of these items, or nothing if it can."""
    if probe in NEED_BASE and ("image_base" not in items or items["image_base"].isna().any()):
        return "it needs the map without arrows, and this data set has its arrows burnt in"
    if probe in (*NEED_BASE, "view_only") and items["azimuths"].isna().any():
        return "it needs the arrows' directions, and some items have none"
    if probe == "other_view" and items["cluster"].nunique() < 2:
        return "it needs a second junction"
    return ""


def variants(items: pd.DataFrame, probes: Sequence[str], count: int, folder: Path, seed: int) -> pd.DataFrame:
    """A row for each of the first `count` items and each probe, whose `images` are all in `folder` or the data set.

    `item` is the id of the original. The other items only lend their views.
    """
    images, rows = _Images(folder), items.to_dict("records")
    copies = [
        {**row, **_changes(probe, row, rows, images, seed), "id": f"{row['id']}/{probe}", "item": row["id"]}
        | {"probe": probe}
        for row in rows[:count]
        for probe in probes
    ]
    images.make()
    return pd.DataFrame([{"images": [each["image_map"], each["image_sv"]], **each} for each in copies])


def _changes(probe: str, item: Row, others: list[Row], images: "_Images", seed: int) -> Row:
    view = item["image_sv"]
    if probe == "map_only":
        return {"image_sv": images.add(_blank, view)}
    if probe == "view_mirrored":
        return {"image_sv": images.add(_mirror, view)}
    if probe == "other_view":
        # Drawn without regard to the answer, so that no model can beat chance by looking at it.
        draw = random.Random(f"view {seed} {item['id']}").random
        while (lender := others[int(draw() * len(others))])["cluster"] == item["cluster"]:
            pass
        return {"image_sv": lender["image_sv"]}

    azimuths, labels = [float(each) for each in item["azimuths"]], list(item["labels"])
    if probe == "view_only":
        return {"image_map": images.add(_arrows_alone, item["image_map"], azimuths, labels)}
    base = item["image_base"]
    if probe == "letters":
        # A shift round the alphabet leaves no arrow with its old letter.
        letters = sorted(labels)
        shift = 1 + int(fingerprint(seed, "letters", item["cluster"]), 16) % (len(letters) - 1)
        renamed = dict(zip(letters, letters[shift:] + letters[:shift], strict=True))
        labels = [renamed[letter] for letter in labels]
        changed = {"labels": labels, "answer": renamed[item["answer"]]}
        return changed | {"image_map": images.add(_turned_map, base, 0, azimuths, labels)}
    if probe in TURNS:
        turned = [compass(azimuth + TURNS[probe]) for azimuth in azimuths]
        return {"azimuths": turned, "image_map": images.add(_turned_map, base, TURNS[probe], turned, labels)}
    if probe == "both_mirrored":
        mirrored = [compass(-azimuth) for azimuth in azimuths]
        changed = {"azimuths": mirrored, "image_sv": images.add(_mirror, view)}
        return changed | {"image_map": images.add(_mirrored_map, base, mirrored, labels)}
    shown = [0.0] * len(azimuths) if probe == "heading_up" else azimuths
    maps = [
        images.add(_option_map, base, after - before, after, letter)
        for letter, before, after in sorted(zip(labels, azimuths, shown, strict=True))
    ]
    return {"azimuths": shown, "images": [*maps, view]}


def _blank(image: Image.Image) -> Image.Image:
    return Image.new("RGB", image.size, GREY)


def _mirror(image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image)


def _arrows_alone(image: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(Image.new("RGB", (min(image.size),) * 2, GREY), azimuths, labels)


def _turned_map(base: Image.Image, clockwise: float, azimuths: list[float], labels: list[str]) -> Image.Image:
    """The arrows are drawn afterwards, so that their letters stay upright."""
    return draw_arrows(base.rotate(-clockwise, Image.Resampling.BICUBIC), azimuths, labels)


def _mirrored_map(base: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(ImageOps.mirror(base), azimuths, labels)


def _option_map(base: Image.Image, clockwise: float, azimuth: float, letter: str) -> Image.Image:
    """Cut to a disc, so that it shows the same ground however it is turned."""
    disc = Image.new("L", base.size)
    ImageDraw.Draw(disc).ellipse((0, 0, base.width - 1, base.height - 1), 255)
    return Image.composite(_turned_map(base, clockwise, [azimuth], [letter]), _blank(base), disc)


class _Images:
    """Derived images, named by what shapes them, so that each is made once and no name tells an answer."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._digest = folder, cache(file_digest)
        self._wanted: dict[Path, Callable[[], None]] = {}

    def add(self, change: Callable[..., Image.Image], source: Path, *details: object) -> Path:
        name = fingerprint(PROBES_VERSION, ARROWS_VERSION, change.__name__, self._digest(source), details)
        path = self._folder / f"{name}.jpg"
        self._wanted[path] = partial(_save, path, change, source, details)
        return path

    def make(self) -> None:
        missing = [job for path, job in self._wanted.items() if not is_whole(path)]
        pool = ThreadPoolExecutor(4)
        try:
            done = pool.map(lambda job: job(), missing)
            list(progress(done, description="Drawing probes", total=len(missing), unit="image"))
        finally:
            pool.shutdown(cancel_futures=True)


def _save(path: Path, change: Callable[..., Image.Image], source: Path, details: Iterable[object]) -> None:
    with Image.open(source) as image:
        change(image.convert("RGB"), *details).save(
            encoded := io.BytesIO(), "JPEG", quality=JPEG_QUALITY, subsampling=0
        )
    write_whole(path, encoded.getvalue())
