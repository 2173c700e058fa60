"""Floats as integers of the same order, in which neighbours differ by one.

Trees compare these. A device that flushes subnormals then takes the same branch as any other, and
`x < 0` can be written as `x <= ` the float below zero.
"""

from typing import Any

import numpy as np

_MAGNITUDE = 0x7FFFFFFF
#: Beyond the keys of both infinities.
LEAST, MOST = -_MAGNITUDE, _MAGNITUDE


def key_of(x: Any) -> Any:
    """For float32, in NumPy or in JAX. Both zeros have the key 0."""
    bits = x.view(np.int32)
    sign = bits >> 31
    return ((bits & _MAGNITUDE) ^ sign) - sign


def float_of(key: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(key).view(np.float32), key, dtype=np.float32)
