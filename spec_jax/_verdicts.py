"""What is known so far of each input at each eps."""

import dataclasses
from typing import NamedTuple

import numpy as np


class Counterexamples(NamedTuple):
    """Each array has a row for each.

    Attributes:
        index: Its input.
        level: The place of the eps at which it was found.
        points: Where it lies in the region.
        inputs: As the model takes them.
        outputs: What the model's own runtime gives for it.
    """

    index: np.ndarray  # type: ignore[assignment]
    level: np.ndarray
    points: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray


@dataclasses.dataclass(frozen=True)
class Verdicts:
    """Two-dimensional arrays are `[inputs, len(eps)]`.

    Attributes:
        eps: In rising order.
        correct: The inputs at which the goal holds, so that there is something to prove.
        margin: The proved lower bound; -inf where there is none.
        overflow: Where the model may overflow.
        broken: For each input that has one, the counterexample at the smallest eps.
    """

    eps: np.ndarray
    correct: np.ndarray
    margin: np.ndarray
    overflow: np.ndarray
    broken: Counterexamples

    @classmethod
    def untried(cls, eps: np.ndarray, correct: np.ndarray, none: Counterexamples) -> "Verdicts":
        """Before any proof or attack. `none` has no rows."""
        shape = len(correct), len(eps)
        return cls(eps, correct, np.full(shape, -np.inf, np.float32), np.zeros(shape, bool), none)

    @property
    def verified(self) -> np.ndarray:
        """Where the goal is proved."""
        return self.margin > 0

    @property
    def falsified(self) -> np.ndarray:
        """Where a counterexample lies within eps."""
        falsified = np.zeros(self.margin.shape, bool)
        falsified[self.broken.index] = np.arange(len(self.eps)) >= self.broken.level[:, None]
        if (falsified & self.verified).any():
            raise AssertionError("an input is both verified and falsified")
        return falsified

    @property
    def unknown(self) -> np.ndarray:
        """Where a correct input is neither."""
        return self.correct[:, None] & ~self.verified & ~self.falsified

    def with_margins(self, margin: np.ndarray) -> "Verdicts":
        """The better of these and the known ones. A region's bound holds in each smaller one."""
        margin = np.maximum(self.margin, margin)[:, ::-1]
        return dataclasses.replace(self, margin=np.maximum.accumulate(margin, axis=1)[:, ::-1])

    def with_counterexamples(self, new: Counterexamples) -> "Verdicts":
        """Keeps each input's counterexample at its smallest eps, which serves the larger too."""
        both = Counterexamples(*map(np.concatenate, zip(self.broken, new, strict=True)))
        order = np.lexsort((both.level, both.index))
        rows = order[np.unique(both.index[order], return_index=True)[1]]
        return dataclasses.replace(self, broken=Counterexamples(*(array[rows] for array in both)))
