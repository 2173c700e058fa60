"""Which instances `brink verify` is to decide: one, or those that a CSV file lists."""

import ast
import csv
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.text import read_lines

_NETWORK, _QUERY = ("onnx", "network"), ("vnnlib", "query")


class Given(NamedTuple):
    """A network's file, and what the user calls it, which has to be what the query calls it.

    For a `model` that is given from Python, the path is only what messages call it.
    """

    path: Path
    name: str | None = None
    model: Any = None


class Task(NamedTuple):
    """`timeout` is in seconds."""

    networks: tuple[Given, ...]
    query: Path
    timeout: float | None = None

    def files(self, *, short: bool = False) -> str:
        """The networks, for a table."""
        return " ".join(path.name if short else str(path) for path, *_ in self.networks)


def one_task(query: Path, networks: Sequence[str | tuple[str | None, Any]]) -> Task:
    """The instance of a query and each `--network [NAME=]FILE`, or each name with a model."""
    given: list[Given] = []
    for text in networks:
        if not isinstance(text, str):
            given.append(Given(Path(f"<{text[0] or 'ModelProto'}>"), *text))
            continue
        name, named, path = text.partition("=")
        if named and not text.startswith("[(") and not Path(text).exists():
            given.append(Given(find_file(Path(path)), name))
        else:
            given += find_networks(text, Path())
    return Task(tuple(given), find_file(query))


def read_tasks(path: Path) -> list[Task]:
    """Rows of a network, a query and perhaps a time limit, or columns under a header."""
    with blame(path, csv.Error, EOFError, zlib.error):
        lines = [
            (number, line)
            for number, line in enumerate(read_lines(path), 1)
            if line.strip(",; \t") and not line.startswith("#")
        ]
        if lines and lines[0][1].lstrip().startswith(("(", ";")):
            raise InputError("a query needs its network: give --network [NAME=]MODEL.onnx.")
        delimiter = max(",;\t", key=lines[0][1].count) if lines else ","
        rows = [
            (number, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))])
            for number, line in lines
        ]
        columns = _find_columns(rows[0][1]) if rows else None
        tasks = []
        for number, cells in rows[columns is not None :]:
            with blame(f"line {number}"):
                tasks.append(_task(cells, columns or (0, 1, 2), path.parent))
        if not tasks:
            raise InputError("it lists no instances.")
        return tasks


def _find_columns(cells: list[str]) -> tuple[int | None, ...] | None:
    """The places of the network, the query and the time limit, if the cells are a header."""
    keys = [cell.lower() for cell in cells]
    places = tuple(
        next((i for i, key in enumerate(keys) if key in names), None)
        for names in (_NETWORK, _QUERY, ("timeout",))
    )
    return None if None in places[:2] else places


def _task(cells: list[str], columns: tuple[int | None, ...], folder: Path) -> Task:
    network, query, limit = ("" if i is None or i >= len(cells) else cells[i] for i in columns)
    if not (network and query):
        raise InputError("expected a network, a query and perhaps a time limit.")
    try:
        timeout = float(limit.replace(",", ".")) if limit else None
    except ValueError:
        timeout = math.nan
    if timeout is not None and not timeout > 0:
        raise InputError(f"its time limit {limit[:30]!r} is not a positive number of seconds.")
    return Task(find_networks(network, folder), find_file(folder / query), timeout)


def find_networks(text: str, folder: Path) -> tuple[Given, ...]:
    """A file, or several as VNN-COMP lists them."""
    if not text.startswith("[("):
        return (Given(find_file(folder / text)),)
    try:
        pairs = [(name + "", folder / path) for name, path in ast.literal_eval(text)]
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise InputError(
            f"expected networks as [('f', 'a.onnx'), ('g', 'b.onnx')], not {text[:80]}"
        ) from None
    return tuple(Given(find_file(path), name) for name, path in pairs)


def find_file(path: Path) -> Path:
    """VNN-COMP ships its files gzipped, and lists them without the suffix."""
    for candidate in (path, Path(f"{path}.gz")):
        with blame(path):
            if candidate.exists():
                return candidate
    raise InputError(f"{path}: no such file.")
