"""The associative memory: from class accumulators to integer prototypes, and their scores.

Prototypes all have one norm, to within rounding, so their integer products with a query rank the
classes as cosines do, and alike on every device and at every batch size.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ._algebra import bipolarise
from ._batching import rowwise
from ._encoding import bits, products

MEMORIES = ("integer", "bipolar")
FIDELITIES = ("exact", "integer", "float")
MAX_DIM = 2**22


def largest_entry(dim: int) -> int:
    """The largest magnitude in a prototype at which a difference of scores fits in int32."""
    return min(products.LARGEST, 2**30 // dim - 2)


def prototypes_of(accumulators: Array, ties: Array, memory: str) -> Array:
    """What each class is compared by. A class that has seen nothing stays zero."""
    seen = jnp.any(accumulators != 0, axis=1, keepdims=True)
    if memory == "bipolar":
        return jnp.where(seen, bipolarise(accumulators, ties), 0).astype(jnp.int16)
    sums = accumulators.astype(jnp.float32)
    units = sums / jnp.where(seen, jnp.linalg.norm(sums, axis=1, keepdims=True), 1)
    largest = jnp.where(seen.any(), jnp.abs(units).max(), 1)
    return jnp.round(units / largest * largest_entry(units.shape[1])).astype(jnp.int16)


def imported_prototypes(classes: np.ndarray) -> tuple[np.ndarray, bool]:
    """Prototypes for float64 class vectors, and whether they had to be rounded.

    Rounding leaves each entry within 1/2 of a common multiple of its class's unit vector.
    """
    limit = largest_entry(classes.shape[1])
    magnitudes = np.abs(classes)
    if not magnitudes.any():
        return classes.astype(np.int16), False
    # Where the entries have one magnitude, the signs say everything, whatever the scale.
    if (magnitudes == magnitudes[:, :1]).all():
        return np.sign(classes).astype(np.int16), False
    if magnitudes.max() <= limit and (classes == np.rint(classes)).all():
        squares = np.square(classes.astype(np.int64)).sum(axis=1)
        if len(set(squares[squares > 0])) == 1:
            return classes.astype(np.int16), False
    seen = magnitudes.any(axis=1, keepdims=True)
    units = classes / np.where(seen, magnitudes.max(axis=1, keepdims=True), 1)
    units /= np.where(seen, np.linalg.norm(units, axis=1, keepdims=True), 1)
    return np.rint(units / np.abs(units).max() * limit).astype(np.int16), True


def scores(prototypes: Array, query: Array) -> Array:
    """The int32 product of each prototype with a packed query."""
    padded = jnp.pad(prototypes, ((0, 0), (0, -prototypes.shape[1] % 32)))
    return _scores(products.split(padded).reshape(-1, padded.shape[1]).T, query)


def cosine_unit(prototypes: Array) -> Array:
    """The cosine of a score of 1. One unit serves all classes, which keeps their order."""
    squares = jnp.square(prototypes.astype(jnp.float32)).sum(axis=1).max()
    return 1 / jnp.sqrt(jnp.maximum(squares, 1) * prototypes.shape[1])


def _scores_kernel(limbs: Array, queries: Array) -> Array:
    high, low = jnp.split(products.matmul(bits.unpack(queries, len(limbs)), limbs), 2, axis=1)
    return 256 * high + low


_scores = rowwise(_scores_kernel, cpu=128, accelerator=1024)
