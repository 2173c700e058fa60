"""A property, with what it compares each input's outputs to, as the methods take it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import spec_jax
from zono_jax._api.certify import Certificate
from zono_jax._branch.unsafe import misclassified

Function = Any
_misclassified = jax.jit(jax.vmap(misclassified, (0, None)), static_argnums=1)


class Goal:
    """`outputs` are the model's at the inputs, and `labels` the data's.

    Attributes:
        references: What the property keeps, for each input.
        correct: The inputs at which there is something to prove.
    """

    bounds_like = np.zeros(1, np.float32)
    #: Whether the margins are the answer, and not only their signs.
    best_margin = False

    def __init__(
        self,
        asked: spec_jax.Property,
        outputs: np.ndarray,
        labels: np.ndarray | None,
        tie_margin: float = 0.0,
    ) -> None:
        self.property, self.outputs, self._tie_margin = asked, outputs, tie_margin
        given = [None] * len(outputs) if labels is None else labels
        self.references = np.stack(list(map(asked.reference, outputs, given)))
        self.correct = np.isfinite(outputs).all(1)
        if asked.is_about_labels:
            self.correct = ~self.is_violated(np.arange(len(outputs)), outputs)

    def is_violated(self, index: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Which rows of outputs refute the property, each for its input."""
        with np.errstate(all="ignore"):
            found = map(self.property.is_violated, outputs, self.references[index])
            return np.fromiter(found, bool, len(outputs))

    def least_margins(self, index: int, outputs: np.ndarray) -> np.ndarray:
        """Of each row of outputs, for one input."""
        with np.errstate(all="ignore"):
            return np.array(
                [self.property.margins(y, self.references[index]).min() for y in outputs]
            )

    def attacked(self, f: Function, reference: Any) -> tuple[Function, Any]:
        """Logits and a label, which loses its lead where the property fails or NaN appears."""
        logits, label = self.property.as_logits(f, reference)

        def defined(x: Any) -> jax.Array:
            y = logits(x)
            return jnp.where(jnp.isnan(y).any(), -jax.nn.one_hot(label, len(y), dtype=y.dtype), y)

        return defined, label

    def bounded(self, f: Function, reference: Any) -> tuple[Function, Any]:
        """Logits and a label, whose certificate has the bounds."""
        return self.property.as_logits(f, reference)

    def bounds(self, certificate: Certificate) -> jax.Array:
        """What is kept of it, like `bounds_like`."""
        return certificate.margin[None]

    def margins(self, wanted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """From the bounds of these pairs of an input and an eps. Above zero, they are proved."""
        # A lead that the dropped head could round away proves nothing.
        found = bounds[:, 0]
        return np.where(found > self._tie_margin, found, np.minimum(found, 0))

    def compared(self, f: Function, reference: Any) -> Function:
        """The function whose outputs `unsafe` is about."""
        return self.property.as_logits(f, reference)[0]

    def unsafe(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these inputs, the `zono_jax.Unsafe` outputs that a proof has to rule out."""
        size = jax.eval_shape(self.compared(lambda y: y, self.references[0]), self.outputs[0]).size
        labels = [self.property.as_logits(abs, each)[1] for each in self.references[index]]
        sets = _misclassified(np.array(labels, np.int32), size)
        return np.asarray(sets.coefficients), np.asarray(sets.limits) + np.float32(self._tie_margin)


class Tolerance(Goal):
    """For `Within`, whose proofs also give each output's range."""

    best_margin = True

    def __init__(self, asked: spec_jax.Within, outputs: np.ndarray, radii: int) -> None:
        (inputs, size), given = outputs.shape, np.ravel(asked.tolerance).astype(np.float64)
        super().__init__(asked, outputs, None)
        self.ranges = spec_jax.Ranges(np.broadcast_to(given, size), inputs, radii)
        self.bounds_like = np.zeros((2, size), np.float32)

    def has_bounds_at_rest(self, wanted: np.ndarray) -> bool:
        """Whether these inputs have more than nothing, or than the one value that listing gave."""
        least, most = self.ranges.at_rest[wanted].swapaxes(0, 1)
        return bool((np.isfinite(least) & (least < most)).any(1).all())

    def bounded(self, f: Function, reference: Any) -> tuple[Function, Any]:
        # The margins of a constant 0 over y and -y bound y, in a ball of any norm.
        def logits(x: Any) -> jax.Array:
            y = f(x)
            return jnp.concatenate([np.zeros(1, y.dtype), -y, y])

        return logits, 0

    def bounds(self, certificate: Certificate) -> jax.Array:
        lower, negated = jnp.split(certificate.margins[1:], 2)
        return jnp.stack([lower, -negated])

    def margins(self, wanted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return self.ranges.narrow(wanted, bounds[:, 0], bounds[:, 1])

    def compared(self, f: Function, reference: Any) -> Function:
        return f

    def unsafe(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.ranges.unsafe(index)


class Mask(Goal):
    """For `SameMask`, whose bounds also settle single pixels.

    Attributes:
        is_kept: `[inputs, eps, pixels]`: where a label is proved to stay.
    """

    def __init__(self, asked: spec_jax.SameMask, outputs: np.ndarray, radii: int) -> None:
        super().__init__(asked, outputs, None)
        self.bounds_like = np.zeros(self.references[0].size, np.float32)
        self.is_kept = np.zeros((len(outputs), radii, self.bounds_like.size), bool)

    def bounds(self, certificate: Certificate) -> jax.Array:
        return certificate.margins[1:].reshape(-1, self.bounds_like.size).min(0)

    def margins(self, wanted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        self.is_kept[wanted] |= bounds > 0
        return bounds.min(1)
