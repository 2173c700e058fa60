"""Whether the new model is worse than the old, over all inputs or in one class."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spec_jax._two_models import sign_test

#: How often a search's luck alone may show a regression over all inputs, and how often in a class.
_FALSE_ALARMS = 0.01


class Tolerance(NamedTuple):
    """The share of all inputs by which a count may fall, and the share of a class's inputs."""

    overall: float
    by_class: float

    def __str__(self) -> str:
        return f"{100 * self.overall:g}% of all inputs and {100 * self.by_class:g}% of a class"


class Measure(NamedTuple):
    """`meets` is `[2, inputs]`: where the old model meets it, and where the new one does.

    `is_lucky` marks where the old model may meet it only because a search missed a fault.
    """

    meets: np.ndarray
    is_lucky: np.ndarray | None = None


class Count(NamedTuple):
    """How many of `total` inputs meet a measure. Without a class, it is over all inputs."""

    measure: str
    class_name: str | None
    total: int
    old: int
    new: int
    is_regression: bool
    lost: Sequence[str]
    #: Whether it fell beyond the tolerance, but by no more than a search's luck explains.
    is_chance: bool = False

    @property
    def name(self) -> str:
        """Such as "correct in class 7"."""
        among = "over all inputs" if self.class_name is None else f"in class {self.class_name}"
        return f"{self.measure} {among}"

    def __str__(self) -> str:
        return f"{self.name} fell from {self.old:,} to {self.new:,} of {self.total:,}"


def counts(
    measures: Mapping[str, Measure],
    truth: np.ndarray,
    class_name: Callable[[int], str],
    input_names: Sequence[str],
    tolerance: Tolerance,
) -> list[Count]:
    """Each measure over all inputs, and in each class."""
    groups: list[tuple[str | None, np.ndarray, float]] = [
        (None, np.arange(len(truth)), tolerance.overall)
    ]
    for label in np.unique(truth[truth >= 0]):
        groups.append((class_name(label), np.flatnonzero(truth == label), tolerance.by_class))
    found = []
    for measure, (meets, is_lucky) in measures.items():
        is_lost, is_gained = meets[0] & ~meets[1], meets[1] & ~meets[0]
        is_surely_lost = is_lost if is_lucky is None else is_lost & ~is_lucky
        for name, index, allowed in groups:
            old, new = meets[:, index].sum(1).tolist()
            lost, gained, sure = (int(a[index].sum()) for a in (is_lost, is_gained, is_surely_lost))
            has_fallen = (lost - gained) / len(index) > allowed
            level = _FALSE_ALARMS if name is None else _FALSE_ALARMS / (len(groups) - 1)
            is_regression = has_fallen and (
                (sure - gained) / len(index) > allowed or sign_test(lost, gained) < level
            )
            names = [input_names[i] for i in index[is_lost[index]]]
            is_chance = has_fallen and not is_regression
            found.append(
                Count(measure, name, len(index), old, new, is_regression, names, is_chance)
            )
    return found
