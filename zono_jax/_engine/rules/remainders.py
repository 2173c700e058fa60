"""The product of two deviations, which a contraction of two varying arrays leaves over."""

import math
from functools import partial

import jax.numpy as jnp
from jax import Array

from zono_jax._engine import maps
from zono_jax._engine.forms import Form, Slope, Symbol, in_ellipsoids
from zono_jax._graph.groups import along, last_free_axis
from zono_jax._graph.program import Call
from zono_jax._relaxations import ellipsoids


def remainder(call: Call, x: Form, y: Form, box: Array) -> tuple[dict[Symbol, Slope], Array]:
    """Its terms and its noise, given the bound that the operands' intervals give.

    The ellipsoids of a query and a key bound their dot product. Those of the values bound a
    weighted sum of them as a vector, which the next matrix then does not take apart.
    """
    if call.name != "dot_general":
        return {}, box
    forms, summed = (x, y), call.params["dimension_numbers"][0]
    product = partial(maps.contract, call)
    if len(summed[0]) == 1:
        axes = summed[0][0], summed[1][0]
        first, second = (_matrices(call, i, forms[i], axes[i]) for i in (0, 1))
        if first is not None and second is not None:
            within = ellipsoids.dot(first, second, axes, product)
            return {}, jnp.where(within < box, within, box)
    for side in (0, 1):
        if (q := _matrices(call, side, forms[side], last_free_axis(call, side))) is None:
            continue
        other = forms[1 - side].deviation
        add = partial(product, other) if side else partial(product, y=other)
        q = ellipsoids.mixture(q, add, math.prod(x.center.shape[axis] for axis in summed[0]))
        # The axis is the result's last, or comes before those of the second operand.
        axis = box.ndim - 1 if side else x.center.ndim - len(summed[0]) - 1
        stride = along(call.results[0], axis).stride
        return in_ellipsoids(box, q.reshape(-1, stride, *q.shape[-2:])).terms, jnp.zeros_like(box)
    return {}, box


def _matrices(call: Call, side: int, x: Form, axis: int | None) -> Array | None:
    """Those of its groups, if they lie along this axis, in its shape with a 1 there."""
    if axis is None or (q := x.ellipsoids) is None:
        return None
    count, stride, _ = along(kind := call.operands[side], axis)
    if q.shape[1:3] != (stride, count):
        return None
    return q.reshape(*kind.shape[:axis], 1, *kind.shape[axis + 1 :], count, count)
