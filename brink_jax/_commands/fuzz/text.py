"""`hdc_jax.TextFuzzer` on a model that takes strings, with results like any other search's."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hdc_jax import FuzzResult, TextFuzzer

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data.swaps import read_swaps
from ..._models.levels import Subject
from ..._runner import Runner

_LANES = 32
#: A letter's capital may be up to so many letters.
_CAPITAL = 3


def make_fuzzer(subject: Subject, options: dict[str, Any]) -> TextFuzzer:
    """From the options of the command."""
    options = {name: value for name, value in options.items() if name != "norm"}
    if unused := sorted(options.keys() - {field.name for field in dataclasses.fields(TextFuzzer)}):
        raise InputError(f"--{unused[0].replace('_', '-')} does not apply to this search of text")
    if "swaps" in options:
        options["swaps"] = read_swaps(options["swaps"])
    with refusals():
        return TextFuzzer(property=subject.asked, **options)


def search(
    runner: Runner, subject: Subject, fuzzer: TextFuzzer, keys: jax.Array, lanes: int | None
) -> tuple[FuzzResult, np.ndarray]:
    """The results, and the queries that shrinking took. Texts have no distance but `l0`."""
    texts = subject.inputs
    longest = int(np.strings.str_len(texts).max())
    growth = max((_CAPITAL * len(w) for words in fuzzer.swaps.values() for w in words), default=1)
    width = longest + growth * int(min(fuzzer.max_distance, longest))
    types = dict.fromkeys((*FuzzResult._fields, "shrinking_queries"), "i4")
    types |= dict.fromkeys(("l1", "l2", "linf"), "f4") | {"found": "?", "adversarial": f"U{width}"}

    def rows(both: tuple[TextFuzzer, Any], some: tuple[Any, Any]) -> Iterator[tuple[int, Any]]:
        for i, result in both[0].search(some[0], both[1], some[1], lanes=lanes or _LANES):
            yield i, {name: getattr(result, name, np.nan) for name in types}

    like = {name: np.zeros((), kind) for name, kind in types.items()}
    found = runner.on_host(rows, (fuzzer, subject.model), (keys, texts), like, label="fuzzing")
    shrinking = found.pop("shrinking_queries")
    return FuzzResult(**found), shrinking
