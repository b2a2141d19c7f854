"""The `sheets` block of a profile."""

from .._settings import Settings


class Sheets(Settings):
    """How many map sheets are drawn from the extracts, and how many questions are asked of each."""
