"""The question, and reading a position and a heading from a reply.

A reply may be megabytes of one character, so no pattern here may scan far and then fail.
"""

import math
import re
from typing import NamedTuple

from ...evaluation._exchange import Request
from ...evaluation._replies.cleaning import clean_reply
from ...evaluation._replies.statements import BOX, REACH, RETRACTION, is_supposed
from ...evaluation._solvers.solver import Task
from .._geometry import angle_between, compass
from .grid import grid_step
from .notations import UNSETTLED, plainly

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
        return f"Final answer: x={self.x:.1f}, y={self.y:.1f}, heading={self.heading:.1f}"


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


class PoseTask(Task):
    """What solvers know of this question."""

    def read(self, request: Request, text: str) -> Pose | None:
        return parse_pose(text)

    def agree(self, request: Request, first: Pose, second: Pose) -> bool:
        return math.dist(first[:2], second[:2]) <= AGREE_M and not angle_between(first[2], second[2]) > AGREE_DEG
