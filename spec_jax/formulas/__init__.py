"""A property as a formula over the inputs and outputs of networks, which is what VNN-LIB states.

A `Query` holds it exactly. `encode` rounds it to arrays so that a proof about them is one about the
query, and checks a witness against the formula as it is written.
"""

from spec_jax.formulas._encoding import Encoding, encode, taken
from spec_jax.formulas._monotone import falls_of
from spec_jax.formulas._query import (
    Apply,
    Assertion,
    Bounded,
    Bounds,
    FormulaError,
    Network,
    Query,
    Tensor,
    Term,
    Variable,
)
from spec_jax.formulas._witness import Witness, holds

__all__ = [
    "Apply",
    "Assertion",
    "Bounded",
    "Bounds",
    "Encoding",
    "FormulaError",
    "Network",
    "Query",
    "Tensor",
    "Term",
    "Variable",
    "Witness",
    "encode",
    "falls_of",
    "holds",
    "taken",
]
