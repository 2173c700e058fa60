"""The question whether a score follows some columns: a region that goes one way, and a property."""

import dataclasses
from typing import Any

import numpy as np

from spec_jax._properties import Property
from spec_jax._regions import Limits, numpy_of
from spec_jax._rows import Rows

#: A score has fallen if it has by this share of its size, so that another library agrees.
_FIRM = 2.0**-16


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Onward(Rows):
    """The rows in which each moving feature has gone only in its direction: 1 is up, -1 down."""

    directions: np.ndarray

    def limits(self, center: Any) -> Limits:
        xp, up = numpy_of(center), self.directions > 0
        low, high = self.low.astype(np.float32), self.high.astype(np.float32)
        return xp.where(up, center, low), xp.where(up, high, center)

    draw = Rows.draw  # It keeps to the limits.

    def fewest_points(self, eps: float) -> float:
        return 0

    def contains(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        is_back = np.where(self.directions > 0, point < center, point > center)
        return not is_back.any() and super().contains(point, center, eps)


@dataclasses.dataclass(frozen=True)
class Monotone(Property):
    """The score does not fall below the input's own, or with a `sign` of -1 rise above it.

    The score is a lone output, or of two logits the second's lead.

    Example:
        >>> Monotone().is_violated(np.float32([0, 1]), np.float32([0, 2]))
        np.True_
    """

    sign: int = 1

    def score(self, outputs: Any) -> Any:
        """That which must not fall, along the last axis."""
        score = outputs[..., 0] if outputs.shape[-1] == 1 else outputs[..., 1] - outputs[..., 0]
        return score if self.sign > 0 else -score

    def margins(self, outputs: Any, reference: Any) -> Any:
        # Logits near zero are rounded like those near one.
        before, least = self.score(reference), 1.0 if reference.shape[-1] > 1 else 2.0**-40
        return (self.score(outputs) - before + _FIRM * (abs(before) + least))[None]
