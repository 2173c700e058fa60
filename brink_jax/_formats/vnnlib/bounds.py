"""Reads the comparisons of one input with a number, of which a query may have millions."""

import re
from collections.abc import Callable
from decimal import Decimal

from spec_jax.formulas import Bounds

from ..._base.errors import InputError
from .syntax import ErrorInRun, Run, show

_BOUND = re.compile(r"[<>=][^)]*+\)")
_WORD = r"([^\s\[)]++(?:\s*+\[[^]]*+\])?+)"
_PARTS = re.compile(rf"(\S++)\s++{_WORD}\s++{_WORD}\s*+\)")
_PLAIN = {"<=": "<=", "<": "<", ">=": ">=", ">": ">", "=": "==", "==": "=="}
_MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "=": "==", "==": "=="}


class Runs:
    """Reads runs into a table. A bound that is written again, as in many boxes, is read once."""

    def __init__(self) -> None:
        self.bounds = Bounds()
        self._rows: dict[str, int] = {}

    def rows(self, run: Run, place_of: Callable[[str], int | None]) -> tuple[int, ...]:
        texts, rows, bounds = _BOUND.findall(run), self._rows, self.bounds
        last, place = "", None
        new = list(dict.fromkeys([text for text in texts if text not in rows]))
        for text, (operator, name, number) in zip(new, _PARTS.findall("".join(new)), strict=True):
            if name[0].isalpha():
                operator = _PLAIN[operator]
            else:
                operator, name, number = _MIRRORED[operator], number, name
            try:
                last, place = name, place if name == last else place_of(name)
                if place is None:
                    raise InputError(f"{show(name)} is neither a number nor a declared variable.")
            except InputError as error:
                raise ErrorInRun(str(error), run[: run.find(text)]) from None
            rows[text] = len(rows)
            bounds.places.append(place)
            bounds.operators.append(operator)
            bounds.values.append(Decimal(number))
            bounds.wide.append(float(number))
        return tuple(map(rows.__getitem__, texts))
