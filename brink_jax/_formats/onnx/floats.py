"""How a program of float32 values stands for a file that computes in another type of float.

Half precision: an operator works in float32 and rounds its result to the file's type, as
onnxruntime and PyTorch do. That rounding is a Cast in the program, and so in the jaxpr.

float64: the verifier allows each operation the rounding error of float32, which covers that of
float64. So it is enough that the weights are exact, and each is held as a sum of three float32s.
"""

from collections.abc import Sequence

import numpy as np

from .operators.base import is_float

#: Each result of these is an operand's value, its negation or a whole number, so nothing rounds.
_NEVER_ROUND = {"Abs", "Ceil", "Floor", "Max", "Min", "Neg", "Relu", "Round", "Sign", "Where"}
_NEVER_ROUND |= {"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"}
#: These give the type of their last operand, and any other operator that of its first float.
_TYPED_BY_LAST = {"OneHot", "RMSNormalization"}


def is_half(dtype: np.dtype) -> bool:
    return dtype.name in ("float16", "bfloat16")


def result_type(operator: str, operands: Sequence[np.dtype]) -> np.dtype:
    """The file's type for an operator's result, if that is a float."""
    floats = [dtype for dtype in operands if is_float(dtype)] or [np.dtype(np.float32)]
    return floats[-1 if operator in _TYPED_BY_LAST else 0]


def rounds_to_half(operator: str, result: np.dtype) -> bool:
    return is_half(result) and operator not in _NEVER_ROUND


def fits_float32(array: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return array.dtype != np.float64 or np.array_equal(array.astype(np.float32), array, True)


def float32_terms(array: np.ndarray) -> list[np.ndarray]:
    """Three arrays, the largest first, whose sum is a float64 array but for underflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        high = array.astype(np.float32)
        rest = np.where(np.isfinite(high), array - high, 0)
    middle = rest.astype(np.float32)
    return [high, middle, np.asarray(rest - middle, np.float32)]
