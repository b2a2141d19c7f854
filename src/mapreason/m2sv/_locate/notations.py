"""Other ways to write a position or a heading, turned into plain metres and degrees clockwise from north."""

import re
from decimal import Decimal

from .._geometry import compass

_BEARINGS = {"n": 0, "e": 90, "s": 180, "w": 270}
_DECIMAL, _POINT = r"(?<![\w.])\d{1,4}(?:\.\d{1,20})?", "north|south|east|west"
_SPACED_THOUSANDS = re.compile(r"(?<![\w.,])([1-9]) (\d{3})(?!\d| ?°| ?deg)")
_EXPONENT = re.compile(rf"(?i)({_DECIMAL})e([+-]?0?[0-3])(?!\d)")
_KILOMETRES = re.compile(rf"(?i)((?<![\w.])\d,\d{{1,3}}|{_DECIMAL}) ?(?:km|kilomet(?:re|er)s?)\b")
_QUADRANT = re.compile(r"\b(?P<base>[NS]) ?(?P<angle>\d\d?(?:\.\d{1,20})?) ?(?:°|deg(?:rees?)?)? ?(?P<side>[EW])\b")
_TURNED = re.compile(rf"(?i)(?P<angle>{_DECIMAL}) ?(?:°|deg(?:rees?)?) ?(?P<side>{_POINT}) of (?P<base>{_POINT})\b")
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
