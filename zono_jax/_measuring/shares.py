"""A measurement: its name, and the worst error seen as a share of what is allowed."""

import math
from typing import Any

import numpy as np

Share = tuple[str, float]


def within(name: str, computed: Any, exact: Any, allowed: Any) -> Share:
    """Compares the device's floats with float64 values."""
    return name, float(np.max(np.abs(np.asarray(computed, np.float64) - exact) / allowed))


def holds(name: str, *conditions: Any) -> Share:
    """For what has to be true everywhere."""
    return name, 0.0 if all(np.all(each) for each in conditions) else math.inf
