"""What the package tells its user: errors, warnings and progress."""

import sys
import warnings
from typing import Any

from tqdm import tqdm

WIDTH = 90  # Of a progress bar.


class InputError(ValueError):
    """A file, setting or key cannot be used. The message names it and says what to do."""


class NotebookError(RuntimeError):
    """A notebook failed. The message names it, the cell and the cause."""


def show_warnings_plainly() -> None:
    """A reader wants a warning's advice, and not the place in our code that gave it."""

    def plainly(message: object, category: type, *_: object) -> str:
        sys.stderr.flush()  # Or a kernel sends it with the end of a progress bar, and the runner drops both.
        return f"{category.__name__}: {message}\n"

    warnings.formatwarning = plainly  # type: ignore[assignment]


def announce(text: str) -> None:
    """A line in place of the bar, for whoever is waiting. Like the bar, it is kept out of executed notebooks."""
    print(f"\r{text:{WIDTH}}\n", end="", file=sys.stderr, flush=True)


def progress(iterable: Any = None, *, description: str, total: int | None = None, unit: str = "item") -> Any:
    """A text bar that appears after a wait and clears itself. The runner relays it and keeps it out of notebooks."""
    # A bar within another takes the same line: moving to a second one leaves cursor codes in logs and notebooks.
    return tqdm(iterable, description, total, unit=unit, leave=False, delay=1, mininterval=1, ncols=WIDTH, position=0)
