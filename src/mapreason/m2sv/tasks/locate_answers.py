"""How a camera's position and heading are asked for, read and measured."""

import bisect
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ...evaluation import BOX, REACH, RETRACTION, clean_reply, is_supposed
from ...stats import accuracy_table
from ..geometry import compass
from ..imagery.arrows import _font

# The labelled grid and the scale bar that a map gets in place of arrows.

GRID_VERSION = 1  # Raise it with any change to what is drawn.
_INK, _LINE = (20, 20, 20), (0, 20, 70, 90)


def grid_step(width_m: int) -> int:
    """The metres between lines: a round number that gives ten squares a side at most."""
    return next(step for step in (10, 20, 25, 50, 100, 200, 250, 500) if width_m <= 10 * step)


def border(side: int) -> int:
    """The pixels of margin round `side` pixels of ground. Lettering grows with the map, which a model may shrink."""
    return max(40, side // 16)


def extent(width_m: int, side: int) -> list[float]:
    """The left, right, bottom and top of a map with its margins, in metres from its south-west corner."""
    margin = width_m * border(side) / side
    return [-margin, width_m + margin, -margin, width_m + margin]


def with_grid(ground: Image.Image, width_m: int) -> Image.Image:
    """A north-up square of ground with the metres east, x, along its top and bottom, and north, y, up its sides."""
    side, step = ground.width, grid_step(width_m)
    edge, far = border(side), border(side) + side
    sheet = Image.new("RGB", (far + edge,) * 2, "white")
    sheet.paste(ground, (edge, edge))
    pen, font = ImageDraw.Draw(sheet, "RGBA"), _font(min(0.3 * edge, side / 30))
    thick, gap = max(1, round(side / 1100)), edge / 10
    for metres in range(0, width_m + 1, step):
        x, y = edge + side * metres / width_m - 0.5, far - side * metres / width_m - 0.5
        pen.line((x, edge, x, far), _LINE, thick)
        pen.line((edge, y, far, y), _LINE, thick)
        places = {"md": (x, edge - gap), "ma": (x, far + gap), "rm": (edge - gap, y), "lm": (far + gap, y)}
        for anchor, at in places.items():
            pen.text(at, str(metres), _INK, font, anchor)
    pen.rectangle((edge - thick, edge - thick, far + thick - 1, far + thick - 1), outline=_INK, width=thick)
    low, bar = far + 0.74 * edge, side * step / width_m
    pen.rectangle((edge, low - gap / 2, edge + bar, low + gap / 2), _INK)
    pen.text((edge + bar + 2 * gap, low), f"{step} m", _INK, font, "lm")
    pen.text((far, low), "x: metres east", _INK, font, "rm")
    pen.text((gap, 0.26 * edge), "y: metres north", _INK, font, "lm")
    pen.text((far, 0.26 * edge), "North is up", _INK, font, "rm")
    return sheet


# Other ways to write a position or a heading, turned into plain metres and degrees clockwise from north.

_BEARINGS = {"n": 0, "e": 90, "s": 180, "w": 270}
_DECIMAL, _CARDINAL = r"(?<![\w.])\d{1,4}(?:\.\d{1,20})?", "north|south|east|west"
_SPACED_THOUSANDS = re.compile(r"(?<![\w.,])([1-9]) (\d{3})(?!\d| ?°| ?deg)")
_EXPONENT = re.compile(rf"(?i)({_DECIMAL})e([+-]?0?[0-3])(?!\d)")
_KILOMETRES = re.compile(rf"(?i)((?<![\w.])\d,\d{{1,3}}|{_DECIMAL}) ?(?:km|kilomet(?:re|er)s?)\b")
_QUADRANT = re.compile(r"\b(?P<base>[NS]) ?(?P<angle>\d\d?(?:\.\d{1,20})?) ?(?:°|deg(?:rees?)?)? ?(?P<side>[EW])\b")
_TURNED = re.compile(
    rf"(?i)(?P<angle>{_DECIMAL}) ?(?:°|deg(?:rees?)?) ?(?P<side>{_CARDINAL}) of (?P<base>{_CARDINAL})\b"
)
# What stands between a label and a further equals sign is working, as in "x = 100 + 25 = 125".
_WORKING = re.compile(
    r"""(?ix) (?<=[=:≈]) (?:(?!\b(?:x|y|h|heading|bearing|direction|easting|northing)\b)[^,;:=≈\n]){0,60}?
    (?:(?<![a-z_])\d|[)°]|\d\ ?(?:m|deg\w*))\ ?[=≈] (?=\ ?-?\d[\d.,]*+(?!\ ?(?:ft|feet|px|pix|rad|mi|yd|yard|%)))"""
)
_AMOUNT, _UNIT = r"(?:[1-9],\d{3}(?!\d)|\d{1,5})(?:\.\d{1,20})?+", r"(?: ?(?:k?m\b|°|deg(?:rees)?\b))?"
_TWO = re.compile(
    rf"(?i)(?P<between>between )?(?<![\w.])(?P<low>{_AMOUNT}){_UNIT}"
    rf"(?P<link> ?(?:[-~]|[+*/×÷·] ?\(?|\\times|\\cdot) ?| (?:to|or| |(?(between)and|to)) ?)(?P<high>{_AMOUNT})(?!\d)"
)
# Stands for a sum that is not worked out, or a choice of two. No map is this wide.
UNSETTLED = 99999
WIDEST_RANGE = 180
_CELL = r" ?([^|\n]{1,40}?) ?\|"
_TABLE = re.compile(rf"(?i)\|(?= ?x\b)(?![^\n]{{0,120}}km){_CELL * 3} ?\n[-|: ]{{3,120}}\n\|{_CELL * 3}(?! ?\n\|)")


def plainly(text: str) -> str:
    """`text` with "1 250", "1.25e3" and "1.25 km" as 1250, "S 45° W" as 225°, and a one-row table as pairs.

    A sum becomes its stated result, and a range its middle. Any other two numbers in place of one become UNSETTLED.
    """
    text = _TABLE.sub(r"\1=\4, \2=\5, \3=\6", _SPACED_THOUSANDS.sub(r"\1\2", text))
    text = _EXPONENT.sub(lambda found: _scaled(found[1], int(found[2])), text)
    text = _TWO.sub(_middle, _WORKING.sub("", text))
    text = _KILOMETRES.sub(lambda found: f"{_scaled(found[1], 3)} m", text)
    return _TURNED.sub(_bearing, _QUADRANT.sub(_bearing, text))


def _middle(found: re.Match[str]) -> str:
    low, high = (Decimal(found[name].replace(",", "")) for name in ("low", "high"))
    is_range = found["link"].strip().lower() in ("-", "~", "to", "and")
    # From 10° to 350° may go either way round, and "10 - 350" may be a subtraction.
    return f"{(low + high) / 2:f}" if is_range and low < high <= low + WIDEST_RANGE else str(UNSETTLED)


def _scaled(number: str, power: int) -> str:
    return f"{Decimal(number.replace(',', '.')).scaleb(power):f}"


def _bearing(found: re.Match[str]) -> str:
    base, side = (_BEARINGS[found[name][0].lower()] for name in ("base", "side"))
    sense = 1 if (side - base) % 360 == 90 else -1
    return f"{compass(base + sense * float(found['angle'])):g}°"


# The question, and reading a position and a heading from a reply.
#
# A reply may be megabytes of one character, so no pattern here may scan far and then fail.

PROMPT = (
    "The first image is an overhead map, {width} m wide and {width} m high, with north at the top. Its grid has a line "
    "every {step} m. x is metres east of the map's left edge, and y is metres north of its bottom edge; both are "
    "labelled in the margins. The second image is a street view{span}.\n\n"
    "The camera stands on or beside a road, and may be anywhere on the map. It need not look straight along its road. "
    "Compare lasting things, such as buildings, trees, open ground and the shape of the roads. Ignore things that come "
    "and go, such as vehicles, people, shadows and weather.\n\n"
    "Where is the camera, and which way does the middle of the view face? Give the heading in degrees clockwise from "
    "north: 0 is north, 90 east, 180 south and 270 west. Reason step by step, then end with your best guess, as "
    '"Final answer: x=X, y=Y, heading=H".'
)
# Two answers this close count as one in a vote.
AGREE_M, AGREE_DEG = 10, 20
# An answer is looked for in this many characters from the end.
TAIL = 20_000


class Pose(NamedTuple):
    """Metres east and north of a map's south-west corner, and degrees clockwise from north, or NaN if not given."""

    x: float
    y: float
    heading: float

    def __str__(self) -> str:
        return f"x={self.x:.1f}, y={self.y:.1f}, heading={self.heading:.1f}"


def prompt(width_m: int, fov: float) -> str:
    span = "" if math.isnan(fov) else f", which spans {fov:g}° from side to side"
    return PROMPT.format(width=width_m, step=grid_step(width_m), span=span)


_THOUSANDS, _ENDS = r"[1-9],\d{3}(?:\.\d{1,20})?", r"(?!\.?\d|e[+-]?\d)"
_PLAIN = rf"[+-]?\d{{1,5}}(?:\.\d{{1,20}})?{_ENDS}"
# After a label, a comma is part of the number. In a list it is so only if a space sets "1,250" off from its neighbour.
_NUMBER = rf"[+-]?(?:{_THOUSANDS}|\d{{1,5}}(?:[.,]\d{{1,20}})?){_ENDS}"
_LISTED = rf"(?:{_THOUSANDS}(?= ?m|[,;] )|(?<=[,;] ){_THOUSANDS}(?!\d|,\d)|{_PLAIN})"
_IS = r"""(?:[\s"':=≈~|]|\((?:[a-z ]{1,30}|°)\)|\b(?:is|of|at|about|around|roughly|approx\w{0,7}\.?)(?![a-z])){0,12}"""
_METRES, _DEGREES = r"(?: ?(?:met(?:re|er)s?|m)\b)?", r"(?: ?(?:°|deg(?:rees?)?\b))?"
_AXIS = rf"""(?<![a-z\d])(?P<axis>[xy](?:[ _-]?(?:coordinate|position|m)\b)?|(?:east|north)(?:ing|(?="? ?[:=]))){_IS}"""
_COORDINATE = re.compile(
    rf"(?i){_AXIS}(?P<value>{_NUMBER})|(?<![\w.,])(?P<before>{_NUMBER}) ?m(?:et\w+)? (?P<side>east|north)\b"
)
_LIST = re.compile(
    rf"(?im)(?:(?<=[(\[])|(?<=final answer)[\s:]{{0,6}}|\A) ?({_LISTED}){_METRES} ?[,;]\s?({_LISTED}){_METRES}"
    rf"(?:\)? ?[,;]\s?({_PLAIN}){_DEGREES})?"
)
_POINTS = ["n", "nne", "ne", "ene", "e", "ese", "se", "sse", "s", "ssw", "sw", "wsw", "w", "wnw", "nw", "nnw"]
_POINT = r"(?:(?:north|south|east|west)[ -]?){1,3}|[nsew]{1,3}\b"
_HEADING = re.compile(
    rf"(?i)\b(?:heading(?:_deg\w{{0,4}})?|bearing|azimuth|direction|yaw|fac(?:ing|es)|looking|h){_IS}(?P<named>{_NUMBER})"
    rf"|(?<![\w.,])(?P<angle>{_PLAIN}) ?(?:°|deg)"
)
_FACING = re.compile(rf"(?i)\b(?:heading|direction|fac(?:ing|es)|looking)\b{_IS}(?:due |to the )?({_POINT})")
# After these, the words only speak of an answer that was given before.
_MENTION = (
    r"[.!)]| (?:rests|relies|depends|assumes|uses)\b| is (?:only )?(?:based|approximate\b|uncertain|an estimate[.,;])"
)
_FINAL = re.compile(rf"(?i)final answer(?!{_MENTION})")


class _Position(NamedTuple):
    start: int
    end: int
    pose: Pose


def parse_pose(reply: object) -> Pose | None:
    """The position and heading that a reply ends on, or None if it gives no position.

    One that is marked as the final answer, or boxed, may lack its heading. Any other needs one, since a reply names
    the positions of many things on its way.
    """
    pose = _final_pose(BOX.sub(_unboxed, plainly(clean_reply(reply)[-TAIL:])))
    if pose is None or any(abs(each) >= UNSETTLED for each in pose):
        return None
    return pose._replace(heading=compass(pose.heading))


def _final_pose(text: str) -> Pose | None:
    marks = [mark.end() for mark in _FINAL.finditer(text) if not is_supposed(text, mark.start())]
    if not marks:
        return _last_whole(text)
    text = "final answer" + text[marks[-1] :]
    if (taken_back := RETRACTION.search(text)) and (instead := _last_whole(text[taken_back.end() :].lstrip())):
        return instead
    first = next(iter(_poses(text)), None)
    return first.pose if first and first.start < REACH else None


def _unboxed(box: re.Match[str]) -> str:
    return f"Final answer: {box[1]}" if len(re.findall(_PLAIN, box[1])) > 1 else box[1]


def _last_whole(text: str) -> Pose | None:
    whole = (each for each in reversed(_poses(text)) if not math.isnan(each.pose.heading))
    return next((each.pose for each in whole if not is_supposed(text, each.start)), None)


def _poses(text: str) -> list[_Position]:
    """Each position in `text`, with any heading that follows it, or else that opens its line."""
    found = sorted([*_labelled(text), *map(_listed, _LIST.finditer(text))])
    poses = []
    for place, each in enumerate(found):
        earlier = found[place - 1].end if place else 0
        later = found[place + 1].start if place + 1 < len(found) else len(text)
        before = text[max(earlier, each.start - REACH) : each.start]
        before = before if before.startswith("final answer") else before.rpartition("\n")[2]
        headings = (each.pose.heading, _heading(text[each.end : min(later, each.end + REACH)]), _heading(before))
        heading = next((x for x in headings if not math.isnan(x)), math.nan)
        poses.append(each._replace(pose=each.pose._replace(heading=heading)))
    return poses


def _labelled(text: str) -> list[_Position]:
    found, waiting = [], None
    for match in _COORDINATE.finditer(text):
        axis, value = "x" if (match["axis"] or match["side"])[0] in "xXeE" else "y", match["value"] or match["before"]
        if waiting and axis not in waiting[1] and match.start() - waiting[0].end() < REACH / 2:
            pose = Pose(
                **waiting[1], **{axis: _number(value)}, heading=_heading(text[waiting[0].end() : match.start()])
            )
            found.append(_Position(waiting[0].start(), match.end(), pose))
            waiting = None
        else:
            waiting = match, {axis: _number(value)}
    return found


def _listed(match: re.Match[str]) -> _Position:
    return _Position(match.start(), match.end(), Pose(*(_number(x) if x else math.nan for x in match.groups())))


def _heading(text: str) -> float:
    matches = list(_HEADING.finditer(text))
    if found := next((each["named"] for each in matches if each["named"]), matches and matches[0]["angle"]):
        return float(found.replace(",", "."))
    point = _FACING.search(text)
    letters = re.sub(r"orth|outh|ast|est|[ -]", "", point[1].lower()) if point else ""
    return 22.5 * _POINTS.index(letters) if letters in _POINTS else math.nan


def _number(text: str) -> float:
    is_thousands = re.fullmatch(r"[+-]?[1-9],\d{3}(\.\d+)?", text)
    return float(text.replace(",", "" if is_thousands else "."))


# Errors in metres and degrees, the chance of a guess coming as near, and the median error with its interval.


def turn_between(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The smaller turn from one heading to another, from 0 to 180 degrees."""
    return np.abs((np.asarray(first) - np.asarray(second) + 180) % 360 - 180)


def with_errors(replies: pd.DataFrame) -> pd.DataFrame:
    """Replies beside their items' `x`, `y` and `heading`, with what they predict, `error_m` and `error_deg`.

    What a reply does not give is infinitely wrong. The error of a request that failed is unknown: NaN.
    """
    nothing, complete = Pose(math.nan, math.nan, math.nan), replies["status"] == "complete"
    poses = [(whole and parse_pose(raw)) or nothing for raw, whole in zip(replies["raw"], complete, strict=True)]
    x, y, heading = np.array(poses, float).reshape(-1, 3).T
    errors = {
        "error_m": np.hypot(x - replies["x"], y - replies["y"]),
        "error_deg": turn_between(heading, replies["heading"]),
    }
    failed = (replies["status"] == "error").to_numpy()
    errors = {name: np.where(failed, np.nan, np.nan_to_num(each, nan=np.inf)) for name, each in errors.items()}
    return replies.assign(pred_x=x, pred_y=y, pred_heading=heading, **errors)


def chance_of(roads: np.ndarray, truth: Pose, metres: float, degrees: float) -> float:
    """Exactly how often a random one of `roads` (x, y, bearing), facing along it either way, is this near."""
    near = np.hypot(roads[:, 0] - truth.x, roads[:, 1] - truth.y) <= metres
    return float(np.mean([near & (turn_between(roads[:, 2] + way, truth.heading) <= degrees) for way in (0, 180)]))


def median_errors(scores: pd.DataFrame, error: str, by: Sequence[str]) -> pd.DataFrame:
    """For each group, n, clusters, and the `median` of the column `error`, from `low` to `high`.

    The interval holds each error whose recall could be a half, going by the 95% interval of `stats.accuracy_table`.
    So it treats clusters, samples and unknown errors as that does. It has no upper end if too few replies give an
    answer.
    """
    groups = scores.groupby(list(by), sort=False)
    needed = ["id", "cluster", "sample", "person", "is_crowd"]
    rows = [(*keys, *_median(group.filter(needed), group[error])) for keys, group in groups]
    return pd.DataFrame(rows, columns=[*by, "n", "clusters", "median", "low", "high", "interval"])


def _median(items: pd.DataFrame, errors: pd.Series) -> tuple[int, int, float, float, float, str]:
    limits = np.unique([0, *errors.dropna()])

    @cache
    def recall(limit: float) -> pd.Series:
        within = (errors <= limit).astype("boolean").mask(errors.isna())
        return accuracy_table(items.assign(correct=within, chance=0, all=0), ["all"]).iloc[0]

    def least(column: str, share: float) -> float:
        """The smallest error at which this column of the recall reaches `share`."""
        if pd.isna(recall(0)[column]):
            return math.nan
        place = bisect.bisect_left(limits, share, key=lambda limit: recall(limit)[column])
        return float(limits[place]) if place < len(limits) else math.inf

    # With an even number of errors these are the middle two.
    median = (least("accuracy", 0.5 - 1e-9) + least("accuracy", 0.5 + 1e-9)) / 2
    return recall(0)["n"], recall(0)["clusters"], median, least("high", 0.5), least("low", 0.5), recall(0)["interval"]
