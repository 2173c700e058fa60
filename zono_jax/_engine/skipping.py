"""Spends a dear analysis only on the examples whose answer is still open."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from spec_jax.threads import is_staged
from zono_jax._engine.lanes import most_in_any_lane
from zono_jax._engine.stages import stage


def where_open(is_open: Array, improve: Callable[..., Any], known: Any, *args: Any) -> Any:
    """`improve(known, *args)` if the example is open, and `known` if not.

    Under `vmap` it runs if any lane is open. A lane that is not should want no rows of a pool.
    """
    is_any_open = most_in_any_lane(is_open.astype(int)) > 0
    if not is_staged():
        found = lax.cond(is_any_open, improve, lambda known, *_: known, known, *args)
    elif is_any_open:
        found = improve(known, *args)
    else:
        return known
    return _chosen(is_open, found, known)


@stage()
def _chosen(is_open: Array, found: Any, known: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(is_open, new, old), found, known)
