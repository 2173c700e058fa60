"""How the cores share a `vmap` outside `jit` among a CPU's threads. These names are not public."""

from spec_jax.threads._pool import cores, side_by_side
from spec_jax.threads._turns import known_options, on_every_core, with_leaves
from spec_jax.threads._unwrapping import (
    Axes,
    Batch,
    are_concrete,
    are_on_one_cpu,
    batch_axes,
    has_tracers,
    is_staged,
    lanes_on_one_cpu,
    on_arrays,
)

__all__ = [
    "Axes",
    "Batch",
    "are_concrete",
    "are_on_one_cpu",
    "batch_axes",
    "cores",
    "has_tracers",
    "is_staged",
    "known_options",
    "lanes_on_one_cpu",
    "on_arrays",
    "on_every_core",
    "side_by_side",
    "with_leaves",
]
