"""The text of a query as nested lists of words."""

import re
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

from .._blame import blame, one_line
from .._data.limits import open_plain, read_up_to
from .._errors import InputError
from .._text import decode

#: A query on an ImageNet image has about 20 MB and 750,000 brackets.
MAX_BYTES = 128 << 20
MAX_BRACKETS = 4_000_000
MAX_NESTING = 200
MAX_DIGITS = 400

Tree: TypeAlias = "str | list[Tree]"

# A word takes the index that follows it. Any other character is a token too, so none is skipped.
_TOKEN = re.compile(
    r"""[()] | ;[^\r\n]* | "[^"]*+" | \|[^|]*+\|
    | [^\s()\[\];"|]++ (?:\s*+\[[\d\s,]*+\])? | \[[\d\s,]*+\] | \S""",
    re.VERBOSE | re.ASCII,
)
_NUMBER = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE]([+-]?\d++))?", re.ASCII)
_LINE_END = re.compile(r"\r\n?|\n")


def read_text(path: Path) -> str:
    data = _read(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"its text is over the limit of {MAX_BYTES:,} bytes.")
    text = decode(data)
    if "\0" in text:
        raise InputError("it is not text, so not a VNN-LIB file.")
    return text


def read_start(path: Path) -> str:
    with blame(path):
        return decode(_read(path, 1 << 16))


def _read(path: Path, size: int) -> bytearray:
    if path.is_dir():
        raise InputError("it is a folder, and not a VNN-LIB file.")
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file. Save a pipe's contents to a file first.")
    try:
        with open_plain(path) as file:
            return read_up_to(file, size)
    except (EOFError, zlib.error) as error:
        raise InputError(f"it is damaged or truncated ({one_line(error)}).") from error


def commands(text: str) -> Iterator[tuple[int, list[Tree]]]:
    """Each outermost list, with the line on which it starts."""
    if text.count("(") > MAX_BRACKETS:
        raise InputError(f"it has more than the limit of {MAX_BRACKETS:,} pairs of brackets.")
    stack: list[list[Tree]] = []
    line, counted = 1, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == ";":
            continue
        if not stack:
            line += len(_LINE_END.findall(text, counted, match.start()))
            counted = match.start()
        if token == "(":
            if len(stack) == MAX_NESTING:
                raise InputError(f"line {line}: it nests deeper than the limit of {MAX_NESTING}.")
            stack.append([])
        elif not stack:
            raise InputError(f"line {line}: {show(token)} stands outside any VNN-LIB command.")
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) > 1:
            inner = stack.pop()
            stack[-1].append(inner)
        else:
            yield line, stack.pop()
    if stack:
        raise InputError(f"line {line}: a bracket is never closed. Is the file truncated?")


def number(word: str) -> Fraction | None:
    """The exact value of a decimal, or None for any other word."""
    if not (match := _NUMBER.fullmatch(word)):
        return None
    if len(word) > MAX_DIGITS or abs(int(match[1] or 0)) > MAX_DIGITS:
        raise InputError(f"{show(word)} is over the limit of {MAX_DIGITS} digits.")
    return Fraction(word)


def head(tree: Tree) -> str:
    """The operator of a list, or an empty string where there is none."""
    return tree[0] if isinstance(tree, list) and tree and isinstance(tree[0], str) else ""


def show(tree: Tree) -> str:
    """The start of an expression, for a message."""

    def brief(tree: Tree, depth: int) -> str:
        if isinstance(tree, str):
            return tree[:60]
        parts = [brief(part, depth - 1) for part in tree[:5]] if depth else []
        return f"({' '.join(parts + ['…'] * (len(parts) < len(tree)))})"

    text = "".join(c if c.isprintable() else "?" for c in brief(tree, 3))
    return f"`{text if len(text) <= 80 else text[:80] + '…'}`"
