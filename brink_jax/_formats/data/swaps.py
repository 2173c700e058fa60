"""A list of words that may stand for each other."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..._base.blame import blame, name_of
from ..._base.errors import InputError
from ..._base.text import read_lines


def read_swaps(source: Any) -> dict[str, tuple[str, ...]]:
    """What may replace each casefolded word.

    The source is a file with a group on each line, between commas; a list of groups; or a
    dictionary from a word to its replacements, which go one way only.
    """
    with blame(name_of(source, "swaps"), csv.Error):
        if isinstance(source, Mapping):
            pairs = [(str(word), _words(others)) for word, others in source.items()]
        else:
            pairs = [(word, group) for group in _groups(source) for word in group]
        swaps: dict[str, dict[str, None]] = {}
        for word, others in pairs:
            swaps.setdefault(word.strip().casefold(), {}).update(dict.fromkeys(others))
        if not any(swaps.values()):
            raise InputError("it holds no words.")
    return {word: tuple(others) for word, others in swaps.items()}


def _groups(source: Any) -> Iterable[list[str]]:
    if isinstance(source, str):
        source = csv.reader(read_lines(Path(source)), skipinitialspace=True)
    if not isinstance(source, Iterable):
        raise InputError("expected a file, a list of groups of words, or a dictionary.")
    for number, group in enumerate(map(_words, source), 1):
        if len(group) == 1:
            raise InputError(
                f"line {number} has only {group[0]!r}. Put the words that may stand for each other "
                "on one line, between commas."
            )
        yield group


def _words(given: Any) -> list[str]:
    words = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(word, str) for word in words):
        raise InputError(f"expected words, and not {given!r}.")
    return [word.strip() for word in words if word.strip()]
