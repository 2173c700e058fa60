"""The ONNX operators that we import.

Each is a function of the node's inputs, with its attributes as keyword-only parameters, so that an
attribute without a parameter is refused. It emits plain primitives in the order of the operator's
definition, since a verifier bounds the rounding error of exactly these.
"""

from . import (
    attention,
    classical,
    elementwise,
    indexing,
    layers,
    recurrent,
    resizing,
    shapes,
    windows,
)
from .base import Operator, Unsupported

OPERATORS: dict[str, Operator] = {
    name: operator
    for module in (
        elementwise,
        layers,
        shapes,
        indexing,
        windows,
        resizing,
        recurrent,
        attention,
        classical,
    )
    for name, operator in module.OPERATORS.items()
}

__all__ = ["OPERATORS", "Operator", "Unsupported"]
