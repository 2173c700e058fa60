"""Spends a dear analysis only on the examples whose answer is still open."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.lanes import by_few_lanes, most_in_any_lane
from zono_jax._engine.stages import is_staged
from zono_jax._engine.unwrapping import are_concrete, has_tracers, on_arrays

# In stages, a lane by itself takes about three times as long as one among others.
_FEW = 1 / 3


def where_open(
    is_open: Array, improve: Callable[..., Any], known: Any, *args: Any, one_by_one: bool
) -> Any:
    """`improve(known, *args)` if the example is open, and `known` if not.

    Under `vmap` the lanes run together if any is open, unless they are taken `one_by_one`, which
    pays where one example fills a CPU by itself.
    """

    def together(is_open: Array, known: Any, *args: Any) -> Any:
        is_any_open = most_in_any_lane(is_open.astype(int)) > 0
        if is_staged():
            found = improve(known, *args) if is_any_open else known
        else:
            found = lax.cond(is_any_open, improve, lambda known, *_: known, known, *args)
        return jax.tree.map(lambda new, old: jnp.where(is_open, new, old), found, known)

    given = is_open, known, *args
    if not one_by_one or jax.default_backend() != "cpu":
        return together(*given)
    if not is_staged():
        return by_few_lanes(together, 1)(*given)
    return _in_a_python_loop(together, given)


def _in_a_python_loop(function: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    """`function(is_open, known, ...)`, called for each open lane of a bare `vmap`, if few are."""
    leaves, structure = jax.tree.flatten(given)
    known, layout = jax.tree.flatten(given[1])

    def run(batches: Sequence[Any], axes: Any) -> tuple[list[Any], list[int | None]]:
        # Not under a second `vmap`, nor for lanes that several devices run side by side.
        if not axes or axes[0] is None or has_tracers(batches) or len(batches[0].devices()) > 1:
            return [], []
        if np.mean(np.asarray(batches[0])) > _FEW:
            return [], []

        def lane(index: int, count: int | None = None) -> list[Any]:
            pairs = zip(batches[:count], axes, strict=False)
            return [x if axis is None else jnp.take(x, index, axis) for x, axis in pairs]

        results = [
            jax.tree.leaves(function(*jax.tree.unflatten(structure, lane(index))))
            if is_open
            else lane(index, 1 + len(known))[1:]
            for index, is_open in enumerate(np.asarray(batches[0]))
        ]
        return [jnp.stack(parts) for parts in zip(*results, strict=True)], [0] * len(known)

    results = on_arrays(run, leaves) if are_concrete(leaves) else []
    return jax.tree.unflatten(layout, results) if results else function(*given)
