"""Where a table's data starts, and which of the rows above it is its header."""

import itertools
from collections import Counter

from ..._base.doubts import doubt
from ..._base.errors import InputError
from .cells import MISSING, Row, is_number, key_of, numbers_in, value_of
from .columns import LABEL_KEYS


def find_start(early: list[Row]) -> tuple[int, list[str] | None]:
    """The first row of data, and the header if there is one. Only text may come before them."""
    widths = Counter(len(cells) for _, cells in early if 2 * numbers_in(cells) >= len(cells))
    if not widths:
        raise InputError("it holds no rows of numbers, so it is not data in a format that we read.")
    width = widths.most_common(1)[0][0]

    def is_data(cells: list[str]) -> bool:
        numbers = numbers_in(cells)
        # A row is damaged data, and no title, if it is short but all numbers, or mostly gaps.
        gaps = [cell.strip() for cell in cells if cell.strip().lower() in MISSING - {"-"}]
        has_gaps = len(cells) == width < 2 * (numbers + len(gaps)) and bool(numbers or any(gaps))
        return 2 * numbers >= width or numbers == len(cells) > 1 or has_gaps

    start = next(i for i, (_, cells) in enumerate(early) if is_data(cells))
    has_names = any(_as_header(cells, width) for _, cells in early[:start])
    if (
        _is_numbered_header(early[start][1])
        or _heads_labels(early[start:])
        or (not has_names and _is_axis(early[start:]))
    ):
        start += 1
        if start == len(early):
            raise InputError("it has a header but no rows.")
    above = [(line, names) for line, cells in early[:start] if (names := _as_header(cells, width))]
    named = [row for row in above if any(key_of(cell) in LABEL_KEYS for cell in row[1])]
    # Of several, a header has all its cells, and a damaged row of data has numbers.
    whole = [row for row in above if len(row[1]) == width and not numbers_in(row[1])]
    has_numbers = bool(above) and is_data(above[-1][1])
    candidates = named or (above if has_numbers else whole) or above
    header_line, header = candidates[-1] if candidates else (0, None)
    _check_skipped(early[:start], header_line, early[start:], width)
    return start, header


def _as_header(cells: list[str], width: int) -> list[str] | None:
    """The names in a row above the data, unless it is a title or a comment."""
    if cells[0].lstrip().startswith("#") and len(cells) != width:
        return cells[1:] if cells[0] == "#" and len(cells) == width + 1 else None
    return cells if 2 * len(cells) > width and len(cells) > 1 else None


def _heads_labels(rows: list[Row]) -> bool:
    """Whether the first row is a header of numbers, such as wavelengths, with a label's name."""
    for i, cell in enumerate(rows[0][1]):
        if (key := key_of(cell)) in LABEL_KEYS:
            below = [cells[i] for _, cells in rows[1:] if i < len(cells)]
            # These three could also be the name of a class.
            return key not in ("y", "target", "digit") or 0 < numbers_in(below) == len(below)
    return False


def _is_numbered_header(cells: list[str]) -> bool:
    """pandas names columns 0, 1, 2 and so on, perhaps beside a named column or two."""
    numbers = [cell.strip() for cell in cells if is_number(cell.strip())]
    counts = any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))
    named = any(key_of(cell) in LABEL_KEYS or not cell.strip() for cell in cells)
    return counts and (named or len(numbers) >= 8)


def _is_axis(rows: list[Row]) -> bool:
    """Whether the first row names its columns by a count, years, wavelengths or the like."""
    (line, first), below = rows[0], [cells for _, cells in rows[1:]]
    places = [i for i, cell in enumerate(first) if numbers_in([cell])]
    if len(places) < 2 or not below or any(len(cells) != len(first) for cells in below):
        return False
    top = [value_of(first[i]) for i in places]
    counts = top == list(range(len(top)))
    if not (counts or (len(top) > 2 and _is_monotone(top))):
        return False
    if any(numbers_in([cells[i] for i in places]) < len(places) for cells in below):
        return False
    values = [[value_of(cells[i]) for i in places] for cells in below]
    unlike = sum(map(_stands_out, top, zip(*values, strict=True)))
    heads_numbers = any(
        numbers_in([cells[i] for cells in below]) == len(below)
        for i, cell in enumerate(first)
        if i not in places and cell.strip().lower() not in MISSING
    )
    steps = [b - a for a, b in itertools.pairwise(top)]
    is_even = max(steps) - min(steps) <= 1e-6 * abs(steps[0])
    if 2 * unlike > len(top) and (counts or heads_numbers or len(top) >= (4 if is_even else 8)):
        if not (counts or heads_numbers):
            doubt(
                f"Line {line} of the table was taken as its header.",
                "Its numbers run like an axis. If it is a sample, put a header above it.",
            )
        return True
    if (is_even or 2 * unlike > len(top)) and not any(map(_is_monotone, values)):
        doubt(
            f"Line {line} of the table was taken as a sample.",
            "Its numbers run like a header. If it is one, give its columns names with letters.",
        )
    return False


def _is_monotone(values: list[float]) -> bool:
    return len(set(values)) == len(values) and sorted(values) in (values, values[::-1])


def _stands_out(value: float, column: tuple[float, ...]) -> bool:
    """Whether it is the one whole number among fractions, or lies far from all the others."""
    fractions = sum(not other.is_integer() for other in column)
    reach = 3 * max(map(abs, column))
    return (value.is_integer() and 2 * fractions > len(column)) or abs(value) > reach


def _check_skipped(skipped: list[Row], header_line: int, data: list[Row], width: int) -> None:
    """Refuses a damaged row of data that would pass for a title or for the header."""
    ends = {cell.strip() for _, cells in data for cell in (cells[0], cells[-1])}
    repeated = [cells for _, cells in data if any(cells == other for _, other in skipped)]
    labels = {cell for cell in ends if not numbers_in([cell])} - {""}
    labels -= {cell.strip() for cells in repeated for cell in cells}
    for line, cells in skipped:
        is_comment = cells[0].lstrip().startswith("#") and len(cells) != width
        if line < header_line or is_comment:
            continue
        has_label = not labels.isdisjoint((cells[0].strip(), cells[-1].strip()))
        if line == header_line:
            is_data = has_label and 0 < numbers_in(cells) < len(cells) / 2
        else:
            is_data = has_label or bool(numbers_in(cells if header_line else cells[:1]))
        if is_data:
            raise InputError(
                f"line {line} (starting {cells[0].strip()[:30]!r}) looks like data, but has "
                f"{numbers_in(cells):,} numbers in {len(cells):,} values, and line {data[0][0]} "
                f"has {numbers_in(data[0][1]):,} in {width:,}. If it is a title, put # before it."
            )
