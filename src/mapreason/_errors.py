"""The one exception that means "change what you gave us", as opposed to a fault of ours."""


class InputError(ValueError):
    """A file, setting or key cannot be used. The message names it and says what to do."""
