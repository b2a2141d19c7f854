"""Text in a notebook's output, which stays text whatever it holds."""

import html

from IPython.display import display


def show_text(text: str, style: str) -> None:
    # The classes keep MathJax away from dollar signs.
    markup = f'<p class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(text)}</p>'
    display({"text/html": markup, "text/plain": text}, raw=True)


def say(text: str) -> None:
    """Show a computed sentence as prose. Markup in it stays text."""
    show_text(text, "font-size: 14px")
