"""The text of a query as nested lists of words."""

import functools
import re
import zlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

from ..._base.blame import blame, one_line
from ..._base.errors import InputError
from ..._base.limits import open_plain, read_up_to
from ..._base.text import decode

#: A query on an ImageNet image has about 20 MB.
MAX_BYTES = 128 << 20
#: Outside runs, where each pair becomes a list.
MAX_BRACKETS = 4_000_000
MAX_NESTING = 200
MAX_DIGITS = 400

Tree: TypeAlias = "str | list[Tree]"

# A word takes the index that follows it. Any other character is a token too, so none is skipped.
_TOKEN = re.compile(
    r"""[()] | "[^"]*+" | \|[^|]*+\|
    | [^\s()\[\];"|]++ (?:\s*+\[[\d\s,]*+\])? | \[[\d\s,]*+\] | \S""",
    re.VERBOSE | re.ASCII,
)
_NUMBER = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE]([+-]?\d++))?", re.ASCII)
_COMMENT = re.compile(r""";[^\n]*+|"[^"]*+"|\|[^|]*+\|""")
# A run is cut at 4,096 parts, since no signal or thread gets a turn during a match.
_DECLARATIONS = re.compile(
    r"(?:\(\s*+declare-const\s++[XY]_(?:0|[1-9]\d{0,8}+)\s++Real\s*+\)\s*+){1,4096}+", re.ASCII
)
#: Only numbers that are surely within the limits. Any other ends a run, and is checked alone.
_SHORT = r"[+-]?+\d{1,150}+(?:\.\d{0,150}+)?+(?:[eE][+-]?+\d\d?+)?+"


class Run(str):
    """The text of many declarations in a row, or of many bounds that all have to hold.

    Nearly all of a long query is these, and a list for each would take ten times as long.
    """


class ErrorInRun(InputError):
    def __init__(self, message: str, before: str = "") -> None:
        super().__init__(message)
        self.lines = before.count("\n")


def read_text(path: Path) -> str:
    data = _read(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"its text is over the limit of {MAX_BYTES:,} bytes.")
    text = decode(data)
    if "\0" in text:
        raise InputError("it is not text, so not a VNN-LIB file.")
    return text


def timeout_word(path: Path) -> str:
    """The answer for a query that could not be read in time, by the version at its start."""
    with blame(path):
        start = decode(_read(path, 1 << 16))
    return "timed-out" if re.search(r"^\s*\(\s*vnnlib-version", start, re.MULTILINE) else "timeout"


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


def commands(text: str, inputs: Callable[[], str]) -> Iterator[tuple[int, list[Tree]]]:
    """Each outermost list, with the line on which it starts.

    `inputs` gives a pattern for the inputs that are declared so far. A `Run` of their bounds is
    the operand of an `assert`, or one of an `and`.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _COMMENT.sub(lambda match: "" if match[0][0] == ";" else match[0], text)
    stack: list[list[Tree]] = []
    line, counted, end, brackets = 1, 0, 0, 0
    while match := _TOKEN.search(text, end):
        token, (start, end) = match[0], match.span()
        if not stack:
            line, counted = line + text.count("\n", counted, start), start
            assertions, bounds = _runs(inputs())
        if token != "(":
            if not stack:
                raise InputError(f"line {line}: {show(token)} stands outside any VNN-LIB command.")
            part = stack.pop() if token == ")" else token
            if stack:
                stack[-1].append(part)
            else:
                yield line, list(part)
        elif not stack and (run := assertions.match(text, start)):
            end = run.end()
            yield line, ["assert", Run(run[0])]
        elif not stack and (run := _DECLARATIONS.match(text, start)):
            end = run.end()
            yield line, ["declare-const", Run(run[0])]
        elif stack and stack[-1][:1] == ["and"] and (run := bounds.match(text, start)):
            end = run.end()
            stack[-1].append(Run(run[0]))
        elif len(stack) == MAX_NESTING:
            raise InputError(f"line {line}: it nests deeper than the limit of {MAX_NESTING}.")
        elif (brackets := brackets + 1) > MAX_BRACKETS:
            raise InputError(f"it has more than the limit of {MAX_BRACKETS:,} pairs of brackets.")
        else:
            stack.append([])
    if stack:
        raise InputError(f"line {line}: a bracket is never closed. Is the file truncated?")


@functools.lru_cache(maxsize=4)
def _runs(inputs: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """The patterns of asserted bounds in a row, and of bare ones."""
    sides = rf"(?:{inputs}\s++{_SHORT}|{_SHORT}\s++{inputs})"
    bound = rf"(?:\(\s*+[<>=]=?+\s++{sides}\s*+\)\s*+)"
    asserted = rf"\(\s*+assert\s*+(?:{bound}|\(\s*+and\s*+{bound}{{1,4}}+\)\s*+)\)\s*+"
    return (
        re.compile(rf"(?:{asserted}){{1,4096}}+", re.ASCII),
        re.compile(rf"{bound}{{1,4096}}+", re.ASCII),
    )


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
        more = " …" if len(parts) < len(tree) else ""
        return f"({' '.join(parts)}{more})"

    text = "".join(c if c.isprintable() else "?" for c in brief(tree, 3))
    return f"`{text if len(text) <= 80 else text[:80] + '…'}`"
