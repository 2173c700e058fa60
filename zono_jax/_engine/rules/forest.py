"""Ensembles of trees."""

from typing import Any

import jax.numpy as jnp

from zono_jax._engine.forms import Form, box, rounded
from zono_jax._engine.rules.operation import Operation, Refusal
from zono_jax._forests.reach import reached


def forest(op: Operation, x: Any, nodes: Any, trees: Any, values: Any) -> Form:
    if op.call.precision is not None:
        raise Refusal("trees compute in float32; pass the input as float32")
    if isinstance(values, Form):
        raise Refusal("the values of its leaves have to be weights, and not computed")
    x = rounded(x)
    lower, upper = reached(*op.want(x).interval, nodes, trees, values, **op.params)
    # A compiled minimum may drop NaN.
    op.require(jnp.isfinite(values).all())
    return box(lower, upper, varies=x.varies)
