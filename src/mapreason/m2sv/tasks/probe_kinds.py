"""The probes that we ship, each a function from items to items. Every profile imports this, so it stays light."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from PIL import Image, ImageDraw, ImageOps

from ..._io.files import fingerprint
from ...osm import Cues
from ..geometry import compass
from ..imagery.arrows import draw_arrows

if TYPE_CHECKING:
    import pandas as pd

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
class Context:
    """What a probe has besides its items. `draw(change, path, *details)` gives the path of `change(image, *details)`.

    `others` are all the benchmark's items, which may lend their views.
    """

    draw: Callable[..., Path]
    seed: int
    others: Sequence[Row]
    redrawing: Redraws | None = None


Change = Callable[["pd.DataFrame", Context], "pd.DataFrame"]
Expectation = Literal["control", "no change", "left and right", "aid", "cue"]


class Probe(NamedTuple):
    """It may need the arrows' "directions", or the bare "map" too, or the "scene" that the items were drawn from."""

    change: Change
    expectation: Expectation
    needs: Literal["", "directions", "map", "another junction", "scene"] = ""


def _one_by_one(change: Callable[..., Row], *settings: Any) -> Change:
    """The probe that gives each item the columns of `change(item, context, *settings)`."""

    def probe(items: "pd.DataFrame", context: Context) -> "pd.DataFrame":
        changed = [change(item, context, *settings) for item in items.to_dict("records")]
        return items.assign(**{column: [each[column] for each in changed] for column in changed[0]})

    return probe


def _azimuths(item: Row) -> list[float]:
    return [float(each) for each in item["azimuths"]]


def _map_only(item: Row, context: Context) -> Row:
    return {"image_sv": context.draw(blank, item["image_sv"])}


def _view_only(item: Row, context: Context) -> Row:
    return {"image_map": context.draw(arrows_alone, item["image_map"], _azimuths(item), list(item["labels"]))}


def _other_view(item: Row, context: Context) -> Row:
    """Drawn without regard to the answer, so that no model can beat chance by looking at it."""
    chance = random.Random(f"view {context.seed} {item['id']}")
    while True:
        lender = context.others[int(chance.random() * len(context.others))]
        if lender["cluster"] != item["cluster"]:
            return {"image_sv": lender["image_sv"]}


def _letters(item: Row, context: Context) -> Row:
    """A shift round the alphabet leaves no arrow with its old letter."""
    letters = sorted(item["labels"])
    shift = 1 + int(fingerprint(context.seed, "letters", item["cluster"]), 16) % (len(letters) - 1)
    renamed = dict(zip(letters, letters[shift:] + letters[:shift], strict=True))
    labels = [renamed[letter] for letter in item["labels"]]
    drawn = context.draw(turned_map, item["image_base"], 0, _azimuths(item), labels)
    return {"labels": labels, "answer": renamed[item["answer"]], "image_map": drawn}


def _turn(item: Row, context: Context, clockwise: int) -> Row:
    turned = [compass(azimuth + clockwise) for azimuth in _azimuths(item)]
    drawn = context.draw(turned_map, item["image_base"], clockwise, turned, list(item["labels"]))
    return {"azimuths": turned, "image_map": drawn}


def _view_mirrored(item: Row, context: Context) -> Row:
    return {"image_sv": context.draw(mirror, item["image_sv"])}


def _both_mirrored(item: Row, context: Context) -> Row:
    mirrored = [compass(-azimuth) for azimuth in _azimuths(item)]
    drawn = context.draw(mirrored_map, item["image_base"], mirrored, list(item["labels"]))
    return {"azimuths": mirrored, "image_map": drawn} | _view_mirrored(item, context)


def _map_for_each_option(item: Row, context: Context, heading_up: bool) -> Row:
    azimuths = _azimuths(item)
    shown = [0.0] * len(azimuths) if heading_up else azimuths
    maps = [
        context.draw(option_map, item["image_base"], after - before, after, letter)
        for letter, before, after in sorted(zip(item["labels"], azimuths, shown, strict=True))
    ]
    return {"azimuths": shown, "images": [*maps, item["image_sv"]]}


def _with_cues(item: Row, context: Context, changes: Row) -> Row:
    assert context.redrawing
    return context.redrawing.add(item, changes)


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
PROBES = {
    "map_only": Probe(_one_by_one(_map_only), "control"),
    "view_only": Probe(_one_by_one(_view_only), "control", needs="directions"),
    "other_view": Probe(_one_by_one(_other_view), "control", needs="another junction"),
    "letters": Probe(_one_by_one(_letters), "no change", needs="map"),
    **{name: Probe(_one_by_one(_turn, degrees), "no change", needs="map") for name, degrees in TURNS.items()},
    "both_mirrored": Probe(_one_by_one(_both_mirrored), "no change", needs="map"),
    "view_mirrored": Probe(_one_by_one(_view_mirrored), "left and right"),
    "north_up": Probe(_one_by_one(_map_for_each_option, False), "aid", needs="map"),
    "heading_up": Probe(_one_by_one(_map_for_each_option, True), "aid", needs="map"),
    **{name: Probe(_one_by_one(_with_cues, cues), "cue", needs="scene") for name, cues in CUE_CHANGES.items()},
}


def idle_probes(cues: Cues) -> set[str]:
    """Those that would change nothing in items that are drawn under `cues`."""
    now = cues.model_dump().items()
    return {name for name, changes in CUE_CHANGES.items() if changes.items() <= now}
