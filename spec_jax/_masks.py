"""The property of a segmentation: a label for each pixel."""

import dataclasses
from typing import Any

import numpy as np

from spec_jax._properties import Property
from spec_jax._regions import numpy_of


@dataclasses.dataclass(frozen=True)
class SameMask(Property):
    """Each pixel keeps the label that the model gives it at the input. The first wins a tie.

    Attributes:
        shape: Of the model's scores, such as `(classes, H, W)`.
        axis: The one that holds the classes.

    Example:
        >>> SameMask((2, 1, 2)).reference(np.float32([5, 0, 1, 1]))
        array([[0, 1]], dtype=int32)
    """

    shape: tuple[int, ...]
    axis: int = 0

    def margins(self, outputs: Any, reference: Any) -> Any:
        """The lead of each pixel's label over each other class, with the pixels running fastest."""
        xp, scores = numpy_of(outputs), self._by_class(outputs)
        turns = np.arange(len(scores), dtype=np.int32)[:, None]
        classes = (reference.reshape(1, -1) + turns) % len(scores)
        ranked = xp.take_along_axis(scores.reshape(len(scores), -1), classes, 0)
        return (ranked[:1] - ranked[1:]).ravel()

    def reference(self, outputs: Any, label: Any = None) -> Any:
        return self._by_class(outputs).argmax(0).astype(np.int32)

    def _fails(self, outputs: Any, reference: Any) -> Any:
        return (self.reference(outputs) != reference).any()

    def _by_class(self, outputs: Any) -> Any:
        return numpy_of(outputs).moveaxis(outputs.reshape(self.shape), self.axis, 0)
