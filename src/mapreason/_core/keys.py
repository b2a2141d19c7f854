"""Keys come from the environment, and never from a profile."""

import os


def secret(variable: str) -> str:
    """A key from the environment, or "" if it is not set."""
    return os.environ.get(variable, "").strip()
