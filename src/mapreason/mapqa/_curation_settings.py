"""The `curation` block of a profile."""

from .._settings import Settings


class Curating(Settings):
    """Who proposes questions, who may answer them, and which models cull them."""
