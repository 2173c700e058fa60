"""Delimited text as people save it, cut into rows of cells and read as numbers."""

import codecs
import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._errors import InputError
from .limits import allowance, check_size, open_plain, read_up_to

MAX_COLUMNS = 1_000_000
DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def read_lines(path: Path) -> list[str]:
    stored = path.stat().st_size
    with open_plain(path) as file:
        data = read_up_to(file, allowance(stored) + 1)
    check_size(len(data), stored)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    # Control-Z ends a file that DOS tools wrote.
    text = text.removesuffix("\x1a")
    if re.search("[\0-\x08\x0e-\x1f]", text):
        raise InputError(
            "it is not IDX, .npy, .npz, CSV, .mat, CIFAR-10's binary form or an image."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that cuts the first lines into the largest share of numbers.

    A decimal comma loses, since it leaves cells such as `5;0` that are not numbers.
    """
    sample = [line[:2_000] for line in lines[:200] if line.strip()][:30]

    def score(delimiter: str) -> tuple[float, bool]:
        cells = [cell.strip(" \t\"'") for line in sample for cell in line.split(delimiter)]
        cells = [cell for cell in cells if cell]
        # Weighed by length, so that the words of a title count for little.
        numeric = sum(len(cell) + 1 for cell in cells if is_number(cell))
        return numeric / sum(len(cell) + 1 for cell in cells or [""]), len(cells) > len(sample)

    return max(DELIMITERS, key=score)


def split_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, without blank rows, comments and empty last cells."""
    for number, line in enumerate(lines, 1):
        if line.count(delimiter) > MAX_COLUMNS:
            raise InputError(f"line {number} has more than the limit of {MAX_COLUMNS:,} columns.")
        if '"' in line:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        else:
            cells = line.split(None if delimiter == " " else delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


class Numbers:
    """Reads rows of numbers, and checks that the whole file means one thing by `,` and `.`."""

    def __init__(self) -> None:
        self._point: int | None = None
        self._comma: tuple[int, str] | None = None
        self._comma_is_decimal = False

    def read(self, line: int, cells: list[str], columns: list[int]) -> np.ndarray:
        """`columns` holds the place of each cell in its line, for messages."""
        joined = "".join(cells)
        if self._point is None and "." in joined:
            self._point = line
        texts = cells
        if "," in joined:
            with_comma = [cell.strip() for cell in cells if "," in cell]
            self._comma = self._comma or (line, with_comma[0])
            self._comma_is_decimal |= not all(map(_COULD_BE_THOUSANDS.fullmatch, with_comma))
            texts = [cell.replace(",", ".") for cell in cells]
        if "\N{MINUS SIGN}" in joined:
            texts = [text.replace("\N{MINUS SIGN}", "-") for text in texts]
        values = None if "_" in joined else _floats(texts)
        if values is not None:
            return values
        place = next(i for i, text in enumerate(texts) if "_" in text or _floats([text]) is None)
        cell = cells[place].strip()
        what = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
        raise InputError(f"line {line}, column {columns[place] + 1} {what}.")

    def finish(self) -> bool:
        """Whether the file has decimal commas."""
        if self._comma is None:
            return False
        line, cell = self._comma
        if self._point is not None:
            raise InputError(
                f"line {line} has a comma in {cell!r}, and line {self._point} has a point in a "
                "number. Save it with one decimal mark and no thousands separators."
            )
        if not self._comma_is_decimal:
            raise InputError(
                f"the comma in {cell!r} on line {line} could mark decimals or thousands. "
                "Save it with decimal points and no thousands separators."
            )
        return True


def _floats(texts: list[str]) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            values = np.fromiter(map(float, texts), np.float32, len(texts))
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None
