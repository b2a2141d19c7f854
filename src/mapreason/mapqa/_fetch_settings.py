"""The `maps` block of a profile."""

from .._settings import Settings


class Maps(Settings):
    """Which released questions are taken, and where their maps come from."""
