"""Bounded reading, which refuses a wrong header or a compressed bomb before it fills memory."""

import gzip
from pathlib import Path
from typing import IO, cast

from .errors import InputError

MAX_BYTES = 8 << 30
#: Deflate reaches a ratio of 1,032 on zeros; MNIST as CSV reaches 8.
MAX_RATIO = 200
#: Below this size any ratio is allowed, since a few blank images compress very well.
ANY_RATIO_BYTES = 256 << 20


def allowance(stored: int) -> int:
    """How many bytes a file of `stored` bytes may decode to."""
    return min(MAX_BYTES, max(ANY_RATIO_BYTES, MAX_RATIO * stored))


def check_size(decoded: int, stored: int) -> None:
    if decoded > allowance(stored):
        raise InputError(
            f"it would decode to {decoded:,} bytes or more, and the limit for a file of "
            f"{stored:,} bytes is {allowance(stored):,}."
        )


def open_plain(path: Path) -> IO[bytes]:
    """The file's bytes, through gzip if it is gzipped, whatever its name."""
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")


def read_up_to(file: IO[bytes], size: int) -> bytearray:
    """Like `file.read(size)`, but allocates only for bytes that are there."""
    data = bytearray()
    while len(data) < size and (block := file.read(min(size - len(data), 1 << 20))):
        data += block
    return data


def read_whole(path: Path) -> bytearray:
    """A file's bytes, through gzip if it is gzipped. One that is too large is refused unread."""
    stored = path.stat().st_size
    check_size(stored, stored)
    with open_plain(path) as file:
        data = read_up_to(file, allowance(stored) + 1)
    check_size(len(data), stored)
    return data


def read_rest(file: IO[bytes], size: int) -> bytearray:
    """The rest of a file, which its header says is `size` bytes."""
    data = read_up_to(file, size)
    if len(data) < size:
        raise InputError(
            f"it is truncated: its header announces {size:,} bytes, and {len(data):,} follow."
        )
    if file.read(1):
        raise InputError(
            f"it holds more than the {size:,} bytes of data that its header announces."
        )
    return data
