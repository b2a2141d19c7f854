"""One progress bar for every long step."""

from typing import Any

from tqdm import tqdm


def progress(iterable: Any = None, *, description: str, total: int | None = None, unit: str = "item") -> Any:
    """A text bar that appears after a wait and clears itself. The runner relays it and keeps it out of notebooks."""
    # A bar within another takes the same line: moving to a second one leaves cursor codes in logs and notebooks.
    return tqdm(
        iterable, desc=description, total=total, unit=unit, leave=False, delay=1, mininterval=1, ncols=90, position=0
    )
