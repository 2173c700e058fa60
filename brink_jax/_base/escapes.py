"""Keeps users' text, such as a class's name, from steering a terminal or breaking XML."""

import re
from typing import Any, TextIO

#: Control characters but for tabs and newlines, the marks that reverse a line's direction, and
#: the rest of what XML has no way to write.
_STEERING = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
#: How a progress bar moves to its own line. No message begins with users' text.
_OF_A_BAR = re.compile(r"(?:\x1b\[A)+\Z|\r|")


def printable(text: str) -> str:
    r"""The text with each such character as its escape, such as `\x1b`."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


class Escaping:
    """A stream that makes all that is written to it `printable`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        rest = _OF_A_BAR.sub("", text, count=1)
        self._stream.write(text.removesuffix(rest) + printable(rest))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
