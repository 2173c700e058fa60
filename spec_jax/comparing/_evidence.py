"""What was found about each of two models, on the same inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_jax._regions import Region
from spec_jax._rows import Rows


class Points(NamedTuple):
    """Inputs as the models take them, each near the input at its `index` in the data."""

    index: np.ndarray  # type: ignore[assignment]
    inputs: np.ndarray

    def take(self, rows: np.ndarray) -> "Points":
        """Some of them."""
        return Points(self.index[rows], self.inputs[rows])


def joined(parts: Sequence[Points]) -> Points:
    """All of them, in turn."""
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Each pair, and each first axis, is the old model's and then the new one's.

    Attributes:
        models: As they take `inputs`.
        inputs: The data, in the form of the points.
        predicted: The label of each input, or -1 for NaN.
        own: For each model, points at which its label is not the one that it gives the input.
        others: Points at which the two may disagree.
        is_stable: Where that label is proved to stay. None if no proof was tried.
        is_tested: Where the search for such points was made, and can be trusted.
    """

    models: Sequence[Any]
    inputs: np.ndarray
    predicted: np.ndarray
    own: Sequence[Points]
    others: Sequence[Points] = ()
    is_stable: np.ndarray | None = None
    is_tested: np.ndarray | bool = True
    rules: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()


def segment_starts(region: Region, inputs: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For a batch of inputs, the nearest points from which the way to `ends` is in the region."""
    if not isinstance(region, Rows):
        return inputs
    # Between two whole numbers or two categories lie values that the region lacks.
    is_real = ~region.is_whole
    for category in region.categories:
        is_real[category.columns] = False
    may_vary = np.isin(np.arange(inputs[0].size), region.moving[is_real])
    return np.where(may_vary.reshape(inputs.shape[1:]), inputs, ends)
