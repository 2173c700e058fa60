"""Turns a failure to parse a file into an `InputError` that names the file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .errors import InputError


@contextmanager
def blame(source: object, *damage: type[BaseException]) -> Iterator[None]:
    """Puts `source` before an `InputError`'s message, and converts OS errors and `damage`."""
    caught: tuple[type[BaseException], ...] = (OSError, *damage)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error.__cause__
    except caught as error:
        cause = getattr(error, "strerror", None)
        cause = cause or f"it is damaged or truncated ({one_line(error)})"
        raise InputError(f"{source}: {cause}.") from error


@contextmanager
def refusals(lead: str = "", kind: type[Exception] = ValueError) -> Iterator[None]:
    """For a core's errors about what the user gave it. Their message follows `lead`."""
    try:
        yield
    except kind as error:
        raise InputError(f"{lead}{error}") from error


@contextmanager
def users_code(task: str, advice: str = "") -> Iterator[None]:
    """Inside, anything may be raised, and is no fault of ours."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(f"{task} failed ({cause}). {advice}".strip()) from error


def one_line(error: BaseException) -> str:
    """A library's message, cut to fit in one of ours."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 240 else text[:240] + "…"


def listed(names: Iterable[object]) -> str:
    """The first few names, for a message."""
    texts = list(map(str, names))
    return ", ".join([*texts[:8], "…"] if len(texts) > 8 else texts)


def name_of(given: object, otherwise: str = "") -> str:
    """What a message calls a model or data: its path, or for an object `otherwise` or its kind."""
    return given if isinstance(given, str) else otherwise or f"<{type(given).__name__}>"
