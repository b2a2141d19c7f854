"""Text in a notebook's output, which stays text whatever it holds, and what a saved figure says of itself."""

import html
import re
from pathlib import Path
from typing import NamedTuple

from IPython.display import display
from PIL import Image

from .pictures import UNREADABLE

_PAPER_NUMBER = re.compile(r"(figure|table)(s?)(\d+)(?:_(\d+))?(?:_|$)")


def show_text(text: str, style: str) -> None:
    # The classes keep MathJax away from dollar signs.
    markup = f'<p class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(text)}</p>'
    display({"text/html": markup, "text/plain": text}, raw=True)


def say(text: str) -> None:
    """Show a computed sentence as prose. Markup in it stays text."""
    show_text(text, "font-size: 14px")


class About(NamedTuple):
    """`alt` is for those who cannot see it, and `paper` its number there, as in "Figure 2".

    One that `shows` "chart" holds none of the items' imagery. Its caption begins `caption_at` pixels from the top.
    """

    alt: str = ""
    paper: str = ""
    shows: str = ""
    caption_at: str = ""


def title_and_number(name: str) -> tuple[str, str]:
    """Of figure2_gain_by_options, "Gain by options" and "Figure 2". A name that is only a number is both."""
    found = _PAPER_NUMBER.match(name)
    number = f"{found[1].title()}{found[2]} {' and '.join(filter(None, found.groups()[2:]))}" if found else ""
    words = name[found.end() if found else 0 :].replace("_", " ")
    words = f"{number} {words}".strip() if words in ("", "as published") else words
    return words[:1].upper() + words[1:], number


def read_about(png: Path) -> About:
    """Blank for a file that says nothing of itself, or is damaged."""
    try:
        with Image.open(png) as image:
            return About(*(str(image.info.get(key, "")) for key in About._fields))
    except UNREADABLE:
        return About()
