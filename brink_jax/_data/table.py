"""CSV files: which lines are data, and which column is the label."""

import itertools
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from .._errors import InputError
from .cells import (
    DELIMITERS,
    Numbers,
    find_delimiter,
    is_number,
    read_lines,
    split_rows,
)
from .dataset import Options, Stored
from .pixels import square_shape

Row = tuple[int, list[str]]

_LABEL = {"label", "labels", "class", "classes", "target", "y", "digit", "category", "species"}
_ROW_NUMBER = {"", "id", "index", "idx", "row", "unnamed0", "imageid"}
_FILE_NAME = {"file", "filename", "path", "filepath", "name"}
_MISSING = {"", "?", "-", "na", "n/a", "nan", "null", "#n/a"}
#: How many rows decide the header and the label column.
_SAMPLE = 200


def read_table(path: Path, options: Options) -> Stored:
    lines = read_lines(path)
    delimiter = find_delimiter(lines)
    rows = (row for row in split_rows(lines, delimiter) if not _is_comment(row))
    early = list(itertools.islice(rows, _SAMPLE))
    start, header = _find_start(early)
    sample = [cells for _, cells in early[start:] if cells != header]
    width = len(header or sample[0])
    for row in early[start:]:
        _check_width(row, width, header, early[start][0])

    keys = [_key(cell) for cell in header or ()]
    file_column = next((i for i, key in enumerate(keys) if key in _FILE_NAME), None)
    skipped = [i for i, key in enumerate(keys) if key in _ROW_NUMBER and (key or i == 0)]
    if not header:
        skipped = list(itertools.takewhile(lambda i: _is_blank(sample, i), range(width)))
    columns = [i for i in range(width) if i != file_column and i not in skipped]
    label, why = _find_label(sample, header, columns, options)
    columns = [i for i in columns if i != label]
    remarks = [i for i in columns if _is_text(sample, i)]
    if header and _is_input(len(columns) - len(remarks), options):
        skipped, columns = skipped + remarks, [i for i in columns if i not in remarks]
    in_file_order, columns = columns, _in_pixel_order(columns, header, options)
    if not columns:
        raise InputError("it has no column of inputs.")

    numbers, xs, ys, names = Numbers(delimiter), [], [], []
    for row in itertools.chain(early[start:], rows):
        line, cells = row
        if cells == header:  # Files that were joined repeat it.
            continue
        _check_width(row, width, header, early[start][0])
        xs.append(numbers.read(line, [cells[i] for i in columns], columns))
        if label is not None:
            ys.append((line, cells[label].strip()))
        if file_column is not None:
            names.append(cells[file_column].strip())

    form = [f"separated by {DELIMITERS[delimiter]}", f"data from line {early[start][0]}"]
    form += ["decimal commas"] if numbers.finish() else []
    form += [f"column {i + 1} left out" for i in skipped if i != label]
    form += ["pixels put in the order of their numbers"] if columns != in_file_order else []
    if header and not _is_input(len(columns), options):
        named = ", ".join(header[i].strip() for i in columns[:8]) + ", …" * (len(columns) > 8)
        form.append(f"features in the file's order ({named})")
    if label is not None and options.classes is None:
        _check_spelling(ys)
    return Stored(
        np.stack(xs),
        None if label is None else np.array([text for _, text in ys], object),
        names=tuple(names) or None,
        rules={"table": ", ".join(form), "labels": why},
    )


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def _is_text(sample: list[list[str]], column: int) -> bool:
    return not any(_numbers_in([cells[column]]) for cells in sample)


def _is_input(width: int, options: Options) -> bool:
    return width == math.prod(options.shape) if options.shape else bool(square_shape(width))


def _in_pixel_order(columns: list[int], header: list[str] | None, options: Options) -> list[int]:
    """Undoes a shuffle of columns such as pixel0, pixel1 or 1x1, 1x2. Sorting by name makes one."""
    if not header or not _is_input(len(columns), options) or len(options.shape or "HW") == 1:
        return columns
    names = {i: header[i].strip().lower() for i in columns}
    forms = {re.sub(r"[0-9]{1,9}", "#", name) for name in names.values()}
    if len(forms) > 1 or not re.fullmatch(r"[^#]*#|#x#", forms.pop()):
        return columns
    return sorted(columns, key=lambda i: [int(n) for n in re.findall(r"[0-9]{1,9}", names[i])])


def _is_blank(sample: list[list[str]], column: int) -> bool:
    return not any(cells[column].strip() for cells in sample)


def _is_comment(row: Row) -> bool:
    """A remark after `#`. A header after `#`, as `np.savetxt` writes it, is not one."""
    cells = row[1]
    return cells[0].lstrip().startswith("#") and len(cells) == 1


def _numbers_in(cells: list[str]) -> int:
    return sum(is_number(cell.strip().replace("\N{MINUS SIGN}", "-")) for cell in cells)


