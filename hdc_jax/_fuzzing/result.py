"""What a search returns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._status import Status
from .distances import NORMS, distance
from .spaces import Space


class FuzzResult(NamedTuple):
    """The outcome of `fuzz`, `shrink` or `falsify` for one input.

    Attributes:
        found: Whether `adversarial` meets the goal.
        adversarial: The finding, or the input at which the model is `UNDEFINED`, or else the
            original: levels, or floats where the search was given `features`.
        iterations: Rounds of mutation.
        queries: Inputs predicted, the original included.
        label_before: The model's label for the original.
        label_after: Its label for `adversarial`, or -1 where it has none.
        other_label: The second model's label for `adversarial`; without one, `label_after`.
        l0: Pixels changed.
        l1: The L1 norm of the change, divided by the original's L2 norm; with `features`, by the
            L2 distance to the furthest row that they allow.
        l2: Its L2 norm, divided likewise.
        linf: The largest change, in levels.
        status: A `Status`. Only `NOT_FOUND` says that the input was tested and held.
    """

    found: Array
    adversarial: Array
    iterations: Array
    queries: Array
    label_before: Array
    label_after: Array
    other_label: Array
    l0: Array
    l1: Array
    l2: Array
    linf: Array
    status: Array


class Record(NamedTuple):
    """The part of a search's state that becomes its result. The finding is in levels."""

    adversarial: Array
    iterations: Array
    queries: Array
    label_before: Array
    label_after: Array
    other_label: Array
    status: Array

    def result(self, space: Space) -> FuzzResult:
        """The record, with its distances."""
        fields = self._asdict() | {"adversarial": space.values(self.adversarial)}
        ends = space.compared(self.adversarial)
        sizes = {norm: distance(norm, *ends, space.levels, space.scale) for norm in NORMS}
        return FuzzResult(found=jnp.equal(self.status, Status.FOUND), **fields, **sizes)
