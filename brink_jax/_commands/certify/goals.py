"""What `brink certify` proves in a region: that a label stays, or that outputs stay near.

Each input has a target, and a goal turns the model and a target into a question for `zono_jax`:
logits, and the label that has to lead them.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._base.errors import InputError
from ..._models.classifier import Classifier
from .regions import Function

#: A counterexample exceeds the tolerance by this share of the outputs, so that it replays.
_FIRM = 2.0**-18


class Label:
    """Each input keeps its label. `outputs` are the logits at the inputs."""

    identity = "label"

    def __init__(
        self, classifier: Classifier, outputs: np.ndarray, labels: np.ndarray | None
    ) -> None:
        self._classifier, self._classes = classifier, outputs.shape[1]
        self.predicted = self.answers(outputs)
        self.targets = self.predicted if labels is None else labels
        self.correct = (self.predicted == self.targets) & (self.predicted >= 0)
        self.bounds_like = np.zeros(1, np.float32)

    def attacked(self, f: Function, target: Any) -> tuple[Function, Any]:
        """Logits and a label, which loses its lead where the goal fails."""
        return f, target

    def bounded(self, f: Function, target: Any) -> tuple[Function, Any]:
        """Logits and a label, whose certificate has the bounds."""
        return f, target

    def bounds(self, certificate: zono_jax.Certificate) -> jax.Array:
        """What is kept of it, like `bounds_like`."""
        return certificate.margin[None]

    def margins(self, wanted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """From the bounds of these pairs of an input and an eps. Above zero, the goal is proved."""
        # A lead that the dropped head could round away proves nothing.
        found = bounds[:, 0]
        return np.where(found > self._classifier.tie_margin, found, np.minimum(found, 0))

    def unsafe(self, index: int) -> zono_jax.Unsafe:
        """The outputs that a proof for this input has to rule out."""
        coefficients, limits = zono_jax.misclassified(self.targets[index], self._classes)
        return zono_jax.Unsafe(coefficients, limits + np.float32(self._classifier.tie_margin))

    def is_broken(self, index: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Which rows of outputs refute the goal, each for its input."""
        return self.answers(outputs) != self.targets[index]

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """What a report says of each row of outputs."""
        return np.where(np.isnan(outputs).any(1), -1, outputs.argmax(1)).astype(np.int32)


class Tolerance:
    """Each output stays within its tolerance of its value at the input, which `outputs` has.

    That value depends on how the model is evaluated. So a proof starts from `at_rest`, its lower
    and upper bound, which has to be set first.

    Attributes:
        lower: The least that each output can be, `[inputs, radii, outputs]`.
        upper: The most.
    """

    def __init__(self, tolerance: Sequence[float], outputs: np.ndarray, radii: int) -> None:
        inputs, size = outputs.shape
        if len(tolerance) not in (1, size):
            raise InputError(
                f"--tolerance has {len(tolerance)} values, but the model has {size} "
                f"output{'s' * (size > 1)}; give one value, or one for each"
            )
        self.tolerance = np.broadcast_to(np.asarray(tolerance, np.float64), size)
        self.identity = "tolerance", self.tolerance.tolist()
        self.targets, self.correct = outputs, np.isfinite(outputs).all(1)
        self.bounds_like = np.zeros((2, size), np.float32)
        self.upper = np.full((inputs, radii, size), np.inf, np.float32)
        self.lower = -self.upper
        self.at_rest = np.stack([self.lower[:, 0], self.upper[:, 0]], 1)

    def attacked(self, f: Function, target: Any) -> tuple[Function, Any]:
        def logits(x: Any) -> jax.Array:
            moved = (f(x) - target) / self.tolerance.astype(np.float32)
            return jnp.concatenate([jnp.ones(1, moved.dtype), moved, -moved])

        return logits, 0

    def bounded(self, f: Function, target: Any) -> tuple[Function, Any]:
        # The margins of a constant 0 over y and -y bound y, in a ball of any norm.
        def logits(x: Any) -> jax.Array:
            y = f(x)
            return jnp.concatenate([np.zeros(1, y.dtype), -y, y])

        return logits, 0

    def bounds(self, certificate: zono_jax.Certificate) -> jax.Array:
        lower, negated = jnp.split(certificate.margins[1:], 2)
        return jnp.stack([lower, -negated])

    def margins(self, wanted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        self._narrow(wanted, bounds[:, 0], bounds[:, 1])
        return _rounded(self.room[wanted].min(1), -np.inf)

    def unsafe(self, index: int) -> zono_jax.Unsafe:
        least, most = (end[index] for end in self._allowed)
        signs = np.eye(len(least), dtype=np.float32)[:, None]
        limits = _rounded(np.concatenate([least, -most]), np.inf)
        return zono_jax.Unsafe(jnp.concatenate([signs, -signs]), jnp.asarray(limits[:, None]))

    def is_broken(self, index: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        before, after = self.targets[index].astype(np.float64), outputs.astype(np.float64)
        with np.errstate(invalid="ignore"):
            firm = _FIRM * (np.abs(before) + np.abs(after))
            return (np.abs(after - before) > self.tolerance + firm).any(1)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    @property
    def room(self) -> np.ndarray:
        """How much of its tolerance each output is proved to leave, `[inputs, radii, outputs]`."""
        least, most = (end[:, None] for end in self._allowed)
        return np.minimum(self.lower - least, most - self.upper)

    def narrow_to(self, margin: np.ndarray) -> None:
        """Adds to the ranges what margins above zero say, since branching gives no more."""
        index, proved = np.nonzero(margin > 0)[0], margin[margin > 0, None]
        least, most = (end[index] for end in self._allowed)
        # A little less of the margin makes up for the rounding of these sums.
        lower = _rounded(np.nextafter(least + proved, least), -np.inf)
        self._narrow(margin > 0, lower, _rounded(np.nextafter(most - proved, most), np.inf))

    @property
    def _allowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The outputs within tolerance of every value at rest, rounded inward in float64."""
        tolerance = np.nextafter(self.tolerance, 0)
        least, most = self.at_rest[:, 1] - tolerance, self.at_rest[:, 0] + tolerance
        return np.nextafter(least, np.inf), np.nextafter(most, -np.inf)

    def _narrow(self, wanted: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        """A region's range holds in each smaller one."""
        for known, new, best in ((self.lower, lower, np.maximum), (self.upper, upper, np.minimum)):
            known[wanted] = best(known[wanted], new)
            known[:, ::-1] = best.accumulate(known[:, ::-1], axis=1)


Goal = Label | Tolerance


def _rounded(wide: np.ndarray, direction: float) -> np.ndarray:
    """As float32, toward `direction` where it does not fit."""
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
        is_short = narrow < wide if direction > 0 else narrow > wide
        return np.where(is_short, np.nextafter(narrow, np.float32(direction)), narrow)
