"""The errors that are no fault of the shell."""

from .escapes import printable


class InputError(ValueError):
    """A file or an option is unusable. The message names it and the cause, in a line or two."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ResourceError(InputError):
    """The disk, the memory or another host gave out. The same command may yet succeed."""


class Unsupported(InputError):
    """The model may be valid, but we cannot import it."""
