"""How a notebook states a computed finding, and how it ends when its input is missing."""

import html
from typing import NoReturn

from IPython.display import display

__all__ = ["count", "quote", "say", "stop"]


def _show(text: str, style: str) -> None:
    # The classes keep MathJax away from dollar signs.
    markup = f'<p class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(text)}</p>'
    display({"text/html": markup, "text/plain": text}, raw=True)


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 item" and "2,000 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str) -> None:
    """Show a computed sentence as prose. Markup in it stays text."""
    _show(text, "font-size: 14px")


def quote(text: str) -> None:
    """Show a prompt or a reply exactly as written."""
    _show(text, "white-space: pre-wrap; font-family: monospace; border-left: 3px solid #bbb; padding-left: 1em")


def stop(reason: str) -> NoReturn:
    """End the notebook here without failing it: `reason` says what is missing and how to get it."""
    say(reason)
    # Papermill takes an error named SystemExit as a clean end, but the real one makes IPython print a warning.
    raise type("SystemExit", (Exception,), {"_render_traceback_": lambda self: ["The notebook ends here."]})()
