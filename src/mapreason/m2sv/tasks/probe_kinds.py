"""The kinds of probe. Every profile imports this, so it stays light."""

import pkgutil
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from PIL import Image, ImageDraw, ImageOps

from ..._io.files import fingerprint
from ...osm import Cues
from ..geometry import compass
from ..imagery.arrows import draw_arrows

# What probes do to an image. Angles are in degrees, clockwise from the top of the map.
#
# Stored images are named after these functions, so one that is renamed is drawn again.

GREY = (128, 128, 128)


def blank(image: Image.Image) -> Image.Image:
    return Image.new("RGB", image.size, GREY)


def mirror(image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image)


def arrows_alone(image: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(Image.new("RGB", (min(image.size),) * 2, GREY), azimuths, labels)


def turned_map(base: Image.Image, clockwise: float, azimuths: list[float], labels: list[str]) -> Image.Image:
    """The arrows are drawn afterwards, so that their letters stay upright."""
    return draw_arrows(base.rotate(-clockwise, Image.Resampling.BICUBIC), azimuths, labels)


def mirrored_map(base: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(ImageOps.mirror(base), azimuths, labels)


def option_map(base: Image.Image, clockwise: float, azimuth: float, letter: str) -> Image.Image:
    """Cut to a disc, so that it shows the same ground however it is turned."""
    disc = Image.new("L", base.size)
    ImageDraw.Draw(disc).ellipse((0, 0, base.width - 1, base.height - 1), 255)
    return Image.composite(turned_map(base, clockwise, [azimuth], [letter]), blank(base), disc)


# The probes: how each changes an item, and what that should do to the answer.
#
# Azimuths are degrees clockwise from the top of the map. In every copy `azimuths[i]` and `labels[i]` still describe the
# item's arm i, so a choice can be traced back to its road.

Row = dict[str, Any]
TURNS = {"turn_90": 90, "turn_180": 180, "turn_270": 270}


class Redraws(Protocol):
    def add(self, row: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The path of each of an item's images under the `changes` of cues."""


@dataclass(frozen=True)
class Original:
    """An `item` to be changed. `draw(drawing, image, *details)` gives the path of that image once drawn on."""

    item: Row
    others: Sequence[Row]
    seed: int
    draw: Callable[..., Path]
    redrawing: Redraws | None = None

    @property
    def azimuths(self) -> list[float]:
        return [float(each) for each in self.item["azimuths"]]

    @property
    def labels(self) -> list[str]:
        return list(self.item["labels"])


class Probe(NamedTuple):
    """`change` gives the columns in which a copy differs. One in a file of its own is named "module:function".

    It may need the arrows' "directions", or the bare "map" too, or the "scene" that the item was drawn from.
    """

    name: str
    change: Callable[[Original], Row] | str
    expectation: Literal["control", "no change", "left and right", "aid", "cue"]
    needs: Literal["", "directions", "map", "another junction", "scene"] = ""

    def of(self, original: Original) -> Row:
        change = pkgutil.resolve_name(f"{__package__}.{self.change}") if isinstance(self.change, str) else self.change
        return change(original)


def _map_only(original: Original) -> Row:
    return {"image_sv": original.draw(blank, original.item["image_sv"])}


def _view_only(original: Original) -> Row:
    map_file = original.item["image_map"]
    return {"image_map": original.draw(arrows_alone, map_file, original.azimuths, original.labels)}


def _other_view(original: Original) -> Row:
    """Drawn without regard to the answer, so that no model can beat chance by looking at it."""
    item, others = original.item, original.others
    draw = random.Random(f"view {original.seed} {item['id']}").random
    while (lender := others[int(draw() * len(others))])["cluster"] == item["cluster"]:
        pass
    return {"image_sv": lender["image_sv"]}


def _letters(original: Original) -> Row:
    """A shift round the alphabet leaves no arrow with its old letter."""
    item, letters = original.item, sorted(original.labels)
    shift = 1 + int(fingerprint(original.seed, "letters", item["cluster"]), 16) % (len(letters) - 1)
    renamed = dict(zip(letters, letters[shift:] + letters[:shift], strict=True))
    labels = [renamed[letter] for letter in original.labels]
    drawn = original.draw(turned_map, item["image_base"], 0, original.azimuths, labels)
    return {"labels": labels, "answer": renamed[item["answer"]], "image_map": drawn}


def _turn(clockwise: int, original: Original) -> Row:
    turned = [compass(azimuth + clockwise) for azimuth in original.azimuths]
    drawn = original.draw(turned_map, original.item["image_base"], clockwise, turned, original.labels)
    return {"azimuths": turned, "image_map": drawn}


def _view_mirrored(original: Original) -> Row:
    return {"image_sv": original.draw(mirror, original.item["image_sv"])}


def _both_mirrored(original: Original) -> Row:
    mirrored = [compass(-azimuth) for azimuth in original.azimuths]
    drawn = original.draw(mirrored_map, original.item["image_base"], mirrored, original.labels)
    return {"azimuths": mirrored, "image_map": drawn} | _view_mirrored(original)


def _map_for_each_option(heading_up: bool, original: Original) -> Row:
    shown = [0.0] * len(original.azimuths) if heading_up else original.azimuths
    maps = [
        original.draw(option_map, original.item["image_base"], after - before, after, letter)
        for letter, before, after in sorted(zip(original.labels, original.azimuths, shown, strict=True))
    ]
    return {"azimuths": shown, "images": [*maps, original.item["image_sv"]]}


def _with_cues(changes: Row, original: Original) -> Row:
    assert original.redrawing
    return original.redrawing.add(original.item, changes)


_THINGS = ("buildings", "trees", "markings", "land_cover")
_NUISANCES = {"parked_cars": (0.5, 0), "shadows": (True, False), "changes": (0.2, 0)}
# What each probe of a cue sets in `rendering.cues`. One that would change nothing is not run.
CUE_CHANGES: dict[str, Row] = {
    **{f"{walls}_walls": {"wall_colours": walls} for walls in ("matched", "unrelated")},
    **{f"no_{thing}": {thing: "neither"} for thing in _THINGS},
    "roads_only": dict.fromkeys(_THINGS, "neither"),
    **{f"no_{name}": {name: off} for name, (_, off) in _NUISANCES.items()},
    **{f"with_{name}": {name: on} for name, (on, _) in _NUISANCES.items()},
}
_ROWS = (
    Probe("map_only", _map_only, "control"),
    Probe("view_only", _view_only, "control", needs="directions"),
    Probe("other_view", _other_view, "control", needs="another junction"),
    Probe("letters", _letters, "no change", needs="map"),
    *(Probe(name, partial(_turn, degrees), "no change", needs="map") for name, degrees in TURNS.items()),
    Probe("both_mirrored", _both_mirrored, "no change", needs="map"),
    Probe("view_mirrored", _view_mirrored, "left and right"),
    Probe("north_up", partial(_map_for_each_option, False), "aid", needs="map"),
    Probe("heading_up", partial(_map_for_each_option, True), "aid", needs="map"),
    *(Probe(name, partial(_with_cues, changes), "cue", needs="scene") for name, changes in CUE_CHANGES.items()),
)
PROBES = {probe.name: probe for probe in _ROWS}


def idle_probes(cues: Cues) -> set[str]:
    """Those that would change nothing in items that are drawn under `cues`."""
    now = cues.model_dump().items()
    return {name for name, changes in CUE_CHANGES.items() if changes.items() <= now}
