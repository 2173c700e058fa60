"""Which of a table's first rows is its header, and where its data starts."""

import itertools
from collections import Counter
from collections.abc import Collection

from ..._base.errors import InputError
from .cells import MISSING, as_digit, is_number, key_of, numbers_in, value_of
from .column_kinds import LABEL_KEYS, TEXT_KEYS, TEXT_LABEL_KEYS, holds_files, holds_prose

Rows = list[list[str]]
#: Titles and the like take no more rows than this above a table of text.
_MOST_ABOVE = 10


def find_header(rows: Rows, headings: Collection[str]) -> tuple[list[str] | None, int]:
    """The header if there is one, and the index of the first row of data.

    Only what cannot be data is skipped, so that a damaged first row is refused with its line.
    """
    lower = rows[len(rows) // 2 :][:20]  # Titles stand in the upper half.
    widths = Counter(map(len, lower))
    width = max(widths, key=lambda each: (widths[each], each))
    columns = zip(*(map(as_digit, cells) for cells in lower if len(cells) == width), strict=True)
    numeric = [i for i, cells in enumerate(columns) if 2 * numbers_in([*cells]) >= len(cells)]
    keys = {*TEXT_KEYS, *TEXT_LABEL_KEYS, *headings}
    place = (
        _above_numbers(rows, width, numeric, keys) if numeric else _above_text(rows, width, keys)
    )
    if place is None:
        return None, next((i for i in range(len(rows)) if _may_be_data(rows, i, width, numeric)), 0)

    start = place + 1
    while len(numeric) > 1 and start < len(rows) - 1 and _heads(rows[start], numeric):  # units
        if _recurs(rows, start):
            break
        start += 1
    return _uncommented(rows[place], width), start


def find_heading(rows: Rows, heading: str) -> tuple[list[str], int]:
    """`find_header` for a table that has to have this heading."""
    for i, cells in enumerate(rows):
        if heading in map(key_of, cells) and not cells[0].startswith("#"):
            return cells, i + 1
    raise InputError(f"its header must name the column {heading}.")


def _above_numbers(rows: Rows, width: int, numeric: list[int], keys: set[str]) -> int | None:
    wide = [i for i, cells in enumerate(rows) if _is_wide(cells, width)]
    whole = (i for i in wide if numbers_in(_cells_at(rows[i], numeric)) == len(numeric))
    first = next(whole, len(rows) // 2)
    above = [i for i in wide if i < first and (_heads(rows[i], numeric) or not _recurs(rows, i))]
    named = [i for i in above if not keys.isdisjoint(map(key_of, rows[i]))]
    wordy = [i for i in above if _is_wordy(rows[i])]
    # Of several, a header has all its cells, and a damaged row of data has numbers.
    plain = [i for i in wordy if len(rows[i]) >= width and all(map(_is_word, rows[i][1:]))]
    if named or plain:
        return (named or plain)[-1]
    numbered = (i for i in [*above[-1:], first] if _is_numbered(rows[i], rows[i + 1 :]))
    return next(numbered, wordy[-1] if wordy else None)


def _above_text(rows: Rows, width: int, keys: set[str]) -> int | None:
    """Without numbers, a header shows by its names, or by being unlike the cells below it."""
    wide = [i for i, cells in enumerate(rows[:_MOST_ABOVE]) if _is_wide(cells, width)] or [0]
    first_prose = next((i for i in wide if _has_prose(rows[i])), 0)
    for i in wide:
        count = len(keys.intersection(map(key_of, rows[i])))
        is_on_top = i == wide[0] or i < first_prose
        if count > 1 or (count and is_on_top and not _recurs(rows, i)):
            return i
    if len(rows[0]) == 1 and key_of(rows[0][0]) in TEXT_KEYS:
        return 0
    place = wide[0]
    below = [cells for cells in rows[place + 1 :] if len(cells) == width]
    is_unlike = any(
        holds(column) and not holds([top])
        for top, *column in zip(rows[place], *below, strict=False)
        for holds in (holds_files, holds_prose)
        if column
    )
    skips_data = _recurs(rows, place) or any(map(_has_prose, rows[:place]))
    return place if is_unlike and not skips_data else None


def _may_be_data(rows: Rows, i: int, width: int, numeric: list[int]) -> bool:
    """False for a comment or a title above a table without a header."""
    if rows[i][0].startswith("# "):
        return False
    is_text = len(numeric) < 2 and _has_prose(rows[i]) and any(map(_has_prose, rows[i + 1 :]))
    return len(rows[i]) == width or is_number(rows[i][0]) or is_text or _recurs(rows, i)


def _has_prose(cells: list[str]) -> bool:
    return any(holds_prose([cell]) for cell in cells)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """`np.savetxt` writes a header after `#`."""
    if cells[0] == "#":
        return cells[1:] if len(cells) == width + 1 else cells
    return [cells[0].removeprefix("# "), *cells[1:]]


def _is_wide(cells: list[str], width: int) -> bool:
    """Whether a row is neither a title nor a comment."""
    if cells[0].startswith("# ") or cells[0] == "#":
        return len(_uncommented(cells, width)) == width
    return 2 * len(cells) > width


def _is_word(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not is_number(as_digit(cell))


def _is_wordy(cells: list[str]) -> bool:
    return 2 * sum(map(_is_word, cells)) >= len(cells)


def _heads(cells: list[str], numeric: list[int]) -> bool:
    """Whether a row has words, and no number, where the rows below have numbers."""
    return any(map(_is_word, _cells_at(cells, numeric))) and not numbers_in(cells)


def _cells_at(cells: list[str], places: list[int]) -> list[str]:
    return [as_digit(cells[i]) for i in places if i < len(cells)]


def _recurs(rows: Rows, i: int) -> bool:
    """Whether a row starts or ends with a word that others do, as the name of a class does."""
    others = [cells for cells in rows[i + 1 :] if cells != rows[i]]
    return any(
        rows[i][end].strip() and not is_number(rows[i][end]) and rows[i][end] == cells[end]
        for end in (0, -1)
        for cells in others
    )


def _is_numbered(top: list[str], below: Rows) -> bool:
    """Whether a row of numbers is a header: pandas' count, years, wavelengths or the like."""
    places = [i for i, cell in enumerate(top) if is_number(cell)]
    below = [cells for cells in below[:50] if len(cells) == len(top)]
    words = [i for i, cell in enumerate(top) if not is_number(cell)]
    heads_numbers = any(
        below and _is_word(top[i]) and all(is_number(c[i]) for c in below) for i in words
    )
    # These three could also be the name of a class.
    label_keys = LABEL_KEYS if heads_numbers else LABEL_KEYS - {"y", "target", "digit"}
    if any(key_of(top[i]) in label_keys for i in words):
        return True

    values = [value_of(top[i]) for i in places]
    counts = values in ([*range(len(values))], [*range(1, len(values) + 1)])
    if counts and (len(values) >= 8 or not top[0].strip()):
        return True
    if len(values) < (2 if counts else 3) or not _is_monotone(values) or not below:
        return False
    rows = [[value_of(cells[i]) for i in places] for cells in below]
    if 2 * sum(map(_stands_out, values, zip(*rows, strict=True))) > len(values):
        is_even = len({round(b - a, 6) for a, b in itertools.pairwise(values)}) == 1
        return counts or heads_numbers or len(values) >= (4 if is_even else 8)
    if values[:4] == [0, 1, 2, 3] and counts and not any(map(_is_monotone, rows)):
        raise InputError(
            "its first row, 0, 1, 2, 3, could be a header or a sample. Give it a header of names."
        )
    return False


def _is_monotone(values: list[float]) -> bool:
    return len(set(values)) == len(values) and sorted(values) in (values, values[::-1])


def _stands_out(value: float, column: tuple[float, ...]) -> bool:
    """Whether it is the one whole number among fractions, or lies far from all the others."""
    fractions = sum(not other.is_integer() for other in column)
    reach = 3 * max(map(abs, column))
    return (value.is_integer() and 2 * fractions > len(column)) or abs(value) > reach
