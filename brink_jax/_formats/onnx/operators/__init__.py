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
    masks,
    quantised,
    recurrent,
    resizing,
    shapes,
    trees,
    windows,
)
from .base import Operator, Unsupported

OPERATORS: dict[str, Operator] = {
    **elementwise.OPERATORS,
    **masks.OPERATORS,
    **layers.OPERATORS,
    **shapes.OPERATORS,
    **indexing.OPERATORS,
    **windows.OPERATORS,
    **resizing.OPERATORS,
    **recurrent.OPERATORS,
    **attention.OPERATORS,
    **classical.OPERATORS,
    **trees.OPERATORS,
    **quantised.OPERATORS,
}

__all__ = ["OPERATORS", "Operator", "Unsupported"]
