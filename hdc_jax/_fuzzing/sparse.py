"""Sparse-RS (Croce and others, 2022): keep as many pixels changed as may be, and swap a few."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .distances import changed_pixels, first_of
from .walk import Turn, Walk


@dataclasses.dataclass(frozen=True)
class Sparse(Walk):
    """The walk for L0. Other than "sparse" itself, it favours the pixels and colours that tell."""

    def begin(self) -> tuple[Array, None]:
        return self.space.original, None

    def vary(self, kept: Array, lessons: None, budget: Array, turn: Turn) -> tuple[Array, ...]:  # type: ignore[override]
        space = self.space
        movable, changed = (
            changed_pixels(0 * space.top, space.top),
            changed_pixels(space.original, kept),
        )
        budget = jnp.clip(budget, 0, changed.size)
        count = jnp.minimum(budget * turn.reach, movable.sum()).astype(jnp.int32)
        share = 0.4 / (1 + turn.number / 30)
        swapped = jnp.where(turn.is_scaled, 0, jnp.maximum(share * count, 1).astype(jnp.int32))
        places = lax.iota(jnp.int32, kept.size).reshape(kept.shape)
        draws = jnp.stack([turn.draws(places, which) for which in range(2)])
        # The low bits of these draws choose the colours.
        high, low = (a.reshape(*changed.shape[:2], -1)[..., 0] >> 4 for a in draws)
        order, colours = (low << 12 | high).reshape(changed.shape), space.redraw(draws)
        stays = first_of(order, changed & ~turn.is_fresh, count - swapped)
        order = (high << 12 | low).reshape(changed.shape)
        if self.name != "sparse" and space.is_plain and changed.ndim > 1:
            order, colours = self._favoured(order, changed, colours, turn.numbers[0], draws[1])
        new = first_of(order, movable & ~stays, count - stays.sum(dtype=jnp.int32))
        mutant = jnp.where(stays, kept, jnp.where(new, colours, space.original))
        return mutant, mutant, count / jnp.maximum(budget, 1)

    def _favoured(
        self, order: Array, changed: Array, colours: Array, pick: Array, draws: Array
    ) -> tuple[Array, Array]:
        """Pixels near the middle, or beside changed ones, and colours far from their own."""
        cost = np.ones(changed.shape)
        for axis in (0, 1):
            offsets = np.indices(changed.shape)[axis] / max(changed.shape[axis] - 1, 1) - 0.5
            cost *= np.exp(8 * offsets**2)
        around = (3, 3) + (1,) * (changed.ndim - 2)
        is_near = (
            lax.reduce_window(
                changed.astype(jnp.int32), 0, lax.add, around, (1,) * changed.ndim, "SAME"
            )
            > 0
        )
        order = order * np.rint(2 * cost).astype(np.int32)
        order = jnp.where(is_near & (pick & 1 == 0), order >> 8, order)
        far = jnp.where(2 * self.space.original < self.space.top, self.space.top, 0)
        is_faint = 4 * jnp.abs(colours - self.space.original) < self.space.top
        return order, jnp.where(is_faint | (draws & 1 == 0), far, colours)
