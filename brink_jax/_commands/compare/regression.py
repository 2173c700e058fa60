"""Whether the new model is worse than the old, over all inputs or in one class."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._results import Case

_NAMED = 5


class Tolerance(NamedTuple):
    """The share of all inputs by which a count may fall, and the share of a class's inputs."""

    overall: float
    by_class: float

    def __str__(self) -> str:
        return f"{100 * self.overall:g}% of all inputs and {100 * self.by_class:g}% of a class"


class Count(NamedTuple):
    """How many of `total` inputs meet a measure. Without a class, it is over all inputs."""

    measure: str
    class_name: str | None
    total: int
    old: int
    new: int
    is_regression: bool
    lost: Sequence[str]

    @property
    def name(self) -> str:
        """Such as "correct in class 7"."""
        among = "over all inputs" if self.class_name is None else f"in class {self.class_name}"
        return f"{self.measure} {among}"

    def __str__(self) -> str:
        return f"{self.name} fell from {self.old:,} to {self.new:,} of {self.total:,}"

    def case(self) -> Case:
        """For JUnit XML, with some of the inputs that were lost."""
        if self.new >= self.old:
            return Case(self.name)
        lost = ", ".join([*self.lost[:_NAMED], *["…"] * (len(self.lost) > _NAMED)])
        return Case(self.name, f"{self}; lost: {lost}", not self.is_regression)


def counts(
    measures: Mapping[str, np.ndarray],
    truth: np.ndarray,
    class_name: Callable[[int], str],
    input_names: Sequence[str],
    tolerance: Tolerance,
) -> list[Count]:
    """Each measure is `[2, inputs]`: where the old model meets it, and where the new one does."""
    groups: list[tuple[str | None, np.ndarray, float]] = [
        (None, np.arange(len(truth)), tolerance.overall)
    ]
    for label in np.unique(truth[truth >= 0]):
        groups.append((class_name(label), np.flatnonzero(truth == label), tolerance.by_class))
    found = []
    for measure, meets in measures.items():
        for name, index, allowed in groups:
            old, new = meets[:, index].sum(1).tolist()
            lost = [input_names[i] for i in index[meets[0, index] & ~meets[1, index]]]
            is_regression = (old - new) / len(index) > allowed
            found.append(Count(measure, name, len(index), old, new, is_regression, lost))
    return found


def verdict(found: Sequence[Count], tolerance: Tolerance) -> str:
    """A sentence, with the worst loss of each measure that has one."""
    worse = [count for count in found if count.is_regression]
    if not worse:
        gains = [(c.new - c.old) / c.total for c in found if c.class_name is None]
        state = "better, and nowhere worse" if max(gains) > tolerance.overall else "no worse"
        return f"NEW is {state}, within a tolerance of {tolerance}."
    worst: dict[str, Count] = {}
    for count in sorted(worse, key=lambda count: (count.new - count.old) / count.total):
        worst.setdefault(count.measure, count)
    told = [str(worst[measure]) for measure in dict.fromkeys(count.measure for count in worse)]
    if rest := len(worse) - len(told):
        told.append(f"{rest:,} other count{'s' * (rest > 1)} fell too")
    return f"NEW is worse, beyond a tolerance of {tolerance}: {'; '.join(told)}."
