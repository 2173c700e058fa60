"""The result of one check."""

import math
from typing import Any, NamedTuple

import numpy as np


class Check(NamedTuple):
    """`error` is the worst that was seen, as a share of what is allowed."""

    name: str
    error: float

    @property
    def passed(self) -> bool:
        """Whether it stayed within the allowance. NaN does not."""
        return self.error <= 1

    @classmethod
    def within(cls, name: str, computed: Any, exact: Any, allowed: Any) -> "Check":
        """Compares the device's floats with float64 values."""
        return cls(name, float(np.max(np.abs(np.asarray(computed, np.float64) - exact) / allowed)))

    @classmethod
    def holds(cls, name: str, *conditions: Any) -> "Check":
        """For what has to be true everywhere."""
        return cls(name, 0.0 if all(np.all(each) for each in conditions) else math.inf)
