"""Decides by slopes a query that asks whether one network's output falls from a run to another."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from spec_jax.formulas import Encoding, falls_of
from zono_jax._columns.pairs import greatest_fall

#: Slopes are tried on a query of at most so many clauses, since each compiles anew.
_FEW_CLAUSES = 8


def rules_out_falls(f: Callable[[jax.Array], jax.Array], encoding: Encoding) -> bool:
    """Whether each clause asks for a fall that cannot be. `f` is one run, on flat float32s."""
    pairs = zip(encoding.cases, encoding.boxes, strict=True)
    clauses = [(clause, box) for case, box in pairs for clause in case.clauses]
    runs = encoding.sources.reshape(2, -1)

    def is_impossible(fall: Any, box: Any) -> bool:
        def score(x: jax.Array) -> jax.Array:
            y = f(x)[fall.output]
            return y if fall.sign > 0 else -y

        hull = box.lower[runs].min(0), box.upper[runs].max(0)
        return greatest_fall(score, *hull, np.array(fall.directions)) < fall.least

    return 0 < len(clauses) <= _FEW_CLAUSES and all(
        any(is_impossible(fall, box) for fall in falls_of(encoding, clause))
        for clause, box in clauses
    )
