"""The bounds of a small network, as the device computes them."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._api.bounds import bounds
from zono_jax._measuring.arithmetic import matmul
from zono_jax._measuring.shares import Share, holds

_WIDTHS = (64, 128, 128, 10)


def networks(source: np.random.Generator) -> list[Share]:
    """Bounds hold the exact outputs and the device's own, and an overflow proves nothing."""
    shapes = itertools.pairwise(_WIDTHS)
    weights = [(source.standard_normal(s) / np.sqrt(s[0])).astype(np.float32) for s in shapes]

    def network(weights: Any, x: Any, xp: Any = jnp, product: Any = matmul) -> Any:
        hidden = xp.maximum(product(x, weights[0]), 0)
        return product(xp.tanh(product(hidden, weights[1])), weights[2])

    def analyse(weights: Any, lower: jax.Array, upper: jax.Array) -> Any:
        box = bounds(lambda x: network(weights, x), lower, upper)
        return box.lower, box.upper

    # Where a box has no width, or almost none, only the rounding terms keep its bounds true.
    centre = source.standard_normal((256, _WIDTHS[0])).astype(np.float32)
    radius = np.resize(np.array([0, 1e-7, 1e-5, 1e-2], np.float32), len(centre))[:, None]
    ends = centre - radius, centre + radius
    compiled = jax.jit(jax.vmap(analyse, (None, 0, 0)))
    lower, upper = map(np.asarray, compiled(weights, *ends))
    corners = np.where(source.random((16, *centre.shape)) < 0.5, *ends)
    outputs = {
        "exact": network(weights, corners.astype(np.float64), np, np.matmul),
        "the device's": np.asarray(jax.jit(network)(weights, corners)),
    }
    checks = [
        holds(f"bounds hold {name} outputs", lower <= y, y <= upper, upper - lower < 10)
        for name, y in outputs.items()
    ]
    lower, upper = compiled([w * np.float32(1e25) for w in weights], *ends)
    return [*checks, holds("an overflow has no bounds", np.isinf(lower), np.isinf(upper))]
