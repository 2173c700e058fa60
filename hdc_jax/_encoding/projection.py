"""An encoder for feature vectors: a random projection of their levels."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from .._algebra import bipolarise
from .._batching import rowwise
from . import bits, products
from .windows import over_window


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ProjectionEncoder:
    """Each position's vector, `[entries, dim]`, weighted by its level's number, `[levels]`."""

    positions: Array
    values: Array

    def __call__(self, x: Array) -> Array:
        """`values[x] @ positions`, in int32."""
        return _project(self.positions, self.values[x.ravel()])

    def packed_signs(self, x: Array, ties: Array) -> Array:
        """The signs of that product."""
        return _signs((self.positions, ties), self.values[x.ravel()])

    def bounds(self, x: Array, radius: Array, entries: Array) -> tuple[Array, Array]:
        """The least and greatest sums if at most `entries` entries move by at most `radius`."""
        x = x.ravel()
        now = self.values[x]
        low = over_window(jnp.minimum, self.values, radius)[x]
        high = over_window(jnp.maximum, self.values, radius)[x]
        sums, at_low, at_high = _project(self.positions, jnp.stack([now, low, high]))
        sizes = jnp.abs(self.positions)
        width = jnp.subtract(*_project(sizes, jnp.stack([high, low])))
        moves = jnp.sort(jnp.maximum(high - now, now - low), descending=True)
        reach = jnp.sum(jnp.where(jnp.arange(x.size) < entries, moves, 0)) * sizes.max(
            axis=0
        ).astype(jnp.int32)
        return (
            jnp.maximum((at_low + at_high - width) // 2, sums - reach),
            jnp.minimum((at_low + at_high + width) // 2, sums + reach),
        )

    def with_levels(self, table: Array) -> "ProjectionEncoder":
        """The encoder whose level `i` is this one's level `table[i]`."""
        return dataclasses.replace(self, values=self.values[table])


def largest_weight(entries: int, largest_position: int = 1) -> int:
    """The largest magnitude in `values` at which nothing here overflows."""
    return min(products.LARGEST, (2**31 - 1) // (4 * entries * largest_position))


def _project(positions: Array, weights: Array) -> Array:
    high, low = products.matmul(products.split(weights), positions)
    return 256 * high + low


def _signs_kernel(tables: tuple[Array, Array], weights: Array) -> Array:
    positions, ties = tables
    return bits.pack(bipolarise(_project(positions, weights), ties))


_signs = rowwise(_signs_kernel, cpu=64, accelerator=1024)
