"""Declares an option once, as a field, for both the keyword and the flag."""

import dataclasses
import functools
import inspect
import math
import operator
import os
import types
import typing
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from .._base.errors import InputError

Numbers = tuple[float, ...]
Integers = tuple[int, ...]
_NEGATIVE = "it is a number, and must not be negative"


@dataclasses.dataclass(frozen=True)
class Option:
    """What `option` declares.

    Attributes:
        metavar: What stands for its value in `--help`.
        help: One or two sentences, for `--help` and the docstring.
        low: The least value, if it is a number or several.
        high: The greatest.
        parse: From the flag's text or a Python value to the field's value, for a type that
            `_PARSERS` lacks. It raises `ValueError` with what it expected.
        is_choice: Whether the metavar lists all of its values, between bars.
        flag: Its spelling, if that is not the field's name.
        has_flag: False for one that only Python can give.
        repeats: Whether the flag may be given several times. `parse` then gets a list.
        role: A resumed run has to share each "setting", and the contents of each "input". An
            option of "delivery" changes no result.
    """

    metavar: str | None
    help: str
    low: float | None = None
    high: float | None = None
    parse: Callable[[Any], Any] | None = None
    is_choice: bool = False
    flag: str | None = None
    has_flag: bool = True
    repeats: bool = False
    role: Literal["setting", "input", "delivery"] = "setting"
    # The rest is from the field.
    name: str = ""
    kind: Any = None
    default: Any = None

    @property
    def spelling(self) -> str:
        return self.flag or f"--{self.name.replace('_', '-')}"

    def value_of(self, given: Any) -> Any:
        """The field's value, from the flag's text or from Python."""
        try:
            value = (self.parse or _PARSERS[self.kind])(given)
            if self.high is not None and not self.low <= value <= self.high:
                raise ValueError(f"expected a number from {self.low:,} to {self.high:,}")
            if self.low is not None and not all(x >= self.low for x in _parts(value)):
                raise ValueError(f"expected {self.low:,} or more" if self.low else _NEGATIVE)
        except ValueError as error:
            shown = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
            raise InputError(f"{self.spelling} {shown[:80]}: {error}") from None
        if self.is_choice and value not in (choices := str(self.metavar).split("|")):
            raise InputError(f"{self.spelling} is one of {', '.join(choices)}, not {value[:80]}")
        return value


def option(default: Any, metavar: str | None, help: str, **details: Any) -> Any:
    """A field of `Options`. The details are those of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(metavar, help, **details)})


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """A subclass is a frozen dataclass, whose values are parsed and checked as it is made.

    A command's options inherit from each group that it takes. None stands for the default.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            given = getattr(self, name)
            value = declared.default if given is None else declared.value_of(given)
            object.__setattr__(self, name, value)

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Option]:
        """A class's own options, and then those of its groups."""
        fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        found = {}
        for name in (name for base in cls.__mro__ for name in inspect.get_annotations(base)):
            field = fields[name]
            kind = field.type.__args__[0] if isinstance(field.type, types.UnionType) else field.type
            found[name] = dataclasses.replace(
                field.metadata["option"], name=name, kind=kind, default=field.default
            )
        return found

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that are not None."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def number(given: Any) -> float:
    """A number, or its text as a decimal or a fraction."""
    try:
        if isinstance(given, str) and "/" in given:
            above, below = map(Fraction, given.split("/"))
            return float(above / below)
        return float(given)
    except (TypeError, ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("expected one number, such as 0.1 or 2/255") from None


def numbers(given: Any) -> Numbers:
    """One finite number or several."""
    try:
        values = tuple(map(number, _parts(given)))
    except ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise ValueError("expected numbers such as 0.1 or 2/255, between commas")
    return values


def seconds(given: Any) -> float:
    if not (value := number(given)) > 0:
        raise ValueError("expected a positive number of seconds")
    return value


def positive(given: Any) -> float:
    """A number that is a normal float32 too."""
    if not 1e-37 <= (value := number(given)) <= 1e38:
        raise ValueError("it must be positive: a float32 above 0")
    return value


def integer(given: Any) -> int:
    try:
        return int(given) if isinstance(given, str) else operator.index(given)
    except (TypeError, ValueError):
        raise ValueError("expected a whole number") from None


def integers(given: Any) -> Integers:
    try:
        return tuple(map(integer, _parts(given)))
    except ValueError:
        raise ValueError("expected whole numbers, between commas") from None


def text(given: Any) -> str:
    if not isinstance(given, str):
        raise ValueError("expected text")
    return given


def word(given: Any) -> str:
    """Text whose case does not matter."""
    return text(given).lower()


def path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ValueError("expected a path")
    return Path(given)


def source(given: Any) -> Any:
    """A path as text, and any other object as it is."""
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _truth(given: Any) -> bool:
    if given not in (True, False):
        raise ValueError("expected True or False")
    return bool(given)


def _parts(given: Any) -> list[Any]:
    """The items of a list or an array, or what lies between a text's commas."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str):
        return given.split(",")
    if isinstance(given, Iterable):
        return [part for item in given for part in _parts(item)]
    return [given]


_PARSERS: dict[Any, Callable[[Any], Any]] = {
    bool: _truth,
    int: integer,
    float: number,
    str: text,
    Path: path,
    Numbers: numbers,
    Integers: integers,
    Any: source,
}
