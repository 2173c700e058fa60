"""The error that the shell blames on its input."""


class InputError(ValueError):
    """A file or an option is unusable. The message names it and the cause, in a line or two."""
