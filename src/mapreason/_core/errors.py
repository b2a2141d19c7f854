"""How faults reach the user: input to be changed, a notebook that failed, and warnings."""

import warnings


class InputError(ValueError):
    """A file, setting or key cannot be used. The message names it and says what to do."""


class NotebookError(RuntimeError):
    """A notebook failed. The message names it, the cell and the cause."""


def show_warnings_plainly() -> None:
    """A reader wants a warning's advice, and not the place in our code that gave it."""
    warnings.formatwarning = lambda message, category, *_: f"{category.__name__}: {message}\n"
