"""CSV files: which lines are data, and their values."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.errors import InputError
from .cells import DELIMITERS, Numbers, Row, find_delimiter, key_of, read_lines, split_rows
from .columns import find_columns
from .dataset import Options, Stored
from .header import find_start
from .labels import check_spelling
from .texts import read_texts

#: How many rows decide the header and the label column, unless they have too many cells.
_SAMPLE, _SAMPLE_CELLS = 200, 1_000_000
_TOTALS = {"total", "totals", "grandtotal", "sum"}


def read_table(path: Path, picked: str | None, options: Options) -> Stored:
    """`picked` names the input columns, between commas."""
    return _read_lines(read_lines(path), picked, options)


def read_frame(frame: Any, options: Options) -> Stored:
    return _read_lines(frame.to_csv(index=False).splitlines(), None, options)


def _read_lines(lines: list[str], picked: str | None, options: Options) -> Stored:
    if (texts := read_texts(lines, picked, options)) is not None:
        return texts
    delimiter = find_delimiter(lines)
    rows = (row for row in split_rows(lines, delimiter) if not _is_comment(row))
    early = _early(rows)
    start, header = find_start(early)
    first_line, width = early[start][0], len(header or early[start][1])

    def whole(row: Row) -> Row:
        line, cells = row
        if header and len(cells) < width <= lines[line - 1].count(delimiter) + 1:
            cells = cells + [""] * (width - len(cells))  # Its last cells are there, but empty.
        if len(cells) != width:
            raise InputError(
                f"line {line} (starting {cells[0].strip()[:30]!r}) has {len(cells):,} values, "
                f"but {'the header' if header else f'line {first_line}'} has {width:,}."
            )
        return line, cells

    sample = [cells for _, cells in map(whole, early[start:]) if cells != header]
    if not sample:
        raise InputError("it has a header but no rows.")
    columns = find_columns(sample, header, picked, options)
    hint = "To leave a column out, name the others, as FILE:A,B,C." if columns.features else ""
    numbers, xs, ys, names = Numbers(delimiter, hint), bytearray(), [], []
    for line, cells in map(whole, itertools.chain(early[start:], rows)):
        if cells == header:  # Files that were joined repeat it.
            continue
        if key_of(cells[0]) in _TOTALS and cells[0].strip() not in (options.classes or ()):
            _check_total(line, cells[0], sample)
        xs += numbers.read(line, [cells[i] for i in columns.inputs], columns.inputs).tobytes()
        if columns.label is not None:
            ys.append((line, cells[columns.label].strip()))
        if columns.file_name is not None:
            names.append(cells[columns.file_name].strip())

    form = [f"separated by {DELIMITERS[delimiter]}", f"data from line {first_line}"]
    form += ["decimal commas"] if numbers.finish() else []
    if ys and options.classes is None and not options.regression:
        check_spelling(ys)
    return Stored(
        np.frombuffer(xs, np.float32).reshape(-1, len(columns.inputs)),
        np.array([text for _, text in ys], object) if ys else None,
        names=tuple(names) or None,
        rules={"table": ", ".join(form + columns.told), "labels": columns.why_label},
        features=columns.features,
        named_as=columns.named_as,
    )


def _is_comment(row: Row) -> bool:
    """A remark after `#`. A header after `#`, as `np.savetxt` writes it, is not one."""
    cells = row[1]
    return cells[0].lstrip().startswith("#") and len(cells) == 1


def _check_total(line: int, name: str, sample: list[list[str]]) -> None:
    if sum(cells[0] == name for cells in sample) < 2:
        raise InputError(f"line {line} is a row of totals, and not a sample. Remove it.")


def _early(rows: Iterator[Row]) -> list[Row]:
    early, cells = [], 0
    for row in itertools.islice(rows, _SAMPLE):
        early.append(row)
        cells += len(row[1])
        if cells > _SAMPLE_CELLS and len(early) > 2:
            break
    return early
