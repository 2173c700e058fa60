"""Sets of unsafe outputs, and the bound that rules a clause out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from zono_jax._engine import tuning
from zono_jax._engine.forms import scaled_size
from zono_jax._engine.graph import Pass
from zono_jax._floats import rounding
from zono_jax._floats.regions import checked_label
from zono_jax._graph.trees import Packed, Packing

_WEIGHT_RATE = 0.25


class Unsafe(NamedTuple):
    """The flat outputs y for which, in some clause, every atom has `coefficients @ y <= limits`.

    Like a model's weights, both arrays stand for the floats that they are in the analysis's dtype.
    Repeat an atom to fill a short clause.

    Example:
        >>> Unsafe(jnp.array([[[-1.0, 0.0]]]), jnp.array([[-2.0]]))  # y[0] >= 2
    """

    coefficients: Any
    """`[clauses, atoms, outputs]`. For `verify`, also a pytree like the output, with those two axes
    before each leaf's."""
    limits: Array
    """`[clauses, atoms]`."""

    def excess(self, y: Array) -> Array:
        """For each clause, by how much `y` misses it. At zero or less, `y` is unsafe."""
        atoms = jnp.dot(self.coefficients, y.ravel(), precision="highest") - self.limits
        return jnp.where(jnp.isfinite(y).all() & ~jnp.isnan(atoms), atoms, jnp.inf).max(1)


def misclassified(label: ArrayLike, n_classes: int) -> Unsafe:
    """The logits in which some other class is at least as large as `label`.

    Args:
        label: One integer. If it is no class, every output is unsafe, so that nothing is verified.
        n_classes: The number of logits.

    Example:
        >>> verify(key, model, lower, upper, misclassified(3, 10))
    """
    label = checked_label(label)
    others = (label + jnp.arange(1, n_classes)) % n_classes
    rows = jax.nn.one_hot(label[None], n_classes) - jax.nn.one_hot(others, n_classes)
    rows = jnp.where((label >= 0) & (label < n_classes), rows, 0)
    return Unsafe(rows[:, None], jnp.zeros((n_classes - 1, 1), rows.dtype))


def checked(unsafe: Unsafe, f: Packed, like: Array) -> Unsafe:
    """The set as arrays over the flat output of `f`, in the dtype of its input."""
    coefficients, limits = unsafe
    outputs = jax.eval_shape(lambda x: f(x), like).size
    if not (f.result.is_array or Packing.of(coefficients).is_array):
        leaves = [jnp.asarray(x, like.dtype) for x in f.result.leaves("coefficients", coefficients)]
        if [x.shape for x in leaves] != [np.shape(limits) + shape for shape in f.result.shapes]:
            raise ValueError(
                "each leaf of the coefficients needs the shape [clauses, atoms] of the limits, and "
                f"then that of its output in {f.result.shapes}"
            )
        coefficients = jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in leaves], 2)
    shape = np.shape(coefficients)
    if len(shape) != 3 or 0 in shape or shape[2] != outputs or np.shape(limits) != shape[:2]:
        raise ValueError(
            f"unsafe needs coefficients [clauses, atoms, {outputs}] and limits [clauses, atoms], "
            f"not {shape} and {np.shape(limits)}"
        )
    return Unsafe(jnp.asarray(coefficients, like.dtype), jnp.asarray(limits, like.dtype))


def with_ties(unsafe: Unsafe, tie_margin: float) -> tuple[Unsafe, Array]:
    """The set for a proof, and how far inside that a witness has to lie.

    A classifier whose last softmax was dropped may round a lead of `tie_margin` to a tie. That is
    as if each logit were uncertain by half as much.
    """
    coefficients, limits = unsafe
    if not tie_margin:
        return unsafe, jnp.zeros((), limits.dtype)
    doubt = rounding.up(0.5 * tie_margin * jnp.abs(coefficients).sum(2), coefficients.shape[2] + 1)
    wider = limits + doubt + rounding.error(jnp.abs(limits) + doubt, 1)
    return Unsafe(coefficients, jnp.where(jnp.isfinite(limits), wider, limits)), 2 * doubt.max()


def rows_of(clauses: Unsafe, weights: Array) -> tuple[Array, Array]:
    """The atoms' weights as shares that are not negative, and each clause's row under those."""
    weights = jnp.where(weights < 0, 0, weights)
    weights = weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-10)
    return weights, -(weights[:, :, None] * clauses.coefficients).sum(1)


def clause_bounds(
    backward: Pass,
    clauses: Unsafe,
    weights: Array,
    duals: list[Array],
    sides: list[Array] | None = None,
) -> tuple[Array, list[Array]]:
    """For each clause, an upper bound on a weighted mean of its `limits - coefficients @ y`.

    Below zero, some atom fails at every input, whichever non-negative weights were taken. The
    coefficients of `tuning.bound_with` come with it.
    """
    center, size = backward.x.center.ravel(), backward.x.size.ravel()
    weights, rows = rows_of(clauses, weights)
    reach, met = tuning.bound_with(backward, rows, duals, sides)
    value = (weights * clauses.limits).sum(1) + (rows * center[None]).sum(1) + reach

    # No weight exceeds 1, so a flushed coefficient or limit loses no more than a flushed product.
    lengths = rounding.size(scaled_size(weights[:, :, None], clauses.coefficients))
    mass = (lengths.sum(1) * size[None]).sum(1) + jnp.abs(reach)
    mass += scaled_size(weights, jnp.abs(clauses.limits)).sum(1)
    # An output that no atom reads adds an exact zero.
    terms = jnp.sum(rounding.is_nonzero(clauses.coefficients).any(1), 1, mass.dtype)
    bound = value + rounding.error(mass, weights.shape[1] + terms + 6)
    return jnp.where(jnp.isfinite(bound), bound, jnp.inf), met


def moved_weights(weights: Array, direction: Array) -> Array:
    """A step on the weights of the atoms, which stay non-negative with a largest of 1."""
    moved = jnp.maximum(weights - _WEIGHT_RATE * direction, 0)
    largest = moved.max(1, keepdims=True)
    return jnp.where(largest > 0.01, moved / jnp.maximum(largest, 0.01), 1)
