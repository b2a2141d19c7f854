"""The exception that means "change what you gave us", and the one for a notebook that failed."""


class InputError(ValueError):
    """A file, setting or key cannot be used. The message names it and says what to do."""


class NotebookError(RuntimeError):
    """A notebook failed. The message names it, the cell and the cause."""