def _find_start(early: list[Row]) -> tuple[int, list[str] | None]:
    """The first row of data, and the header if there is one. Only text may come before them."""
    widths = Counter(len(cells) for _, cells in early if 2 * _numbers_in(cells) >= len(cells))
    if not widths:
        raise InputError("it holds no rows of numbers, so it is not data in a format that we read.")
    width = widths.most_common(1)[0][0]

    def is_data(cells: list[str]) -> bool:
        numbers = _numbers_in(cells)
        # A short row is a damaged row of data, and no title, if it is all numbers.
        return 2 * numbers >= width or numbers == len(cells) > 1

    start = next(i for i, (_, cells) in enumerate(early) if is_data(cells))
    if _is_numbered_header(early[start][1]):
        start += 1
        if start == len(early):
            raise InputError("it has a header but no rows.")
    above = [cells for _, cells in early[:start] if 2 * len(cells) > width and len(cells) > 1]
    named = [cells for cells in above if any(_key(cell) in _LABEL for cell in cells)]
    return start, (named or above)[-1] if above else None


def _is_numbered_header(cells: list[str]) -> bool:
    """pandas names columns 0, 1, 2 and so on, perhaps beside a named column or two."""
    numbers = [cell.strip() for cell in cells if is_number(cell.strip())]
    counts = any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))
    named = any(_key(cell) in _LABEL or not cell.strip() for cell in cells)
    return counts and (named or len(numbers) >= 8)


def _check_width(row: Row, width: int, header: list[str] | None, first_line: int) -> None:
    line, cells = row
    if len(cells) != width:
        other = "the header" if header else f"line {first_line}"
        raise InputError(
            f"line {line} (starting {cells[0].strip()[:30]!r}) has {len(cells):,} values, "
            f"but {other} has {width:,}."
        )


def _find_label(
    sample: list[list[str]], header: list[str] | None, columns: list[int], options: Options
) -> tuple[int | None, str]:
    """The label's column, and the reason for choosing it."""
    if not columns or options.labels == "none":
        return None, "none, as given"
    first, last = columns[0], columns[-1]
    if options.labels in ("first", "last"):
        return (
            first if options.labels == "first" else last,
            f"the {options.labels} column, as given",
        )
    wanted = _LABEL if options.labels is None else {_key(options.labels)}
    named = [i for i, cell in enumerate(header or ()) if _key(cell) in wanted]
    if header and options.labels is None and "x" in map(_key, header) and len(columns) > 2:
        named = [i for i in named if _key(header[i]) != "y"]  # Beside x, it is a coordinate.
    if header and len(named) == 1:
        return named[0], f"the column {header[named[0]].strip()}"
    if options.labels is not None:
        raise InputError(f"--labels {options.labels} is neither a file nor the name of one column.")
    unclear = InputError(
        "it is not clear which column holds the labels. Give --labels first, last, none or a "
        "column's name."
    )
    if named:
        raise unclear

    def values(column: int) -> list[float] | None:
        cells = [cells[column].strip() for cells in sample]
        return [float(c.replace(",", ".")) for c in cells] if all(map(is_number, cells)) else None

    head, tail = values(first), values(last)
    if _is_input(len(columns), options):
        # Labels and an image that has lost its last column are as wide as an image.
        second = values(columns[1]) if len(columns) > 1 else None
        if (
            head
            and second
            and not any(second)
            and _is_small(head)
            and 2 * head.count(0) < len(head)
        ):
            raise unclear
        return None, "none, since the columns make a whole input"
    for column, place in ((first, "first"), (last, "last")):
        if _is_text(sample, column):
            return column, f"the {place} column, since it holds text"
    if _is_input(len(columns) - 1, options):
        if head and tail and _looks_like_pixels_then_label(head, tail):
            raise unclear
        return first, "the first column, since the others make a whole input"
    if any(v and all(x >= 0 and x.is_integer() for x in v) for v in (head, tail)):
        raise unclear
    return None, "none, since neither the first nor the last column holds whole numbers"


def _is_small(values: list[float]) -> bool:
    return all(value.is_integer() for value in values) and 0 < max(values) < 50


def _looks_like_pixels_then_label(head: list[float], tail: list[float]) -> bool:
    """A corner pixel is blank throughout, or bright, or a fraction; a label is a small number."""
    blank, fraction = max(head) == 0, not all(value.is_integer() for value in head)
    return _is_small(tail) and (blank or fraction or max(head) >= 100)


def _check_spelling(labels: list[tuple[int, str]]) -> None:
    """Refuses labels that would become classes of their own by accident."""
    seen: dict[str, tuple[int, str]] = {}
    for line, text in labels:
        if text.lower() in _MISSING:
            raise InputError(f"line {line} has no label" + (f", but {text!r}." if text else "."))
        other = labels[0] if is_number(text) != is_number(labels[0][1]) else None
        if other is None and not is_number(text):
            first = seen.setdefault(_key(text) or text, (line, text))
            other = None if first[1] == text else first
        if other is not None:
            raise InputError(
                f"line {other[0]} has the label {other[1][:30]!r}, and line {line} has "
                f"{text[:30]!r}. If both are classes, list all classes with --class-names."
            )
