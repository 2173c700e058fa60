"""The numbers and headings in a table's cells."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ..._base.errors import InputError

MISSING = {"", "?", "-", "na", "n/a", "nan", "null", "#n/a"}
#: What pandas, R and spreadsheets write for a missing value.
ABSENT = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"}
BOOLEANS = {"false": "0", "true": "1"}

#: Spaces and apostrophes between thousands can mean nothing else.
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([\s'’][0-9]{3})+([.,][0-9]+)?")
_GROUPED_BY = {
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"),
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"),
}
_COULD_BE_THOUSANDS = re.compile(r"\s*[+\-−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")


def value_of(cell: str) -> float:
    """A cell's number, with either decimal mark, or NaN."""
    try:
        return math.nan if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        plain = cell.strip().replace("\N{MINUS SIGN}", "-")
        if _GROUPED.fullmatch(plain):
            plain = re.sub(r"[\s'’]", "", plain)
        return math.nan if plain == cell else value_of(plain)


def is_number(cell: str) -> bool:
    return math.isfinite(value_of(cell))


def numbers_in(cells: list[str]) -> int:
    counts = Counter(cells).items()  # a row of pixels has few distinct cells
    return sum(count for cell, count in counts if is_number(cell))


def as_digit(cell: str) -> str:
    """1 for True, 0 for False, and any other cell as it is."""
    return BOOLEANS.get(cell.strip().lower(), cell)


def key_of(cell: str) -> str:
    """A heading, without its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """That of the first number in which it cannot separate thousands."""
    clear = (c for c in cells if is_number(c) and not _COULD_BE_THOUSANDS.fullmatch(c))
    return next((mark for cell in clear for mark in ".," if mark in cell), None)


def read_numbers(
    cells: list[str], place: Callable[[int], str], decimal_marks: str, hint: str = ""
) -> np.ndarray:
    """The values of cells that must all be numbers, and mean one thing by `,` and by `.`.

    Args:
        cells: All the numbers of a file.
        place: Says where the cell with an index stands.
        decimal_marks: The marks that are known not to separate thousands.
        hint: Ends the message on a cell that is no number.
    """
    values = np.fromiter(map(value_of, cells), np.float64, len(cells))
    unread = [cells[i].strip() for i in np.flatnonzero(np.isnan(values))]
    for mark, grouped in _GROUPED_BY.items():
        # A cell such as 1,234.5 shows which mark separates thousands.
        if any("," in cell and "." in cell and grouped.fullmatch(cell) for cell in unread):
            cells = [c.replace(mark, "") if grouped.fullmatch(c.strip()) else c for c in cells]
            return read_numbers(cells, place, ".,", hint)
    for i in map(int, np.flatnonzero(~np.isfinite(values))):
        values[i], cell = value_of(as_digit(cells[i])), cells[i].strip()
        if not math.isfinite(values[i]):
            what = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
            raise InputError(f"{place(i)} {what}. {hint}".strip())
    seen = {}
    for mark in ".,":
        first = next((i for i, cell in enumerate(cells) if mark in cell), None)
        if first is not None:
            seen[mark] = f"{cells[first].strip()!r} in {place(first)}"
    if len(seen) == 2:
        raise InputError(
            f"it has both {seen['.']} and {seen[',']}. Save it with one decimal mark and no "
            "thousands separators."
        )
    for mark in seen.keys() - set(decimal_marks):
        if decimal_mark(cell for cell in cells if mark in cell) is None:
            raise InputError(
                f"{seen[mark]} could have decimals or a thousands separator. Save it with commas "
                "between values, decimal points and no thousands separators."
            )
    return values
