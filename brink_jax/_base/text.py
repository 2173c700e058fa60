"""The text of a user's file."""

import unicodedata
from pathlib import Path

from .errors import InputError
from .limits import allowance, read_whole

#: The memory that a line takes while it is read, however short it is.
_LINE_BYTES = 256
_CONTROLS = [chr(code) for code in (*range(9), *range(14, 32))]


def decode(data: bytes | bytearray) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or else Windows-1252."""
    import charset_normalizer

    # With no text to weigh, it takes the first of these encodings in which the bytes are valid.
    matches = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    return str(matches.best())


def read_lines(path: Path) -> list[str]:
    """Of a text file, which may be gzipped, with their accents composed."""
    data, stored = read_whole(path), path.stat().st_size
    lines, most = max(data.count(b"\n"), data.count(b"\r")), allowance(stored) // _LINE_BYTES
    if lines > most:
        raise InputError(
            f"it would decode to {lines:,} lines, and the limit for a file of {stored:,} bytes is "
            f"{most:,}."
        )
    # Control-Z ends a file that DOS tools wrote.
    text = unicodedata.normalize("NFC", decode(data).removesuffix("\x1a"))
    if places := [place for place in map(text.find, _CONTROLS) if place >= 0]:
        if line := text.count("\n", 0, min(places)):
            raise InputError(f"line {line + 1} holds the control character {text[min(places)]!r}.")
        raise InputError(
            "it is not IDX, .npy, .npz, CSV, .mat, CIFAR-10's binary form or an image."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
