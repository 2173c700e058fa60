"""A table, from a DataFrame, a Parquet file, a spreadsheet or delimited text."""

import contextlib
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.blame import one_line
from ..._base.errors import InputError
from ..._base.limits import check_size
from ..._base.text import read_lines
from .cells import ABSENT, decimal_mark, read_numbers
from .delimited import SAMPLE_ROWS, Delimited

#: The memory that a cell takes while it is read, however short it is.
_CELL_BYTES = 32
_PARQUET = b"PAR1\x15"


@dataclass(frozen=True)
class Table:
    """The rows of a table. Its header and a sample of them show which columns to read as numbers.

    Attributes:
        header: The headings, if it has any.
        sample: The cells of its first rows.
        lines: Where each row is, counted in `unit`s.
        numbers: Gives these columns, for a decimal mark, or raises `ValueError`.
        cells: Gives these columns as strings.
        form: How the file was read, for the summary.
        decimal_marks: Those that cannot be thousands separators here.
    """

    header: list[str] | None
    sample: list[list[str]]
    lines: Sequence[int]
    numbers: Callable[[list[int], str], np.ndarray]
    cells: Callable[[list[int]], np.ndarray]
    form: str
    unit: str = "line"
    decimal_marks: str = "."

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def texts(self) -> list[list[str]]:
        """Each column's cells."""
        return self.cells([*range(len(self.sample[0]))]).T.tolist()

    def read(
        self, numeric: list[int], hint: str, may_be_missing: bool = False
    ) -> tuple[np.ndarray, dict[int, list[str]]]:
        """The values of the `numeric` columns, and the cells of each other one."""
        sample = (cells[i] for cells in self.sample for i in numeric)
        mark = self.decimal_marks or decimal_mark(sample)
        others = sorted(set(range(len(self.sample[0]))) - set(numeric))
        texts = dict(zip(others, self.cells(others).T.tolist(), strict=True))
        # Plain numbers are read at once if their mark is known. Else each cell is looked at.
        if mark and numeric:
            with contextlib.suppress(ValueError):
                values = self.numbers(numeric, mark)
                if (~np.isinf(values) if may_be_missing else np.isfinite(values)).all():
                    return values, texts

        def place(cell: int) -> str:
            row, column = divmod(cell, len(numeric))
            return f"{self.place(row)}, column {numeric[column] + 1}"

        block = self.cells(numeric)
        cells = block.ravel()
        is_missing = [cell.strip() in ABSENT for cell in cells] if may_be_missing else False
        filled = np.where(is_missing, "0", cells).tolist()
        values = read_numbers(filled, place, self.decimal_marks, hint)
        return np.where(is_missing, np.nan, values).reshape(block.shape), texts


def open_table(path: Path, headings: Collection[str] = (), needed: str | None = None) -> Table:
    """The table in a file.

    Args:
        path: Parquet, a spreadsheet or delimited text.
        headings: Keys that show a row to be the header, beside the usual ones.
        needed: A heading that a table of settings has to have. Its rows may leave out last cells.
    """
    with path.open("rb") as file:
        head = file.read(len(_PARQUET))
    if head == _PARQUET:
        return table_of(_with_engine("pyarrow", _read_parquet, path))
    is_sheet = head.startswith(b"PK\x03\x04")
    lines = _with_engine("openpyxl", _read_sheet, path) if is_sheet else read_lines(path)
    text = Delimited(lines, headings, needed)
    check_size(_CELL_BYTES * len(text.lines) * len(text.sample[0]), path.stat().st_size)
    marks = "" if text.delimiter == ";" else "."
    return Table(
        text.header, text.sample, text.lines, text.numbers, text.cells, text.form, "line", marks
    )


def table_of(frame: Any) -> Table:
    """A DataFrame's columns, without its index."""
    if frame.empty:
        raise InputError("it holds no inputs.")
    header = [str(name) for name in frame.columns]
    frame = frame.set_axis(range(len(header)), axis=1)
    sample = _cells(frame.head(SAMPLE_ROWS)).tolist()

    def numbers(columns: list[int], _: str) -> np.ndarray:
        if not all(dtype.kind in "biuf" for dtype in frame.dtypes[columns]):
            raise ValueError("a column is not of numbers")
        return frame[columns].to_numpy(np.float64, na_value=np.nan)

    def cells(columns: list[int]) -> np.ndarray:
        return _cells(frame[columns])

    return Table(header, sample, range(len(frame)), numbers, cells, "named columns", "row")


def is_spreadsheet(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "content.xml" in names:
        raise InputError("it is an OpenDocument spreadsheet. Save it as .xlsx or CSV.")
    return "xl/workbook.xml" in names


def _cells(frame: Any) -> np.ndarray:
    """Strings, of which a missing value is the empty one."""
    cells = frame.to_numpy(object, na_value="") if frame.columns.size else np.empty(frame.shape)
    return np.asarray(np.frompyfunc(str, 1, 1)(cells))


def _with_engine(engine: str, read: Callable[[Path], Any], path: Path) -> Any:
    try:
        return read(path)
    except ImportError:
        raise InputError(f"its format needs pip install {engine}. Or save it as CSV.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The engines name no errors for a damaged file.
        raise InputError(f"it is damaged or truncated ({one_line(error)}).") from error


def _read_parquet(path: Path) -> Any:
    import pandas as pd
    from pyarrow import parquet  # type: ignore[import-untyped,import-not-found,unused-ignore]

    about = parquet.read_metadata(path)
    check_size(_CELL_BYTES * about.num_rows * about.num_columns, path.stat().st_size)
    return pd.read_parquet(path)


def _read_sheet(path: Path) -> list[str]:
    """The only sheet as lines of CSV, since it may have titles and blank rows as those do."""
    import pandas as pd

    with zipfile.ZipFile(path) as archive:
        check_size(sum(entry.file_size for entry in archive.infolist()), path.stat().st_size)
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    filled = [sheet for sheet in sheets.values() if not sheet.empty]
    if len(filled) != 1:
        raise InputError(f"it has {len(filled)} sheets with data. Save the one to read as CSV.")
    return filled[0].to_csv(header=False, index=False, lineterminator="\n").split("\n")
