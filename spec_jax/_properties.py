"""What has to hold of a model's outputs throughout a region."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from spec_jax._regions import Function, numpy_of

#: An output has left its tolerance if it has by this share of the values, so that another
#: library's rounding agrees.
_FIRM = 2.0**-18


class Property:
    """It holds where all of its `margins` are above 0. A property of your own overrides those.

    Each method is about one example. `outputs` is a row, in JAX or in NumPy.

    Example:
        >>> class NeverFalls(Property):  # The first output stays above 0.9 times what it was.
        ...     def margins(self, outputs, reference):
        ...         return outputs[:1] - 0.9 * reference[:1]
    """

    #: Whether it takes a classifier's logits and the data's labels. Otherwise it takes the model's
    #: outputs as they are, and any labels are set aside.
    is_about_labels = False

    def margins(self, outputs: Any, reference: Any) -> Any:
        """A row of numbers, which JAX has to be able to trace."""
        raise NotImplementedError(f"{type(self).__name__} has to define margins")

    def reference(self, outputs: Any, label: Any = None) -> Any:
        """What `margins` compares with, from the outputs at the input itself and any true label."""
        return outputs

    def is_violated(self, outputs: Any, reference: Any) -> Any:
        """The rule for a counterexample: the model returns NaN, or the property does not hold.

        The outputs are to come from the runtime that the model really runs in.
        """
        return numpy_of(outputs).isnan(outputs).any() | self._fails(outputs, reference)

    def as_logits(self, f: Function, reference: Any) -> tuple[Function, Any]:
        """The question in the form that bounds and searches take: logits, and who has to lead."""

        def logits(x: Any) -> Any:
            margins = jnp.ravel(self.margins(f(x), reference))
            return jnp.concatenate([np.zeros(1, margins.dtype), -margins])

        return logits, 0

    def _fails(self, outputs: Any, reference: Any) -> Any:
        return ~(self.margins(outputs, reference) > 0).all()


class SameLabel(Property):
    """The label stays the true one, or without one the model's own. The first wins a tie."""

    is_about_labels = True

    def margins(self, outputs: Any, reference: Any) -> Any:
        xp = numpy_of(outputs)
        return xp.where(xp.arange(len(outputs)) == reference, np.inf, outputs[reference] - outputs)

    def reference(self, outputs: Any, label: Any = None) -> Any:
        xp = numpy_of(outputs)
        own = xp.where(xp.isnan(outputs).any(), -1, outputs.argmax())
        return xp.asarray(own if label is None else label, np.int32)

    def as_logits(self, f: Function, reference: Any) -> tuple[Function, Any]:
        return f, reference

    def _fails(self, outputs: Any, reference: Any) -> Any:
        return outputs.argmax().astype(np.int32) != numpy_of(outputs).asarray(reference, np.int32)


class SameTags(Property):
    """Each tag stays on or off. The model gives a score for each, which is above 0 if it is on."""

    is_about_labels = True

    def margins(self, outputs: Any, reference: Any) -> Any:
        return numpy_of(outputs).where(reference, outputs, -outputs)

    def reference(self, outputs: Any, label: Any = None) -> Any:
        return (outputs if label is None else label) > 0

    def _fails(self, outputs: Any, reference: Any) -> Any:
        return ((outputs > 0) != reference).any()


@dataclasses.dataclass(frozen=True)
class Within(Property):
    """Each output stays within its `tolerance` of its value at the input: one, or one for each."""

    tolerance: float | Sequence[float]

    def margins(self, outputs: Any, reference: Any) -> Any:
        """The share of its tolerance that each output has left, upward and then downward."""
        tolerance = np.broadcast_to(np.asarray(self.tolerance, outputs.dtype), outputs.shape)
        moved = (outputs - reference) / tolerance
        return numpy_of(outputs).concatenate([1 - moved, 1 + moved])

    def _fails(self, outputs: Any, reference: Any) -> Any:
        tolerance = np.broadcast_to(np.asarray(self.tolerance, outputs.dtype), outputs.shape)
        firm = _FIRM * (abs(reference) + abs(outputs) + tolerance)
        is_infinite = numpy_of(outputs).isinf(outputs)
        return (is_infinite | (abs(outputs - reference) > tolerance + firm)).any()


@dataclasses.dataclass(frozen=True)
class Unless(Property):
    """It holds unless `fails(outputs, reference)` is true anywhere, for a function in JAX.

    That does not say how near a failure is, so give the fuzzer an objective too.

    Example:
        >>> Unless(lambda price, before: price < 0.9 * before)
    """

    fails: Callable[[Any, Any], Any]

    def margins(self, outputs: Any, reference: Any) -> Any:
        xp = numpy_of(outputs)
        return xp.where(xp.ravel(self.fails(outputs, reference)), -1, 1).astype(outputs.dtype)
